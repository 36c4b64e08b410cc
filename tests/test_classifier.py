"""`retina.load`: a run as a torch module."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import retina
from retina.paper import models
from tests.conftest import SMALL, blobs, checkpoint, photos, run, trained
from tests.estimators import quick
from tests.runs.reading import run_probabilities


@pytest.mark.slow
def test_an_export_gives_the_same_probabilities_without_this_project():
    x = blobs()["x_test"]
    run("--dataset blobs.npz --epochs 3", "features")
    photos()
    run(f"--dataset photos --labels export.csv {SMALL} --epochs 2 --framing crop", "images")
    images = np.stack([Image.open(path) for path in sorted(Path("photos").iterdir())])

    for folder, inputs, source in [("features", x, "blobs.npz"), ("images", images, "photos")]:
        net = retina.load(folder)
        inputs = torch.tensor(inputs)
        assert np.allclose(net(inputs), run_probabilities(source, folder), atol=5e-3)
        any_batch = ({0: torch.export.Dim.AUTO},)
        program = torch.export.export(net, (inputs[:4],), dynamic_shapes=any_batch)
        torch.export.save(program, f"{folder}.pt2")
        torch.save([inputs, net(inputs)], f"{folder}.pt")
    with pytest.raises(ValueError, match="uint8"):
        net(inputs / 255)

    script = """
import sys, torch
sys.modules.update(dict.fromkeys(["retina", "models", "torchvision"]))
for name in ("features", "images"):
    inputs, expected = torch.load(f"{name}.pt")
    assert torch.allclose(torch.export.load(f"{name}.pt2").module()(inputs), expected, atol=1e-6)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_dinov2_is_part_of_the_module_and_the_estimator_keeps_no_cache(monkeypatch, capfd):
    pytest.importorskip("transformers", reason="DINOv2 needs the dino extra")
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))
    try:
        models.DinoV2()
    except OSError as error:
        pytest.skip(f"DINOv2 cannot be downloaded: {error}")
    photos()
    images = np.stack([Image.open(f"photos/{number}.png") for number in range(36)])
    labels = np.arange(36) % 3
    np.savez("images.npz", x_train=images, labels=labels)
    capfd.readouterr()
    model = quick(backbone="dinov2", options={"image_size": 28}).fit(images, labels)
    assert not Path("cache/retina").exists() and capfd.readouterr() == ("", "")

    run("--dataset images.npz --backbone dinov2 --image-size 28 --method crossfit --epochs 4")
    assert np.allclose(retina.load("run")(images), run_probabilities("images.npz"), atol=1e-4)
    assert np.allclose(model.predict_proba(images), run_probabilities("images.npz"), atol=1e-4)


def test_a_run_whose_backbone_is_gone_says_so():
    blobs()
    trained("--dataset blobs.npz --method majority --epochs 1")
    saved = checkpoint()
    saved["preprocessing"]["backbone"] = "mine"
    torch.save(saved, "run/checkpoint.pt")
    with pytest.raises(ValueError, match=r"backbone mine; add it to models\.BACKBONES"):
        retina.load("run")


def test_a_row_whose_inputs_are_all_missing_gets_nan():
    rows = np.arange(40)
    x = pd.DataFrame({"weight": rows / 7, "colour": np.where(rows % 3, "red", "green")})
    x.to_csv("items.csv", index_label="id")
    pd.DataFrame({"item": rows, "label": rows % 2}).to_csv("export.csv", index=False)
    trained("--dataset items.csv --labels export.csv --method majority --epochs 1")
    new = pd.DataFrame({"weight": [1, None, None], "colour": ["red", None, "red"]})
    assert retina.load("run")(new).isnan().tolist() == [[False] * 2, [True] * 2, [False] * 2]
