"""The command line of train.py. A flag that is left unset takes its value from presets.py.

The namespace `args` goes no further than train.py, retina.py and presets.py. runs.py and report.py
get the settings as a dictionary, to record and print them.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import selection
from console import refuse as refuse  # released under this module's name
from crowd_models import CROWD_MODELS
from data import MAX_ANNOTATORS, MAX_IMAGE_SIZE, InputError
from hardware import PRECISIONS
from models import BACKBONES
from prepare import LOADERS
from presets import BASES, VOTING_METHODS

PLAIN_BASELINES = ["ensemble", "majority", "majority-mix", "fds", "crowdlab"]
METHODS = ["retina", "crossfit", *PLAIN_BASELINES, *CROWD_MODELS, "truth"]


# ---- Parsing


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        refuse(message)


def within(kind: type, low: float, high: float = 1e9) -> Callable[[str], Any]:
    """An argparse type: an int or a float from `low` to `high`."""

    def number(text: str) -> Any:
        if not low <= kind(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is out of range; give {low:g} to {high:g}")
        return kind(text)

    number.__name__ = kind.__name__  # argparse names the type in its message
    return number


SHARE = within(float, 0, 1)
RATE = within(float, 1e-12)
SEED = within(int, 0, 2**32)


class Group:
    """A titled part of --help, with a line for each flag."""

    def __init__(self, parser: Parser, title: str) -> None:
        self.group = parser.add_argument_group(title)

    def value(self, name: str, kind: Any, text: str, default: Any = None, **more: Any) -> None:
        if default is not None:
            text += f" (default {default})"
        self.group.add_argument(name, type=kind, default=default, help=text, metavar="X", **more)

    def choice(self, name: str, choices: Sequence[str], text: str, default: Any = None) -> None:
        self.value(name, str, f"{text}: {', '.join(choices)}", default, choices=choices)

    def switch(
        self, name: str, text: str, action: Any = "store_true", default: Any = False
    ) -> None:
        self.group.add_argument(name, action=action, default=default, help=text)


def add_data_flags(add: Group) -> None:
    add.value("--dataset", str, f"{', '.join(LOADERS)}, an .npz or a folder", "digits")
    add.value("--data-dir", Path, "where the named data sets live", "datasets")
    add.value("--labels", Path, "tables of real answers", nargs="+", action="extend")
    layouts = "ITEM,ANNOTATOR,LABEL; or ITEM,,LABEL,LABEL... for a wide table"
    add.value("--columns", lambda text: text.split(","), layouts)
    counts = "the labels are votes, a column per class"
    add.switch("--counts", counts, argparse.BooleanOptionalAction, default=None)
    verified = "item,label tables of verified labels, to train on"
    add.value("--trusted", Path, verified, nargs="+", action="extend")
    add.value("--noise", str, "synthetic answers: idn50, sym50 or pair40, or a list of those")
    count = within(int, 1, MAX_ANNOTATORS)
    add.value("--annotators", count, "how many to synthesise (3), or real ones to use, in order")
    add.value("--test-labels", Path, "an item,label table of verified items, held out to test on")
    add.value("--holdout", SHARE, "share of the items on which to compare model and answers", 0.0)
    add.value("--limit", within(int, 2), "keep a seeded sample of this many items, and test items")
    side = within(int, 16, MAX_IMAGE_SIZE)
    add.value("--image-size", side, "side in pixels (224 for dinov2 and resnet18)")
    add.choice("--framing", ["crop", "squeeze"], "to a square (crop for files with dinov2)")
    add.choice("--variant", ["worst", "rand"], "which of dopanim's answers to keep", "worst")
    add.value("--variant-seed", SEED, "for that choice of answers", 0)


def add_method_flags(add: Group) -> None:
    add.choice("--method", METHODS, "what to train", "retina")
    add.choice("--base", list(BASES), "RETINA's base learner", "anne")
    add.switch("--published", "use the base authors' rules and values, and none of our adaptations")
    add.choice("--selection", ["random", "biased", "self"], "how teachers are drawn", "random")
    networks = within(int, 2, 64)
    add.value("--models", networks, "deal the answers to this many networks (3 for a crowd)")
    add.choice("--class-prior", ["uniform", "answers"], "even classes, or the answers' shares")
    add.choice("--guessers", ["drop", "keep"], "annotators who do no better than guessing")
    add.choice("--ties", ["random", "rarer"], "which class wins a tied majority vote")


def add_base_flags(add: Group) -> None:
    add.value("--lambda-u", within(float, 0), "weight of the noisy term")
    add.value("--noise-rate", within(float, 0, 0.99), "share of wrong answers, if you know it")
    add.value("--rho", within(float, 1e-6, 1), "ProMix: share of labels that small loss selects")
    add.value("--tau", SHARE, "ProMix: confidence that selects or guesses a label")
    add.choice("--anne-rule", ["published", "teacher"], "ANNE: the rule of its split")
    add.value("--gamma-r", SHARE, "ANNE: confidence that relabels")
    add.value("--gamma-e", SHARE, "ANNE: eigenvector posterior that is clean", selection.GAMMA_E)
    fewest = within(int, 1, selection.MOST_NEIGHBOURS // 2)
    add.value("--k-min", fewest, "ANNE: fewest neighbours that vote; doubled for the least sure")


def add_training_flags(add: Group) -> None:
    add.choice("--backbone", [*BACKBONES, "dinov2"], "the network")
    add.value("--epochs", within(int, 1), "in all; given alone, it scales the warm-up too")
    add.value("--warmup", within(int, 0), "epochs of plain cross-entropy")
    add.value("--batch-size", within(int, 2), "items per step")
    add.choice("--optimizer", ["sgd", "adam", "adamw"], "the optimiser")
    add.value("--lr", RATE, "initial learning rate")
    add.value("--annotator-lr", RATE, "the same for a baseline's annotator model")
    add.value("--seed", SEED, "for noise, dealing and training", 0)
    add.value("--device", str, "cpu, cuda or cuda:N (default cuda if present)")
    add.choice("--precision", ["auto", *PRECISIONS], "of the backbone", "auto")
    add.switch("--compile", "compile the backbone", argparse.BooleanOptionalAction)
    add.value("--out", Path, "the run folder (default: a new one under results/)")
    add.switch("--resume", "continue a run; it keeps every setting that no flag gives")
    add.group.add_argument("-h", "--help", action="help", help="show this")


def make_parser() -> Parser:
    parser = Parser(
        description="Train a classifier from several annotators' noisy labels. "
        "Alone, a demonstration on digits.",
        usage="%(prog)s [flags]",
        formatter_class=partial(argparse.HelpFormatter, width=120, max_help_position=28),
        allow_abbrev=False,
        add_help=False,  # it would take a section of its own
    )
    add_data_flags(Group(parser, "data"))
    add_method_flags(Group(parser, "method"))
    add_base_flags(Group(parser, "base learners (unset: from the preset and the noise estimate)"))
    add_training_flags(Group(parser, "training (unset: from the preset)"))
    return parser


class Parsed(argparse.Namespace):
    """The settings. `typed` names those that were on the command line, and is not in vars()."""

    __slots__ = ("typed",)
    typed: set[str]


def parse(argv: Sequence[str] | None = None) -> argparse.Namespace:
    parser = make_parser()
    args = parser.parse_args(argv, Parsed())
    blank = argparse.Namespace(**dict.fromkeys(vars(args)))  # argparse gives these no default
    typed = vars(parser.parse_args(argv, blank))
    args.typed = {name for name, value in typed.items() if value is not None}

    if args.noise and args.labels:
        refuse("--noise makes synthetic answers and --labels reads real ones; give one of them")
    if args.columns and not (args.labels and is_a_layout(args.columns)):
        refuse("--columns goes with --labels, as ITEM,ANNOTATOR,LABEL or ITEM,,LABEL,LABEL...")
    return args


def is_a_layout(columns: Sequence[str]) -> bool:
    is_long = len(columns) == 3
    is_wide = len(columns) >= 3 and not columns[1]
    return is_long or is_wide


# ---- Which settings the user gave, and where the others come from

PATHS = ("data_dir", "test_labels")
PATH_LISTS = ("labels", "trusted")
NOT_INHERITED = ("device", "out", "resume")
# With another value of one of these, a resumed run is another experiment than the command reads as.
NOTED_IF_INHERITED = ("published", "selection", "variant", "holdout", "limit")


def unset() -> dict[str, Any]:
    """Each setting as it is when its flag is not given."""
    return vars(make_parser().parse_args([]))


def given(args: argparse.Namespace) -> set[str]:
    """The settings that were typed, or that a program has changed since."""
    changed = {name for name, value in unset().items() if vars(args).get(name, value) != value}
    return changed | args.typed if isinstance(args, Parsed) else changed


def complete(args: argparse.Namespace) -> argparse.Namespace:
    """A copy with every setting. A program may have made `args` before some flag existed."""
    return argparse.Namespace(**unset() | {"left_out": []} | vars(args))


def add_missing(args: argparse.Namespace) -> None:
    """`complete`, in place."""
    vars(args).update(vars(complete(args)))


def inherit(args: argparse.Namespace, config: dict[str, Any], given: set[str]) -> None:
    """Take from a run's `config` every setting that is not `given`, as defaults may have moved."""
    kept = given | set(NOT_INHERITED)
    if "labels" in given:  # real answers and synthetic ones exclude each other
        kept |= {"noise"}
    if "noise" in given:
        kept |= {"labels", "columns"}

    unexpected = []
    for name in sorted(unset().keys() & config.keys() - kept):
        value = config[name]
        if name in NOTED_IF_INHERITED and value != getattr(args, name):
            unexpected.append(f"{name.replace('_', '-')} {value}")
        if value is not None and name in PATHS:
            value = Path(value)
        if value is not None and name in PATH_LISTS:
            value = [Path(path) for path in value]
        setattr(args, name, value)
    if unexpected:
        print(f"note: this run keeps its own settings: {', '.join(unexpected)}")


def check_annotator_lr(args: argparse.Namespace) -> None:
    if args.annotator_lr and args.method not in CROWD_MODELS:
        raise InputError(f"--method {args.method} has no annotator model; drop --annotator-lr")


def note_unused(args: argparse.Namespace, names: set[str] | None = None) -> None:
    """Say which given flags this run ignores, or lets stand in place of a published value.

    Neither is an error, so that one command can serve many methods.
    """
    args = complete(args)
    if names is None:
        names = given(args)
    of_retina = {"base", "published", "selection", "lambda_u", "warmup", "models", "guessers"}
    of_any_base = {name for base in BASES.values() for name in base.flags}

    used = {"class_prior"}  # by the audit, whatever the method
    if args.method == "retina":
        used |= of_retina | set(BASES[args.base].flags)
    elif args.method == "crossfit":
        used |= {"warmup", "guessers"}
    elif args.method == "ensemble":
        used |= {"models"}
    elif args.method in CROWD_MODELS:
        used |= {"warmup"}
    elif args.method in VOTING_METHODS:
        used |= {"ties"}

    ignored = names & (of_retina | of_any_base | {"ties"}) - used
    if ignored:
        print("note: this method ignores", spelled(ignored))
    overriding = names & used & (of_any_base | {"lambda_u", "class_prior", "guessers"})
    if args.published and overriding:
        print("note: --published leaves your own value of", spelled(overriding))


def spelled(names: set[str]) -> str:
    return ", ".join("--" + name.replace("_", "-") for name in sorted(names))
