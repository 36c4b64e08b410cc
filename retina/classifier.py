"""A checkpoint's networks and preprocessing as one torch module, for use in other programs."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from retina.audit.calibration import recalibrated
from retina.datasets import item_frames
from retina.datasets.npz import is_channels_first
from retina.encoders import backbones
from retina.encoders.cache import Cache
from retina.encoders.encode import takes_images
from retina.encoders.features import Features
from retina.inference import networks
from retina.isolation import CPU, as_a_command
from retina.paper import data, models
from retina.runs.checkpoint import load_checkpoint
from retina.settings import HUB_PREFIX


def load(run: str | os.PathLike) -> "Classifier":
    """The classifier of a run folder, or of a checkpoint of the six files. It is on the CPU."""
    with as_a_command(CPU):  # a network draws weights before it is given its own
        return Classifier(load_checkpoint(Path(run)))


class Classifier(nn.Module):
    """Raw inputs -> probabilities (N, C), whose columns are named by `classes`.

    The inputs are features (N, D), texts, a DataFrame, or uint8 images of any size: (N, H, W, 3) or
    (N, 3, H, W). It starts in eval mode, with its weights frozen.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, checkpoint: dict[str, Any]) -> None:
        super().__init__()
        preprocessing = checkpoint["preprocessing"]
        self.classes: list[str] = checkpoint["classes"]
        self._how = preprocessing
        self._columns = preprocessing["columns"]
        self.takes_images = takes_images(preprocessing["backbone"]) and not self._columns
        self.size = preprocessing["size"]
        self.crop = preprocessing["crop"]
        self.calibration = preprocessing.get("calibration")
        self.encoder: Any = nn.Identity()
        if preprocessing["backbone"] == "dinov2":
            self.encoder = backbones.quietly(models.DinoV2, models.DINOV2, verbose=False)
        if preprocessing["backbone"].startswith(HUB_PREFIX):
            self.encoder = backbones.load(preprocessing, CPU)
        self.register_buffer("mean", preprocessing["mean"])
        self.register_buffer("deviation", preprocessing["deviation"])
        self.nets = nn.ModuleList(networks(checkpoint))
        self.requires_grad_(False)
        self.eval()

    def forward(self, x: Any) -> Tensor:
        if self._columns:
            x = self._table_features(x).to(self.mean.device)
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
        nets: Any = self.nets
        probs = [net.head(net.backbone(x)).softmax(1) for net in nets]
        return recalibrated(torch.stack(probs).mean(0), self.calibration)

    def _table_features(self, table: Any) -> Tensor:
        items = item_frames.read_table(table, self._columns)
        device = self.mean.device
        how = self._how | {"encoder": {"precision": "float32"}}
        cache = Cache(models={backbones.identity(how, device): self.encoder})
        return Features(how, device, cache).of_table(items)

    def _square(self, images: Tensor) -> Tensor:
        if images.ndim != 4 or images.dtype != torch.uint8 or 3 not in images.shape[1::2]:
            given = f"{images.dtype} {tuple(images.shape)}"
            raise ValueError(f"expected uint8 images, N x H x W x 3 or N x 3 x H x W, not {given}")
        if not is_channels_first(images.shape):
            images = images.permute(0, 3, 1, 2)
        if self.size is None:  # the encoder has its own preprocessing
            return images
        return data.to_square(images.contiguous(), self.size, self.crop)
