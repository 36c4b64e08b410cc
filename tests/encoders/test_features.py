"""A frozen model's features: their pooling, their cache and their precision."""

import errno
import json
import os
import shutil
import time
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from retina import files, hardware, predict
from retina.console import keep_quiet
from retina.datasets.folders import load_folder
from retina.encoders import backbones, hub_models
from retina.encoders.cache import Cache
from retina.encoders.encode import encode, plan
from retina.items import Column, from_columns, from_files
from retina.paper import data, models
from retina.settings import INPUT_RULES
from tests.conftest import dopanim, photos, picture, resolved, stop_after, trained

CPU = torch.device("cpu")
LONG = "the soup " * 4 + "goal " * 30


@pytest.fixture
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def cached():
    return list(Path(os.environ["XDG_CACHE_HOME"], "retina").glob("*.features"))


def encoded(items, folder, precision="float32", cache=True, rules=INPUT_RULES):
    backbone = f"hf:{folder}"
    how = plan(items, backbone, encoder=backbones.pin(backbone, precision, CPU), rules=rules)
    return encode(items, how, CPU, Cache(on_disk=cache), verbose=True)


def of_texts(texts, *args, **options):
    return encoded(from_columns([Column("text", "text", texts)], texts), *args, **options)


def by_dinov2(items, size):
    how = plan(items, "dinov2", size, encoder={"precision": "float32"})
    return encode(items, how, CPU, Cache(on_disk=True), verbose=False)


@pytest.fixture
def own_pooling(tiny_models):
    """A model whose makers cut at 8 tokens, take the first, and add a dense layer and a norm."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    first = modules.Transformer(str(tiny_models / "bert"), max_seq_length=8)
    rest = [modules.Pooling(16, "cls"), modules.Dense(16, 6), modules.Normalize()]
    model = SentenceTransformer(modules=[first, *rest], device="cpu")
    model.save("own", create_model_card=False)
    return model


@pytest.mark.parametrize(
    ("name", "rules"),
    [(name, rules) for name in ("bert", "t5", "clip") for rules in (1, 2)]
    + [("t5_encoder", 2), ("gpt2", 2)],
)
def test_a_texts_features_are_its_own_whatever_its_batch(
    own_cache, tiny_models, name, rules, capsys, monkeypatch
):
    monkeypatch.setitem(hub_models._TEXT_BATCH, "cpu", 2)
    texts = ["soup", "goal " * 40, "", "the chip the code", "soup", "goal " * 14, "rice team"]
    together = of_texts(texts, tiny_models / name, rules=rules)
    notes = capsys.readouterr().err
    assert "1 of 6 texts in 'text' are cut to the model's 16 tokens" in notes
    assert "1 of 7 texts in 'text' are empty" in notes
    alone = [of_texts([text], tiny_models / name, cache=False, rules=rules) for text in texts]
    assert torch.allclose(together, torch.cat(alone), atol=1e-5)
    assert torch.allclose(together[1], together[5]) and len(together.unique(dim=0)) >= 5


def test_features_are_those_of_the_models_makers(own_cache, own_pooling):
    texts = ["soup", LONG, "the chip the code"]
    expected = own_pooling.encode(texts, convert_to_tensor=True)
    assert torch.allclose(of_texts(texts, "own"), expected, atol=1e-6)
    assert of_texts(texts, "own", rules=1).shape == (3, 16) and len(cached()) == 6


def test_a_dense_layer_counts_in_the_revision_and_is_never_unpickled(own_cache, own_pooling):
    before = backbones.pin("hf:own", "float32", CPU)
    torch.save(own_pooling[2].state_dict(), "own/2_Dense/pytorch_model.bin")
    Path("own/2_Dense/model.safetensors").unlink()
    assert backbones.pin("hf:own", "float32", CPU) != before
    with pytest.raises(ValueError, match=r"has no 2_Dense/model\.safetensors"):
        of_texts(["soup"], "own")


def test_texts_are_pooled_by_their_mean(own_cache, tiny_models):
    from transformers import AutoModel

    model = AutoModel.from_pretrained(tiny_models / "bert")
    expected = model(torch.tensor([[2, 5, 7, 3]])).last_hidden_state.mean(1)[0]  # "the soup"
    found = of_texts(["the soup", "goal " * 9], tiny_models / "bert")[0]
    assert torch.allclose(found, expected, atol=1e-5)


def test_the_cache_is_keyed_by_model_revision_and_precision(own_cache, tiny_models, monkeypatch):
    folder = shutil.copytree(tiny_models / "bert", "mine")
    exact = of_texts(["soup", "goal"], folder)
    rough = of_texts(["soup", "goal"], folder, "bfloat16")
    assert len(cached()) == 4 and rough.dtype == torch.float32 and not torch.equal(exact, rough)
    assert F.cosine_similarity(exact, rough).min() > 0.999
    with monkeypatch.context() as patch:
        patch.setattr(backbones, "load", None)  # no model is loaded if every feature is cached
        assert torch.equal(of_texts(["goal", "soup"], folder), exact.flip(0))
    shutil.copytree(tiny_models / "t5", folder, dirs_exist_ok=True)
    assert not torch.allclose(of_texts(["soup", "goal"], folder), exact) and len(cached()) == 6


def test_the_feature_cache_follows_images_and_preprocessing(stand_in_dino):
    photos()
    items = load_folder(Path("photos"), keep_quiet).train
    before = by_dinov2(items, 28)
    picture(items.files[3], 1, seed=99)
    changed = (by_dinov2(items, 28) != before).any(1)
    assert changed.nonzero().tolist() == [[3]] and len(stand_in_dino) == 37
    by_dinov2(items, 42)
    assert len(stand_in_dino) == 73


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:5],
        lambda content: content[:700],
        lambda content: content[:512] + bytes(512) + content[1024:],
        lambda content: b"garbage" + content[7:],
        lambda content: max(cached()).read_bytes(),
    ],
    ids=["empty", "short", "cut", "partly zeroed", "another start", "another's"],
)
def test_a_damaged_cache_file_is_computed_again(stand_in_dino, damage):
    photos()
    items = load_folder(Path("photos"), keep_quiet).train
    before = by_dinov2(items, 28)
    damaged = min(cached())
    damaged.write_bytes(damage(damaged.read_bytes()))
    for _ in range(2):
        assert torch.equal(by_dinov2(items, 28), before)
    assert len(stand_in_dino) == 37


def test_a_cache_that_is_full_or_cannot_be_made_ends_no_run(stand_in_dino, monkeypatch):
    def full(path, mode="r", *args, open=Path.open, **options):
        if path.suffix == ".partial":
            raise OSError(errno.ENOSPC, "No space left on device")
        return open(path, mode, *args, **options)

    photos()
    items = load_folder(Path("photos"), keep_quiet).train
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", full)
        assert by_dinov2(items, 28).shape == (36, 384) and not cached()
    monkeypatch.setenv("XDG_CACHE_HOME", "export.csv")  # which is no folder
    assert by_dinov2(items, 28).shape == (36, 384)


def test_two_writers_with_one_process_id_use_two_files(monkeypatch):
    sources = []
    monkeypatch.setattr(Path, "replace", lambda source, _: sources.append(source))
    for _ in range(2):
        files.replace_file(Path("entry"), b"")
    assert sources[0] != sources[1]


def test_the_time_of_a_run_counts_its_encoding(stand_in_dino, monkeypatch):
    def slow(device, make=models.dinov2):
        waited.append(1000)
        return make(device)

    waited = []
    photos()
    monkeypatch.setattr(models, "dinov2", slow)
    monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic: now() + sum(waited))
    record = trained("--dataset photos --labels export.csv --image-size 28 --epochs 1")
    assert record["seconds"] > 1000


def test_a_photo_is_reduced_as_it_is_opened(own_cache, tiny_models, monkeypatch):
    def forward(self, images, forward=hub_models.ImageEncoder.forward):
        sizes.append(images[0].size)
        return forward(self, images)

    sizes = []
    Image.radial_gradient("L").resize((1200, 900)).save("large.png")
    items = from_files(Path(), ["large.png"])
    monkeypatch.setattr(hub_models.ImageEncoder, "forward", forward)
    whole = encoded(items, tiny_models / "vit", rules=1)
    reduced = encoded(items, tiny_models / "vit")
    assert sizes[0] == (1200, 900) and 32 <= min(sizes[-1]) < 64
    assert F.cosine_similarity(whole, reduced) > 0.99


def test_a_models_features_are_repeatable_or_it_is_refused(tiny_models, monkeypatch):
    picture(Path("one.png"), 0)
    items = from_files(Path(), ["one.png"])
    assert torch.equal(*(encoded(items, tiny_models / "mae", cache=False) for _ in range(2)))
    monkeypatch.setattr(hub_models.ImageEncoder, "forward", lambda *_: torch.rand(1, 4))
    with pytest.raises(ValueError, match="differ at random"):
        encoded(items, tiny_models / "vit", cache=False)


def test_a_missing_package_is_not_blamed_on_the_network():
    def load():
        raise ImportError("TimmWrapperModel requires the timm library")

    with pytest.raises(ValueError, match=r"timm library.*install any package") as error:
        backbones.quietly(load, "timm/resnet18", verbose=False)
    assert "network" not in str(error.value)


@pytest.mark.slow
def test_the_real_dinov2_tells_colours_apart():
    pytest.importorskip("transformers", reason="needs the dino extra")
    try:
        embed = models.dinov2(CPU)
    except OSError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"the DINOv2 weights cannot be had: {error}")
    photos()
    found = embed(data.read_images([Path(f"photos/{i}.png") for i in range(6)], 56))
    assert found.shape == (6, 384)
    assert torch.cdist(found[:3], found[3:]).argmin(1).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("has_it", "words", "expected"),
    [
        (True, "--dataset photos --labels export.csv", "bfloat16"),
        (False, "--dataset photos --labels export.csv", "float32"),
        (True, "--dataset photos --labels export.csv --precision float32", "float32"),
        (True, "--dataset dopanim", "float32"),
    ],
)
def test_bfloat16_is_for_processors_that_have_it(monkeypatch, has_it, words, expected):
    monkeypatch.setattr(hardware, "has_bfloat16", lambda _: has_it)
    photos()
    dopanim()
    _, measured = resolved(f"{words} --backbone dinov2 --device cpu")
    assert measured.encoder == {"precision": expected}


def test_a_released_run_and_its_cache_stay_in_float32(own_cache, monkeypatch):
    in_bfloat16 = []

    def embed(images):
        in_bfloat16.append(torch.is_autocast_enabled("cpu"))
        return images.float().mean((2, 3)).repeat(1, 128)

    monkeypatch.setattr(models, "dinov2", lambda _: embed)
    photos()
    command = "--dataset photos --labels export.csv --image-size 28 --epochs 2 --device cpu"
    monkeypatch.setattr(hardware, "has_bfloat16", lambda _: False)
    with stop_after(1):
        trained(command)
    config = json.loads(Path("run/config.json").read_text())
    del config["encoder"], config["inputs"]
    Path("run/config.json").write_text(json.dumps(config))
    assert set(in_bfloat16) == {False}

    in_bfloat16.clear()
    monkeypatch.setattr(hardware, "has_bfloat16", lambda _: True)
    trained("--resume --device cpu")
    predict.main(["run", "photos", "--device", "cpu", "--out", "found.csv"])
    assert not in_bfloat16 and len(cached()) == 36
    trained(command, "new")
    assert set(in_bfloat16) == {True} and len(cached()) == 72
