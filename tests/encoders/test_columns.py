"""The features of a column of numbers or categories."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import recall_score

import retina
from retina.encoders import columns
from retina.encoders.encode import plan
from retina.items import Column, from_columns
from retina.settings import INPUT_RULES


def features(kind, known, new=None, say=print, rules=INPUT_RULES):
    """Of the `new` cells, by what is learnt from the `known` ones."""
    items = from_columns([Column("it", kind, list(map(str, known)))], list(map(str, known)))
    (learnt,) = plan(items, "mlp", rules=rules)["columns"]
    return columns.features(Column("it", kind, list(map(str, new or known))), learnt, say)


def test_true_is_one():
    found = features("category", ["True", "False"], ["1", "0.0", "TRUE"])
    assert found.tolist() == [[0, 1], [1, 0], [0, 1]]


def test_a_gap_gets_the_median_and_a_mark_if_training_had_gaps():
    found = features("number", ["1", "", "2", "NA", "9"], ["2", "?", "1,5"])
    assert found[1].tolist() == [found[0, 0], 1] and found[2, 0] < found[0, 0]
    assert (
        features("number", [1, 2, 9], [""]).tolist() == features("number", [1, 2, 9], [2]).tolist()
    )


def test_the_first_rules_leave_numbers_as_they_are():
    found = features("number", ["1", "2", "9"], ["1,5", "?", "-1e3"], rules=1)
    assert found.tolist() == [[1.5, 0], [2, 1], [-1000, 0]]


def test_the_first_rules_pool_no_category():
    assert features("category", range(1200), [7], rules=1).shape == (1, 1200)


def test_an_unseen_category_is_a_gap():
    notes = []
    found = features(
        "category", ["Red", "blue", "", "red"], ["RED", "pink", "", "blue"], notes.append
    )
    assert found.tolist() == [[0, 1], [0, 0], [0, 0], [1, 0]]
    assert notes == ["note: 1 unseen values in 'it' count as missing: pink"]


def test_rare_categories_share_a_feature():
    known = ["common"] * 50 + [f"rare{number}" for number in range(10_000)]
    notes = []
    found = features("category", known, ["common", "rare1", "rare2", "new"], notes.append)
    assert found.tolist() == [[1, 0], [0, 1], [0, 1], [0, 0]]
    assert "2 rows have rare values" in notes[0]


@pytest.mark.parametrize(("values", "width"), [(400, 400), (3000, 1000)])
def test_categories_are_pooled_only_where_they_would_fill_the_memory(values, width):
    known = [f"shop{number}" for number in range(values)] * 3
    assert features("category", known, known[:2]).shape == (2, width)


def test_an_outlier_hardly_moves_the_features():
    plain = np.random.default_rng(0).normal(size=1000)
    both = [features("number", [1e7, *plain])[1:], features("number", plain)]
    spoilt, clean = ((one - one.mean()) / one.std() for one in both)  # as a network gets them
    change = spoilt - clean
    assert change.abs().mean() < 0.02 and change.abs().max() < 0.5


def test_a_skewed_column_is_spread_out_and_a_gap_between_clusters_stays():
    plain = np.sort(np.random.default_rng(0).normal(size=1000))
    skewed = features("number", np.exp(3 * plain))[:, 0]
    assert np.corrcoef(skewed, plain)[0, 1] > 0.9 and skewed[400] - skewed[100] > 0.5
    clusters = features("number", plain + 8 * (np.arange(1000) >= 500))[:, 0]
    assert clusters.diff().argmax() == 499 and clusters.diff().max() > 0.5


@given(st.lists(st.floats(-1e18, 1e18), min_size=1, max_size=30), st.floats(-1e18, 1e18))
def test_features_keep_the_numbers_order_within_bounds(known, new):
    found = features("number", known, sorted([*known, new]))[:, 0]
    trained = features("number", known)
    assert (found.diff() >= 0).all() and found.abs().max() < 3 * len(known)
    assert trained.min() <= found.min() and found.max() <= trained.max()


@pytest.mark.parametrize("centres", [(10, 100, 1000), (1000, 100, 10), (0, 100, 1000)], ids=str)
def test_two_far_clusters_in_one_tail_stay_apart(centres):
    rng = np.random.default_rng(0)
    y = rng.choice(3, 2000, p=[0.9, 0.05, 0.05])
    x = pd.DataFrame(rng.normal(size=(2000, 3)), columns=["price", "b", "c"])
    x["price"] = np.take(centres, y) * np.exp(0.1 * x["price"])
    answers = np.where(rng.random((2000, 3)) < 0.15, rng.integers(3, size=(2000, 3)), y[:, None])
    model = retina.RetinaClassifier().fit(x[:1000], answers[:1000])
    assert recall_score(y[1000:], model.predict(x[1000:]), average=None).min() > 0.9


def test_the_second_rules_give_what_their_release_did():
    found = features("number", [1, 2, 3, 5, 9, 100], [0, 2.5, 50], rules=2)[:, 0]
    assert found.tolist() == pytest.approx([-1.382994, -0.51557, 0.915993], abs=1e-6)


def test_a_counts_many_zeros_do_not_dwarf_its_other_values():
    zero, one, nine = features("number", [0] * 80 + list(range(1, 21)), [0, 1, 20])[:, 0]
    assert torch.tensor(0) < one - zero < nine - one
