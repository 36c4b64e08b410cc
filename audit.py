"""Corrected labels, suspect answers and annotator quality. Ours, not the paper's.

A classifier that has learnt an item's answers only repeats them. So the audit asks for predictions
that are blind to the item, from crossfit.py. There are N items, C classes, M annotators and K
answers.
"""

import math
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import crossfit
import engine
from data import Dataset
from models import Network
from presets import EPOCHS_TIMES_ROOT_ITEMS

# The blind head gets fewer passes over more items, in larger batches.
EPOCH_RANGE = (5, 40)
STEPS_PER_PASS = 80
BATCH_RANGE = (64, 1024)
ROUNDS = 6


class Audit(NamedTuple):
    posterior: Tensor  # (N, C)
    p_correct: Tensor  # (K,) for each answer
    accuracy: Tensor  # (M,) for each annotator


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


# ---- Kept for released callers


def write_tables(folder: Path, dataset: Dataset, result: Audit) -> None:
    """See audit_tables.write_tables."""
    import audit_tables  # here, because it imports this module

    audit_tables.write_tables(folder, dataset, result)
