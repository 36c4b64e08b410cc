"""Where a run comes from: fingerprints of its data and its code, and the code's commit."""

import functools
import hashlib
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from retina.items import Dataset, Items
from retina.paper import augment, data, losses, models, selection
from retina.paper import train as paper

_PACKAGE = Path(__file__).resolve().parents[1]
HOME = _PACKAGE.parent  # the clone, if the code lies in one

# The files that decide what a run learns from its data.
_OURS = (
    "methods/*.py",
    "crowd/*.py",
    "datasets/*.py",
    "encoders/*.py",
    "training/fit.py",
    "presets.py",
    "settings.py",
)
_PAPER = (paper, selection, losses, models, data, augment)
TRAINING_CODE = [Path(str(module.__file__)).resolve() for module in _PAPER]
TRAINING_CODE += [path for pattern in _OURS for path in sorted(_PACKAGE.glob(pattern))]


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


# As it was imported, whatever is edited while a long table runs.
CODE = fingerprint([path.read_text("utf-8") for path in TRAINING_CODE])


@functools.cache
def _git(clone: Path, *arguments: str) -> str:
    """What git said when it was first asked. Nothing, if there is no clone or no git."""
    if not (clone / ".git").exists():
        return ""
    command = ["git", "--no-optional-locks", "-C", str(clone), *arguments]
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout
    except OSError:
        return ""


def commit() -> str | None:
    """With "-dirty" after any edits."""
    return _git(HOME, "describe", "--always", "--dirty", "--exclude=*").strip() or None


def edited_files() -> list[str]:
    """Those of the TRAINING_CODE that differ from the commit."""
    lines = _git(HOME, "status", "--porcelain", "--", *map(str, TRAINING_CODE)).splitlines()
    return [line.split(maxsplit=1)[1] for line in lines]


def with_this_code(earlier: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The versions of the code that have trained a run, once this one has too."""
    if CODE in [code["fingerprint"] for code in earlier]:
        return earlier
    return [*earlier, {"fingerprint": CODE, "commit": commit(), "edited": edited_files()}]
