"""crossfit.py's method on train.py's learners, for a run. Ours, not the paper's.

There are N items and C classes.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from retina import upgrade
from retina.methods import crossfit
from retina.methods.copies import group_near_copies
from retina.methods.setup import Built, Setup
from retina.paper import augment, losses
from retina.paper import train as paper
from retina.paper.train import Learner, Lesson

# On few items one deal of crossfit's folds is a lottery, and networks on features are cheap.
_ITEMS_TIMES_DEALS = 1000
MOST_DEALS = 4
_MOST_NARROW = 8  # inputs, as in a small table: one of them alone may decide the class


def deals_for(items: int) -> int:
    return max(1, min(MOST_DEALS, _ITEMS_TIMES_DEALS // items))


class Fold(nn.Module):
    """In a learner's objective's place: the items (N,) that it never learns.

    They go into the checkpoint, so that a resumed run has the same ones.
    """

    is_blind: Tensor

    def __init__(self, is_blind: Tensor) -> None:
        super().__init__()
        self.register_buffer("is_blind", is_blind.clone())


class _ByteDropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return augment.dropout(input, self.p) if self.training and self.p else input


def build(setup: Setup) -> Built:
    if setup.measured.deals is None:
        group, is_blind = upgrade.seeded_folds(len(setup.inputs), setup.settings.seed)
    else:
        group = group_near_copies(setup.inputs.x)
        is_blind = crossfit.deal(group, setup.dataset.answers, setup.classes, setup.measured.deals)
    learners = []
    for mask in is_blind:
        net = setup.network()
        net.dropout = _ByteDropout(net.dropout.p)  # torch's own draws take an eighth of a CPU's run
        if _is_narrow(setup.inputs.x):
            _spread_hinges(net)
        learners.append(setup.learner(net, Fold(mask)))
    return learners, partial(_teach, setup, learners, group)


def _is_narrow(x: Tensor) -> bool:
    return x.ndim == 2 and x.shape[1] <= _MOST_NARROW


def _spread_hinges(net: nn.Module) -> None:
    """After BatchNorm every ReLU bends at the inputs' mean, and is slow to reach an outer band."""
    for layer in net.modules():
        if isinstance(layer, nn.BatchNorm1d):
            nn.init.normal_(layer.bias)


def _teach(
    setup: Setup, learners: Sequence[Learner], group: Tensor, epochs: range
) -> Iterator[list[Lesson]]:
    """`crossfit.teach`, which weighs the answers against any trusted labels itself."""
    inputs = setup.inputs
    # Strong views would make a small network underfit images, as mixup would.
    view = inputs.weak if inputs.x.ndim == 4 else inputs.strong
    if _is_narrow(inputs.x):  # no other input stands in for one that is dropped
        view = inputs.plain

    def learn(k: int, targets: Tensor, is_seen: Tensor, epoch: int) -> Lesson:
        learner = learners[k]
        targets = targets.to(inputs.device)
        batches = crossfit.serve(targets, is_seen, view, setup.settings.batch_size)
        steps = losses.Epoch(batches, partial(crossfit.loss, learner.net))
        return Lesson(k, learner.fit(steps, epoch))

    loop = crossfit.teach(
        learn,
        partial(_predict, learners),
        _folds_of(learners),
        group,
        setup.dataset.answers,
        setup.classes,
        epochs,
        setup.settings.warmup,
        even=setup.measured.even_classes,
        trusted=setup.dataset.trusted,
    )
    for epoch, lessons in zip(epochs, loop, strict=True):
        if epoch + 1 == setup.settings.epochs:
            _sharpen(setup, learners)
        yield lessons


@torch.no_grad()
def _sharpen(setup: Setup, learners: Sequence[Learner]) -> None:
    """Put `crossfit.sharpening` into the heads, so that every use of the networks has it."""
    answers = setup.dataset.answers
    blind = blind_probabilities(learners, answers)
    even = setup.measured.even_classes
    power, shift = crossfit.sharpening(blind, answers, even, setup.dataset.trusted)
    for learner in learners:
        head = learner.net.head
        head.weight.mul_(power)
        head.bias.mul_(power).add_(shift.to(head.bias))


def blind_probabilities(learners: Sequence[Learner], answers: Tensor) -> Tensor:
    """Each item's probabilities (N, C), from the learners that have never seen it."""
    predict = partial(_predict, learners)
    classes = learners[0].net.classes
    return crossfit.blind_probabilities(predict, _folds_of(learners), answers, classes)


def _folds_of(learners: Sequence[Learner]) -> Tensor:
    return torch.stack([learner.objective.get_buffer("is_blind") for learner in learners]).cpu()


def _predict(learners: Sequence[Learner], k: int, rows: Tensor) -> Tensor:
    return paper.full_pass(learners[k].net, learners[k].inputs, rows).probs
