"""Time a frozen backbone against a plain float32 `transformers` loop. Needs the dino extra.

Give it a table of texts or a folder of images. Both sides load their model, and ours also fills an
empty cache. They take turns, and each one's best round counts.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from benchmarks.layouts import markdown
from retina import console, flags, hardware
from retina.datasets import item_table
from retina.datasets.folders import load_folder
from retina.encoders import backbones, languages
from retina.encoders.cache import Cache
from retina.encoders.encode import encode, plan
from retina.items import Items
from retina.paper import data, models

_PLAIN_TEXT_BATCH = 32
_PLAIN_IMAGE_BATCH = 8
_HEADER = ["Backbone", "Precision", "Ours, a second", "Plain loop", "Times as fast", "Least cosine"]


@torch.no_grad()
def _plain_loop(items: Items, name: str, device: torch.device) -> Tensor:
    model = AutoModel.from_pretrained(name, use_safetensors=True).float().to(device)
    features = []
    if items.files:
        processor = AutoImageProcessor.from_pretrained(name)
        for start in range(0, len(items), _PLAIN_IMAGE_BATCH):
            files = items.files[start : start + _PLAIN_IMAGE_BATCH]
            images = [Image.open(file).convert("RGB") for file in files]
            output = model(**processor(images, return_tensors="pt").to(device))
            features.append(output.pooler_output.flatten(1))
        return torch.cat(features).cpu()

    tokenizer = AutoTokenizer.from_pretrained(name)
    for start in range(0, len(items), _PLAIN_TEXT_BATCH):
        texts = items.columns[0].cells[start : start + _PLAIN_TEXT_BATCH]
        tokens = tokenizer(texts, padding=True, truncation=True, return_tensors="pt").to(device)
        mask = tokens["attention_mask"][:, :, None]
        features.append((model(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1))
    return torch.cat(features).cpu()


def _ours(items: Items, backbone: str, precision: str, device: torch.device) -> Tensor:
    encoder = backbones.pin(backbone, precision, device)
    how = plan(items, backbone, models.IMAGENET_SIZE, crop=True, encoder=encoder)
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, XDG_CACHE_HOME=cache):
        return encode(items, how, device, Cache(on_disk=True), verbose=False)


def _timed(work: Callable[[], Tensor]) -> tuple[float, Tensor]:
    start = time.perf_counter()
    features = work()
    return time.perf_counter() - start, features


def main() -> None:
    parser = flags.Parser(description=__doc__)
    parser.add_argument("items", type=Path, help="a table with one text column, or a folder")
    parser.add_argument("--backbone", help="as for train.py")
    parser.add_argument("--precision", choices=["auto", *models.PRECISIONS], default="auto")
    parser.add_argument("--limit", type=flags.within(int, 1), default=500, help="default 500")
    parser.add_argument("--rounds", type=flags.within(int, 1), default=3, help="default 3")
    args = parser.parse_args()

    if args.items.is_dir():
        items = load_folder(args.items, console.warn).train
    else:
        items = item_table.read_items(args.items, (), (), False, console.warn)
    items = items[data.sample(len(items), args.limit, seed=0)]
    backbone = args.backbone or ("dinov2" if items.files else languages.ENGLISH)
    device = hardware.choose_device(None, console.warn)
    encoder = backbones.pin(backbone, args.precision, device)

    plain_seconds = []
    our_seconds = []
    for _ in range(args.rounds):
        seconds, plain = _timed(
            partial(_plain_loop, items, encoder.get("name", models.DINOV2), device)
        )
        plain_seconds.append(seconds)
        seconds, ours = _timed(partial(_ours, items, backbone, args.precision, device))
        our_seconds.append(seconds)

    rates = [len(items) / min(seconds) for seconds in (our_seconds, plain_seconds)]
    figures = [f"{rates[0]:.1f}", f"{rates[1]:.1f}", f"{rates[0] / rates[1]:.2f}"]
    cosine = F.cosine_similarity(ours, plain).min()
    markdown(_HEADER, [[backbone, encoder["precision"], *figures, f"{cosine:.4f}"]])


if __name__ == "__main__":
    main()
