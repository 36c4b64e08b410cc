"""A table of items in; their ids and the cells of their inputs out."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from retina.console import Say, listing
from retina.datasets import inputs, item_columns
from retina.items import Column, Items, from_columns
from retina.paper.data import InputError
from retina.tables.cells import fold, forbid, named
from retina.tables.formats import JSON_FILES, WORKBOOKS, Table, read_table
from retina.tables.names import (
    ANNOTATOR,
    look_up,
    named_like_labels,
    short_name,
    unprefixed,
    without,
)
from retina.tables.question import Ask, columns_of, question

_SUFFIXES = (".csv", ".tsv", ".txt", *JSON_FILES, *WORKBOOKS)
_MOST_MEGABYTES = 250
_LISTED_AT_EACH_END = 5


def is_table(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and path.is_file()


def read_items(
    path: Path, wanted: Sequence[str], layout: Sequence[str], has_answers: bool, say: Say
) -> Items:
    """`wanted` is --inputs and `layout` is --columns. With `has_answers` it is in --labels too."""
    table = _read(path, wanted[0].removesuffix(":text") if wanted else "text")
    rows = table.rows
    ask = partial(question, path, columns_of(rows))
    of_answers = [name for name in layout[1:] if name and has_answers]
    answers = [look_up(rows.columns, name, short_name) for name in of_answers]
    names = without(rows.columns, answers)
    stated = item_columns.named_inputs(rows, wanted, path)
    kinds = {name: kind or inputs.kind_of(rows[name]) for name, kind in stated.items()}
    key = look_up(rows.columns, layout[0]) if layout else None

    if has_answers and not kinds:
        kinds = item_columns.evident_text(rows, names, key)
        if not kinds:
            is_usual = named(ANNOTATOR, names) and len(named_like_labels(names)) == 1
            flags = "--inputs" if layout or is_usual else "--columns and --inputs"
            raise ask("it holds the answers too, and no one text is evidently the input", flags)
    if key is None:
        key = item_columns.id_column(rows, names, list(kinds), has_answers)
        if key is not None and fold(key) != "item" and not has_answers:
            item_columns.forbid_rival_ids(rows, key, without(names, kinds), ask)
    if not kinds:
        ids = [] if key is None else rows[key].unique().tolist()
        for_inputs = partial(ask, flags="--inputs", ids=ids)
        kinds = item_columns.likely_inputs(rows, without(names, [key]), key, path, for_inputs)
    for name, kind in kinds.items():
        if name in answers or (name == key and kind != "text"):
            raise InputError(f"{path}: {name!r} is in --columns too; leave it out of --inputs")
        if not stated.get(name):
            _check_input(rows[name], kind, path)

    key = _lone_text(kinds) if key is None else key
    if key is None:
        raise ask("no column seems to name the items. If none does, add one called item")
    _check_ids(table, kinds, key, ask)
    rows = rows.drop_duplicates(key)
    items = from_columns(_columns(table._replace(rows=rows), kinds), rows[key].tolist())
    items.named_by = {path.resolve(): key}
    _describe(rows, kinds, key, say)
    return items


def read_new_items(
    path: Path, learnt: Sequence[inputs.Learnt], say: Say, truth: str | None = None
) -> tuple[Items, pd.Series | None]:
    """The columns that a run has `learnt` from, and any of the `truth`. Each row is an item."""
    table = _read(path, unprefixed(learnt[0]["name"]))
    rows = table.rows
    kinds = {item_columns.required(rows, one["name"], path): one["kind"] for one in learnt}
    key = item_columns.id_column(rows, list(rows.columns), list(kinds))
    if key is None and table.skipped:
        problem = f"row {table.skipped[0]} is empty or repeats the header, and has no id"
        raise InputError(f"{path}: {problem}; remove it, or add a column called item")
    if key is not None:
        _check_ids(table, kinds, key, lambda doubt: InputError(f"{path}: {doubt}"))
    key = _lone_text(kinds) if key is None else key
    ids = [str(number) for number in range(len(rows))] if key is None else rows[key].tolist()
    items = from_columns(_columns(table, kinds), ids)
    _describe(rows, kinds, key, say)
    return items, _truth(table, kinds, truth) if truth else None


def _truth(table: Table, kinds: dict[str, str], name: str) -> pd.Series:
    """The cells of the column `name`, by row. A row that repeats an earlier item has None."""
    path, rows, *_ = table
    name = item_columns.required(rows, name, path)
    if name in kinds:
        raise InputError(f"{path}: the column {name!r} is an input of the run, and not the truth")
    key = item_columns.id_column(rows, list(rows.columns), list(kinds))
    if key is None or not named(item_columns.SURELY_ID, [key]):
        return rows[name]
    problem = f"in {key!r} has another {name!r} in an earlier row; make them equal"
    forbid(rows[key], item_columns.contradicts(rows, key, [name]), problem, path)
    return rows[name].mask(rows.duplicated(key), None)


def _read(path: Path, lone: str) -> Table:
    if path.stat().st_size > _MOST_MEGABYTES * 10**6:
        remedy = "split it, or give its features as an .npz file"
        raise InputError(f"{path} is past the limit of {_MOST_MEGABYTES} MB for a table; {remedy}")
    table = read_table(path, lone=lone)
    is_empty = (table.rows == "").all(axis=1)  # as a JSON record may be
    if is_empty.all():
        raise InputError(f"{path} holds no items")
    rows = table.rows[~is_empty]
    skipped = [*table.skipped, *is_empty.index[is_empty]]
    return table._replace(rows=rows, skipped=skipped)


def _lone_text(kinds: dict[str, str]) -> str | None:
    """Which names the items, if no id does."""
    return next(iter(kinds)) if list(kinds.values()) == ["text"] else None


def _check_input(cells: pd.Series, kind: str, path: Path) -> None:
    name = cells.name
    doubt = None if kind == "text" else inputs.doubt_about_name(name)
    if doubt := doubt or inputs.doubt_about_cells(cells, kind):
        remedy = f"give --inputs without it; or if you mean it, with a kind such as {name}:category"
        raise InputError(f"{path}: the column {name!r} {doubt}; {remedy}")


def _check_ids(table: Table, kinds: dict[str, str], key: str, ask: Ask) -> None:
    """Rows with one id must have the same inputs."""
    path, rows, *_ = table
    forbid(rows[key], rows[key] == "", f"is where the row's {key} belongs; fill it in", path)
    if key not in kinds:
        item_columns.forbid_footer(rows, key, path)
    for row, item in rows[key][item_columns.contradicts(rows, key, list(kinds))].items():
        clash = f"{item!r} has other inputs in row {row} than in an earlier one"
        raise ask(f"{key!r} may not name the items, as {clash}. If it does, make them equal")


def _columns(table: Table, kinds: dict[str, str]) -> list[Column]:
    path, rows, *_ = table
    last_input = max(rows.columns.get_indexer(list(kinds)))
    for row in rows.index if table.widths else ():
        if table.widths[row - 1] <= last_input:
            remedy = "complete it, with a separator for each empty cell"
            problem = f"row {row} ends before {rows.columns[last_input]!r}"
            raise InputError(f"{path}: {problem}; {remedy}")

    columns = [Column(name, kind, rows[name].tolist()) for name, kind in kinds.items()]
    has_points = table.separator in ("", ",")
    inputs.check_numbers(columns, rows.index, has_points, path, "{}:category in --inputs")
    if "completed_by" in rows:  # Label Studio's JSON has no prefix of its own before a task's data
        return [column._replace(name=unprefixed(column.name)) for column in columns]
    return columns


def _describe(rows: pd.DataFrame, kinds: dict[str, str], key: str | None, say: Say) -> None:
    used = [f"{name} ({kind})" for name, kind in kinds.items()]
    if len(used) > 3 * _LISTED_AT_EACH_END:  # a true label is most often the last column
        hidden = slice(_LISTED_AT_EACH_END, -_LISTED_AT_EACH_END)
        used[hidden] = [f"{len(used[hidden]):,} more"]
    say(f"inputs      {', '.join(used)}")
    ids = "the row numbers, from 0" if key is None else f"in the column {key!r}"
    say(f"            item ids are {ids}")
    if ignored := without(rows.columns, [*kinds, key, ""]):
        say(f"            not inputs: {listing(ignored)}")
