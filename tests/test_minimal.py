"""examples/minimal_train.py: six files that end with the weights of `train.py --published`."""

import re
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

import data
import models
import presets
import train
from test_retina import each_base
from tests.conftest import COLOURS, ROOT, checkpoint, metrics, picture, run
from tests.pretend_cuda import pretend_cuda

DIGITS = 1348  # to train on


def minimal(command):
    """Run the script, and return its variables."""
    with mock.patch.object(sys, "argv", ["minimal_train.py", *command.split()]):
        return runpy.run_path(str(ROOT / "examples/minimal_train.py"))


def saved_weights():
    (path,) = Path().glob("*.pt")
    return torch.load(path, weights_only=True)["nets"]


def last_accuracy(printed):
    return float(re.findall(r"test +([\d.]+)%", printed)[-1])


def assert_same_as_train(command, capsys):
    with mock.patch.object(torch.cuda, "is_available", lambda: False):
        minimal(command)
    printed = capsys.readouterr().out
    assert "clean sets" in printed  # it went past warm-up
    no_audit = mock.patch.object(train.audit, "gather_evidence", side_effect=KeyboardInterrupt)
    with no_audit, pytest.raises(KeyboardInterrupt):
        run(f"{command} --published --device cpu")
    for weights, learner in zip(saved_weights(), checkpoint()["learners"], strict=True):
        torch.testing.assert_close(weights, learner["net"], rtol=0, atol=0)
    assert last_accuracy(printed) == pytest.approx(metrics()[-1]["test_accuracy"], abs=0.01)


@each_base
def test_the_weights_are_trains_on_the_digits(base, capsys):
    assert_same_as_train(f"--base {base} --epochs 5 --warmup 2 --seed 3", capsys)


@pytest.mark.slow
@each_base
def test_the_weights_are_trains_on_class_folders(base, capsys):
    for number in range(11):  # few, as the network is the paper's
        part = "train" if number < 8 else "test"
        picture(
            Path(f"datasets/cifar100/{part}/{COLOURS[number % 3]}/{number}.png"), number, number
        )
    command = f"--dataset cifar100 --noise idn30 --annotators 2 --base {base} --epochs 3"
    assert_same_as_train(command, capsys)


@pytest.mark.slow
@pytest.mark.parametrize("selection", ["biased", "self"])
def test_the_weights_are_trains_under_any_selection(selection, capsys):
    assert_same_as_train(f"--selection {selection} --annotators 4 --epochs 4", capsys)


def test_the_full_schedules_are_the_presets():
    backbones = {"cifar100": "preact18-signed", "digits": "mlp"}
    for dataset, schedules in minimal("--epochs 2")["SCHEDULES"].items():
        for base, schedule in schedules.items():
            preset = presets.preset(dataset, backbones[dataset], base, DIGITS)
            assert schedule == (preset.lr, preset.batch_size, preset.warmup, preset.epochs)


@pytest.mark.slow
def test_the_readmes_six_files_learn_with_nothing_else():
    (copy,) = re.findall(r"cp (.*?) mine\b", (ROOT / "README.md").read_text("utf-8"))
    Path("mine").mkdir()
    subprocess.run(["cp", *copy.split(), Path("mine").resolve()], cwd=ROOT, check=True)
    copied = {path.stem for path in Path("mine").iterdir()}
    assert len(copied) == 6

    ours = {path.stem for path in ROOT.glob("*.py")} | {"answers"}  # in case they are installed
    absent = [*ours - copied, "pandas", "matplotlib", "tqdm", "transformers"]
    script = f"import sys; sys.modules.update(dict.fromkeys({absent})); import minimal_train"
    command = [sys.executable, "-c", script, "--epochs", "10"]
    printed = subprocess.run(command, cwd="mine", check=True, capture_output=True, text=True).stdout
    assert last_accuracy(printed) > 85

    saved = torch.load(*Path("mine").glob("*.pt"), weights_only=True)
    test = data.load_digits().test
    net = models.Network(saved["backbone"], len(saved["classes"]), test.x.shape[1]).eval()
    net.load_state_dict(saved["nets"][0])
    _, logits = net((test.x - saved["mean"]) / saved["deviation"])
    assert (logits.argmax(1) == test.y).float().mean() > 0.8


@pytest.mark.slow
@each_base
@pytest.mark.parametrize(("bf16", "precision"), [(True, torch.bfloat16), (False, torch.float16)])
def test_on_a_pretend_card_it_learns_in_16_bits_from_resident_data(base, bf16, precision, capsys):
    with pretend_cuda(bf16=bf16):
        names = minimal(f"--base {base} --annotators 2 --noise idn20 --epochs 3")
        assert names["inputs"].x.is_cuda
    assert all(net.autocast and net.autocast_type == precision for net in names["nets"])
    assert last_accuracy(capsys.readouterr().out) > 70


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("--noise flip50", "write idn0 to idn99"),
        ("--noise idn100", "write idn0 to idn99"),
        ("--annotators 1", "2 or more"),
        ("--epochs 5 --warmup 5", "must exceed --warmup"),
        ("--seed -1", "from 0"),
    ],
)
def test_a_bad_flag_is_named(command, message):
    with pytest.raises(SystemExit, match=f"^error: .*{message}"):
        minimal(command)
