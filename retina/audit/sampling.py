"""The sample for a spot check, and whether checked labels are a random sample of the items.

The items are drawn in the order of their keys, which are hashes of their names. That order is
random, and new items fall into it without moving the others. So an earlier sample keeps its worth,
and its gaps are the rows that would complete it.

There are N items. `checked` (N,) holds true classes, or else NO_LABEL.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from retina.audit import tables
from retina.audit.posterior import Audit
from retina.console import listing
from retina.items import Dataset
from retina.methods import crossfit
from retina.paper.data import NO_LABEL, InputError
from retina.tables.spreadsheets import KEY, key_of

_SAMPLE_SIZE = 100
FEWEST_CHECKED = 20
_MOST_UNSEEN_MISTAKES = 10  # that a run expects among labels that were all found right
_ATYPICAL_ERRORS = 4  # standard errors by which a sample's confidence may lie from the others'
_LEAST_CHANCE = 1e-5  # that random draws would all miss a part of the items


class Incomplete(InputError):
    """The checked items were drawn from only some of the items. The `rows` would complete them."""

    def __init__(self, rows: list[int], names: Sequence[str]) -> None:
        self.rows = rows
        super().__init__(
            "the spot check was not drawn from all these items, or skips some, so it measures "
            f"nothing yet; {_to_complete(rows, names)}"
        )


def _to_complete(rows: list[int], names: Sequence[str]) -> str:
    lacking = listing([names[row] for row in rows])
    return f"to complete the sample, label {len(rows):,} more: {lacking}"


class Draw(NamedTuple):
    """The items in random order, so that any number from the top is a random sample."""

    names: Sequence[str]
    order: Tensor  # (N,)

    def of_the_open(self, dataset: Dataset) -> Tensor:
        return self.order[open_items(dataset)[self.order]]


def by_keys(names: Sequence[str]) -> Draw:
    keys = [key_of(name) for name in names]
    return Draw(names, torch.from_numpy(np.argsort(keys, stable=True)))


def open_items(dataset: Dataset) -> Tensor:
    """Which items (N,) have no trusted label, and so could be sampled."""
    if dataset.trusted is None:
        return torch.ones(len(dataset.train), dtype=torch.bool)
    return dataset.trusted < 0


def sample_table(dataset: Dataset, draw: Draw, checked: Tensor | None) -> tables.Columns:
    """The items to label, with any labels that they have been given already."""
    rows = draw.of_the_open(dataset)[:_SAMPLE_SIZE]
    known = torch.full_like(rows, NO_LABEL) if checked is None else checked[rows]
    return {
        "item": tables.look_up(dataset.train.ids, rows),
        "label": tables.look_up([*dataset.classes, None], known),
        **tables.texts(dataset, rows),
        KEY: [key_of(draw.names[row]) for row in rows.tolist()],
    }


def random_rows(
    dataset: Dataset, draw: Draw, checked: Tensor, is_ours: bool, found: Audit
) -> tuple[Tensor, list[str]]:
    """The checked items that are a random sample of the open ones, and any warning. Or it raises.

    A sample that `is_ours` counts from the top of the `draw` to its first gap, since it may have
    been drawn from fewer items. The user's own counts whole, if it is spread like a random one.
    """
    drawn = draw.of_the_open(dataset)
    is_checked = checked[drawn] >= 0
    places = is_checked.nonzero()[:, 0]
    offered = drawn[: min(int(places[-1]) + 1, _SAMPLE_SIZE)]
    gaps = offered[checked[offered] < 0].tolist()

    rows = drawn[is_checked.cumprod(0).bool()]
    warnings = []
    if gaps and not is_ours and _is_spread(dataset, drawn, is_checked):
        rows = drawn[is_checked]
    elif gaps and len(rows) < FEWEST_CHECKED:
        raise Incomplete(gaps, draw.names)
    elif gaps:
        used = f"the spot check measures only the {len(rows)} items above the first without a label"
        warnings = [f"{used}; {_to_complete(gaps, draw.names)}"]
    _refuse_if_chosen(dataset, rows, checked, found, torch.equal(rows, offered[: len(rows)]))
    return rows, warnings


def _is_spread(dataset: Dataset, drawn: Tensor, is_checked: Tensor) -> bool:
    """Whether the checked ones among the `drawn` rows could be a random sample of them all.

    Ours with gaps, if it has lost its keys, is bunched at the top of the draw. Any other that is
    older than some items may be bunched in the first rows, or have had more answers.
    """
    places = torch.arange(len(drawn))
    if _is_bunched(places, is_checked) or _is_bunched(drawn, is_checked):
        return False
    answers = dataset.answers[:, 0].bincount(minlength=len(dataset.train))[drawn]
    has_more_answers = _errors_from_the_middle(answers, answers[is_checked]) > _ATYPICAL_ERRORS
    return not (has_more_answers or _is_bunched(answers, is_checked))


def _is_bunched(trait: Tensor, is_checked: Tensor) -> bool:
    """Whether the checked items span so little of a trait's range that chance is no reason."""
    lowest, highest = trait[is_checked].aminmax()
    spanned = ((lowest <= trait) & (trait <= highest)).double().mean()
    n = is_checked.sum()
    chance = n * spanned ** (n - 1) - (n - 1) * spanned**n  # that n draws span no more
    return bool(chance < _LEAST_CHANCE)


def _refuse_if_chosen(
    dataset: Dataset, rows: Tensor, checked: Tensor, found: Audit, was_offered: bool
) -> None:
    """Refuse checked items that were chosen by their confidence, or that repeat the run's labels.

    The top of labels.csv would show a run at its worst, and its own labels would certify it.
    """
    confidence, labels = found.posterior.max(1)
    of_the_open = confidence[open_items(dataset)]
    remedy = "fill in the sample from the top, and give any other checked labels to --trusted"

    errors = _errors_from_the_middle(of_the_open, confidence[rows])
    if abs(errors) > _ATYPICAL_ERRORS:
        kind = "doubtful" if errors < 0 else "confident"
        problem = f"the checked items are far more {kind} than a random sample would be"
        raise InputError(f"{problem}; {remedy}")

    are_the_same = torch.equal(checked[rows], labels[rows])
    expected_to_differ = (1 - confidence[rows]).sum()
    is_unlikely = expected_to_differ >= _MOST_UNSEEN_MISTAKES or len(rows) == len(of_the_open)
    if are_the_same and is_unlikely and not was_offered:
        raise InputError(f"the spot check only repeats the run's own labels; {remedy}")


def _errors_from_the_middle(values: Tensor, some: Tensor) -> float:
    """By how many standard errors the ranks of `some` of the `values` lie above the middle."""
    ordered = values.sort().values

    def ranks(these: Tensor) -> Tensor:  # which equal values share
        below = torch.searchsorted(ordered, these)
        up_to = torch.searchsorted(ordered, these, right=True)
        return (below + up_to).double() / 2

    gap = ranks(some).mean() - ranks(values).mean()
    standard_error = ranks(values).std(correction=0) / len(some) ** 0.5
    return float(gap / standard_error.clamp_min(crossfit.TINY))
