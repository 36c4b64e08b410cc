"""Run a table of methods, annotator counts and seeds, and print it as Markdown. Finished runs are
skipped.

Flags that are not listed here go on to train.py, for every run: --labels, --data-dir, --epochs,
--limit and so on.
"""

import argparse
import contextlib
import hashlib
import json
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from benchmarks import layouts, origins
from benchmarks.layouts import Cell, Table
from retina import console, flags, train
from retina.crowd.aggregation import majority_vote
from retina.datasets import named
from retina.items import Dataset
from retina.methods.table import method_of, methods
from retina.methods.teaching import PAPER_BASES
from retina.paper import selection
from retina.paper import train as paper_train
from retina.paper.data import InputError, read_noise, synthesise
from retina.runs.config import read_summary
from retina.runs.origin import commit
from retina.runs.rules import TIES_IN_WORDS
from retina.settings import FIELDS, Settings

BASES = [*PAPER_BASES, *(name for name in paper_train.BASES if name not in PAPER_BASES)]
_OTHERS = {name: method for name, method in methods().items() if not method.teaches}
_NEED_TRUTH = [name for name, method in _OTHERS.items() if method.needs_truth]
# What may follow a base learner's name, and the flags that it gives.
OPTIONS = {name: f"--selection {name}" for name in selection.SAMPLERS} | {
    "published": "--published",
    "ours": "--no-published",
    "published-rule": "--anne-rule published",
    "teacher": "--anne-rule teacher",
}


class Block(NamedTuple):
    """The part of a table that is about one data set."""

    flags: str  # for train.py
    annotators: list[int]  # a column for each count; if empty, one column with all of them


CIFAR = {rate: f"--dataset cifar100 --noise idn{rate}" for rate in (30, 50, 70)}
TABLES = {
    "table3": [
        Block(CIFAR[30], [5]),
        Block(CIFAR[50], [5]),
        Block(CIFAR[70], [5]),
        Block("--dataset dopanim", [4]),
        Block("--dataset flickr_ldl", [5]),
        Block("--dataset chaoyang", [3]),
    ],
    "cifar100": [Block(data, [2, 3, 4, 5]) for data in CIFAR.values()],
    "table7": [Block("--dataset dopanim", [2, 3, 4])],
    "table8": [Block("--dataset flickr_ldl", [2, 3, 4, 5])],
    "table9": [Block("--dataset chaoyang", [2, 3])],
    "table10": [Block(CIFAR[70], [2, 3, 4, 5]), Block("--dataset dopanim", [2, 3, 4])],
}
# The published figures: PAPER[a block's flags][method][annotator count].
PAPER = json.loads(Path(__file__).with_name("paper.json").read_text())
_IN_THE_PAPER = {name for block in PAPER.values() for name in block}
# The paper's rows come first, and of those RETINA's.
METHODS = sorted([*BASES, *_OTHERS], key=lambda name: name not in _IN_THE_PAPER)


# ---- One run


def _without(name: str, *options: str) -> str:
    return "+".join(part for part in name.split("+") if part not in options)


def method_flags(name: str) -> list[str]:
    """A method, or a base learner with options, as in dividemix+biased or anne+ours."""
    method, *options = name.split("+")
    allowed = set(OPTIONS) if method in BASES else set()
    if method not in METHODS or not set(options) <= allowed:
        choices = f"{', '.join(METHODS)}, and for a base +{', +'.join(OPTIONS)}"
        console.refuse(f"unknown method {name}; choose from {choices}")
    words = ["--base" if method in BASES else "--method", method]
    for option in options:
        words += OPTIONS[option].split()
    return words


_SET_BY_THE_TABLE = {"--dataset", "--method", "--base", "--seed"}


def _named_flags(words: list[str]) -> set[str]:
    """A switch goes by its plain name, whether it is turned on or off."""
    names = {word.split("=")[0] for word in words if word.startswith("--")}
    return {name.replace("--no-", "--") for name in names}


def changed_settings(words: list[str]) -> dict[str, Any]:
    """The settings of train.py that these flags move from their defaults."""
    given = vars(flags.parse(words))
    unset = vars(Settings()) | {"method": given["method"]}  # which is a row's, and not the data's
    return {name: value for name, value in given.items() if value != unset[name]}


def data_folder(data: list[str]) -> str:
    """The data set's name and a hash of its flags, so that tables share equal runs."""
    settings = changed_settings(data)
    for name in ("device", "data_dir", "tensorboard"):  # the same run, elsewhere or watched
        settings.pop(name, None)
    identity = sorted((name, str(value)) for name, value in settings.items())
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()
    dataset = data[1]  # the value of --dataset, which comes first
    return f"{Path(dataset).stem}-{digest[:8]}"


def _rules_flag(settings: Settings) -> list[str]:
    """Whose rules a run follows. A baseline has no choice, and on users' data ours need no flag.

    On a named data set the default is spelled out, as a folder without it may hold our rules.
    """
    if not method_of(settings).teaches:
        return []
    if named.is_named(settings.dataset):
        return ["--no-published" if settings.published is False else "--published"]
    return ["--published"] if settings.published else []


def command(
    data: list[str], method: str, count: int | None, seed: int, root: Path
) -> tuple[list[str], Path]:
    """One run's flags and folder. These are the same however its rules were asked for."""
    rules = _rules_flag(flags.parse([*data, *method_flags(method)]))
    data = [word for word in data if word not in ("--published", "--no-published")] + rules
    method = _without(method, "published", "ours")
    words = [*data, *method_flags(method)]
    if count:
        words += ["--annotators", str(count)]
    folder = root / data_folder(data) / f"{method}-{count or 'all'}-seed{seed}"
    words += ["--seed", str(seed), "--out", str(folder), "--resume"]
    return words, folder


def accuracy(folder: Path) -> float | None:
    """A run's test accuracy. None if it is unfinished, or has no test set."""
    return read_summary(folder).get("test_accuracy")


def agreement(folder: Path) -> float | None:
    """How many of the answers about held-out items a run's classifier matches, in per cent."""
    return read_summary(folder).get("holdout", {}).get("model_agreement")


def flag_values(words: list[str]) -> list[str]:
    """Every second word: the values, where each flag takes one."""
    return words[1::2]


# ---- Table 3: the noise rates

NOISE_COLUMNS = ["a1", "a2", "a3", "a4", "a5", "m1~2", "m1~3", "m1~4", "m1~5"]
# The supplement names no rule for ties. This row comes out under another than the rest.
_TABLE_3_TIES = {"chaoyang": "lowest"}


def number_by_turn(answers: Tensor) -> Tensor:
    """Call each item's first answer annotator 0's, and so on. `answers` is sorted by item."""
    item, _, label = answers.unbind(1)
    item = item.contiguous()
    first_row = torch.searchsorted(item, item)
    turn = torch.arange(len(item)) - first_row
    return torch.stack([item, turn, label], 1)  # (K, 3)


def vote_error(answers: Tensor, dataset: Dataset, ties: str = "random") -> float:
    """The per cent of the answered items on which the majority of `answers` is wrong."""
    truth = dataset.train.y
    vote = majority_vote(answers, len(truth), len(dataset.classes), ties)
    is_wrong = vote != truth
    return 100 * float(is_wrong[vote >= 0].float().mean())


def _table_3_ties(block: Block, extra: list[str]) -> str:
    args = flags.parse([*block.flags.split(), *extra])
    return args.ties or _TABLE_3_TIES.get(args.dataset, named.with_dataset(args).ties)


def noise_errors(block: Block, extra: list[str], seeds: int) -> Iterator[tuple[str, float]]:
    """(a name in NOISE_COLUMNS, its error) for every seed."""
    (count,) = block.annotators
    args = flags.parse([*block.flags.split(), *extra])
    ties = _table_3_ties(block, extra)
    for seed in range(seeds):
        torch.manual_seed(seed)
        if seed == 0 or args.dataset == "flickr_ldl":  # whose votes the seed draws
            loaded = named.load(replace(args, annotators=count, seed=seed))
        dataset = loaded
        if args.noise:
            dataset = synthesise(loaded, read_noise(args.noise, count), seed)

        answers = dataset.answers
        if args.dataset == "dopanim":  # its annotators differ from image to image
            answers = number_by_turn(answers)
        _, annotator, _ = answers.unbind(1)
        for last in range(count):
            yield f"a{last + 1}", vote_error(answers[annotator == last], dataset)
            if last > 0:
                yield f"m1~{last + 1}", vote_error(answers[annotator <= last], dataset, ties)


def noise_table(extra: list[str], seeds: int) -> Table:
    """Table 3: the error of each annotator, then of the vote of the first two, three and so on."""
    rows = {}
    rules = {}
    for block in TABLES["table3"]:
        errors: dict[str, list[float]] = {}
        try:
            for column, percent in noise_errors(block, extra, seeds):
                errors.setdefault(column, []).append(percent)
        except InputError as error:
            print(f"skipped: {error}", file=sys.stderr)
        paper = PAPER[block.flags]["noise"]
        name = " ".join(flag_values(block.flags.split()))
        rows[name] = [Cell(errors.get(column, []), paper.get(column)) for column in NOISE_COLUMNS]
        if errors:
            rules[name] = TIES_IN_WORDS[_table_3_ties(block, extra)]
    origin = f"Commit {commit() or 'unknown'}."
    lines = noise_lines(rows)
    return Table("Error (%)", "table3", NOISE_COLUMNS, rows, seeds, origin, lines, rules)


def noise_lines(rows: dict[str, list[Cell]]) -> list[list[str]]:
    """Our rows, each with the paper's under it."""
    lines = []
    for name, cells in rows.items():
        ours = [name]
        theirs = ["... in the paper"]
        for values, paper in cells:
            missing = "" if paper is None else "not run"
            ours.append(f"{np.mean(values):.2f}" if values else missing)
            theirs.append("" if paper is None else f"{paper:.2f}")
        lines += [ours, theirs]
    return lines


# ---- The other tables: accuracy

Counts = Sequence[int | None]  # of annotators, one for each column; None is all of them
Grid = dict[str, list[list[Path]]]  # for each method and column, the finished seeds' folders
RANKING_HOLDOUT = 0.2
CLOSE_ENOUGH = 1.0  # points of test accuracy


class Job(NamedTuple):
    """One seed of one cell."""

    block: Block
    method: str
    row: str  # the method, and any values of --vary
    annotators: int | None
    words: list[str]  # for train.py
    folder: Path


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


def unfinished(jobs: Sequence[Job]) -> list[Job]:
    """Two rows may share a run, which is then listed once."""
    by_folder = {job.folder: job for job in jobs}
    return [job for folder, job in by_folder.items() if not read_summary(folder)]


def say_how_many(jobs: Sequence[Job]) -> None:
    left = unfinished(jobs)
    total = len({job.folder for job in jobs})
    of_the_paper = sum(_without(job.method, "published") in _IN_THE_PAPER for job in left)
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
        by_count = paper.get(_without(method, "published"), {})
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
    return [name for name in METHODS if not (args.rank and name in _NEED_TRUTH)]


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
