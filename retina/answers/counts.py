"""Tables of vote counts: a row per item and a column per class, with nobody named."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from retina.answers import columns
from retina.answers.cells import (
    SAMPLE_ROWS,
    each,
    fold,
    forbid,
    in_class_order,
    is_number,
    named,
    numbers,
)
from retina.answers.items import Finder
from retina.answers.names import ANNOTATOR, ANY_ID, COUNTER, ITEM, LABEL, without
from retina.answers.question import Ask
from retina.answers.votes import COUNTS_REMEDY, look_like_counts
from retina.paper.data import MAX_ANNOTATORS, InputError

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
    if wanted:
        return len(wanted) > 3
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
    is_numeric = is_number(column)
    return is_numeric.any() and (is_numeric | (column == "")).mean() > 1 / 2


def is_count(cell: str) -> bool:
    key = fold(cell)
    return key == "" or (key.isdecimal() and float(key) <= MAX_ANNOTATORS)


def as_counts(rows: pd.DataFrame, names: list[str]) -> np.ndarray:
    """These columns as numbers, with 0 for an empty cell."""
    counts = [each(rows[name], lambda cell: int(fold(cell) or 0)) for name in names]
    return np.column_stack(counts)


def forbid_counts(rows: pd.DataFrame, classes: Sequence[str], path: Path) -> None:
    """Refuse to take the classes of a table of counts for annotators."""
    if named(ANNOTATOR, rows.columns):
        return
    rows = rows.head(SAMPLE_ROWS)
    names = [name for name in count_columns(rows, classes) if each(rows[name], is_count).all()]
    names = without(names, columns.tallies(rows))
    if len(names) < 2:
        return

    class_keys = {fold(name) for name in classes}
    keys = {fold(name) for name in names}
    are_named_as_classes = keys >= {"yes", "no"} or (not numbers(class_keys) and keys >= class_keys)
    values = np.where(rows[names] == "", np.nan, as_counts(rows, names))
    if are_named_as_classes or look_like_counts(values):
        raise InputError(f"{path} {COUNTS_REMEDY}")


def choose_count_columns(
    rows: pd.DataFrame, find: Finder, classes: Sequence[str], wanted: Sequence[str], ask: Ask
) -> tuple[str, list[str]]:
    """The item column, and the columns of the classes."""
    if wanted:
        item, annotator, labels = columns.look_up_columns(rows, wanted, ask)
        names = list(labels)
        if annotator:
            raise InputError("counts have no annotator; give --columns ITEM,,CLASS,CLASS,...")
    else:
        names = count_columns(rows, classes)
        item = columns.find_item_columns(rows, without(rows.columns, names), find, False, ask)[0]
    if len({fold(name) for name in names}) < len(names):
        raise InputError(f"a class has two of the columns {names}; keep one for each")
    for name in names:
        if classes and fold(name) not in map(fold, classes):
            raise ask(f"{name!r} is not a class of the data set. Rename it, or leave its votes out")
    return str(item), names


def read_votes(rows: pd.DataFrame, items: pd.Series, names: list[str], path: Path) -> pd.DataFrame:
    """The votes in one file, with the `items`' numbers as the index and a column for each class."""
    problem = f"is not a count of votes, from 0 to {MAX_ANNOTATORS:,}; correct it"
    for name in names:
        forbid(rows[name], ~each(rows[name], is_count), problem, path)
    return pd.DataFrame(as_counts(rows, names), index=items.to_numpy(), columns=names)


def add_up(tables: list[pd.DataFrame], classes: Sequence[str], notes: list[str]) -> pd.DataFrame:
    """All files' votes, a row per item. The columns are `classes`, or else in sorted order."""
    if len({fold(name) for name in classes}) < len(classes):
        raise InputError("counts cannot tell apart classes that differ only in case; rename one")
    spelling = {fold(name): name for table in tables for name in table.columns}
    if not classes:
        classes = [spelling[key] for key in in_class_order(spelling)]
    votes = pd.concat([table.rename(columns=fold) for table in tables])
    votes = votes.reindex(columns=[fold(name) for name in classes]).fillna(0).astype("int64")
    repeats = votes.index.duplicated().sum()
    if repeats:
        notes.append(f"added the votes in {repeats:,} rows to an earlier row about the same item")
    return votes.groupby(level=0).sum().set_axis(list(classes), axis=1)
