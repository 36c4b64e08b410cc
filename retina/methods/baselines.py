"""What RETINA is compared with.

The baselines share one loop, with RETINA's backbone, weak views and schedule. One either trains on
a label per item, which aggregation.py finds, or learns a model of the annotators from
crowd_models.py. Every method predicts with its classifier alone.

There are N items and C classes. `answers` has a row (item, annotator, class) per answer.
See docs/baselines.md.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import tqdm

from retina.console import shows_bars, warn
from retina.crowd import aggregation
from retina.methods.crowd_models import CrowdModel
from retina.methods.setup import Built, Setup
from retina.paper.augment import Inputs
from retina.paper.losses import (
    Batches,
    Epoch,
    Steps,
    batches,
    mixup,
    supervised,
    supervised_loss,
    where,
)
from retina.paper.models import Network
from retina.paper.train import Learner, Lesson, full_pass

CROWDLAB_FOLDS = 5


def train(learners: Sequence[Learner], epochs: range) -> Iterator[list[Lesson]]:
    """The shared loop. An objective maps (network, inputs, batch size, epoch) to its steps."""
    for epoch in epochs:
        lessons = []
        for number, learner in enumerate(learners):
            batch_size = learner.settings.batch_size
            steps = learner.objective(learner.net, learner.inputs, batch_size, epoch)
            terms = learner.fit(steps, epoch)
            lessons.append(Lesson(number, terms))
        yield lessons


# ---- Objectives with one label per item


class Plain(nn.Module):
    """Cross-entropy on `labels`, (N,), with -1 for none."""

    labels: Tensor

    def __init__(self, labels: Tensor) -> None:
        super().__init__()
        # A buffer goes into the checkpoint, so a resumed run need not aggregate again.
        self.register_buffer("labels", labels)

    def forward(self, net: Network, inputs: Inputs, batch_size: int, epoch: int) -> Steps:
        return supervised(net, self.labels, inputs.weak, batch_size)


class Mixed(Plain):
    """A control of ours: the same labels under RETINA's strong views and mixup, but no teaching."""

    def forward(self, net: Network, inputs: Inputs, batch_size: int, epoch: int) -> Steps:
        return Epoch(self.serve(inputs, batch_size, net.classes), partial(supervised_loss, net))

    def serve(self, inputs: Inputs, batch_size: int, classes: int) -> Batches:
        rows = batches(where(self.labels >= 0), batch_size)
        for index, x in zip(rows, inputs.strong(rows), strict=True):
            targets = F.one_hot(self.labels[index], classes).float()  # (B, C)
            yield mixup(x, targets)


class Member(nn.Module):
    """Network m of an Ensemble. It learns column m of `labels(epoch)`, as in RETINA's warm-up."""

    def __init__(self, labels: Callable[[int], Tensor], m: int) -> None:
        super().__init__()
        self.labels = labels
        self.m = m

    def forward(self, net: Network, inputs: Inputs, batch_size: int, epoch: int) -> Steps:
        own_labels = self.labels(epoch)[:, self.m]  # (N,)
        return supervised(net, own_labels, inputs.weak, batch_size)


# ---- Where the labels (N,) come from


def vote(setup: Setup) -> Tensor:
    ties = setup.settings.ties
    return aggregation.majority_vote(setup.answers, len(setup.inputs), setup.classes, ties)


def dawid_skene(setup: Setup) -> Tensor:
    return aggregation.fast_dawid_skene(setup.answers, len(setup.inputs), setup.classes)


def true_labels(setup: Setup) -> Tensor:
    return setup.dataset.train.y.clone()


def crowdlab(setup: Setup) -> Tensor:
    """CROWDLAB's labels (Goh et al. 2022), (N,): the consensus of the answers and a classifier.

    Each fold's probabilities come from a network that learnt the other folds' majority vote. One
    that had seen the fold would only repeat its vote.
    """
    majority = vote(setup)
    if setup.resumed:  # the checkpoint holds its labels, and will replace these
        return majority
    answered = where(majority >= 0)
    shuffled = answered[torch.randperm(len(answered))]
    parts = shuffled.tensor_split(min(CROWDLAB_FOLDS, len(answered)))

    probs = torch.zeros(len(majority), setup.classes)
    for fold in tqdm(parts, unit="fold", disable=not shows_bars(setup.verbose)):
        if setup.verbose and not shows_bars(setup.verbose):
            warn(f"training on a fold of {len(parts)}")
        other_folds = majority.index_fill(0, fold, -1)
        learner = setup.learner(setup.network(), Plain(other_folds))
        list(train([learner], range(setup.settings.epochs)))  # the loop runs only as it is read
        probs[fold] = full_pass(learner.net, setup.inputs).probs.cpu()[fold]

    consensus = aggregation.crowdlab_consensus(setup.answers, probs)  # (N, C)
    return aggregation.random_argmax(consensus).where(majority >= 0, -1)


# ---- Each baseline's learners, and their loop


def on_labels(find: Callable[[Setup], Tensor], objective: type[Plain], setup: Setup) -> Built:
    net = setup.network()  # before any other draw, so that a seed gives all methods the same start
    learners = [setup.learner(net, objective(find(setup)))]
    return learners, partial(train, learners)


def ensemble(setup: Setup) -> Built:
    members = range(setup.labels(0).shape[1])
    learners = [setup.learner(setup.network(), Member(setup.labels, m)) for m in members]
    return learners, partial(train, learners)


def with_crowd_model(model: type[CrowdModel], setup: Setup) -> Built:
    net = setup.network()
    learner = setup.learner(
        net, model(setup.answers, net.width, net.classes, setup.settings.warmup)
    )
    if setup.settings.annotator_lr is not None:  # its own rate, and no weight decay
        learner.peaks[1] = setup.settings.annotator_lr
        learner.optimizer.param_groups[1]["weight_decay"] = 0.0
    return [learner], partial(train, [learner])
