"""The command that predicts treats new items as the run treated its own."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import retina
from retina import inference, predict
from retina.encoders.cache import Cache
from retina.items import numbered
from retina.runs.checkpoint import load_checkpoint
from tests.conftest import SMALL, blobs, checkpoint, photos, refusal, run, table, trained

QUICK = "--dataset blobs.npz --method majority --epochs 1"


@pytest.mark.slow
def test_predictions_reproduce_the_reported_accuracy(capsys):
    y = blobs(noise=(0.7, 0.7), edit=lambda saved: saved.pop("y_train"))["y_test"]  # near chance
    accuracy = run("--dataset blobs.npz --epochs 2")["test_accuracy"]
    predict.main(["run", "blobs.npz", "--out", "a.csv"])
    is_right = [int(row["label"]) for row in table("a.csv")] == y
    assert 30 < accuracy < 99 and accuracy == round(100 * np.mean(is_right), 2)

    photos(place="photos/{split}/{name}/{i}.png")
    summary = run(f"--dataset photos --labels export.csv --epochs 2 {SMALL}", "pixels")
    predict.main(["pixels", "photos/test", "--out", "b.csv"])
    is_right = [row["item"].startswith(row["label"]) for row in table("b.csv")]
    assert summary["test_accuracy"] == round(100 * np.mean(is_right), 2)
    assert "trained on 16 features" in refusal(capsys, "run photos", predict.main)
    assert "already exists" in refusal(capsys, "run blobs.npz --out a.csv", predict.main)


def test_a_checkpoint_with_a_nan_is_refused(capsys):
    blobs()
    trained(QUICK)
    saved = checkpoint()
    saved["learners"][0]["net"]["head.weight"][0, 0] = torch.nan
    torch.save(saved, "run/checkpoint.pt")
    assert "not finite" in refusal(capsys, "run blobs.npz", predict.main)


def test_new_runs_crop_and_a_run_from_before_that_still_squeezes(stand_in_dino):
    photos()
    wide = np.zeros((16, 48, 3), np.uint8)
    wide[:, 16:32] = 255
    Path("wide").mkdir()
    Image.fromarray(wide).save("wide/1.png")
    np.savez("wide.npz", x_test=wide[None])
    trained("--dataset photos --labels export.csv --method majority --epochs 1 --image-size 28")

    def brightness(source):
        predict.main(["run", source])
        return round(float(stand_in_dino[-1].float().mean()) / 255, 1)

    assert brightness("wide") == brightness("wide.npz") == 1
    saved = checkpoint()
    del saved["preprocessing"]["crop"]
    torch.save(saved, "run/checkpoint.pt")
    assert brightness("wide") == brightness("wide.npz") == 0.3


def test_a_column_that_was_constant_has_no_effect():
    def add_a_date(saved):
        for name in ("x_train", "x_test"):
            saved[name] = np.column_stack([saved[name], np.full(240, 20241201)])

    saved = blobs(edit=add_a_date)
    trained("--dataset blobs.npz --method majority --epochs 3")
    model = retina.RetinaClassifier(method="majority", epochs=5)
    model.fit(saved["x_train"], saved["labels"])
    x = saved["x_test"]
    later = np.column_stack([x[:, :-1], np.full(240, 20250101)])

    def from_folder(x):
        kept = load_checkpoint(Path("run"))
        nets, how = inference.networks(kept), kept["preprocessing"]
        items = numbered(torch.tensor(x).float())
        return inference.probabilities(nets, how, items, torch.device("cpu"), Cache(), False)

    for probabilities in (model.predict_proba, retina.load("run"), from_folder):
        assert np.array_equal(probabilities(later), probabilities(x))
