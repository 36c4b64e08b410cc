"""A run's blind predictions: crossfit.py's method on the engine's learners. Ours, not the paper's.

`crossfit.fit` is the same loop for feature vectors alone, so that its file can be copied.
There are N items and C classes.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

import crossfit
import engine
from engine import Learner, Lesson
from losses import where


def deal(items: int, seed: int) -> Tensor:
    """Each item's fold. It depends on the seed alone, so a resumed run finds the same ones."""
    return crossfit.deal_folds(items, torch.Generator().manual_seed(seed))


def cross_fit(
    learners: Sequence[Learner],
    answers: Tensor,
    trusted: Tensor | None,
    fold: Tensor,
    even: bool,
    epochs: range,
    warmup: int,
) -> Iterator[list[Lesson]]:
    """Learner k learns the items whose `fold` (N,) is not k. Yields after each epoch."""
    inputs = learners[0].inputs
    # Strong views would make a small network underfit images, as mixup would.
    view = inputs.weak if inputs.x.ndim == 4 else inputs.strong
    for epoch in epochs:
        if epoch < warmup:
            targets = crossfit.agreement_targets(answers, len(inputs), learners[0].net.classes)
        else:
            blind = predict_blind(learners, fold)
            targets = crossfit.weigh(blind, answers, even=even, trusted=trusted)
        targets = crossfit.stress_trusted(targets, trusted).to(inputs.device)

        lessons = []
        for k, learner in enumerate(learners):
            steps = crossfit.steps(learner.net, targets, fold != k, view, learner.recipe.batch_size)
            lessons.append(Lesson(k, learner.fit(steps, epoch)))
        yield lessons


def predict_blind(learners: Sequence[Learner], fold: Tensor) -> Tensor:
    """Each item's probabilities (N, C), from the one network that has never seen it."""
    blind = torch.zeros(len(fold), learners[0].net.classes)
    for k in fold.unique().tolist():
        rows = where(fold == k)
        blind[rows] = engine.full_pass(learners[k].net, learners[k].inputs, rows).probs.cpu()
    return blind
