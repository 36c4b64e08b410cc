"""The benchmark of which items to send back to the crowd."""

from pathlib import Path

import numpy as np
import pytest
import torch

from retina import files
from tests.conftest import blobs, run, table

pytest.importorskip("cleanlab", reason="needs the bench extra")
pytest.importorskip("crowdkit", reason="needs the bench extra")

from benchmarks import rounds

ITEMS = 80
WORDS = "--dataset blobs.npz --labels answers.csv --epochs 3"


@pytest.fixture(autouse=True)
def five_answers_an_item():
    labels = blobs(n=ITEMS, noise=[0.3] * 5)["labels"]
    rows = np.c_[range(ITEMS), labels].tolist()
    files.write_csv(Path("answers.csv"), ["item", *"pqrst"], rows)


def first_items_first(dataset):
    return rounds.Finding(dataset.train.y, torch.arange(ITEMS))


def bought(method, seed=0):
    """The answers at the start and after each round, as sets of (item, annotator's name, class)."""
    _, crowd = rounds.read(WORDS.split())
    return [
        {(item, dataset.annotators[who], label) for item, who, label in dataset.answers.tolist()}
        for dataset, _ in rounds.buy(crowd, method, seed)
    ]


def counts(answers):
    return np.bincount([item for item, _, _ in answers]).tolist()


def test_the_lowest_scores_get_answers_until_they_have_none_left():
    history = bought(first_items_first)
    assert counts(history[0]) == [1] * 80
    assert counts(history[1]) == [2] * 20 + [1] * 60
    assert counts(history[5]) == [5] * 20 + [2] * 20 + [1] * 40
    assert history[0] < history[1] < history[5]


def test_the_early_round_has_a_quarter_fewer_answers():
    history = bought(rounds.at_random)
    assert len(history[rounds.EARLY_ROUND]) == 180
    assert len(history[rounds.LAST_ROUND]) == 240


def test_the_seed_and_not_the_method_chooses_an_items_answers():
    start = bought(first_items_first)[0]
    assert bought(rounds.at_random)[0] == start
    assert bought(first_items_first, seed=1)[0] != start


def test_each_seed_draws_its_own_items_with_all_their_answers():
    _, crowd = rounds.read(WORDS.split())
    first, second = (rounds.some_items(crowd, 30, seed) for seed in (0, 1))
    assert first.answers[:, 0].bincount().tolist() == [5] * 30
    assert first.train.ids != second.train.ids
    assert rounds.some_items(crowd, 500, seed=0).train.ids == crowd.train.ids


def test_true_labels_do_not_steer_an_order():
    settings, crowd = rounds.read(WORDS.split())
    dataset = rounds.with_only(crowd, rounds.places_in_line(crowd.answers, seed=0) < 2)

    def scores():
        torch.manual_seed(0)
        np.random.seed(0)
        return [rounds.by_confidence(settings, dataset).scores, rounds.ActiveLab()(dataset).scores]

    before = scores()
    dataset.train.y = dataset.train.y.roll(1)
    assert all(map(torch.equal, before, scores()))


def test_our_order_is_that_of_labels_csv():
    run(WORDS)
    found = rounds.by_confidence(*rounds.read(WORDS.split()))
    order = found.scores.argsort(stable=True)
    listed = [(int(row["item"]), int(row["label"])) for row in table("run/labels.csv")]
    assert listed == list(zip(order.tolist(), found.labels[order].tolist(), strict=True))


def test_activelab_first_sends_back_the_wrong_answers():
    _, crowd = rounds.read(WORDS.split())
    dataset = rounds.with_only(crowd, rounds.places_in_line(crowd.answers, seed=0) == 0)
    labels, scores = rounds.ActiveLab()(dataset)
    is_wrong = (labels != crowd.train.y).float()
    assert is_wrong.mean() < 0.4
    assert is_wrong[scores.argsort()[:20]].mean() > 0.7


def test_the_lead_is_over_activelabs_last_round_seed_by_seed(capsys):
    right = {
        rounds.RIVAL: np.array([[70.0, 80.0], [50.0, 60.0]]),
        rounds.Row("labels.csv", "our audit", 5): np.array([[72.0, 84.0], [50.0, 62.0]]),
    }
    rounds.print_table(["a", "b"], right)
    row = "| 2.25 | labels.csv | our audit | 78.0 | 56.0 | 67.0 | +2.0 ± 1.0 |"
    assert capsys.readouterr().out.splitlines()[2] == row


@pytest.mark.slow
def test_chosen_answers_give_better_labels_than_a_vote_on_random_ones(monkeypatch, capsys):
    words = "x --data blobs.npz answers.csv --seeds 1 --epochs 6"
    monkeypatch.setattr("sys.argv", words.split())
    rounds.main()
    rows = [line.split(" | ") for line in capsys.readouterr().out.strip().splitlines()[2:]]
    right = {(order, labels): float(mean) for _, order, labels, mean, *_ in rows[5:]}
    assert len(rows) == 10
    assert right["random", "vote"] < 90 < right["labels.csv", "our audit"]
    assert right["ActiveLab", "CROWDLAB"] > 90
