"""Tables of labels that someone has verified: an item and its label in each row."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import torch

from retina.answers import columns, shown_inputs, spreadsheets
from retina.answers.cells import forbid, named, values_in
from retina.answers.formats import read_tables
from retina.answers.items import Finder, item_finder, read_items
from retina.answers.labels import NO_ANSWER, read_labels
from retina.answers.names import ANNOTATOR, COUNTER, OTHER, named_like_labels, without
from retina.answers.platforms import drop_cancelled
from retina.items import Items
from retina.paper.data import NO_LABEL, InputError


def read_trusted(
    paths: Sequence[Path],
    ids: Sequence[str],
    classes: Sequence[str],
    is_test: torch.Tensor,
    notes: list[str],
    kind: str = "trusted",
    items: Items | None = None,
) -> torch.Tensor:
    """The class of each item (N,), or NO_LABEL. No item under `is_test` (N,) may have one.

    `kind` is what messages call these labels. A table may show the inputs of the `items`.
    """
    find = item_finder(ids)
    twins = spreadsheets.twins_among(ids)
    frames = {}
    for path, rows, *_ in read_tables(paths, shown_inputs.or_by_text(find, items)):
        rows = spreadsheets.with_true_ids(rows, ids, path)
        taken = []
        if "votes" in rows:  # a run's labels.csv
            if kind == "sample":
                problem = f"{path} is a run's labels.csv, and no random sample"
                raise InputError(f"{problem}; fill in sample.csv, or give it to --trusted")
            taken = ["votes", "confidence", "trusted"]
        rows, shown = shown_inputs.split_off(rows, items, find, path, taken)
        frames[str(path)] = read_pairs(rows, find, twins, path, notes)
        shown_inputs.check(shown, frames[str(path)]["name"], find, path)
    rows = pd.concat(frames)  # indexed by (file, row)

    labels, _ = read_labels(rows["label"], classes, notes)
    is_empty = labels == NO_ANSWER
    if is_empty.all():
        raise InputError(f"{paths[0]} holds no labels; fill in its label column")
    if is_empty.any():
        notes.append(f"skipped {is_empty.sum():,} {kind} items without a label")
    rows = rows.assign(label=labels)[~is_empty]

    first_label = rows.groupby("item")["label"].transform("first")
    problem = f"has another {kind} label in an earlier row or file; keep one"
    forbid(rows["name"], rows["label"] != first_label, problem)
    problem = "is a test item, so it cannot be trained on; remove it from one of the two"
    forbid(rows["name"], is_test.numpy()[rows["item"]], problem)

    trusted = torch.full((len(ids),), NO_LABEL)
    trusted[rows["item"].tolist()] = torch.tensor(rows["label"].tolist())
    return trusted


def read_pairs(
    rows: pd.DataFrame, find: Finder, twins: spreadsheets.Twins, path: Path, notes: list[str]
) -> pd.DataFrame:
    """One file as columns name (as it is written), item (a number) and label (text)."""
    rows = drop_cancelled(rows, (), path, notes)
    if rows.empty:
        raise InputError(f"{path} holds no labels, or only cancelled ones")
    item, label = choose_pair(rows, find, path)
    items = read_items(rows[item], find, twins, path)
    return pd.DataFrame({"name": rows[item], "item": items, "label": rows[label]})


def choose_pair(rows: pd.DataFrame, find: Finder, path: Path) -> tuple[str, str]:
    """The item and the label column. A second column of labels may be the corrections."""
    names = list(rows.columns)
    remedy = "keep only two columns, named item and label, and only the rows that were checked"
    label_like = named_like_labels(names)
    no_item = InputError(f"{path}: cannot tell which column names the item; {remedy}")
    items = columns.find_item_columns(
        rows, without(names, label_like), find, False, lambda _: no_item
    )

    bookkeeping = named(f"{COUNTER}|{OTHER}|{ANNOTATOR}", names)
    if named("votes", names):  # a run's labels.csv, whose column `trusted` only marks rows
        bookkeeping += named("trusted", names)
    others = without(names, items + label_like + bookkeeping)
    candidates = label_like + [name for name in others if values_in(rows[name])]
    if len(candidates) != 1:
        among = candidates or names
        raise InputError(
            f"{path}: cannot tell which column holds the label among {among}; {remedy}"
        )
    return items[0], candidates[0]
