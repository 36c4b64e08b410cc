"""Writing files: atomically, and as CSV that a spreadsheet opens safely."""

import csv
import io
import itertools
import json
import os
import re
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from retina.console import Say

FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")  # how a cell starts if a spreadsheet would run it
SIGNED_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")


def replace_file(path: Path, content: bytes, is_lasting: bool = True) -> None:
    """Write so that a kill leaves the old file or the new one. If `is_lasting`, a power cut too."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            if is_lasting:
                os.fsync(file.fileno())
    except OSError as error:  # such as a full disk
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None
    partial.replace(path)


def replace_keeping_edits(path: Path, content: bytes, say: Say) -> None:
    """As `replace_file`, but a file with other content is set aside under a free name."""
    if path.exists() and path.read_bytes() != content:
        names = (path.with_stem(f"{path.stem}-earlier{number}") for number in itertools.count(1))
        aside = next(name for name in names if not name.exists())
        path.rename(aside)
        say(f"note: {path.name} may have been edited, so it is kept as {aside.name}")
    replace_file(path, content)


def write_array(path: Path, values: np.ndarray) -> None:
    content = io.BytesIO()
    np.save(content, values)
    replace_file(path, content.getvalue())


def write_json(path: Path, content: dict[str, Any]) -> None:
    text = json.dumps(content, indent=2, default=str) + "\n"
    replace_file(path, text.encode())


def as_text(cell: object) -> object:
    """What a spreadsheet would run as a formula gets a leading apostrophe. Plain numbers do not."""
    if isinstance(cell, str) and FORMULA.match(cell) and not SIGNED_NUMBER.fullmatch(cell):
        return "'" + cell
    return cell


def from_text(cell: str) -> str:
    """The reverse of `as_text`, for one of our own tables that comes back."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell[1:]) else cell


def to_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(as_text, header))
    for row in rows:
        writer.writerow(map(as_text, row))
    return text.getvalue()


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    text = to_csv(header, rows)
    encoding = "utf-8" if text.isascii() else "utf-8-sig"  # Excel needs the mark beyond ASCII
    return text.encode(encoding)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    replace_file(path, csv_bytes(header, rows))
