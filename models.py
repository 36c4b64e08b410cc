"""Backbones and heads. Works when copied alone."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn

DINOV2 = "facebook/dinov2-small"


class Network(nn.Module):
    """A backbone with a linear head: inputs -> (features N x width, logits N x C).

    `backbone` is preact18, resnet18 or cnn for N x 3 x H x W images, or mlp for vectors of `input_size` numbers.
    """

    def __init__(self, backbone: str, classes: int, input_size: int = 0) -> None:
        super().__init__()
        if backbone == "preact18":
            self.backbone, self.width = preact18(), 512
        elif backbone == "resnet18":
            self.backbone, self.width = torchvision.models.resnet18(), 512
            self.backbone.fc = nn.Identity()
        elif backbone == "cnn":
            self.backbone, self.width = cnn(), 128
        elif backbone == "mlp":
            self.backbone, self.width = mlp(input_size), 256
        else:
            raise ValueError(f"backbone must be preact18, resnet18, cnn or mlp, not {backbone!r}")
        self.dropout, self.head = nn.Dropout(0.25 if backbone == "mlp" else 0), nn.Linear(self.width, classes)
        self.autocast = False  # bfloat16, for the backbone alone: heads and losses stay in float32

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.autocast):
            features = self.backbone(x).float()
        return features, self.head(self.dropout(features))


class PreActBlock(nn.Module):
    """He et al. 2016, "Identity Mappings in Deep Residual Networks": normalise and activate before convolving."""

    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        self.norm1, self.conv1 = nn.BatchNorm2d(before), nn.Conv2d(before, after, 3, stride, 1, bias=False)
        self.norm2, self.conv2 = nn.BatchNorm2d(after), nn.Conv2d(after, after, 3, 1, 1, bias=False)
        self.shortcut = nn.Conv2d(before, after, 1, stride, bias=False) if stride > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        active = F.relu(self.norm1(x), inplace=True)
        residual = self.conv2(F.relu(self.norm2(self.conv1(active)), inplace=True))
        return residual + (x if self.shortcut is None else self.shortcut(active))


def preact18() -> nn.Module:
    """PreAct-ResNet-18 for 32-pixel images: 11.2 M parameters."""
    layers: list[nn.Module] = [nn.Conv2d(3, 64, 3, 1, 1, bias=False)]
    for before, after, stride in [(64, 64, 1), (64, 128, 2), (128, 256, 2), (256, 512, 2)]:
        layers += [PreActBlock(before, after, stride), PreActBlock(after, after, 1)]
    return nn.Sequential(*layers, nn.BatchNorm2d(512), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten())


def cnn() -> nn.Module:
    """Four convolutions, small enough to train on a CPU."""
    layers: list[nn.Module] = []
    for before, after, stride in [(3, 16, 2), (16, 32, 2), (32, 64, 2), (64, 128, 2)]:
        layers += [nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def mlp(input_size: int) -> nn.Module:
    """One hidden layer, for feature vectors."""
    return nn.Sequential(nn.Linear(input_size, 256), nn.BatchNorm1d(256), nn.ReLU(inplace=True))


def dinov2(device: torch.device) -> Callable[[Tensor], Tensor]:
    """Frozen DINOv2 (Oquab et al. 2024): uint8 images N x 3 x H x W -> pooled features N x 384, on the CPU."""
    try:
        from transformers import AutoModel
    except ImportError:
        raise ValueError('the dinov2 backbone needs its extra: run pip install ".[dino]" in the clone') from None
    model = AutoModel.from_pretrained(DINOV2, use_safetensors=True).to(device).eval()
    imagenet = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])

    @torch.no_grad()
    def embed(images: Tensor) -> Tensor:
        return model(pixel_values=imagenet(images.to(device) / 255)).pooler_output.cpu()

    return embed
