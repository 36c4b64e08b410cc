"""What a spot check is worth, with true labels standing in for the person who checks.

Give it pairs of a data set and its answers. Other flags go on to train.py, for every run. Each run
meets many random samples, and is judged on its other items and on the test set.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from benchmarks.layouts import markdown
from retina import console, flags, presets
from retina.audit.calibration import recalibrated
from retina.audit.result import Result, audit, spot_checked
from retina.audit.sampling import by_keys
from retina.datasets import prepare
from retina.items import Dataset
from retina.paper.data import NO_LABEL, sample
from retina.training.fit import fit
from retina.training.log import Log

CALIBRATION_BINS = 10
_CHECKED = 100
_HEADER = [
    "Data",
    "Labels: before",
    "after",
    "Classifier: before",
    "after",
    "Interval covers (%)",
    "Right, of those kept for 90%",
]


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """The gap in points between confidence and accuracy, averaged over the items' bins."""
    bins = np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    gaps = np.bincount(bins, confidence - is_right)
    return 100 * np.abs(gaps).sum() / len(confidence)


def error_of(probs: Tensor, truth: Tensor) -> float:
    confidence, predicted = probs.max(1)
    return calibration_error(confidence.numpy(), (predicted == truth).numpy())


def _one_draw(dataset: Dataset, before: Result, test_probs: Tensor, draw: int) -> list[float]:
    """The figures of `_HEADER`. The last is NaN if no unchecked label is kept."""
    truth = dataset.train.y
    is_checked = sample(len(truth), _CHECKED, draw)
    checked = truth.where(is_checked, NO_LABEL)
    after = spot_checked(before, dataset, by_keys(dataset.train.ids), checked, is_ours=False)
    assert after.spot_check

    is_right = (before.audit.posterior.argmax(1) == truth).double()
    estimate = after.spot_check["labels_right"]
    is_kept = after.audit.posterior.amax(1) >= after.spot_check["keep"][0]["confidence"]
    return [
        error_of(before.audit.posterior[~is_checked], truth[~is_checked]),
        error_of(after.audit.posterior[~is_checked], truth[~is_checked]),
        error_of(recalibrated(test_probs, before.calibration), dataset.test.y),
        error_of(recalibrated(test_probs, after.calibration), dataset.test.y),
        100 * (estimate["low"] <= 100 * float(is_right.mean()) <= estimate["high"]),
        100 * float(is_right[is_kept & ~is_checked].mean()),
    ]


def crossfit_run(dataset: str, labels: str, *more: str) -> tuple[Dataset, Result, Tensor]:
    """The data, the audit, and the networks' probabilities for the test set."""
    words = ["--dataset", dataset, "--labels", labels, "--method=crossfit", *more]
    settings, items = prepare.read(flags.parse(words), console.warn)
    if (items.train.y < 0).any() or len(items.train) <= _CHECKED or not len(items.test):
        console.refuse(f"it needs a test set, and over {_CHECKED} items that all have true labels")
    settings, measured = presets.resolved(settings, items)
    trained = fit(settings, measured, items, Log())
    assert trained.test_probs is not None
    return items, audit(settings, measured, items, trained), trained.test_probs


def _measure(words: list[str], seeds: int, draws: int) -> Tensor:
    figures = []
    for seed in range(seeds):
        dataset, result, test_probs = crossfit_run(*words, f"--seed={seed}")
        for draw in range(seed * draws, (seed + 1) * draws):
            figures.append(_one_draw(dataset, result, test_probs, draw))
    return torch.tensor(figures).nanmean(0)


def main() -> None:
    parser = flags.Parser(description=__doc__, allow_abbrev=False)
    pair = ("DATASET", "LABELS")
    parser.add_argument("--data", nargs=2, metavar=pair, action="append", required=True)
    parser.add_argument("--seeds", type=flags.within(int, 1), default=3, help="default 3")
    parser.add_argument("--draws", type=flags.within(int, 1), default=40, help="a seed; default 40")
    args, extra = parser.parse_known_args()

    means = {}
    for dataset, labels in args.data:
        means[Path(dataset).stem] = _measure([dataset, labels, *extra], args.seeds, args.draws)
    means["Mean"] = torch.stack(list(means.values())).nanmean(0)
    markdown(_HEADER, [[name, *(f"{one:.1f}" for one in row)] for name, row in means.items()])


if __name__ == "__main__":
    main()
