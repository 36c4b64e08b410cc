"""Items in, a network's inputs out: features as they are, pixels at one size, or an encoder's."""

import contextlib
import os
import random
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from retina import console, images, upgrade
from retina.encoders.backbones import Encoder, is_frozen
from retina.encoders.cache import Cache
from retina.encoders.columns import learn
from retina.encoders.features import Features
from retina.items import Items
from retina.paper import models
from retina.paper.data import InputError
from retina.settings import INPUT_RULES

_DEEP_FORMATS = (".png", ".tif", ".tiff", ".pgm", ".ppm")  # which may have 16 bits to a value
_MOST_MEASURED = 300  # files
_STRAY_PIXELS = 3  # at each end of an image's values, as a sensor's dead pixels are
_STRAY_IMAGES = 0.1  # the share that may reach far beyond the others, as one with a glint does
_UNLIKE_RANGES = 8  # times as wide; 16 bits are 16 times as wide as 12


def plan(
    items: Items,
    backbone: str,
    size: int | None = None,
    crop: bool = False,
    encoder: Encoder | None = None,
    rules: int = INPUT_RULES,
) -> dict[str, Any]:
    """How these training items, and any later ones, become inputs: a run's preprocessing."""
    how = {"rules": rules, "backbone": backbone, "size": size, "crop": crop, "encoder": encoder}
    return upgrade.planned(how | {"levels": levels_of(items), "columns": learn(items.columns)})


def encode(
    items: Items, how: Mapping[str, Any], device: torch.device, cache: Cache, verbose: bool
) -> Tensor:
    """What the network is given: float32 features (N, D), or uint8 images (N, 3, H, W)."""
    backbone = how["backbone"]
    features = Features(how, device, cache, verbose)
    if items.columns:
        return features.of_table(items)
    if not takes_images(backbone):
        return items.x
    found = levels_of(items) if upgrade.input_rules(how).measures_levels else None
    levels = how["levels"] or found or images.ALL_16_BITS  # if no training image had 16 bits
    if verbose and found:
        _warn_if_unlike(found, levels)
    if is_frozen(backbone):
        return features.of_images(items, levels)
    check_memory(len(items) * 3 * how["size"] ** 2)
    return items.pixels(how["size"], how["crop"], levels)


def takes_images(backbone: str) -> bool:
    """Whether this backbone can be given images, as opposed to feature vectors."""
    if backbone in models.BACKBONES:
        return models.BACKBONES[backbone].takes_images
    return True


def check_memory(needed_bytes: int) -> None:
    if not hasattr(os, "sysconf"):  # Windows
        return
    installed_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed_bytes > installed_bytes:
        remedy = "lower --image-size or use dinov2"
        raise InputError(f"these images need {needed_bytes / 1e9:.0f} GB of memory; {remedy}")


def levels_of(items: Items) -> images.Levels | None:
    """The range of any 16-bit files' values. Many cameras and scanners fill only 12 bits."""
    files = [path for path in items.files if path.suffix.lower() in _DEEP_FORMATS]
    ends = []
    for path in random.Random(0).sample(files, min(len(files), _MOST_MEASURED)):
        # A corrupt file is named when it is read.
        with contextlib.suppress(*images.IMAGE_ERRORS), Image.open(path) as file:
            if images.has_16_bits(file):
                values = images.values_16_bit(file)
                stray = min(_STRAY_PIXELS / values.size, 0.5)
                ends.append(np.quantile(values, [stray, 1 - stray]))
    if not ends:
        return None

    lows, highs = np.transpose(ends)
    usual_low = np.quantile(lows, _STRAY_IMAGES, method="higher")
    usual_high = np.quantile(highs, 1 - _STRAY_IMAGES, method="lower")
    margin = max(usual_high - usual_low, 0) or np.inf  # by which a stray image may widen the range
    black = max(lows.min(), usual_low - margin)
    white = min(highs.max(), usual_high + margin)
    return (float(black), float(white)) if black < white else None


def _warn_if_unlike(found: images.Levels, trained: images.Levels) -> None:
    """Images of another bit depth come out nearly black, or white."""
    narrower, wider = sorted([np.ptp(found), np.ptp(trained)])
    if wider > _UNLIKE_RANGES * narrower:
        ranges = "run from {:.0f} to {:.0f}, and the training images' from {:.0f} to {:.0f}"
        console.warn(f"warning: these images' values {ranges.format(*found, *trained)}")
