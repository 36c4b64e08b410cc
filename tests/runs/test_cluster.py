"""The docs' commands under a plain shell, with the signals that a scheduler sends."""

import os
import random
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.conftest import ROOT, checkpoint, metrics, picture, same_weights, trained

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="needs sh")]

EPOCHS = 30
SHORTER = f"--backbone cnn --image-size 16 --batch-size 8 --epochs {EPOCHS} --warmup 2"
FOLDER = "results/cifar100-idn50-anne-seed0"


@pytest.fixture
def command():
    """The README's, shortened, on generated class folders."""
    for number in range(36):
        part = "train" if number < 24 else "test"
        picture(Path(f"datasets/cifar100/{part}/{number % 3}/{number}.png"), number, seed=number)
    readme = (ROOT / "README.md").read_text("utf-8")
    (flags,) = re.findall(
        r"^python train\.py (--dataset cifar100 .*--resume)$", readme, re.MULTILINE
    )
    return f"{shlex.join([sys.executable, str(ROOT / 'train.py')])} {flags} {SHORTER}"


def wait_for(start, process):
    return next((line for line in process.stdout if line.startswith(start)), None)


def test_a_loop_that_is_stopped_at_random_ends_as_an_unbroken_run(command):
    rng = random.Random(0)
    script = f"until sh -c {shlex.quote(f'echo pid $$; exec {command}')}; do :; done"
    with subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE, text=True) as loop:
        for name in ("SIGKILL", "SIGTERM", "SIGKILL", "SIGUSR1", "SIGTERM"):
            pid = int(wait_for("pid", loop).split()[1])
            for _ in range(rng.randint(1, 4)):
                wait_for("epoch", loop)
            time.sleep(rng.uniform(0, 0.05))
            os.kill(pid, getattr(signal, name))
        assert wait_for("finished", loop)

    assert os.listdir("results") == [Path(FOLDER).name]
    assert [record["epoch"] for record in metrics(FOLDER)] == list(range(1, EPOCHS + 1))
    trained(" ".join(shlex.split(command)[2:]), "unbroken")
    assert same_weights(FOLDER, "unbroken")


def test_the_docs_slurm_line_lets_python_get_the_warning(command):
    """With --signal=B:USR1, Slurm signals the batch shell and none of its children."""
    page = (ROOT / "docs/paper.md").read_text("utf-8")
    (line,) = re.findall(r"^sbatch .*$", page, re.MULTILINE)
    assert "--signal=B:USR1" in line
    words = shlex.split(line)
    Path("batch.sh").write_text(f"#!/bin/sh\n{words[words.index('--wrap') + 1]}\n")
    Path("jobs.txt").write_text(f"false\n{command} --out 'my run'\n")

    environment = os.environ | {"SLURM_ARRAY_TASK_ID": "2"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(["sh", "batch.sh"], env=environment, **pipes) as job:
        assert wait_for("epoch 3 ", job)
        job.send_signal(signal.SIGUSR1)
        _, errors = job.communicate()
    assert job.returncode == 1 and errors.endswith("with --resume to continue\n")
    assert 3 <= len(checkpoint("my run")["history"]) < EPOCHS
