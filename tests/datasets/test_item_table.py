"""A table of items in each format: no row is lost, and no cell is changed."""

import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from retina import flags
from retina.console import keep_quiet
from retina.datasets import inputs, item_frames, item_table, prepare
from retina.items import Column
from retina.paper.data import InputError
from tests.conftest import refusal, write_rows
from tests.datasets.item_tables import (
    AGES,
    EXPECTED,
    LONG,
    PEOPLE,
    ROWS,
    TEXTS,
    N,
    frame,
    read,
    said,
)


def test_a_table_past_the_limit_is_refused_unread(capsys):
    with open("items.csv", "wb") as file:
        file.truncate(250 * 10**6 + 1)
    assert "limit of 250 MB" in refusal(capsys, "--dataset items.csv --labels items.csv")
    assert "needs --labels" in refusal(capsys, "--dataset items.csv")
    assert "names columns of a table" in refusal(capsys, "--inputs text")


@pytest.mark.parametrize("name", ["items.jsonl", "items.xlsx", "items.tsv"])
def test_other_formats(name):
    items = frame(text=TEXTS, age=AGES / 2)
    items.to_json("items.jsonl", orient="records", lines=True)
    items.to_excel("items.xlsx", index=False)
    items.to_csv("items.tsv", sep="\t", index=False, decimal=",")
    text, age = item_table.read_items(Path(name), ["text", "age"], (), False, keep_quiet).columns
    assert text.cells == TEXTS
    assert inputs.numbers_in(age.cells).tolist() == list(AGES / 2)


def test_a_label_studio_export_holds_both():
    def annotation(name, row):
        return {"completed_by": name, "result": [{"value": {"choices": [PEOPLE[name][row]]}}]}

    tasks = [
        {"data": {"text": TEXTS[row]}, "annotations": [annotation(name, row) for name in PEOPLE]}
        for row in ROWS
    ]
    Path("tasks.json").write_text(json.dumps(tasks))
    _, dataset = prepare.read(
        flags.parse(["--dataset=tasks.json", "--labels=tasks.json"]), keep_quiet
    )
    assert dataset.train.columns[0].cells == TEXTS and said(dataset) == EXPECTED


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    texts=st.lists(st.text("ab é\n,;|\t\"'=", max_size=30), min_size=2, max_size=6),
    separator=st.sampled_from(",;\t"),
)
def test_any_text_comes_back_as_it_was_saved(texts, separator):
    texts = [f"A{text}z 1,000" for text in texts]
    write_rows("items.csv", "id,text", enumerate(texts), delimiter=separator)
    items = item_table.read_items(Path("items.csv"), ["text"], (), False, keep_quiet)
    assert items.columns == [Column("text", "text", texts)]


def test_a_text_of_several_lines_may_mention_an_id():
    texts = [f"{text}\nI paid 1,000, and got 2, or 3" for text in TEXTS]
    dataset = read(LONG.merge(frame(text=texts)), labels=None)
    assert dataset.train.columns[0].cells == texts and said(dataset) == EXPECTED


def test_a_workbooks_sheet_of_items_is_found_and_two_are_refused():
    with pd.ExcelWriter("items.xlsx") as book:
        pd.DataFrame({"Read me": ["Made on Monday"]}).to_excel(book, sheet_name="notes")
        frame(text=TEXTS).to_excel(book, sheet_name="train", index=False)
    assert len(item_table.read_items(Path("items.xlsx"), (), (), False, keep_quiet)) == N
    with pd.ExcelWriter("items.xlsx", mode="a") as book:
        frame(text=TEXTS).to_excel(book, sheet_name="more", index=False)
    with pytest.raises(InputError, match=r"the sheets \['train', 'more'\]"):
        item_table.read_items(Path("items.xlsx"), (), (), False, keep_quiet)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    cents=st.integers(-(10**12), 10**12),
    marks=st.sampled_from([",.", ".,", " ,", "\u202f,", "'."]),
)
def test_thousands_beside_decimals_are_read_from_a_file_and_a_frame(cents, marks):
    values = [1955.13, cents / 100, 3.5, 1234567]
    cells = [f"{value:,.2f}".translate(str.maketrans(",.", marks)) for value in values]
    cells[-1] = cells[-1][:-3]
    write_rows("items.csv", "id,pay", enumerate(cells))
    from_file = item_table.read_items(Path("items.csv"), ["pay"], (), False, keep_quiet)
    for items in (from_file, item_frames.read_table(pd.DataFrame({"pay": cells}))):
        assert inputs.numbers_in(items.columns[0].cells).tolist() == pytest.approx(values)


@pytest.mark.parametrize(
    ("other", "cell"),
    [("1.234.567", "2.400"), ("1,955.13", "2,400"), ("1.955,13", "2.400"), ("1.5", "1,95.13")],
)
def test_a_mark_that_parts_thousands_is_not_taken_for_a_decimal_one(other, cell):
    write_rows("items.csv", "id,pay", enumerate([other, cell, "7"]))
    with pytest.raises(ValueError, match=f"row 3: '{cell}'"):
        item_table.read_items(Path("items.csv"), ["pay"], (), False, keep_quiet)


def test_a_label_table_may_show_an_input_with_thousands():
    items = frame(pay=1000.5 + ROWS)
    labels = LONG.merge(items.assign(pay=items["pay"].map("{:,.2f}".format)))
    assert said(read(items, labels=labels)) == EXPECTED
