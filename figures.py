"""A run's two pictures: curves.png and review.png."""

import io
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator

from audit import Audit
from data import Dataset
from encode import pixels
from runs import replace_file


def save(figure: Figure, path: Path) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")  # a script that the font lacks shows as boxes
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=110)
    replace_file(path, buffer.getvalue())


def curves(path: Path, history: list[dict[str, Any]], histogram: dict[str, Any]) -> None:
    """Accuracy by epoch (the loss, without test labels); after teaching, also the splits' quality and the last one."""
    figure = Figure((12 if histogram else 5, 3.4), layout="constrained")
    axes = figure.subplots(1, 3 if histogram else 1, squeeze=False)[0]
    epochs, taught = [e["epoch"] for e in history], [e for e in history if "kept" in e["students"][0]]
    if history[-1]["test_accuracy"] is None:
        axes[0].plot(epochs, [np.mean([s["loss"]["clean"] for s in e["students"]]) for e in history], ".-")
        axes[0].set_title("Training loss (no test labels)")
    else:
        axes[0].plot(epochs, [e["test_accuracy"] for e in history], ".-")
        axes[0].set_title(f"Test accuracy: {history[-1]['test_accuracy']:.1f}% at the end")
    for plot in axes[:2]:
        plot.set_xlabel("epoch")
        plot.xaxis.set_major_locator(MaxNLocator(integer=True))
    if histogram:
        axes[0].axvline(taught[0]["epoch"] - 0.5, color="grey", linestyle=":", label="teaching starts")
        for key in ("kept", "precision", "recall"):
            values = [[100 * s[key] for s in e["students"] if key in s] for e in taught]
            if all(values):
                axes[1].plot([e["epoch"] for e in taught], [np.mean(v) for v in values], ".-", label=key)
        axes[1].set(title="Labels selected as clean (%)", ylim=(0, 102))
        edges, clean = np.linspace(0, histogram["top"], 41), histogram["clean"].numpy()
        axes[2].stairs(clean, edges, fill=True, label="clean")
        axes[2].stairs(clean + histogram["noisy"].numpy(), edges, baseline=clean, fill=True, label="noisy")
        title = f"Last split: network {histogram['teacher']} teaches {histogram['student']}"
        axes[2].set(title=title, xlabel="teacher's loss on the given label", ylabel="answers")
        for plot in axes:
            plot.legend(frameon=False)
    save(figure, path)


def review(path: Path, dataset: Dataset, result: Audit, count: int = 24) -> None:
    """The images whose answers are, on average, least likely to be right."""
    item, _, label = dataset.answers.unbind(1)
    support = (item.bincount(result.p_correct) / item.bincount()).nan_to_num(2.0)
    chosen = support.argsort(stable=True)[: min(count, len(item.unique()))]
    rows = -(-len(chosen) // 6)
    figure = Figure((13, 3 * rows + 0.3), layout=ConstrainedLayoutEngine(h_pad=0.12))
    figure.suptitle("The most suspect answers: suggested label above, answers below")

    def short(text: str) -> str:
        return text if len(text) <= 28 else f"…{text[-27:]}"

    for place, (i, image) in enumerate(zip(chosen.tolist(), pixels(dataset.train[chosen], 192), strict=True), 1):
        plot, (confidence, best) = figure.add_subplot(rows, 6, place, xticks=[], yticks=[]), result.posterior[i].max(0)
        votes = [short(f"{dataset.classes[c]}: {n}") for c, n in Counter(label[item == i].tolist()).most_common()]
        caption = [*votes[:3], *[f"and {len(votes) - 3} more"] * (len(votes) > 3), short(dataset.train.ids[i])]
        plot.imshow(image.permute(1, 2, 0).numpy())
        plot.set_title(short(f"{dataset.classes[best]} ({confidence:.0%})"), fontsize=10, parse_math=False)
        plot.set_xlabel("\n".join(caption), fontsize=8, parse_math=False)
    save(figure, path)
