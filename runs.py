"""The run folder: its settings, checkpoint, log and tables. docs/run-folder.md describes each file."""

import contextlib
import hashlib
import io
import itertools
import json
import pickle
import re
import time
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from engine import Learner, Lesson
from files import replace_file, write_json
from files import to_csv as to_csv  # released under this module's name
from files import write_csv as write_csv  # likewise
from selection import label_loss

FORMAT = 1
FILES = ["config.json", "metrics.jsonl", "summary.json", "checkpoint.pt", "curves.png", "review.png"]
FILES += ["labels.csv", "answers.csv", "annotators.csv"]
MAY_CHANGE = {"dataset", "labels", "test_labels", "columns", "data_dir", "device", "out", "resume", "versions"}


def fingerprint(*parts: Tensor | Sequence[str] | Sequence[Path]) -> str:
    """A short hash of tensors, lists of names, and the contents of lists of files."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            digest.update(part.contiguous().numpy().ravel().data)
        else:
            for entry in part:
                digest.update(entry.read_bytes() if isinstance(entry, Path) else ascii(entry).encode())
    return digest.hexdigest()[:16]


def load_checkpoint(folder: Path) -> dict[str, Any]:
    path = folder / "checkpoint.pt"
    if not path.is_file():
        raise ValueError(f"{folder} has no checkpoint.pt; give the folder of a run that has trained")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        found = checkpoint["format"]
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, TypeError):
        raise ValueError(f"{path} is damaged or is not RETINA's; restore it, or train again") from None
    if found != FORMAT:
        raise ValueError(f"{path} has format {found}, and this release reads {FORMAT}; upgrade RETINA")
    return checkpoint


def read_config(folder: Path) -> dict[str, Any]:
    """A run's settings; empty if the folder holds no run."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return config if isinstance(config, dict) and {"format", "data"} <= set(config) else {}


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Files may move and the device may change. What the files hold, and every other setting, may not."""
    settings = sorted(set(old) & set(new) - MAY_CHANGE - {"data", "noise_estimate"})
    changes = [f"the {part} differ" for part, mark in old["data"].items() if new["data"][part] != mark]
    return changes + [f"{k.replace('_', '-')} was {old[k]}, now {new[k]}" for k in settings if old[k] != new[k]]


def check_free(folder: Path, resume: bool) -> None:
    """Refuse to write over a run, or over a user's own file that has the name of one of ours."""
    if not read_config(folder):
        if taken := [name for name in FILES if (folder / name).exists()]:
            raise ValueError(f"{folder} holds a {taken[0]} that the run would replace; choose another --out")
    elif not resume:
        raise ValueError(f"{folder} already holds a run; add --resume to continue it, or choose another --out")


def default_folder(config: dict[str, Any]) -> Path:
    """A new folder, named after the settings and numbered if that is taken. To resume, the last one that matches."""
    method = config["base"] if config["method"] == "retina" else config["method"]
    words = [Path(config["dataset"]).resolve().stem, config["noise"], method, f"seed{config['seed']}"]
    folder = Path("results", name := "-".join(filter(None, words)))
    ours = [p for p in Path("results").glob("*") if re.fullmatch(rf"{re.escape(name)}(-\d+)?", p.name)]
    if config["resume"] and (ours := [p for p in ours if read_config(p)]):
        return max(ours, key=lambda p: (not differences(read_config(p), config), len(p.name), p.name))
    for number in itertools.count(2):
        with contextlib.suppress(FileExistsError):  # making it is the test, as runs may start side by side
            folder.mkdir(parents=True)
            break
        folder = folder.with_name(f"{name}-{number}")
    return folder


class Run:
    """An open run folder. `history` has a record per finished epoch, so its length is the next epoch."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.folder, self.epochs = config["out"] or default_folder(config), config["epochs"]
        check_free(self.folder, config["resume"])
        if not (old := read_config(self.folder)):
            versions = {name: version(name) for name in ("torch", "torchvision", "numpy", "scikit-learn")}
            self.folder.mkdir(parents=True, exist_ok=True)
            write_json(self.folder / "config.json", config | {"format": FORMAT, "versions": versions})
        elif changes := differences(old, config):
            raise ValueError(f"cannot resume {self.folder}: {'; '.join(changes)}. Repeat its command or change --out")
        for leftover in self.folder.glob(".*.partial"):
            leftover.unlink()
        self.saved = load_checkpoint(self.folder) if (self.folder / "checkpoint.pt").exists() else {}
        self.history: list[dict[str, Any]] = self.saved.get("history", [])
        self.histogram: dict[str, Any] = self.saved.get("histogram", {})
        self.started = time.monotonic() - (self.history[-1]["seconds"] if self.history else 0)
        print(f"run folder  {self.folder}" + f", with {len(self.history)} epochs done" * config["resume"], flush=True)

    def restore(self, learners: Sequence[Learner]) -> None:
        if self.saved:
            for learner, state in zip(learners, self.saved["learners"], strict=True):
                learner.load_state_dict(state)
            torch.set_rng_state(self.saved["random"]["cpu"])
            if "cuda" in self.saved["random"] and learners[0].inputs.device.type == "cuda":
                torch.cuda.set_rng_state(self.saved["random"]["cuda"], learners[0].inputs.device)
            self.write_metrics()

    def log(self, lessons: Sequence[Lesson], accuracy: float | None, truth: Tensor) -> None:
        """Record an epoch. True labels, -1 where unknown, serve only to score the splits."""
        students = []
        for student, terms, teacher, split, labels, probs in lessons:
            record: dict[str, Any] = {"student": student, "teacher": teacher, "loss": terms}
            if split and labels is not None and probs is not None:
                answered = labels >= 0
                record["kept"] = float(split.clean.sum() / answered.sum())
                if (known := answered & (truth >= 0)).any():
                    right = known & (split.labels == truth)
                    record["precision"] = float((right & split.clean).sum() / (known & split.clean).sum().clamp_min(1))
                    record["recall"] = float((right & split.clean).sum() / right.sum().clamp_min(1))
                loss, clean = label_loss(probs[answered], labels[answered]).cpu(), split.clean[answered].cpu()
                top = float(loss.max()) + 1e-6
                counts = {"clean": loss[clean].histc(40, 0, top), "noisy": loss[~clean].histc(40, 0, top)}
                self.histogram = {"student": student, "teacher": teacher, "top": top, **counts}
            students.append(record)
        epoch = {"epoch": len(self.history) + 1, "test_accuracy": accuracy, "seconds": self.seconds()}
        self.history.append(epoch | {"students": students})

    def save(self, learners: Sequence[Learner], classes: list[str], preprocessing: dict[str, Any]) -> None:
        device = learners[0].inputs.device
        random = {"cpu": torch.get_rng_state()}
        if device.type == "cuda":
            random["cuda"] = torch.cuda.get_rng_state(device)
        state = {"format": FORMAT, "classes": classes, "preprocessing": preprocessing, "epochs": self.epochs}
        state |= {"learners": [one.state_dict() for one in learners], "random": random}
        state |= {"history": self.history, "histogram": self.histogram}
        torch.save(state, buffer := io.BytesIO())
        replace_file(self.folder / "checkpoint.pt", buffer.getvalue())
        self.write_metrics()

    def write_metrics(self) -> None:
        replace_file(self.folder / "metrics.jsonl", "".join(json.dumps(line) + "\n" for line in self.history).encode())

    def seconds(self) -> float:
        return round(time.monotonic() - self.started, 2)
