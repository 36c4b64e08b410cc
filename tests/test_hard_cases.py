"""Ordinary crowds that mislead a method: uneven classes, and annotators who only guess."""

import json
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import data
import predict
import selection
from benchmarks import hard_cases
from tests.conftest import blobs, checkpoint, run, stop_after, table

# One short run on one small draw is less steady than the benchmark's mean of three.
SHORT = ["--epochs=20"]
ITEMS = 400
ALLOWANCE = 3


def finds_the_rare_class(folder, test):
    """The AUROC of a run's probabilities. A constant predictor gets 95% right here, but 0.5."""
    probs = predict.probabilities(checkpoint(folder), test, torch.device("cpu"))
    return roc_auc_score(test.y, probs[:, 1])


@pytest.mark.slow
@pytest.mark.parametrize("name", hard_cases.CASES)
def test_no_method_falls_behind_the_vote(name):
    path = Path("case.npz")
    dataset = hard_cases.write_case(path, hard_cases.CASES[name]._replace(items=ITEMS), seed=0)
    vote, *others = [hard_cases.score(path, method, 0, SHORT) for method in hard_cases.METHODS]
    for score in others:
        assert score.accuracy > vote.accuracy - ALLOWANCE
        assert score.labels > hard_cases.vote_right(dataset) - 1
        assert name not in ("constant", "flipper") or score.accuracy > 85
    if name in ("rare", "rare, no errors"):
        for method in hard_cases.METHODS:
            assert finds_the_rare_class(hard_cases.run_folder(path, method), dataset.test) > 0.75


def labels_of(errors, sizes=(1, 1, 1), items=600):
    y = torch.multinomial(torch.tensor(sizes).float(), items, replacement=True)[:, None]
    is_wrong = torch.rand(items, len(errors)) < torch.tensor(errors)
    return (y + is_wrong * torch.randint(1, len(sizes), is_wrong.shape)) % len(sizes)


@pytest.mark.parametrize(
    "sizes", [(68, 32), (60, 40), (50, 30, 20), (2, 2, 1, 1, 1), (*[20] * 9, 1)]
)
@pytest.mark.parametrize("noise", [0.05, 0.2, 0.35])
def test_uneven_classes_are_not_taken_as_even(sizes, noise):
    answers = data.to_answers(labels_of([noise] * 3, sizes, items=1000))
    assert not selection.looks_balanced(answers, len(sizes), noise)


def test_even_classes_are_recognised_behind_a_favourite_wrong_answer():
    labels = labels_of([0.1] * 3, [1] * 6, items=1000)
    labels[torch.rand(labels.shape) < 0.12] = 0
    answers = data.to_answers(labels)
    assert selection.class_shares(answers, 6)[0] > 0.24
    assert selection.looks_balanced(answers, 6, 0.2)


def test_a_rare_class_is_rarer_among_the_right_answers():
    shares = selection.shares_without_errors(torch.tensor([0.86, 0.14]), accuracy=0.9)
    assert shares.tolist() == pytest.approx([0.95, 0.05])


@pytest.mark.parametrize(
    ("errors", "classes", "expected"),
    [
        ([0.2, 0.2, 0.95], 2, [2]),
        ([0.5, 0.1, 0.1], 2, [0]),
        ([0.1, 0.9, 0.1, 0.9, 0.1], 2, [1, 3]),
        ([0.1, 0.9], 2, []),  # nobody can tell who is wrong
        ([0.1, 0.1, 0.9, 0.9], 2, []),
        ([0.1, 0.1, 0.35], 2, []),
        ([0.03, 0.7, 0.7, 0.7, 0.7], 5, []),
        ([0.7, 0.7, 0.7], 10, []),
    ],
)
def test_who_counts_as_a_guesser(errors, classes, expected):
    assert selection.find_guessers(labels_of(errors, [1] * classes), classes) == expected


@given(st.integers(1, 30), st.integers(2, 8), st.integers(2, 4), st.integers(0, 999))
def test_someone_is_always_kept(items, annotators, classes, seed):
    torch.manual_seed(seed)
    labels = torch.randint(-1, classes, (items, annotators))
    assert len(selection.find_guessers(labels, classes)) < annotators


def always_first_class(arrays):
    arrays["labels"][:, 1] = 0


@pytest.mark.audits
@pytest.mark.parametrize(
    ("flags", "networks"), [("", 2), ("--guessers keep", 3), ("--published", 3)]
)
def test_a_guesser_gets_no_network_but_is_audited(flags, networks, capsys):
    blobs(noise=(0.1, 0.1, 0.1), edit=always_first_class)
    run(f"--dataset blobs.npz --epochs 3 {flags}")
    assert len(checkpoint()["learners"]) == networks
    assert ("no network learns from a2" in capsys.readouterr().out) == (networks == 2)
    assert table("run/annotators.csv")[0]["annotator"] == "a2"


def test_a_run_that_lacks_the_setting_keeps_its_networks():
    blobs(noise=(0.1, 0.1, 0.1), edit=always_first_class)
    with stop_after(2):
        run("--dataset blobs.npz --epochs 4 --guessers keep")
    config = json.loads(Path("run/config.json").read_text())
    del config["guessers"], config["left_out"]
    Path("run/config.json").write_text(json.dumps(config))
    run("--resume")
    assert len(checkpoint()["learners"]) == 3


def test_of_two_annotators_only_a_constant_one_can_be_blamed(capsys):
    blobs(classes=2, noise=(0.1, 0.9))
    run("--dataset blobs.npz --epochs 1")
    assert "one cannot tell who is wrong" in capsys.readouterr().out
    blobs(classes=2, noise=(0.1, 0.1), edit=always_first_class)
    assert run("--dataset blobs.npz --epochs 10", "constant")["test_accuracy"] > 95
