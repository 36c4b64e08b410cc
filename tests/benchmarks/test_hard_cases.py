"""Ordinary crowds that mislead a method: uneven classes, and annotators who only guess."""

import functools
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import retina
from benchmarks import hard_cases
from benchmarks.hard_cases import CASES
from benchmarks.tables import method_flags
from retina import inference
from retina.encoders.cache import Cache
from retina.runs import figures
from tests.conftest import checkpoint, trained

RARE = ["rare", "rare, no errors"]
DRAWS = (1, 2, 3)
MOST_BELOW_THE_VOTE = 1.5


@pytest.fixture(autouse=True)
def without_pictures(monkeypatch):
    for name in ("curves", "confusions"):
        monkeypatch.setattr(figures, name, lambda *_: None)


# ---- With no flags


class Fit(NamedTuple):
    labels: pd.DataFrame  # in the items' order
    accuracy: float  # on the test items, in per cent, as are the next two
    balanced: float
    confidence: float


@functools.cache
def fit(name, seed, method=None):
    drawn = hard_cases.draw(CASES[name], seed)
    model = retina.RetinaClassifier(method=method, random_state=seed)
    probs = model.fit(drawn["x_train"], drawn["labels"]).predict_proba(drawn["x_test"])
    predicted = model.classes_[probs.argmax(1)]
    accuracy = np.mean(predicted == drawn["y_test"])
    balanced = balanced_accuracy_score(drawn["y_test"], predicted)
    confidence = probs.max(1).mean()
    return Fit(model.labels_.sort_index(), 100 * accuracy, 100 * balanced, 100 * confidence)


def winners(answers):
    """(N, C): the classes that have most of an item's answers."""
    votes = (answers[:, :, None] == np.arange(answers.max() + 1)).sum(1)
    return votes == votes.max(1, keepdims=True)


def lead_over_the_vote(labels, drawn):
    """In points. A tie scores what breaking it at random would."""
    wins, y = winners(drawn["labels"]), drawn["y_train"]
    return 100 * np.mean((labels == y) - wins[np.arange(len(y)), y] / wins.sum(1))


def lost_classes(labels, drawn):
    """Those that keep fewer than half of the items that the vote rightly gives them."""
    wins, y = winners(drawn["labels"]), drawn["y_train"]
    is_found = wins[np.arange(len(y)), y] & (wins.sum(1) == 1)
    return [c for c in np.unique(y[is_found]) if np.mean(labels[is_found & (y == c)] == c) < 0.5]


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_labels_keep_up_with_the_vote_and_lose_no_class(name):
    drawn = hard_cases.draw(CASES[name], seed=1)
    labels = fit(name, 1).labels["label"].to_numpy()
    assert lead_over_the_vote(labels, drawn) >= -MOST_BELOW_THE_VOTE
    assert lost_classes(labels, drawn) == []


@pytest.mark.parametrize("name", CASES)
def test_so_do_those_from_the_answers_alone(name):
    for seed in DRAWS:
        drawn = hard_cases.draw(CASES[name], seed)
        labels = retina.audit_labels(drawn["labels"]).labels["label"].sort_index().to_numpy()
        assert round(lead_over_the_vote(labels, drawn), 6) >= -MOST_BELOW_THE_VOTE
        assert lost_classes(labels, drawn) == []


def mildly_uneven(seed):
    """Four classes, and mistakes that pile up on the smallest, so that the answers look even."""
    drawn = hard_cases.draw(hard_cases.Case([32, 28, 22, 18], [0, 0, 0], distance=0), seed)
    y, shape = drawn["y_train"][:, None], drawn["labels"].shape
    rng = np.random.default_rng(seed + 50)
    is_lopsided = rng.random(shape) < 0.7
    wrong = np.where(is_lopsided, np.where(y == 3, 2, 3), (y + rng.integers(1, 4, shape)) % 4)
    return drawn | {"labels": np.where(rng.random(shape) < 0.25, wrong, y)}


@pytest.mark.parametrize("prior", ["answers", None])
def test_mildly_uneven_classes_keep_up_with_the_vote(prior):
    for seed in DRAWS:
        drawn = mildly_uneven(seed)
        labels = retina.audit_labels(drawn["labels"], class_prior=prior).labels.sort_index()
        assert lead_over_the_vote(labels["label"].to_numpy(), drawn) >= -MOST_BELOW_THE_VOTE


@pytest.mark.slow
@pytest.mark.parametrize("name", RARE)
def test_a_rare_class_is_found_as_well_as_by_majority(name):
    def mean(method):
        fits = [fit(name, seed, method) for seed in DRAWS]
        return np.mean([(one.balanced, one.accuracy) for one in fits], 0)

    balanced, accuracy = mean(None)
    majoritys_balanced, majoritys_accuracy = mean("majority")
    assert balanced > max(majoritys_balanced - 3, 60)  # a constant model has 50
    assert accuracy > majoritys_accuracy - 1


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_classifier_is_not_timid(name):
    """Lone answers leave more noise in the targets, as the trust in training is at most 1."""
    most = 6 if name == "one annotator" else 5
    assert fit(name, 1).accuracy - fit(name, 1).confidence < most


@pytest.mark.slow
@pytest.mark.parametrize("name", ["five bands", "middle class"])
@pytest.mark.parametrize("seed", [1, 2])
def test_bands_are_drawn_about_as_well_as_by_logistic_regression_on_the_vote(name, seed):
    drawn = hard_cases.draw(CASES[name], seed)
    wins = winners(drawn["labels"])
    vote = (wins * np.random.default_rng(0).random(wins.shape)).argmax(1)
    rival = make_pipeline(StandardScaler(), LogisticRegression()).fit(drawn["x_train"], vote)
    assert fit(name, seed).accuracy > 100 * rival.score(drawn["x_test"], drawn["y_test"]) - 5 > 60


@pytest.mark.slow
def test_near_copies_do_not_vouch_for_each_other():
    """Their inputs are useless, and a third of their answers are wrong."""
    assert fit("near copies", 1).labels["confidence"].mean() < 0.85


def test_near_copies_share_a_fold():
    case = CASES["near copies"]
    hard_cases.write_case(Path("case.npz"), case, seed=1)
    trained("--dataset case.npz --epochs 1")
    for learner in checkpoint()["learners"]:
        is_blind = learner["objective"]["is_blind"].view(case.items, case.copies)
        assert torch.equal(is_blind.any(1), is_blind.all(1)) and is_blind.any()


# ---- The other methods

# One short run on one small draw is less steady than the benchmark's mean of three.
SHORT = ["--epochs=20"]
ITEMS = 400
ALLOWANCE = 3
BASES = ["dividemix", "promix", "anne"]
FOR_EVERY_METHOD = [*RARE, "rare, useless inputs", "long tail", "uneven", "constant", "flipper"]
FOR_EVERY_METHOD += ["one expert", "one annotator"]


def finds_the_rare_class(folder, test):
    """The AUROC of a run's probabilities. A constant predictor gets 95% right here, but 0.5."""
    saved = checkpoint(folder)
    nets = inference.networks(saved)
    how = saved["preprocessing"]
    probs = inference.probabilities(nets, how, test, torch.device("cpu"), Cache(), verbose=False)
    return roc_auc_score(test.y, probs[:, 1])


@pytest.mark.slow
@pytest.mark.parametrize("name", FOR_EVERY_METHOD)
def test_no_method_falls_behind_the_vote(name):
    """On features, every method but crossfit has the same audit, so the bases are only trained."""
    path = Path("case.npz")
    dataset = hard_cases.write_case(path, CASES[name]._replace(items=ITEMS), seed=0)
    vote, ours = [hard_cases.score(path, method, 0, SHORT) for method in ("majority", "crossfit")]
    assert min(vote.labels, ours.labels) > hard_cases.vote_right(dataset) - 1

    accuracies = [ours.accuracy]
    for base in BASES:
        command = " ".join([f"--dataset={path}", *method_flags(base), "--seed=0", *SHORT])
        accuracies.append(trained(command, hard_cases.run_folder(path, base))["test_accuracy"])
    for accuracy in accuracies:
        assert accuracy > vote.accuracy - ALLOWANCE
        assert name not in ("constant", "flipper") or accuracy > 85
    if name in RARE:
        for method in hard_cases.METHODS:
            assert finds_the_rare_class(hard_cases.run_folder(path, method), dataset.test) > 0.75
    if name == "constant":
        assert hard_cases.score(path, "dividemix", 0, SHORT).labels == vote.labels


def test_the_table_has_a_column_for_each_method_that_is_named(capsys, monkeypatch):
    monkeypatch.setattr(hard_cases, "CASES", {"tiny": CASES["uneven"]._replace(items=30)})
    monkeypatch.setattr(
        hard_cases, "method_flags", lambda name: [*method_flags(name), "--epochs=1"]
    )
    monkeypatch.setattr(sys, "argv", ["hard_cases.py", "--seeds=1", "--methods", "crossfit"])
    hard_cases.main()
    header, _, row, *_ = capsys.readouterr().out.splitlines()
    assert header == "| Case | The vote's labels | crossfit |" and row.count(" / ") == 2

    monkeypatch.setattr(sys, "argv", ["hard_cases.py", "--methods", "majority", "unheard-of"])
    with pytest.raises(SystemExit):
        hard_cases.main()
    assert not list(Path("results").glob("*/*majority"))
