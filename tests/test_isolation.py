"""The estimator leaves a calling program as it was, and that program's modes change no result."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import retina
from tests.conftest import blobs, entries
from tests.estimators import quick, random_states


@pytest.mark.parametrize("settings", [{"method": "retina"}, {"method": "crowdlab"}], ids=str)
def test_it_writes_prints_and_draws_nothing(capfd, settings):
    saved = blobs(n=40)
    before = random_states()
    with torch.no_grad():
        model = quick(**settings).fit(saved["x_train"], saved["labels"])
    model.predict(saved["x_test"])
    assert random_states() == before
    assert capfd.readouterr() == ("", "") and os.listdir() == ["blobs.npz"]
    model.set_params(verbose=True).fit(saved["x_train"], saved["labels"])
    assert f"{model.verdict_['blind_agreement']:.1f}%" in entries(capfd.readouterr().out)["verdict"]


def test_threads_and_the_callers_precision_change_nothing():
    saved = blobs()
    streams = sys.stdout, sys.stderr

    def fit_and_predict(_):
        with torch.autocast("cpu"):
            return quick().fit(saved["x_train"], saved["labels"]).predict_proba(saved["x_test"])

    expected = quick().fit(saved["x_train"], saved["labels"]).predict_proba(saved["x_test"])
    with ThreadPoolExecutor(2) as pool:
        assert all(np.array_equal(probs, expected) for probs in pool.map(fit_and_predict, range(4)))
    assert (sys.stdout, sys.stderr) == streams


@pytest.mark.slow
@pytest.mark.parametrize("callers_autocast", [False, True])
def test_the_backbone_learns_in_16_bits(callers_autocast):
    """The class is the product of 2 of 30 features. A head on an untrained backbone gets 74%."""
    x = np.random.default_rng(0).choice([-1.0, 1.0], (2000, 30))
    y = (x[:, :2].prod(1) > 0).astype(int)
    model = retina.RetinaClassifier(method="majority", epochs=8, options={"precision": "bfloat16"})
    with torch.autocast("cpu", enabled=callers_autocast):
        model.fit(x[:1500], np.stack([y[:1500]] * 2, 1))
    assert model.score(x[1500:], y[1500:]) > 0.95
