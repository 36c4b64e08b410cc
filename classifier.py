"""A checkpoint's networks and preprocessing as one torch module, for use in other programs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import encode
from answers import frames
from data import InputError
from encode import takes_images, to_square
from models import BACKBONES, DinoV2, ImageEncoder, Network, TextEncoder

Calibration = dict[str, float]  # "power" and "flat", from a spot check
_TINY = 1e-12


def recalibrated(probs: Tensor, calibration: Calibration | None) -> Tensor:
    """(1 - flat) p^power / sum(p^power) + flat / C. The classes keep their order."""
    if calibration is None:
        return probs
    tempered = (calibration["power"] * probs.clamp_min(_TINY).log()).softmax(1)
    return (1 - calibration["flat"]) * tempered + calibration["flat"] / probs.shape[1]


def networks(checkpoint: dict[str, Any]) -> list[Network]:
    backbone = checkpoint["preprocessing"]["backbone"]
    if encode.is_frozen(backbone):
        backbone = "mlp"
    if backbone not in BACKBONES:
        raise InputError(f"the run has the backbone {backbone}; add it to models.BACKBONES again")
    input_size = checkpoint["preprocessing"]["mean"].shape[1]

    nets = []
    for learner in checkpoint["learners"]:
        net = Network(backbone, len(checkpoint["classes"]), input_size)
        net.load_state_dict(learner["net"])
        nets.append(net)
    return nets


def is_channels_first(shape: Sequence[int]) -> bool:
    return shape[1] == 3 and shape[3] != 3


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
        self._columns = preprocessing.get("columns")
        self.takes_images = takes_images(preprocessing["backbone"]) and not self._columns
        self.size = preprocessing["size"]
        self.crop = preprocessing["crop"]
        self.calibration = preprocessing.get("calibration")
        self.encoder: Any = DinoV2() if preprocessing["backbone"] == "dinov2" else nn.Identity()
        if preprocessing["backbone"].startswith(encode.HUB_PREFIX):
            kind: Any = TextEncoder if self._columns else ImageEncoder
            self.encoder = encode.load(kind, preprocessing["encoder"])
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
        items = frames.read_table(table, self._columns)
        features = encode.Features(self.mean.device, {"precision": "float32"})
        return features.of_table(items, self._columns, self.encoder)

    def _square(self, images: Tensor) -> Tensor:
        if images.ndim != 4 or images.dtype != torch.uint8 or 3 not in images.shape[1::2]:
            given = f"{images.dtype} {tuple(images.shape)}"
            raise ValueError(f"expected uint8 images, N x H x W x 3 or N x 3 x H x W, not {given}")
        if not is_channels_first(images.shape):
            images = images.permute(0, 3, 1, 2)
        if self.size is None:  # the encoder has its own preprocessing
            return images
        return to_square(images.contiguous(), self.size, self.crop)
