"""Apply a trained run to new items: python predict.py RUN INPUT writes item,label,confidence."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from retina import console, files, flags, hardware, inference, scoring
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


def _read_table(path: Path, run: Path) -> Items:
    columns = load_checkpoint(run)["preprocessing"]["columns"]
    if not columns:
        raise InputError(f"{run} was not trained on a table; give it images or an .npz file")
    return item_table.read_new_items(path, columns, console.warn)


def _read_truth(path: Path, run: Path, items: Items, column: str) -> tuple[np.ndarray, list[str]]:
    """Each item's true class number, and the run's classes."""
    checkpoint = load_checkpoint(run)
    if bool(column) != bool(items.columns):
        raise InputError("give --truth COLUMN for a table, or --truth alone for class folders")
    if column:
        cells = item_table.read_truth(path, checkpoint["preprocessing"]["columns"], column)
    else:
        cells = scoring.class_folders(items)
    classes = checkpoint["classes"]
    return scoring.true_classes(cells, classes, path, console.warn), classes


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
    run: Path, items: Items, device: torch.device, every_class: bool
) -> tuple[list[str], list[tuple]]:
    """A header, and a row for each item."""
    checkpoint = load_checkpoint(run)
    done = len(checkpoint["history"])
    planned = checkpoint["epochs"]
    cache = Cache(on_disk=True)
    nets = inference.networks(checkpoint)
    how = checkpoint["preprocessing"]
    probs = inference.probabilities(nets, how, items, device, cache, verbose=True)  # (N, C)
    if done < planned:
        print(f"note: the run stopped after epoch {done} of {planned}", file=sys.stderr)

    classes = checkpoint["classes"]
    labels = [classes[number] for number in probs.argmax(1).tolist()]
    figures = probs.amax(1, keepdim=True)
    header = HEADER
    if every_class:
        figures = torch.cat([figures, probs], dim=1)
        header = [*HEADER, *(f"p_{name}" for name in classes)]
    rounded = figures.double().round(decimals=DECIMALS).tolist()
    for row in _without_inputs(items):
        labels[row] = ""
        rounded[row] = [None] * figures.shape[1]
    rows = zip(items.ids, labels, rounded, strict=True)
    return header, [(item, label, *values) for item, label, values in rows]


def _without_inputs(items: Items) -> list[int]:
    rows = inference.rows_without_inputs(items)
    if rows:
        names = console.listing([items.ids[row] for row in rows])
        console.warn(f"note: {len(rows):,} items have no inputs, and so get no label: {names}")
    return rows


def main(argv: Sequence[str] | None = None) -> None:
    parser = flags.Parser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run folder, or a checkpoint of the six files")
    parser.add_argument("input", type=Path, help="a table, an image, a folder of them or an .npz")
    parser.add_argument("more", type=Path, nargs="*", default=[], help="more images")
    parser.add_argument("--probabilities", action="store_true", help="add a column for each class")
    parser.add_argument("--out", type=Path, help="a new CSV file (default: standard output)")
    parser.add_argument(
        "--split", choices=["train", "test"], help="of an .npz (default: test if it has one)"
    )
    parser.add_argument(
        "--truth",
        nargs="?",
        const="",
        metavar="COLUMN",
        help="print a score against this column, or alone against the images' class folders",
    )
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: cuda if present)")
    args = parser.parse_args(argv)

    with console.command("stopped", InputError):
        if args.out and (args.out.exists() or not args.out.parent.is_dir()):
            raise InputError(f"--out {args.out} already exists or has no folder; choose another")
        if args.more:
            items = image_files([args.input, *args.more])
        elif item_table.is_table(args.input):
            items = _read_table(args.input, args.run)
        else:
            items = read_items(args.input, args.split)
        truth = None
        if args.truth is not None:
            truth, classes = _read_truth(args.input, args.run, items, args.truth)
        device = hardware.choose_device(args.device, console.warn)
        try:
            header, rows = prediction_table(args.run, items, device, args.probabilities)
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
