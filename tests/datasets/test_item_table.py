"""A table of items in each format: no row is lost, and no cell is changed."""

import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from retina import flags
from retina.console import keep_quiet
from retina.datasets import inputs, item_table, prepare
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
