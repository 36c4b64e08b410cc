"""Answers that are already in memory: arrays and DataFrames, as the estimator is given them.

Unlike a file's cells, their values are not text, and they come back as they were given.
There are N items and M annotators.
"""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from pandas.api.types import is_hashable, is_numeric_dtype

from retina.answers import repeats
from retina.answers.cells import BLANKS, ROWS_TO_JUDGE, fold, in_class_order, named
from retina.answers.names import ANNOTATOR, ANY_ID, COUNTER, ITEM, LABEL, OTHER, TRUTH
from retina.answers.spreadsheets import may_be_rewritten, twins_among
from retina.answers.votes import counts_to_answers, look_like_counts
from retina.items import Dataset, Items
from retina.paper.data import MAX_ANNOTATORS, NO_LABEL, InputError

MISSING_AS_TEXT = {"nan", "<NA>"}  # what a gap becomes in an array of strings
SAME_INDEX = 0.9  # two indexes that share this many of their names are meant to be one
AGREED_GAPS = 0.2  # a correlation between the annotators' -1s that gaps would hardly have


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
        if "vote" in columns:  # with a gap, a map would turn whole numbers into floats
            own = {str(value): value for value in self.classes}
            kind = object if None in columns["vote"] else table["label"].dtype
            table["vote"] = pd.Series([own.get(name) for name in columns["vote"]], dtype=kind)
        if "item" in columns:
            rows = table["item"].astype(int).to_numpy()
            table["item"] = self.items[rows].to_flat_index()
            if "annotator" not in columns:
                table.index = self.items[rows].set_names([None] * self.items.nlevels)
        return table


def in_order_of(x: Any, y: Any) -> Any:
    """`y`, with its rows in the order of x's, if both name them. Unnamed rows go by position."""
    x = x.to_frame() if isinstance(x, pd.Series) else x
    if not (isinstance(x, pd.DataFrame) and isinstance(y, pd.Series | pd.DataFrame)):
        return y
    if is_long(y):
        _forbid_ids_among_features(x, y)
        return y
    if is_unnamed(x.index) or is_unnamed(y.index) or len(x) != len(y) or x.index.equals(y.index):
        return y
    if _keys(x.index).equals(_keys(y.index)):
        return y.set_axis(x.index)
    rows = _look_up(x.index, y.index) if y.index.is_unique else np.full(len(x), -1)
    if (rows < 0).any() or len(set(rows)) < len(rows):
        name = x.index[(rows < 0) | pd.Index(rows).duplicated()][0]
        problem = f"x and y both name their rows, but y has no single row for {name!r}"
        remedy = "keep the rows that they share, or give y.to_numpy() if its rows are in x's order"
        raise InputError(f"{problem}; {remedy}")
    return y.iloc[rows].set_axis(x.index)


def is_unnamed(index: pd.Index) -> bool:
    return index.equals(pd.RangeIndex(len(index)))


def _keys(names: Any) -> pd.Index:
    """As in a file: 7, 7.0 and "007" are one name."""
    return pd.Index([fold(str(name)) for name in names])


def _look_up(names: Any, items: pd.Index) -> np.ndarray:
    """Each name's place among the distinct `items`, or -1. Its exact spelling comes first."""
    found = items.get_indexer(names)
    if (found < 0).any() and (keys := _keys(items)).is_unique:
        found = np.where(found < 0, keys.get_indexer(_keys(names)), found)
    return found


def _forbid_ids_among_features(x: pd.DataFrame, y: pd.DataFrame) -> None:
    """Long answers name items by x's index, so a column of those names has been left in x."""
    tasks = {name: y[name].unique() for name in columns_like(ITEM, y)}
    for name in columns_like(rf"{ITEM}|{ANY_ID}|{COUNTER}|\w*id|key|name", x):
        if x[name].is_unique and not pd.Index(x[name]).equals(x.index):
            ids = pd.Index(x[name])
            if name in tasks or any((_look_up(one, ids) >= 0).all() for one in tasks.values()):
                problem = f"the column {name!r} of x seems to hold the items' names"
                raise InputError(f"{problem}; give x.set_index({name!r}), or else rename it")


def item_names(x: Any, y: Any, count: int) -> pd.Index:
    """The index of x; else that of y, if it has a row for each item; else the row numbers."""
    if not isinstance(x, pd.Series | pd.DataFrame):
        return y.index if _has_row_names(y, count) else pd.RangeIndex(count)
    forbid_two_orders(x.index, y)
    return x.index


def _has_row_names(y: Any, count: int) -> bool:
    return isinstance(y, pd.Series | pd.DataFrame) and not is_long(y) and len(y) == count


def forbid_two_orders(index: pd.Index, y: Any) -> None:
    """Rows cannot go by position if y has this `index` of x in another order."""
    if not _has_row_names(y, len(index)) or index.equals(y.index):
        return
    ours = _keys(index).to_numpy(str)
    theirs = _keys(y.index).to_numpy(str)
    is_shared = np.isin(theirs, ours)
    is_in_order = np.array_equal(ours[np.isin(ours, theirs)], theirs[is_shared])
    if is_shared.mean() >= SAME_INDEX and not is_in_order:
        remedy = "give y.loc[x.index], or y.to_numpy() if its rows are in x's order"
        raise InputError(f"x and y have one index in two orders; {remedy}")


def read_crowd(y: Any, items: pd.Index, counts: bool | None = None) -> Crowd:
    """`counts` is as in `npz.load_npz`."""
    if counts:
        return read_counts(y, items)
    if counts is None and not is_long(y):
        forbid_counts(as_table(y, items))
    rows = read_rows(y, items)
    classes = sort_classes(rows["label"].unique().tolist())
    forbid_written_gaps(y, classes)
    if len(classes) < 2:
        raise InputError(f"y holds one class, {classes[0]!r}; a classifier needs two or more")
    annotator, annotators = pd.factorize(rows["annotator"])
    if len(set(map(str, annotators))) < len(annotators):
        raise InputError("y names an annotator both by a number and by its text; use one type")
    rows = rows.assign(annotator=annotator, label=pd.Index(classes).get_indexer(rows["label"]))
    answers = torch.tensor(rows.sort_values(["item", "annotator"]).to_numpy("int64"))
    return Crowd(answers.contiguous(), items, annotators.tolist(), classes)


def read_counts(y: Any, items: pd.Index) -> Crowd:
    table = as_table(y, items).fillna(0)
    check_labels(table.columns.to_series())
    classes = sort_classes(table.columns.tolist())
    votes = table[classes].to_numpy(float)
    if (votes != votes.round().clip(0, MAX_ANNOTATORS)).any():
        raise InputError(f"counts must be whole numbers from 0 to {MAX_ANNOTATORS:,}")
    answers, voters = counts_to_answers(torch.tensor(votes).long())
    return Crowd(answers, items, voters, classes, is_anonymous=True)


def forbid_counts(table: pd.DataFrame) -> None:
    if table.shape[1] < 2 or not all(map(is_numeric_dtype, table.infer_objects().dtypes)):
        return
    values = table.to_numpy(float, na_value=np.nan)
    is_one_hot = len(values) >= ROWS_TO_JUDGE and values.min() == 0 and (values.sum(1) == 1).all()
    if is_one_hot or look_like_counts(values):
        remedy = "give counts=True, or False if each column is an annotator"
        for_estimator = 'the estimator takes it as options={"counts": True}'
        raise InputError(f"y looks like votes per class; {remedy}; {for_estimator}")


def read_answers_to_score(
    y: Any, items: pd.Index, classes: np.ndarray, counts: bool
) -> pd.DataFrame:
    """Columns item and label. The fitted `classes` settle whether -1 is one of them."""
    if counts and np.ndim(y) == 2 and not is_long(y):
        crowd = read_counts(y, items)
        item, _, label = crowd.answers.T.numpy()
        rows = pd.DataFrame({"item": item, "label": np.array(crowd.classes)[label]})
    else:
        rows = read_rows(y, items, minus_one_is_gap=-1 not in classes.tolist())
        forbid_written_gaps(y, set(rows["label"]) - set(classes.tolist()))
    if isinstance(rows["label"].iloc[0], str) != isinstance(classes[0], str):
        raise InputError("y and the fitted classes are not both strings or both numbers")
    return rows


# ---- From any layout to a row per answer


def read_rows(y: Any, items: pd.Index, minus_one_is_gap: bool | None = None) -> pd.DataFrame:
    """Columns item (its place in `items`), annotator and label, without the gaps."""
    if is_long(y):
        rows = read_long(y, items)
    else:
        table = as_table(y, items)
        rows = read_wide(table)
        if minus_one_is_gap is None:
            minus_one_is_gap = are_minus_ones_gaps(table, rows["label"])
    if minus_one_is_gap:
        rows = rows[rows["label"] != -1]
    rows = rows[rows["label"].notna()]
    rows = rows[rows["label"] != ""]
    labels = rows["label"].infer_objects()
    check_labels(labels)
    if rows.empty:
        raise InputError("y holds no answers, only gaps")
    if rows["annotator"].isna().any():
        raise InputError("y has an answer without an annotator; fill it in")
    if labels.dtype.kind == "f":  # whole numbers, which their gaps have made floats
        labels = labels.astype("int64")
    rows = rows.assign(label=labels, time=rows.get("time", ""))
    return repeats.drop_repeats(rows, notes=[]).sort_index().drop(columns="time")


def columns_like(pattern: str, table: pd.DataFrame) -> list[str]:
    return named(pattern, [name for name in table.columns if isinstance(name, str)])


def is_long(y: Any) -> bool:
    return isinstance(y, pd.DataFrame) and bool(columns_like(ANNOTATOR, y))


def read_long(y: pd.DataFrame, items: pd.Index) -> pd.DataFrame:
    found = [columns_like(pattern, y) for pattern in (ITEM, ANNOTATOR, LABEL)]
    if any(len(names) != 1 for names in found):
        remedy = "keep three columns, named task, worker and label"
        raise InputError(f"y has the columns {list(y.columns)}; if a row is one answer, {remedy}")
    item, annotator, label = (y[name].to_numpy(object) for (name,) in found)
    rows = pd.DataFrame({"item": places(item, items, "y"), "annotator": annotator, "label": label})

    (task,), (worker,), (answer,) = found
    others = [name for name in columns_like(".*", y) if name not in (task, worker, answer)]
    if not others:
        return rows
    cells = y[[task, worker, answer, *others]].astype(str).fillna("")
    if name := repeats.question_column(cells, [task, worker], answer, others):
        problem = f"column {name!r} of y tells apart answers that would be merged"
        raise InputError(f"{problem}; keep the rows of one value, or drop it if they ask the same")
    clock = repeats.clock(others)
    return rows.assign(time=cells[clock].to_numpy(object)) if clock else rows


def places(names: Any, items: pd.Index, source: str) -> np.ndarray:
    """Where each of `names` stands among the `items`."""
    if not items.is_unique:
        raise InputError(f"{source} names items, but the index of x has repeats; reset it")
    found = _look_up(names, items)
    for name in np.asarray(names, object)[found < 0]:
        rule = "items go by the index of x if it is a DataFrame, and else by row number"
        raise InputError(f"{source} names the item {name!r}, which x does not have; {rule}")
    return found


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    tensor = tensor.detach().cpu()
    if tensor.is_floating_point():  # NumPy has no bfloat16
        tensor = tensor.double()
    return tensor.numpy()


def as_table(y: Any, items: pd.Index, source: str = "y") -> pd.DataFrame:
    """N values, or N x M, as a DataFrame."""
    if y is None:
        raise InputError("RetinaClassifier requires y to be passed, but the target y is None")
    if isinstance(y, torch.Tensor):
        y = to_numpy(y)
    if isinstance(y, list | tuple):
        y = np.array(y, object)  # so that a gap among strings stays a gap
    if not isinstance(y, pd.Series | pd.DataFrame | np.ma.MaskedArray):
        y = np.asarray(y)
    if y.ndim not in (1, 2) or len(y) != len(items) or y.size == 0:
        expected = f"a row for each of {len(items)} items"
        raise InputError(f"{source} has shape {y.shape}; expected {expected}")
    return pd.DataFrame(y)


def read_wide(table: pd.DataFrame) -> pd.DataFrame:
    if not table.columns.is_unique:
        raise InputError("y has two columns of one name; give each annotator their own")
    if table.shape[1] > 1:
        for name in columns_like(f"{ITEM}|{ANY_ID}|{COUNTER}|{OTHER}", table):
            remedy = "make it the index, drop it, or rename it if it is a person"
            raise InputError(f"column {name!r} of y would be an annotator; {remedy}")
        distinct = table.astype(str).nunique()
        if len(table) >= ROWS_TO_JUDGE and distinct.max() == len(table) > 2 * distinct.min():
            raise InputError(f"column {distinct.idxmax()!r} of y differs in every row; drop it")
        for name in columns_like(TRUTH, table):
            raise InputError(
                f"column {name!r} of y is no annotator; drop it, or give it as trusted"
            )
        if columns_like(LABEL, table):
            remedy = "if a row is one answer, name the columns task, worker and label"
            raise InputError(f"y has a column of labels among others; {remedy}")

    values = table.to_numpy()
    annotator, item = np.nonzero(table.notna().to_numpy().T)  # annotator by annotator
    names = table.columns.to_numpy(object)[annotator]
    return pd.DataFrame({"item": item, "annotator": names, "label": values[item, annotator]})


# ---- Labels


def are_minus_ones_gaps(table: pd.DataFrame, labels: pd.Series) -> bool:
    """In a matrix of numbers from 0 up they are, as in an .npz file. -1 and 1 are two classes."""
    values = check_labels(labels.infer_objects())
    if table.shape[1] == 1 or -1 not in values or min(values) < -1 or values == {-1, 1}:
        return False
    remedy = "write every gap as NaN, or name the classes by strings or from 0 up"
    if len(labels) < table.size:
        raise InputError(f"y has both NaN and -1, which may be a class or a gap; {remedy}")

    if values == {-1, 0, 1} and len(table) >= ROWS_TO_JUDGE:  # such as a sentiment
        is_minus_one = (table == -1).to_numpy(float)
        ratio = is_minus_one.sum(1).var() / max(is_minus_one.var(0).sum(), np.finfo(float).eps)
        if ratio > 1 + AGREED_GAPS * (table.shape[1] - 1):
            raise InputError(f"y's columns agree on -1, which may be a class or a gap; {remedy}")
    return True


def check_labels(labels: pd.Series) -> set[Any]:
    """The distinct labels, which must be all strings or all whole numbers."""
    try:
        values = set(labels.unique().tolist()) - {""}
    except TypeError:  # such as a list in a cell
        raise InputError("Unknown label type: each answer must be one class") from None
    if all(isinstance(value, str) for value in values):
        doubtful = MISSING_AS_TEXT if values == {"-1", "1"} else MISSING_AS_TEXT | {"-1"}
        for value in values & doubtful:
            raise InputError(f"the text {value!r} may be a class or a gap; use None for a gap")
        return values
    for value in values:
        if not isinstance(value, Real | np.bool_):
            remedy = "give only strings or only whole numbers, with None or NaN for a gap"
            raise InputError(f"Unknown label type: the labels are of several kinds; {remedy}")
        if not float(value).is_integer():
            raise InputError(f"Unknown label type: continuous, as in {value}; give classes")
    return values


def forbid_written_gaps(y: Any, labels: Iterable[Any]) -> None:
    """Such as R's NA, among several people's answers. A categorical dtype names the classes."""
    dtypes = y.dtypes if isinstance(y, pd.DataFrame) else []
    declared = {name for dtype in dtypes for name in getattr(dtype, "categories", [])}
    for label in sorted(set(labels) - declared):
        if isinstance(label, str) and fold(label) in BLANKS and np.ndim(y) > 1:
            remedy = "use None for a gap, or else give a DataFrame with .astype('category')"
            raise InputError(f"the text {label!r} in y may be a class or a gap; {remedy}")


def sort_classes(classes: list[Any]) -> list[Any]:
    if not all(isinstance(name, str) for name in classes):
        return sorted(classes)
    spelling: dict[str, str] = {}
    for name in classes:
        other = spelling.setdefault(fold(name), name)
        if other != name:
            raise InputError(f"the labels {other!r} and {name!r} seem one class; spell them alike")
    return [spelling[key] for key in in_class_order(spelling)]


def read_trusted(trusted: Any, crowd: Crowd, kind: str = "trusted") -> torch.Tensor:
    """Each item's verified class (N,), or NO_LABEL. `kind` is the argument's name, for messages."""
    if isinstance(trusted, pd.DataFrame):
        if not {"item", "label"} <= set(trusted.columns):
            raise InputError(f"a DataFrame of {kind} labels needs the columns item and label")
        trusted = trusted.set_index("item")["label"]
    if isinstance(trusted, Mapping):
        trusted = pd.Series(dict(trusted), dtype=object)
    if isinstance(trusted, pd.Series):
        rows = places(trusted.index, crowd.items, kind)
    else:
        trusted = as_table(trusted, crowd.items, kind).squeeze(axis=1)
        rows = np.arange(len(trusted))
    if trusted.ndim != 1:
        raise InputError(f"{kind} has several columns; give one label for each item")

    if trusted.dtype == bool and not isinstance(crowd.classes[0], bool | np.bool_):
        raise InputError(f"{kind} is a mask; give the labels themselves, with None for the rest")
    if not all(map(is_hashable, trusted)):
        raise InputError(f"a {kind} label must be one class")
    twins = twins_among([name for name in crowd.classes if isinstance(name, str)])
    for saved in [] if trusted.dtype == "category" else may_be_rewritten(trusted, twins):
        problem = f"the {kind} label {saved!r} may be any of {twins[saved]}, after a spreadsheet"
        remedy = "correct those, or give a Series with .astype('category') if they are right"
        raise InputError(f"{problem}; {remedy}")

    number_of = {name: number for number, name in enumerate(crowd.classes)}
    result = [NO_LABEL] * len(crowd.items)
    for row, label in zip(rows.tolist(), trusted.tolist(), strict=True):
        if pd.isna(label) or (label in ("", -1) and label not in number_of):
            continue
        about = f"the {kind} label {label!r} of item {crowd.items[row]!r}"
        if label not in number_of:
            raise InputError(f"{about} is not among the answers' classes")
        if result[row] not in (NO_LABEL, number_of[label]):
            raise InputError(f"{about} is its second; keep one")
        result[row] = number_of[label]
    return torch.tensor(result)
