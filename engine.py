"""What every method shares: the optimiser, one epoch, and a full pass."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import augment
import hardware
from augment import Inputs as Inputs  # these two are released under this module's name too
from augment import statistics as statistics
from hardware import choose_device as choose_device  # released under this module's name
from losses import Steps
from models import Network
from selection import Split

SGD_MOMENTUM = 0.9  # as in all three base learners' code
SGD_WEIGHT_DECAY = 5e-4
ADAMW_WEIGHT_DECAY = 1e-2  # torch's default
LR_FLOOR = 1 / 50  # where the cosine ends, as a share of the first rate; from ANNE's code


# ---- A network's verdict on every item


class Scores(NamedTuple):
    features: Tensor  # (N, width)
    probs: Tensor  # (N, C)


def place(net: Network, device: torch.device, precision: str = "auto") -> Network:
    """Move a network to its device, channels last, in eval mode, and set its precision."""
    precision = hardware.choose_precision(precision, device)
    net.autocast = precision != "float32"
    if net.autocast:
        net.autocast_type = hardware.PRECISIONS[precision]
    net.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return net.eval()


@torch.no_grad()
def full_pass(net: nn.Module, inputs: Inputs, rows: Tensor | None = None) -> Scores:
    """A network's features and probabilities for all items or `rows`: eval mode, unaugmented."""
    net.eval()
    outputs = [net(x) for x in inputs.in_order(rows)]
    features = torch.cat([features for features, _ in outputs])
    logits = torch.cat([logits for _, logits in outputs])
    return Scores(features, logits.softmax(1))


def predict(nets: Sequence[nn.Module], inputs: Inputs) -> Tensor:
    """The mean of the networks' probabilities, N x C, on the CPU."""
    probs = [full_pass(net, inputs).probs for net in nets]
    total = sum(probs[1:], probs[0])  # torch's own sum would round a row by its place
    return (total / len(nets)).cpu()


# ---- Learning


@dataclass(frozen=True)
class Recipe:
    optimizer: str  # sgd, adam or adamw
    lr: float
    epochs: int
    batch_size: int
    warmup: int = 0
    lr_floor: float = LR_FLOOR
    annotator_lr: float | None = None  # if set, the objective's own rate, without weight decay
    precision: str = "auto"
    compile: bool = False


def make_optimizer(net: nn.Module, objective: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    net_group: dict[str, Any] = {"params": list(net.parameters())}
    objective_group: dict[str, Any] = {"params": list(objective.parameters())}
    if recipe.annotator_lr is not None:
        objective_group.update(lr=recipe.annotator_lr, weight_decay=0.0)
    groups = [net_group, objective_group]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(
            groups, recipe.lr, momentum=SGD_MOMENTUM, weight_decay=SGD_WEIGHT_DECAY, fused=True
        )
    decay = ADAMW_WEIGHT_DECAY if recipe.optimizer == "adamw" else 0.0
    return torch.optim.AdamW(groups, recipe.lr, weight_decay=decay, fused=True)


class Learner:
    """A network with its objective and optimiser. Outside `fit` it is in eval mode, to teach."""

    def __init__(self, net: Network, objective: nn.Module, inputs: Inputs, recipe: Recipe) -> None:
        self.inputs = inputs
        self.recipe = recipe
        self.net = place(net, inputs.device, recipe.precision)
        self.net.compiled = recipe.compile
        self.objective = objective.to(inputs.device)
        self.optimizer = make_optimizer(net, objective, recipe)
        self.peaks = [group["lr"] for group in self.optimizer.param_groups]
        # Small gradients would round to zero in float16. In other precisions this does nothing.
        is_float16 = net.autocast and net.autocast_type == torch.float16
        self.scaler = torch.amp.GradScaler(inputs.device.type, enabled=is_float16)
        self.on_step: Callable[[float], None] | None = None  # told what share of an epoch is done
        self._scores: Scores | None = None

    def scores(self) -> Scores:
        """The full pass over the training items, reused until this network next learns."""
        if self._scores is None:
            self._scores = full_pass(self.net, self.inputs)
            if not self._scores.probs.sum().isfinite():
                raise FloatingPointError("a network's predictions stopped being finite")
        return self._scores

    def fit(self, steps: Steps, epoch: int) -> dict[str, float]:
        """Take an optimiser step on the sum of each step's terms. Returns each term's mean.

        A detached term has no gradient, and so is only logged.
        """
        self._set_learning_rate(epoch)
        if self.scaler.is_enabled():
            self._start_momentum_at_zero()
        self._scores = None
        # Read after the epoch: reading a value makes the host wait for the device.
        history: dict[str, list[Tensor]] = defaultdict(list)

        self.net.train()
        for terms in steps:
            values = torch.stack(list(terms.values()))
            self.scaler.scale(values.sum()).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self.optimizer.zero_grad()
            for name, value in zip(terms, values.detach().unbind(), strict=True):
                history[name].append(value)
            if self.on_step:
                self.on_step(self.inputs.share_served)
        self.net.eval()

        means = torch.stack([torch.stack(values).mean() for values in history.values()])
        if not all_finite([means, *self.net.state_dict().values()]):
            problem = f"the loss or the weights stopped being finite in epoch {epoch + 1}"
            raise FloatingPointError(problem)
        return dict(zip(history, means.tolist(), strict=True))

    def _set_learning_rate(self, epoch: int) -> None:
        """A cosine from each group's peak down to the recipe's floor."""
        floor = self.recipe.lr_floor
        cosine = (1 + math.cos(math.pi * epoch / self.recipe.epochs)) / 2
        for group, peak in zip(self.optimizer.param_groups, self.peaks, strict=True):
            group["lr"] = peak * (floor + (1 - floor) * cosine)

    def _start_momentum_at_zero(self) -> None:
        """Fused SGD leaves its momentum uninitialised if the scaler skips the first step."""
        if self.recipe.optimizer == "sgd":
            for parameter in [*self.net.parameters(), *self.objective.parameters()]:
                state = self.optimizer.state[parameter]
                state.setdefault("momentum_buffer", torch.zeros_like(parameter))

    def state_dict(self) -> dict[str, Any]:
        return {
            "net": self.net.state_dict(),
            "objective": self.objective.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Load the parts that `state` has."""
        self._scores = None
        if "net" in state:
            self.net.load_state_dict(state["net"])
        if "objective" in state:
            self.objective.load_state_dict(state["objective"])
        if "optimizer" in state:
            self.optimizer.load_state_dict(state["optimizer"])
        if state.get("scaler"):  # empty unless it was saved in float16
            self.scaler.load_state_dict(state["scaler"])


def all_finite(tensors: Sequence[Tensor]) -> bool:
    verdicts = [tensor.isfinite().all() for tensor in tensors]
    return bool(torch.stack(verdicts).all())


class Lesson(NamedTuple):
    """What one network did in one epoch. Only teaching fills the fields after `terms`."""

    student: int
    terms: dict[str, float]
    teacher: int | None = None
    split: Split | None = None
    labels: Tensor | None = None  # the student's labels before the split
    probs: Tensor | None = None  # the teacher's probabilities


# epoch -> (N, M), a column of labels for each network. In the paper these are M annotators' own.
# A crowd, of many people with few answers each, shares the networks: see `selection.deal`.
Labels = Callable[[int], Tensor]
# The epochs to train -> after each one, what every network did in it
Loop = Callable[[range], Iterator[list[Lesson]]]


# ---- Kept for programs written against a release. To tune one, set it in `augment`.

STATISTICS_SAMPLE = augment.STATISTICS_SAMPLE
GPU_VIEW_BLOCK = augment.GPU_VIEW_BLOCK
CPU_IMAGE_BLOCK = augment.CPU_IMAGE_BLOCK
CPU_FEATURE_BLOCK = augment.CPU_FEATURE_BLOCK
GPU_PASS_BLOCK = augment.GPU_PASS_BLOCK
CPU_PASS_BLOCK = augment.CPU_PASS_BLOCK
