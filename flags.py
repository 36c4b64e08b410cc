"""The flags of train.py: a line for each. One that is left unset takes its value from the presets there."""

import argparse
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from baselines import CROWD_MODELS
from data import MAX_ANNOTATORS, MAX_IMAGE_SIZE
from prepare import NAMED

METHODS = ["retina", "ensemble", "majority", "majority-mix", "fds", "crowdlab", *CROWD_MODELS, "truth"]


def refuse(message: str) -> NoReturn:
    print("error:", *message.split(), file=sys.stderr)
    sys.exit(2)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        refuse(message)


def within(kind: type, low: float, high: float = 1e9) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not low <= kind(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is out of range; give {low:g} to {high:g}")
        return kind(text)

    number.__name__ = kind.__name__  # argparse names the type in its message
    return number


def parse(argv: Sequence[str] | None = None) -> argparse.Namespace:
    parser = Parser(
        description="Train a classifier from several annotators' noisy labels. Alone, a demonstration on digits.",
        usage="%(prog)s [flags]",
        formatter_class=partial(argparse.HelpFormatter, width=120),
        allow_abbrev=False,
    )
    share, rate = within(float, 0, 1), within(float, 1e-12)

    def flag(name: str, kind: Any, text: str, default: Any = None, **more: Any) -> None:
        if isinstance(kind, list):
            text, kind, more = f"{text}: {', '.join(kind)}", str, {"choices": kind}
        text += f" (default {default})" * (default is not None)
        group.add_argument(name, type=kind, default=default, help=text, metavar="X", **more)

    group = parser.add_argument_group("data")
    flag("--dataset", str, f"{', '.join(NAMED)}, an .npz or a folder", "digits")
    flag("--data-dir", Path, "where the named data sets live", "datasets")
    flag("--labels", Path, "tables of real answers", nargs="+", action="extend")
    flag("--columns", lambda text: text.split(","), "ITEM,ANNOTATOR,LABEL; or ITEM,,LABEL,LABEL... for a wide table")
    flag("--noise", str, "synthetic answers: idn50, or a rate per annotator as in idn30,idn50")
    flag("--annotators", within(int, 1, MAX_ANNOTATORS), "how many to synthesise (3), or real ones to use, in order")
    flag("--test-labels", Path, "an item,label table of trusted items to hold out as the test set")
    flag("--holdout", share, "share of the items set aside to compare the model with their answers", 0.0)
    flag("--limit", within(int, 2), "keep a seeded sample of this many training items, and of test items")
    flag("--image-size", within(int, 16, MAX_IMAGE_SIZE), "side in pixels (224 for dinov2 and resnet18)")
    flag("--variant", ["worst", "rand"], "which of dopanim's answers to keep", "worst")

    group = parser.add_argument_group("method")
    flag("--method", METHODS, "what to train", "retina")
    flag("--base", ["anne", "dividemix", "promix"], "RETINA's base learner", "anne")
    flag("--selection", ["random", "biased", "self"], "how teachers are drawn", "random")
    flag("--models", within(int, 2, 64), "deal the answers to this many networks (3 for a crowd)")

    group = parser.add_argument_group("base learners (unset: from the preset and the noise estimate)")
    flag("--lambda-u", within(float, 0), "weight of the noisy term")
    flag("--noise-rate", within(float, 0, 0.99), "share of the answers that are wrong, in place of the estimate")
    flag("--class-prior", ["uniform", "answers"], "DivideMix and ProMix: the class shares to assume")
    flag("--rho", within(float, 1e-6, 1), "ProMix: share of the labels that small loss selects")
    flag("--tau", share, "ProMix: confidence that selects or guesses a label")
    flag("--anne-rule", ["published", "teacher"], "ANNE: the rule of its split")
    flag("--gamma-r", share, "ANNE: confidence that relabels")
    flag("--gamma-e", share, "ANNE: eigenvector posterior that counts as clean", 0.5)
    flag("--k-min", within(int, 1, 100), "ANNE: fewest neighbours that vote; twice as many for the least sure")

    group = parser.add_argument_group("training (unset: from the preset)")
    flag("--backbone", ["preact18-signed", "preact18", "resnet18", "dinov2", "cnn", "mlp"], "the network")
    flag("--epochs", within(int, 1), "all epochs, warm-up included; given alone, it scales warm-up too")
    flag("--warmup", within(int, 0), "epochs of plain cross-entropy")
    flag("--batch-size", within(int, 2), "items per step")
    flag("--optimizer", ["sgd", "adam", "adamw"], "the optimiser")
    flag("--lr", rate, "initial learning rate")
    flag("--annotator-lr", rate, "the same for a baseline's annotator model")
    flag("--seed", within(int, 0, 2**32), "for noise, dealing and training", 0)
    flag("--device", str, "cpu, cuda or cuda:N (default cuda if present)")
    flag("--precision", ["auto", "float32", "bfloat16", "float16"], "of the backbone", "auto")
    group.add_argument("--compile", action="store_true", help="compile the backbone")
    flag("--out", Path, "the run folder (default: a new one under results/)")
    group.add_argument("--resume", action="store_true", help="continue the run that this same command began")

    args = parser.parse_args(argv)
    if args.noise and args.labels:
        refuse("--noise makes synthetic answers and --labels reads real ones; give one of them")
    if args.columns and (not args.labels or len(args.columns) < 3 or (args.columns[1] and len(args.columns) > 3)):
        refuse("--columns goes with --labels, as ITEM,ANNOTATOR,LABEL or ITEM,,LABEL,LABEL...")
    if args.annotator_lr and args.method not in CROWD_MODELS:
        refuse(f"--method {args.method} has no annotator model; drop --annotator-lr")
    return args


def note_unused(args: argparse.Namespace) -> None:
    """Say which flags this run ignores. It is no error, so that one command can serve many methods."""
    own = {"dividemix": "noise_rate class_prior", "promix": "noise_rate class_prior rho tau"}
    own |= {"anne": "anne_rule gamma_r gamma_e k_min", "retina": "base selection lambda_u warmup models"}
    used = f"{own['retina']} {own[args.base]}" if args.method == "retina" else "models" * (args.method == "ensemble")
    used += " warmup" * (args.method in CROWD_MODELS)
    unused, unset = set(" ".join(own.values()).split()) - set(used.split()), parse([])
    if given := [f"--{name}" for name in sorted(unused) if getattr(args, name) != getattr(unset, name)]:
        print("note: this method ignores", ", ".join(given).replace("_", "-"))
