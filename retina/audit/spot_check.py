"""The spot check: true labels for a random sample, and what they show. Ours, not the paper's.

No rule can see a mistake that the whole crowd shares, but a hundred random checks can. They say
how often the corrected labels are right, and they set two numbers that make a confidence honest.

There are N items and C classes, of which n were checked. `checked` (N,) holds their true classes,
and NO_LABEL for the other items.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from retina.audit import tables
from retina.audit.calibration import Calibration, fit_calibration, recalibrated
from retina.audit.posterior import Audit, doubt_overruling
from retina.audit.tables import Columns
from retina.audit.verdict import is_clearly_ahead
from retina.console import Say
from retina.crowd.agreement import percent
from retina.items import Dataset
from retina.methods import crossfit
from retina.paper.data import NO_LABEL, InputError

_SAMPLE_SIZE = 100
_FEWEST_CHECKED = 20
_KEEP_AT = (90, 95)  # per cent of the kept labels that are expected to be right
_KEEP_MARGIN = 0.02  # by which the sample's own 95% interval may reach below that
_MOST_UNSEEN_MISTAKES = 10  # that a run expects among labels that were all found right
_ATYPICAL_ERRORS = 4  # standard errors by which a sample's confidence may lie from the others'


# ---- The sample


def _is_open(dataset: Dataset) -> Tensor:
    """(N,): the items whose label is in question. A trusted label has already had its say."""
    if dataset.trusted is None:
        return torch.ones(len(dataset.train), dtype=torch.bool)
    return dataset.trusted < 0


def _sample(dataset: Dataset, seed: int) -> Tensor:
    """Random items in random order, so that any number from the top is a random sample too."""
    generator = torch.Generator().manual_seed(seed + 2)  # a draw apart from --limit and --holdout
    order = torch.randperm(len(dataset.train), generator=generator)
    return order[_is_open(dataset)[order]][:_SAMPLE_SIZE]


def sample_table(dataset: Dataset, seed: int) -> Columns:
    rows = _sample(dataset, seed)
    ids = tables.look_up(dataset.train.ids, rows)
    return {"item": ids, "label": [None] * len(rows), **tables.texts(dataset, rows)}


def usable(dataset: Dataset, checked: Tensor, say: Say) -> Tensor:
    """`checked` without any trusted items. Too few labels are refused."""
    is_open = _is_open(dataset)
    is_also_trusted = (checked >= 0) & ~is_open
    if dataset.trusted is not None and is_also_trusted.any():
        for row in (is_also_trusted & (checked != dataset.trusted)).nonzero()[:, 0].tolist():
            problem = f"item {dataset.train.ids[row]} has one trusted label and another checked one"
            raise InputError(f"{problem}; make them agree")
        say(f"note: the spot check leaves out {int(is_also_trusted.sum()):,} trusted items")

    count = int((checked[is_open] >= 0).sum())
    needed = max(1, min(_FEWEST_CHECKED, int(is_open.sum())))
    if count < needed:
        problem = f"the spot check has {count} labels that are not also trusted, and needs {needed}"
        raise InputError(f"{problem}; fill in more of the sample, from the top")
    return checked.where(is_open, NO_LABEL)


def refuse_if_not_random(dataset: Dataset, checked: Tensor, found: Audit, seed: int) -> None:
    """The top of labels.csv would show a run at its worst, and its own labels would certify it."""
    is_open = _is_open(dataset)
    is_checked = checked >= 0
    confidence, labels = found.posterior.max(1)
    remedy = "fill in the sample from the top, and give any other checked labels to --trusted"

    errors = _errors_from_the_middle(confidence[is_open], is_checked[is_open])
    if abs(errors) > _ATYPICAL_ERRORS:
        kind = "doubtful" if errors < 0 else "sure"
        problem = f"the checked items are far more {kind} than a random sample would be"
        raise InputError(f"{problem}; {remedy}")

    is_of_the_sample = is_checked[_sample(dataset, seed)].sum() == is_checked.sum()
    are_the_same = torch.equal(checked[is_checked], labels[is_checked])
    expected_to_differ = (1 - confidence[is_checked]).sum()
    is_unlikely = expected_to_differ >= _MOST_UNSEEN_MISTAKES or torch.equal(is_checked, is_open)
    if are_the_same and is_unlikely and not is_of_the_sample:
        raise InputError(f"the spot check only repeats the run's own labels; {remedy}")


def _errors_from_the_middle(confidence: Tensor, is_checked: Tensor) -> float:
    """By how many standard errors the checked items' ranks lie above the middle."""
    ordered = confidence.sort().values
    below = torch.searchsorted(ordered, confidence)
    up_to = torch.searchsorted(ordered, confidence, right=True)
    place = (below + up_to).double() / 2  # the rank, which equal values share
    gap = place[is_checked].mean() - place.mean()
    standard_error = place.std(correction=0) / is_checked.sum().sqrt()
    return float(gap / standard_error.clamp_min(crossfit.TINY))


# ---- What it shows


class Outcome(NamedTuple):
    audit: Audit  # recalibrated, and sure of the checked labels
    calibration: Calibration  # for the classifier
    figures: dict[str, Any]  # for summary.json
    warnings: list[str]


class _Sample(NamedTuple):
    confidence: Tensor  # (n,): recalibrated, as if they were not checked
    is_right: Tensor  # (n,)


def apply(dataset: Dataset, checked: Tensor, found: Audit, blind: Tensor, probs: Tensor) -> Outcome:
    """Measure the audit that was `found` without the `checked` labels, and then correct it.

    The classifier is taken to be right on a new item as often as the `blind` probabilities are on
    these. Its confidence is read from `probs`. Both are (N, C).
    """
    rows = (checked >= 0).nonzero()[:, 0]  # (n,)
    truth = checked[rows]
    is_open = _is_open(dataset)
    is_right = found.posterior[rows].argmax(1) == truth

    for_labels = fit_calibration(found.posterior[rows], is_right)
    for_classifier = fit_calibration(probs[rows], blind[rows].argmax(1) == truth)
    posterior = recalibrated(found.posterior, for_labels)
    votes = crossfit.count_votes(dataset.answers, *posterior.shape)
    posterior = doubt_overruling(posterior, votes, dataset.trusted)
    sample = _Sample(posterior[rows].amax(1), is_right)
    posterior[~is_open] = found.posterior[~is_open]
    posterior[rows] = F.one_hot(truth, posterior.shape[1]).to(posterior)
    item, _, label = dataset.answers.unbind(1)
    corrected = found._replace(posterior=posterior, p_correct=posterior[item, label])

    is_verified = (checked >= 0) | ~is_open
    figures = {
        "checked": len(rows),
        "labels_right": _estimate(is_right.float(), int(is_open.sum())),
        "vote_right": _vote_right(votes[is_open], checked[is_open], found.posterior[is_open]),
        "keep": [_keep(posterior.amax(1), is_verified, sample, at) for at in _KEEP_AT],
    }
    warnings = _warn_if_the_vote_wins(votes[rows], truth, is_right)
    return Outcome(corrected, for_classifier, figures, warnings)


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


def _vote_right(votes: Tensor, checked: Tensor, posterior: Tensor) -> dict[str, float] | None:
    """Among the items that have answers, with the corrected labels' figure on those beside it."""
    has_a_vote = votes.any(1)
    rows = (has_a_vote & (checked >= 0)).nonzero()[:, 0]
    if len(rows) == 0:
        return None
    scores = vote_scores(votes[rows], checked[rows])
    beside = {"checked": len(rows), "labels": percent(posterior[rows].argmax(1) == checked[rows])}
    return _estimate(scores, int(has_a_vote.sum())) | beside


def _keep(
    confidence: Tensor, is_verified: Tensor, sample: _Sample, accuracy: int
) -> dict[str, Any]:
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
    """If it does so by more than chance would, on the checked items (n,) that have answers."""
    lead = (vote_scores(votes, truth) - is_right.float())[votes.any(1)]
    if not is_clearly_ahead(lead):
        return []
    return [
        "on the checked items the plain vote is clearly better than the corrected labels; take "
        "the column vote of labels.csv, or train again with the checked labels as --trusted"
    ]
