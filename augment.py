"""Weak and strong views of a whole batch, on its device, with a draw per item. Works when copied alone.

Images are uint8, N x 3 x H x W. Anything else is taken for standardised feature vectors, N x D.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms import AutoAugment, AutoAugmentPolicy
from torchvision.transforms.v2 import functional as TF

# 25 sub-policies of two steps, each step (operation, probability, level from 0 to 9 or None).
POLICY = AutoAugment(AutoAugmentPolicy.CIFAR10).policies
SIGNED = {"ShearY", "TranslateX", "TranslateY", "Rotate", "Brightness", "Color", "Contrast", "Sharpness"}
GREY = 128  # fills what a shear, shift or rotation uncovers, as in ANNE's code


def weak(x: Tensor) -> Tensor:
    return crop_and_flip(x) if x.ndim == 4 else dropout(x, 0.1)


def strong(x: Tensor) -> Tensor:
    return auto_augment(crop_and_flip(x)) if x.ndim == 4 else dropout(x, 0.3)


def dropout(x: Tensor, rate: float) -> Tensor:
    """Dropout, with `rate` rounded to 256ths: on a CPU the draws are the cost, and one draw holds eight bytes."""
    words = torch.empty(math.ceil(x.numel() / 8), dtype=torch.int64, device=x.device).random_(-(2**63), None)
    cut = round(256 * rate)
    keep = words.view(torch.uint8)[: x.numel()].view(x.shape).to(x.dtype).sub_(cut - 1).clamp_(0, 1)
    return keep.mul_(x).mul_(256 / (256 - cut))


def crop_and_flip(images: Tensor) -> Tensor:
    """Pad with black by an eighth of the side (4 pixels of 32), crop at random, and mirror half of the images."""
    count, _, height, width = images.shape
    pad, each = max(1, min(height, width) // 8), torch.arange(count, device=images.device)
    flip = torch.rand(count, 1, 1, 1, device=images.device) < 0.5
    top, left = torch.randint(2 * pad + 1, (2, count), device=images.device)
    windows = F.pad(torch.where(flip, images.flip(3), images), [pad] * 4).unfold(2, height, 1).unfold(3, width, 1)
    return windows[each, :, top, left]


def auto_augment(images: Tensor) -> Tensor:
    """AutoAugment's CIFAR policy (Cubuk et al. 2019). Images that drew the same operation are changed together.

    The draws stay on the host, so the cost beyond the pixels is about 70 calls: pass thousands of images at once.
    """
    images, chosen = images.clone(), torch.randint(len(POLICY), (len(images),))
    for steps in zip(*POLICY, strict=True):
        operations = list(dict.fromkeys((name, level or 0) for name, _, level in steps))
        table = torch.tensor([(operations.index((name, level or 0)), p, name in SIGNED) for name, p, level in steps])
        operation, probability, signed = table[chosen].unbind(1)
        applied = (torch.rand(len(images)) < probability).nonzero()[:, 0]
        group, order = (2 * operation + signed * torch.randint(2, (len(images),))).long()[applied].sort(stable=True)
        for code, rows in enumerate(applied[order].to(images.device).split(group.bincount().tolist())):
            if len(rows):
                name, level = operations[code // 2]
                images.index_copy_(0, rows, operate(images.index_select(0, rows), name, -level if code % 2 else level))
    return images


def operate(images: Tensor, name: str, level: int) -> Tensor:
    """One operation of the policy, at torchvision's magnitude for a level from -9 to 9."""
    amount, (height, width) = level / 9, images.shape[2:]
    match name:
        case "ShearY":
            return TF.affine(images, 0, [0, 0], 1, [0, math.degrees(math.atan(0.3 * amount))], center=[0, 0], fill=[GREY])
        case "TranslateX":
            return shift(images, int(150 / 331 * width * amount), dim=3)
        case "TranslateY":
            return shift(images, int(150 / 331 * height * amount), dim=2)
        case "Rotate":
            return TF.rotate(images, 30 * amount, fill=[GREY])
        case "Brightness":
            return TF.adjust_brightness(images, 1 + 0.9 * amount)
        case "Color":
            return TF.adjust_saturation(images, 1 + 0.9 * amount)
        case "Contrast":
            return TF.adjust_contrast(images, 1 + 0.9 * amount)
        case "Sharpness":
            return TF.adjust_sharpness(images, 1 + 0.9 * amount)
        case "Posterize":
            return TF.posterize(images, 8 - round(4 * amount))
        case "Solarize":
            return TF.solarize(images, math.ceil(255 * (9 - level) / 9))
        case "AutoContrast":
            return TF.autocontrast(images)
        case "Equalize":
            return TF.equalize(images)
        case "Invert":
            return TF.invert(images)
    raise ValueError(f"{name!r} is not an operation of the CIFAR policy")


def shift(images: Tensor, pixels: int, dim: int) -> Tensor:
    """Move the images down (dim 2) or right (dim 3), and fill the gap with grey."""
    moved = images.roll(pixels, dim)
    gap_start = 0 if pixels >= 0 else pixels  # a negative start counts from the far edge
    moved.narrow(dim, gap_start, abs(pixels)).fill_(GREY)
    return moved
