"""However a run is stopped, its folder holds a whole epoch to go on from."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from retina import console, train
from retina.paper import train as paper
from retina.runs import folder
from retina.training import progress
from tests.conftest import ROOT, blobs, checkpoint, metrics, run, same_weights, trained


@pytest.mark.parametrize(("seconds", "expected"), [(1000, [1, 5]), (0, [1, 2, 3, 4, 5])])
def test_the_checkpoint_is_written_first_on_a_timer_and_last(seconds, expected, monkeypatch):
    def save(state, file, save=torch.save):
        written.append(len(state["history"]))
        save(state, file)

    written = []
    blobs(n=40)
    monkeypatch.setattr(folder, "CHECKPOINT_SECONDS", seconds)
    monkeypatch.setattr(torch, "save", save)
    trained("--dataset blobs.npz --method majority --epochs 5")
    assert written == expected


@pytest.mark.parametrize(
    ("name", "method"), [("SIGTERM", "crossfit"), ("SIGUSR1", "majority"), ("SIGINT", "retina")]
)
def test_a_signal_in_mid_epoch_saves_the_last_finished_one(name, method, monkeypatch):
    def step(self, number, share):
        if self.epoch == 4 and share > 0.5:
            signal.raise_signal(getattr(signal, name))

    def save(*args, save=torch.save):
        if Path("run/checkpoint.pt").exists():  # an impatient second signal, during the last write
            signal.raise_signal(getattr(signal, name))
        save(*args)

    blobs()
    command = f"--dataset blobs.npz --method {method} --epochs 6"
    with (
        monkeypatch.context() as patch,
        console.handling([signal.SIGINT], signal.default_int_handler),
    ):
        patch.setattr(progress.Progress, "step", step)
        patch.setattr(torch, "save", save)
        with pytest.raises(SystemExit, match="--resume"):
            train.main(f"{command} --out run".split())
    assert all(signal.getsignal(number) == signal.SIG_DFL for number in console.STOP_SIGNALS)
    assert len(metrics()) == 4 and metrics() == checkpoint()["history"]
    trained("--resume")
    trained(command, "unbroken")
    assert same_weights("run", "unbroken")


def test_sigterm_before_the_first_epoch_ends_in_one_line(monkeypatch):
    monkeypatch.setattr(paper, "build", lambda *_, **__: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match="--resume"):
        train.main(["--limit=50"])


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
    words = [sys.executable, ROOT / "train.py", *command.split(), "--out", "run"]
    with subprocess.Popen(words) as process:
        while process.poll() is None and not Path("run/checkpoint.pt").exists():
            time.sleep(0.01)
        process.kill()
    assert 0 < len(metrics()) < 12
    run(command + " --resume")
    trained(command, "unbroken")
    assert same_weights("run", "unbroken")


def test_a_checkpoint_is_on_the_disk_before_it_replaces_the_last(monkeypatch):
    def fsync(descriptor):
        synced.add((os.fstat(descriptor).st_ino, os.fstat(descriptor).st_size))

    def replace(source, target, replace=Path.replace):
        was_synced[target.name] = (source.stat().st_ino, source.stat().st_size) in synced
        replace(source, target)

    synced, was_synced = set(), {}
    blobs(n=40)
    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(Path, "replace", replace)
    trained("--dataset blobs.npz --method majority --epochs 2")
    paper.save({"epoch": 1}, Path("alone.pt"))
    assert was_synced["checkpoint.pt"] and was_synced["alone.pt"]
