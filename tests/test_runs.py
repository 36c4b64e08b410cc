"""Tests of the run folder: stopping, resuming, moving, and folders that a release wrote."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import data
import engine
import flags
import predict
import presets
import progress
import runs
import train
from tests.conftest import (
    ROOT,
    SMALL,
    blobs,
    checkpoint,
    dopanim,
    metrics,
    photos,
    refusal,
    run,
    same_weights,
    stop_after,
    table,
)

CPU = torch.device("cpu")
FIXTURES = ROOT / "tests/fixtures"


def config(folder="run"):
    return json.loads(Path(folder, "config.json").read_text())


# ---- Which folder, and which settings


def test_a_run_is_never_overwritten(capsys):
    blobs()
    command = "--dataset blobs.npz --epochs 1"
    for extra in ("", "", " --resume"):
        train.main((command + extra).split())
    assert sorted(os.listdir("results")) == ["blobs-anne-seed0", "blobs-anne-seed0-2"]
    assert "add --resume" in refusal(capsys, command + " --out results/blobs-anne-seed0")
    Path("labels.csv").write_text("mine")
    assert "holds a labels.csv" in refusal(capsys, command + " --out . --resume")


def test_resume_finds_its_own_folder_and_leaves_a_finished_one_alone(capsys):
    blobs()
    commands = [
        f"--dataset blobs.npz --method majority --epochs {epochs} --rho 0.5".split()
        for epochs in (1, 2)
    ]
    for command in commands:
        train.main(command)
    Path("results/blobs-majority-seed0/labels.csv").write_text("edited")
    train.main([*commands[0], "--resume"])
    assert (
        Path("results/blobs-majority-seed0/labels.csv").read_text() == "edited"
        and len(os.listdir("results")) == 2
    )
    assert "ignores --rho" in capsys.readouterr().out


def test_resume_names_what_differs(capsys):
    blobs()
    run("--dataset blobs.npz --epochs 2")
    command = "--dataset moved.npz --epochs 2 --out run --resume"
    blobs("moved.npz", edit=lambda arrays: arrays["labels"][0].fill(3))
    assert "the answers differ" in refusal(capsys, command)
    blobs("moved.npz", edit=lambda arrays: arrays["x_train"][0].fill(3))
    assert "the training items differ" in refusal(capsys, command)
    blobs("moved.npz")
    assert "lr was 0.004, now 0.1" in refusal(capsys, command + " --lr 0.1")
    train.main(command.split())
    assert len(metrics()) == 2


def test_resume_prefers_the_run_that_this_command_began():
    blobs(n=40)
    for extra in ("", "--lr 0.1", "--batch-size 8", "--precision bfloat16"):
        with stop_after(1):
            train.train(flags.parse(f"--dataset blobs.npz --epochs 2 {extra}".split()))

    def finished(command):
        train.main(f"--dataset blobs.npz --resume {command}".split())
        return sorted(path.parent.name[-2:] for path in Path("results").glob("*/summary.json"))

    assert finished("--lr 0.1") == ["-2"]
    assert finished("--epochs 2") == ["-2", "d0"]


@pytest.mark.slow
def test_a_resumed_run_keeps_its_settings_when_defaults_move(monkeypatch, capsys):
    photos()
    command = f"--dataset photos --labels export.csv {SMALL} --base promix --epochs 4 --seed 3"
    run(command, "unbroken")
    with stop_after(2):
        run(command)
    monkeypatch.setattr(presets, "OUR_PIXELS", presets.OUR_PIXELS._replace(lr=0.5))
    assert "base was promix, now anne" in refusal(capsys, "--out run --resume --base anne")
    assert "seed was 3, now 0" in refusal(capsys, "--out run --resume --seed 0")
    assert "published was False" in refusal(capsys, "--out run --resume --published")
    run("--resume")
    assert same_weights("run", "unbroken")
    assert "ignores" not in capsys.readouterr().out


def test_a_resume_says_what_it_inherits_and_records_what_it_changes(capsys):
    blobs(n=40)
    with stop_after(1):
        run("--dataset blobs.npz --selection biased --epochs 4 --warmup 3")
    assert "epochs was 4, now 2" in refusal(capsys, "--out run --resume --epochs 2")
    os.rename("blobs.npz", "moved.npz")
    with stop_after(2):
        run("--resume --dataset moved.npz --precision bfloat16")
    capsys.readouterr()
    run("--resume")
    output = capsys.readouterr().out
    assert "keeps its own settings: selection biased" in output and "in bfloat16" in output


@pytest.mark.slow
@pytest.mark.audits
def test_a_run_keeps_its_synthetic_answers_on_another_processor(monkeypatch, capsys):
    def rounds_otherwise(*args, generate=data.instance_dependent_noise):
        labels = generate(*args)
        labels[:30] = (labels[:30] + 1) % 10
        return labels

    command = "--base dividemix --epochs 3 --limit 300 --holdout 0.1"
    run(command, "unbroken")
    with stop_after(2):
        run(command)
    shutil.copytree("run", "without")
    Path("without/synthetic.npy").write_bytes(b"")
    monkeypatch.setitem(data.NOISES, "idn", rounds_otherwise)
    run("--resume")
    assert same_weights("run", "unbroken")
    assert table("run/answers.csv") == table("unbroken/answers.csv")
    assert "the answers differ" in refusal(capsys, "--out without --resume")


# ---- Stopping


@pytest.mark.parametrize(("seconds", "expected"), [(1000, [1, 5]), (0, [1, 2, 3, 4, 5])])
def test_the_checkpoint_is_written_first_on_a_timer_and_last(seconds, expected, monkeypatch):
    def save(state, file, save=torch.save):
        written.append(len(state["history"]))
        save(state, file)

    written = []
    blobs(n=40)
    monkeypatch.setattr(runs, "CHECKPOINT_SECONDS", seconds)
    monkeypatch.setattr(torch, "save", save)
    run("--dataset blobs.npz --method majority --epochs 5")
    assert written == expected


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_signal_in_mid_epoch_saves_the_last_finished_one(name, monkeypatch):
    def step(self, number, share):
        if self.epoch == 4 and share > 0.5:
            signal.raise_signal(getattr(signal, name))

    def save(*args, save=torch.save):
        if Path("run/checkpoint.pt").exists():  # an impatient second signal, during the last write
            signal.raise_signal(getattr(signal, name))
        save(*args)

    blobs()
    command = "--dataset blobs.npz --epochs 6"
    with monkeypatch.context() as patch, runs.handling(signal.SIGINT, signal.default_int_handler):
        patch.setattr(progress.Progress, "step", step)
        patch.setattr(torch, "save", save)
        with pytest.raises(SystemExit, match="--resume"):
            train.main(f"{command} --out run".split())
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert len(metrics()) == 4 and metrics() == checkpoint()["history"]
    run("--resume")
    run(command, "unbroken")
    assert same_weights("run", "unbroken")


def test_sigterm_before_the_first_epoch_ends_in_one_line(monkeypatch):
    monkeypatch.setattr(train, "build", lambda *_, **__: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match="--resume"):
        train.main(["--limit=50"])


def test_the_time_left_follows_the_pace_of_teaching(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    learners = [engine.Learner.__new__(engine.Learner) for _ in range(2)]

    def work(learner, seconds):
        for share in (0.5, 1.0):
            clock[0] += seconds / 2
            learner.on_step(share)

    with progress.Progress(learners, range(12), warmup=1) as bar:
        clock[0] += 500  # compiling
        work(learners[0], 5)
        assert bar.text() == "epoch 1/12, warm-up, over 01:55 left"
        work(learners[1], 5)
        bar.end_epoch(12.5)
        assert bar.text() == "epoch 2/12, test 12.5%"
        work(learners[0], 30)
        assert bar.text() == "epoch 2/12, test 12.5%, about 10:30 left"


@pytest.mark.slow
def test_a_kill_between_any_two_writes_resumes(monkeypatch):
    blobs(n=40)
    command, replace, left = "--dataset blobs.npz --base dividemix --epochs 2", Path.replace, [99]

    def die_in_time(source, target):
        left[0] -= 1
        if left[0] == -1:
            raise KeyboardInterrupt
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", die_in_time)
    run(command, "unbroken")
    for write in range(99 - left[0]):
        left[0] = write
        with pytest.raises(KeyboardInterrupt):
            run(command, write)
        run(command + " --resume", write)
        assert same_weights(write, "unbroken") and len(metrics(write)) == 2
        assert sorted(os.listdir(str(write))) == sorted(os.listdir("unbroken"))


@pytest.mark.slow
def test_a_killed_process_resumes():
    blobs()
    command = "--dataset blobs.npz --base dividemix --epochs 12"
    with subprocess.Popen(
        [sys.executable, ROOT / "train.py", *command.split(), "--out", "run"],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
    ) as process:
        while process.poll() is None and not Path("run/metrics.jsonl").exists():
            time.sleep(0.01)
        process.kill()
    assert 0 < len(metrics()) < 12 and metrics() == checkpoint()["history"]
    run(command + " --resume"), run(command, "unbroken")
    assert same_weights("run", "unbroken")


# ---- Folders that a release wrote


@pytest.mark.audits
def test_a_format_1_folder_still_opens():
    """Written by the first release, and stopped after three of four epochs. Never regenerate it."""
    shutil.copytree(ROOT / "tests/fixtures/format1", "old")
    rows = predict.predict(Path("old"), predict.read_items(Path("old/data.npz"), "train"), CPU)
    assert [row[1] for row in rows] == ["left", "right"] * 8
    run("--dataset old/data.npz --base dividemix --epochs 4 --lr 0.01 --resume", "old")
    assert len(metrics("old")) == 4 and len(table("old/labels.csv")) == 16


@pytest.mark.parametrize("base", ["anne", "promix"])
def test_a_released_run_on_features_resumes_without_its_flags(base):
    """Written by the first release through fixtures/stopped_run.py, after six of eight epochs."""
    shutil.copytree(FIXTURES / f"format1-{base}", "run")
    shutil.move("run/data.npz", ".")
    before = metrics()
    run("--resume --device cpu")
    assert len(metrics()) == 8 and metrics()[:6] == before
    rows = predict.predict(Path("run"), predict.read_items(Path("data.npz"), "train"), CPU)
    assert [row[1] for row in rows] == ["left", "right"] * 8


@pytest.mark.audits
@pytest.mark.parametrize(("method", "networks"), [("crossfit", 3), ("dividemix", 2)])
def test_a_run_of_the_second_release_resumes_whole(method, networks):
    """Written by a092c45, after six of eight epochs. The third annotator only guesses.

    Crossfit has trusted labels, and DivideMix has held-out items.
    """
    shutil.copytree(FIXTURES / f"format1-a092c45-{method}", "run")
    for path in [*Path("run").glob("*.npz"), *Path("run").glob("*.csv")]:
        shutil.move(path, ".")
    before = metrics()
    summary = run("--resume --device cpu")
    assert len(metrics()) == 8 and metrics()[:6] == before
    assert len(checkpoint()["learners"]) == networks
    assert summary["trusted"] == 2 if method == "crossfit" else summary["holdout"]["items"] == 6
    rows = predict.predict(Path("run"), predict.read_items(Path("data.npz"), "train"), CPU)
    assert [row[1] for row in rows] == ["left", "right"] * 12
    corrected = {int(row["item"]): row["label"] for row in table("run/labels.csv")}
    assert [corrected[item] for item in range(24)] == ["left", "right"] * 12


def stopped_by_the_first_release(command):
    archive = subprocess.run(["git", "-C", ROOT, "archive", "bbca452"], capture_output=True)
    if archive.returncode:
        pytest.skip("needs the project's git history")
    Path("release.tar").write_bytes(archive.stdout)
    os.mkdir("release")
    subprocess.run(["tar", "-xf", "release.tar", "-C", "release"], check=True)
    script = [sys.executable, FIXTURES / "stopped_run.py", "release", "1"]
    subprocess.run([*script, *command.split()], check=True)


@pytest.mark.slow
def test_a_released_cifar_run_keeps_its_network():
    photos(place="datasets/cifar100/{split}/{name}/{i}.png")
    command = "--dataset cifar100 --annotators 2 --limit 4 --epochs 2 --device cpu"
    stopped_by_the_first_release(command)
    train.main(f"{command} --resume".split())
    (folder,) = Path("results").iterdir()
    assert len(metrics(folder)) == 2
    assert checkpoint(folder)["preprocessing"]["backbone"] == "preact18"


@pytest.mark.slow
def test_a_released_vote_on_cifar_keeps_its_random_ties():
    photos(place="datasets/cifar100/{split}/{name}/{i}.png")
    command = "--dataset cifar100 --method majority --backbone cnn --epochs 2 --device cpu"
    stopped_by_the_first_release(f"{command} --out old")
    assert run(f"{command} --resume", "old")["rules"].endswith("ties broken at random")
    assert run(command, "new")["rules"].endswith("ties to the rarer class")


@pytest.mark.slow
def test_dopanims_answers_ignore_the_seed_but_a_released_run_keeps_its_own():
    dopanim()
    command = f"--dataset dopanim --annotators 2 --variant rand --epochs 2 {SMALL}"
    stopped_by_the_first_release(f"{command} --seed 1 --out old")
    run(f"{command} --seed 1 --resume", "old")
    run(f"{command} --seed 1", "one")
    run(f"{command} --seed 2", "two")
    old, one, two = (config(folder)["data"]["answers"] for folder in ("old", "one", "two"))
    assert len(metrics("old")) == 2
    assert old != one == two


def test_a_pickle_is_not_run(capsys):
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    blobs(), os.mkdir("run"), torch.save(Trap(), "run/checkpoint.pt")
    assert (
        "not RETINA's" in refusal(capsys, "run blobs.npz", predict.main)
        and not Path("sprung").exists()
    )
