"""Duplicates and near-duplicates, such as one photo at two sizes. Ours, not the paper's.

They must share a fold, or a network would train on an item that it must predict. There are N items.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from retina.methods import crossfit
from retina.paper import augment

# Near-duplicates are closer than this fraction of the usual distance between two items. Only the
# features in which the two differ count towards that usual distance.
NEAR = 0.15
# Every other item must be this many times as far away: with few features, items are near by chance.
GAP = 2
MOST_NEAR_COPIES = 20  # more are a dense region or a tight class, which every network must see
_TABLES = 8  # hash tables. Two near items' hashes differ in a twentieth of their bits at most.
_BITS = 16
_ROUGHNESS = 2  # one table's projections hardly ever overstate a distance by this factor
_THUMBNAIL = 8  # pixels a side
_IMAGES_AT_ONCE = 256


def group_near_copies(x: Tensor) -> Tensor:
    """As `crossfit.group_copies`, but near-duplicates share a group too. It takes O(N log N)."""
    exact = crossfit.group_copies(x)
    _, first = np.unique(exact.numpy(), return_index=True)
    points = _standardised(x.cpu())[first]  # one for each group of exact duplicates
    pairs, distance = _neighbours(points)
    near = _components(pairs[:, distance < NEAR], len(points))[exact]  # (N,)
    around = _components(pairs[:, distance < GAP * NEAR], len(points))[exact]

    size = near.bincount()[near]
    stands_apart = size == around.bincount()[around]
    is_few = size <= min(MOST_NEAR_COPIES, len(x) / crossfit.FOLDS)
    # Near-duplicates take the lowest of their group numbers, and the other items keep theirs.
    leader = torch.full((len(points),), len(points)).scatter_reduce(0, near, exact, "amin")
    _, group = torch.where(stands_apart & is_few, leader[near], exact).unique(return_inverse=True)
    return group


def _standardised(x: Tensor) -> Tensor:
    if x.ndim == 4:
        parts = x.split(_IMAGES_AT_ONCE)
        x = torch.cat([F.adaptive_avg_pool2d(part.float(), _THUMBNAIL) for part in parts])
        x = x.flatten(1)
    mean, deviation = augment.statistics(x)
    return (x - mean) / deviation


def _neighbours(points: Tensor) -> tuple[Tensor, Tensor]:
    """Candidate pairs (2, P) of near points, and their distances (P,) relative to the usual one.

    A point's hash is the signs of its random projections. When the points are sorted by their
    hashes, near ones tend to follow each other.
    """
    generator = torch.Generator().manual_seed(0)
    place_values = 2 ** torch.arange(_BITS)
    pairs = []
    distances = []
    directions = torch.randn(points.shape[1], _TABLES * (_BITS + 1), generator=generator)
    for projections in (points @ directions).tensor_split(_TABLES, dim=1):
        order = projections[:, -1].argsort()  # which orders the points that share a hash
        hashes = ((projections[order, :-1] > 0) * place_values).sum(1)
        order = order[hashes.argsort(stable=True)]
        # The projections give a cheap estimate of the distance from each point to the next.
        rough = projections[order].diff(dim=0).square().mean(1).sqrt()
        may_be_near = rough < _ROUGHNESS * GAP * NEAR * math.sqrt(2 * points.shape[1])
        first = order[:-1][may_be_near]
        second = order[1:][may_be_near]
        steps = points[first] - points[second]
        usual_distance = (2 * steps.count_nonzero(1).clamp_min(1)).sqrt()
        pairs.append(torch.stack([first, second]))
        distances.append(steps.norm(dim=1) / usual_distance)
    return torch.cat(pairs, dim=1), torch.cat(distances)


def _components(pairs: Tensor, points: int) -> Tensor:
    """Each point's connected component, in the graph whose edges are the `pairs`."""
    links = coo_array((np.ones(pairs.shape[1]), tuple(pairs.numpy())), shape=(points, points))
    _, component = connected_components(links, directed=False)
    return torch.from_numpy(component).long()
