"""A column's values are judged together: decimal marks, NA, and -1."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from retina.answers import frames
from retina.answers.reading import read_answers
from tests.answers.six_items import IDS, NAMED, TREES, read
from tests.answers.three_items import NUMBERED, as_csv
from tests.conftest import blobs, metrics, stop_after, trained, write_rows

USUAL = ["item", "annotator", "label"]


def answers(*names):
    """The fifteen answers, with these names for the three classes."""
    rename = dict(zip(TREES, names, strict=True))
    return [(item, who, rename[label]) for item, who, label in NAMED]


def test_two_decimal_marks_are_one_class():
    expected = answers("0", "0.25", "1")
    mixed = [(it, who, at.replace(".", ",") if who == "kim" else at) for it, who, at in expected]
    assert read(as_csv(USUAL, mixed)) == expected
    assert read(as_csv(USUAL, mixed), "--classes 0 0,25 1") == answers("0", "0,25", "1")


def test_equal_numbers_may_be_one_class_or_two():
    expected = answers("1.1", "1.10", "2")
    text = as_csv(USUAL, expected)
    with pytest.raises(ValueError, match=r"1\.1 and 1\.10 may be one class or two.*--classes"):
        read(text)
    assert read(text, "--classes 1.1 1.10 2") == expected
    assert read(text, "--classes 1.1 2") == answers("1.1", "1.1", "2")


@pytest.mark.parametrize("gap", ["NA", "NaN", "<NA>", "#N/A"])
@pytest.mark.parametrize("names", [("0", "1"), ("0.5", "2"), ("FALSE", "TRUE")], ids=str)
def test_beside_numbers_na_is_a_gap(gap, names):
    written = answers(gap, *names)
    assert read(as_csv(USUAL, written)) == [one for one in written if one[2] != gap]


@pytest.mark.parametrize("doubtful", ["-1", "?", "None"])
def test_beside_0_and_1_it_may_be_a_class_or_a_gap(doubtful):
    written = answers(doubtful, "0", "1")
    text = as_csv(USUAL, written)
    with pytest.raises(ValueError, match=r"could be a class or no answer.*--classes"):
        read(text)
    assert read(text, f"--classes {doubtful} 0 1") == written
    assert read(text, "--classes 0 1") == [one for one in written if one[2] != doubtful]


@pytest.mark.parametrize("doubtful", ["NA", "N/A", "#N/A", "NULL", "nan", "None", "?", "-", "."])
def test_beside_words_it_may_be_a_class_or_a_gap(doubtful):
    written = answers(doubtful, "elm", "oak")
    text = as_csv(USUAL, written)
    with pytest.raises(ValueError, match="--classes"):
        read(text)
    assert read(text, f"--classes elm oak {doubtful}") == written
    assert read(text, "--classes elm oak") == [one for one in written if one[2] != doubtful]


@pytest.mark.parametrize("is_long", [False, True])
def test_in_a_frame_a_categorical_dtype_makes_na_a_class(is_long):
    y = pd.DataFrame({"kim": ["elm", "NA", "oak"], "lee": ["NA", "oak", "oak"]})
    items = y.index
    if is_long:
        y = y.reset_index(names="task").melt("task", var_name="worker", value_name="label")
    with pytest.raises(ValueError, match=r"'NA'.*category"):
        frames.read_crowd(y, items)
    with pytest.raises(ValueError, match="'NA'"):
        frames.read_answers_to_score(y, items, np.array(["elm", "oak"]), counts=False)
    assert frames.read_crowd(y.astype("category"), items).classes == ["elm", "NA", "oak"]
    assert len(frames.read_crowd(y.replace("NA", None), items).answers) == 4


def test_an_earlier_run_that_took_na_as_a_class_resumes():
    blobs(n=30, edit=lambda saved: [saved.pop(name) for name in [*saved] if name != "x_train"])
    write_rows("export.csv", "item,kim,lee", [(row, "NA", "EU") for row in range(30)])
    with stop_after(1):
        trained("--dataset blobs.npz --labels export.csv --classes EU NA --epochs 2")
    config = Path("run/config.json")
    as_released = {"classes": None, "format": 2}
    config.write_text(json.dumps(json.loads(config.read_text()) | as_released))
    trained("--resume")
    assert len(metrics()) == 2


def test_beside_more_numbers_minus_one_is_a_gap_with_a_note():
    notes = []
    found = read(as_csv(USUAL, answers("-1", "0", "2")), say=notes.append)
    assert len(found) == 10 and "5 cells of -1 as no answer" in notes[0]


@pytest.mark.parametrize("others", [("0", "1"), ("1", "2")])
def test_a_platform_has_no_code_for_gaps(others):
    written = answers("-1", *others)
    assert read(as_csv(["Input.url", "WorkerId", "Answer.tone"], written), ids=IDS) == written


def test_an_array_keeps_minus_one_as_its_gap():
    np.save("matrix.npy", [[1, 0], [0, 0], [-1, 1]])
    assert read_answers(["matrix.npy"], NUMBERED).classes == ["0", "1"]


def test_spellings_merge_with_a_note_unless_they_are_listed():
    written = answers("a", "A", "b")
    text = as_csv(USUAL, written)
    notes = []
    assert len({label for *_, label in read(text, say=notes.append)}) == 2
    assert "list every class in --classes" in notes[0]
    assert read(text, "--classes a A b") == read(text, classes=["a", "A", "b"]) == written
