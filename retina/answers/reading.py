"""The way from label tables to answers, step by step."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch

from retina.answers import arrays, counts, platforms, repeats
from retina.answers.annotators import (
    name_annotators_after_files,
    note_doubtful_annotators,
    number_annotators,
)
from retina.answers.labels import NO_ANSWER, read_labels
from retina.answers.one_table import File, open_files, read_rows, read_vote_table
from retina.answers.votes import counts_to_answers
from retina.items import Items
from retina.paper.data import InputError


class Table(NamedTuple):
    answers: torch.Tensor  # K x 3: item, annotator, class
    annotators: list[str]  # in file order
    classes: list[str]
    notes: list[str]

    @property
    def is_anonymous(self) -> bool:
        return False


class _Votes(Table):
    """Nobody is named, and `annotators` only numbers each item's answers."""

    @property
    def is_anonymous(self) -> bool:
        return True


def read_answers(
    paths: Sequence[Path],
    ids: Sequence[str],
    classes: Sequence[str] = (),
    columns: Sequence[str] = (),
    *,
    may_be_counts: bool = True,
    where: Sequence[str] = (),
    skip_several: bool = False,
    are_people: bool = True,
    items: Items | None = None,
) -> Table:
    """Read tables about the items named `ids`.

    If `classes` are given, any other label is an error. `columns`, `where` and `skip_several` are
    the flags of those names. Unless `may_be_counts` is off, a table that looks like counts of votes
    is an error. Unless the annotators `are_people`, their names get no notes. Columns that
    repeat the inputs of the `items` are no answers.
    """
    is_counts = None if may_be_counts else False
    files = open_files(paths, ids, classes, columns, is_counts, where, items)
    return _read(files, where, skip_several, are_people)


def read_counts(
    paths: Sequence[Path],
    ids: Sequence[str],
    classes: Sequence[str] = (),
    columns: Sequence[str] = (),
    *,
    where: Sequence[str] = (),
    items: Items | None = None,
) -> Table:
    """As `read_answers`, for votes: in a column for each class, in a list, or in a row each."""
    files = open_files(paths, ids, classes, columns, True, where, items)
    if not all(counts.has_class_columns(file.source.rows, classes, columns) for file in files):
        return _read(files, where)
    notes: list[str] = []
    tables = [read_vote_table(file, notes) for file in files]
    return _as_votes(counts.add_up(tables, classes, notes), notes)


def _read(
    files: list[File], where: Sequence[str], skip_several: bool = False, are_people: bool = True
) -> Table:
    notes: list[str] = []
    frames = [read_rows(file, where, notes) for file in files]
    sources = [file.source for file in files]
    paths = [source.path for source in sources]
    name_annotators_after_files(frames, paths, notes)
    rows = pd.concat(frames, keys=[str(path) for path in paths])  # indexed by (file, row)

    codes_gaps = None
    if all(map(arrays.is_array, paths)):
        codes_gaps = True
    elif all(platforms.is_export(source.rows) for source in sources):
        codes_gaps = False
    classes = sources[0].classes
    labels, class_names = read_labels(rows["label"], classes, notes, skip_several, codes_gaps)
    rows = rows.assign(label=labels)
    rows = rows[rows["label"] != NO_ANSWER]
    if rows.empty:
        raise InputError(f"{paths[0]} holds no answers; check that it is the finished export")

    if rows["is_unnamed"].any():
        if not rows["is_unnamed"].all():
            problem = f"{rows['is_unnamed'].idxmax()[0]} names no annotators, unlike another file"
            raise InputError(f"{problem}; give --counts to take every answer as an unnamed vote")
        votes = rows.groupby(["item", "label"]).size().unstack(fill_value=0)
        votes = votes.reindex(columns=range(len(class_names)), fill_value=0)
        return _as_votes(votes.set_axis(class_names, axis=1), notes)

    rows, annotator_names = number_annotators(rows)
    if are_people:
        note_doubtful_annotators(annotator_names, notes)
    rows = repeats.drop_repeats(rows, notes)
    rows = rows.sort_values(["item", "annotator"])
    answers = torch.tensor(rows[["item", "annotator", "label"]].to_numpy("int64"))  # K x 3
    return Table(answers.contiguous(), annotator_names, class_names, notes)


def _as_votes(votes: pd.DataFrame, notes: list[str]) -> Table:
    """`votes` has items' numbers as its index, and a column for each class."""
    answers, voters = counts_to_answers(torch.tensor(votes.to_numpy()))
    answers[:, 0] = torch.tensor(votes.index.to_numpy("int64"))[answers[:, 0]]
    return _Votes(answers, voters, list(votes.columns), notes)
