"""One label table, from its cells to a row for each answer."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from retina.answers import arrays, counts, platforms, repeats, shown_inputs, spreadsheets
from retina.answers.annotators import FOR_THE_TRUTH
from retina.answers.cells import SAMPLE_ROWS, each, fold, forbid, is_numeric, named, recipe
from retina.answers.columns import Columns, choose_columns, look_up_columns
from retina.answers.formats import read_tables
from retina.answers.items import Finder, item_finder, read_items
from retina.answers.names import ANNOTATOR, ITEM, LABEL, with_word, without
from retina.answers.question import Ask, columns_of, question
from retina.answers.unfold import Source, unfold
from retina.console import listing
from retina.items import Items
from retina.paper.data import InputError

# A file with one of these words in its name, or its column's, is no annotator's.
SURELY_TRUTH = r"truth|groundtruth|gt|gold|golden|goldstandard|true|consensus|majority"
_COPIES_BY_CHANCE = 0.02  # of the texts


class File(NamedTuple):
    source: Source
    heading: frozenset[str]  # the cells in and above its header
    shown: shown_inputs.Shown  # the items' inputs, which `source` no longer has
    twins: spreadsheets.Twins
    own_id: str | None  # the column that names the items, if this is their own file


def open_files(
    paths: Sequence[Path],
    ids: Sequence[str],
    classes: Sequence[str],
    columns: Sequence[str],
    counts: bool | None,
    where: Sequence[str],
    items: Items | None,
) -> list[File]:
    find = item_finder(ids)
    twins = spreadsheets.twins_among(ids)
    tables = read_tables(paths, shown_inputs.or_by_text(find, items))
    files = []
    for path, rows, heading, *_ in tables:
        ask = partial(question, path, columns_of(rows))
        rows = spreadsheets.with_true_ids(_selected(rows, where, path), ids, path)
        rows, shown = shown_inputs.split_off(rows, items, find, path, columns[1:], columns[:1])
        own_id = items.named_by.get(path.resolve()) if items else None
        source = Source(rows, path, find, columns, classes, counts, len(tables) == 1, ask)
        files.append(File(source, heading, shown, twins, own_id))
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
    if arrays.is_array(path) and len(rows.columns) == 1 + len(classes) and not wanted:
        rows = rows.set_axis(["", *classes], axis=1)  # an array's columns go by their places
    item, names = counts.choose_count_columns(rows, find, classes, wanted, ask)
    _note_ignored(rows, [item, *names], path, notes)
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
    # A column "image" may stand beside a file image.png.
    heading = file.heading - set(named(f"{ITEM}|{ANNOTATOR}|{LABEL}", file.heading))
    forbid_items_in_heading(heading, find, path)
    rows, known = _a_row_per_answer(source, notes)
    ask = partial(question, path, [*columns_of(rows), *(cells for cells, _ in file.shown)])

    chosen = _choose(file, rows, known, ask, notes)
    item, annotator, labels = str(chosen.item), chosen.annotator, list(chosen.labels)
    if item in heading and find(item) >= 0:
        raise InputError(f"{path} starts with item {item!r}, not a header; {recipe('No header')}")

    is_answered = (rows[labels] != "").any(axis=1)
    if not is_answered.any() and source.is_alone:
        raise InputError(f"{path} holds no answers; check that it is the finished export")
    if annotator and not is_answered.all():
        notes.append(f"{path.name}: skipped {(~is_answered).sum():,} rows without a label")
    rows = platforms.drop_foreign_controls(rows[is_answered], item, find, path, notes)
    shown_inputs.check(file.shown, rows[item], find, path)
    items = read_items(rows[item], find, file.twins, path)
    if annotator:
        is_unsigned = rows[annotator] == ""
        forbid(rows[item], is_unsigned, "has an answer but no annotator; fill it in", path)

    is_unnamed = bool(source.counts or (known.labels and not annotator))
    if not is_unnamed:
        numbered = rows.assign(**{item: items})
        _forbid_merged_rows(numbered, chosen, where, ask)
        has_one_column = not annotator and len(labels) == 1
        is_unnamed = source.is_alone and has_one_column and repeats.are_many(numbered, [item])
    return row_per_answer(rows, items, chosen).assign(is_unnamed=is_unnamed)


def _a_row_per_answer(source: Source, notes: list[str]) -> tuple[pd.DataFrame, Columns]:
    """The rows that count, unfolded, and what that has shown of their columns."""
    rows, path, _, wanted, classes, is_counts, _, ask = source
    known = Columns()
    if not rows.empty:
        rows, known = unfold(source)
        if is_counts is None and not (wanted or known.labels):
            counts.forbid_counts(rows, classes, path)
        rows = platforms.prodigys_answers(rows, wanted, classes, ask)
        rows = platforms.drop_cancelled(rows, wanted, path, notes)
    if rows.empty:
        remedy = "check that it is the finished export"
        raise InputError(f"{path} holds no answers, or only cancelled ones; {remedy}")
    return platforms.merge_options(rows, wanted), known


def _choose(file: File, rows: pd.DataFrame, known: Columns, ask: Ask, notes: list[str]) -> Columns:
    """The columns that the user has named, or else the one reading that accounts for them."""
    _, path, find, wanted, *_ = file.source
    if wanted:
        if known.labels:  # which unfolding has found by those names
            wanted = [wanted[0], known.annotator or "", *known.labels]
        chosen = look_up_columns(rows, wanted, ask)
        _note_other_items(rows, chosen, find, path, notes)
        if file.source.counts is None and len(chosen.labels) > 1:
            counts.forbid_counts(rows[[chosen.item, *chosen.labels]], file.source.classes, path)
        notes.extend(f"{path.name}: {doubt}" for doubt in _doubts_about_id(file, rows, chosen))
        return chosen

    if known.item is None and file.own_id in rows:
        known = known._replace(item=file.own_id)
    chosen = choose_columns(rows, known, find, ask)
    _note_ignored(rows, [chosen.item, chosen.annotator, *chosen.labels], path, notes)
    if not (chosen.annotator or file.source.is_alone) and len(chosen.labels) == 1:
        _forbid_truth(rows, chosen, path)
    for doubt in _doubts_about_id(file, rows, chosen):
        raise ask(doubt)
    return chosen


def _doubts_about_id(file: File, rows: pd.DataFrame, chosen: Columns) -> Iterator[str]:
    """In the items' own file, an id for each answer would split an item into several."""
    is_one_answer = len(chosen.labels) == 1 and file.source.is_alone
    if file.own_id is not None and is_one_answer and rows[chosen.item].is_unique:
        most = _COPIES_BY_CHANCE if chosen.annotator else repeats.MANY
        texts = pd.DataFrame({one.name: cells for cells, one in file.shown if one.kind == "text"})
        if not texts.empty and texts.duplicated().mean() > most:
            yield f"{texts.columns[0]!r} repeats, so {chosen.item!r} may number the answers"


def _note_ignored(rows: pd.DataFrame, used: list[str | None], path: Path, notes: list[str]) -> None:
    if ignored := without(rows.columns, [*used, ""]):
        notes.append(f"{path.name}: ignored the columns {listing(ignored)}")


def _note_other_items(
    rows: pd.DataFrame, chosen: Columns, find: Finder, path: Path, notes: list[str]
) -> None:
    """Say so if a column that is not read names other items, whose answers may be left out."""
    sample = rows.head(SAMPLE_ROWS)
    items = each(sample[chosen.item], find)
    for name in without(rows.columns, [chosen.item, chosen.annotator, *chosen.labels]):
        others = each(sample[name], find)
        if ((others >= 0) & (others != items)).any() and not is_numeric(sample[name]):
            remedy = f"if the row has answers about them too, {recipe('Several items to a row')}"
            notes.append(f"{path.name}: column {name!r} names other items; {remedy}")


def _forbid_merged_rows(
    rows: pd.DataFrame, chosen: Columns, where: Sequence[str], ask: Ask
) -> None:
    """Refuse a table in which some column tells apart what would pass for the same."""
    item, annotator, labels = chosen
    keys = [str(item), annotator] if annotator else [str(item)]
    others = without(rows.columns, [*keys, *labels])
    others = [name for name in others if fold(name) not in _conditions(where)]
    if name := repeats.question_column(rows, keys, labels[0], others):
        remedy = "If it tells questions apart, keep some with --where COLUMN=VALUE"
        raise ask(f"{name!r} tells apart answers that would be merged. {remedy}")


def _forbid_truth(rows: pd.DataFrame, chosen: Columns, path: Path) -> None:
    """Refuse a file of true labels among the annotators' files."""
    if {"item", "label", "confidence", "votes"} <= set(rows.columns):
        raise InputError(f"{path} is a run's labels.csv; give its checked rows to --trusted")
    if with_word(SURELY_TRUTH, [path.stem, *chosen.labels]):
        problem = f"by its name or its column's, {path} holds the truth and not one more annotator"
        raise InputError(f"{problem}; {FOR_THE_TRUTH}, or rename it if it is a person's answers")


def forbid_items_in_heading(heading: frozenset[str], find: Finder, path: Path) -> None:
    """A row of answers that passed for the header, or for a title, would be lost."""
    # A number may name an annotator.
    items = [cell for cell in sorted(heading) if find(cell) >= 0 and not fold(cell).isdigit()]
    if len(items) > 1:
        remedy = (
            f"mend any row that has more cells than the header, or {recipe('A column per item')}"
        )
        raise InputError(f"{path} has items in its header; {remedy}")
    if items:
        problem = f"{path}: item {items[0]!r} is in or above the header"
        raise InputError(f"{problem}; give every column a name in a first row")


def row_per_answer(rows: pd.DataFrame, items: pd.Series, chosen: Columns) -> pd.DataFrame:
    """An item, an annotator, a label and a time for each filled cell of the label columns."""
    clock = repeats.clock(rows.columns)
    time = rows[clock] if clock else ""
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
