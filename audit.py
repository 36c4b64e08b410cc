"""Corrected labels, suspect answers and annotator quality. Ours, not the paper's.

A classifier that has learnt an item's answers only repeats them. So the audit asks for predictions
that are blind to the item, from crossfit.py. There are N items, C classes, M annotators and K
answers.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import audit_tables
import crossfit
import engine
import selection
import verdict
from audit_tables import Audit as Audit
from data import Dataset
from engine import Inputs, Learner
from models import Network
from presets import EPOCHS_TIMES_ROOT_ITEMS, Settings, method_of

# The blind head gets fewer passes over more items, in larger batches.
EPOCH_RANGE = (5, 40)
STEPS_PER_PASS = 80
BATCH_RANGE = (64, 1024)
ROUNDS = 6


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
) -> Evidence:
    """Each item's probabilities, from networks that never saw it.

    `x`, `inputs` and the classifier's `probs` (N, C) cover `everything`.
    """
    left_out = [trained_on.annotators[number] for number in args.left_out or []]
    predict_blind = method_of(args).blind
    if predict_blind:
        blind = probs.clone()  # no network has seen a held-out item
        blind[~is_held_out] = predict_blind(learners, args.seed)
        return Evidence(blind, even, left_out, on_learnt_features=False)

    is_image = x.ndim == 4
    features = engine.full_pass(learners[0].net, inputs).features.cpu() if is_image else x
    classes = len(everything.classes)
    blind = blind_head(features, everything.answers, classes, even, args.seed, everything.trusted)
    return Evidence(blind, even, left_out, on_learnt_features=is_image)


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
        _, blind = fit(network, x, answers, classes, trusted=trusted)
    return blind


def audit_blind(
    blind: Tensor, answers: Tensor, even: bool = False, trusted: Tensor | None = None
) -> Audit:
    """A run's audit. It learns from the answers how far to trust the `blind` probabilities."""
    item, _, label = answers.unbind(1)
    weigh = partial(crossfit.weigh, blind, answers, even=even, rounds=ROUNDS, trusted=trusted)
    # The discount for shared mistakes would make a good annotator among bad ones look middling.
    accuracy = crossfit.annotator_accuracy(weigh(independent=True), answers)
    posterior = weigh()
    return Audit(posterior, p_correct=posterior[item, label], accuracy=accuracy)


def audit(
    probs: Tensor, answers: Tensor, *, trust: float = 1.5, prior: float = 0.2, rounds: int = 10
) -> Audit:
    """The audit of any classifier's `probs` (N, C), at a `trust` of your choice.

    The arguments are those of `crossfit.weigh`, and answers count as independent. Unless they are,
    and `probs` are blind, the result is overconfident.
    """
    item, _, label = answers.unbind(1)
    posterior = crossfit.weigh(
        probs, answers, trust=trust, prior=prior, rounds=rounds, independent=True
    )
    accuracy = crossfit.annotator_accuracy(posterior, answers)
    return Audit(posterior, p_correct=posterior[item, label], accuracy=accuracy)


def judge(dataset: Dataset, probs: Tensor, evidence: Evidence, result: Audit) -> dict[str, Any]:
    """The verdict on a classifier with these `probs` (N, C)."""
    left_out = [dataset.annotators.index(name) for name in evidence.left_out]
    return verdict.judge(
        selection.without(dataset.answers, left_out),
        dataset.classes,
        predicted=probs.argmax(1),
        blind=evidence.blind.argmax(1),
        corrected=result.posterior.argmax(1),
        trusted=dataset.trusted,
    )


# ---- Kept for programs written against a release

write_tables = audit_tables.write_tables
