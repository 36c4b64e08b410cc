"""Which item of the data set a name, path or URL stands for."""

import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import unquote

import pandas as pd

from retina.files import from_text
from retina.tables.cells import each, fold, forbid, recipe
from retina.tables.errors import UnknownItem
from retina.tables.spreadsheets import Twins, forbid_rewritten

Finder = Callable[[str], int]  # a cell's text -> an item's number, NO_ITEM or SEVERAL_ITEMS
NO_ITEM = -1
SEVERAL_ITEMS = -2

EXTENSION = re.compile(r"\.[a-z]{3,4}$")
FOREIGN_START = re.compile(r"[/\\~]|\.\.?[/\\]|\w+:[/\\]")  # as in /a, ~/a, ../a, C:\a, https://a
# Label Studio puts a random prefix before an uploaded file's name, and serves a local file
# as /data/local-files/?d=PATH.
UPLOAD_PREFIX = re.compile(r"(^|/)[0-9a-f]{8}-(?=[^/]+$)")
_FRACTION_OR_DATE = re.compile(r"[\d.]+(/[\d.]+)+")  # which is no path
DROPPED_IN_UPLOAD = re.compile(r"[^-\w.]")  # once spaces have become _


def no_item(_: str) -> int:
    """The `Finder` where no items are known yet."""
    return NO_ITEM


def item_finder(ids: Sequence[str]) -> Finder:
    """A function from a name, path or URL to an item's place in `ids`."""
    by_exact_name = {name: item for item, name in enumerate(ids)}
    # These take a while to build, and exact names do not need them.
    paths = functools.cache(lambda: index_names(ids))
    originals = functools.cache(lambda: index_upload_names(ids))

    def find(value: str) -> int:
        if not value:
            return NO_ITEM
        if value in by_exact_name:
            return by_exact_name[value]
        if value.removeprefix("'") in by_exact_name:  # which marks text in a spreadsheet
            return by_exact_name[value[1:]]
        is_foreign = FOREIGN_START.match(value) is not None
        candidates = spellings(from_text(value), is_foreign)

        if UPLOAD_PREFIX.search(value):
            names = originals().get(tails(candidates[-1])[-1], set())
            if len(names) > 1:
                return SEVERAL_ITEMS
            candidates.extend(names)

        by_full_path, by_short_name = paths()
        for spelling in candidates:
            for folders_dropped, tail in enumerate(tails(spelling)):
                if tail in by_full_path:
                    return by_full_path[tail]
                # A URL or absolute path may lead anywhere. A relative one must not contradict
                # the item's own folders.
                if tail in by_short_name and (is_foreign or folders_dropped == 0):
                    return by_short_name[tail]
        return NO_ITEM

    return find


def index_names(ids: Sequence[str]) -> tuple[dict[str, int], dict[str, int]]:
    """The items by their full paths, and by those paths without leading folders or extension."""
    by_full_path: dict[str, int] = {}
    by_short_name: dict[str, int] = {}
    for item, name in enumerate(ids):
        endings = tails(name)
        full_path = endings[0]
        by_full_path[full_path] = SEVERAL_ITEMS if full_path in by_full_path else item

        without_extension = [fold(EXTENSION.sub("", ending)) for ending in endings]
        for short_name in set(endings + without_extension) - {full_path}:
            by_short_name[short_name] = SEVERAL_ITEMS if short_name in by_short_name else item
    return by_full_path, by_short_name


def index_upload_names(ids: Sequence[str]) -> dict[str, set[str]]:
    """The items' file names, by what an upload makes of them: "a (2).png" becomes "a_2.png"."""
    originals: dict[str, set[str]] = {}
    for name in ids:
        file_name = tails(name)[-1]
        uploaded = DROPPED_IN_UPLOAD.sub("", name.split("/")[-1].strip().replace(" ", "_"))
        originals.setdefault(fold(uploaded), set()).add(file_name)
    return originals


def tails(path: str) -> list[str]:
    """A path's folded endings, the longest first: a/b/c.jpg, b/c.jpg, c.jpg."""
    if _FRACTION_OR_DATE.fullmatch(path):
        return [fold(path)]
    parts = path.replace("\\", "/").split("/")
    whole, *endings = (fold("/".join(parts[start:])) for start in range(len(parts)))
    return [whole, *(ending for ending in endings if ending.strip("/"))]


def spellings(value: str, is_foreign: bool) -> list[str]:
    """The value as written, and then without what a URL or an upload adds to a file's name."""
    candidates = [value]
    if is_foreign:
        value = value.replace("?d=", "")  # this query is the path itself
        value = re.sub(r"[?#].*", "", value)
        value = unquote(value)
        candidates.append(value)
    candidates.append(UPLOAD_PREFIX.sub(r"\1", value))
    return candidates


def read_items(cells: pd.Series, find: Finder, twins: Twins, path: Path) -> pd.Series:
    """The number of the one item that each cell names."""
    forbid(cells, cells == "", "is where the row's item belongs; fill it in", path)
    items = each(cells, find)
    remedy = "fix or remove the row"
    if len(cells) > 1 and (items == NO_ITEM).all():
        remedy = f"nor does any other row: check --dataset, or {recipe('Other item names')}"
    forbid(cells, items == NO_ITEM, f"names no item of the data set; {remedy}", path, UnknownItem)
    forbid(cells, items == SEVERAL_ITEMS, "names several items; give its folder too", path)
    forbid_rewritten(cells, twins, path)

    # /a/1.jpg and /b/1.jpg both match a local 1.jpg, but are likely to be two pictures.
    if cells.nunique() > items.nunique():
        folders = each(cells, folder_of)
        has_folder = folders != ""
        first_of_item = folders.where(has_folder).groupby(items.values).transform("first")
        problem = "and another URL or path lead to one local file; mirror their folders"
        forbid(cells, has_folder & (folders != first_of_item), problem, path)
    return items


def folder_of(value: str) -> str:
    """The folder in a path or URL, or "" if it has none that tells files apart."""
    if "/upload/" in value:  # Label Studio keeps a copy of one file for each project
        return ""
    without_query = re.split(r"\?(?!d=)", value)[0]
    folder, _, _ = without_query.rpartition("/")
    return folder
