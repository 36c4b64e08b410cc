"""Corrected labels, suspect answers and annotator quality. Ours, not the paper's.

A classifier that has learnt an item's answers only repeats them. So the audit asks for predictions
that are blind to the item, from crossfit.py. There are N items, C classes, M annotators and K
answers.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import audit_tables
import crossfit
import engine
import selection
import verdict
from audit_tables import Audit as Audit
from data import Dataset, InputError
from engine import Inputs, Learner
from models import Network
from presets import EPOCHS_TIMES_ROOT_ITEMS, Settings, deals_for, method_of

# The blind head gets fewer passes over more items, in larger batches.
EPOCH_RANGE = (5, 40)
STEPS_PER_PASS = 80
BATCH_RANGE = (64, 1024)
ROUNDS = 6
_SUREST_OVERRULING = 0.75
_SOFTENINGS = (0, 0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)  # the weights tried
_LEAST_SPREAD = 1e-6  # of annotators who are all alike


class Evidence(NamedTuple):
    """What the audit and the verdict go by."""

    blind: Tensor  # (N, C), from networks that never saw the item
    even: bool  # whether the classes are taken as even
    left_out: list[str]  # annotators who only guess: the verdict does not count their answers
    on_learnt_features: bool  # which have seen the answers, so that `blind` is not wholly blind


def gather_evidence(
    args: Settings,
    everything: Dataset,
    trained_on: Dataset,
    is_held_out: Tensor,
    x: Tensor,
    inputs: Inputs,
    learners: Sequence[Learner],
    probs: Tensor,
    even: bool,
    kept: Callable[[Callable[[], Tensor]], Tensor] = lambda compute: compute(),
) -> Evidence:
    """Each item's probabilities, from networks that never saw it.

    `x`, `inputs` and the classifier's `probs` (N, C) cover `everything`. `kept` may remember the
    blind head's result, so that it need not be trained again.
    """
    method = method_of(args)
    left_out = [trained_on.annotators[number] for number in args.left_out or []]
    group = crossfit.group_copies(x)
    on_learnt_features = x.ndim == 4 and not method.blind

    def train_head() -> Tensor:
        features = engine.full_pass(learners[0].net, inputs).features.cpu() if x.ndim == 4 else x
        classes = len(everything.classes)
        features = features[_one_of_each(group, torch.arange(len(group)))]  # alike to the last bit
        return blind_head(
            features, everything.answers, classes, even, args.seed, everything.trusted
        )

    if method.blind:
        answers = selection.without(trained_on.answers, args.left_out or [])
        blind = probs.clone()  # no network has seen a held-out item, unless through a copy
        blind[~is_held_out] = method.blind(learners, answers)
        stand_in = _one_of_each(group, is_held_out.argsort(stable=True))
        blind[is_held_out] = blind[stand_in[is_held_out]]
    else:
        blind = kept(train_head)
    return Evidence(blind, even, left_out, on_learnt_features)


def _one_of_each(group: Tensor, order: Tensor) -> Tensor:
    """For each item (N,), the one of its `group` that comes first in `order` (N,)."""
    _, first = np.unique(group[order].numpy(), return_index=True)
    return order[torch.from_numpy(first)[group]]


def blind_head(
    features: Tensor,
    answers: Tensor,
    classes: int,
    even: bool,
    seed: int,
    trusted: Tensor | None = None,
) -> Tensor:
    """Blind probabilities (N, C), from small networks cross-fitted on `features` (N, D)."""
    items, width = features.shape
    epochs = int(np.clip(round(EPOCHS_TIMES_ROOT_ITEMS / math.sqrt(items)), *EPOCH_RANGE))
    batch_size = int(np.clip(items // STEPS_PER_PASS, *BATCH_RANGE))
    mean, deviation = engine.statistics(features)
    x = (features - mean).div_(deviation)
    network = partial(Network, "mlp", classes, width)

    with torch.random.fork_rng(devices=[]):  # the same audit, whatever was drawn before it
        torch.default_generator.manual_seed(seed)
        fit = partial(crossfit.fit, epochs=epochs, batch_size=batch_size, even=even)
        _, blind = fit(network, x, answers, classes, trusted=trusted, deals=deals_for(items))
    return blind


def audit_blind(
    blind: Tensor, answers: Tensor, even: bool = False, trusted: Tensor | None = None
) -> Audit:
    """A run's audit. It learns from the answers how far to trust the `blind` probabilities."""
    _check_rows(answers, *blind.shape)
    item, _, label = answers.unbind(1)
    weigh = partial(crossfit.weigh, blind, answers, even=even, rounds=ROUNDS, trusted=trusted)
    posterior = weigh()
    votes = crossfit.count_votes(answers, *blind.shape)
    accuracy = _annotator_accuracy(answers, votes, posterior, weigh(independent=True), trusted)
    posterior = doubt_overruling(posterior, votes, trusted)
    return Audit(posterior, p_correct=posterior[item, label], accuracy=accuracy)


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


def _check_rows(answers: Tensor, items: int, classes: int) -> None:
    """Refuse what cannot be rows of (item, annotator, class), such as three annotators' columns."""
    are_rows = answers.shape[1:] == (3,) and len(answers) > 0 and not answers.is_floating_point()
    if are_rows:
        item, _, label = answers.unbind(1)
        are_rows = bool(answers.min() >= 0 and item.max() < items and label.max() < classes)
    if are_rows and len(answers) == items and answers.max() < classes:
        are_rows = len(answers[:, :2].unique(dim=0)) == items
    if not are_rows:
        expected = f"rows of (item, annotator, class), for {items} items of {classes} classes"
        raise InputError(f"answers must be {expected}; for a column each, give data.to_answers(it)")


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
    """A label that goes against several unanimous answers leaves them any chance beyond a cap.

    Such an item is unusual, and networks are often sure and wrong about those.
    """
    said, is_unanimous = verdict.unanimous_votes(votes)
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


def audit(
    probs: Tensor, answers: Tensor, *, trust: float = 1.5, prior: float = 0.2, rounds: int = 10
) -> Audit:
    """The audit of any classifier's `probs` (N, C), at a `trust` of your choice.

    The arguments are those of `crossfit.weigh`, and answers count as independent. Unless they are,
    and `probs` are blind, the result is overconfident.
    """
    _check_rows(answers, *probs.shape)
    item, _, label = answers.unbind(1)
    posterior = crossfit.weigh(
        probs, answers, trust=trust, prior=prior, rounds=rounds, independent=True
    )
    accuracy = crossfit.annotator_accuracy(posterior, answers)
    return Audit(posterior, p_correct=posterior[item, label], accuracy=accuracy)


def judge(
    dataset: Dataset,
    probs: Tensor,
    evidence: Evidence,
    result: Audit,
    x: Tensor | None = None,
    keeps_rare_classes: bool = False,
) -> dict[str, Any]:
    """The verdict on a classifier with these `probs` (N, C). Its inputs `x` show any copies."""
    left_out = [dataset.annotators.index(name) for name in evidence.left_out]
    return verdict.judge(
        dataset.answers,
        dataset.classes,
        predicted=probs.argmax(1),
        blind=evidence.blind.argmax(1),
        corrected=result.posterior.argmax(1),
        trusted=dataset.trusted,
        left_out=left_out,
        group=None if x is None else crossfit.group_copies(x),
        keeps_rare_classes=keeps_rare_classes,
    )


# ---- Kept for programs written against a release

write_tables = audit_tables.write_tables
