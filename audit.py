"""Corrected labels, suspect answers and annotator quality. Ours, not the paper's.

Shapes: N items, C classes, M annotators, K answers, and U columns of confusion matrices in use.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from data import Dataset

SMALLEST_PROBABILITY = 1e-12  # keeps the logarithm finite

# Every annotator is credited with a few answers of the crowd's accuracy, held within these bounds,
# so that three right answers do not make anyone infallible.
CREDITED_ANSWERS = 2
CROWD_ACCURACY_BOUNDS = (0.05, 0.95)


class Audit(NamedTuple):
    posterior: Tensor  # (N, C)
    p_correct: Tensor  # (K,) for each answer
    accuracy: Tensor  # (M,) for each annotator


def audit(
    probs: Tensor, answers: Tensor, *, trust: float = 1.5, prior: float = 0.2, rounds: int = 10
) -> Audit:
    """Weigh a classifier's probabilities (N, C) against the annotators' answers (K, 3).

        posterior[i, c]  is proportional to  probs[i, c]^trust * product of A_m[c, answer]

    The product runs over the answers about item i, and A_m is the confusion matrix of the
    annotator m who gave each. Every round estimates the matrices from the posterior, and then the
    posterior from the matrices. `prior` steadies the matrices: see `confusion_columns`.
    """
    items, classes = probs.shape
    item, _, label = answers.unbind(1)  # (K,) each
    columns = used_columns(answers, items, classes)
    from_classifier = trust * probs.float().clamp_min(SMALLEST_PROBABILITY).log()  # (N, C)

    # Until there are matrices, each answer adds 1 to the logit of its class.
    votes = torch.zeros_like(from_classifier)  # (N, C)
    votes.index_put_((item, label), torch.tensor(1.0), accumulate=True)
    posterior = (from_classifier + votes).softmax(1)

    for _ in range(rounds):
        accuracy = annotator_accuracy(posterior, answers)  # (M,)
        log_confusion = confusion_columns(posterior, accuracy, columns, prior).log_()  # (U, C)
        from_answers = torch.from_numpy(columns.uses.T @ log_confusion.numpy())  # (N, C)
        posterior = (from_classifier + from_answers).softmax(1)

    p_correct = posterior[item, label]
    return Audit(posterior, p_correct, annotator_accuracy(posterior, answers))


class Columns(NamedTuple):
    """The columns A_m[:, label] for which annotator m has ever given that label.

    No other column enters a posterior. Storing only these makes memory follow the number of
    answers, where whole matrices would take M x C x C.
    """

    annotator: Tensor  # (U,)
    label: Tensor  # (U,)
    uses: csr_array  # (U, N): 1 where this annotator gave this label to the item


def used_columns(answers: Tensor, items: int, classes: int) -> Columns:
    item, annotator, label = answers.unbind(1)
    pairs = annotator * classes + label  # (K,): one number for each (annotator, label)
    used, column = pairs.unique(return_inverse=True)  # (U,) and (K,)
    ones = np.ones(len(answers), np.float32)
    uses = csr_array((ones, (column.numpy(), item.numpy())), shape=(len(used), items))
    return Columns(annotator=used // classes, label=used % classes, uses=uses)


def annotator_accuracy(posterior: Tensor, answers: Tensor) -> Tensor:
    """The expected share of right answers, for each annotator (M,)."""
    item, annotator, label = answers.unbind(1)
    p_correct = posterior[item, label]  # (K,)
    crowd_accuracy = p_correct.mean().clamp(*CROWD_ACCURACY_BOUNDS)
    right = annotator.bincount(weights=p_correct) + CREDITED_ANSWERS * crowd_accuracy
    given = annotator.bincount() + CREDITED_ANSWERS
    return right / given


def confusion_columns(
    posterior: Tensor, accuracy: Tensor, columns: Columns, prior: float
) -> Tensor:
    """A_m[c, label], the chance that m gives this label to an item of class c, as U x C.

    It is the expected count of such answers over that of all m's answers about class c. Each row
    of A_m also gets prior * C imagined answers: right with m's overall accuracy, and otherwise
    spread evenly over the wrong labels.
    """
    classes = posterior.shape[1]
    imagined = prior * classes
    counts = torch.from_numpy(columns.uses @ posterior.numpy())  # (U, C)
    totals = torch.zeros(len(accuracy), classes)  # (M, C)
    totals.index_add_(0, columns.annotator, counts)
    totals += imagined

    # In place from here on: with a large crowd, `counts` is the audit's largest tensor.
    p_right = accuracy[columns.annotator, None]  # (U, 1)
    p_each_wrong = (1 - p_right) / (classes - 1)
    counts += imagined * p_each_wrong
    extra_on_diagonal = imagined * (p_right - p_each_wrong)
    counts.scatter_add_(1, columns.label[:, None], extra_on_diagonal)
    return counts.div_(totals[columns.annotator])


# ---- Kept for released callers


def write_tables(folder: Path, dataset: Dataset, result: Audit) -> None:
    """See audit_tables.write_tables."""
    import audit_tables  # here, because it imports this module

    audit_tables.write_tables(folder, dataset, result)
