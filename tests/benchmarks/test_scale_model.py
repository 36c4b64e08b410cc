"""benchmarks/scale_model.py, on generated class folders."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import scale_model
from retina.files import write_json
from retina.runs.config import read_summary
from retina.runs.folder import json_lines
from tests.conftest import ROOT, picture


@pytest.mark.slow
def test_the_scale_model_tabulates_its_runs():
    """In a process of its own, because it adds to the backbones and the base learners."""
    for number in range(21 * 12):
        label = number % 21
        part = "train" if number < 21 * 8 else "test"
        picture(Path(f"datasets/cifar100/{part}/class{label:02}/{number}.png"), label, seed=number)
    methods = ["truth", "anne+self", "dividemix+by-class"]
    options = ["--epochs=12", "--warmup=2", "--batch-size=8", "--seeds=1"]
    command = [sys.executable, ROOT / "benchmarks/scale_model.py", *options, "--methods", *methods]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout

    assert [path.name for path in sorted(Path("results").glob("*/*/cifar100/test/*"))] == [
        "class00",
        "class10",
        "class20",
    ]
    found = {name: read_summary(*Path("results").glob(f"*/*/*/{name}-seed0")) for name in methods}
    for name, summary in found.items():
        assert f"| {name} | {summary['test_accuracy']:.1f} |" in printed
    assert found["truth"]["test_accuracy"] > 90
    printed = printed.replace("edited code; ", "")  # that process sees any edits in this clone
    assert "Rules of anne+self: changed: selection self." in printed
    assert "Rules of dividemix+by-class: not one of the paper's" in printed


def test_seeds_give_a_mean_a_deviation_and_a_picture():
    runs = {}
    for name in scale_model.METHODS:
        runs[name] = [Path(f"{name}-seed{seed}") for seed in range(3)]
        for folder, last in zip(runs[name], (40, 50, 60), strict=True):
            student = {"loss": {"clean": 1}, "precision": last / 100, "recall": 0.25}
            records = [
                {"test_accuracy": one, "seconds": 1, "students": [student]} for one in (70, last)
            ]
            folder.mkdir()
            (folder / "metrics.jsonl").write_bytes(json_lines(records))
            write_json(folder / "summary.json", records[1] | {"recall": {"a": last, "b": 90}})
    row = scale_model._table_row("anne", runs["anne"])
    assert row == ["anne", "50.0 ± 10.0", "70.0", "50", "50 / 25"]
    scale_model.draw(Path("plot.png"), runs)
    assert Path("plot.png").stat().st_size > 0
