"""What the audit makes of each item and each annotator."""

import numpy as np
import pytest
import torch

from retina.audit.posterior import audit_any
from retina.methods import crossfit
from retina.paper import data
from tests.conftest import blobs, entries, run, table


def test_a_label_against_unanimous_answers_is_never_among_the_safest():
    y = torch.arange(300) % 3
    labels = y[:, None].repeat(1, 2)
    labels[100:160, 0] = (y[100:160] + 1) % 3  # so that neither is held to be infallible
    labels[160:220, 1] = (y[160:220] + 1) % 3
    labels[0] = 1
    blind = (20 * torch.eye(3)[y]).softmax(1)
    answers = data.to_answers(labels)
    assert crossfit.weigh(blind, answers)[0, 0] > 0.99
    confidence, label = audit_any(blind, answers).posterior.max(1)
    assert label.tolist() == y.tolist() and confidence[0] <= 0.75 < confidence[1:].min()


def test_wilsons_interval_has_its_textbook_value():
    low, high = crossfit.interval(torch.tensor(0.8), torch.tensor(10))
    assert (float(low), float(high)) == pytest.approx((0.4902, 0.9433), abs=1e-4)


def test_nobody_is_dismissed_on_a_few_answers(capsys):
    def add_an_unlucky_one(arrays):
        arrays["labels"][:, 3] = -1
        arrays["labels"][:5, 3] = (arrays["y_train"][:5] + 1) % 4

    saved = blobs(noise=(0.1, 0.1, 0.6, 0), edit=add_an_unlucky_one)
    right = np.mean(saved["labels"][:, 2] == saved["y_train"])
    run("--dataset blobs.npz --epochs 6 --method crossfit")
    bad, unlucky, *_ = table("run/annotators.csv")
    assert (bad["annotator"], unlucky["annotator"]) == ("a3", "a4")
    assert float(unlucky["accuracy"]) < float(bad["accuracy"])  # but on far less evidence
    assert float(bad["accuracy_low"]) < right < float(bad["accuracy_high"]) < 0.55
    assert float(unlucky["accuracy_high"]) > 0.4  # of five wrong answers
    audit = entries(capsys.readouterr().out)["audit"]
    assert "a3" in audit and "a4" not in audit


def test_an_expert_stands_out_among_four_poor_annotators():
    y = torch.randint(5, (600,))
    is_wrong = torch.rand(600, 5) < torch.tensor([0.03, 0.7, 0.7, 0.7, 0.7])
    labels = (y[:, None] + is_wrong * torch.randint(1, 5, (600, 5))) % 5
    blind = (2.5 * (2.5 * torch.eye(5)[y] + torch.randn(600, 5))).softmax(1)
    accuracy = audit_any(blind, data.to_answers(labels)).accuracy
    assert accuracy.tolist() == pytest.approx((~is_wrong).float().mean(0).tolist(), abs=0.04)
