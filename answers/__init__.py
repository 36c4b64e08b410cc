"""Users' label tables in; a row (item, annotator, class) per answer out.

A file goes through `formats` (its cells; `studio` if it is JSON), `platforms` (which rows count),
`columns` (what each column holds) and `items` (which item a row is about). Then `labels` numbers
the classes of all files together. `counts` and `verified` read the two other kinds of table.

Where a file could mean two things, InputError names the place and the remedy. Whatever is skipped
gets a note. docs/label-tables.md states the rules.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from answers import counts, platforms
from answers.cells import each, fold, forbid, named, numbers, recipe
from answers.columns import (
    ANNOTATOR,
    COLUMNS,
    COUNTER,
    ITEM,
    LABEL,
    OTHER,
    TRUTH,
    TRUTH_WORD,
    Columns,
    choose_columns,
    note_other_items,
)
from answers.formats import Export, naming, read_cells, read_csv, read_exports
from answers.items import Finder, item_finder, read_items
from answers.labels import BLANKS, NO_ANSWER, read_labels
from answers.studio import read_json
from data import MAX_ANNOTATORS, InputError, counts_to_answers

# The columns that may say when an answer was given, the best first.
TIMES = [
    "updated_?at",
    r"(assignment_)?(submitted(_?at)?|submit_?time)",
    r"(created|answered|annotated|labell?ed|completed|finished)_?at",
    r"time_?stamp|date_?time|time|date",
]
EARLIEST_TIMESTAMP = 1e9  # in seconds since 1970; a smaller number is likely a duration
# A file with one of these words in its name, or its column's, is no annotator's.
SURELY_TRUTH = r"truth|groundtruth|gt|gold|golden|goldstandard|true|consensus|majority"
# An annotator with one of these gets a note.
PERHAPS_TRUTH = (
    rf"{TRUTH_WORD}|goldstandard|adjudicated|expected|target|actual|reference|key|checked|test"
    r"|model|pred|predicted|predictions?"
)
FOR_THE_TRUTH = "give true labels to --trusted or --test-labels"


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
    *,
    may_be_counts: bool = True,
) -> Table:
    """Read tables about the items named `ids`.

    If `classes` are given, any other label is an error. If `columns` are given, they name the
    item, annotator and label columns of every file. Unless `may_be_counts` is off, a table that
    looks like counts of votes is an error.
    """
    notes: list[str] = []
    find = item_finder(ids)
    exports = read_exports(paths, find, len(ids))
    frames = []
    for export in exports:
        if may_be_counts and not columns and not export.rows.empty:
            counts.forbid_counts(export.rows, classes, export.path)
        frames.append(read_export(export, find, columns, notes, is_alone=len(exports) == 1))
    paths = [export.path for export in exports]
    name_annotators_after_files(frames, paths, notes)
    rows = pd.concat(frames, keys=[str(path) for path in paths])  # indexed by (file, row)

    labels, class_names = read_labels(rows["label"], classes, notes)
    rows = rows.assign(label=labels)
    rows = rows[rows["label"] != NO_ANSWER]
    if rows.empty:
        raise InputError(f"{paths[0]} holds no answers; check that it is the finished export")

    rows, annotator_names = number_annotators(rows)
    note_doubtful_annotators(annotator_names, notes)
    rows = drop_repeats(rows, notes)
    rows = rows.sort_values(["item", "annotator"])
    answers = torch.tensor(rows[["item", "annotator", "label"]].to_numpy("int64"))  # K x 3
    return Table(answers.contiguous(), annotator_names, class_names, notes)


def read_counts(
    paths: Sequence[Path],
    ids: Sequence[str],
    classes: Sequence[str] = (),
    columns: Sequence[str] = (),
) -> Table:
    """As `read_answers`, for tables with a column of votes for each class."""
    notes: list[str] = []
    find = item_finder(ids)
    tables = []
    for path, rows, _ in read_exports(paths, find, len(ids)):
        if rows.empty:
            raise InputError(f"{path} holds no votes; check that it is the finished export")
        tables.append(counts.read_count_table(rows, find, classes, columns, path, notes))
    votes = counts.add_up(tables, classes, notes)
    answers, voters = counts_to_answers(torch.tensor(votes.to_numpy()))
    answers[:, 0] = torch.tensor(votes.index.to_numpy("int64"))[answers[:, 0]]
    return Table(answers, voters, list(votes.columns), notes)


# ---- One file


def read_export(
    export: Export, find: Finder, columns: Sequence[str], notes: list[str], is_alone: bool = True
) -> pd.DataFrame:
    """One file as columns item (a number), annotator ("" if it names nobody), label and time."""
    path, rows, heading = export
    rows = platforms.drop_cancelled(rows, columns, path, notes)
    rows = platforms.merge_options(rows, columns)
    # A column "image" may stand beside a file image.png.
    heading = heading - set(named(ITEM, heading))
    forbid_items_in_heading(heading, find, path)
    if rows.empty:
        raise InputError(
            f"{path} holds no answers, or only cancelled ones; check that it is the finished export"
        )

    chosen = choose_columns(rows, find, columns, path, notes)
    if chosen.item in heading and find(chosen.item) >= 0:
        problem = f"{path} starts with item {chosen.item!r}, not a header"
        raise InputError(f"{problem}; {recipe('No header')}")
    if columns:
        note_other_items(rows, chosen, find, path, notes)
    elif not is_alone:
        forbid_truth(rows, chosen, path)
    unused = [name for name in chosen.labels if (rows[name] == "").all()]
    if unused:
        notes.append(f"{path.name}: dropped columns without answers: {', '.join(unused)}")
    is_answered = (rows[chosen.labels] != "").any(axis=1)
    if chosen.annotator and not is_answered.all():
        notes.append(f"{path.name}: skipped {(~is_answered).sum():,} rows without a label")
    rows = platforms.drop_foreign_controls(rows[is_answered], chosen.item, find, path, notes)

    items = read_items(rows[chosen.item], find, path)
    if chosen.annotator:
        is_unsigned = rows[chosen.annotator] == ""
        forbid(rows[chosen.item], is_unsigned, "has an answer but no annotator; fill it in", path)
    return row_per_answer(rows, items, chosen)


def forbid_truth(rows: pd.DataFrame, chosen: Columns, path: Path) -> None:
    """Refuse a file of true labels among the annotators' files."""
    if chosen.annotator or len(chosen.labels) > 1:
        return
    if {"item", "label", "confidence", "votes"} <= set(rows.columns):
        raise InputError(f"{path} is a run's labels.csv; give its checked rows to --trusted")
    if with_word(SURELY_TRUTH, [path.stem, *chosen.labels]):
        problem = f"by its name or its column's, {path} holds the truth and not one more annotator"
        raise InputError(f"{problem}; {FOR_THE_TRUTH}, or rename it if it is a person's answers")


def with_word(words: str, names: Sequence[str]) -> list[str]:
    return named(rf"(\w+_)?({words})(_\w+)?", names)


def forbid_items_in_heading(heading: set[str], find: Finder, path: Path) -> None:
    """A row of answers that passed for the header, or for a title, would be lost."""
    # A number may name an annotator.
    items = [cell for cell in sorted(heading) if find(cell) >= 0 and not fold(cell).isdigit()]
    if len(items) > 1:
        raise InputError(f"{path} has items in its header; {recipe('A column per item')}")
    if items:
        problem = f"{path}: item {items[0]!r} is in or above the header"
        raise InputError(f"{problem}; give every column a name in a first row")


def row_per_answer(rows: pd.DataFrame, items: pd.Series, chosen: Columns) -> pd.DataFrame:
    """An item, an annotator, a label and a time for each filled cell of the label columns."""
    clocks = [name for pattern in TIMES for name in named(pattern, rows.columns)]
    time = rows[clocks[0]] if clocks else ""
    parts = []
    for name in chosen.labels:
        if chosen.annotator:
            annotator = rows[chosen.annotator]
        elif len(chosen.labels) > 1:
            annotator = name
        else:
            annotator = ""
        part = pd.DataFrame({"item": items, "annotator": annotator, "label": rows[name]})
        parts.append(part.assign(time=time)[rows[name] != ""])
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
        raise InputError(
            f"{len(keys):,} annotators are past the limit of {MAX_ANNOTATORS:,}; {COLUMNS}"
        )
    names = rows["annotator"].groupby(annotators).first().tolist()
    return rows.assign(annotator=annotators), names


def note_doubtful_annotators(names: list[str], notes: list[str]) -> None:
    """Point out a name that is hardly a person's. It may still be one, so it is no error."""
    for name in with_word(PERHAPS_TRUTH, names):
        remedy = f"if it is the truth or no person, remove it, and {FOR_THE_TRUTH}"
        notes.append(f"{name!r} counts as an annotator; {remedy}")
    for name in names:
        if fold(name) in BLANKS:
            notes.append(f"all answers by {name!r} count as one person's")


def drop_repeats(rows: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Keep an annotator's latest answer about each item: by its time, or else the last one."""
    pair = ["item", "annotator"]
    is_repeated = rows.duplicated(pair, keep=False)
    if not is_repeated.any():
        return rows
    repeated = rows[is_repeated]

    times = read_times(repeated["time"])
    rule = "the last in the file stands"
    if times is not None:
        repeated = repeated.iloc[np.argsort(times, kind="stable")]
        rule = "the latest by its time stands"
    elif (repeated["time"] != "").any():
        rule += ", as not every time is like 2025-01-31 09:00"
    latest = repeated.drop_duplicates(pair, keep="last")
    repeats = len(repeated) - len(latest)
    notes.append(f"{repeats:,} repeated answers by the same annotator are dropped; {rule}")
    return pd.concat([rows[~is_repeated], latest])


def read_times(cells: pd.Series) -> np.ndarray | None:
    """Times that sort, if all are timestamps or ISO 8601. In 1/2/2025 either may be the month."""
    times = pd.to_numeric(cells, errors="coerce")
    if not (times >= EARLIEST_TIMESTAMP).all():
        cells = cells.str.removesuffix(" UTC")
        cells = cells.where(cells.str.contains("-"))  # a bare number might pass for a year
        times = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
    return None if times.isna().any() else times.rank().to_numpy()


# ---- Kept for programs written against a release


def read_file(path: Path, find: Finder, columns: Sequence[str], notes: list[str]) -> pd.DataFrame:
    """One file as columns item (a number), annotator ("" if it names nobody) and label (text)."""
    with naming(path):
        export = Export(path, *read_cells(path, find))
    return read_export(export, find, columns, notes).drop(columns="time")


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
    "read_counts",
    "read_csv",
    "read_file",
    "read_json",
    "read_labels",
]
