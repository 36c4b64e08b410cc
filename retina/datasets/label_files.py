"""Why a file of --labels was refused, where that can be said more exactly than by its reader."""

import json
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from retina.answers import arrays
from retina.answers.votes import look_like_counts
from retina.datasets import chance, named
from retina.items import Dataset
from retina.paper import data
from retina.paper.data import InputError
from retina.settings import Settings

_SAVE_THEM = "save the labels alone with numpy.save"


def are_numbered(classes: list[str]) -> bool:
    """Whether they are named 0, 1, 2 and so on."""
    return bool(classes) and classes == [str(number) for number in range(len(classes))]


def raise_any_known_cause(path: Path, dataset: Dataset, settings: Settings) -> None:
    """Only for use after a refusal, as a sound file may look like one of these."""
    if not path.is_file() or path.name in data.CIFAR_N_FILES:
        return
    _check_wrapping(path)
    if not arrays.holds_numbers(path):
        return
    values = data.read_numbers(path)
    if named.is_named(settings.dataset) and not settings.counts:
        _check_layout(path, values, dataset)
        _check_first_class(path, values, dataset)
        _check_chance(path, dataset, settings)
    elif are_numbered(dataset.classes) and not settings.counts:
        _check_first_class(path, values, dataset)


def _check_wrapping(path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix not in (".json", ".pt", ".pth"):
        return
    try:
        content = data.LABEL_FILES[suffix](path)
    except pickle.UnpicklingError:
        problem = f"{path} is damaged, or holds NumPy arrays or other objects that need unpickling"
        raise InputError(f"{problem}; {_SAVE_THEM}") from None
    except (ValueError, RuntimeError, EOFError, LookupError, OSError):  # its reader has said so
        return
    if isinstance(content, dict) and (suffix != ".json" or _has_only_numbers(content)):
        remedy = f"{_SAVE_THEM}, with a row for each item"
        raise InputError(f"{path} holds a dictionary, and no bare list; {remedy}") from None


def _has_only_numbers(content: dict[str, Any]) -> bool:
    """Unlike a platform's export, whose values hold text or records."""
    values = json.dumps(list(content.values()))
    return '"' not in values


def _check_layout(path: Path, values: np.ndarray, dataset: Dataset) -> None:
    items = len(dataset.train)
    if remedy := arrays.if_transposed(values.shape, items):
        problem = f"{path} has shape {values.shape}"
        raise InputError(f"{problem}; the {items} items need a row each{remedy}") from None
    if values.shape != (items, len(dataset.classes)):
        return
    is_one_hot = (values.sum(1) == 1).all()
    has_fractions = (values % 1 > 0).any()
    if is_one_hot or has_fractions or look_like_counts(values):
        problem = f"{path} seems to have a column for each class, and not for each annotator"
        remedy = "save its argmax(1), or give --counts if it holds votes"
        raise InputError(f"{problem}; {remedy}") from None


def _check_first_class(path: Path, values: np.ndarray, dataset: Dataset) -> None:
    given = values[values >= 0]
    classes = len(dataset.classes)
    if given.size and given.min() >= 1 and given.max() == classes:
        problem = f"{path} holds {classes} and no 0, so it counts the classes from 1"
        raise InputError(f"{problem}; subtract 1 from each answer") from None


def _check_chance(path: Path, dataset: Dataset, settings: Settings) -> None:
    truth = dataset.train.y
    answers = data.to_answers(data.read_labels(path, len(truth), len(dataset.classes)))
    if data.is_at_chance(answers, truth):
        problem = f"{path} matches the true labels no better than chance"
        cause = chance.likely_cause(answers, truth, settings)
        way_out = "To keep an annotator who guesses, put them in one matrix with the others"
        raise InputError(f"{problem}, {cause}. {way_out}") from None
