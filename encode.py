"""Items in, a network's inputs out: features as they are, pixels at one size, or cached DINOv2 features."""

import hashlib
import io
import os
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2 import functional as TF
from tqdm import tqdm

import data
import models
from runs import replace_file

PREPROCESSING = "upright, on white, bicubic square, ImageNet statistics, pooled"  # keys the cache: keep it true


def encode(items: data.Items, backbone: str, size: int | None, device: torch.device) -> Tensor:
    if backbone == "mlp":
        return items.x
    return dinov2_features(items, size or 224, device) if backbone == "dinov2" else pixels(items, size)


def pixels(items: data.Items, size: int | None) -> Tensor:
    """uint8 images, size x size. Arrays may keep their own shape, with no size."""
    needed = len(items) * 3 * (size or 0) ** 2
    if hasattr(os, "sysconf") and needed > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
        raise ValueError(f"these images need {needed / 1e9:.0f} GB of memory; lower --image-size or use dinov2")
    if items.files:
        return data.read_images(items.files, size or 224)
    return TF.resize(items.x, [size, size], TF.InterpolationMode.BICUBIC) if size and len(items) else items.x


def dinov2_features(items: data.Items, size: int, device: torch.device) -> Tensor:
    """N x 384. Each image's row is cached under a hash of its bytes and the preprocessing, so it is computed once."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "retina"
    cache.mkdir(parents=True, exist_ok=True)
    recipe = f"{models.DINOV2}, {size}, {PREPROCESSING}, {tuple(items.x.shape[1:])}".encode()
    contents = (path.read_bytes() for path in items.files) if items.files else (x.numpy().tobytes() for x in items.x)
    paths = [cache / f"{hashlib.sha256(recipe + content).hexdigest()}.npy" for content in contents]

    if missing := [i for i, path in enumerate(paths) if not (path.exists() and path.stat().st_size)]:
        for path in items[torch.tensor(missing)].files:  # name a corrupt file now, not at the end of the slow part
            data.read_image(path, 8)
        embed = models.dinov2(device)
        with tqdm(total=len(missing), desc="DINOv2 features", unit="image") as bar:
            for index in torch.tensor(missing).split(128 if device.type == "cuda" else 8):
                for i, row in zip(index.tolist(), embed(pixels(items[index], size)), strict=True):
                    np.save(buffer := io.BytesIO(), row.numpy())
                    replace_file(paths[i], buffer.getvalue())
                bar.update(len(index))
    return torch.tensor(np.array([np.load(path) for path in paths], np.float32)).view(len(paths), 384)
