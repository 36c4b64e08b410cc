"""In Python: which rows of the answers belong to which rows of x. A file always names its items.

`name` is what messages call x, which may be another model's probabilities.
"""

from typing import Any

import numpy as np
import pandas as pd

from retina.paper.data import InputError
from retina.tables.cells import fold, named
from retina.tables.names import ANNOTATOR, ANY_ID, COUNTER, ITEM

SAME_INDEX = 0.9  # two indexes that share this many of their names are meant to be one


def columns_like(pattern: str, table: pd.DataFrame) -> list[str]:
    return named(pattern, [name for name in table.columns if isinstance(name, str)])


def names_its_items(answers: Any) -> bool:
    """Whether a column says which item a row is about. Otherwise there is a row for each item."""
    return isinstance(answers, pd.DataFrame) and bool(columns_like(f"{ITEM}|{ANNOTATOR}", answers))


def is_unnamed(index: pd.Index) -> bool:
    return index.equals(pd.RangeIndex(len(index)))


def aligned(x: Any, answers: Any, count: int, name: str = "x") -> tuple[Any, pd.Index]:
    """The answers, in x's order if both name their rows; and the names of the `count` items.

    Those are the index of x; else that of the answers; else the row numbers.
    """
    has_index = isinstance(answers, pd.Series | pd.DataFrame) and len(answers) == count
    has_index = has_index and not names_its_items(answers)
    if not isinstance(x, pd.Series | pd.DataFrame):
        return answers, answers.index if has_index else pd.RangeIndex(count)
    if not has_index or x.index.equals(answers.index):
        return answers, x.index
    if is_unnamed(x.index) or is_unnamed(answers.index):
        _forbid_two_orders(x.index, answers.index, name)
        return answers, x.index
    return answers.iloc[_rows_for(x.index, answers.index, name)], x.index


def _rows_for(ours: pd.Index, theirs: pd.Index, name: str) -> np.ndarray:
    if _keys(ours).equals(_keys(theirs)):
        return np.arange(len(ours))
    rows = _look_up(ours, theirs) if theirs.is_unique else np.full(len(ours), -1)
    for item in ours[(rows < 0) | pd.Index(rows).duplicated()]:
        problem = f"{name} and the answers both name their rows"
        lack = f"the answers have no single row for {item!r}"
        remedy = "keep the rows that they share, or give answers.to_numpy() if they are in order"
        raise InputError(f"{problem}, but {lack}; {remedy}")
    return rows


def _keys(names: Any) -> pd.Index:
    """The names as a file's would be compared: 7, 7.0 and "007" are one name."""
    return pd.Index([fold(str(name)) for name in names])


def _look_up(names: Any, items: pd.Index) -> np.ndarray:
    """Each name's place among the distinct `items`, or -1. Its exact spelling comes first."""
    found = items.get_indexer(names)
    if (found < 0).any() and (keys := _keys(items)).is_unique:
        found = np.where(found < 0, keys.get_indexer(_keys(names)), found)
    return found


def forbid_ids_among_features(x: Any, answers: Any) -> None:
    """The answers name items by x's index, so a column of those names has been left in x."""
    if not (isinstance(x, pd.DataFrame) and names_its_items(answers)):
        return
    tasks = {name: answers[name].unique() for name in columns_like(ITEM, answers)}
    for name in columns_like(rf"{ITEM}|{ANY_ID}|{COUNTER}|\w*id|key|name", x):
        if x[name].is_unique and not pd.Index(x[name]).equals(x.index):
            ids = pd.Index(x[name])
            if name in tasks or any((_look_up(one, ids) >= 0).all() for one in tasks.values()):
                problem = f"the column {name!r} of x seems to hold the items' names"
                raise InputError(f"{problem}; give x.set_index({name!r}), or else rename it")


def _forbid_two_orders(index: pd.Index, other: pd.Index, name: str) -> None:
    """Rows cannot go by position if the answers have x's index in another order."""
    ours = _keys(index).to_numpy(str)
    theirs = _keys(other).to_numpy(str)
    is_shared = np.isin(theirs, ours)
    is_in_order = np.array_equal(ours[np.isin(ours, theirs)], theirs[is_shared])
    if is_shared.mean() >= SAME_INDEX and not is_in_order:
        remedy = f"give answers.loc[{name}.index], or answers.to_numpy() if they are in order"
        raise InputError(f"{name} and the answers have one index in two orders; {remedy}")
