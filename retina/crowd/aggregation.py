"""One label per item from its answers: the majority vote, FDS and CROWDLAB's consensus.

There are N items, C classes and M annotators. `answers` is K x 3, a row (item, annotator, class)
per answer. Among labels, -1 marks an item that nobody answered. See docs/baselines.md.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

# FDS stops once the class prior moves less than this (L1), or after this many rounds.
FDS_TOLERANCE = 1e-4
FDS_MAX_ROUNDS = 100
FDS_MIN_PROBABILITY = 1e-12  # our choice, to keep the logarithm of a zero count finite
FDS_TIE_DECIMALS = 9  # scores that differ only by the rounding of their sums count as tied

CROWDLAB_EPSILON = 1e-6  # the least weight, and the least error that is divided by


# ---- Majority vote


def count_votes(answers: Tensor, items: int, classes: int) -> Tensor:
    """How many annotators gave each item each class, N x C."""
    item, _, said = answers.unbind(1)
    cell = item * classes + said  # (K,), a place in the flattened table
    return cell.bincount(minlength=items * classes).view(items, classes)


def random_argmax(scores: Tensor) -> Tensor:
    """Each row's best column. A plain argmax would give every tie to the lower class."""
    is_best = scores == scores.amax(1, keepdim=True)
    lots = 1 + torch.rand(scores.shape, device=scores.device)
    return lots.where(is_best, 0).argmax(1)


def majority_vote(answers: Tensor, items: int, classes: int, ties: str = "random") -> Tensor:
    """Each item's commonest answer, (N,).

    A tie is broken at "random", or goes to the class that is "rarer" among all the answers, or to
    the "lowest" class. Where errors pile up on a few classes, the rarer one is more often right.
    """
    votes = count_votes(answers, items, classes)
    handicaps = {
        "random": votes.new_zeros(classes),
        "rarer": votes.sum(0),
        "lowest": torch.arange(classes, device=votes.device),
    }
    if ties not in handicaps:
        raise ValueError(f"ties must be one of {', '.join(handicaps)}, not {ties!r}")
    handicap = handicaps[ties]  # (C,)
    one_vote = handicap.max() + 1  # outweighs any handicap
    return random_argmax(one_vote * votes - handicap).where(votes.any(1), -1)


# ---- Fast Dawid-Skene


def fast_dawid_skene(answers: Tensor, items: int, classes: int) -> Tensor:
    """FDS (Sinha et al. 2018): labels (N,). From the majority vote, repeat two steps.

    1. From the labels, count the class prior and each annotator's confusion matrix A_m.
    2. Give each item the class c that maximises log prior[c] + sum_m log A_m[c, m's answer].
    """
    item, annotator, said = answers.unbind(1)
    labels = majority_vote(answers, items, classes)
    answered = labels >= 0
    previous_prior = torch.zeros(classes, device=answers.device)
    for _ in range(FDS_MAX_ROUNDS):
        prior = labels[answered].bincount(minlength=classes) / answered.sum()  # (C,)
        if (prior - previous_prior).abs().sum() < FDS_TOLERANCE:
            break
        previous_prior = prior
        confusions = count_confusions(answers, labels, classes)

        log_prior = prior.double().clamp_min(FDS_MIN_PROBABILITY).log()
        log_confusions = confusions.clamp_min(FDS_MIN_PROBABILITY).log()
        evidence = log_confusions[annotator, :, said]  # (K, C)
        scores = log_prior.expand(items, -1).index_add(0, item, evidence)  # (N, C)
        labels = random_argmax(scores.round(decimals=FDS_TIE_DECIMALS)).where(answered, -1)
    return labels


def count_confusions(answers: Tensor, labels: Tensor, classes: int) -> Tensor:
    """M x C x C: per annotator and label, the share of each answer. An empty row stays zero."""
    item, annotator, said = answers.unbind(1)
    annotators = int(annotator.max()) + 1
    counts = torch.zeros(annotators, classes, classes, dtype=torch.double, device=answers.device)
    counts.index_put_((annotator, labels[item], said), counts.new_ones(()), accumulate=True)
    return counts / counts.sum(2, keepdim=True).clamp_min(1)


# ---- CROWDLAB


def crowdlab_consensus(answers: Tensor, probs: Tensor) -> Tensor:
    """CROWDLAB (Goh et al. 2022): a weighted mean, N x C, of out-of-fold `probs` and answers.

        consensus = (w_0 probs + sum_m w_m s_m) / (w_0 + sum_m w_m)

    s_m is annotator m's answer, softened. A weight is 1 - error / (the error of always giving the
    commonest class), and w_0 is also multiplied by the root of the mean number of answers.
    Errors are measured on items with several answers. If there are none, the votes are returned.
    """
    items, classes = probs.shape
    item, annotator, said = answers.unbind(1)
    votes = count_votes(answers, items, classes)
    counts = votes.sum(1)  # (N,)
    majority = random_argmax(votes + probs.double() / 2)  # under one vote, so it only breaks ties
    several = counts > 1
    if not several.any():
        return votes.float()

    majority_share = votes[torch.arange(items), majority] / counts  # (N,)
    confidence = majority_share[several].mean()
    is_said = F.one_hot(said, classes) > 0  # (K, C)
    softened = torch.where(is_said, confidence, (1 - confidence) / (classes - 1))

    commonest_share = majority[several].bincount().max() / several.sum()
    constant_error = (1 - commonest_share).clamp_min(CROWDLAB_EPSILON)
    annotator_errors = 1 - agreement_with_others(answers, votes)  # (M,)
    annotator_weights = skill(annotator_errors, constant_error).float()
    model_error = (probs.argmax(1) != majority)[several].float().mean()
    mean_count = counts[counts > 0].float().mean()
    model_weight = skill(model_error, constant_error) * mean_count.sqrt()

    weighted_answers = annotator_weights[annotator, None] * softened  # (K, C)
    total = (model_weight * probs.float()).index_add(0, item, weighted_answers)  # (N, C)
    return total / total.sum(1, keepdim=True)


def agreement_with_others(answers: Tensor, votes: Tensor) -> Tensor:
    """(M,): of the other answers to an annotator's items, the share that match the annotator's.

    An annotator who shares no item with another gets the mean of the rest.
    """
    item, annotator, said = answers.unbind(1)
    matching = votes[item, said] - 1  # (K,), less the answer itself
    others = votes.sum(1)[item] - 1  # (K,)
    agreement = annotator.bincount(weights=matching) / annotator.bincount(weights=others)
    return torch.where(agreement.isnan(), agreement.nanmean(), agreement)


def skill(error: Tensor, constant_error: Tensor) -> Tensor:
    """1 for no error, and nearly 0 for doing no better than a constant answer."""
    return (1 - error / constant_error).clamp_min(CROWDLAB_EPSILON)
