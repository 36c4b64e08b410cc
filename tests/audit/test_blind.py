"""Predictions that are really blind to their item, whatever its copies and its class's size."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor

import retina
from retina.encoders.cache import Cache
from retina.encoders.encode import encode, plan
from retina.isolation import CPU
from retina.items import numbered
from retina.methods import crossfit, folds
from retina.paper import data, models
from tests.conftest import blobs, checkpoint, run, table, trained


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(-1, 3)), min_size=2, max_size=60))
def test_copies_share_a_fold_and_each_class_is_spread(rows):
    inputs, labels = tensor(rows).T
    group = crossfit.group_copies(inputs[:, None].float())
    answers = data.to_answers(labels[:, None])
    is_blind = crossfit.deal(group, answers, 4, deals=2)
    assert (is_blind.view(2, 3, -1).sum(1) == 1).all() and (~is_blind).any(1).all()

    fold = is_blind[:3].long().argmax(0)
    for value in inputs.unique():
        is_copy = inputs == value
        assert len(fold[is_copy].unique()) == 1 or is_copy.sum() > min(10, len(rows) / 3)
    if len(group.unique()) == len(rows):
        for label in labels.unique():
            sizes = fold[labels == label].bincount(minlength=3)
            assert sizes.max() - sizes.min() <= 1


def test_minus_zero_is_a_copy_of_zero():
    x = tensor([[0.0], [-0.0], [1], [2], [3], [4]])
    assert crossfit.group_copies(x).tolist() == [0, 0, 1, 2, 3, 4]


def test_copies_of_an_image_get_the_very_same_features(monkeypatch):
    monkeypatch.setattr(models, "dinov2", lambda _: lambda x: torch.rand(len(x), 384))
    images = torch.randint(256, (3, 3, 16, 16), dtype=torch.uint8)[[0, 1, 0, 2, 1]]
    items = numbered(images)
    how = plan(items, "dinov2", 16, encoder={"precision": "float32"})
    x = encode(items, how, CPU, Cache(), verbose=False)
    assert x[:, 0].unique(return_counts=True)[1].sort().values.tolist() == [1, 2, 2]
    assert torch.equal(x[0], x[2]) and torch.equal(x[1], x[4])


@pytest.mark.parametrize("column", ["price", pytest.param("shop", marks=pytest.mark.slow)])
def test_a_small_class_that_lies_close_together_is_not_erased(column):
    rng = np.random.default_rng(0)
    y = rng.permutation(np.repeat([0, 1, 2], [200, 100, 18]))
    price = 10.0 ** (y + 1) * np.exp(0.1 * rng.standard_normal(len(y)))
    x = pd.DataFrame({"price": price, "shop": np.array(["A", "B", "C"])[y]})[[column]]
    answers = np.where(rng.random(len(y)) < 0.1, rng.integers(3, size=len(y)), y)
    model = retina.RetinaClassifier().fit(x, answers)
    assert (model.labels_["label"][y == 2] == 2).mean() > 0.9
    assert (model.predict(x[y == 2]) == 2).mean() > 0.9


def on_meaningless_inputs(flags, copies):
    """The blind agreement, the share of answers that are kept, and the mean confidence."""

    def edit(arrays):
        arrays["x_train"] = np.random.default_rng(1).normal(size=(150, 16)).astype(np.float32)
        for name in ("x_train", "y_train", "labels"):
            arrays[name] = arrays[name].repeat(copies, 0)

    answers = blobs(n=150, classes=3, noise=(0.3,), edit=edit)["labels"]
    found = run(f"--dataset blobs.npz --method {flags}", f"run{copies}")["verdict"]
    assert "next to nothing" in found["warnings"][0]
    rows = table(f"run{copies}/labels.csv")
    kept = np.mean([int(row["label"]) == answers[int(row["item"]), 0] for row in rows])
    confidence = np.mean([float(row["confidence"]) for row in rows])
    return found["blind_agreement"], 100 * kept, 100 * confidence


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["crossfit", "majority --epochs 1", "crossfit --holdout 0.3"])
def test_copies_do_not_vouch_for_each_other(flags, monkeypatch):
    monkeypatch.setattr(folds, "MOST_DEALS", 1)  # or the fewer items alone would get more deals
    once = on_meaningless_inputs(flags.removesuffix(" --holdout 0.3"), 1)
    assert on_meaningless_inputs(flags, 4) == pytest.approx(once, abs=10)


def test_many_items_with_few_distinct_inputs_are_still_learnt():
    x = np.random.default_rng(0).integers(0, 2, (1200, 5))
    model = retina.RetinaClassifier(method="crossfit", epochs=15).fit(x, x[:, 0] ^ x[:, 1])
    assert model.score(x, x[:, 0] ^ x[:, 1]) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("each", [1, 2])
def test_right_answers_about_tiny_classes_stay(each):
    rng = np.random.default_rng(0)
    y = np.concatenate([np.arange(60).repeat(each), np.full(20, 60)])
    x = 3 * rng.normal(size=(61, 32))[y] + rng.normal(size=(len(y), 32))
    labels = retina.RetinaClassifier(method="crossfit").fit(x, y).labels_.sort_index()
    assert labels["label"].tolist() == y.tolist()


def test_a_network_has_no_say_against_a_class_that_it_never_saw():
    answers = data.to_answers(tensor([[0], [0], [1], [1], [2], [0]]))
    is_blind = torch.arange(6) % 3 == torch.arange(3)[:, None]

    def predict(k, rows):
        return tensor([0.98, 0.01, 0.01]).expand(len(rows), 3)

    blind = crossfit.blind_probabilities(predict, is_blind, answers, 3)
    assert blind[4].tolist() == pytest.approx([0.5, 0.005, 0.495], abs=0.001)
    assert torch.allclose(blind[[0, 1, 2, 3, 5]], predict(0, range(5)))


def test_more_deals_make_small_data_depend_less_on_the_seed():
    saved = blobs(n=60, noise=(0.4, 0.4))
    x = torch.tensor(saved["x_train"]) + 3 * torch.randn(60, 16)
    answers = data.to_answers(torch.tensor(saved["labels"]))

    def spread(deals):
        arguments = lambda: models.Network("mlp", 4, 16), x / x.std(), answers, 4
        blind = [crossfit.fit(*arguments, epochs=8, deals=deals)[1] for _ in range(3)]
        return torch.stack(blind).std(0).mean()

    assert spread(4) < 0.65 * spread(1)
    trained("--dataset blobs.npz --method crossfit --epochs 1")
    assert len(checkpoint()["learners"]) == 12
