"""Apply a trained run to new items: python predict.py RUN INPUT writes item,label,confidence."""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

import data
import engine
import flags
import runs
from encode import encode
from models import Network


def read_items(path: Path, split: str | None) -> data.Items:
    """The images of a folder; or an .npz file's x_test if it has one, else its x_train."""
    if path.is_dir():
        names = data.list_images(path)
        return data.from_files(path, names, [-1] * len(names))
    arrays = data.read_npz(path)
    key = f"x_{split or ('test' if 'x_test' in arrays else 'train')}"
    if key not in arrays:
        raise ValueError(f"{path} has no array named {key}; save the inputs as x_test or x_train")
    x = data.to_inputs(arrays[key], f"{path}: {key}")
    ids, others = arrays.get("ids"), len(arrays.get("x_train", ())) if key == "x_test" else 0
    if ids is None or len(ids) == others:  # beside x_train, the ids are that array's
        ids = np.arange(len(x))
    return data.Items(x, torch.full((len(x),), -1), data.to_names(ids, f"{path}: ids", len(x)))


def predict(run: Path, items: data.Items, device: torch.device) -> list[tuple[str, str, float]]:
    """(item, label, confidence) for each item, from the run's checkpoint alone."""
    checkpoint = runs.load_checkpoint(run)
    saved, classes = checkpoint["preprocessing"], checkpoint["classes"]
    backbone, mean = saved["backbone"], saved["mean"]
    given = "images" if items.is_image else f"{items.x.shape[1]} features"
    if given != (expected := f"{mean.shape[1]} features" if backbone == "mlp" else "images"):
        raise ValueError(f"the run was trained on {expected}, but the input holds {given}; give it the same kind")
    if (done := len(checkpoint["history"])) < checkpoint["epochs"]:
        print(f"note: the run stopped after epoch {done} of {checkpoint['epochs']}", file=sys.stderr)

    nets = []
    for state in checkpoint["learners"]:
        net = Network("mlp" if backbone == "dinov2" else backbone, len(classes), mean.shape[1])
        net.load_state_dict(state["net"])
        nets.append(engine.place(net, device))
    inputs = engine.Inputs(encode(items, backbone, saved["size"], device), mean, saved["deviation"], device)
    confidence, label = (column.tolist() for column in engine.predict(nets, inputs).max(1))
    return [(name, classes[c], round(p, 4)) for name, c, p in zip(items.ids, label, confidence, strict=True)]


def main(argv: Sequence[str] | None = None) -> None:
    parser = flags.Parser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run folder")
    parser.add_argument("input", type=Path, help="an image folder or an .npz file")
    parser.add_argument("--out", type=Path, help="a new CSV file (default: standard output)")
    parser.add_argument("--split", choices=["train", "test"], help="of an .npz (default: test if it has one)")
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: cuda if present)")
    args, header = parser.parse_args(argv), ["item", "label", "confidence"]
    try:
        if args.out and (args.out.exists() or not args.out.parent.is_dir()):
            raise ValueError(f"--out {args.out} already exists or has no folder; choose another")
        rows = predict(args.run, read_items(args.input, args.split), engine.choose_device(args.device))
        if args.out:
            runs.write_csv(args.out, header, rows)
        else:
            sys.stdout.buffer.write(runs.to_csv(header, rows).encode())
    except (ValueError, OSError) as error:
        flags.refuse(str(error))


if __name__ == "__main__":
    main()
