"""The checkpoint of a run or of the six files, to bytes and back. Nothing in it is unpickled."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch

from retina import upgrade
from retina.paper.data import InputError
from retina.paper.train import all_finite
from retina.upgrade import FORMAT

_UNREADABLE = (pickle.UnpicklingError, RuntimeError, EOFError, OSError)
_NOT_A_CHECKPOINT = (*_UNREADABLE, LookupError, TypeError, ValueError)


def as_bytes(checkpoint: dict[str, Any]) -> bytes:
    content = io.BytesIO()
    torch.save(checkpoint, content)
    return content.getvalue()


def load_checkpoint(run: Path) -> dict[str, Any]:
    """`run` is a run folder, or a checkpoint itself."""
    path = run if run.is_file() else run / "checkpoint.pt"
    if not path.is_file():
        problem = f"{run} has no checkpoint.pt" if run.exists() else f"{run} does not exist"
        remedy = "give the folder of a run that has trained, or the .pt that the six files saved"
        raise InputError(f"{problem}; {remedy}")
    try:
        checkpoint = dict(torch.load(path, map_location="cpu", weights_only=True))
        if "settings" in checkpoint:
            checkpoint = _from_six_files(checkpoint)
        found = checkpoint["format"]
    except _NOT_A_CHECKPOINT:
        problem = f"{path} is damaged or is not RETINA's"
        raise InputError(f"{problem}; restore it, or train again") from None
    if found not in range(1, FORMAT + 1):
        problem = f"{path} has format {found}, and this release reads up to {FORMAT}"
        raise InputError(f"{problem}; upgrade RETINA")

    checkpoint = upgrade.checkpoint(checkpoint)
    numbers = [checkpoint["preprocessing"]["mean"], 1 / checkpoint["preprocessing"]["deviation"]]
    for learner in checkpoint["learners"]:
        numbers.extend(learner["net"].values())
    if not all_finite(numbers):
        raise InputError(f"{path} holds a weight that is not finite; restore it, or train again")
    return checkpoint


def _from_six_files(saved: dict[str, Any]) -> dict[str, Any]:
    """What train.py saves when it is copied out, as far as a prediction needs it.

    `upgrade` adds the first input rules and a float32 encoder, which are what the six files follow.
    """
    settings = saved["settings"]
    preprocessing = {
        "backbone": settings["backbone"],
        "size": settings["image_size"],
        "crop": settings["framing"] == "crop",
        "mean": saved["mean"],
        "deviation": saved["deviation"],
    }
    return {
        "format": FORMAT,
        "classes": saved["classes"],
        "preprocessing": preprocessing,
        "epochs": settings["epochs"],
        "learners": saved["learners"],
        "history": [{} for _ in range(saved["epoch"])],
        "histogram": {},
    }
