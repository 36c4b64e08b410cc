"""From a DataFrame to the same table of text cells that a file gives, and back to its values."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api.types import is_hashable

from retina.tables.cells import fold
from retina.tables.formats import Table, checked
from retina.tables.records import as_cell


def as_table(frame: pd.DataFrame, name: str) -> Table:
    """Messages call the table by this `name`, and count its rows from 0, as `iloc` does."""
    cells = np.empty(frame.shape, object, order="F")
    for place, (_, column) in enumerate(frame.items()):
        cells[:, place] = as_cells(column)
    rows = pd.DataFrame(cells, columns=[as_text(one) for one in frame.columns], dtype=object)
    return checked(Table(Path(name), rows))


def as_cells(values: pd.Series | pd.Index) -> np.ndarray:
    """The text of each value. A missing value is an empty cell."""
    if values.dtype == object and not all(map(is_hashable, values)):
        values = values.map(as_text, na_action="ignore")
    codes, distinct = pd.factorize(values)  # a missing value gets the code -1
    texts = np.array([*map(as_text, distinct.tolist()), ""], object)
    return texts[codes]


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float) and value.is_integer():  # as missing values have made it
        return str(int(value))
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return as_cell(value) if isinstance(value, list | dict) else str(value)


def originals(names: Sequence[str], values: Iterable[Any]) -> list[Any]:
    """For each name, the one of the `values` that it is the text of, or else the name itself."""
    exact = {as_text(value): value for value in values}
    folded = {fold(text): value for text, value in exact.items()}
    return [exact.get(name, folded.get(fold(name), name)) for name in names]


def distinct_values(frame: pd.DataFrame) -> list[Any]:
    """Without the missing ones, and with whole numbers as integers."""
    found = []
    for _, column in frame.items():
        values = column.dropna()
        if values.dtype == object:
            values = values[values.map(is_hashable).astype(bool)]
        found += values.unique().tolist()
    plain = [one.item() if isinstance(one, np.generic) else one for one in dict.fromkeys(found)]
    whole = [int(one) if isinstance(one, float) and one.is_integer() else one for one in plain]
    return [one for one in whole if one != ""]


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    tensor = tensor.detach().cpu()
    if tensor.is_floating_point():  # NumPy has no bfloat16
        tensor = tensor.double()
    return tensor.numpy()
