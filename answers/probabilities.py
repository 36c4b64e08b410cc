"""Another classifier's probabilities, lined up with the answers. There are N items, C classes."""

from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

import crossfit
from answers import frames
from answers.columns import ITEM
from answers.frames import Crowd
from data import InputError

_SUM_TOLERANCE = 0.02  # which allows for rounding
_BEYOND_CHANCE = 3  # standard errors
_FAR_BEYOND_CHANCE = 8


def read(answers: Any, probs: Any, counts: bool | None) -> tuple[Crowd, Tensor]:
    """The crowd, and `probs` (N, C) in the order of its items and classes. None gives even ones."""
    if probs is None:
        crowd = frames.read_crowd(answers, _own_items(answers), counts)
        return crowd, torch.ones(len(crowd.items), len(crowd.classes)) / len(crowd.classes)

    if not isinstance(probs, pd.DataFrame):
        probs = frames.to_numpy(probs) if torch.is_tensor(probs) else np.asarray(probs)
    values = np.asarray(probs, float)
    if values.ndim != 2 or not ((values >= 0).all() and _sum_to_one(values)):
        raise InputError("probs must be N x C probabilities, whose rows sum to 1")
    if not frames.is_long(answers) and len(answers) != len(values):
        raise InputError(f"probs has {len(values):,} rows, and answers has {len(answers):,}")
    table = pd.DataFrame(probs)
    by_row = values if table.index.equals(pd.RangeIndex(len(table))) else table
    answers = frames.in_order_of(by_row, answers)
    crowd = frames.read_crowd(answers, frames.item_names(by_row, answers, len(values)), counts)

    columns = table.columns
    are_named = not columns.equals(pd.RangeIndex(len(columns)))
    names = columns.tolist() if are_named else _usual_order(crowd.classes, len(columns))
    for name in [name for name in crowd.classes if names.count(name) != 1]:
        raise InputError(f"probs needs one column for the class {name!r}; it has {names}")
    classes = frames.sort_classes(names)  # with any that nobody chose
    rows = crowd.answers.clone()
    rows[:, 2] = torch.tensor([classes.index(name) for name in crowd.classes])[rows[:, 2]]
    crowd = crowd._replace(answers=rows, classes=classes)
    ordered = torch.tensor(values[:, [names.index(name) for name in classes]]).float()
    _refuse_misaligned(crowd, ordered, are_named)
    return crowd, ordered


def _sum_to_one(values: np.ndarray) -> bool:
    return np.allclose(values.sum(1), 1, atol=_SUM_TOLERANCE)


def _own_items(answers: Any) -> pd.Index:
    if not frames.is_long(answers):
        return frames.item_names(None, answers, len(answers))
    tasks = answers[frames.columns_like(ITEM, answers)]
    return pd.Index(tasks.stack().dropna().unique())


def _usual_order(classes: list[Any], count: int) -> list[Any]:
    """The classes of unnamed columns: sorted, as scikit-learn has them, or else numbered from 0."""
    if len(classes) == count:
        return sorted(classes)
    if 0 in classes and set(classes) <= set(range(count)):
        return list(range(count))
    remedy = "give a DataFrame whose columns are the classes"
    raise InputError(f"probs has {count} columns, and answers {len(classes)} classes; {remedy}")


def _refuse_misaligned(crowd: Crowd, probs: Tensor, are_named: bool) -> None:
    """Shapes do not show a shuffle, but the agreement with the answers does."""
    votes = crossfit.count_votes(crowd.answers, *probs.shape)
    is_answered = votes.any(1)
    shares = F.normalize(votes[is_answered], p=1, dim=1)  # (n, C)
    shares -= shares.mean(0)  # so that a match by chance counts as 0
    confidence, predicted = probs[is_answered].max(1)  # (n,) each

    matches = torch.zeros(probs.shape[1], probs.shape[1]).index_add_(0, predicted, shares)
    error = (shares.square().mean(0)[predicted].sum()).sqrt()  # of the trace, under a shuffle
    _, best_order = linear_sum_assignment(matches.numpy(), maximize=True)
    is_moved = torch.from_numpy(best_order) != torch.arange(len(matches))  # (C,)
    gain = matches[:, best_order].trace() - matches.trace()
    if (
        not are_named
        and gain > _FAR_BEYOND_CHANCE * error * is_moved[predicted].float().mean().sqrt()
    ):
        order = [crowd.classes[number] for number in best_order[is_moved.numpy()]]
        remedy = "give a DataFrame whose columns are the classes"
        raise InputError(f"the columns of probs for {order} seem to be in another order; {remedy}")

    by_chance = probs[is_answered].mean(0)[predicted]
    claims_much = (confidence - by_chance).sum() > _FAR_BEYOND_CHANCE * error
    if claims_much and matches.trace().abs() < _BEYOND_CHANCE * error:
        problem = "probs is confident, but matches the answers only by chance"
        remedy = "put its rows in the answers' order, or leave it out if the model knows nothing"
        raise InputError(f"{problem}; {remedy}")
