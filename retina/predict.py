"""Apply a trained run to new items: python predict.py RUN INPUT writes item,label,confidence."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from retina import console, files, flags, hardware, scoring
from retina.classifier import Classifier
from retina.datasets import item_table
from retina.datasets.folders import list_images
from retina.datasets.npz import read_npz, to_inputs, to_names
from retina.encoders.cache import Cache
from retina.items import Items, from_files, numbered
from retina.paper.data import IMAGE_NAME, InputError
from retina.runs.checkpoint import load_checkpoint

HEADER = ["item", "label", "confidence"]
DECIMALS = 4


def read_items(path: Path, split: str | None) -> Items:
    """An image, those of a folder, or an .npz file's x_test if it has one and else its x_train."""
    if not path.exists():
        raise InputError(f"{path} does not exist; give a table, an image, a folder or an .npz file")
    if is_image_file(path):
        return image_files([path])
    if path.is_dir():
        names = list_images(path, console.warn)
        return from_files(path, names)

    arrays = read_npz(path, console.warn)
    if not split:
        split = "test" if "x_test" in arrays else "train"
    key = f"x_{split}"
    if key not in arrays:
        raise InputError(f"{path} has no array named {key}; save the inputs as x_test or x_train")
    x = to_inputs(arrays[key], f"{path}: {key}")
    if not has_own_ids(arrays, split):
        return numbered(x)
    return replace(numbered(x), ids=to_names(arrays["ids"], f"{path}: ids", len(x)))


def _read(args: argparse.Namespace, checkpoint: dict[str, Any]) -> tuple[Items, pd.Series | None]:
    """The items, and with --truth the names of their true classes."""
    is_table = item_table.is_table(args.input) and not args.more
    if args.truth is not None and bool(args.truth) != is_table:
        raise InputError("give --truth COLUMN for a table, or --truth alone for class folders")
    if not is_table:
        paths = [args.input, *args.more]
        items = image_files(paths) if args.more else read_items(args.input, args.split)
        return items, None if args.truth is None else scoring.class_folders(items)
    columns = checkpoint["preprocessing"]["columns"]
    if not columns:
        raise InputError(f"{args.run} was not trained on a table; give it images or an .npz file")
    return item_table.read_new_items(args.input, columns, console.warn, args.truth)


def is_image_file(path: Path) -> bool:
    return path.is_file() and IMAGE_NAME.fullmatch(path.name) is not None


def image_files(paths: Sequence[Path]) -> Items:
    """Items that are named by these paths, as they were given."""
    for path in paths:
        if not is_image_file(path):
            raise InputError(f"{path} is no image file; give images, one folder, or one .npz file")
    names = [path.as_posix() for path in paths]
    return from_files(Path(), names)


def has_own_ids(arrays: dict[str, np.ndarray], split: str) -> bool:
    """Whether the array `ids` names this split's rows. If it fits x_train, it names those."""
    if "ids" not in arrays:
        return False
    if split == "test" and "x_train" in arrays:
        return arrays["ids"].size != len(arrays["x_train"])
    return arrays["ids"].size > 0


def prediction_table(
    checkpoint: dict[str, Any], items: Items, device: torch.device, every_class: bool
) -> tuple[list[str], list[tuple]]:
    """A header, and a row for each item."""
    probs = Classifier(checkpoint).of_items(items, device, Cache(on_disk=True), verbose=True)
    done = len(checkpoint["history"])
    if done < checkpoint["epochs"]:
        console.warn(f"note: the run stopped after epoch {done} of {checkpoint['epochs']}")

    classes = checkpoint["classes"]
    labels = [classes[number] for number in probs.argmax(1).tolist()]
    figures = probs.amax(1, keepdim=True)
    header = HEADER
    if every_class:
        figures = torch.cat([figures, probs], dim=1)
        header = [*HEADER, *(f"p_{name}" for name in classes)]
    rounded = figures.double().round(decimals=DECIMALS).tolist()

    empty = probs.isnan().any(1).nonzero()[:, 0].tolist()
    if empty:
        names = console.listing([items.ids[row] for row in empty])
        console.warn(f"note: {len(empty):,} items have no inputs, and so get no label: {names}")
    for row in empty:
        labels[row] = ""
        rounded[row] = [None] * figures.shape[1]
    rows = zip(items.ids, labels, rounded, strict=True)
    return header, [(item, label, *values) for item, label, values in rows]


def main(argv: Sequence[str] | None = None) -> None:
    parser = flags.Parser(
        description="Classify new items with a trained run. "
        "The output is a CSV table with the columns item, label and confidence."
    )
    parser.add_argument("run", type=Path, help="a run folder, or a checkpoint (.pt) file")
    parser.add_argument("input", type=Path, help="a table, an image, a folder or an .npz file")
    parser.add_argument("more", type=Path, nargs="*", default=[], help="further image files")
    parser.add_argument(
        "--probabilities", action="store_true", help="add a column with each class's probability"
    )
    parser.add_argument("--out", type=Path, help="write to this new file, not to standard output")
    parser.add_argument(
        "--split",
        choices=["train", "test"],
        help="which items of an .npz file to classify (default: the test items, if it has any)",
    )
    parser.add_argument(
        "--truth",
        nargs="?",
        const="",
        metavar="COLUMN",
        help="print accuracy, precision and recall against the true labels in this column; "
        "for images in a folder for each class, name no column",
    )
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: cuda if present)")
    flags.add_version(parser)
    args = parser.parse_args(argv)

    with console.command("stopped", InputError):
        if args.out and (args.out.exists() or not args.out.parent.is_dir()):
            raise InputError(f"--out {args.out} already exists or has no folder; choose another")
        checkpoint = load_checkpoint(args.run)
        classes = checkpoint["classes"]
        items, true_names = _read(args, checkpoint)
        truth = None
        if true_names is not None:
            truth = scoring.true_classes(true_names, classes, args.input, console.warn)
        device = hardware.choose_device(args.device, console.warn)
        try:
            header, rows = prediction_table(checkpoint, items, device, args.probabilities)
        except torch.OutOfMemoryError:
            sys.exit("error: the GPU ran out of memory; free some, or give --device cpu")
        if args.out:
            files.write_csv(args.out, header, rows)
        if truth is not None:
            predicted = [label for _, label, *_ in rows]
            print(scoring.report(truth, predicted, classes))
        elif not args.out:  # as bytes, so that it is UTF-8 whatever the terminal's encoding
            header, *rows = console.for_output([header, *rows])
            console.write_output(files.to_csv(header, rows).encode())
