"""Apply a trained run to new items: python predict.py RUN INPUT writes item,label,confidence."""

if __name__ == "__main__":  # the imports take seconds, in which someone may press Ctrl-C
    import console

    console.guard_imports()

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

import classifier
import console
import data
import engine
import files
import flags
import hardware
import runs
from answers import item_table
from data import InputError
from encode import encode, note_dark_images, takes_images
from models import Network

HEADER = ["item", "label", "confidence"]
DECIMALS = 4


def read_items(path: Path, split: str | None) -> data.Items:
    """An image, those of a folder, or an .npz file's x_test if it has one and else its x_train."""
    if not path.exists():
        raise InputError(f"{path} does not exist; give a table, an image, a folder or an .npz file")
    if is_image_file(path):
        return image_files([path])
    if path.is_dir():
        names = data.list_images(path)
        return data.from_files(path, names, [data.NO_LABEL] * len(names))

    arrays = data.read_npz(path)
    if not split:
        split = "test" if "x_test" in arrays else "train"
    key = f"x_{split}"
    if key not in arrays:
        raise InputError(f"{path} has no array named {key}; save the inputs as x_test or x_train")
    x = data.to_inputs(arrays[key], f"{path}: {key}")
    y = torch.full((len(x),), data.NO_LABEL)
    if not has_own_ids(arrays, split):
        return data.numbered(x, y)
    return data.Items(x, y, data.to_names(arrays["ids"], f"{path}: ids", len(x)))


def _read_table(path: Path, run: Path) -> data.Items:
    columns = runs.load_checkpoint(run)["preprocessing"].get("columns")
    if not columns:
        raise InputError(f"{run} was not trained on a table; give it images or an .npz file")
    return item_table.read_new_items(path, columns, console.warn)


def is_image_file(path: Path) -> bool:
    return path.is_file() and data.IMAGE_NAME.fullmatch(path.name) is not None


def image_files(paths: Sequence[Path]) -> data.Items:
    """Items that are named by these paths, as they were given."""
    for path in paths:
        if not is_image_file(path):
            raise InputError(f"{path} is no image file; give images, one folder, or one .npz file")
    names = [path.as_posix() for path in paths]
    return data.from_files(Path(), names, [data.NO_LABEL] * len(names))


def has_own_ids(arrays: dict[str, np.ndarray], split: str) -> bool:
    """Whether the array `ids` names this split's rows. If it fits x_train, it names those."""
    if "ids" not in arrays:
        return False
    if split == "test" and "x_train" in arrays:
        return arrays["ids"].size != len(arrays["x_train"])
    return arrays["ids"].size > 0


def predict(run: Path, items: data.Items, device: torch.device) -> list[tuple[str, str, float]]:
    """(item, label, confidence) for each item, from the run's checkpoint alone."""
    _, rows = prediction_table(run, items, device, every_class=False)
    return rows


def prediction_table(
    run: Path, items: data.Items, device: torch.device, every_class: bool
) -> tuple[list[str], list[tuple]]:
    """A header, and a row for each item."""
    checkpoint = runs.load_checkpoint(run)
    done = len(checkpoint["history"])
    planned = checkpoint["epochs"]
    probs = probabilities(checkpoint, items, device)  # (N, C)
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
    rows = zip(items.ids, labels, rounded, strict=True)
    return header, [(item, label, *values) for item, label, values in rows]


def probabilities(
    checkpoint: dict[str, Any], items: data.Items, device: torch.device, cache: bool = True
) -> torch.Tensor:
    """The mean of the networks' probabilities, (N, C). `cache` is for a frozen backbone."""
    nets = classifier.networks(checkpoint)
    return apply(nets, checkpoint["preprocessing"], items, device, cache)


def apply(
    nets: Sequence[Network],
    how: dict[str, Any],
    items: data.Items,
    device: torch.device,
    cache: bool = True,
    verbose: bool = True,
) -> torch.Tensor:
    """The same, from networks and their preprocessing. It moves the networks to the device."""
    check_same_kind(items, how)
    note_dark_images(items)
    encoder = how.get("encoder")
    if encoder and not hardware.has_bfloat16(device):  # emulating it would be slow
        encoder = encoder | {"precision": "float32"}
    columns = how.get("columns", ())
    x = encode(
        items, how["backbone"], how["size"], device, how["crop"], cache, verbose, encoder, columns
    )
    inputs = engine.Inputs(x, how["mean"], how["deviation"], device)
    probs = engine.predict([engine.place(net, device) for net in nets], inputs)

    is_finite = probs.isfinite().all(1)
    if not is_finite.all():
        name = items.ids[int((~is_finite).nonzero()[0])]
        raise InputError(f"the prediction for item {name} is not finite; check its values")
    return classifier.recalibrated(probs, how.get("calibration"))


def check_same_kind(items: data.Items, preprocessing: dict[str, Any]) -> None:
    """Refuse another kind of input than the run's, or features of another width."""
    given = "images" if items.is_image else f"{items.x.shape[1]} features"
    if items.columns:
        given = "a table or texts"
    if preprocessing.get("columns"):
        expected = "a table or texts"
    elif takes_images(preprocessing["backbone"]):
        expected = "images"
    else:
        expected = f"{preprocessing['mean'].shape[1]} features"
    if given != expected:
        raise InputError(
            f"the run was trained on {expected}, but the input holds {given}; give it the same kind"
        )


def main(argv: Sequence[str] | None = None) -> None:
    parser = flags.Parser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run folder")
    parser.add_argument("input", type=Path, help="a table, an image, a folder of them or an .npz")
    parser.add_argument("more", type=Path, nargs="*", default=[], help="more images")
    parser.add_argument("--probabilities", action="store_true", help="add a column for each class")
    parser.add_argument("--out", type=Path, help="a new CSV file (default: standard output)")
    parser.add_argument(
        "--split", choices=["train", "test"], help="of an .npz (default: test if it has one)"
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
        device = hardware.choose_device(args.device)
        try:
            header, rows = prediction_table(args.run, items, device, args.probabilities)
        except torch.OutOfMemoryError:
            sys.exit("error: the GPU ran out of memory; free some, or give --device cpu")
        if args.out:
            files.write_csv(args.out, header, rows)
        else:  # as bytes, so that the output is UTF-8 whatever the terminal's encoding
            console.write_output(files.to_csv(header, rows).encode())


if __name__ == "__main__":
    main()
