"""Each item's class and each annotator's accuracy, from out-of-fold predictions and the answers.

There are N items, C classes, M annotators and K answers.
"""

from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from retina.audit.calibration import Calibration, recalibrated
from retina.audit.verdict import unanimous_votes, winners
from retina.methods import crossfit

_SUREST_OVERRULING = 0.75
_LEAST_LEAD = 1.01  # of a label over its rival, so that it still shows once it is rounded
_SOFTENINGS = (0, 0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)  # the weights tried
_LEAST_SPREAD = 1e-6  # of annotators who are all alike


class Audit(NamedTuple):
    """What the audit finds."""

    posterior: Tensor  # (N, C)
    p_correct: Tensor  # (K,) for each answer
    accuracy: Tensor  # (M,) for each annotator
    shared: float  # how far people share their mistakes, from 0 to 1: see `shared_mistakes`
    as_if_unchecked: Tensor | None = None  # (N,): after a spot check, the confidence to show


def audit_any(
    probs: Tensor, answers: Tensor, even: bool = False, trusted: Tensor | None = None
) -> Audit:
    """The audit of any model's out-of-fold `probs` (N, C), with the out-of-fold test on them."""
    items, classes = probs.shape
    start = crossfit.from_answers(answers, items, classes, even, trusted)
    return audit_blind(probs, answers, start, crossfit.earned_trust(probs, answers, start))


def audit_blind(blind: Tensor, answers: Tensor, start: crossfit.Start, most_trust: float) -> Audit:
    """A run's audit. The answers decide how far to trust the predictions, up to `most_trust`."""
    item, _, label = answers.unbind(1)
    trusted = start.trusted
    weigh = partial(crossfit.weigh, blind, answers, start, most_trust=most_trust)
    posterior = weigh()
    votes = crossfit.count_votes(answers, *blind.shape)
    accuracy = _annotator_accuracy(answers, votes, posterior, weigh(independent=True), trusted)

    is_open = torch.ones(len(blind), dtype=torch.bool) if trusted is None else trusted < 0
    labels = _with_every_class(posterior.argmax(1), votes, is_open)
    shared = shared_mistakes(votes, labels)
    doubted = _favouring(_towards_the_votes(posterior, votes, shared), labels)
    posterior = doubt_overruling(torch.where(is_open[:, None], doubted, posterior), votes, trusted)
    return Audit(posterior, posterior[item, label], accuracy, shared)


def _with_every_class(labels: Tensor, votes: Tensor, is_open: Tensor) -> Tensor:
    """The labels (N,), but a class that none of them has gets back the items that voted for it."""
    winner, has_one_winner = winners(votes)
    while True:  # giving items back may take another class's last ones
        is_lost = labels.bincount(minlength=votes.shape[1]) == 0  # (C,)
        goes_back = is_lost[winner] & has_one_winner & is_open
        if not goes_back.any():
            return labels
        labels = torch.where(goes_back, winner, labels)


def shared_mistakes(votes: Tensor, labels: Tensor) -> float:
    """The correlation, between two answers to one item, of whether they match its label.

    It is near 0 if people err independently, and 0.2 or more on many real crowds.
    """
    n = votes.sum(1).double()  # (N,)
    matching = votes.gather(1, labels[:, None])[:, 0].double()
    one_matches = float(matching.sum() / n.sum())
    if n.max() < 2 or one_matches in (0, 1):
        return 0.0
    both_match = float((matching * (matching - 1)).sum() / (n * (n - 1)).sum())
    correlation = (both_match - one_matches**2) / (one_matches * (1 - one_matches))
    return min(max(correlation, 0.0), 1.0)


def caution(shared: float) -> Calibration:
    """A milder calibration, as networks that learn a crowd's shared mistakes are over-confident."""
    return {"power": 1 / (1 + shared), "flat": 0.0}


def _towards_the_votes(posterior: Tensor, votes: Tensor, shared: float) -> Tensor:
    """The posterior, mixed with the vote proportions as far as the annotators share mistakes.

    n correlated answers are worth only 1 / (1 + (n - 1) shared) of as many independent ones. That
    is the posterior's weight in the mixture.
    """
    n = votes.sum(1, keepdim=True).clamp_min(1)  # (N, 1)
    worth = 1 / (1 + (n - 1) * shared)
    return recalibrated((votes / n).lerp(posterior, worth), caution(shared))


def _favouring(probs: Tensor, labels: Tensor) -> Tensor:
    """The `probs` (N, C), with each item's label raised, if need be, until it just leads."""
    rows = torch.arange(len(labels))
    rival = probs.scatter(1, labels[:, None], 0).amax(1)
    probs = probs.clone()
    probs[rows, labels] = probs[rows, labels].maximum(_LEAST_LEAD * rival)
    return probs / probs.sum(1, keepdim=True)


def soften(probs: Tensor, answers: Tensor) -> Tensor:
    """Another model's `probs` (N, C), mixed with as much of the classes' shares as predicts best.

    Neighbours and naive Bayes often give a class no chance, and no answers could outweigh that.
    """
    votes = crossfit.count_votes(answers, *probs.shape)
    shares = F.normalize(votes, p=1, dim=1)  # (N, C), so that each item counts once
    overall = F.normalize(shares.sum(0), p=1, dim=0)  # (C,)

    def likelihood(weight: float) -> float:
        mixed = probs.lerp(overall, weight)
        return float((shares * mixed.clamp_min(crossfit.TINY).log()).sum())

    return probs.lerp(overall, max(_SOFTENINGS, key=likelihood))


def _annotator_accuracy(
    answers: Tensor, votes: Tensor, posterior: Tensor, independent: Tensor, trusted: Tensor | None
) -> Tensor:
    """(M,). Taking answers as `independent` lets a good annotator stand out among bad ones.

    But on a part of the items that is erratic. Support from the posterior and the votes alike ranks
    such people better, once it is put on the same scale.
    """
    item, annotator, label = answers.unbind(1)
    count = annotator.bincount().clamp_min(1)  # (M,)
    p_correct = independent[item, label].double()  # (K,)
    own = annotator.bincount(weights=p_correct) / count

    vote_shares = crossfit.rule_out(votes.clamp_min(crossfit.TINY).log(), trusted).softmax(1)
    support = (posterior + vote_shares)[item, label].double() / 2  # (K,)
    lead = annotator.bincount(weights=support - support.mean()) / count
    slope = (count * lead * own).sum() / (count * lead**2).sum().clamp_min(_LEAST_SPREAD)
    by_support = (p_correct.mean() + slope * lead).clamp(0, 1)  # a least-squares line

    share_answered = count.double() / votes.any(1).sum()
    return by_support.lerp(own, share_answered.clamp_max(1))


def doubt_overruling(posterior: Tensor, votes: Tensor, trusted: Tensor | None) -> Tensor:
    """Cap the confidence of a label that overrules unanimous answers, and give them the rest.

    Such an item is unusual, and networks are often confidently wrong about those.
    """
    said, is_unanimous = unanimous_votes(votes)
    suggested = posterior.argmax(1)
    overrules = is_unanimous & (suggested != said)
    if trusted is not None:
        overrules &= trusted < 0
    rows = overrules.nonzero()[:, 0]
    excess = (posterior[rows, suggested[rows]] - _SUREST_OVERRULING).clamp_min(0)
    posterior = posterior.clone()
    posterior[rows, suggested[rows]] -= excess
    posterior[rows, said[rows]] += excess
    return posterior
