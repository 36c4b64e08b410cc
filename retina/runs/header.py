"""What a run prints before it trains: its method, whose rules it follows, and what it assumes."""

import shlex
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from retina.console import listing, print_entry
from retina.crowd.agreement import STANDARD_ERRORS, kappas
from retina.crowd.rows import without
from retina.crowd.shares import class_shares
from retina.encoders.languages import MULTILINGUAL
from retina.items import Dataset
from retina.methods import folds, teaching
from retina.methods.table import follows_authors, method_of, methods
from retina.paper import data, models
from retina.paper import train as paper
from retina.paper.train import BASES
from retina.settings import Measured, Settings

NOTABLE_RATIO = 1.2  # of the largest class's share of the answers to the smallest's


def note_unused(settings: Settings, names: set[str]) -> None:
    """Say which given flags this run ignores, or lets stand in place of a published value.

    Neither is an error, so that one command can serve many methods.
    """
    of_any_method = {name for method in methods().values() for name in method.flags}
    of_any_base = {name for base in BASES.values() for name in teaching.flags_of(base)}

    method = method_of(settings)
    used = {"class_prior", *method.flags}  # the audit uses the prior, whatever the method
    if method.teaches:
        used |= teaching.flags_of(BASES[settings.base])

    ignored = names & (of_any_method | of_any_base) - used
    if ignored:
        print("note: this method ignores", _spelled(ignored))
    overriding = names & used & (of_any_base | {"lambda_u", "class_prior", "guessers"})
    if settings.published and overriding:
        print("note: despite --published, the run uses your value of", _spelled(overriding))


def _spelled(names: set[str]) -> str:
    return ", ".join(map(paper.flag_of, sorted(names)))


def warn_if_slow(settings: Settings, device: torch.device) -> None:
    is_cifar = settings.dataset in ("cifar100", "cifar10", "cifar100n", "cifar10n")
    is_preset = settings.backbone in (None, "preact18-signed", "preact18") and not settings.limit
    if device.type == "cpu" and is_cifar and is_preset:
        cost = "this run needs a GPU, as a CPU would take weeks or months"
        source = shlex.join(["--dataset", settings.dataset, "--data-dir", str(settings.data_dir)])
        print(f"note: {cost}. A smaller one finishes here in minutes:")
        print(f"  python train.py {source} --backbone cnn --limit 5000 --epochs 10", flush=True)


def header(settings: Settings, measured: Measured, dataset: Dataset, rules: str) -> None:
    """For resolved settings, and the items to train on."""
    _describe_noise(settings, measured)
    print_entry("method", _whose_method(settings))
    print_entry("rules", rules)
    _describe_training(settings, measured, len(dataset.annotators))
    _note_spammers(measured, dataset)
    _note_class_balance(settings, measured, dataset)


def note_edits(versions: Sequence[dict[str, Any]]) -> None:
    """For each version of the code that trains a run, any files that differ from its commit."""
    for code in versions:
        if code["edited"]:
            commit = (code["commit"] or "none").removesuffix("-dirty")
            print_entry("code", f"It differs from commit {commit} in {listing(code['edited'])}.")


def _describe_noise(settings: Settings, measured: Measured) -> None:
    """The noise rate that the run goes by. A published base learner uses no estimate."""
    if settings.noise_rate is not None:
        print_entry(
            "noise", f"The run assumes that {settings.noise_rate:.1%} of answers are wrong."
        )
    elif measured.noise_estimate and not follows_authors(settings):
        rates = listing([f"{rate:.1%}" for rate in measured.noise_estimate])
        whose = "the annotators' agreement"
        if measured.left_out:
            whose += ", without the spammers,"
        print_entry("noise", f"From {whose} we estimate that {rates} of their answers are wrong.")


def _whose_method(settings: Settings) -> str:
    if method_of(settings).teaches:
        return f"RETINA, the paper's method, with the base learner {settings.base}"
    if settings.method == "crossfit":
        return "crossfit, which is our method. For the paper's method, RETINA, give --base anne."
    return f"{settings.method}, a method to compare RETINA with"


def _describe_training(settings: Settings, measured: Measured, annotators: int) -> None:
    method = method_of(settings)
    device = torch.device(str(settings.device))
    precision = models.choose_precision(settings.precision, device)
    if method.has_folds:
        precision = folds.precision(settings, device)
    backbone = f"the backbone {settings.backbone} on {device}"
    if precision != "float32":
        backbone += f" in {precision}"
    schedule = f"{_epochs_in_words(settings)}, with {backbone}"
    if "models" not in method.flags:
        print_entry("training", schedule)
    elif settings.models:
        print_entry("training", f"{settings.models} networks share the answers for {schedule}")
    else:
        print_entry("training", f"{annotators - len(measured.left_out)} networks for {schedule}")

    if settings.backbone == MULTILINGUAL:
        print("note: this is the multilingual encoder, for texts that the English one reads badly")
    if settings.compile:
        print("note: compiling may hold up the first epochs for a minute or two", flush=True)
    if method.teaches and settings.warmup == settings.epochs:
        print("note: every epoch is warm-up, so no network teaches another; raise --epochs")


def _epochs_in_words(settings: Settings) -> str:
    epochs = f"{settings.epochs} epochs"
    if method_of(settings).teaches:
        return f"{epochs} ({settings.warmup} of warm-up)"
    if settings.final_epochs:
        return f"{epochs} ({settings.final_epochs} for a last network on all items)"
    return epochs


def _note_spammers(measured: Measured, dataset: Dataset) -> None:
    names = [dataset.annotators[number] for number in measured.left_out]
    if names:
        why = "whose answers are no better than random ones"
        remedy = "the audit still covers them, and --guessers keep trains on them too"
        print(f"note: no network learns from {listing(names)}, {why}; {remedy}")
    elif len(dataset.annotators) == 2:
        labels = data.columns(dataset.answers, len(dataset.train))
        kappa, error = kappas(labels, len(dataset.classes))
        overlaps = (labels >= 0).all(1).any()
        if overlaps and kappa[0, 1] <= STANDARD_ERRORS * error[0, 1]:
            problem = "the two annotators agree no more than by chance"
            print(f"note: {problem}; without a third, one cannot tell who is wrong")


def _note_class_balance(settings: Settings, measured: Measured, dataset: Dataset) -> None:
    """If the answers are imbalanced, say what the run assumes about the classes."""
    classes = len(dataset.classes)
    shares = class_shares(without(dataset.answers, measured.left_out), classes)
    if _is_balanced(shares):
        return
    spread = f"the classes have {shares.min():.1%} to {shares.max():.1%} of the answers"
    teaches_as_even = method_of(settings).teaches and settings.class_prior == "uniform"
    if measured.even_classes or teaches_as_even:
        # Synthetic noise skews the answers, but then the true classes are known.
        truth = dataset.train.y[dataset.train.y >= 0]
        if not (settings.noise and _is_balanced(truth.bincount(minlength=classes))):
            remedy = "if they are not, give --class-prior answers"
            print(f"note: {spread}, and are taken as balanced; {remedy}")
    elif settings.class_prior == "answers":
        print(f"note: {spread}; if you know that they are balanced, give --class-prior uniform")


def _is_balanced(sizes: Tensor) -> bool:
    return bool(sizes.max() < NOTABLE_RATIO * sizes.min())
