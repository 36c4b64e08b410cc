"""A frozen model's features, computed once and cached in a file per image or text."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from retina import console, files
from retina.datasets import encoders, inputs
from retina.datasets.encoders import Encoder
from retina.datasets.hub_models import ImageEncoder, TextEncoder
from retina.items import Column, Items
from retina.paper import data, models
from retina.paper.data import InputError

DINOV2_WIDTH = 384
GPU_BATCH = 128  # images
_BATCH_TOKENS = {"cpu": 1024, "cuda": 32_768}  # padding included

# Part of the cache's key, so change it whenever the preprocessing changes.
PREPROCESSING = "upright, on white, bicubic square, ImageNet statistics, pooled"

_Batches = Iterator[tuple[list[int], Tensor]]  # row numbers, and their features (rows, width)


@dataclass
class Features:
    """Runs a frozen backbone once on each distinct input that the cache lacks."""

    device: torch.device
    encoder: Encoder
    cache: bool = False
    verbose: bool = False

    def of_table(self, items: Items, columns: Sequence[inputs.Learnt], model: Any) -> Tensor:
        """Each column's features, side by side. Texts need a `TextEncoder`."""
        blocks = []
        for column, learnt in zip(items.columns, columns, strict=True):
            if column.kind == "text":
                blocks.append(self._of_texts(column, model.to(self.device)))
            else:
                blocks.append(inputs.features(column, learnt, self._say))
        return torch.cat(blocks, dim=1)

    def _of_texts(self, column: Column, model: TextEncoder) -> Tensor:
        name, _, texts = column
        lengths = [model.count_tokens(text) for text in texts]
        if cut := sum(length > model.most_tokens for length in lengths):
            limit = f"the model's {model.most_tokens:,} tokens"
            self._say(f"note: {cut:,} of {len(texts):,} texts in {name!r} are cut to {limit}")
        if empty := texts.count(""):
            self._say(f"note: {empty:,} of {len(texts):,} texts in {name!r} are empty")

        def batches(rows: list[int]) -> _Batches:
            rows = sorted(rows, key=lambda row: lengths[row])  # so that little is padding
            while rows:
                longest = np.clip(lengths[rows[-1]], 1, model.most_tokens)
                count = max(1, _BATCH_TOKENS[self.device.type] // longest)
                batch = rows[-count:]
                del rows[-count:]
                yield batch, model([texts[row] for row in batch])

        recipe = f"{self.encoder}, masked mean, text: "
        keys = _keys(recipe, (text.encode() for text in texts))
        return self._gather(keys, batches, "text")

    def of_images(self, items: Items) -> Tensor:
        """Through the model's own preprocessing."""

        def batches(rows: list[int]) -> _Batches:
            model = encoders.load(ImageEncoder, self.encoder, self.verbose).to(self.device)

            def embed(some: Items) -> Tensor:
                return model([data.open_image(path) for path in some.files] or some.x)

            return self._image_batches(items, rows, embed)

        recipe = f"{self.encoder}, upright, on white, pooled, {tuple(items.x.shape[1:])}"
        return self._gather(_keys(recipe, image_bytes(items)), batches, "image")

    def by_dinov2(self, items: Items, size: int, crop: bool) -> Tensor:
        def batches(rows: list[int]) -> _Batches:
            make = partial(models.dinov2, self.device)
            model = encoders.quietly(make, models.DINOV2, self.verbose)
            pixels = partial(data.pixels, size=size, crop=crop)
            return self._image_batches(items, rows, lambda some: model(pixels(some)))

        keys = _dinov2_keys(items, size, crop, self.encoder["precision"])
        return self._gather(keys, batches, "image", DINOV2_WIDTH)

    def _image_batches(
        self, items: Items, rows: list[int], embed: Callable[[Items], Tensor]
    ) -> _Batches:
        index = torch.tensor(rows)
        for file in items[index].files:  # name a corrupt file before the slow part, not at its end
            data.read_image(file, size=8)
        batch_size = GPU_BATCH if self.device.type == "cuda" else models.DINOV2_BATCH
        return ((batch.tolist(), embed(items[batch])) for batch in index.split(batch_size))

    def _gather(
        self,
        keys: list[str],
        batches: Callable[[list[int]], _Batches],
        unit: str,
        width: int | None = None,
    ) -> Tensor:
        """(N, width). Copies share a key: in another batch their features could differ."""
        row_of = {key: row for row, key in enumerate(keys)}
        found = {key: read_cached(_path(key), width) if self.cache else None for key in row_of}
        vectors = {key: vector for key, vector in found.items() if vector is not None}
        missing = [row for key, row in row_of.items() if key not in vectors]
        work = batches(missing) if missing else ()  # which loads a model only if it is needed

        precision = self.encoder["precision"]
        is_lower = precision != "float32"
        autocast = torch.autocast(self.device.type, models.PRECISIONS[precision], is_lower)
        is_shown = console.shows_bars(self.verbose) and missing
        bar = tqdm(total=len(missing), desc=f"{unit} features", unit=unit, disable=not is_shown)
        with torch.no_grad(), autocast, bar:
            for rows, batch in work:
                for row, vector in zip(rows, batch.float().cpu(), strict=True):
                    if not vector.isfinite().all():
                        raise InputError(f"the backbone's features are not finite in {precision}")
                    vectors[keys[row]] = vector
                    if self.cache:
                        _write_cached(_path(keys[row]), vector)
                bar.update(len(rows))
        return torch.stack([vectors[key] for key in keys]) if keys else torch.zeros(0, width or 0)

    def _say(self, note: str) -> None:
        if self.verbose:
            console.warn(note)


def _keys(recipe: str, contents: Iterable[bytes]) -> list[str]:
    return [hashlib.sha256(recipe.encode() + content).hexdigest() for content in contents]


def _dinov2_keys(items: Items, size: int, crop: bool, precision: str) -> list[str]:
    recipe = f"{models.DINOV2}, {size}, {PREPROCESSING}, {tuple(items.x.shape[1:])}"
    if crop:
        recipe += ", central square"
    if precision != "float32":
        recipe += f", {precision}"
    return _keys(recipe, image_bytes(items))


def _path(key: str) -> Path:
    cache_home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache_home, "retina", f"{key}.npy")


def _write_cached(path: Path, vector: Tensor) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    files.write_array(path, vector.numpy())


def image_bytes(items: Items) -> Iterator[bytes]:
    if items.files:
        return (path.read_bytes() for path in items.files)
    return (image.numpy().tobytes() for image in items.x)


def read_cached(path: Path, width: int | None) -> Tensor | None:
    """An input's features; None if the cache lacks them, or a crash has damaged its file."""
    try:
        with path.open("rb") as file:
            vector = np.lib.format.read_array(file, allow_pickle=False)
    except (OSError, ValueError, EOFError):
        return None
    has_shape = vector.shape == (width or vector.size,)
    is_whole = has_shape and np.isfinite(vector).all() and vector.any()
    return torch.from_numpy(vector) if is_whole else None
