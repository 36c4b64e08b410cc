"""Tables of vote counts: a row per item and a column per class, with nobody named."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from retina.answers import columns, votes
from retina.paper.data import MAX_ANNOTATORS, InputError
from retina.tables.cells import (
    SAMPLE_ROWS,
    each,
    fold,
    forbid,
    in_class_order,
    is_number,
    is_numeric,
    named,
    numbers,
    to_numbers,
)
from retina.tables.errors import MayBeCounts
from retina.tables.items import Finder
from retina.tables.names import ANNOTATOR, ANY_ID, COUNTER, ITEM, LABEL, fitting, without
from retina.tables.question import Ask

# Columns of numbers that are no class. "no", "clean" and "gold" may well be one.
NOT_A_CLASS = (
    rf"{ANY_ID}|{COUNTER}|{LABEL}|(true|gold|clean|\w+_)label|true_\w+"
    r"|truth|ground_?truth|gt|majority\w*|consensus|entropy|agreement|batch|split|fold|width|height"
    r"|total|sum|count|((n|num|total)_)?(votes|answers|annotators|raters|workers)"
)


def count_columns(rows: pd.DataFrame, classes: Sequence[str]) -> list[str]:
    """The columns that may hold a class's votes."""
    names = list(rows.columns)
    may_name_items = [name for name in names[:1] + named(ITEM, names) if rows[name].is_unique]
    class_keys = {fold(name) for name in classes}
    others = may_name_items + named(NOT_A_CLASS, names)
    others = [name for name in others if fold(name) not in class_keys]

    sample = rows.head(SAMPLE_ROWS)
    names = [name for name in without(names, others) if holds_numbers(sample[name])]
    total = total_column(sample, names)
    return [name for name in names if name != total]


def has_class_columns(rows: pd.DataFrame, classes: Sequence[str], wanted: Sequence[str]) -> bool:
    """Whether a table of votes has a column for each class, and not one column of answers."""
    rows = with_one_hot_as_numbers(rows.head(SAMPLE_ROWS))
    if wanted:
        starred = fitting(wanted[2], without(rows.columns, wanted[:1]))
        return len(wanted) > 3 or sum(holds_numbers(rows[name]) for name in starred) > 1
    has_people = bool(named(ANNOTATOR, rows.columns) and named(LABEL, rows.columns))
    return not rows.empty and not has_people and len(count_columns(rows, classes)) > 1


def total_column(rows: pd.DataFrame, names: list[str]) -> str | None:
    """The last of these columns that is the sum of the others, whatever it is called."""
    if len(names) < 3:  # of two equal columns, each is the sum of the other
        return None
    values = rows[names].apply(pd.to_numeric, errors="coerce").fillna(0)
    row_sums = values.sum(axis=1)
    for name in reversed(names):
        if (values[name] == row_sums - values[name]).all():
            return name
    return None


def holds_numbers(column: pd.Series) -> bool:
    """Whether most of its cells are numbers or empty. One slip must not hide a whole class."""
    has_number = is_number(column)
    return has_number.any() and (has_number | (column == "")).mean() > 1 / 2


def is_count(cell: str) -> bool:
    key = fold(cell)
    return key == "" or (key.isdecimal() and float(key) <= MAX_ANNOTATORS)


def forbid_counts(rows: pd.DataFrame, classes: Sequence[str], path: Path, notes: list[str]) -> None:
    """Refuse a table whose columns look like counts of votes, before they pass for annotators."""
    if named(ANNOTATOR, rows.columns):
        return
    rows = with_one_hot_as_numbers(rows.head(SAMPLE_ROWS))
    names = [name for name in count_columns(rows, classes) if is_numeric(rows[name])]
    names = without(names, columns.tallies(rows))
    if len(names) < 2:
        return
    class_keys = {fold(name) for name in classes}
    keys = {fold(name) for name in names}
    if keys >= {"yes", "no"} or (not numbers(class_keys) and keys >= class_keys):
        raise MayBeCounts(f"{path} {votes.COUNTS_REMEDY}")
    votes.forbid_counts(rows[names].apply(to_numbers).to_numpy(float), str(path), notes)


def with_one_hot_as_numbers(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows with True and False, as pandas writes one-hot columns, turned into 1 and 0."""
    names = [name for name in rows if set(rows[name].head(SAMPLE_ROWS)) <= {"True", "False"}]
    if len(names) < 2 or not ((rows[names] == "True").sum(axis=1) == 1).all():
        return rows
    return rows.replace({name: {"True": "1", "False": "0"} for name in names})


def choose_count_columns(
    rows: pd.DataFrame, find: Finder, classes: Sequence[str], wanted: Sequence[str], ask: Ask
) -> tuple[str, list[str]]:
    """The item column, and the columns of the classes."""
    if wanted:
        any_class = [name.replace("*", "**") for name in wanted]  # also one such as "clean"
        item, annotator, labels = columns.look_up_columns(rows, any_class, ask)
        names = list(labels)
        if annotator:
            raise InputError("counts have no annotator; give --columns ITEM,,CLASS,CLASS,...")
    else:
        names = count_columns(rows, classes)
        item = columns.find_item_columns(rows, without(rows.columns, names), find, False, ask)[0]
    for name in names:
        if classes and fold(name) not in map(fold, classes):
            raise ask(f"{name!r} is not a class of the data set. Rename it, or leave its votes out")
    return str(item), names


def read_votes(rows: pd.DataFrame, items: pd.Series, names: list[str], path: Path) -> pd.DataFrame:
    """The votes in one file, with the `items`' numbers as the index and a column for each class."""
    problem = f"is not a count of votes, a whole number from 0 to {MAX_ANNOTATORS:,}; correct it"
    for name in names:
        forbid(rows[name], ~each(rows[name], is_count), problem, path)
    counts = [each(rows[name], lambda cell: int(fold(cell) or 0)) for name in names]
    return pd.DataFrame(np.column_stack(counts), index=items.to_numpy(), columns=names)


def add_up(tables: list[pd.DataFrame], classes: Sequence[str], notes: list[str]) -> pd.DataFrame:
    """All files' votes, a row per item. The columns are `classes`, or else in sorted order."""
    if len({fold(name) for name in classes}) < len(classes):
        raise InputError("counts cannot tell apart classes that differ only in case; rename one")
    spelling = {fold(name): name for table in tables for name in table.columns}
    if not classes:
        classes = [spelling[key] for key in in_class_order(spelling)]
    counts = pd.concat([table.rename(columns=fold) for table in tables])
    counts = counts.reindex(columns=[fold(name) for name in classes]).fillna(0).astype("int64")
    repeats = counts.index.duplicated().sum()
    if repeats:
        notes.append(f"added the votes in {repeats:,} rows to an earlier row about the same item")
    return counts.groupby(level=0).sum().set_axis(list(classes), axis=1)
