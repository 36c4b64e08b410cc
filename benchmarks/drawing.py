"""Figures at the size of a paper's column or page. They know nothing of runs."""

import io
import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import TABLEAU_COLORS
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from benchmarks.layouts import deviation
from retina import console, files

SUFFIXES = (".pdf", ".png", ".svg")

COLUMN_WIDTH = 3.25  # inches, as are the next two
PAGE_WIDTH = 6.75
_PANEL_HEIGHT = 2.4
_MOST_PANELS_ACROSS = 4
_MOST_LEVEL_TICKS = 8  # the names of any more stand upright
_LETTERS_PER_INCH = 13.5  # few enough for a panel's title, beside the axis's label
_LETTERING: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "text.parse_math": False,  # a name may hold dollar signs
}
_DOTS_PER_INCH = 300
_TRUETYPE = 42  # publishers refuse matplotlib's default, Type 3

_BAND_OPACITY = 0.12
_SPREAD = 0.6  # unjoined points stand side by side, over this share of the gap between two places
_COLOURS = list(TABLEAU_COLORS)
# Dashes and markers tell lines apart in grey print. Their counts share no factor with the colours'.
_DASHES = ["-", "--", "-."]
_MARKERS = ["o", "s", "^", "D", "v", "P", "X"]

Style = dict[str, Any]  # keywords of a matplotlib line


# ---- What a panel shows


def band(plot: Axes, curves: np.ndarray, **style: Any) -> None:
    """The mean of `curves` (seeds, epochs), in a band from the lowest seed to the highest."""
    epochs = range(1, curves.shape[1] + 1)
    (line,) = plot.plot(epochs, curves.mean(0), **style)
    edges = curves.min(0), curves.max(0)
    plot.fill_between(epochs, *edges, color=line.get_color(), alpha=_BAND_OPACITY, linewidth=0)


class Curves(NamedTuple):
    """A panel with a band for each line, by epoch."""

    title: str
    lines: Mapping[str, np.ndarray]  # (seeds, epochs)

    def draw(self, plot: Axes, styles: Mapping[str, Style]) -> None:
        for name, curves in self.lines.items():
            is_a_point = curves.shape[1] == 1  # which only a marker would show
            style = styles[name] if is_a_point else styles[name] | {"marker": ""}
            band(plot, curves, label=name, **style)
        plot.set_xlabel("Epoch")
        plot.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))


class Points(NamedTuple):
    """A panel with each line's mean at a few places, and bars of one standard deviation."""

    title: str
    lines: Mapping[str, Sequence[Sequence[float]]]  # for each place, the seeds' values
    xlabel: str
    ticks: Mapping[str, float]  # the places, by name
    is_joined: bool = True

    def draw(self, plot: Axes, styles: Mapping[str, Style]) -> None:
        places = np.array(list(self.ticks.values()))
        gap = min(np.diff(np.sort(places)), default=1)
        for number, (name, cells) in enumerate(self.lines.items()):
            means = [fmean(values) if values else np.nan for values in cells]
            bars = [deviation(values) or np.nan for values in cells]
            style = styles[name]
            x = places
            if not self.is_joined:  # the places are names, and no numbers
                style = style | {"linestyle": ""}
                x = places + gap * _SPREAD * ((number + 1 / 2) / len(self.lines) - 1 / 2)
            plot.plot(x, means, label=name, **style)
            plot.errorbar(x, means, bars, fmt="none", color=style["color"], lw=0.8, capsize=2)
        rotation = "vertical" if len(places) > _MOST_LEVEL_TICKS else "horizontal"
        plot.set_xticks(places, list(self.ticks), rotation=rotation)
        if "" in self.ticks:  # a lone place needs no mark
            plot.set_xticks([])
        plot.set_xlim(places.min() - gap / 2, places.max() + gap / 2)
        plot.set_xlabel(self.xlabel)


Panel = Curves | Points


# ---- A whole figure


def draw(path: Path, panels: Sequence[Panel], ylabel: str, has_one_scale: bool = False) -> None:
    """One panel fills a column, and several a page's width. They share one legend."""
    down = math.ceil(len(panels) / _MOST_PANELS_ACROSS)
    across = math.ceil(len(panels) / down)
    width = COLUMN_WIDTH if across == 1 else PAGE_WIDTH
    title_letters = int(_LETTERS_PER_INCH * width / across)
    names = dict.fromkeys(name for panel in panels for name in panel.lines)
    styles = {name: _style(number) for number, name in enumerate(names)}

    with matplotlib.rc_context(_LETTERING):
        figure = Figure((width, down * _PANEL_HEIGHT), dpi=_DOTS_PER_INCH, layout="constrained")
        for number, panel in enumerate(panels):
            first = figure.axes[0] if figure.axes and has_one_scale else None
            plot = figure.add_subplot(down, across, number + 1, sharey=first)
            panel.draw(plot, styles)
            plot.set_title(_wrapped(panel.title, title_letters))
            plot.spines[["top", "right"]].set_visible(False)
            if number % across == 0:
                plot.set_ylabel(ylabel.replace(", ", "\n", 1))
        _add_legend(figure)
        save(figure, path)


def _style(number: int) -> Style:
    return {
        "color": _COLOURS[number % len(_COLOURS)],
        "linestyle": _DASHES[number % len(_DASHES)],
        "marker": _MARKERS[number % len(_MARKERS)],
        "linewidth": 1.1,
        "markersize": 3,
    }


def _wrapped(text: str, letters: int) -> str:
    """One line if it fits. Otherwise, its last phrase starts another."""
    if len(text) <= letters:
        return text
    return "\n".join(textwrap.fill(phrase, letters) for phrase in text.rsplit(", ", 1))


def _add_legend(figure: Figure) -> None:
    """Below the panels, in as many columns as fit. The figure grows to hold it."""
    width, height = figure.get_size_inches()
    lines: dict[str, Artist] = {}
    for plot in figure.axes:
        handles, names = plot.get_legend_handles_labels()
        lines.update(zip(names, handles, strict=True))
    labels = [_wrapped(name, int(_LETTERS_PER_INCH * width)) for name in lines]

    for columns in range(len(lines), 0, -1):
        figure.legends.clear()
        legend = figure.legend(
            lines.values(),
            labels,
            loc="outside lower center",
            ncols=columns,
            columnspacing=1,
            frameon=False,
        )
        box = legend.get_window_extent()  # in dots
        if box.width <= figure.bbox.width:
            break
    figure.set_size_inches(width, height + box.height / figure.dpi)


# ---- Its file


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        remedy = f"end its name with one of {', '.join(SUFFIXES)}"
        console.refuse(f"{path} is no kind of picture that we draw; {remedy}")


def save(figure: Figure, path: Path) -> None:
    """In the format that the file's name asks for."""
    content = io.BytesIO()
    with matplotlib.rc_context({"pdf.fonttype": _TRUETYPE}):
        figure.savefig(content, format=path.suffix[1:].lower(), dpi=figure.dpi)
    files.replace_file(path, content.getvalue())
