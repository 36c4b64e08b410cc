"""A run's checkpoint.pt, to bytes and back. Nothing in it is unpickled."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch

from retina import upgrade
from retina.paper.data import InputError
from retina.paper.train import all_finite
from retina.upgrade import FORMAT


def as_bytes(checkpoint: dict[str, Any]) -> bytes:
    content = io.BytesIO()
    torch.save(checkpoint, content)
    return content.getvalue()


def load_checkpoint(folder: Path) -> dict[str, Any]:
    path = folder / "checkpoint.pt"
    if not path.is_file():
        remedy = "give the folder of a run that has trained"
        raise InputError(f"{folder} has no checkpoint.pt; {remedy}")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        found = checkpoint["format"]
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, TypeError):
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
