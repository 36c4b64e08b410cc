"""Comparing the text in cells, and pointing at a wrong one."""

import contextlib
import json
import re
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from retina.paper.data import InputError

INVISIBLE = re.compile("[\0\xad\u200b\u200e\u200f\ufeff]")
FINAL_FULL_STOP = re.compile(r"(?<=\w)\.$")
# "3,0" and "3,00" have a decimal comma, but "3,000" may be three thousand.
WHOLE_NUMBER = re.compile(r"(?:\+|(?P<minus>-))?0*(?P<digits>\d+)(?:\.0*|,00?)?")
_FOLDED = re.compile(r"[a-z][a-z0-9_/.-]*(?<!\.)|[1-9][0-9]*")
_ENTRY = r"""'[^']*'|"[^"]*"|-?\d[\d.]*|None|nan|NA|True|False|TRUE|FALSE"""
_PRINTED_LIST = re.compile(
    rf"(?:\[|c\(|\((?=['\"]))\s*((?:(?:{_ENTRY})(?:[,\s]+|(?=[\])])))+)[\])]"
)
MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}(?P<mark>[.,' \xa0\u202f\u2019])\d{3}((?P=mark)\d{3})*"
    r"((?!(?P=mark))[.,]\d+)?"
)
QUOTED_CHARACTERS = 80  # of a cell, in an error message
SAMPLE_ROWS = 1000  # the rows by which a column's values are judged
ROWS_TO_JUDGE = 20  # in fewer, a pattern may be chance
# How programs write a missing value; and with them, how people may.
MISSING = {"na", "nan", "<na>", "#n/a", "null"}
BLANKS = MISSING | {"n/a", "none", "-", "?", "."}


def fold(text: str) -> str:
    """The key that decides whether two names are one.

    Case, spacing, Unicode form and a final full stop do not count, and 3.0 and 03 are 3.
    """
    if _FOLDED.fullmatch(text):  # as most names are, and it is quick to see
        return text
    text = unicodedata.normalize("NFKC", text)
    text = INVISIBLE.sub("", text)
    words = text.casefold().split()
    text = FINAL_FULL_STOP.sub("", " ".join(words))
    number = WHOLE_NUMBER.fullmatch(text)
    if number is None:
        return text
    sign = number["minus"] or ""
    return sign + number["digits"]


def numbers(keys: Iterable[str]) -> bool:
    """Whether every folded key is a whole number. True if there are no keys."""
    return all(re.fullmatch(r"-?\d+", key) for key in keys)


def in_class_order(keys: Iterable[str]) -> list[str]:
    """Folded keys by value if all are whole numbers, and else alphabetically."""
    keys = list(keys)
    return sorted(keys, key=int) if numbers(keys) else sorted(keys)


def to_numbers(column: pd.Series) -> pd.Series:
    """Each cell's number, with a decimal point or comma or neither; NaN if it holds none."""
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    dotted = [str(cell).replace(",", ".") for cell in distinct.tolist()]
    values = pd.to_numeric(np.array(dotted, object), errors="coerce").astype(float)
    return pd.Series(values[codes], column.index, name=column.name)


def thousands_mark(cell: str) -> str:
    """The mark that surely parts thousands, if any, as in 1,955.13, 1.234.567 or 1 955."""
    grouped = _GROUPED.fullmatch(cell)
    return grouped["mark"] if grouped and not MAY_BE_THOUSANDS.fullmatch(cell) else ""


def to_amounts(column: pd.Series) -> pd.Series:
    """As `to_numbers`, for an input, which may have marks between its thousands."""
    ungrouped = each(column, lambda cell: cell.replace(thousands_mark(cell), ""))
    return to_numbers(ungrouped.astype(str))


def is_number(column: pd.Series) -> pd.Series:
    return to_numbers(column).notna()


def is_numeric(column: pd.Series) -> bool:
    """Whether every cell is a number or a missing value."""
    values = pd.Series(sorted(values_in(column)), dtype=str)
    return bool(is_number(values).all())


def values_in(cells: pd.Series | pd.DataFrame) -> set[str]:
    """The distinct folded values. An empty cell has none, nor has one that R or pandas left NA."""
    return {fold(value) for value in set(cells.to_numpy().ravel())} - {"", *MISSING}


def has_values(cells: pd.Series) -> bool:
    return bool(values_in(cells.head(SAMPLE_ROWS)) or values_in(cells))


def parsed(cell: str) -> Any:
    """What a cell holds: JSON, a list as Python, NumPy or R prints one, or else its own text."""
    if cell.startswith(("[", "{")):
        as_json = cell if '"' in cell else cell.replace("'", '"')
        with contextlib.suppress(ValueError):  # a plain label may start with a bracket too
            return json.loads(as_json, parse_constant=lambda _: None)
    if printed := _PRINTED_LIST.fullmatch(cell):
        entries = [entry.strip("'\"") for entry in re.findall(_ENTRY, printed[1])]
        return [None if entry in ("None", "nan", "NA") else entry for entry in entries]
    return cell


def named(pattern: str, names: Iterable[str]) -> list[str]:
    """The names that match a pattern, once they are in lower case and have _ between words."""
    return [name for name in names if re.fullmatch(pattern, plain(name))]


def plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def recipe(title: str) -> str:
    """The remedy for a rare layout."""
    return f'follow "{title}" in docs/label-tables.md'


def each(column: pd.Series, function: Callable[[str], Any]) -> pd.Series:
    """`column.map(function)`, with one call per distinct value."""
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    results = pd.Series([function(value) for value in distinct.tolist()], name=column.name)
    return results.iloc[codes].set_axis(column.index)


def forbid(
    column: pd.Series,
    mask: pd.Series,
    problem: str,
    path: Path | None = None,
    error: type[InputError] = InputError,
) -> None:
    """Raise at the first cell under `mask`, with its file, row and value.

    The index holds row numbers if `path` is given, and (file, row) pairs if not.
    """
    for place, value in column[mask].items():
        if path:
            file = path
            row = place
        else:
            file, row = place
        raise error(f"{file}, row {row}: {value[:QUOTED_CHARACTERS]!r} {problem}")
