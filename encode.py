"""Items in, a network's inputs out: features as they are, pixels at one size, or an encoder's."""

import contextlib
import hashlib
import importlib.util
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2 import functional as TF
from tqdm import tqdm

import console
import data
import hardware
import models
from answers import inputs
from data import InputError
from files import replace_file

with contextlib.suppress(ImportError):  # the extra "photos" teaches Pillow to read HEIC
    import pillow_heif

    pillow_heif.register_heif_opener()

DEFAULT_IMAGE_SIZE = 224  # pixels a side
DINOV2_WIDTH = 384
DINOV2_GPU_BATCH = 128
DINOV2_CPU_BATCH = 8

HUB_PREFIX = "hf:"
TEXT_BACKBONE = f"{HUB_PREFIX}sentence-transformers/all-MiniLM-L6-v2"
_BATCH_TOKENS = {"cpu": 1024, "cuda": 32_768}  # padding included

# What a run records of a frozen backbone: its `precision`, and for hf: its `name` and `revision`.
Encoder = dict[str, str]
_Model = TypeVar("_Model")

DEEP_FORMATS = (".png", ".tif", ".tiff", ".pgm", ".ppm")  # which may have 16 bits to a value
DARKNESS_SAMPLE = 32  # files
BRIGHTEST_12_BIT = 16  # of 255, once 4,095 of 65,535 has been scaled

# Part of the cache's key, so change it whenever the preprocessing changes.
PREPROCESSING = "upright, on white, bicubic square, ImageNet statistics, pooled"


def encode(
    items: data.Items,
    backbone: str,
    size: int | None,
    device: torch.device,
    crop: bool = False,
    cache: bool = True,
    verbose: bool = True,
    encoder: Encoder | None = None,
    columns: Sequence[inputs.Learnt] = (),
) -> Tensor:
    """What the network is given: float32 features (N, D), or uint8 images (N, 3, H, W)."""
    if not (items.columns or is_frozen(backbone)):
        return pixels(items, size, crop) if takes_images(backbone) else items.x
    if is_frozen(backbone) and not encoder:
        encoder = pin(backbone, "float32", device)
    features = Features(device, encoder or {}, cache, verbose)
    if items.columns:
        model = load(models.TextEncoder, features.encoder, verbose) if items.texts else None
        return features.of_table(items, columns, model)
    if backbone == "dinov2":
        return features.by_dinov2(items, size or DEFAULT_IMAGE_SIZE, crop)
    return features.of_images(items)


def is_frozen(backbone: str) -> bool:
    """Whether it runs once, before training. What is trained is then the mlp on its features."""
    return backbone == "dinov2" or backbone.startswith(HUB_PREFIX)


def takes_images(backbone: str) -> bool:
    """Whether this backbone can be given images, as opposed to feature vectors."""
    if backbone in models.BACKBONES:
        return models.BACKBONES[backbone].takes_images
    return True


def pixels(items: data.Items, size: int | None, crop: bool = False) -> Tensor:
    """uint8 images, N x 3 x size x size. With no size, an array keeps its own shape."""
    if size:
        check_memory(len(items) * 3 * size**2)
    if items.files:
        return data.read_images(items.files, size or DEFAULT_IMAGE_SIZE, crop)
    if size and len(items):
        return to_square(items.x, size, crop)
    return items.x


def to_square(images: Tensor, size: int, crop: bool) -> Tensor:
    """What `data.read_image` does to a file, for uint8 images (N, 3, H, W)."""
    if crop:
        left, top, right, bottom = data.central_square(images.shape[3], images.shape[2])
        images = images[:, :, top:bottom, left:right]
    return TF.resize(images, [size, size], TF.InterpolationMode.BICUBIC)


def check_memory(needed_bytes: int) -> None:
    if not hasattr(os, "sysconf"):  # Windows
        return
    installed_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed_bytes > installed_bytes:
        remedy = "lower --image-size or use dinov2"
        raise InputError(f"these images need {needed_bytes / 1e9:.0f} GB of memory; {remedy}")


def note_dark_images(items: data.Items) -> None:
    """Many cameras and scanners fill only 12 of a file's 16 bits. Look for that in a sample."""
    files = [path for path in items.files if path.suffix.lower() in DEEP_FORMATS]
    for path in files[:: len(files) // DARKNESS_SAMPLE + 1]:
        if 0 < data.read_image(path, data.CIFAR_SIZE).max() <= BRIGHTEST_12_BIT:
            cause = "12-bit data in a 16-bit image is the usual cause"
            remedy = "scale all such images by one factor to fill the range"
            print(f"note: {path} is nearly black; {cause}: {remedy}", file=sys.stderr)
            return


# ---- A frozen model's features, cached in a file per image or text

_Batches = Iterator[tuple[list[int], Tensor]]  # row numbers, and their features (rows, width)


@dataclass
class Features:
    """Runs a frozen backbone once on each distinct input that the cache lacks."""

    device: torch.device
    encoder: Encoder
    cache: bool = False
    verbose: bool = False

    def of_table(self, items: data.Items, columns: Sequence[inputs.Learnt], model: Any) -> Tensor:
        """Each column's features, side by side. Texts need a `models.TextEncoder`."""
        blocks = []
        for column, learnt in zip(items.columns, columns, strict=True):
            if column.kind == "text":
                blocks.append(self._of_texts(column, model.to(self.device)))
            else:
                blocks.append(inputs.features(column, learnt, self._say))
        return torch.cat(blocks, dim=1)

    def _of_texts(self, column: data.Column, model: models.TextEncoder) -> Tensor:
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

    def of_images(self, items: data.Items) -> Tensor:
        """Through the model's own preprocessing."""

        def batches(rows: list[int]) -> _Batches:
            model = load(models.ImageEncoder, self.encoder, self.verbose).to(self.device)

            def embed(some: data.Items) -> Tensor:
                return model([data.open_image(path) for path in some.files] or some.x)

            return self._image_batches(items, rows, embed)

        recipe = f"{self.encoder}, upright, on white, pooled, {tuple(items.x.shape[1:])}"
        return self._gather(_keys(recipe, image_bytes(items)), batches, "image")

    def by_dinov2(self, items: data.Items, size: int, crop: bool) -> Tensor:
        def batches(rows: list[int]) -> _Batches:
            model = _load(partial(models.dinov2, self.device), models.DINOV2, self.verbose)
            return self._image_batches(items, rows, lambda some: model(pixels(some, size, crop)))

        keys = _dinov2_keys(items, size, crop, self.encoder["precision"])
        return self._gather(keys, batches, "image", DINOV2_WIDTH)

    def _image_batches(
        self, items: data.Items, rows: list[int], embed: Callable[[data.Items], Tensor]
    ) -> _Batches:
        index = torch.tensor(rows)
        for file in items[index].files:  # name a corrupt file before the slow part, not at its end
            data.read_image(file, size=8)
        batch_size = DINOV2_GPU_BATCH if self.device.type == "cuda" else DINOV2_CPU_BATCH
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
        autocast = torch.autocast(self.device.type, hardware.PRECISIONS[precision], is_lower)
        is_shown = self.verbose and missing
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


def _dinov2_keys(items: data.Items, size: int, crop: bool, precision: str) -> list[str]:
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
    buffer = io.BytesIO()
    np.save(buffer, vector.numpy())
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, buffer.getvalue())


def image_bytes(items: data.Items) -> Iterator[bytes]:
    if items.files:
        return (path.read_bytes() for path in items.files)
    return (image.numpy().tobytes() for image in items.x)


def read_cached(path: Path, width: int | None = DINOV2_WIDTH) -> Tensor | None:
    """An input's features; None if the cache lacks them, or a crash has damaged its file."""
    try:
        with path.open("rb") as file:
            vector = np.lib.format.read_array(file, allow_pickle=False)
    except (OSError, ValueError, EOFError):
        return None
    has_shape = vector.shape == (width or vector.size,)
    is_whole = has_shape and np.isfinite(vector).all() and vector.any()
    return torch.from_numpy(vector) if is_whole else None


# ---- Which model, exactly


def pin(backbone: str, precision: str, device: torch.device) -> Encoder:
    """A frozen backbone as it is now. hf:NAME is a folder, or a repository with any @REVISION."""
    if precision == "auto":
        precision = "bfloat16" if hardware.has_bfloat16(device) else "float32"
    if backbone == "dinov2":
        return {"precision": precision}
    name = backbone.removeprefix(HUB_PREFIX)
    folder = Path(name).expanduser().resolve()
    if name and folder.is_dir():
        return {"name": str(folder), "revision": _folder_revision(folder), "precision": precision}

    name, _, revision = name.partition("@")

    def commit() -> str:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(name, "config.json", revision=revision or None)).parent.name

    return {"name": name, "revision": _load(commit, name, False), "precision": precision}


def _folder_revision(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.glob("[!.]*")):
        if path.suffix in (".safetensors", ".json", ".txt", ".model"):
            with path.open("rb") as file:
                for block in iter(partial(file.read, 2**20), b""):
                    digest.update(block)
    return digest.hexdigest()


def load(kind: Callable[..., _Model], encoder: Encoder, verbose: bool = False) -> _Model:
    """The very model that was pinned, as a `models.TextEncoder` or `models.ImageEncoder`."""
    name = encoder["name"]
    if Path(name).is_absolute() and _folder_revision(Path(name)) != encoder["revision"]:
        raise InputError(f"the run's model in {name} is gone or has changed; put it back")
    return _load(lambda: kind(name, encoder["revision"]), name, verbose)


def _load(make: Callable[[], _Model], name: str, verbose: bool) -> _Model:
    """`make()`, without transformers' reports, and with any failure in one line."""
    remedy = 'run pip install -e ".[dino]" in the clone'
    with contextlib.ExitStack() as stack:
        if importlib.util.find_spec("transformers"):
            from transformers.utils import logging

            remedy = "check its name and the network; it needs safetensors, and no code of its own"
            stack.callback(logging.set_verbosity, logging.get_verbosity())
            logging.set_verbosity_error()
            if not verbose and logging.is_progress_bar_enabled():
                logging.disable_progress_bar()
                stack.callback(logging.enable_progress_bar)
        try:
            return make()
        except Exception as error:  # the hub, safetensors and each model have kinds of their own
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"cannot load the model {name} ({cause}); {remedy}") from None


# ---- Kept for programs written against a release


def dinov2_features(
    items: data.Items, size: int, device: torch.device, crop: bool = False
) -> Tensor:
    return encode(items, "dinov2", size, device, crop)


def cache_paths(items: data.Items, size: int, crop: bool = False) -> list[Path]:
    return [_path(key) for key in _dinov2_keys(items, size, crop, "float32")]


def embed_each(
    items: data.Items, rows: list[int], size: int, device: torch.device, crop: bool
) -> Iterator[Tensor]:
    chosen = items[torch.tensor(rows, dtype=torch.long)]
    yield from encode(chosen, "dinov2", size, device, crop, cache=False)
