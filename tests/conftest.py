"""What the test files share: small generated data sets, and a run in one call."""

import contextlib
import csv
import json
import re
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import settings
from PIL import Image

from retina import flags, train
from retina.encoders.cache import Cache
from retina.paper import models
from retina.runs import folder, origin
from retina.runs.folder import Run
from retina.training.fit import fit
from tests.pretend_cuda import pretend_cuda

ROOT = Path(__file__).parents[1]
COLOURS = ["red", "green", "blue"]
SMALL = "--backbone cnn --image-size 16 --batch-size 8 --base dividemix"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the slow tests")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[it for it in items if it.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(autouse=True)
def seeded_and_apart(tmp_path, monkeypatch):
    """Each test has its own folder, and finds the same on any processor and in an edited clone."""
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the tensors are tiny
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # for any process that it starts
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    monkeypatch.setattr(origin, "HOME", tmp_path)  # which is no clone


@pytest.fixture(autouse=True)
def draws_only_at_the_end(request, monkeypatch):
    """A picture takes longer than most tests' training."""
    if not request.node.get_closest_marker("draws"):
        monkeypatch.setattr(folder, "figures", mock.Mock())


needs_a_card = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(params=["pretend", pytest.param("real", marks=needs_a_card)])
def gpu(request):
    """The pretend device's counters, or None on a real one."""
    with pretend_cuda(bf16=True) if request.param == "pretend" else contextlib.nullcontext() as it:
        yield it


@pytest.fixture
def stand_in_dino(monkeypatch, tmp_path):
    """Mean colours in place of DINOv2. The list counts the images that were embedded."""
    seen = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(
        models,
        "dinov2",
        lambda _: lambda x: seen.extend(x) or x.float().mean((2, 3)).repeat(1, 128),
    )
    return seen


def blobs(path="blobs.npz", n=240, classes=4, noise=(0.3, 0.3, 0.3), shares=None, edit=None):
    """Separate classes, and an annotator for each noise rate. `edit` may change the arrays."""
    rng = np.random.default_rng(0)
    centres, y = 1.5 * rng.normal(size=(classes, 16)), rng.choice(classes, 2 * n, p=shares)
    x = (centres[y] + rng.normal(size=(2 * n, 16))).astype(np.float32)
    labels = np.stack(
        [(y[:n] + (rng.random(n) < r) * rng.integers(1, classes, n)) % classes for r in noise], 1
    )
    arrays = {
        "x_train": x[:n],
        "y_train": y[:n],
        "labels": labels,
        "x_test": x[n:],
        "y_test": y[n:],
    }
    if edit:
        edit(arrays)
    np.savez(path, **arrays)
    return arrays


def picture(path, colour, seed=0, size=(20, 20)):
    """A noisy image whose brightest channel is `colour`."""
    pixels = np.random.default_rng(seed).integers(0, 90, (*size, 3), dtype=np.uint8)
    pixels[..., colour % 3] += 160
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def table(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def photos(names=COLOURS, place="photos/{i}.png"):
    """36 pictures and three annotators' answers; the third is wrong on every other picture."""
    with open("export.csv", "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "r1", "r2", "@r3"])
        for i in range(36):
            picture(
                Path(place.format(i=i, split="train" if i < 24 else "test", name=names[i % 3])),
                i,
                seed=i,
            )
            writer.writerow([f"{i}.png", names[i % 3], names[i % 3], names[(i + i % 2) % 3]])


def dopanim():
    """A small copy of dopanim's layout. Of each image's four annotators, one is wrong."""
    root, tasks, notes = Path("datasets/dopanim"), {}, []
    for i in range(30):
        name, wrong, split = (
            COLOURS[i % 3],
            COLOURS[i % 3 - 1],
            ["train", "valid", "test"][max(0, i // 6 - 2)],
        )
        tasks[str(100 + i)] = {"split": split, "taxon_name": name}
        picture(root / split / name / f"{100 + i}.jpeg", i, seed=i)
        for who, said in [("p", wrong), ("p", name), ("q", name), ("r", name), ("s", wrong)]:
            notes.append(
                {
                    "observation_id": 100 + i,
                    "annotator_id": who,
                    "likelihoods": dict.fromkeys(COLOURS, 0.1) | {said: 0.8},
                }
            )
    (root / "task_data.json").write_text(json.dumps(tasks))
    (root / "annotation_data.json").write_text(json.dumps(dict(enumerate(notes))))
    return root


def run(command, out="run"):
    """A whole run, with its audit and its pictures. Returns the summary."""
    return train.train(flags.typed([*command.split(), "--out", str(out)]))


def trained(command, out="run"):
    """Only a run's training, which is a small part of its time. Returns the last epoch's record."""
    with train.prepared(flags.typed([*command.split(), "--out", str(out)])) as begun:
        settings, measured, dataset, *_ = begun.plan
        fit(settings, measured, dataset, begun, verbose=True, cache=Cache(on_disk=True))
        return begun.history[-1]


def resolved(command):
    """The settings with which a run would train, and what it measures. It makes no folder."""
    with train.prepared(flags.typed(command.split())) as begun:
        return begun.plan.settings, begun.plan.measured


@contextlib.contextmanager
def stop_after(epochs):
    """Expect a run, and press Ctrl-C when it has trained the next epoch but not yet recorded it."""
    log = Run.log

    def interrupt(self, *args):
        if len(self.history) == epochs:
            raise KeyboardInterrupt
        log(self, *args)

    with mock.patch.object(Run, "log", interrupt), pytest.raises(KeyboardInterrupt):
        yield


def refusal(capsys, command, main=train.main):
    """The single line with which a command exits with status 2."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        main(command.split())
    lines = capsys.readouterr().err.splitlines()
    assert stop.value.code == 2 and len(lines) == 1
    return lines[0]


def entries(printed):
    """The parts of a run's report in their order, as {title: text}."""
    found = re.findall(r"(?m)^(?=[a-z ]{10}  )([a-z ]{12})(.*(?:\n {12}.*)*)", printed)
    return {title.strip(): " ".join(text.split()) for title, text in found}


def numbers(text):
    return [float(found.replace(",", "")) for found in re.findall(r"\b\d[\d,]*(?:\.\d+)?", text)]


def checkpoint(folder="run"):
    return torch.load(f"{folder}/checkpoint.pt", weights_only=True)


def same_weights(a, b):
    pairs = zip(checkpoint(a)["learners"], checkpoint(b)["learners"], strict=True)
    return all(
        torch.equal(v, y[part][k])
        for x, y in pairs
        for part in ("net", "objective")
        for k, v in x[part].items()
    )


def metrics(folder="run"):
    with open(f"{folder}/metrics.jsonl") as file:
        return [json.loads(line) for line in file]


TOPICS = {"food": "bread soup rice", "sport": "goal race team", "tech": "chip code disk"}


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    """A folder of untrained Hugging Face models, which need no download."""
    hf = pytest.importorskip("transformers", reason="needs the dino extra")
    root = tmp_path_factory.mktemp("models")
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        "the",
        *" ".join(TOPICS.values()).split(),
    ]
    (root / "vocab.txt").write_text("\n".join(words))
    size = {"hidden_size": 16, "intermediate_size": 16}
    size |= {"num_hidden_layers": 1, "num_attention_heads": 1}
    text = size | {"vocab_size": len(words), "max_position_embeddings": 16}
    image = size | {"image_size": 16, "patch_size": 8}
    t5 = {"vocab_size": len(words), "d_model": 16, "d_kv": 4, "d_ff": 8, "num_layers": 1}
    torch.manual_seed(0)
    made = {
        "bert": hf.BertModel(hf.BertConfig(**text)),
        "t5": hf.T5Model(hf.T5Config(**t5)),
        "t5_encoder": hf.T5EncoderModel(hf.T5Config(**t5)),
        "gpt2": hf.GPT2Model(hf.GPT2Config(vocab_size=len(words), n_embd=8, n_layer=1, n_head=1)),
        "mae": hf.ViTMAEModel(hf.ViTMAEConfig(**image)),
        "vit": hf.ViTForImageClassification(hf.ViTConfig(**image)),  # which has no pooler
        "resnet": hf.ResNetModel(hf.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])),
        "clip": hf.CLIPModel(
            hf.CLIPConfig(text_config=text | {"eos_token_id": 3}, vision_config=image)
        ),
    }
    for name, model in made.items():
        model.save_pretrained(root / name)
        hf.BertTokenizer.from_pretrained(root, model_max_length=16).save_pretrained(root / name)
        hf.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(root / name)
    no_padding = {"model_max_length": 16, "pad_token": None, "eos_token": "[SEP]"}
    hf.BertTokenizer.from_pretrained(root, **no_padding).save_pretrained(root / "gpt2")
    for name in ("bert", "t5", "t5_encoder", "gpt2"):
        (root / name / "preprocessor_config.json").unlink()
    return root


def write_rows(path, header, rows, **dialect):
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file, **dialect).writerows([header.split(","), *rows])


def messages(count=90):
    """items.csv with made-up texts, and export.csv, where a third of the answers are wrong."""
    rng = np.random.default_rng(0)
    names = list(TOPICS)
    truth = {f"m{i}": names[i % 3] for i in range(count)}
    texts = {}
    for item, topic in truth.items():
        texts[item] = "the " + " ".join(rng.choice(TOPICS[topic].split(), rng.integers(3, 9)))
    write_rows("items.csv", "id,text", texts.items())
    rows = [
        (item, f"r{who}", topic if rng.random() < 0.5 else rng.choice(names))
        for item, topic in truth.items()
        for who in range(3)
    ]
    write_rows("export.csv", "item,annotator,label", rows)
    return texts, truth
