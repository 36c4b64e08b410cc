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
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import baselines
import flags
import prepare
import presets
import train
from data import Dataset

PAPER_BASES = ["dividemix", "promix", "anne"]  # in the order of its tables
BASES = PAPER_BASES + [name for name in presets.BASES if name not in PAPER_BASES]
METHODS = [method for method in flags.METHODS if method != "retina"] + BASES
# What may follow a base learner's name, and the flag that it sets.
OPTIONS = {
    "biased": "--selection",
    "self": "--selection",
    "published": "--anne-rule",
    "teacher": "--anne-rule",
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


# ---- One run


def method_flags(name: str) -> list[str]:
    """A method, or a base learner with options, as in dividemix+biased or anne+published."""
    method, *options = name.split("+")
    allowed = set(OPTIONS) if method in BASES else set()
    if method not in METHODS or not set(options) <= allowed:
        choices = f"{', '.join(METHODS)}, and for a base +{', +'.join(OPTIONS)}"
        flags.refuse(f"unknown method {name}; choose from {choices}")
    words = ["--base" if method in BASES else "--method", method]
    for option in options:
        words += [OPTIONS[option], option]
    return words


def changed_settings(words: list[str]) -> dict[str, Any]:
    """The settings of train.py that these flags move from their defaults."""
    given = vars(flags.parse(words))
    unset = vars(flags.parse([]))
    return {name: value for name, value in given.items() if value != unset[name]}


def data_folder(data: list[str]) -> str:
    """The data set's name and a hash of its flags, so that tables share equal runs."""
    settings = changed_settings(data)
    for name in ("device", "data_dir"):  # the same run, on another machine
        settings.pop(name, None)
    identity = sorted((name, str(value)) for name, value in settings.items())
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()
    dataset = data[1]  # the value of --dataset, which comes first
    return f"{Path(dataset).stem}-{digest[:8]}"


def command(
    data: list[str], method: str, count: int | None, seed: int, root: Path
) -> tuple[list[str], Path]:
    """One run's flags and folder."""
    words = [*data, *method_flags(method)]
    if count:
        words += ["--annotators", str(count)]
    folder = root / data_folder(data) / f"{method}-{count or 'all'}-seed{seed}"
    words += ["--seed", str(seed), "--out", str(folder), "--resume"]
    return words, folder


def accuracy(folder: Path) -> float | None:
    """A run's test accuracy. None if it is unfinished, or has no test set."""
    summary = folder / "summary.json"
    if not summary.exists():
        return None
    return json.loads(summary.read_text())["test_accuracy"]


# ---- Printing


def cell(values: list[float], seeds: int, paper: float | None) -> str:
    """For example: 72.1 ± 0.4 [2 of 3 seeds] (paper 73.00)."""
    text = f"{np.mean(values):.1f}" if values else "not run"
    if len(values) > 1:
        text += f" ± {np.std(values, ddof=1):.1f}"
    if 0 < len(values) < seeds:
        text += f" [{len(values)} of {seeds} seeds]"
    if paper:
        text += f" (paper {paper:.2f})"
    return text


def markdown(header: list[str], rows: list[list[str]]) -> None:
    rule = ["---" for _ in header]
    for row in [header, rule, *rows]:
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def flag_values(words: list[str]) -> list[str]:
    """Every second word: the values, where each flag takes one."""
    return words[1::2]


# ---- Table 3: the noise rates

NOISE_COLUMNS = ["a1", "a2", "a3", "a4", "a5", "m1~2", "m1~3", "m1~4", "m1~5"]


def number_by_turn(answers: Tensor) -> Tensor:
    """Call each item's first answer annotator 0's, and so on. `answers` is sorted by item."""
    item, _, label = answers.unbind(1)
    item = item.contiguous()
    first_row = torch.searchsorted(item, item)
    turn = torch.arange(len(item)) - first_row
    return torch.stack([item, turn, label], 1)  # (K, 3)


def vote_error(answers: Tensor, dataset: Dataset) -> float:
    """The per cent of the answered items on which the majority of `answers` is wrong."""
    truth = dataset.train.y
    vote = baselines.majority_vote(answers, len(truth), len(dataset.classes))
    is_wrong = vote != truth
    return 100 * float(is_wrong[vote >= 0].float().mean())


def noise_errors(block: Block, extra: list[str], seeds: int) -> Iterator[tuple[str, float]]:
    """(a name in NOISE_COLUMNS, its error) for every seed."""
    (count,) = block.annotators
    args = flags.parse([*block.flags.split(), *extra])
    for seed in range(seeds):
        torch.manual_seed(seed)
        if seed == 0 or args.dataset == "flickr_ldl":  # whose votes the seed draws
            choice = args.variant_seed if args.dataset == "dopanim" else seed
            loaded = prepare.load(args.dataset, args.data_dir, count, args.variant, choice)
        dataset = loaded
        if args.noise:
            dataset = prepare.synthesise(loaded, prepare.noise_rates(args.noise, count), seed)

        answers = dataset.answers
        if args.dataset == "dopanim":  # its annotators differ from image to image
            answers = number_by_turn(answers)
        _, annotator, _ = answers.unbind(1)
        for last in range(count):
            yield f"a{last + 1}", vote_error(answers[annotator == last], dataset)
            if last > 0:
                yield f"m1~{last + 1}", vote_error(answers[annotator <= last], dataset)


def noise_rows(block: Block, errors: dict[str, list[float]]) -> list[list[str]]:
    """Our row, and the paper's under it."""
    paper = PAPER[block.flags]["noise"]
    ours = [" ".join(flag_values(block.flags.split()))]
    theirs = ["... in the paper"]
    for column in NOISE_COLUMNS:
        if column in errors:
            ours.append(f"{np.mean(errors[column]):.2f}")
        else:
            ours.append("not run" if column in paper else "")
        theirs.append(f"{paper[column]:.2f}" if column in paper else "")
    return [ours, theirs]


def noise_table(extra: list[str], seeds: int) -> None:
    """Table 3: the error of each annotator, then of the vote of the first two, three and so on."""
    rows = []
    for block in TABLES["table3"]:
        errors: dict[str, list[float]] = {}
        try:
            for column, percent in noise_errors(block, extra, seeds):
                errors.setdefault(column, []).append(percent)
        except ValueError as error:
            print(f"skipped: {error}", file=sys.stderr)
        rows += noise_rows(block, errors)
    markdown(["Error (%)", *NOISE_COLUMNS], rows)


# ---- The other tables: accuracy

Counts = Sequence[int | None]  # of annotators, one for each column; None is all of them
Row = tuple[str, list[list[float]]]  # a method, and for each column its seeds' accuracies


def run_cell(
    args: argparse.Namespace, data: list[str], method: str, count: int | None
) -> list[float]:
    """Run or list a cell's unfinished seeds. Returns the accuracies of the finished ones."""
    values = []
    for seed in range(args.seeds):
        words, folder = command(data, method, count, seed, args.out)
        if not (folder / "summary.json").exists():
            if args.list:
                print(shlex.join([sys.executable, train.__file__, *words]))
            elif not args.report:
                with contextlib.redirect_stdout(sys.stderr):  # stdout is for the table alone
                    train.main(words)
        value = accuracy(folder)
        if value is not None:
            values.append(value)
    return values


def print_block(
    data: list[str], counts: Counts, rows: list[Row], seeds: int, paper: dict[str, Any]
) -> None:
    lines = []
    for method, columns in rows:
        published = paper.get(method, {})
        line = [method]
        for count, values in zip(counts, columns, strict=True):
            line.append(cell(values, seeds, published.get(str(count))))
        lines.append(line)
    titles = [f"{count} annotators" if count else "Accuracy" for count in counts]
    print(f"Test accuracy (%), `{shlex.join(data)}`\n")
    markdown(["Method", *titles], lines)


def plot_block(plot: Axes, data: list[str], counts: Counts, rows: list[Row]) -> None:
    ticks = [str(count or "all") for count in counts]
    for method, columns in rows:
        means = [float(np.mean(values)) if values else np.nan for values in columns]
        plot.plot(ticks, means, "o-", label=method)
    title = " ".join(Path(value).stem for value in flag_values(data))
    plot.set(xlabel="annotators", ylabel="test accuracy (%)", title=title)
    plot.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))


def choose_blocks(table: str, noise: str | None) -> list[Block]:
    if table not in TABLES:
        return [Block(shlex.join(["--dataset", table]), [])]
    if table == "cifar100" and noise is not None:  # one block of the grid
        return [Block(f"--dataset cifar100 --noise {noise}", TABLES[table][0].annotators)]
    return TABLES[table]


def accuracy_table(args: argparse.Namespace, extra: list[str], changed: dict[str, Any]) -> None:
    """Run, print and plot each block of the table in turn."""
    usual_methods = ["dividemix+biased", "dividemix"] if args.table == "table10" else METHODS
    blocks = choose_blocks(args.table, changed.get("noise"))
    has_other_labels = any(name in changed for name in ("labels", "variant"))
    if args.table != "cifar100" and "noise" in changed:  # there, it only chooses a block
        has_other_labels = True
    figure = Figure((6.5 * len(blocks), 4), layout="constrained")
    (plots,) = figure.subplots(1, len(blocks), squeeze=False)

    for block, plot in zip(blocks, plots, strict=True):
        data = [*shlex.split(block.flags), *extra]
        counts: Counts = args.annotators or block.annotators or [None]
        rows = []
        for method in args.methods or usual_methods:
            columns = [run_cell(args, data, method, count) for count in counts]
            rows.append((method, columns))
        if not args.list:
            paper = {} if has_other_labels else PAPER.get(block.flags, {})
            print_block(data, counts, rows, args.seeds, paper)
        plot_block(plot, data, counts, rows)
    if args.plot:
        figure.savefig(args.plot, dpi=110)


# ---- The command line


def make_parser() -> argparse.ArgumentParser:
    parser = flags.Parser(description=__doc__, allow_abbrev=False)
    flag = parser.add_argument
    any_dataset = "any --dataset of train.py, such as digits or an .npz"
    options = ", +".join(OPTIONS)
    flag("table", help=f"{', '.join(TABLES)}; or {any_dataset}")
    flag("--methods", nargs="+", help=f"default: all. A base learner may add +{options}")
    flag("--annotators", nargs="+", type=int, help="default: the table's counts")
    flag("--seeds", type=flags.within(int, 1), default=3, help="how many (default 3)")
    flag("--out", type=Path, default=Path("results/tables"), help="where the run folders go")
    flag("--list", action="store_true", help="only print a command for each unfinished run")
    flag("--report", action="store_true", help="only print what has finished")
    flag("--plot", type=Path, help="draw accuracy against annotators in this PNG file")
    return parser


def main() -> None:
    args, extra = make_parser().parse_known_args()
    changed = changed_settings(extra)
    named = {word.split("=")[0] for word in extra}
    if named & {"--dataset", "--method", "--base", "--seed"}:
        problem = "the table sets --dataset, --method, --base and --seed itself"
        flags.refuse(f"{problem}; use --methods and --seeds")

    if args.table != "table3":
        accuracy_table(args, extra, changed)
    elif args.list:
        print(shlex.join([sys.executable, __file__, "table3", f"--seeds={args.seeds}", *extra]))
    else:
        noise_table(extra, args.seeds)


if __name__ == "__main__":
    main()
