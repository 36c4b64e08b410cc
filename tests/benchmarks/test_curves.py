"""The README's picture joins a run's stages, and gives the last epoch and not the best."""

import json
from pathlib import Path

import pytest

from benchmarks import curves, drawing


def test_a_line_runs_through_its_files_and_is_named_after_its_last_epoch(monkeypatch):
    for name, values in {"first": [10, 80], "second": [30]}.items():
        Path(name).write_text("".join(json.dumps({"test_accuracy": it}) + "\n" for it in values))
    drawn = []
    monkeypatch.setattr(drawing, "save", lambda figure, _: drawn.append(figure))
    curves.main(["--line", "ours", "first", "second", "--level", "theirs", "50", "--out", "a.png"])
    ours, theirs = drawn[0].axes[0].lines
    assert ours.get_xydata().tolist() == [[1, 10], [2, 80], [3, 30]]
    assert ours.get_label().endswith("30.0") and list(theirs.get_ydata()) == [50, 50]


def test_a_missing_file_is_refused():
    with pytest.raises(SystemExit):
        curves.main(["--line", "ours", "nowhere", "--out", "a.png"])
