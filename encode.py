"""Items in, a network's inputs out: features as they are, pixels at one size, or DINOv2's."""

import contextlib
import hashlib
import importlib.util
import io
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2 import functional as TF
from tqdm import tqdm

import data
import models
from data import InputError
from files import replace_file

with contextlib.suppress(ImportError):  # the extra "photos" teaches Pillow to read HEIC
    import pillow_heif

    pillow_heif.register_heif_opener()

DEFAULT_IMAGE_SIZE = 224  # pixels a side
DINOV2_WIDTH = 384
DINOV2_GPU_BATCH = 128
DINOV2_CPU_BATCH = 8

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
) -> Tensor:
    """What the network is given: float32 features (N, D), or uint8 images (N, 3, H, W)."""
    if backbone == "dinov2":
        size = size or DEFAULT_IMAGE_SIZE
        # Each image once: in another batch a copy's features could differ, and hide that it is one.
        digests = [hashlib.sha256(content).hexdigest() for content in image_bytes(items)]
        first: dict[str, int] = {}
        originals = torch.tensor([first.setdefault(key, row) for row, key in enumerate(digests)])
        rows, place = originals.unique(return_inverse=True)
        if cache:
            return dinov2_features(items[rows], size, device, crop, verbose)[place]
        features = embed_each(items, rows.tolist(), size, device, crop, verbose)
        return torch.stack(list(features))[place]
    if takes_images(backbone):
        return pixels(items, size, crop)
    return items.x


def takes_images(backbone: str) -> bool:
    """Whether a run with this backbone is given images, as opposed to feature vectors."""
    if backbone in models.BACKBONES:
        return models.BACKBONES[backbone].takes_images
    return True  # dinov2, which turns them into features for the mlp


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


# ---- DINOv2 features, cached in a file per image


def dinov2_features(
    items: data.Items, size: int, device: torch.device, crop: bool = False, verbose: bool = True
) -> Tensor:
    """N x 384. Only the images that the cache lacks go through DINOv2."""
    paths = cache_paths(items, size, crop)
    features = torch.zeros(len(paths), DINOV2_WIDTH)
    missing = []
    for row, path in enumerate(paths):
        cached = read_cached(path)
        if cached is None:
            missing.append(row)
        else:
            features[row] = cached

    computed = embed_each(items, missing, size, device, crop, verbose)
    for row, vector in zip(missing, computed, strict=True):
        features[row] = vector
        buffer = io.BytesIO()
        np.save(buffer, vector.numpy())
        replace_file(paths[row], buffer.getvalue())
    return features


def cache_paths(items: data.Items, size: int, crop: bool = False) -> list[Path]:
    """Each image's file in the cache, named by a hash of its bytes and of the preprocessing."""
    cache_home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    cache = Path(cache_home) / "retina"
    cache.mkdir(parents=True, exist_ok=True)

    recipe = f"{models.DINOV2}, {size}, {PREPROCESSING}, {tuple(items.x.shape[1:])}".encode()
    if crop:
        recipe += b", central square"
    paths = []
    for content in image_bytes(items):
        key = hashlib.sha256(recipe + content).hexdigest()
        paths.append(cache / f"{key}.npy")
    return paths


def image_bytes(items: data.Items) -> Iterator[bytes]:
    if items.files:
        return (path.read_bytes() for path in items.files)
    return (image.numpy().tobytes() for image in items.x)


def read_cached(path: Path) -> Tensor | None:
    """An image's features; None if the cache lacks them, or a crash has damaged its file."""
    try:
        with path.open("rb") as file:
            vector = np.lib.format.read_array(file, allow_pickle=False)
    except (OSError, ValueError, EOFError):
        return None
    is_whole = vector.shape == (DINOV2_WIDTH,) and np.isfinite(vector).all() and vector.any()
    return torch.from_numpy(vector) if is_whole else None


def embed_each(
    items: data.Items,
    rows: list[int],
    size: int,
    device: torch.device,
    crop: bool,
    verbose: bool = True,
) -> Iterator[Tensor]:
    """The features (384,) of the items at these row numbers, one after another."""
    if not rows:
        return
    index = torch.tensor(rows)
    for file in items[index].files:  # name a corrupt file before the slow part, not at its end
        data.read_image(file, size=8)

    embed = _load_dinov2(device, verbose)
    batch_size = DINOV2_GPU_BATCH if device.type == "cuda" else DINOV2_CPU_BATCH
    with tqdm(total=len(rows), desc="DINOv2 features", unit="image", disable=not verbose) as bar:
        for batch in index.split(batch_size):
            yield from embed(pixels(items[batch], size, crop))  # (batch, 384)
            bar.update(len(batch))


def _load_dinov2(device: torch.device, verbose: bool) -> Callable[[Tensor], Tensor]:
    with contextlib.ExitStack() as stack:
        if not verbose and importlib.util.find_spec("transformers"):
            from transformers.utils import logging

            if logging.is_progress_bar_enabled():
                logging.disable_progress_bar()
                stack.callback(logging.enable_progress_bar)
        try:
            return models.dinov2(device)
        except ValueError as error:  # its extra is not installed
            raise InputError(str(error)) from None
