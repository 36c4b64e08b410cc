"""Another classifier's probabilities, lined up with the answers. There are N items, C classes."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from retina.answers import frames
from retina.answers.alignment import aligned, columns_like, is_unnamed, names_its_items
from retina.answers.frames import Crowd
from retina.crowd.aggregation import count_votes
from retina.paper.data import InputError
from retina.tables.in_memory import to_numpy
from retina.tables.names import ITEM

_SUM_TOLERANCE = 0.02  # which allows for rounding
_BEYOND_CHANCE = 3  # standard errors
_FAR_BEYOND_CHANCE = 8


def read(answers: Any, probs: Any, counts: bool | None) -> tuple[Crowd, Tensor]:
    """The crowd, and `probs` (N, C) in the order of its items and classes. None is uniform."""
    if isinstance(answers, str | os.PathLike):
        raise InputError("answers must be an array or a DataFrame; read the file with pandas")
    if probs is None:
        crowd = frames.read_crowd(answers, _own_items(answers), counts)
        return crowd, torch.ones(len(crowd.items), len(crowd.classes)) / len(crowd.classes)

    table = _as_table(probs)
    crowd = _crowd_by_rows(answers, table, isinstance(probs, pd.DataFrame), counts)
    are_named = not is_unnamed(table.columns)
    names = table.columns.tolist() if are_named else _usual_order(crowd.classes, table.shape[1])
    if lacking := [name for name in crowd.classes if names.count(name) != 1]:
        raise InputError(f"probs needs one column for the class {lacking[0]!r}; it has {names}")

    classes = frames.sort_classes(names)  # with any that nobody chose
    rows = crowd.answers.clone()
    rows[:, 2] = torch.tensor([classes.index(name) for name in crowd.classes])[rows[:, 2]]
    crowd = crowd._replace(answers=rows, classes=classes)
    order = [names.index(name) for name in classes]
    ordered = torch.tensor(table.to_numpy(float)[:, order]).float()
    _refuse_misaligned(crowd, ordered, are_named)
    return crowd, ordered


def _as_table(probs: Any) -> pd.DataFrame:
    if not isinstance(probs, pd.DataFrame):
        probs = to_numpy(probs) if torch.is_tensor(probs) else np.asarray(probs)
    values = np.asarray(probs, float)
    if values.ndim != 2 or not ((values >= 0).all() and _sum_to_one(values)):
        raise InputError("probs must be N x C probabilities, whose rows sum to 1")
    return pd.DataFrame(probs)


def _crowd_by_rows(
    answers: Any, probs: pd.DataFrame, has_index: bool, counts: bool | None
) -> Crowd:
    """Its items are the rows of `probs`, which are matched as the estimator matches those of x."""
    if not names_its_items(answers) and len(answers) != len(probs):
        raise InputError(f"probs has {len(probs):,} rows, and answers has {len(answers):,}")
    is_shuffled = not is_unnamed(probs.index) and _are_row_numbers(probs.index)
    if is_shuffled and not isinstance(answers, pd.Series | pd.DataFrame):
        remedy = "give probs.sort_index(), or reset its index if the answers are in its order"
        raise InputError(f"the index of probs has row numbers out of place; {remedy}")
    answers, items = aligned(probs if has_index else None, answers, len(probs), "probs")
    if is_unnamed(items):  # so the answers may name the items
        _, items = aligned(None, answers, len(probs))
    return frames.read_crowd(answers, items, counts)


def _sum_to_one(values: np.ndarray) -> bool:
    return np.allclose(values.sum(1), 1, atol=_SUM_TOLERANCE)


def _own_items(answers: Any) -> pd.Index:
    if not names_its_items(answers):
        _, items = aligned(None, answers, len(answers))
        return items
    tasks = answers[columns_like(ITEM, answers)]
    names = pd.Index(tasks.stack().dropna().unique())
    return pd.RangeIndex(len(names)) if _are_row_numbers(names) else names


def _are_row_numbers(names: pd.Index) -> bool:
    """Whether they count from 0, in any order."""
    return set(names) == set(range(len(names)))


def forbid_lists(answers: Any, crowd: Crowd, **checks: Any) -> None:
    """Long answers alone put their items in no order, unless those are row numbers."""
    if not names_its_items(answers) or is_unnamed(crowd.items):
        return
    for name, labels in checks.items():
        if not isinstance(labels, Mapping | pd.Series | pd.DataFrame | None):
            problem = f"{name} goes by position, but answers has its items in no order"
            raise InputError(f"{problem}; give a dict or a Series by item")


def _usual_order(classes: list[Any], count: int) -> list[Any]:
    """The classes of unnamed columns: sorted, as scikit-learn has them, or else numbered from 0."""
    if len(classes) == count:
        return sorted(classes)
    if 0 in classes and set(classes) <= set(range(count)):
        return list(range(count))
    remedy = "give a DataFrame whose columns are the classes"
    raise InputError(f"probs has {count} columns, and answers {len(classes)} classes; {remedy}")


# ---- Shapes do not show a shuffle, but the agreement with the answers does


def _refuse_misaligned(crowd: Crowd, probs: Tensor, are_named: bool) -> None:
    votes = count_votes(crowd.answers, *probs.shape).float()
    is_answered = votes.any(1)
    shares = F.normalize(votes[is_answered], p=1, dim=1)  # (n, C)
    shares -= shares.mean(0)  # so that a match by chance counts as 0
    if not are_named:
        _refuse_shuffled_columns(shares, probs[is_answered].argmax(1), crowd.classes)
    _refuse_shuffled_rows(shares, probs[is_answered])


def _error(shares: Tensor, predicted: Tensor) -> Tensor:
    """The standard error of the predicted classes' total share, if they were shuffled."""
    return shares.square().mean(0)[predicted].sum().sqrt()


def _refuse_shuffled_columns(shares: Tensor, predicted: Tensor, classes: list[Any]) -> None:
    """Refuse probabilities whose columns would match the answers far better in another order."""
    matches = torch.zeros(len(classes), len(classes)).index_add_(0, predicted, shares)
    best_order = torch.from_numpy(linear_sum_assignment(matches.numpy(), maximize=True)[1])
    is_moved = best_order != torch.arange(len(classes))  # (C,)
    gain = matches[:, best_order].trace() - matches.trace()
    share_moved = is_moved[predicted].float().mean()
    if gain > _FAR_BEYOND_CHANCE * _error(shares, predicted) * share_moved.sqrt():
        moved = [classes[number] for number in best_order[is_moved]]
        remedy = "give a DataFrame whose columns are the classes"
        raise InputError(f"the columns of probs for {moved} seem to be in another order; {remedy}")


def _refuse_shuffled_rows(shares: Tensor, probs: Tensor) -> None:
    """Refuse confident probabilities that match the answers only by chance."""
    confidence, predicted = probs.max(1)  # (n,) each
    expected = (confidence - probs.mean(0)[predicted]).sum()
    found = shares.gather(1, predicted[:, None]).sum()
    error = _error(shares, predicted)
    if expected > _FAR_BEYOND_CHANCE * error and found.abs() < _BEYOND_CHANCE * error:
        problem = "probs is confident, but matches the answers only by chance"
        remedy = "put its rows in the answers' order, or leave it out if the model knows nothing"
        raise InputError(f"{problem}; {remedy}")
