"""The table of every --method."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from retina.methods import crossfit, folds, teaching
from retina.methods.baselines import (
    Mixed,
    Plain,
    crowdlab,
    dawid_skene,
    ensemble,
    on_labels,
    true_labels,
    vote,
    with_crowd_model,
)
from retina.methods.crowd_models import CROWD_MODELS, CrowdModel
from retina.methods.setup import Built, Setup
from retina.paper.data import InputError
from retina.settings import Settings

CROWD_MODEL_RESNET_LR = 1e-3
_OURS = "ours, not the paper's"


class Method(NamedTuple):
    build: Callable[[Setup], Built]
    flags: tuple[str, ...] = ()  # those that it uses beyond the ones that all methods use
    rules: str = "a baseline, as we implement it"
    # Where it departs from the usual optimiser: on "features", on a "resnet", on other "pixels".
    # "plenty" comes before "features", where there are many items and many of each class.
    rates: Mapping[str, Mapping[str, Any]] = {}
    has_folds: bool = False  # its learners are those of folds.py, and so can serve the audit
    keeps_confusions: bool = False  # a C x C matrix for each annotator
    keeps_rare_classes: bool = False  # it takes no rare class's labels for noise
    needs_truth: bool = False
    steady_batches: bool = True  # few batch sizes recur, so tuning cuDNN for each one pays
    teaches: bool = False  # it is Algorithm 1, and has a base learner


METHODS = {
    "retina": Method(
        build=teaching.build,
        flags=("base", "published", "selection", "lambda_u", "warmup", "models", "guessers"),
        teaches=True,
    ),
    "crossfit": Method(
        build=folds.build,
        flags=("warmup", "final_epochs", "guessers"),
        rules=_OURS,
        rates={
            "features": {"optimizer": "adamw", "lr": crossfit.LR},
            # Small steps are mostly overhead.
            "plenty": {"batch_size": folds.LARGE_BATCH, "lr": 4 * crossfit.LR},
        },
        has_folds=True,
        keeps_rare_classes=True,
    ),
    "ensemble": Method(ensemble, flags=("models",)),
    "majority": Method(partial(on_labels, vote, Plain), ("ties",), keeps_rare_classes=True),
    "majority-mix": Method(partial(on_labels, vote, Mixed), flags=("ties",), rules=_OURS),
    "fds": Method(partial(on_labels, dawid_skene, Plain), keeps_confusions=True),
    "crowdlab": Method(partial(on_labels, crowdlab, Plain), flags=("ties",)),
    "truth": Method(partial(on_labels, true_labels, Plain), rules=_OURS, needs_truth=True),
}


def _crowd_method(model: type[CrowdModel]) -> Method:
    """These were made for Adam: see docs/baselines.md."""
    usual = {"optimizer": "adamw", "lr": model.lr, "annotator_lr": model.annotator_lr}
    return Method(
        build=partial(with_crowd_model, model),
        flags=("warmup", "annotator_lr"),
        rates={"features": usual, "pixels": usual, "resnet": usual | {"lr": CROWD_MODEL_RESNET_LR}},
        keeps_confusions=True,
        steady_batches=model.steady_batches,
    )


def methods() -> dict[str, Method]:
    """Every --method: those in METHODS, and one for each of the CROWD_MODELS."""
    return METHODS | {name: _crowd_method(model) for name, model in CROWD_MODELS.items()}


def method_of(settings: Settings) -> Method:
    if settings.method not in methods():
        remedy = f"choose from {', '.join(methods())}"
        raise InputError(f"--method: invalid choice {settings.method!r}; {remedy}")
    return methods()[settings.method]


def follows_authors(settings: Settings) -> bool:
    return settings.published and method_of(settings).teaches
