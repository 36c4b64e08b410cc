"""Our own method: blind predictions, weighed against the answers."""

import math
import re
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor

from retina.audit.posterior import audit_any
from retina.methods import crossfit, folds
from retina.paper import data
from tests.conftest import SMALL, blobs, photos, run, table
from tests.methods.building import setup_for


def crowd(items, classes, errors, signal=2.0):
    """The truth, synthetic answers, and calibrated blind probabilities."""
    y = torch.randint(classes, (items,))
    is_wrong = torch.rand(items, len(errors)) < tensor(errors)
    labels = (y[:, None] + is_wrong * torch.randint(1, classes, is_wrong.shape)) % classes
    seen = signal * torch.eye(classes)[y] + torch.randn(items, classes)
    return y, data.to_answers(labels), (signal * seen).softmax(1)


def weigh_with_full_trust(blind, answers, even=False):
    """`weigh`, with 1 as the only trust that it may choose."""
    with mock.patch.object(crossfit, "TRUSTS", [1.0]):
        return crossfit.weigh(blind, answers, crossfit.from_answers(answers, *blind.shape, even))


def test_the_likelihood_matches_a_count_of_the_other_items(monkeypatch):
    monkeypatch.setattr(crossfit, "BLOCK", 12)
    _, answers, posterior = crowd(9, 3, [0.2, 0.5])
    accuracy = crossfit.annotator_accuracy(posterior, answers)
    mistakes = torch.ones(3, 3)
    for item, _, label in answers:
        mistakes[:, label] += posterior[item]
    mistakes.fill_diagonal_(0)
    mistakes /= mistakes.sum(1, keepdim=True)

    expected = torch.zeros(9, 3)
    for item, who, label in answers:
        matrix = (
            crossfit.PRIOR * 3 * (accuracy[who] * torch.eye(3) + (1 - accuracy[who]) * mistakes)
        )
        for other_item, other, other_label in answers:
            if other == who and other_item != item:
                matrix[:, other_label] += posterior[other_item]
        expected[item] += (matrix[:, label] / matrix.sum(1)).log()
    assert torch.allclose(crossfit.log_likelihood(posterior, answers), expected, atol=1e-5)


@given(st.integers(2, 40), st.integers(2, 5), st.integers(1, 4), st.booleans(), st.integers(0, 99))
def test_a_posterior_is_a_distribution_and_follows_a_renaming(items, classes, people, even, seed):
    torch.manual_seed(seed)
    _, answers, blind = crowd(items, classes, [0.3] * people)
    answers = answers[answers[:, 0] > 0]  # the first item has none
    posterior = weigh_with_full_trust(blind, answers, even=even)
    assert torch.allclose(posterior.sum(1), torch.ones(items)) and (posterior >= 0).all()

    renamed = answers.clone()
    renamed[:, 2] = (answers[:, 2] + 1) % classes
    again = weigh_with_full_trust(blind.roll(1, 1), renamed, even=even)
    assert torch.allclose(again, posterior.roll(1, 1), atol=1e-4)


def test_confident_nonsense_gets_no_trust():
    y, answers, _ = crowd(1000, 4, [0.2] * 3)
    nonsense = (8 * torch.randn(1000, 4)).softmax(1)
    right = [f(nonsense, answers).argmax(1) == y for f in (crossfit.weigh, weigh_with_full_trust)]
    assert right[0].float().mean() > 0.9 and right[1].float().mean() < 0.7


def test_a_few_answered_items_among_many_set_the_trust(monkeypatch):
    monkeypatch.setattr(crossfit, "TRUST_SAMPLE", 100)
    y, answers, blind = crowd(1000, 3, [0.2, 0.2])
    sparse = answers[answers[:, 0] % 10 == 1]  # a stride over all items would miss every one
    assert (crossfit.weigh(blind, sparse).argmax(1) == y).float().mean() > 0.85


@pytest.mark.parametrize("errors", [[0.25], [0.3, 0.3, 0.3], [0.1, 0.6, 0.9]])
def test_the_audit_is_not_overconfident_and_finds_each_accuracy(errors):
    y, answers, blind = crowd(3000, 4, errors, signal=1.5)
    result = audit_any(blind, answers)
    confidence, label = result.posterior.max(1)
    assert -0.07 < confidence.mean() - (label == y).float().mean() < 0.02
    assert (1 - result.accuracy).tolist() == pytest.approx(errors, abs=0.05)


@pytest.mark.parametrize("batch_size", [2, 8])  # two rows of logits would unpack as a pair
def test_a_network_that_returns_only_logits_is_refused(batch_size):
    _, answers, x = crowd(24, 3, [0.2, 0.2])
    message = re.escape("a network must return (features, logits)")
    with pytest.raises(TypeError, match=message):
        crossfit.fit(lambda: torch.nn.Linear(3, 3), x, answers, 3, batch_size=batch_size)
    with pytest.raises(TypeError, match=message):  # it only predicts, for a third of these items
        few = 3 * batch_size
        crossfit.fit(lambda: torch.nn.Linear(3, 3), x[:few], answers[: 2 * few], 3, epochs=0)


def test_no_network_learns_the_items_that_it_judges(monkeypatch):
    blobs(n=30)
    setup = setup_for("--method crossfit --warmup 1 --epochs 3")
    setup = replace(setup, measured=setup.measured._replace(deals=1))  # one judge for each item
    learnt = []
    strong = setup.inputs.strong
    monkeypatch.setattr(setup.inputs, "strong", lambda rows: learnt.append(rows) or strong(rows))
    learners, loop = folds.build(setup)
    list(loop(range(3)))

    blind = folds.sharpened(learners, folds.blind(setup, learners).probs)
    for k, learner in enumerate(learners):
        judged = torch.isclose(learner.scores().probs, blind, atol=1e-6).all(1).nonzero()[:, 0]
        seen = torch.cat([torch.cat(rows) for rows in learnt[k::3]]).unique()
        assert len(judged) == 10 and sorted([*judged, *seen]) == list(range(30))
        assert learner.objective.is_blind[judged].all()


@pytest.mark.slow
def test_crossfit_learns_from_pixels_and_audits_held_out_items():
    photos()
    run(f"--dataset photos --labels export.csv {SMALL} --method crossfit --holdout 0.2 --epochs 12")
    labels = {row["item"]: row["label"] for row in table("run/labels.csv")}
    assert labels == {f"{i}.png": ["red", "green", "blue"][i % 3] for i in range(36)}


@pytest.mark.parametrize("method", ["crossfit", pytest.param("majority", marks=pytest.mark.slow)])
@pytest.mark.parametrize("items", [2, 3, 4])
def test_fewer_items_than_folds(items, method):
    labels = (np.arange(items) % 2)[:, None].repeat(2, 1)
    np.savez("few.npz", x_train=np.eye(items, dtype=np.float32), labels=labels)
    run(f"--dataset few.npz --method {method} --epochs 4")
    assert all(math.isfinite(float(row["confidence"])) for row in table("run/labels.csv"))
