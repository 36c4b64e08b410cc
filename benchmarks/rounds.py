"""Which items to send back to the crowd: the top of labels.csv, ActiveLab's choice, or any. Needs
the bench extra.

Give it pairs of a data set of feature vectors and its answers, of which it should have many to an
item. Each item starts with one, and each round buys one more for some items, from those that the
crowd really gave. True labels only score the result. Other flags go on to train.py, for every run.

There are N items, C classes and K answers.
"""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from cleanlab.multiannotator import get_active_learning_scores, get_label_quality_multiannotator
from scipy.stats import sem
from torch import Tensor

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from benchmarks import peers
from benchmarks.layouts import markdown
from retina import console, flags, presets
from retina.audit.result import audit
from retina.crowd.aggregation import majority_vote
from retina.crowd.agreement import percent
from retina.datasets import prepare
from retina.items import Dataset
from retina.paper import data
from retina.settings import Settings
from retina.training.fit import fit
from retina.training.log import Log

SHARE_SENT_BACK = 1 / 4  # of the items, in each round
LAST_ROUND = 8  # which ends at three answers an item
EARLY_ROUND = 5  # and this at a quarter fewer
OUR_LABELS = "our audit"


class Finding(NamedTuple):
    """What one method makes of the answers so far."""

    labels: Tensor  # (N,)
    scores: Tensor  # (N,): the items with the lowest are sent back


class Row(NamedTuple):
    """One way to get labels."""

    order: str
    labels: str  # who aggregates the answers
    rounds: int


Method = Callable[[Dataset], Finding]
RIVAL = Row("ActiveLab", "CROWDLAB", LAST_ROUND)


# ---- The methods


def by_confidence(settings: Settings, dataset: Dataset) -> Finding:
    """A whole run. labels.csv is sorted by these scores."""
    settings, measured = presets.resolved(settings, dataset)
    trained = fit(settings, measured, dataset, Log())
    confidence, labels = audit(settings, measured, dataset, trained).audit.posterior.max(1)
    return Finding(labels, confidence)


def at_random(dataset: Dataset) -> Finding:
    return Finding(_vote(dataset), torch.rand(len(dataset.train)))


class ActiveLab:
    """cleanlab's loop: each round, a classifier is tuned anew on CROWDLAB's consensus."""

    probs: np.ndarray | None = None  # (N, C): the latest classifier's, out of fold

    def __call__(self, dataset: Dataset) -> Finding:
        matrix = data.columns(dataset.answers, len(dataset.train)).numpy()
        matrix = np.where(matrix < 0, np.nan, matrix)
        if self.probs is None:  # CROWDLAB refuses one answer an item
            labels = _vote(dataset)
            self.probs = _tuned_on(labels, dataset)
        else:
            self.probs = _tuned_on(self._consensus(matrix), dataset)
            labels = self._consensus(matrix)
        with contextlib.redirect_stdout(None):  # it lists annotators, and has no flag against that
            scores, _ = get_active_learning_scores(matrix, self.probs)
        return Finding(labels, torch.tensor(scores))

    def _consensus(self, matrix: np.ndarray) -> Tensor:
        found = get_label_quality_multiannotator(
            matrix,
            self.probs,
            calibrate_probs=True,
            return_detailed_quality=False,
            return_annotator_stats=False,
            verbose=False,
        )
        return torch.tensor(found["label_quality"].consensus_label.to_numpy())


def _vote(dataset: Dataset) -> Tensor:
    return majority_vote(dataset.answers, len(dataset.train), len(dataset.classes))


def _tuned_on(labels: Tensor, dataset: Dataset) -> np.ndarray:
    """Out-of-fold probabilities (N, C), with zeros for a class that no label has."""
    _, seen = peers.tune(replace(dataset, answers=data.to_answers(labels[:, None])))
    probs = np.zeros((len(labels), len(dataset.classes)))
    probs[:, labels.unique().numpy()] = seen
    return probs


# ---- The simulation


def places_in_line(answers: Tensor, seed: int) -> Tensor:
    """Each answer's place (K,) among those to its item, from 0, in a random order."""
    shuffled = torch.randperm(len(answers), generator=torch.Generator().manual_seed(seed))
    item, by_item = answers[shuffled, 0].sort(stable=True)
    places = torch.empty_like(item)
    places[shuffled[by_item]] = torch.arange(len(item)) - torch.searchsorted(item, item)
    return places


def some_items(crowd: Dataset, most: int, seed: int) -> Dataset:
    places = torch.randperm(len(crowd.train), generator=torch.Generator().manual_seed(seed))
    return crowd.keep(places < most)


def with_only(crowd: Dataset, is_bought: Tensor) -> Dataset:
    """The data set as a user would have it, who knows only these answers (K,) and their givers."""
    answers = crowd.answers[is_bought]
    known, answers[:, 1] = answers[:, 1].unique(return_inverse=True)
    annotators = [crowd.annotators[number] for number in known.tolist()]
    return replace(crowd, answers=answers, annotators=annotators)


def buy(crowd: Dataset, method: Method, seed: int) -> Iterator[tuple[Dataset, Tensor]]:
    """The answers and the method's labels, at the start and after each round.

    Under one seed, every method gets an item's answers in the same order. An item that has none
    left is passed over, so that all buy equally many.
    """
    torch.manual_seed(seed)
    np.random.seed(seed)  # by which cleanlab breaks ties
    item = crowd.answers[:, 0]
    places = places_in_line(crowd.answers, seed)
    available = item.bincount()  # (N,)
    bought = torch.ones_like(available)
    for _ in range(LAST_ROUND + 1):
        dataset = with_only(crowd, places < bought[item])
        labels, scores = method(dataset)
        yield dataset, labels
        order = scores.argsort(stable=True)
        has_more = (bought < available)[order]
        bought[order[has_more][: round(SHARE_SENT_BACK * len(order))]] += 1


def measure(settings: Settings, crowd: Dataset) -> dict[Row, float]:
    """The per cent of right labels in each row, under the settings' seed."""
    ours = partial(by_confidence, settings)
    methods: dict[tuple[str, str], Method] = {
        ("labels.csv", OUR_LABELS): ours,
        (RIVAL.order, RIVAL.labels): ActiveLab(),
        ("random", "vote"): at_random,
    }
    found = {}
    for (order, own_labels), method in methods.items():
        history = list(buy(crowd, method, settings.seed))
        for rounds in (EARLY_ROUND, LAST_ROUND):
            dataset, labels = history[rounds]
            found[Row(order, own_labels, rounds)] = labels
            if own_labels != OUR_LABELS:
                found[Row(order, OUR_LABELS, rounds)] = ours(dataset).labels
    return {row: percent(labels == crowd.train.y) for row, labels in found.items()}


# ---- The command


def read(words: list[str]) -> tuple[Settings, Dataset]:
    settings, crowd = prepare.read(flags.parse(words), console.warn)
    if (crowd.train.y < 0).any() or len(crowd.answered()) < len(crowd.train):
        console.refuse("every training item needs an answer, and a true label to score it by")
    no_items = crowd.test[torch.arange(0)]  # testing would only take time
    return settings, replace(crowd, test=no_items)


def answers_an_item(rounds: int) -> float:
    return 1 + rounds * SHARE_SENT_BACK


def print_table(names: list[str], right: dict[Row, np.ndarray]) -> None:
    """Each of `right` is (crowds, seeds). After ± stands the standard error over the seeds."""
    rows = []
    for row in sorted(right, key=lambda row: row.rounds):
        leads = (right[row] - right[RIVAL]).mean(0)
        lead = f"{leads.mean():+.1f}"
        if len(leads) > 1:
            lead += f" ± {sem(leads):.1f}"
        means = [f"{mean:.1f}" for mean in [*right[row].mean(1), right[row].mean()]]
        rows.append([f"{answers_an_item(row.rounds):g}", row.order, row.labels, *means, lead])
    markdown(["Answers an item", "Order", "Labels", *names, "Mean", "Over ActiveLab's last"], rows)


def main() -> None:
    parser = flags.Parser(description=__doc__, allow_abbrev=False)
    pair = ("DATASET", "LABELS")
    parser.add_argument("--data", nargs=2, metavar=pair, action="append", required=True)
    parser.add_argument("--seeds", type=flags.within(int, 1), default=3, help="default 3")
    parser.add_argument(
        "--items",
        type=flags.within(int, 1),
        default=500,
        help="each seed draws at most so many, as cleanlab is slow on a large crowd; default 500",
    )
    args, extra = parser.parse_known_args()

    measured = []
    for dataset, labels in args.data:
        settings, crowd = read(
            ["--dataset", dataset, "--labels", labels, "--method=crossfit", *extra]
        )
        by_seed = []
        for seed in range(args.seeds):
            drawn = some_items(crowd, args.items, seed)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # cleanlab's and scikit-learn's, in every round
                by_seed.append(measure(replace(settings, seed=seed), drawn))
        measured.append(by_seed)
    right = {
        row: np.array([[one[row] for one in seeds] for seeds in measured]) for row in measured[0][0]
    }
    print_table([Path(dataset).stem for dataset, _ in args.data], right)


if __name__ == "__main__":
    main()
