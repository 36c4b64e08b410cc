"""What a finished run's folder says of it: its test accuracy, in three ways, and its agreement."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from retina.paper.data import InputError
from retina.runs.config import read_summary
from retina.training.log import epoch_figures

LAST_EPOCHS = 10


def by_epoch(folder: Path) -> list[dict[str, float]]:
    """Each epoch's figures."""
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    return [epoch_figures(json.loads(line)) for line in lines]


def _accuracies(folder: Path) -> list[float]:
    return [epoch["test_accuracy"] for epoch in by_epoch(folder)]


def curves(folders: Sequence[Path]) -> np.ndarray:
    """Test accuracy (seeds, epochs). If the seeds differ in length, as far as all of them went."""
    runs = [_accuracies(folder) for folder in folders]
    epochs = min(map(len, runs))
    return np.array([run[:epochs] for run in runs])


def _last(folder: Path) -> float:
    return read_summary(folder)["test_accuracy"]


def _mean_of_last_ten(folder: Path) -> float:
    accuracies = _accuracies(folder)
    if len(accuracies) < LAST_EPOCHS:
        problem = f"{folder} has {len(accuracies)} epochs, too few for --accuracy last10"
        raise InputError(f"{problem}; give --epochs {LAST_EPOCHS} or more")
    return fmean(accuracies[-LAST_EPOCHS:])


def _best(folder: Path) -> float:
    return max(_accuracies(folder))


class Accuracy(NamedTuple):
    """A way to make one figure of a run's test accuracies."""

    words: str  # which go wherever the figure does
    read: Callable[[Path], float]

    @property
    def title(self) -> str:
        return f"Test accuracy (%), {self.words}"

    def of(self, folders: Sequence[Path]) -> list[float]:
        """A figure for each of these runs that has one."""
        return [self.read(folder) for folder in folders if is_tested(folder)]


ACCURACIES = {
    "last": Accuracy("last epoch", _last),
    "last10": Accuracy("mean of the last ten epochs", _mean_of_last_ten),
    "best": Accuracy("best epoch, chosen by test labels", _best),
}


def is_tested(folder: Path) -> bool:
    """Whether a run has finished, and had a test set."""
    return read_summary(folder).get("test_accuracy") is not None


def agreements(folders: Sequence[Path]) -> list[float]:
    """How many of the answers about held-out items each run's classifier matches, in per cent."""
    values = [read_summary(folder).get("holdout", {}).get("model_agreement") for folder in folders]
    return [value for value in values if value is not None]
