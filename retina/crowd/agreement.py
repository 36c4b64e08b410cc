"""How well annotators agree, and so how noisy they are, without any true label.

There are N items, C classes and M annotators.
"""

import itertools
import math

import torch
from torch import Tensor

from retina.paper import data
from retina.paper.selection import TINY

STANDARD_ERRORS = 2  # how far from chance an agreement must lie, to count as evidence

LEAST_KAPPA = 0.05  # below this, agreement is as by chance

NOISE_RANGE = (0.01, 0.9)  # agreement can be perfect, or fall below chance
LEAST_SKILL = 1e-2
SKILL_ROUNDS = 30


def kappas(labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Cohen's kappa of each pair of columns of `labels` (N, M), and its standard error. (M, M)

    Kappa is 1 for two who always agree. It is 0 if they agree as often as they would by answering
    at random, each with their own class proportions.
    """
    annotators = labels.shape[1]
    kappa = torch.zeros(annotators, annotators)
    error = torch.zeros(annotators, annotators)
    for a, b in itertools.permutations(range(annotators), 2):
        both_answered = (labels[:, a] >= 0) & (labels[:, b] >= 0)
        first = labels[both_answered, a]
        second = labels[both_answered, b]
        count = max(1, len(first))
        agreed = int((first == second).sum()) / count
        matches = first.bincount(minlength=classes) * second.bincount(minlength=classes)  # (C,)
        chance = int(matches.sum()) / count**2
        room = max(TINY, 1 - chance)
        kappa[a, b] = (agreed - chance) / room
        error[a, b] = math.sqrt(chance / (room * count)) if len(first) else 1.0
    return kappa, error


def pairs_per_class(answers: Tensor, classes: int) -> Tensor:
    """For each class, how many ordered pairs of answers to one item both name it. (C,)"""
    item, _, label = answers.unbind(1)
    choices, votes = (item * classes + label).unique(return_counts=True)
    pairs = votes.new_zeros(classes)
    return pairs.index_add_(0, choices % classes, votes * (votes - 1))


def agreement(answers: Tensor) -> float | None:
    """The share of pairs of answers to one item that agree; None if no item has two."""
    per_item = answers[:, 0].bincount()
    pairs = int((per_item * (per_item - 1)).sum())
    if pairs == 0:
        return None
    classes = int(answers[:, 2].max()) + 1
    return int(pairs_per_class(answers, classes).sum()) / pairs


def estimate_noise(answers: Tensor, classes: int, *, each: bool = False) -> Tensor | None:
    """Error rates from agreement: (1,) for the crowd, or (M,) for `each` annotator.

    Annotators of accuracy a and b agree on ab + (1 - a)(1 - b) / (C - 1) of their common items.
    An annotator's "skill" is their accuracy on a scale where chance is 0 and certainty is 1. On
    that scale, agreement is the product of two skills. Returns None if no item has two answers.
    """
    overall = agreement(answers)
    if overall is None:
        return None
    chance = 1 / classes
    product = max(LEAST_SKILL**2, (overall - chance) / (1 - chance))
    skill = torch.tensor([product**0.5])
    if each:
        skill = _skill_of_each(answers, chance, start=skill)
    return ((1 - skill) * (1 - chance)).clamp(*NOISE_RANGE)


def _skill_of_each(answers: Tensor, chance: float, start: Tensor) -> Tensor:
    """The skills (M,) whose products best fit the agreement of each pair, by least squares.

    With the others' skills s_j fixed, i's best is sum_j(above_chance s_j) / sum_j(common s_j^2).
    """
    labels = data.columns(answers, int(answers[:, 0].max()) + 1).cpu()  # (N, M)
    first = labels[:, :, None]
    second = labels[:, None, :]
    others = ~torch.eye(labels.shape[1], dtype=torch.bool)
    both_answered = (first >= 0) & (second >= 0) & others  # (N, M, M)
    common = both_answered.sum(0).float()  # (M, M)
    agreed = (both_answered & (first == second)).sum(0)
    above_chance = (agreed - chance * common) / (1 - chance)  # common * skill * skill, ideally

    # With only two annotators, nothing says which is better. Half steps from one shared value
    # leave them equal.
    skill = start.expand(labels.shape[1])
    for _ in range(SKILL_ROUNDS):
        best_fit = above_chance @ skill / (common @ skill**2).clamp_min(TINY)
        skill = ((skill + best_fit) / 2).clamp(LEAST_SKILL, 1)
    return skill


def percent(hits: Tensor) -> float:
    return round(100 * int(hits.sum()) / len(hits), 2)
