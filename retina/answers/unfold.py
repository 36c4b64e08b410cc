"""Several answers in one row become a row for each, before any column is chosen.

They may be folded into lists, joined cells, objects, numbered slots or a tick for each class.
Each function below returns None for a table that is not of its kind.
"""

import itertools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from retina.answers.columns import Columns, is_fixed_by
from retina.answers.counts import with_one_hot_as_numbers
from retina.answers.labels import choices
from retina.answers.votes import COUNTS_REMEDY, may_be_counts
from retina.paper.data import MAX_ANNOTATORS
from retina.tables.cells import (
    SAMPLE_ROWS,
    each,
    fold,
    forbid,
    is_numeric,
    named,
    parsed,
    recipe,
    values_in,
)
from retina.tables.errors import MayBeCounts
from retina.tables.items import Finder
from retina.tables.names import (
    ANNOTATOR,
    ANY_ID,
    COUNTER,
    ITEM,
    LABEL,
    LABELS,
    OTHER,
    TALLY,
    TRUTH,
    as_fields,
    look_up,
    named_like_labels,
    short_name,
    with_word,
    without,
)
from retina.tables.question import Ask
from retina.tables.records import as_cell, as_table

_PEOPLE = rf"(\w+_)?({ANNOTATOR})s|(\w+_)({ANNOTATOR})"
_SLOT_PERSON = rf"({ANNOTATOR})(_\w+)?|\w*(turk|turker|person|name|id)"
_VOTES = rf"(\w+_)?votes|{TALLY}|\w*counter"
_INNER_KEY = "inner_key"
_NUMBERED = re.compile(r"(\D*)(\d+|(?<=[_ .])[A-Za-z]$|(?<=[a-z])[A-Z]$)(\D*)")
_SLOT_DIGITS = 6  # so that slots sort by their numbers
_NEARLY_ALL = 0.9
_LEAST_SINGLE_TICKS = 3 / 4  # of the rows; two yes-or-no questions would have about half


class Source(NamedTuple):
    """A table, and what is known about it."""

    rows: pd.DataFrame
    path: Path
    find: Finder
    wanted: Sequence[str]  # --columns
    classes: Sequence[str]
    counts: bool | None  # --counts, --no-counts or neither
    is_alone: bool
    ask: Ask


class Unfolded(NamedTuple):
    rows: pd.DataFrame
    known: Columns = Columns()  # what unfolding has shown. Labels with no annotator are unnamed


def unfold(source: Source) -> Unfolded:
    has_star = source.wanted and not source.wanted[1] and "*" in source.wanted[2]
    are_annotators = len(source.wanted) > 3 or has_star  # the columns that the user has named
    if are_annotators or source.rows.empty:
        return Unfolded(source.rows)
    for way in (_records_in_cell, _side_by_side, _slots, _object_in_cell, _list_in_cell, _ticks):
        unfolded = way(source)
        if unfolded:
            _check_other_labels(source, unfolded)
            return unfolded
    for name in _asked_for(source, 1, source.rows.columns, []):
        if _lists_people(source.rows[name]):
            raise source.ask(f"{name!r} lists several people, but the label is no list of answers")
    return Unfolded(source.rows)


def _check_other_labels(source: Source, unfolded: Unfolded) -> None:
    """Ask if a column `label` may be the real answer, beside unfolded answers that name nobody."""
    rows, (_, annotator, labels) = unfolded
    if source.wanted or not labels or with_word(f"({ANNOTATOR})s?", [annotator or ""]):
        return
    for name in without(named(LABEL, rows.columns), labels):
        own = values_in(rows[name])
        if len(own & values_in(rows[labels[0]])) < len(own) / 2:
            raise source.ask(f"each of {[name, labels[0]]} could hold the labels")


# ---- What they share


def _parts(cell: str) -> list[str]:
    """The entries of a list, or of a joined cell."""
    value = parsed(cell)
    if isinstance(value, list):
        return [as_cell(entry) for entry in value]
    if not isinstance(value, str) or cell.startswith("["):
        return [cell]
    return [part.strip() for part in re.split(r"[,;|]", cell)] if cell else []


def _sizes(column: pd.Series) -> pd.Series:
    return each(column, lambda cell: len(_parts(cell)))


def _asked_for(source: Source, place: int, names: Sequence[str], usual: list[str]) -> list[str]:
    """Of `names`, the one at this place in --columns; without that flag, the `usual` ones."""
    if not source.wanted:
        return usual
    found = look_up(names, source.wanted[place], short_name) if source.wanted[place] else None
    return [found] if found else []


def _label_columns(source: Source) -> list[str]:
    names = list(source.rows.columns)
    usual = names[1:] if len(names) == 2 else named(LABELS, names)
    return _asked_for(source, 2, names, without(usual, named(TRUTH, names)))


def _names_people(source: Source) -> bool:
    names = without(source.rows.columns, ["key"])
    people = _asked_for(source, 1, names, named(ANNOTATOR, names))
    return any(not _lists_people(source.rows[name]) for name in people)


def _lists_people(cells: pd.Series) -> bool:
    """Under a singular name, a comma may be part of one person's name."""
    is_plural = named(rf"(\w+_)?({ANNOTATOR})s", [str(cells.name)])
    is_list = is_plural or any(cell.startswith("[") for cell in cells.unique())
    return bool(is_list and _sizes(cells).max() > 1)


def _exploded(rows: pd.DataFrame, lists: dict[str, list[list[Any]]]) -> pd.DataFrame:
    """Each row once for every entry of its `lists`, which become columns."""
    sizes = [len(entries) for entries in next(iter(lists.values()))]
    flat = {name: [one for entries in column for one in entries] for name, column in lists.items()}
    return rows.iloc[np.arange(len(rows)).repeat(sizes)].assign(**flat)


def _only(source: Source, labels: list[str]) -> str:
    if len(labels) > 1:
        raise source.ask(f"each of {labels} could hold the labels")
    return labels[0]


# ---- The ways


def _records_in_cell(source: Source) -> Unfolded | None:
    """[{"worker": "w1", "label": "oak"}, ...]"""
    rows = source.rows
    wanted = source.wanted or ["", "", ""]
    holders = {name: fields for name in rows if (fields := _fields_of_answers(source, name))}
    if not holders:
        return None
    chosen = [name for name in holders if f"{wanted[2]}.".startswith(f"{name}.")]
    if len(holders) > 1 and not chosen:
        raise source.ask(f"each of {holders} lists answers. Name the label as COLUMN.FIELD")

    name, *_ = chosen or holders
    outer = _exploded(rows, {name: [_records_in(cell) for cell in rows[name]]})
    inner = as_table(outer.pop(name).tolist(), outer.index)
    if name in source.wanted:  # Argilla's question, whose answers are each called value
        inner = inner.rename(columns={"value": name})
    # The row's label and status are summaries, its user is an author, and its id is the item's.
    summaries = named(f"{LABEL}|{ANNOTATOR}", outer.columns) + named("status", inner.columns)
    outer = outer[without(outer.columns, summaries)]
    inner = inner[without(inner.columns, outer.columns)]
    answers = pd.concat([outer, inner], axis=1)
    labels = named(f"{LABEL}|value", inner.columns)
    people = named(ANNOTATOR, inner.columns)
    is_plain = len(labels) == len(people) == 1 and not source.wanted
    return Unfolded(answers, Columns(None, people[0], labels) if is_plain else Columns())


def _fields_of_answers(source: Source, name: str) -> list[str]:
    """The fields of the records in a column, if each record is someone's answer."""
    lists = [_records_in(cell) for cell in source.rows[name].head(SAMPLE_ROWS).unique()]
    sample = [record for one in lists for record in one]
    if not sample:
        return []
    fields = list(as_table(sample, range(len(sample))).columns)
    if source.wanted:
        _, annotator, label = source.wanted
        are_own_columns = annotator in source.rows and label in source.rows
        if are_own_columns and name not in source.wanted:
            return []
        is_named = any(look_up(fields, one, short_name) for one in as_fields(annotator or label))
        return fields if is_named and (annotator or label not in source.rows) else []
    # Without people's names, only a table that has no other answers is unfolded.
    has_others = _names_people(source) or _has_plain_labels(source.rows, name)
    are_answers = named(LABELS, [name]) and max(map(len, lists)) > 1 and not has_others
    return fields if named(ANNOTATOR, fields) or are_answers else []


def _records_in(cell: str) -> list[dict[str, Any]]:
    value = parsed(cell)
    if isinstance(value, dict) and all(isinstance(one, list) for one in value.values()):
        entries = itertools.zip_longest(*value.values())  # an object of lists, one per field
        value = [dict(zip(value, entry, strict=True)) for entry in entries]
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def _side_by_side(source: Source) -> Unfolded | None:
    """w1,w2,w3 beside oak,oak,elm, joined or as lists. Other lists of that length go along."""
    rows = source.rows
    names = list(rows.columns)
    for who in _asked_for(source, 1, names, named(f"{_PEOPLE}|{ANNOTATOR}", names)):
        sizes = _sizes(rows[who])
        if sizes.max() < 2:
            continue
        beside = [name for name in without(names, [who]) if _sizes(rows[name]).equals(sizes)]
        labels = [name for name in _label_columns(source) if _sizes(rows[name]).max() > 1]
        if not _lists_people(rows[who]):
            labels = [name for name in labels if name in beside]
        elif not labels and not source.wanted:
            labels = without(beside, named(OTHER, beside))
        if labels := without(labels, [who]):
            label = _only(source, labels)
            problem = f"has more or fewer entries than {who!r} has; give one for each"
            forbid(rows[label], _sizes(rows[label]) != sizes, problem, source.path)
            lists = {name: [_parts(cell) for cell in rows[name]] for name in [who, *beside]}
            return Unfolded(_exploded(rows, lists), Columns(None, who, [label]))
    return None


def _slots(source: Source) -> Unfolded | None:
    """Score1, Score2 beside TurkId1, TurkId2. A slot is not a person."""
    rows = source.rows
    families: dict[str, dict[str, str]] = {}  # the name without its slot -> the slot -> column
    for name in rows.columns:
        if match := _NUMBERED.fullmatch(name):
            stem = f"{match[1].rstrip('_ .-')}{match[3]}"
            families.setdefault(stem, {})[match[2].zfill(_SLOT_DIGITS)] = name
    stems = [stem for stem, slots in families.items() if len(slots) > 1]

    def asked_for(place: int, usual: list[str]) -> list[str]:
        """The user may name a family by its stem, by the start of that, or by any one slot."""
        wanted = source.wanted[place].rstrip("*") if source.wanted else ""
        if wanted and wanted in rows:
            return [one for one in stems if wanted in families[one].values()]
        found = _asked_for(source, place, stems, usual)
        if wanted:
            found = found or [one for one in stems if one.startswith(wanted.rstrip("_"))]
        return found

    def differs_within_rows(stem: str) -> bool:  # as people do, and their answers do not
        sample = rows[list(families[stem].values())].head(SAMPLE_ROWS)
        distinct = sample.where(sample != "").nunique(axis=1)
        return (distinct == (sample != "").sum(axis=1)).mean() > _NEARLY_ALL

    usual = [] if _names_people(source) else named(_SLOT_PERSON, stems)
    people = [stem for stem in usual if differs_within_rows(stem)]
    for who in asked_for(1, named(ANNOTATOR, people) or people):
        slots = families[who].keys()
        beside = [one for one in without(stems, [who, *people]) if families[one].keys() == slots]
        agreeing = [one for one in beside if not differs_within_rows(one)]
        if labels := asked_for(2, named(LABELS, beside) or without(agreeing, named(OTHER, beside))):
            label = _only(source, labels)
            numbers = sorted(slots & families[label].keys())
            lists = {}
            for stem in {who, label, *beside}:
                lists[stem] = rows[[families[stem][one] for one in numbers]].to_numpy().tolist()
            used = [name for stem in lists for name in families[stem].values()]
            answers = _exploded(rows.drop(columns=used), dict(sorted(lists.items())))
            answers = answers[(answers[who] != "") | (answers[label] != "")]
            return Unfolded(answers, Columns(None, who, [label]))
    return None


def _object_in_cell(source: Source) -> Unfolded | None:
    """{"w1": "oak", "w2": "elm"}; {"a.png": "oak"} beside a person; or votes, as {"oak": 2}."""
    rows = source.rows

    def entries(cell: str) -> dict[str, Any]:
        """Nothing for one person's answer, such as {"label": "oak"} or {"oak": true}."""
        value = parsed(cell)
        if not isinstance(value, dict) or named(f"{LABELS}|comments?", value):
            return {}
        filled = {key: one for key, one in value.items() if one is not None}
        return filled if all(type(one) in (str, int, float) for one in filled.values()) else {}

    names = [*_label_columns(source), *([] if source.wanted else named(_VOTES, rows.columns))]
    for name in names:
        sample = [entries(cell) for cell in rows[name].head(SAMPLE_ROWS)]
        keys = list({key for one in sample for key in one})
        names_items = len(keys) > 1 and all(source.find(key) >= 0 for key in keys)
        is_one_persons = _names_people(source) and not names_items
        if max(map(len, sample)) < 2 or is_one_persons or _are_shares(sample):
            continue
        objects = [entries(cell) for cell in rows[name]]
        is_other = each(rows[name], lambda cell: bool(choices(cell)) and not entries(cell))
        forbid(rows[name], is_other.astype(bool), "is unlike the others; correct it", source.path)
        if _are_votes(source, name, sample):
            votes = [[key for key, count in one.items() for _ in range(count)] for one in objects]
            return Unfolded(_exploded(rows, {name: votes}), Columns(labels=[name]))
        lists = {
            _INNER_KEY: [list(one) for one in objects],
            name: [[as_cell(value) for value in one.values()] for one in objects],
        }
        return _by_whom(source, _exploded(rows, lists), name, names_items)
    return None


def _are_shares(sample: list[dict[str, Any]]) -> bool:
    """Such as {"oak": 0.7, "elm": 0.3}."""
    values = pd.DataFrame([one for one in sample if one]).apply(pd.to_numeric, errors="coerce")
    return bool((values % 1 > 0).any(axis=None) and np.allclose(values.sum(axis=1), 1, atol=0.05))


def _are_votes(source: Source, name: str, sample: list[dict[str, Any]]) -> bool:
    values = [value for one in sample for value in one.values()]
    are_counts = all(isinstance(one, int) and 0 <= one <= MAX_ANNOTATORS for one in values)
    if not are_counts or source.counts is not None:
        return are_counts and bool(source.counts)
    table = pd.DataFrame(sample)
    class_keys = {fold(one) for one in source.classes if not one.isdigit()}
    if named(TALLY, [name]) or {fold(key) for key in table.columns} <= class_keys:
        return True
    looks_like_counts = may_be_counts(table.to_numpy(float))
    if looks_like_counts and named(_VOTES, [name]):
        return True
    if looks_like_counts or named(_VOTES, [name]):
        raise MayBeCounts(f"{source.path}: {name!r} {COUNTS_REMEDY}")
    return False


def _by_whom(source: Source, rows: pd.DataFrame, label: str, names_items: bool) -> Unfolded:
    """Whether an object's keys are the annotators, or the items."""
    outer = named(ANNOTATOR, rows.columns) or named("key", rows.columns)
    if source.wanted or not (names_items and outer):
        is_item = _INNER_KEY in source.wanted[:1]
        return Unfolded(rows, Columns() if is_item else Columns(None, _INNER_KEY, [label]))
    if outer == ["key"] and (each(rows["key"], source.find) >= 0).all():
        inner = f"the keys within {label!r}, which --columns knows as {_INNER_KEY}"
        raise source.ask(f"the items could be in 'key', or be {inner}")
    return Unfolded(rows, Columns(_INNER_KEY, outer[0], [label]))


def _list_in_cell(source: Source) -> Unfolded | None:
    """["oak", "oak", "elm"], or the same joined. One person would not choose a class twice."""
    rows = source.rows
    if _names_people(source) or (source.wanted and source.wanted[1]):
        return None
    names = [name for name in _label_columns(source) if _sizes(rows[name]).max() > 1]
    names = [name for name in names if not set(rows[name]) <= {"", *source.classes}]
    if len(names) != 1:
        return None
    (name,) = names
    lists = [[part for part in _parts(cell) if part] for cell in rows[name]]
    repeating = [len(set(map(fold, one))) < len(one) for one in set(map(tuple, lists))]
    is_list = isinstance(parsed(max(rows[name], key=len)), list)
    if not is_list:  # a separator may be a part of a class's name
        is_plural = bool(named(f"({LABELS})(?<=s)", [name]))
        mostly_repeat = sum(repeating) > max(1, len(repeating) / 2)
        are_votes = source.counts or mostly_repeat or (is_plural and any(repeating))
        if not are_votes or source.counts is False or is_numeric(rows[name]):
            return None
    elif not (any(repeating) or source.counts):
        is_usual = np.mean([len(one) > 1 for one in lists]) > 1 / 2
        if not is_usual or source.counts is False or _has_plain_labels(rows, name):
            return None
        problem = f"{name!r} may list several people's answers, or one person's several choices"
        remedy = "give --counts for the first, or --no-counts --skip-several"
        raise MayBeCounts(f"{source.path}: {problem}; {remedy}")

    if source.counts is not False and _list_counts(lists[:SAMPLE_ROWS]):
        if _has_plain_labels(rows, name):
            return None
        problem = f"{name!r} seems to list a number for each class"
        remedy = f"{recipe('A list of counts')}, or give --no-counts if each is a person's answer"
        raise MayBeCounts(f"{source.path}: {problem}; {remedy}")
    others = without(rows.columns, [name, *named(OTHER, rows.columns)])
    for other in [] if source.wanted else others:
        if _sizes(rows[other]).equals(_sizes(rows[name])):
            raise source.ask(f"{other!r} has an entry for each of the answers in {name!r}")
    return Unfolded(_exploded(rows, {name: lists}), Columns(labels=[name]))


def _list_counts(lists: list[list[str]]) -> bool:
    if len({len(one) for one in lists}) > 1:
        return False
    matrix = pd.DataFrame(lists).apply(pd.to_numeric, errors="coerce")
    return bool(matrix.notna().all(axis=None)) and may_be_counts(matrix.to_numpy(float))


def _has_plain_labels(rows: pd.DataFrame, beside: str) -> bool:
    return bool(without(named(LABEL, rows.columns), [beside]))


def _ticks(source: Source) -> Unfolded | None:
    """A column of 0 and 1 for each class, where a row is one person's answer."""
    is_one_persons = _names_people(source) or (not source.is_alone and source.counts is None)
    if not is_one_persons or source.wanted or named_like_labels(source.rows.columns):
        return None
    rows = with_one_hot_as_numbers(source.rows)
    others = named(f"{ITEM}|{ANNOTATOR}|{ANY_ID}|{COUNTER}", rows.columns)
    names = without(rows.columns, others)
    names = [name for name in names if values_in(rows[name]) <= {"0", "1"}]
    names = [name for name in names if each(rows[name], fold).nunique() > 1]
    rest = without(rows.columns, others + names + named(f"{OTHER}|{TRUTH}", rows.columns))
    if len(names) < 2 or any(_may_hold_answers(source, name) for name in rest):
        return None
    is_ticked = np.column_stack([each(rows[name], fold) == "1" for name in names])
    if (is_ticked.sum(1) == 1).mean() < _LEAST_SINGLE_TICKS:
        return None
    chosen = [np.array(names)[ticks].tolist() for ticks in is_ticked]
    labels = [json.dumps(one, ensure_ascii=False) if one else "" for one in chosen]
    return Unfolded(rows.drop(columns=names).assign(label=labels))


def _may_hold_answers(source: Source, name: str) -> bool:
    """Whether a column has a few values, beyond true and false, which an item does not fix."""
    rows = source.rows.head(SAMPLE_ROWS)
    values = values_in(rows[name]) - {"true", "false"}
    keys = [one for one in rows.columns if source.find(rows[one].iloc[0]) >= 0]
    item, *_ = named(f"{ITEM}|{ANY_ID}", keys) or keys or rows.columns
    is_about_item = name == item or is_fixed_by(rows, item, name)
    return 1 < len(values) <= len(rows) / 2 and not is_about_item
