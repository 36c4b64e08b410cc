"""The one question that a reader asks: here are your columns, so which is which?

It offers no reading. A user who pastes a guess of ours gets a wrong result with no error.
"""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import pandas as pd

from retina.paper.data import InputError
from retina.tables.cells import SAMPLE_ROWS, is_numeric, named, parsed, recipe
from retina.tables.errors import Question

_MOST_LISTED = 60  # columns
_EXAMPLE_CHARACTERS = 24
_NAME_CHARACTERS = 40  # that are lined up; a longer name is a sentence
_FORMS = {
    "--columns ITEM,ANNOTATOR,LABEL": "if a row is one answer, or has lists or numbered slots",
    "--columns ITEM,,LABEL,LABEL,...": "if each annotator has a column, or none is named",
    "--inputs COLUMN,...": "the columns of --dataset to learn from; * stands for any letters",
}


Ask = Callable[[str], InputError]  # from what is in doubt, to the error to raise


def question(
    path: Path,
    columns: Iterable[pd.Series],
    doubt: str,
    flags: str = "--columns",
    ids: Sequence[str] = (),
) -> Question:
    """`flags` are those that would settle the `doubt`."""
    columns = list(columns)
    width = min(_NAME_CHARACTERS, max((len(str(one.name)) for one in columns), default=0))
    lines = [f"{path}: {doubt}. Its columns are:"]
    lines += [f"  {_describe(column, width)}" for column in columns[:_MOST_LISTED]]
    if len(columns) > _MOST_LISTED:
        lines.append(f"  and {len(columns) - _MOST_LISTED:,} more")
    lines.append(f"Name them with {flags}. The forms are:")
    lines += [f"  {form:33}{meaning}" for form, meaning in _FORMS.items()]
    asked = Question("\n".join(lines + _other_needs(columns)))
    asked.doubt = f"{path}: {doubt}"
    asked.ids = ids
    return asked


def columns_of(rows: pd.DataFrame) -> list[pd.Series]:
    return [column for _, column in rows.items()]


def _describe(column: pd.Series, width: int) -> str:
    values = column[column != ""].unique()
    examples = ", ".join(repr(_shortened(value)) for value in values[:2])
    unit = "value " if len(values) == 1 else "values"
    name = str(column.name)
    name = name if name.isprintable() and name else repr(name)
    return f"{name:{width}} {len(values):7,} {unit}  {examples}".rstrip()


def _shortened(text: str) -> str:
    return text if len(text) <= _EXAMPLE_CHARACTERS else f"{text[:_EXAMPLE_CHARACTERS]}..."


def _other_needs(columns: list[pd.Series]) -> list[str]:
    """What else this table may need, so that one more try is enough."""
    names = [str(column.name) for column in columns]
    lists = [one for one in columns if any(isinstance(parsed(cell), list) for cell in one.head(1))]
    sentences = [name for name in names if name.count(" ") > 2 or len(name) > _NAME_CHARACTERS]
    needs = []
    if any(set(column) - {""} == {"-1", "0", "1"} for column in columns[:_MOST_LISTED]):
        needs.append("If the labels are -1, 0 and 1, list those that are classes in --classes.")
    if sum(is_numeric(one.head(SAMPLE_ROWS)) for one in columns[1:_MOST_LISTED]) > 1:
        needs.append("If each class has a column with its number of votes, add --counts.")
    if len(lists) > 1:
        needs.append(f"If a column lists who chose its class, {recipe('A list for each class')}.")
    if len(sentences) > len(names) / 2:
        needs.append(f"If the headers are the items, {recipe('A column per item')}.")
    if len(named(r"input_\w*\d", names)) > 1:  # as in Input.image1, Input.image2
        needs.append(f"If a row is about several items, {recipe('Several items to a row')}.")
    return needs
