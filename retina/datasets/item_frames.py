"""Items that are already in memory as a DataFrame, or as a list of texts."""

from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from retina.answers.cells import QUOTED_CHARACTERS, named
from retina.answers.frames import columns_like
from retina.answers.names import SURELY_TEXT
from retina.datasets import inputs, item_columns
from retina.items import Column, Items, from_columns
from retina.paper.data import InputError

_UNNAMED_TEXTS = "text"


def is_table(x: Any) -> bool:
    """Whether `x` is texts or a DataFrame."""
    is_flat = isinstance(x, list | tuple) or getattr(x, "ndim", None) == 1
    return isinstance(x, pd.DataFrame) or (is_flat and any(isinstance(entry, str) for entry in x))


def read_table(x: Any, learnt: Sequence[inputs.Learnt] = ()) -> Items:
    """Every column is an input, or else those that were `learnt`."""
    kinds = {one["name"]: one["kind"] for one in learnt}
    if not isinstance(x, pd.DataFrame):
        kinds = kinds or {_UNNAMED_TEXTS: "text"}
        x = _with_names(x, kinds)
    is_one_column = x.shape[1] == 1 and not columns_like(item_columns.NEVER_INPUTS, x)
    if list(kinds) == [_UNNAMED_TEXTS] and is_one_column:
        x = x.set_axis([_UNNAMED_TEXTS], axis=1)
    table = x.rename(columns=str).infer_objects()
    if table.empty or not table.columns.is_unique:
        raise InputError("x is empty, or has two columns of one name")

    columns = []
    for name in kinds or table.columns:
        if name not in table:
            raise InputError(f"x has no column {name!r}; it has {list(table.columns)}")
        if not kinds and named(item_columns.NEVER_INPUTS, [name]):
            remedy = "drop it, make it the index, or rename it if it is an input"
            raise InputError(f"the column {name!r} of x seems to hold ids or labels; {remedy}")
        columns.append(_as_column(name, table[name], kinds.get(name)))

    # Numbers in strings are judged together, as a file's cells are.
    written = [one for one in columns if one.kind == "number" and isinstance(one.cells, list)]
    strings = [pd.Series(cells, name=name) for name, _, cells in written]
    for cell, name, _ in inputs.bad_numbers(strings, has_points=False):
        raise InputError(f"{cell!r} in the column {name!r} of x {inputs.NUMBER_REMEDY}")
    return from_columns(columns, [str(row) for row in range(len(table))])


def _with_names(x: Any, kinds: dict[str, str]) -> pd.DataFrame:
    """One input's values, or a matrix whose columns are the inputs in their order."""
    shape = np.shape(np.array(x, object) if isinstance(x, list | tuple) else x)
    is_matrix = shape[1:] == (len(kinds),) and "text" not in kinds.values()
    if not (is_matrix or len(shape) == len(kinds) == 1):
        is_texts = list(kinds.values()) == ["text"]
        expected = "a list of texts" if is_texts else f"a DataFrame with the columns {list(kinds)}"
        raise InputError(f"expected {expected}")
    return pd.DataFrame(x if is_matrix else list(x)).set_axis(list(kinds), axis=1)


def _as_column(name: str, values: pd.Series, kind: str | None) -> Column:
    is_numeric = values.dtype.kind in ("iufb" if kind else "iuf")  # True may stand for a learnt 1
    if is_numeric and kind in (None, "number"):
        numbers = values.to_numpy(float, na_value=np.nan)
        if np.isinf(numbers).any():
            raise InputError(f"the column {name!r} of x holds infinity; use NaN for a gap")
        return Column(name, "number", numbers)

    cells = values.astype(str).where(values.notna(), "").str.strip()
    remedy = "give strings for texts, plain numbers for numbers, and else .astype('category')"
    if kind is None and not isinstance(values.dtype, pd.CategoricalDtype):
        kind = inputs.kind_of(cells)
        if kind != "number" and inputs.are_measures(cells):
            raise InputError(f"the column {name!r} of x {inputs.MEASURES}; {remedy}")
        if kind == "text":
            _forbid_codes(name, cells)
    kind = kind or "category"

    allowed = str if kind == "text" else str | Number | np.bool_ | pd.Interval  # as from pd.cut
    for value in values.dropna():
        if not isinstance(value, allowed):
            cell = str(value)[:QUOTED_CHARACTERS]
            raise InputError(f"{cell!r} in the column {name!r} of x is no {kind}; {remedy}")
    return Column(name, kind, cells.tolist())


def _forbid_codes(name: str, cells: pd.Series) -> None:
    """Many codes or single words may be categories, ids or texts. The command asks about them."""
    if not (named(SURELY_TEXT, [name]) or item_columns.is_text(cells.rename(name))):
        problem = f"the column {name!r} of x has {cells.nunique():,} codes or words, and no prose"
        remedy = f"give it .astype('category'), drop it, or call it '{name}_text' if it is a text"
        raise InputError(f"{problem}; {remedy}")
