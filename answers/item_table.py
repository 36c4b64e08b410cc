"""A table of items: which column names them, and which columns are their inputs.

An id, an answer or a true label must never become an input, so any doubt asks for --inputs.
"""

import fnmatch
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import torch

import crossfit
import data
from answers import inputs, repeats
from answers.cells import each, fold, forbid, named, parsed, plain
from answers.columns import (
    ANNOTATOR,
    ANY_ID,
    COUNTER,
    ITEM,
    LABEL,
    SAMPLE_ROWS,
    TRUTH,
    TRUTH_WORD,
    named_like_labels,
    short_name,
    without,
)
from answers.formats import WORKBOOKS, naming, read_cells
from answers.inputs import TEXT
from answers.items import NO_ITEM, Finder
from console import Say
from data import Column, Dataset, InputError, Items
from files import from_text
from overview import listing

SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", *WORKBOOKS)
_MOST_MEGABYTES = 250

# Column names, as in columns.py. Those of the id have the likeliest first.
_IDS = [rf"(input_)?item|({ITEM})(?<=id)", r"(input_)?id", ITEM, ANY_ID, COUNTER]
_ANSWERS = rf"(\w+_)?({ANNOTATOR}|{LABEL}|vote)s?(_?\d+)?|(annotator|rater|label|answer|output)_\w+"
_BOOKKEEPING = rf"{'|'.join(_IDS + repeats.TIMES)}|split|fold|subset|lead_time"
_TRUTH = rf"{TRUTH}|({TRUTH_WORD})_\w+|target|y"


def is_table(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and path.is_file()


def read_items(
    path: Path, wanted: Sequence[str], layout: Sequence[str], has_answers: bool, say: Say
) -> Items:
    """`wanted` is --inputs and `layout` is --columns. With `has_answers` it is in --labels too."""
    rows = _read_rows(path)
    in_layout = [_look_up(rows, name) if name else None for name in layout]
    answers = [name for name in in_layout[1:] if name and has_answers]
    kinds = _named_inputs(rows, wanted, path)
    names = without(rows.columns, [*kinds, *answers])
    key = in_layout[0] if layout and in_layout[0] else _id_column(rows, names, has_answers)

    may_be_wide = has_answers and not (layout or named_like_labels(list(rows.columns)))
    kinds = kinds or _likely_inputs(rows, without(names, [key or ""]), key, may_be_wide, path)
    for name, kind in kinds.items():
        is_telling = name == key or named(f"{TRUTH}|label|id|item|idx", [name])
        if name in answers or (is_telling and kind != "text"):
            problem = f"the column {name!r} seems to hold ids, answers or true labels"
            raise InputError(f"{path}: {problem}; leave it out of --inputs, or else rename it")
        if (rows[name] == "").all():
            raise InputError(f"{path}: the column {name!r} is empty; leave it out of --inputs")

    key = _lone_text(kinds) if key is None else key
    if key is None and has_answers:
        raise InputError(f"{path}: no column names the items; call one item, or give --columns")
    items = _as_items(rows, kinds, key, path)
    ignored = without(rows.columns, [*kinds, key or "", ""])
    say(f"inputs      {listing([f'{name} ({kind})' for name, kind in kinds.items()])}")
    say(f"            items go by {'row numbers from 0' if key is None else f'the column {key!r}'}")
    if ignored:
        say(f"            not inputs: {listing(ignored)}")
    return items


def read_new_items(path: Path, learnt: Sequence[inputs.Learnt]) -> Items:
    """The columns that a run has `learnt` from. Without ids, each row is an item."""
    rows = _read_rows(path, learnt[0]["name"])
    kinds = {_column(rows, one["name"], path): one["kind"] for one in learnt}
    key = _id_column(rows, without(rows.columns, list(kinds)), has_answers=False)
    items = _as_items(rows, kinds, key, path)
    if key is None and _lone_text(kinds):
        items.ids = items.columns[0].cells
    return items


def _read_rows(path: Path, lone: str = "") -> pd.DataFrame:
    if path.stat().st_size > _MOST_MEGABYTES * 10**6:
        remedy = "split it, or give its features as an .npz file"
        raise InputError(f"{path} is past the limit of {_MOST_MEGABYTES} MB for a table; {remedy}")
    with naming(path):
        rows, _ = read_cells(path, lambda _: NO_ITEM, lone=_key(lone))
    if rows.empty:
        raise InputError(f"{path} holds no items")
    return rows


def _as_items(rows: pd.DataFrame, kinds: dict[str, str], key: str | None, path: Path) -> Items:
    """Rows with one id are one item, and must have the same inputs."""
    for name in [name for name in kinds if kinds[name] == "number"]:
        remedy = f"write it as in 1234.5, or give --inputs with {name}:category"
        problem = f"in {name!r} is no plain number; {remedy}"
        forbid(rows[name], inputs.are_bad_numbers(rows[name]), problem, path)
    if key is None:
        ids = [str(number) for number in range(len(rows))]
    else:
        forbid(rows[key], rows[key] == "", f"is where the row's {key} belongs; fill it in", path)
        is_repeat = rows.duplicated(key)
        for name in without(kinds, [key]) if is_repeat.any() else ():
            remedy = "make them equal, name the real id column item, or choose other --inputs"
            problem = f"in {key!r} has another {name!r} in an earlier row; {remedy}"
            forbid(rows[key], is_repeat & ~rows.duplicated([key, name]), problem, path)
        rows = rows[~is_repeat]
        ids = rows[key].tolist()
    return data.from_columns(
        [Column(name, kinds[name], rows[name].tolist()) for name in kinds], ids
    )


# ---- Which columns


def _key(name: str) -> str:
    return fold(short_name(name))


def _look_up(rows: pd.DataFrame, name: str) -> str | None:
    """The table's spelling of a column. As in --columns, a platform's prefix does not count."""
    found = [one for one in rows.columns if fold(one) == fold(name)]
    found += [one for one in rows.columns if _key(one) == _key(name)]
    return found[0] if found else None


def _column(rows: pd.DataFrame, name: str, path: Path) -> str:
    found = _look_up(rows, name)
    if found is None:
        raise InputError(f"{path} has no column {name!r}; it has {listing(list(rows.columns))}")
    return found


def _is_prose(cells: pd.Series) -> bool:
    sample = cells[cells != ""].head(SAMPLE_ROWS)
    return inputs.kind_of(sample) == "text" and sample.str.contains(r"\s").mean() > 1 / 2


def _lone_text(kinds: dict[str, str]) -> str | None:
    """Which names the items, if no id does."""
    return next(iter(kinds)) if list(kinds.values()) == ["text"] else None


def _words(name: str) -> str:
    """PassengerId as passenger_id."""
    return plain(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))


def _id_column(rows: pd.DataFrame, names: list[str], has_answers: bool) -> str | None:
    """By its name, or else the first column, if it has a word or whole number of each row's own."""
    names = without(names, named(f"{ANNOTATOR}|{TEXT}", names))
    found = []
    for pattern in _IDS:
        alike = [name for name in names if re.fullmatch(pattern, _words(name))]
        found += sorted(alike, key=lambda name: -rows[name].nunique())
    first = rows.iloc[:, 0]
    if first.name in names and first.is_unique and first.str.fullmatch("[0-9A-Za-z_-]+").all():
        found.append(first.name)
    found = [name for name in found if not _is_prose(rows[name])]

    if has_answers and named(ANNOTATOR, rows.columns):  # where an id may only number the answers
        about_items = found + named(TEXT, rows.columns)
        if any(repeats.are_many(rows, [name]) for name in about_items):
            found = [name for name in found if not rows[name].is_unique]
    return found[0] if found else None


def _named_inputs(rows: pd.DataFrame, wanted: Sequence[str], path: Path) -> dict[str, str]:
    """The kind of each column in --inputs. An entry may have a * in it, and may end in :KIND."""
    kinds = {}
    for entry in wanted:
        pattern, _, kind = entry.rpartition(":")
        if kind not in inputs.KINDS or not pattern or entry in rows:
            pattern, kind = entry, ""
        names = []
        if "*" in pattern and pattern not in rows:
            names = fnmatch.filter(_unclaimed(list(rows.columns)), pattern)
        for name in names or [_column(rows, pattern, path)]:
            kinds[name] = kind or inputs.kind_of(rows[name])
            if not kind and _is_nested(rows[name]):
                remedy = f"give each value a column, or give {name}:text"
                raise InputError(f"{path}: the column {name!r} holds lists or objects; {remedy}")
    return kinds


def _is_nested(cells: pd.Series) -> bool:
    sample = cells[cells != ""].head(SAMPLE_ROWS)
    return sum(not isinstance(parsed(cell), str) for cell in sample) > len(sample) / 2


def _unclaimed(names: list[str]) -> list[str]:
    """The columns that are named like no id, answer, truth or bookkeeping."""
    claimed = f"{_ANSWERS}|{_BOOKKEEPING}|{_TRUTH}"
    return [name for name in names if not re.fullmatch(claimed, _words(name))]


def _likely_inputs(
    rows: pd.DataFrame, names: list[str], key: str | None, may_be_wide: bool, path: Path
) -> dict[str, str]:
    """One text, or else all numbers and categories. A text may stand under any name."""
    if key is not None and (named(TEXT, [key]) or _is_prose(rows[key])):  # by --columns
        return {key: "text"}
    names = named(r"input_\w+", names) or names  # a platform marks what it was given
    names = [name for name in names if rows[name].nunique() > 1 and not _is_nested(rows[name])]
    prose = [name for name in without(names, named(_BOOKKEEPING, names)) if _is_prose(rows[name])]
    usable = {*prose, *_unclaimed(names)}
    kinds = {name: inputs.kind_of(rows[name]) for name in names if name in usable}
    texts = [name for name in kinds if kinds[name] == "text"]

    if len(texts) == 1 and (named(TEXT, texts) or list(kinds) == prose):
        return {texts[0]: "text"}
    if kinds and not texts and not may_be_wide:
        return kinds
    among = listing(list(kinds or rows.columns))
    problem = f"cannot tell which columns are inputs among {among}"
    raise InputError(f"{path}: {problem}; give --inputs COLUMN,..., where * stands for any letters")


def forbid_telling_inputs(dataset: Dataset, path: Path) -> None:
    """Refuse a column that nobody named, if it has the classes' names or stands for the classes."""
    classes = {fold(name) for name in dataset.classes}
    votes = crossfit.count_votes(dataset.answers, len(dataset.train), len(classes))
    is_answered = votes.any(1).numpy()
    vote = votes.argmax(1).numpy()[is_answered]

    def is_telling(column: Column) -> bool:
        keys = each(pd.Series(column.cells), fold)
        values = set(keys) - {""}
        if len(values & classes) > max(1, len(values) / 2):
            return True
        if len(values) != len(classes):
            return False
        counts = torch.tensor(pd.crosstab(keys[is_answered].to_numpy(), vote).to_numpy())
        missed = counts.sum() - counts.amax(1).sum()  # if each value is taken for its usual class
        missed_without_it = counts.sum() - counts.sum(0).max()
        is_one_to_one = len(counts.argmax(1).unique()) == len(classes)
        return is_one_to_one and bool(missed < missed_without_it / 2)

    names = [column.name for column in dataset.train.columns]
    telling = [column.name for column in dataset.train.columns if is_telling(column)]
    if telling:
        flag = f"--inputs {shlex.quote(','.join(without(names, telling)) or 'COLUMN,...')}"
        remedy = f"give {flag}, and add any of those that is a real input"
        raise InputError(f"{path}: {listing(telling)} may hold answers or true labels; {remedy}")


# ---- Inputs that a label table repeats

Repeated = Sequence[
    tuple[pd.Series, Column]
]  # a label table's column, and the input that it repeats


def split_off_inputs(
    rows: pd.DataFrame, items: Items | None, find: Finder
) -> tuple[pd.DataFrame, Repeated]:
    """They are no labels, whatever their names. In a table without ids, a text stands for one."""
    if items is None or [column.cells for column in items.columns] in ([], [items.ids]):
        return rows, []
    sample = rows.head(SAMPLE_ROWS)
    repeated = []
    for column in items.columns:
        name = _look_up(rows, f"input_{short_name(column.name)}")
        if name and (not named_like_labels([name]) or _mostly_in(sample[name], column)):
            repeated.append((rows[name], column))
    rows = rows.drop(columns=[cells.name for cells, _ in repeated])

    others = without(rows.columns, named(f"{ANNOTATOR}|{LABEL}", rows.columns))
    has_ids = any(find(cell) != NO_ITEM for name in others for cell in sample[name])
    if repeated and len(items.texts) == len(items.columns) == 1 and not has_ids:
        ((cells, column),) = repeated
        id_of = dict(zip(column.cells, items.ids, strict=True))
        rows = rows.assign(item=[id_of.get(text, text) for text in cells])
    return rows, repeated


def _mostly_in(cells: pd.Series, column: Column) -> bool:
    return cells.map(from_text).isin(column.cells).mean() > 1 / 2


def check_same_texts(repeated: Repeated, numbers: pd.Series, path: Path) -> None:
    """A labelling tool may put ids of its own in place of ours. `numbers` has each row's item."""
    numbers = numbers.head(SAMPLE_ROWS)
    for cells, column in repeated:
        if column.kind != "text":
            continue
        theirs = cells.groupby(level=0).first().loc[numbers.index]
        is_known = theirs.isin(column.cells)
        is_misplaced = is_known & (theirs != [column.cells[number] for number in numbers])
        if is_misplaced.mean() > 1 / 2:
            remedy = f"to match by text, give --columns {cells.name},ANNOTATOR,LABEL"
            problem = f"has another id in --dataset, as most texts here do; {remedy}"
            forbid(theirs, is_misplaced, problem, path)
