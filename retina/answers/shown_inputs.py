"""The columns of a label table that repeat the items' inputs, as an export repeats each text.

Such a column holds no labels, whatever its name. It shows whether the table's ids are the data
set's own, and a text can stand in for a missing id.
"""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from retina.files import from_text
from retina.items import Column, Items
from retina.tables.cells import SAMPLE_ROWS, each, fold, forbid, named, to_amounts, to_numbers
from retina.tables.items import NO_ITEM, Finder
from retina.tables.names import ANNOTATOR, LABEL, look_up, named_like_labels, without

Shown = Sequence[tuple[pd.Series, Column]]  # a label table's column, and the input that it shows

_ROUNDING = 0.01  # by which another program may have changed a number, as a share of it


def or_by_text(find: Finder, items: Items | None) -> Finder:
    """A finder that also knows items by their texts.

    With it, an item's text of several lines is not taken for rows between stray quotes.
    """
    if not (items and items.texts):
        return find
    item_of = {
        re.sub(r"\r\n?", "\n", text): item  # as a CSV file's line ends are read
        for column in items.texts
        for item, text in enumerate(column.cells)
        if text
    }
    return lambda cell: item_of[from_text(cell)] if from_text(cell) in item_of else find(cell)


def split_off(
    rows: pd.DataFrame,
    items: Items | None,
    find: Finder,
    path: Path,
    taken: Sequence[str],
    wanted: Sequence[str] = (),
) -> tuple[pd.DataFrame, Shown]:
    """The rows without those columns. If they have no ids, a lone text gives them some.

    The columns that are `taken` have another job, whatever an input is called.
    """
    if items is None:
        return rows, []
    columns = [column for column in items.columns if column.cells != items.ids]
    free = [name for name in rows.columns if fold(name) not in map(fold, taken)]
    sample = rows.head(SAMPLE_ROWS)[free]
    alike = [(rows[name], column) for column in columns for name in _showing(sample, column)]
    shown = _without_annotators(alike, sample, find)
    if not shown:
        return rows, []
    rows = rows.drop(columns=[cells.name for cells, _ in shown])

    texts, column = shown[0]
    is_lone_text = items.texts == items.columns == [column]
    if is_lone_text and any(look_up([texts.name], name) for name in wanted):  # as the item
        rows = rows.assign(**{texts.name: _ids_of(texts, column, items.ids, path)})
    elif is_lone_text and not _has_ids(rows, texts, find):
        rows = rows.assign(item=_ids_of(texts, column, items.ids, path))
    return rows, shown


def _ids_of(texts: pd.Series, column: Column, ids: list[str], path: Path) -> list[str]:
    """The id of the one item with each text. An unknown text stays, and is refused later."""
    known = pd.Series(column.cells)
    is_shared = texts.map(from_text).isin(known[known.duplicated()])
    remedy = "add their ids to this table, or keep only one of them there"
    forbid(texts, is_shared, f"is the text of several items in --dataset; {remedy}", path)
    id_of = dict(zip(column.cells, ids, strict=True))
    return [id_of.get(text, id_of.get(from_text(text), text)) for text in texts]


def _showing(sample: pd.DataFrame, column: Column) -> list[str]:
    """The table's column that repeats this input: one with its name, or else one with its texts."""
    name = look_up(sample.columns, column.name)
    if name and not named_like_labels([name]):
        return [name]
    if column.kind == "text":
        known = set(column.cells) - {""}
        for other in sample:
            if sample[other].map(from_text).isin(known).mean() > 1 / 2:
                return [other]
    return []


def _without_annotators(shown: Shown, sample: pd.DataFrame, find: Finder) -> Shown:
    """Without the numbered columns that are annotators, as pandas numbers them like features.

    A numbered column is a feature if it has fractions, or if it equals the items' own.
    """
    if not any(cells.name.isdigit() for cells, _ in shown):
        return shown
    items_by_column = [each(sample[name], find) for name in sample]
    numbers = max(items_by_column, key=pd.Series.nunique)  # by the column that names the most items
    numbers = numbers[numbers >= 0]

    def is_input(cells: pd.Series, column: Column) -> bool:
        if not cells.name.isdigit():
            return True
        has_fractions = (to_numbers(sample[cells.name]) % 1 > 0).any()
        if has_fractions:
            return True
        _, differs = _compare(cells, column, numbers)
        return not differs.any()

    return [(cells, column) for cells, column in shown if is_input(cells, column)]


def _has_ids(rows: pd.DataFrame, texts: pd.Series, find: Finder) -> bool:
    """Whether some column names about as many items as there are texts."""
    names = without(rows.columns, named(f"{ANNOTATOR}|{LABEL}", rows.columns))
    for name in names:
        found = set(each(rows[name].head(SAMPLE_ROWS), find)) - {NO_ITEM}
        if len(found) > texts.head(SAMPLE_ROWS).nunique() / 2:
            return True
    return False


def check(shown: Shown, ids: pd.Series, find: Finder, path: Path, are_named: bool = False) -> None:
    """Refuse `ids` whose rows show other inputs than the data set has under those ids.

    Such ids are a tool's own, or another table's. If the user has named the columns, only proof
    counts: another item's text, in a column with the input's own name.
    """
    if not shown:
        return
    numbers = each(ids, find)
    numbers = numbers[numbers >= 0]
    for cells, column in shown:
        theirs, differs = _compare(cells, column, numbers)
        is_a_quote = theirs.groupby(numbers.to_numpy()).nunique().max() > 1  # that people chose
        if (are_named or is_a_quote) and not look_up([cells.name], column.name):
            continue
        differs &= theirs != ""
        if column.kind == "text":
            remedy = "to match by text, name the text as the item in --columns"
            problem = f"has another id in --dataset; {remedy}"
            forbid(theirs, differs & theirs.isin(column.cells), problem, path)
        if differs.mean() > 1 / 2 and not are_named:
            problem = f"is not that item's {column.name!r} in --dataset, as in most rows here"
            remedy = "every item, test items too, must be there under an id of its own"
            remedy += "; if these are, remove this column"
            forbid(theirs, differs, f"{problem}; {remedy}", path)


def _compare(cells: pd.Series, column: Column, numbers: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The cells in the rows of these items' `numbers`, and which are not those items' inputs."""
    theirs = cells.groupby(level=0).first().loc[numbers.index]  # a row may have unfolded
    ours = pd.Series([column.cells[number] for number in numbers], theirs.index, dtype=str)
    return theirs, _differ(theirs, ours, column.kind)


def _differ(theirs: pd.Series, ours: pd.Series, kind: str) -> pd.Series:
    """Which cells differ by more than another program's rounding, spacing or quoting."""
    if kind == "number":
        their_numbers = to_amounts(theirs)
        are_close = np.isclose(their_numbers, to_amounts(ours), _ROUNDING, equal_nan=True)
        return pd.Series(~are_close, theirs.index)
    return each(theirs, _letters) != each(ours, _letters)


def _letters(text: str) -> str:
    return re.sub(r"\W", "", fold(text))
