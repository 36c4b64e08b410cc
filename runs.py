"""The run folder: its settings, log and checkpoint. docs/run-folder.md describes each file."""

import contextlib
import copy
import functools
import hashlib
import io
import json
import math
import os
import pickle
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeGuard

import filelock
import numpy as np
import torch
from torch import Tensor

import files
import flags
import prepare
import presets
from console import handling, keep_quiet
from data import Dataset, InputError, Items
from engine import Learner, Lesson, all_finite
from presets import Settings
from selection import ScoredSplit, Split, label_loss

FORMAT = 1
FILES = [
    "config.json",
    "synthetic.npy",
    "blind.npy",
    "metrics.jsonl",
    "summary.json",
    "checkpoint.pt",
    "curves.png",
    "confusions.png",
    "review.png",
    "picture_key.csv",
    "labels.csv",
    "answers.csv",
    "annotators.csv",
]
_TABLES = ("labels.csv", "answers.csv", "annotators.csv")
RESULTS = Path("results")
LIBRARIES = ("torch", "torchvision", "numpy", "scikit-learn")
UNKNOWN_CODE = {"fingerprint": "unknown", "commit": None}
CHECKPOINT_SECONDS = 120  # between two writes, at least
HISTOGRAM_BINS = 40

# What a resumed run may change: where its files lie, and what it runs on.
PLACES = {"dataset", "labels", "trusted", "test_labels", "columns", "counts", "data_dir"}
PLACES |= {"where", "classes", "skip_several", "inputs"}  # the fingerprints catch another reading
PLACES |= {"spot_check"}  # which nothing learns from, so it may hold other labels too
SPEED = {"precision", "compile"}
MAY_CHANGE = PLACES | SPEED | {"device", "out", "resume", "versions", "code", "files"}

HOME = Path(__file__).resolve().parent
# The files that decide what a run learns from its data.
TRAINING_CODE = (
    "aggregation augment baselines crossfit crowd_models data encode engine folds losses models "
    "prepare presets selection train answers/inputs"
)


# ---- Settings


def read_config(folder: Path) -> dict[str, Any]:
    """A run's settings; empty if the folder holds no run."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    if not isinstance(config, dict) or not {"format", "data"} <= set(config):
        return {}
    # A run that lacks one of these settings behaved as this value does.
    implied = {
        "published": False,
        "variant_seed": config.get("seed"),
        "guessers": "keep",
        "ties": "random",
        "code": [UNKNOWN_CODE],
        "counts": False,
        "framing": "squeeze",
        "precision": "auto",
        "compile": False,
        "deals": None,
        "encoder": None,
    }
    return implied | config


def read_summary(folder: Path) -> dict[str, Any]:
    """A finished run's result; empty if the run is unfinished, or a power cut lost the file."""
    try:
        summary = json.loads((folder / "summary.json").read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    is_whole = isinstance(summary, dict) and {"test_accuracy", "seconds"} <= set(summary)
    return summary if is_whole else {}


def fingerprint(*parts: Tensor | Sequence[str] | Sequence[Path]) -> str:
    """A short hash of tensors, lists of names, and the contents of lists of files."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            digest.update(part.contiguous().numpy().ravel().data)
            continue
        for entry in part:
            digest.update(entry.read_bytes() if isinstance(entry, Path) else ascii(entry).encode())
    return digest.hexdigest()[:16]


def fingerprints(dataset: Dataset) -> dict[str, str]:
    """What a resumed run must find unchanged, by the name that a refusal gives it."""
    train = dataset.train
    test = dataset.test
    marks = {
        "training items": fingerprint(train.x, train.files, train.ids, *_cells(train)),
        "answers": fingerprint(dataset.answers, dataset.annotators),
        "classes": fingerprint(dataset.classes),
        "true labels": fingerprint(train.y),
        "test items": fingerprint(test.x, test.files, test.y, *_cells(test)),
    }
    if dataset.trusted is not None:
        marks["trusted labels"] = fingerprint(dataset.trusted)
    return marks


def _cells(items: Items) -> list[list[str]]:
    return [[column.kind, *column.cells] for column in items.columns]


def files_fingerprint(config: dict[str, Any]) -> str | None:
    """Of the data files that these settings name; None if none of them is here."""
    tables = [*(config.get("labels") or []), *(config.get("trusted") or [])]
    names = [config.get("dataset"), *tables, config.get("test_labels")]
    paths = [Path(name) for name in names if name]
    present = [path for path in paths if path.is_file()]
    return fingerprint(present) if present else None


def code_fingerprint() -> str:
    paths = [HOME / f"{name}.py" for name in TRAINING_CODE.split()]
    return fingerprint([path.read_text("utf-8") for path in paths if path.exists()])


CODE = code_fingerprint()  # as it was imported, whatever is edited while a long table runs


@functools.cache
def commit() -> str | None:
    """The commit of the clone that this code lies in, with "-dirty" after any edits."""
    if not (HOME / ".git").exists():
        return None
    command = ["git", "-C", str(HOME), "describe", "--always", "--dirty", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    except OSError:  # no git
        return None


def with_this_code(earlier: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The versions of the code that have trained a run, once this one has too."""
    if CODE in [code["fingerprint"] for code in earlier]:
        return earlier
    return [*earlier, {"fingerprint": CODE, "commit": commit()}]


def changed_settings(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    fixed = (old.keys() & new.keys()) - MAY_CHANGE - {"data", *presets.MEASURED}
    return [name for name in sorted(fixed) if old[name] != new[name]]


def changed_data(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    parts = old["data"] | new["data"]
    return [part for part in parts if old["data"].get(part) != new["data"].get(part)]


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """What keeps the run with the `old` config from going on with the `new` one, in words."""
    changes = []
    if "data" in new:
        changes = [f"the {part} differ" for part in changed_data(old, new)]
    for name in changed_settings(old, new):
        changes.append(f"{name.replace('_', '-')} was {old[name]}, now {new[name]}")
    return changes


def check_unchanged(folder: Path, config: dict[str, Any]) -> None:
    """Refuse to go on with the folder's run, if any, under the settings or data in `config`."""
    old = read_config(folder)
    changes = differences(old, config) if old else []
    if changes:
        remedy = "Repeat its command or change --out"
        raise InputError(f"cannot resume {folder}: {'; '.join(changes)}. {remedy}")


# ---- Which folder


def check_free(folder: Path, resume: bool) -> None:
    """Refuse to write over a run, or over a user's own file that has the name of one of ours."""
    if read_config(folder):
        if not resume:
            remedy = "add --resume to continue it, or choose another --out"
            raise InputError(f"{folder} already holds a run; {remedy}")
        return
    for name in FILES:
        if (folder / name).exists():
            problem = f"{folder} holds a {name} that the run would replace"
            raise InputError(f"{problem}; choose another --out")


def folder_name(config: dict[str, Any]) -> str:
    method = config["base"] if config["method"] == "retina" else config["method"]
    dataset = Path(config["dataset"]).resolve().stem
    words = [dataset, config["noise"], method, f"seed{config['seed']}"]
    return "-".join(word for word in words if word)


def namesakes(config: dict[str, Any]) -> list[Path]:
    """The runs under results/ that are named after these settings, the latest first."""
    numbered = re.compile(re.escape(folder_name(config)) + r"(-\d+)?")
    folders = [path for path in RESULTS.glob("*") if numbered.fullmatch(path.name)]
    folders.sort(key=lambda path: (len(path.name), path.name), reverse=True)
    return [folder for folder in folders if read_config(folder)]


def closest(folders: Sequence[Path], config: dict[str, Any], given: set[str]) -> Path:
    """The first of the runs that is most like `config`: in `given` flags, data, then the rest."""

    def distance(folder: Path) -> tuple[int, ...]:
        old = read_config(folder)
        settings = changed_settings(old, config)
        speed = [name for name in SPEED if old[name] != config.get(name)]
        differences = [given.intersection(settings), changed_data(old, config), settings, speed]
        return tuple(len(names) for names in differences)

    return min(folders, key=distance)


def default_folder(config: dict[str, Any]) -> Path:
    """A new folder, named after the settings and numbered if need be. To resume, the closest."""
    earlier = namesakes(config)
    if config["resume"] and earlier:
        return closest(earlier, config, given=set())
    name = folder_name(config)
    folder = RESULTS / name
    number = 1
    while True:
        with contextlib.suppress(FileExistsError):  # runs may start side by side, so just try
            folder.mkdir(parents=True)
            return folder
        number += 1
        folder = RESULTS / f"{name}-{number}"


def find(settings: Settings, given: set[str]) -> Path | None:
    """The folder under results/ that --resume means, when no --out names one.

    Of several with this command's name, it is the one whose data and settings are closest.
    """
    folders = namesakes(vars(presets.with_dataset(settings)))
    if len(folders) < 2:
        return folders[0] if folders else None
    # See what this command would have begun.
    settings, everything = prepare.read(settings, keep_quiet)
    _, dataset = prepare.set_aside(settings, everything, keep_quiet)
    config = vars(presets.resolved(settings, dataset)) | {"data": fingerprints(everything)}
    return closest(folders, config, given)


# ---- A resumed run keeps what its folder holds


def with_folder(settings: Settings, given: set[str]) -> Settings:
    """With the folder that the command means, and the settings of any run that it holds."""
    folder = settings.out
    if settings.resume and not folder:
        folder = find(settings, given)
    if not folder:
        return settings
    check_free(folder, settings.resume)
    check_unchanged(folder, {name: getattr(settings, name) for name in given})
    return flags.inherited(presets.changed(settings, out=folder), read_config(folder), given)


def with_its_answers(settings: Settings, dataset: Dataset) -> Dataset:
    """With the synthetic answers that a resumed run has kept."""
    if not (settings.noise and settings.resume and settings.out):
        return dataset
    return replace(dataset, answers=restore_synthetic(settings.out, dataset.answers))


def resolved(settings: Settings, dataset: Dataset, marks: dict[str, str]) -> Settings:
    """As `presets.resolved`, but a run that has begun keeps every value, and needs its own data."""
    old = read_config(settings.out) if settings.out else {}
    if not (settings.out and old):
        return presets.resolved(settings, dataset)
    check_unchanged(settings.out, {"data": marks})
    # None is a value too, as in `models`, and no preset may fill it now.
    fixed = (vars(settings).keys() & old.keys()) - MAY_CHANGE
    unset = {name: None for name in fixed if old[name] is None}
    settings = presets.changed(presets.resolved(settings, dataset), **unset)
    if "left_out" in old:
        return settings
    # Such a folder chose its class prior by a test that took 68:32 as even.
    even = presets.are_classes_even(settings, dataset, recheck=True)
    return presets.changed(settings, even_classes=even)


# ---- Synthetic answers. They come from a float32 product, which another processor may round
# differently, so a run keeps its own.


def keep_synthetic(folder: Path, answers: Tensor) -> None:
    _write_array(folder / "synthetic.npy", answers[:, 2].short())


def _write_array(path: Path, values: Tensor) -> None:
    content = io.BytesIO()
    np.save(content, values.numpy())
    files.replace_file(path, content.getvalue())


def restore_synthetic(folder: Path, answers: Tensor) -> Tensor:
    """`answers` with the classes that the run has kept. The fingerprints then check them."""
    try:
        kept = torch.from_numpy(np.load(folder / "synthetic.npy", allow_pickle=False))
    except (OSError, ValueError, EOFError):
        return answers
    if kept.shape != answers[:, 2].shape:
        return answers
    return torch.column_stack([answers[:, :2], kept.long()])


# ---- The log


def split_record(split: Split, labels: Tensor, truth: Tensor) -> dict[str, float]:
    """How much of a student's `labels` a split kept and, where the `truth` is known, how well."""
    answered = labels >= 0
    record = {"kept": float(split.clean.sum() / answered.sum())}
    known = answered & (truth >= 0)
    if known.any():
        right = known & (split.labels == truth)
        right_and_kept = (right & split.clean).sum()
        record["precision"] = float(right_and_kept / (known & split.clean).sum().clamp_min(1))
        record["recall"] = float(right_and_kept / right.sum().clamp_min(1))
    return record


def _covers(score: Tensor | None, answered: Tensor) -> TypeGuard[Tensor]:
    return score is not None and len(score) == int(answered.sum())


def split_histogram(split: Split, labels: Tensor, probs: Tensor, truth: Tensor) -> dict[str, Any]:
    """A split's clean and noisy labels, counted by the score that decided, in bins up to "top".

    "clean right", "noisy wrong" and so on count those whose `truth` is known. A split that keeps
    no score for each of these labels is shown by the teacher's loss.
    """
    answered = labels >= 0
    if isinstance(split, ScoredSplit) and _covers(split.score, answered):
        score, name = split.score, split.score_name
    else:
        score, name = label_loss(probs[answered], labels[answered]), "the teacher's loss"
    score = score.float().cpu()  # (A,)
    is_clean = split.clean[answered].cpu()
    is_right = (split.labels == truth)[answered].cpu()
    is_wrong = (truth >= 0)[answered].cpu() & ~is_right

    top = float(score.max()) + 1e-6
    histogram: dict[str, Any] = {"score": name, "top": top}
    for verdict, has_it in [("clean", is_clean), ("noisy", ~is_clean)]:
        histogram[verdict] = score[has_it].histc(HISTOGRAM_BINS, 0, top)
        histogram[f"{verdict} right"] = score[has_it & is_right].histc(HISTOGRAM_BINS, 0, top)
        histogram[f"{verdict} wrong"] = score[has_it & is_wrong].histc(HISTOGRAM_BINS, 0, top)
    return histogram


def json_lines(history: Sequence[dict[str, Any]]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in history).encode()


# ---- The checkpoint


def _as_bytes(checkpoint: dict[str, Any]) -> bytes:
    content = io.BytesIO()
    torch.save(checkpoint, content)
    return content.getvalue()


def load_checkpoint(folder: Path) -> dict[str, Any]:
    path = folder / "checkpoint.pt"
    if not path.is_file():
        remedy = "give the folder of a run that has trained"
        raise InputError(f"{folder} has no checkpoint.pt; {remedy}")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        found = checkpoint["format"]
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, TypeError):
        problem = f"{path} is damaged or is not RETINA's"
        raise InputError(f"{problem}; restore it, or train again") from None
    if found != FORMAT:
        problem = f"{path} has format {found}, and this release reads {FORMAT}"
        raise InputError(f"{problem}; upgrade RETINA")

    checkpoint["preprocessing"].setdefault("crop", False)  # a run that lacks it has squeezed
    numbers = [checkpoint["preprocessing"]["mean"], 1 / checkpoint["preprocessing"]["deviation"]]
    for learner in checkpoint["learners"]:
        numbers.extend(learner["net"].values())
    if not all_finite(numbers):
        raise InputError(f"{path} holds a weight that is not finite; restore it, or train again")
    return checkpoint


class Log:
    """A run's record, in memory alone. `history` has an entry per finished epoch.

    The methods that do nothing here are those by which a `Run` keeps it in a folder.
    """

    def __init__(self) -> None:
        self.history: list[dict[str, Any]] = []
        self.histogram: dict[str, Any] = {}
        self.started = time.monotonic()

    def seconds(self) -> float:
        return round(time.monotonic() - self.started, 2)

    def log(self, lessons: Sequence[Lesson], accuracy: float | None, truth: Tensor) -> None:
        """Record an epoch. True labels, -1 where unknown, serve only to score the splits."""
        students = []
        for lesson in lessons:
            who = {"student": lesson.student, "teacher": lesson.teacher}
            record: dict[str, Any] = {**who, "loss": lesson.terms}
            if lesson.split and lesson.labels is not None and lesson.probs is not None:
                record |= split_record(lesson.split, lesson.labels, truth)
                counts = split_histogram(lesson.split, lesson.labels, lesson.probs, truth)
                self.histogram = who | counts
            students.append(record)
        self.history.append(
            {
                "epoch": len(self.history) + 1,
                "test_accuracy": accuracy,
                "seconds": self.seconds(),
                "students": students,
            }
        )

    def begin(self, answers: Tensor | None = None) -> None:
        pass

    def restore(self, learners: Sequence[Learner]) -> None:
        pass

    def save(
        self, learners: Sequence[Learner], classes: list[str], preprocessing: dict[str, Any]
    ) -> None:
        pass

    def saving_on_exit(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def kept_blind(self, compute: Callable[[], Tensor]) -> Tensor:
        return compute()


class Run(Log):
    """A run folder. With `wait` it is not touched before `begin`, so bad input leaves none."""

    def __init__(self, config: dict[str, Any], wait: bool = False) -> None:
        super().__init__()
        self._config = config
        self._has_begun = False
        self._lock: filelock.BaseFileLock | None = None
        if config["out"] and config["out"].is_dir():  # now, and not after encoding the images
            self._take_lock(config["out"])
        if not wait:
            self.begin()

    def _take_lock(self, folder: Path) -> None:
        """The system frees the lock when its process ends, however it does."""
        if self._lock or not os.access(folder, os.W_OK):
            return
        lock = filelock.FileLock(folder.resolve() / ".lock", timeout=0, is_singleton=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            remedy = "wait for it or end it, or choose another --out"
            raise InputError(f"another run is writing to {folder}; {remedy}") from None
        self._lock = lock

    def close(self) -> None:
        """Let another process write to the folder."""
        if self._lock:
            self._lock.release()
            self._lock = None

    def begin(self, answers: Tensor | None = None) -> None:
        """Make the folder, or read it. It keeps the `answers`, if they are synthetic."""
        if not self._has_begun:
            self._open(self._config)
            self._has_begun = True
        if answers is not None and self._config["noise"]:
            keep_synthetic(self.folder, answers)

    def _open(self, config: dict[str, Any]) -> None:
        self.folder = config["out"] or default_folder(config)
        self.epochs = config["epochs"]
        self.folder.mkdir(parents=True, exist_ok=True)
        self._take_lock(self.folder)
        check_free(self.folder, config["resume"])
        self._write_or_check(config)
        for leftover in self.folder.glob(".*.partial"):
            leftover.unlink()

        self.saved = {}  # the checkpoint that the folder held
        if (self.folder / "checkpoint.pt").exists():
            self.saved = load_checkpoint(self.folder)
        elif self.is_finished():
            problem = f"{self.folder} has finished, but its checkpoint.pt is gone"
            raise InputError(f"{problem}; restore it, or delete summary.json to train again")
        self.history = self.saved.get("history", [])
        self.histogram = self.saved.get("histogram", {})
        seconds_so_far = self.history[-1]["seconds"] if self.history else 0
        self.started = time.monotonic() - seconds_so_far
        self._unwritten: dict[str, Any] | None = None  # the last finished epoch's checkpoint
        self._written_at = -math.inf  # so that a full disk shows in the first epoch
        self._saves_on_exit = False

        state = f", with {len(self.history)} epochs done" if config["resume"] else ""
        print(f"run folder  {self.folder}{state}", flush=True)

    def _write_or_check(self, config: dict[str, Any]) -> None:
        old = read_config(self.folder)
        if not old:
            origin = {"format": FORMAT, "versions": {name: version(name) for name in LIBRARIES}}
            origin["code"] = with_this_code([])
            origin["files"] = files_fingerprint(config)
            files.write_json(self.folder / "config.json", config | origin)
            return
        check_unchanged(self.folder, config)
        if not self.is_finished():  # the next resume starts from where the files lie now
            latest = {name: config[name] for name in (PLACES | SPEED) & config.keys()}
            latest["code"] = with_this_code(old["code"])
            files.write_json(self.folder / "config.json", old | latest)

    def is_finished(self) -> bool:
        return bool(read_summary(self.folder))

    def is_whole(self) -> bool:
        """Whether it has finished, and still holds its last epoch and its tables."""
        if not (self._config["out"] and read_summary(self._config["out"])):
            return False
        self.begin()
        tables = self.summary().get("tables", _TABLES)
        has_files = all((self.folder / name).exists() for name in [*tables, "metrics.jsonl"])
        return has_files and len(self.history) == self.epochs

    def fingerprints_of_tables(self) -> dict[str, str]:
        paths = [self.folder / name for name in _TABLES]
        return {path.name: fingerprint([path]) for path in paths if path.exists()}

    def summary(self) -> dict[str, Any]:
        return read_summary(self.folder)

    def restore(self, learners: Sequence[Learner]) -> None:
        """Put the learners and the random generators where the checkpoint left them."""
        if not self.saved:
            return
        for learner, state in zip(learners, self.saved["learners"], strict=True):
            learner.load_state_dict(state)
        torch.set_rng_state(self.saved["random"]["cpu"])
        device = learners[0].inputs.device
        if device.type == "cuda" and "cuda" in self.saved["random"]:
            torch.cuda.set_rng_state(self.saved["random"]["cuda"], device)
        self.write_metrics()

    def save(
        self, learners: Sequence[Learner], classes: list[str], preprocessing: dict[str, Any]
    ) -> None:
        """Keep a finished epoch. Within `saving_on_exit` it waits in memory for a timer."""
        device = learners[0].inputs.device
        random = {"cpu": torch.get_rng_state()}
        if device.type == "cuda":
            random["cuda"] = torch.cuda.get_rng_state(device)
        self._unwritten = {
            "format": FORMAT,
            "classes": classes,
            "preprocessing": preprocessing,
            "epochs": self.epochs,
            "learners": [copy.deepcopy(learner.state_dict()) for learner in learners],
            "random": random,
            "history": list(self.history),
            "histogram": self.histogram,
        }
        is_due = time.monotonic() - self._written_at >= CHECKPOINT_SECONDS
        if is_due or not self._saves_on_exit:
            self.write()

    def write(self) -> None:
        """Write the waiting epoch's checkpoint, and the log up to that same epoch.

        A kill between the two renames leaves the log behind, and `restore` then rewrites it.
        """
        if self._unwritten is None:
            return
        files.replace_files(
            {
                self.folder / "checkpoint.pt": _as_bytes(self._unwritten),
                self.folder / "metrics.jsonl": json_lines(self._unwritten["history"]),
            }
        )
        self._unwritten = None
        self._written_at = time.monotonic()

    @contextlib.contextmanager
    def saving_on_exit(self) -> Iterator[None]:
        """Write the last finished epoch, however the block ends. SIGTERM acts as Ctrl-C does."""
        with handling(signal.SIGTERM, signal.default_int_handler):
            self._saves_on_exit = True
            try:
                yield
            finally:  # a second signal must not cut this write short
                self._saves_on_exit = False
                with (
                    handling(signal.SIGTERM, signal.SIG_IGN),
                    handling(signal.SIGINT, signal.SIG_IGN),
                ):
                    self.write()

    def kept_blind(self, compute: Callable[[], Tensor]) -> Tensor:
        """The audit's blind probabilities, which a later spot check needs. Computed only once."""
        path = self.folder / "blind.npy"
        with contextlib.suppress(OSError, ValueError, EOFError):
            if len(self.saved.get("history", [])) == self.epochs:  # or it is not of these networks
                return torch.from_numpy(np.load(path, allow_pickle=False))
        blind = compute()
        if not self._config["noise"]:
            _write_array(path, blind)
        return blind

    def keep_calibration(self, calibration: dict[str, float]) -> None:
        """Put a spot check's result where every prediction finds it, and say where it came from."""
        checkpoint = load_checkpoint(self.folder)
        checkpoint["preprocessing"]["calibration"] = calibration
        config = read_config(self.folder) | {"spot_check": self._config["spot_check"]}
        files.write_json(self.folder / "config.json", config)
        files.replace_file(self.folder / "checkpoint.pt", _as_bytes(checkpoint))

    def write_metrics(self) -> None:
        files.replace_file(self.folder / "metrics.jsonl", json_lines(self.history))


# ---- Kept for programs written against a release

replace_file = files.replace_file
write_json = files.write_json
to_csv = files.to_csv
write_csv = files.write_csv


def loss_histogram(split: Split, labels: Tensor, probs: Tensor) -> dict[str, Any]:
    """The teacher's loss on the clean labels and on the noisy ones, in bins from 0 to "top"."""
    unknown = torch.full_like(labels, -1)
    histogram = split_histogram(Split(*split), labels, probs, unknown)
    return {key: histogram[key] for key in ("top", "clean", "noisy")}
