"""The paper's items and data set, with what users' own data adds: tables and verified labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from retina import images
from retina.paper import data
from retina.paper.data import NO_LABEL

MAX_CLASSES = 5_000


class Column(NamedTuple):
    """One input in a table of items."""

    name: str
    kind: str  # "text", "number" or "category"
    cells: Any  # a list of strings; or an array of floats, if a DataFrame held them so


@dataclass
class Items(data.Items):
    """A table's `columns` may stand in for `x`, as image files do."""

    columns: list[Column] = field(default_factory=list)
    named_by: dict[Path, str] = field(default_factory=dict)  # that table, and its column of ids

    @property
    def texts(self) -> list[Column]:
        return [column for column in self.columns if column.kind == "text"]

    def __getitem__(self, index: Tensor) -> "Items":
        rows = torch.arange(len(self))[index].tolist()
        columns = []
        for name, kind, cells in self.columns:
            kept = cells[rows] if isinstance(cells, np.ndarray) else [cells[row] for row in rows]
            columns.append(Column(name, kind, kept))
        return Items(**vars(super().__getitem__(index)), columns=columns)

    def pixels(
        self, size: int, crop: bool = False, levels: images.Levels = images.ALL_16_BITS
    ) -> Tensor:
        """As the paper's, but from a file of any kind."""
        if not self.files:
            return super().pixels(size, crop)
        return data.read_images(self.files, size, crop, partial(images.open_image, levels=levels))


@dataclass
class Dataset(data.Dataset):
    """Its test set may be empty, and so are its classes until a label table names them."""

    train: Items
    test: Items
    trusted: Tensor | None = None  # (N,): the classes that someone has verified, else NO_LABEL
    is_anonymous: bool = False  # the answers are counted votes, and `annotators` only numbers them

    def answered(self) -> Tensor:
        """The row numbers of the training items that have an answer."""
        return self.answers[:, 0].unique()

    def keep(self, mask: Tensor) -> "Dataset":
        trusted = None if self.trusted is None else self.trusted[mask]
        return replace(super().keep(mask), trusted=trusted)


def numbered(x: Tensor, y: Tensor | None = None) -> Items:
    """Items that are named by their row numbers. Without `y`, their classes are unknown."""
    return Items(**vars(data.numbered(x, _unknown(len(x)) if y is None else y)))


def from_files(root: Path, names: Sequence[str], y: Sequence[int] | None = None) -> Items:
    """Items that are named by their paths under `root`. No file is read yet."""
    return Items(**vars(data.from_files(root, names, [NO_LABEL] * len(names) if y is None else y)))


def from_columns(columns: list[Column], ids: list[str]) -> Items:
    return Items(torch.zeros(len(ids), 0), _unknown(len(ids)), ids, columns=columns)


def _unknown(count: int) -> Tensor:
    return torch.full((count,), NO_LABEL)
