"""Only one process writes to a run folder."""

import errno
import os
import signal
import subprocess
import sys

import pytest

from retina.runs import figures
from tests.conftest import ROOT, blobs, refusal, run, stop_after, trained

fcntl = pytest.importorskip("fcntl")

COMMAND = "--dataset blobs.npz --method crossfit --epochs 3"

HOLDER = """
import fcntl, sys
with open("run/.lock") as file:
    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    print(flush=True)
    sys.stdin.read()
"""


def test_a_run_holds_its_folder_until_it_ends(monkeypatch):
    def is_free():
        return subprocess.run([sys.executable, "-c", HOLDER], input=b"").returncode == 0

    blobs()
    seen = []
    monkeypatch.setattr(figures, "curves", lambda *_: seen.append(is_free()))
    run(COMMAND)
    assert seen == [False] and is_free()


def test_a_second_writer_is_refused_and_a_killed_one_leaves_no_lock(capsys):
    blobs()
    with stop_after(1):
        run(COMMAND)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as holder:
        holder.stdout.readline()
        assert "another run is writing to run" in refusal(capsys, "--out run --resume")
        holder.kill()
    assert run("--resume")["test_accuracy"] > 90


@pytest.mark.slow
def test_a_suspended_run_keeps_its_folder(capsys):
    blobs()
    words = [sys.executable, ROOT / "train.py", *COMMAND.split(), "--epochs=9999", "--out=run"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as first:
        next(line for line in first.stdout if line.startswith("run folder"))
        first.send_signal(signal.SIGSTOP)
        try:
            assert "another run is writing" in refusal(capsys, "--out run --resume")
        finally:
            first.kill()


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524])
def test_a_run_starts_and_resumes_on_a_file_system_without_locks(number, monkeypatch, capsys):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    blobs()
    monkeypatch.setattr(fcntl, "flock", flock)
    with stop_after(1):
        trained(COMMAND)
    with open("run/.lock", "w") as file:
        file.write("4242\nanother-node\n")  # what a soft lock leaves when its job is killed
    assert trained("--resume")["test_accuracy"] > 90
    assert capsys.readouterr().out.count("has no locks") == 2
