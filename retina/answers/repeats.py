"""An annotator's several answers about one item.

A few are second thoughts, and the later one stands. Many are a sign that some column tells them
apart: it names the person, or the question.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from retina.tables.cells import named

# The columns that may say when an answer was given, the best first.
TIMES = [
    "updated_?at",
    r"(assignment_)?(submitted(_?at)?|submit_?time)",
    r"(created|answered|annotated|labell?ed|completed|finished)_?at",
    r"time_?stamp|date_?time|time|date",
]
EARLIEST_TIMESTAMP = 1e9  # in seconds since 1970; a smaller number is likely a duration
MANY = 0.25  # of the answers

# These differ between a person's repeated answers, and so say nothing by doing so.
_INCIDENTAL = (
    rf"{'|'.join(TIMES)}|\w*(_at|time|timestamp|date|day|seconds|duration|confidence|notes?|comments?)"
    r"|\w*_(ms|secs?)|elapsed\w*|assignment\w*|(annotation|classification|session|hit)_?id|p_correct"
)
_QUESTION = r"(workflow|question)(_?(name|text|id))?"


def clock(names: Iterable[str]) -> str | None:
    """The column that says when an answer was given."""
    names = list(names)
    return next((name for pattern in TIMES for name in named(pattern, names)), None)


def are_many(rows: pd.DataFrame, keys: list[str]) -> bool:
    return rows.duplicated(keys).mean() > MANY


def telling_apart(rows: pd.DataFrame, keys: list[str], names: list[str]) -> list[str]:
    """Of the columns `names`, those that leave few of the rows' `keys` repeated; the best first."""
    repeats = rows.duplicated(keys).sum()
    left = {}
    for name in names:
        if repeats and not rows[name].is_unique and not named(_INCIDENTAL, [name]):
            left[name] = rows.duplicated([*keys, name]).sum()
    return sorted((name for name in left if left[name] <= MANY * repeats), key=left.__getitem__)


def question_by_name(rows: pd.DataFrame, item: str, label: str, others: list[str]) -> str | None:
    """A column among `others` that is named like a question, if the table mixes several questions.

    It does if one item has several values in that column, or if each workflow has its own labels.
    """
    for name in sorted(named(_QUESTION, others), key=lambda name: name.lower().endswith("id")):
        if rows[name].is_unique or _is_renaming(rows, label, name):
            continue
        asks_twice = rows.groupby(item)[name].nunique().max() > 1
        shares_no_label = rows.groupby(label)[name].nunique().max() == 1
        has_own_labels = shares_no_label and rows[name].nunique() > 1
        if asks_twice or (has_own_labels and named(r"workflow\w*", [name])):
            return name
    return None


def question_by_repeats(
    rows: pd.DataFrame, keys: list[str], label: str, others: list[str]
) -> str | None:
    """A column among `others` that tells the repeated answers apart, and so may name a question.

    The repeats must be many, or several people must share an item and a value of that column. The
    `keys` are the item's column, and then any annotator's.
    """
    item = keys[0]
    repeated = rows[rows.duplicated(keys, keep=False)]
    for name in telling_apart(rows, keys, others):
        is_asked_of_several = repeated.duplicated([item, name], keep=False).mean() > 1 / 2
        if (are_many(rows, keys) or is_asked_of_several) and not _is_renaming(rows, label, name):
            return name
    return None


def _is_renaming(rows: pd.DataFrame, label: str, name: str) -> bool:
    """Whether a column only says the label again, as its number does."""
    pairs = len(rows.drop_duplicates([label, name]))
    return pairs == rows[label].nunique() == rows[name].nunique()


def drop_repeats(rows: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Keep an annotator's latest answer about each item: by its time, or else the last one."""
    pair = ["item", "annotator"]
    is_repeated = rows.duplicated(pair, keep=False)
    if not is_repeated.any():
        return rows
    repeated = rows[is_repeated]

    times = read_times(repeated["time"])
    rule = "the last in the file stands"
    if times is not None:
        repeated = repeated.iloc[np.argsort(times, kind="stable")]
        rule = "the latest by its time stands"
    elif (repeated["time"] != "").any():
        rule += ", as not every time is like 2025-01-31 09:00"
    latest = repeated.drop_duplicates(pair, keep="last")
    repeats = len(repeated) - len(latest)
    notes.append(f"{repeats:,} repeated answers by the same annotator are dropped; {rule}")
    return pd.concat([rows[~is_repeated], latest])


def read_times(cells: pd.Series) -> np.ndarray | None:
    """Times that sort, if all are timestamps or ISO 8601. In 1/2/2025 either may be the month."""
    times = pd.to_numeric(cells, errors="coerce")
    if not (times >= EARLIEST_TIMESTAMP).all():
        cells = cells.str.removesuffix(" UTC")
        cells = cells.where(cells.str.contains("-"))  # a bare number might pass for a year
        times = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
    return None if times.isna().any() else times.rank().to_numpy()
