"""Items in, a network's inputs out: features as they are, pixels at one size, or DINOv2's."""

import hashlib
import io
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2 import functional as TF
from tqdm import tqdm

import data
import models
from files import replace_file

DEFAULT_IMAGE_SIZE = 224  # pixels a side
DINOV2_WIDTH = 384
DINOV2_GPU_BATCH = 128
DINOV2_CPU_BATCH = 8

# Part of the cache's key, so change it whenever the preprocessing changes.
PREPROCESSING = "upright, on white, bicubic square, ImageNet statistics, pooled"


def encode(items: data.Items, backbone: str, size: int | None, device: torch.device) -> Tensor:
    """What the network is given: float32 features (N, D), or uint8 images (N, 3, H, W)."""
    if backbone == "dinov2":
        return dinov2_features(items, size or DEFAULT_IMAGE_SIZE, device)
    if takes_images(backbone):
        return pixels(items, size)
    return items.x


def takes_images(backbone: str) -> bool:
    """Whether a run with this backbone is given images, as opposed to feature vectors."""
    if backbone in models.BACKBONES:
        return models.BACKBONES[backbone].takes_images
    return True  # dinov2, which turns them into features for the mlp


def pixels(items: data.Items, size: int | None) -> Tensor:
    """uint8 images, N x 3 x size x size. With no size, an array keeps its own shape."""
    if size:
        check_memory(len(items) * 3 * size**2)
    if items.files:
        return data.read_images(items.files, size or DEFAULT_IMAGE_SIZE)
    if size and len(items):
        return TF.resize(items.x, [size, size], TF.InterpolationMode.BICUBIC)
    return items.x


def check_memory(needed_bytes: int) -> None:
    if not hasattr(os, "sysconf"):  # Windows
        return
    installed_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed_bytes > installed_bytes:
        remedy = "lower --image-size or use dinov2"
        raise ValueError(f"these images need {needed_bytes / 1e9:.0f} GB of memory; {remedy}")


# ---- DINOv2 features, cached in a file per image


def dinov2_features(items: data.Items, size: int, device: torch.device) -> Tensor:
    """N x 384. Only the images that the cache lacks go through DINOv2."""
    paths = cache_paths(items, size)
    missing = [row for row, path in enumerate(paths) if not is_cached(path)]
    if missing:
        fill_cache(items, torch.tensor(missing), paths, size, device)
    features = np.array([np.load(path) for path in paths], np.float32)
    return torch.tensor(features).view(len(paths), DINOV2_WIDTH)  # (0, 384) for no items


def cache_paths(items: data.Items, size: int) -> list[Path]:
    """Each image's file in the cache, named by a hash of its bytes and of the preprocessing."""
    cache_home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    cache = Path(cache_home) / "retina"
    cache.mkdir(parents=True, exist_ok=True)

    recipe = f"{models.DINOV2}, {size}, {PREPROCESSING}, {tuple(items.x.shape[1:])}".encode()
    paths = []
    for content in image_bytes(items):
        key = hashlib.sha256(recipe + content).hexdigest()
        paths.append(cache / f"{key}.npy")
    return paths


def image_bytes(items: data.Items) -> Iterator[bytes]:
    if items.files:
        return (path.read_bytes() for path in items.files)
    return (image.numpy().tobytes() for image in items.x)


def is_cached(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def fill_cache(
    items: data.Items, missing: Tensor, paths: list[Path], size: int, device: torch.device
) -> None:
    """Embed the items at the row numbers `missing`, and save each one's features at its path."""
    for file in items[missing].files:  # name a corrupt file before the slow part, not at its end
        data.read_image(file, size=8)

    embed = models.dinov2(device)
    batch_size = DINOV2_GPU_BATCH if device.type == "cuda" else DINOV2_CPU_BATCH
    with tqdm(total=len(missing), desc="DINOv2 features", unit="image") as bar:
        for rows in missing.split(batch_size):
            features = embed(pixels(items[rows], size))  # (batch, 384)
            for row, vector in zip(rows.tolist(), features, strict=True):
                buffer = io.BytesIO()
                np.save(buffer, vector.numpy())
                replace_file(paths[row], buffer.getvalue())
            bar.update(len(rows))
