"""The features of a column of numbers or categories, by what is learnt from the training items."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from scipy.ndimage import median_filter
from scipy.special import ndtri
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer
from torch import Tensor

from retina import upgrade
from retina.console import Say, listing
from retina.datasets.inputs import Learnt, numbers_in
from retina.items import Column
from retina.tables.cells import each, fold

_MOST_FEATURES = 1000  # of one column of categories
_QUANTILES = 128
_NEARBY_STEPS = 9  # between quantiles, whose median is the usual step there
_GAP_STEPS = 15  # usual steps, which make a full gap
_GAP_DEVIATIONS = 3  # that a full gap adds. A wider one adds no more.


def _category_keys(cells: pd.Series) -> pd.Series:
    return each(cells, fold).replace({"true": "1", "false": "0"})


def learn(columns: Sequence[Column]) -> list[Learnt]:
    learnt: list[Learnt] = [{"name": name, "kind": kind} for name, kind, _ in columns]
    numeric = []
    for one, (_, kind, cells) in zip(learnt, columns, strict=True):
        if kind == "category":
            one |= _categories(cells)
        if kind == "number":
            numbers = numbers_in(cells)
            is_gap = np.isnan(numbers)
            one["median"] = 0.0 if is_gap.all() else float(np.median(numbers[~is_gap]))
            one["marks_gaps"] = bool(is_gap.any())
            numeric.append((one, np.where(is_gap.all(), 0.0, numbers)))
    if numeric:
        table = np.column_stack([numbers for _, numbers in numeric])
        transformer = QuantileTransformer(n_quantiles=min(_QUANTILES, len(table)), subsample=None)
        for (one, _), quantiles in zip(numeric, transformer.fit(table).quantiles_.T, strict=True):
            one["quantiles"] = quantiles.tolist()
            one["clips_tails"] = False
    return learnt


def _categories(cells: Sequence[str]) -> Learnt:
    """The commonest values, and the rare ones, which share a feature."""
    keys = _category_keys(pd.Series(cells, dtype=str))
    keys = keys[keys != ""].to_numpy(object)
    rare: list[str] = []
    if len(set(keys)) > _MOST_FEATURES:
        encoder = OneHotEncoder(min_frequency=2, max_categories=_MOST_FEATURES).fit(keys[:, None])
        rare = encoder.infrequent_categories_[0].tolist()
    return {"values": sorted(set(keys) - set(rare)), "rare": rare}


def features(column: Column, learnt: Learnt, say: Say) -> Tensor:
    """A number, and perhaps whether it is missing (N, 1 or 2); or a 0 or 1 for each category."""
    if column.kind == "number":
        numbers = numbers_in(column.cells)
        is_gap = np.isnan(numbers)
        numbers = np.where(is_gap, learnt["median"], numbers)
        if "quantiles" in learnt:
            numbers = _scores(numbers, np.array(learnt["quantiles"]), learnt["clips_tails"])
        parts = [numbers, is_gap] if learnt["marks_gaps"] else [numbers]
        return torch.from_numpy(np.column_stack(parts)).float()

    cells = pd.Series(column.cells, dtype=str)
    keys = _category_keys(cells)
    place = pd.Index(learnt["values"]).get_indexer(keys)  # (N,), -1 for none
    is_rare = keys.isin(learnt["rare"]).to_numpy()
    place[is_rare] = len(learnt["values"])
    if is_rare.any():
        say(f"note: {is_rare.sum():,} rows have rare values of {column.name!r}, which count as one")
    unseen = cells[(place < 0) & (keys != "")]
    if len(unseen):
        values = listing(unseen.unique().tolist())
        say(f"note: {len(unseen):,} unseen values in {column.name!r} count as missing: {values}")
    width = len(learnt["values"]) + bool(learnt["rare"])
    return (torch.tensor(place)[:, None] == torch.arange(width)).float()


def _scores(numbers: np.ndarray, quantiles: np.ndarray, clips_tails: bool) -> np.ndarray:
    """Each number's rank among the training values, as a normal deviate, with the gaps put back.

    Ranks spread out what skew or an outlier would crowd together, but alone they would join two
    clusters. So a step between quantiles is widened if it is far wider than the steps near it.
    """
    ranks = (np.arange(len(quantiles)) + 0.5) / len(quantiles)
    values, group = np.unique(quantiles, return_inverse=True)
    # Equal values take their mean rank. scikit-learn's own output would put the lowest of them,
    # such as a count's many zeros, five deviations out.
    by_rank = ndtri(np.bincount(group, ranks) / np.bincount(group))

    if clips_tails:
        scores = np.interp(numbers, values, by_rank)
        return upgrade.with_clipped_tails(scores, numbers, quantiles, ranks)

    steps = np.diff(values)
    full_gap = _GAP_STEPS * median_filter(steps, _NEARBY_STEPS, mode="mirror")
    share = steps.clip(max=full_gap) / full_gap
    widths = _GAP_DEVIATIONS * share**2  # so that the usual steps add next to nothing
    return np.interp(numbers, values, by_rank + np.append(0, widths.cumsum()))
