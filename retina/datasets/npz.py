"""A user's .npz file, or one array, as items and answers.

There are N items of D features (or H x W pixels), C classes and M annotators.
"""

import zipfile
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from retina.answers.votes import counts_to_answers, forbid_counts
from retina.console import Say
from retina.items import MAX_CLASSES, Dataset, Items, numbered
from retina.paper import data
from retina.paper.data import MAX_IMAGE_SIZE, NO_LABEL, InputError
from retina.tables.arrays import if_transposed

NPZ_ARRAYS = ("x_train", "y_train", "x_test", "y_test", "labels", "ids", "classes")
NUMERIC_KINDS = "biuf"  # numpy's codes for booleans, integers, unsigned integers and floats


def load_npz(path: Path, counts: bool | None, say: Say) -> Dataset:
    """x_train, and optionally labels (N x M), ids, classes, y_train, and x_test with y_test.

    With `counts`, labels holds each class's votes (N x C). Left at None, such labels are an error.
    """
    arrays = read_npz(path, say)
    x, x_test = npz_inputs(path, arrays, say)
    y = class_numbers(path, arrays, "y_train", len(x)).flatten()  # (N,)
    y_test = class_numbers(path, arrays, "y_test", len(x_test)).flatten()
    labels = class_numbers(path, arrays, "labels", len(x)).reshape(len(x), -1)  # (N, M)
    ids = to_names(arrays.get("ids", np.arange(len(x))), f"{path}: ids", len(x))

    if counts:
        classes = npz_counted_classes(path, arrays, classes_in(y) | classes_in(y_test))
        answers, voters = counts_to_answers(labels.clamp_min(0))
        test = numbered(x_test, y_test)[y_test != NO_LABEL]
        return Dataset(Items(x, y, ids), test, classes, answers, voters, is_anonymous=True)
    if counts is None:
        refuse_counts(path, labels, say)

    answered_classes = classes_in(labels)
    true_classes = classes_in(y) | classes_in(y_test)
    refuse_shifted_numbers(path, answered_classes, true_classes)

    classes, first_number = npz_classes(path, arrays, answered_classes | true_classes)
    y = count_from_zero(y, first_number)
    y_test = count_from_zero(y_test, first_number)
    labels = count_from_zero(labels, first_number)

    train = Items(x, y, ids)
    test = numbered(x_test, y_test)[y_test != NO_LABEL]
    if "labels" not in arrays:
        return Dataset(train, test, classes)
    annotators = [f"a{number}" for number in range(1, labels.shape[1] + 1)]
    return Dataset(train, test, classes, data.to_answers(labels), annotators)


def read_npz(path: Path, say: Say) -> dict[str, np.ndarray]:
    """Those of NPZ_ARRAYS that the file holds. Nothing is unpickled."""
    if not zipfile.is_zipfile(path):
        remedy = "write one with numpy.savez, or give a table as .csv, .tsv, .jsonl or .xlsx"
        raise InputError(f"{path} is not an .npz file or a folder of images; {remedy}")
    try:
        with np.load(path, allow_pickle=False) as file:
            ignored = sorted(set(file) - set(NPZ_ARRAYS))
            if ignored:
                known = f"the arrays read are {', '.join(NPZ_ARRAYS)}"
                say(f"note: ignored {', '.join(ignored)}; {known}")
            return {key: file[key] for key in NPZ_ARRAYS if key in file}
    except (ValueError, zipfile.BadZipFile, zlib.error) as error:
        remedy = "save plain arrays, and text with dtype=str"
        raise InputError(f"{path} cannot be read ({error}); {remedy}") from None


def npz_inputs(path: Path, arrays: dict[str, np.ndarray], say: Say) -> tuple[Tensor, Tensor]:
    """The training and the test inputs. Without y_test there is nothing to test on."""
    if "x_train" not in arrays:
        remedy = "save it as numpy.savez(file, x_train=...)"
        raise InputError(f"{path} has no array named x_train; {remedy}")
    x = to_inputs(arrays["x_train"], f"{path}: x_train")
    if "y_test" in arrays and "x_test" not in arrays:
        raise InputError(f"{path} has y_test but no x_test; save both, or neither")
    if "y_test" not in arrays:
        if "x_test" in arrays:
            say("note: without y_test, x_test is not tested on")
        return x, x[:0]

    x_test = to_inputs(arrays["x_test"], f"{path}: x_test")
    if x_test.shape[1:] != x.shape[1:]:
        test_shape = arrays["x_test"].shape
        train_shape = arrays["x_train"].shape
        raise InputError(f"{path}: x_test is {test_shape}, unlike x_train, {train_shape}")
    return x, x_test


def to_inputs(x: np.ndarray, name: str) -> Tensor:
    """Check an array of features or images, and give it the layout of `Items.x`."""
    is_images = x.ndim == 4 and x.shape[3] == 3 and x.dtype == np.uint8
    is_features = x.ndim == 2 and x.dtype.kind in NUMERIC_KINDS
    if x.size == 0 or not (is_images or is_features):
        expected = "numbers N x D, or uint8 images N x H x W x 3"
        raise InputError(f"{name} is {x.dtype} {x.shape}; expected {expected}")

    if is_images:
        sides = x.shape[1:3]
        if max(sides) > MAX_IMAGE_SIZE:
            limit = f"the limit is {MAX_IMAGE_SIZE} a side"
            raise InputError(f"{name} has images of {sides} pixels; {limit}")
        return torch.from_numpy(x).permute(0, 3, 1, 2).contiguous()  # (N, 3, H, W)

    features = torch.from_numpy(np.ascontiguousarray(x, np.float64)).float()  # (N, D)
    is_finite = features.isfinite().all(1)  # (N,)
    if not is_finite.all():
        row = int((~is_finite).nonzero()[0])
        raise InputError(
            f"{name} has NaN or infinity in row {row} (counted from 0); fill or drop that row"
        )
    return features


def class_numbers(path: Path, arrays: dict[str, np.ndarray], key: str, rows: int) -> Tensor:
    """The array `key` as whole numbers. NaN, or no such array, means NO_LABEL."""
    values = arrays.get(key, np.full(rows, NO_LABEL))
    has_every_row = values.ndim in (1, 2) and len(values) == rows
    has_right_columns = key == "labels" or values.size == rows  # only labels may have several
    if not (has_every_row and has_right_columns):
        expected = f"a row for each of {rows} inputs{if_transposed(values.shape, rows)}"
        raise InputError(f"{path}: {key} has shape {values.shape}; expected {expected}")

    if values.dtype.kind in NUMERIC_KINDS:
        numbers = np.nan_to_num(values.astype(float), nan=NO_LABEL)
        is_whole = numbers == numbers.round()
        is_in_range = (numbers >= NO_LABEL) & (numbers <= MAX_CLASSES)
        if is_whole.all() and is_in_range.all():
            return torch.from_numpy(numbers).long()
    raise InputError(
        f"{path}: {key} must hold whole class numbers up to {MAX_CLASSES}, or -1 for none"
    )


def classes_in(labels: Tensor) -> set[int]:
    return set(labels.unique().tolist()) - {NO_LABEL}


def refuse_shifted_numbers(path: Path, answered_classes: set[int], true_classes: set[int]) -> None:
    """Answers counted from 1 beside a truth counted from 0, or the reverse, would train quietly."""
    one_up = {number + 1 for number in answered_classes}
    one_down = {number - 1 for number in answered_classes}
    if len(answered_classes) > 1 and true_classes in (one_up, one_down):
        remedy = "start both from 0"
        raise InputError(f"{path}: labels and the true classes are numbered one apart; {remedy}")


def refuse_counts(path: Path, labels: Tensor, say: Say) -> None:
    notes: list[str] = []
    forbid_counts(labels.numpy(), f"{path}: labels", notes)
    for note in notes:
        say(f"note: {note}")


def npz_counted_classes(path: Path, arrays: dict[str, np.ndarray], true: set[int]) -> list[str]:
    """The names of the classes whose votes are the columns of labels."""
    if "labels" not in arrays or arrays["labels"].ndim != 2:
        raise InputError(f"--counts needs --labels, or an N x C array named labels in {path}")
    columns = arrays["labels"].shape[1]
    names = to_names(arrays.get("classes", np.arange(columns)), f"{path}: classes")
    if len(names) != columns or max(true, default=0) >= columns:
        remedy = "give a column for each class, and number the classes from 0"
        raise InputError(f"{path}: the {columns} columns of labels are not its classes; {remedy}")
    return names


def npz_classes(path: Path, arrays: dict[str, np.ndarray], used: set[int]) -> tuple[list[str], int]:
    """The names of the classes, and the number that the file gives to the first of them."""
    names = to_names(arrays.get("classes", np.array([])), f"{path}: classes")
    if not used:
        return names, 0
    lowest = min(used)
    highest = max(used)

    if names:
        if highest >= len(names):
            raise InputError(
                f"{path} uses class {highest} but names {len(names)} classes; number them from 0"
            )
        return names, 0

    # The numbers are the names, wherever they start.
    names = [str(number) for number in range(lowest, highest + 1)]
    if len(names) > 2 * len(used):  # most are unused: likely a code, such as 255, for no answer
        remedy = "number the classes without skipping any, and use -1 for none"
        raise InputError(f"{path}: the class numbers jump to {highest}; {remedy}")
    return names, lowest


def count_from_zero(labels: Tensor, first_number: int) -> Tensor:
    return torch.where(labels == NO_LABEL, NO_LABEL, labels - first_number)


def to_names(values: np.ndarray, name: str, count: int | None = None) -> list[str]:
    """An array as distinct strings: `count` of them, if that is given."""
    names = [
        value.decode() if isinstance(value, bytes) else str(value)
        for value in values.ravel().tolist()
    ]
    if count is not None and len(names) != count:
        raise InputError(f"{name} holds {len(names):,} names; give one for each of {count:,} rows")
    for text, times in Counter(names).items():
        if times > 1:
            raise InputError(f"{name} holds {text!r} twice or more; each name must be its own")
    return names


def is_channels_first(shape: Sequence[int]) -> bool:
    return shape[1] == 3 and shape[3] != 3
