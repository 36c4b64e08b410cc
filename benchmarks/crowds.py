"""What a run with no flags gives on real crowds, beside the plain vote. True labels only score it.

Give it pairs of a data set and its answers. Other flags go on to train.py, for every run.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import retina
from benchmarks import calibration
from benchmarks.layouts import markdown
from retina import flags
from retina.audit import tables
from retina.audit.calibration import recalibrated
from retina.audit.result import Result
from retina.audit.spot_check import vote_scores
from retina.audit.verdict import winners
from retina.crowd.aggregation import count_votes
from retina.crowd.agreement import percent
from retina.items import Dataset
from retina.paper import data

_FEWEST_ANSWERS = 10  # of an annotator whose interval is judged
_HEADER = [
    "Data",
    "Vote right",
    "Labels right",
    "By the answers alone",
    "Classes lost",
    "Calibration error",
    "Annotators' intervals cover",
    "Test accuracy",
    "Its calibration error",
]


def _intervals_cover(dataset: Dataset, result: Result) -> float:
    item, annotator, label = dataset.answers.unbind(1)
    count = annotator.bincount()
    accuracy = annotator.bincount(weights=label == dataset.train.y[item]) / count
    low, high = tables.agreement_interval(dataset, result.audit)
    return percent(((low <= accuracy) & (accuracy <= high))[count >= _FEWEST_ANSWERS])


def _by_the_answers_alone(dataset: Dataset) -> float:
    """The per cent of right labels from `audit_labels`, without probabilities."""
    labels, _, _ = retina.audit_labels(data.columns(dataset.answers, len(dataset.train)))
    return percent(torch.tensor(labels["label"].sort_index().tolist()) == dataset.train.y)


def _figures(dataset: Dataset, result: Result, test_probs: Tensor) -> list[float]:
    """Those of `_HEADER`."""
    truth = dataset.train.y
    votes = count_votes(dataset.answers, len(truth), len(dataset.classes))
    winner, has_one_winner = winners(votes)
    labels = result.audit.posterior.argmax(1)
    return [
        100 * float(vote_scores(votes, truth).mean()),
        percent(labels == truth),
        _by_the_answers_alone(dataset),
        len(set(winner[has_one_winner].tolist()) - set(labels.tolist())),
        calibration.error_of(result.audit.posterior, truth),
        _intervals_cover(dataset, result),
        percent(test_probs.argmax(1) == dataset.test.y),
        calibration.error_of(recalibrated(test_probs, result.calibration), dataset.test.y),
    ]


def main() -> None:
    parser = flags.Parser(description=__doc__, allow_abbrev=False)
    pair = ("DATASET", "LABELS")
    parser.add_argument("--data", nargs=2, metavar=pair, action="append", required=True)
    parser.add_argument("--seeds", type=flags.within(int, 1), default=3, help="default 3")
    args, extra = parser.parse_known_args()

    means = {}
    for dataset, labels in args.data:
        seeds = [f"--seed={seed}" for seed in range(args.seeds)]
        runs = [calibration.crossfit_run(dataset, labels, *extra, seed) for seed in seeds]
        means[Path(dataset).stem] = np.mean([_figures(*run) for run in runs], axis=0)
    means["Mean"] = np.mean(list(means.values()), axis=0)
    markdown(_HEADER, [[name, *(f"{one:.1f}" for one in row)] for name, row in means.items()])


if __name__ == "__main__":
    main()
