"""Which folder is a run's, and that no run or user's file is written over."""

import json
import os
import shutil
from pathlib import Path

import pytest

from retina import flags, train
from retina.paper import data
from retina.paper import train as paper
from retina.runs import origin
from retina.training.fit import fit
from tests.conftest import blobs, checkpoint, messages, refusal, stop_after


def test_a_run_is_never_overwritten(capsys):
    blobs(n=40)
    command = "--dataset blobs.npz --epochs 1"
    for extra in ("", "", " --resume"):
        train.main((command + extra).split())
    assert sorted(os.listdir("results")) == ["blobs-crossfit-seed0", "blobs-crossfit-seed0-2"]
    assert "add --resume" in refusal(capsys, command + " --out results/blobs-crossfit-seed0")
    Path("labels.csv").write_text("mine")
    assert "holds a labels.csv" in refusal(capsys, command + " --out . --resume")


def test_resume_finds_its_own_folder_and_leaves_a_finished_one_alone(capsys):
    blobs(n=40)
    commands = [
        f"--dataset blobs.npz --method crossfit --epochs {epochs} --rho 0.5".split()
        for epochs in (1, 2)
    ]
    for command in commands:
        train.main(command)
    Path("results/blobs-crossfit-seed0/labels.csv").write_text("edited")
    train.main([*commands[0], "--resume"])
    assert (
        Path("results/blobs-crossfit-seed0/labels.csv").read_text() == "edited"
        and len(os.listdir("results")) == 2
    )
    assert "ignores --rho" in capsys.readouterr().out


def begin(command):
    """Train in the folder that the command chooses. Returns its number, and the epochs it had."""
    with train.prepared(flags.typed(command.split())) as run:
        settings, measured, dataset, *_ = run.plan
        done = len(checkpoint(settings.out)["history"]) if settings.out else 0
        fit(settings, measured, dataset, run)
        return run.folder.name.partition("seed0")[2], done


@pytest.mark.parametrize(
    "other",
    [
        "--limit 30",
        "--epochs 3",
        "--selection self",
        "--annotators 2",
        "--anne-rule teacher",
        "--no-published",
        "--precision bfloat16",
    ],
)
def test_resume_continues_only_a_run_with_the_commands_own_settings(other, monkeypatch, capsys):
    digits = data.limit(data.load_digits(), 60, seed=0)
    monkeypatch.setattr(data, "load_digits", lambda: digits)
    monkeypatch.setattr(paper, "OUR_FEATURES", paper.OUR_FEATURES._replace(epochs=2))
    command = "--base anne --resume"
    with stop_after(1):
        begin(f"{command} {other}")
    with stop_after(1):
        begin(command)
    assert "seed0 differs: " in capsys.readouterr().out
    assert begin(f"{command} {other}") == ("", 1)
    assert begin(command) == ("-2", 1)


def test_other_data_under_the_same_name_is_another_run():
    command = "--dataset blobs.npz --method majority --epochs 2 --resume"
    blobs(n=40)
    begin(command)
    blobs(n=40, edit=lambda arrays: arrays["labels"][0].fill(3))
    assert begin(command) == ("-2", 0)


def test_resume_finds_its_run_after_a_move_to_another_place_and_processor(monkeypatch):
    def rounds_otherwise(*args, generate=data.NOISES["sym"]):
        labels = generate(*args)
        labels[0] = (labels[0] + 1) % 4
        return labels

    blobs(n=40)
    command = "--noise sym30 --method majority --epochs 2 --resume"
    with stop_after(1):
        begin(f"--dataset blobs.npz {command}")
    os.renames("blobs.npz", "moved/blobs.npz")
    monkeypatch.setitem(data.NOISES, "sym", rounds_otherwise)
    assert begin(f"--dataset moved/blobs.npz {command}") == ("", 1)


def test_a_run_of_other_code_is_not_this_commands(monkeypatch, capsys):
    blobs(n=40)
    command = "--dataset blobs.npz --method majority --epochs 2 --resume"
    begin(command)
    monkeypatch.setattr(origin, "CODE", "other")
    assert begin(command) == ("-2", 0)
    printed = capsys.readouterr().out
    assert (
        "code has changed" in printed and "--out results/blobs-majority-seed0 --resume" in printed
    )


def test_a_flag_that_is_newer_than_a_run_had_its_default(capsys):
    blobs(n=40)
    begin("--dataset blobs.npz --method majority --epochs 2")
    path = Path("results/blobs-majority-seed0/config.json")
    config = json.loads(path.read_text())
    del config["holdout"]
    path.write_text(json.dumps(config))
    assert "holdout was 0.0" in refusal(capsys, f"--out {path.parent} --resume --holdout 0.1")


def test_a_changed_encoder_makes_another_run(tiny_models, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "cache")
    messages()
    shutil.copytree(tiny_models / "bert", "mine")
    command = "--dataset items.csv --labels export.csv --backbone hf:mine --epochs 2 --resume"
    begin(command)
    assert begin(command) == ("", 2)
    shutil.copytree(tiny_models / "t5", "mine", dirs_exist_ok=True)
    assert begin(command) == ("-2", 0)


def test_without_resume_a_run_mentions_only_an_unfinished_twin(capsys):
    blobs(n=40)
    command = "--dataset blobs.npz --method majority --epochs 2"
    with stop_after(1):
        begin(command)
    begin(f"{command} --lr 0.1")
    assert "unfinished" not in capsys.readouterr().out
    assert begin(command) == ("-3", 0)
    assert "give --out results/blobs-majority-seed0 --resume" in capsys.readouterr().out
