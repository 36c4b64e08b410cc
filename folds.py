"""crossfit.py's method on the engine's learners, for a run. Ours, not the paper's.

There are N items and C classes.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn

import augment
import crossfit
import engine
from engine import Inputs, Learner, Lesson, Recipe
from models import Network


class Fold(nn.Module):
    """In a learner's objective's place: the items (N,) that it never learns.

    If they are `kept`, they go into the checkpoint, so that a resumed run has the same ones.
    """

    is_blind: Tensor

    def __init__(self, is_blind: Tensor, kept: bool = True) -> None:
        super().__init__()
        self.register_buffer("is_blind", is_blind.clone(), persistent=kept)


class _ByteDropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return augment.dropout(input, self.p) if self.training and self.p else input


def make_learner(net: Network, fold: Fold, inputs: Inputs, recipe: Recipe) -> Learner:
    net.dropout = _ByteDropout(net.dropout.p)  # on a CPU, torch's own draws take an eighth of a run
    return Learner(net, fold, inputs, recipe)


def teach(
    learners: Sequence[Learner],
    group: Tensor,
    answers: Tensor,
    trusted: Tensor | None,
    even: bool,
    warmup: int,
    epochs: range,
    is_blind: Tensor | None = None,
) -> Iterator[list[Lesson]]:
    """`crossfit.teach`. Without `is_blind` (learners, N), each learner has its own `Fold`."""
    if is_blind is None:
        is_blind = _folds_of(learners)
    inputs = learners[0].inputs
    # Strong views would make a small network underfit images, as mixup would.
    view = inputs.weak if inputs.x.ndim == 4 else inputs.strong

    def learn(k: int, targets: Tensor, is_seen: Tensor, epoch: int) -> Lesson:
        learner = learners[k]
        targets = targets.to(inputs.device)
        steps = crossfit.steps(learner.net, targets, is_seen, view, learner.recipe.batch_size)
        return Lesson(k, learner.fit(steps, epoch))

    predict = partial(_predict, learners)
    classes = learners[0].net.classes
    loop = partial(crossfit.teach, learn, predict, is_blind, group, even=even, trusted=trusted)
    return loop(answers, classes, epochs, warmup)


def blind_probabilities(learners: Sequence[Learner], answers: Tensor) -> Tensor:
    """Each item's probabilities (N, C), from the learners that have never seen it."""
    predict = partial(_predict, learners)
    classes = learners[0].net.classes
    return crossfit.blind_probabilities(predict, _folds_of(learners), answers, classes)


def _folds_of(learners: Sequence[Learner]) -> Tensor:
    return torch.stack([learner.objective.get_buffer("is_blind") for learner in learners]).cpu()


def _predict(learners: Sequence[Learner], k: int, rows: Tensor) -> Tensor:
    return engine.full_pass(learners[k].net, learners[k].inputs, rows).probs


# ---- Kept for programs, and runs, of a release


def deal(items: int, seed: int) -> Tensor:
    """Each item's fold (N,), in a run whose config.json has no `deals`."""
    return crossfit.deal_folds(items, torch.Generator().manual_seed(seed))


def _as_masks(fold: Tensor, learners: Sequence[Learner]) -> Tensor:
    """A learner that has its own `Fold` is blind to no other, so that one counts."""
    if isinstance(learners[0].objective, Fold):
        return _folds_of(learners)
    return fold == torch.arange(len(learners))[:, None]


def cross_fit(
    learners: Sequence[Learner],
    answers: Tensor,
    trusted: Tensor | None,
    fold: Tensor,
    even: bool,
    epochs: range,
    warmup: int,
) -> Iterator[list[Lesson]]:
    apart = torch.arange(len(fold))
    return teach(learners, apart, answers, trusted, even, warmup, epochs, _as_masks(fold, learners))


def predict_blind(learners: Sequence[Learner], fold: Tensor) -> Tensor:
    predict = partial(_predict, learners)
    no_answers = torch.zeros(0, 3, dtype=torch.long)
    masks = _as_masks(fold, learners)
    return crossfit.blind_probabilities(predict, masks, no_answers, learners[0].net.classes)
