"""Run a table of methods, annotator counts and seeds, and print it as Markdown. Finished runs are
skipped.

Flags that are not listed here go on to train.py, for every run: --labels, --data-dir, --epochs,
--limit and so on.
"""

import argparse
import contextlib
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from benchmarks import layouts, origins
from benchmarks.blocks import IN_THE_PAPER, PAPER, TABLES, Block
from benchmarks.jobs import (
    METHODS,
    NEED_TRUTH,
    OPTIONS,
    Job,
    changed_settings,
    command,
    method_flags,
    unfinished,
    without,
)
from benchmarks.layouts import Cell, Table
from benchmarks.noise_rates import noise_table
from retina import console, flags, train
from retina.paper import train as paper_train
from retina.paper.data import InputError
from retina.runs.config import read_summary
from retina.settings import FIELDS

_SET_BY_THE_TABLE = {"--dataset", "--method", "--base", "--seed"}


def _named_flags(words: list[str]) -> set[str]:
    """A switch goes by its plain name, whether it is turned on or off."""
    names = {word.split("=")[0] for word in words if word.startswith("--")}
    return {name.replace("--no-", "--") for name in names}


def accuracy(folder: Path) -> float | None:
    """A run's test accuracy. None if it is unfinished, or has no test set."""
    return read_summary(folder).get("test_accuracy")


def agreement(folder: Path) -> float | None:
    """How many of the answers about held-out items a run's classifier matches, in per cent."""
    return read_summary(folder).get("holdout", {}).get("model_agreement")


Counts = Sequence[int | None]  # of annotators, one for each column; None is all of them
Grid = dict[str, list[list[Path]]]  # for each method and column, the finished seeds' folders
RANKING_HOLDOUT = 0.2
CLOSE_ENOUGH = 1.0  # points of test accuracy


def all_jobs(args: argparse.Namespace, extra: list[str], noise: str | None) -> list[Job]:
    """Every run of the table, finished or not, in the order of its rows."""
    blocks = choose_blocks(args.table, noise)
    variants = _variants(args, extra)
    jobs = []
    for method, block, label in product(choose_methods(args), blocks, variants):
        data = [*shlex.split(block.flags), *extra, *variants[label]]
        for count, seed in product(counts_of(args, block), range(args.seeds)):
            words, folder = command(data, method, count, seed, args.out)
            jobs.append(Job(block, method, method + label, count, words, folder))
    return jobs


def counts_of(args: argparse.Namespace, block: Block) -> Counts:
    counts: Counts = list(dict.fromkeys(args.annotators or block.annotators)) or [None]
    if args.rank and len(counts) > 1:
        console.refuse("--rank takes one count of annotators; give it with --annotators")
    return counts


def say_how_many(jobs: Sequence[Job]) -> None:
    left = unfinished(jobs)
    total = len({job.folder for job in jobs})
    of_the_paper = sum(without(job.method, "published") in IN_THE_PAPER for job in left)
    whose = f"{of_the_paper:,} are of the paper's methods"
    fewer = "--methods, --annotators and --seeds choose fewer"
    console.warn(f"{len(left):,} of {total:,} runs are to do, of which {whose}; {fewer}")


def finished_folders(jobs: Sequence[Job], counts: Counts) -> Grid:
    grid: Grid = {job.row: [[] for _ in counts] for job in jobs}
    for job in jobs:
        if read_summary(job.folder):
            grid[job.row][counts.index(job.annotators)].append(job.folder)
    return grid


def measured(measure: Callable[[Path], float | None], folders: list[Path]) -> list[float]:
    values = [measure(folder) for folder in folders]
    return [value for value in values if value is not None]


def by_accuracy(grid: Grid, counts: Counts, paper: dict[str, Any]) -> dict[str, list[Cell]]:
    rows = {}
    for method, columns in grid.items():
        by_count = paper.get(without(method, "published"), {})
        published = [by_count.get(str(count)) for count in counts]
        values = [measured(accuracy, folders) for folders in columns]
        rows[method] = list(map(Cell, values, published))
    return rows


def by_agreement(grid: Grid) -> dict[str, list[Cell]]:
    """A single column's methods, the best first: their agreement, and any test accuracy."""
    rows = {}
    for method, (folders,) in grid.items():
        rows[method] = [Cell(measured(agreement, folders)), Cell(measured(accuracy, folders))]
    if not any(tested.values for _, tested in rows.values()):
        rows = {method: cells[:1] for method, cells in rows.items()}
    ranking = sorted(rows, key=lambda method: -np.mean(rows[method][0].values or [-1]))
    return {method: rows[method] for method in ranking}


def judge_ranking(table: Table) -> str:
    """With test labels: how far the first method is behind the best, overall and seed by seed."""
    lengths = {len(values) for cells in table.rows.values() for values, _ in cells}
    if len(table.columns) < 2 or lengths != {table.seeds}:
        return ""
    agreed = np.array([cells[0].values for cells in table.rows.values()])  # (methods, seeds)
    tested = np.array([cells[1].values for cells in table.rows.values()])
    gap = tested.mean(1).max() - tested[0].mean()
    gaps = tested.max(0) - tested[agreed.argmax(0), range(table.seeds)]
    close = int((gaps.round(2) <= CLOSE_ENOUGH).sum())
    return (
        f"In test accuracy the first is {gap:.1f} points behind the best. "
        f"Ranked by one seed alone, the first is within a point in {close} of {table.seeds}.\n"
    )


def choose_blocks(table: str, noise: str | None) -> list[Block]:
    if table not in TABLES:
        return [Block(shlex.join(["--dataset", table]), [])]
    if table == "cifar100" and noise is not None:  # one block of the grid
        return [Block(f"--dataset cifar100 --noise {noise}", TABLES[table][0].annotators)]
    return TABLES[table]


def choose_methods(args: argparse.Namespace) -> list[str]:
    if args.methods:
        return list(dict.fromkeys(args.methods))
    if args.table == "table10":
        return ["dividemix+biased", "dividemix"]
    return [name for name in METHODS if not (args.rank and name in NEED_TRUTH)]


def _variants(args: argparse.Namespace, extra: list[str]) -> dict[str, list[str]]:
    """The flags of each combination of --vary's values, by what follows the method in its row."""
    taken = _named_flags(extra) | {*_SET_BY_THE_TABLE, "--annotators", "--out", "--resume"}
    for block in choose_blocks(args.table, noise=None):
        taken |= _named_flags(shlex.split(block.flags))
    for method in choose_methods(args):
        taken |= _named_flags(method_flags(method))

    axes = []
    for sweep in args.vary or []:
        name, _, values = sweep.partition("=")
        setting = name.strip("-").replace("-", "_")
        flag = paper_train.flag_of(setting)
        if setting not in FIELDS or "" in values.split(","):
            console.refuse(f"--vary {sweep}: write NAME=a,b, where --NAME is a flag of train.py")
        if flag in taken or setting in ("device", "data_dir"):  # those two make the same run
            console.refuse(f"--vary {sweep}: {flag} is set elsewhere, by you, the table or a row")
        taken.add(flag)
        axes.append(
            [(f" {flag[2:]}={one}", flags.words(setting, one)) for one in values.split(",")]
        )

    variants = {}
    for combination in product(*axes):
        words = list(chain(*(words for _, words in combination)))
        flags.parse([*extra, *words])  # a bad value is refused now, and not when its row is reached
        variants["".join(label for label, _ in combination)] = words
    return variants


def accuracy_tables(
    args: argparse.Namespace, extra: list[str], changed: dict[str, Any]
) -> Iterator[Table]:
    """Run each block of the table in turn. With --list, only print the commands."""
    has_other_labels = any(name in changed for name in ("labels", "variant", "trusted"))
    if args.table != "cifar100" and "noise" in changed:  # there, it only chooses a block
        has_other_labels = True

    jobs = all_jobs(args, extra, changed.get("noise"))
    if not args.report:
        say_how_many(jobs)
    if args.list:
        for job in unfinished(jobs):
            print(shlex.join([sys.executable, paper_train.__file__, *job.words]))
        return

    for block in choose_blocks(args.table, changed.get("noise")):
        of_block = [job for job in jobs if job.block == block]
        for job in [] if args.report else unfinished(of_block):
            with contextlib.redirect_stdout(sys.stderr):  # stdout is for the table alone
                train.main(job.words)
        data = [*shlex.split(block.flags), *extra]
        counts = counts_of(args, block)
        grid = finished_folders(of_block, counts)
        by_method = {method: list(chain(*columns)) for method, columns in grid.items()}
        rules = {method: origins.rules(folders) for method, folders in by_method.items()}
        finished = list(chain(*by_method.values()))
        origin = origins.describe(finished)

        if args.rank:
            rows = by_agreement(grid)
            width = max(len(cells) for cells in rows.values())
            columns = ["Agreement", "Test accuracy"][:width]
            title = "Agreement with held-out answers (%)"
        else:
            paper = {} if has_other_labels else PAPER.get(block.flags, {})
            rows = by_accuracy(grid, counts, paper)
            columns = [f"{count} annotators" if count else "Accuracy" for count in counts]
            title = "Test accuracy (%)"
            if finished and not measured(accuracy, finished):
                origin = f"The data has no test set: give --rank. {origin}"
        yield Table(title, shlex.join(data), columns, rows, args.seeds, origin, rules=rules)


# ---- The command line


def make_parser() -> argparse.ArgumentParser:
    parser = flags.Parser(description=__doc__, allow_abbrev=False)
    flag = parser.add_argument
    any_dataset = "any --dataset of train.py, such as digits or an .npz"
    options = ", +".join(OPTIONS)
    flag("table", help=f"{', '.join(TABLES)}; or {any_dataset}")
    flag("--methods", nargs="+", help=f"default: all. A base learner may add +{options}")
    flag("--annotators", nargs="+", type=int, help="default: the table's counts")
    flag("--vary", action="append", metavar="NAME=a,b", help="a row for each value of a flag")
    flag("--seeds", type=flags.within(int, 1), default=3, help="how many (default 3)")
    flag("--out", type=Path, default=Path("results/tables"), help="where the run folders go")
    flag("--list", action="store_true", help="only print a command for each unfinished run")
    flag("--report", action="store_true", help="only print what has finished")
    flag("--rank", action="store_true", help="by agreement with held-out answers; needs no truth")
    flag("--csv", type=Path, help="also write the table to this CSV file")
    flag("--latex", type=Path, help="also write it to this file as LaTeX, for booktabs")
    flag("--plot", type=Path, help="draw accuracy against annotators in this PNG file")
    return parser


def print_tables(
    args: argparse.Namespace, extra: list[str], changed: dict[str, Any]
) -> list[Table]:
    """Print each table as it is finished, and return them. With --list, only print commands."""
    if args.table == "table3":
        if args.vary:
            console.refuse("table3 trains nothing; drop --vary")
        if "noise" in changed:
            console.refuse("table3 has its own noise rates, which name its rows; drop --noise")
        if args.list:
            print(shlex.join([sys.executable, __file__, "table3", f"--seeds={args.seeds}", *extra]))
            return []
        table = noise_table(extra, args.seeds)
        layouts.markdown([table.title, *table.columns], layouts.text_rows(table))
        layouts.print_rules(table.rules)
        return [table]

    tables = []
    for table in accuracy_tables(args, extra, changed):
        layouts.print_table(table)
        if args.rank:
            print(judge_ranking(table), end="")
        tables.append(table)
    return tables


def main() -> None:
    args, extra = make_parser().parse_known_args()
    changed = changed_settings(extra)
    if _named_flags(extra) & _SET_BY_THE_TABLE:
        problem = "the table sets --dataset, --method, --base and --seed itself"
        console.refuse(f"{problem}; use --methods and --seeds")

    for path in (args.csv, args.latex, args.plot):  # now, and not after hours of training
        if path and (path.is_dir() or not path.parent.is_dir()):
            console.refuse(f"{path} is a folder, or lies in none; choose another file")
    if args.plot and args.plot.suffix.lower() not in layouts.PLOT_SUFFIXES:
        console.refuse(f"{args.plot} is no kind of picture; end its name with .png")
    if args.rank and "holdout" not in changed:
        extra += ["--holdout", str(RANKING_HOLDOUT)]

    with console.command("stopped; repeat the command to continue", InputError):
        tables = print_tables(args, extra, changed)
        if args.csv and tables:
            layouts.write_csv(args.csv, tables)
        if args.latex and tables:
            layouts.write_latex(args.latex, tables)
        if args.plot and tables:
            layouts.draw(args.plot, tables, joined=not args.rank)


if __name__ == "__main__":
    main()
