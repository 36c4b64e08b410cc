"""From a file to a table of text cells, whatever its columns mean."""

import contextlib
import csv
import io
import itertools
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from answers import studio
from answers.cells import each, fold, numbers, recipe
from answers.items import NO_ITEM, Finder
from data import InputError

JSON_START = re.compile(r"\s*[\[{]\s*[{\"\]]")  # a bracket alone may start a CSV file's title
PARSING_ERRORS = (ValueError, EOFError, SyntaxError, RecursionError, csv.Error, zipfile.BadZipFile)
WORKBOOKS = (".xlsx", ".xlsm")
SEPARATORS = "\t;,|"  # the earlier one wins a tie
_NO_SEPARATOR = "\x1f"
SEPARATOR_SAMPLE_LINES = 50
HEADER_SEARCH_ROWS = 20
_USUAL_HEADINGS = ("id", "item", "image", "text")


class Export(NamedTuple):
    path: Path
    rows: pd.DataFrame  # text, under distinct column names
    heading: set[str]  # the cells in and above the header


def read_exports(paths: Sequence[Path], find: Finder, items: int) -> list[Export]:
    """A table for each file, in a data set of this many `items`. A folder stands for its files.

    A Label Studio storage has a file for each task or annotation. Those make one table together.
    """
    exports = []
    stored = {}
    for path in files_in(paths):
        with naming(path):
            task = stored_task(path)
            if task:
                stored[path] = task
            else:
                exports.append(Export(path, *read_cells(path, find, items)))
    if stored:
        folder = next(iter(stored)).parent
        with naming(folder):
            rows = studio.tabulate((f"of {path.name}", task) for path, task in stored.items())
        exports.append(Export(folder, rows, set()))
    return exports


def files_in(paths: Sequence[Path]) -> Iterator[Path]:
    for path in map(Path, paths):
        if not path.is_dir():
            yield path
            continue
        files = sorted(file for file in path.glob("[!.~]*"))  # ~ starts an open workbook's lock
        if not files:
            raise InputError(f"the folder {path} is empty")
        yield from files


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong in parsing a file into one message that names it."""
    try:
        yield
    except UnicodeDecodeError as error:
        row = len((error.object[: error.start] + b".").splitlines())
        raise InputError(
            f"{path} is not UTF-8 text, in row {row}; save it as 'CSV UTF-8'"
        ) from None
    except PARSING_ERRORS as error:
        raise InputError(f"{path} cannot be read as a table: {str(error).strip()}") from None
    except (LookupError, TypeError, AttributeError):  # valid JSON of another shape
        raise InputError(
            f"{path} is not a list of single-choice tasks; export it as JSON, JSON-MIN or CSV"
        ) from None


def stored_task(path: Path) -> studio.Record | None:
    """The file's content, if that is one Label Studio task or annotation and no list."""
    if path.suffix.lower() not in (".json", "") or not path.is_file():
        return None
    text = path.read_text("utf-8-sig")
    if not text.lstrip().startswith("{"):
        return None
    task, *others = studio.tasks_in(text)
    return task if studio.annotations_of(task) and not others else None


def read_cells(
    path: Path, find: Finder, items: int | None = None, lone: str = ""
) -> tuple[pd.DataFrame, set[str]]:
    """A file's rows under distinct column names, and the cells in and above its header.

    A table has two columns or more, unless its header is the `lone` name, folded.
    """
    suffix = path.suffix.lower()
    heading: set[str] = set()
    if suffix == ".npy":
        rows = read_matrix(path, items)
        if find("0") == NO_ITEM:
            remedy = f"write it with numpy.savetxt(..., fmt='%d'), and {recipe('A bare matrix')}"
            raise InputError(f"its rows have numbers, but the items have names; {remedy}")
    elif suffix in WORKBOOKS:
        rows, heading = split_at_header(read_workbook(path, find), find, lone)
    else:
        text = path.read_text("utf-8-sig")
        if not text.strip():
            raise InputError("it is empty")
        if JSON_START.match(text) or suffix in (".json", ".jsonl"):
            rows = studio.read_json(text, find)
        elif lone and fold(text.lstrip().partition("\n")[0].strip('"')) == lone:
            rows, heading = split_at_header(read_grid(text, _NO_SEPARATOR, 1), find, lone)
        else:
            rows, heading = read_csv(text, find)

    name_counts = Counter(fold(name) for name in rows.columns)
    for name, count in name_counts.items():
        if count > 1:
            raise InputError(f"it has two columns named {name!r}; its header must name each one")
    return rows, heading


# ---- NumPy and Excel


def read_matrix(path: Path, items: int | None) -> pd.DataFrame:
    """An array with a row for each item. Rows and columns are named by their numbers, from 0."""
    with path.open("rb") as file:
        matrix = np.lib.format.read_array(file, allow_pickle=False)
    if matrix.ndim not in (1, 2) or items not in (None, len(matrix)):
        raise InputError(f"its shape is {matrix.shape}; expected a row for each of {items} items")
    rows = pd.DataFrame(matrix)
    rows = rows.astype(str).mask(rows.isna(), "").rename(columns=str)
    rows.insert(0, "item", rows.index.astype(str))
    return rows


def read_workbook(path: Path, find: Finder) -> pd.DataFrame:
    """The cells of a workbook's one sheet that names items. Others may hold notes."""
    try:
        sheets = pd.read_excel(
            path, None, header=None, dtype=str, keep_default_na=False, engine="openpyxl"
        )
    except ImportError:
        raise InputError(
            'workbooks need an extra; run pip install -e ".[excel]" in the clone'
        ) from None
    except KeyError:  # another kind of zip file
        raise InputError("it is no workbook; save it as 'CSV UTF-8'") from None
    grids = {name: as_grid(sheet) for name, sheet in sheets.items() if not sheet.empty}
    if not grids:
        raise InputError("it is empty")
    about_items = [name for name, grid in grids.items() if names_an_item(grid, find)]
    if len(about_items) > 1:
        raise InputError(f"the sheets {about_items} all name items; {recipe('Several sheets')}")
    return grids[about_items[0] if about_items else next(iter(grids))]


def names_an_item(grid: pd.DataFrame, find: Finder) -> bool:
    return any(find(cell) != NO_ITEM for cell in pd.unique(grid.to_numpy().ravel()))


# ---- CSV


def read_csv(text: str, find: Finder) -> tuple[pd.DataFrame, set[str]]:
    """The rows under the header, by row number, and the cells of the header and any title."""
    lines = text.rstrip("\n").split("\n")
    separator = choose_separator(lines)
    quoted_cell = rf'(?m)(?<![^\n{separator}]) *"[^"]*(?:""[^"]*)*"'  # a text may have many commas
    bare_lines = re.sub(quoted_cell, "", text).split("\n") if '"' in text else lines
    width = max(line.count(separator) for line in bare_lines) + 1
    grid = read_grid(text, separator, width)
    if len(grid) < len(lines):  # some cell spans lines
        forbid_runaway_quotes(grid, separator, find)
    return split_at_header(grid, find)


def choose_separator(lines: list[str]) -> str:
    """The separator that splits the largest share of the rows, and among those the most evenly."""
    filled_lines = (line for line in lines if line.strip(SEPARATORS + '" '))
    sample = list(itertools.islice(filled_lines, SEPARATOR_SAMPLE_LINES))

    def merit(separator: str) -> tuple[float, int]:
        rows = list(csv.reader(sample, delimiter=separator, skipinitialspace=True))
        widths = [len(row) for row in rows if len(row) > 1]
        distinct_widths = len(set(widths))
        return len(widths) / max(1, len(rows)), -distinct_widths

    return max(SEPARATORS, key=merit)


def read_grid(text: str, separator: str, width: int) -> pd.DataFrame:
    grid = pd.read_csv(
        io.StringIO(text),
        sep=separator,
        header=None,
        names=range(width),
        dtype=str,
        keep_default_na=False,  # "NA" and "None" may be classes
        skip_blank_lines=False,  # they count in the row numbers
        skipinitialspace=True,
    )
    return as_grid(grid)


def as_grid(grid: pd.DataFrame) -> pd.DataFrame:
    """Every cell as stripped text. Rows count from 1, as in a spreadsheet, and columns from 0."""
    grid = grid.fillna("")
    grid = grid.apply(lambda column: column.str.strip())
    return grid.set_axis(grid.index + 1)


def forbid_runaway_quotes(grid: pd.DataFrame, separator: str, find: Finder) -> None:
    """A cell may span lines, but between two stray quotes it swallows whole rows.

    Its row then falls into lines that each have an id in the same place: an item, or a name that
    differs from the others only in its digits.
    """

    def are_ids(parts: Sequence[str]) -> bool:
        shapes = {re.sub(r"\d+", "0", part) for part in parts}
        are_alike = len(shapes) == 1 and "0" in shapes.pop()
        return are_alike or all(find(part) != NO_ITEM for part in parts)

    spans_lines = grid.apply(lambda column: column.str.contains("\n")).any(axis=1)
    for row, *cells in grid[spans_lines].itertuples():
        cells = [cell if "\n" in cell else cell.replace(separator, " ") for cell in cells]
        lines = [line for line in separator.join(cells).split("\n") if line.strip(separator + " ")]
        parts = [[part.strip() for part in line.split(separator)] for line in lines]
        filled_cells = sum(cell != "" for cell in cells)
        are_rows = len(parts) > 1 and min(map(len, parts)) >= filled_cells
        if are_rows and any(map(are_ids, zip(*parts, strict=False))):
            raise InputError(f"a quote in row {row} runs on into the next rows; close or remove it")


# ---- The header


def split_at_header(
    grid: pd.DataFrame, find: Finder, lone: str = ""
) -> tuple[pd.DataFrame, set[str]]:
    """The rows under the header, by row number, and the cells of the header and any title."""
    is_filled = (grid != "").any(axis=1)
    grid = grid[is_filled]
    if len(grid) < 2 or (len(grid.columns) < 2 and fold(grid.iloc[0, 0]) != lone):
        expected = "expected a header and rows, separated by commas, semicolons or tabs"
        raise InputError(f"{expected}; for bare numbers, {recipe('A bare matrix')}")
    header_row = find_header_row(grid)
    header = grid.loc[header_row]
    rows = grid.loc[header_row + 1 :]
    differs_from_header = (rows != header).any(axis=1)  # files joined end to end repeat it
    rows = rows[differs_from_header]

    is_used = (grid != "").any()
    forbid_missing_header(header[is_used], rows.loc[:, is_used], find)
    heading = set(grid.loc[:header_row].values.ravel())
    return name_columns(rows, header), heading


def forbid_missing_header(header: pd.Series, rows: pd.DataFrame, find: Finder) -> None:
    """Refuse a first row whose every cell names an item, is a number, or recurs in its column."""
    is_number = each(header, lambda cell: numbers([fold(cell)]))
    looks_like_value = is_number | (each(header, find) != NO_ITEM) | (rows == header).any()
    is_unnamed = header == ""
    # A header may leave the column of the items unnamed, but a matrix has gaps anywhere.
    may_be_header = (
        is_unnamed.iloc[0] and rows.iloc[:, 0].is_unique and "" not in set(rows.iloc[:, 0])
    )
    if not (looks_like_value | is_unnamed).all() or may_be_header:
        return
    remedy = f"if a row is one answer, {recipe('No header')}"
    remedy += f"; if it is one item's answers, {recipe('A bare matrix')}"
    raise InputError(f"it has no header; {remedy}")


def find_header_row(grid: pd.DataFrame) -> int:
    """The first of the fullest rows near the top. A title is emptier.

    But a text with bare commas makes a row fuller, so an earlier one with the usual names wins.
    """
    top = grid.head(HEADER_SEARCH_ROWS)
    filled_cells = (top.iloc[:, 1:] != "").sum(axis=1)  # pandas leaves the first column unnamed
    fullest = filled_cells.idxmax()
    above = top[filled_cells > 0].loc[:fullest]
    named_rows = above.index[above.map(fold).isin(_USUAL_HEADINGS).any(axis=1)]
    return named_rows[-1] if len(named_rows) else fullest


def name_columns(rows: pd.DataFrame, header: pd.Series) -> pd.DataFrame:
    """The rows with the header's names, less the columns with no name and no value."""
    has_name = header != ""
    has_values = (rows != "").any()
    for column in rows.columns[1:]:
        if has_values[column] and not has_name[column]:
            row = (rows[column] != "").idxmax()
            problem = f"column {column + 1} has no name, but row {row} has a value there"
            raise InputError(f"{problem}; name it, or put quotes around a text that has commas")
    is_kept = has_name.values | has_values.values
    return rows.set_axis(header, axis=1).loc[:, is_kept]
