"""A scale model of the paper's hardest CIFAR-100 setting, for a CPU. Its figures are not theirs.

It has every tenth class, and a slim PreAct-ResNet that still memorises wrong labels, as the paper's
network does. Finished runs are skipped. Flags that are not listed here go on to train.py.
"""

import contextlib
import sys
from collections.abc import Sequence
from itertools import chain, product
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import nn

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from benchmarks import drawing, jobs, layouts, measures, origins
from retina import console, flags, train
from retina.paper import data, models, selection
from retina.paper import train as paper
from retina.runs import figures
from retina.runs.config import read_summary

WIDTH = 128  # of the features
_RECIPE = (
    "--dataset cifar100 --noise idn70 --annotators 2 "  # as in Table 10's first column
    "--backbone slim --image-size 16 --batch-size 64 --epochs 60 --warmup 8"
)

# Each row's own flags. On a named data set, a base learner runs as published.
METHODS = {
    "majority": "--method majority",
    "dividemix": "--base dividemix",
    "dividemix+self": "--base dividemix --selection self",
    "promix": "--base promix",
    "anne": "--base anne",
    "anne+teacher": "--base anne --anne-rule teacher",
    "crossfit": "--method crossfit",
    "truth": "--method truth",
}
# What helps a method, or holds it back? Each of these changes one thing.
_PROBES = {
    "majority-mix": "--method majority-mix",
    "anne+self": "--base anne --selection self",
    "dividemix+by-class": "--base dividemix-by-class",
    "dividemix+no-guesses": "--base dividemix --lambda-u 0",
    "dividemix+longer": "--base dividemix --epochs 120",
}
ROWS = METHODS | _PROBES


# ---- The model


def slim() -> nn.Module:
    """`preact18-signed`, cut down to its stem and two narrow blocks."""
    return nn.Sequential(
        models.conv3x3(3, 32, stride=2),
        nn.BatchNorm2d(32),
        nn.ReLU(inplace=True),
        models.PreActBlock(32, 64, stride=2, activate_identity=True),
        models.PreActBlock(64, WIDTH, stride=2, activate_identity=True),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )


def _split_by_class(settings: paper.Settings, pairing: paper.Pairing) -> selection.Split:
    """Ours, to find what DivideMix loses by one mixture for all: a mixture for each class."""
    probs = pairing.teacher.scores().probs
    labels = pairing.labels
    weight = torch.zeros(len(labels), device=labels.device)
    for label in labels[labels >= 0].unique():
        only_this_class = labels.where(labels == label, data.NO_LABEL)
        weight += selection.gmm_split(probs, only_this_class).weight
    return selection.Split(weight > 0.5, labels, weight)


def _register() -> None:
    models.BACKBONES["slim"] = models.Backbone(slim, WIDTH)
    paper.SCHEDULES["slim"] = paper.TABLE_4
    paper.BASES["dividemix-by-class"] = paper.BASES["dividemix"]._replace(split=_split_by_class)


def _write_classes(data_dir: Path, target: Path, step: int) -> None:
    """Every `step`-th class of CIFAR-100 as class folders, which appear whole or not at all."""
    cifar = data.load_cifar("cifar100", data_dir)
    unfinished = target.with_suffix(".partial")
    for part, items in [("train", cifar.train), ("test", cifar.test)]:
        for label in range(0, len(cifar.classes), step):
            folder = unfinished / part / cifar.classes[label]
            folder.mkdir(parents=True, exist_ok=True)
            for number, image in enumerate(items.x[items.y == label]):
                Image.fromarray(image.permute(1, 2, 0).numpy()).save(folder / f"{number:03}.png")
    unfinished.rename(target)


# ---- The table and the plot

HEADER = [
    "Method",
    "Test accuracy",
    "At its peak",
    "Lowest recall",
    "Clean set: precision / recall",
]
_PLOT_SIZE = (10, 4.6)  # inches
_BELOW_THE_PLOT = (0.5, -0.15)  # where a legend hides no line
# A panel for each question, with what its lines are called, their colours and their styles.
_PANELS = {
    "Who should select? (DivideMix)": {
        "dividemix": ("the other network", "tab:blue", "-"),
        "dividemix+self": ("each network itself", "tab:orange", "-"),
    },
    "By which rule? (ANNE)": {
        "anne+teacher": ("--anne-rule teacher (ours)", "tab:green", "-"),
        "anne": ("as published", "tab:purple", "-"),
    },
}
_IN_EVERY_PANEL = {"majority": ("majority vote", "black", ":")}

Runs = dict[str, list[Path]]  # each row's folders, one for each seed


def _table_row(name: str, folders: list[Path]) -> list[str]:
    """The peak only shows how far memorising has set a method back. It chooses nothing."""
    accuracies = measures.curves(folders)
    last = f"{accuracies[:, -1].mean():.1f}"
    if len(folders) > 1:
        last += f" ± {accuracies[:, -1].std(ddof=1):.1f}"
    peak = accuracies.max(1).mean()
    lowest = np.mean([min(read_summary(folder)["recall"].values()) for folder in folders])

    last_epochs = [measures.by_epoch(folder)[-1] for folder in folders]
    splits = [epoch for epoch in last_epochs if "precision" in epoch]
    clean_set = ""
    if splits:
        precision = np.mean([split["precision"] for split in splits])
        recall = np.mean([split["recall"] for split in splits])
        clean_set = f"{precision:.0f} / {recall:.0f}"
    return [name, last, f"{peak:.1f}", f"{lowest:.0f}", clean_set]


def draw(path: Path, runs: Runs) -> None:
    """Test accuracy by epoch: the seeds' mean, in a band from the lowest to the highest."""
    figure = Figure(figsize=_PLOT_SIZE, dpi=figures.DOTS_PER_INCH, layout="constrained")
    figure.suptitle("A scale model on some of CIFAR-100's classes, not the paper's figure")
    plots = figure.subplots(1, len(_PANELS), sharey=True)
    for plot, (title, lines) in zip(plots, _PANELS.items(), strict=True):
        for name, (words, colour, style) in (lines | _IN_EVERY_PANEL).items():
            accuracies = measures.curves(runs[name])
            label = f"{words}: {accuracies[:, -1].mean():.1f}"
            drawing.band(plot, accuracies, linestyle=style, color=colour, label=label)
        plot.set(title=title, xlabel="epoch")
        plot.legend(frameon=False, loc="upper center", bbox_to_anchor=_BELOW_THE_PLOT)
    plots[0].set_ylabel("test accuracy (%)")
    drawing.save(figure, path)


def main(argv: Sequence[str] | None = None) -> None:
    parser = flags.Parser(description=__doc__, allow_abbrev=False)
    flag = parser.add_argument
    flag("--methods", nargs="+", choices=list(ROWS), default=list(METHODS))
    flag("--seeds", type=flags.within(int, 1), default=3, help="how many (default 3)")
    flag("--every", type=flags.within(int, 1, 50), default=10, help="keep one class in so many")
    flag("--data-dir", type=Path, default=Path("datasets"), help="where CIFAR-100 is, or is to go")
    flag("--out", type=Path, default=Path("results/scale-model"), help="where the runs go")
    flag("--plot", type=Path, help="draw accuracy by epoch in this PDF, PNG or SVG file")
    args, extra = parser.parse_known_args(argv)
    if args.plot:
        layouts.check_place(args.plot)
        drawing.check_suffix(args.plot)
    drawn = [name for lines in [*_PANELS.values(), _IN_EVERY_PANEL] for name in lines]
    if args.plot and not set(drawn) <= set(args.methods):
        console.refuse(f"--plot needs these among --methods: {' '.join(drawn)}")
    _register()
    if "seed" in flags.typed(extra):
        console.refuse("this script sets --seed itself; use --seeds")
    shared = [*_RECIPE.split(), *extra]
    root = args.out / f"every-{args.every}"
    runs: Runs = {name: [] for name in args.methods}

    with console.command("stopped; repeat the command to continue", data.InputError):
        if not (root / "cifar100").exists():
            _write_classes(args.data_dir, root / "cifar100", args.every)
        for seed, name in product(range(args.seeds), runs):
            folder = root / jobs.data_folder(shared) / f"{name}-seed{seed}"
            runs[name].append(folder)
            this_run = [f"--seed={seed}", f"--data-dir={root}", f"--out={folder}", "--resume"]
            if not read_summary(folder):
                with contextlib.redirect_stdout(sys.stderr):  # stdout is for the table alone
                    train.main([*shared, *ROWS[name].split(), *this_run])

        layouts.markdown(HEADER, [_table_row(name, folders) for name, folders in runs.items()])
        layouts.print_rules({name: origins.rules(folders) for name, folders in runs.items()})
        print(origins.describe(list(chain(*runs.values()))))
        if args.plot:
            draw(args.plot, runs)


if __name__ == "__main__":
    main()
