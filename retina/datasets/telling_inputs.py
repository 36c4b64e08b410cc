"""Inputs that would give the class away: an id, an answer or the truth under another name.

There are N items and C classes.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from retina.console import listing
from retina.crowd.aggregation import count_votes
from retina.datasets.inputs import numbers_in
from retina.datasets.item_columns import are_codes, name_and_kind
from retina.items import Column, Dataset
from retina.tables.cells import BLANKS, ROWS_TO_JUDGE, each, fold, numbers, plain
from retina.tables.names import LABEL, TRUTH_WORD, like, unprefixed
from retina.tables.question import question

# Column names, as in names.py.
_SUMMARIES = "(mean|avg|average|median)_(rating|score)s?|agreement"  # of the answers
_ABOUT_AN_ANSWER = "confidence|reviewer"
_DOUBTFUL = (
    rf"y|({TRUTH_WORD}|output)_\w+|\w+_({LABEL}|vote)s?(_?\d+)?|{_SUMMARIES}|{_ABOUT_AN_ANSWER}"
)

_UNKNOWN = {"", "-1", *BLANKS}
_MOST_STRAYS = 0.1  # the share of a truth's cells that may hold a slip, or a word such as unclear
_TELLING_SHARE = 1 / 3  # of the agreement beyond chance; ten real crowds' truths have 0.42 to 0.98
_LEAST_AGREEMENT = 0.05  # beyond chance, that is taken to be there
_REPEATING = 0.9  # of the checked labels beyond chance, that a column gets right
_REPEATING_THE_MEAN = 0.99  # a correlation


def forbid_telling(dataset: Dataset, wanted: Sequence[str], path: Path) -> None:
    """Ask about an input that may be an id, an answer or the truth, unless it is named."""
    vouched = {fold(unprefixed(name_and_kind(entry)[0])) for entry in wanted}
    votes = count_votes(dataset.answers, len(dataset.train), len(dataset.classes)).float()
    _, tally = votes.unique(dim=0, return_inverse=True)  # (N,): the same for the same votes
    ratings = np.nan_to_num(numbers_in(dataset.classes))  # (C,), all 0 for words
    mean = F.normalize(votes.double(), p=1, dim=1).numpy() @ ratings
    is_answered = votes.any(1).numpy()

    telling = []
    for column, of_test in zip(dataset.train.columns, dataset.test.columns, strict=True):
        if fold(unprefixed(column.name)) in vouched:
            continue
        is_telling = _is_telling(column, dataset.classes, votes)
        if column.kind == "number":
            values = numbers_in(column.cells)
            is_known = is_answered & ~np.isnan(values)
            is_telling |= _follows_from(values[is_known], tally.numpy()[is_known], mean[is_known])
        for cells, checked in [(column.cells, dataset.trusted), (of_test.cells, dataset.test.y)]:
            is_telling |= checked is not None and _repeats(cells, checked.numpy())
        if is_telling:
            telling.append(column.name)
    if telling:
        columns = [pd.Series(cells, name=name) for name, _, cells in dataset.train.columns]
        doubt = f"{listing(telling)} may hold ids, answers or true labels"
        raise question(path, columns, doubt, "--inputs")


def _follows_from(values: np.ndarray, tally: np.ndarray, mean: np.ndarray) -> bool:
    """Whether numbers were worked out from the answers, as their mean, sum or spread is."""
    if len(values) < ROWS_TO_JUDGE or not np.ptp(values):
        return False
    if np.ptp(mean) and abs(np.corrcoef(values, mean)[0, 1]) > _REPEATING_THE_MEAN:
        return True
    sizes = np.bincount(tally)
    centres = np.bincount(tally, values) / np.maximum(sizes, 1)
    freedom = len(values) - np.count_nonzero(sizes)
    can_tell = freedom >= max(ROWS_TO_JUDGE, len(values) / 2)
    return bool(can_tell and np.allclose(values, centres[tally]))


def _repeats(cells: list[str], checked: np.ndarray) -> bool:
    """Whether its values are the `checked` labels (N,), under any names."""
    rows = (checked >= 0).nonzero()[0]
    values = [cells[row] for row in rows]
    if len(rows) < ROWS_TO_JUDGE or len(set(values)) > 2 * len(set(checked[rows])):
        return False
    counts = pd.crosstab(np.array(values), checked[rows]).to_numpy()
    by_chance = counts.sum(0).max()  # as by always naming the commonest class
    return counts.max(1).sum() - by_chance > _REPEATING * (len(rows) - by_chance)


def _is_telling(column: Column, classes: list[str], votes: Tensor) -> bool:
    """Whether an input gives the class away: by its name, its values or the `votes` (N, C)."""
    if column.kind == "text":
        return are_codes(pd.Series(column.cells))

    class_words = {fold(name) for name in classes if not numbers([fold(name)])}
    is_named_after_a_class = class_words & set(plain(column.name).split("_"))
    if is_named_after_a_class or like(_DOUBTFUL, [column.name]):
        return True
    is_varied = len(set(column.cells)) > max(2 * len(classes), len(votes) / 2)
    if column.kind == "number" and is_varied and (numbers_in(column.cells) % 1).any():
        return False  # a measurement

    places, values = pd.factorize(each(pd.Series(column.cells), fold))
    if len(values) == len(places) >= ROWS_TO_JUDGE and numbers(values):
        span = np.ptp([float(value) for value in values])
        return span < 2 * len(values)  # a counter fills most of its range
    return _stands_for_classes(torch.tensor(places), values, votes)


def _stands_for_classes(value: Tensor, values: pd.Index, votes: Tensor) -> bool:
    """Whether an input's values are the classes, of which a missing value may be one.

    `value` (N,) is each item's place in `values`. A missing value may also be a truth that is not
    known.
    """
    classes = votes.shape[1]
    is_gap = torch.tensor(values.isin(_UNKNOWN))  # for each of the `values`
    counts = torch.bincount(value).masked_fill(is_gap, 0)
    commonest = counts.argsort(descending=True)[:classes]
    if counts[commonest].sum() < (1 - _MOST_STRAYS) * counts.sum():
        return False
    is_known = torch.isin(value, commonest) & ~is_gap[value]  # (N,)
    if is_known.sum() >= ROWS_TO_JUDGE and _foretells(value[is_known], votes[is_known]):
        return True
    return _foretells(value, votes)


def _foretells(value: Tensor, votes: Tensor) -> bool:
    """Whether items with the same value get answers as alike as one item's own answers are."""
    chance = _agreement_across_items(torch.zeros_like(value), votes)
    beyond_chance = max(_agreement(votes) - chance, _LEAST_AGREEMENT)
    return _agreement_across_items(value, votes) - chance > _TELLING_SHARE * beyond_chance


def _agreement_across_items(value: Tensor, votes: Tensor) -> float:
    """How often an answer equals one about another item with the same `value` (N,)."""
    by_value = torch.zeros(int(value.max()) + 1, votes.shape[1]).index_add_(0, value, votes)
    others = by_value[value] - votes  # (N, C)
    has_others = others.sum(1) > 0
    shares = F.normalize(others[has_others], p=1, dim=1)
    return float((votes[has_others] * shares).sum() / votes[has_others].sum().clamp(min=1))


def _agreement(votes: Tensor) -> float:
    """How often an answer equals another about its item in `votes` (N, C); 1 if none has two.

    Each answer counts once, as in `_agreement_across_items`; `crowd.agreement` counts pairs.
    """
    votes = votes[votes.sum(1) > 1].double()
    others = votes.sum(1, keepdim=True) - 1
    return float((votes * (votes - 1) / others).sum() / votes.sum()) if len(votes) else 1.0
