"""Frozen Hugging Face models, for texts and images: their features, cache and pinning."""

import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import data
import encode
import flags
import hardware
import models
import predict
import presets
import retina
from answers.inputs import learn
from tests.conftest import checkpoint, messages, photos, refusal, run, stop_after, table, write_rows

CPU = torch.device("cpu")
TEXTS = "--dataset items.csv --labels export.csv --method crossfit"


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(encode.os, "environ", os.environ | {"XDG_CACHE_HOME": str(tmp_path)})


def cached():
    return len(list(Path("retina").glob("*.npy")))


def features(texts, folder, precision="float32", **more):
    column = data.Column("text", "text", texts)
    items = data.from_columns([column], texts)
    encoder = encode.pin(f"hf:{folder}", precision, CPU)
    return encode.encode(
        items, f"hf:{folder}", None, CPU, encoder=encoder, columns=[learn(column)], **more
    )


def predicted(name, truth):
    return np.mean([row["label"] == truth[row["item"]] for row in table(name)])


@pytest.mark.parametrize("name", ["bert", "t5", "clip"])
def test_a_texts_features_are_its_own_whatever_its_batch(tiny_models, name, capsys, monkeypatch):
    monkeypatch.setitem(encode._BATCH_TOKENS, "cpu", 32)
    texts = ["soup", "goal " * 40, "", "the chip the code", "soup", "goal " * 14, "rice team"]
    together = features(texts, tiny_models / name)
    notes = capsys.readouterr().err
    assert "1 of 7 texts in 'text' are cut to the model's 16 tokens" in notes
    assert "1 of 7 texts in 'text' are empty" in notes
    alone = torch.cat([features([text], tiny_models / name, cache=False) for text in texts])
    assert torch.allclose(together, alone, atol=1e-5)
    assert torch.allclose(together[1], together[5]) and len(together.unique(dim=0)) >= 5


def test_texts_are_pooled_by_their_mean(tiny_models):
    from transformers import AutoModel

    model = AutoModel.from_pretrained(tiny_models / "bert")
    expected = model(torch.tensor([[2, 5, 7, 3]])).last_hidden_state.mean(1)[0]  # "the soup"
    found = features(["the soup", "goal " * 9], tiny_models / "bert")[0]
    assert torch.allclose(found, expected, atol=1e-5)


def test_the_cache_is_keyed_by_model_revision_and_precision(tiny_models, monkeypatch):
    folder = shutil.copytree(tiny_models / "bert", "mine")
    exact = features(["soup", "goal"], folder)
    rough = features(["soup", "goal"], folder, "bfloat16")
    assert cached() == 4 and rough.dtype == torch.float32 and not torch.equal(exact, rough)
    assert F.cosine_similarity(exact, rough).min() > 0.999
    with monkeypatch.context() as patch:
        patch.setattr(models.TextEncoder, "forward", None)
        assert torch.equal(features(["goal", "soup"], folder), exact.flip(0))
    shutil.copytree(tiny_models / "t5", folder, dirs_exist_ok=True)
    assert not torch.allclose(features(["soup", "goal"], folder), exact) and cached() == 6


@pytest.mark.audits
def test_the_loop_on_texts(tiny_models, capsys):
    texts, truth = messages()
    texts["m0"] = '=the "bread",\nsoup'
    write_rows("items.csv", "id,text", texts.items())
    folder = shutil.copytree(tiny_models / "bert", "mine")
    command = f"{TEXTS} --backbone hf:mine"
    run(command, "first")
    assert "text (text)" in capsys.readouterr().out and predicted("first/labels.csv", truth) > 0.9
    shown = texts | {"m0": "'" + texts["m0"]}
    for name in ("labels", "sample"):
        assert {row["item"]: row["text"] for row in table(f"first/{name}.csv")} == shown

    sample = pd.read_csv("first/sample.csv")
    sample.assign(label=sample["item"].map(truth)).to_csv("first/sample.csv", index=False)
    assert run("--resume --spot-check first/sample.csv", "first")["spot_check"]["checked"] == 90
    pd.read_csv("first/labels.csv").head(10).to_csv("checked.csv", index=False)
    assert run(f"{command} --trusted checked.csv", "second")["trusted"] == 10

    new = {"soup soup rice": "food", "the goal team race": "sport", "the code disk chip": "tech"}
    write_rows("new.csv", "text", [[text] for text in new])
    predict.main(["second", "new.csv", "--out", "found.csv"])
    assert predicted("found.csv", new) == 1
    confidence = pd.read_csv("found.csv")["confidence"]
    assert np.allclose(retina.load("second")(list(new)).amax(1), confidence, atol=1e-3)

    shutil.copy(tiny_models / "t5/model.safetensors", folder)
    with pytest.raises(SystemExit) as stop:
        predict.main(["second", "new.csv"])
    printed = capsys.readouterr()
    assert stop.value.code == 2
    assert "is gone or has changed" in printed.err.splitlines()[-1]  # below the columns it read
    assert "item,label" not in printed.out


def test_the_estimator_takes_texts(tiny_models, capfd):
    texts, truth = messages()
    export = pd.read_csv("export.csv")
    model = retina.RetinaClassifier(method="crossfit", backbone=f"hf:{tiny_models}/bert")
    capfd.readouterr()
    model.fit(pd.Series(texts), export)
    assert capfd.readouterr() == ("", "") and cached() == 0
    assert model.labels_["text"].to_dict() == texts == model.sample_["text"].to_dict()
    by_name = pickle.loads(pickle.dumps(model)).predict_proba(list(texts.values()))

    wide = export.pivot(index="item", columns="annotator", values="label").loc[list(texts)]
    model.fit(list(texts.values()), wide.to_numpy())
    assert np.array_equal(model.predict_proba(np.array(list(texts.values()))), by_name)
    assert model.score(list(texts.values()), list(truth.values())) > 0.9
    with pytest.raises(ValueError, match="a list of texts"):
        model.predict("the soup")
    with pytest.raises(ValueError, match="no column 'text'"):
        model.predict(pd.DataFrame({"id": ["a1"]}))


def test_each_text_column_has_its_own_features(tiny_models):
    texts, _ = messages()
    write_rows("items.csv", "id,premise,claim", [(item, "goal", texts[item]) for item in texts])
    run(f"{TEXTS} --epochs 2 --inputs premise:text,claim --backbone hf:{tiny_models}/bert")
    is_constant = checkpoint()["preprocessing"]["deviation"][0].isinf()
    assert is_constant.tolist() == [True] * 16 + [False] * 16


@pytest.mark.parametrize("name", ["vit", "resnet", "clip"])
def test_any_image_model(tiny_models, name):
    photos()
    run(
        f"--dataset photos --labels export.csv --method crossfit --backbone hf:{tiny_models}/{name}"
    )
    predict.main(["run", "photos", "--out", "found.csv"])
    truth = {f"{i}.png": ["red", "green", "blue"][i % 3] for i in range(36)}
    assert predicted("found.csv", truth) == 1 and cached() == 36

    rows = table("found.csv")  # from the cache, where the module loads the model again
    images = np.stack([Image.open(f"photos/{row['item']}") for row in rows])
    confidence = [float(row["confidence"]) for row in rows]
    assert np.allclose(retina.load("run")(images).amax(1), confidence, atol=1e-3)


def test_a_model_that_cannot_be_used_gets_one_line(tiny_models, capsys):
    from safetensors.torch import load_file

    messages()
    for name in ("pickled", "coded", "hollow"):
        shutil.copytree(tiny_models / "bert", name)
    torch.save(load_file("pickled/model.safetensors"), "pickled/pytorch_model.bin")
    Path("pickled/model.safetensors").unlink()
    own_code = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    Path("coded/config.json").write_text(json.dumps({"model_type": "own", "auto_map": own_code}))
    Path("coded/own.py").write_text("open('ran', 'w')")
    shutil.copy(tiny_models / "t5/model.safetensors", "hollow")

    def refused(words):
        with pytest.raises(data.InputError) as error:
            run(f"{TEXTS} {words}")
        assert "\n" not in str(error.value)
        return str(error.value)

    assert "model.safetensors" in refused("--backbone hf:pickled")
    assert "custom code" in refused("--backbone hf:coded") and not Path("ran").exists()
    assert "lack weights" in refused("--backbone hf:hollow")
    assert "is no text model" in refused(f"--backbone hf:{tiny_models}/vit")
    assert "cannot load the model" in refusal(capsys, f"{TEXTS} --backbone hf:no/such/folder")
    assert "holds texts" in refusal(capsys, f"{TEXTS} --backbone dinov2")
    assert "own preprocessing" in refusal(capsys, f"{TEXTS} --image-size 32")
    assert "invalid choice" in refusal(capsys, f"{TEXTS} --backbone bert")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("has_it", "words", "expected"),
    [
        (True, "--dataset photos", "bfloat16"),
        (False, "--dataset photos", "float32"),
        (True, "--dataset photos --precision float32", "float32"),
        (True, "--dataset dopanim", "float32"),
    ],
)
def test_bfloat16_is_for_processors_that_have_it(monkeypatch, has_it, words, expected):
    monkeypatch.setattr(hardware, "has_bfloat16", lambda _: has_it)
    settings = flags.parse(f"{words} --backbone dinov2 --device cpu".split())
    assert presets._with_encoder(settings).encoder == {"precision": expected}


def test_a_released_run_and_its_cache_stay_in_float32(monkeypatch):
    in_bfloat16 = []

    def embed(images):
        in_bfloat16.append(torch.is_autocast_enabled("cpu"))
        return images.float().mean((2, 3)).repeat(1, 128)

    monkeypatch.setattr(models, "dinov2", lambda _: embed)
    photos()
    command = "--dataset photos --labels export.csv --image-size 28 --epochs 2 --device cpu"
    monkeypatch.setattr(hardware, "has_bfloat16", lambda _: False)
    with stop_after(1):
        run(command)
    config = json.loads(Path("run/config.json").read_text())
    del config["encoder"], config["inputs"]
    Path("run/config.json").write_text(json.dumps(config))
    assert set(in_bfloat16) == {False}

    in_bfloat16.clear()
    monkeypatch.setattr(hardware, "has_bfloat16", lambda _: True)
    run("--resume --device cpu")
    predict.main(["run", "photos", "--device", "cpu", "--out", "found.csv"])
    assert not in_bfloat16 and cached() == 36
    run(command, "new")
    assert set(in_bfloat16) == {True} and cached() == 72


@pytest.mark.slow
def test_the_default_encoder_knows_words_that_training_never_saw():
    pytest.importorskip("transformers", reason="the sentence encoder needs the dino extra")
    _, truth = messages()
    try:
        run(TEXTS)
    except data.InputError as error:
        if os.environ.get("CI") or "cannot load the model" not in str(error):
            raise
        pytest.skip(f"the sentence encoder cannot be had: {error}")
    assert predicted("run/labels.csv", truth) > 0.95
    encoder = json.loads(Path("run/config.json").read_text())["encoder"]
    assert encoder["name"].endswith("all-MiniLM-L6-v2") and len(encoder["revision"]) == 40
    new = ["We had noodles for dinner", "The striker won the match", "My computer's memory failed"]
    assert retina.load("run")(new).argmax(1).tolist() == [0, 1, 2]
