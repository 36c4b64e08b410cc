"""Which column of a table of items names them, and which columns are their inputs.

An id, an answer or a true label must never become an input, so any doubt asks for --inputs.
"""

import fnmatch
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

import crossfit
from answers import inputs, repeats
from answers.cells import each, fold, named, numbers, parsed, plain
from answers.columns import (
    ANNOTATOR,
    ANY_ID,
    COUNTER,
    ITEM,
    LABEL,
    SAMPLE_ROWS,
    TRUTH,
    TRUTH_WORD,
    without,
)
from answers.inputs import TEXT
from answers.labels import BLANKS
from data import Column, Dataset, InputError
from overview import listing

# Column names, as in columns.py. Those of the id have the likeliest first.
IDS = ["(input_)?item", rf"(?=\w*id$)({ITEM})", "(input_)?id", ITEM, rf"{ANY_ID}|id_\w+"]
SURELY_ID = "item|id"
NEVER_INPUTS = rf"{TRUTH}|label|id|item|idx"  # even by name
_BOOKKEEPING = "|".join([*IDS, *repeats.TIMES, COUNTER, "split|fold|subset|lead_time"])
_ANSWERS = rf"({ANNOTATOR}|{LABEL}|vote)s?(_?\d+)?|(annotator|rater|label|answer)_\w+|\w+_labels?"
_LEFT_OUT = rf"{_BOOKKEEPING}|{_ANSWERS}|{TRUTH}|target"
_SUMMARIES = "(mean|avg|average|median)_(rating|score)s?|agreement"  # of the answers
_DOUBTFUL = rf"y|({TRUTH_WORD}|output)_\w+|\w+_({LABEL}|vote)s?(_?\d+)?|{_SUMMARIES}"

_UNKNOWN = {"", "-1", *BLANKS}
_ROWS_TO_JUDGE = 20
_TELLING_SHARE = 1 / 3  # of the agreement beyond chance; ten real crowds' truths have 0.42 to 0.98
_LEAST_AGREEMENT = 0.05  # beyond chance, that is taken to be there


def look_up(rows: pd.DataFrame, name: str) -> str | None:
    """The table's spelling of a column. A platform may have put Input. before it."""
    found = [one for one in rows.columns if fold(one) == fold(name)]
    found += [one for one in rows.columns if fold(unprefixed(one)) == fold(unprefixed(name))]
    return found[0] if found else None


def unprefixed(name: str) -> str:
    return re.sub(r"(?i)^input[_.:]", "", name)


def required(rows: pd.DataFrame, name: str, path: Path) -> str:
    found = look_up(rows, name)
    if found is None:
        raise InputError(f"{path} has no column {name!r}; it has {listing(list(rows.columns))}")
    return found


def _like(pattern: str, names: Iterable[str]) -> list[str]:
    """As `named`, with PassengerId as passenger_id."""
    return [name for name in names if named(pattern, [re.sub("(?<=[a-z])(?=[A-Z])", "_", name)])]


def _sample(cells: pd.Series) -> pd.Series:
    return cells[cells != ""].head(SAMPLE_ROWS)


def _is_prose(cells: pd.Series) -> bool:
    sample = _sample(cells)
    return sample.str.contains(r"\s").mean() > 1 / 2 and inputs.kind_of(sample) == "text"


def _are_codes(cells: pd.Series) -> bool:
    """Such as 1000, doc_007, Patient 7, or the name of a file or a page."""
    sample = _sample(cells)
    is_one_word = sample.str.fullmatch(r"[!-~]+|[A-Za-z]+ #?[0-9]+")
    return (is_one_word & sample.str.contains(r"[0-9]|\w[./_]\w")).all()


def _is_text(cells: pd.Series) -> bool:
    """Prose, or by its name, for single words and for scripts without spaces."""
    return (_is_prose(cells) or bool(named(TEXT, [cells.name]))) and not _are_codes(cells)


def _is_nested(cells: pd.Series) -> bool:
    sample = _sample(cells)
    return sum(not isinstance(parsed(cell), str) for cell in sample) > len(sample) / 2


# ---- The id


def id_column(rows: pd.DataFrame, names: list[str], has_answers: bool) -> str | None:
    """By its name, or else the first column, if its cells could be ids."""
    texts = [name for name in named(TEXT, rows.columns) if _is_text(rows[name])]
    names = without(names, texts + named(ANNOTATOR, names))
    found = [name for pattern in IDS for name in _like(pattern, names)]
    perhaps = named(r"\w+id", names) + [name for name in names if name == rows.columns[0]]
    found += [name for name in perhaps if _could_be_ids(rows[name])]
    found += named(COUNTER, names)
    prose = [name for name in found if _is_text(rows[name])]
    found = without(found, prose) + named(SURELY_ID, prose)

    is_long = has_answers and bool(named(ANNOTATOR, rows.columns))
    if is_long and any(repeats.are_many(rows, [name]) for name in found + texts):
        found = [name for name in found if not rows[name].is_unique]  # which numbers the answers

    most = max((rows[name].nunique() for name in found + texts), default=0)
    for name in found:
        if named(SURELY_ID, [name]) or rows[name].nunique() > most / 2:  # and no batch's id
            return name
    return None


def _could_be_ids(cells: pd.Series) -> bool:
    """A word, code or whole number of each row's own. A few plain words are distinct by chance."""
    if not cells.is_unique:
        return False
    are_words = cells.str.fullmatch("[0-9A-Za-z_-]+").all()
    if not (are_words or (inputs.kind_of(cells) != "number" and _are_codes(cells))):
        return False
    return len(cells) >= _ROWS_TO_JUDGE or cells.str.contains("[0-9]").all()


def forbid_rival_ids(rows: pd.DataFrame, key: str, names: list[str], path: Path) -> None:
    """Answers that go by another column with the same values would land on the wrong items."""
    for name in without(names, [key, *named(f"{COUNTER}|{ANNOTATOR}", names)]):
        is_rival = _could_be_ids(rows[name]) and rows[name].isin(rows[key]).mean() > 1 / 2
        if is_rival and not rows[name].equals(rows[key]):
            problem = f"cannot tell which column names the items among {[key, name]}"
            raise InputError(f"{path}: {problem}; call it item, or name it first in --columns")


# ---- The inputs


def named_inputs(rows: pd.DataFrame, wanted: Sequence[str], path: Path) -> dict[str, str]:
    """The kind of each column in --inputs. An entry may have a * in it, and may end in :KIND."""
    kinds = {}
    for entry in wanted:
        pattern, kind = (entry, "") if entry in rows else _name_and_kind(entry)
        names = []
        if "*" in pattern and pattern not in rows:
            names = fnmatch.filter(without(rows.columns, _like(_LEFT_OUT, rows.columns)), pattern)
        for name in names or [required(rows, pattern, path)]:
            kinds[name] = kind or inputs.kind_of(rows[name])
            if not kind and _is_nested(rows[name]):
                remedy = f"give each value a column, or give {name}:text"
                raise InputError(f"{path}: the column {name!r} holds lists or objects; {remedy}")
    return kinds


def _name_and_kind(entry: str) -> tuple[str, str]:
    name, _, kind = entry.rpartition(":")
    return (name, kind) if name and kind in inputs.KINDS else (entry, "")


def likely_inputs(
    rows: pd.DataFrame, names: list[str], key: str | None, may_be_wide: bool, path: Path
) -> dict[str, str]:
    """One text, or else all numbers and categories."""
    names = without(names, _like(_BOOKKEEPING, names))
    names = [name for name in names if rows[name].nunique() > 1 and not _is_nested(rows[name])]
    prose = [name for name in names if _is_prose(rows[name])]
    names = without(names, without(_like(_LEFT_OUT, names), prose))  # a response may be a text
    if key is not None and _is_text(rows[key]):
        names.append(key)  # a text may name its item
    if len(names) == 1 and _is_text(rows[names[0]]):
        return {names[0]: "text"}

    kinds = {name: inputs.kind_of(rows[name]) for name in names}
    texts = [name for name in names if kinds[name] == "text"]
    if len(texts) == 1 and named(TEXT, texts):
        cells = rows[texts[0]]
        if _is_text(cells) and (cells != "").mean() > 1 / 2:
            return {texts[0]: "text"}
    if kinds and not texts and not may_be_wide:
        return kinds
    problem = f"cannot tell which columns are inputs among {listing(names or list(rows.columns))}"
    raise InputError(f"{path}: {problem}; give --inputs COLUMN,..., where * stands for any letters")


# ---- Inputs that would give the class away


def forbid_telling(dataset: Dataset, wanted: Sequence[str], path: Path) -> None:
    """Refuse an input that may be an id, an answer or the truth, unless it is named."""
    vouched = {fold(unprefixed(_name_and_kind(entry)[0])) for entry in wanted}
    votes = crossfit.count_votes(dataset.answers, len(dataset.train), len(dataset.classes))
    telling = []
    for column in dataset.train.columns:
        is_checked = fold(unprefixed(column.name)) not in vouched
        if is_checked and _is_telling(column, dataset.classes, votes):
            telling.append(column.name)
    if telling:
        others = without([column.name for column in dataset.train.columns], telling)
        flag = f"--inputs {shlex.quote(','.join(others) or 'COLUMN,...')}"
        problem = f"{listing(telling)} may hold ids, answers or true labels"
        raise InputError(f"{path}: {problem}; give {flag}, and add any of those that is an input")


def _is_telling(column: Column, classes: list[str], votes: Tensor) -> bool:
    """By its name, by its values, or by how well it foretells the `votes` (N, C)."""
    if column.kind == "text":
        return _are_codes(pd.Series(column.cells))

    class_words = {fold(name) for name in classes if not numbers([fold(name)])}
    is_named_after_a_class = class_words & set(plain(column.name).split("_"))
    if is_named_after_a_class or _like(_DOUBTFUL, [column.name]):
        return True

    places, values = pd.factorize(each(pd.Series(column.cells), fold))
    holds_class_names = len(class_words & set(values)) > max(1, len(values) / 2)
    if holds_class_names:
        return True
    if len(values) == len(places) >= _ROWS_TO_JUDGE and numbers(values):
        return _counts_the_rows(values)
    return _stands_for_classes(torch.tensor(places), values, votes)


def _counts_the_rows(values: pd.Index) -> bool:
    """Whether distinct whole numbers rise, or fill most of their range."""
    counter = pd.Series([float(value) for value in values])
    span = counter.max() - counter.min()
    return counter.is_monotonic_increasing or span < 2 * len(counter)


def _stands_for_classes(value: Tensor, values: pd.Index, votes: Tensor) -> bool:
    """`value` (N,) is each item's place in `values`. A gap may be a class, or a truth not known."""
    classes = votes.shape[1]
    if len(set(values) - _UNKNOWN) > classes:
        return False
    is_known = torch.tensor(~values.isin(_UNKNOWN))[value]  # (N,)
    if is_known.sum() >= _ROWS_TO_JUDGE and _foretells(value[is_known], votes[is_known]):
        return True
    return _foretells(value, votes)


def _foretells(value: Tensor, votes: Tensor) -> bool:
    """Two answers about one true class agree nearly as often as two about one item."""
    chance = _agreement_across_items(torch.zeros_like(value), votes)
    beyond_chance = max(_agreement(votes) - chance, _LEAST_AGREEMENT)
    return _agreement_across_items(value, votes) - chance > _TELLING_SHARE * beyond_chance


def _agreement_across_items(value: Tensor, votes: Tensor) -> float:
    """How often an answer equals one about another item with the same `value` (N,)."""
    by_value = torch.zeros(int(value.max()) + 1, votes.shape[1]).index_add_(0, value, votes)
    others = by_value[value] - votes  # (N, C)
    has_others = others.sum(1) > 0
    shares = F.normalize(others[has_others], p=1, dim=1)
    return float((votes[has_others] * shares).sum() / votes[has_others].sum().clamp(min=1))


def _agreement(votes: Tensor) -> float:
    """How often an answer equals another of its row in `votes` (rows, C); 1 if none has two.

    Each answer counts once. By pairs, as in `selection.agreement`, the largest row would decide.
    """
    votes = votes[votes.sum(1) > 1].double()
    others = votes.sum(1, keepdim=True) - 1
    return float((votes * (votes - 1) / others).sum() / votes.sum()) if len(votes) else 1.0
