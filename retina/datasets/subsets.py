"""What is left to train on: without idle annotators, and without the items of --holdout."""

from dataclasses import replace

import torch
from torch import Tensor

from retina.console import Say, listing
from retina.crowd.rows import renumber
from retina.items import MAX_CLASSES, Dataset
from retina.paper import data
from retina.paper.data import MAX_ANNOTATORS, InputError
from retina.settings import Settings


def tidy(dataset: Dataset, say: Say) -> Dataset:
    """Drop annotators who have no answers left, and refuse what cannot be trained on."""
    check_trainable(dataset)
    active = dataset.answers[:, 1].unique()
    answers = renumber(dataset.answers)
    names = [dataset.annotators[number] for number in active.tolist()]

    idle = sorted(set(dataset.annotators) - set(names))
    if idle and not dataset.is_anonymous:
        say(f"note: dropped {len(idle):,} annotators without answers: {listing(idle)}")
    return replace(dataset, answers=answers, annotators=names)


def check_trainable(dataset: Dataset) -> None:
    if len(dataset.answered()) < 2:
        remedy = "give --labels, or --noise for synthetic ones"
        raise InputError(f"fewer than two training items have answers; {remedy}")
    classes = len(dataset.classes)
    if classes == 1:
        problem = f"every answer is {dataset.classes[0]!r}, and a classifier needs two classes"
        raise InputError(f"{problem}; an empty cell is no answer, so fill those that mean no")
    if not 2 <= classes <= MAX_CLASSES:
        raise InputError(f"there are {classes:,} classes; a classifier needs 2 to {MAX_CLASSES:,}")
    annotators = len(dataset.annotators)
    if annotators > MAX_ANNOTATORS:
        raise InputError(f"{annotators:,} annotators are past the limit of {MAX_ANNOTATORS:,}")


def holdout_mask(dataset: Dataset, fraction: float, seed: int, say: Say) -> Tensor:
    """Which answered items to set aside, as a boolean mask (N,)."""
    answered = dataset.answered()
    count = round(fraction * len(answered))
    if fraction and not 1 <= count <= len(answered) - 2:  # training needs two items
        share = f"{count} of {len(answered)} answered items"
        raise InputError(f"--holdout {fraction} would set aside {share}; change it")
    if count:
        say(f"note: {count:,} of the items are held out")
    held = answered[data.sample(len(answered), count, seed + 1)]  # a draw apart from --limit's
    return torch.isin(torch.arange(len(dataset.train)), held)


def set_aside(settings: Settings, everything: Dataset, say: Say) -> tuple[Tensor, Dataset]:
    """Which items --holdout takes (N,), and the rest, to train on."""
    is_held_out = holdout_mask(everything, settings.holdout, settings.seed, say)
    if not settings.holdout:
        return is_held_out, everything
    return is_held_out, tidy(everything.keep(~is_held_out), say)
