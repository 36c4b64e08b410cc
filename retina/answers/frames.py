"""Answers in arrays and DataFrames. They become tables, and are then read as files are.

This module adds only what a file does not have: rows that go by position, and values with types,
which come back as they were given. There are N items and M annotators.
"""

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from pandas.api.types import is_hashable, is_integer_dtype

from retina.answers import verified
from retina.answers.alignment import columns_like, is_unnamed, names_its_items
from retina.answers.counts import holds_numbers, total_column
from retina.answers.reading import read_answers
from retina.items import Dataset, Items
from retina.paper.data import NO_LABEL, InputError
from retina.tables.cells import BLANKS, ROWS_TO_JUDGE, fold, in_class_order, named
from retina.tables.errors import DoubtfulClass, MayBeCounts, Question, UnknownItem
from retina.tables.in_memory import (
    as_cells,
    as_table,
    as_text,
    distinct_values,
    originals,
    to_numpy,
)
from retina.tables.names import (
    ANNOTATOR,
    ANY_ID,
    COUNTER,
    ITEM,
    LABEL,
    matching,
    named_like_labels,
    without,
)

MISSING_AS_TEXT = {"nan", "<NA>"}  # what a missing value becomes in an array of strings
AGREED_GAPS = 0.2  # a correlation between the annotators' -1s that missing answers seldom have

# The reader's messages name flags. These do the same.
_IN_PYTHON = {
    Question: "keep only the rows of one question, and only the columns task, worker and label, "
    "or one for each annotator with the items as the index",
    UnknownItem: "items go by the index of x or probs, if it has one, or else by row number",
    DoubtfulClass: "write None for no answer, or if every label is a class, give "
    "pd.DataFrame(answers).astype('category')",
    MayBeCounts: 'give counts=True or False, which the estimator takes as options={"counts": True}',
}


class Crowd(NamedTuple):
    answers: torch.Tensor  # (K, 3): item, annotator, class
    items: pd.Index
    annotators: list[Any]
    classes: list[Any]  # in the order that the command line would give them
    is_anonymous: bool = False

    def as_dataset(self, items: Items) -> Dataset:
        """The data set of these `items`, which are named by their row numbers."""
        classes = [str(name) for name in self.classes]
        annotators = [str(name) for name in self.annotators]
        no_test = items[torch.arange(0)]
        dataset = Dataset(items, no_test, classes, self.answers, annotators)
        dataset.is_anonymous = self.is_anonymous
        return dataset

    def in_own_names(self, columns: dict[str, list]) -> pd.DataFrame:
        """One of the audit's tables, with the items, annotators and classes as they were given.

        A table with a row for each item is indexed as x is.
        """
        table = pd.DataFrame(columns)
        originals = {"label": self.classes, "suggested": self.classes, "annotator": self.annotators}
        for name in originals.keys() & columns.keys():
            table[name] = table[name].map({str(value): value for value in originals[name]})
        if "vote" in columns:  # if one is missing, a map would turn whole numbers into floats
            own = {str(value): value for value in self.classes}
            kind = object if None in columns["vote"] else table["label"].dtype
            table["vote"] = pd.Series([own.get(name) for name in columns["vote"]], dtype=kind)
        if "item" in columns:
            rows = table["item"].astype(int).to_numpy()
            table["item"] = self.items[rows].to_flat_index()
            if "annotator" not in columns:
                table.index = self.items[rows].set_names([None] * self.items.nlevels)
        return table


def read_crowd(y: Any, items: pd.Index, counts: bool | None = None) -> Crowd:
    """`y` is aligned with the `items`, unless it names its own. `counts` is that flag."""
    crowd = _read(y, items, counts)
    if len(crowd.classes) < 2:
        problem = f"the answers hold one class, {crowd.classes[0]!r}"
        raise InputError(f"{problem}; a classifier needs two or more")
    return crowd


def read_answers_to_score(
    y: Any, items: pd.Index, classes: np.ndarray, counts: bool
) -> pd.DataFrame:
    """Columns item and label. The fitted `classes` settle whether -1 or "none" is one of them."""
    fitted = classes.tolist()
    has_doubtful_class = any(fold(as_text(name)) in BLANKS for name in fitted)
    crowd = _read(
        y, items, counts, minus_one_is_gap=-1 not in fitted, are_classes=has_doubtful_class
    )
    if isinstance(crowd.classes[0], str) != isinstance(fitted[0], str):
        raise InputError("y and the fitted classes are not both strings or both numbers")
    respelled = originals([as_text(name) for name in crowd.classes], fitted)
    pairs = zip(respelled, crowd.classes, strict=True)
    as_fitted = [name if name in fitted else own for name, own in pairs]
    item, _, label = crowd.answers.T.numpy()
    return pd.DataFrame({"item": item, "label": np.array(as_fitted, object)[label]})


def _read(
    y: Any,
    items: pd.Index,
    counts: bool | None,
    minus_one_is_gap: bool | None = None,
    are_classes: bool = False,
) -> Crowd:
    has_items = names_its_items(y)
    frame = y if has_items else _a_row_per_item(y, len(items), "the answers")
    own_names = list(frame.columns)
    is_one_each = len(own_names) == 1
    if is_one_each:
        frame = frame.set_axis(["label"], axis=1)
        counts = False
    table = as_table(frame, "answers")

    places = _label_columns(list(table.rows.columns))
    labels = frame.iloc[:, places]
    values = distinct_values(labels)
    if minus_one_is_gap is None:
        minus_one_is_gap = not counts and _are_minus_ones_gaps(labels, values)
    if minus_one_is_gap and -1 in values:
        values.remove(-1)
        table.rows.iloc[:, places] = table.rows.iloc[:, places].replace("-1", "")
    if -1 in values:  # the number is a class then. The text "-1" stays as doubtful as in a file
        table = table._replace(minus_one_is_gap=False)
    is_categorical = any(isinstance(dtype, pd.CategoricalDtype) for dtype in labels.dtypes)
    are_classes = (are_classes or is_categorical or is_one_each) and not counts
    classes = [as_text(name) for name in sort_classes(values)] if are_classes else []

    ids = _ids(items, frame, "the answers") if has_items else _row_numbers(items)
    columns: list[str] = []
    if not has_items:
        columns = _layout(frame, table.rows, counts)
        table.rows.insert(0, "item", pd.Series(ids, dtype=object))
    with _in_python() as notes:
        found = read_answers([table], ids, classes, columns, counts=counts)
        notes += found.notes

    own_classes = originals(found.classes, [*values, *own_names] if counts else values)
    check_labels(own_classes)
    people = distinct_values(frame[columns_like(ANNOTATOR, frame)]) or own_names
    annotators = own_names if is_one_each else originals(found.annotators, people)
    return Crowd(found.answers, items, annotators, own_classes, found.is_anonymous)


@contextlib.contextmanager
def _in_python() -> Iterator[list[str]]:
    """Turn the reader's notes into warnings, and say what takes the place of a flag."""
    notes: list[str] = []
    try:
        yield notes
    except (Question, UnknownItem, DoubtfulClass, MayBeCounts) as error:
        problem = error.doubt if isinstance(error, Question) else str(error)
        raise InputError(f"{problem}. In Python, {_IN_PYTHON[type(error)]}") from None
    for note in notes:
        warnings.warn(note, stacklevel=2)


# ---- Rows that go by position


def _a_row_per_item(y: Any, count: int, name: str) -> pd.DataFrame:
    """N values, or N x M, as a DataFrame."""
    if y is None:
        raise InputError("RetinaClassifier requires y to be passed, but the target y is None")
    if isinstance(y, torch.Tensor):
        y = to_numpy(y)
    if isinstance(y, list | tuple):
        y = np.array(y, object)  # so that a missing value among strings stays one
    if not isinstance(y, pd.Series | pd.DataFrame | np.ma.MaskedArray):
        y = np.asarray(y)
    if y.ndim not in (1, 2) or len(y) != count or y.size == 0:
        raise InputError(f"{name} have shape {y.shape}; expected a row for each of {count} items")
    frame = pd.DataFrame(y)
    if frame.shape[1] == 1 and not all(map(is_hashable, frame.iloc[:, 0])):
        raise InputError(f"Unknown label type: each of {name} must be one class")
    return frame


def _layout(frame: pd.DataFrame, rows: pd.DataFrame, counts: bool | None) -> list[str]:
    """What --columns would say: that every column is an annotator, unless a name says otherwise."""
    names = list(rows.columns)
    if len(names) == 1 or is_unnamed(frame.columns):
        return ["item", "", *names]
    for name in columns_like(f"{ANY_ID}|{COUNTER}", frame):
        remedy = "make it the index, drop it, or rename it if it is a person"
        raise InputError(f"the column {name!r} of the answers seems to name items; {remedy}")
    if counts and all(holds_numbers(rows[name]) for name in names):
        return ["item", "", *without(names, [total_column(rows, names)])]
    has_slots = all(named(rf"({role})_?\d+", names) for role in (ANNOTATOR, LABEL))
    return [] if counts or has_slots or named(LABEL, names) else ["item", "", "*"]


def _row_numbers(items: pd.Index) -> list[str]:
    return [str(row) for row in range(len(items))]


def _ids(items: pd.Index, table: pd.DataFrame, named_by: str) -> list[str]:
    """The items' names as text, for a `table` that has a column of them."""
    ids = as_cells(items.to_flat_index()).tolist()
    if len(set(ids)) < len(ids):
        raise InputError(f"{named_by} name items, but the index of x has repeats; reset it")
    _forbid_row_numbers(table, ids, named_by)
    return ids


def _forbid_row_numbers(table: pd.DataFrame, ids: list[str], named_by: str) -> None:
    """Refuse numbers for items that have names, or the row number 7 would be taken for 7.jpg."""
    are_integers = [is_integer_dtype(table[name]) for name in columns_like(ITEM, table)]
    goes_by_numbers = bool(are_integers) and all(are_integers)
    if goes_by_numbers and not any(fold(name).isdigit() for name in ids):
        problem = f"{named_by} name items by numbers, but x has names such as {ids[0]!r}"
        raise InputError(f"{problem}; use the names in the index of x")


# ---- Labels with types


def _label_columns(names: list[str]) -> list[int]:
    """Where the labels may be, by the columns' names. The reader has the last word."""
    others = without(names, named(f"{ITEM}|{ANNOTATOR}", names))
    chosen = set(named_like_labels(names) or matching("*", others) or names)
    return [place for place, name in enumerate(names) if name in chosen]


def _are_minus_ones_gaps(table: pd.DataFrame, values: list[Any]) -> bool:
    """Whether -1 means no answer, as it does among class numbers. Beside only 1, it is a class."""
    if table.shape[1] == 1 or -1 not in values:
        return False
    check_labels(values)
    if min(values) < -1 or set(values) == {-1, 1}:
        return False
    remedy = "write every missing answer as NaN, or name the classes by strings or from 0 up"
    if table.isna().any(axis=None):
        raise InputError(f"the answers have both NaN and -1, which may be a class; {remedy}")

    if set(values) == {-1, 0, 1} and len(table) >= ROWS_TO_JUDGE:  # such as a sentiment
        is_minus_one = (table == -1).to_numpy(float)
        ratio = is_minus_one.sum(1).var() / max(is_minus_one.var(0).sum(), np.finfo(float).eps)
        if ratio > 1 + AGREED_GAPS * (table.shape[1] - 1):
            raise InputError(f"the annotators agree on -1, which may be a class; {remedy}")
    return True


def check_labels(values: Sequence[Any]) -> None:
    """Classes are all strings or all whole numbers, as scikit-learn has them."""
    if all(isinstance(value, str) for value in values):
        return
    for value in values:
        if not isinstance(value, Real | np.bool_):
            remedy = "give only strings or only whole numbers, with None or NaN for no answer"
            raise InputError(f"Unknown label type: the labels are of several kinds; {remedy}")
        if not float(value).is_integer():
            raise InputError(f"Unknown label type: continuous, as in {value}; give classes")


def sort_classes(classes: list[Any]) -> list[Any]:
    """Values that are each meant as a class, in the order that a file would give them."""
    check_labels(classes)
    if not all(isinstance(name, str) for name in classes):
        return sorted(classes)
    doubtful = MISSING_AS_TEXT if set(classes) == {"-1", "1"} else MISSING_AS_TEXT | {"-1"}
    for name in sorted(doubtful.intersection(classes)):
        raise InputError(f"the text {name!r} may be a class or no answer; use None for no answer")
    spelling: dict[str, str] = {}
    for name in classes:
        other = spelling.setdefault(fold(name), name)
        if other != name:
            raise InputError(f"the labels {other!r} and {name!r} seem one class; spell them alike")
    return [spelling[key] for key in in_class_order(spelling)]


def read_trusted(trusted: Any, crowd: Crowd, kind: str = "trusted") -> torch.Tensor:
    """Each item's verified class (N,), or NO_LABEL. `kind` is the argument's name, for messages."""
    name = f"the {kind} labels"
    if isinstance(trusted, Mapping):
        trusted = pd.Series(list(trusted.values()), list(trusted), dtype=object)
    has_items = isinstance(trusted, pd.Series | pd.DataFrame)
    if not has_items:
        trusted = _a_row_per_item(trusted, len(crowd.items), name)
        if trusted.shape[1] > 1:
            raise InputError(f"{name} have several columns; give one label for each item")
        trusted = trusted[0]
    if isinstance(trusted, pd.Series):
        trusted = pd.DataFrame({"item": trusted.index.to_flat_index(), "label": trusted.array})
    ids = _ids(crowd.items, trusted, name) if has_items else _row_numbers(crowd.items)

    if "label" not in trusted:
        raise InputError(f"a DataFrame of {kind} labels needs the columns item and label")
    if trusted["label"].dtype == bool and not isinstance(crowd.classes[0], bool):
        raise InputError(f"{kind} is a mask; give the labels themselves, with None for the rest")

    classes = [as_text(one) for one in crowd.classes]
    table = as_table(trusted, kind)
    is_gap = table.rows["label"].isin({"", "-1"} - set(classes))
    if is_gap.all():
        return torch.full((len(ids),), NO_LABEL)
    table = table._replace(rows=table.rows[~is_gap])
    with _in_python() as notes:
        return verified.read_trusted([table], ids, classes, notes, kind)
