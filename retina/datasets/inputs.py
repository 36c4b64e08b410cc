"""A column of a table as a network's input: its kind, and the features of numbers and categories.

What is `learnt` about a column is a dict of plain values, which a checkpoint can hold.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.ndimage import median_filter
from scipy.special import ndtri
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer
from torch import Tensor

from retina import upgrade
from retina.console import Say, listing
from retina.items import Column
from retina.tables.cells import (
    BLANKS,
    MAY_BE_THOUSANDS,
    QUOTED_CHARACTERS,
    each,
    fold,
    named,
    thousands_mark,
    to_amounts,
)
from retina.tables.names import SURELY_TEXT

Learnt = dict[str, Any]

KINDS = ("text", "number", "category")
MEASURES = "holds dates, or numbers with a unit, which would be unrelated categories"
NUMBER_REMEDY = "is no plain number, or may mark thousands; write it as 2400 or 2.4000"

# With any currency or per cent sign, so that such a column is refused and is not taken for words.
_SIGNS = "[-+\u2212$€£¥% \xa0]{0,3}"
_LIKE_A_NUMBER = f"{_SIGNS}[.]?[0-9][0-9.,' \xa0\u202f\u2019]*([eE][+-]?[0-9]+)?{_SIGNS}"
_NO_PART_OF_A_NUMBER = re.compile("[^-+0-9.eE\n]")
_WITH_UNIT = r"[-+]?\d[\d.,]* ?[^\W\d_]{0,8}[°²³/]?[^\W\d_]{0,3}\.?|[A-Z]{3} \d[\d.,]*"
_DATE_OR_TIME = r"\d{1,4}([-/.:]|[- ][A-Za-z]{3,9}[- ])\d{1,4}([-/.:,\d TZ+]|[AP]M|UTC)*"
_DATE_IN_WORDS = r"[A-Za-z]{3,9}\.? \d\d?,? \d{4}"
_LARGEST = 1e18  # whose square still fits in float32
_LONGEST_CATEGORY = 30  # characters, on average
_FEW_VALUES = 10  # which may be categories though none repeats
_FEW_MEASURES = 5  # which may be categories, as 3G, 4G and 5G are
_MOST_CATEGORIES = 200  # in a column that nobody has called categories
_MOST_FEATURES = 1000  # of one column of categories
_QUANTILES = 128
_NEARBY_STEPS = 9  # between quantiles, whose median is the usual step there
_GAP_STEPS = 15  # usual steps, which make a full gap
_GAP_DEVIATIONS = 3  # that a full gap adds. A wider one adds no more.


def kind_of(cells: pd.Series) -> str:
    """A category is short, and its values repeat."""
    if are_plain_numbers(cells):
        return "number"
    filled = cells[~_is_gap(cells)]
    if filled.str.fullmatch(_LIKE_A_NUMBER).mean() > 1 / 2:
        return "number"
    values = filled.drop_duplicates()
    is_long = values.str.len().mean() > _LONGEST_CATEGORY
    seldom_repeat = len(values) > max(_FEW_VALUES, len(filled) / 2)
    is_varied = seldom_repeat or len(values) > _MOST_CATEGORIES
    return "text" if is_long or is_varied or named(SURELY_TEXT, [cells.name]) else "category"


def are_measures(cells: pd.Series) -> bool:
    """Such as 57 kg or 2024-02-18."""
    values = cells[~_is_gap(cells)].drop_duplicates()
    is_measure = values.str.fullmatch(f"{_WITH_UNIT}|{_DATE_OR_TIME}|{_DATE_IN_WORDS}")
    return len(values) > _FEW_MEASURES and is_measure.mean() > 1 / 2


def _is_gap(cells: pd.Series) -> pd.Series:
    return cells.str.lower().isin(["", *BLANKS])


def _plain_numbers(cells: Any) -> np.ndarray | None:
    """Their values, if each is a number as programs write one. It is quick, for wide tables."""
    cells = np.asarray(cells, object)
    if _NO_PART_OF_A_NUMBER.search("\n".join(cells)):
        return None
    try:
        return cells.astype(float)
    except ValueError:
        return None


def are_plain_numbers(cells: pd.Series) -> bool:
    return _plain_numbers(cells) is not None


def numbers_in(cells: Any) -> np.ndarray:
    """With NaN for a gap."""
    if isinstance(cells, np.ndarray) and cells.dtype == float:
        return cells
    plain = _plain_numbers(cells)
    return to_amounts(pd.Series(cells, dtype=str)).to_numpy() if plain is None else plain


def bad_numbers(columns: Sequence[pd.Series], has_points: bool) -> Iterator[tuple[str, Any, Any]]:
    """The cells that are neither a gap nor one sure number, each with its column and row.

    In 2.400 or 2,400 the mark may part thousands. It is a decimal mark if it is the table's only
    one: by the cells that leave no doubt, or else because its format `has_points`. But it is not
    if it parts thousands in another cell.
    """

    def is_decimal_in(column: pd.Series, mark: str) -> bool:
        cells = (cell for cell in column.to_numpy() if cell.count(mark) == 1 and len(cell) > 1)
        return any(
            not MAY_BE_THOUSANDS.fullmatch(cell) and thousands_mark(cell) != mark for cell in cells
        )

    marks = {mark for mark in ".," if any(is_decimal_in(column, mark) for column in columns)}
    marks = marks or ({"."} if has_points else set())
    written = [column for column in columns if not are_plain_numbers(column)]
    marks -= {thousands_mark(cell) for column in written for cell in column.unique()}
    for column in columns:
        is_bad = ~(np.abs(numbers_in(column)) <= _LARGEST)
        if is_bad.any():
            is_bad &= ~_is_gap(column).to_numpy()
        text = "".join(column.to_numpy())
        for mark in (mark for mark in ".," if marks != {mark} and mark in text):
            has_mark = column.str.contains(mark, regex=False)
            is_bad |= (has_mark & column.str.fullmatch(MAY_BE_THOUSANDS)).to_numpy(bool)
        for place in is_bad.nonzero()[0]:
            yield column.iloc[place][:QUOTED_CHARACTERS], column.name, column.index[place]


def _category_keys(cells: pd.Series) -> pd.Series:
    return each(cells, fold).replace({"true": "1", "false": "0"})


def learn(columns: Sequence[Column], rules: int) -> list[Learnt]:
    """Under the first `rules`, numbers stay as they are, and no category is pooled."""
    learnt: list[Learnt] = [{"name": name, "kind": kind} for name, kind, _ in columns]
    numeric = []
    for one, (_, kind, cells) in zip(learnt, columns, strict=True):
        if kind == "category":
            one |= _categories(cells, _MOST_FEATURES if rules > 1 else len(cells))
        if kind == "number":
            numbers = numbers_in(cells)
            is_gap = np.isnan(numbers)
            one["median"] = 0.0 if is_gap.all() else float(np.median(numbers[~is_gap]))
            one["marks_gaps"] = bool(is_gap.any()) or rules == 1
            numeric.append((one, np.where(is_gap.all(), 0.0, numbers)))
    if numeric and rules > 1:
        table = np.column_stack([numbers for _, numbers in numeric])
        transformer = QuantileTransformer(n_quantiles=min(_QUANTILES, len(table)), subsample=None)
        for (one, _), quantiles in zip(numeric, transformer.fit(table).quantiles_.T, strict=True):
            one["quantiles"] = quantiles.tolist()
            one["clips_tails"] = rules == 2
    return learnt


def _categories(cells: Sequence[str], most: int) -> Learnt:
    """The `most` commonest values, and the rare ones, which share a feature."""
    keys = _category_keys(pd.Series(cells, dtype=str))
    keys = keys[keys != ""].to_numpy(object)
    rare: list[str] = []
    if len(set(keys)) > most:
        encoder = OneHotEncoder(min_frequency=2, max_categories=most).fit(keys[:, None])
        rare = encoder.infrequent_categories_[0].tolist()
    return {"values": sorted(set(keys) - set(rare)), "rare": rare}


def features(column: Column, learnt: Learnt, say: Say) -> Tensor:
    """A number, and perhaps whether it is a gap (N, 1 or 2); or a 0 or 1 for each category."""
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
        say(f"note: {len(unseen):,} unseen values in {column.name!r} count as gaps: {values}")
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
        by_distance = upgrade.clipped_distances(numbers, quantiles, ranks)
        return (np.interp(numbers, values, by_rank) + by_distance) / 2

    steps = np.diff(values)
    full_gap = _GAP_STEPS * median_filter(steps, _NEARBY_STEPS, mode="mirror")
    share = steps.clip(max=full_gap) / full_gap
    widths = _GAP_DEVIATIONS * share**2  # so that the usual steps add next to nothing
    return np.interp(numbers, values, by_rank + np.append(0, widths.cumsum()))
