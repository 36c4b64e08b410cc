"""Whether to believe a run, judged without true labels. Ours, not the paper's.

There are N items and C classes. `answers` (K, 3) has a row (item, annotator, class) per answer.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from retina.console import escaped, listing
from retina.crowd.agreement import agreement, percent
from retina.crowd.rows import without
from retina.methods import crossfit

LEAST_FIT = 0.9  # of the out-of-fold predictions' agreement
LEAST_PREDICTED = 0.1  # of the items that the majority vote gives a class
FEWEST_ITEMS = 5  # below this many, a class or a change is too small to judge
MOST_OVERRULED = 0.1  # of the unanimous items
_CLEAR_ERRORS = 2  # standard errors by which one must lead, to be called better
_RARE_SHARE = 1 / 3  # of what a class would have if they were balanced
_LEAST_FOUND = 0.75  # of the out-of-fold predictions' recall over all classes
_NO_SIGNAL = (
    "the inputs say next to nothing about the answers, so the classifier only guesses; "
    "check that the answers belong to these items, or use better features or more items"
)


def judge(
    answers: Tensor,
    names: list[str],
    predicted: Tensor,
    blind: Tensor,
    corrected: Tensor,
    trusted: Tensor | None = None,
    *,
    left_out: Sequence[int] = (),
    has_signal: bool = True,
    keeps_rare_classes: bool = False,
) -> dict[str, Any]:
    """The agreements in per cent, and the warnings. Four arguments are classes (N,).

    `predicted` is the trained classifier's, `blind` the out-of-fold prediction, and `corrected`
    the audit's. A `trusted` label may overrule anyone. The annotators `left_out` do not count.
    `has_signal` is whether the predictions have passed the out-of-fold test.
    """
    every_answer = answers
    answers = _that_count(answers, left_out, trusted)
    item, _, label = answers.unbind(1)
    votes = crossfit.count_votes(answers, len(blind), len(names))
    mutual = agreement(answers)
    blind_agreement = percent(blind[item] == label)
    classifier_agreement = percent(predicted[item] == label)
    unchecked = slice(None) if trusted is None else trusted < 0

    no_signal = None if has_signal else _NO_SIGNAL
    warnings = [
        _warn_of_contradiction(every_answer, trusted, len(names), not has_signal) or no_signal,
        _warn_of_no_gain(votes, predicted, names),
        warn_of_underfitting(classifier_agreement, blind_agreement),
        warn_of_lost_classes(votes, predicted, names),
        None if keeps_rare_classes else _warn_of_rare_classes(votes, blind, names),
        warn_of_overruling(votes[unchecked], corrected[unchecked]),
    ]
    return {
        "blind_agreement": blind_agreement,
        "classifier_agreement": classifier_agreement,
        "annotator_agreement": None if mutual is None else round(100 * mutual, 2),
        "commonest_class": percent(label == label.bincount().argmax()),
        "confidence": "assumes a crowd that is right on average; a spot check measures it",
        "warnings": [warning for warning in warnings if warning],
    }


def _that_count(answers: Tensor, left_out: Sequence[int], trusted: Tensor | None) -> Tensor:
    """Without the spammers' answers. Trusted labels have the last word on who they are."""
    guessers = set(left_out)
    if trusted is not None:
        is_vouched, is_refuted = crossfit.vouched_and_refuted(answers, trusted)
        guessers |= set(is_refuted.nonzero()[:, 0].tolist())
        guessers -= set(is_vouched.nonzero()[:, 0].tolist())
    return without(answers, sorted(guessers))


def _warn_of_contradiction(
    answers: Tensor, trusted: Tensor | None, classes: int, has_no_signal: bool
) -> str | None:
    """If trusted labels go against most answers, and not just because hard items were checked."""
    if trusted is None:
        return None
    item, _, label = answers[trusted[answers[:, 0]] >= 0].unbind(1)
    is_right = label == trusted[item]
    if len(item.unique()) < FEWEST_ITEMS or is_right.float().mean() >= 1 / 2:
        return None
    _, at_most = crossfit.interval(is_right.float().mean(), torch.tensor(len(is_right)))
    _, is_refuted = crossfit.vouched_and_refuted(answers, trusted)
    if not (at_most < 1 / classes or is_refuted.any() or has_no_signal):
        return None
    return (
        f"the trusted labels contradict {percent(~is_right):.0f}% of the answers about their "
        "items; unless you gave only the corrections, see annotators.csv, and check that everyone "
        "meant the same by each class"
    )


def is_clearly_ahead(lead: Tensor) -> bool:
    """Whether one side's `lead` over another, item by item, adds up to more than chance gives."""
    return bool(lead.sum() > _CLEAR_ERRORS * lead.square().sum().sqrt())


def _warn_of_no_gain(votes: Tensor, predicted: Tensor, names: list[str]) -> str | None:
    """If the classifier matches hardly more answers than always giving the commonest class does."""
    commonest = int(votes.sum(0).argmax())
    matched = votes.gather(1, predicted[:, None])[:, 0]  # (N,)
    if is_clearly_ahead((matched - votes[:, commonest]).float()):
        return None
    name = escaped(names[commonest])
    return (
        f"the classifier is not clearly better than always predicting the commonest class, {name}; "
        "make a spot check before you rely on it or on the confidence"
    )


def warn_of_underfitting(classifier_agreement: float, blind_agreement: float) -> str | None:
    """If the classifier, which has seen the answers, matches fewer than out-of-fold predictions."""
    if classifier_agreement >= LEAST_FIT * blind_agreement:
        return None
    return (
        f"the trained classifier matches only {classifier_agreement:.1f}% of the answers, fewer "
        "than the out-of-fold predictions do, so it has underfitted; try more --epochs, "
        "another --lr, or --method crossfit"
    )


def winners(votes: Tensor) -> tuple[Tensor, Tensor]:
    """Each item's commonest answer, and whether no other ties with it. (N,) each."""
    top, winner = votes.max(1)
    return winner, (votes == top[:, None]).sum(1) == 1


def unanimous_votes(votes: Tensor) -> tuple[Tensor, Tensor]:
    """Each item's commonest answer, and whether it has several that all say so. (N,) each."""
    top, winner = votes.max(1)
    return winner, (top > 1) & (top == votes.sum(1))


def warn_of_lost_classes(votes: Tensor, predicted: Tensor, names: list[str]) -> str | None:
    """If a class wins the vote on many items, and the classifier almost never gives it."""
    winner, has_one_winner = winners(votes)
    voted = winner[has_one_winner].bincount(minlength=len(names))  # (C,)
    given = predicted.bincount(minlength=len(names))
    is_lost = (voted >= FEWEST_ITEMS) & (given < LEAST_PREDICTED * voted)
    lost = [names[number] for number in is_lost.nonzero()[:, 0].tolist()]
    if not lost:
        return None
    problem = "the classifier almost never predicts these classes, though annotators choose them"
    return f"{problem}: {listing(lost)}"


def _warn_of_rare_classes(votes: Tensor, blind: Tensor, names: list[str]) -> str | None:
    """If a class is rare, and out-of-fold predictions find it far less often than the others."""
    winner, has_one_winner = winners(votes)
    winner = winner[has_one_winner]
    is_found = (blind[has_one_winner] == winner).float()
    voted = winner.bincount(minlength=len(names))  # (C,)
    found = winner.bincount(weights=is_found, minlength=len(names))
    is_rare = (voted >= FEWEST_ITEMS) & (voted < _RARE_SHARE * len(winner) / len(names))
    is_at_risk = is_rare & (found < _LEAST_FOUND * is_found.mean() * voted)
    at_risk = [names[number] for number in is_at_risk.nonzero()[:, 0].tolist()]
    if not at_risk:
        return None
    return (
        f"the out-of-fold predictions often miss these rare classes: {listing(at_risk)}; "
        "this method may take their labels for noise, so if finding them matters more than "
        "accuracy, compare --method crossfit"
    )


def warn_of_overruling(votes: Tensor, corrected: Tensor) -> str | None:
    """If the corrected labels go against many items on which two or more answers all agree."""
    winner, is_unanimous = unanimous_votes(votes)
    unanimous = int(is_unanimous.sum())
    overruled = int((is_unanimous & (corrected != winner)).sum())
    if overruled < FEWEST_ITEMS or overruled <= MOST_OVERRULED * unanimous:
        return None
    return (
        f"the corrected labels overrule {overruled:,} of the {unanimous:,} items on which all "
        "answers agree; look at some of them in labels.csv before you use the labels"
    )


def recalls(predicted: Tensor, truth: Tensor, names: list[str]) -> dict[str, float]:
    """With test labels: the per cent of each class's items that are predicted right."""
    present = truth.unique().tolist()
    return {names[number]: percent(predicted[truth == number] == number) for number in present}
