"""A table of new items, as predict.py reads it."""

import pandas as pd
import pytest

from retina.paper.data import InputError
from tests.datasets.item_tables import ROWS, TEXTS, new_items


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ("id,text\n1,Fine\n2,\n", ["1", "2"]),
        ("id,text\nAnn Lee,Fine\nBo Li,\n", ["Ann Lee", "Bo Li"]),
        ("id,text\n1,Fine\nextra,Total\n", ["1", "extra"]),
        ("id,text\ntotal,Fine\n", ["total"]),
        ("text\nFine\nAverage\n", ["Fine", "Average"]),
    ],
)
def test_a_last_item_is_no_footer(content, ids):
    assert new_items(content).ids == ids


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("new.tsv", 'kind\ttext\na\t"Hello\nb\tA disk of 5"\na\tFine\n'),
        ("new.txt", 'text\n"Hello\nA disk of 5"\nFine\n'),
        ("new.csv", 'text\n"Hello\nHe said "no" to it\nFine\n'),
    ],
)
def test_stray_quotes_lose_no_rows(name, content):
    with pytest.raises(InputError, match="quote in row 2 runs on"):
        new_items(content, name)


@pytest.mark.parametrize(
    "content",
    [
        'text\n"a, b"\nc; d\nc; d\n',
        "Text\na, b\nc; d\nc; d\n",
        'n;text\n1.5;a, b\n2;"c; d"\n2;"c; d"',
    ],
)
def test_new_texts_need_no_id_and_keep_their_rows(content):
    items = new_items(content)
    assert items.ids == items.columns[0].cells == ["a, b", "c; d", "c; d"]


@pytest.mark.parametrize(
    ("content", "item"),
    [
        ("Answer.text,text\nno,Hello\n", "Hello"),
        ("mood,text\nglad,Hello\n", "Hello"),
        ("sku,text\n\nA1,Hello\n", "A1"),
        ('{"text": "Hello"}', "Hello"),
        ('[{"data": {"text": "Hello", "id": 7}}]', "7"),
        ('[{"id": 7, "data": {"text": "Hello"}}]', "7"),
        ('[{"id": 1, "data": {"text": "Hello", "ID": 7}}]', "7"),
        ("id,text\nTicket 7,Hello\n", "Ticket 7"),
    ],
)
def test_which_columns_of_new_items_are_read(content, item):
    items = new_items(content)
    assert items.ids == [item] and items.columns[0].cells == ["Hello"]


def test_new_texts_without_a_header_are_told_to_add_one():
    with pytest.raises(InputError, match="add a first row of column names"):
        new_items("Good morning\nHello, world\nBye\n", "new.txt")


@pytest.mark.parametrize("gap", ["", '""', "text"])
def test_a_lost_row_does_not_shift_the_rest(gap):
    with pytest.raises(InputError, match="row 3 is empty or repeats the header"):
        new_items(f"text\nHello\n{gap}\nBye\n")


@pytest.mark.parametrize("cells", ["1 1 2", "1  2"])
def test_a_guessed_id_that_repeats_or_has_gaps_is_ignored(cells):
    rows = pd.DataFrame({"text": ["A", "B", "C"], "thread_id": cells.split(" ")})
    assert new_items(rows.to_csv(index=False)).ids == ["A", "B", "C"]
    with pytest.raises(InputError, match="row 3"):
        new_items(rows.rename(columns={"thread_id": "id"}).to_csv(index=False))


@pytest.mark.parametrize("slip", ["", 1])
def test_one_slip_in_a_guessed_id_is_named(slip):
    rows = pd.DataFrame({"doc_id": [*ROWS[1:], slip], "text": TEXTS})
    with pytest.raises(InputError, match=r"row 25: .*doc_id|doc_id.*row 25"):
        new_items(rows.to_csv(index=False))


def test_the_next_guess_at_an_id_is_tried():
    rows = pd.DataFrame({"store_id": ROWS % 15, "order_id": ROWS + 100, "text": TEXTS})
    assert new_items(rows.to_csv(index=False)).ids == [str(row + 100) for row in ROWS]
