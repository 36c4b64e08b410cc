"""From the text in label cells to class numbers. A key is a label as `fold` spells it."""

import functools
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pandas as pd

from retina.console import listing
from retina.files import as_text, from_text
from retina.items import MAX_CLASSES
from retina.paper.data import InputError
from retina.tables.cells import (
    BLANKS,
    MISSING,
    each,
    fold,
    forbid,
    in_class_order,
    named,
    numbers,
    parsed,
    recipe,
)
from retina.tables.errors import DoubtfulClass
from retina.tables.spreadsheets import Twins, may_be_rewritten, twins_among

NO_ANSWER = -1
# Labels are free text if there are more than this many, and nearly every answer has its own.
FREE_TEXT_LABELS = 20
FREE_TEXT_LABELS_PER_ANSWER = 0.9
SEVERAL_CHOICES = "has several choices; keep one"
REMARK_KEYS = r"(\w+_)?(comments?|notes?|feedback|confidence)"  # of a JSON object
_JOINTS = "\n|;,#"  # what programs put between several choices
_DECIMAL = re.compile(r"-?\d+([.,]\d+)?")
_SPREADSHEET_ERROR = re.compile(r"#(div/0!|value!|ref!|name\?|num!|null!)")
_NO_WORD = re.compile(rf"{_DECIMAL.pattern}|true|false")


def read_labels(
    cells: pd.Series,
    classes: Sequence[str],
    notes: list[str],
    skip_several: bool | None = None,
    minus_one_is_gap: bool | None = None,
    has_begun: bool = False,
) -> tuple[pd.Series, list[str]]:
    """Each cell's class number or NO_ANSWER, and the class names.

    The names are `classes` if any are given, and else the labels in sorted order. An answer with
    several choices is an error, which offers `skip_several` unless that is None. Where the
    format does not tell whether `minus_one_is_gap`, the other labels do. A run that `has_begun`
    is not asked whether a spreadsheet rewrote a class, as its fingerprints would show that.
    """
    as_written = {name: number for number, name in enumerate(classes)}
    equal = twins_among(classes)
    # Our own tables may have added an apostrophe, and reading has stripped the cell.
    exact = {str(as_text(name)).strip(): name for name in classes}
    exact |= {f"'{name}": name for names in equal.values() for name in names}
    exact |= {name: name for name in classes}
    chosen = {cell: [exact[cell]] if cell in exact else choices(cell) for cell in cells.unique()}
    texts = each(cells, lambda cell: "".join(chosen[cell])).astype(object)
    if classes:
        texts = each(texts, lambda text: text if text in as_written else from_text(text))
    texts = _with_one_decimal_mark(texts, classes)
    if not has_begun:
        _forbid_rewritten_classes(texts[~cells.isin(exact.keys() - as_written.keys())], equal)
    class_keys = [fold(name) for name in classes]

    is_several = each(cells, lambda cell: len(chosen[cell]) > 1) | _are_joined(texts, class_keys)
    if is_several.any() and skip_several:
        notes.append(f"skipped {is_several.sum():,} answers with several choices")
        texts = texts.mask(is_several, "")
    else:
        forbid(cells, is_several, _several_choices(is_several, skip_several))

    keys = each(texts, fold)
    used = set(keys.unique().tolist()) - {""}
    check_label_count(len(used), len(cells), has_classes=bool(class_keys))
    for gap in sorted(_gaps(cells, keys, class_keys, minus_one_is_gap)):
        remedy = "if it is a class, list it among the classes"
        notes.append(f"read {(keys == gap).sum():,} cells of {gap} as no answer; {remedy}")
        used.remove(gap)

    if class_keys:
        problem = f"is not a class of the data set ({listing(classes)}); correct one of them"
        forbid(cells, keys.isin(used - set(class_keys)), problem)
        twins = [key for key, count in Counter(class_keys).items() if count > 1]
        is_unclear = keys.isin(twins) & ~texts.isin(as_written)
        forbid(cells, is_unclear, "could be either of two classes; spell it as the data set does")
    else:
        is_error = keys.isin([key for key in used if _SPREADSHEET_ERROR.fullmatch(key)])
        forbid(cells, is_error, "is a spreadsheet's error; correct it, or empty the cell")
        class_keys = in_class_order(used)
        classes = class_keys if numbers(used) else _commonest_spellings(class_keys, texts, notes)
        _forbid_equal_numbers(classes)

    number_of = {key: number for number, key in enumerate(class_keys)}
    found = each(texts, lambda text: as_written.get(text, number_of.get(fold(text), NO_ANSWER)))
    return found, list(classes)


def _gaps(
    cells: pd.Series, keys: pd.Series, class_keys: list[str], minus_one_is_gap: bool | None
) -> set[str]:
    """The keys that stand for no answer. One that may as well be a class is asked about."""
    doubtful = set(keys.unique()) & {*BLANKS, "-1"} - set(class_keys)
    sure = set(class_keys) or set(keys.unique()) - doubtful - {""}
    are_words = not sure or not all(map(_NO_WORD.fullmatch, sure))
    if class_keys:
        return doubtful - {"-1"} if are_words else doubtful

    gaps = set() if are_words else doubtful & MISSING  # among words, NA may be North America
    is_signed = sure == {"1"} or any(key.startswith("-") for key in sure)
    if minus_one_is_gap is False or (is_signed and not are_words):
        doubtful -= {"-1"}
    elif not are_words and numbers(sure) and (minus_one_is_gap or not sure <= {"0", "1"}):
        gaps |= doubtful & {"-1"}
    remedy = "empty those cells, or list those of the labels that are classes in --classes"
    problem = f"could be a class or no answer; {remedy}"
    forbid(cells, keys.isin(doubtful - gaps), problem, error=DoubtfulClass)
    return gaps


def _with_one_decimal_mark(texts: pd.Series, classes: Sequence[str]) -> pd.Series:
    """Among numbers, 0,25 is 0.25. It is spelled as a class is, or else with a point if any is."""
    spellings = [text for text in [*classes, *texts.unique()] if fold(text) not in {"", *BLANKS}]
    if not all(map(_DECIMAL.fullmatch, spellings)):
        return texts
    own = {name.replace(",", "."): name for name in classes if name in spellings}
    has_point = any("." in text for text in spellings)

    def respelled(text: str) -> str:
        if text in classes or text not in spellings or numbers([fold(text)]):
            return text
        dotted = text.replace(",", ".")
        equal = [name for spelling, name in own.items() if float(spelling) == float(dotted)]
        if len(equal) == 1:
            return equal[0]
        return own.get(dotted, dotted if has_point else text)

    return each(texts, respelled)


def _forbid_rewritten_classes(texts: pd.Series, twins: Twins) -> None:
    """Refuse a label such as 1.1 that a spreadsheet may have made of the class 1.10.

    Each file is judged alone, as only one of them may have been through a spreadsheet.
    """
    for _, of_a_file in texts.groupby(level=0) if twins else ():
        for saved in may_be_rewritten(of_a_file, twins):
            problem = f"may be any of the classes {twins[saved]}, if a spreadsheet has saved it"
            remedy = f"in each such cell write the right one after an apostrophe, as in '{saved}"
            forbid(of_a_file, of_a_file == saved, f"{problem}; {remedy}")


def _forbid_equal_numbers(classes: Sequence[str]) -> None:
    """Refuse two spellings of a number: 1.1 and 1.10 may be one rating, or two sections."""
    by_value: dict[float, str] = {}
    for name in classes if all(map(_DECIMAL.fullmatch, classes)) else ():
        other = by_value.setdefault(float(name.replace(",", ".")), name)
        if other != name:
            problem = f"the labels {other} and {name} may be one class or two"
            raise DoubtfulClass(f"{problem}; list the classes in --classes")


def _are_joined(texts: pd.Series, class_keys: list[str]) -> pd.Series:
    """Which texts join several choices, as "oak|elm" does where "oak" and "elm" are labels.

    A class's own name may have a comma too, so one text must first show a separator between two
    labels. After that, one label beside that separator is enough, as the other choice may never
    stand alone. A line break is always a separator.
    """
    # Folding comes before any splitting, since it makes one number of "1,0".
    lines = {text: "\n".join(map(fold, text.split("\n"))) for text in texts.unique()}
    known = set(class_keys or lines.values()) - {""}

    @functools.cache
    def splits(key: str) -> list[tuple[str, str, str]]:
        """At each joint: what comes before it, the joint, and what comes after it."""
        places = [place for place, letter in enumerate(key) if letter in _JOINTS]
        return [(key[:at].strip(), key[at], key[at + 1 :].strip()) for at in places]

    @functools.cache
    def sure_joints(key: str) -> set[str]:
        starts = [(joint, rest) for first, joint, rest in splits(key) if first in known]
        return {joint for joint, rest in starts if rest in known or sure_joints(rest)}

    doubtful = {text: key for text, key in lines.items() if fold(text) not in class_keys}
    joints = {"\n"}.union(*map(sure_joints, doubtful.values()))
    joined = set()
    for text, key in doubtful.items():
        if any(joint in joints and {first, rest} & known for first, joint, rest in splits(key)):
            joined.add(text)
    return texts.isin(joined)


def _several_choices(is_several: pd.Series, skip_several: bool | None) -> str:
    if is_several.all():
        remedy = f"if they answer several questions, {recipe('Several questions in a cell')}"
        return f"{SEVERAL_CHOICES}, or {remedy}"
    if skip_several is None:
        return SEVERAL_CHOICES
    return f"{SEVERAL_CHOICES}, or give --skip-several to leave out all {is_several.sum():,} such"


def _commonest_spellings(keys: list[str], texts: pd.Series, notes: list[str]) -> list[str]:
    """For each key, the way in which `texts` write it most often."""
    spellings: dict[str, list[str]] = {}
    for text in texts.value_counts().index:  # the commonest first
        spellings.setdefault(fold(text), []).append(text)
    merged = [" = ".join(map(repr, spellings[key])) for key in keys if len(spellings[key]) > 1]
    if merged:
        remedy = "to keep them apart, list every class in --classes"
        notes.append(f"read as one class: {listing(merged)}; {remedy}")
    return [spellings[key][0] for key in keys]


def choices(cell: Any) -> list[str]:
    """The values in a cell, which may hold JSON, or a Python list as pandas prints one."""
    if cell is None:
        return []
    if isinstance(cell, dict):
        return choices_in_object(cell)
    if isinstance(cell, list):
        return [choice for part in cell for choice in choices(part)]
    if isinstance(cell, str) and not isinstance(value := parsed(cell), str):
        return choices(value)
    text = str(cell).strip()
    return [text] if text else []


def choices_in_object(cell: dict[str, Any]) -> list[str]:
    if "taxonomy" in cell:  # Label Studio gives each choice as a path from the root
        return ["/".join(choices(path)) for path in cell["taxonomy"]]
    if {"task", "value"} <= cell.keys():  # Zooniverse. An unanswered task is one too.
        return choices(cell["value"]) or [""]
    if {"choice", "answers"} <= cell.keys():  # its survey task
        return choices(cell["choice"])
    ticks = {key: tick(key, value) for key, value in cell.items()}
    options = [key for key in cell if ticks[key] is not None]
    keys = [key for key in cell if not named(REMARK_KEYS, [key])]
    if len(options) > 1:  # radio buttons, as in {"oak": true, "elm": false}
        others = [cell[key] for key in keys if key not in options]
        return [option for option in options if ticks[option]] + choices(others)
    return choices([cell[key] for key in keys])


def tick(key: str, value: Any) -> bool | None:
    """Whether an option is chosen; None if it is no option. Mechanical Turk may nest it."""
    if isinstance(value, dict) and list(value) in (["on"], [key]):
        (value,) = value.values()
    return value if isinstance(value, bool) else None


def check_label_count(labels: int, answers: int, has_classes: bool) -> None:
    """Refuse more distinct labels than a choice among classes would give."""
    looks_like_free_text = labels > max(FREE_TEXT_LABELS, FREE_TEXT_LABELS_PER_ANSWER * answers)
    if labels > MAX_CLASSES or (looks_like_free_text and not has_classes):
        problem = f"{labels:,} labels in {answers:,} answers are too many"
        cause = "free text mistaken for the label column is the usual cause"
        remedy = "name the right one in --columns"
        raise InputError(f"{problem} (the limit is {MAX_CLASSES:,}); {cause}: {remedy}")
