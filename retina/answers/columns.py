"""Which columns of a table name the item, name the annotator and hold the labels.

A long table has a row per answer: an item, an annotator and a label. A wide table has a row per
item and a label column for each annotator, of whom there may be just one.

The annotator's column is found by its name, and the item's by its values. Columns that are named
like the truth or like bookkeeping are ignored. Each other column must either be read or be unable
to hold answers. If that is in doubt, the user is asked to name the columns.
"""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd
import torch

from retina.answers import repeats
from retina.answers.labels import choices
from retina.answers.platforms import is_export
from retina.crowd.agreement import STANDARD_ERRORS, kappas
from retina.paper.data import InputError
from retina.tables.cells import (
    ROWS_TO_JUDGE,
    SAMPLE_ROWS,
    each,
    fold,
    has_values,
    is_numeric,
    named,
    parsed,
    plain,
    recipe,
    values_in,
)
from retina.tables.items import NO_ITEM, Finder
from retina.tables.names import (
    ANNOTATOR,
    ANY_ID,
    COUNTER,
    ITEM,
    LABELS,
    OTHER,
    PERHAPS_TRUTH,
    TALLY,
    TRUTH,
    as_fields,
    fitting,
    in_words,
    look_up,
    matching,
    named_like_labels,
    platform_answers,
    short_name,
    with_word,
    without,
)
from retina.tables.question import Ask

_NO_JOB = f"{TRUTH}|{COUNTER}|{OTHER}|{ITEM}|{ANNOTATOR}"
_MAY_BE_A_PERSON = r"n_\w+|no|(\w+_)?at"  # as N. Smith and kim@example.at are, if they hold labels
_ITEM_RIVAL_RATIO = 0.5  # a column that names items this often, beside the best one, is a rival
_LONGEST_USUAL_LABEL = 20  # characters
_DISTINCT_LIKE_IDS = 0.9  # of the filled cells
_FEWEST_TO_JUDGE = 3  # filled cells
_LEAST_SHARED = 1 / 3  # of an annotator's answers, whose label others use too
_OUTVOTED_BY_CHANCE = 6  # who should have been outvoted this often, and never was, may be a vote
_LEAST_LISTS = 0.1  # of a column's cells, beyond a few answers with several choices
_LONGEST_SCALE = 10  # ratings
_MOST_COMPARED = 50  # columns, pair by pair
_YES_AND_NO = {"true", "false", "yes", "no", "y", "n"}


class Columns(NamedTuple):
    item: str | None = None
    annotator: str | None = None  # None in a wide table
    labels: Sequence[str] = ()


def look_up_columns(rows: pd.DataFrame, wanted: Sequence[str], ask: Ask) -> Columns:
    """The table's own spelling of ITEM,ANNOTATOR,LABEL, or of ITEM,,LABEL,LABEL,..."""

    def column(name: str) -> str:
        for spelling in as_fields(name):
            if (found := look_up(rows.columns, spelling, short_name)) is not None:
                return found
        raise ask(f"it has no column {name!r}")

    item = column(wanted[0])
    labels: list[str] = []
    for name in wanted[2:]:
        if wanted.count(name) > 1:
            raise InputError(f"--columns has {name!r} twice; name each column once")
        matches = _starred(rows.drop(columns=item), name, ask) if "*" in name else []
        labels += without(matches or [column(name)], labels)
    if wanted[1] and len(labels) > 1:
        raise ask(f"a row is one answer, but {wanted[2]!r} stands for several columns")
    return Columns(item, column(wanted[1]) if wanted[1] else None, labels)


def _starred(rows: pd.DataFrame, pattern: str, ask: Ask) -> list[str]:
    """The columns that a pattern stands for. Under a single *, each must look like an annotator."""
    candidates = fitting(pattern, rows.columns)
    if "**" in pattern:
        return candidates
    sample = rows.head(SAMPLE_ROWS)
    people = matching(pattern, candidates)
    answers = sample[people]
    for name in named(_MAY_BE_A_PERSON, candidates):
        if not is_numeric(sample[name]) and _shared_with(sample[name], answers) > 1 / 2:
            people.append(name)
    people = sorted(set(people), key=rows.columns.get_loc)  # in the table's order
    _forbid_other_labels(sample[people], ask)
    return people


def _forbid_other_labels(answers: pd.DataFrame, ask: Ask) -> None:
    """Refuse a column with many answers, none of whose labels another annotator uses."""
    names = [name for name in answers if values_in(answers[name])]
    if len(names) < 2:
        return
    shared = _shared_answers(answers, names)
    for name in reversed(names):  # a column that was added later is the likelier stranger
        if shared[name] == 0 and (answers[name] != "").sum() >= ROWS_TO_JUDGE:
            raise ask(f"{name!r} has no label in common with the other annotators")


def choose_columns(rows: pd.DataFrame, known: Columns, find: Finder, ask: Ask) -> Columns:
    """The one reading that accounts for the table, given what is `known` already."""
    names = [name for name in rows.columns if has_values(rows[name])]
    people = [known.annotator] if known.labels else _annotator_columns(rows, names, ask)
    annotator = people[0] if people else None
    usual = list(known.labels) or named_like_labels(rows.columns)
    usual = [name for name in usual if name in names]
    rest = without(names, [*people, *usual, "suggested"])  # of our answers.csv
    items = [known.item]
    if known.item is None:
        items = [*find_item_columns(rows, rest, find, bool(annotator), ask)]
    item = str(items[0])

    spare = without(rest, [*items, *named(_NO_JOB, rest), *tallies(rows)])
    if is_export(rows):
        spare = [] if platform_answers(names) else [one for one in spare if one[0] != "_"]
    labels = usual or _unusual_labels(rows, Columns(item, annotator), spare, ask)
    if len(labels) > 1 and (annotator or usual):
        raise ask(f"each of {labels} could hold the labels")

    chosen = Columns(item, annotator, labels)
    _check_spare_columns(rows, chosen, without(spare, labels), ask)
    return chosen


# ---- The annotator and the item


def _annotator_columns(rows: pd.DataFrame, names: list[str], ask: Ask) -> list[str | None]:
    """The columns that name the annotator, the best first. A wide table has none."""
    names = named(ANNOTATOR, names)
    if len(names) < 2:
        return [*names]
    stems = {re.sub(r"_?(id|name)$", "", plain(name)) for name in names}
    complete = [name for name in names if (rows[name] != "").all()]
    if len(stems) > 1 or not complete:
        raise ask(f"each of {names} could name the annotator")
    finest = max(complete, key=lambda name: rows[name].nunique())  # two people may share a name
    return [finest, *without(names, [finest])]


def find_item_columns(
    rows: pd.DataFrame, candidates: list[str], find: Finder, is_long: bool, ask: Ask
) -> list[str]:
    """The columns whose values name items. If there are several, they agree on each sampled row."""
    sample = rows.head(SAMPLE_ROWS)
    likely = _likely_item_columns(candidates, is_long)
    # Any column of small numbers names items by accident, so numbers count only in a likely one.
    candidates = [name for name in candidates if name in likely or not is_numeric(sample[name])]
    items_in = {name: each(sample[name], find) for name in candidates}
    hits = {name: (items != NO_ITEM).sum() for name, items in items_in.items()}

    most = max(hits.values(), default=0)
    chosen = [name for name in hits if hits[name] >= _ITEM_RIVAL_RATIO * most]
    if not most:
        chosen = likely[:1]  # reading it ends in an error that names the row and the value
    if not chosen or (not is_long and _holds_labels(sample, chosen[0])):
        raise ask(f"no column seems to name the items. If none does, {recipe('No item column')}")
    if not all(items_in[name].equals(items_in[chosen[0]]) for name in chosen):
        raise ask(f"each of {chosen} could name the item")
    return chosen


def _likely_item_columns(candidates: list[str], is_long: bool) -> list[str]:
    """The columns that may name items by their name or place alone, the likeliest first."""
    if item_like := named(ITEM, candidates):
        return item_like
    likely = []
    if is_long:  # items repeat there, so the item column may stand behind a row counter
        likely += without(candidates, named(COUNTER, candidates))[:1]
    likely += named(ANY_ID, candidates)
    return likely if named("id", candidates) else likely + candidates[:1]


def _holds_labels(rows: pd.DataFrame, name: str) -> bool:
    """Whether a column with no item's name repeats its values, and shares them with the others."""
    if named(f"{ITEM}|{ANY_ID}|key", [name]) or rows[name].is_unique:
        return False
    own = values_in(rows[name])
    return len(own & values_in(rows.drop(columns=name))) > len(own) / 2


# ---- Labels under no usual name


def _unusual_labels(rows: pd.DataFrame, found: Columns, spare: list[str], ask: Ask) -> list[str]:
    item, annotator, _ = found
    shared = _shared_answers(rows, spare)
    is_wide = not annotator
    names = [
        name
        for name in spare
        if _has_few_values(rows, item, name) or (is_wide and shared[name] >= _LEAST_SHARED)
    ]
    names = [name for name in names if not is_fixed_by(rows, annotator, name)] or names
    if is_export(rows):  # beside its answers, it has only what was uploaded about the item
        names = [name for name in names if not is_fixed_by(rows, item, name)] or names
    if len(spare) == 1:
        names = spare
    names = names or named(TRUTH, rows.columns)  # as a table of true labels has
    if not names:
        raise ask("no column seems to hold the labels")
    return _annotators_among(rows, item, names, ask) if is_wide and len(names) > 1 else names


def _has_few_values(rows: pd.DataFrame, item: str | None, name: str) -> bool:
    """Whether it could hold classes, as free text, ids and links cannot."""
    # What describes an item stands in each of its rows, and counts once.
    cells = rows.head(SAMPLE_ROWS).drop_duplicates([item, name])[name]
    filled = cells[cells != ""]
    is_long = filled.str.len().mean() > _LONGEST_USUAL_LABEL
    most = len(filled) * (1 / 2 if is_long else _DISTINCT_LIKE_IDS)
    return len(filled) < _FEWEST_TO_JUDGE or filled.nunique() <= most


def is_fixed_by(rows: pd.DataFrame, key: str | None, name: str) -> bool:
    """Whether column `name` is constant for each `key`, and enough keys repeat to show that."""
    if key is None or not repeats.are_many(rows, [key]):
        return False
    return rows.duplicated(key).equals(rows.duplicated([key, name]))


def tallies(rows: pd.DataFrame) -> list[str]:
    """The columns that count a wide table's answers, such as n_votes or n_oak."""
    sample = rows.head(SAMPLE_ROWS)
    totals = named(f"{TALLY}|n", rows.columns)
    others = without(rows.columns[1:], totals + named(_NO_JOB, rows.columns))
    holders = Counter(value for name in others for value in values_in(sample[name]))
    labels = {value for value, columns in holders.items() if columns > 1}
    if not labels:
        return []
    return [name for name in totals + _named_after(labels, others) if is_numeric(sample[name])]


def _named_after(labels: set[str], names: list[str]) -> list[str]:
    words = {plain(label) for label in labels if len(label) > 1 and not label[-1].isdigit()}
    return [name for name in names if {plain(name), plain(name).rpartition("_")[2]} & words]


# ---- Whether several columns are annotators


def _annotators_among(
    rows: pd.DataFrame, item: str | None, names: list[str], ask: Ask
) -> list[str]:
    """Which of these columns are annotators: all, or only a family such as rater1 and rater2."""
    if repeats.are_many(rows, [str(item)]):
        raise ask(f"the items repeat, so one of {names} could name the annotator")
    stem, _ = Counter(map(_stem, names)).most_common(1)[0]
    family = [name for name in names if _stem(name) == stem]
    is_usual = len(family) > 1 and named(f"{ANNOTATOR}|{LABELS}|ann", [stem])
    others = without(names, family)
    are_details = len(set(map(_stem, others))) == len(others)  # and no second family
    if is_usual and are_details and not values_in(rows[family]) & values_in(rows[others]):
        names = family

    shared = _shared_answers(rows, names)
    # A column that is mostly empty is a worker's, as a crowd's matrix has them.
    full = [name for name in names if (rows[name] != "").mean() > 1 / 2]
    doubted = [name for name in reversed(names) if shared[name] < _LEAST_SHARED]
    doubted += [name for name in names if rows[name].str.match(r"\[.+,").mean() > _LEAST_LISTS]
    doubted += with_word(PERHAPS_TRUTH, names) + named(r"(is|has)_\w+", names)
    varied = {name: values for name in full if len(values := values_in(rows[name])) > 1}
    doubted += [two for one, two in itertools.pairwise(varied) if not varied[one] & varied[two]]
    if len(family) > 1:
        doubted += without(names if len(family) > len(others) else full, family)
    elif len(full) > 1 and len(rows) >= ROWS_TO_JUDGE:
        doubted += _unlike_people(rows[full[:_MOST_COMPARED]].head(SAMPLE_ROWS))
    if doubted:
        raise ask(f"{doubted[0]!r} may be an annotator, or something else")
    return names


def _stem(name: str) -> str:
    """What is left of rater_1, raterB or rater_kim, without what tells the people apart."""
    words = plain(in_words(name))
    if role := re.match(rf"({ANNOTATOR})(?=_)", words):
        return role[0]
    return re.sub(r"\d+|(?<![a-z])[a-z](?![a-z])", "", words).strip("_")


def _shared_answers(rows: pd.DataFrame, names: list[str]) -> dict[str, float]:
    """For each column, the share of its answers whose label another one uses too."""
    counts_in = {name: _counts(rows[name]) for name in names}
    columns_using = Counter(label for counts in counts_in.values() for label in counts)
    return {
        name: sum(counts[label] for label in counts if columns_using[label] > 1) / counts.total()
        for name, counts in counts_in.items()
    }


def _counts(cells: pd.Series) -> Counter[str]:
    values = values_in(cells)
    return Counter(key for key in each(cells[cells != ""], fold) if key in values)


def _shared_with(cells: pd.Series, labels: pd.DataFrame) -> float:
    """The share of the cells, or of their lists' entries, that are among these labels."""
    vocabulary = {fold(one) for cell in set(labels.to_numpy().flat) for one in choices(cell)}
    filled = cells[cells != ""].head(SAMPLE_ROWS)
    entries = [fold(one) for cell in filled for one in choices(cell)]
    return sum(entry in vocabulary for entry in entries) / max(1, len(entries))


def _unlike_people(rows: pd.DataFrame) -> list[str]:
    """The columns that are never outvoted, or that agree with no other column beyond chance.

    The first may be a reconciled label, and the second a flag or the answer to another question.
    """
    values = sorted(values_in(rows))
    codes = [pd.Index(values).get_indexer(each(rows[name], fold)) for name in rows]
    labels = torch.stack(list(map(torch.tensor, codes)), 1)  # (N, M), with -1 for no answer

    votes = (labels[:, :, None] == labels[:, None]).sum(2) * (labels >= 0)  # for each one's answer
    outvoted = ((labels >= 0) & (votes < votes.amax(1, keepdim=True))).sum(0)  # (M,)
    is_odd = (outvoted == 0) & (outvoted.float().mean() >= _OUTVOTED_BY_CHANCE)
    # Any flag or rating has such values, so only agreement shows that they answer one question.
    if is_numeric(pd.Series(values, dtype=str)) or set(values) <= _YES_AND_NO:
        kappa, error = kappas(labels, len(values))
        is_odd |= ~(kappa > STANDARD_ERRORS * error).fill_diagonal_(False).any(1)
    return [name for name, odd in zip(rows.columns, is_odd, strict=True) if odd][::-1]


# ---- Whether an answer would be passed over


def _check_spare_columns(rows: pd.DataFrame, chosen: Columns, spare: list[str], ask: Ask) -> None:
    item, annotator, (label, *more) = chosen
    labels = rows[[label, *more]]
    has_names = annotator and not is_numeric(rows[annotator])
    if has_names and _shared_with(rows[annotator], labels) > 1 / 2:  # as a person called Judge has
        raise ask(f"{annotator!r} may name the annotator, or hold labels")
    of_classes = [name for name in _named_after(values_in(labels), spare) if _may_count(rows[name])]
    if len(of_classes) > 1 and not annotator:
        raise ask(f"{of_classes} are named after classes. If they count votes, give --counts")

    few = [name for name in spare if _has_few_values(rows, item, name)]
    if not (annotator or more) and rows[item].is_unique:
        for name, share in _shared_answers(rows, few).items():
            if share >= _LEAST_SHARED:
                raise ask(f"{name!r} may be one of several annotators, beside {label!r}")

    # A label on which nobody differs may be the truth. A category may describe the item, and
    # "choice" is only Label Studio's default.
    is_unanimous = is_fixed_by(rows, item, label)
    is_unsure = named("category|class|result|response", [label])
    is_unsure += named("choice", [label]) if not rows[item].is_unique else []
    for name in spare:
        is_list = not isinstance(parsed(max(rows[name], key=len)), str)
        is_about_item = is_fixed_by(rows, item, name)
        if rows[name].nunique() == 1 or is_fixed_by(rows, annotator, name):
            continue
        if is_about_item and not (is_list or is_unanimous):
            continue
        if _shared_with(rows[name], labels) > (_LEAST_SHARED if is_list else 1 / 2):
            raise ask(f"{name!r} has the same labels as {label!r}")
        if is_about_item or name not in few:
            continue
        is_measure = is_numeric(rows[name]) and rows[name].nunique() > _LONGEST_SCALE
        if is_unanimous or (is_unsure and not is_measure):
            raise ask(f"each of {[label, name]} could hold the labels")
        if not annotator and repeats.telling_apart(rows, [str(item)], [name]):
            raise ask(f"{name!r} could name the annotator")


def _may_count(cells: pd.Series) -> bool:
    """Whether the cells could count votes. Whole numbers and lists could, but not probabilities."""
    return not cells.str.fullmatch(r"0[.,]\d*[1-9]\d*").any()
