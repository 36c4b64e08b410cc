"""predict.py's --truth: new items' true classes, and the predictions' score against them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, classification_report

from retina.answers.labels import NO_ANSWER, read_labels
from retina.console import Say, escaped
from retina.items import Items
from retina.paper.data import InputError

_DECIMALS = 3


def class_folders(items: Items) -> pd.Series:
    """The name of the folder that each image lies in."""
    if not items.files:
        raise InputError("--truth needs a table's column, or images in a folder for each class")
    return pd.Series(
        [file.absolute().parent.name for file in items.files], index=range(1, len(items) + 1)
    )


def true_classes(cells: pd.Series, classes: Sequence[str], source: Path, say: Say) -> np.ndarray:
    """Each item's class number, or NO_ANSWER. Names are matched as in a table of labels."""
    notes: list[str] = []
    by_file_and_row = pd.concat({str(source): cells.fillna("")})
    truth, _ = read_labels(by_file_and_row, classes, notes)
    is_unknown = (truth == NO_ANSWER) & cells.notna().to_numpy()
    if (truth == NO_ANSWER).all():
        raise InputError(f"{source} has no true label; fill them in, or drop --truth")
    if is_unknown.any():
        notes.append(f"{is_unknown.sum():,} items have no true label, and are not scored")
    for note in notes:
        say(f"note: {note}")
    return truth.to_numpy()


def report(truth: np.ndarray, predicted: Sequence[str], classes: Sequence[str]) -> str:
    """Accuracy, and then precision, recall and F1 by class."""
    is_known = (truth != NO_ANSWER) & (np.array(predicted) != "")
    if not is_known.any():
        raise InputError("no item has both a true label and inputs, so there is nothing to score")
    wanted = np.array([escaped(name) for name in classes])[truth[is_known]]
    given = np.array([escaped(name) for name in predicted])[is_known]
    by_class = classification_report(wanted, given, digits=_DECIMALS, zero_division=0)
    return f"accuracy {accuracy_score(wanted, given):.2%} on {len(wanted):,} items\n\n{by_class}"
