"""What a run tells a user who has no true labels."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import tensor

from retina.audit import verdict
from retina.paper import data
from tests.conftest import blobs, run


def without_truth(arrays):
    del arrays["y_train"], arrays["x_test"], arrays["y_test"]


@pytest.mark.parametrize("method", [pytest.param("majority", marks=pytest.mark.slow), "crossfit"])
def test_a_sound_run_has_agreements_and_no_warning(method, capsys):
    labels = blobs(noise=(0.2, 0.2, 0.2), edit=without_truth)["labels"]
    run(f"--dataset blobs.npz --method {method} --epochs 10")
    found = json.loads(Path("run/summary.json").read_text())["verdict"]
    assert found["warnings"] == []
    assert found["blind_agreement"] == pytest.approx(80, abs=4)
    assert found["annotator_agreement"] == pytest.approx(65.3, abs=5)
    commonest = 100 * np.bincount(labels.ravel()).max() / labels.size
    assert found["commonest_class"] == pytest.approx(commonest, abs=0.01)
    assert f"match {found['blind_agreement']:.1f}% of the answers" in capsys.readouterr().out
    assert np.asarray(Image.open("run/confusions.png")).std() > 10


@pytest.mark.slow
@pytest.mark.parametrize("method", ["majority", "crossfit"])
def test_answers_that_belong_to_other_items_are_noticed(method, capsys):
    def misplace(arrays):
        arrays["labels"] = arrays["labels"][::-1]
        del arrays["y_train"]  # by which they would be refused

    blobs(noise=(0.1, 0.1), edit=misplace)
    run(f"--dataset blobs.npz --method {method}")
    assert "warning: the inputs say next to nothing" in capsys.readouterr().out


def test_a_lost_class_is_named():
    votes = torch.eye(3)[tensor([0] * 50 + [1] * 10 + [2] * 2)]
    names = ["common", "lost", "too few to tell"]
    assert verdict.warn_of_lost_classes(votes, votes.argmax(1), names) is None
    warning = verdict.warn_of_lost_classes(votes, torch.zeros(62).long(), names)
    assert warning.endswith(": lost")


def test_overruling_counts_only_items_with_several_equal_answers():
    votes = tensor([[2.0, 0]] * 30 + [[1, 0]] * 30 + [[2, 1]] * 30)
    corrected = tensor([0] * 30 + [1] * 60)
    assert verdict.warn_of_overruling(votes, corrected) is None
    corrected[:6] = 1
    assert "overrule 6 of the 30" in verdict.warn_of_overruling(votes, corrected)


@pytest.mark.parametrize(("rare", "found", "warns"), [(20, 6, 1), (20, 20, 0), (150, 50, 0)])
def test_the_warning_is_for_a_class_that_is_both_rare_and_missed(rare, found, warns):
    y = (torch.arange(400) < rare).long()
    blind = (torch.arange(400) < found).long()
    warnings = verdict.judge(data.to_answers(y[:, None]), ["a", "b"], y, blind, y)["warnings"]
    assert ["rare" in text and ": b;" in text for text in warnings] == [True] * warns


@pytest.mark.slow
def test_test_labels_give_each_recall_and_their_mean():
    y = blobs(classes=2, shares=[0.8, 0.2], noise=(0.45,))["y_test"]
    summary = run("--dataset blobs.npz --method majority --epochs 2")
    recall = np.array([summary["recall"]["0"], summary["recall"]["1"]])
    assert recall[0] != recall[1]
    assert summary["balanced_accuracy"] == pytest.approx(recall.mean(), abs=0.01)
    assert summary["test_accuracy"] == pytest.approx(recall[y].mean(), abs=0.01)


@pytest.mark.slow
def test_a_classifier_that_learnt_nothing_is_not_vouched_for(capsys):
    blobs(n=120, noise=(0.2, 0.2))
    run("--dataset blobs.npz --base anne --epochs 2 --lr 1e-7")
    assert "warning: the trained classifier matches only" in capsys.readouterr().out


def test_a_guessers_answers_do_not_count():
    blobs(noise=(0.1, 0.1, 0.1), edit=lambda arrays: arrays["labels"][:, 2].fill(0))
    found = run("--dataset blobs.npz --method crossfit --epochs 10")["verdict"]
    assert found["blind_agreement"] > 85 and found["commonest_class"] < 35


@pytest.mark.parametrize(("found", "warns"), [(0, True), (2, True), (30, False)])
def test_a_classifier_that_is_no_better_than_the_commonest_class_is_named(found, warns):
    """The other classes are too small to be called lost, and the blind networks find a signal."""
    answers = torch.zeros(300, 3).long()
    answers[:40, :2] = torch.arange(40)[:, None] % 10 + 1  # four items for each rare class
    voted = answers[:, 0]
    predicted = voted.where(torch.arange(300) < found, 0)
    names = ["usual", *"abcdefghij"]
    judged = verdict.judge(data.to_answers(answers), names, predicted, voted, voted)
    assert any("usual" in warning for warning in judged["warnings"]) == warns
