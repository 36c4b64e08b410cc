"""A record of each epoch, as metrics.jsonl holds it."""

import contextlib
import time
from collections.abc import Sequence
from statistics import fmean
from typing import Any, TypeGuard

from torch import Tensor

from retina.paper.selection import ScoredSplit, Split, label_loss
from retina.paper.train import Learner, Lesson

HISTOGRAM_BINS = 40


def split_record(split: Split, labels: Tensor, truth: Tensor) -> dict[str, float]:
    """How much of a student's `labels` a split kept and, where the `truth` is known, how well."""
    answered = labels >= 0
    record = {"kept": float(split.clean.sum() / answered.sum())}
    known = answered & (truth >= 0)
    if known.any():
        right = known & (split.labels == truth)
        right_and_kept = (right & split.clean).sum()
        record["precision"] = float(right_and_kept / (known & split.clean).sum().clamp_min(1))
        record["recall"] = float(right_and_kept / right.sum().clamp_min(1))
    return record


def _covers(score: Tensor | None, answered: Tensor) -> TypeGuard[Tensor]:
    return score is not None and len(score) == int(answered.sum())


def split_histogram(split: Split, labels: Tensor, probs: Tensor, truth: Tensor) -> dict[str, Any]:
    """A split's clean and noisy labels, counted by the score that decided, in bins up to "top".

    "clean right", "noisy wrong" and so on count those whose `truth` is known. A split that keeps
    no score for each of these labels is shown by the teacher's loss.
    """
    answered = labels >= 0
    if isinstance(split, ScoredSplit) and _covers(split.score, answered):
        score, name = split.score, split.score_name
    else:
        score, name = label_loss(probs[answered], labels[answered]), "the teacher's loss"
    score = score.float().cpu()  # (A,)
    is_clean = split.clean[answered].cpu()
    is_right = (split.labels == truth)[answered].cpu()
    is_wrong = (truth >= 0)[answered].cpu() & ~is_right

    top = float(score.max()) + 1e-6
    histogram: dict[str, Any] = {"score": name, "top": top}
    for verdict, has_it in [("clean", is_clean), ("noisy", ~is_clean)]:
        histogram[verdict] = score[has_it].histc(HISTOGRAM_BINS, 0, top)
        histogram[f"{verdict} right"] = score[has_it & is_right].histc(HISTOGRAM_BINS, 0, top)
        histogram[f"{verdict} wrong"] = score[has_it & is_wrong].histc(HISTOGRAM_BINS, 0, top)
    return histogram


def epoch_figures(record: dict[str, Any]) -> dict[str, float]:
    """What there is to watch, as means over the students. Shares are in per cent."""
    students = record["students"]
    figures = {"seconds": record["seconds"]}
    figures["loss"] = fmean(_loss_on_labels(student["loss"]) for student in students)
    if record["test_accuracy"] is not None:
        figures["test_accuracy"] = record["test_accuracy"]
    for name in ("kept", "precision", "recall"):
        if shares := [student[name] for student in students if name in student]:
            figures[name] = 100 * fmean(shares)
    return figures


def _loss_on_labels(terms: dict[str, float]) -> float:
    """A fork's objective may have no term of the paper's name."""
    return terms.get("clean", sum(terms.values()))


class Log:
    """A run's record, in memory alone. `history` has an entry per finished epoch.

    The methods that do nothing here are those by which a `Run` keeps it in a folder.
    """

    def __init__(self) -> None:
        self.history: list[dict[str, Any]] = []
        self.histogram: dict[str, Any] = {}
        self.started = time.monotonic()

    def seconds(self) -> float:
        return round(time.monotonic() - self.started, 2)

    def log(self, lessons: Sequence[Lesson], accuracy: float | None, truth: Tensor) -> None:
        """Record an epoch. True labels, -1 where unknown, serve only to score the splits."""
        students = []
        for lesson in lessons:
            who = {"student": lesson.student, "teacher": lesson.teacher}
            record: dict[str, Any] = {**who, "loss": lesson.terms}
            if lesson.split and lesson.labels is not None and lesson.probs is not None:
                record |= split_record(lesson.split, lesson.labels, truth)
                counts = split_histogram(lesson.split, lesson.labels, lesson.probs, truth)
                self.histogram = who | counts
            students.append(record)
        self.history.append(
            {
                "epoch": len(self.history) + 1,
                "test_accuracy": accuracy,
                "seconds": self.seconds(),
                "students": students,
            }
        )

    def begin(self) -> None:
        pass

    def restore(self, learners: Sequence[Learner]) -> None:
        pass

    def save(self, learners: Sequence[Learner], classifier: list[int], how: dict[str, Any]) -> None:
        pass

    def saving_on_exit(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()
