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

import console
import data
import engine
import files
import flags
import hardware
import runs
from encode import encode, note_dark_images, takes_images
from models import Network

HEADER = ["item", "label", "confidence"]
DECIMALS = 4


def read_items(path: Path, split: str | None) -> data.Items:
    """The images of a folder; or an .npz file's x_test if it has one, else its x_train."""
    if path.is_dir():
        names = data.list_images(path)
        return data.from_files(path, names, [data.NO_LABEL] * len(names))

    arrays = data.read_npz(path)
    if not split:
        split = "test" if "x_test" in arrays else "train"
    key = f"x_{split}"
    if key not in arrays:
        raise ValueError(f"{path} has no array named {key}; save the inputs as x_test or x_train")
    x = data.to_inputs(arrays[key], f"{path}: {key}")
    y = torch.full((len(x),), data.NO_LABEL)
    if not has_own_ids(arrays, split):
        return data.numbered(x, y)
    return data.Items(x, y, data.to_names(arrays["ids"], f"{path}: ids", len(x)))


def has_own_ids(arrays: dict[str, np.ndarray], split: str) -> bool:
    """Whether the array `ids` names this split's rows. If it fits x_train, it names those."""
    if "ids" not in arrays:
        return False
    if split == "test" and "x_train" in arrays:
        return arrays["ids"].size != len(arrays["x_train"])
    return arrays["ids"].size > 0


def predict(run: Path, items: data.Items, device: torch.device) -> list[tuple[str, str, float]]:
    """(item, label, confidence) for each item, from the run's checkpoint alone."""
    checkpoint = runs.load_checkpoint(run)
    preprocessing = checkpoint["preprocessing"]
    nets = load_networks(checkpoint, device)
    check_same_kind(items, preprocessing)

    done = len(checkpoint["history"])
    planned = checkpoint["epochs"]
    if done < planned:
        print(f"note: the run stopped after epoch {done} of {planned}", file=sys.stderr)

    note_dark_images(items)
    x = encode(
        items, preprocessing["backbone"], preprocessing["size"], device, preprocessing["crop"]
    )
    inputs = engine.Inputs(x, preprocessing["mean"], preprocessing["deviation"], device)
    probs = engine.predict(nets, inputs)  # (N, C)
    is_finite = probs.isfinite().all(1)
    if not is_finite.all():
        name = items.ids[int((~is_finite).nonzero()[0])]
        raise ValueError(f"the prediction for item {name} is not finite; check its values")
    confidence, label = probs.max(1)

    labels = [checkpoint["classes"][number] for number in label.tolist()]
    confidences = [round(value, DECIMALS) for value in confidence.tolist()]
    return list(zip(items.ids, labels, confidences, strict=True))


def load_networks(checkpoint: dict[str, Any], device: torch.device) -> list[Network]:
    backbone = checkpoint["preprocessing"]["backbone"]
    if backbone == "dinov2":  # it is frozen, and what was trained is the mlp on its features
        backbone = "mlp"
    input_size = checkpoint["preprocessing"]["mean"].shape[1]

    nets = []
    for learner in checkpoint["learners"]:
        net = Network(backbone, len(checkpoint["classes"]), input_size)
        net.load_state_dict(learner["net"])
        nets.append(engine.place(net, device))
    return nets


def check_same_kind(items: data.Items, preprocessing: dict[str, Any]) -> None:
    """Refuse features for a run on images, images for one on features, or another width."""
    given = "images" if items.is_image else f"{items.x.shape[1]} features"
    if takes_images(preprocessing["backbone"]):
        expected = "images"
    else:
        expected = f"{preprocessing['mean'].shape[1]} features"
    if given != expected:
        raise ValueError(
            f"the run was trained on {expected}, but the input holds {given}; give it the same kind"
        )


def main(argv: Sequence[str] | None = None) -> None:
    parser = flags.Parser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run folder")
    parser.add_argument("input", type=Path, help="an image folder or an .npz file")
    parser.add_argument("--out", type=Path, help="a new CSV file (default: standard output)")
    parser.add_argument(
        "--split", choices=["train", "test"], help="of an .npz (default: test if it has one)"
    )
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: cuda if present)")
    args = parser.parse_args(argv)

    with console.command("stopped"):
        if args.out and (args.out.exists() or not args.out.parent.is_dir()):
            raise ValueError(f"--out {args.out} already exists or has no folder; choose another")
        items = read_items(args.input, args.split)
        device = hardware.choose_device(args.device)
        rows = predict(args.run, items, device)
        if args.out:
            files.write_csv(args.out, HEADER, rows)
        else:  # as bytes, so that the output is UTF-8 whatever the terminal's encoding
            console.write_output(files.to_csv(HEADER, rows).encode())


if __name__ == "__main__":
    main()
