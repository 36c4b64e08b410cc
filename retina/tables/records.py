"""From JSON to a table of text cells: records, an object keyed by item, or Label Studio's tasks."""

import json
import re
from collections.abc import Collection, Iterable
from typing import Any

import pandas as pd

from retina.paper.data import InputError
from retina.tables.cells import named
from retina.tables.items import Finder
from retina.tables.names import ANNOTATOR, ITEM, LABEL, LABELS, QUESTION, TALLY

_NEXT_VALUE = re.compile(r"\S")
_ANNOTATION_FIELDS = ("completed_by", "was_cancelled", "created_at", "updated_at")
_FIELDS_PER_ENTRY = 10  # objects with more fields among them than this, for each entry, are maps

Record = dict[str, Any]


def read_json(text: str, find: Finder) -> pd.DataFrame:
    """Records in a list or one to a line, under a wrapper key, or keyed by item.

    A record's place in the file, from 1, stands for its row number.
    """
    tasks = tasks_in(text)
    is_one_object = len(tasks) == 1 and text.lstrip().startswith("{")
    if is_one_object and not annotations_of(tasks[0]):
        tasks = _records_within(tasks[0], find)
    return tabulate(enumerate(tasks, start=1))


def tasks_in(text: str) -> list[Record]:
    decoder = json.JSONDecoder(parse_constant=lambda _: None)  # NaN is an empty cell
    tasks = []
    position = 0
    while start := _NEXT_VALUE.search(text, position):
        value, position = decoder.raw_decode(text, start.start())
        tasks.extend(value if isinstance(value, list) else [value])
    return tasks


def _records_within(whole: Record, find: Finder) -> list[Record]:
    nested = [value for value in whole.values() if isinstance(value, dict | list)]
    holders = [
        one for one in nested if _are_objects(one.values() if isinstance(one, dict) else one)
    ]
    if len(holders) == 1 and all(find(key) < 0 for key in whole):  # a wrapper, perhaps with details
        (inner,) = holders
        return _records_within(inner, find) if isinstance(inner, dict) else inner
    if len(nested) < len(whole) and not all(find(key) >= 0 for key in whole):
        return [whole]
    if named(f"{ITEM}|{ANNOTATOR}|{LABEL}|id|text", whole):  # an object of whole columns
        remedy = 'save a record for each row, as pandas does with orient="records"'
        raise InputError(f"it is not a list of tasks or records; {remedy}")

    values = list(whole.values())
    if _are_records(values) and not all(find(field) >= 0 for one in values for field in one):
        return [{"key": key} | record | {"key": key} for key, record in whole.items()]
    return [{"key": key, "value": value} for key, value in whole.items()]


def _are_objects(values: Collection[Any]) -> bool:
    return bool(values) and all(isinstance(value, dict) for value in values)


def _are_records(values: list[Any]) -> bool:
    """Objects with much the same fields. A map from workers to their answers has other ones."""
    if not _are_objects(values):
        return False
    fields = {field for value in values for field in value}
    return len(fields) * len(values) <= _FIELDS_PER_ENTRY * sum(map(len, values))


def tabulate(tasks: Iterable[tuple[int | str, Record]]) -> pd.DataFrame:
    """A row for each record of each (place, task), indexed by that place."""
    found = [(place, record) for place, task in tasks for record in _records_of(task)]
    table = as_table([record for _, record in found], [place for place, _ in found])
    questions = [name for name in table.columns if name.startswith(QUESTION)]
    if _is_one_question(table[questions]):
        choice = table[questions].sum(axis=1)  # joins a row's texts, of which one is filled
        return table.drop(columns=questions).assign(choice=choice)
    return table


def as_table(records: list[Record], index: Iterable[Any], prefix: str = "") -> pd.DataFrame:
    """Nested objects become dotted columns, but for those that are answers or a person."""
    table = pd.DataFrame(records, list(index), dtype=object).add_prefix(prefix)
    table = table.dropna(axis=1, how="all")
    table = table.where(table.notna(), None)
    parts = [table[[]]]
    for name, column in table.items():
        if _has_fields(str(name), column.dropna().tolist()):
            parts.append(as_table([one or {} for one in column], table.index, f"{name}."))
        else:
            parts.append(column.map(as_cell).astype(str))
    return pd.concat(parts, axis=1)


def _has_fields(name: str, values: list[Any]) -> bool:
    if name == "value" or not _are_records(values):
        return False
    if not named(rf"{ANNOTATOR}|{LABELS}|{TALLY}|\w*counter|choice_\w+", [name]):
        return True
    inner = [one for value in values for field, one in value.items() if field != "choices"]
    return any(isinstance(one, list) for one in inner)


def as_cell(value: Any) -> str:
    """A JSON value as text. An object with an id, such as a user, becomes that id."""
    if isinstance(value, dict):
        value = value.get("id", value)
    if value is None:
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


# ---- Label Studio


def annotations_of(task: Record) -> tuple[Record, list[Record]] | None:
    """A Label Studio task's data and annotations; None for any other record."""
    if "result" in task and isinstance(task.get("task"), dict):  # one annotation, from a storage
        return task["task"]["data"], [task]
    for key in ("annotations", "completions"):  # the second is the older name
        if key in task and isinstance(task.get("data"), dict):
            return task["data"], task[key] or []
    return None


def _records_of(task: Record) -> list[Record]:
    """A record for each annotation of a Label Studio task, and one if it has none."""
    parts = annotations_of(task)
    if parts is None:
        if not isinstance(task.get("data"), dict):
            return [task]
        own = {key.lower() for key in task["data"]} | {"data"}  # a task to import
        return [{key: value for key, value in task.items() if key not in own} | task["data"]]
    data, annotations = parts

    records = []
    for annotation in annotations or [{"result": []}]:
        record = {f"input_{key}": value for key, value in data.items()}
        record |= {field: annotation.get(field) for field in _ANNOTATION_FIELDS}
        for result in annotation["result"] or []:
            value = result.get("value", {})
            question = result.get("from_name", "choice")
            choices = value.get("choices", [value] if "taxonomy" in value else [])
            if choices:
                record.setdefault(QUESTION + question, []).extend(choices)
            if "rating" in value:  # read only if it is the sole question, or --columns names it
                record[f"rating_{question}"] = value["rating"]
        records.append(record)
    return records


def _is_one_question(columns: pd.DataFrame) -> bool:
    """Whether the columns answer one question, which may have been renamed halfway."""
    if columns.empty or (columns != "").sum(axis=1).max() > 1:
        return False
    return bool(set.intersection(*(set(cells) for _, cells in columns.items())) - {""})
