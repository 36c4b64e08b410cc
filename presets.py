"""A run's settings, the table of base learners, and what a setting becomes when no flag gives it.

A data set chooses the backbone, the backbone chooses the schedule, and a flag overrides either.
Nothing here may look at a true label.
"""

import math
from argparse import Namespace
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

import baselines
import console
import crossfit
import losses
import selection
from data import MAX_ANNOTATORS, MAX_IMAGE_SIZE, Dataset, InputError, Items
from encode import DEFAULT_IMAGE_SIZE, HUB_PREFIX, TEXT_BACKBONE, is_frozen, pin, takes_images
from engine import LR_FLOOR, Learner, Recipe
from hardware import PRECISIONS, choose_device
from models import BACKBONES, Network
from selection import GAMMA_E, MOST_NEIGHBOURS, SAMPLERS

# ---- The settings

PRESET: Any = None  # `resolved` gives it a value
_MAX_SEED = 2**32


def _flag(default: Any, text: str, **limits: Any) -> Any:
    """A setting with its line of --help. It may have a `low` and a `high` end, or `choices`."""
    return field(default=default, metadata={"text": text} | limits)


class _Backbones(list[str]):
    """Choices, whose last one stands for any model."""

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or str(name).startswith(HUB_PREFIX)


def _choice(default: Any, text: str, choices: Callable[[], Any]) -> Any:
    """`choices` is called when it is needed, so it finds what a fork has added to a table."""
    return _flag(default, text, choices=choices)


@dataclass(eq=False, repr=False)
class Settings(Namespace):
    """A line here makes a flag, an option of the estimator and an entry in config.json."""

    # The data
    dataset: str = _flag("digits", "a table of items, a folder of images, an .npz, or a name")
    inputs: list[str] | None = _flag(None, "COLUMN,... of that table: texts, numbers or categories")
    data_dir: Path = _flag(Path("datasets"), "where the named data sets live")
    labels: list[Path] | None = _flag(None, "tables of real answers")
    columns: list[str] | None = _flag(None, "ITEM,ANNOTATOR,LABEL; or ITEM,,LABEL,LABEL... if wide")
    where: list[str] | None = _flag(None, "read only the rows with COLUMN=VALUE", several=True)
    classes: list[str] | None = _flag(
        None, "their exact names, if the data set has none", several=True
    )
    counts: bool | None = _flag(None, "the labels are votes, with nobody named")
    skip_several: bool = _flag(False, "leave out answers with several choices")
    trusted: list[Path] | None = _flag(None, "item,label tables of verified labels, to train on")
    spot_check: list[Path] | None = _flag(None, "a filled sample.csv, to measure and recalibrate")
    noise: str | None = _flag(None, "synthetic answers ({noises}), as idn50 or idn30,sym50")
    annotators: int | None = _flag(
        None,
        "how many to synthesise (3), or the first real ones",
        low=1,
        high=MAX_ANNOTATORS,
    )
    test_labels: Path | None = _flag(None, "an item,label table of verified items, to test on")
    holdout: float = _flag(0.0, "share of items to compare model and answers on", low=0, high=1)
    limit: int | None = _flag(None, "keep a seeded sample of so many items, and test items", low=2)
    image_size: int | None = _flag(
        PRESET, "side in pixels (224 for dinov2 and resnet18)", low=16, high=MAX_IMAGE_SIZE
    )
    framing: str = _choice(
        PRESET, "to a square (crop for files with dinov2)", lambda: ["crop", "squeeze"]
    )
    variant: str = _choice("worst", "which of dopanim's answers to keep", lambda: ["worst", "rand"])
    variant_seed: int = _flag(0, "for that choice of answers", low=0, high=_MAX_SEED)

    # The method
    method: str = _choice("retina", "train", baselines.methods)
    base: str = _choice("anne", "RETINA's base learner", lambda: BASES)
    published: bool = _flag(False, "the base authors' rules and values, without our adaptations")
    selection: str = _choice("random", "how teachers are drawn", lambda: SAMPLERS)
    models: int | None = _flag(
        PRESET, "deal the answers to this many networks (3 for a crowd)", low=2, high=64
    )
    class_prior: str = _choice(
        PRESET, "even classes, or the answers' shares", lambda: ["uniform", "answers"]
    )
    guessers: str = _choice(PRESET, "annotators who only guess", lambda: ["drop", "keep"])
    ties: str = _choice(PRESET, "which class wins a tied vote", lambda: ["random", "rarer"])

    # The base learners
    lambda_u: float = _flag(PRESET, "weight of the noisy term", low=0)
    noise_rate: float | None = _flag(None, "share of wrong answers, if known", low=0, high=0.99)
    rho: float | None = _flag(PRESET, "ProMix: share that small loss selects", low=1e-6, high=1)
    tau: float = _flag(PRESET, "ProMix: confidence that selects or guesses a label", low=0, high=1)
    anne_rule: str = _choice(PRESET, "ANNE: its split's rule", lambda: ["published", "teacher"])
    gamma_r: float = _flag(PRESET, "ANNE: confidence that relabels", low=0, high=1)
    gamma_e: float = _flag(GAMMA_E, "ANNE: eigenvector posterior that is clean", low=0, high=1)
    k_min: int = _flag(PRESET, "ANNE: fewest neighbours to vote", low=1, high=MOST_NEIGHBOURS // 2)

    # Training
    backbone: str = _choice(
        PRESET, "the network", lambda: _Backbones([*BACKBONES, "dinov2", "hf:NAME"])
    )
    epochs: int = _flag(PRESET, "in all; given alone, it scales the warm-up too", low=1)
    warmup: int = _flag(PRESET, "epochs of plain cross-entropy", low=0)
    batch_size: int = _flag(PRESET, "items per step", low=2)
    optimizer: str = _choice(PRESET, "the optimiser", lambda: ["sgd", "adam", "adamw"])
    lr: float = _flag(PRESET, "initial learning rate", low=1e-12)
    annotator_lr: float | None = _flag(PRESET, "that of a baseline's annotator model", low=1e-12)
    seed: int = _flag(0, "for noise, dealing and training", low=0, high=_MAX_SEED)
    device: str | None = _flag(None, "cpu, cuda or cuda:N (default cuda if present)")
    precision: str = _choice("auto", "of the backbone", lambda: ["auto", *PRECISIONS])
    compile: bool = _flag(False, "compile the backbone", negatable=True)
    out: Path | None = _flag(None, "the run folder (default: a new one under results/)")
    resume: bool = _flag(False, "continue a run; it keeps every setting that no flag gives")

    # No flags: `resolved` finds these out.
    left_out: list[int] = PRESET  # the annotators whom no network learns from
    noise_estimate: list[float] | None = PRESET  # for each annotator, or one for a whole crowd
    even_classes: bool = PRESET  # for crossfit and the audit
    deals: int | None = PRESET  # of crossfit's folds
    encoder: dict[str, str] | None = PRESET  # a frozen backbone's name, revision and precision


MEASURED = ("left_out", "noise_estimate", "even_classes", "deals", "encoder")


def changed(settings: Namespace, **values: Any) -> Settings:
    """A copy with these values. From any other namespace, what it lacks takes its default."""
    copy = Settings()
    vars(copy).update(vars(settings) | values)
    return copy


def check_choices(settings: Settings) -> None:
    """Refuse a name that is not in its table. A program, a preset or a run folder may give one."""
    for setting in fields(Settings):
        value = getattr(settings, setting.name)
        if "choices" in setting.metadata and value is not None:
            choices = setting.metadata["choices"]()
            if value not in choices:
                remedy = f"choose from {', '.join(choices)}"
                raise InputError(f"{setting.name}: invalid choice {value!r}; {remedy}")


def method_of(settings: Namespace) -> baselines.Method:
    return baselines.methods()[settings.method]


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
_PLENTY_PER_CLASS = 500

# Ours: on few items one deal of crossfit's folds is a lottery, and networks on features are cheap.
_ITEMS_TIMES_DEALS = 1000
MOST_DEALS = 4


def deals_for(items: int) -> int:
    return max(1, min(MOST_DEALS, _ITEMS_TIMES_DEALS // items))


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
    return is_frozen(backbone) or not takes_images(backbone)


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
    split: Callable[[Settings, Pairing], selection.Split]  # line 12
    objective: Callable[[Settings, Network, Tensor | None], losses.Objective]  # line 13
    defaults: Callable[[Settings, Problem], dict[str, Any]]  # of lambda_u and of its own flags
    flags: tuple[str, ...] = ()  # those that it uses beyond the ones that all bases use
    schedules: Mapping[Schedule, Schedule] = {}  # where it departs from the usual schedule
    lr_floor: float = LR_FLOOR
    steady_batches: bool = True  # few batch sizes recur, so tuning cuDNN for each one pays


def taught_epochs(args: Settings) -> int:
    return max(1, args.epochs - args.warmup)


# DivideMix

LITTLE_NOISE = 0.25  # with 10 classes, its authors use lambda_u = 0 at 20% noise and 25 at 50%


def dividemix_split(args: Settings, pairing: Pairing) -> selection.Split:
    return selection.gmm_split(pairing.teacher.scores().probs, pairing.labels)


def dividemix_objective(args: Settings, net: Network, shares: Tensor | None) -> losses.Objective:
    epochs = taught_epochs(args)
    classes = net.head.out_features
    return losses.DivideMix(classes, args.batch_size, epochs, args.lambda_u, prior=shares)


def _dividemix_published(problem: Problem) -> dict[str, Any]:
    if problem.classes <= selection.FEW_CLASSES and problem.noise < LITTLE_NOISE:
        return {"lambda_u": 0.0}
    return {"lambda_u": float(losses.DIVIDEMIX_LAMBDA_U)}


def dividemix_defaults(args: Settings, problem: Problem) -> dict[str, Any]:
    if args.backbone not in RESNETS and not args.published:
        return {"lambda_u": 0.0}  # ours: the guesses lowered accuracy on features
    return _dividemix_published(problem)


# ProMix

GUESSING_SHARE = losses.PROMIX_GUESSING_SHARE
_PROMIX_RHO_BY_NOISE = {0.2: 0.7}  # where its authors depart from their usual value


def promix_split(args: Settings, pairing: Pairing) -> selection.Split:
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


def label_accuracy(args: Settings, pairing: Pairing) -> float:
    """Ours: the share of the student's labels that we believe right."""
    if args.noise_rate is not None:
        return 1 - args.noise_rate
    if args.noise_estimate is None:  # no item has two answers to compare
        is_clean = dividemix_split(args, pairing).clean
        return float(is_clean[pairing.labels >= 0].float().mean())
    if len(args.noise_estimate) == 1:  # one rate for a whole crowd
        return 1 - args.noise_estimate[0]
    return 1 - args.noise_estimate[pairing.student_number]


def promix_objective(args: Settings, net: Network, shares: Tensor | None) -> losses.Objective:
    epochs = taught_epochs(args)
    classes = net.head.out_features
    return losses.ProMix(net.width, classes, args.batch_size, epochs, args.lambda_u, shares)


def _promix_published(problem: Problem) -> dict[str, Any]:
    tau = selection.promix_tau(problem.classes)
    rho = _PROMIX_RHO_BY_NOISE.get(problem.noise, selection.PROMIX_RHO)
    return {"lambda_u": losses.PROMIX_LAMBDA_U, "tau": tau, "rho": rho}


def promix_defaults(args: Settings, problem: Problem) -> dict[str, Any]:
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


def anne_split(args: Settings, pairing: Pairing) -> selection.Split:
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


def anne_objective(args: Settings, net: Network, shares: Tensor | None) -> losses.Objective:
    epochs = taught_epochs(args)
    classes = net.head.out_features
    return losses.ANNE(net.width, classes, args.batch_size, epochs, args.lambda_u, shares)


def anne_defaults(args: Settings, problem: Problem) -> dict[str, Any]:
    """docs/results.md has the measurements behind our values."""
    if args.published:
        return ANNE_PUBLISHED
    if learns_from_features(args.backbone) and args.dataset != "dopanim":
        return ANNE_OURS_ON_FEATURES
    return ANNE_OURS


BASES: dict[str, Base] = {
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

# The paper's base learners, with their authors' own values. A run's header is held against these.
AUTHORS_VALUES: dict[str, Callable[[Problem], dict[str, Any]]] = {
    "anne": lambda problem: ANNE_PUBLISHED | {"gamma_e": GAMMA_E},
    "dividemix": _dividemix_published,
    "promix": _promix_published,
}


# ---- From flags to a value for every setting. Each step returns a copy.

ASSUMED_NOISE = 0.5  # where it is neither given nor estimated
CROWD_NETWORKS = 3
SMALL_IMAGE_SIZE = 32
MOST_CONFUSION_CELLS = 200_000_000


def filled(settings: Namespace, **values: Any) -> Settings:
    """A copy, with these values for the settings that are still unset."""
    unset = {name for name in values if getattr(settings, name, None) is None}
    return changed(settings, **{name: values[name] for name in unset})


def with_dataset(settings: Settings) -> Settings:
    """With the settings that a named data set brings. They are needed before it is loaded."""
    values = dict(DATASETS.get(settings.dataset, {}))
    if settings.labels:
        values.pop("noise", None)
    return filled(settings, **values)


def resolved(settings: Settings, dataset: Dataset) -> Settings:
    """With a value in place of every remaining default. `dataset` has the items to train on."""
    classes = len(dataset.classes)
    check_choices(settings)
    check_size(settings.method, len(dataset.annotators), classes)
    settings = _with_backbone(settings, dataset.train)
    settings = _with_encoder(settings)
    settings = _with_plenty(settings, len(dataset.train), classes)
    settings = _with_schedule(settings, len(dataset.train))
    settings = _with_networks(settings, dataset)

    answers = selection.without(dataset.answers, settings.left_out)
    settings = _with_noise_estimate(settings, answers, classes)
    problem = Problem(classes, _noise_to_go_by(settings))
    for base in (BASES[settings.base], *BASES.values()):  # all, as config.json lists every flag
        settings = filled(settings, **base.defaults(settings, problem))
    is_even = follows_authors(settings) or selection.looks_balanced(answers, *problem)
    settings = filled(settings, class_prior="uniform" if is_even else "answers", ties="random")
    return changed(settings, even_classes=are_classes_even(settings, dataset))


def follows_authors(args: Settings) -> bool:
    return bool(args.published) and method_of(args).teaches


def check_size(method: str, annotators: int, classes: int) -> None:
    keeps_confusions = baselines.methods()[method].keeps_confusions
    if keeps_confusions and annotators * classes**2 > MOST_CONFUSION_CELLS:
        limit = f"this baseline's limit of {MOST_CONFUSION_CELLS // 10**6} million"
        raise InputError(f"annotators x classes^2 is past {limit}; choose another --method")


def _with_backbone(settings: Settings, items: Items) -> Settings:
    if items.texts:
        settings = filled(settings, backbone=TEXT_BACKBONE)
        if not settings.backbone.startswith(HUB_PREFIX):
            raise InputError("the data set holds texts; give --backbone hf:NAME, or none")
    if (items.texts or items.is_image) and (settings.backbone or "").startswith(HUB_PREFIX):
        if settings.image_size or settings.framing:
            raise InputError(
                "such a model has its own preprocessing; drop --image-size and --framing"
            )
        return settings

    if not items.is_image:
        settings = filled(settings, backbone="mlp", framing="squeeze")
        if takes_images(settings.backbone) or settings.image_size:
            remedy = "use --backbone mlp, without --image-size"
            raise InputError(f"the data set holds features; {remedy}")
        return settings

    settings = filled(settings, backbone="dinov2" if items.files else "cnn")
    if not takes_images(settings.backbone):
        raise InputError("the data set holds images; choose another --backbone")
    # docs/results.md compares the two. Whoever made an array has framed its images already.
    framing = "crop" if settings.backbone == "dinov2" and items.files else "squeeze"
    if settings.backbone in ("dinov2", "resnet18"):
        size = DEFAULT_IMAGE_SIZE
    elif items.files:
        size = SMALL_IMAGE_SIZE
    else:
        size = max(items.x.shape[2:])
    return filled(settings, framing=framing, image_size=size)


def _with_encoder(settings: Settings) -> Settings:
    if settings.encoder or not is_frozen(settings.backbone):
        return settings
    precision = "float32" if settings.dataset in DATASETS else settings.precision
    device = choose_device(settings.device, console.keep_quiet)
    return changed(settings, encoder=pin(settings.backbone, precision, device))


def _kind_of(backbone: str) -> str:
    if backbone in RESNETS:
        return "resnet"
    return "features" if learns_from_features(backbone) else "pixels"


def _with_plenty(settings: Settings, items: int, classes: int) -> Settings:
    is_plenty = items >= max(MANY_ITEMS, _PLENTY_PER_CLASS * classes)
    values = method_of(settings).rates.get("plenty", {})
    is_free = all(getattr(settings, name) is None for name in values)  # they only go together
    if is_plenty and is_free and learns_from_features(settings.backbone):
        return changed(settings, **values)
    return settings


def _with_schedule(settings: Settings, items: int) -> Settings:
    method = method_of(settings)
    base = settings.base if method.teaches else None
    schedule = preset(settings.dataset, settings.backbone, base, items)
    settings = filled(settings, **method.rates.get(_kind_of(settings.backbone), {}))
    deals = deals_for(items) if learns_from_features(settings.backbone) else 1
    settings = filled(settings, epochs=schedule.epochs, deals=deals)

    # A run of another length spends the same share of it on warm-up.
    warmup = max(1, round(schedule.warmup * settings.epochs / schedule.epochs))
    settings = filled(settings, **schedule._replace(warmup=warmup)._asdict())
    if settings.warmup > settings.epochs:
        problem = f"--warmup {settings.warmup} is more than the {settings.epochs} epochs in all"
        raise InputError(f"{problem}; raise --epochs")
    return settings


def _with_networks(settings: Settings, dataset: Dataset) -> Settings:
    """With `models`, and with any guessers in `left_out`."""
    items = len(dataset.train)
    # Algorithm 1 has a network for each annotator, however many. Counted votes name no annotators.
    any_number = follows_authors(settings) and not dataset.is_anonymous
    has_own_networks = selection.has_own_networks(dataset.answers, items, any_number=any_number)

    settings = filled(settings, guessers="keep" if follows_authors(settings) else "drop")
    drops_guessers = settings.guessers == "drop" and "guessers" in method_of(settings).flags
    if settings.left_out is None and has_own_networks and drops_guessers:
        settings = changed(settings, left_out=_guessers(dataset))
    settings = filled(settings, left_out=[])

    if has_own_networks and len(dataset.annotators) - len(settings.left_out) >= 2:
        return settings
    return filled(settings, models=CROWD_NETWORKS)


def _guessers(dataset: Dataset) -> list[int]:
    """Trusted labels have the first word and the last, and the other annotators the rest."""
    labels = selection.columns(dataset.answers, len(dataset.train))  # (N, M)
    trusted = dataset.trusted
    if trusted is None:
        return selection.find_guessers(labels, len(dataset.classes))
    is_vouched, is_refuted = crossfit.vouched_and_refuted(dataset.answers, trusted)
    others = losses.where(~is_refuted)
    is_guesser = is_refuted.clone()
    is_guesser[others[selection.find_guessers(labels[:, others], len(dataset.classes))]] = True
    return losses.where(is_guesser & ~is_vouched).tolist()


def _with_noise_estimate(settings: Settings, answers: Tensor, classes: int) -> Settings:
    are_few = int(answers[:, 1].max()) < selection.MOST_OWN_NETWORKS  # `each` compares all pairs
    rates = selection.estimate_noise(answers, classes, each=settings.models is None and are_few)
    if rates is None:
        return settings
    return filled(settings, noise_estimate=[round(rate, 4) for rate in rates.tolist()])


def _noise_to_go_by(settings: Settings) -> float:
    if settings.noise_rate is not None:
        return settings.noise_rate
    if settings.noise_estimate is None or follows_authors(settings):
        return ASSUMED_NOISE
    return sum(settings.noise_estimate) / len(settings.noise_estimate)


def are_classes_even(args: Settings, dataset: Dataset, recheck: bool = False) -> bool:
    """For crossfit and the audit: --class-prior uniform, if the user or the answers chose it.

    The authors' uniform prior says nothing about the data, so then the answers must agree.
    """
    measured = getattr(args, "even_classes", None)
    if measured is not None and not recheck:
        return measured
    if args.class_prior != "uniform":
        return False
    is_imposed = follows_authors(args) or "class_prior" in DATASETS.get(args.dataset, {})
    if not (is_imposed or recheck):
        return True
    classes = len(dataset.classes)
    noise = selection.estimate_noise(dataset.answers, classes)
    return noise is not None and selection.looks_balanced(dataset.answers, classes, float(noise))


# ---- What the engine needs of them


def recipe(args: Settings) -> Recipe:
    return Recipe(
        optimizer=args.optimizer,
        lr=args.lr,
        epochs=args.epochs,
        batch_size=args.batch_size,
        warmup=args.warmup,
        lr_floor=BASES[args.base].lr_floor if method_of(args).teaches else LR_FLOOR,
        annotator_lr=args.annotator_lr,
        precision=args.precision,
        compile=args.compile,
    )


def has_steady_batches(args: Settings) -> bool:
    method = method_of(args)
    return BASES[args.base].steady_batches if method.teaches else method.steady_batches


# ---- Kept for programs written against a release. Each function changes `args` in place.

OUR_METHODS = ("retina", "crossfit")
CROWD_MODEL_RESNET_LR = baselines.CROWD_MODEL_RESNET_LR


def defaults(args: Namespace, **values: Any) -> None:
    for name, value in values.items():
        if getattr(args, name, None) is None:
            setattr(args, name, value)


def _take(args: Namespace, settings: Settings) -> None:
    """The program may go on to change `args`, so `even_classes` is left to be worked out."""
    vars(args).update(vars(settings), even_classes=None)


def apply_dataset(args: Namespace) -> None:
    _take(args, with_dataset(changed(args)))


def resolve(args: Namespace, dataset: Dataset) -> None:
    _take(args, resolved(changed(args, **dict.fromkeys(MEASURED)), dataset))


def choose_backbone(args: Namespace, items: Items) -> None:
    _take(args, _with_backbone(changed(args), items))


def choose_schedule(args: Namespace, items: int) -> None:
    _take(args, _with_schedule(changed(args), items))


def choose_networks(args: Namespace, dataset: Dataset) -> None:
    _take(args, _with_networks(changed(args, left_out=None), dataset))


def choose_noise(args: Namespace, answers: Tensor, classes: int) -> float:
    settings = _with_noise_estimate(changed(args, noise_estimate=None), answers, classes)
    _take(args, settings)
    return _noise_to_go_by(settings)
