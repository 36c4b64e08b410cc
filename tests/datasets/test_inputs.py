"""The features of a column of numbers or categories."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from retina.datasets import inputs
from retina.items import Column
from retina.settings import INPUT_RULES


def features(kind, known, new=None, say=print, rules=INPUT_RULES):
    """Of the `new` cells, by what is learnt from the `known` ones."""
    (learnt,) = inputs.learn([Column("it", kind, list(map(str, known)))], rules)
    return inputs.features(Column("it", kind, list(map(str, new or known))), learnt, say)


def test_true_is_one():
    found = features("category", ["True", "False"], ["1", "0.0", "TRUE"])
    assert found.tolist() == [[0, 1], [1, 0], [0, 1]]


def test_a_gap_gets_the_median_and_a_mark_if_training_had_gaps():
    found = features("number", ["1", "", "2", "NA", "9"], ["2", "?", "1,5"])
    assert found[1].tolist() == [found[0, 0], 1] and found[2, 0] < found[0, 0]
    assert features("number", [1, 2, 9], ["", "2"]).tolist() == [[0], [0]]


def test_the_first_rules_leave_numbers_as_they_are():
    found = features("number", ["1", "2", "9"], ["1,5", "?", "-1e3"], rules=1)
    assert found.tolist() == [[1.5, 0], [2, 1], [-1000, 0]]


def test_an_unseen_category_is_a_gap():
    notes = []
    found = features(
        "category", ["Red", "blue", "", "red"], ["RED", "pink", "", "blue"], notes.append
    )
    assert found.tolist() == [[0, 1], [0, 0], [0, 0], [1, 0]]
    assert notes == ["note: 1 unseen values in 'it' count as gaps: pink"]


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
    change = features("number", [1e7, *plain])[1:] - features("number", plain)
    assert change.abs().mean() < 0.01 and change.abs().max() < 0.5


def test_a_skewed_column_is_spread_out_and_a_gap_between_clusters_stays():
    plain = np.sort(np.random.default_rng(0).normal(size=1000))
    skewed = features("number", np.exp(3 * plain))[:, 0]
    assert np.corrcoef(skewed, plain)[0, 1] > 0.9 and skewed[400] - skewed[100] > 0.5
    clusters = features("number", plain + 8 * (np.arange(1000) >= 500))[:, 0]
    assert clusters.diff().argmax() == 499 and clusters.diff().max() > 0.5


@given(st.lists(st.floats(-1e18, 1e18), min_size=1, max_size=30), st.floats(-1e18, 1e18))
def test_features_keep_the_numbers_order_within_bounds(known, new):
    found = features("number", known, sorted([*known, new]))[:, 0]
    assert (found.diff() >= 0).all() and found.abs().max() < 3


def test_a_counts_many_zeros_do_not_dwarf_its_other_values():
    zero, one, nine = features("number", [0] * 80 + list(range(1, 21)), [0, 1, 20])[:, 0]
    assert torch.tensor(0) < one - zero < nine - one
