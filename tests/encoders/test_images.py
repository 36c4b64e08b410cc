"""Image files of every kind, as pixels."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from retina.datasets.folders import load_folder
from retina.encoders.cache import Cache
from retina.encoders.encode import encode, plan
from retina.items import Dataset, from_files
from retina.paper.data import synthesise
from tests.conftest import photos


def read_image(path, size):
    return from_files(Path(), [str(path)]).pixels(size)[0].permute(1, 2, 0).numpy()


@pytest.mark.parametrize("mode", ["L", "LA", "RGBA", "P", "CMYK", "I;16"])
def test_every_image_mode_reads_as_rgb(mode):
    grey = np.repeat(np.array([[51, 204]], np.uint8), 8, 1).repeat(16, 0)
    image = (
        Image.fromarray(grey.astype(np.uint16) * 257)
        if mode == "I;16"
        else Image.fromarray(grey).convert(mode)
    )
    image.save(path := Path("x.tif" if mode == "CMYK" else "x.png"))
    assert (read_image(path, 16) == grey[..., None]).all()


def test_images_are_read_upright_and_on_white():
    (exif := Image.Exif())[0x0112] = 6  # shown turned clockwise, so the left half ends on top
    Image.fromarray(np.repeat(np.array([[255, 0]], np.uint8), 32, 1).repeat(24, 0)).save(
        "x.JPG", exif=exif
    )
    image = read_image(Path("x.JPG"), 16)
    assert image[:6].min() > 240 and image[10:].max() < 15
    Image.new("RGBA", (4, 4)).save("clear.png")
    assert read_image(Path("clear.png"), 16).min() == 255


@pytest.mark.parametrize("suffix", [".heic", ".avif"])
def test_phone_photos_are_read_or_name_their_extra(monkeypatch, suffix):
    path = Path(f"photo{suffix}")
    if suffix not in Image.registered_extensions():
        pytest.skip(f"this Pillow cannot write {suffix}")
    Image.new("RGB", (64, 64), (200, 30, 30)).save(path)
    assert np.abs(read_image(path, 8).mean((0, 1)) - (200, 30, 30)).max() < 8

    monkeypatch.setattr(Image, "ID", ["PNG"])
    monkeypatch.delitem(Image.EXTENSION, suffix)
    with pytest.raises(ValueError, match=r"\[photos\]"):
        read_image(path, 8)


def deep_photos(darkest, brightest):
    """Ramps of 16-bit grey, of which the first is half as bright, and each has a dead pixel."""
    photos()
    for number in range(36):
        top = brightest if number else (darkest + brightest) / 2
        ramp = np.linspace(darkest, top, 6400).astype(np.uint16).reshape(80, 80)
        ramp[0, 0] = 65535
        Image.fromarray(ramp).save(f"photos/{number}.png")
    return load_folder(Path("photos"), print).train


def pixels_of(items, how):
    return encode(items, how, torch.device("cpu"), Cache(), verbose=False)


@pytest.mark.parametrize("levels", [(0, 4095), (0, 65535), (31000, 34000)])
def test_16_bit_images_are_scaled_by_the_data_sets_range(levels):
    items = deep_photos(*levels)
    how = plan(items, "cnn", 80)
    means = pixels_of(items, how).float().mean((1, 2, 3))
    assert means[0] == pytest.approx(64, abs=1) and means[1] == pytest.approx(127.5, abs=1)
    assert pixels_of(items[torch.tensor([0])], how).float().mean() == means[0]  # as it is predicted


def test_a_small_bright_spot_is_not_clipped():
    items = deep_photos(1900, 2100)
    for path, brightness in zip(items.files, [8000, 60000] * 18, strict=True):
        image = np.array(Image.open(path))
        image[40:42, 40:43] = brightness
        Image.fromarray(image).save(path)
    spots = pixels_of(items, plan(items, "cnn", 80))[:2, 0, 40, 40]
    assert spots.tolist() == pytest.approx([27, 255], abs=2)


def test_a_glint_in_one_image_does_not_blacken_the_others():
    items = deep_photos(0, 4095)
    image = np.array(Image.open(items.files[0]))
    image[:5, :5] = 65535
    Image.fromarray(image).save(items.files[0])
    assert pixels_of(items, plan(items, "cnn", 80))[1].float().mean() > 60


@pytest.mark.parametrize(("trained", "later"), [(4095, 65535), (65535, 4095), (4095, 3000)])
def test_images_of_another_depth_than_in_training_get_a_warning(capsys, trained, later):
    how = plan(deep_photos(0, trained), "cnn", 16)
    encode(deep_photos(0, later), how, torch.device("cpu"), Cache(), verbose=True)
    assert ("the training images' from" in capsys.readouterr().err) == (later != 3000)


def test_the_first_rules_scale_by_all_16_bits():
    items = deep_photos(0, 4095)
    assert pixels_of(items, plan(items, "cnn", 80, rules=1)).median() < 16


def test_12_bit_colours_are_scaled_too():
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content))
            + kind
            + content
            + struct.pack(">I", zlib.crc32(kind + content))
        )

    row = b"\0" + np.array([[4095, 2048, 0]] * 16, ">u2").tobytes()
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 16, 16, 16, 2, 0, 0, 0))
    content = header + chunk(b"IDAT", zlib.compress(row * 16)) + chunk(b"IEND", b"")
    Path("deep.png").write_bytes(b"\x89PNG\r\n\x1a\n" + content)
    items = from_files(Path(), ["deep.png"])
    colour = pixels_of(items, plan(items, "cnn", 16))[0, :, 0, 0]
    assert colour.tolist() == pytest.approx([255, 128, 0], abs=10)


def test_synthetic_noise_sees_a_16_bit_image_as_its_8_bit_twin():
    def answers(folder, scale):
        Path(folder).mkdir()
        greys = np.random.default_rng(0).integers(256, size=(30, 8, 8), dtype=np.uint8)
        for number, grey in enumerate(greys):
            Image.fromarray(grey * scale).save(f"{folder}/{number}.png")
        items = from_files(Path(folder), [f"{number}.png" for number in range(30)], [0] * 30)
        return synthesise(Dataset(items, items, list("abcdef")), [("idn", 0.9)], seed=0).answers

    assert torch.equal(answers("deep", np.uint16(257)), answers("plain", np.uint8(1)))
