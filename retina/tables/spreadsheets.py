"""A spreadsheet rewrites ids: 1.10 as 1.1, a long number as 1.23495E+18, a date in another order.

So the tables that users fill in carry a key beside each id, and other tables are checked.
Classes are rewritten too, and are checked in the same way.
"""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from retina.tables.cells import forbid, named

KEY = "item_key"
_KEY_DIGITS = 16
_NUMBER = re.compile(r"\+?0*(\d+)(?:([.,]\d*?)0*)?")
_MAY_CHANGE = re.compile(r"\+|0\d|\d+[.,]")  # the start of a number with another spelling
_LEFT_ALONE = re.compile(r"[1-9]\d{0,10}|0|[^\W\d].*|.*\.[A-Za-z]{3,4}")

Twins = dict[str, list[str]]  # a number as a spreadsheet saves it -> the names that are that number


def key_of(item: str) -> str:
    """A hash of an item's id. It starts with a letter, so a spreadsheet leaves it as it is."""
    return "k" + hashlib.sha256(item.encode()).hexdigest()[:_KEY_DIGITS]


def with_true_ids(rows: pd.DataFrame, ids: Sequence[str], path: Path) -> pd.DataFrame:
    """One of our tables, with the `item` that each key stands for. A new row may have no key."""
    names = [*named("item", rows.columns), *named(KEY, rows.columns)]
    if len(names) != 2:
        return rows
    rows = rows.rename(columns=dict(zip(names, ["item", KEY], strict=True)))
    true_ids = rows[KEY].map({key_of(item): item for item in ids}).fillna("").astype(str)
    names_another = rows["item"].isin(ids) & (rows["item"] != true_ids)
    is_edited = names_another & true_ids.str.fullmatch(_LEFT_ALONE)
    problem = f"is not the item of this row's {KEY}; if you have changed the item, empty that cell"
    forbid(rows["item"], is_edited, problem, path)

    is_in_doubt = true_ids.isin(twins_among(ids)) | (true_ids != true_ids.str.strip())
    true_ids = true_ids.mask(is_in_doubt, "'" + true_ids)
    return rows.drop(columns=KEY).assign(item=true_ids.where(true_ids != "", rows["item"]))


def twins_among(ids: Sequence[str]) -> Twins:
    if not any(map(_MAY_CHANGE.match, ids)):
        return {}
    by_number: Twins = {}
    for item in ids:
        if number := _NUMBER.fullmatch(item):
            saved = number[1] + (number[2] or "").rstrip(".,")
            by_number.setdefault(saved, []).append(item)
    return {saved: items for saved, items in by_number.items() if len(items) > 1}


def may_be_rewritten(cells: pd.Series, twins: Twins) -> list[str]:
    """The names that a spreadsheet may have made of others, as 1.1 of 1.10.

    If a name such as 1.10 is still there, the file has not been rewritten.
    """
    kept = {name for saved, names in twins.items() for name in names if name != saved}
    return [] if cells.isin(kept).any() else cells[cells.isin(twins)].unique().tolist()


def forbid_rewritten(cells: pd.Series, twins: Twins, path: Path) -> None:
    for saved in may_be_rewritten(cells, twins):
        problem = f"may be any of the items {twins[saved]}, if a spreadsheet has saved it"
        remedy = f"write the right one after an apostrophe, or keep our tables' column {KEY}"
        forbid(cells, cells == saved, f"{problem}; {remedy}", path)
