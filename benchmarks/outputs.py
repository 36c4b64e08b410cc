"""The files that tables.py writes on request: their flags, their checks and their writing."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from benchmarks import drawing, layouts, plots
from benchmarks.jobs import Job
from benchmarks.layouts import Table
from benchmarks.measures import ACCURACIES
from retina import console


def add_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(f"files (a plot's is {', '.join(drawing.SUFFIXES)})")
    for flag, text in [
        ("--csv", "also write the table as CSV"),
        ("--latex", "also write it as LaTeX, for booktabs"),
        ("--plot", "draw accuracy against the number of annotators"),
        ("--plot-epochs", "draw accuracy by epoch, with a band over the seeds"),
        ("--plot-noise", "draw accuracy against the noise rate; needs cifar100 or --vary noise="),
    ]:
        group.add_argument(flag, type=Path, metavar="FILE", help=text)


def check(args: argparse.Namespace) -> None:
    pictures = [path for path in (args.plot, args.plot_epochs, args.plot_noise) if path]
    paths = [path for path in (args.csv, args.latex, *pictures) if path]
    places = [path.resolve() for path in paths]
    for path in paths:
        layouts.check_place(path)
        if places.count(path.resolve()) > 1:
            console.refuse(f"{path} is given twice; choose a file for each flag")
    for path in pictures:
        drawing.check_suffix(path)


def write(args: argparse.Namespace, tables: Sequence[Table], jobs: Sequence[Job]) -> None:
    """A plot holds nothing of where its runs come from, so its caption is printed."""
    if args.csv:
        layouts.write_csv(args.csv, tables)
    if args.latex:
        layouts.write_latex(args.latex, tables)
    if args.plot:
        caption = plots.by_column(args.plot, tables, jobs, is_joined=not args.rank)
        _print_caption(args.plot, caption)
    if args.plot_epochs:
        caption = plots.by_epoch(args.plot_epochs, tables, jobs)
        _print_caption(args.plot_epochs, caption)
    if args.plot_noise:
        caption = plots.by_noise(args.plot_noise, tables, jobs, ACCURACIES[args.accuracy])
        _print_caption(args.plot_noise, caption)


def _print_caption(path: Path, caption: str) -> None:
    print(f"Caption of {path}: {caption}\n")
