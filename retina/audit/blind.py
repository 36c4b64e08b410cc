"""Each item's out-of-fold probabilities, from networks that never saw it.

A classifier that has learnt an item's answers only repeats them. So the audit takes crossfit's own
out-of-fold predictions, or after any other method those of a small crossfit. The code calls such
predictions blind. There are N items, the held-out ones included, and C classes.
"""

import math

import numpy as np
import torch
from torch import Tensor

from retina import hardware
from retina.isolation import CPU
from retina.items import Dataset
from retina.methods import crossfit, folds
from retina.methods.folds import Blind
from retina.methods.setup import Setup, set_up
from retina.paper import augment, data
from retina.paper import train as paper
from retina.settings import Measured, Settings
from retina.training.fit import Trained

# The small crossfit gets fewer passes over more items, in larger batches.
EPOCH_RANGE = (6, 40)
STEPS_PER_PASS = 80
BATCH_RANGE = (64, 1024)
_IMAGES_AT_ONCE = 256


def of_everything(everything: Dataset, trained: Trained) -> Setup:
    """A crossfit run's setup, with any items that it held out and annotators whom it left out."""
    setup = trained.setup
    if not (setup.measured.left_out or trained.is_held_out.any()):
        return setup  # which has found the duplicates and the start already
    measured = setup.measured._replace(left_out=[])
    return set_up(setup.settings, measured, everything, trained.inputs, False, False)


def from_the_folds(trained: Trained, group: Tensor) -> Blind:
    """A crossfit run's own predictions. `group` (N,) has one number for each set of duplicates."""
    learnt = folds.blind(trained.setup, trained.learners)
    is_held_out = trained.is_held_out
    if not is_held_out.any():
        return learnt
    probs = folds.on_new_items(trained.learners, trained.inputs)
    guesses = probs.argmax(1)
    probs[~is_held_out] = learnt.probs
    guesses[~is_held_out] = learnt.guesses
    # No network has seen a held-out item, unless through a copy, which then speaks for it.
    stand_in = _one_of_each(group, is_held_out.argsort(stable=True))
    rows = torch.where(is_held_out, stand_in, torch.arange(len(group)))
    return Blind(probs[rows], guesses[rows], learnt.trust)


def _one_of_each(group: Tensor, order: Tensor) -> Tensor:
    """For each item (N,), the one of its `group` that comes first in `order` (N,)."""
    _, first = np.unique(group[order].numpy(), return_index=True)
    return order[torch.from_numpy(first)[group]]


def small_crossfit(
    everything: Dataset, x: Tensor, even: bool, seed: int, device: torch.device
) -> Setup:
    """Small networks on the inputs `x` themselves: a trained one's features betray the answers.

    Images are made small, and learnt on the `device`. Features are quick enough on the CPU.
    """
    items = len(x)
    is_image = x.ndim == 4
    if is_image and x.shape[2] > data.CIFAR_SIZE:
        parts = x.split(_IMAGES_AT_ONCE)
        x = torch.cat([data.to_square(part, data.CIFAR_SIZE, crop=False) for part in parts])
    inputs = augment.Inputs(x, *augment.statistics(x), device if is_image else CPU)

    epochs = int(np.clip(round(paper.EPOCHS_TIMES_ROOT_ITEMS / math.sqrt(items)), *EPOCH_RANGE))
    settings = Settings(
        method="crossfit",
        backbone="cnn" if is_image else "mlp",
        epochs=epochs,
        warmup=crossfit.warmup_for(epochs, on_features=not is_image),
        final_epochs=0,
        batch_size=int(np.clip(items // STEPS_PER_PASS, *BATCH_RANGE)),
        optimizer="adamw",
        lr=paper.OUR_PIXELS.lr if is_image else crossfit.LR,
        graphs=False,
        seed=seed,
    )
    measured = Measured([], None, even, 1 if is_image else folds.deals_for(items), None)
    return set_up(settings, measured, everything, inputs, resumed=False, verbose=False)


def from_a_small_crossfit(setup: Setup) -> Blind:
    hardware.seed(setup.settings.seed, setup.inputs.device)  # whatever was drawn before it
    learners, loop = folds.build(setup)
    for _ in loop(range(setup.settings.epochs)):
        pass
    return folds.blind(setup, learners)
