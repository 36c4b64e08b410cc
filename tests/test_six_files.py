"""The paper's six files without the package: they work alone, and end with a clone's weights.

`retina.paper.train.main` is the code that runs when they are copied.
"""

import io
import itertools
import json
import re
import runpy
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch

import retina
from retina import predict
from retina.paper import augment, data, models
from retina.paper import train as paper
from tests.conftest import COLOURS, ROOT, checkpoint, dopanim, picture, refusal, resolved, trained
from tests.datasets.cifar_archive import stand_in_archive
from tests.pretend_cuda import pretend_cuda

SIX = {"train.py", "selection.py", "losses.py", "models.py", "data.py", "augment.py"}
each_base = pytest.mark.parametrize("base", ["dividemix", "promix", "anne"])


def last_accuracy(printed):
    return float(re.findall(r"test +([\d.]+)%", printed)[-1])


def saved_in(folder):
    (path,) = Path(folder).glob("*.pt")
    return torch.load(path, weights_only=True)


# ---- The same weights as in a clone


def stopped_in_its_last_epoch(*arguments, loop=paper.algorithm_1):
    *_, epochs = arguments
    yield from itertools.islice(loop(*arguments), len(epochs) - 1)
    raise KeyboardInterrupt


def assert_same_as_a_clone(command, capsys):
    """The six files are stopped and resumed, and the clone's run is unbroken."""
    command += " --device cpu"
    stop = mock.patch.object(paper, "algorithm_1", stopped_in_its_last_epoch)
    with stop, pytest.raises(SystemExit, match=r"^1$"):
        paper.main(command.split())
    assert "kept" in capsys.readouterr().out  # it went past warm-up
    paper.main([*command.split(), "--resume"])
    printed = capsys.readouterr().out
    assert printed.count("\nepoch ") == 1

    last_epoch = trained(command)
    assert "rules       as published" in capsys.readouterr().out or "--selection" in command
    for ours, clones in zip(saved_in(".")["learners"], checkpoint()["learners"], strict=True):
        for part in ("net", "objective"):
            torch.testing.assert_close(ours[part], clones[part], rtol=0, atol=0)
    assert last_accuracy(printed) == pytest.approx(last_epoch["test_accuracy"], abs=0.01)
    for path in Path().rglob("*.pt"):  # a ResNet's are large, and pytest keeps its folders
        path.unlink()


@each_base
def test_the_weights_are_a_clones_on_the_digits(base, capsys):
    assert_same_as_a_clone(f"--base {base} --epochs 4 --warmup 2 --seed 3", capsys)


def label_files(dataset):
    """A vector in each of two kinds, and a matrix with gaps and an idle column in the third."""
    truth = dataset.train.y
    a, b, c = (data.pair_noise(truth, len(dataset.classes), 0.1, seed) for seed in range(3))
    c[::5] = -1
    Path("labels").mkdir()
    Path("labels/a.json").write_text(json.dumps(a.tolist()))
    np.save("labels/b.npy", b.numpy())
    torch.save(torch.stack([torch.full_like(c, -1), c], 1), "labels/c.pt")
    return "--labels labels/a.json labels/b.npy labels/c.pt"


@pytest.mark.parametrize("annotators", ["", "--annotators 2"])
def test_the_weights_are_a_clones_with_files_of_labels(annotators, capsys):
    labels = label_files(data.load_digits())
    assert_same_as_a_clone(f"{labels} {annotators} --base dividemix --epochs 3 --limit 300", capsys)


@pytest.mark.slow
def test_the_weights_are_a_clones_with_files_of_labels_for_the_archive(monkeypatch, capsys):
    stand_in_archive(monkeypatch)
    labels = label_files(data.load_cifar("cifar100", Path("datasets")))
    command = f"--dataset cifar100 {labels} --backbone cnn --image-size 16 --base promix --epochs 3"
    assert_same_as_a_clone(command, capsys)


@pytest.mark.slow
def test_the_weights_are_a_clones_with_files_of_labels_for_dopanim(stand_in_dino, capsys):
    labels = label_files(data.load_dopanim(dopanim()))
    assert_same_as_a_clone(f"--dataset dopanim {labels} --annotators 2 --epochs 3", capsys)


@pytest.mark.slow
@pytest.mark.parametrize("selection", ["biased", "self"])
def test_the_weights_are_a_clones_under_any_selection(selection, capsys):
    assert_same_as_a_clone(f"--selection {selection} --annotators 4 --epochs 4", capsys)


@pytest.mark.slow
@each_base
def test_the_weights_are_a_clones_on_cifar100(base, capsys):
    for number in range(11):  # few, as the network is the paper's
        folder = Path("datasets/cifar100", "train" if number < 8 else "test", COLOURS[number % 3])
        picture(folder / f"{number}.png", number, number)
    command = f"--dataset cifar100 --noise idn30 --annotators 2 --base {base} --epochs 3"
    assert_same_as_a_clone(f"{command} --limit 6", capsys)


@pytest.mark.slow
@each_base
@pytest.mark.parametrize("answers", ["", "--annotators 2", "--annotators 3 --variant rand"])
def test_the_weights_are_a_clones_on_dopanim(base, answers, stand_in_dino, capsys):
    dopanim()
    command = f"--dataset dopanim {answers} --base {base} --epochs 3 --limit 14"
    assert_same_as_a_clone(command, capsys)


@pytest.mark.slow
def test_the_weights_are_a_clones_on_flickr_ldl(capsys):
    root = Path("datasets/flickr_ldl")
    lines = ["name amusement awe contentment excitement anger disgust fear sadness"]
    for number in range(20):
        picture(root / f"images/{number}.jpg", number, number)
        votes = np.roll([7, 2, 1, 1, 0, 0, 0, 0], number)
        lines.append(" ".join([f"{number}.jpg", *map(str, votes)]))
    (root / "ground_truth.txt").write_text("\n".join(lines))
    command = "--dataset flickr_ldl --annotators 2 --base anne --epochs 3 --seed 1"
    assert_same_as_a_clone(f"{command} --limit 10 --image-size 32", capsys)


@pytest.mark.slow
def test_the_weights_are_a_clones_on_chaoyang(capsys):
    root = Path("datasets/chaoyang")
    rows = []
    for number in range(16):
        name = f"{'train' if number < 12 else 'test'}/{number}.JPG"
        picture(root / name, number, number)
        label = number % 4
        answers = {"label_A": label, "label_B": label, "label_C": (label + number % 3 // 2) % 4}
        rows.append({"name": name, "label": label} | answers)
    (root / "train_label.json").write_text(json.dumps(rows[:12]))
    (root / "test.json").write_text(json.dumps(rows[12:]))
    command = "--dataset chaoyang --base promix --epochs 3"
    assert_same_as_a_clone(f"{command} --limit 10 --image-size 32", capsys)


@each_base
@pytest.mark.parametrize("dataset", ["digits", "cifar100"])
def test_the_full_schedules_are_a_clones(dataset, base):
    for number in range(6):
        folder = Path("datasets/cifar100", "train" if number < 4 else "test", COLOURS[number % 2])
        picture(folder / f"{number}.png", number, number)
    ours, _ = paper.read(paper.Settings(dataset=dataset, base=base, device="cpu"))
    clones, _ = resolved(f"--dataset {dataset} --base {base} --device cpu")
    assert vars(ours) == {name: getattr(clones, name) for name in vars(ours)}


@pytest.mark.slow
@each_base
@pytest.mark.parametrize(("bf16", "precision"), [(True, torch.bfloat16), (False, torch.float16)])
def test_on_a_pretend_card_they_learn_in_16_bits_from_resident_data(base, bf16, precision, capsys):
    spy = mock.patch.object(paper, "algorithm_1", wraps=paper.algorithm_1)
    with pretend_cuda(bf16=bf16), spy as loop:
        paper.main(f"--base {base} --annotators 2 --noise idn20 --epochs 3".split())
        _, _, learners, *_ = loop.call_args.args
        assert learners[0].inputs.x.is_cuda
    assert all(one.net.autocast and one.net.autocast_type == precision for one in learners)
    assert last_accuracy(capsys.readouterr().out) > 70


# ---- Their checkpoints, in the package


def predicted(command, capsys):
    capsys.readouterr()
    predict.main([*command.split(), "--probabilities", "--device=cpu"])
    printed = capsys.readouterr()
    probs = pd.read_csv(io.StringIO(printed.out)).filter(like="p_")
    return torch.tensor(probs.to_numpy()).float(), printed.err


def test_a_released_checkpoint_predicts_as_its_networks_do(capsys):
    (path,) = (ROOT / "tests/fixtures/format2-six").glob("*.pt")
    saved = torch.load(path, weights_only=True)
    test = data.load_digits().test
    nets = [models.Network("mlp", 10, 64).eval() for _ in saved["learners"]]
    for net, learner in zip(nets, saved["learners"], strict=True):
        net.load_state_dict(learner["net"])
    inputs = augment.Inputs(test.x, saved["mean"], saved["deviation"], torch.device("cpu"))
    expected = paper.predict(nets, inputs)
    assert (expected.argmax(1) == test.y).float().mean() > 0.85

    np.savez("new.npz", x_test=test.x.numpy())
    probs, notes = predicted(f"{path} new.npz", capsys)
    torch.testing.assert_close(probs, expected, atol=1e-4, rtol=0)
    assert "stopped after epoch 4 of 6" in notes
    torch.testing.assert_close(retina.load(path)(test.x), expected)


@pytest.mark.parametrize("backbone", ["cnn --image-size 16 --framing crop", "dinov2"])
def test_a_checkpoint_predicts_images_as_a_clones_run_does(backbone, stand_in_dino, capsys):
    dopanim()
    command = f"--dataset dopanim --backbone {backbone} --base dividemix --epochs 2 --device cpu"
    paper.main(command.split())
    trained(command)
    (path,) = Path().glob("*.pt")
    ours, _ = predicted(f"{path} datasets/dopanim/test", capsys)
    clones, _ = predicted("run datasets/dopanim/test", capsys)
    assert ours.shape == (6, 3) and torch.equal(ours, clones)


@pytest.mark.parametrize("content", [torch.arange(6), [1, 2], {"settings": {}}, b"", b"a,b\n1,2\n"])
def test_another_file_is_no_checkpoint(content, capsys):
    if isinstance(content, bytes):
        Path("other.pt").write_bytes(content)
    else:
        torch.save(content, "other.pt")
    np.savez("new.npz", x_test=np.eye(3))
    assert "other.pt is damaged or is not" in refusal(capsys, "other.pt new.npz", predict.main)


# ---- Copied out

# None in sys.modules would not do: scikit-learn takes that for an imported pandas.
HIDING = """
import sys
from importlib.machinery import PathFinder

class Finder(PathFinder):
    @classmethod
    def find_spec(cls, name, *rest):
        if name not in ("retina", "pandas", "matplotlib", "tqdm", "transformers"):
            return super().find_spec(name, *rest)

sys.meta_path[sys.meta_path.index(PathFinder)] = Finder
"""


@pytest.mark.slow
def test_the_readmes_six_files_learn_with_nothing_else(monkeypatch):
    (copy,) = re.findall(r"cp (.*?) mine\b", (ROOT / "README.md").read_text("utf-8"))
    Path("mine").mkdir()
    subprocess.run(["cp", *copy.split(), Path("mine").resolve()], cwd=ROOT, check=True)
    assert {path.name for path in Path("mine").iterdir()} == SIX

    Path("sitecustomize.py").write_text(HIDING)  # which Python imports as it starts
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    probe = subprocess.run([sys.executable, "-c", "import pandas"], cwd="mine", capture_output=True)
    assert b"ModuleNotFoundError" in probe.stderr

    command = [sys.executable, "train.py", "--epochs", "10"]
    done = subprocess.run(command, cwd="mine", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert last_accuracy(done.stdout) > 85

    saved = saved_in("mine")
    test = data.load_digits().test
    net = models.Network("mlp", 10, test.x.shape[1]).eval()
    net.load_state_dict(saved["learners"][0]["net"])
    _, logits = net((test.x - saved["mean"]) / saved["deviation"])
    assert (logits.argmax(1) == test.y).float().mean() > 0.8


ALONE = {
    "selection": """
        probs = torch.eye(3).repeat(3, 1)
        assert m.anne_split(torch.rand(9, 4), probs, torch.arange(9) % 3).clean.all()""",
    "losses": """
        terms = m.dividemix_loss(torch.zeros(2, 2), torch.eye(2), 1, torch.ones(2) / 2, 4)
        assert terms["noisy"] == 1""",
    "models": "assert m.Network('cnn', 5)(torch.rand(2, 3, 32, 32))[1].shape == (2, 5)",
    "data": """
        items = m.load_digits().train
        assert (m.instance_dependent_noise(items.x, items.y, 10, 0.5, 0) != items.y).any()""",
    "crossfit": """
        class Net(torch.nn.Linear):
            def forward(self, x):
                return x, super().forward(x)
        torch.manual_seed(0)
        y = torch.arange(300) % 3
        labels = torch.where(torch.arange(300) < 60, (y + 1) % 3, y)
        answers = torch.stack([torch.arange(300), 0 * y, labels], 1)
        _, blind, test = m.fit(lambda: Net(3, 3), 5 * torch.eye(3)[y], answers, 3, batch_size=16)
        assert torch.equal(blind.argmax(1), y)  # where only 240 answers are right
        posterior = m.weigh(blind, answers, most_trust=float(test.trust))
        assert (posterior.argmax(1) == y).sum() > 270""",
    "augment": "assert m.strong(torch.zeros(9, 3, 32, 32).byte()).shape == (9, 3, 32, 32)",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ALONE)
def test_a_module_works_when_copied_alone(name):
    shutil.copy(ROOT / ("retina/methods" if name == "crossfit" else "") / f"{name}.py", ".")
    others = [path.stem for path in ROOT.glob("*.py") if path.stem != name] + ["retina"]
    block = f"sys.modules.update(dict.fromkeys({others}))"  # in case they are installed
    script = f"import sys, torch; {block}; import {name} as m\n{textwrap.dedent(ALONE[name])}"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_the_example_loop_beats_plain_training(monkeypatch):
    monkeypatch.setitem(sys.modules, "losses", paper.losses)
    monkeypatch.setitem(sys.modules, "selection", paper.selection)
    example = runpy.run_path(str(ROOT / "examples/own_loop.py"))
    assert example["train"](teach=True) > example["train"](teach=False) + 0.1
