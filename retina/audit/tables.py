"""An audit as three tables. In the CSV files, the most doubtful row comes first.

There may be a million answers. So whole columns are sorted as tensors and then turned into lists,
and no tensor is indexed row by row.
"""

import math
from collections.abc import Collection, Sequence
from pathlib import Path

from torch import Tensor

from retina.audit.posterior import Audit
from retina.console import Say
from retina.files import csv_bytes, replace_file, replace_keeping_edits
from retina.items import Dataset
from retina.methods import crossfit
from retina.tables.spreadsheets import KEY, key_of

DECIMALS = 4
_MARGIN_PER_ROOT_SHARED = 0.2  # chosen on ten real crowds
_OUR_HEADINGS = (
    "item",
    "label",
    "confidence",
    "votes",
    "vote",
    "trusted",
    "annotator",
    "suggested",
    KEY,
)

Columns = dict[str, list]  # a table, by its columns' names


def tables(dataset: Dataset, result: Audit, order: Tensor) -> dict[str, Columns]:
    """The table of labels has its items in this `order` (N,)."""
    return {
        "labels": label_table(dataset, result, order),
        "answers": answer_table(dataset, result),
        "annotators": annotator_table(dataset, result),
    }


def write_tables(
    folder: Path, dataset: Dataset, result: Audit, unedited: Collection[str], say: Say
) -> None:
    """A table that is there already is set aside, unless its file's name is among `unedited`."""
    for name, columns in tables(dataset, result, _for_review(dataset, result)).items():
        path = folder / f"{name}.csv"
        if name == "labels":
            columns[KEY] = [key_of(item) for item in columns["item"]]
        if path.name in unedited:
            replace_file(path, as_csv(columns))
        else:
            replace_keeping_edits(path, as_csv(columns), say)


def as_csv(columns: Columns) -> bytes:
    return csv_bytes(list(columns), zip(*columns.values(), strict=True))


def _for_review(dataset: Dataset, result: Audit) -> Tensor:
    """The items' numbers, the least confident first. Of the certain, the trusted ones are last."""
    confidence = _confidence(result)
    if dataset.trusted is not None:
        confidence = confidence + ((dataset.trusted >= 0) & (confidence == 1))
    return confidence.argsort(stable=True)


def _confidence(result: Audit) -> Tensor:
    """(N,). A spot check's items keep theirs, and so their places among the others.

    If they sank to the end, work on the doubtful items would improve all but them, and the sample
    would no longer stand for the rest.
    """
    return result.posterior.amax(1) if result.as_if_unchecked is None else result.as_if_unchecked


def label_table(dataset: Dataset, result: Audit, order: Tensor) -> Columns:
    """A row per item, with its corrected label and its probabilities."""
    suggested = result.posterior.argmax(1)  # (N,)
    columns: Columns = {
        "item": look_up(dataset.train.ids, order),
        "label": look_up(dataset.classes, suggested[order]),
        "confidence": rounded(_confidence(result)[order]),
        "votes": look_up(vote_tallies(dataset), order),
        "vote": look_up([*dataset.classes, None], plain_vote(dataset, result)[order]),
    }
    if dataset.trusted is not None:
        columns["trusted"] = (dataset.trusted[order] >= 0).tolist()
    by_class = zip(dataset.classes, result.posterior[order].T, strict=True)
    probabilities = {f"p_{name}": rounded(column) for name, column in by_class}
    return columns | texts(dataset, order) | probabilities


def plain_vote(dataset: Dataset, result: Audit) -> Tensor:
    """Each item's commonest answer (N,), or -1 for none. Of tied ones, the audit's favourite."""
    votes = crossfit.count_votes(dataset.answers, *result.posterior.shape)
    wins = votes == votes.amax(1, keepdim=True)
    return result.posterior.where(wins, -1).argmax(1).where(votes.any(1), -1)


def changed_labels(dataset: Dataset, result: Audit) -> int:
    """How many corrected labels differ from the vote."""
    vote = plain_vote(dataset, result)
    return int(((vote >= 0) & (vote != result.posterior.argmax(1))).sum())


def wrong_answers(dataset: Dataset, result: Audit) -> int:
    """How many answers differ from their item's corrected label."""
    item, _, label = dataset.answers.unbind(1)
    return int((label != result.posterior.argmax(1)[item]).sum())


def texts(dataset: Dataset, rows: Tensor) -> Columns:
    """These items' texts, for someone to judge. Those that name the items are shown already."""
    shown = {}
    for name, _, cells in dataset.train.texts:
        if cells != dataset.train.ids:
            is_ours = name.lower() in _OUR_HEADINGS or name.startswith("p_")
            heading = f"input_{name}" if is_ours else name
            shown[heading] = look_up(cells, rows)
    return shown


def answer_table(dataset: Dataset, result: Audit) -> Columns:
    """A row per answer, with the chance that it is right."""
    suggested = result.posterior.argmax(1)  # (N,)
    order = result.p_correct.argsort(stable=True)
    item, annotator, label = dataset.answers[order].unbind(1)  # (K,) each
    names = [""] * len(dataset.annotators) if dataset.is_anonymous else dataset.annotators
    return {
        "item": look_up(dataset.train.ids, item),
        "annotator": look_up(names, annotator),
        "label": look_up(dataset.classes, label),
        "p_correct": rounded(result.p_correct[order]),
        "suggested": look_up(dataset.classes, suggested[item]),
    }


def annotator_table(dataset: Dataset, result: Audit) -> Columns:
    """A row per named annotator, with their commonest mistake.

    No truth is known, so `accuracy` estimates their agreement with the corrected labels.
    """
    _, annotator, _ = dataset.answers.unbind(1)
    low, high = agreement_interval(dataset, result)
    order = by_evidence_against(dataset, result)
    if dataset.is_anonymous:
        order = order[:0]
    return {
        "annotator": look_up(dataset.annotators, order),
        "answers": annotator.bincount()[order].tolist(),
        "accuracy": rounded(result.accuracy[order]),
        "confusion": look_up(commonest_mistakes(dataset, result), order),
        "accuracy_low": rounded(low[order]),
        "accuracy_high": rounded(high[order]),
    }


def agreement_interval(dataset: Dataset, result: Audit) -> tuple[Tensor, Tensor]:
    """(M,) each: Wilson's 95% interval for agreement with the corrected labels, but wider.

    The more people share mistakes, the less certain those labels are, whatever the answer count.
    """
    low, high = crossfit.interval(result.accuracy, dataset.answers[:, 1].bincount())
    margin = _MARGIN_PER_ROOT_SHARED * math.sqrt(result.shared)
    return (low - margin).clamp_min(0), (high + margin).clamp_max(1)


def by_evidence_against(dataset: Dataset, result: Audit) -> Tensor:
    """The annotators' numbers, by how many standard errors they lie below the crowd's agreement.

    It is the one order of the table, the console and the picture. By agreement alone, the worst
    would be whoever gave three unlucky answers.
    """
    count = dataset.answers[:, 1].bincount()
    crowd = (count * result.accuracy).sum() / count.sum()
    return ((result.accuracy - crowd) * count.sqrt()).argsort(stable=True)


# ---- The columns that count answers


def vote_tallies(dataset: Dataset) -> list[str]:
    """For each item, such as "cat: 2, dog: 1": its answers, the commonest first."""
    classes = dataset.classes
    item, _, label = dataset.answers.unbind(1)
    pairs = item * len(classes) + label  # (K,): one number for each (item, label)
    pairs, counts = pairs.unique(return_counts=True)
    order = counts.argsort(descending=True, stable=True)

    tallies: list[list[str]] = [[] for _ in dataset.train.ids]
    for pair, count in zip(pairs[order].tolist(), counts[order].tolist(), strict=True):
        row, given = divmod(pair, len(classes))
        tallies[row].append(f"{classes[given]}: {count}")
    return [", ".join(tally) for tally in tallies]


def commonest_mistakes(dataset: Dataset, result: Audit) -> list[str]:
    """For each annotator, such as "cat as dog (6)"; empty if the audit finds no mistake."""
    classes = dataset.classes
    item, annotator, label = dataset.answers.unbind(1)
    suggested = result.posterior.argmax(1)[item]  # (K,)
    # One number for each (annotator, suggested, label): unique() is far slower on rows.
    triples = (annotator * len(classes) + suggested) * len(classes) + label
    triples, counts = triples[label != suggested].unique(return_counts=True)
    order = counts.argsort(stable=True)  # the commonest comes last, and so overwrites the others

    mistakes = [""] * len(dataset.annotators)
    for triple, count in zip(triples[order].tolist(), counts[order].tolist(), strict=True):
        pair, given = divmod(triple, len(classes))
        who, actual = divmod(pair, len(classes))
        mistakes[who] = f"{classes[actual]} as {classes[given]} ({count})"
    return mistakes


# ---- From tensors to cells


def look_up(texts: Sequence[str | None], numbers: Tensor) -> list[str | None]:
    return [texts[number] for number in numbers.tolist()]


def rounded(probabilities: Tensor) -> list[float]:
    """In float64, because a rounded float32 prints with a tail of stray digits."""
    return probabilities.double().round(decimals=DECIMALS).tolist()
