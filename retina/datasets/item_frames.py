"""Items that are already in memory as a DataFrame, or as a list of texts."""

from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from retina.answers.cells import QUOTED_CHARACTERS, named
from retina.answers.frames import columns_like
from retina.datasets import inputs, item_columns
from retina.items import Column, Items, from_columns
from retina.paper.data import InputError

_UNNAMED_TEXTS = "text"


def is_table(x: Any) -> bool:
    """Whether `x` is texts, or a DataFrame with gaps or with more than numbers."""
    if isinstance(x, pd.DataFrame):
        return x.isna().any(axis=None) or not all(map(is_numeric_dtype, x.infer_objects().dtypes))
    is_flat = isinstance(x, list | tuple) or getattr(x, "ndim", None) == 1
    return is_flat and any(isinstance(entry, str) for entry in x)


def read_table(x: Any, learnt: Sequence[inputs.Learnt] = ()) -> Items:
    """Every column is an input, or else those that were `learnt`. Texts alone need no name."""
    kinds = {one["name"]: one["kind"] for one in learnt}
    if not isinstance(x, pd.DataFrame):
        if len(kinds) > 1:
            raise InputError(f"expected a DataFrame with the columns {list(kinds)}")
        if np.ndim(np.array(x, object)) != 1:
            raise InputError("expected a list of texts")
        kinds = kinds or {_UNNAMED_TEXTS: "text"}
        x = pd.DataFrame({name: list(x) for name in kinds})
    is_one_column = x.shape[1] == 1 and not columns_like(item_columns.NEVER_INPUTS, x)
    if list(kinds) == [_UNNAMED_TEXTS] and is_one_column:
        x = x.set_axis([_UNNAMED_TEXTS], axis=1)
    table = x.rename(columns=str)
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
    _check_numbers(columns, table)
    return from_columns(columns, [str(row) for row in range(len(table))])


def _as_column(name: str, values: pd.Series, kind: str | None) -> Column:
    cells = values.astype(str).where(values.notna(), "").str.strip()
    remedy = "give strings for texts, plain numbers for numbers, and else .astype('category')"
    if kind is None and not isinstance(values.dtype, pd.CategoricalDtype):
        kind = inputs.kind_of(cells)
        if kind != "number" and inputs.are_measures(cells):
            raise InputError(f"the column {name!r} of x {inputs.MEASURES}; {remedy}")
    kind = kind or "category"

    allowed = str if kind == "text" else str | Number | np.bool_ | pd.Interval  # as from pd.cut
    for value in values.dropna():
        if not isinstance(value, allowed):
            cell = str(value)[:QUOTED_CHARACTERS]
            raise InputError(f"{cell!r} in the column {name!r} of x is no {kind}; {remedy}")
    return Column(name, kind, cells.tolist())


def _check_numbers(columns: list[Column], table: pd.DataFrame) -> None:
    """Strings are judged together, as a file's cells are. A float's point is in no doubt."""
    numeric = [pd.Series(cells, name=name) for name, kind, cells in columns if kind == "number"]
    written = [one for one in numeric if not is_numeric_dtype(table[one.name].infer_objects())]
    floats = [one for one in numeric if is_numeric_dtype(table[one.name].infer_objects())]
    for cells, has_points in [(written, False), (floats, True)]:
        for cell, name, _ in inputs.bad_numbers(cells, has_points):
            raise InputError(f"{cell!r} in the column {name!r} of x {inputs.NUMBER_REMEDY}")
