"""Apply a trained run to new items: python predict.py RUN INPUT writes item,label,confidence."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

import data
import engine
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
    own_ids = "ids" in arrays and (key == "x_train" or "x_train" not in arrays)
    ids = data.to_names(arrays["ids"] if own_ids else np.arange(len(x)), f"{path}: ids")
    if len(ids) != len(x):
        raise ValueError(f"{path} has {len(ids)} ids for {len(x)} rows of {key}; give one for each")
    return data.Items(x, torch.full((len(x),), -1), ids)


def predict(run: Path, items: data.Items, device: torch.device) -> list[tuple[str, str, float]]:
    """(item, label, confidence) for each item, from the run's checkpoint alone."""
    checkpoint = runs.load_checkpoint(run)
    backbone, size, mean, deviation = (
        checkpoint["preprocessing"][k] for k in ("backbone", "size", "mean", "deviation")
    )
    given = "images" if items.files or items.x.ndim == 4 else f"{items.x.shape[1]} features"
    if given != (expected := f"{mean.shape[1]} features" if backbone == "mlp" else "images"):
        raise ValueError(f"the run was trained on {expected}, but the input holds {given}; give it the same kind")
    if len(checkpoint["history"]) < checkpoint["epochs"]:
        print(
            f"note: the run stopped after epoch {len(checkpoint['history'])} of {checkpoint['epochs']}", file=sys.stderr
        )

    nets = []
    for state in checkpoint["learners"]:
        net = Network("mlp" if backbone == "dinov2" else backbone, len(checkpoint["classes"]), mean.shape[1])
        net.load_state_dict(state["net"])
        nets.append(engine.place(net, device))
    inputs = engine.Inputs(encode(items, backbone, size, device), mean, deviation, device)
    confidence, label = (column.tolist() for column in engine.predict(nets, inputs).max(1))
    return [
        (name, checkpoint["classes"][c], round(p, 4)) for name, c, p in zip(items.ids, label, confidence, strict=True)
    ]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run folder")
    parser.add_argument("input", type=Path, help="an image folder or an .npz file")
    parser.add_argument("--out", type=Path, help="a new CSV file (default: standard output)")
    parser.add_argument(
        "--split", choices=["train", "test"], help="which array of an .npz (default: x_test if present)"
    )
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
        parser.exit(2, f"error: {' '.join(str(error).split())}\n")


if __name__ == "__main__":
    main()
