"""From a file to a table of text cells, whatever its columns mean: for items and labels alike."""

import contextlib
import csv
import io
import itertools
import re
import statistics
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from retina.files import from_text
from retina.paper.data import InputError
from retina.tables import arrays, records
from retina.tables.cells import each, fold, named, numbers, recipe
from retina.tables.items import NO_ITEM, Finder, no_item
from retina.tables.names import ANNOTATOR, ANY_ID, ITEM, LABEL, unprefixed

WORKBOOKS = (".xlsx", ".xlsm")
JSON_FILES = (".json", ".jsonl", ".ndjson")
_JSON_START = re.compile(r"\s*[\[{]\s*[{\"\]]")  # a bracket alone may start a CSV file's title
_PARSING_ERRORS = (ValueError, EOFError, SyntaxError, RecursionError, csv.Error, zipfile.BadZipFile)
_SEPARATORS = "\t;,|"  # the earlier one wins a tie
_NO_SEPARATOR = "\x1f"
_SEPARATOR_SAMPLE_LINES = 50
_HEADER_SEARCH_ROWS = 20
_BESIDE_A_RUNS_LABEL = r"vote$|p_"  # no answers, and p_a would clash with p_A


class Table(NamedTuple):
    path: Path
    rows: pd.DataFrame  # text, under distinct column names, and indexed by row number
    heading: frozenset[str] = frozenset()  # the cells in and above the header
    skipped: Sequence[int] = ()  # the rows among those that are empty, or repeat the header
    widths: Sequence[int] = ()  # how many cells each row of a CSV file has, from its first
    separator: str = ""  # of such a file
    minus_one_is_gap: bool | None = None  # if the format tells


def read_table(path: Path, find: Finder = no_item, lone: str = "text") -> Table:
    """`find` knows the items that a table of labels is about. A column `lone` may stand alone."""
    suffix = path.suffix.lower()
    with _naming(path):
        if find is not no_item and arrays.is_array(path):
            table = Table(path, _read_matrix(path, find), minus_one_is_gap=True)
        elif suffix in WORKBOOKS:
            table = _under_header(path, _read_workbook(path, find, lone), find)
        else:
            text = path.read_text("utf-8-sig")
            if not text.strip():
                raise InputError("it is empty")
            if _JSON_START.match(text) or suffix in JSON_FILES:
                table = Table(path, records.read_json(text, find))
            else:
                table = _read_csv(path, text, find, lone)
    return checked(table)


def checked(table: Table) -> Table:
    """The last step for every table, whatever it has come from."""
    rows = table.rows
    if {"item", "label", "votes"} <= set(rows.columns):  # a run's labels.csv
        rows = rows.loc[:, ~rows.columns.str.match(_BESIDE_A_RUNS_LABEL)]
    for name, count in Counter(map(fold, rows.columns)).items():
        if count > 1:
            raise InputError(f"{table.path} has two columns named {name!r}; give each its own name")
    return table._replace(rows=rows)


def read_tables(sources: Sequence[Path | Table], find: Finder) -> list[Table]:
    """A table for each source. A folder stands for its files.

    A Label Studio storage has a file for each task or annotation. Those make one table together.
    """
    tables = [source for source in sources if isinstance(source, Table)]
    paths = [source for source in sources if not isinstance(source, Table)]
    stored = {path: _stored_task(path) for path in files_in(paths)}
    tables += [read_table(path, find) for path, task in stored.items() if not task]
    if tasks := {path: task for path, task in stored.items() if task}:
        folder = next(iter(tasks)).parent
        with _naming(folder):
            rows = records.tabulate((f"of {path.name}", task) for path, task in tasks.items())
        tables.append(Table(folder, rows))
    return tables


def files_in(paths: Sequence[Path]) -> Iterator[Path]:
    for path in map(Path, paths):
        # ~ starts an open workbook's lock
        files = sorted(path.glob("[!.~]*")) if path.is_dir() else [path]
        if not files:
            raise InputError(f"the folder {path} is empty")
        yield from files


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong in parsing a file into one message that names it."""
    try:
        yield
    except UnicodeDecodeError as error:
        row = len((error.object[: error.start] + b".").splitlines())
        remedy = "save it as 'CSV UTF-8'"
        raise InputError(f"{path} is not UTF-8 text, in row {row}; {remedy}") from None
    except _PARSING_ERRORS as error:
        raise InputError(f"{path} cannot be read as a table: {str(error).strip()}") from None
    except (LookupError, TypeError, AttributeError):  # valid JSON of another shape
        remedy = "export it as JSON, JSON-MIN or CSV"
        raise InputError(f"{path} is not a list of single-choice tasks; {remedy}") from None


def _stored_task(path: Path) -> records.Record | None:
    """The file's content, if that is one Label Studio task or annotation and no list."""
    if path.suffix.lower() not in (".json", "") or not path.is_file():
        return None
    with _naming(path):
        text = path.read_text("utf-8-sig")
        if not text.lstrip().startswith("{"):
            return None
        task, *others = records.tasks_in(text)
        return task if records.annotations_of(task) and not others else None


# ---- NumPy and Excel


def _read_matrix(path: Path, find: Finder) -> pd.DataFrame:
    """An array with a row for each item. Rows and columns are named by their numbers, from 0."""
    matrix = arrays.read_array(path)
    items = next(number for number in itertools.count() if find(str(number)) == NO_ITEM)
    if not items:
        remedy = f"write it with numpy.savetxt(..., fmt='%d'), and {recipe('A bare matrix')}"
        raise InputError(f"its rows have numbers, but the items have names; {remedy}")
    if matrix.ndim not in (1, 2) or len(matrix) != items:
        expected = f"a row for each of {items} items{arrays.if_transposed(matrix.shape, items)}"
        raise InputError(f"its shape is {matrix.shape}; expected {expected}")
    rows = pd.DataFrame(matrix)
    rows = rows.astype(str).mask(rows.isna(), "").rename(columns=str)
    rows.insert(0, "item", rows.index.astype(str))
    return rows


def _read_workbook(path: Path, find: Finder, lone: str) -> pd.DataFrame:
    """The cells of the one sheet that names items, or has their headings. Others may hold notes."""
    try:
        sheets = pd.read_excel(
            path, None, header=None, dtype=str, keep_default_na=False, engine="openpyxl"
        )
    except ImportError:
        remedy = 'run pip install -e ".[excel]" in the clone'
        raise InputError(f"workbooks need an extra; {remedy}") from None
    except KeyError:  # another kind of zip file
        raise InputError("it is no workbook; save it as 'CSV UTF-8'") from None

    def is_about_items(cell: str) -> bool:
        if find is not no_item:
            return find(cell) != NO_ITEM
        return fold(cell) == fold(lone) or bool(named(f"{ITEM}|{ANY_ID}|text", [cell]))

    grids = {name: _as_grid(sheet) for name, sheet in sheets.items() if not sheet.empty}
    if not grids:
        raise InputError("it is empty")
    chosen = [name for name in grids if any(map(is_about_items, grids[name].to_numpy().flat))]
    if len(chosen) > 1:
        remedy = f"save each as a file, or {recipe('Several sheets')}"
        raise InputError(f"the sheets {chosen} all name items; {remedy}")
    return grids[chosen[0] if chosen else next(iter(grids))]


def _as_grid(grid: pd.DataFrame) -> pd.DataFrame:
    """Every cell as stripped text. Rows count from 1, as in a spreadsheet, and columns from 0."""
    cells = np.frompyfunc(str.strip, 1, 1)(grid.to_numpy(object, na_value=""))
    return pd.DataFrame(cells, range(1, len(grid) + 1), dtype=object)


# ---- CSV


def _read_csv(path: Path, text: str, find: Finder, lone: str) -> Table:
    first_line = text.lstrip().partition("\n")[0]
    is_lone = fold(unprefixed(first_line.strip('"'))) == fold(lone)
    separator = _NO_SEPARATOR if is_lone else _choose_separator(text.split("\n"))
    # A quoted text may have many separators and line ends, which do not count.
    quoted_cell = re.compile(rf'(?<![^\n{separator}]) *"[^"]*(?:""[^"]*)*"')
    bare = quoted_cell.sub("", text) if '"' in text else text
    widths = [line.count(separator) + 1 for line in bare.split("\n")]

    for cell in quoted_cell.finditer(text if '"' in text else ""):
        if "\n" in cell[0] and _has_swallowed_rows(cell, separator, max(widths), path, find):
            row = quoted_cell.sub("", text[: cell.start()]).count("\n") + 1
            remedy = "close or remove it, or save the table as .csv from a spreadsheet or pandas"
            raise InputError(f"a quote in row {row} runs on into the next rows; {remedy}")
    _forbid_backslashes(bare, widths)
    grid = pd.read_csv(
        io.StringIO(text),
        sep=separator,
        header=None,
        names=range(max(widths)),
        dtype=object,
        keep_default_na=False,  # "NA" and "None" may be classes
        skip_blank_lines=False,  # they count in the row numbers
        skipinitialspace=True,
    )
    return _under_header(path, _as_grid(grid), find)._replace(widths=widths, separator=separator)


def _forbid_backslashes(bare: str, widths: list[int]) -> None:
    """In CSV, \\" ends a quoted text, whose later commas then part cells."""
    usual = statistics.mode(widths)
    for row, (line, width) in enumerate(zip(bare.split("\n"), widths, strict=True), start=1):
        if width > usual and '\\"' in line:
            problem = f'row {row} has a backslash before a quote, where CSV doubles the quote: ""'
            remedy = "save it again after pandas.read_csv(FILE, escapechar=chr(92))"
            raise InputError(f"{problem}; {remedy}")


def _choose_separator(lines: list[str]) -> str:
    """The separator that splits the largest share of the rows, and among those the most evenly."""
    filled_lines = (line for line in lines if line.strip(_SEPARATORS + '" '))
    sample = list(itertools.islice(filled_lines, _SEPARATOR_SAMPLE_LINES))

    def merit(separator: str) -> tuple[float, int]:
        rows = list(csv.reader(sample, delimiter=separator, skipinitialspace=True))
        widths = [len(row) for row in rows if len(row) > 1]
        distinct_widths = len(set(widths))
        return len(widths) / max(1, len(rows)), -distinct_widths

    return max(_SEPARATORS, key=merit)


def _has_swallowed_rows(
    cell: re.Match[str], separator: str, width: int, path: Path, find: Finder
) -> bool:
    """Whether a cell of several lines is really whole rows, between two stray quotes.

    The second stray quote seldom ends a cell. If it does, the file is valid CSV. It is then in
    doubt only if files of its type are often written without quoting, or if the cell holds an
    item's name.
    """
    if not re.compile(rf" *([\n{separator}]|$)").match(cell.string, cell.end()):
        return True
    inside = cell[0].strip()[1:-1].replace('""', '"').strip()
    if inside.count(separator) < inside.count("\n") * (width - 1) or find(inside) >= 0:
        return False
    holds_whole_rows = inside.count(separator) == inside.count("\n") * (width - 1)
    holds_an_item = any(find(part.strip()) >= 0 for part in re.split(f"[\n{separator}]", inside))
    return holds_an_item or (holds_whole_rows and path.suffix.lower() != ".csv")


# ---- The header


def _under_header(path: Path, grid: pd.DataFrame, find: Finder) -> Table:
    filled = grid[(grid != "").any(axis=1)]
    # One column may hold new texts, but a table of labels names their items too.
    if len(filled) < 2 or (len(filled.columns) < 2 and find is not no_item):
        expected = "expected a header and rows, separated by commas, semicolons or tabs"
        raise InputError(f"{expected}; for bare numbers, {recipe('A bare matrix')}")
    header_row = _find_header_row(filled)
    header = filled.loc[header_row]
    rows = filled.loc[header_row + 1 :]
    rows = rows[(rows != header).any(axis=1)]  # files joined end to end repeat the header

    is_used = (filled != "").any()
    _forbid_missing_header(header[is_used], rows.loc[:, is_used], find)
    heading = frozenset(filled.loc[:header_row].to_numpy().flat)
    skipped = sorted(set(range(header_row + 1, filled.index[-1])) - set(rows.index))
    return Table(path, _name_columns(rows, header.map(from_text)), heading, skipped)


def _find_header_row(grid: pd.DataFrame) -> int:
    """The header is the first of the fullest rows near the top, as a title has fewer cells.

    But a text with unquoted commas has more cells, and a header may lack a name. So if that row has
    no usual column name, an earlier row is taken: one with such a name and most of the cells, or
    else one with a cell in every column that all the rows below it fill.
    """
    # A header may leave the first column unnamed, as pandas does.
    is_filled = grid.head(_HEADER_SEARCH_ROWS).iloc[:, 1:] != ""
    cells = is_filled.sum(axis=1)
    fullest = cells.idxmax()
    mostly_filled = cells.index[(cells > cells.max() / 2) & (cells.index < fullest)]
    for row in [fullest, *mostly_filled]:
        if named(f"{ITEM}|{ANY_ID}|{ANNOTATOR}|{LABEL}|text", grid.loc[row]):
            return row
    is_essential = is_filled.loc[fullest:].all()
    return is_filled.loc[:, is_essential].all(axis=1).idxmax() if is_essential.any() else fullest


def _forbid_missing_header(header: pd.Series, rows: pd.DataFrame, find: Finder) -> None:
    """Refuse a first row whose every cell names an item, is a number, or recurs in its column."""
    is_number = each(header, lambda cell: numbers([fold(cell)]))
    looks_like_value = is_number | (each(header, find) != NO_ITEM) | (rows == header).any()
    is_unnamed = header == ""
    # A header may leave the column of the items unnamed, but a matrix has blanks anywhere.
    first = rows.iloc[:, 0]
    may_be_header = is_unnamed.iloc[0] and first.is_unique and "" not in set(first)
    if (looks_like_value | is_unnamed).all() and not may_be_header:
        remedy = f"if a row is one answer, {recipe('No header')}"
        remedy += f"; if it is one item's answers, {recipe('A bare matrix')}"
        raise InputError(f"it has no header; {remedy}")


def _name_columns(rows: pd.DataFrame, header: pd.Series) -> pd.DataFrame:
    """The rows with the header's names, less the columns with no name and no value."""
    has_name = header != ""
    has_values = (rows != "").any()
    for column in rows.columns[1:]:
        if has_values[column] and not has_name[column]:
            row = (rows[column] != "").idxmax()
            problem = f"column {column + 1} has no name, but row {row} has a value there"
            raise InputError(f"{problem}; name it, or put quotes around a text that has commas")
    return rows.set_axis(list(header), axis=1).loc[:, (has_name | has_values).to_numpy()]
