"""crossfit.py's method on train.py's learners, for a run. Ours, not the paper's.

With `final_epochs` a run has a second stage, in which one new network learns the folds' labels.
There are N items and C classes.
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

# On few items one deal of crossfit's folds is a lottery, and networks on features are cheap.
_ITEMS_TIMES_DEALS = 1000
MOST_DEALS = 4
_MOST_NARROW = 8  # inputs, as in a small table: one of them alone may decide the class
LARGE_BATCH = 512  # rows of features, which a CPU spends its time multiplying
FINAL_LR_FACTOR = 2.5  # from the ResNets' 0.02 to 0.05, as the last network's labels are good


def deals_for(items: int) -> int:
    return max(1, min(MOST_DEALS, _ITEMS_TIMES_DEALS // items))


class Fold(nn.Module):
    """In a learner's objective's place: what a resumed run and the audit need to know of it."""

    is_blind: Tensor  # (N,): the items that it never learns
    power: Tensor  # this and the shift (C,) are what `_sharpen` has put into its head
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
    first_stage = replace(settings, epochs=fold_epochs(settings))  # each has its own cosine
    learners = []
    for mask in is_blind:
        net = setup.network()
        net.dropout = _ByteDropout(net.dropout.p)  # torch's own draws take an eighth of a CPU's run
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
    """Here "auto" is bfloat16 on a CPU too, where it has that in hardware and it pays."""
    pays = paper.learns_from_features(settings.backbone) and settings.batch_size >= LARGE_BATCH
    if settings.precision == "auto" and pays and hardware.has_bfloat16(device):
        return "bfloat16"
    return models.choose_precision(settings.precision, device)


def fold_epochs(settings: Settings) -> int:
    return settings.epochs - settings.final_epochs


def classifier(settings: Settings, learners: int, epochs_done: int) -> list[int]:
    """Which of so many learners predict: all but a last network, until that has begun to learn."""
    if epochs_done > fold_epochs(settings):
        return [learners - 1]
    return list(range(learners - 1 if settings.final_epochs else learners))


def _is_narrow(x: Tensor) -> bool:
    return x.ndim == 2 and x.shape[1] <= _MOST_NARROW


def _spread_hinges(net: nn.Module) -> None:
    """After BatchNorm every ReLU bends at the inputs' mean, and is slow to reach an outer band."""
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
    # Strong views would make a small network underfit images, as mixup would.
    view = inputs.weak if inputs.x.ndim == 4 else inputs.strong
    if _is_narrow(inputs.x):  # no other input stands in for one that is dropped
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
    """A fold sees two thirds of the items in weak views. This network sees all, in strong ones."""
    found = blind(setup, learners)
    posterior = crossfit.weigh(
        found.probs, setup.dataset.answers, setup.start, most_trust=found.trust
    )
    targets = posterior.clone()  # for an item without answers, whose label is only a guess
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
    """Put `crossfit.sharpening` into the heads, so that every use of the networks has it."""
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
    """Predictions from networks that never saw the item."""

    probs: Tensor  # (N, C): the last ones, as they were before any sharpening
    guesses: Tensor  # (N,): the classes of the `crossfit.BlindTest`
    trust: float  # and its trust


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
    """The mean of the folds' probabilities for these items, before any sharpening."""
    probs = [_unsharpened(learner, inputs) for learner in _folds(learners)]
    return torch.stack(probs).mean(0).cpu()


def sharpened(learners: Sequence[Learner], probs: Tensor) -> Tensor:
    """Such probabilities (N, C), made as sure as the folds' own heads make theirs."""
    state = _state(learners[0])
    logits = float(state.power) * probs.clamp_min(crossfit.TINY).log() + state.shift.cpu()
    return logits.softmax(1)


def _predict(folds: Sequence[Learner], k: int, rows: Tensor) -> Tensor:
    return _unsharpened(folds[k], folds[k].inputs, rows)


@torch.no_grad()
def _unsharpened(learner: Learner, inputs: augment.Inputs, rows: Tensor | None = None) -> Tensor:
    """`crossfit.weigh` fits a power of its own, which must not come on top of the head's."""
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
