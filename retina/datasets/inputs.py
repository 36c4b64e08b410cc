"""A column of a table as an input: its kind, and whether it is fit to learn from.

A file's columns and a DataFrame's are both judged here. Each reader adds its own remedy to a doubt.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from retina.items import Column
from retina.tables.cells import (
    BLANKS,
    MAY_BE_THOUSANDS,
    SAMPLE_ROWS,
    forbid,
    named,
    parsed,
    thousands_mark,
    to_amounts,
)
from retina.tables.names import SURELY_TEXT, TEXT, TRUTH

Learnt = dict[str, Any]  # about one input, in plain values, which a checkpoint can hold

KINDS = ("text", "number", "category")
NEVER_INPUTS = rf"{TRUTH}|label|id|item|idx"  # column names, as in names.py

# With any currency or per cent sign, so that such a column is refused and is not taken for words.
_SIGNS = "[-+\u2212$€£¥% \xa0]{0,3}"
_LIKE_A_NUMBER = f"{_SIGNS}[.]?[0-9][0-9.,' \xa0\u202f\u2019]*([eE][+-]?[0-9]+)?{_SIGNS}"
_NO_PART_OF_A_NUMBER = re.compile("[^-+0-9.eE\n]")
_WITH_UNIT = r"[-+]?\d[\d.,]* ?[^\W\d_]{0,8}[°²³/]?[^\W\d_]{0,3}\.?|[A-Z]{3} \d[\d.,]*"
_DATE_OR_TIME = r"\d{1,4}([-/.:]|[- ][A-Za-z]{3,9}[- ])\d{1,4}([-/.:,\d TZ+]|[AP]M|UTC)*"
_DATE_IN_WORDS = r"[A-Za-z]{3,9}\.? \d\d?,? \d{4}"
_LARGEST = float(np.finfo(np.float32).max)
_LONGEST_CATEGORY = 30  # characters, on average
_FEW_VALUES = 10  # which may be categories though none repeats
_FEW_MEASURES = 5  # which may be categories, as 3G, 4G and 5G are
_MOST_CATEGORIES = 200  # in a column that nobody has called categories


def kind_of(cells: pd.Series) -> str:
    """A category is short, and its values repeat."""
    if are_plain_numbers(cells):
        return "number"
    filled = cells[~_is_gap(cells)]
    if filled.str.fullmatch(_LIKE_A_NUMBER).mean() > 1 / 2:
        return "number"
    values = filled.drop_duplicates()
    is_long = values.str.len().mean() > _LONGEST_CATEGORY
    seldom_repeat = len(values) > max(_FEW_VALUES, len(filled) / 2)
    is_varied = seldom_repeat or len(values) > _MOST_CATEGORIES
    return "text" if is_long or is_varied or named(SURELY_TEXT, [cells.name]) else "category"


def doubt_about_name(name: str) -> str | None:
    return "seems to hold ids, answers or true labels" if named(NEVER_INPUTS, [name]) else None


def doubt_about_cells(cells: pd.Series, kind: str) -> str | None:
    """What speaks against a `kind` that nobody has stated."""
    if not any(cells.to_numpy()):
        return "is empty"
    if kind == "number":
        return None
    if are_nested(cells) and not named(TEXT, [cells.name]):
        return "holds lists or objects, whose values each need a column"
    if _are_measures(cells):
        return "holds dates, or numbers with a unit, where plain numbers are needed"
    return None


def are_nested(cells: pd.Series) -> bool:
    sample = [cell for cell in cells.to_numpy()[:SAMPLE_ROWS] if cell]
    lists = [cell for cell in sample if cell[0] in "[{" and not isinstance(parsed(cell), str)]
    return len(lists) > len(sample) / 2


def _are_measures(cells: pd.Series) -> bool:
    """Whether the cells are quantities with units, or dates, such as 57 kg or 2024-02-18."""
    values = cells[~_is_gap(cells)].drop_duplicates()
    is_measure = values.str.fullmatch(f"{_WITH_UNIT}|{_DATE_OR_TIME}|{_DATE_IN_WORDS}")
    return len(values) > _FEW_MEASURES and is_measure.mean() > 1 / 2


def _is_gap(cells: pd.Series) -> pd.Series:
    return cells.str.lower().isin(["", *BLANKS])


def _plain_numbers(cells: Any) -> np.ndarray | None:
    """Their values, if each is a number as programs write one. It is quick, for wide tables."""
    cells = np.asarray(cells, object)
    if _NO_PART_OF_A_NUMBER.search("\n".join(cells)):
        return None
    try:
        return cells.astype(float)
    except ValueError:
        return None


def are_plain_numbers(cells: pd.Series) -> bool:
    return _plain_numbers(cells) is not None


def numbers_in(cells: Any) -> np.ndarray:
    """The cells as numbers, with NaN for a missing value."""
    if isinstance(cells, np.ndarray) and cells.dtype == float:
        return cells
    plain = _plain_numbers(cells)
    return to_amounts(pd.Series(cells, dtype=str)).to_numpy() if plain is None else plain


def check_numbers(
    columns: Sequence[Column], rows: pd.Index, has_points: bool, path: Path, remedy: str
) -> None:
    """Refuse any cell that is neither a missing value nor an unambiguous number."""
    numeric = {name: cells for name, kind, cells in columns if kind == "number"}
    written = {
        name: pd.Series(cells, dtype=object)
        for name, cells in numeric.items()
        if isinstance(cells, list)
    }
    marks = _decimal_marks(list(written.values()), has_points)
    for name, cells in numeric.items():
        is_bad = _are_unsure(written[name], marks) if name in written else abs(cells) > _LARGEST
        if is_bad.any():
            problem = f"in {name!r} is no plain number, or may mark thousands"
            problem += f"; write it as 2400 or 2.4000, or train with {remedy.format(name)}"
            forbid(pd.Series(cells, rows).astype(str), is_bad, problem, path)


def _decimal_marks(columns: Sequence[pd.Series], has_points: bool) -> set[str]:
    """The table's decimal marks, as its unambiguous cells show them, or else its format.

    A mark that separates thousands in some cell is no decimal mark.
    """

    def is_decimal_in(column: pd.Series, mark: str) -> bool:
        cells = (cell for cell in column.to_numpy() if cell.count(mark) == 1 and len(cell) > 1)
        return any(
            not MAY_BE_THOUSANDS.fullmatch(cell) and thousands_mark(cell) != mark for cell in cells
        )

    marks = {mark for mark in ".," if any(is_decimal_in(column, mark) for column in columns)}
    marks = marks or ({"."} if has_points else set())
    others = [column for column in columns if not are_plain_numbers(column)]
    return marks - {thousands_mark(cell) for column in others for cell in column.unique()}


def _are_unsure(cells: pd.Series, decimal_marks: set[str]) -> np.ndarray:
    """In 2.400 or 2,400 the mark may part thousands, unless it is the table's one decimal mark."""
    is_bad = ~(np.abs(numbers_in(cells)) <= _LARGEST)
    if is_bad.any():
        is_bad &= ~_is_gap(cells).to_numpy()
    text = "".join(cells.to_numpy())
    for mark in (mark for mark in ".," if decimal_marks != {mark} and mark in text):
        has_mark = cells.str.contains(mark, regex=False)
        is_bad |= (has_mark & cells.str.fullmatch(MAY_BE_THOUSANDS)).to_numpy(bool)
    return is_bad
