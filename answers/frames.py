"""Answers that are already in memory: arrays and DataFrames, as retina.py is given them.

Unlike a file's cells, their values are not text, and they come back as they were given.
There are N items and M annotators.
"""

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

import data
from answers.cells import fold, named, numbers
from answers.columns import ANNOTATOR, ITEM, LABEL, TRUTH

MISSING_AS_TEXT = {"nan", "<NA>"}  # what a gap becomes in an array of strings


class Crowd(NamedTuple):
    answers: torch.Tensor  # (K, 3): item, annotator, class
    items: pd.Index
    annotators: list[Any]
    classes: list[Any]  # in the order that the command line would give them
    is_anonymous: bool = False

    def as_dataset(self, items: data.Items) -> data.Dataset:
        """The data set of these `items`, which are named by their row numbers."""
        classes = [str(name) for name in self.classes]
        annotators = [str(name) for name in self.annotators]
        no_test = items[torch.arange(0)]
        dataset = data.Dataset(items, no_test, classes, self.answers, annotators)
        dataset.is_anonymous = self.is_anonymous
        return dataset

    def in_own_names(self, columns: dict[str, list]) -> pd.DataFrame:
        """One of the audit's tables, with the items, annotators and classes as they were given.

        A table with a row for each item is indexed by their places in x.
        """
        table = pd.DataFrame(columns)
        originals = {"label": self.classes, "suggested": self.classes, "annotator": self.annotators}
        for name in originals.keys() & columns.keys():
            table[name] = table[name].map({str(value): value for value in originals[name]})
        if "item" in columns:
            rows = table["item"].astype(int).to_numpy()
            table["item"] = self.items[rows].to_flat_index()
            if "annotator" not in columns:
                table.index = pd.Index(rows)
        return table


def item_names(x: Any, y: Any, count: int) -> pd.Index:
    """The index of x; else that of y, if it has a row for each item; else the row numbers."""
    has_row_names = isinstance(y, pd.Series | pd.DataFrame) and not is_long(y) and len(y) == count
    if not isinstance(x, pd.DataFrame):
        return y.index if has_row_names else pd.RangeIndex(count)
    if has_row_names and not x.index.equals(y.index) and set(x.index) == set(y.index):
        remedy = "give y.loc[x.index], or y.to_numpy() if its rows are in x's order"
        raise ValueError(f"x and y have one index in two orders; {remedy}")
    return x.index


def read_crowd(y: Any, items: pd.Index, counts: bool | None = None) -> Crowd:
    """`counts` is as in `data.load_npz`."""
    if counts:
        return read_counts(y, items)
    rows = read_rows(y, items, may_be_counts=counts is None)
    classes = sort_classes(rows["label"].unique().tolist())
    if len(classes) < 2:
        raise ValueError(f"y holds one class, {classes[0]!r}; a classifier needs two or more")
    annotator, annotators = pd.factorize(rows["annotator"])
    if len(set(map(str, annotators))) < len(annotators):
        raise ValueError("y names an annotator both by a number and by its text; use one type")
    rows = rows.assign(annotator=annotator, label=pd.Index(classes).get_indexer(rows["label"]))
    answers = torch.tensor(rows.sort_values(["item", "annotator"]).to_numpy("int64"))
    return Crowd(answers.contiguous(), items, annotators.tolist(), classes)


def read_counts(y: Any, items: pd.Index) -> Crowd:
    table = as_table(y, items).fillna(0)
    classes = sort_classes(table.columns.tolist())
    votes = table[classes].to_numpy(float)
    if (votes != votes.round().clip(0, data.MAX_ANNOTATORS)).any():
        raise ValueError(f"counts must be whole numbers from 0 to {data.MAX_ANNOTATORS:,}")
    answers, voters = data.counts_to_answers(torch.tensor(votes).long())
    return Crowd(answers, items, voters, classes, is_anonymous=True)


# ---- From any layout to a row per answer


def read_rows(y: Any, items: pd.Index, may_be_counts: bool = False) -> pd.DataFrame:
    """Columns item (its place in `items`), annotator and label, without the gaps."""
    if is_long(y):
        rows = read_long(y, items)
    else:
        table = as_table(y, items)
        rows = read_wide(table, may_be_counts)
        if table.shape[1] > 1:
            rows = drop_minus_ones(rows, has_other_gaps=len(rows) < table.size)
    rows = rows[rows["label"].notna()]
    rows = rows[rows["label"] != ""]
    labels = rows["label"].infer_objects()
    check_labels(labels)
    if rows.empty:
        raise ValueError("y holds no answers, only gaps")
    if rows["annotator"].isna().any():
        raise ValueError("y has an answer without an annotator; fill it in")
    if labels.dtype.kind == "f":  # whole numbers, which their gaps have made floats
        labels = labels.astype("int64")
    return rows.assign(label=labels).drop_duplicates(["item", "annotator"], keep="last")


def columns_like(pattern: str, table: pd.DataFrame) -> list[str]:
    return named(pattern, [name for name in table.columns if isinstance(name, str)])


def is_long(y: Any) -> bool:
    return isinstance(y, pd.DataFrame) and bool(columns_like(ANNOTATOR, y))


def read_long(y: pd.DataFrame, items: pd.Index) -> pd.DataFrame:
    found = [columns_like(pattern, y) for pattern in (ITEM, ANNOTATOR, LABEL)]
    if any(len(names) != 1 for names in found):
        remedy = "keep three columns, named task, worker and label"
        raise ValueError(f"y has the columns {list(y.columns)}; if a row is one answer, {remedy}")
    item, annotator, label = (y[name].to_numpy(object) for (name,) in found)
    return pd.DataFrame({"item": places(item, items, "y"), "annotator": annotator, "label": label})


def places(names: Any, items: pd.Index, source: str) -> np.ndarray:
    """Where each of `names` stands among the `items`."""
    if not items.is_unique:
        raise ValueError(f"{source} names items, but the index of x has repeats; reset it")
    found = items.get_indexer(names)
    for name in np.asarray(names, object)[found < 0]:
        rule = "items go by the index of x if it is a DataFrame, and else by row number"
        raise ValueError(f"{source} names the item {name!r}, which x does not have; {rule}")
    return found


def as_table(y: Any, items: pd.Index, source: str = "y") -> pd.DataFrame:
    """N values, or N x M, as a DataFrame."""
    if y is None:
        raise ValueError("RetinaClassifier requires y to be passed, but the target y is None")
    if isinstance(y, torch.Tensor):
        y = y.detach().cpu().numpy()
    if isinstance(y, list | tuple):
        y = np.array(y, object)  # so that a gap among strings stays a gap
    if not isinstance(y, pd.Series | pd.DataFrame | np.ma.MaskedArray):
        y = np.asarray(y)
    if y.ndim not in (1, 2) or len(y) != len(items) or y.size == 0:
        expected = f"a row for each of {len(items)} items"
        raise ValueError(f"{source} has shape {y.shape}; expected {expected}")
    return pd.DataFrame(y)


def read_wide(table: pd.DataFrame, may_be_counts: bool) -> pd.DataFrame:
    if not table.columns.is_unique:
        raise ValueError("y has two columns of one name; give each annotator their own")
    if table.shape[1] > 1:
        for name in columns_like(ITEM, table):
            raise ValueError(f"column {name!r} of y would be an annotator; make it the index")
        for name in columns_like(TRUTH, table):
            raise ValueError(
                f"column {name!r} of y is no annotator; drop it, or give it as trusted"
            )
        if columns_like(LABEL, table):
            remedy = "if a row is one answer, name the columns task, worker and label"
            raise ValueError(f"y has a column of labels among others; {remedy}")

    values = table.to_numpy()
    is_numeric = values.dtype.kind in data.NUMERIC_KINDS
    if may_be_counts and is_numeric and data.look_like_counts(values):
        remedy = 'give options={"counts": True}, or False if each column is an annotator'
        raise ValueError(f"y looks like votes per class; {remedy}")
    annotator, item = np.nonzero(table.notna().to_numpy().T)  # annotator by annotator
    names = table.columns.to_numpy(object)[annotator]
    return pd.DataFrame({"item": item, "annotator": names, "label": values[item, annotator]})


# ---- Labels


def drop_minus_ones(rows: pd.DataFrame, has_other_gaps: bool) -> pd.DataFrame:
    """In a matrix of numbers from 0 up, -1 is a gap, as in an .npz file. -1 and 1 are classes."""
    values = check_labels(rows["label"].infer_objects())
    if -1 not in values or min(values) < -1 or values == {-1, 1}:
        return rows
    if has_other_gaps:
        remedy = "write every gap as NaN, or name the classes by strings"
        raise ValueError(f"y has both NaN and -1, which may be a class or a gap; {remedy}")
    return rows[rows["label"] != -1]


def check_labels(labels: pd.Series) -> set[Any]:
    """The distinct labels, which must be all strings or all whole numbers."""
    try:
        values = set(labels.unique().tolist()) - {""}
    except TypeError:  # such as a list in a cell
        raise ValueError("Unknown label type: each answer must be one class") from None
    if all(isinstance(value, str) for value in values):
        doubtful = MISSING_AS_TEXT if values == {"-1", "1"} else MISSING_AS_TEXT | {"-1"}
        for value in values & doubtful:
            raise ValueError(f"the text {value!r} may be a class or a gap; use None for a gap")
        return values
    for value in values:
        if not isinstance(value, Real | np.bool_):
            remedy = "give only strings or only whole numbers, with None or NaN for a gap"
            raise ValueError(f"Unknown label type: the labels are of several kinds; {remedy}")
        if not float(value).is_integer():
            raise ValueError(f"Unknown label type: continuous, as in {value}; give classes")
    return values


def check_same_kind(labels: pd.Series, classes: np.ndarray) -> None:
    if isinstance(labels.iloc[0], str) != isinstance(classes[0], str):
        raise ValueError("y and the fitted classes are not both strings or both numbers")


def sort_classes(classes: list[Any]) -> list[Any]:
    if not all(isinstance(name, str) for name in classes):
        return sorted(classes)
    spelling: dict[str, str] = {}
    for name in classes:
        other = spelling.setdefault(fold(name), name)
        if other != name:
            raise ValueError(f"the labels {other!r} and {name!r} seem one class; spell them alike")
    keys = sorted(spelling, key=int) if numbers(spelling) else sorted(spelling)
    return [spelling[key] for key in keys]


def read_trusted(trusted: Any, crowd: Crowd) -> torch.Tensor:
    """Each item's verified class (N,), or NO_LABEL."""
    if isinstance(trusted, pd.DataFrame):
        if not {"item", "label"} <= set(trusted.columns):
            raise ValueError("a DataFrame of trusted labels needs the columns item and label")
        trusted = trusted.set_index("item")["label"]
    if isinstance(trusted, Mapping):
        trusted = pd.Series(dict(trusted), dtype=object)
    if isinstance(trusted, pd.Series):
        rows = places(trusted.index, crowd.items, "trusted")
    else:
        trusted = as_table(trusted, crowd.items, "trusted").squeeze(axis=1)
        rows = np.arange(len(trusted))
    if trusted.ndim != 1:
        raise ValueError("trusted has several columns; give one label for each item")

    number_of = {name: number for number, name in enumerate(crowd.classes)}
    result = [data.NO_LABEL] * len(crowd.items)
    for row, label in zip(rows.tolist(), trusted.tolist(), strict=True):
        if pd.isna(label) or (label in ("", -1) and label not in number_of):
            continue
        about = f"the trusted label {label!r} of item {crowd.items[row]!r}"
        if label not in number_of:
            raise ValueError(f"{about} is not among the answers' classes")
        if result[row] not in (data.NO_LABEL, number_of[label]):
            raise ValueError(f"{about} is its second; keep one")
        result[row] = number_of[label]
    return torch.tensor(result)
