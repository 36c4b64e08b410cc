"""What a setting becomes when no flag gives it: train.py's presets, with ours on top.

Each step returns a copy. Nothing here may go by a true label.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor

from retina import hardware
from retina.console import keep_quiet
from retina.crowd.agreement import estimate_noise
from retina.crowd.rows import without
from retina.crowd.shares import agree_on_even_classes, looks_balanced
from retina.datasets import named
from retina.encoders import backbones, languages
from retina.items import Dataset, Items
from retina.methods import crossfit, folds, teaching
from retina.methods.guessers import guessers_in
from retina.methods.table import METHODS, follows_authors, method_of
from retina.paper import data
from retina.paper import train as paper
from retina.paper.data import InputError
from retina.paper.train import BASES, filled
from retina.settings import HUB_PREFIX, Measured, Settings, check_choices

MOST_OWN_NETWORKS = 8
MOST_CONFUSION_CELLS = 200_000_000
MOST_PROBABILITIES = 50_000_000  # items x classes. The audit and labels.csv have one for each.
_PLENTY_PER_CLASS = 500
_EPOCHS_WITH_PLENTY = 2 / 3  # of the usual ones. The rest would gain about a point at most.
# Crossfit on a ResNet: 30 epochs of its folds, and then 90 of a last network.
_TWO_STAGES = {usual: usual._replace(epochs=120) for usual in (paper.TABLE_4, paper.TABLE_6)}
_FINAL_SHARE = 90 / 120


def from_given(given: Mapping[str, Any]) -> Settings:
    """These settings, with the method that they imply: crossfit for a user's own answers."""
    settings = Settings(**given)
    is_the_papers = named.is_named(settings.dataset) or settings.noise or asks_for_retina(given)
    return filled(settings, method="retina" if is_the_papers else "crossfit")


def asks_for_retina(given: Mapping[str, Any]) -> bool:
    """Whether a flag is given that RETINA uses, and crossfit does not."""
    of_the_bases = {name for base in BASES.values() for name in teaching.flags_of(base)}
    retinas_own = (of_the_bases | set(METHODS["retina"].flags)) - set(METHODS["crossfit"].flags)
    return not retinas_own.isdisjoint(given)


def resolved(settings: Settings, dataset: Dataset) -> tuple[Settings, Measured]:
    """With a value in place of every default. `dataset` has the items to train on."""
    classes = len(dataset.classes)
    check_choices(settings)
    _check_size(len(dataset.train), classes)
    _check_method(settings, dataset)
    settings = filled(settings, published=named.is_named(settings.dataset))
    settings = _with_backbone(settings, dataset.train)
    settings = _with_schedule(settings, len(dataset.train), classes)
    settings, left_out = _with_networks(settings, dataset)

    answers = without(dataset.answers, left_out)
    estimate = _noise_estimate(settings, answers, classes)
    noise = _noise_to_go_by(settings, estimate)
    for base in (BASES[settings.base], *BASES.values()):  # all, as config.json lists every flag
        values = teaching.authors_values(base, settings, classes, noise)
        settings = filled(settings, **values | teaching.our_values(base, settings))
    is_even = follows_authors(settings) or looks_balanced(answers, classes, noise)
    settings = filled(settings, class_prior="uniform" if is_even else "answers", ties="random")

    on_features = paper.learns_from_features(settings.backbone)
    deals = folds.deals_for(len(dataset.train)) if on_features else 1
    even = _are_classes_even(settings, dataset)
    return settings, Measured(left_out, estimate, even, deals, _encoder(settings, dataset.train))


def _check_size(items: int, classes: int) -> None:
    if items * classes > MOST_PROBABILITIES:
        problem = f"{items:,} items x {classes:,} classes is over the limit, {MOST_PROBABILITIES:,}"
        why = "as the audit holds each item's probability of each class in memory"
        remedy = f"use at most {MOST_PROBABILITIES // classes:,} items at a time, or merge classes"
        raise InputError(f"{problem}, {why}; {remedy}")


def _check_method(settings: Settings, dataset: Dataset) -> None:
    method = method_of(settings)
    if settings.annotator_lr and "annotator_lr" not in method.flags:
        raise InputError(f"--method {settings.method} has no annotator model; drop --annotator-lr")
    if method.needs_truth and not (dataset.train.y >= 0).any():
        problem = f"--method {settings.method} needs true labels"
        raise InputError(f"{problem} (y_train, or train/<class>/ folders); choose another")
    cells = len(dataset.annotators) * len(dataset.classes) ** 2
    if method.keeps_confusions and cells > MOST_CONFUSION_CELLS:
        limit = f"this baseline's limit of {MOST_CONFUSION_CELLS // 10**6} million"
        raise InputError(f"annotators x classes^2 is past {limit}; choose another --method")


def _with_backbone(settings: Settings, items: Items) -> Settings:
    if settings.prompt and not items.texts:
        raise InputError("--prompt goes before texts, and the data set has none; drop it")
    if items.texts:
        backbone = settings.backbone or languages.default_backbone(items.texts)
        settings = replace(settings, backbone=backbone)
        if not settings.backbone.startswith(HUB_PREFIX):
            raise InputError("the data set holds texts; give --backbone hf:NAME, or none")
    if items.files and not named.is_named(settings.dataset):
        settings = filled(settings, backbone="dinov2")
    if not (settings.backbone or "").startswith(HUB_PREFIX):
        return paper.with_backbone(settings, items)

    if not (items.texts or items.is_image):
        raise InputError("the data set holds features; use --backbone mlp, without --image-size")
    if settings.image_size or settings.framing:
        raise InputError("such a model has its own preprocessing; drop --image-size and --framing")
    return settings


def _encoder(settings: Settings, items: Items) -> backbones.Encoder | None:
    if not backbones.is_frozen(settings.backbone):
        return None
    precision = "float32" if named.is_named(settings.dataset) else settings.precision
    device = hardware.choose_device(settings.device, keep_quiet)
    encoder = backbones.pin(settings.backbone, precision, device)
    if items.texts:
        languages.check_readable(encoder, items.texts)
        given = settings.prompt
        encoder["prompt"] = backbones.declared_prompt(encoder) if given is None else given
    return encoder


def _with_schedule(settings: Settings, items: int, classes: int) -> Settings:
    """A method's own rates come before the backbone's schedule."""
    method = method_of(settings)
    kind = "features" if paper.learns_from_features(settings.backbone) else "pixels"
    plenty = method.rates.get("plenty", {})
    is_plenty = items >= max(paper.MANY_ITEMS, _PLENTY_PER_CLASS * classes)
    is_free = all(getattr(settings, name) is None for name in plenty)  # they only go together
    has_plenty = bool(plenty) and is_plenty and is_free and kind == "features"
    is_shortened = has_plenty and settings.epochs is None and settings.warmup is None
    if has_plenty:
        settings = filled(settings, **plenty)
    if settings.backbone in paper.SCHEDULES:
        kind = "resnet"
    settings = filled(settings, **method.rates.get(kind, {}))
    departures = BASES[settings.base].schedules if method.teaches else {}
    if method.has_folds:
        departures = _TWO_STAGES
    warmup = settings.warmup
    settings = paper.with_schedule(settings, items, departures)
    if is_shortened:
        settings = replace(settings, epochs=round(_EPOCHS_WITH_PLENTY * settings.epochs))
    if method.has_folds:
        return _with_stages(replace(settings, warmup=warmup))
    return replace(settings, final_epochs=0)


def _with_stages(settings: Settings) -> Settings:
    """Crossfit's epochs are those of its folds, warm-up first, and then any last network's."""
    has_two = paper.SCHEDULES.get(settings.backbone) in _TWO_STAGES
    share = _FINAL_SHARE if has_two else 0
    settings = filled(settings, final_epochs=int(share * settings.epochs))
    fold_epochs = folds.fold_epochs(settings)
    on_features = paper.learns_from_features(settings.backbone)
    settings = filled(settings, warmup=crossfit.warmup_for(fold_epochs, on_features))
    if fold_epochs < max(1, settings.warmup):
        problem = f"{settings.final_epochs} of the {settings.epochs} epochs are --final-epochs"
        raise InputError(f"{problem}, which leaves too few for --warmup; raise --epochs")
    return settings


def _with_networks(settings: Settings, dataset: Dataset) -> tuple[Settings, list[int]]:
    """With `models` and `guessers`; and the annotators who are left out for guessing."""
    # Algorithm 1 has a network for each annotator, however many. Counted votes name no annotators.
    any_number = follows_authors(settings) and not dataset.is_anonymous
    are_few = any_number or len(dataset.annotators) <= MOST_OWN_NETWORKS
    has_own_networks = are_few and data.has_own_networks(dataset.answers, len(dataset.train))

    settings = filled(settings, guessers="keep" if follows_authors(settings) else "drop")
    drops_guessers = settings.guessers == "drop" and "guessers" in method_of(settings).flags
    left_out = guessers_in(dataset) if has_own_networks and drops_guessers else []

    if has_own_networks and len(dataset.annotators) - len(left_out) >= 2:
        return settings, left_out
    return filled(settings, models=paper.CROWD_NETWORKS), left_out


def _noise_estimate(settings: Settings, answers: Tensor, classes: int) -> list[float] | None:
    are_few = int(answers[:, 1].max()) < MOST_OWN_NETWORKS  # `each` compares all pairs
    rates = estimate_noise(answers, classes, each=settings.models is None and are_few)
    return None if rates is None else [round(rate, 4) for rate in rates.tolist()]


def _noise_to_go_by(settings: Settings, estimate: list[float] | None) -> float:
    if settings.noise_rate is not None:
        return settings.noise_rate
    if estimate is None or follows_authors(settings):
        return teaching.ASSUMED_NOISE
    return sum(estimate) / len(estimate)


def _are_classes_even(settings: Settings, dataset: Dataset) -> bool:
    """For crossfit and the audit: --class-prior uniform, if the user or the answers chose it.

    The authors' uniform prior says nothing about the data, so then the answers must agree.
    """
    if settings.class_prior != "uniform":
        return False
    is_imposed = follows_authors(settings) or "class_prior" in named.settings_of(settings.dataset)
    return not is_imposed or agree_on_even_classes(dataset.answers, len(dataset.classes))
