"""A run folder while it is written: its lock, its config.json, its checkpoint and its log."""

import contextlib
import copy
import io
import json
import math
import os
import signal
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch

from retina import files
from retina.audit.calibration import Calibration
from retina.console import STOP_SIGNALS, Say, handling, stopping_afterwards
from retina.methods.folds import Blind
from retina.paper import data
from retina.paper import train as paper
from retina.paper.data import InputError
from retina.paper.train import Learner
from retina.runs import board, figures, lock
from retina.runs.checkpoint import as_bytes, load_checkpoint
from retina.runs.config import MANNER, PLACES, check_unchanged, read_config, read_summary
from retina.runs.naming import check_free, new_folder
from retina.runs.origin import files_fingerprint, fingerprint
from retina.runs.resume import Plan
from retina.training.log import Log
from retina.upgrade import FORMAT

LIBRARIES = ("torch", "torchvision", "numpy", "scikit-learn")
CHECKPOINT_SECONDS = 120  # between two writes, at least

_TABLES = ("labels.csv", "answers.csv", "annotators.csv")
_FINISHING = ".finishing"


def json_lines(history: Sequence[dict[str, Any]]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in history).encode()


class Run(Log):
    """A run folder. It is not touched before `begin`, so bad input leaves none."""

    def __init__(self, plan: Plan, say: Say, started: float) -> None:
        super().__init__()
        self.plan = plan
        self.started = started  # so that reading and encoding count
        self._say = say
        self._settings = plan.settings
        self._is_open = False
        self._lock: BinaryIO | None = None
        self._board: board.Board | None = None
        out = plan.settings.out
        if out and out.is_dir():  # now, and not after encoding the images
            self._take_lock(out)

    def _take_lock(self, folder: Path) -> None:
        if not self._lock and os.access(folder, os.W_OK):
            self._lock = lock.hold(folder, self._say)

    def close(self) -> None:
        """Let another process write to the folder."""
        if self._board:
            self._board.close()
        if self._lock:
            self._lock.close()
            self._lock = None

    def begin(self) -> None:
        """Make the folder, or read it. It keeps synthetic answers, as --labels reads them."""
        self._open()
        if self._settings.noise:
            labels = data.columns(self.plan.dataset.answers, len(self.plan.dataset.train))  # (N, M)
            files.write_array(self.folder / "synthetic.npy", labels.short().numpy())

    def _open(self) -> None:
        if self._is_open:
            return
        self._is_open = True
        self.folder: Path = self._settings.out or new_folder(self.plan.config)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._take_lock(self.folder)
        check_free(self.folder, self._settings.resume)
        self._write_or_check()
        for leftover in self.folder.glob(".*.partial"):
            leftover.unlink()

        self.saved = {}  # the checkpoint that the folder held
        if (self.folder / "checkpoint.pt").exists():
            self.saved = load_checkpoint(self.folder)
        elif self.summary():
            problem = f"{self.folder} has finished, but its checkpoint.pt is gone"
            raise InputError(f"{problem}; restore it, or delete summary.json to train again")
        self.history = self.saved.get("history", [])
        self.histogram = self.saved.get("histogram", {})
        self.started -= self.history[-1]["seconds"] if self.history else 0
        self._unwritten: dict[str, Any] | None = None  # the last finished epoch's checkpoint
        self._written_at = -math.inf  # so that a full disk shows in the first epoch
        self._saves_on_exit = False

        state = f", with {len(self.history)} epochs done" if self._settings.resume else ""
        self._say(f"run folder  {self.folder}{state}")

    def _write_or_check(self) -> None:
        config = self.plan.config
        old = read_config(self.folder)
        if not old:
            origin = {"format": FORMAT, "versions": {name: version(name) for name in LIBRARIES}}
            origin["files"] = files_fingerprint(config)
            files.write_json(self.folder / "config.json", config | origin)
            return
        check_unchanged(self.folder, config)
        if not self.summary():  # the next resume starts from where the files lie now
            latest = {name: config[name] for name in (PLACES | MANNER) & config.keys()}
            latest["code"] = config["code"]
            files.write_json(self.folder / "config.json", old | latest)

    def is_whole(self) -> bool:
        """Whether it has finished, and still holds its last epoch and its tables."""
        if not (self._settings.out and read_summary(self._settings.out)):
            return False
        self._open()
        tables = self.summary()["tables"]
        has_files = all((self.folder / name).exists() for name in [*tables, "metrics.jsonl"])
        is_mixed = (self.folder / _FINISHING).exists()
        return has_files and not is_mixed and len(self.history) == self._settings.epochs

    def fingerprints_of_tables(self) -> dict[str, str]:
        paths = [self.folder / name for name in _TABLES]
        return {path.name: fingerprint([path]) for path in paths if path.exists()}

    def summary(self) -> dict[str, Any]:
        return read_summary(self.folder)

    def restore(self, learners: Sequence[Learner]) -> None:
        """Put the learners, the random generators and the log where the checkpoint left them."""
        if self.saved:
            paper.restore(learners, self.saved)
        files.replace_file(self.folder / "metrics.jsonl", json_lines(self.history))
        if self._settings.tensorboard:
            self._board = board.Board(self.folder / "tensorboard", self.history)

    @stopping_afterwards()
    def save(self, learners: Sequence[Learner], classifier: list[int], how: dict[str, Any]) -> None:
        """Keep a finished epoch. Within `saving_on_exit` its checkpoint waits for a timer."""
        with (self.folder / "metrics.jsonl").open("ab") as file:
            file.write(json_lines(self.history[-1:]))
        if self._board:
            self._board.add(self.history[-1])
        self._unwritten = {
            "format": FORMAT,
            "classes": self.plan.dataset.classes,
            "preprocessing": how,
            "classifier": classifier,  # the learners whose networks predict
            "epochs": self._settings.epochs,
            **copy.deepcopy(paper.snapshot(learners)),
            "history": list(self.history),
            "histogram": self.histogram,
        }
        is_due = time.monotonic() - self._written_at >= CHECKPOINT_SECONDS
        if is_due or not self._saves_on_exit:
            self.write()

    def write(self) -> None:
        """Write the waiting epoch's checkpoint, and draw the curves up to it."""
        checkpoint = self._unwritten
        if checkpoint is None:
            return
        files.replace_file(self.folder / "checkpoint.pt", as_bytes(checkpoint))
        history = checkpoint["history"]
        if len(history) < self._settings.epochs:  # finish.py draws the last
            title = f"Rules: {self.plan.rules}"
            figures.curves(self.folder / "curves.png", history, checkpoint["histogram"], title)
        self._unwritten = None
        self._written_at = time.monotonic()

    @contextlib.contextmanager
    def saving_on_exit(self) -> Iterator[None]:
        """Write the last finished epoch, however the block ends. A stop signal acts as Ctrl-C."""
        with handling(STOP_SIGNALS, signal.default_int_handler):
            self._saves_on_exit = True
            try:
                yield
            finally:  # a second signal must not cut this write short
                self._saves_on_exit = False
                with handling([signal.SIGINT, *STOP_SIGNALS], signal.SIG_IGN):
                    self.write()

    def kept_blind(self, compute: Callable[[], Blind]) -> Blind:
        """The audit's blind predictions, which a later spot check needs. Computed only once."""
        path = self.folder / "blind.npz"
        was_trained = len(self.saved.get("history", [])) == self._settings.epochs
        with contextlib.suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
            if was_trained:  # or the file is not of this run
                with np.load(path, allow_pickle=False) as kept:
                    probs, guesses, trust = (torch.from_numpy(kept[name]) for name in Blind._fields)
                return Blind(probs, guesses, float(trust))
        blind = compute()
        if not self._settings.noise:
            content = io.BytesIO()
            np.savez(content, **blind._asdict())
            files.replace_file(path, content.getvalue())
        return blind

    def start_finishing(self, calibration: Calibration | None, has_spot_check: bool) -> None:
        """Put the calibration where every prediction finds it, and say where it came from.

        Until `finish` the folder is marked, so that a resume mends any mix of new and old files.
        """
        (self.folder / _FINISHING).touch()
        spot_check = self._settings.spot_check if has_spot_check else None
        config = read_config(self.folder) | {"spot_check": spot_check}
        files.write_json(self.folder / "config.json", config)
        checkpoint = load_checkpoint(self.folder)
        if checkpoint["preprocessing"]["calibration"] != calibration:
            checkpoint["preprocessing"]["calibration"] = calibration
            files.replace_file(self.folder / "checkpoint.pt", as_bytes(checkpoint))

    def finish(self, summary: dict[str, Any]) -> None:
        files.write_json(self.folder / "summary.json", summary)  # which marks a finished run
        (self.folder / _FINISHING).unlink()
