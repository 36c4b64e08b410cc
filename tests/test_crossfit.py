"""Tests of our own method, and of the audit that is built on it."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor

import audit
import crossfit
import data
import engine
import flags
import folds
import train
from tests.conftest import SMALL, blobs, photos, run, stop_after, table


def crowd(items, classes, errors, signal=2.0):
    """The truth, synthetic answers, and calibrated blind probabilities."""
    y = torch.randint(classes, (items,))
    is_wrong = torch.rand(items, len(errors)) < tensor(errors)
    labels = (y[:, None] + is_wrong * torch.randint(1, classes, is_wrong.shape)) % classes
    seen = signal * torch.eye(classes)[y] + torch.randn(items, classes)
    return y, data.to_answers(labels), (signal * seen).softmax(1)


def test_only_agreement_teaches_in_warm_up():
    labels = tensor([[0, 0, 0], [0, 0, 1], [0, 1, 2], [2, -1, -1], [-1, -1, -1]])
    targets = crossfit.agreement_targets(data.to_answers(labels), 5, 3)
    expected = tensor([[1, 0, 0], [1 / 3, 0, 0], [0, 0, 0], [0, 0, 1 / 2], [0, 0, 0]])
    assert torch.allclose(targets, expected * 5 / expected.sum())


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
        matrix = 0.5 * 3 * (accuracy[who] * torch.eye(3) + (1 - accuracy[who]) * mistakes)
        for other_item, other, other_label in answers:
            if other == who and other_item != item:
                matrix[:, other_label] += posterior[other_item]
        expected[item] += (matrix[:, label] / matrix.sum(1)).log()
    assert torch.allclose(crossfit.log_likelihood(posterior, answers, 0.5), expected, atol=1e-5)


@given(st.integers(2, 40), st.integers(2, 5), st.integers(1, 4), st.booleans(), st.integers(0, 99))
def test_a_posterior_is_a_distribution_and_follows_a_renaming(items, classes, people, even, seed):
    torch.manual_seed(seed)
    _, answers, blind = crowd(items, classes, [0.3] * people)
    answers = answers[answers[:, 0] > 0]  # the first item has none
    posterior = crossfit.weigh(blind, answers, even=even, trust=1.0)
    assert torch.allclose(posterior.sum(1), torch.ones(items)) and (posterior >= 0).all()

    renamed = answers.clone()
    renamed[:, 2] = (answers[:, 2] + 1) % classes
    again = crossfit.weigh(blind.roll(1, 1), renamed, even=even, trust=1.0)
    assert torch.allclose(again, posterior.roll(1, 1), atol=1e-4)


def test_confident_nonsense_gets_no_trust():
    y, answers, _ = crowd(1000, 4, [0.2] * 3)
    nonsense = (8 * torch.randn(1000, 4)).softmax(1)
    right = [crossfit.weigh(nonsense, answers, trust=t).argmax(1) == y for t in (None, 1.0)]
    assert right[0].float().mean() > 0.9 and right[1].float().mean() < 0.7


@pytest.mark.parametrize("errors", [[0.25], [0.3, 0.3, 0.3], [0.1, 0.6, 0.9]])
def test_the_audit_is_not_overconfident_and_finds_each_accuracy(errors):
    y, answers, blind = crowd(3000, 4, errors, signal=1.5)
    result = audit.audit_blind(blind, answers)
    confidence, label = result.posterior.max(1)
    assert -0.07 < confidence.mean() - (label == y).float().mean() < 0.02
    assert (1 - result.accuracy).tolist() == pytest.approx(errors, abs=0.05)


def test_no_network_learns_the_items_that_it_judges(monkeypatch):
    blobs(n=30)
    args = flags.parse(["--dataset=blobs.npz", "--method=crossfit", "--warmup=1", "--epochs=3"])
    _, _, dataset = train.load_and_resolve(args)
    inputs = engine.Inputs(dataset.train.x, tensor(0.0), tensor(1.0), torch.device("cpu"))
    learnt = []
    strong = inputs.strong
    monkeypatch.setattr(inputs, "strong", lambda rows: learnt.append(rows) or strong(rows))
    learners, loop = train.build(args, dataset, inputs)
    list(loop(range(3)))

    blind = folds.blind_probabilities(learners, dataset.answers)
    assert torch.equal(blind, folds.predict_blind(learners, folds.deal(30, args.seed)))
    for k, learner in enumerate(learners):
        judged = torch.isclose(learner.scores().probs, blind, atol=1e-6).all(1).nonzero()[:, 0]
        seen = torch.cat([torch.cat(rows) for rows in learnt[k::3]]).unique()
        assert len(judged) == 10 and sorted([*judged, *seen]) == list(range(30))


@pytest.mark.audits
def test_crossfit_learns_from_pixels_and_audits_held_out_items():
    photos()
    run(f"--dataset photos --labels export.csv {SMALL} --method crossfit --holdout 0.2 --epochs 12")
    labels = {row["item"]: row["label"] for row in table("run/labels.csv")}
    assert labels == {f"{i}.png": ["red", "green", "blue"][i % 3] for i in range(36)}


@pytest.mark.audits
@pytest.mark.parametrize("method", ["crossfit", "majority"])
@pytest.mark.parametrize("items", [2, 3, 4])
def test_fewer_items_than_folds(items, method):
    labels = (np.arange(items) % 2)[:, None].repeat(2, 1)
    np.savez("few.npz", x_train=np.eye(items, dtype=np.float32), labels=labels)
    run(f"--dataset few.npz --method {method} --epochs 4")
    assert all(math.isfinite(float(row["confidence"])) for row in table("run/labels.csv"))


@pytest.mark.slow
@pytest.mark.audits
def test_a_memorising_classifier_does_not_make_the_audit_sure():
    """One annotator, a third of whose answers are wrong. `majority` learns them by heart."""
    y = blobs(n=300, noise=(0.35,))["y_train"]
    run("--dataset blobs.npz --method majority --epochs 60")
    rows = table("run/labels.csv")
    right = np.mean([int(row["label"]) == y[int(row["item"])] for row in rows])
    confidence = np.mean([float(row["confidence"]) for row in rows])
    assert right > 0.9 and confidence < right + 0.02


@pytest.mark.slow
@pytest.mark.audits
def test_published_does_not_even_out_the_corrected_labels():
    y = blobs(n=300, classes=2, noise=(0.2, 0.2, 0.2), shares=[0.9, 0.1])["y_train"]
    run("--dataset blobs.npz --published --epochs 2")
    share = np.mean([row["label"] == "1" for row in table("run/labels.csv")])
    assert share == pytest.approx(y.mean(), abs=0.03)


def test_a_few_answered_items_among_many_set_the_trust(monkeypatch):
    monkeypatch.setattr(crossfit, "TRUST_SAMPLE", 100)
    y, answers, blind = crowd(1000, 3, [0.2, 0.2])
    sparse = answers[answers[:, 0] % 10 == 1]  # a stride over all items would miss every one
    assert (crossfit.weigh(blind, sparse).argmax(1) == y).float().mean() > 0.85


@pytest.mark.slow
@pytest.mark.audits
def test_an_inherited_uniform_prior_does_not_even_out_the_corrected_labels():
    y = blobs(n=300, classes=2, noise=(0.2, 0.2, 0.2), shares=[0.7, 0.3])["y_train"]
    with stop_after(1):
        run("--dataset blobs.npz --class-prior uniform --epochs 2")
    config = json.loads(Path("run/config.json").read_text())
    del config["guessers"], config["left_out"]  # as the first release wrote it
    Path("run/config.json").write_text(json.dumps(config))
    run("--resume")
    share = np.mean([row["label"] == "1" for row in table("run/labels.csv")])
    assert share == pytest.approx(y.mean(), abs=0.02)
