"""A crowd that shares a mistake, and someone who checks a sample of its items."""

from pathlib import Path

import numpy as np

from retina import files
from tests.conftest import blobs, table


def share_mistakes(arrays):
    """In the truth, three items in ten have another class than inputs and answers all suggest."""
    for name in ("y_train", "y_test"):
        is_other = np.random.default_rng(1).random(len(arrays[name])) < 0.3
        arrays[name] = (arrays[name] + is_other) % 4


def misled():
    return blobs(n=300, noise=(0.1, 0.1, 0.1), edit=share_mistakes)


def fill(y, count=100, source="run/sample.csv", path="run/sample.csv"):
    items = [int(row["item"]) for row in table(source)]
    rows = [(item, y[item] if place < count else "") for place, item in enumerate(items)]
    files.write_csv(Path(path), ["item", "label"], rows)
    return items[:count]


def drawn(y, count=100):
    """The labels of a random sample of one's own, by item."""
    return {item: y[item] for item in np.random.default_rng(0).permutation(len(y))[:count].tolist()}
