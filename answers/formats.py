"""From a CSV or JSON file to a table of text cells, whatever its columns mean."""

import csv
import io
import itertools
import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd

from answers.cells import fold
from answers.items import NO_ITEM, Finder

JSON_START = re.compile(r"\s*[\[{]\s*[{\"\]]")  # a bracket alone may start a CSV file's title
SEPARATORS = "\t;,|"  # the earlier one wins a tie
SEPARATOR_SAMPLE_LINES = 50
HEADER_SEARCH_ROWS = 20


def read_cells(path: Path, find: Finder) -> tuple[pd.DataFrame, set[str]]:
    """A file's rows under distinct column names, and the cells in and above a CSV header."""
    heading: set[str] = set()
    try:
        text = path.read_text("utf-8-sig")
        if JSON_START.match(text):
            rows = read_json(text)
        else:
            rows, heading = read_csv(text, find)
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path} cannot be read as a table: {str(error).strip()}") from None
    except (LookupError, TypeError, AttributeError):  # valid JSON of another shape
        raise ValueError(
            f"{path} is not a list of single-choice tasks; export it as JSON, JSON-MIN or CSV"
        ) from None

    name_counts = Counter(fold(name) for name in rows.columns)
    for name, count in name_counts.items():
        if count > 1:
            raise ValueError(
                f"{path} has two columns named {name!r}; "
                "it needs a header with a name for each column"
            )
    return rows, heading


# ---- CSV


def read_csv(text: str, find: Finder) -> tuple[pd.DataFrame, set[str]]:
    """The rows under the header, by row number, and the cells of the header and any title."""
    lines = text.rstrip("\n").split("\n")
    separator = choose_separator(lines)
    width = max(line.count(separator) for line in lines) + 1
    grid = read_grid(text, separator, width)
    if len(grid) < len(lines):  # some cell spans lines
        forbid_runaway_quotes(grid, separator, find)

    is_filled = (grid != "").any(axis=1)
    grid = grid[is_filled]
    if len(grid) < 2 or width < 2:
        raise ValueError(
            "expected a header and rows of answers, separated by commas, semicolons or tabs"
        )
    header_row = find_header_row(grid)
    heading = set(grid.loc[:header_row].values.ravel())
    return rows_under_header(grid, header_row), heading


def choose_separator(lines: list[str]) -> str:
    """The separator that splits the most lines, and among those the most evenly."""
    filled_lines = (line for line in lines if line.strip(SEPARATORS + '" '))
    sample = list(itertools.islice(filled_lines, SEPARATOR_SAMPLE_LINES))

    def merit(separator: str) -> tuple[int, int]:
        rows = csv.reader(sample, delimiter=separator, skipinitialspace=True)
        widths = [len(row) for row in rows if len(row) > 1]
        distinct_widths = len(set(widths))
        return len(widths), -distinct_widths

    return max(SEPARATORS, key=merit)


def read_grid(text: str, separator: str, width: int) -> pd.DataFrame:
    """Every cell as stripped text. Rows count from 1, as in a spreadsheet, and columns from 0."""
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
    grid = grid.fillna("")
    grid = grid.apply(lambda column: column.str.strip())
    return grid.set_axis(grid.index + 1)


def forbid_runaway_quotes(grid: pd.DataFrame, separator: str, find: Finder) -> None:
    """A cell may span lines, but between two stray quotes it swallows whole rows.

    Such a cell names an item, and holds a row's worth of separators.
    """
    cells = grid.stack()
    spanning_cells = cells[cells.str.contains("\n")]
    for (row, _), cell in spanning_cells.items():
        parts = re.split(f"[\n{separator}]", cell)
        names_an_item = any(find(part.strip()) != NO_ITEM for part in parts)
        filled_cells = (grid.loc[row] != "").sum()
        if names_an_item and cell.count(separator) >= filled_cells - 1:
            raise ValueError(f"a quote in row {row} runs on into the next rows; close or remove it")


def find_header_row(grid: pd.DataFrame) -> int:
    """The first of the fullest rows near the top. A title is emptier."""
    top = grid.head(HEADER_SEARCH_ROWS)
    top = top.iloc[:, 1:]  # a header may leave the first column unnamed, as pandas does
    filled_cells = (top != "").sum(axis=1)
    return filled_cells.idxmax()


def rows_under_header(grid: pd.DataFrame, header_row: int) -> pd.DataFrame:
    """The rows below the header with its names, less the columns with no name and no value."""
    header = grid.loc[header_row]
    rows = grid.loc[header_row + 1 :]
    differs_from_header = (rows != header).any(axis=1)  # files joined end to end repeat it
    rows = rows[differs_from_header]

    has_name = header != ""
    has_values = (rows != "").any()
    for column in grid.columns[1:]:
        if has_values[column] and not has_name[column]:
            row = (rows[column] != "").idxmax()
            raise ValueError(f"column {column + 1} has no name, but row {row} has a value there")
    is_kept = has_name.values | has_values.values
    return rows.set_axis(header, axis=1).loc[:, is_kept]


# ---- JSON


def read_json(text: str) -> pd.DataFrame:
    """Label Studio's JSON or JSON-MIN, or any list of flat records.

    A task's place in the list, from 1, stands for its row number.
    """
    tasks = json.loads(text, parse_constant=lambda _: None)  # NaN is an empty cell
    rows = []
    row_numbers = []
    for number, task in enumerate(tasks, start=1):
        for record in records_of(task):
            rows.append({key: as_cell(value) for key, value in record.items() if value is not None})
            row_numbers.append(number)
    return pd.DataFrame(rows, index=row_numbers, dtype=str).fillna("")


def records_of(task: dict[str, Any]) -> list[dict[str, Any]]:
    """A flat record for each annotation of a Label Studio task. Any other task is one record."""
    if "annotations" not in task:
        return [task]
    records = []
    for annotation in task["annotations"]:
        choices = []
        for result in annotation["result"]:
            choices.extend(result["value"].get("choices", []))
        record = {f"input_{key}": value for key, value in task["data"].items()}
        record["completed_by"] = annotation.get("completed_by")
        record["was_cancelled"] = annotation.get("was_cancelled")
        record["choice"] = choices
        records.append(record)
    return records


def as_cell(value: Any) -> str:
    """A JSON value as text. An object with an id, such as a user, becomes that id."""
    if isinstance(value, dict):
        value = value.get("id", value)
    if isinstance(value, str):
        return value.strip()
    return json.dumps(value)
