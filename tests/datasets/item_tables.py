"""Twenty-four items with three people's answers, and the means to read them as tables."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd

from retina import flags
from retina.console import keep_quiet
from retina.datasets import item_table, prepare

N = 24
ROWS = np.arange(N)
TEXTS = [f"Message number {row}, which says a thing or two" for row in ROWS]
FILES = [f"{'abcdefghijklmnopqrstuvwx'[row]}.pdf" for row in ROWS]
TRUTH = np.array(["oak", "elm"])[ROWS % 2]
OTHER = np.array(["oak", "elm"])[(ROWS + (ROWS % 5 == 0)) % 2]
AGES = 20 + ROWS % 7
COLOURS = np.array(["red", "green", "blue"])[ROWS % 3]
PEOPLE = {"r1": TRUTH, "r2": TRUTH, "r3": OTHER}
WIDE = pd.DataFrame({"id": ROWS + 1} | PEOPLE)
LONG = WIDE.melt("id", var_name="annotator", value_name="label")


def read(items, words="", labels=LONG):
    """The data set, for frames or files' texts. With no `labels`, one file holds both."""
    for name, content in [("items.csv", items), ("export.csv", labels)]:
        if content is not None:
            text = content if isinstance(content, str) else content.to_csv(index=False)
            Path(name).write_text(text, "utf-8")
    source = "items.csv" if labels is None else "export.csv"
    command = shlex.split(f"--dataset items.csv --labels {source} {words}")
    return prepare.read(flags.parse(command), keep_quiet)[1]


def frame(**columns):
    return pd.DataFrame({"id": ROWS + 1} | columns)


def new_items(content, name="new.csv"):
    """As predict.py reads them, for a run on one text."""
    Path(name).write_text(content)
    learnt = [{"name": "Input.text", "kind": "text"}]
    return item_table.read_new_items(Path(name), learnt, keep_quiet)[0]


def kinds(dataset):
    return " ".join(f"{name}:{kind}" for name, kind, _ in dataset.train.columns)


def said(dataset):
    """The answers, by the item's row and the annotator's name."""
    rows = dataset.answers.tolist()
    return {(item, dataset.annotators[who]): dataset.classes[label] for item, who, label in rows}


EXPECTED = {(row, name): labels[row] for name, labels in PEOPLE.items() for row in ROWS}
UNNUMBERED = LONG.merge(frame(text=TEXTS)).drop(columns="id")
TURK = {"id": "Input.id", "text": "Input.text", "annotator": "WorkerId", "label": "Answer.tree"}
