"""Saying what was read, before any training, so that a misread file can be seen."""

from collections import Counter

import torch
from torch import Tensor

from retina.console import listing, print_entry
from retina.crowd.agreement import agreement
from retina.items import Dataset
from retina.methods import crossfit
from retina.paper import data
from retina.settings import Settings

MOST_TRUSTED = 0.9  # of the items; more suggests that labels.csv has come back uncut
SHOWN_ITEMS = 3
SHOWN_ANSWERS = 4  # of each
OUTVOTED_BY_CHANCE = 20  # who should have been outvoted this often, and never was, is suspect


def true_noise(dataset: Dataset) -> dict[str, float]:
    """Each annotator's error in per cent, where true labels are known. For reports only."""
    item, annotator, label = dataset.answers.unbind(1)
    names = dataset.annotators
    if dataset.is_anonymous:
        names = ["votes"]
        annotator = torch.zeros_like(annotator)
    truth = dataset.train.y[item]  # (K,)
    is_known = truth >= 0
    is_wrong = is_known & (label != truth)
    judged = annotator[is_known].bincount(minlength=len(names)).tolist()  # (M,)
    wrong = annotator[is_wrong].bincount(minlength=len(names)).tolist()  # (M,)

    errors = {}
    for number, name in enumerate(names):
        if judged[number]:
            errors[name] = round(100 * wrong[number] / judged[number], 2)
    return errors


def describe(dataset: Dataset, settings: Settings) -> None:
    """Print what was read, or what synthetic annotators have answered."""
    tested = f"{len(dataset.test):,}" if len(dataset.test) else "none"
    print_entry("items", f"{len(dataset.train):,} for training and {tested} for testing")
    print_entry("classes", f"{len(dataset.classes):,}: {listing(dataset.classes)}")
    if dataset.is_anonymous:
        print_entry("annotators", "Nobody is named, as the answers are counts of votes.")
    else:
        print_entry("annotators", f"{len(dataset.annotators):,}: {listing(dataset.annotators)}")
    print_entry("answers", f"{len(dataset.answers):,} in all. {_agreement_in_words(dataset)}")
    if not settings.noise:
        print_entry("examples", *examples(dataset))
    if dataset.trusted is not None:
        describe_trusted(dataset, dataset.trusted)
    _describe_true_noise(dataset, settings)

    unanswered = len(dataset.train) - len(dataset.answered())
    if unanswered:
        print(f"note: {unanswered:,} items have no answer, and count as unlabelled")
    if not settings.noise and not dataset.is_anonymous:
        for name in never_outvoted(dataset):
            remedy = "if these answers were computed from the others, remove them"
            print(f"note: the annotator {name!r} is never outvoted, unlike the rest; {remedy}")


def _agreement_in_words(dataset: Dataset) -> str:
    mutual = agreement(dataset.answers)
    if mutual is None:
        return "No item has more than one answer."
    return f"Two answers about the same item agree {mutual:.1%} of the time."


def _describe_true_noise(dataset: Dataset, settings: Settings) -> None:
    errors = true_noise(dataset)
    if not errors:
        return
    rates = listing([f"{percent:.1f}%" for percent in errors.values()])
    if settings.noise:
        noises = data.read_noise(settings.noise, settings.annotators)
        requested = listing([f"{rate:.0%}" for _, rate in noises])
        rates += f" (requested {requested})"
    print_entry("true noise", f"Each annotator's error rate: {rates}")


def examples(dataset: Dataset) -> list[str]:
    """The answers about a few items from first to last, so that a misread table can be seen."""
    answered = dataset.answered()
    places = torch.linspace(0, len(answered) - 1, SHOWN_ITEMS).long().unique()
    lines = []
    for item in answered[places].tolist():
        _, annotator, label = dataset.answers[dataset.answers[:, 0] == item].unbind(1)
        if dataset.is_anonymous:
            votes = Counter(label.tolist()).most_common()
            parts = [f"{count} for {dataset.classes[given]}" for given, count in votes]
        else:
            pairs = zip(annotator.tolist(), label.tolist(), strict=True)
            parts = [f"{dataset.annotators[who]} says {dataset.classes[it]}" for who, it in pairs]
        lines.append(f"item {dataset.train.ids[item]}: {listing(parts, SHOWN_ANSWERS)}")
    return lines


def describe_trusted(dataset: Dataset, trusted: Tensor) -> None:
    item, _, label = dataset.answers.unbind(1)
    is_checked = trusted[item] >= 0  # (K,)
    overruled = int((is_checked & (label != trusted[item])).sum())
    count = int((trusted >= 0).sum())
    effect = f"overrule {overruled:,} of the {int(is_checked.sum()):,} answers about their items"
    print_entry("trusted", f"{count:,} trusted labels {effect}.")
    if count >= MOST_TRUSTED * len(trusted):
        remedy = "give --trusted only the rows that someone has checked"
        print(f"note: all items, or nearly all, have a trusted label; {remedy}")


def never_outvoted(dataset: Dataset) -> list[str]:
    """The annotators whose answer always has the most votes, as a column of the majority has."""
    item, annotator, label = dataset.answers.unbind(1)
    votes = crossfit.count_votes(dataset.answers, len(dataset.train), len(dataset.classes))
    is_outvoted = votes[item, label] < votes.amax(1)[item]  # (K,)
    # How often each annotator would be outvoted, if they fared as their items' other answers do.
    share_outvoted = item.bincount(weights=is_outvoted) / item.bincount()  # for each item
    expected = annotator.bincount(weights=share_outvoted[item])  # (M,)
    is_suspect = (annotator.bincount(weights=is_outvoted) == 0) & (expected >= OUTVOTED_BY_CHANCE)
    return [dataset.annotators[number] for number in is_suspect.nonzero()[:, 0].tolist()]
