"""One run of a table: the name of its method, its flags and its folder."""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from benchmarks.blocks import IN_THE_PAPER, Block
from retina import console, flags
from retina.datasets import named
from retina.methods.table import method_of, methods
from retina.methods.teaching import PAPER_BASES
from retina.paper import selection
from retina.paper import train as paper_train
from retina.runs.config import read_summary
from retina.settings import Settings

BASES = [*PAPER_BASES, *(name for name in paper_train.BASES if name not in PAPER_BASES)]
_OTHERS = {name: method for name, method in methods().items() if not method.teaches}
NEED_TRUTH = [name for name, method in _OTHERS.items() if method.needs_truth]
# What may follow a base learner's name, and the flags that it gives.
OPTIONS = {name: f"--selection {name}" for name in selection.SAMPLERS} | {
    "published": "--published",
    "ours": "--no-published",
    "published-rule": "--anne-rule published",
    "teacher": "--anne-rule teacher",
}
# The paper's rows come first, and of those RETINA's.
METHODS = sorted([*BASES, *_OTHERS], key=lambda name: name not in IN_THE_PAPER)


class Job(NamedTuple):
    """One seed of one cell."""

    block: Block
    method: str
    row: str  # the method, and any values of --vary
    line: str  # its name in a plot, which shows the noise elsewhere
    annotators: int | None
    words: list[str]  # for train.py
    folder: Path
    settings: Settings  # what the words say, and what the data set brings


_Key = TypeVar("_Key", bound=Hashable)


def grouped(jobs: Sequence[Job], key: Callable[[Job], _Key]) -> dict[_Key, list[Job]]:
    groups: dict[_Key, list[Job]] = {}
    for job in jobs:
        groups.setdefault(key(job), []).append(job)
    return groups


def finished(jobs: Sequence[Job]) -> list[Path]:
    return [job.folder for job in jobs if read_summary(job.folder)]


def unfinished(jobs: Sequence[Job]) -> list[Job]:
    """Two rows may share a run, which is then listed once."""
    by_folder = {job.folder: job for job in jobs}
    return [job for folder, job in by_folder.items() if not read_summary(folder)]


def without(name: str, *options: str) -> str:
    return "+".join(part for part in name.split("+") if part not in options)


def method_flags(name: str) -> list[str]:
    """A method, or a base learner with options, as in dividemix+biased or anne+ours."""
    method, *options = name.split("+")
    allowed = set(OPTIONS) if method in BASES else set()
    if method not in METHODS or not set(options) <= allowed:
        choices = f"{', '.join(METHODS)}, and for a base +{', +'.join(OPTIONS)}"
        console.refuse(f"unknown method {name}; choose from {choices}")
    words = ["--base" if method in BASES else "--method", method]
    for option in options:
        words += OPTIONS[option].split()
    return words


def changed_settings(words: list[str]) -> dict[str, Any]:
    """The settings of train.py that these flags move from their defaults."""
    given = vars(flags.parse(words))
    unset = vars(Settings()) | {"method": given["method"]}  # which is a row's, and not the data's
    return {name: value for name, value in given.items() if value != unset[name]}


def data_folder(data: list[str]) -> str:
    """The data set's name and a hash of its flags, so that tables share equal runs."""
    settings = changed_settings(data)
    for name in ("device", "data_dir", "tensorboard"):  # the same run, elsewhere or watched
        settings.pop(name, None)
    identity = sorted((name, str(value)) for name, value in settings.items())
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()
    dataset = data[1]  # the value of --dataset, which comes first
    return f"{Path(dataset).stem}-{digest[:8]}"


def _rules_flag(settings: Settings) -> list[str]:
    """Whose rules a run follows. A baseline has no choice, and on users' data ours need no flag.

    On a named data set the default is spelled out, as a folder without it may hold our rules.
    """
    if not method_of(settings).teaches:
        return []
    if named.is_named(settings.dataset):
        return ["--no-published" if settings.published is False else "--published"]
    return ["--published"] if settings.published else []


def command(
    data: list[str], method: str, count: int | None, seed: int, root: Path
) -> tuple[list[str], Path]:
    """One run's flags and folder. These are the same however its rules were asked for."""
    rules = _rules_flag(flags.parse([*data, *method_flags(method)]))
    data = [word for word in data if word not in ("--published", "--no-published")] + rules
    method = without(method, "published", "ours")
    words = [*data, *method_flags(method)]
    if count:
        words += ["--annotators", str(count)]
    folder = root / data_folder(data) / f"{method}-{count or 'all'}-seed{seed}"
    words += ["--seed", str(seed), "--out", str(folder), "--resume"]
    return words, folder
