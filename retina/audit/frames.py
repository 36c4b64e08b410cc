"""The audit for Python's callers: their checked labels in, and its tables out as DataFrames."""

from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd
import torch

from retina.answers import frames
from retina.audit import sampling
from retina.audit import spot_check as spot_checks
from retina.audit.posterior import Audit
from retina.audit.tables import tables
from retina.console import Say
from retina.items import Dataset, Items
from retina.tables.spreadsheets import KEY


class Tables(NamedTuple):
    """A run's three tables: the labels in the items' order, the others the most doubtful first."""

    labels: pd.DataFrame
    answers: pd.DataFrame
    annotators: pd.DataFrame


Tables.__module__ = "retina"  # pickles name it so, wherever it moves


def with_checks(
    crowd: frames.Crowd, items: Items, trusted: Any, spot_check: Any, say: Say
) -> tuple[Dataset, torch.Tensor | None]:
    """The data set with any trusted labels, and the labels of any spot check."""
    dataset = crowd.as_dataset(items)
    if trusted is not None:
        dataset = replace(dataset, trusted=frames.read_trusted(trusted, crowd))
    if spot_check is None:
        return dataset, None
    checked = frames.read_trusted(spot_check, crowd, "spot_check")
    return dataset, spot_checks.usable(dataset, checked, say)


def as_frames(crowd: frames.Crowd, dataset: Dataset, found: Audit) -> Tables:
    by_name = tables(dataset, found, order=torch.arange(len(dataset.train)))
    return Tables(**{name: crowd.in_own_names(columns) for name, columns in by_name.items()})


def draw_of(crowd: frames.Crowd) -> sampling.Draw:
    """By the items' own names, so that a sample outlasts new rows; or else by row numbers."""
    names = crowd.items if crowd.items.is_unique else range(len(crowd.items))
    return sampling.by_keys([str(name) for name in names])


def is_our_sample(spot_check: Any) -> bool:
    return isinstance(spot_check, pd.DataFrame) and KEY in spot_check


def sample_frame(
    crowd: frames.Crowd, dataset: Dataset, checked: torch.Tensor | None
) -> pd.DataFrame:
    """The items to label. A missing label is None, so that whole numbers do not become floats."""
    columns = sampling.sample_table(dataset, draw_of(crowd), checked)
    own = dict(zip(dataset.classes, crowd.classes, strict=True))
    sample = crowd.in_own_names(columns)
    labels = [own.get(name) for name in columns["label"]]
    return sample.assign(label=pd.Series(labels, sample.index, dtype=object))
