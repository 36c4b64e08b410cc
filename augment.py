"""Weak and strong views of a whole batch, on its device, with a draw per item.

Images are uint8, N x 3 x H x W. Anything else is taken for standardised feature vectors, N x D.
`Inputs` keeps a data set on the device, and serves it in those views. Works when copied alone.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms import AutoAugment, AutoAugmentPolicy
from torchvision.transforms.v2 import functional as TF

WEAK_DROPOUT = 0.1  # our choices: features have nothing to crop or mirror
STRONG_DROPOUT = 0.3
BYTE_VALUES = 256
BYTES_PER_DRAW = 8  # an int64

SIDE_PER_PADDING = 8  # 4 pixels of padding for a side of 32
FLIP_PROBABILITY = 0.5

Step = tuple[str, float, int | None]  # an operation's name, its probability and its level
POLICY = AutoAugment(AutoAugmentPolicy.CIFAR10).policies  # 25 sub-policies of two steps
SIGNED = {  # the operations that go either way, by a coin toss
    "ShearY",
    "TranslateX",
    "TranslateY",
    "Rotate",
    "Brightness",
    "Color",
    "Contrast",
    "Sharpness",
}
GREY = 128  # fills what a shear, shift or rotation uncovers, as in ANNE's code
WHITE = 255
PIXEL_BITS = 8

# Levels run from 0 to MAX_LEVEL. These are torchvision's magnitudes at the top one.
MAX_LEVEL = 9
MAX_SHEAR = 0.3  # a slope
MAX_SHIFT = 150 / 331  # of the side
MAX_DEGREES = 30
MAX_ENHANCEMENT = 0.9  # added to a factor of 1
MAX_BITS_DROPPED = 4


def weak(x: Tensor) -> Tensor:
    """Crop and flip images, or drop a few features."""
    if x.ndim == 4:
        return crop_and_flip(x)
    return dropout(x, WEAK_DROPOUT)


def strong(x: Tensor) -> Tensor:
    """Crop, flip and AutoAugment images, or drop more features."""
    if x.ndim == 4:
        return auto_augment(crop_and_flip(x))
    return dropout(x, STRONG_DROPOUT)


# ---- Serving a data set in those views

# How many input values are handled at once.
STATISTICS_SAMPLE = 2**25  # plenty for a mean, where a float copy of all images may not fit
GPU_VIEW_BLOCK = 2**26
CPU_IMAGE_BLOCK = 2**24  # many images, to spread the cost of grouping them by operation
CPU_FEATURE_BLOCK = 2**19  # few features, to stay in the cache
GPU_PASS_BLOCK = 2**22
CPU_PASS_BLOCK = 2**18
_SMALLEST_PASS_BATCH = 8  # items, however large each is


def statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and deviation of each feature or colour channel.

    A constant feature gets an infinite deviation, so that no later value of it has any effect.
    """
    if x.ndim == 4:
        stride = math.ceil(x.numel() / STATISTICS_SAMPLE)
        sample = x[::stride].float()
        deviation, mean = torch.std_mean(sample, (0, 2, 3), keepdim=True)  # (1, 3, 1, 1)
    else:
        deviation, mean = torch.std_mean(x, 0, keepdim=True)  # (1, D)
    varies = deviation > 1e-7 * mean.abs()  # by more than float32's rounding
    return mean, deviation.where(varies, 1.0 if x.ndim == 4 else math.inf)


class Inputs:
    """A data set's inputs, served by index: plain, or in the views that the objectives take.

    They live on the device, images as uint8, unless they would fill half of its free memory.
    """

    def __init__(self, x: Tensor, mean: Tensor, deviation: Tensor, device: torch.device) -> None:
        self.device = device
        self.mean = mean.to(device)
        self.deviation = deviation.to(device)
        self.share_served = 0.0  # of the batches that were last asked for

        is_image = x.ndim == 4
        self.x = x if is_image else (x - mean) / deviation
        self.block = CPU_IMAGE_BLOCK if is_image else CPU_FEATURE_BLOCK
        if device.type == "cuda":
            self.block = GPU_VIEW_BLOCK
            free_bytes, _ = torch.cuda.mem_get_info(device)
            self.x = self.x.to(device if x.nbytes < free_bytes / 2 else "cpu")

    def __len__(self) -> int:
        return len(self.x)

    def plain(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        return self._serve(batches, lambda x: x)

    def in_order(self, rows: Tensor | None = None) -> Iterator[Tensor]:
        """All items or `rows`, unaugmented, in batches that suit a pass without gradients."""
        block = GPU_PASS_BLOCK if self.device.type == "cuda" else CPU_PASS_BLOCK
        batch_size = max(_SMALLEST_PASS_BATCH, block // self.x[0].numel())
        if rows is None:
            rows = torch.arange(len(self))
        return self.plain(rows.to(self.x.device).split(batch_size))

    def weak(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        return self._serve(batches, weak)

    def strong(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        return self._serve(batches, strong)

    def _serve(
        self, batches: Sequence[Tensor], view: Callable[[Tensor], Tensor]
    ) -> Iterator[Tensor]:
        """Augment a block of batches at once, then hand them out one by one."""
        values_per_batch = len(batches[0]) * self.x[0].numel()
        together = max(1, self.block // values_per_batch)
        for start in range(0, len(batches), together):
            group = list(batches[start : start + together])
            rows = torch.cat(group).to(self.x.device)
            block = view(self.x.index_select(0, rows).to(self.device))
            sizes = [len(index) for index in group]
            for served, x in enumerate(block.split(sizes), start + 1):
                self.share_served = served / len(batches)
                yield self._standardise(x) if x.ndim == 4 else x

    def _standardise(self, images: Tensor) -> Tensor:
        x = images.float().sub_(self.mean).div_(self.deviation)
        return x.contiguous(memory_format=torch.channels_last)


# ---- Features


def dropout(x: Tensor, rate: float) -> Tensor:
    """Dropout, with `rate` rounded to 256ths: a value is dropped if its random byte is low."""
    cut = round(BYTE_VALUES * rate)
    lots = random_bytes(x.numel(), x.device).view(x.shape).to(x.dtype)
    keep = lots.sub_(cut - 1).clamp_(0, 1)  # lots >= cut, as ones and zeros, in place
    return keep.mul_(x).mul_(BYTE_VALUES / (BYTE_VALUES - cut))


def random_bytes(count: int, device: torch.device) -> Tensor:
    """Uniform uint8 values, (count,). On a CPU the draws are the cost, so each yields eight."""
    draws = torch.empty(math.ceil(count / BYTES_PER_DRAW), dtype=torch.int64, device=device)
    draws.random_(torch.iinfo(torch.int64).min, None)  # the default range leaves the top bit at 0
    return draws.view(torch.uint8)[:count]


# ---- Images


def crop_and_flip(images: Tensor) -> Tensor:
    """Mirror half of the images, pad with black by an eighth of the side, and crop at random."""
    count, _, height, width = images.shape
    pad = max(1, min(height, width) // SIDE_PER_PADDING)
    offsets = 2 * pad + 1
    flip = torch.rand(count, 1, 1, 1, device=images.device) < FLIP_PROBABILITY
    top, left = torch.randint(offsets, (2, count), device=images.device)  # each (N,)

    mirrored = torch.where(flip, images.flip(3), images)
    padded = F.pad(mirrored, (pad, pad, pad, pad))
    # Every possible crop, without a copy: (N, 3, offsets, offsets, H, W).
    crops = padded.unfold(2, height, 1).unfold(3, width, 1)
    each = torch.arange(count, device=images.device)
    return crops[each, :, top, left]


def auto_augment(images: Tensor) -> Tensor:
    """AutoAugment's CIFAR policy (Cubuk et al. 2019): each image draws a sub-policy of two steps.

    Images that drew the same operation are changed together, and the draws stay on the host. So
    the cost beyond the pixels is about 70 calls: pass thousands of images at once.
    """
    images = images.clone()
    chosen = torch.randint(len(POLICY), (len(images),))  # (N,), each image's sub-policy
    for steps in zip(*POLICY, strict=True):  # every sub-policy's first step, then its second
        for name, level, rows in draw_groups(steps, chosen, images.device):
            changed = operate(images.index_select(0, rows), name, level)
            images.index_copy_(0, rows, changed)
    return images


def draw_groups(
    steps: Sequence[Step], chosen: Tensor, device: torch.device
) -> Iterator[tuple[str, int, Tensor]]:
    """Draw whether image i takes `steps[chosen[i]]`, and which way. Yields (name, level, rows)."""
    step_operations = [(name, level or 0) for name, _, level in steps]
    operations = list(dict.fromkeys(step_operations))  # several sub-policies may share one
    # Each of these is (N,).
    operation = torch.tensor([operations.index(one) for one in step_operations])[chosen]
    probability = torch.tensor([chance for _, chance, _ in steps])[chosen]
    is_signed = torch.tensor([name in SIGNED for name, _, _ in steps])[chosen]
    is_applied = torch.rand(len(chosen)) < probability
    is_negated = is_signed & torch.randint(2, (len(chosen),)).bool()

    # An operation has two groups, side by side: one at its level, and one at minus its level.
    groups = [(name, sign * level) for name, level in operations for sign in (1, -1)]
    applied = is_applied.nonzero()[:, 0]
    group = (2 * operation + is_negated.long())[applied]
    sizes = group.bincount(minlength=len(groups)).tolist()
    sorted_rows = applied[group.argsort(stable=True)].to(device)  # one transfer for all groups
    for (name, level), rows in zip(groups, sorted_rows.split(sizes), strict=True):
        if len(rows):
            yield name, level, rows


def operate(images: Tensor, name: str, level: int) -> Tensor:
    """One operation of the policy, at torchvision's magnitude for a level from -9 to 9."""
    height, width = images.shape[2:]
    amount = level / MAX_LEVEL
    factor = 1 + MAX_ENHANCEMENT * amount
    match name:
        case "ShearY":
            return shear(images, MAX_SHEAR * amount)
        case "TranslateX":
            return shift(images, int(MAX_SHIFT * width * amount), dim=3)
        case "TranslateY":
            return shift(images, int(MAX_SHIFT * height * amount), dim=2)
        case "Rotate":
            return TF.rotate(images, MAX_DEGREES * amount, fill=[GREY])
        case "Brightness":
            return TF.adjust_brightness(images, factor)
        case "Color":
            return TF.adjust_saturation(images, factor)
        case "Contrast":
            return TF.adjust_contrast(images, factor)
        case "Sharpness":
            return TF.adjust_sharpness(images, factor)
        case "Posterize":
            return TF.posterize(images, PIXEL_BITS - round(MAX_BITS_DROPPED * amount))
        case "Solarize":
            threshold = math.ceil(WHITE * (MAX_LEVEL - level) / MAX_LEVEL)
            return TF.solarize(images, threshold)
        case "AutoContrast":
            return TF.autocontrast(images)
        case "Equalize":
            return TF.equalize(images)
        case "Invert":
            return TF.invert(images)
    raise ValueError(f"{name!r} is not an operation of the CIFAR policy")


def shear(images: Tensor, slope: float) -> Tensor:
    """Shear the images vertically about their top left corner, and fill the gap with grey."""
    degrees = math.degrees(math.atan(slope))
    return TF.affine(
        images, angle=0, translate=[0, 0], scale=1, shear=[0, degrees], center=[0, 0], fill=[GREY]
    )


def shift(images: Tensor, pixels: int, dim: int) -> Tensor:
    """Move the images down (dim 2) or right (dim 3), and fill the gap with grey."""
    moved = images.roll(pixels, dim)
    gap_start = 0 if pixels >= 0 else pixels  # a negative start counts from the far edge
    moved.narrow(dim, gap_start, abs(pixels)).fill_(GREY)
    return moved
