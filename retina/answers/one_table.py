"""One label table, from its cells to a row for each answer."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from retina.answers import counts, platforms, repeats, shown_inputs
from retina.answers.annotators import FOR_THE_TRUTH
from retina.answers.columns import Columns, choose_columns, look_up_columns
from retina.answers.unfold import Source, unfold
from retina.console import listing
from retina.items import Items
from retina.paper.data import InputError
from retina.tables import arrays, spreadsheets
from retina.tables.cells import ROWS_TO_JUDGE, SAMPLE_ROWS, each, fold, forbid, named, recipe
from retina.tables.formats import Table, read_tables
from retina.tables.items import item_finder, read_items
from retina.tables.names import ANNOTATOR, ITEM, LABEL, fitting, numbered_like, with_word, without
from retina.tables.question import Ask, columns_of, question

# A file with one of these words in its name, or its column's, is no annotator's.
SURELY_TRUTH = r"truth|groundtruth|gt|gold|golden|goldstandard|true|consensus|majority"
_COPIES_BY_CHANCE = 0.02  # of the texts


class File(NamedTuple):
    source: Source
    heading: frozenset[str]  # the cells in and above its header
    shown: shown_inputs.Shown  # the items' inputs, which `source` no longer has
    twins: spreadsheets.Twins
    own_id: str | None  # the column that names the items, if this is their own file
    minus_one_is_gap: bool | None


def open_files(
    sources: Sequence[Path | Table],
    ids: Sequence[str],
    classes: Sequence[str],
    items: Items | None,
    columns: Sequence[str] = (),
    counts: bool | None = None,
    where: Sequence[str] = (),
    taken: Sequence[str] = (),
) -> list[File]:
    """Read each table, and set aside its columns that only repeat the inputs of the `items`.

    The `taken` columns, and those that the user has named, are never set aside.
    """
    find = item_finder(ids)
    twins = spreadsheets.twins_among(ids)
    tables = read_tables(sources, shown_inputs.or_by_text(find, items))
    files = []
    for table in tables:
        path = table.path
        ask = partial(question, path, columns_of(table.rows))
        rows = spreadsheets.with_true_ids(_selected(table.rows, where, path), ids, path)
        have_jobs = [*taken, *columns[1:]]
        rows, shown = shown_inputs.split_off(rows, items, find, path, have_jobs, columns[:1])
        own_id = items.named_by.get(path.resolve()) if items else None
        source = Source(rows, path, find, columns, classes, counts, len(tables) == 1, ask)
        is_gap = False if platforms.is_export(rows) else table.minus_one_is_gap
        files.append(File(source, table.heading, shown, twins, own_id, is_gap))
    return files


def _selected(rows: pd.DataFrame, where: Sequence[str], path: Path) -> pd.DataFrame:
    """The rows that meet each COLUMN=VALUE. Of several values for one column, any will do."""
    for key, values in _conditions(where).items():
        names = [name for name in rows.columns if fold(name) == key]
        if not names:
            raise InputError(f"--where: {path} has no column {key!r}; it has {list(rows.columns)}")
        cells = each(rows[names[0]], fold)
        for value in sorted(values - set(cells)):
            raise InputError(f"--where: no row of {path} has {value!r} in {names[0]!r}")
        rows = rows[cells.isin(values)]
    return rows


def _conditions(where: Sequence[str]) -> dict[str, set[str]]:
    conditions: dict[str, set[str]] = {}
    for condition in where:
        name, is_whole, value = condition.partition("=")
        if not is_whole:
            raise InputError(f"--where {condition} is not understood; write COLUMN=VALUE")
        conditions.setdefault(fold(name), set()).add(fold(value))
    return conditions


def read_vote_table(file: File, notes: list[str]) -> pd.DataFrame:
    rows, path, find, wanted, classes, *_, ask = file.source
    rows = counts.with_one_hot_as_numbers(rows)
    if arrays.is_array(path) and len(rows.columns) == 1 + len(classes) and not wanted:
        rows = rows.set_axis(["", *classes], axis=1)  # an array's columns go by their places
    item, names = counts.choose_count_columns(rows, find, classes, wanted, ask)
    _note_ignored(rows.columns, Columns(item, None, names), path, notes)
    is_named = rows[item] != ""
    if not is_named.all():  # FER+ keeps the rows of the images that it has dropped
        notes.append(f"{path.name}: skipped {(~is_named).sum():,} rows that name no item")
    rows = rows[is_named]
    return counts.read_votes(rows, read_items(rows[item], find, file.twins, path), names, path)


def read_rows(file: File, where: Sequence[str], notes: list[str]) -> pd.DataFrame:
    """Columns item (a number), annotator ("" if it names nobody), label, time and is_unnamed."""
    source = file.source
    path = source.path
    find = source.find
    forbid_items_in_heading(file)
    rows, known = unfold(source)
    rows = rows_that_count(source, rows, notes)
    ask = partial(question, path, [*columns_of(rows), *(cells for cells, _ in file.shown)])

    are_named = bool(source.wanted)
    choose = _as_named if are_named else _as_guessed
    chosen = choose(file, rows, known, ask, notes)
    item, annotator, labels = str(chosen.item), chosen.annotator, list(chosen.labels)
    if item in _unusual_heading(file) and find(item) >= 0:
        raise InputError(f"{path} starts with item {item!r}, not a header; {recipe('No header')}")

    is_answered = (rows[labels] != "").any(axis=1)
    if not is_answered.any() and source.is_alone:
        raise InputError(f"{path} holds no answers; check that it is the finished export")
    if annotator and not is_answered.all():
        notes.append(f"{path.name}: skipped {(~is_answered).sum():,} rows without a label")
    rows = platforms.drop_foreign_controls(rows[is_answered], item, find, path, notes)
    shown_inputs.check(file.shown, rows[item], find, path, are_named)
    items = read_items(rows[item], find, file.twins, path)
    if annotator:
        is_unsigned = rows[annotator] == ""
        forbid(rows[item], is_unsigned, "has an answer but no annotator; fill it in", path)

    is_unnamed = bool(source.counts or (known.labels and not annotator))
    if not is_unnamed:
        numbered = rows.assign(**{item: items})
        _forbid_merged_rows(numbered, chosen, where, ask, are_named)
        has_one_column = not annotator and len(labels) == 1
        is_unnamed = source.is_alone and has_one_column and repeats.are_many(numbered, [item])
    return row_per_answer(rows, items, chosen).assign(is_unnamed=is_unnamed)


def rows_that_count(source: Source, rows: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """The source's `rows`, less the void ones, with a platform's answers in one column."""
    _, path, _, wanted, classes, *_, ask = source
    if not rows.empty:
        rows = platforms.prodigys_answers(rows, wanted, classes, ask)
        rows = platforms.drop_cancelled(rows, wanted, path, notes)
    if rows.empty:
        remedy = "check that it is the finished export"
        raise InputError(f"{path} holds no answers, or only cancelled ones; {remedy}")
    return platforms.merge_options(rows, wanted)


def _as_named(
    file: File, rows: pd.DataFrame, known: Columns, ask: Ask, notes: list[str]
) -> Columns:
    """The columns that the user has named. Only they are judged."""
    _, path, _, wanted, classes, is_counts, *_ = file.source
    if known.labels:  # which unfolding has found by those names
        wanted = [wanted[0], known.annotator or "", *known.labels]
    chosen = look_up_columns(rows, wanted, ask)
    for pattern in [name for name in wanted[2:] if "*" in name]:
        _note_ignored(fitting(pattern, rows.columns), chosen, path, notes)
    for name in numbered_like(str(chosen.item), rows.columns):
        remedy = f"if the row has answers about it too, {recipe('Several items to a row')}"
        notes.append(f"{path.name}: {name!r} may name a second item; {remedy}")
    if len(chosen.labels) > 1:
        if is_counts is None:
            counts.forbid_counts(rows[[chosen.item, *chosen.labels]], classes, path, notes)
        _forbid_free_text(rows[chosen.labels], path)
    return chosen


def _as_guessed(
    file: File, rows: pd.DataFrame, known: Columns, ask: Ask, notes: list[str]
) -> Columns:
    """The columns' jobs where the user has named none. If they are in doubt, it raises."""
    _, path, find, _, classes, is_counts, is_alone, _ = file.source
    if is_counts is None and not known.labels:
        counts.forbid_counts(rows, classes, path, notes)
    if known.item is None and file.own_id in rows:
        known = known._replace(item=file.own_id)
    chosen = choose_columns(rows, known, find, ask)
    _note_ignored(rows.columns, chosen, path, notes)
    if not (chosen.annotator or is_alone) and len(chosen.labels) == 1:
        _forbid_truth(rows, chosen, path)
    _forbid_answers_ids(file, rows, chosen, ask)
    return chosen


def _forbid_answers_ids(file: File, rows: pd.DataFrame, chosen: Columns, ask: Ask) -> None:
    """Refuse ids that number the answers and not the items, as they would split an item up."""
    is_one_answer = len(chosen.labels) == 1 and file.source.is_alone
    if file.own_id is not None and is_one_answer and rows[chosen.item].is_unique:
        most = _COPIES_BY_CHANCE if chosen.annotator else repeats.MANY
        texts = pd.DataFrame({one.name: cells for cells, one in file.shown if one.kind == "text"})
        if not texts.empty and texts.duplicated().mean() > most:
            raise ask(f"{texts.columns[0]!r} repeats, so {chosen.item!r} may number the answers")


def _note_ignored(names: Iterable[str], chosen: Columns, path: Path, notes: list[str]) -> None:
    if ignored := without(names, [chosen.item, chosen.annotator, *chosen.labels, ""]):
        notes.append(f"{path.name}: ignored the columns {listing(ignored)}")


def _forbid_merged_rows(
    rows: pd.DataFrame, chosen: Columns, where: Sequence[str], ask: Ask, are_named: bool
) -> None:
    """Refuse repeated answers that another column tells apart, as it does two questions."""
    item, annotator, labels = chosen
    keys = [str(item), annotator] if annotator else [str(item)]
    others = without(rows.columns, [*keys, *labels])
    others = [name for name in others if fold(name) not in _conditions(where)]
    name = None if are_named else repeats.question_by_name(rows, str(item), labels[0], others)
    if name := name or repeats.question_by_repeats(rows, keys, labels[0], others):
        remedy = "If it tells questions apart, keep some with --where COLUMN=VALUE"
        raise ask(f"{name!r} tells apart answers that would be merged. {remedy}")


def _forbid_free_text(labels: pd.DataFrame, path: Path) -> None:
    """Among annotators, a column of texts or ids would make every cell a class."""
    distinct = labels.head(SAMPLE_ROWS).nunique()
    rows = min(len(labels), SAMPLE_ROWS)
    if rows >= ROWS_TO_JUDGE and distinct.max() == rows > 2 * distinct.min():
        problem = f"{distinct.idxmax()!r} differs in every row, and so is no annotator"
        raise InputError(f"{path}: {problem}; leave it out")


def _forbid_truth(rows: pd.DataFrame, chosen: Columns, path: Path) -> None:
    """Refuse a file of true labels among the annotators' files."""
    if {"item", "label", "confidence", "votes"} <= set(rows.columns):
        raise InputError(f"{path} is a run's labels.csv; give its checked rows to --trusted")
    if with_word(SURELY_TRUTH, [path.stem, *chosen.labels]):
        problem = f"by its name or its column's, {path} holds the truth and not one more annotator"
        raise InputError(f"{problem}; {FOR_THE_TRUTH}, or rename it if it is a person's answers")


def _unusual_heading(file: File) -> list[str]:
    """The header's cells without a usual name, as a column "image" is not the file image.png."""
    return sorted(without(file.heading, named(f"{ITEM}|{ANNOTATOR}|{LABEL}", file.heading)))


def forbid_items_in_heading(file: File) -> None:
    """A row of answers that passed for the header, or for a title, would be lost."""
    _, path, find, *_ = file.source
    # A number may name an annotator.
    items = [one for one in _unusual_heading(file) if not fold(one).isdigit() and find(one) >= 0]
    if len(items) > 1:
        remedy = (
            f"mend any row that has more cells than the header, or {recipe('A column per item')}"
        )
        raise InputError(f"{path} has items in its header; {remedy}")
    if items:
        problem = f"{path}: item {items[0]!r} is in or above the header"
        raise InputError(f"{problem}; give every column a name in a first row")


def row_per_answer(rows: pd.DataFrame, items: pd.Series, chosen: Columns) -> pd.DataFrame:
    """An item, an annotator, a label and a time for each filled cell, column by column."""
    labels = rows[list(chosen.labels)].to_numpy(object)
    column, row = np.nonzero((labels != "").T)
    if chosen.annotator:
        annotator = rows[chosen.annotator].to_numpy(object)[row]
    else:
        names = chosen.labels if len(chosen.labels) > 1 else [""]
        annotator = np.array(names, object)[column]
    clock = repeats.clock(rows.columns)
    time = rows[clock].to_numpy(object)[row] if clock else ""
    texts = {"annotator": annotator, "label": labels[row, column], "time": time}
    return pd.DataFrame(texts, rows.index[row], dtype=object).assign(item=items.to_numpy()[row])
