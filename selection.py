"""Who teaches whom, and which of a student's labels the teacher trusts. Works when copied alone.

There are N items, C classes and M networks. In the paper each annotator has one network.

    labels    (N,)     a student's class for each item, or -1 for no answer
    probs     (N, C)   the teacher's probabilities, from eval mode
    features  (N, D)   the teacher's features, likewise

The three splits take tensors, NumPy arrays or lists, and return tensors.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from torch import Tensor

TINY = 1e-12  # keeps a divisor from being zero

# ---- The teacher-student sampler: Algorithm 1, lines 10 and 11

LEAST_ODDS = 1e-6  # so that any network can be drawn


def sample_students(count: int, skill: Tensor | None = None) -> list[int]:
    """Line 10: every network once, in random order.

    Given `skill` (M,) from `peer_skill`, the next student is drawn in proportion to 1 - skill.
    """
    odds = torch.ones(count) if skill is None else (1 - skill).clamp_min(LEAST_ODDS)
    return torch.multinomial(odds, count, replacement=False).tolist()


def sample_teacher(student: int, count: int, skill: Tensor | None = None) -> int:
    """Line 11: any network but the student. Given `skill` (M,), in proportion to it."""
    odds = torch.ones(count) if skill is None else skill.clamp_min(LEAST_ODDS)
    odds[student] = 0
    return int(torch.multinomial(odds, 1))


def peer_skill(predicted: Tensor, labels: Tensor) -> Tensor:
    """Ours, for biased selection: the share of the other networks' labels that each one predicts.

    Both arguments are (N, M), with a column per network. Returns (M,).
    """
    others = ~torch.eye(labels.shape[1], dtype=torch.bool, device=labels.device)  # (M, M)
    hits = (predicted[:, :, None] == labels[:, None, :]).sum(0)  # (M, M): by network, on whose
    given = (labels >= 0).sum(0)  # (M,)
    skill = (hits * others).sum(1) / (given * others).sum(1).clamp_min(1)
    return skill.cpu()


# A sampler yields an epoch's (student, teacher) pairs, and each student learns before the next pair
# is drawn. It may look at the networks' labels (N, M), and call for their probabilities.
Predict = Callable[[], list[Tensor]]  # -> (N, C) for each network, as it is now
Pairs = Iterator[tuple[int, int]]


def random_pairs(labels: Tensor, predict: Predict) -> Pairs:
    count = labels.shape[1]
    for student in sample_students(count):  # 10
        yield student, sample_teacher(student, count)  # 11


def biased_pairs(labels: Tensor, predict: Predict) -> Pairs:
    """Weak networks tend to learn first, and strong ones to teach."""
    count = labels.shape[1]
    predicted = torch.stack([probs.argmax(1) for probs in predict()], 1)  # (N, M)
    skill = peer_skill(predicted, labels)
    for student in sample_students(count, skill):
        yield student, sample_teacher(student, count, skill)


def own_pairs(labels: Tensor, predict: Predict) -> Pairs:
    """A control of ours: each network is its own teacher."""
    for student in sample_students(labels.shape[1]):
        yield student, student


# Each entry is a --selection.
SAMPLERS: dict[str, Callable[[Tensor, Predict], Pairs]] = {
    "random": random_pairs,
    "biased": biased_pairs,
    "self": own_pairs,
}


# ---- Clean or noisy? Algorithm 1, line 12. Each of the three base learners has its own split.


class Split(NamedTuple):
    clean: Tensor  # (N,) bool; never true for an unanswered item
    labels: Tensor  # (N,) after any relabelling
    weight: Tensor  # (N,) from 0 to 1: how far the label is trusted


class ScoredSplit(Split):
    """A `Split` that also has the figure by which each label was judged, for pictures."""

    score: Tensor | None = None  # (A,), for the A answered items. `_replace` drops it.
    score_name = ""


def _with_score(split: Split, score: Tensor, name: str) -> ScoredSplit:
    scored = ScoredSplit(*split)
    scored.score = score
    scored.score_name = name
    return scored


def label_loss(probs: Tensor, labels: Tensor) -> Tensor:
    """The cross-entropy -log p[label] of each item. Every item must have a label."""
    given = probs.gather(1, labels[:, None].long())[:, 0]
    return -given.float().clamp_min(1e-30).log()


def _as_tensor(values: ArrayLike) -> Tensor:
    return values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))


def _checked(probs: ArrayLike, labels: ArrayLike) -> tuple[Tensor, Tensor, Tensor]:
    """A split's inputs as tensors, and the indices of the items that have a label."""
    probs = _as_tensor(probs)
    labels = _as_tensor(labels).to(probs.device)
    if (labels != labels.long()).any():
        raise ValueError("labels must be whole class numbers, with -1 for no answer")
    labels = labels.long()
    shapes_fit = probs.ndim == 2 and labels.shape == probs.shape[:1]
    if not shapes_fit or not 0 <= labels.max() < probs.shape[1]:
        raise ValueError("expected N x C probabilities and N labels below C, not all of them -1")
    answered = (labels >= 0).nonzero()[:, 0]
    sums = probs.sum(1, dtype=torch.float32)[answered]
    lowest = probs.amin(1)[answered]
    if not ((lowest >= 0) & ((sums - 1).abs() < 0.02)).all():  # 0.02 allows for half precision
        remedy = "for logits, pass logits.softmax(1)"
        raise ValueError(f"each row of probs must be non-negative and sum to 1; {remedy}")
    return probs, labels, answered


def _split(clean: Tensor, labels: Tensor, weight: Tensor) -> Split:
    """An epoch needs some clean labels, so a split that has none trusts them all."""
    if clean.any():
        return Split(clean, labels, weight)
    message = "a teacher selected nothing as clean; in such an epoch every answer counts as clean"
    warnings.warn(message, stacklevel=1)
    return Split(labels >= 0, labels, (labels >= 0).float())


# ---- DivideMix's split (Li, Socher and Hoi 2020)

# The authors' settings for the mixture. ANNE's authors use as many rounds.
EM_ROUNDS = 10
GMM_TOLERANCE = 1e-2
GMM_EXTRA_VARIANCE = 5e-4


def gmm_split(probs: ArrayLike, labels: ArrayLike) -> Split:
    """A right label tends to have a small loss. Fit two Gaussians to the losses, scaled to [0, 1].

    A label's weight is its posterior for the Gaussian of lower mean. Above 0.5 it is clean.
    """
    probs, labels, answered = _checked(probs, labels)
    loss = label_loss(probs[answered], labels[answered])
    weight = torch.zeros(len(labels), device=labels.device)
    if loss.min() == loss.max():  # nothing tells the labels apart: select none, and see `_split`
        return _split(weight > 0.5, labels, weight)
    scaled = (loss - loss.min()) / (loss.max() - loss.min())
    values = scaled.detach().double().cpu().numpy()[:, None]  # (A, 1), for the A answered items

    mixture = GaussianMixture(
        n_components=2,
        max_iter=EM_ROUNDS,
        tol=GMM_TOLERANCE,
        reg_covar=GMM_EXTRA_VARIANCE,
        random_state=0,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # stopping early is part of the rule
        mixture.fit(np.sort(values, axis=0))  # sorted, so that the items' order cannot matter
    posterior = mixture.predict_proba(values)[:, mixture.means_.argmin()]

    weight[answered] = torch.from_numpy(posterior).to(weight)
    return _with_score(_split(weight > 0.5, labels, weight), loss, "the teacher's loss")


# ---- ProMix's split (Xiao et al. 2023)

PROMIX_RHO = 0.5  # in the authors' script. At 20% noise, and only there, it has 0.7.
MOST_CLEAN = 0.9  # the authors stop guessing labels when this share is clean
FEW_CLASSES = 20  # ours: values published for 10 classes serve up to here, those for 100 above


def promix_tau(classes: int) -> float:
    """The authors' confidence threshold."""
    return 0.99 if classes <= FEW_CLASSES else 0.95


def promix_split(
    probs: ArrayLike,
    labels: ArrayLike,
    rho: float,
    *,
    tau: float | None = None,
    shares: ArrayLike | None = None,
    student_probs: ArrayLike | None = None,
) -> Split:
    """Clean is the union of three sets.

    1. Small loss. Each class keeps its best ceil(rho * answered * share) labels. `rho` is the
       share of labels believed right; the classes' `shares` (C,) are even unless given.
    2. High confidence. The teacher gives the label more than `tau`.
    3. Guesses, only if `student_probs` is given. See `agreed_guesses`.
    """
    probs, labels, answered = _checked(probs, labels)
    classes = probs.shape[1]
    if tau is None:
        tau = promix_tau(classes)
    if shares is None:
        shares = torch.ones(classes, dtype=torch.double) / classes

    quota = rho * len(answered) * _as_tensor(shares).double().to(labels.device)  # (C,)
    quota = (quota - 1e-4).ceil()  # rounding error must not add one
    confidence = probs[answered, labels[answered]]
    best_first = confidence.argsort(descending=True, stable=True)
    y = labels[answered]  # (A,)
    rank = torch.empty_like(answered)
    rank[best_first] = rank_in_class(y[best_first])
    quota_used = rank / quota[y].clamp_min(1)  # (A,): by the better labels of the item's class

    clean = torch.zeros_like(labels, dtype=torch.bool)
    clean[answered] = (rank < quota[y]) | (confidence > tau)

    if student_probs is not None:
        room = max(0, int(MOST_CLEAN * len(answered)) - int(clean.sum()))
        doubted = (labels >= 0) & ~clean
        guessed = agreed_guesses(probs, _as_tensor(student_probs), doubted, tau, room)
        clean[guessed] = True
        labels = labels.clone()
        labels[guessed] = probs[guessed].argmax(1)
    split = _split(clean, labels, clean.float())
    return _with_score(split, quota_used, "the loss's rank in its class, over the quota")


def agreed_guesses(
    probs: Tensor, student_probs: Tensor, doubted: Tensor, tau: float, room: int
) -> Tensor:
    """The indices of `doubted` (N,) items to which both networks give one class more than `tau`.

    If there are more than `room`, the most confident are taken.
    """
    teacher_top, teacher_class = probs.max(1)
    student_top, student_class = student_probs.max(1)
    both_sure = (teacher_top > tau) & (student_top > tau)
    agreed = doubted & both_sure & (teacher_class == student_class)
    confidence = (teacher_top + student_top) * agreed
    return confidence.topk(min(room, int(agreed.sum()))).indices


def rank_in_class(y: Tensor) -> Tensor:
    """For each item, how many earlier items have its class: [7, 3, 7, 7] gives [0, 0, 1, 2]."""
    in_order, order = y.sort(stable=True)
    class_start = torch.searchsorted(in_order, in_order)
    rank = torch.arange(len(y), device=y.device) - class_start
    return rank[order.argsort()]


# ---- ANNE's split (Cordeiro and Carneiro 2025)

# The authors' values. The two thresholds are their script's defaults.
GAMMA_R = 0.9
GAMMA_E = 0.5
K_MIN = 40
MOST_NEIGHBOURS = 200
RADIUS_STEPS = 100  # the cosine radius moves in steps of 1 / 100
OTSU_BINS = 1000
SMALLEST_CLASS = 5  # a class of fewer items passes step 3 whole
EIGEN_TOLERANCE = 1e-6
EIGEN_EXTRA_VARIANCE = 1e-6

# Ours, for speed.
POWER_ITERATIONS = 20
TILE = 32
SIMILARITY_BLOCK = 2**24  # how many cosines are held at once
MOST_SEARCHED = 50_000  # items among which one item's neighbours are sought: all of CIFAR


def anne_split(
    features: ArrayLike,
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    gamma_r: float = GAMMA_R,
    gamma_e: float = GAMMA_E,
    k_min: int = K_MIN,
    rule: str = "published",
    shares: ArrayLike | None = None,
) -> Split:
    """Judge a label by where its item lies among the teacher's features.

    1. A prediction above `gamma_r` replaces the label.
    2. The teacher's confidence divides the items into confident and unsure ones.
    3. A confident item is clean if it lies along its class's main direction, with a posterior
       above `gamma_e`.
    4. An unsure item is clean if its neighbours vote for its label. At least `k_min` vote. Each
       class has the same number of votes in all, or its part of `shares` (C,).

    rule="teacher" is ours. An item then counts, towards a direction and in a vote, only as far as
    the teacher believes its label. So a class swamped by wrong labels does not vouch for them.
    """
    if rule not in ("published", "teacher"):
        raise ValueError(f"rule must be 'published' or 'teacher', not {rule!r}")
    probs, labels, answered = _checked(probs, labels)
    features = _as_tensor(features)
    shares = None if shares is None else _as_tensor(shares)
    h = F.normalize(features[answered].float(), dim=1)  # (A, D), for the A answered items
    p = probs[answered].float()  # (A, C)

    # Step 1
    confidence, predicted = p.max(1)
    y = torch.where(confidence > gamma_r, predicted, labels[answered])  # (A,)

    # Step 2
    is_unsure = confidence < otsu_threshold(confidence)
    unsure = is_unsure.nonzero()[:, 0]

    # Step 3, for all items: the unsure ones help to find the directions.
    say = torch.ones_like(confidence)  # (A,): how much an item counts
    if rule == "teacher":
        say = p.gather(1, y[:, None])[:, 0]
    support = eigenvector_posterior(h, y, say)  # (A,)
    keep = support > gamma_e

    # Step 4. The less sure half or so of the unsure items ask twice as many neighbours.
    votes = torch.zeros_like(p).scatter_(1, y[:, None], say[:, None])  # (A, C)
    least_sure = confidence[unsure] < confidence[unsure].mean()
    fewest = torch.where(least_sure, 2 * k_min, k_min)
    lead = neighbours_lead(h, y, votes, unsure, fewest, shares)
    keep[unsure] = lead >= 0
    support[unsure] = (1 + lead) / 2  # the label's share of its own votes and its rival's

    clean = torch.zeros_like(labels, dtype=torch.bool)
    clean[answered] = keep
    labels = labels.clone()
    labels[answered] = y
    split = _split(clean, labels, clean.float())
    return _with_score(split, support, "posterior, or if unsure the neighbours' agreement")


def otsu_threshold(confidence: Tensor) -> float:
    """Step 2: the cut, in steps of 0.001, that best parts low confidences from high ones.

    It maximises (n1 (m1 - m)^2 + n2 (m2 - m)^2) / (n1 s1 + n2 s2), the authors' variant of Otsu's
    rule. Each side has n values of mean m1 or m2 and deviation s, and m is the mean of all.
    """
    x = confidence.double()
    bins = (x * OTSU_BINS).long().clamp_max(OTSU_BINS - 1)
    moments = torch.stack([torch.ones_like(x), x, x * x], 1)  # (A, 3)
    below = x.new_zeros(OTSU_BINS, 3).index_add_(0, bins, moments).cumsum(0)  # (cuts, 3)
    above = below[-1] - below

    n, total, total_of_squares = torch.stack([below, above]).unbind(2)  # each (2 sides, cuts)
    mean = total / n
    deviation = (total_of_squares / n - mean**2).clamp_min(0).sqrt()
    between = (n * (mean - x.mean()) ** 2).sum(0)  # (cuts,)
    within = (n * deviation).sum(0)
    score = between / (within + TINY)

    has_two_sides = (n > 0).all(0)
    if not has_two_sides.any():
        return 0.0
    best_bin = int(score.where(has_two_sides, -1).argmax())
    return (best_bin + 1) / OTSU_BINS


def eigenvector_posterior(h: Tensor, y: Tensor, say: Tensor) -> Tensor:
    """Step 3: how surely each item is among the well aligned ones of its class. Returns (A,)."""
    posterior = upper_posterior(alignment(h, y, say), y, EIGEN_TOLERANCE, EIGEN_EXTRA_VARIANCE)
    class_size = y.bincount()[y]
    return posterior.masked_fill(class_size < SMALLEST_CLASS, 1.0)


def alignment(h: Tensor, y: Tensor, say: Tensor) -> Tensor:
    """|h . u| for each item, where u is the top singular vector of its class's rows sqrt(say) h.

    Power iteration finds u far sooner than an SVD: repeat u <- sum(say (h . u) h), and normalise.
    """
    # Lay the rows out in T tiles, padded with zeros and with one class to a tile, so that one
    # batched product serves all classes.
    tiles_per_class = (y.bincount() + TILE - 1) // TILE  # (C,)
    first_tile = tiles_per_class.cumsum(0) - tiles_per_class
    class_of_tile = torch.repeat_interleave(tiles_per_class)  # (T,)
    slot = TILE * first_tile[y] + rank_in_class(y)  # (A,): each row's place in the layout
    slots = TILE * len(class_of_tile)
    width = h.shape[1]
    tiles = h.new_zeros(slots, width).index_copy_(0, slot, h).view(-1, TILE, width)  # (T, TILE, D)
    weight = say.new_zeros(slots).index_copy_(0, slot, say).view(-1, 1, TILE)  # (T, 1, TILE)

    projection = torch.ones_like(weight)  # h . u; ones make the first u the class's mean
    for _ in range(POWER_ITERATIONS):
        tile_sums = (weight * projection) @ tiles  # (T, 1, D)
        u = h.new_zeros(len(tiles_per_class), 1, width).index_add_(0, class_of_tile, tile_sums)
        u = F.normalize(u, dim=2, eps=1e-30)  # (C, 1, D)
        projection = u[class_of_tile] @ tiles.mT  # (T, 1, TILE)
    return projection.flatten()[slot].abs()


def upper_posterior(
    values: Tensor, groups: Tensor, tolerance: float, extra_variance: float
) -> Tensor:
    """Fit two Gaussians to each group's values. Return each value's posterior for the upper one.

    `values` and `groups` are (A,), for G groups. A group of equal values has no upper part, and
    gets 0.5.

    The model is the same as in `gmm_split`, with other settings, and fitted to all groups at once.
    For 100 classes, a loop over scikit-learn's took 6 times as long with 50,000 items, and 21
    times with 10,000.
    """
    x = values.double()[:, None]  # (A, 1)
    everyone = torch.ones_like(x)
    group_count = int(groups.max()) + 1

    def total(rows: Tensor) -> Tensor:
        """Sum (A, k) rows within each group, to (G, k)."""
        return rows.new_zeros(group_count, rows.shape[1]).index_add_(0, groups, rows)

    def average(rows: Tensor, member: Tensor) -> Tensor:
        return total(member * rows) / total(member).clamp_min(TINY)

    def fit_gaussians(member: Tensor) -> tuple[Tensor, Tensor]:
        """From memberships (A, 2): the means (G, 2), and log(size * density) of each value."""
        mean = average(x, member)
        squared_gap = (x - mean[groups]) ** 2  # (A, 2)
        variance = average(squared_gap, member) + extra_variance  # (G, 2)
        log_peak = total(member).log() - variance.log() / 2  # (G, 2)
        return mean, log_peak[groups] - squared_gap / (2 * variance[groups])

    # Start from two-means: move a cut to midway between the means on its two sides.
    cut = average(x, everyone)  # (G, 1)
    is_flat = average((x - cut[groups]) ** 2, everyone)[:, 0] < 1e-14  # (G,)
    for _ in range(EM_ROUNDS):
        member = torch.cat([x <= cut[groups], x > cut[groups]], 1).double()  # (A, 2)
        cut = average(x, member).mean(1, keepdim=True)

    # EM. A group whose likelihood has settled keeps its memberships, and so its Gaussians.
    likelihood = torch.full_like(cut, -math.inf)  # (G, 1)
    moving = torch.ones_like(cut, dtype=torch.bool)
    for _ in range(EM_ROUNDS):
        _, log_joint = fit_gaussians(member)
        member = torch.where(moving[groups], log_joint.softmax(1), member)
        before = likelihood
        likelihood = average(log_joint.logsumexp(1, keepdim=True), everyone)
        moving &= (likelihood - before).abs() >= tolerance

    mean, log_joint = fit_gaussians(member)
    upper = mean.argmax(1)[groups, None]  # (A, 1)
    posterior = log_joint.softmax(1).gather(1, upper)[:, 0]
    return torch.where(is_flat[groups], 0.5, posterior).float()


def neighbours_lead(
    h: Tensor,
    y: Tensor,
    votes: Tensor,
    queries: Tensor,
    k_min: Tensor,
    shares: Tensor | None = None,
) -> Tensor:
    """Step 4: by how much each query's label wins the `votes` (A, C) of its neighbours.

    The lead is (own - rival) / (own + rival), from -1 to 1. The rival is the best other class.

    `queries` (Q,) are indices, and `k_min` (Q,) is how many neighbours each needs, itself
    included. The authors lower a cosine radius from 0.99, in steps of 0.01, until it holds that
    many, and let at most the nearest 200 vote. That radius is the k_min-th cosine rounded down, so
    one search for the nearest 200 does the same.
    """
    if len(h) > MOST_SEARCHED:
        return _lead_within_samples(h, y, votes, queries, k_min, shares)
    votes = votes / votes.sum(0).clamp_min(TINY)  # so that a large class does not win by its size
    if shares is not None:
        votes = votes * shares.to(votes)
    most = min(MOST_NEIGHBOURS, len(h))
    k_min = k_min.clamp_max(most)
    block = max(1, SIMILARITY_BLOCK // len(h))

    leads = []
    for rows, needed in zip(queries.split(block), k_min.split(block), strict=True):
        cosine, nearest = (h[rows] @ h.T).topk(most)  # each (block, most), nearest first
        level = (cosine * RADIUS_STEPS).floor()
        radius = level.gather(1, needed[:, None] - 1).clamp_max(RADIUS_STEPS - 1)  # (block, 1)
        inside = (level >= radius).float()
        tally = F.embedding_bag(nearest, votes, mode="sum", per_sample_weights=inside)  # (block, C)
        own = tally.gather(1, y[rows, None])[:, 0]
        rival = tally.scatter(1, y[rows, None], 0).amax(1)
        leads.append((own - rival) / (own + rival).clamp_min(TINY))
    return torch.cat(leads)


def _lead_within_samples(
    h: Tensor, y: Tensor, votes: Tensor, queries: Tensor, k_min: Tensor, shares: Tensor | None
) -> Tensor:
    """Ours: part many items into equal random samples, and let each query search its own.

    The cost then grows with the number of items, and not with its square.
    """
    samples = math.ceil(len(h) / MOST_SEARCHED)
    shuffle = torch.randperm(len(h), generator=torch.Generator().manual_seed(0))
    sample_of = shuffle.to(h.device) % samples  # (A,)
    row_in_sample = rank_in_class(sample_of)

    lead = votes.new_zeros(len(queries))
    for sample in range(samples):
        inside = sample_of == sample
        asked = inside[queries]
        rows = row_in_sample[queries[asked]]
        lead[asked] = neighbours_lead(
            h[inside], y[inside], votes[inside], rows, k_min[asked], shares
        )
    return lead
