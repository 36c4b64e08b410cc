"""A run's pictures: curves.png, confusions.png and review.png."""

import functools
import io
import math
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from retina.audit.posterior import Audit
from retina.audit.tables import by_evidence_against
from retina.encoders.encode import levels_of
from retina.files import replace_file
from retina.images import ALL_16_BITS
from retina.items import Dataset
from retina.training.log import epoch_figures

DOTS_PER_INCH = 110

# Blue and orange always mean a label's truth, as in the walkthrough.
_RIGHT = "tab:blue"
_WRONG = "tab:orange"
_UNKNOWN = "darkgrey"
_OTHER_COLOURS = ["tab:green", "tab:purple", "tab:red"]

WORST_ANNOTATORS = 3
MOST_CLASSES_SHOWN = 12
NAME_WIDTH = 16  # characters

REVIEW_COLUMNS = 6
REVIEW_IMAGE_SIZE = 192  # pixels a side
CAPTION_WIDTH = 28  # characters
CAPTION_LABELS = 3

History = list[dict[str, Any]]  # a record per epoch, as in metrics.jsonl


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
    others: dict[str, History] | None = None,
) -> None:
    """Progress by epoch. After teaching, also the quality of the splits, and the last split.

    The test accuracies of `others`, by name, are drawn beside this run's.
    """
    if not histogram:  # nothing was taught
        figure = Figure(figsize=(5, 3.4), layout="constrained")
        figure.suptitle(title, fontsize=9, parse_math=False)
        plot_progress(figure.subplots(), history)
        save(figure, path)
        return

    figure = Figure(figsize=(12, 3.6), layout="constrained")
    figure.suptitle(title, parse_math=False)
    left, middle, right = figure.subplots(1, 3)
    taught = [record for record in history if "kept" in record["students"][0]]
    plot_progress(left, history)
    left.set_prop_cycle(color=_OTHER_COLOURS)
    for name, other in (others or {}).items():
        accuracies = [record["test_accuracy"] for record in other]
        label = f"{name}: {accuracies[-1]:.1f}%"
        left.plot(range(1, len(other) + 1), accuracies, "--", label=label)
    left.axvline(taught[0]["epoch"] - 0.5, color="grey", linestyle=":", label="teaching starts")
    plot_selection(middle, taught)
    plot_last_split(right, histogram)
    for plot in (left, middle, right):
        plot.legend(frameon=False)
    save(figure, path)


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


def plot_selection(plot: Axes, taught: History) -> None:
    """The share of labels kept; with true labels, also their precision and recall."""
    epochs = [record["epoch"] for record in taught]
    plot.set_prop_cycle(color=_OTHER_COLOURS)
    by_epoch = [epoch_figures(record) for record in taught]
    for measure in ("kept", "precision", "recall"):
        if all(measure in figures for figures in by_epoch):
            plot.plot(epochs, [figures[measure] for figures in by_epoch], ".-", label=measure)
    plot.set(title="Labels selected as clean (%)", ylim=(0, 102))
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


# ---- confusions.png


def confusions(path: Path, dataset: Dataset, result: Audit) -> None:
    """The estimated confusion matrices of the first annotators of annotators.csv."""
    _, annotator, _ = dataset.answers.unbind(1)
    worst = by_evidence_against(dataset, result)[:WORST_ANNOTATORS].tolist()
    figure = Figure(figsize=(1 + 4 * len(worst), 4.8), layout="constrained")
    figure.suptitle("The most suspect annotators,\nby their agreement with the corrected labels")
    (plots,) = figure.subplots(1, len(worst), squeeze=False)

    for plot, number in zip(plots, worst, strict=True):
        item, _, label = dataset.answers[annotator == number].unbind(1)
        counts = torch.zeros(len(dataset.classes), len(dataset.classes))
        counts = counts.index_add_(0, label, result.posterior[item]).T  # [likely class, answer]
        plot_confusion(plot, counts, dataset.classes)
        name = _legible(dataset.annotators, CAPTION_WIDTH)[number]
        title = f"{name}\nabout {result.accuracy[number]:.0%} agreement, on {len(item):,} answers"
        plot.set_title(title, fontsize=10, parse_math=False)
    save(figure, path)


def plot_confusion(plot: Axes, counts: Tensor, classes: list[str]) -> None:
    """Expected `counts` (C, C) as numbers, shaded by their share of the row."""
    mistakes = counts.clone().fill_diagonal_(0)
    involved = torch.maximum(mistakes.amax(0), mistakes.amax(1))  # (C,)
    shown, _ = involved.argsort(descending=True, stable=True)[:MOST_CLASSES_SHOWN].sort()
    shares = counts / counts.sum(1, keepdim=True).clamp_min(1)
    shares = shares[shown][:, shown]
    whole = counts[shown][:, shown].round().long()

    plot.imshow(shares.numpy(), cmap="Blues", aspect="auto", vmin=0, vmax=1)
    for row, column in whole.nonzero().tolist():
        colour = "white" if shares[row, column] > 0.6 else "black"
        text = str(int(whole[row, column]))
        plot.text(column, row, text, ha="center", va="center", fontsize=7, color=colour)
    legible = _legible(classes, NAME_WIDTH)
    names = [legible[number] for number in shown.tolist()]
    plot.set_xticks(range(len(names)), names, rotation=90, fontsize=8, parse_math=False)
    plot.set_yticks(range(len(names)), names, fontsize=8, parse_math=False)
    part = "" if len(shown) == len(classes) else f" (the {len(shown)} most confused classes)"
    plot.set(xlabel=f"answer{part}", ylabel="likely class")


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
    figure.suptitle("The most suspect answers: suggested label above, answers below")

    classes = _legible(dataset.classes, NAME_WIDTH)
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
    classes = _legible(dataset.classes, NAME_WIDTH)
    lines = []
    for given, count in votes.most_common(CAPTION_LABELS):
        lines.append(f"{classes[given]}: {count}")
    if len(votes) > CAPTION_LABELS:
        lines.append(f"and {len(votes) - CAPTION_LABELS} more")
    name = dataset.train.ids[item]
    lines.append(shorten(name) if _has_letters(name) else _number(item))
    return "\n".join(lines)


# ---- Names that fit, and that the font can show


@functools.cache
def _letters() -> set[str]:
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    return {chr(code) for code in font.get_charmap()}


def _has_letters(name: str) -> bool:
    return set(name) <= _letters()


def _number(place: int) -> str:
    return f"#{place + 1}"


def _legible(names: list[str], width: int) -> list[str]:
    """Each name, cut in the middle if it is long. A number stands for one that would be unclear."""
    half = width // 2
    cut = [name if len(name) <= width else f"{name[:half]}…{name[1 - half :]}" for name in names]
    uses = Counter(cut)
    is_clear = [uses[name] == 1 and _has_letters(name) for name in cut]
    return [name if is_clear[place] else _number(place) for place, name in enumerate(cut)]


def key(dataset: Dataset) -> list[tuple[str, str, str]]:
    """(kind, number, name) for each name that the pictures give as a number."""
    rows = []
    for kind, names, width in [
        ("class", dataset.classes, NAME_WIDTH),
        ("annotator", dataset.annotators, CAPTION_WIDTH),
    ]:
        for place, shown in enumerate(_legible(names, width)):
            if shown != names[place] and shown == _number(place):
                rows.append((kind, shown, names[place]))
    if dataset.train.is_image:
        ids = enumerate(dataset.train.ids)
        rows += [("item", _number(place), name) for place, name in ids if not _has_letters(name)]
    return rows


def shorten(text: str, width: int = CAPTION_WIDTH) -> str:
    """Keep the end, which holds the count or the file's own name."""
    if len(text) <= width:
        return text
    return "…" + text[-(width - 1) :]
