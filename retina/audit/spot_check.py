"""The spot check: true labels for a random sample, and what they show. Ours, not the paper's.

No rule can see a mistake that the whole crowd shares, but a hundred random checks can. They say
how often the corrected labels are right, and they set two numbers that make a confidence honest.

There are N items and C classes, and the sample has n items. `checked` (N,) holds the true class of
each checked item, and NO_LABEL for the others.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import torch.nn.functional as F
from torch import Tensor

from retina.audit import tables
from retina.audit.calibration import Calibration, fit_calibration, recalibrated
from retina.audit.posterior import Audit, doubt_overruling
from retina.audit.sampling import FEWEST_CHECKED, open_items
from retina.audit.verdict import is_clearly_ahead
from retina.console import Say
from retina.crowd.agreement import percent
from retina.items import Dataset
from retina.methods import crossfit
from retina.paper.data import NO_LABEL, InputError

_KEEP_AT = (90, 95)  # per cent of the kept labels that are expected to be right
_KEEP_MARGIN = 0.02  # by which the sample's own 95% interval may reach below that


def usable(dataset: Dataset, checked: Tensor, say: Say) -> Tensor:
    """`checked` without any trusted items. Too few labels are refused."""
    is_open = open_items(dataset)
    is_also_trusted = (checked >= 0) & ~is_open
    if dataset.trusted is not None and is_also_trusted.any():
        for row in (is_also_trusted & (checked != dataset.trusted)).nonzero()[:, 0].tolist():
            problem = f"item {dataset.train.ids[row]} has one trusted label and another checked one"
            raise InputError(f"{problem}; make them agree")
        say(f"note: the spot check leaves out {int(is_also_trusted.sum()):,} trusted items")

    count = int((checked[is_open] >= 0).sum())
    needed = max(1, min(FEWEST_CHECKED, int(is_open.sum())))
    if count < needed:
        problem = f"the spot check has {count} labels that are not also trusted, and needs {needed}"
        raise InputError(f"{problem}; fill in more of the sample, from the top")
    return checked.where(is_open, NO_LABEL)


class Sample(NamedTuple):
    """The corrected labels of the random sample, as if they were not checked."""

    confidence_before: Tensor  # (n,)
    confidence: Tensor  # (n,): recalibrated
    is_right: Tensor  # (n,)


class Outcome(NamedTuple):
    audit: Audit  # recalibrated, and sure of the checked labels
    calibration: Calibration  # for the classifier
    figures: dict[str, Any]  # for summary.json
    warnings: list[str]
    sample: Sample


def apply(
    dataset: Dataset, checked: Tensor, rows: Tensor, found: Audit, blind: Tensor, probs: Tensor
) -> Outcome:
    """Measure the audit that was `found` without the `checked` labels, and then correct it.

    Every checked item gets its label, but only the random sample, `rows` (n,), measures anything.
    The classifier is taken to be right on a new item as often as the `blind` probabilities are on
    these. Its confidence is read from `probs`. Both are (N, C).
    """
    truth = checked[rows]
    is_open = open_items(dataset)
    is_right = found.posterior[rows].argmax(1) == truth

    for_labels = fit_calibration(found.posterior[rows], is_right)
    for_classifier = fit_calibration(probs[rows], blind[rows].argmax(1) == truth)
    posterior = recalibrated(found.posterior, for_labels)
    votes = crossfit.count_votes(dataset.answers, *posterior.shape)
    posterior = doubt_overruling(posterior, votes, dataset.trusted)
    posterior[~is_open] = found.posterior[~is_open]
    confidence = posterior.amax(1)
    sample = Sample(found.posterior[rows].amax(1), confidence[rows], is_right)
    is_checked = checked >= 0
    posterior[is_checked] = F.one_hot(checked[is_checked], posterior.shape[1]).to(posterior)
    item, _, label = dataset.answers.unbind(1)
    corrected = found._replace(
        posterior=posterior, p_correct=posterior[item, label], as_if_unchecked=confidence
    )

    is_verified = is_checked | ~is_open
    figures = {
        "checked": len(rows),
        "labels_right": _estimate(is_right.float(), int(is_open.sum())),
        "vote_right": _vote_right(votes[rows], truth, is_right, int(votes[is_open].any(1).sum())),
        "keep": [_keep(confidence, is_verified, sample, at) for at in _KEEP_AT],
    }
    warnings = _warn_if_the_vote_wins(votes[rows], truth, is_right)
    return Outcome(corrected, for_classifier, figures, warnings, sample)


def as_verified(dataset: Dataset, checked: Tensor | None) -> Dataset:
    """For the tables and pictures, which mark checked items as they do trusted ones."""
    if checked is None:
        return dataset
    if dataset.trusted is None:
        return replace(dataset, trusted=checked)
    return replace(dataset, trusted=checked.maximum(dataset.trusted))


def _estimate(scores: Tensor, population: int) -> dict[str, float]:
    """The mean of a `population`'s scores from a sample's, with a 95% interval, in per cent."""
    share = scores.double().mean()
    low = high = share
    if len(scores) < population:  # the more of it was drawn, the less is left in doubt
        worth = len(scores) * (population - 1) / (population - len(scores))
        low, high = crossfit.interval(share, share.new_tensor(worth))
    figures = {"percent": share, "low": low, "high": high}
    return {name: round(100 * float(value), 2) for name, value in figures.items()}


def vote_scores(votes: Tensor, truth: Tensor) -> Tensor:
    """(n,): 1 where the vote is right. A tie scores what breaking it at random would."""
    wins = votes == votes.amax(1, keepdim=True)  # (n, C)
    return wins.gather(1, truth[:, None])[:, 0] / wins.sum(1)


def _vote_right(
    votes: Tensor, truth: Tensor, is_right: Tensor, answered: int
) -> dict[str, float] | None:
    """Of the `answered` items, with the corrected labels' figure on those beside it."""
    has_a_vote = votes.any(1)  # (n,)
    if not has_a_vote.any():
        return None
    scores = vote_scores(votes[has_a_vote], truth[has_a_vote])
    beside = {"checked": len(scores), "labels": percent(is_right[has_a_vote])}
    return _estimate(scores, answered) | beside


def _keep(confidence: Tensor, is_verified: Tensor, sample: Sample, accuracy: int) -> dict[str, Any]:
    """The lowest cut of labels.csv above which unchecked labels will average `accuracy` per cent.

    A lucky sample flatters the confidences, so they must clear it by a standard error of the
    sample's items above the cut, and those items must bear it out themselves. Verified labels are
    kept as well, but buy no room for doubtful ones.
    """
    target = accuracy / 100
    written = confidence.double().round(decimals=tables.DECIMALS)
    cuts, counts = written[~is_verified].unique(return_counts=True)
    cuts = cuts.flip(0)  # the surest first
    counts = counts.flip(0)
    expected = (cuts * counts).cumsum(0) / counts.cumsum(0)

    of_the_sample = sample.confidence.double().round(decimals=tables.DECIMALS)
    is_above = of_the_sample >= cuts[:, None]  # (cuts, n)
    tried = is_above.sum(1).clamp_min(1)
    at_least, _ = crossfit.interval((is_above & sample.is_right).sum(1) / tried, tried)
    standard_error = (expected * (1 - expected) / tried).sqrt()
    is_safe = (expected - standard_error >= target) & (at_least >= target - _KEEP_MARGIN)

    cut = min(cuts[is_safe].tolist(), default=math.inf)
    is_kept = written >= cut
    return {
        "accuracy": accuracy,
        "confidence": min(cut, 1.0),
        "labels": int((is_kept | is_verified).sum()),
        "unchecked": int((is_kept & ~is_verified).sum()),
    }


def _warn_if_the_vote_wins(votes: Tensor, truth: Tensor, is_right: Tensor) -> list[str]:
    """A warning, if the majority vote clearly beats the corrected labels on the checked items."""
    lead = (vote_scores(votes, truth) - is_right.float())[votes.any(1)]
    if not is_clearly_ahead(lead):
        return []
    return [
        "on the checked items the majority vote is clearly better than the corrected labels; use "
        "the column vote of labels.csv, or train again with the checked labels as --trusted"
    ]
