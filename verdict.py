"""Whether to believe a run, judged without true labels. Ours, not the paper's.

There are N items and C classes. `answers` (K, 3) has a row (item, annotator, class) per answer.
"""

import math
from typing import Any

import torch
from torch import Tensor

import crossfit
import selection
from overview import listing

SIGNAL_ERRORS = 3  # standard errors by which blind predictions must beat chance
LEAST_FIT = 0.9  # of the blind networks' agreement
LEAST_PREDICTED = 0.1  # of the items that the vote gives a class
FEWEST_ITEMS = 5  # below this many, a class or a change is too small to judge
MOST_OVERRULED = 0.1  # of the unanimous items


def percent(hits: Tensor) -> float:
    return round(100 * int(hits.sum()) / len(hits), 2)


def judge(
    answers: Tensor,
    names: list[str],
    predicted: Tensor,
    blind: Tensor,
    corrected: Tensor,
    trusted: Tensor | None = None,
) -> dict[str, Any]:
    """The agreements in per cent, and the warnings. The last four arguments are classes (N,).

    `predicted` is the trained classifier's, `blind` that of networks which never saw the item,
    and `corrected` the audit's. A `trusted` label may overrule anyone.
    """
    item, _, label = answers.unbind(1)
    votes = crossfit.count_votes(answers, len(blind), len(names))
    mutual = selection.agreement(answers)
    blind_agreement = percent(blind[item] == label)
    classifier_agreement = percent(predicted[item] == label)
    unchecked = slice(None) if trusted is None else trusted < 0
    warnings = [
        warn_of_no_signal(votes, blind),
        warn_of_underfitting(classifier_agreement, blind_agreement),
        warn_of_lost_classes(votes, [predicted, blind], names),
        warn_of_overruling(votes[unchecked], corrected[unchecked]),
    ]
    return {
        "blind_agreement": blind_agreement,
        "classifier_agreement": classifier_agreement,
        "annotator_agreement": None if mutual is None else round(100 * mutual, 2),
        "commonest_class": percent(label == label.bincount().argmax()),
        "warnings": [warning for warning in warnings if warning],
    }


def warn_of_no_signal(votes: Tensor, blind: Tensor) -> str | None:
    """If blind predictions match an item's answers hardly more than they match any other's."""
    is_answered = votes.sum(1) > 0
    shares = votes[is_answered] / votes[is_answered].sum(1, keepdim=True)  # (A, C)
    above_chance = (shares - shares.mean(0)).gather(1, blind[is_answered, None])  # (A, 1)
    standard_error = float(above_chance.std()) / math.sqrt(len(shares))
    if above_chance.mean() > SIGNAL_ERRORS * standard_error:
        return None
    return (
        "the inputs say next to nothing about the answers, so the classifier only guesses; "
        "check that answers and items match, or use better features or more items"
    )


def warn_of_underfitting(classifier_agreement: float, blind_agreement: float) -> str | None:
    """If the classifier, which has seen the answers, matches clearly fewer than blind networks."""
    if classifier_agreement >= LEAST_FIT * blind_agreement:
        return None
    return (
        f"the trained classifier matches only {classifier_agreement:.1f}% of the answers, fewer "
        "than the blind networks; try more --epochs, another --lr, or --method crossfit"
    )


def warn_of_lost_classes(votes: Tensor, predictions: list[Tensor], names: list[str]) -> str | None:
    """If a class wins the vote on many items, and any of `predictions` almost never gives it."""
    top, winner = votes.max(1)
    has_one_winner = (votes == top[:, None]).sum(1) == 1
    voted = winner[has_one_winner].bincount(minlength=len(names))  # (C,)
    counts = [classes.bincount(minlength=len(names)) for classes in predictions]
    fewest = torch.stack(counts).amin(0)
    is_lost = (voted >= FEWEST_ITEMS) & (fewest < LEAST_PREDICTED * voted)
    lost = [names[number] for number in is_lost.nonzero()[:, 0].tolist()]
    if not lost:
        return None
    return f"almost never predicted, though annotators choose it: {listing(lost)}"


def warn_of_overruling(votes: Tensor, corrected: Tensor) -> str | None:
    """If the corrected labels go against many items on which two or more answers all agree."""
    top, winner = votes.max(1)
    is_unanimous = (top > 1) & (top == votes.sum(1))
    unanimous = int(is_unanimous.sum())
    overruled = int((is_unanimous & (corrected != winner)).sum())
    if overruled < FEWEST_ITEMS or overruled <= MOST_OVERRULED * unanimous:
        return None
    return (
        f"the corrected labels overrule {overruled:,} of the {unanimous:,} items on which all "
        "answers agree; look at some of them in labels.csv before you use it"
    )


def recalls(predicted: Tensor, truth: Tensor, names: list[str]) -> dict[str, float]:
    """With test labels: the per cent of each class's items that are predicted right."""
    present = truth.unique().tolist()
    return {names[number]: percent(predicted[truth == number] == number) for number in present}
