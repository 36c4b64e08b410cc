"""What every method shares: inputs on the device, the optimiser and its schedule, one epoch, a full pass."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import augment
from losses import Steps
from models import Network
from selection import Split


def choose_device(name: str | None) -> torch.device:
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    present = ["cpu", *["cuda"] * torch.cuda.is_available(), *(f"cuda:{i}" for i in range(torch.cuda.device_count()))]
    if name not in present:
        raise ValueError(f"--device {name} is not available here; choose from {', '.join(present)}")
    return torch.device(name)


def statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and deviation of each feature or colour channel. A constant one gets deviation 1."""
    if x.ndim == 4:  # an even sample of at most 2^25 values is plenty, and a float copy of all may not fit
        deviation, mean = torch.std_mean(x[:: math.ceil(x.numel() / 2**25)].float(), (0, 2, 3), keepdim=True)
    else:
        deviation, mean = torch.std_mean(x, 0, keepdim=True)
    return mean, deviation.where(deviation > 1e-7 * mean.abs(), 1.0)


class Inputs:
    """A data set's inputs, served by index: plain, or in the views that the objectives take.

    They live on the device, images as uint8, unless they would fill half of its free memory.
    """

    def __init__(self, x: Tensor, mean: Tensor, deviation: Tensor, device: torch.device) -> None:
        self.device, self.mean, self.deviation = device, mean.to(device), deviation.to(device)
        fits = device.type == "cpu" or x.nbytes < torch.cuda.mem_get_info(device)[0] / 2
        self.x = (x if x.ndim == 4 else (x - mean) / deviation).to(device if fits else "cpu")
        # Values augmented at once: many images, to spread the cost of grouping; few features, to stay in the cache.
        self.block = 2**26 if device.type == "cuda" else 2**24 if x.ndim == 4 else 2**19

    def __len__(self) -> int:
        return len(self.x)

    def plain(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        return self._serve(batches, lambda x: x)

    def weak(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        return self._serve(batches, augment.weak)

    def strong(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        return self._serve(batches, augment.strong)

    def _serve(self, batches: Sequence[Tensor], view: Callable[[Tensor], Tensor]) -> Iterator[Tensor]:
        together = max(1, self.block // (len(batches[0]) * self.x[0].numel()))
        for start in range(0, len(batches), together):
            group = list(batches[start : start + together])
            block = view(self.x.index_select(0, torch.cat(group).to(self.x.device)).to(self.device))
            for x in block.split([len(index) for index in group]):
                if x.ndim == 4:
                    x = x.float().sub_(self.mean).div_(self.deviation).contiguous(memory_format=torch.channels_last)
                yield x


class Scores(NamedTuple):
    features: Tensor
    probs: Tensor


def place(net: Network, device: torch.device) -> Network:
    """Move a network to its device, channels last, in eval mode; on CUDA its backbone runs in bfloat16."""
    net.autocast = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return net.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]


@torch.no_grad()
def full_pass(net: nn.Module, inputs: Inputs) -> Scores:
    """A network's features and probabilities for every item, in eval mode and without augmentation."""
    net.eval()
    size = max(8, (2**22 if inputs.device.type == "cuda" else 2**18) // inputs.x[0].numel())
    outputs = [net(x) for x in inputs.plain(torch.arange(len(inputs), device=inputs.x.device).split(size))]
    features, logits = map(torch.cat, zip(*outputs, strict=True))
    return Scores(features, logits.softmax(1))


def predict(nets: Sequence[nn.Module], inputs: Inputs) -> Tensor:
    """The mean of the networks' probabilities, N x C, on the CPU."""
    return torch.stack([full_pass(net, inputs).probs for net in nets]).mean(0).cpu()


@dataclass(frozen=True)
class Recipe:
    optimizer: str  # sgd, adam or adamw
    lr: float
    epochs: int
    batch_size: int
    warmup: int = 0
    lr_floor: float = 1 / 50  # where the cosine ends, as a share of lr
    annotator_lr: float | None = None  # if set, the objective's parameters take this rate and no weight decay


class Learner:
    """A network with its objective and optimiser. Outside `fit` it is in eval mode, ready to teach."""

    def __init__(self, net: Network, objective: nn.Module, inputs: Inputs, recipe: Recipe) -> None:
        self.net, self.objective = place(net, inputs.device), objective.to(inputs.device)
        self.inputs, self.recipe, self._scores = inputs, recipe, list[Scores]()
        extra = {} if recipe.annotator_lr is None else {"lr": recipe.annotator_lr, "weight_decay": 0.0}
        groups: list[dict] = [{"params": list(net.parameters())}, {"params": list(objective.parameters()), **extra}]
        self.optimizer: torch.optim.Optimizer
        if recipe.optimizer == "sgd":
            self.optimizer = torch.optim.SGD(groups, recipe.lr, momentum=0.9, weight_decay=5e-4, fused=True)
        else:
            decay = 1e-2 if recipe.optimizer == "adamw" else 0.0
            self.optimizer = torch.optim.AdamW(groups, recipe.lr, weight_decay=decay, fused=True)
        self.peaks = [group["lr"] for group in self.optimizer.param_groups]

    def scores(self) -> Scores:
        """The full pass over the training items, reused until this network next learns."""
        self._scores = self._scores or [full_pass(self.net, self.inputs)]
        return self._scores[0]

    def fit(self, steps: Steps, epoch: int) -> dict[str, float]:
        """Take an optimiser step on the sum of each step's terms. Returns each term's mean over the epoch."""
        floor, cosine = self.recipe.lr_floor, (1 + math.cos(math.pi * epoch / self.recipe.epochs)) / 2
        for group, peak in zip(self.optimizer.param_groups, self.peaks, strict=True):
            group["lr"] = peak * (floor + (1 - floor) * cosine)
        self._scores, history = [], []
        self.net.train()
        for terms in steps:
            values = torch.stack(list(terms.values()))
            values.sum().backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            history.append(values.detach())  # read once per epoch: reading a value makes the host wait for the device
        self.net.eval()
        means = torch.stack(history).mean(0)
        if not torch.stack([t.isfinite().all() for t in (means, *self.net.state_dict().values())]).all():
            raise FloatingPointError(f"the loss or the weights stopped being finite in epoch {epoch + 1}")
        return dict(zip(terms, means.tolist(), strict=True))

    def state_dict(self) -> dict[str, Any]:
        return {part: getattr(self, part).state_dict() for part in ("net", "objective", "optimizer")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._scores = []
        for part, values in state.items():
            getattr(self, part).load_state_dict(values)


class Lesson(NamedTuple):
    """What one network did in one epoch. Only teaching fills the fields after `terms`."""

    student: int
    terms: dict[str, float]
    teacher: int | None = None
    split: Split | None = None
    labels: Tensor | None = None  # the student's labels before the split
    probs: Tensor | None = None  # the teacher's probabilities
