"""Who teaches whom, and which of a student's labels the teacher trusts. Works when copied alone.

N items, C classes, M networks. `labels` holds one class per item, or -1 for no answer. `answers` is K x 3, a row
(item, annotator, class) per answer. `probs` (N x C) and `features` (N x D) come from the teacher, in eval mode.
"""

import math
import warnings
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Split(NamedTuple):
    clean: Tensor  # (N,) bool; never true for an unanswered item
    labels: Tensor  # (N,) after relabelling
    weight: Tensor  # (N,) in [0, 1]: how far the label is trusted


# ---- The teacher-student sampler: Algorithm 1, lines 10 and 11


def sample_students(count: int, skill: Tensor | None = None) -> list[int]:
    """Every network once: in uniform order or, given `skill` (M,), drawn in proportion to 1 - skill."""
    odds = torch.ones(count) if skill is None else (1 - skill).clamp_min(1e-6)
    return torch.multinomial(odds, count, replacement=False).tolist()


def sample_teacher(student: int, count: int, skill: Tensor | None = None) -> int:
    """Any network but the student: uniformly or, given `skill` (M,), in proportion to it."""
    odds = torch.ones(count) if skill is None else skill.clamp_min(1e-6)
    return int(torch.multinomial(odds * (torch.arange(count) != student), 1))


def peer_skill(predicted: Tensor, labels: Tensor) -> Tensor:
    """For biased selection: the share of the other networks' labels that each one predicts. Both are N x M."""
    others = ~torch.eye(labels.shape[1], dtype=torch.bool, device=labels.device)
    hits = (predicted[:, :, None] == labels[:, None, :]).sum(0)
    return ((hits * others).sum(1) / ((labels >= 0).sum(0) * others).sum(1).clamp_min(1)).cpu()


# ---- Clean/noisy splits: Algorithm 1, line 12


def gmm_split(probs: Tensor, labels: Tensor) -> Split:
    """DivideMix (Li et al. 2020): clean labels are the low-loss component of a two-Gaussian mixture."""
    answered = _answered(probs, labels)
    loss = label_loss(probs[answered], labels[answered])
    loss = (loss - loss.min()) / (loss.max() - loss.min()).clamp_min(1e-12)
    weight = torch.zeros(len(labels), device=labels.device)
    weight[answered] = 1 - upper_posterior(loss, torch.zeros_like(answered), tolerance=1e-2, extra_variance=5e-4)
    return _split(weight > 0.5, labels, weight)


def promix_split(
    probs: Tensor,
    labels: Tensor,
    rho: float,
    *,
    tau: float | None = None,
    shares: Tensor | None = None,
    student_probs: Tensor | None = None,
) -> Split:
    """ProMix (Xiao et al. 2023): clean is the union of three sets.

    1. Per class, its ceil(rho * answered * share) labels of smallest loss. `shares` (C,) defaults to 1/C.
    2. Labels to which the teacher gives more than `tau`: by default 0.99 up to 20 classes, 0.95 above.
    3. Given `student_probs`: items on which both networks predict one class above `tau`. They take that class,
       most confident first, until 90% of the answered items are clean.
    """
    answered, classes = _answered(probs, labels), probs.shape[1]
    tau = (0.99 if classes <= 20 else 0.95) if tau is None else tau
    shares = torch.ones(classes, dtype=torch.double) / classes if shares is None else shares.double()
    quota = (rho * len(answered) * shares.to(labels.device) - 1e-4).ceil()  # 1e-4: rounding error must not add one

    given = probs[answered, labels[answered]]
    order = answered[given.argsort(descending=True, stable=True)]
    clean = torch.zeros_like(labels, dtype=torch.bool)
    clean[order] = rank_in_class(labels[order]) < quota[labels[order]]
    clean[answered] |= given > tau

    if student_probs is not None:
        (top, guess), (student_top, student_guess) = probs.max(1), student_probs.max(1)
        agreed = (guess == student_guess) & (top > tau) & (student_top > tau) & ~clean & (labels >= 0)
        room = max(0, int(0.9 * len(answered)) - int(clean.sum()))
        taken = ((top + student_top) * agreed).topk(min(room, int(agreed.sum()))).indices
        clean[taken] = True
        labels = labels.index_put((taken,), guess[taken])
    return _split(clean, labels, clean.float())


def anne_split(
    features: Tensor,
    probs: Tensor,
    labels: Tensor,
    *,
    gamma_r: float = 0.9,
    gamma_e: float = 0.5,
    k_min: int = 40,
    rule: str = "published",
) -> Split:
    """ANNE (Cordeiro and Carneiro 2025): eigenvectors judge the confident items, neighbours the unsure ones.

    A prediction above `gamma_r` replaces the label first. rule="teacher" is ours: the teacher's probabilities also
    shape the eigenvectors and the votes, so that a class swamped by wrong labels does not vouch for them.
    """
    if rule not in ("published", "teacher"):
        raise ValueError(f"rule must be 'published' or 'teacher', not {rule!r}")
    answered = _answered(probs, labels)
    h, p = F.normalize(features[answered].float(), dim=1), probs[answered].float()
    confidence, guess = p.max(1)
    y = torch.where(confidence > gamma_r, guess, labels[answered])
    # `say` weighs an item in its class's eigenvector.
    votes, say = torch.zeros_like(p).scatter_(1, y[:, None], 1.0), torch.ones_like(confidence)
    if rule == "teacher":
        votes, say = (votes + p) / 2, p.gather(1, y[:, None])[:, 0]

    keep = eigenvector_posterior(h, y, say) > gamma_e
    unsure = (confidence < otsu_threshold(confidence)).nonzero()[:, 0]
    fewest = torch.where(confidence[unsure] < confidence[unsure].mean(), 2 * k_min, k_min)
    keep[unsure] = neighbours_agree(h, y, votes, unsure, fewest)

    clean = torch.zeros_like(labels, dtype=torch.bool).index_put((answered,), keep)
    return _split(clean, labels.index_put((answered,), y.to(labels.dtype)), clean.float())


def label_loss(probs: Tensor, labels: Tensor) -> Tensor:
    """The cross-entropy -log p[label] of each item. Every item must have a label."""
    return -probs.gather(1, labels[:, None].long())[:, 0].float().clamp_min(1e-30).log()


def rank_in_class(y: Tensor) -> Tensor:
    """How many earlier items have the same class."""
    classes, order = y.sort(stable=True)
    return (torch.arange(len(y), device=y.device) - torch.searchsorted(classes, classes))[order.argsort()]


def upper_posterior(values: Tensor, groups: Tensor, tolerance: float, extra_variance: float) -> Tensor:
    """Fit two Gaussians to each group's values, all groups at once: k-means, then at most ten rounds of EM.

    Returns each value's posterior for the component with the higher mean; 0.5 where a group's values are all equal.
    """
    x, count = values.double()[:, None], int(groups.max()) + 1

    def total(rows: Tensor) -> Tensor:
        return rows.new_zeros(count, rows.shape[1]).index_add_(0, groups, rows)

    def mean_of(rows: Tensor, member: Tensor) -> Tensor:
        return total(member * rows) / total(member).clamp_min(1e-12)

    everyone = torch.ones_like(x)
    cut = mean_of(x, everyone)
    flat = mean_of((x - cut[groups]) ** 2, everyone)[:, 0] < 1e-14
    for _ in range(10):
        member = torch.cat([x <= cut[groups], x > cut[groups]], 1).double()
        cut = mean_of(x, member).mean(1, keepdim=True)

    fit, moving = torch.full_like(cut, -math.inf), torch.ones_like(cut, dtype=torch.bool)
    for step in range(11):
        mean = mean_of(x, member)
        gap = (x - mean[groups]) ** 2
        variance = mean_of(gap, member) + extra_variance
        joint = (total(member).log() - variance.log() / 2)[groups] - gap / (2 * variance[groups])
        if step < 10:  # a group that has converged keeps its memberships, and with them its Gaussians
            member = torch.where(moving[groups], joint.softmax(1), member)
            fit, before = mean_of(joint.logsumexp(1, keepdim=True), everyone), fit
            moving &= (fit - before).abs() >= tolerance
    return torch.where(flat[groups], 0.5, joint.softmax(1).gather(1, mean.argmax(1)[groups, None])[:, 0]).float()


def otsu_threshold(confidence: Tensor) -> float:
    """The cut, in steps of 0.001, that maximises (n1 (m1 - m)^2 + n2 (m2 - m)^2) / (n1 s1 + n2 s2)."""
    x = confidence.double()
    moments = torch.stack([torch.ones_like(x), x, x * x], 1)
    below = x.new_zeros(1000, 3).index_add_(0, (x * 1000).long().clamp_max(999), moments).cumsum(0)
    n, first, second = torch.stack([below, below[-1] - below]).unbind(2)
    mean = first / n
    deviation = (second / n - mean**2).clamp_min(0).sqrt()
    score = (n * (mean - x.mean()) ** 2).sum(0) / ((n * deviation).sum(0) + 1e-12)
    possible = (n > 0).all(0)
    return (int(score.where(possible, -1).argmax()) + 1) / 1000 if possible.any() else 0.0


def eigenvector_posterior(h: Tensor, y: Tensor, say: Tensor) -> Tensor:
    """How surely |h . u| is among its class's high scores; u is the top singular vector of that class's sqrt(say) h."""
    # Sort the rows into zero-padded tiles of 32, one class to a tile, so that all classes share each matrix product.
    sizes = y.bincount()
    counts = (sizes + 31) // 32
    slot, owner = 32 * (counts.cumsum(0) - counts)[y] + rank_in_class(y), torch.repeat_interleave(counts)
    tiles = h.new_zeros(32 * len(owner), h.shape[1]).index_copy_(0, slot, h).view(len(owner), 32, -1)
    weight = say.new_zeros(32 * len(owner)).index_copy_(0, slot, say).view(-1, 1, 32)
    projection = torch.ones_like(weight)
    for _ in range(20):  # power iteration from the class mean, which is already close: far cheaper than an SVD
        u = h.new_zeros(len(sizes), 1, h.shape[1]).index_add_(0, owner, (weight * projection) @ tiles)
        projection = F.normalize(u, dim=2, eps=1e-30)[owner] @ tiles.mT
    score = projection.flatten()[slot].abs()
    return upper_posterior(score, y, tolerance=1e-6, extra_variance=1e-6).masked_fill(sizes[y] < 5, 1.0)


def neighbours_agree(h: Tensor, y: Tensor, votes: Tensor, queries: Tensor, k_min: Tensor) -> Tensor:
    """Whether each query's label wins its neighbours' `votes` (N x C), each class divided by its overall share.

    The cosine radius drops from 0.99 in steps of 0.01 until it holds k_min items; at most the nearest 200 vote.
    That radius is the k_min-th similarity rounded down, so one top-200 search replaces the loop.
    """
    votes = votes / votes.sum(0).clamp_min(1e-12)
    block, agree = max(1, 2**24 // len(h)), []
    for rows, k in zip(queries.split(block), k_min.clamp_max(min(200, len(h))).split(block), strict=True):
        similarity, nearest = (h[rows] @ h.T).topk(min(200, len(h)))
        step = (similarity * 100).floor()
        inside = step >= step.gather(1, k[:, None] - 1).clamp_max(99)
        tally = F.embedding_bag(nearest, votes, mode="sum", per_sample_weights=inside.float())
        agree.append(tally.gather(1, y[rows, None])[:, 0] >= tally.amax(1))
    return torch.cat(agree)


def _answered(probs: Tensor, labels: Tensor) -> Tensor:
    if probs.ndim != 2 or labels.shape != probs.shape[:1] or not 0 <= labels.max() < probs.shape[1]:
        raise ValueError("expected N x C probabilities and N labels below C, at least one of them not -1")
    return (labels >= 0).nonzero()[:, 0]


def _split(clean: Tensor, labels: Tensor, weight: Tensor) -> Split:
    if clean.any():
        return Split(clean, labels, weight)
    warnings.warn("a teacher selected nothing as clean; in such an epoch every answer counts as clean", stacklevel=1)
    return Split(labels >= 0, labels, (labels >= 0).float())


# ---- What feeds them: each network's labels, and how noisy they are


def has_own_networks(answers: Tensor, items: int) -> bool:
    """Whether each annotator can carry a network: there are 2 to 8, and each answered half of the items."""
    counts = answers[:, 1].bincount()
    return 2 <= len(counts) <= 8 and bool((2 * counts >= items).all())


def columns(answers: Tensor, items: int) -> Tensor:
    """The answers as an N x M matrix, a column per annotator."""
    item, annotator, label = answers.unbind(1)
    return label.new_full((items, int(annotator.max()) + 1), -1).index_put((item, annotator), label)


def deal(answers: Tensor, items: int, networks: int | None, seed: int, epoch: int = 0) -> Tensor:
    """Deal each item's shuffled answers to the networks, starting again when they run out. Returns N x M.

    An item with more answers than networks goes on through them in the next epoch, so that all are used.
    With networks=None nothing is dealt: each annotator has a network.
    """
    if networks is None:
        return columns(answers, items)
    shuffle = torch.randperm(len(answers), generator=torch.Generator().manual_seed(seed))
    item, _, label = answers[shuffle.to(answers.device)].unbind(1)
    label, count = label[item.argsort(stable=True)], item.bincount(minlength=items)[:, None]
    seat = torch.arange(networks, device=item.device) + epoch * networks * (count > networks)
    position = count.cumsum(0) - count + seat % count.clamp_min(1)
    return torch.where(count > 0, label[position.clamp_max(len(label) - 1)], -1)


def agreement(answers: Tensor) -> float | None:
    """The share of pairs of answers to one item that agree; None if no item has two."""
    per_item, classes = answers[:, 0].bincount(), answers[:, 2].max() + 1
    per_choice = (answers[:, 0] * classes + answers[:, 2]).unique(return_counts=True)[1]
    pairs = int((per_item * (per_item - 1)).sum())
    return int((per_choice * (per_choice - 1)).sum()) / pairs if pairs else None


def estimate_noise(answers: Tensor, classes: int, *, each: bool = False) -> Tensor | None:
    """Error rates from agreement alone: one for the crowd, or one for `each` annotator. None without overlap.

    Annotators of accuracy a and b agree on ab + (1 - a)(1 - b)/(C - 1) of their common items. On a scale where
    chance is 0 and certainty is 1 that is a plain product, which least squares then solves for each factor.
    """
    overall, chance = agreement(answers), 1 / classes
    if overall is None:
        return None
    skill = torch.tensor([max(1e-4, (overall - chance) / (1 - chance)) ** 0.5])
    if each:
        z = columns(answers, int(answers[:, 0].max()) + 1).cpu()
        both = (z[:, :, None] >= 0) & (z[:, None, :] >= 0) & ~torch.eye(z.shape[1], dtype=torch.bool)
        common = both.sum(0).float()
        product = ((both & (z[:, :, None] == z[:, None, :])).sum(0) - chance * common) / (1 - chance)
        skill = skill.expand(z.shape[1])
        for _ in range(30):  # half steps from one shared value, where two annotators, who cannot be told apart, stay
            skill = ((skill + product @ skill / (common @ skill**2).clamp_min(1e-9)) / 2).clamp(1e-2, 1)
    return ((1 - skill) * (1 - chance)).clamp(0.01, 0.9)


def class_shares(answers: Tensor, classes: int) -> Tensor:
    """Each class's share of the answers, with one added to every count."""
    counts = answers[:, 2].bincount(minlength=classes) + 1
    return counts / counts.sum()


def looks_balanced(answers: Tensor, classes: int, noise: float) -> bool:
    """Whether the answers' uneven class shares can be put down to errors, which pile up on favourite classes.

    To even the classes out, one must move fewer answers than are wrong, and under a fifth of the agreeing pairs.
    """
    choices, votes = (answers[:, 0] * classes + answers[:, 2]).unique(return_counts=True)
    pairs = (choices % classes).bincount(votes * (votes - 1), minlength=classes)
    moves = [(shares - 1 / classes).abs().sum() / 2 for shares in (class_shares(answers, classes), pairs / pairs.sum())]
    return bool(moves[0] < noise and moves[1] < 0.2)
