"""A checkpoint's networks, applied to new items as they were to the training items."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from retina import hardware
from retina.audit.calibration import recalibrated
from retina.encoders.backbones import is_frozen
from retina.encoders.cache import Cache
from retina.encoders.encode import encode, takes_images
from retina.items import Items
from retina.paper import models
from retina.paper import train as paper
from retina.paper.augment import Inputs
from retina.paper.data import InputError
from retina.paper.models import Network
from retina.tables.cells import BLANKS


def networks(checkpoint: dict[str, Any]) -> list[Network]:
    backbone = checkpoint["preprocessing"]["backbone"]
    if not (backbone in models.BACKBONES or is_frozen(backbone)):
        raise InputError(f"the run has the backbone {backbone}; add it to models.BACKBONES again")
    input_size = checkpoint["preprocessing"]["mean"].shape[1]

    learners = checkpoint["learners"]
    nets = []
    for number in checkpoint.get("classifier", range(len(learners))):
        net = paper.new_network(backbone, len(checkpoint["classes"]), input_size)
        net.load_state_dict(learners[number]["net"])
        nets.append(net)
    return nets


def probabilities(
    nets: Sequence[Network],
    how: dict[str, Any],
    items: Items,
    device: torch.device,
    cache: Cache,
    verbose: bool,
) -> torch.Tensor:
    """The mean of the networks' probabilities, (N, C). It moves the networks to the device."""
    check_same_kind(items, how)
    if how["encoder"] and not hardware.has_bfloat16(device):  # emulating it would be slow
        how = how | {"encoder": how["encoder"] | {"precision": "float32"}}
    x = encode(items, how, device, cache, verbose)
    inputs = Inputs(x, how["mean"], how["deviation"], device)
    probs = paper.predict([models.place(net, device) for net in nets], inputs)

    is_finite = probs.isfinite().all(1)
    if not is_finite.all():
        name = items.ids[int((~is_finite).nonzero()[0])]
        raise InputError(f"the prediction for item {name} is not finite; check its values")
    return recalibrated(probs, how.get("calibration"))


def rows_without_inputs(items: Items) -> list[int]:
    """The rows of a table whose inputs are all gaps. They get no label."""
    rows = list(range(len(items))) if items.columns else []
    for _, kind, cells in items.columns:
        if isinstance(cells, np.ndarray):
            rows = [row for row in rows if np.isnan(cells[row])]
        else:
            gaps = {"", *BLANKS} if kind == "number" else {""}
            rows = [row for row in rows if cells[row].lower() in gaps]
    return rows


def check_same_kind(items: Items, preprocessing: dict[str, Any]) -> None:
    """Refuse another kind of input than the run's, or features of another width."""
    given = "images" if items.is_image else f"{items.x.shape[1]} features"
    if items.columns:
        given = "a table or texts"
    if preprocessing["columns"]:
        expected = "a table or texts"
    elif takes_images(preprocessing["backbone"]):
        expected = "images"
    else:
        expected = f"{preprocessing['mean'].shape[1]} features"
    if given != expected:
        raise InputError(
            f"the run was trained on {expected}, but the input holds {given}; give it the same kind"
        )
