"""The table of base learners, and what each setting becomes when no flag gives it.

A data set chooses the backbone, the backbone chooses the schedule, and a flag overrides either.
Nothing here may look at a true label.
"""

import math
from argparse import Namespace
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor

import crossfit
import losses
import selection
from crowd_models import CROWD_MODELS
from data import Dataset, InputError, Items
from encode import DEFAULT_IMAGE_SIZE, takes_images
from engine import LR_FLOOR, Learner, Recipe
from models import Network

# ---- Data sets and schedules

# On the paper's data sets the base learners behave as in their authors' code, and the vote breaks
# ties by the rule that reproduces Table 3's rows for CIFAR-100.
AS_PUBLISHED = {
    "anne_rule": "published",
    "class_prior": "uniform",
    "guessers": "keep",
    "ties": "rarer",
}
CIFAR = {"backbone": "preact18-signed", "noise": "idn50"}
CIFAR_N = {"backbone": "preact18-signed", "class_prior": "uniform"}

DATASETS: dict[str, dict[str, Any]] = {
    "digits": {"noise": "idn50"},
    "cifar100": CIFAR | AS_PUBLISHED,
    "cifar10": CIFAR | {"class_prior": "uniform"},
    "cifar100n": CIFAR_N,
    "cifar10n": CIFAR_N,
    "dopanim": {"backbone": "dinov2"} | AS_PUBLISHED,
    "flickr_ldl": {"backbone": "resnet18"} | AS_PUBLISHED,
    "chaoyang": {"backbone": "resnet18"} | AS_PUBLISHED,
}


class Schedule(NamedTuple):
    optimizer: str
    lr: float
    batch_size: int
    warmup: int
    epochs: int  # warm-up included


# The paper's Table 4: CIFAR-100, with PreAct-ResNet-18.
TABLE_4 = Schedule("sgd", lr=0.02, batch_size=128, warmup=30, epochs=300)
TABLE_4_PROMIX = Schedule("sgd", lr=0.05, batch_size=256, warmup=30, epochs=600)

# Table 5: dopanim, with DINOv2.
TABLE_5 = Schedule("adam", lr=0.02, batch_size=64, warmup=1, epochs=50)

# Table 6: Flickr_LDL and Chaoyang, with ResNet-18.
TABLE_6 = Schedule("sgd", lr=0.02, batch_size=64, warmup=10, epochs=100)
TABLE_6_PROMIX = Schedule("sgd", lr=0.02, batch_size=128, warmup=10, epochs=100)

# Ours. On features the warm-up is too short to memorise the wrong labels.
OUR_PIXELS = Schedule("adamw", lr=1e-2, batch_size=64, warmup=10, epochs=40)
OUR_FEATURES = Schedule("adamw", lr=2e-3, batch_size=64, warmup=2, epochs=40)
OUR_FEATURES_ANNE = OUR_FEATURES._replace(lr=4e-3)

RESNETS = {"preact18-signed": TABLE_4, "preact18": TABLE_4, "resnet18": TABLE_6}

# Ours: more items on features get fewer passes, and larger batches.
EPOCHS_TIMES_ROOT_ITEMS = 1500
FEWEST_EPOCHS = 15
MANY_ITEMS = 5000


def preset(dataset: str, backbone: str, base: str | None, items: int) -> Schedule:
    """The schedule for this data and backbone. `base` is None for a baseline."""
    if backbone in RESNETS:
        usual = RESNETS[backbone]
    elif backbone == "dinov2" and dataset == "dopanim":
        usual = TABLE_5
    elif learns_from_features(backbone):
        usual = OUR_FEATURES
    else:
        usual = OUR_PIXELS
    schedule = BASES[base].schedules.get(usual, usual) if base else usual

    if usual is OUR_FEATURES:
        epochs = max(FEWEST_EPOCHS, EPOCHS_TIMES_ROOT_ITEMS / math.sqrt(items))
        schedule = schedule._replace(epochs=round(min(schedule.epochs, epochs)))
        if items >= MANY_ITEMS:
            schedule = schedule._replace(batch_size=2 * schedule.batch_size)
    return schedule


def learns_from_features(backbone: str) -> bool:
    return backbone == "dinov2" or not takes_images(backbone)


# ---- The base learners. Each has a split, an objective and defaults; BASES ties them together.


class Pairing(NamedTuple):
    """What a split may look at."""

    teacher: Learner
    student: Learner
    labels: Tensor  # (N,): the student's
    student_number: int
    epoch: int
    shares: Tensor | None  # (C,): the classes' shares, or None for even ones


class Problem(NamedTuple):
    """What a base learner's defaults may depend on."""

    classes: int
    noise: float  # the share of answers that are wrong: given, estimated or assumed


class Base(NamedTuple):
    split: Callable[[Namespace, Pairing], selection.Split]  # line 12
    objective: Callable[[Namespace, Network, Tensor | None], losses.Objective]  # line 13
    defaults: Callable[[Namespace, Problem], dict[str, Any]]  # of lambda_u and of its own flags
    flags: tuple[str, ...] = ()  # those that it uses beyond the ones that all bases use
    schedules: Mapping[Schedule, Schedule] = {}  # where it departs from the usual schedule
    lr_floor: float = LR_FLOOR
    steady_batches: bool = True  # few batch sizes recur, so tuning cuDNN for each one pays


def taught_epochs(args: Namespace) -> int:
    return max(1, args.epochs - args.warmup)


# DivideMix

LITTLE_NOISE = 0.25  # with 10 classes, its authors use lambda_u = 0 at 20% noise and 25 at 50%


def dividemix_split(args: Namespace, pairing: Pairing) -> selection.Split:
    return selection.gmm_split(pairing.teacher.scores().probs, pairing.labels)


def dividemix_objective(args: Namespace, net: Network, shares: Tensor | None) -> losses.Objective:
    epochs = taught_epochs(args)
    classes = net.head.out_features
    return losses.DivideMix(classes, args.batch_size, epochs, args.lambda_u, prior=shares)


def _dividemix_published(problem: Problem) -> dict[str, Any]:
    if problem.classes <= selection.FEW_CLASSES and problem.noise < LITTLE_NOISE:
        return {"lambda_u": 0.0}
    return {"lambda_u": float(losses.DIVIDEMIX_LAMBDA_U)}


def dividemix_defaults(args: Namespace, problem: Problem) -> dict[str, Any]:
    if args.backbone not in RESNETS and not args.published:
        return {"lambda_u": 0.0}  # ours: the guesses lowered accuracy on features
    return _dividemix_published(problem)


# ProMix

GUESSING_SHARE = losses.PROMIX_GUESSING_SHARE
_PROMIX_RHO_BY_NOISE = {0.2: 0.7}  # where its authors depart from their usual value


def promix_split(args: Namespace, pairing: Pairing) -> selection.Split:
    student_probs = None
    if (args.epochs - pairing.epoch) / taught_epochs(args) <= GUESSING_SHARE:
        student_probs = pairing.student.scores().probs
    rho = args.rho or label_accuracy(args, pairing)
    shares = pairing.shares
    if shares is not None:  # the quotas are for right labels
        shares = selection.shares_without_errors(shares, rho)
    return selection.promix_split(
        pairing.teacher.scores().probs,
        pairing.labels,
        rho=rho,
        tau=args.tau,
        shares=shares,
        student_probs=student_probs,
    )


def label_accuracy(args: Namespace, pairing: Pairing) -> float:
    """Ours: the share of the student's labels that we believe right."""
    if args.noise_rate is not None:
        return 1 - args.noise_rate
    if args.noise_estimate is None:  # no item has two answers to compare
        is_clean = dividemix_split(args, pairing).clean
        return float(is_clean[pairing.labels >= 0].float().mean())
    if len(args.noise_estimate) == 1:  # one rate for a whole crowd
        return 1 - args.noise_estimate[0]
    return 1 - args.noise_estimate[pairing.student_number]


def promix_objective(args: Namespace, net: Network, shares: Tensor | None) -> losses.Objective:
    epochs = taught_epochs(args)
    classes = net.head.out_features
    return losses.ProMix(net.width, classes, args.batch_size, epochs, args.lambda_u, shares)


def _promix_published(problem: Problem) -> dict[str, Any]:
    tau = selection.promix_tau(problem.classes)
    rho = _PROMIX_RHO_BY_NOISE.get(problem.noise, selection.PROMIX_RHO)
    return {"lambda_u": losses.PROMIX_LAMBDA_U, "tau": tau, "rho": rho}


def promix_defaults(args: Namespace, problem: Problem) -> dict[str, Any]:
    values = _promix_published(problem)
    if args.published:
        values["rho"] = 1 - problem.noise  # the authors' value, unless --noise-rate gives another
    else:
        del values["rho"]  # each student has its own: see `label_accuracy`
    return values


# ANNE

ANNE_PUBLISHED = {
    "anne_rule": "published",
    "lambda_u": float(losses.ANNE_LAMBDA_U),
    "gamma_r": selection.GAMMA_R,
    "k_min": selection.K_MIN,
}
ANNE_OURS = ANNE_PUBLISHED | {"anne_rule": "teacher"}
ANNE_OURS_ON_FEATURES = ANNE_OURS | {"lambda_u": 0.1, "gamma_r": 0.99, "k_min": 5}


def anne_split(args: Namespace, pairing: Pairing) -> selection.Split:
    features, probs = pairing.teacher.scores()
    return selection.anne_split(
        features,
        probs,
        pairing.labels,
        gamma_r=args.gamma_r,
        gamma_e=args.gamma_e,
        k_min=args.k_min,
        rule=args.anne_rule,
        shares=pairing.shares,
    )


def anne_objective(args: Namespace, net: Network, shares: Tensor | None) -> losses.Objective:
    epochs = taught_epochs(args)
    classes = net.head.out_features
    return losses.ANNE(net.width, classes, args.batch_size, epochs, args.lambda_u, shares)


def anne_defaults(args: Namespace, problem: Problem) -> dict[str, Any]:
    """docs/results.md has the measurements behind our values."""
    if args.published:
        return ANNE_PUBLISHED
    if learns_from_features(args.backbone) and args.dataset != "dopanim":
        return ANNE_OURS_ON_FEATURES
    return ANNE_OURS


BASES = {
    "anne": Base(
        split=anne_split,
        objective=anne_objective,
        defaults=anne_defaults,
        flags=("anne_rule", "gamma_r", "gamma_e", "k_min"),
        schedules={OUR_FEATURES: OUR_FEATURES_ANNE},
    ),
    "dividemix": Base(
        split=dividemix_split,
        objective=dividemix_objective,
        defaults=dividemix_defaults,
        flags=("noise_rate",),
    ),
    "promix": Base(
        split=promix_split,
        objective=promix_objective,
        defaults=promix_defaults,
        flags=("noise_rate", "rho", "tau"),
        schedules={TABLE_4: TABLE_4_PROMIX, TABLE_6: TABLE_6_PROMIX},
        lr_floor=1 / 1000,
        steady_batches=False,
    ),
}


# ---- From flags to a value for every setting

OUR_METHODS = ("retina", "crossfit")
VOTING_METHODS = ("majority", "majority-mix", "crowdlab")  # which learn from the majority vote
ASSUMED_NOISE = 0.5  # where it is neither given nor estimated
CROWD_NETWORKS = 3
SMALL_IMAGE_SIZE = 32
MOST_CONFUSION_CELLS = 200_000_000
CROWD_MODEL_RESNET_LR = 1e-3


def defaults(args: Namespace, **values: Any) -> None:
    """Fill in the settings that are still unset."""
    for name, value in values.items():
        if getattr(args, name, None) is None:
            setattr(args, name, value)


def apply_dataset(args: Namespace) -> None:
    """The settings that a named data set brings. They are needed before it is loaded."""
    values = dict(DATASETS.get(args.dataset, {}))
    if args.labels:
        values.pop("noise", None)
    defaults(args, **values)


def resolve(args: Namespace, dataset: Dataset) -> None:
    """Turn every remaining default into a value."""
    for name in ("published", "guessers", "framing"):  # a program may have made `args` without them
        vars(args).setdefault(name, None)
    defaults(args, ties="random")
    choose_backbone(args, dataset.train)
    check_size(args.method, len(dataset.annotators), len(dataset.classes))
    choose_schedule(args, len(dataset.train))
    choose_networks(args, dataset)

    answers = selection.without(dataset.answers, args.left_out)
    classes = len(dataset.classes)
    problem = Problem(classes, choose_noise(args, answers, classes))
    for base in (BASES[args.base], *BASES.values()):  # the others too: config.json lists all flags
        defaults(args, **base.defaults(args, problem))
    is_even = follows_authors(args) or selection.looks_balanced(answers, *problem)
    defaults(args, class_prior="uniform" if is_even else "answers")


def follows_authors(args: Namespace) -> bool:
    return bool(args.published) and args.method == "retina"


def choose_networks(args: Namespace, dataset: Dataset) -> None:
    """Settle `models`, and list in `left_out` the annotators whom no network learns from."""
    items = len(dataset.train)
    has_own_networks = selection.has_own_networks(dataset.answers, items)
    defaults(args, guessers="keep" if follows_authors(args) else "drop")
    args.left_out = []
    if has_own_networks and args.guessers == "drop" and args.method in OUR_METHODS:
        labels = selection.columns(dataset.answers, items)
        args.left_out = selection.find_guessers(labels, len(dataset.classes))
    if not has_own_networks or len(dataset.annotators) - len(args.left_out) < 2:
        defaults(args, models=CROWD_NETWORKS)


def choose_backbone(args: Namespace, items: Items) -> None:
    if not items.is_image:
        defaults(args, backbone="mlp", framing="squeeze")
        if takes_images(args.backbone) or args.image_size:
            remedy = "use --backbone mlp, without --image-size"
            raise InputError(f"the data set holds features; {remedy}")
        return

    defaults(args, backbone="dinov2" if items.files else "cnn")
    if not takes_images(args.backbone):
        raise InputError("the data set holds images; choose another --backbone")
    # docs/results.md compares the two. Whoever made an array has framed its images already.
    defaults(args, framing="crop" if args.backbone == "dinov2" and items.files else "squeeze")
    if args.backbone in ("dinov2", "resnet18"):
        defaults(args, image_size=DEFAULT_IMAGE_SIZE)
    elif items.files:
        defaults(args, image_size=SMALL_IMAGE_SIZE)
    else:
        defaults(args, image_size=max(items.x.shape[2:]))


def check_size(method: str, annotators: int, classes: int) -> None:
    keeps_confusions = method == "fds" or method in CROWD_MODELS
    if keeps_confusions and annotators * classes**2 > MOST_CONFUSION_CELLS:
        limit = f"this baseline's limit of {MOST_CONFUSION_CELLS // 10**6} million"
        raise InputError(f"annotators x classes^2 is past {limit}; choose another --method")


def choose_schedule(args: Namespace, items: int) -> None:
    base = args.base if args.method == "retina" else None
    schedule = preset(args.dataset, args.backbone, base, items)
    if args.method == "crossfit" and learns_from_features(args.backbone):
        defaults(args, optimizer="adamw", lr=crossfit.LR)
    if args.method in CROWD_MODELS:  # they were made for Adam: see docs/baselines.md
        model = CROWD_MODELS[args.method]
        lr = CROWD_MODEL_RESNET_LR if args.backbone in RESNETS else model.lr
        defaults(args, optimizer="adamw", lr=lr, annotator_lr=model.annotator_lr)
    defaults(args, optimizer=schedule.optimizer, lr=schedule.lr)
    defaults(args, batch_size=schedule.batch_size, epochs=schedule.epochs)

    # A run of another length spends the same share of it on warm-up.
    defaults(args, warmup=max(1, round(schedule.warmup * args.epochs / schedule.epochs)))
    if args.warmup > args.epochs:
        problem = f"--warmup {args.warmup} is more than the {args.epochs} epochs in all"
        raise InputError(f"{problem}; raise --epochs")


def choose_noise(args: Namespace, answers: Tensor, classes: int) -> float:
    """Record the estimate from agreement, and return the rate that the defaults go by."""
    has_own_networks = args.models is None
    rates = selection.estimate_noise(answers, classes, each=has_own_networks)
    args.noise_estimate = None if rates is None else [round(rate, 4) for rate in rates.tolist()]
    if args.noise_rate is not None:
        return args.noise_rate
    if rates is None or follows_authors(args):
        return ASSUMED_NOISE
    return float(rates.mean())


# ---- Whose rules a run follows

_OUR_CONTROLS = ("majority-mix", "truth")
TIES_IN_WORDS = {
    "random": "ties broken at random",
    "rarer": "ties to the rarer class",
    "lowest": "ties to the lowest class",
}
# Each of the paper's base learners, with its authors' own values.
_AUTHORS_VALUES: dict[str, Callable[[Problem], dict[str, Any]]] = {
    "anne": lambda problem: ANNE_PUBLISHED | {"gamma_e": selection.GAMMA_E},
    "dividemix": _dividemix_published,
    "promix": _promix_published,
}


def rules(config: Mapping[str, Any], classes: int) -> str:
    """For a run's resolved settings: "as published", or what is not the authors'."""
    method = config["method"]
    if method == "retina":
        parts = [_retinas_rules(config, classes)]
        if config["models"]:
            parts.append("answers dealt by our rule")
    elif method in OUR_METHODS or method in _OUR_CONTROLS:
        parts = ["ours, not the paper's"]
    else:
        parts = ["a baseline, as we implement it"]
    if method in VOTING_METHODS:
        parts.append(TIES_IN_WORDS[config.get("ties", "random")])
    if config.get("trusted"):
        parts.append("with trusted labels")
    return "; ".join(parts)


def _retinas_rules(config: Mapping[str, Any], classes: int) -> str:
    if config["base"] not in _AUTHORS_VALUES:
        return "not one of the paper's base learners"
    noise = config["noise_rate"]
    if noise is None:
        noise = ASSUMED_NOISE
    elif config["rho"] is None:  # as `label_accuracy` has it
        config = {**config, "rho": 1 - noise}
    published = _AUTHORS_VALUES[config["base"]](Problem(classes, noise))
    published |= {"class_prior": "uniform", "selection": "random"}

    changes = []
    for name, value in published.items():
        if config[name] != value:
            changes.append(f"{name.replace('_', '-')} {_value_in_words(config[name])}")
    if config.get("left_out"):
        changes.append("guessers dropped")
    return f"changed: {', '.join(changes)}" if changes else "as published"


def _value_in_words(value: str | float | None) -> str:
    if value is None:  # ProMix's rho
        return "estimated"
    return value if isinstance(value, str) else f"{value:g}"


# ---- What the engine needs of them


def recipe(args: Namespace) -> Recipe:
    return Recipe(
        optimizer=args.optimizer,
        lr=args.lr,
        epochs=args.epochs,
        batch_size=args.batch_size,
        warmup=args.warmup,
        lr_floor=BASES[args.base].lr_floor if args.method == "retina" else LR_FLOOR,
        annotator_lr=args.annotator_lr,
        precision=args.precision,
        compile=args.compile,
    )


def are_classes_even(args: Namespace, dataset: Dataset, recheck: bool = False) -> bool:
    """For crossfit and the audit: --class-prior uniform, if the user or the answers chose it.

    The authors' uniform prior says nothing about the data, so then the answers must agree.
    """
    if args.class_prior != "uniform":
        return False
    is_imposed = follows_authors(args) or "class_prior" in DATASETS.get(args.dataset, {})
    if not (is_imposed or recheck):
        return True
    classes = len(dataset.classes)
    noise = selection.estimate_noise(dataset.answers, classes)
    return noise is not None and selection.looks_balanced(dataset.answers, classes, float(noise))


def has_steady_batches(args: Namespace) -> bool:
    if args.method == "retina":
        return BASES[args.base].steady_batches
    return args.method != "annotmix"  # whose batches have a row per answer
