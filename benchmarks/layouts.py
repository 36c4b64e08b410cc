"""A table of results as Markdown, CSV and LaTeX."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from retina import console, files

CSV_HEADER = [
    "data",
    "method",
    "column",
    "mean",
    "deviation",
    "seeds",
    "paper",
    "origin",
    "rules",
    "measure",
]
LATEX_WORDS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


class Cell(NamedTuple):
    values: list[float]  # of the finished seeds
    paper: float | None = None


class Table(NamedTuple):
    title: str  # what its figures measure
    data: str  # the flags that all of its runs share
    columns: list[str]
    rows: dict[str, list[Cell]]  # by method
    seeds: int
    origin: str  # the code that ran, and any warning
    lines: list[list[str]] | None = None  # its rows as text, if it has a layout of its own
    rules: Mapping[str, str] = {}  # by method: "as published", or what is ours
    subject: str = ""  # its data in a few words, for a plot's title


def deviation(values: Sequence[float]) -> float | None:
    return float(np.std(values, ddof=1)) if len(values) > 1 else None


def cell(values: list[float], seeds: int, paper: float | None) -> str:
    """For example: 72.1 ± 0.4 [2 of 3 seeds] (paper 73.00)."""
    text = f"{np.mean(values):.1f}" if values else "not run"
    if len(values) > 1:
        text += f" ± {deviation(values):.1f}"
    if 0 < len(values) < seeds:
        text += f" [{len(values)} of {seeds} seeds]"
    if paper:
        text += f" (paper {paper:.2f})"
    return text


def text_rows(table: Table) -> list[list[str]]:
    if table.lines:
        return table.lines
    rows = []
    for method, cells in table.rows.items():
        rows.append([method, *(cell(values, table.seeds, paper) for values, paper in cells)])
    return rows


def _without_sweeps(rules: Mapping[str, str]) -> dict[str, str]:
    """A method is named once, if all of its rows of --vary follow the same rules."""
    by_method: dict[str, dict[str, str]] = {}
    for row, text in rules.items():
        method = re.sub(r" \S+=.*", "", row)
        by_method.setdefault(method, {})[row] = text
    merged: dict[str, str] = {}
    for method, rows in by_method.items():
        text, *others = set(rows.values())
        merged |= rows if others else {method: text}
    return merged


def rules_in_words(rules: Mapping[str, str]) -> list[str]:
    """A sentence for each set of rules, with the methods that follow it."""
    methods: dict[str, list[str]] = {}
    for method, text in _without_sweeps(rules).items():
        if text:
            methods.setdefault(text, []).append(method)
    return [f"Rules of {', '.join(names)}: {text}." for text, names in methods.items()]


def footnote(table: Table) -> str:
    return " ".join([*rules_in_words(table.rules), table.origin])


def check_place(path: Path) -> None:
    """Refuse a file that could not be written: now, and not after hours of training."""
    if path.is_dir() or not path.parent.is_dir():
        console.refuse(f"{path} is a folder, or lies in none; choose another file")
    if not os.access(path.parent, os.W_OK):
        console.refuse(f"{path} lies in a folder that is read-only; choose another file")


# ---- Markdown


def markdown(header: list[str], rows: list[list[str]]) -> None:
    rule = ["---" for _ in header]
    for row in [header, rule, *rows]:
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def print_rules(rules: Mapping[str, str]) -> None:
    for sentence in rules_in_words(rules):
        print(f"- {sentence}")
    if any(rules.values()):
        print(flush=True)


def print_table(table: Table) -> None:
    print(f"{table.title}, `{table.data}`\n")
    markdown(["Method", *table.columns], text_rows(table))
    print_rules(table.rules)
    if table.origin:
        print(f"{table.origin}\n", flush=True)


# ---- CSV


def write_csv(path: Path, tables: Sequence[Table]) -> None:
    """A row for each cell."""
    rows = []
    for table in tables:
        data = table.data.removeprefix("--dataset ")  # a spreadsheet would take it for a formula
        for method, cells in table.rows.items():
            rules = table.rules.get(method, "")
            for column, (values, paper) in zip(table.columns, cells, strict=True):
                mean = float(np.mean(values)) if values else None
                figures = [rounded(mean), rounded(deviation(values)), len(values), paper]
                rows.append([data, method, column, *figures, table.origin, rules, table.title])
    files.write_csv(path, CSV_HEADER, rows)


def rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 2)


# ---- LaTeX


def escape(text: str) -> str:
    """Text that LaTeX prints as it is."""
    text = " ".join(text.split())
    text = re.sub(r"[\\~^<>|±&%$#_{}]", lambda hit: LATEX_WORDS.get(hit[0], "\\" + hit[0]), text)
    return text.replace("--", "-{}-")


def latex_row(cells: Sequence[str]) -> str:
    return " & ".join(map(escape, cells)) + r" \\"


def latex(table: Table) -> str:
    """One table. It needs the package booktabs."""
    caption = f"{table.title}, {table.data}. {footnote(table)}"
    lines = [
        r"\begin{table}",
        r"\centering\footnotesize" if table.lines else r"\centering",
        r"\caption{" + escape(caption) + "}",
        r"\begin{tabular}{l" + "r" * len(table.columns) + "}",
        r"\toprule",
        latex_row(["Method", *table.columns]),
        r"\midrule",
        *(latex_row(row) for row in text_rows(table)),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def write_latex(path: Path, tables: Sequence[Table]) -> None:
    files.replace_file(path, "\n".join(map(latex, tables)).encode())
