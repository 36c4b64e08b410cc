"""A frozen model's features, computed once for each image or text."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from retina import console, images
from retina.encoders import backbones, columns
from retina.encoders.cache import Cache
from retina.encoders.hub_models import Batches
from retina.items import Column, Items
from retina.paper import models
from retina.paper.data import InputError

GPU_BATCH = 128  # images
_KEYED_BY = ("rules", "encoder", "size", "crop")  # the parts of `how` that decide the features


@dataclass
class Features:
    """Runs a frozen backbone on each distinct input that the cache lacks, loading it only then."""

    how: Mapping[str, Any]  # a run's preprocessing
    device: torch.device
    cache: Cache
    verbose: bool = False

    def of_table(self, items: Items) -> Tensor:
        """Each column's features, side by side."""
        blocks = []
        for column, learnt in zip(items.columns, self.how["columns"], strict=True):
            if column.kind == "text":
                blocks.append(self._of_texts(column))
            else:
                blocks.append(columns.features(column, learnt, self._say))
        return torch.cat(blocks, dim=1)

    def _of_texts(self, column: Column) -> Tensor:
        name, _, texts = column
        if empty := texts.count(""):
            self._say(f"note: {empty:,} of {len(texts):,} texts in {name!r} are empty")

        def batches(rows: list[int]) -> Batches:
            model = self._model()
            some = [texts[row] for row in rows]
            lengths = model.lengths(some)
            if cut := sum(length > model.most_tokens for length in lengths):
                limit = f"the model's {model.most_tokens:,} tokens"
                self._say(f"note: {cut:,} of {len(some):,} texts in {name!r} are cut to {limit}")
            return model.batches(some, lengths)

        return self._gather("text", (text.encode() for text in texts), batches)

    def of_images(self, items: Items, levels: images.Levels) -> Tensor:
        def embed(model: Any, some: Items) -> Tensor:
            if self.how["backbone"] == "dinov2":
                return model(some.pixels(self.how["size"], self.how["crop"], levels))
            with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                opened = list(pool.map(partial(model.open, levels=levels), some.files))
            return model(opened or some.x)

        def batches(rows: list[int]) -> Batches:
            some = items[torch.tensor(rows)]
            for file in some.files:  # name a corrupt file before the slow part, not at its end
                images.open_image(file, least_size=16)
            model = self._model()
            batch_size = GPU_BATCH if self.device.type == "cuda" else models.DINOV2_BATCH
            parts = torch.arange(len(some)).split(batch_size)
            return ((part.tolist(), embed(model, some[part])) for part in parts)

        layout = f"{levels}, {tuple(items.x.shape[1:])}".encode()
        return self._gather("image", (layout + one for one in image_bytes(items)), batches)

    def _model(self) -> Any:
        name = backbones.identity(self.how, self.device)
        if name not in self.cache.models:
            self.cache.models.clear()
            self.cache.models[name] = backbones.load(self.how, self.device, self.verbose)
        return self.cache.models[name]

    def _gather(
        self, unit: str, contents: Iterable[bytes], batches: Callable[[list[int]], Batches]
    ) -> Tensor:
        """(N, width). Duplicates share a key: in another batch their features could differ."""
        recipe = repr([unit, *(self.how[part] for part in _KEYED_BY)]).encode()
        keys = [hashlib.sha256(recipe + content).hexdigest() for content in contents]
        row_of = {key: row for row, key in enumerate(keys)}
        found = {key: self.cache.get(key) for key in row_of}
        vectors = {key: vector for key, vector in found.items() if vector is not None}
        missing = [row for key, row in row_of.items() if key not in vectors]
        work = batches(missing) if missing else ()
        shows_bar = bool(missing) and console.shows_bars(self.verbose)
        if missing and not shows_bar:
            self._say(f"encoding    {len(missing):,} {unit}s")

        precision = self.how["encoder"]["precision"]
        is_lower = precision != "float32"
        autocast = torch.autocast(self.device.type, models.PRECISIONS[precision], is_lower)
        bar = tqdm(total=len(missing), desc=f"{unit} features", unit=unit, disable=not shows_bar)
        with torch.no_grad(), autocast, bar:
            for places, batch in work:
                for place, vector in zip(places, batch.float().cpu(), strict=True):
                    if not vector.isfinite().all():
                        raise InputError(f"the backbone's features are not finite in {precision}")
                    vectors[keys[missing[place]]] = vector
                    self.cache.put(keys[missing[place]], vector)
                bar.update(len(places))
        self.cache.vectors.update(vectors)
        return torch.stack([vectors[key] for key in keys])

    def _say(self, note: str) -> None:
        if self.verbose:
            console.warn(note)


def image_bytes(items: Items) -> Iterator[bytes]:
    if items.files:
        return (path.read_bytes() for path in items.files)
    return (image.numpy().tobytes() for image in items.x)
