"""Tables of labels that someone has verified: trusted ones, a spot check's, or a test set's."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import torch

from retina.answers import shown_inputs
from retina.answers.columns import Columns, find_item_columns
from retina.answers.labels import NO_ANSWER, read_labels
from retina.answers.one_table import File, forbid_items_in_heading, open_files, rows_that_count
from retina.answers.unfold import unfold
from retina.items import Items
from retina.paper.data import NO_LABEL, InputError
from retina.tables.cells import each, fold, forbid, named, values_in
from retina.tables.formats import Table, read_tables
from retina.tables.items import item_finder, read_items
from retina.tables.names import (
    ANNOTATOR,
    COUNTER,
    LABEL,
    OTHER,
    PERHAPS_TRUTH,
    named_like_labels,
    with_word,
    without,
)
from retina.tables.spreadsheets import KEY

_OF_A_RUN = ["votes", "confidence", "trusted"]  # beside the label in its labels.csv
_REMEDY = "keep only two columns, named item and label, and only the rows that were checked"


def read_trusted(
    sources: Sequence[Path | Table],
    ids: Sequence[str],
    classes: Sequence[str],
    notes: list[str],
    kind: str = "trusted",
    items: Items | None = None,
    is_test: torch.Tensor | None = None,
    has_begun: bool = False,
) -> torch.Tensor:
    """The class of each item (N,), or NO_LABEL. No item under `is_test` (N,) may have one.

    `kind` is what messages call these labels. A table may show the inputs of the `items`.
    A run that `has_begun` is not asked which label is meant: its fingerprints check the reading.
    """
    files = open_files(sources, ids, classes, items, counts=False, taken=_OF_A_RUN)
    pairs = {str(file.source.path): _read_pairs(file, kind, notes, has_begun) for file in files}
    rows = pd.concat(pairs)  # indexed by (file, row)

    labels, _ = read_labels(rows["label"], classes, notes, has_begun=has_begun)
    is_empty = labels == NO_ANSWER
    if is_empty.all():
        raise InputError(f"{files[0].source.path} holds no labels; fill in its label column")
    if is_empty.any():
        notes.append(f"skipped {is_empty.sum():,} {kind} items without a label")
    rows = rows.assign(label=labels)[~is_empty]
    if has_begun:
        rows = rows.drop_duplicates("item", keep="last")

    first_label = rows.groupby("item")["label"].transform("first")
    problem = f"has another {kind} label in an earlier row or file; keep one"
    forbid(rows["name"], rows["label"] != first_label, problem)
    if is_test is not None:
        problem = "is a test item, which the run must not see; remove it from one of the two"
        forbid(rows["name"], is_test.numpy()[rows["item"]], problem)

    trusted = torch.full((len(ids),), NO_LABEL)
    trusted[rows["item"].tolist()] = torch.tensor(rows["label"].tolist())
    return trusted


def has_our_sample(paths: Sequence[Path], items: Items) -> bool:
    """Whether any of these files is a run's sample.csv, as its column of keys shows."""
    tables = read_tables(paths, shown_inputs.or_by_text(item_finder(items.ids), items))
    return any(named(KEY, table.rows.columns) for table in tables)


def _read_pairs(file: File, kind: str, notes: list[str], has_begun: bool) -> pd.DataFrame:
    """One table as columns name (as it is written), item (a number) and label (text)."""
    rows, path, find, *_ = file.source
    forbid_items_in_heading(file)
    if "votes" in rows:  # a run's labels.csv
        if kind == "sample":
            problem = f"{path} is a run's labels.csv, and no random sample"
            raise InputError(f"{problem}; fill in sample.csv, or give it to --trusted")
        rows = rows.drop(columns=_OF_A_RUN, errors="ignore")
    known = Columns()
    if not named(LABEL, rows.columns):  # whose cells are classes, whatever they look like
        rows, known = unfold(file.source._replace(rows=rows))
    rows = rows_that_count(file.source, rows, notes)
    item, label = _choose_pair(file, rows, known, has_begun)
    shown_inputs.check(file.shown, rows[item], find, path)
    items = read_items(rows[item], find, file.twins, path)
    return pd.DataFrame({"name": rows[item], "item": items, "label": rows[label]})


def _choose_pair(
    file: File, rows: pd.DataFrame, known: Columns, has_begun: bool
) -> tuple[str, str]:
    """The item and the label column. A second column of labels may be the corrections."""
    _, path, find, _, classes, *_ = file.source
    names = list(rows.columns)
    usual = list(known.labels) or named_like_labels(names)
    no_item = InputError(f"{path}: cannot tell which column names the item; {_REMEDY}")
    items = [name for name in (known.item, file.own_id) if name and name in names]
    items = items or find_item_columns(rows, without(names, usual), find, False, lambda _: no_item)

    bookkeeping = named(f"{COUNTER}|{OTHER}|{ANNOTATOR}", names)
    others = without(names, [*items, *usual, *bookkeeping, known.annotator])
    others = [name for name in others if values_in(rows[name])]
    rivals = [name for name in others if _holds_classes(rows[name], classes)]
    candidates = list(dict.fromkeys(usual + rivals + with_word(PERHAPS_TRUTH, others))) or others
    if has_begun:
        candidates = candidates[:1]
    if len(candidates) != 1:
        problem = f"cannot tell which column holds the label among {candidates or names}"
        raise InputError(f"{path}: {problem}; {_REMEDY}")
    return items[0], candidates[0]


def _holds_classes(cells: pd.Series, classes: Sequence[str]) -> bool:
    keys = each(cells[cells != ""], fold)
    return keys.isin([fold(name) for name in classes]).mean() > 1 / 2
