"""A column that gives the answers away is refused as an input."""

import numpy as np
import pandas as pd
import pytest

from retina.paper.data import InputError
from tests.datasets.item_tables import PEOPLE, read


@pytest.mark.parametrize(
    "twist", ["", "a third class", "known for a part", "marked or blank", "with slips"]
)
def test_the_truth_is_noticed_beside_a_poor_crowd_and_a_coin_is_not(twist):
    rng = np.random.default_rng(0)
    truth, coin = rng.integers(2, size=(2, 400))
    answers = pd.DataFrame(truth[:, None] ^ (rng.random((400, 3)) < 0.35), columns=list(PEOPLE))
    if twist == "a third class":
        answers.iloc[:2, 0] = 2
    if twist == "known for a part":
        truth = np.where(np.arange(400) % 4, np.nan, truth)
    if twist == "marked or blank":
        truth = np.where(truth, "x", "")
    if twist == "with slips":
        truth[:3] = coin[:3] = [7, 8, 9]
    items = pd.DataFrame({"coin": coin, "is_fraud": truth}).to_csv(index_label="item")
    with pytest.raises(InputError, match=": is_fraud may hold"):
        read(items, labels=answers.to_csv(index_label="item"))


def test_a_sparse_column_of_many_values_is_seldom_taken_for_the_truth():
    rng = np.random.default_rng(0)
    truth = rng.integers(10, size=(300, 1))
    given = np.where(rng.random((300, 3)) < 0.6, truth, rng.integers(10, size=(300, 3)))
    answers = pd.DataFrame(given, columns=list(PEOPLE)).to_csv(index_label="item")
    dice = pd.DataFrame(rng.integers(10, size=(25, 20))).add_prefix("die").reindex(range(300))
    items = dice.assign(code=pd.Series(truth[:25, 0])).to_csv(index_label="item")
    with pytest.raises(InputError, match=": code may hold"):
        read(items, labels=answers)


def rated(count=200):
    """Items with a feature, and three people's ratings of them."""
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=count)
    given = np.where(rng.random((count, 3)) < 0.6, truth[:, None], rng.integers(3, size=(count, 3)))
    items = pd.DataFrame({"height": (truth + rng.normal(0, 0.3, count)).round(2)})
    return items, truth, pd.DataFrame(given, columns=list(PEOPLE))


@pytest.mark.parametrize("summary", ["mean", "sum", "std", "max"])
def test_a_figure_worked_out_from_the_answers_is_asked_about(summary):
    items, _, answers = rated()
    labels = answers.to_csv(index_label="item")
    assert read(items.to_csv(index_label="item"), labels=labels).train.columns
    items["q7"] = answers.agg(summary, axis=1).round(2)
    with pytest.raises(InputError, match=": q7 may hold"):
        read(items.to_csv(index_label="item"), labels=labels)


def test_the_mean_of_many_ratings_is_asked_about_though_no_two_items_have_the_same_votes():
    answers = pd.DataFrame(np.random.default_rng(0).integers(7, size=(60, 15))).add_prefix("r")
    items = pd.DataFrame({"q7": answers.mean(axis=1).round(2)}).to_csv(index_label="item")
    with pytest.raises(InputError, match=": q7 may hold"):
        read(items, labels=answers.to_csv(index_label="item"))


@pytest.mark.parametrize("flag", ["--test-labels", "--trusted"])
def test_a_column_that_repeats_the_checked_labels_is_asked_about(flag):
    items, truth, _ = rated()
    names = np.array(["ash", "elm", "oak"])
    guesses = np.random.default_rng(1).choice(names, len(truth))  # which foretell nothing
    labels = pd.DataFrame({"label": guesses}).to_csv(index_label="item")
    pd.DataFrame({"label": names[truth]}).tail(40).to_csv("checked.csv", index_label="item")
    items = items.assign(dx=truth).to_csv(index_label="item")
    assert len(read(items, labels=labels).train.columns) == 2
    with pytest.raises(InputError, match=": dx may hold"):
        read(items, f"{flag} checked.csv", labels)
