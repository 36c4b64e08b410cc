"""A spot check's intervals and confidences mean what they say."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from retina.audit import spot_check
from retina.audit.calibration import recalibrated
from retina.audit.posterior import Audit
from retina.items import Dataset, numbered
from retina.paper import data


def audited(items, accuracy):
    """One annotator, whose answers an audit has taken over. `accuracy` is each item's chance."""
    truth = torch.zeros(items, dtype=torch.long)
    labels = (torch.rand(items) > accuracy).long()
    train = numbered(torch.zeros(items, 1), truth)
    dataset = Dataset(train, train, ["a", "b"], data.to_answers(labels[:, None]), ["only"])
    return dataset, labels


def check(dataset, posterior, count):
    checked = torch.where(torch.randperm(len(posterior)) < count, 0, -1)
    found = Audit(posterior, posterior.amax(1), torch.ones(1), shared=0)
    rows = (checked >= 0).nonzero()[:, 0]
    return spot_check.apply(dataset, checked, rows, found, posterior, posterior)


@pytest.mark.parametrize(("items", "count", "accuracy"), [(130, 100, 0.7), (2000, 20, 0.9)])
def test_the_interval_covers_the_truth_about_95_times_in_100(items, count, accuracy, monkeypatch):
    monkeypatch.setattr(spot_check, "fit_calibration", lambda *_: {"power": 1, "flat": 0})
    dataset, labels = audited(items, accuracy)
    right = 100 * float((labels == 0).double().mean())
    estimates = [check(dataset, torch.eye(2)[labels], count).figures for _ in range(400)]
    for name in ("labels_right", "vote_right"):
        covers = [one[name]["low"] <= right <= one[name]["high"] for one in estimates]
        assert 0.92 < np.mean(covers) < 0.985


def calibration_error(confidence, is_right, bins=10):
    """The gap in points between confidence and accuracy, averaged over the items' bins."""
    gaps = (confidence * bins).long().clamp_max(bins - 1).bincount(confidence - is_right.float())
    return 100 * float(gaps.abs().sum()) / len(confidence)


def test_the_kept_labels_are_as_accurate_as_promised():
    chance = 1 - torch.rand(5000) ** 2 / 2
    dataset, labels = audited(5000, chance)
    honest = torch.stack([chance, 1 - chance], 1)
    too_sure = (3 * honest.where(labels[:, None] == 0, honest.flip(1)).log()).softmax(1)
    outcome = check(dataset, too_sure, 1000)
    confidence = outcome.audit.posterior.amax(1)
    is_open = confidence < 1
    assert calibration_error(too_sure.amax(1), labels == 0) > 7
    assert calibration_error(confidence[is_open], labels[is_open] == 0) < 3
    for keep in outcome.figures["keep"]:
        kept = labels[is_open & (confidence >= keep["confidence"])]
        assert 100 * (kept == 0).double().mean() == pytest.approx(keep["accuracy"], abs=2.5)


def test_a_tied_vote_is_right_by_half():
    dataset, _ = audited(40, 1)
    dataset.answers = data.to_answers(torch.tensor([[0, 1]] * 30 + [[-1, -1]] * 10))
    figures = check(dataset, torch.eye(2)[[0] * 40], 40).figures
    vote = figures["vote_right"]
    assert (vote["percent"], vote["checked"], vote["labels"]) == (50, 30, 100)


@given(st.floats(1 / 8, 4), st.floats(0, 0.95), st.integers(2, 30), st.integers(0, 99))
def test_recalibration_keeps_every_first_choice(power, flat, classes, seed):
    torch.manual_seed(seed)
    probs = (30 * torch.rand(20, 1) * torch.randn(20, classes)).softmax(1)
    after = recalibrated(probs, {"power": power, "flat": flat})
    assert torch.equal(after.argmax(1), probs.argmax(1))
    assert torch.allclose(after.sum(1), torch.ones(20))
