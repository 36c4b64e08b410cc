"""Runs on texts and images through a frozen Hugging Face model."""

import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import retina
from retina import predict, train
from retina.encoders import backbones, languages
from retina.encoders.cache import Cache
from retina.encoders.encode import encode
from retina.encoders.hub_models import TextEncoder
from retina.items import Column, from_columns
from retina.paper.data import InputError
from tests.conftest import checkpoint, messages, photos, refusal, run, table, trained, write_rows

TEXTS = "--dataset items.csv --labels export.csv --method crossfit"


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def cached():
    return len(list(Path("retina").glob("*.features")))


def predicted(name, truth):
    return np.mean([row["label"] == truth[row["item"]] for row in table(name)])


@pytest.mark.slow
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
    write_rows("new.csv", "text", [["bread goal"]])  # which the cache does not have
    with pytest.raises(SystemExit) as stop:
        predict.main(["second", "new.csv"])
    printed = capsys.readouterr()
    assert stop.value.code == 2
    assert "is gone or has changed" in printed.err.splitlines()[-1]  # below the columns it read
    assert "item,label" not in printed.out


@pytest.mark.slow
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


def test_the_estimator_loads_its_encoder_and_encodes_its_texts_once(tiny_models, monkeypatch):
    def load(*args, load=backbones.load):
        done.append("load")
        return load(*args)

    def batches(self, texts, lengths, batches=TextEncoder.batches):
        done.append(len(texts))
        return batches(self, texts, lengths)

    done = []
    monkeypatch.setattr(backbones, "load", load)
    monkeypatch.setattr(TextEncoder, "batches", batches)
    texts, truth = messages()
    x, y = pd.Series(texts), pd.read_csv("export.csv")
    model = retina.RetinaClassifier(backbone=f"hf:{tiny_models}/bert", epochs=3).fit(x, y)
    model.predict(["soup"])
    model.predict(["goal", "chip"])
    model.fit(x, y, spot_check=truth)
    assert done == ["load", x.nunique(), 1, 2] and model.spot_check_["checked"] == 90


@pytest.mark.parametrize(
    ("declared", "given", "expected"),
    [
        ({}, None, ""),
        ({}, "goal ", "goal "),
        ({"prompts": {"document": "chip ", "query": "rice "}}, None, "rice "),
        (
            {"prompts": {"own": "team ", "query": "rice "}, "default_prompt_name": "own"},
            None,
            "team ",
        ),
        ({"prompts": {"query": "rice "}, "default_prompt_name": "query"}, "", ""),
    ],
)
def test_a_prompt_is_used_and_recorded(tiny_models, declared, given, expected):
    from sentence_transformers import SentenceTransformer

    messages()
    makers = SentenceTransformer(str(tiny_models / "bert"), device="cpu", **declared)
    makers.save("mine", create_model_card=False)
    words = [*TEXTS.split(), "--backbone=hf:mine", "--epochs=2", "--out=run"]
    train.main(words if given is None else [*words, "--prompt", given])
    assert json.loads(Path("run/config.json").read_text())["encoder"]["prompt"] == expected
    items = from_columns([Column("text", "text", ["soup"])], ["new"])
    found = encode(items, checkpoint()["preprocessing"], torch.device("cpu"), Cache(), False)
    assert np.allclose(found, makers.encode([f"{expected}soup"], prompt=""), atol=1e-5)


def test_a_prompt_without_texts_is_refused(capsys):
    assert "--prompt" in refusal(capsys, "--prompt query")


@pytest.mark.parametrize("kind", ["static", "bag of words"])
@pytest.mark.parametrize("in_root", [True, False])
def test_a_model_without_a_transformer_loads(tiny_models, kind, in_root):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules
    from tokenizers import Tokenizer

    _, truth = messages()
    tokenizer = Tokenizer.from_file(str(tiny_models / "bert/tokenizer.json"))
    first = modules.BoW(sorted(tokenizer.get_vocab()))
    if kind == "static":
        first = modules.StaticEmbedding(tokenizer, embedding_dim=32)
    first.save_in_root = in_root
    SentenceTransformer(modules=[first], device="cpu").save("mine", create_model_card=False)
    trained(f"{TEXTS} --backbone hf:mine")
    predict.main(["run", "items.csv", "--out", "found.csv"])
    assert predicted("found.csv", truth) > 0.9


def test_a_named_model_that_cannot_read_the_texts_is_refused(tiny_models, capsys):
    texts, _ = messages()
    write_rows("items.csv", "id,text", [(item, f"{text} 😍") for item, text in texts.items()])
    message = refusal(capsys, f"{TEXTS} --backbone hf:{tiny_models}/bert")
    assert "cannot read these texts" in message and "unknown to it" in message


def downloaded(name):
    """The real model, or a skip."""
    pytest.importorskip("sentence_transformers", reason="needs the dino extra")
    try:
        how = {"rules": 2, "backbone": name, "columns": [{}]}
        how["encoder"] = backbones.pin(name, "float32", torch.device("cpu"))
        return how, backbones.load(how, torch.device("cpu"))
    except InputError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"{name} cannot be had: {error}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "is_english"),
    [
        ("The parcel came two days late, and the box was crushed.", True),
        ("Acetylcholinesterase inhibitors are given to patients with myasthenia gravis.", True),
        ("cheap red running shoes size 42", True),
        ("Das Paket kam zwei Tage zu spät, und der Karton war zerdrückt.", False),
        ("A encomenda chegou com dois dias de atraso e a caixa estava amassada.", False),
        ("We hebben een fijne tijd gehad in dit hotel.", False),
        ("พัสดุมาช้าไปสองวันและกล่องบุบ", False),
        ("the parcel came today 😭", False),
    ],
    ids=["english", "jargon", "keywords", "german", "portuguese", "dutch", "thai", "emoji"],
)
def test_the_default_encoder_is_one_that_can_read_the_texts(text, is_english):
    downloaded(languages.ENGLISH)
    chosen = languages.default_backbone([Column("text", "text", [text])])
    assert chosen == (languages.ENGLISH if is_english else languages.MULTILINGUAL)


@pytest.mark.slow
@pytest.mark.parametrize("other", ["Der Karton war zerdrückt.", "พัสดุมาช้า"], ids=["german", "thai"])
def test_english_texts_do_not_hide_the_others(other):
    downloaded(languages.ENGLISH)
    english = "The parcel came two days late, and the box was crushed. " * 5
    in_turns = [Column("text", "text", [english, other] * 750)]
    side_by_side = [Column("a", "text", [english] * 10), Column("b", "text", [other] * 10)]
    assert languages.default_backbone(in_turns) == languages.MULTILINGUAL
    assert languages.default_backbone(side_by_side) == languages.MULTILINGUAL


@pytest.mark.slow
def test_a_model_with_no_modules_of_sentence_transformers_loads():
    _, model = downloaded("hf:distilbert/distilbert-base-uncased")
    ((_, found),) = model.batches(["A text.", "Another."], lengths=[5, 4])
    assert found.shape == (2, 768) and not torch.equal(*found)


@pytest.mark.slow
def test_a_downloaded_model_needs_no_network_and_cuts_texts_as_its_makers_do(monkeypatch):
    from sentence_transformers import SentenceTransformer

    def connect(*_, **__):
        tries.append("a request")
        raise SystemExit  # which no library retries

    downloaded(languages.ENGLISH)
    texts = ["The soup was cold. " * 60 + "We won the match. " * 60, "Short."]
    expected = SentenceTransformer(languages.ENGLISH.removeprefix("hf:"), device="cpu").encode(
        texts
    )
    tries = []
    monkeypatch.setattr("huggingface_hub.utils._http._GLOBAL_CLIENT", None)
    monkeypatch.setattr("huggingface_hub.utils._http._GLOBAL_CLIENT_FACTORY", connect)
    assert languages.default_backbone([Column("text", "text", texts)]) == languages.ENGLISH
    _, model = downloaded(languages.ENGLISH)
    ((places, found),) = model.batches(texts, lengths=[602, 4])
    assert np.allclose(found, expected[places], atol=1e-5) and not tries


def test_each_text_column_has_its_own_features(tiny_models):
    texts, _ = messages()
    write_rows("items.csv", "id,premise,claim", [(item, "goal", texts[item]) for item in texts])
    trained(f"{TEXTS} --epochs 2 --inputs premise:text,claim --backbone hf:{tiny_models}/bert")
    is_constant = checkpoint()["preprocessing"]["deviation"][0].isinf()
    assert is_constant.tolist() == [True] * 16 + [False] * 16


@pytest.mark.slow
@pytest.mark.parametrize("name", ["vit", "resnet", "clip"])
def test_any_image_model(tiny_models, name):
    photos()
    trained(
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
        with pytest.raises(InputError) as error:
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


@pytest.mark.slow
def test_the_default_encoder_knows_words_that_training_never_saw():
    pytest.importorskip("transformers", reason="the sentence encoder needs the dino extra")
    _, truth = messages()
    try:
        run(TEXTS)
    except InputError as error:
        if os.environ.get("CI") or "cannot load the model" not in str(error):
            raise
        pytest.skip(f"the sentence encoder cannot be had: {error}")
    assert predicted("run/labels.csv", truth) > 0.95
    encoder = json.loads(Path("run/config.json").read_text())["encoder"]
    assert encoder["name"].endswith("all-MiniLM-L6-v2") and len(encoder["revision"]) == 40
    new = [
        "We had noodles for dinner",
        "The striker won the match",
        "The processor and the hard drive",
    ]
    assert retina.load("run")(new).argmax(1).tolist() == [0, 1, 2]
