"""Run a table of methods, annotator counts and seeds, and print it as Markdown. Finished runs are skipped.

Flags that are not listed here go on to train.py, for every run: --labels, --data-dir, --epochs, --limit and so on.
"""

import contextlib
import hashlib
import json
import shlex
import sys
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import baselines
import flags
import prepare
import train

BASES = ["dividemix", "promix", "anne"]
METHODS = [method for method in flags.METHODS if method != "retina"] + BASES
OPTIONS = {name: "--selection" for name in ("biased", "self")} | {
    name: "--anne-rule" for name in ("published", "teacher")
}
CIFAR = {rate: f"--dataset cifar100 --noise idn{rate}" for rate in (30, 50, 70)}
# Each table's blocks: (train.py's flags, annotator counts).
TABLES = {
    "table3": [
        *((command, [5]) for command in CIFAR.values()),
        ("--dataset dopanim", [4]),
        ("--dataset flickr_ldl", [5]),
        ("--dataset chaoyang", [3]),
    ],
    "cifar100": [(command, [2, 3, 4, 5]) for command in CIFAR.values()],
    "table7": [("--dataset dopanim", [2, 3, 4])],
    "table8": [("--dataset flickr_ldl", [2, 3, 4, 5])],
    "table9": [("--dataset chaoyang", [2, 3])],
    "table10": [(CIFAR[70], [2, 3, 4, 5]), ("--dataset dopanim", [2, 3, 4])],
}
PAPER = json.loads(Path(__file__).with_name("paper.json").read_text())  # flags -> method -> annotators -> figure


def method_flags(name: str) -> list[str]:
    """A method, or a base learner with options, as in dividemix+biased or anne+published."""
    method, *options = name.split("+")
    if method not in METHODS or not set(options) <= set(OPTIONS) or (options and method not in BASES):
        flags.refuse(f"unknown method {name}; choose from {', '.join(METHODS)}, and for a base +{', +'.join(OPTIONS)}")
    return ["--base" if method in BASES else "--method", method, *(w for o in options for w in (OPTIONS[o], o))]


def command(data: list[str], method: str, count: int | None, seed: int, root: Path) -> tuple[list[str], Path]:
    """One run's flags and folder. The folder's name has a hash of the data's flags, so tables share equal runs."""
    words = [*data, *method_flags(method), *(["--annotators", str(count)] if count else []), "--seed", str(seed)]
    settings, unset = vars(flags.parse(data)), vars(flags.parse([]))
    identity = sorted((k, str(v)) for k, v in settings.items() if v != unset[k] and k not in ("device", "data_dir"))
    block = f"{Path(data[1]).stem}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:8]}"
    folder = root / block / f"{method}-{count or 'all'}-seed{seed}"
    return [*words, "--out", str(folder), "--resume"], folder


def accuracy(folder: Path) -> float | None:
    return json.loads(path.read_text())["test_accuracy"] if (path := folder / "summary.json").exists() else None


def cell(values: list[float], seeds: int, paper: float | None) -> str:
    text = f"{np.mean(values):.1f}" if values else "not run"
    text += f" ± {np.std(values, ddof=1):.1f}" if len(values) > 1 else ""
    return (
        text
        + f" [{len(values)} of {seeds} seeds]" * (0 < len(values) < seeds)
        + (f" (paper {paper:.2f})" if paper else "")
    )


def markdown(header: list[str], rows: list[list[str]]) -> None:
    print("\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows]), end="\n\n", flush=True)


def noise_table(extra: list[str], seeds: int) -> None:
    """Table 3: the error of each annotator, then of the vote of the first two, three and so on."""
    rows = []
    for block, (count,) in TABLES["table3"]:
        errors: dict[str, list[float]] = {}
        try:
            for seed in range(seeds):
                args = flags.parse([*block.split(), *extra])
                torch.manual_seed(seed)
                if seed == 0 or not args.noise:
                    loaded = prepare.load(args.dataset, args.data_dir, count, args.variant, seed)
                dataset = (
                    prepare.synthesise(loaded, prepare.noise_rates(args.noise, count), seed) if args.noise else loaded
                )
                answers, y = dataset.answers.clone(), dataset.train.y
                if args.dataset == "dopanim":  # its annotators differ by image, so a1 is each image's first answer
                    answers[:, 1] = torch.arange(len(answers)) - torch.searchsorted(*[answers[:, 0].contiguous()] * 2)
                for m in range(count):
                    groups = {f"a{m + 1}": answers[:, 1] == m} | ({f"m1~{m + 1}": answers[:, 1] <= m} if m else {})
                    for name, mask in groups.items():
                        vote = baselines.majority_vote(answers[mask], len(y), len(dataset.classes))
                        errors.setdefault(name, []).append(100 * float((vote != y)[vote >= 0].float().mean()))
        except ValueError as error:
            print(f"skipped: {error}", file=sys.stderr)
        header = [f"a{m}" for m in range(1, 6)] + [f"m1~{m}" for m in range(2, 6)]
        name, paper = " ".join(block.split()[1::2]), PAPER[block]["noise"]
        rows.append(
            [name, *(f"{np.mean(errors[k]):.2f}" if k in errors else "not run" if k in paper else "" for k in header)]
        )
        rows.append(["... in the paper", *(f"{paper[k]:.2f}" if k in paper else "" for k in header)])
    markdown(["Error (%)", *header], rows)


def main() -> None:
    parser = flags.Parser(description=__doc__, allow_abbrev=False)
    parser.add_argument("table", help=f"{', '.join(TABLES)}; or any --dataset of train.py, such as digits or an .npz")
    parser.add_argument("--methods", nargs="+", help=f"default: all. A base learner may add +{', +'.join(OPTIONS)}")
    parser.add_argument("--annotators", nargs="+", type=int, help="default: the table's counts")
    parser.add_argument("--seeds", type=flags.within(int, 1), default=3, help="how many (default 3)")
    parser.add_argument("--out", type=Path, default=Path("results/tables"), help="where the run folders go")
    parser.add_argument("--list", action="store_true", help="only print a command for each unfinished run")
    parser.add_argument("--report", action="store_true", help="only print what has finished")
    parser.add_argument("--plot", type=Path, help="draw accuracy against annotators in this PNG file")
    args, extra = parser.parse_known_args()
    given, unset = vars(flags.parse(extra)), vars(flags.parse([]))
    changed = {name: value for name, value in given.items() if value != unset[name]}
    if {"--dataset", "--method", "--base", "--seed"} & {word.split("=")[0] for word in extra}:
        flags.refuse("the table sets --dataset, --method, --base and --seed itself; use --methods and --seeds")
    if args.table == "table3":
        return (
            print(shlex.join([sys.executable, __file__, "table3", *extra]))
            if args.list
            else noise_table(extra, args.seeds)
        )

    methods = args.methods or (["dividemix+biased", "dividemix"] if args.table == "table10" else METHODS)
    blocks = TABLES.get(args.table, [(shlex.join(["--dataset", args.table]), [])])
    if args.table == "cifar100" and "noise" in changed:  # one block of the grid
        blocks = [(f"--dataset cifar100 --noise {changed['noise']}", blocks[0][1])]
    figure = Figure((6.5 * len(blocks), 4), layout="constrained")
    for (block, usual), plot in zip(blocks, figure.subplots(1, len(blocks), squeeze=False)[0], strict=True):
        data, counts, rows = [*shlex.split(block), *extra], args.annotators or usual or [None], []
        for method in methods:
            values: list[list[float]] = []
            for count in counts:
                runs = [command(data, method, count, seed, args.out) for seed in range(args.seeds)]
                for words, folder in runs:
                    if args.list and not (folder / "summary.json").exists():
                        print(shlex.join([sys.executable, train.__file__, *words]))
                    elif not (args.report or (folder / "summary.json").exists()):
                        with contextlib.redirect_stdout(sys.stderr):
                            train.main(words)
                values.append([value for _, folder in runs if (value := accuracy(folder)) is not None])
            paper = {} if {"noise", "labels", "variant"} & set(changed) else PAPER.get(block, {}).get(method, {})
            rows.append(
                [method, *(cell(v, args.seeds, paper.get(str(n))) for v, n in zip(values, counts, strict=True))]
            )
            plot.plot(
                [str(n or "all") for n in counts], [np.mean(v) if v else np.nan for v in values], "o-", label=method
            )
        if not args.list:
            print(f"Test accuracy (%), `{shlex.join(data)}`\n")
            markdown(["Method", *(f"{n} annotators" if n else "Accuracy" for n in counts)], rows)
        plot.set(xlabel="annotators", ylabel="test accuracy (%)", title=" ".join(Path(w).stem for w in data[1::2]))
        plot.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    if args.plot:
        figure.savefig(args.plot, dpi=110)


if __name__ == "__main__":
    main()
