"""Crossfit's second stage, in which one new network learns the folds' labels."""

import pickle

import numpy as np
import pytest
import torch

import retina
from retina import flags, presets
from retina.items import Dataset, numbered
from retina.paper import data
from tests.conftest import (
    blobs,
    checkpoint,
    metrics,
    photos,
    refusal,
    run,
    same_weights,
    stop_after,
    table,
    trained,
)

TWO_STAGES = "--dataset blobs.npz --epochs 10 --final-epochs 4"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"backbone": "preact18-signed"}, (120, 10, 90, 128)),
        ({"backbone": "resnet18"}, (120, 10, 90, 64)),
        ({"backbone": "preact18", "epochs": 40}, (40, 3, 30, 128)),
        ({"backbone": "preact18", "epochs": 1}, (1, 1, 0, 128)),
        ({"backbone": "preact18", "epochs": 30, "final_epochs": 0}, (30, 10, 0, 128)),
        ({"backbone": "cnn"}, (40, 13, 0, 64)),
        ({"backbone": "preact18", "method": "majority", "final_epochs": 5}, (300, 30, 0, 128)),
    ],
)
def test_a_resnet_has_two_stages_and_a_short_schedule(given, expected):
    y = torch.arange(8) % 2
    items = numbered(torch.zeros(8, 3, 16, 16, dtype=torch.uint8))
    dataset = Dataset(items, items, ["a", "b"], data.to_answers(y[:, None]), ["kim"])
    settings, _ = presets.resolved(flags.from_values({"dataset": "arrays"} | given), dataset)
    found = settings.epochs, settings.warmup, settings.final_epochs, settings.batch_size
    assert found == expected


@pytest.mark.parametrize("stages", ["--final-epochs 6", "--final-epochs 4 --warmup 3"])
def test_the_folds_need_epochs_of_their_own(stages, capsys):
    blobs()
    assert "raise --epochs" in refusal(capsys, f"--dataset blobs.npz --epochs 6 {stages}")


def test_the_last_network_is_the_classifier_and_the_folds_serve_the_audit():
    saved = blobs(n=600, noise=(0.4, 0.4))
    summary = run(TWO_STAGES)
    assert [len(epoch["students"]) for epoch in metrics()] == [3] * 6 + [1] * 4
    net = retina.load("run")
    right = 100 * np.mean(net(saved["x_test"]).argmax(1).numpy() == saved["y_test"])
    assert len(net.nets) == 1 and right == pytest.approx(summary["test_accuracy"], abs=0.01)
    assert right > 95

    *folds, last = checkpoint()["learners"]
    assert torch.equal(net.nets[0].head.weight, last["net"]["head.weight"])
    rates = [one["optimizer"]["param_groups"][0]["lr"] for one in (folds[0], last)]
    assert rates == pytest.approx([0.003 * 0.0856, 2.5 * 0.003 * 0.1635], rel=0.01)  # two cosines


def test_a_run_resumes_and_predicts_in_either_stage():
    blobs(n=600, noise=(0.4, 0.4))
    whole = run(TWO_STAGES, "whole")
    for epochs, networks in [(1, 3), (2, 3), (4, 3), (6, 3), (7, 1), (9, 1)]:
        with stop_after(epochs):
            trained(f"{TWO_STAGES} --resume")
        assert len(retina.load("run").nets) == networks
    assert run("--resume")["verdict"] == whole["verdict"]
    assert same_weights("run", "whole") and table("run/labels.csv") == table("whole/labels.csv")


def test_the_estimator_keeps_only_the_last_network():
    saved = blobs()
    model = retina.RetinaClassifier(epochs=10, options={"final_epochs": 4})
    model = pickle.loads(pickle.dumps(model.fit(saved["x_train"], saved["labels"])))
    assert len(model._classifier.nets) == 1 and model.score(saved["x_test"], saved["y_test"]) > 0.9


@pytest.mark.slow
def test_a_resnet_learns_photos_in_two_stages_with_held_out_items():
    photos()
    resnet = "--backbone resnet18 --image-size 16 --batch-size 8 --lr 0.002"
    summary = run(f"--dataset photos --labels export.csv {resnet} --epochs 24 --holdout 0.2")
    assert checkpoint()["classifier"] == [3] and summary["holdout"]["model_agreement"] > 70
