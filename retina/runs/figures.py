"""A run's pictures: curves.png, confusions.png and review.png."""

import io
import math
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from retina.audit.posterior import Audit
from retina.audit.result import Result
from retina.audit.tables import by_evidence_against
from retina.encoders.encode import levels_of
from retina.files import replace_file
from retina.images import ALL_16_BITS
from retina.items import Dataset
from retina.runs.audit_plots import plot_confusion, plot_out_of_fold, plot_reliability
from retina.runs.picture_names import (
    CAPTION_WIDTH,
    NAME_WIDTH,
    as_number,
    has_letters,
    legible,
    shorten,
)
from retina.training.log import epoch_figures

DOTS_PER_INCH = 110

# Blue and orange always mean a label's truth, as in the walkthrough.
_RIGHT = "tab:blue"
_WRONG = "tab:orange"
_UNKNOWN = "darkgrey"
_OTHER_COLOURS = ["tab:green", "tab:purple", "tab:red"]

PANELS_IN_A_ROW = 3
PANEL_SIZE = (4, 3.6)  # inches
AUDIT_PANEL_SIZE = (5.2, 5)  # with room for the names of the classes
WORST_ANNOTATORS = 3

REVIEW_COLUMNS = 6
REVIEW_IMAGE_SIZE = 192  # pixels a side
CAPTION_LABELS = 3

History = list[dict[str, Any]]  # a record per epoch, as in metrics.jsonl
Panel = Callable[[Axes], None]  # draws one plot of a picture


def save(figure: Figure, path: Path) -> None:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # Letters that the font lacks show as boxes, which is no reason to warn.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")
        figure.savefig(buffer, format="png", dpi=DOTS_PER_INCH)
    replace_file(path, buffer.getvalue())


# ---- curves.png


def curves(
    path: Path,
    history: History,
    histogram: dict[str, Any],
    title: str = "",
    of_the_audit: Sequence[Panel] = (),
    others: dict[str, History] | None = None,
) -> None:
    """Progress by epoch. After teaching, also the quality of the splits, and the last split.

    The test accuracies of `others`, by name, are drawn beside this run's.
    """
    panels: list[Panel] = [partial(plot_progress, history=history)]
    if histogram:  # something was taught
        taught = [record for record in history if "kept" in record["students"][0]]
        panels = [
            partial(plot_teaching, history=history, start=taught[0]["epoch"], others=others or {}),
            partial(plot_selection, taught=taught),
            partial(plot_last_split, histogram=histogram),
        ]
    panels += of_the_audit

    columns = min(len(panels), PANELS_IN_A_ROW)
    rows = math.ceil(len(panels) / columns)
    width, height = AUDIT_PANEL_SIZE if of_the_audit else PANEL_SIZE
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    figure.suptitle(title, wrap=True, parse_math=False)
    for place, panel in enumerate(panels, start=1):
        panel(figure.add_subplot(rows, columns, place))
    save(figure, path)


def audit_panels(dataset: Dataset, result: Result) -> list[Panel]:
    """For `curves`: the out-of-fold confusion, and after a spot check the reliability diagram."""
    panels: list[Panel] = [partial(plot_out_of_fold, dataset=dataset, predicted=result.guesses)]
    if result.sample is not None:
        panels.append(partial(plot_reliability, sample=result.sample))
    return panels


def plot_progress(plot: Axes, history: History) -> None:
    """Test accuracy; without test labels, the students' mean loss."""
    final_accuracy = history[-1]["test_accuracy"]
    if final_accuracy is None:
        values = [epoch_figures(record)["loss"] for record in history]
        plot.set_title("Training loss (no test labels)")
    else:
        values = [record["test_accuracy"] for record in history]
        plot.set_title(f"Test accuracy: {final_accuracy:.1f}% at epoch {len(history)}")
    epochs = [record["epoch"] for record in history]
    plot.plot(epochs, values, ".-", color="black")
    label_epochs(plot)


def plot_teaching(plot: Axes, history: History, start: int, others: dict[str, History]) -> None:
    """The progress, with the epoch at which teaching starts."""
    plot_progress(plot, history)
    plot.set_prop_cycle(color=_OTHER_COLOURS)
    for name, other in others.items():
        accuracies = [record["test_accuracy"] for record in other]
        label = f"{name}: {accuracies[-1]:.1f}%"
        plot.plot(range(1, len(other) + 1), accuracies, "--", label=label)
    plot.axvline(start - 0.5, color="grey", linestyle=":", label="teaching starts")
    plot.legend(frameon=False)


def plot_selection(plot: Axes, taught: History) -> None:
    """The share of labels kept; with true labels, also their precision and recall."""
    epochs = [record["epoch"] for record in taught]
    plot.set_prop_cycle(color=_OTHER_COLOURS)
    by_epoch = [epoch_figures(record) for record in taught]
    for measure in ("kept", "precision", "recall"):
        if all(measure in figures for figures in by_epoch):
            plot.plot(epochs, [figures[measure] for figures in by_epoch], ".-", label=measure)
    plot.set(title="Labels selected as clean (%)", ylim=(0, 102))
    plot.legend(frameon=False)
    label_epochs(plot)


def label_epochs(plot: Axes) -> None:
    plot.set_xlabel("epoch")
    plot.xaxis.set_major_locator(MaxNLocator(integer=True))


def plot_last_split(plot: Axes, histogram: dict[str, Any]) -> None:
    """The labels by the score that decided: clean ones above the axis, and noisy ones below.

    Colour is the truth, so a selection error is orange above, or blue below.
    """
    edges = np.linspace(0, histogram["top"], len(histogram["clean"]) + 1)
    for verdict, direction in [("clean", 1), ("noisy", -1)]:
        everything = histogram[verdict].numpy()  # (bins,)
        right = histogram[f"{verdict} right"].numpy()
        wrong = histogram[f"{verdict} wrong"].numpy()
        layers = [
            (right, _RIGHT, "right label"),
            (wrong, _WRONG, "wrong label"),
            (everything - right - wrong, _UNKNOWN, "truth unknown"),
        ]
        if verdict == "noisy":  # errors go outermost, where they show
            layers[:2] = layers[1], layers[0]
        bottom = np.zeros_like(everything)
        for counts, colour, name in layers:
            top = bottom + direction * counts
            if counts.any():
                _, named = plot.get_legend_handles_labels()
                label = None if name in named else name
                plot.stairs(top, edges, baseline=bottom, fill=True, color=colour, label=label)
            bottom = top

    plot.axhline(0, color="black", linewidth=0.8)
    plot.yaxis.set_major_formatter(lambda count, _: f"{abs(count):g}")
    plot.set_title(f"Last split: network {histogram['teacher']} teaches {histogram['student']}")
    plot.set_xlabel(histogram["score"])
    plot.set_ylabel("labels called noisy ← → called clean")
    plot.legend(frameon=False)


# ---- confusions.png


def confusions(path: Path, dataset: Dataset, result: Audit) -> None:
    """The estimated confusion matrices of the first annotators of annotators.csv."""
    _, annotator, _ = dataset.answers.unbind(1)
    worst = by_evidence_against(dataset, result)[:WORST_ANNOTATORS].tolist()
    width, height = AUDIT_PANEL_SIZE
    figure = Figure(figsize=(width * len(worst), height), layout="constrained")
    figure.suptitle("Our audit: the most suspect annotators")
    (plots,) = figure.subplots(1, len(worst), squeeze=False)

    for plot, number in zip(plots, worst, strict=True):
        item, _, label = dataset.answers[annotator == number].unbind(1)
        counts = torch.zeros(len(dataset.classes), len(dataset.classes))
        counts = counts.index_add_(0, label, result.posterior[item]).T  # [corrected label, answer]
        plot_confusion(plot, counts, dataset.classes, "corrected label", "answer")
        name = legible(dataset.annotators, CAPTION_WIDTH)[number]
        agreement = f"about {result.accuracy[number]:.0%} agreement with the\ncorrected labels"
        title = f"{name}\n{agreement}, on {len(item):,} answers"
        plot.set_title(title, fontsize=10, parse_math=False)
    save(figure, path)


# ---- review.png


def review(path: Path, dataset: Dataset, result: Audit, count: int = 24) -> None:
    """The images whose answers are, on average, least likely to be right."""
    suspects = most_suspect_items(dataset, result, count)
    if len(suspects) == 0:  # everything has been checked
        return
    shown = dataset.train[suspects]
    images = shown.pixels(REVIEW_IMAGE_SIZE, levels=levels_of(shown) or ALL_16_BITS)
    rows = math.ceil(len(suspects) / REVIEW_COLUMNS)
    figure = Figure(figsize=(13, 3 * rows + 0.3), layout=ConstrainedLayoutEngine(h_pad=0.12))
    figure.suptitle(
        "Our audit: the most suspect items, with the corrected label above and the answers below"
    )

    classes = legible(dataset.classes, NAME_WIDTH)
    for place, item in enumerate(suspects.tolist()):
        confidence, suggested = result.posterior[item].max(0)
        title = f"{classes[suggested]} ({confidence:.0%})"
        plot = figure.add_subplot(rows, REVIEW_COLUMNS, place + 1, xticks=[], yticks=[])
        plot.imshow(images[place].permute(1, 2, 0).numpy())
        # Without parse_math=False, a name with dollar signs would be read as a formula.
        plot.set_title(title, fontsize=10, parse_math=False)
        plot.set_xlabel(caption(dataset, item), fontsize=8, parse_math=False)
    save(figure, path)


def most_suspect_items(dataset: Dataset, result: Audit, count: int) -> Tensor:
    """Up to `count` answered and unchecked items, by the mean chance that an answer is right."""
    item, _, _ = dataset.answers.unbind(1)
    support = item.bincount(weights=result.p_correct) / item.bincount()
    candidates = item.unique()
    if dataset.trusted is not None:
        candidates = candidates[dataset.trusted[candidates] < 0]
    return candidates[support[candidates].argsort(stable=True)[:count]]


def caption(dataset: Dataset, item: int) -> str:
    """An item's commonest answers with their counts, and then its name."""
    about, _, label = dataset.answers.unbind(1)
    votes = Counter(label[about == item].tolist())
    classes = legible(dataset.classes, NAME_WIDTH)
    lines = []
    for given, count in votes.most_common(CAPTION_LABELS):
        lines.append(f"{classes[given]}: {count}")
    if len(votes) > CAPTION_LABELS:
        lines.append(f"and {len(votes) - CAPTION_LABELS} more")
    name = dataset.train.ids[item]
    lines.append(shorten(name) if has_letters(name) else as_number(item))
    return "\n".join(lines)
