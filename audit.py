"""Corrected labels, suspect answers and annotator quality, from the answers and a classifier. Ours, not the paper's."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from data import Dataset
from runs import write_csv


class Audit(NamedTuple):
    posterior: Tensor  # N x C
    p_correct: Tensor  # (K,) for each answer
    accuracy: Tensor  # (M,) for each annotator


def audit(probs: Tensor, answers: Tensor, *, trust: float = 1.5, prior: float = 0.2, rounds: int = 10) -> Audit:
    """posterior[i, c] is proportional to probs[i, c]^trust times the product of A_m[c, answer] over i's answers.

    A_m, annotator m's confusion matrix, is re-estimated from the posteriors. Each row is shrunk, with the weight of
    prior * C answers, towards m's overall accuracy on the diagonal and even errors. Only the columns that m has used
    are stored, so memory follows the number of answers.
    """
    (items, classes), (item, annotator, label) = probs.shape, answers.unbind(1)
    codes, column = (annotator * classes + label).unique(return_inverse=True)
    owner, said, given = codes // classes, codes % classes, annotator.bincount()
    uses = csr_array((np.ones(len(item), np.float32), (column.numpy(), item.numpy())), (len(codes), items))
    evidence = trust * probs.float().clamp_min(1e-12).log()

    def rate(posterior: Tensor) -> Tensor:  # smoothed, so that three right answers do not make a worker infallible
        right = posterior[item, label]
        return (annotator.bincount(right) + 2 * right.mean().clamp(0.05, 0.95)) / (given + 2)

    votes = torch.zeros_like(evidence).index_put_((item, label), torch.tensor(1.0), accumulate=True)
    posterior = (evidence + votes).softmax(1)
    for _ in range(rounds):
        counts, accuracy = torch.from_numpy(uses @ posterior.numpy()), rate(posterior)[owner, None]
        totals = torch.zeros(len(given), classes).index_add_(0, owner, counts) + prior * classes
        counts += prior * classes * (error := (1 - accuracy) / (classes - 1))
        counts.scatter_add_(1, said[:, None], prior * classes * (accuracy - error))
        log_confusion = counts.div_(totals[owner]).log_()
        posterior = (evidence + torch.from_numpy(uses.T @ log_confusion.numpy())).softmax(1)
    return Audit(posterior, posterior[item, label], rate(posterior))


def write_tables(folder: Path, dataset: Dataset, result: Audit) -> None:
    """labels.csv, answers.csv and annotators.csv, each with the most doubtful row first."""
    ids, classes, people = dataset.train.ids, dataset.classes, dataset.annotators
    (confidence, best), (item, annotator, label) = result.posterior.max(1), dataset.answers.unbind(1)

    def ranked(score: Tensor, *columns: Tensor) -> zip:
        order = score.argsort(stable=True)
        return zip(score[order].double().round(decimals=4).tolist(), *(c[order].tolist() for c in columns), strict=True)

    votes: list[list[str]] = [[] for _ in ids]
    codes, counts = (item * len(classes) + label).unique(return_counts=True)
    for minus_count, code in ranked(-counts, codes):
        votes[code // len(classes)].append(f"{classes[code % len(classes)]}: {-minus_count:.0f}")
    doubts = ranked(confidence, torch.arange(len(ids)), best)
    rows = ((ids[i], classes[c], p, ", ".join(votes[i])) for p, i, c in doubts)
    write_csv(folder / "labels.csv", ["item", "label", "confidence", "votes"], rows)

    suspects = ranked(result.p_correct, item, annotator, label, best[item])
    answers = ((ids[i], people[m], classes[said], p, classes[c]) for p, i, m, said, c in suspects)
    write_csv(folder / "answers.csv", ["item", "annotator", "label", "p_correct", "suggested"], answers)

    shape, wrong = (len(people), len(classes), len(classes)), label != best[item]
    codes, counts = ((annotator * len(classes) + best[item]) * len(classes) + label)[wrong].unique(return_counts=True)
    mistakes = ranked(counts, *torch.unravel_index(codes, shape))  # the commonest comes last, and so stays
    confusion = {m: f"{classes[c]} as {classes[said]} ({n:.0f})" for n, m, c, said in mistakes}
    worst = ranked(result.accuracy, torch.arange(len(people)), annotator.bincount())
    annotators = ((people[m], n, accuracy, confusion.get(m, "")) for accuracy, m, n in worst)
    write_csv(folder / "annotators.csv", ["annotator", "answers", "accuracy", "confusion"], annotators)
