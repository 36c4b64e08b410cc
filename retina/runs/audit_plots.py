"""The plots of our audit: confusion matrices of C classes, and the reliability diagram."""

import torch
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from torch import Tensor

from retina.audit.spot_check import Sample
from retina.audit.verdict import winners
from retina.items import Dataset
from retina.methods import crossfit
from retina.runs.picture_names import NAME_WIDTH, legible

MOST_CLASSES_SHOWN = 12
_DARK = 0.6  # the share of a row from which its cell needs white digits

ITEMS_PER_BIN = 20
MOST_BINS = 10


def plot_confusion(plot: Axes, counts: Tensor, classes: list[str], rows: str, columns: str) -> None:
    """`counts` (C, C) as numbers, shaded by their share of the row. The last two name the axes."""
    mistakes = counts.clone().fill_diagonal_(0)
    involved = torch.maximum(mistakes.amax(0), mistakes.amax(1))  # (C,)
    shown, _ = involved.argsort(descending=True, stable=True)[:MOST_CLASSES_SHOWN].sort()
    shares = counts / counts.sum(1, keepdim=True).clamp_min(1)
    shares = shares[shown][:, shown]
    whole = counts[shown][:, shown].round().long()

    plot.imshow(shares.numpy(), cmap="Blues", aspect="auto", vmin=0, vmax=1)
    for row, column in whole.nonzero().tolist():
        colour = "white" if shares[row, column] > _DARK else "black"
        text = str(int(whole[row, column]))
        plot.text(column, row, text, ha="center", va="center", fontsize=7, color=colour)
    every_name = legible(classes, NAME_WIDTH)
    names = [every_name[number] for number in shown.tolist()]
    plot.set_xticks(range(len(names)), names, rotation=90, fontsize=8, parse_math=False)
    plot.set_yticks(range(len(names)), names, fontsize=8, parse_math=False)
    if len(shown) < len(classes):
        columns += f"\n(the {len(shown)} most confused of {len(classes):,} classes)"
    plot.set(xlabel=columns, ylabel=rows)


def plot_out_of_fold(plot: Axes, dataset: Dataset, predicted: Tensor) -> None:
    """Items by their majority vote and their out-of-fold class, `predicted` (N,). Ties stay out."""
    classes = len(dataset.classes)
    votes = crossfit.count_votes(dataset.answers, len(predicted), classes)
    winner, has_one_winner = winners(votes)
    pairs = (winner * classes + predicted)[has_one_winner]
    counts = pairs.bincount(minlength=classes**2).view(classes, classes).float()
    plot_confusion(
        plot, counts, dataset.classes, "majority vote", "out-of-fold prediction after the warm-up"
    )
    plot.set_title("Our audit: confused classes")


def plot_reliability(plot: Axes, sample: Sample) -> None:
    """How often a spot check found the corrected labels right, against their confidence."""
    plot.plot([0, 1], [0, 1], ":", color="black", label="perfect calibration")
    for confidence, colour, name in [
        (sample.confidence_before, "darkgrey", "before the spot check"),
        (sample.confidence, "tab:green", "recalibrated on these items"),
    ]:
        mean, right, count = _binned(confidence, sample.is_right)
        plot.plot(mean, right, "o-", color=colour, label=name, clip_on=False)
        plot.vlines(mean, *crossfit.interval(right, count), color=colour, linewidth=0.8)

    plot.set_title(f"Our audit: reliability on {len(sample.is_right):,} items")
    plot.set(xlabel="confidence", ylabel="labels right, with 95% interval")
    plot.set(xlim=(0, 1), ylim=(0, 1))
    plot.xaxis.set_major_formatter(PercentFormatter(xmax=1))
    plot.yaxis.set_major_formatter(PercentFormatter(xmax=1))
    plot.legend(frameon=False, fontsize=8)


def _binned(confidence: Tensor, is_right: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For bins of equally many items: their mean confidence, the share right, and their size."""
    count = min(max(len(confidence) // ITEMS_PER_BIN, 1), MOST_BINS)
    bins = confidence.argsort(stable=True).tensor_split(count)
    mean = torch.stack([confidence[rows].mean() for rows in bins])
    right = torch.stack([is_right[rows].float().mean() for rows in bins])
    return mean, right, torch.tensor([len(rows) for rows in bins])
