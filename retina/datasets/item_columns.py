"""Which column of a table of items names them, and which columns are their inputs.

An id, an answer or a true label must never become an input, so any doubt asks for --inputs.
"""

import fnmatch
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from retina.answers import repeats
from retina.answers.platforms import is_export
from retina.console import listing
from retina.datasets import inputs
from retina.paper.data import InputError
from retina.tables.cells import ROWS_TO_JUDGE, SAMPLE_ROWS, forbid, is_numeric, named
from retina.tables.names import (
    ANNOTATOR,
    ANY_ID,
    COUNTER,
    ITEM,
    LABEL,
    TEXT,
    TRUTH,
    like,
    look_up,
    without,
)
from retina.tables.question import Ask

# Column names, as in names.py. Those of the id have the likeliest first.
_IDS = ["(input_)?item", rf"(?=\w*id$)({ITEM})", "(input_)?id|key", ITEM, rf"{ANY_ID}|id_\w+"]
SURELY_ID = "item|id"
_SURELY_NO_INPUTS = rf"{inputs.NEVER_INPUTS}|{COUNTER}|target|split|fold|subset|lead_time"
_BOOKKEEPING = "|".join([*_IDS, *repeats.TIMES, COUNTER, "split|fold|subset|lead_time"])
_ANSWERS = rf"({ANNOTATOR}|{LABEL}|vote)s?(_?\d+)?|(annotator|rater|label|answer)_\w+|\w+_labels?"
_LEFT_OUT = rf"{_BOOKKEEPING}|{_ANSWERS}|{TRUTH}|target"
# An annotator's, which would give the answer away.
_REMARKS = r"(\w+_)?(notes?|remarks?|reason(s|ing)?|explanations?|rationales?|justifications?)"

_MOST_SLIPS = 0.25  # the share of empty or repeated cells in what is still meant as an id
_FOOTER_ROWS = 3
_TOTALS = "(grand_|sub_?)?totals?|sum|mean|average"  # in a cell, as `named` spells it


def _sample(cells: pd.Series) -> pd.Series:
    return cells[cells != ""].head(SAMPLE_ROWS)


def _is_code(cells: pd.Series) -> pd.Series:
    """Such as 1000, doc_007, Patient 7, or the name of a file or a page."""
    is_ascii_word = cells.str.fullmatch("[!-~]+")
    has_digit_or_joint = cells.str.contains(r"[0-9]|\w[./_]\w")
    is_word_and_number = cells.str.fullmatch("[A-Za-z]+ #?[0-9]+")
    return (is_ascii_word & has_digit_or_joint) | is_word_and_number


def are_codes(cells: pd.Series) -> bool:
    return _is_code(_sample(cells)).all()


def _is_prose(cells: pd.Series) -> bool:
    """Words with spaces between them, or letters of a script that has none."""
    if inputs.are_plain_numbers(cells):
        return False
    sample = _sample(cells).drop_duplicates()
    has_words = sample.str.contains(r"[^\W\d]\W*\s|\s\W*[^\W\d]|[^\0-\u0dff]").mean() > 1 / 2
    return has_words and inputs.kind_of(sample) == "text" and not inputs.are_nested(cells)


def is_text(cells: pd.Series) -> bool:
    """Prose, or by its name, for single words."""
    return (_is_prose(cells) or bool(named(TEXT, [cells.name]))) and not are_codes(cells)


def _uploaded(rows: pd.DataFrame) -> list[str]:
    """The columns that a platform marks as what it showed."""
    marked = [name for name in named(r"input_\w+", rows.columns) if not name.startswith("_")]
    return marked if is_export(rows) else []


def _varies(cells: pd.Series) -> bool:
    return len(set(cells.to_numpy())) > 1


# ---- The id


def id_column(
    rows: pd.DataFrame, names: list[str], given: list[str], has_answers: bool = False
) -> str | None:
    """The likeliest column that goes with the inputs that are `given`, or else with the rows.

    One with a few slips is still meant as the id, and its slips are refused later.
    """
    texts = [name for name in named(TEXT, rows.columns) if is_text(rows[name])]
    names = without(names, [*texts, *given, *named(ANNOTATOR, names)])
    found = [name for pattern in _IDS for name in like(pattern, names)]
    perhaps = named(r"\w+id", names) + [name for name in names if name == rows.columns[0]]
    items = rows
    is_long = has_answers and named(ANNOTATOR, rows.columns)
    if is_long and any(repeats.are_many(rows, keys) for keys in [given, *([one] for one in found)]):
        items = rows.drop_duplicates(given)
        names = [name for name in names if not rows[name].is_unique]  # which numbers the answers
    if has_answers:  # where the inputs are known, so any column may go one to one with them
        others = [name for name in names if items is not rows or not is_numeric(rows[name])]
        perhaps = _uploaded(rows) or perhaps + [name for name in others if name[:1] != "_"]
    perhaps = without(perhaps, like(_BOOKKEEPING, perhaps))
    found += [name for name in perhaps if _could_be_ids(items[name])]
    found = [name for name in found if name in names] or named(COUNTER, names)
    found_texts = [name for name in found if is_text(rows[name])]

    found = without(found, found_texts) + named(SURELY_ID, found_texts)  # those as a last resort
    slips = {
        one: (contradicts(rows, one, given or names) | (rows[one] == "")).mean() for one in found
    }
    if has_answers:  # where no other table depends on the choice
        found.sort(key=lambda name: slips[name] > 0 and not named("item", [name]))

    for name in found:
        is_meant = not has_answers or like(f"{SURELY_ID}|{ANY_ID}", [name])
        is_sure = named("item" if has_answers else SURELY_ID, [name])
        if is_sure or slips[name] <= (_MOST_SLIPS if is_meant else 0):
            return name
    return None


def contradicts(rows: pd.DataFrame, key: str, names: list[str]) -> pd.Series:
    """Which rows have an earlier row's id, with new cells in the columns `names`."""
    is_repeat = rows.duplicated(key)
    return is_repeat & ~rows.duplicated([key, *names]) if is_repeat.any() else is_repeat


def _could_be_ids(cells: pd.Series) -> bool:
    """A word, code or whole number of each row's own. A few plain words are distinct by chance."""
    if not cells.is_unique:
        return False
    are_words = cells.str.fullmatch("[0-9A-Za-z_-]+").all()
    if not (are_words or (inputs.kind_of(cells) != "number" and are_codes(cells))):
        return False
    return len(cells) >= ROWS_TO_JUDGE or cells.str.contains("[0-9]").all()


def forbid_rival_ids(rows: pd.DataFrame, key: str, names: list[str], ask: Ask) -> None:
    """Answers that go by another column with the same values would land on the wrong items."""
    ids = set(rows[key])
    for name in without(names, [key, *named(f"{COUNTER}|{ANNOTATOR}", names)]):
        has_these_ids = len(ids.intersection(rows[name].to_numpy())) > len(rows) / 2
        if has_these_ids and _could_be_ids(rows[name]) and not rows[name].equals(rows[key]):
            raise ask(f"each of {[key, name]} could name the items. Call the right one item")


def forbid_footer(rows: pd.DataFrame, key: str, path: Path) -> None:
    """Totals or a note under the table would become an item, and totals would skew every scale."""
    last = rows.iloc[1:].tail(_FOOTER_ROWS)
    is_total = last[key].isin(named(_TOTALS, last[key]))
    is_unlike_the_ids = ~_is_code(last[key]) & are_codes(rows[key].head(1))
    is_note = is_unlike_the_ids & ((last != "").sum(axis=1) == 1)
    problem = "looks like a total or a note; remove that row, or move it up if it is an item"
    forbid(last[key], is_total | is_note, problem, path)


# ---- The inputs


def required(rows: pd.DataFrame, name: str, path: Path) -> str:
    found = look_up(rows.columns, name)
    if found is None:
        problem = f"{path} has no column {name!r}; it has {listing(list(rows.columns))}"
        raise InputError(f"{problem}; if it has no header, add a first row of column names")
    return found


def named_inputs(rows: pd.DataFrame, wanted: Sequence[str], path: Path) -> dict[str, str]:
    """Each column in --inputs, with its kind if its entry ends in :KIND. A name may have a *."""
    kinds: dict[str, str] = {}
    for entry in wanted:
        pattern, kind = (entry, "") if entry in rows else name_and_kind(entry)
        names = []
        if "*" in pattern and pattern not in rows:
            names = fnmatch.filter(without(rows.columns, like(_LEFT_OUT, rows.columns)), pattern)
        kinds |= dict.fromkeys(names or [required(rows, pattern, path)], kind)
    return kinds


def name_and_kind(entry: str) -> tuple[str, str]:
    name, _, kind = entry.rpartition(":")
    return (name, kind) if name and kind in inputs.KINDS else (entry, "")


def evident_text(rows: pd.DataFrame, names: list[str], key: str | None) -> dict[str, str]:
    """In a file that has the answers too: its one text, whatever its name; or else nothing."""
    names = _uploaded(rows) or names
    names = without(names, named(rf"{_REMARKS}|{'|'.join(repeats.TIMES)}|\w+_at", names))
    joined = [
        name for name in named(f"({LABEL})s", names) if rows[name].str.contains("[,;|]").all()
    ]
    names = without(names, joined + named(f"({ANNOTATOR})s?", names))
    names = [name for name in names if _varies(rows[name])]
    prose = [name for name in names if _is_prose(rows[name]) and is_text(rows[name])]
    texts = prose or [name for name in named(TEXT, names) if is_text(rows[name])]
    # Only some answers have a comment.
    texts = without(texts, [one for one in named(r"\w*comments?", texts) if "" in set(rows[one])])
    if len(texts) != 1 or (rows[texts[0]] == "").mean() > 1 / 2:
        return {}

    (text,) = texts
    parent, _, _ = text.rpartition(".")
    siblings = [name for name in rows.columns if name.startswith(f"{parent}.") and name != text]
    is_a_part = parent.lower() != "input" and any(" " in rows[one].iloc[0] for one in siblings)
    ids = named(_IDS[0], rows.columns) if key is None else [key]
    people = named(ANNOTATOR, rows.columns)
    if key is None and people and not repeats.are_many(rows, [text]):  # it may be a remark
        ids = without(like("|".join(_IDS), names), people)
    is_about_answers = any(contradicts(rows, one, [text]).mean() > _MOST_SLIPS for one in ids)
    return {} if is_a_part or is_about_answers else {text: "text"}


def likely_inputs(
    rows: pd.DataFrame, names: list[str], key: str | None, path: Path, ask: Ask
) -> dict[str, str]:
    """In a table of items alone: its one text, or else all numbers and categories."""
    varied = [name for name in names if _varies(rows[name])]
    doubtful = like(_LEFT_OUT, varied) + [name for name in varied if inputs.are_nested(rows[name])]
    prose = [name for name in like(_ANSWERS, doubtful) if _is_prose(rows[name])]  # as a response is
    usable = without(varied, without(doubtful, prose))
    if key is not None and is_text(rows[key]):
        usable.append(key)  # a text may name its item
    if len(usable) == 1 and is_text(rows[usable[0]]):
        return {usable[0]: "text"}

    kinds = {name: inputs.kind_of(rows[name]) for name in usable}
    texts = [name for name in usable if kinds[name] == "text"]
    if len(texts) == 1 and named(TEXT, texts) and not named(r"\w*comment", texts):
        cells = rows[texts[0]]
        if is_text(cells) and (cells != "").mean() > 1 / 2:
            return {texts[0]: "text"}

    # A column may be left out for its name only if that leaves no doubt.
    ids = [name for name in like("|".join(_IDS), doubtful) if _could_be_ids(rows[name])]
    doubtful = without(doubtful, ids + like(_SURELY_NO_INPUTS, doubtful))
    if path.suffix.lower().startswith(".xls"):
        for name in without(names, varied):
            if (rows[name] == "").all():
                raise ask(f"{name!r} is empty. If it has formulas, save it from a spreadsheet")
    if texts or doubtful:
        raise ask(f"cannot tell whether to learn from {listing(texts + doubtful)}")
    if not kinds:
        raise ask("no column seems to be an input")
    return kinds
