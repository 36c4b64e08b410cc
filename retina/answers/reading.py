"""The way from label tables to answers, step by step."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch

from retina.answers import repeats
from retina.answers.annotators import (
    name_annotators_after_files,
    note_doubtful_annotators,
    number_annotators,
)
from retina.answers.counts import add_up, has_class_columns
from retina.answers.labels import NO_ANSWER, read_labels
from retina.answers.one_table import open_files, read_rows, read_vote_table
from retina.answers.votes import counts_to_answers
from retina.items import Items
from retina.paper.data import InputError
from retina.tables.formats import Table


class Answers(NamedTuple):
    answers: torch.Tensor  # K x 3: item, annotator, class
    annotators: list[str]  # in the tables' order
    classes: list[str]
    notes: list[str]
    is_anonymous: bool = False  # nobody is named, and `annotators` only numbers each item's answers


def read_answers(
    sources: Sequence[Path | Table],
    ids: Sequence[str],
    classes: Sequence[str] = (),
    columns: Sequence[str] = (),
    *,
    counts: bool | None = None,
    where: Sequence[str] = (),
    skip_several: bool = False,
    items: Items | None = None,
    has_begun: bool = False,
) -> Answers:
    """Read files, or tables that are in memory, about the items named `ids`.

    If `classes` are given, any other label is an error. `columns`, `counts`, `where` and
    `skip_several` are the flags of those names. Columns that repeat the inputs of the `items` are
    no answers. `has_begun` is as in `read_labels`.
    """
    files = open_files(sources, ids, classes, items, columns, counts, where)
    notes: list[str] = []
    if counts and all(has_class_columns(file.source.rows, classes, columns) for file in files):
        tables = [read_vote_table(file, notes) for file in files]
        return _as_votes(add_up(tables, classes, notes), notes)

    frames = [read_rows(file, where, notes) for file in files]
    paths = [file.source.path for file in files]
    name_annotators_after_files(frames, paths, notes)
    rows = pd.concat(frames, keys=[str(path) for path in paths])  # indexed by (file, row)

    conventions = {file.minus_one_is_gap for file in files}
    minus_one_is_gap = conventions.pop() if len(conventions) == 1 else None
    labels, class_names = read_labels(
        rows["label"], classes, notes, skip_several, minus_one_is_gap, has_begun
    )
    rows = rows.assign(label=labels)
    rows = rows[rows["label"] != NO_ANSWER]
    if rows.empty:
        raise InputError(f"{paths[0]} holds no answers; check that it is the finished export")
    if rows["is_unnamed"].any():
        return _as_votes(_tally(rows, class_names), notes)

    rows, annotator_names = number_annotators(rows, notes)
    note_doubtful_annotators(annotator_names, notes)
    rows = repeats.drop_repeats(rows, notes)
    rows = rows.sort_values(["item", "annotator"])
    answers = torch.tensor(rows[["item", "annotator", "label"]].to_numpy("int64"))  # K x 3
    return Answers(answers.contiguous(), annotator_names, class_names, notes)


def _tally(rows: pd.DataFrame, classes: list[str]) -> pd.DataFrame:
    if not rows["is_unnamed"].all():
        problem = f"{rows['is_unnamed'].idxmax()[0]} names no annotators, unlike another file"
        raise InputError(f"{problem}; give --counts to take every answer as an unnamed vote")
    votes = rows.groupby(["item", "label"]).size().unstack(fill_value=0)
    votes = votes.reindex(columns=range(len(classes)), fill_value=0)
    return votes.set_axis(classes, axis=1)


def _as_votes(votes: pd.DataFrame, notes: list[str]) -> Answers:
    """`votes` has items' numbers as its index, and a column for each class."""
    answers, voters = counts_to_answers(torch.tensor(votes.to_numpy()))
    answers[:, 0] = torch.tensor(votes.index.to_numpy("int64"))[answers[:, 0]]
    return Answers(answers, voters, list(votes.columns), notes, is_anonymous=True)
