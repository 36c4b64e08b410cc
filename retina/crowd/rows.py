"""Leaving annotators out of the answers (K, 3), and putting trusted labels in."""

import torch
from torch import Tensor


def without(answers: Tensor, annotators: list[int]) -> Tensor:
    """The other annotators' answers, with those annotators numbered from 0."""
    is_dropped = torch.isin(answers[:, 1], answers.new_tensor(annotators))
    return renumber(answers[~is_dropped])


def renumber(answers: Tensor) -> Tensor:
    """The same answers, with their annotators numbered consecutively from 0."""
    item, annotator, label = answers.unbind(1)
    _, renumbered = annotator.unique(return_inverse=True)
    return torch.stack([item, renumbered, label], 1)


def with_trusted(answers: Tensor, trusted: Tensor, own_networks: bool) -> Tensor:
    """The answers, with a `trusted` label (N,; -1 for none) in place of those about its item.

    If annotators have their own networks, each of them gives that label. Otherwise one extra
    annotator gives it. It is then the item's only answer, so `data.deal` gives it to every network.
    """
    annotators = int(answers[:, 1].max()) + 1
    givers = torch.arange(annotators) if own_networks else torch.tensor([annotators])
    checked_items = (trusted >= 0).nonzero()[:, 0]
    every_pair = torch.cartesian_prod(checked_items, givers.to(trusted.device))
    item, giver = every_pair.unbind(1)
    unchecked = answers[trusted[answers[:, 0]] < 0]
    both = torch.cat([unchecked, torch.stack([item, giver, trusted[item]], 1)])
    by_item = both[both[:, 0].argsort(stable=True)]
    return renumber(by_item)  # someone may have no answer left
