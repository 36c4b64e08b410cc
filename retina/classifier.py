"""A checkpoint's networks, applied to new items as they were to the training items."""

import copy
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from retina import hardware
from retina.audit.calibration import recalibrated
from retina.datasets import item_frames
from retina.datasets.npz import is_channels_first
from retina.encoders import backbones
from retina.encoders.cache import Cache
from retina.encoders.encode import encode, takes_images
from retina.isolation import CPU, as_a_command
from retina.items import Items
from retina.paper import data, models
from retina.paper import train as paper
from retina.paper.augment import Inputs
from retina.paper.data import InputError
from retina.runs.checkpoint import load_checkpoint
from retina.settings import HUB_PREFIX
from retina.tables.cells import BLANKS


def load(run: str | os.PathLike) -> "Classifier":
    """The classifier of a run folder, or of a checkpoint of the six files. It is on the CPU."""
    checkpoint = load_checkpoint(Path(run))
    how = checkpoint["preprocessing"]
    with as_a_command(CPU):  # a network draws weights before it is given its own
        encoder = None
        if how["backbone"] == "dinov2":
            encoder = backbones.quietly(models.DinoV2, models.DINOV2, verbose=False)
        if how["backbone"].startswith(HUB_PREFIX):
            encoder = backbones.load(how, CPU)
        return Classifier(checkpoint, encoder)


class Classifier(nn.Module):
    """Raw inputs -> probabilities (N, C), whose columns are named by `classes`.

    The inputs are features (N, D), texts, a DataFrame, or uint8 images of any size: (N, H, W, 3) or
    (N, 3, H, W). It starts in eval mode, with its weights frozen. A row whose inputs are all
    missing gets NaN.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, checkpoint: dict[str, Any], encoder: Any = None) -> None:
        """`forward` needs the `encoder` of a frozen backbone. `of_items` loads it if need be."""
        super().__init__()
        how = checkpoint["preprocessing"]
        self.classes: list[str] = checkpoint["classes"]
        self._how = how
        self._columns = how["columns"]
        self.takes_images = takes_images(how["backbone"]) and not self._columns
        self.size = how["size"]
        self.crop = how["crop"]
        self.calibration = how["calibration"]
        self.encoder = nn.Identity() if encoder is None else encoder
        self.register_buffer("mean", how["mean"])
        self.register_buffer("deviation", how["deviation"])
        self.nets: Any = nn.ModuleList(_networks(checkpoint))
        self.requires_grad_(False)
        self.eval()

    def of_items(self, items: Items, device: torch.device, cache: Cache, verbose: bool) -> Tensor:
        """The probabilities of any number of items, in batches. An item without inputs gets NaN."""
        how = self._how
        _check_same_kind(items, how)
        if how["encoder"] and not hardware.has_bfloat16(device):  # emulating it would be slow
            how = how | {"encoder": how["encoder"] | {"precision": "float32"}}
        x = encode(items, how, device, cache, verbose)
        nets = [models.place(net, device) for net in copy.deepcopy(self.nets)]  # ours stay put
        probs = paper.predict(nets, Inputs(x, self.mean, self.deviation, device))

        is_finite = probs.isfinite().all(1)
        if not is_finite.all():
            name = items.ids[int((~is_finite).nonzero()[0])]
            raise InputError(f"the prediction for item {name} is not finite; check its values")
        probs[_rows_without_inputs(items)] = torch.nan
        return recalibrated(probs, self.calibration)

    def forward(self, x: Any) -> Tensor:
        if not self._columns:
            return self._of_an_array(x)
        items = item_frames.read_table(x, self._columns)
        probs = self._of_an_array(self._table_features(items).to(self.mean.device))
        probs[_rows_without_inputs(items)] = torch.nan
        return probs

    def _of_an_array(self, x: Any) -> Tensor:
        if not isinstance(x, Tensor):
            array = np.array(x, None if self.takes_images else np.float32)
            x = torch.from_numpy(array).to(self.mean.device)
        if self.takes_images:
            x = self.encoder(self._square(x))
        elif x.ndim != 2 or x.shape[1] != self.mean.shape[1]:
            expected = f"N x {self.mean.shape[1]} features"
            raise ValueError(f"the run was trained on {expected}, not on {tuple(x.shape)}")

        x = (x.to(self.mean.dtype) - self.mean) / self.deviation
        # Not net(x): torch 2.6 cannot load an export of its autocast block, even one that is off.
        probs = [net.head(net.backbone(x)).softmax(1) for net in self.nets]
        return recalibrated(torch.stack(probs).mean(0), self.calibration)

    def _table_features(self, items: Items) -> Tensor:
        device = self.mean.device
        how = self._how | {"encoder": {"precision": "float32"}}
        cache = Cache(models={backbones.identity(how, device): self.encoder})
        return encode(items, how, device, cache, verbose=False)

    def _square(self, images: Tensor) -> Tensor:
        if images.ndim != 4 or images.dtype != torch.uint8 or 3 not in images.shape[1::2]:
            given = f"{images.dtype} {tuple(images.shape)}"
            raise ValueError(f"expected uint8 images, N x H x W x 3 or N x 3 x H x W, not {given}")
        if not is_channels_first(images.shape):
            images = images.permute(0, 3, 1, 2)
        if self.size is None:  # the encoder has its own preprocessing
            return images
        return data.to_square(images.contiguous(), self.size, self.crop)


def _networks(checkpoint: dict[str, Any]) -> list[models.Network]:
    backbone = checkpoint["preprocessing"]["backbone"]
    if not (backbone in models.BACKBONES or backbones.is_frozen(backbone)):
        raise InputError(f"the run has the backbone {backbone}; add it to models.BACKBONES again")
    input_size = checkpoint["preprocessing"]["mean"].shape[1]

    nets = []
    for number in checkpoint["classifier"]:
        net = paper.new_network(backbone, len(checkpoint["classes"]), input_size)
        net.load_state_dict(checkpoint["learners"][number]["net"])
        nets.append(net)
    return nets


def _rows_without_inputs(items: Items) -> list[int]:
    """The rows of a table whose inputs are all missing."""
    rows = list(range(len(items))) if items.columns else []
    for _, kind, cells in items.columns:
        if isinstance(cells, np.ndarray):
            rows = [row for row in rows if np.isnan(cells[row])]
        else:
            gaps = {"", *BLANKS} if kind == "number" else {""}
            rows = [row for row in rows if cells[row].lower() in gaps]
    return rows


def _check_same_kind(items: Items, preprocessing: dict[str, Any]) -> None:
    """Refuse another kind of input than the run's, or features of another width."""
    given = "images" if items.is_image else f"{items.x.shape[1]} features"
    if items.columns:
        given = "a table or texts"
    if preprocessing["columns"]:
        expected = "a table or texts"
    elif takes_images(preprocessing["backbone"]):
        expected = "images"
    else:
        expected = f"{preprocessing['mean'].shape[1]} features"
    if given != expected:
        raise InputError(
            f"the run was trained on {expected}, but the input holds {given}; give it the same kind"
        )
