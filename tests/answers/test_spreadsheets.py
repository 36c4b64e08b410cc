"""Our own tables find their items again, whatever a spreadsheet has made of the ids."""

from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retina import files, flags
from retina.answers import frames
from retina.answers.verified import read_trusted
from retina.console import keep_quiet
from retina.datasets import prepare
from retina.tables.spreadsheets import KEY, key_of
from tests.conftest import blobs, run, table, write_rows

# An id, and what a spreadsheet saves in its place.
REWRITTEN = {
    "1.10": "1.1",
    "1.1": "1.1",
    "007": "7",
    "7": "7",
    "1234567890123456789": "1.23457E+18",
    "2024-01-02": "02/01/2024",
    "01/02/2024": "2024-01-02",
}
IDS = [*REWRITTEN, *(f"t{number}" for number in range(33))]
DATA = "--dataset blobs.npz --method majority --epochs 1"


@pytest.fixture(autouse=True)
def items():
    blobs(n=len(IDS), edit=lambda saved: saved.update(ids=IDS))


def trusted(path):
    _, dataset = prepare.read(flags.parse(f"{DATA} --trusted {path}".split()), keep_quiet)
    return {IDS[row]: label for row, label in enumerate(dataset.trusted.tolist()) if label >= 0}


def test_a_runs_tables_come_back_with_their_ids_rewritten():
    run(DATA)
    for name in ("labels", "sample"):
        rows = pd.DataFrame(table(f"run/{name}.csv"))
        expected = {item: IDS.index(item) % 4 for item in rows["item"]}
        rows["label"] = rows["item"].map(expected)
        rows.replace({"item": REWRITTEN}).to_csv("checked.csv", index=False, sep=";")
        assert trusted("checked.csv") == expected and len(expected) == len(IDS)


def test_a_row_may_be_added_by_hand_but_not_given_another_item():
    write_rows("checked.csv", "Item,Label,Item Key", [("1.1", 2, key_of("1.10")), ("t4", 1, "")])
    assert trusted("checked.csv") == {"1.10": 2, "t4": 1}
    write_rows("checked.csv", f"item,label,{KEY}", [("t4", 1, key_of("t5"))])
    with pytest.raises(ValueError, match="row 2: 't4' is not the item of this row's item_key"):
        trusted("checked.csv")


def test_a_bare_table_is_asked_about_where_two_ids_are_one_number():
    Path("checked.csv").write_text("item,label\nt1,0\n1.1,2\n")
    with pytest.raises(ValueError, match=r"row 3: '1.1' may be any of the items \['1.10', '1.1'\]"):
        trusted("checked.csv")
    Path("checked.csv").write_text("item,label\nt1,0\n'1.1,2\n")
    assert trusted("checked.csv") == {"t1": 0, "1.1": 2}
    Path("checked.csv").write_text("item,label\n007,0\n1.1,2\n")  # which no spreadsheet has saved
    assert trusted("checked.csv") == {"007": 0, "1.1": 2}


SECTIONS = ["1.1", "1.10", "1.2"]


def checked(*files, classes=SECTIONS):
    """The classes of t0, t1 and so on, from files with these labels."""
    paths = [Path(f"{number}.csv") for number in range(len(files))]
    items = iter(IDS[len(REWRITTEN) :])
    for path, labels in zip(paths, files, strict=True):
        write_rows(path, "item,label", [(next(items), label) for label in labels])
    found = read_trusted(paths, IDS, classes, [])
    return [classes[number] for number in found[found >= 0]]


@pytest.mark.parametrize(
    ("saved", "classes"),
    [("1.1", SECTIONS), ("1,1", SECTIONS), ("7", ["7", "007", "other"]), ("2", ["2", "2.0", "3"])],
)
def test_a_file_is_asked_about_where_two_classes_are_one_number(saved, classes):
    plain, kept, other = classes
    with pytest.raises(ValueError, match=r"1\.csv, row 3: .* any of the classes"):
        checked([kept], [other, saved], classes=classes)
    assert checked([kept, saved], classes=classes) == [kept, plain]
    assert checked([f"'{plain}", f"'{kept}", other], classes=classes) == classes
    with pytest.raises(ValueError, match=r"row 3: .* any of the classes"):
        checked([f"'{kept}", saved], classes=classes)


def test_so_are_checked_labels_in_a_frame():
    crowd = frames.read_crowd(SECTIONS, pd.RangeIndex(3))
    labels = pd.Series(["1.1", "1.1", "1.2"])
    with pytest.raises(ValueError, match=r"'1\.10'.*apostrophe"):
        frames.read_trusted(labels, crowd)
    assert frames.read_trusted(labels.replace("1.1", "'1.1"), crowd).tolist() == [0, 0, 2]
    assert frames.read_trusted(SECTIONS, crowd).tolist() == [0, 1, 2]


@given(st.text(min_size=1))
def test_a_key_is_no_number_date_or_formula(item):
    assert key_of(item).isalnum() and key_of(item).isascii() and key_of(item)[0] == "k"


def test_a_key_holds_from_release_to_release():
    assert key_of("abc") == "kba7816bf8f01cfea"  # the start of SHA-256's published test value


def test_a_header_is_escaped_as_a_cell_is():
    assert files.to_csv(["item", "=cmd()"], [["a", "=1"]]).split() == ["item,'=cmd()", "a,'=1"]
