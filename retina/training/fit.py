"""From resolved settings and a data set to trained networks, by any method.

There are N items, the held-out ones included, and C classes.
"""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from retina import hardware
from retina.console import keep_quiet
from retina.crowd.agreement import percent
from retina.datasets.subsets import set_aside
from retina.encoders.cache import Cache
from retina.encoders.encode import encode, plan
from retina.items import Dataset
from retina.methods import folds
from retina.methods.setup import Setup, set_up
from retina.methods.table import method_of
from retina.paper import train as paper
from retina.paper.augment import Inputs
from retina.paper.models import Network
from retina.paper.train import Learner
from retina.settings import Measured, Settings
from retina.training.log import Log, epoch_figures
from retina.training.progress import Progress


class Trained(NamedTuple):
    """The probabilities are the classifier's: the mean of its networks'."""

    setup: Setup
    learners: list[Learner]
    nets: list[Network]  # those of them that are the classifier
    preprocessing: dict[str, Any]  # how to give the networks new items as they were given these
    dataset: Dataset  # what they learnt from, with every annotator
    is_held_out: Tensor  # (N,)
    x: Tensor  # every item's inputs, before they are standardised
    inputs: Inputs  # and after
    probs: Tensor  # (N, C)
    test_probs: Tensor | None


def fit(
    settings: Settings,
    measured: Measured,
    everything: Dataset,
    log: Log,
    *,
    verbose: bool = False,
    cache: Cache | None = None,
) -> Trained:
    """Train, under what `presets.resolved` has given.

    A `Run` as the `log` keeps each epoch in its folder, and goes on from what that holds.
    `verbose` shows progress bars, and `cache` keeps a frozen backbone's features.
    """
    device = hardware.choose_device(settings.device, keep_quiet)
    is_held_out, dataset = set_aside(settings, everything, keep_quiet)

    # The networks' inputs.
    crop = settings.framing == "crop"
    size = settings.image_size
    how = plan(dataset.train, settings.backbone, size, crop, measured.encoder, measured.input_rules)
    encoded = partial(encode, how=how, device=device, cache=cache or Cache(), verbose=verbose)
    x = encoded(everything.train)
    x_train = x[~is_held_out] if settings.holdout else x
    mean, deviation = paper.statistics(settings.backbone, x_train)
    preprocessing = how | {"mean": mean, "deviation": deviation}
    inputs = Inputs(x_train, mean, deviation, device)
    test = Inputs(encoded(dataset.test), mean, deviation, device) if len(dataset.test) else None

    # The learners, as the log left them.
    log.begin()
    hardware.seed(settings.seed, device)
    method = method_of(settings)
    torch.backends.cudnn.benchmark = method.steady_batches
    resumed = bool(log.history)
    setup = set_up(settings, measured, dataset, inputs, resumed, verbose)
    learners, loop = method.build(setup)
    log.restore(learners)

    # Training. Test labels and true labels are only reported.
    epochs = range(len(log.history), settings.epochs)
    warmup = settings.warmup if method.teaches else 0
    with log.saving_on_exit(), Progress(learners, epochs, warmup, verbose) as progress:
        for epoch, lessons in zip(epochs, loop(epochs), strict=True):
            predicting = folds.classifier(settings, len(learners), epochs_done=epoch + 1)
            accuracy = None
            if test is not None:
                nets = [learners[number].net for number in predicting]
                accuracy = percent(paper.predict(nets, test).argmax(1) == dataset.test.y)
            log.log(lessons, accuracy, dataset.train.y.to(device))
            log.save(learners, predicting, preprocessing)
            progress.end_epoch(epoch_figures(log.history[-1]))

    if settings.holdout:
        inputs = Inputs(x, mean, deviation, device)
    predicting = folds.classifier(settings, len(learners), settings.epochs)
    nets = [learners[number].net for number in predicting]
    probs = paper.predict(nets, inputs)
    test_probs = None if test is None else paper.predict(nets, test)
    return Trained(
        setup, learners, nets, preprocessing, dataset, is_held_out, x, inputs, probs, test_probs
    )
