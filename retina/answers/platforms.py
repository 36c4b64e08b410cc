"""What labelling platforms add to a table: void rows, control tasks, and a column per option."""

import json
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from retina.tables.cells import BLANKS, each, fold, named, parsed
from retina.tables.items import NO_ITEM, Finder
from retina.tables.names import platform_answers
from retina.tables.question import Ask

VOID_STATUSES = ["rejected", "expired", "cancelled", "canceled", "skipped", "discarded"]
VOID_FLAGS = "was_cancelled|reject"
PRODIGY_VERDICTS = ["accept", "reject", "ignore"]
_PRODIGY_FIELDS = ("_view_id", "_input_hash", "_task_hash", "_session_id", "_annotator_id")
# Of Prodigy, CrowdFlower, Zooniverse, Argilla and Label Studio.
_OWN_COLUMNS = [*_PRODIGY_FIELDS, "_unit_id", "classification_id", "_server_id"]
_OWN_COLUMNS += ["completed_by", "lead_time", "annotation_id"]
UNSET_FLAGS = ["", "false", "0", "no", "n", "f", *BLANKS]
CONTROL_ANSWER = r"golden_\w+|\w+_gold"  # Toloka's GOLDEN:x and CrowdFlower's x_gold


def is_export(rows: pd.DataFrame) -> bool:
    """Whether it has a platform's own columns."""
    return bool(platform_answers(rows.columns) or set(rows.columns) & set(_OWN_COLUMNS))


def prodigys_answers(
    rows: pd.DataFrame, columns: Sequence[str], classes: Sequence[str], ask: Ask
) -> pd.DataFrame:
    """Prodigy's numbered options as their texts, and its yes-or-no verdicts as the answers."""
    if "answer" not in rows or not rows["answer"].isin(PRODIGY_VERDICTS).all():
        return rows
    if "_session_id" in rows and "_annotator_id" not in rows and rows["_session_id"].nunique() > 1:
        rows = rows.assign(_annotator_id=rows["_session_id"])
    if {"accept", "options"} <= set(rows.columns):
        pairs = zip(rows["accept"], rows["options"], strict=True)
        chosen = [_option_texts(accepted, options, classes) for accepted, options in pairs]
        return rows.assign(accept=chosen).drop(columns="options")
    if (
        "accept" in rows
        or (rows["answer"] == "accept").all()
        or not set(_PRODIGY_FIELDS) & set(rows.columns)
    ):
        return rows

    if "label" in rows and "label" not in columns:  # which is the question
        if rows["label"].nunique() > 1:
            remedy = "Keep one with --where label=VALUE, or name it as the label"
            raise ask(f"'label' seems to hold several questions. {remedy}")
        rows = rows.drop(columns="label")
    return rows.assign(answer=rows["answer"].replace("ignore", ""))


def _option_texts(accepted: str, options: str, classes: Sequence[str]) -> str:
    """An id that is a word, or one of the `classes`, stays."""
    if not (isinstance(parsed(accepted), list) and isinstance(parsed(options), list)):
        return accepted
    texts = {}
    for option in parsed(options):
        is_numbered = isinstance(option, dict) and isinstance(option.get("id"), int)
        if is_numbered and str(option["id"]) not in classes:
            texts[option["id"]] = option.get("text", option["id"])
    chosen = [texts.get(one, one) if isinstance(one, int) else one for one in parsed(accepted)]
    return json.dumps(chosen, ensure_ascii=False)


def drop_cancelled(
    rows: pd.DataFrame, columns: Sequence[str], path: Path, notes: list[str]
) -> pd.DataFrame:
    """The rows that the labelling tool does not mark as void."""
    # A column that the user named holds answers, even if it is called "status".
    user_named = {fold(name) for name in columns}
    names = [name for name in rows.columns if fold(name) not in user_named]

    is_void = pd.Series(False, rows.index)
    for name in named(r"(assignment_?|\w*responses_)?status", names):
        is_void |= rows[name].str.lower().isin(VOID_STATUSES)
    for name in named(VOID_FLAGS, names) + [name for name in names if name == "_tainted"]:
        is_void |= ~each(rows[name], fold).isin(UNSET_FLAGS)
    if {"accept", "answer"} <= set(rows.columns) and rows["answer"].isin(PRODIGY_VERDICTS).all():
        is_void |= rows["answer"] != "accept"
        rows = rows.assign(answer=rows["accept"])  # which is where Prodigy puts the choice
        rows = rows if "accept" in user_named else rows.drop(columns="accept")
    if not is_void.any():
        return rows
    notes.append(f"{path.name}: skipped {is_void.sum():,} cancelled, rejected or expired answers")
    return rows[~is_void]


def drop_foreign_controls(
    rows: pd.DataFrame, item: str, find: Finder, path: Path, notes: list[str]
) -> pd.DataFrame:
    """The rows, less the control tasks whose items are not in the data set."""
    is_control = (rows[named(CONTROL_ANSWER, rows.columns)] != "").any(axis=1)
    if is_control.all() or not is_control.any():  # in every row, it is a column of true labels
        return rows
    is_foreign = is_control & (each(rows[item], find) == NO_ITEM)
    if is_foreign.any():
        what = "answers to control tasks that are not in the data set"
        notes.append(f"{path.name}: skipped {is_foreign.sum():,} {what}")
    return rows[~is_foreign]


def merge_options(rows: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """Turn Mechanical Turk's true/false columns Answer.tree.oak, Answer.tree.elm into Answer.tree.

    A question stays apart if the user named one of its options in `columns`.
    """
    questions: dict[str, dict[str, str]] = {}  # question -> option -> column
    for name in rows.columns:
        is_answer = name.lower().startswith("answer.")
        if is_answer and rows[name].str.lower().isin(["true", "false", ""]).all():
            question, option = split_option(name)
            questions.setdefault(question, {})[option] = name

    user_named = {fold(name) for name in columns}
    for question, options in questions.items():
        names = list(options.values())
        if len(names) < 2 or user_named.intersection(map(fold, names)):
            continue
        chosen = []
        for cells in rows[names].itertuples(index=False):
            pairs = zip(options, cells, strict=True)
            ticked = [option for option, cell in pairs if cell.lower() == "true"]
            chosen.append(json.dumps(ticked, ensure_ascii=False) if ticked else "")
        rows = rows.drop(columns=names).assign(**{question: chosen})
    return rows


def split_option(name: str) -> tuple[str, str]:
    """A column's question and option. Answer.oak.on and Answer.oak.oak name no question."""
    _, *parts = name.split(".", maxsplit=2)
    if len(parts) == 1 or fold(parts[1]) in ("on", fold(parts[0])):
        return "Answer.choice", parts[0]
    return f"Answer.{parts[0]}", parts[1]
