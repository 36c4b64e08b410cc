"""RETINA as a method: who teaches whom, and each base learner on awkward data."""

import math
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from retina.paper import selection
from tests.conftest import blobs, checkpoint, metrics, run, trained
from tests.methods.building import built
from tests.runs.reading import run_probabilities

each_base = pytest.mark.parametrize("base", ["dividemix", "promix", "anne"])


@pytest.mark.slow
def test_the_demonstration_reaches_92_per_cent_as_published():
    summary = run("")
    assert summary["rules"] == "as published"
    assert summary["test_accuracy"] >= 92  # seeds 0 to 4 give 93.1 to 96.0


@pytest.mark.slow
def test_the_demonstration_reaches_94_per_cent_by_our_rules():
    assert trained("--no-published")["test_accuracy"] >= 94


@pytest.mark.parametrize("sampler", ["random", "biased", "self"])
def test_each_network_is_the_student_once_per_epoch(sampler):
    blobs()
    trained(f"--dataset blobs.npz --base dividemix --selection {sampler} --epochs 6 --warmup 1")
    for epoch in metrics()[1:]:
        assert sorted(s["student"] for s in epoch["students"]) == [0, 1, 2]
        assert all((s["teacher"] == s["student"]) == (sampler == "self") for s in epoch["students"])


@each_base
def test_the_split_is_made_from_the_teachers_scores_and_the_students_labels(base, monkeypatch):
    name = "gmm_split" if base == "dividemix" else f"{base}_split"
    spy = mock.Mock(wraps=getattr(selection, name))
    monkeypatch.setattr(selection, name, spy)
    labels = torch.tensor(blobs()["labels"])
    learners, loop = built(f"--base {base} --warmup 0")
    before = [one.scores().probs for one in learners]
    first, *_ = next(loop(range(1)))
    *_, probs, given_labels = spy.call_args_list[0].args
    assert probs is before[first.teacher]
    assert torch.equal(given_labels, labels[:, first.student])


def test_the_reported_head_is_trained_by_warm_up(capsys):
    assert trained("--base promix --noise idn30,idn50 --epochs 3 --warmup 3")["test_accuracy"] > 60
    assert "(requested 30%, 50%)" in capsys.readouterr().out


@each_base
def test_a_perfect_annotator_with_two_classes(base):
    blobs(classes=2, noise=(0, 0))
    assert trained(f"--dataset blobs.npz --base {base} --epochs 10")["test_accuracy"] > 97


each_useless = pytest.mark.parametrize(
    "answers",
    [np.zeros(240, int), np.random.default_rng(1).integers(0, 4, 240)],
    ids=["same", "random"],
)


def blobs_whose_second_annotator_gives(answers):
    blobs(noise=(0.2, 0.2, 0.2), edit=lambda arrays: np.copyto(arrays["labels"][:, 1], answers))


@each_base
@each_useless
def test_the_others_learn_beside_a_useless_annotator(base, answers):
    blobs_whose_second_annotator_gives(answers)
    assert trained(f"--dataset blobs.npz --base {base} --epochs 15")["test_accuracy"] > 90


@pytest.mark.slow
@each_useless
def test_a_useless_annotator_is_ranked_last(answers):
    """On features the audit has its own networks, so one base learner stands for all."""
    blobs_whose_second_annotator_gives(answers)
    run("--dataset blobs.npz --base anne --epochs 2")
    assert Path("run/annotators.csv").read_text().splitlines()[1].startswith("a2,")


@pytest.mark.slow
@each_base
def test_a_rare_class_is_still_predicted(base):
    y = blobs(n=400, classes=2, noise=(0.2, 0.2, 0.2), shares=[0.9, 0.1])["y_test"]
    trained(f"--dataset blobs.npz --base {base} --epochs 20")
    predicted = run_probabilities("blobs.npz").argmax(1)
    assert (predicted[y == 1] == 1).mean() > 0.8 and (predicted[y == 0] == 0).mean() > 0.9


def with_gaps_an_unused_class_and_a_constant_feature(arrays):
    count = np.resize([0, 1, 2, 7], 120)  # which leaves the eighth annotator idle
    arrays["labels"][np.arange(8) >= count[:, None]] = -1
    arrays["classes"] = np.array([*"abcd", "unused"])
    arrays["x_train"][:, 0] = 0.1


@each_base
def test_gaps_an_unused_class_and_a_constant_feature(base, capsys):
    blobs(n=120, noise=[0.1] * 8, edit=with_gaps_an_unused_class_and_a_constant_feature)
    last_epoch = trained(f"--dataset blobs.npz --base {base} --epochs 20")
    assert last_epoch["test_accuracy"] > 85 and checkpoint()["classes"][-1] == "unused"
    output = capsys.readouterr().out
    assert "without answers: a8" in output and "30 items have no answer" in output


@pytest.mark.slow
def test_the_summary_counts_no_gap_and_no_idle_annotator():
    blobs(n=120, noise=[0.1] * 8, edit=with_gaps_an_unused_class_and_a_constant_feature)
    summary = run("--dataset blobs.npz --base anne --epochs 2")
    assert (summary["items"], summary["answers"], summary["annotators"]) == (120, 300, 7)


@each_base
@pytest.mark.parametrize(
    ("n", "noise"), [(6, (0, 0)), (60, (0.1,)), (60, (0, 1))], ids=["few", "alone", "disagree"]
)
def test_few_items_one_annotator_or_two_who_always_disagree(base, n, noise):
    blobs(n=n, classes=2, noise=noise)
    trained(f"--dataset blobs.npz --base {base} --epochs 4 --no-counts")  # or they look one-hot
    assert all(math.isfinite(v) for s in metrics()[-1]["students"] for v in s["loss"].values())
    assert metrics()[-1]["students"][0]["kept"] > 0
