"""RETINA (Ai, Nguyen, Hilton and Carneiro, WACV 2026): learn from several annotators' labels.

    python train.py                                                              # the digits
    python train.py --dataset cifar100 --noise idn50 --annotators 3 --base anne  # needs a GPU

This file and the five that it imports are the whole paper, and run when copied to an empty folder.
There are N items, C classes and M networks, one for each annotator.
"""

from pathlib import Path

# In a clone, the package runs this same loop, with a run folder and for your own data too.
if __name__ == "__main__" and (Path(__file__).parent / "retina" / "commands.py").exists():
    from retina.commands import retina_train

    retina_train()
    raise SystemExit

import argparse
import hashlib
import json
import math
import os
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import Field, dataclass, field, fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, get_args

import torch
from torch import Tensor, nn, optim

if TYPE_CHECKING or not __package__:
    import augment
    import data
    import losses
    import models
    import selection
    from data import InputError
    from models import Network
else:  # as the package imports it
    from . import augment, data, losses, models, selection
    from .data import InputError
    from .models import Network

# ---- Algorithm 1


def algorithm_1(
    settings: "Settings",
    base: "Base",
    learners: Sequence["Learner"],
    labels: Callable[[int], Tensor],
    epochs: range,
    shares: Tensor | None = None,
) -> Iterator[list["Lesson"]]:
    """RETINA, with the paper's line numbers in the comments. Yields a record of each epoch.

    A learner is a network with its objective and optimiser. `build` has made M of them (line 6),
    and they hold the result (line 15). `steps` is lazy: it computes a batch's loss when `fit` asks
    for it. The paper's `labels` are the same in every epoch, but a large crowd's take turns.
    `shares` (C,) is ours, for classes that are not equally common.
    """
    sample_pairs = selection.SAMPLERS[settings.selection]
    weak = learners[0].inputs.weak  # two ways to augment the inputs, which all learners share
    strong = learners[0].inputs.strong

    def all_probs() -> list[Tensor]:  # for a sampler that asks
        return [learner.scores().probs for learner in learners]

    for epoch in epochs:
        z = labels(epoch)  # (N, M): a column for each annotator
        lessons = []

        if epoch < settings.warmup:  # 7: warm up each network on its own annotator's labels
            for m, learner in enumerate(learners):
                steps = losses.supervised(learner.net, z[:, m], weak, settings.batch_size)
                lessons.append(Lesson(m, learner.fit(steps, epoch)))

        else:  # 8: every later epoch
            # 9 to 11: each network is the student m once, and another is drawn as its teacher n
            for m, n in sample_pairs(z, all_probs):
                student = learners[m]
                teacher = learners[n]

                # 12: the teacher splits the student's labels into clean and noisy
                pairing = Pairing(teacher, student, z[:, m], m, epoch, learners, shares)
                split = base.split(settings, pairing)
                # 13: the loss, batch by batch: losses.DivideMix, losses.ProMix or losses.ANNE
                taught = epoch - settings.warmup
                steps = student.objective(student.net, teacher.net, split, weak, strong, taught)
                # 14: SGD on the student alone
                terms = student.fit(steps, epoch)

                lessons.append(Lesson(m, terms, n, split, z[:, m], teacher.scores().probs))
        yield lessons


def build(
    settings: "Settings",
    inputs: augment.Inputs,
    classes: int,
    count: int,
    shares: Tensor | None = None,
) -> list["Learner"]:
    """Line 6: `count` new networks, each with the base learner's objective and an optimiser."""
    base = BASES[settings.base]
    torch.backends.cudnn.benchmark = base.steady_batches
    nets = [new_network(settings.backbone, classes, inputs.x.shape[1]) for _ in range(count)]
    learner = partial(Learner, inputs=inputs, settings=settings, lr_floor=base.lr_floor)
    return [learner(net, base.objective(settings, net, shares)) for net in nets]


def new_network(backbone: str, classes: int, input_size: int) -> Network:
    """A frozen backbone, such as dinov2, has run already. Its features go to the mlp."""
    return Network(backbone if backbone in models.BACKBONES else "mlp", classes, input_size)


class Pairing(NamedTuple):
    """What a split may look at."""

    teacher: "Learner"
    student: "Learner"
    labels: Tensor  # (N,): the student's
    student_number: int
    epoch: int
    learners: Sequence["Learner"]  # all M of them
    shares: Tensor | None  # (C,): the classes' shares, or None for even ones


class Lesson(NamedTuple):
    """What one network did in one epoch. Only teaching fills the fields after `terms`."""

    student: int
    terms: dict[str, float]
    teacher: int | None = None
    split: selection.Split | None = None
    labels: Tensor | None = None  # the student's labels before the split
    probs: Tensor | None = None  # the teacher's probabilities


# ---- A learner and its optimiser

SGD_MOMENTUM = 0.9  # as in all three base learners' code
SGD_WEIGHT_DECAY = 5e-4
ADAMW_WEIGHT_DECAY = 1e-2  # torch's default
LR_FLOOR = 1 / 50  # where the cosine ends, as a share of the first rate; from ANNE's code


class Scores(NamedTuple):
    features: Tensor  # (N, width)
    probs: Tensor  # (N, C)


class Learner:
    """A network with its objective and optimiser. Outside `fit` it is in eval mode, to teach."""

    def __init__(
        self,
        net: Network,
        objective: nn.Module,
        inputs: augment.Inputs,
        settings: "Settings",
        lr_floor: float = LR_FLOOR,
    ) -> None:
        self.inputs = inputs
        self.settings = settings
        self.lr_floor = lr_floor
        self.net = models.place(net, inputs.device, settings.precision)
        self.net.compiled = settings.compile
        self.net.fixed_sizes = (settings.batch_size, losses.VIEWS * settings.batch_size)
        self.objective = objective.to(inputs.device)
        self.optimizer = make_optimizer(net, objective, settings)
        self.peaks = [settings.lr] * 2  # the first rates of the network and of the objective
        # Small gradients would round to zero in float16. In other precisions this does nothing.
        is_float16 = net.autocast and net.autocast_type == torch.float16
        self.scaler = torch.amp.GradScaler(inputs.device.type, enabled=is_float16)
        has_graphs = settings.graphs and inputs.device.type == "cuda" and not is_float16
        self.graphs = models.Graphs() if has_graphs else None
        self.rates = [torch.zeros((), device=inputs.device) for _ in self.peaks]  # for a graph
        self.on_step: Callable[[float], None] | None = None  # told what share of an epoch is done
        self._scores: Scores | None = None

    def scores(self) -> Scores:
        """The full pass over the training items, reused until this network next learns."""
        if self._scores is None:
            self._scores = full_pass(self.net, self.inputs)
            if not self._scores.probs.sum().isfinite():
                raise FloatingPointError("a network's predictions stopped being finite")
        return self._scores

    def fit(self, steps: losses.Steps, epoch: int) -> dict[str, float]:
        """Line 14: an optimiser step on the sum of each step's terms. Returns each term's mean."""
        cosine = (1 + math.cos(math.pi * epoch / self.settings.epochs)) / 2
        for group, peak in zip(self.optimizer.param_groups, self.peaks, strict=True):
            group["lr"] = peak * (self.lr_floor + (1 - self.lr_floor) * cosine)
        if self.scaler.is_enabled() and self.settings.optimizer == "sgd":
            # Fused SGD leaves its momentum uninitialised if the scaler skips the first step.
            for weight in [*self.net.parameters(), *self.objective.parameters()]:
                self.optimizer.state[weight].setdefault("momentum_buffer", torch.zeros_like(weight))
        self._scores = None
        # Read after the epoch: reading a value makes the host wait for the device.
        history: dict[str, list[Tensor]] = defaultdict(list)

        self.net.train()
        for terms in self.take(steps):
            for name, value in terms.items():
                history[name].append(value)
            if self.on_step:
                self.on_step(self.inputs.share_served)
        self.net.eval()

        means = torch.stack([torch.stack(values).mean() for values in history.values()])
        if not all_finite([means, *self.net.state_dict().values()]):
            problem = f"the loss or the weights stopped being finite in epoch {epoch + 1}"
            raise FloatingPointError(problem)
        return dict(zip(history, means.tolist(), strict=True))

    def take(self, steps: losses.Steps) -> losses.Steps:
        """Descend on each step's terms: plainly, or as a CUDA graph if the steps are an `Epoch`."""
        learn = partial(descend, self.optimizer, self.scaler)
        if not (self.graphs and isinstance(steps, losses.Epoch)):
            return map(learn, steps)
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate.fill_(group["lr"])  # a graph would freeze a Python number
            group["capturable"] = True
        loss = steps.loss

        def step(*batch: Tensor) -> losses.Terms:
            return learn(loss(*batch))

        return map(partial(self.graphs.run, step), steps.batches)

    def parts(self) -> dict[str, Any]:
        """What a checkpoint holds: each attribute that has a `state_dict`, a fork's own too."""
        return {name: part for name, part in vars(self).items() if hasattr(part, "state_dict")}


def descend(
    optimizer: optim.Optimizer, scaler: torch.amp.GradScaler, terms: losses.Terms
) -> losses.Terms:
    """One step on the sum of the terms, which it returns detached."""
    values = torch.stack(list(terms.values()))
    try:
        scaler.scale(values.sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    finally:  # a capture that fails must leave no gradients behind
        optimizer.zero_grad()
    return dict(zip(terms, values.detach().unbind(), strict=True))


def make_optimizer(net: nn.Module, objective: nn.Module, settings: "Settings") -> optim.Optimizer:
    groups = [{"params": list(net.parameters())}, {"params": list(objective.parameters())}]
    if settings.optimizer == "sgd":
        decay = SGD_WEIGHT_DECAY
        return optim.SGD(groups, settings.lr, SGD_MOMENTUM, weight_decay=decay, fused=True)
    decay = ADAMW_WEIGHT_DECAY if settings.optimizer == "adamw" else 0.0
    # AdamW warns of each kind of step that might be captured and is not. Fused, it loses nothing.
    warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
    return optim.AdamW(groups, settings.lr, weight_decay=decay, fused=True)


def all_finite(tensors: Sequence[Tensor]) -> bool:
    return bool(torch.stack([tensor.isfinite().all() for tensor in tensors]).all())


@torch.no_grad()
def full_pass(net: nn.Module, inputs: augment.Inputs, rows: Tensor | None = None) -> Scores:
    """A network's features and probabilities for all items or `rows`: eval mode, unaugmented."""
    net.eval()
    outputs = [losses.outputs(net, x) for x in inputs.in_order(rows)]
    features = torch.cat([features for features, _ in outputs])
    logits = torch.cat([logits for _, logits in outputs])
    return Scores(features, logits.softmax(1))


def predict(nets: Sequence[nn.Module], inputs: augment.Inputs) -> Tensor:
    """The mean of the networks' probabilities, (N, C), on the CPU."""
    probs = [full_pass(net, inputs).probs for net in nets]
    total = sum(probs[1:], probs[0])  # torch's own sum would round a row by its place
    return (total / len(nets)).cpu()


def snapshot(learners: Sequence[Learner]) -> dict[str, Any]:
    """All that the next epoch depends on: the learners' parts, and the random generators."""
    states = [{name: part.state_dict() for name, part in one.parts().items()} for one in learners]
    random = {"cpu": torch.get_rng_state()}
    if learners[0].inputs.device.type == "cuda":
        random["cuda"] = torch.cuda.get_rng_state(learners[0].inputs.device)
    return {"learners": states, "random": random}


def restore(learners: Sequence[Learner], saved: dict[str, Any]) -> None:
    """Put new learners, and the random generators, where a `snapshot` left them."""
    for learner, state in zip(learners, saved["learners"], strict=True):
        for name in learner.parts().keys() ^ state.keys():
            remedy = "make it in Learner.__init__, and start a new run"
            raise InputError(f"a new learner or the checkpoint is without {name}; {remedy}")
        for name, part in learner.parts().items():
            if state[name]:  # a scaler's is empty, unless it was saved in float16
                part.load_state_dict(state[name])
    torch.set_rng_state(saved["random"]["cpu"])
    if learners[0].inputs.device.type == "cuda" and "cuda" in saved["random"]:
        torch.cuda.set_rng_state(saved["random"]["cuda"], learners[0].inputs.device)


# ---- The settings

PRESET: Any = None  # the data set, the backbone or the base learner gives it a value
MAX_SEED = 2**32
MAX_K_MIN = selection.MOST_NEIGHBOURS // 2  # the least sure items ask twice as many


def _flag(default: Any, text: str, **limits: Any) -> Any:
    """A setting with its line of --help. It may have a `low` and a `high` end, or `choices`."""
    return field(default=default, metadata={"text": text} | limits)


def _choice(default: Any, text: str, choices: Callable[[], Any]) -> Any:
    """`choices` is called when it is needed, so it finds what a fork has added to a table."""
    return _flag(default, text, choices=choices)


def devices() -> list[str]:
    return ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


@dataclass(frozen=True)
class Settings:
    """Each line is a flag, here and in the package."""

    # The data
    dataset: str = _choice("digits", "the items", lambda: LOADERS)
    data_dir: Path = _flag(Path("datasets"), "where the named data sets live")
    noise: str | None = _flag(PRESET, f"synthetic noise ({', '.join(data.NOISES)}), e.g. idn50")
    labels: list[Path] | None = _flag(None, "answers from .json, .npy or .pt files", several=True)
    annotators: int | None = _flag(
        None, "the number of annotators (default 3 with --noise)", low=1, high=data.MAX_ANNOTATORS
    )
    limit: int | None = _flag(None, "use only this many training items, and test items", low=2)
    image_size: int = _flag(PRESET, "image side in pixels", low=16, high=data.MAX_IMAGE_SIZE)
    framing: str = _choice(PRESET, "how images become square", lambda: ["crop", "squeeze"])
    variant: str = _choice("worst", "which of dopanim's answers to keep", lambda: ["worst", "rand"])
    variant_seed: int = _flag(0, "the seed for that choice of answers", low=0, high=MAX_SEED)

    # The method
    base: str = _choice("anne", "RETINA's base learner", lambda: BASES)
    selection: str = _choice("random", "how teachers are drawn", lambda: selection.SAMPLERS)
    models: int | None = _flag(PRESET, "how many networks the annotators share", low=2, high=64)

    # The base learners
    lambda_u: float = _flag(PRESET, "the weight of the loss on the noisy set", low=0)
    rho: float = _flag(PRESET, "ProMix: share of labels selected by small loss", low=1e-6, high=1)
    tau: float = _flag(PRESET, "ProMix: confidence that selects or guesses a label", low=0, high=1)
    anne_rule: str = _choice(PRESET, "ANNE: its rule, or ours", lambda: ["published", "teacher"])
    gamma_r: float = _flag(
        PRESET, "ANNE: confidence above which an item is relabelled", low=0, high=1
    )
    gamma_e: float = _flag(PRESET, "ANNE: threshold of the eigenvector selection", low=0, high=1)
    k_min: int = _flag(PRESET, "ANNE: least number of nearest neighbours", low=1, high=MAX_K_MIN)

    # Training
    backbone: str = _choice(PRESET, "the network", lambda: [*models.BACKBONES, "dinov2"])
    epochs: int = _flag(PRESET, "epochs in all, the warm-up included", low=1)
    warmup: int = _flag(PRESET, "warm-up epochs, which use plain cross-entropy", low=0)
    batch_size: int = _flag(PRESET, "items per step", low=2)
    optimizer: str = _choice(PRESET, "the optimiser", lambda: ["sgd", "adam", "adamw"])
    lr: float = _flag(PRESET, "initial learning rate", low=1e-12)
    seed: int = _flag(0, "the seed for the noise and for training", low=0, high=MAX_SEED)
    device: str | None = _choice(None, "by default the last of", devices)
    precision: str = _choice("auto", "the number format", lambda: ["auto", *models.PRECISIONS])
    compile: bool = _flag(False, "compile the backbone")
    graphs: bool = _flag(True, "on a GPU, replay each step as a CUDA graph (default)")
    resume: bool = _flag(False, "continue this run, or start it if it has no checkpoint")


S = TypeVar("S", bound=Settings)


def add_flag(parser: Any, setting: Field, **how: Any) -> None:
    """Only a flag that is typed reaches the parser's result. `how` is for argparse."""
    text = setting.metadata["text"].replace("%", "%%")  # which argparse would take for a format
    if "choices" in setting.metadata:
        text += f": {', '.join(setting.metadata['choices']())}"
    kind, *_ = get_args(setting.type) or [setting.type]  # without any `| None`
    if "several" in setting.metadata:
        how = {"type": get_args(kind)[0], "nargs": "+", "action": "extend"}
    if kind is bool:
        how = {"action": argparse.BooleanOptionalAction}
    else:
        how = {"type": kind, "metavar": "X"} | how
        text += "" if setting.default is None else f" (default {setting.default})"
    parser.add_argument(flag_of(setting.name), help=text, default=argparse.SUPPRESS, **how)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def check(setting: Field, value: Any) -> None:
    """Refuse a value that is outside the setting's range, or not among its choices."""
    flag = flag_of(setting.name)
    low = setting.metadata.get("low", -math.inf)
    high = setting.metadata.get("high", 1e9)
    if isinstance(value, int | float) and not low <= value <= high:
        raise InputError(f"{flag}: {value} is out of range; give {low:g} to {high:g}")
    if "choices" in setting.metadata and value not in setting.metadata["choices"]():
        remedy = f"choose from {', '.join(setting.metadata['choices']())}"
        raise InputError(f"{flag}: invalid choice {value!r}; {remedy}")


def filled(settings: S, **values: Any) -> S:
    """A copy, with these values for the settings that are still unset."""
    unset = [name for name in values if getattr(settings, name) is None]
    return replace(settings, **{name: values[name] for name in unset})


# ---- Data sets and schedules. A data set chooses the backbone, and the backbone the schedule.

LOADERS: dict[str, Callable[[Settings], data.Dataset]] = {
    "digits": lambda settings: data.load_digits(),
    "cifar100": lambda settings: data.load_cifar("cifar100", settings.data_dir),
    "dopanim": lambda settings: data.load_dopanim(
        settings.data_dir / "dopanim", settings.annotators, settings.variant, settings.variant_seed
    ),
    "flickr_ldl": lambda settings: data.load_flickr_ldl(
        settings.data_dir / "flickr_ldl",
        settings.annotators or data.DEFAULT_ANNOTATORS,
        settings.seed,
    ),
    "chaoyang": lambda settings: data.load_chaoyang(settings.data_dir / "chaoyang"),
}
DATASETS: dict[str, dict[str, Any]] = {  # the settings that each one brings
    "digits": {"noise": "idn50"},
    "cifar100": {"backbone": "preact18-signed", "noise": "idn50"},
    "dopanim": {"backbone": "dinov2"},
    "flickr_ldl": {"backbone": "resnet18"},
    "chaoyang": {"backbone": "resnet18"},
}
CROWD_NETWORKS = 3  # ours, where annotators cannot have one each


class Schedule(NamedTuple):
    optimizer: str
    lr: float
    batch_size: int
    warmup: int
    epochs: int  # warm-up included


TABLE_4 = Schedule("sgd", lr=0.02, batch_size=128, warmup=30, epochs=300)  # CIFAR-100
TABLE_4_PROMIX = Schedule("sgd", lr=0.05, batch_size=256, warmup=30, epochs=600)
TABLE_5 = Schedule("adam", lr=0.02, batch_size=64, warmup=1, epochs=50)  # dopanim
TABLE_6 = Schedule("sgd", lr=0.02, batch_size=64, warmup=10, epochs=100)  # Flickr_LDL and Chaoyang
TABLE_6_PROMIX = Schedule("sgd", lr=0.02, batch_size=128, warmup=10, epochs=100)
SCHEDULES = {"preact18-signed": TABLE_4, "preact18": TABLE_4, "resnet18": TABLE_6}

# Ours, for any other backbone. On features the warm-up is too short to memorise the wrong labels,
# and more items get fewer passes and larger batches.
OUR_PIXELS = Schedule("adamw", lr=1e-2, batch_size=64, warmup=10, epochs=40)
OUR_FEATURES = Schedule("adamw", lr=2e-3, batch_size=64, warmup=2, epochs=40)
EPOCHS_TIMES_ROOT_ITEMS = 1500
FEWEST_EPOCHS = 15
MANY_ITEMS = 5000


def learns_from_features(backbone: str) -> bool:
    return backbone not in models.BACKBONES or not models.BACKBONES[backbone].takes_images


def with_answers(settings: S, dataset: data.D) -> tuple[S, data.D]:
    """With the answers that --noise and --annotators ask for."""
    count = settings.annotators
    if settings.noise is not None:
        noises = data.read_noise(settings.noise, count)
        return settings, data.synthesise(dataset, noises, settings.seed)
    if count and settings.dataset in ("dopanim", "flickr_ldl") and not settings.labels:
        # There it counts answers per image. Each gets a network, and teaching takes two.
        return filled(settings, models=max(2, count)), dataset
    return settings, data.first_annotators(dataset, count) if count else dataset


def with_backbone(settings: S, items: data.Items) -> S:
    """With a backbone that suits the items, and with the size and framing of any images."""
    settings = filled(settings, backbone="cnn" if items.is_image else "mlp")
    is_dinov2 = settings.backbone == "dinov2"
    takes_images = is_dinov2 or not learns_from_features(settings.backbone)
    if not items.is_image:
        if takes_images or settings.image_size:
            remedy = "use --backbone mlp, without --image-size"
            raise InputError(f"the data set holds features; {remedy}")
        return filled(settings, framing="squeeze")
    if not takes_images:
        raise InputError("the data set holds images; choose another --backbone")
    size = models.IMAGENET_SIZE if is_dinov2 else models.BACKBONES[settings.backbone].image_size
    size = size or (data.CIFAR_SIZE if items.files else max(items.x.shape[2:]))
    framing = "crop" if is_dinov2 and items.files else "squeeze"  # an array is framed already
    return filled(settings, image_size=size, framing=framing)


def with_schedule(settings: S, items: int, departures: Mapping[Schedule, Schedule]) -> S:
    """With the backbone's usual schedule, or the one that `departures` has in its place."""
    usual = OUR_FEATURES if learns_from_features(settings.backbone) else OUR_PIXELS
    usual = SCHEDULES.get(settings.backbone, usual)
    if (settings.dataset, settings.backbone) == ("dopanim", "dinov2"):
        usual = TABLE_5
    schedule = departures.get(usual, usual)
    if usual is OUR_FEATURES:
        epochs = max(FEWEST_EPOCHS, EPOCHS_TIMES_ROOT_ITEMS / math.sqrt(items))
        batch_size = schedule.batch_size * (2 if items >= MANY_ITEMS else 1)
        schedule = schedule._replace(epochs=round(min(usual.epochs, epochs)), batch_size=batch_size)

    # A run of another length spends the same share of it on warm-up.
    settings = filled(settings, epochs=schedule.epochs)
    warmup = max(1, round(schedule.warmup * settings.epochs / schedule.epochs))
    settings = filled(settings, **schedule._replace(warmup=warmup)._asdict())
    if settings.warmup > settings.epochs:
        problem = f"--warmup {settings.warmup} is more than the {settings.epochs} epochs in all"
        raise InputError(f"{problem}; raise --epochs")
    return settings


def statistics(backbone: str, x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and deviation that standardise the inputs: the backbone's own, or else theirs."""
    own = models.BACKBONES[backbone].normalisation if x.ndim == 4 else None
    if own is None:
        return augment.statistics(x)
    mean, deviation = augment.WHITE * torch.tensor(own).view(2, 1, 3, 1, 1)
    return mean, deviation


# ---- The base learners, as published. Each has a split, an objective and its authors' values.


class Base(NamedTuple):
    split: Callable[[Settings, Pairing], selection.Split]  # line 12
    objective: Callable[[Settings, Network, Tensor | None], losses.Objective]  # line 13
    defaults: Callable[[Settings, int], dict[str, Any]]  # of lambda_u and its flags, for C classes
    flags: tuple[str, ...] = ()  # those that it uses beyond the ones that all bases use
    schedules: Mapping[Schedule, Schedule] = {}  # where it departs from the usual schedule
    lr_floor: float = LR_FLOOR
    steady_batches: bool = True  # few batch sizes recur, so tuning cuDNN for each one pays


def taught_epochs(args: Settings) -> int:
    return max(1, args.epochs - args.warmup)


def dividemix_split(args: Settings, pairing: Pairing) -> selection.Split:
    return selection.gmm_split(pairing.teacher.scores().probs, pairing.labels)


def dividemix_objective(args: Settings, net: Network, shares: Tensor | None) -> losses.Objective:
    epochs = taught_epochs(args)
    return losses.DivideMix(net.classes, args.batch_size, epochs, args.lambda_u, prior=shares)


def dividemix_defaults(args: Settings, classes: int) -> dict[str, Any]:
    return {"lambda_u": float(losses.DIVIDEMIX_LAMBDA_U)}


def promix_split(args: Settings, pairing: Pairing) -> selection.Split:
    guesses = (args.epochs - pairing.epoch) / taught_epochs(args) <= losses.PROMIX_GUESSING_SHARE
    return selection.promix_split(
        pairing.teacher.scores().probs,
        pairing.labels,
        rho=args.rho,
        tau=args.tau,
        shares=pairing.shares,
        student_probs=pairing.student.scores().probs if guesses else None,
    )


def promix_objective(args: Settings, net: Network, shares: Tensor | None) -> losses.Objective:
    epochs = taught_epochs(args)
    return losses.ProMix(net.width, net.classes, args.batch_size, epochs, args.lambda_u, shares)


def promix_defaults(args: Settings, classes: int) -> dict[str, Any]:
    tau = selection.promix_tau(classes)
    return {"lambda_u": losses.PROMIX_LAMBDA_U, "tau": tau, "rho": selection.PROMIX_RHO}


def anne_split(args: Settings, pairing: Pairing) -> selection.Split:
    return selection.anne_split(
        *pairing.teacher.scores(),
        pairing.labels,
        gamma_r=args.gamma_r,
        gamma_e=args.gamma_e,
        k_min=args.k_min,
        rule=args.anne_rule,
        shares=pairing.shares,
    )


def anne_objective(args: Settings, net: Network, shares: Tensor | None) -> losses.Objective:
    epochs = taught_epochs(args)
    return losses.ANNE(net.width, net.classes, args.batch_size, epochs, args.lambda_u, shares)


def anne_defaults(args: Settings, classes: int) -> dict[str, Any]:
    values = {"anne_rule": "published", "lambda_u": float(losses.ANNE_LAMBDA_U)}
    thresholds = {"gamma_r": selection.GAMMA_R, "gamma_e": selection.GAMMA_E}
    return values | thresholds | {"k_min": selection.K_MIN}


BASES: dict[str, Base] = {
    "anne": Base(
        anne_split,
        anne_objective,
        anne_defaults,
        flags=("anne_rule", "gamma_r", "gamma_e", "k_min"),
        schedules={OUR_FEATURES: OUR_FEATURES._replace(lr=4e-3)},
    ),
    "dividemix": Base(dividemix_split, dividemix_objective, dividemix_defaults),
    "promix": Base(
        promix_split,
        promix_objective,
        promix_defaults,
        flags=("rho", "tau"),
        schedules={TABLE_4: TABLE_4_PROMIX, TABLE_6: TABLE_6_PROMIX},
        lr_floor=1 / 1000,
        steady_batches=False,
    ),
}


# ---- A run of the six files alone. In a clone, retina/train.py takes the place of this part.


def read(settings: Settings) -> tuple[Settings, data.Dataset]:
    """The data, and the settings with a value for everything that no flag gave."""
    if settings.noise and settings.labels:
        raise InputError("--noise makes answers and --labels reads them; give one of them")
    settings = filled(settings, **DATASETS.get(settings.dataset, {}))
    dataset = LOADERS[settings.dataset](settings)
    if settings.labels:
        dataset = data.with_labels(dataset, settings.labels)
        settings = replace(settings, noise=None)  # which the data set may have brought
    settings, dataset = with_answers(settings, dataset)
    if settings.limit:
        dataset = data.limit(dataset, settings.limit, settings.seed)
    if not data.has_own_networks(dataset.answers, len(dataset.train)):
        settings = filled(settings, models=CROWD_NETWORKS)
    settings = with_backbone(settings, dataset.train)
    settings = with_schedule(settings, len(dataset.train), BASES[settings.base].schedules)
    for base in (BASES[settings.base], *BASES.values()):  # its own values first
        settings = filled(settings, **base.defaults(settings, len(dataset.classes)))
    return settings, dataset


def encode(settings: Settings, items: data.Items, device: torch.device) -> Tensor:
    """What the networks are given: features (N, D), or uint8 images (N, 3, H, W)."""
    pixels = partial(data.Items.pixels, size=settings.image_size, crop=settings.framing == "crop")
    if settings.backbone != "dinov2":
        return pixels(items) if items.is_image else items.x
    embed = models.dinov2(device)
    batches = torch.arange(len(items)).split(models.DINOV2_BATCH)
    return torch.cat([embed(pixels(items[rows])) for rows in batches])


def checkpoint_path(settings: Settings, dataset: data.Dataset) -> Path:
    """Named by a hash of the settings, the code and the data, so no other experiment has it."""
    may_change = ["data_dir", "labels", "device", "compile", "graphs", "resume"]
    experiment = vars(settings) | dict.fromkeys(may_change)
    digest = hashlib.sha256(repr(experiment).encode())
    code = [__file__, *(str(part.__file__) for part in (augment, data, losses, models, selection))]
    for file in [*map(Path, code), *dataset.train.files]:
        digest.update(file.read_bytes())
    real_answers = [] if settings.noise else [dataset.answers]
    for tensor in [dataset.train.x, dataset.train.y, *real_answers]:
        digest.update(tensor.numpy().tobytes())
    return Path(f"{settings.dataset}-{settings.base}-{digest.hexdigest()[:8]}.pt")


def save(checkpoint: dict[str, Any], path: Path) -> None:
    """So that a kill or a power cut leaves a whole file: the old one, or the new."""
    with path.with_suffix(".partial").open("wb") as file:
        torch.save(checkpoint, file)
        file.flush()
        os.fsync(file.fileno())
    path.with_suffix(".partial").replace(path)


def accuracy(learners: Sequence[Learner], inputs: augment.Inputs, truth: Tensor) -> float:
    predicted = predict([learner.net for learner in learners], inputs).argmax(1)
    return float((predicted == truth).float().mean())


def run(settings: Settings) -> None:
    settings, dataset = read(settings)
    device = torch.device(settings.device or devices()[-1])
    path = checkpoint_path(settings, dataset)
    if path.exists() and not settings.resume:
        raise InputError(f"{path} holds this experiment; add --resume, or delete it")
    saved: dict[str, Any] = {"epoch": 0, "answers": dataset.answers}
    if path.exists():  # with its own answers, as another processor may round the noise otherwise
        with data.expect(path, "a checkpoint", "an earlier run"):
            saved = torch.load(path, map_location="cpu", weights_only=True)
    print(f"{settings}\non {device}; {path} has {saved['epoch']} epochs done", flush=True)
    if settings.selection != "random" or settings.anne_rule != "published":
        print("note: this --selection or --anne-rule is not the paper's")
    if settings.models:
        print(f"note: {settings.models} networks share the answers, by a rule of ours")

    x = encode(settings, dataset.train, device)
    mean, deviation = statistics(settings.backbone, x)
    inputs = augment.Inputs(x, mean, deviation, device)
    test = augment.Inputs(encode(settings, dataset.test, device), mean, deviation, device)
    labels = partial(data.deal, saved["answers"].to(device), len(x), settings.models, settings.seed)

    torch.manual_seed(settings.seed)
    learners = build(settings, inputs, len(dataset.classes), labels(0).shape[1])
    if saved["epoch"]:
        restore(learners, saved)
    saved["settings"] = json.loads(json.dumps(vars(settings), default=str))  # paths as text
    saved |= {"classes": dataset.classes, "mean": mean, "deviation": deviation}
    epochs = range(saved["epoch"], settings.epochs)
    if not epochs:
        print(f"finished  test {accuracy(learners, test, dataset.test.y):6.2%}")
    started = time.monotonic()
    for lessons in algorithm_1(settings, BASES[settings.base], learners, labels, epochs):
        saved |= snapshot(learners)
        saved["epoch"] += 1
        save(saved, path)

        line = f"epoch {saved['epoch']:3}  {time.monotonic() - started:5.0f} s"
        line += f"  test {accuracy(learners, test, dataset.test.y):6.2%}"
        if splits := [lesson.split for lesson in lessons if lesson.split]:
            is_clean = torch.cat([split.clean for split in splits]).cpu()  # (M N,)
            is_right = torch.cat([split.labels.cpu() == dataset.train.y for split in splits])
            precision = is_right[is_clean].float().mean()
            line += f"  kept {is_clean.float().mean():.1%}, of which {precision:.1%} are right"
        print(line, flush=True)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="RETINA's Algorithm 1.", allow_abbrev=False)
    parser.usage = argparse.SUPPRESS  # so that a mistake ends in one line
    settings = {setting.name: setting for setting in fields(Settings)}
    for setting in settings.values():
        add_flag(parser, setting)
    typed = vars(parser.parse_args(argv))
    try:
        for name, value in typed.items():
            check(settings[name], value)
        run(Settings(**typed))
    except (InputError, OSError, ModuleNotFoundError) as error:
        parser.exit(2, f"error: {error}\n")
    except FloatingPointError as error:
        parser.exit(1, f"error: {error}; try a lower --lr\n")
    except KeyboardInterrupt:
        parser.exit(1, "stopped; repeat the command with --resume to continue\n")


if __name__ == "__main__":
    main()
