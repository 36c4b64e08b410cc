"""Votes per class, with nobody named: telling them from annotators, and making answers of them."""

import numpy as np
import torch
from torch import Tensor

from retina.crowd.agreement import LEAST_KAPPA, kappas
from retina.paper.data import InputError
from retina.tables.cells import ROWS_TO_JUDGE, SAMPLE_ROWS
from retina.tables.errors import MayBeCounts

MAX_VOTES = 20_000_000
FEWEST_ROWS_TO_JUDGE = 5
COUNTS_VARIANCE = 0.25  # of a row's sum, as a share of what independent columns would give
SPARSE_COUNTS_VARIANCE = 0.9  # mostly zeros leave less doubt, even if items get unequal votes
COLUMNS_TO_JUDGE = 10
COUNTS_REMEDY = (
    "looks like votes per class; give --counts, or --no-counts if each column is an annotator"
)


def counts_to_answers(counts: Tensor) -> tuple[Tensor, list[str]]:
    """Votes per class (N, C) as answers (K, 3), and names for the voters' places.

    Nobody knows who voted, so each item's votes take the places 0, 1, ... in a fixed random order.
    """
    per_item = counts.sum(1)  # (N,)
    if not 0 < per_item.sum() <= MAX_VOTES:
        raise InputError(f"the counts add up to {per_item.sum():,} votes; give 1 to {MAX_VOTES:,}")
    item, label = counts.nonzero().repeat_interleave(counts[counts > 0], dim=0).unbind(1)
    shuffle = torch.randperm(len(item), generator=torch.Generator().manual_seed(0))
    back_by_item = item[shuffle].argsort(stable=True)
    label = label[shuffle][back_by_item]  # shuffled within each item
    first_of_item = per_item.cumsum(0) - per_item
    place = torch.arange(len(item)) - first_of_item[item]
    names = [f"vote{number}" for number in range(1, int(per_item.max()) + 1)]
    return torch.stack([item, place, label], dim=1), names


def forbid_counts(values: np.ndarray, what: str, notes: list[str]) -> None:
    """Refuse to take classes for annotators. `values` (N, M) has NaN for an empty cell."""
    if look_like_counts(values):
        raise MayBeCounts(f"{what} {COUNTS_REMEDY}")
    if may_be_counts(values):
        problem = f"{what} holds numbers, on which the annotators agree only by chance"
        notes.append(f"{problem}; if the columns are classes, give their votes with --counts")


def look_like_counts(values: np.ndarray) -> bool:
    """Whether the columns of numbers (N, M) seem to be classes' votes, and not annotators.

    Annotators agree, so a row's sum varies more than it would if the columns were independent.
    Classes compete for the votes, so then it varies less.
    """
    is_gap = np.isnan(values)
    values = np.nan_to_num(values)  # a pivot table leaves its zeros out
    # But a crowd's missing answers would pass for zeros, so then every row must have the same sum.
    if is_gap.any() and not _has_one_sum(values):
        return False
    rows, columns = values.shape
    if rows < FEWEST_ROWS_TO_JUDGE or columns < 2 or values.min() < 0:
        return False
    if columns == 2 and values.max() <= 1:  # two annotators may often be opposite, but not always
        return bool(rows >= ROWS_TO_JUDGE and (values.sum(1) == 1).all())
    if_independent = values.var(0).sum()
    is_sparse = values.max() > 2 and (values == 0).mean() > 1 / 2
    bound = SPARSE_COUNTS_VARIANCE if is_sparse else COUNTS_VARIANCE
    return bool(values.sum(1).var() < bound * if_independent)


def may_be_counts(values: np.ndarray) -> bool:
    """Also where the items' votes are very unequal in number. People would agree beyond chance."""
    if look_like_counts(values):
        return True
    values = values[:SAMPLE_ROWS, :COLUMNS_TO_JUDGE]
    rows, columns = values.shape
    if rows < ROWS_TO_JUDGE or not (values >= 0).all():
        return False
    distinct, labels = torch.tensor(values).unique(return_inverse=True)
    kappa, _ = kappas(labels, len(distinct))
    return float(kappa.sum()) < LEAST_KAPPA * columns * (columns - 1)


def _has_one_sum(values: np.ndarray) -> bool:
    """Whether every row has the same sum, and not just because all filled cells are equal."""
    return bool(np.ptp(values.sum(1)) == 0 and len(np.unique(values)) > 2)
