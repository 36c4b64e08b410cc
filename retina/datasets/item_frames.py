"""Items that are already in memory as a DataFrame, or as a list of texts."""

from collections.abc import Sequence
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from retina.answers.alignment import columns_like
from retina.datasets import inputs, item_columns
from retina.items import Column, Items, from_columns
from retina.paper.data import InputError
from retina.tables.cells import QUOTED_CHARACTERS, named
from retina.tables.names import SURELY_TEXT

_UNNAMED_TEXTS = "text"
_AS_CATEGORIES = ".astype('category')"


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
    is_one_column = x.shape[1] == 1 and not columns_like(inputs.NEVER_INPUTS, x)
    if list(kinds) == [_UNNAMED_TEXTS] and is_one_column:
        x = x.set_axis([_UNNAMED_TEXTS], axis=1)
    table = x.rename(columns=str).infer_objects()
    if table.empty or not table.columns.is_unique:
        raise InputError("x is empty, or has two columns of one name")

    columns = []
    for name in kinds or table.columns:
        if name not in table:
            raise InputError(f"x has no column {name!r}; it has {list(table.columns)}")
        values = table[name]
        kind = kinds.get(name) or _kind(values)
        columns.append(Column(name, kind, _cells(values, kind)))
    rows = pd.RangeIndex(len(table))
    inputs.check_numbers(columns, rows, has_points=False, path=Path("x"), remedy=_AS_CATEGORIES)
    return from_columns(columns, [str(row) for row in rows])


def _with_names(x: Any, kinds: dict[str, str]) -> pd.DataFrame:
    """One input's values, or a matrix whose columns are the inputs in their order."""
    shape = np.shape(np.array(x, object) if isinstance(x, list | tuple) else x)
    is_matrix = shape[1:] == (len(kinds),) and "text" not in kinds.values()
    if not (is_matrix or len(shape) == len(kinds) == 1):
        is_texts = list(kinds.values()) == ["text"]
        expected = "a list of texts" if is_texts else f"a DataFrame with the columns {list(kinds)}"
        raise InputError(f"expected {expected}")
    return pd.DataFrame(x if is_matrix else list(x)).set_axis(list(kinds), axis=1)


def _kind(values: pd.Series) -> str:
    """A dtype may state it, as :KIND does in --inputs."""
    name = values.name
    if doubt := inputs.doubt_about_name(name):
        remedy = "drop it, make it the index, or rename it if it is an input"
        raise InputError(f"x: the column {name!r} {doubt}; {remedy}")
    if values.dtype.kind in "iuf":
        return "number"
    if isinstance(values.dtype, pd.CategoricalDtype):
        return "category"

    cells = _as_text(values)
    kind = inputs.kind_of(cells)
    if doubt := inputs.doubt_about_cells(cells, kind):
        raise InputError(f"x: the column {name!r} {doubt}; drop it, or give it {_AS_CATEGORIES}")
    # Nobody has chosen these columns, and many codes or single words may be categories or ids.
    if kind == "text" and not (named(SURELY_TEXT, [name]) or item_columns.is_text(cells)):
        problem = f"x: the column {name!r} has {cells.nunique():,} codes or words, and no prose"
        remedy = f"give it {_AS_CATEGORIES}, drop it, or call it '{name}_text' if it is a text"
        raise InputError(f"{problem}; {remedy}")
    return kind


def _cells(values: pd.Series, kind: str) -> list[str] | np.ndarray:
    """Text, as in a file. But numbers stay floats, which is far quicker."""
    if kind == "number" and values.dtype.kind in "iufb":  # True may stand for a learnt 1
        return values.to_numpy(float, na_value=np.nan)
    allowed = str if kind == "text" else str | Number | np.bool_ | pd.Interval  # as from pd.cut
    for value in values.dropna().tolist():
        if not isinstance(value, allowed):
            cell = str(value)[:QUOTED_CHARACTERS]
            remedy = f"give strings for texts, plain numbers for numbers, and else {_AS_CATEGORIES}"
            raise InputError(f"x: {cell!r} in the column {values.name!r} is no {kind}; {remedy}")
    return _as_text(values).tolist()


def _as_text(values: pd.Series) -> pd.Series:
    return values.astype(str).where(values.notna(), "").str.strip()
