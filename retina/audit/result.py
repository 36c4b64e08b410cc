"""The whole audit of a trained method: corrected labels, the verdict and any spot check.

There are N items and C classes.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor

from retina.audit import sampling, spot_check, verdict
from retina.audit.blind import from_a_small_crossfit, from_the_folds, of_everything, small_crossfit
from retina.audit.calibration import Calibration
from retina.audit.posterior import Audit, audit_blind, caution
from retina.audit.spot_check import Sample
from retina.items import Dataset
from retina.methods import folds
from retina.methods.folds import Blind
from retina.methods.table import method_of
from retina.settings import Measured, Settings
from retina.training.fit import Trained


class Result(NamedTuple):
    audit: Audit
    verdict: dict[str, Any]
    blind: Tensor  # (N, C), from networks that never saw the item
    guesses: Tensor  # (N,): the classes that they predicted in the out-of-fold test
    is_own_blind: bool  # whether those are the run's networks, and not the audit's
    own_probs: Tensor  # (N, C), which show how confident the classifier is of a new item
    calibration: Calibration | None  # for the classifier
    # From a spot check: its labels (N,), its figures, and what it found of each sampled item.
    checked: Tensor | None = None
    spot_check: dict[str, Any] | None = None
    sample: Sample | None = None


def audit(
    settings: Settings,
    measured: Measured,
    everything: Dataset,
    trained: Trained,
    kept: Callable[[Callable[[], Blind]], Blind] = lambda compute: compute(),
) -> Result:
    """Audit every item, the held-out ones too. `kept` may remember a small crossfit's result."""
    method = method_of(settings)
    even = measured.even_classes
    if method.has_folds:
        setup = of_everything(everything, trained)
        blind = from_the_folds(trained, setup.group)
    else:
        setup = small_crossfit(everything, trained.x, even, settings.seed, trained.inputs.device)
        blind = kept(partial(from_a_small_crossfit, setup))
    found = audit_blind(blind.probs, everything.answers, setup.start, blind.trust)

    # Holding items out may have left someone without answers, and so changed the numbers.
    guessers = [trained.dataset.annotators[number] for number in measured.left_out]
    judged = verdict.judge(
        everything.answers,
        everything.classes,
        predicted=trained.probs.argmax(1),
        blind=blind.guesses,
        corrected=found.posterior.argmax(1),
        trusted=everything.trusted,
        left_out=[everything.annotators.index(name) for name in guessers],
        has_signal=blind.trust > 0,
        keeps_rare_classes=method.keeps_rare_classes,
    )
    own_probs = trained.probs
    if method.has_folds and not settings.final_epochs:  # the folds are the classifier
        own_probs = folds.sharpened(trained.learners, blind.probs)
    # The paper's method and the baselines predict as they are.
    calibration = caution(found.shared) if method.has_folds else None
    return Result(
        found, judged, blind.probs, blind.guesses, method.has_folds, own_probs, calibration
    )


def spot_checked(
    result: Result, dataset: Dataset, draw: sampling.Draw, checked: Tensor | None, is_ours: bool
) -> Result:
    """The result after a spot check, whose labels had no part in training or in the audit."""
    if checked is None:
        return result
    rows, warnings = sampling.random_rows(dataset, draw, checked, is_ours, result.audit)
    outcome = spot_check.apply(dataset, checked, rows, result.audit, result.blind, result.own_probs)
    judged = result.verdict | {
        "confidence": "recalibrated by the spot check",
        "warnings": result.verdict["warnings"] + warnings + outcome.warnings,
    }
    return result._replace(
        audit=outcome.audit,
        verdict=judged,
        checked=checked,
        spot_check=outcome.figures,
        sample=outcome.sample,
        calibration=outcome.calibration,
    )


def with_warning(result: Result, warning: str) -> Result:
    warnings = [*result.verdict["warnings"], warning]
    return result._replace(verdict=result.verdict | {"warnings": warnings})
