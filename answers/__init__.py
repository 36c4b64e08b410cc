"""Users' label tables in; a row (item, annotator, class) per answer out.

A file goes through `formats` (its cells), `columns` (what each column holds) and `items` (which
item a row is about). Then `labels` numbers the classes of all files together.

Where a file could mean two things, ValueError names the place and the remedy. Whatever is skipped
gets a note. docs/your-data.md states the rules.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch

from answers.cells import each, fold, forbid, numbers
from answers.columns import (
    ANNOTATOR,
    COLUMNS,
    COUNTER,
    ITEM,
    LABEL,
    OTHER,
    TRUTH,
    Columns,
    choose_columns,
    named,
)
from answers.formats import read_cells, read_csv, read_json
from answers.items import Finder, item_finder, read_items
from answers.labels import BLANKS, NO_ANSWER, read_labels
from data import MAX_ANNOTATORS

VOID_STATUSES = ["rejected", "expired", "cancelled", "canceled", "skipped"]
UNSET_FLAGS = ["", "false", "0", "no"]


class Table(NamedTuple):
    answers: torch.Tensor  # K x 3: item, annotator, class
    annotators: list[str]  # in file order
    classes: list[str]
    notes: list[str]


def read_answers(
    paths: Sequence[Path],
    ids: Sequence[str],
    classes: Sequence[str] = (),
    columns: Sequence[str] = (),
) -> Table:
    """Read tables about the items named `ids`.

    If `classes` are given, any other label is an error. If `columns` are given, they name the
    item, annotator and label columns of every file.
    """
    notes: list[str] = []
    find = item_finder(ids)
    frames = [read_file(Path(path), find, columns, notes) for path in paths]
    name_annotators_after_files(frames, paths, notes)
    rows = pd.concat(frames, keys=[str(path) for path in paths])  # indexed by (file, row)

    labels, class_names = read_labels(rows["label"], classes, notes)
    rows = rows.assign(label=labels)
    rows = rows[rows["label"] != NO_ANSWER]
    if rows.empty:
        raise ValueError(f"{paths[0]} holds no answers; check that it is the finished export")

    rows, annotator_names = number_annotators(rows)
    rows = drop_repeats(rows, notes)
    rows = rows.sort_values(["item", "annotator"])
    answers = torch.tensor(rows[["item", "annotator", "label"]].to_numpy("int64"))  # K x 3
    return Table(answers.contiguous(), annotator_names, class_names, notes)


# ---- One file


def read_file(path: Path, find: Finder, columns: Sequence[str], notes: list[str]) -> pd.DataFrame:
    """One file as columns item (a number), annotator ("" if it names nobody) and label (text)."""
    rows, heading = read_cells(path, find)
    rows = drop_cancelled(rows, columns, path, notes)
    heading -= set(named(ITEM, heading))  # a column "image" may stand beside a file image.png
    forbid_items_in_heading(heading, find, path)
    if rows.empty:
        raise ValueError(
            f"{path} holds no answers, or only cancelled ones; check that it is the finished export"
        )

    chosen = choose_columns(rows, find, columns, path, notes)
    if chosen.item in heading and find(chosen.item) >= 0:
        raise ValueError(
            f"{path} starts with item {chosen.item!r}, not a header; "
            "start with a name for every column"
        )
    unused = [name for name in chosen.labels if (rows[name] == "").all()]
    if unused:
        notes.append(f"{path.name}: dropped columns without answers: {', '.join(unused)}")
    is_answered = (rows[chosen.labels] != "").any(axis=1)
    rows = rows[is_answered]

    items = read_items(rows[chosen.item], find, path)
    if chosen.annotator:
        is_unsigned = rows[chosen.annotator] == ""
        forbid(rows[chosen.item], is_unsigned, "has an answer but no annotator; fill it in", path)
    return row_per_answer(rows, items, chosen)


def drop_cancelled(
    rows: pd.DataFrame, columns: Sequence[str], path: Path, notes: list[str]
) -> pd.DataFrame:
    """The rows that the labelling tool does not mark as void."""
    # A column that the user named holds answers, even if it is called "status".
    user_named = {fold(name) for name in columns}
    names = [name for name in rows.columns if fold(name) not in user_named]

    is_void = pd.Series(False, rows.index)
    for name in named(r"(assignment_?)?status", names):
        is_void |= rows[name].str.lower().isin(VOID_STATUSES)
    for name in named("was_cancelled|reject", names):
        is_void |= ~rows[name].str.lower().isin(UNSET_FLAGS)
    if not is_void.any():
        return rows
    notes.append(f"{path.name}: skipped {is_void.sum():,} cancelled, rejected or expired answers")
    return rows[~is_void]


def forbid_items_in_heading(heading: set[str], find: Finder, path: Path) -> None:
    """A row of answers that passed for the header, or for a title, would be lost."""
    for cell in sorted(heading):
        if find(cell) >= 0 and not fold(cell).isdigit():  # a number may name an annotator
            raise ValueError(
                f"{path}: item {cell!r} is in or above the header; "
                "start with a name for every column"
            )


def row_per_answer(rows: pd.DataFrame, items: pd.Series, chosen: Columns) -> pd.DataFrame:
    """An item, an annotator and a label for each filled cell of the label columns."""
    parts = []
    for name in chosen.labels:
        if chosen.annotator:
            annotator = rows[chosen.annotator]
        elif len(chosen.labels) > 1:
            annotator = name
        else:
            annotator = ""
        part = pd.DataFrame({"item": items, "annotator": annotator, "label": rows[name]})
        parts.append(part[rows[name] != ""])
    return pd.concat(parts)


# ---- The annotators of all files


def name_annotators_after_files(
    frames: list[pd.DataFrame], paths: Sequence[Path], notes: list[str]
) -> None:
    """Where a file is one person's and does not say whose, put its name in the annotator column."""
    names_per_file = [frame["annotator"].unique().tolist() for frame in frames]
    ids_clash = files_reuse_an_id(names_per_file)
    stem_counts = Counter(Path(path).stem for path in set(paths))
    for path, frame in zip(map(Path, paths), frames, strict=True):
        names_nobody = (frame["annotator"] == "").all()
        if ids_clash or names_nobody:
            frame["annotator"] = path.stem if stem_counts[path.stem] == 1 else str(path)

    if ids_clash:
        (first_id,) = names_per_file[0]
        if first_id:
            notes.append(
                f"several files give the one annotator {first_id!r}, "
                "so each file counts as one person"
            )


def files_reuse_an_id(names_per_file: list[list[str]]) -> bool:
    """Whether each file has one annotator, under an id that does not tell the people apart.

    People who each run their own Label Studio are all annotator 1, or another small number.
    """
    if any(len(names) != 1 for names in names_per_file):
        return False
    ids = [names[0] for names in names_per_file]
    distinct_ids = set(ids)
    if len(distinct_ids) == len(ids):
        return False
    return len(distinct_ids) == 1 or "".join(ids).isdigit()


def number_annotators(rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The rows with annotators numbered as they first appear, and each one's first spelling."""
    annotators, keys = pd.factorize(each(rows["annotator"], fold))
    if len(keys) > MAX_ANNOTATORS:
        raise ValueError(
            f"{len(keys):,} annotators are past the limit of {MAX_ANNOTATORS:,}; {COLUMNS}"
        )
    names = rows["annotator"].groupby(annotators).first().tolist()
    return rows.assign(annotator=annotators), names


def drop_repeats(rows: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Keep an annotator's last answer about each item."""
    latest = rows.drop_duplicates(["item", "annotator"], keep="last")
    repeats = len(rows) - len(latest)
    if repeats:
        notes.append(f"{repeats:,} repeated answers replaced the same annotator's earlier one")
    return latest


# Besides `read_answers` and `Table`, these names are kept here for released callers.
__all__ = [
    "ANNOTATOR",
    "BLANKS",
    "COLUMNS",
    "COUNTER",
    "ITEM",
    "LABEL",
    "OTHER",
    "TRUTH",
    "Table",
    "choose_columns",
    "each",
    "fold",
    "forbid",
    "item_finder",
    "named",
    "numbers",
    "read_answers",
    "read_csv",
    "read_file",
    "read_json",
    "read_labels",
]
