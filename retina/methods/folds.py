"""Crossfit as a --method: crossfit.py's loop, run on train.py's learners. Ours, not the paper's.

With `final_epochs` a run has a second stage, in which one new network trains on the labels that the
first stage found. In names, "blind" means out-of-fold. There are N items and C classes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from retina import hardware, upgrade
from retina.methods import crossfit
from retina.methods.setup import Built, Setup
from retina.paper import augment, losses, models
from retina.paper import train as paper
from retina.paper.train import Learner, Lesson
from retina.settings import Settings

# With few items, the result depends heavily on how they are split into folds. Networks on features
# are cheap, so the cross-validation is repeated. Each repeat is called a deal.
_ITEMS_TIMES_DEALS = 1000
MOST_DEALS = 4
_MOST_NARROW = 8  # features, as in a small table, where one of them alone may decide the class
LARGE_BATCH = 512  # rows of features: enough that a CPU's time goes to multiplying matrices
FINAL_LR_FACTOR = 2.5  # from the ResNets' 0.02 to 0.05, as the last network's labels are good


def deals_for(items: int) -> int:
    return max(1, min(MOST_DEALS, _ITEMS_TIMES_DEALS // items))


class Fold(nn.Module):
    """A fold's state. It takes the place of a learner's objective, so that checkpoints hold it."""

    is_blind: Tensor  # (N,): the items that its network never trains on
    power: Tensor  # with the shift (C,), the calibration that `_sharpen` has put into the head
    shift: Tensor

    def __init__(self, is_blind: Tensor, classes: int, test: crossfit.BlindTest) -> None:
        super().__init__()
        self.register_buffer("is_blind", is_blind.clone())
        self.register_buffer("power", torch.ones(()))
        self.register_buffer("shift", torch.zeros(classes))
        self.test = test  # which all folds share


class _ByteDropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return augment.dropout(input, self.p) if self.training and self.p else input


def build(setup: Setup) -> Built:
    settings = setup.settings
    if setup.measured.deals is None:
        group, is_blind = upgrade.seeded_folds(len(setup.inputs), settings.seed)
    else:
        group = setup.group
        is_blind = crossfit.deal(group, setup.dataset.answers, setup.classes, setup.measured.deals)
    test = crossfit.BlindTest(len(setup.inputs))
    settings = replace(settings, precision=precision(settings, setup.inputs.device))
    first_stage = replace(settings, epochs=fold_epochs(settings))  # with its own cosine schedule
    learners = []
    for mask in is_blind:
        net = setup.network()
        net.dropout = _ByteDropout(net.dropout.p)  # torch's own takes an eighth of a CPU run's time
        if _is_narrow(setup.inputs.x):
            _spread_hinges(net)
        learners.append(Learner(net, Fold(mask, setup.classes, test), setup.inputs, first_stage))
    if settings.final_epochs:
        last_stage = replace(
            settings, epochs=settings.final_epochs, lr=FINAL_LR_FACTOR * settings.lr
        )
        learners.append(Learner(setup.network(), nn.Module(), setup.inputs, last_stage))
    return learners, partial(_both_stages, setup, learners, group)


def precision(settings: Settings, device: torch.device) -> str:
    """For large batches of features, "auto" means bfloat16 also on a CPU that has it built in."""
    pays = paper.learns_from_features(settings.backbone) and settings.batch_size >= LARGE_BATCH
    if settings.precision == "auto" and pays and hardware.has_bfloat16(device):
        return "bfloat16"
    return models.choose_precision(settings.precision, device)


def fold_epochs(settings: Settings) -> int:
    return settings.epochs - settings.final_epochs


def classifier(settings: Settings, learners: int, epochs_done: int) -> list[int]:
    """The indices of the learners that predict: the folds, or the last network once it trains."""
    if epochs_done > fold_epochs(settings):
        return [learners - 1]
    return list(range(learners - 1 if settings.final_epochs else learners))


def _is_narrow(x: Tensor) -> bool:
    return x.ndim == 2 and x.shape[1] <= _MOST_NARROW


def _spread_hinges(net: nn.Module) -> None:
    """Give the hidden units random biases, so that their ReLUs bend at different input values.

    After BatchNorm they would all bend at the mean, and be slow to learn a class that is a range of
    one feature's values far from that mean.
    """
    for layer in net.modules():
        if isinstance(layer, nn.BatchNorm1d):
            nn.init.normal_(layer.bias)


def _both_stages(
    setup: Setup, learners: Sequence[Learner], group: Tensor, epochs: range
) -> Iterator[list[Lesson]]:
    switch = fold_epochs(setup.settings)
    yield from _teach(setup, _folds(learners), group, range(epochs.start, min(switch, epochs.stop)))
    if epochs.stop > max(switch, epochs.start):
        yield from _learn_the_labels(setup, learners, range(max(switch, epochs.start), epochs.stop))


def _fit(
    learner: Learner, view: losses.View, targets: Tensor, is_seen: Tensor, epoch: int
) -> dict[str, float]:
    targets = targets.to(learner.inputs.device)
    batches = crossfit.serve(targets, is_seen, view, learner.settings.batch_size)
    return learner.fit(losses.Epoch(batches, partial(crossfit.loss, learner.net)), epoch)


def _teach(
    setup: Setup, folds: Sequence[Learner], group: Tensor, epochs: range
) -> Iterator[list[Lesson]]:
    """`crossfit.teach`, which weighs the answers against any trusted labels itself."""
    inputs = setup.inputs
    # Strong augmentation would make a small network underfit images, as mixup would.
    view = inputs.weak if inputs.x.ndim == 4 else inputs.strong
    if _is_narrow(inputs.x):  # no dropout, since no other feature could replace a dropped one
        view = inputs.plain

    def learn(k: int, targets: Tensor, is_seen: Tensor, epoch: int) -> Lesson:
        return Lesson(k, _fit(folds[k], view, targets, is_seen, epoch))

    loop = crossfit.teach(
        learn,
        partial(_predict, folds),
        _is_blind(folds),
        group,
        setup.dataset.answers,
        setup.start,
        _state(folds[0]).test,
        epochs,
        setup.settings.warmup,
    )
    for epoch, lessons in zip(epochs, loop, strict=True):
        if epoch + 1 == fold_epochs(setup.settings):
            _sharpen(setup, folds)
        yield lessons


def _learn_the_labels(
    setup: Setup, learners: Sequence[Learner], epochs: range
) -> Iterator[list[Lesson]]:
    """The second stage: the last network trains on all the items, with strong augmentation."""
    found = blind(setup, learners)
    posterior = crossfit.weigh(
        found.probs, setup.dataset.answers, setup.start, most_trust=found.trust
    )
    targets = posterior.clone()  # which stay soft only for the items without answers
    answered = setup.dataset.answered()
    targets[answered] = F.one_hot(posterior[answered].argmax(1), setup.classes).float()
    targets = crossfit.stress_trusted(targets, setup.dataset.trusted)
    every_item = torch.ones(len(targets), dtype=torch.bool)
    for epoch in epochs:
        own_epoch = epoch - fold_epochs(setup.settings)
        terms = _fit(learners[-1], setup.inputs.strong, targets, every_item, own_epoch)
        yield [Lesson(len(learners) - 1, terms)]


@torch.no_grad()
def _sharpen(setup: Setup, folds: Sequence[Learner]) -> None:
    """Put the calibration into the heads' weights, so that every later prediction has it."""
    probs = blind(setup, folds).probs
    power, shift = crossfit.sharpening(probs, setup.dataset.answers, setup.start)
    for learner in folds:
        state = _state(learner)
        state.power.fill_(power)
        state.shift.copy_(shift)
        learner.net.head.weight.mul_(power)
        learner.net.head.bias.mul_(power).add_(state.shift)


# ---- What the folds tell the audit


class Blind(NamedTuple):
    """Out-of-fold predictions, and the result of their test."""

    probs: Tensor  # (N, C): from the last epoch, before calibration
    guesses: Tensor  # (N,): the classes that were predicted in the out-of-fold test
    trust: float  # the largest weight that the test allows the predictions


def blind(setup: Setup, learners: Sequence[Learner]) -> Blind:
    folds = _folds(learners)
    answers = setup.dataset.answers
    predict = partial(_predict, folds)
    is_blind = _is_blind(folds)
    test = _state(folds[0]).test
    test.take_once(predict, is_blind, answers, setup.start, setup.group)  # if all was warm-up
    probs = crossfit.blind_probabilities(predict, is_blind, answers, setup.classes)
    return Blind(probs, test.guesses.cpu(), float(test.trust))


def on_new_items(learners: Sequence[Learner], inputs: augment.Inputs) -> Tensor:
    """The mean of the folds' probabilities for these items, before calibration."""
    probs = [_unsharpened(learner, inputs) for learner in _folds(learners)]
    return torch.stack(probs).mean(0).cpu()


def sharpened(learners: Sequence[Learner], probs: Tensor) -> Tensor:
    """Apply the folds' calibration to probabilities (N, C) that do not have it yet."""
    state = _state(learners[0])
    logits = float(state.power) * probs.clamp_min(crossfit.TINY).log() + state.shift.cpu()
    return logits.softmax(1)


def _predict(folds: Sequence[Learner], k: int, rows: Tensor) -> Tensor:
    return _unsharpened(folds[k], folds[k].inputs, rows)


@torch.no_grad()
def _unsharpened(learner: Learner, inputs: augment.Inputs, rows: Tensor | None = None) -> Tensor:
    """Probabilities with the calibration undone, since `crossfit.weigh` fits its own exponent."""
    state = _state(learner)
    logits = torch.cat([learner.net(x)[1] for x in inputs.in_order(rows)])
    return ((logits - state.shift) / state.power).softmax(1)


def _folds(learners: Sequence[Learner]) -> list[Learner]:
    return [learner for learner in learners if isinstance(learner.objective, Fold)]


def _state(learner: Learner) -> Fold:
    assert isinstance(learner.objective, Fold)
    return learner.objective


def _is_blind(folds: Sequence[Learner]) -> Tensor:
    return torch.stack([_state(learner).is_blind for learner in folds]).cpu()
