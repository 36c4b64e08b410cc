"""Run a table of methods, annotator counts and seeds, and print it as Markdown. Finished runs are
skipped.

Flags that are not listed here go on to train.py, for every run: --labels, --data-dir, --epochs,
--limit and so on.
"""

import argparse
import contextlib
import shlex
import sys
from collections.abc import Sequence
from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from benchmarks import layouts, measures, origins, outputs, plots
from benchmarks.blocks import IN_THE_PAPER, PAPER, TABLES, Block
from benchmarks.jobs import (
    METHODS,
    NEED_TRUTH,
    OPTIONS,
    Job,
    changed_settings,
    command,
    finished,
    grouped,
    method_flags,
    unfinished,
    without,
)
from benchmarks.layouts import Cell, Table
from benchmarks.measures import ACCURACIES, LAST_EPOCHS, Accuracy
from benchmarks.noise_rates import noise_table
from retina import console, flags, train
from retina.datasets import named, prepare
from retina.paper import train as paper_train
from retina.paper.data import InputError, read_noise
from retina.runs.config import read_summary
from retina.settings import FIELDS, Settings

_SET_BY_THE_TABLE = {"--dataset", "--method", "--base", "--seed"}

Counts = Sequence[int | None]  # of annotators, one for each column; None is all of them
Labels = tuple[str, ...]  # a NAME=value for each --vary
Grid = dict[str, list[list[Path]]]  # for each method and column, the finished seeds' folders
RANKING_HOLDOUT = 0.2
CLOSE_ENOUGH = 1.0  # points of test accuracy


# ---- The runs


def _named_flags(words: list[str]) -> set[str]:
    """A switch goes by its plain name, whether it is turned on or off."""
    names = {word.split("=")[0] for word in words if word.startswith("--")}
    return {name.replace("--no-", "--") for name in names}


def data_flags(block: Block, extra: list[str]) -> list[str]:
    """The flags that a block's runs share. The user's --noise replaces the block's own."""
    own = shlex.split(block.flags)
    if "--noise" in own and "--noise" in _named_flags(extra):
        place = own.index("--noise")
        del own[place : place + 2]
    return [*own, *extra]


def all_jobs(args: argparse.Namespace, extra: list[str], noise: str | None) -> list[Job]:
    """Every run of the table, finished or not, in the order of its rows."""
    blocks = choose_blocks(args.table, noise)
    variants = _variants(args, extra)
    jobs = []
    for method, block, labels in product(choose_methods(args), blocks, variants):
        data = [*data_flags(block, extra), *variants[labels]]
        row = " ".join([method, *labels])
        line = " ".join([method, *(one for one in labels if not one.startswith("noise="))])
        for count, seed in product(counts_of(args, block), range(args.seeds)):
            words, folder = command(data, method, count, seed, args.out)
            settings = named.with_dataset(flags.parse(words))
            jobs.append(Job(block, method, row, line, count, words, folder, settings))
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


def _variants(args: argparse.Namespace, extra: list[str]) -> dict[Labels, list[str]]:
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
        axes.append([(f"{flag[2:]}={one}", flags.words(setting, one)) for one in values.split(",")])

    variants = {}
    for combination in product(*axes):
        words = list(chain(*(words for _, words in combination)))
        flags.parse([*extra, *words])  # a bad value is refused now, and not when its row is reached
        variants[tuple(label for label, _ in combination)] = words
    return variants


# ---- The tables


def finished_folders(jobs: Sequence[Job], counts: Counts) -> Grid:
    grid: Grid = {job.row: [[] for _ in counts] for job in jobs}
    for job in jobs:
        if read_summary(job.folder):
            grid[job.row][counts.index(job.annotators)].append(job.folder)
    return grid


def by_accuracy(
    grid: Grid, counts: Counts, paper: dict[str, Any], accuracy: Accuracy
) -> dict[str, list[Cell]]:
    rows = {}
    for method, columns in grid.items():
        by_count = paper.get(without(method, "published"), {})
        published = [by_count.get(str(count)) for count in counts]
        values = [accuracy.of(folders) for folders in columns]
        rows[method] = list(map(Cell, values, published))
    return rows


def by_agreement(grid: Grid) -> dict[str, list[Cell]]:
    """A single column's methods, the best first: their agreement, and any test accuracy."""
    rows = {}
    for method, (folders,) in grid.items():
        rows[method] = [Cell(measures.agreements(folders)), Cell(ACCURACIES["last"].of(folders))]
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


def _published(args: argparse.Namespace, block: Block, changed: dict[str, Any]) -> dict[str, Any]:
    """The paper's figures for a block, if ours can stand beside them."""
    has_other_labels = any(name in changed for name in ("labels", "variant", "trusted"))
    if args.table != "cifar100" and "noise" in changed:  # there, it only chooses a block
        has_other_labels = True
    if has_other_labels or args.accuracy != "last":
        return {}
    return PAPER.get(block.flags, {})


def block_table(args: argparse.Namespace, extra: list[str], jobs: Sequence[Job]) -> Table:
    """What has finished of one block's `jobs`."""
    block = jobs[0].block
    counts = counts_of(args, block)
    grid = finished_folders(jobs, counts)
    rules = {method: origins.rules(list(chain(*columns))) for method, columns in grid.items()}
    folders = finished(jobs)
    origin = origins.describe(folders)

    if args.rank:
        rows = by_agreement(grid)
        width = max(len(cells) for cells in rows.values())
        columns = ["Agreement", "Test accuracy"][:width]
        title = "Agreement with held-out answers (%)"
    else:
        accuracy = ACCURACIES[args.accuracy]
        paper = _published(args, block, changed_settings(extra))
        rows = by_accuracy(grid, counts, paper, accuracy)
        columns = [f"{count} annotators" if count else "Accuracy" for count in counts]
        title = accuracy.title
        if folders and not accuracy.of(folders):
            origin = f"The data has no test set: give --rank. {origin}"
    data = shlex.join(data_flags(block, extra))
    subject = plots.block_title(jobs)
    return Table(title, data, columns, rows, args.seeds, origin, rules=rules, subject=subject)


def run_tables(args: argparse.Namespace, extra: list[str], jobs: Sequence[Job]) -> list[Table]:
    """Run each block in turn, and print its table. With --list, only print the commands."""
    if not args.report:
        say_how_many(jobs)
    if args.list:
        for job in unfinished(jobs):
            print(shlex.join([sys.executable, paper_train.__file__, *job.words]))
        return []

    tables = []
    for of_block in grouped(jobs, lambda job: job.block.flags).values():
        for job in [] if args.report else unfinished(of_block):
            with contextlib.redirect_stdout(sys.stderr):  # stdout is for the table alone
                train.main(job.words)
        table = block_table(args, extra, of_block)
        layouts.print_table(table)
        if args.rank:
            print(judge_ranking(table), end="")
        tables.append(table)
    return tables


def run_table_3(args: argparse.Namespace, extra: list[str]) -> list[Table]:
    """Print the noise rates. With --list, only print the command."""
    if args.vary or args.plot_epochs or args.plot_noise or args.accuracy != "last":
        remedy = "drop --vary, --accuracy, --plot-epochs and --plot-noise"
        console.refuse(f"table3 trains nothing; {remedy}")
    if "noise" in changed_settings(extra):
        console.refuse("table3 has its own noise rates, which name its rows; drop --noise")
    if args.list:
        print(shlex.join([sys.executable, __file__, "table3", f"--seeds={args.seeds}", *extra]))
        return []
    table = noise_table(extra, args.seeds)
    layouts.markdown([table.title, *table.columns], layouts.text_rows(table))
    layouts.print_rules(table.rules)
    return [table]


# ---- The command line


def make_parser() -> argparse.ArgumentParser:
    parser = flags.Parser(description=__doc__, allow_abbrev=False)
    flag = parser.add_argument
    any_dataset = "any --dataset of train.py, such as digits or an .npz"
    options = ", +".join(OPTIONS)
    ways = "; ".join(f"{name}: {way.words}" for name, way in ACCURACIES.items())
    flag("table", help=f"{', '.join(TABLES)}; or {any_dataset}")
    flag("--methods", nargs="+", help=f"default: all. A base learner may add +{options}")
    flag("--annotators", nargs="+", type=int, help="default: the table's counts")
    flag("--vary", action="append", metavar="NAME=a,b", help="a row for each value of a flag")
    flag("--seeds", type=flags.within(int, 1), default=3, help="how many (default 3)")
    flag("--out", type=Path, default=Path("results/tables"), help="where the run folders go")
    flag("--list", action="store_true", help="only print a command for each unfinished run")
    flag("--report", action="store_true", help="only print what has finished")
    flag("--rank", action="store_true", help="by agreement with held-out answers; needs no truth")
    flag("--accuracy", choices=list(ACCURACIES), default="last", help=f"{ways} (default last)")
    outputs.add_flags(parser)
    return parser


def check(args: argparse.Namespace, jobs: Sequence[Job]) -> None:
    """Refuse now what would fail after hours of training."""
    if args.rank and args.accuracy != "last":
        console.refuse("--rank compares the last epoch's classifiers; drop --accuracy")
    for job in jobs:
        if job.settings.noise:
            read_noise(job.settings.noise, job.annotators)  # which refuses a bad one
        epochs = job.settings.epochs
        if args.accuracy == "last10" and epochs and epochs < LAST_EPOCHS:
            problem = f"--accuracy last10 needs {LAST_EPOCHS} epochs, and --epochs is {epochs}"
            console.refuse(f"{problem}; raise it")
    if args.plot_noise:
        plots.noise_panels(jobs)  # which refuses runs that make no such plot

    draws_accuracy = args.plot_epochs or args.plot_noise or (args.plot and not args.rank)
    will_train = unfinished(jobs) and not (args.list or args.report)
    if will_train and (draws_accuracy or args.accuracy != "last"):
        _check_test_set(jobs[0].settings)


def _check_test_set(settings: Settings) -> None:
    if named.is_named(settings.dataset):  # which is slow to load, and comes with one
        return
    _, dataset = prepare.read(settings, console.keep_quiet)
    if len(dataset.test) == 0:
        problem = f"{settings.dataset} has no test set, so there is no test accuracy to show"
        console.refuse(f"{problem}; give --test-labels, or compare by --rank alone")


def main() -> None:
    args, extra = make_parser().parse_known_args()
    changed = changed_settings(extra)
    if _named_flags(extra) & _SET_BY_THE_TABLE:
        problem = "the table sets --dataset, --method, --base and --seed itself"
        console.refuse(f"{problem}; use --methods and --seeds")
    outputs.check(args)
    if args.rank and "holdout" not in changed:
        extra += ["--holdout", str(RANKING_HOLDOUT)]

    with console.command("stopped; repeat the command to continue", InputError):
        if args.table == "table3":
            jobs = []
            tables = run_table_3(args, extra)
        else:
            jobs = all_jobs(args, extra, changed.get("noise"))
            check(args, jobs)
            tables = run_tables(args, extra, jobs)
        if tables:
            outputs.write(args, tables, jobs)


if __name__ == "__main__":
    main()
