"""Files of bare class numbers, which have no header and no names: .json, .npy and .pt."""

import json
import re
from pathlib import Path

import numpy as np

from retina.paper import data

_LIST_OF_VALUES = re.compile(r"\s*(\[\s*)+[^\s\[\]{]")  # or of such lists, but not of records
_OTHER_BINARIES = (".pt", ".pth", ".npz", ".pkl", ".pickle")  # the last three, only to refuse them
_NUMERIC_KINDS = "iuf"  # of NumPy's types


def holds_numbers(path: Path) -> bool:
    """Whether it is such a file, and no table. An .npy may hold the classes' names instead."""
    suffix = path.suffix.lower()
    if suffix == ".json":
        content = path.read_bytes()
        text = content.decode(json.detect_encoding(content), "replace")  # as json.loads does
        return _LIST_OF_VALUES.match(text) is not None
    if suffix == ".npy":
        try:
            return np.lib.format.open_memmap(path, "r").dtype.kind in _NUMERIC_KINDS
        except ValueError:  # the table's reader says what is wrong with it
            return False
    return suffix in _OTHER_BINARIES


def is_array(path: Path) -> bool:
    return path.suffix.lower() == ".npy" or holds_numbers(path)


def read_array(path: Path) -> np.ndarray:
    """Only an .npy may hold text."""
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    return data.read_numbers(path)


def if_transposed(shape: tuple[int, ...], items: int) -> str:
    """The end of a message about a wrong shape, if the array has a column for each item."""
    is_transposed = len(shape) == 2 and shape[0] != items and shape[1] == items
    return ", so transpose it" if is_transposed else ""
