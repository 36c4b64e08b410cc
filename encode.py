"""Items in, a network's inputs out: features as they are, pixels at one size, or an encoder's."""

import contextlib
import hashlib
import importlib.util
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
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
    if backbone.startswith(HUB_PREFIX):
        encoder = encoder or pin(backbone, "float32", device)
    if items.columns:
        embed = partial(_text_features, encoder or {}, device, cache, verbose)
        return table_features(
            items, columns, embed, console.warn if verbose else console.keep_quiet
        )
    if not is_frozen(backbone):
        return pixels(items, size, crop) if takes_images(backbone) else items.x

    # Each image once: in another batch a copy's features could differ, and hide that it is one.
    digests = [hashlib.sha256(content).hexdigest() for content in image_bytes(items)]
    first: dict[str, int] = {}
    originals = torch.tensor([first.setdefault(key, row) for row, key in enumerate(digests)])
    rows, place = originals.unique(return_inverse=True)
    if encoder and backbone != "dinov2":
        return _image_features(encoder, device, cache, verbose, items[rows])[place]
    precision = encoder["precision"] if encoder else "float32"
    size = size or DEFAULT_IMAGE_SIZE
    return dinov2_features(items[rows], size, device, crop, verbose, precision, cache)[place]


def is_frozen(backbone: str) -> bool:
    """Whether it runs once, before training. What is trained is then the mlp on its features."""
    return backbone == "dinov2" or backbone.startswith(HUB_PREFIX)


def takes_images(backbone: str) -> bool:
    """Whether this backbone can be given images, as opposed to feature vectors."""
    if backbone in models.BACKBONES:
        return models.BACKBONES[backbone].takes_images
    return True


def table_features(
    items: data.Items,
    columns: Sequence[inputs.Learnt],
    embed: Callable[[list[str]], Tensor],
    say: console.Say,
) -> Tensor:
    """Each column's features, side by side. Those of an empty text are zeros."""
    texts = list(dict.fromkeys(text for column in items.texts for text in column.cells if text))
    row_of = {text: row for row, text in enumerate(texts)}
    if items.texts:
        vectors = embed(texts or ["."])  # any text shows how many zeros an empty one needs
        vectors = torch.cat([vectors, torch.zeros_like(vectors[:1])])

    blocks = []
    for column, learnt in zip(items.columns, columns, strict=True):
        if column.kind != "text":
            blocks.append(inputs.features(column, learnt, say))
            continue
        blocks.append(vectors[[row_of.get(text, -1) for text in column.cells]])
        if "" in column.cells:
            say(f"note: {column.cells.count(''):,} items have no text in {column.name!r}")
    return torch.cat(blocks, dim=1)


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


def _features(
    paths: Sequence[Path | None],
    compute: Callable[[list[int]], Iterable[Tensor]],
    width: int | None = None,
) -> Tensor:
    """A vector for each file of the cache. `compute` is given the rows that it lacks, in order."""
    vectors = {row: read_cached(path, width) for row, path in enumerate(paths) if path}
    found = {row: vector for row, vector in vectors.items() if vector is not None}
    missing = [row for row in range(len(paths)) if row not in found]
    for row, vector in zip(missing, compute(missing), strict=True):
        found[row] = vector
        if path := paths[row]:
            buffer = io.BytesIO()
            np.save(buffer, vector.numpy())
            replace_file(path, buffer.getvalue())
    if not found:
        return torch.zeros(0, width or 0)
    return torch.stack([found[row] for row in range(len(paths))])


def _paths(recipe: str, contents: Iterable[bytes]) -> list[Path]:
    cache_home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    cache = Path(cache_home) / "retina"
    cache.mkdir(parents=True, exist_ok=True)
    keys = (hashlib.sha256(recipe.encode() + content).hexdigest() for content in contents)
    return [cache / f"{key}.npy" for key in keys]


def _run(
    embed: Callable[[Any], Tensor],
    batches: Iterable[Any],
    device: torch.device,
    precision: str,
    bar: tqdm,
) -> Iterator[Tensor]:
    """Each input's features, one after another."""
    dtype = hardware.PRECISIONS[precision]
    with bar:
        for batch in batches:
            with torch.no_grad(), torch.autocast(device.type, dtype, precision != "float32"):
                vectors = embed(batch).float().cpu()  # (batch, width)
            if not vectors.isfinite().all():
                raise InputError(f"the backbone's features are not finite in {precision}")
            yield from vectors
            bar.update(len(vectors))


def _image_batches(items: data.Items, rows: list[int], device: torch.device) -> list[data.Items]:
    for row in rows if items.files else ():  # name a corrupt file now, and not after the slow part
        data.read_image(items.files[row], size=8)
    batch_size = DINOV2_GPU_BATCH if device.type == "cuda" else DINOV2_CPU_BATCH
    return [items[batch] for batch in torch.tensor(rows).split(batch_size)]


def dinov2_features(
    items: data.Items,
    size: int,
    device: torch.device,
    crop: bool = False,
    verbose: bool = True,
    precision: str = "float32",
    cache: bool = True,
) -> Tensor:
    """N x 384. Only the images that the cache lacks go through DINOv2."""

    def compute(rows: list[int]) -> Iterator[Tensor]:
        return embed_each(items, rows, size, device, crop, verbose, precision)

    paths = cache_paths(items, size, crop, precision) if cache else [None] * len(items)
    return _features(paths, compute, DINOV2_WIDTH)


def cache_paths(
    items: data.Items, size: int, crop: bool = False, precision: str = "float32"
) -> list[Path]:
    """Each image's file in the cache, named by a hash of its bytes and of the preprocessing."""
    recipe = f"{models.DINOV2}, {size}, {PREPROCESSING}, {tuple(items.x.shape[1:])}"
    if crop:
        recipe += ", central square"
    if precision != "float32":
        recipe += f", {precision}"
    return _paths(recipe, image_bytes(items))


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
    is_whole = (
        vector.shape == (width or vector.size,) and np.isfinite(vector).all() and vector.any()
    )
    return torch.from_numpy(vector) if is_whole else None


def embed_each(
    items: data.Items,
    rows: list[int],
    size: int,
    device: torch.device,
    crop: bool,
    verbose: bool = True,
    precision: str = "float32",
) -> Iterator[Tensor]:
    """DINOv2's features (384,) of the items at these row numbers, one after another."""
    if not rows:
        return
    batches = _image_batches(items, rows, device)
    embed = _load(partial(models.dinov2, device), models.DINOV2, verbose)
    bar = tqdm(total=len(rows), desc="DINOv2 features", unit="image", disable=not verbose)
    yield from _run(embed, (pixels(one, size, crop) for one in batches), device, precision, bar)


def _image_features(
    encoder: Encoder, device: torch.device, cache: bool, verbose: bool, items: data.Items
) -> Tensor:
    def compute(rows: list[int]) -> Iterator[Tensor]:
        if not rows:
            return
        batches = _image_batches(items, rows, device)
        model = load(models.ImageEncoder, encoder, verbose).to(device)
        images = ([data.open_image(path) for path in one.files] or one.x for one in batches)
        bar = tqdm(total=len(rows), desc="image features", unit="image", disable=not verbose)
        yield from _run(model, images, device, encoder["precision"], bar)

    recipe = f"{_recipe(encoder)}, upright, on white, pooled, {tuple(items.x.shape[1:])}"
    return _features(_paths(recipe, image_bytes(items)) if cache else [None] * len(items), compute)


def _text_features(
    encoder: Encoder, device: torch.device, cache: bool, verbose: bool, texts: list[str]
) -> Tensor:
    model = load(models.TextEncoder, encoder, verbose).to(device)
    recipe = f"{_recipe(encoder)}, masked mean, text: " if cache else None
    return embed_texts(model, texts, encoder["precision"], recipe, verbose)


def embed_texts(
    model: models.TextEncoder,
    texts: list[str],
    precision: str = "float32",
    recipe: str | None = None,
    verbose: bool = False,
) -> Tensor:
    """(N, width). The longest go first, in batches of like length, so that little is padding.

    With a `recipe`, which is a part of the key, they are cached.
    """
    device = next(model.parameters()).device
    lengths = torch.tensor([model.count_tokens(text) for text in texts])
    cut = int((lengths > model.most_tokens).sum())
    if cut and verbose:
        limit = f"the model's {model.most_tokens:,} tokens"
        console.warn(f"note: {cut:,} of {len(texts):,} distinct texts are cut to {limit}")
    lengths, order = lengths.clamp(1, model.most_tokens).sort(descending=True, stable=True)
    texts = [texts[row] for row in order.tolist()]

    def batches(rows: list[int]) -> Iterator[list[str]]:
        start = 0
        while start < len(rows):
            count = max(1, _BATCH_TOKENS[device.type] // int(lengths[rows[start]]))
            yield [texts[row] for row in rows[start : start + count]]
            start += count

    def compute(rows: list[int]) -> Iterator[Tensor]:
        bar = tqdm(
            total=len(rows), desc="text features", unit="text", disable=not (verbose and rows)
        )
        return _run(model, batches(rows), device, precision, bar)

    paths = _paths(recipe, (text.encode() for text in texts)) if recipe else [None] * len(texts)
    return _features(paths, compute)[order.argsort()]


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


def _recipe(encoder: Encoder) -> str:
    return f"{encoder['name']}, {encoder['revision']}, {encoder['precision']}"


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

            remedy = (
                "it must be a public model or a folder, in safetensors and with no code of its own"
            )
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
