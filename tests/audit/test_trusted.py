"""Trusted labels outrank the crowd, in what is learnt and in the tables."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor

from retina.audit import verdict
from retina.crowd.rows import with_trusted, without
from retina.methods import crossfit
from retina.paper import data
from tests.conftest import blobs, run, table, write_rows

DATA = "--dataset blobs.npz --epochs 8"


def share_a_mistake(saved):
    """Everyone calls most items of class 0 class 1."""
    is_mistaken = np.random.default_rng(1).random(saved["labels"].shape) < 0.8
    saved["labels"][is_mistaken & (saved["y_train"][:, None] == 0)] = 1


@pytest.mark.slow
def test_trusted_labels_cure_a_mistake_that_the_whole_crowd_shares():
    truth = blobs(noise=(0.1,) * 3, edit=share_a_mistake)["y_train"]
    write_rows("checked.csv", "item,label", enumerate(truth[:60]))
    before = run(f"{DATA} --method crossfit --epochs 20", "before")
    after = run(f"{DATA} --method crossfit --epochs 20 --trusted checked.csv", "after")
    assert before["recall"]["0"] < 50 and after["recall"]["0"] > 90

    unchecked = [row for row in table("after/labels.csv") if row["trusted"] == "False"]
    assert len(unchecked) == 180
    assert np.mean([int(row["label"]) == truth[int(row["item"])] for row in unchecked]) > 0.95
    assert all("as 1" in row["confusion"] for row in table("after/annotators.csv"))


@pytest.mark.slow
@pytest.mark.parametrize("networks", ["", "--models 2"])
@pytest.mark.parametrize("method", ["retina", "crossfit", "ensemble", "majority", "crowdlayer"])
def test_every_method_learns_them_and_the_tables_keep_them(method, networks):
    saved = blobs(edit=lambda saved: saved["labels"][:20].fill(-1))  # some have no answer at all
    shifted = (saved["y_train"] + 1) % 4
    write_rows("checked.csv", "item,label", enumerate(shifted[:220]))
    summary = run(f"{DATA} --method {method} {networks} --trusted checked.csv")
    assert summary["test_accuracy"] < 10 and summary["trusted"] == 220

    rows = table("run/labels.csv")
    assert [row["trusted"] for row in rows] == ["False"] * 20 + ["True"] * 220
    assert all(int(row["label"]) == shifted[int(row["item"])] for row in rows[20:])
    answers = table("run/answers.csv")
    assert len(answers) == 660
    for row in answers:
        if int(row["item"]) < 220:
            assert float(row["p_correct"]) == (int(row["label"]) == shifted[int(row["item"])])


BY_RETINA = pytest.param("--base anne", marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "flags", ["--method crossfit", "--method crossfit --guessers keep", BY_RETINA]
)
@pytest.mark.parametrize("count", [20, 100])
def test_one_good_annotator_beats_three_who_invert_the_classes(flags, count):
    y = blobs(classes=2, noise=(0.05, 0.8, 0.8, 0.8))["y_train"]
    write_rows("checked.csv", "item,label", enumerate(y[:count]))
    summary = run(f"--dataset blobs.npz --trusted checked.csv --epochs 8 {flags}")
    right = [int(row["label"]) == y[int(row["item"])] for row in table("run/labels.csv")]
    assert np.mean(right) > 0.95 and summary["test_accuracy"] > 95
    (warning,) = summary["verdict"]["warnings"]
    assert warning.startswith("the trusted labels contradict")
    assert table("run/annotators.csv")[-1]["annotator"] == "a1"


def test_a_wholly_inverted_crowd_is_not_blamed_on_the_inputs():
    y = torch.arange(200) % 2
    answers = data.to_answers(1 - y[:, None].repeat(1, 3))
    trusted = y.where(torch.arange(200) < 30, -1)
    (warning, *_) = verdict.judge(answers, ["a", "b"], y, y, y, trusted)["warnings"]
    assert "contradict 100% of the answers" in warning


@pytest.mark.parametrize(("classes", "errors"), [(5, (0.05, 0.3, 0.3)), (2, (0.02, 0.25, 0.25))])
def test_checking_the_items_in_dispute_refutes_no_fair_annotator(classes, errors):
    saved = blobs(n=1000, classes=classes, noise=errors)
    labels, y = tensor(saved["labels"]), tensor(saved["y_train"])
    trusted = y.where((labels[:, 1:] != labels[:, :1]).all(1), -1)
    is_vouched, is_refuted = crossfit.vouched_and_refuted(data.to_answers(labels), trusted)
    assert is_vouched.tolist() == [True, False, False] and not is_refuted.any()


def test_corrections_alone_refute_nobody():
    """They are the items that the crowd got wrong, and all of a lazy annotator's one class."""
    y = torch.arange(200) % 2
    labels = y[:, None].repeat(1, 3)
    labels[:40:2] = 1
    labels[:, 2] = 0
    trusted = torch.full((200,), -1)
    trusted[:40:2] = 0
    is_vouched, is_refuted = crossfit.vouched_and_refuted(data.to_answers(labels), trusted)
    assert not is_vouched.any() and not is_refuted.any()


ANSWERS = st.lists(
    st.tuples(st.integers(0, 5), st.integers(0, 2), st.integers(0, 3)),
    min_size=1,
    unique_by=lambda row: row[:2],
)
TRUSTED = st.lists(st.integers(-1, 3), min_size=6, max_size=6)


@given(ANSWERS, TRUSTED, st.booleans())
def test_every_network_gets_the_trusted_label(rows, trusted, own_networks):
    answers = without(torch.tensor(rows), [])
    trusted = torch.tensor(trusted)
    replaced = with_trusted(answers, trusted, own_networks)
    labels = data.deal(replaced, 6, None if own_networks else 3, seed=0)
    assert (labels == trusted[:, None])[trusted >= 0].all()
    votes = [crossfit.count_votes(each, 6, 4)[trusted < 0] for each in (answers, replaced)]
    assert torch.equal(*votes)


@given(ANSWERS, TRUSTED, st.booleans())
def test_the_posterior_of_a_trusted_item_is_its_label(rows, trusted, even):
    trusted = torch.tensor(trusted)
    answers = torch.tensor(rows)
    blind = torch.randn(6, 4).mul(30).softmax(1)
    posterior = crossfit.weigh(blind, answers, crossfit.from_answers(answers, 6, 4, even, trusted))
    assert torch.allclose(posterior.sum(1), torch.ones(6))
    assert (posterior[trusted >= 0, trusted[trusted >= 0]] == 1).all()
