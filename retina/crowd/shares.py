"""The proportions ("shares") of the C classes, estimated from the answers."""

import torch
from torch import Tensor

from retina.crowd.agreement import estimate_noise, pairs_per_class

LEAST_RIGHT = 0.1  # the least fraction of a class's answers that is taken to be right
MOST_MOVED_PAIRS = 0.2  # the most `_unevenness` that agreeing answers of balanced classes may have
FAVOURITISM_ALLOWANCE = 2.5  # agreement shows only a part of the bias, as people share mistakes


def class_shares(answers: Tensor, classes: int) -> Tensor:
    """Each class's proportion of the answers, (C,), with one added to every count."""
    counts = answers[:, 2].bincount(minlength=classes) + 1
    return counts / counts.sum()


def shares_without_errors(shares: Tensor, accuracy: float) -> Tensor:
    """The class proportions (C,) among the right answers, given those among all answers.

    Errors that fall evenly on the wrong classes inflate a rare class. With two classes and a tenth
    of the answers wrong, a class that has 5% of the items gets 14% of the answers.
    """
    p_each_wrong = (1 - accuracy) / (len(shares) - 1)
    right = torch.maximum(shares - p_each_wrong, LEAST_RIGHT * shares)
    return right / right.sum()


def looks_balanced(answers: Tensor, classes: int, noise: float) -> bool:
    """Whether the classes may be balanced, and only errors make the answers imbalanced.

    Errors often pile up on favourite classes. If they did not, a class's proportion of the answers
    would determine how often two answers agree on it. How far the agreement departs from that
    measures the favouritism, which must be large enough to explain the imbalance.

    With two classes, or one answer per item, favouritism cannot be measured. The answers then
    cannot show that the classes are balanced, and we do not assume it.
    """
    estimate = estimate_noise(answers, classes)
    if estimate is None or classes == 2:
        return False
    item, _, label = answers.unbind(1)
    partners = (item.bincount()[item] - 1).double()  # (K,): the other answers to the same item
    shares = label.bincount(partners, minlength=classes) / partners.sum()  # (C,)
    agreed = pairs_per_class(answers, classes) / partners.sum()  # (C,)

    # Without favourites, `agreed` rises with `shares` at this slope.
    p_right = 1 - float(estimate)
    p_each_wrong = float(estimate) / (classes - 1)
    favouritism = _unevenness(shares - agreed / (p_right + p_each_wrong))

    # Each item counts once here. Doubtful ones often get more answers, which are more even.
    by_item = label.bincount(1 / (partners + 1), minlength=classes)  # (C,)
    by_item /= by_item.sum()
    is_explained = _unevenness(by_item) < min(noise, FAVOURITISM_ALLOWANCE * favouritism)

    # Whatever the errors, no class may be rare, and the agreeing answers must be nearly balanced.
    right_answers_of_even_class = (1 - noise) / classes
    none_is_rare = by_item.min() > right_answers_of_even_class / 2
    pairs_are_even = _unevenness(agreed / agreed.sum()) < MOST_MOVED_PAIRS
    return bool(is_explained and none_is_rare and pairs_are_even)


def agree_on_even_classes(answers: Tensor, classes: int) -> bool:
    """`looks_balanced`, at the noise rate that the whole crowd's agreement gives."""
    noise = estimate_noise(answers, classes)
    return noise is not None and looks_balanced(answers, classes, float(noise))


def _unevenness(shares: Tensor) -> float:
    """The total that must move between the classes' `shares` (C,) to make them all equal."""
    return float((shares - shares.mean()).abs().sum() / 2)
