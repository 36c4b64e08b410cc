"""What a run says before it trains: its method, its rules and what it assumes."""

import shlex
from collections.abc import Sequence
from typing import Any

import torch

from retina.console import listing
from retina.crowd.agreement import STANDARD_ERRORS, kappas
from retina.crowd.rows import without
from retina.crowd.shares import class_shares
from retina.encoders.languages import MULTILINGUAL
from retina.items import Dataset
from retina.methods import folds, teaching
from retina.methods.table import method_of, methods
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
        print("note: --published leaves your own value of", _spelled(overriding))


def _spelled(names: set[str]) -> str:
    return ", ".join(map(paper.flag_of, sorted(names)))


def warn_if_slow(settings: Settings, device: torch.device) -> None:
    is_cifar = settings.dataset in ("cifar100", "cifar10", "cifar100n", "cifar10n")
    is_preset = settings.backbone in (None, "preact18-signed", "preact18") and not settings.limit
    if device.type == "cpu" and is_cifar and is_preset:
        cost = "this preset needs a GPU; a CPU would take weeks or months"
        source = shlex.join(["--dataset", settings.dataset, "--data-dir", str(settings.data_dir)])
        print(f"note: {cost}. This finishes here in minutes:")
        print(f"  python train.py {source} --backbone cnn --limit 5000 --epochs 10", flush=True)


def header(settings: Settings, measured: Measured, dataset: Dataset, rules: str) -> None:
    """For resolved settings, and the items to train on."""
    _training(settings, measured, len(dataset.annotators))
    print(f"rules       {rules}")
    _assumptions(settings, measured, dataset)


def note_edits(versions: Sequence[dict[str, Any]]) -> None:
    """For each version of the code that trains a run, any files that differ from its commit."""
    for code in versions:
        if code["edited"]:
            commit = (code["commit"] or "none").removesuffix("-dirty")
            print(f"code        differs from commit {commit} in {listing(code['edited'])}")


def _training(settings: Settings, measured: Measured, annotators: int) -> None:
    device = torch.device(str(settings.device))
    print(f"method      {_whose_method(settings)}")
    print(f"est. noise  {_noise_in_words(settings, measured)}")
    method = _method_in_words(settings, measured, annotators)
    network = f"{settings.backbone} on {device}"
    precision = models.choose_precision(settings.precision, device)
    if method_of(settings).has_folds:
        precision = folds.precision(settings, device)
    if precision != "float32":
        network += f" in {precision}"
    print(f"training    {method}, {settings.epochs} epochs, {network}", flush=True)
    if settings.backbone == MULTILINGUAL:
        print("note: this is the multilingual encoder, for texts that the English one reads badly")
    if settings.compile:
        print("note: compiling may hold up the first epochs for a minute or two", flush=True)
    if method_of(settings).teaches and settings.warmup == settings.epochs:
        print("note: every epoch is warm-up, so nothing is taught; raise --epochs")


def _whose_method(settings: Settings) -> str:
    if method_of(settings).teaches:
        return "RETINA, the paper's method"
    if settings.method == "crossfit":
        return "crossfit, which is our method; for the paper's, RETINA, give --base anne"
    return f"{settings.method}, which is here to compare RETINA with"


def _assumptions(settings: Settings, measured: Measured, dataset: Dataset) -> None:
    """Say whom the run leaves out, and how common it takes each class."""
    names = [dataset.annotators[number] for number in measured.left_out]
    if names:
        why = "no better than guessing by their own class shares, or worse"
        remedy = "their answers are still audited, and --guessers keep overrides this"
        print(f"note: no network learns from {listing(names)}: {why}; {remedy}")
    elif len(dataset.annotators) == 2:
        labels = data.columns(dataset.answers, len(dataset.train))
        kappa, error = kappas(labels, len(dataset.classes))
        overlaps = (labels >= 0).all(1).any()
        if overlaps and kappa[0, 1] <= STANDARD_ERRORS * error[0, 1]:
            problem = "the two annotators agree no more than by chance"
            print(f"note: {problem}; without a third, one cannot tell who is wrong")

    answers = without(dataset.answers, measured.left_out)
    shares = class_shares(answers, len(dataset.classes))
    if shares.max() < NOTABLE_RATIO * shares.min():
        return
    spread = f"the classes get from {shares.min():.1%} to {shares.max():.1%} of the answers"
    teaches_as_even = method_of(settings).teaches and settings.class_prior == "uniform"
    if measured.even_classes or teaches_as_even:
        print(f"note: {spread}, and are taken as even; if they are not, give --class-prior answers")
    elif settings.class_prior == "answers":
        print(f"note: {spread}; if you know that they are even, give --class-prior uniform")


def _noise_in_words(settings: Settings, measured: Measured) -> str:
    text = "none: no overlap"
    if measured.noise_estimate:
        rates = [f"{rate:.1%}" for rate in measured.noise_estimate]
        text = f"{listing(rates)}, from agreement"
    if measured.left_out:
        text += ", among those who do not guess"
    if settings.noise_rate is not None:
        text += f"; using {settings.noise_rate:.1%}"
    elif settings.published and method_of(settings).teaches:
        text += "; not used, as the base learner keeps its authors' values"
    return text


def _method_in_words(settings: Settings, measured: Measured, annotators: int) -> str:
    networks = f"{annotators - len(measured.left_out)} networks"
    if settings.models:
        networks = f"{settings.models} networks on dealt answers"
    if method_of(settings).teaches:
        return f"retina with {settings.base}, warm-up {settings.warmup}, {networks}"
    if "models" in method_of(settings).flags:
        return f"{settings.method}, {networks}"
    if settings.final_epochs:
        return f"crossfit, with a last network from epoch {folds.fold_epochs(settings) + 1}"
    return settings.method
