"""Users' image files, which the paper's data sets do not have: 16-bit, HEIC and transparent."""

import contextlib
import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from retina.paper.data import InputError

with contextlib.suppress(ImportError):  # the extra "photos" teaches Pillow to read HEIC
    import pillow_heif

    pillow_heif.register_heif_opener()

IMAGE_ERRORS = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
Levels = tuple[float, float]  # the values in a 16-bit file that are black and white
ALL_16_BITS = (0.0, 65_535.0)


def open_image(path: Path, least_size: int, levels: Levels = ALL_16_BITS) -> Image.Image:
    """One file as upright RGB. Transparent parts become white."""
    try:
        with Image.open(path) as file:
            file.draft("RGB", (least_size, least_size))  # lets JPEG skip detail that resizing drops
            is_deep = has_16_bits(file)
            upright = ImageOps.exif_transpose(file)
        if upright.mode == "F" or (upright.mode == "I" and file.format == "TIFF"):
            raise InputError("32-bit pixels have no fixed range")
        return to_rgb(to_8_bits(upright, levels) if is_deep else upright)
    except IMAGE_ERRORS as error:
        remedy = "convert it to PNG or remove it"
        if path.suffix.lower() not in Image.registered_extensions():
            remedy = 'for HEIC and AVIF, run pip install -e ".[photos]" in the clone'
        raise InputError(f"{path} cannot be read as an image ({error}); {remedy}") from None


def has_16_bits(file: Image.Image) -> bool:
    """To a value. Pillow's modes I and I;16 are grey. Of colours, only a file just opened tells."""
    return file.mode.startswith("I") or bool(re.search(";16[BLN]", str(getattr(file, "tile", ""))))


def values_16_bit(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I"):
        return np.asarray(image)
    return np.asarray(to_rgb(image)) * (65_535 / 255)  # Pillow keeps only a colour's upper 8 bits


def to_8_bits(image: Image.Image, levels: Levels) -> Image.Image:
    """Pillow would clip 16-bit grey at 255, not scale it."""
    black, white = levels
    scaled = (values_16_bit(image) - black) / ((white - black) / 255)
    return Image.fromarray(scaled.round().clip(0, 255).astype(np.uint8))


def to_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")
