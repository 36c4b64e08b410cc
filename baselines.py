"""The comparison methods, on one loop with RETINA's backbone, weak views and schedule.

A method either trains on one label per item, which aggregation.py finds, or learns a model of the
annotators from crowd_models.py. Every method predicts with its classifier alone.

There are N items and C classes. `answers` has a row (item, annotator, class) per answer.
See docs/baselines.md.
"""

from collections.abc import Callable, Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import tqdm

import aggregation
import crowd_models
from crowd_models import CROWD_MODELS
from data import Dataset
from engine import Inputs, Learner, Lesson, Recipe, full_pass
from losses import Steps, batches, cross_entropy, mixup, supervised, where
from models import Network

CROWDLAB_FOLDS = 5


def train(learners: Sequence[Learner], epochs: range) -> Iterator[list[Lesson]]:
    """The shared loop. An objective maps (network, inputs, batch size, epoch) to its steps."""
    for epoch in epochs:
        lessons = []
        for number, learner in enumerate(learners):
            steps = learner.objective(learner.net, learner.inputs, learner.recipe.batch_size, epoch)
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
        classes = net.head.out_features
        rows = batches(where(self.labels >= 0), batch_size)
        for index, x in zip(rows, inputs.strong(rows), strict=True):
            targets = F.one_hot(self.labels[index], classes).float()  # (B, C)
            x, targets = mixup(x, targets)
            _, logits = net(x)
            yield {"clean": cross_entropy(logits, targets)}


class Member(nn.Module):
    """Network m of an Ensemble. It learns column m of `labels(epoch)`, as in RETINA's warm-up."""

    def __init__(self, labels: Callable[[int], Tensor], m: int) -> None:
        super().__init__()
        self.labels = labels
        self.m = m

    def forward(self, net: Network, inputs: Inputs, batch_size: int, epoch: int) -> Steps:
        own_labels = self.labels(epoch)[:, self.m]  # (N,)
        return supervised(net, own_labels, inputs.weak, batch_size)


# ---- From a method's name to its learners


def crowdlab(
    answers: Tensor,
    classes: int,
    inputs: Inputs,
    recipe: Recipe,
    network: Callable[[], Network],
    ties: str = "random",
) -> Tensor:
    """CROWDLAB's labels (Goh et al. 2022), (N,): the consensus of the answers and a classifier.

    Each fold's probabilities come from a network that learnt the other folds' majority vote. One
    that had seen the fold would only repeat its vote.
    """
    majority = aggregation.majority_vote(answers, len(inputs), classes, ties)
    answered = where(majority >= 0)
    shuffled = answered[torch.randperm(len(answered))]
    folds = shuffled.tensor_split(min(CROWDLAB_FOLDS, len(answered)))

    probs = torch.zeros(len(inputs), classes)
    for fold in tqdm(folds, unit="fold"):
        other_folds = majority.index_fill(0, fold, -1)
        learner = Learner(network(), Plain(other_folds), inputs, recipe)
        list(train([learner], range(recipe.epochs)))  # the loop runs only as it is read
        probs[fold] = full_pass(learner.net, inputs).probs.cpu()[fold]

    consensus = aggregation.crowdlab_consensus(answers, probs)  # (N, C)
    return aggregation.random_argmax(consensus).where(majority >= 0, -1)


def build(
    method: str,
    dataset: Dataset,
    labels: Callable[[int], Tensor],
    network: Callable[[], Network],
    inputs: Inputs,
    recipe: Recipe,
    resumed: bool,
    ties: str = "random",
) -> list[Learner]:
    """A method's learners. `network()` makes a new network.

    Only the Ensemble reads `labels(epoch)`, which has a column per network. Only the reference
    method `truth` reads the true labels. `ties` is the rule of the majority vote.
    """
    answers = dataset.answers
    items = len(inputs)
    classes = len(dataset.classes)
    # Made before any other draw, so that a seed gives all single-network methods the same start.
    net = network()

    if method == "ensemble":
        members = labels(0).shape[1]
        return [Learner(network(), Member(labels, m), inputs, recipe) for m in range(members)]
    if method in CROWD_MODELS:
        crowd_model = CROWD_MODELS[method](answers, net.width, classes, recipe.warmup)
        return [Learner(net, crowd_model, inputs, recipe)]

    if method == "truth":
        targets = dataset.train.y.clone()
    elif method == "fds":
        targets = aggregation.fast_dawid_skene(answers, items, classes)
    elif method == "crowdlab" and not resumed:  # else the checkpoint holds its labels
        targets = crowdlab(answers, classes, inputs, recipe, network, ties)
    else:
        targets = aggregation.majority_vote(answers, items, classes, ties)
    objective = Mixed(targets) if method == "majority-mix" else Plain(targets)
    return [Learner(net, objective, inputs, recipe)]


# ---- Kept for released callers

count_votes = aggregation.count_votes
random_argmax = aggregation.random_argmax
majority_vote = aggregation.majority_vote
fast_dawid_skene = aggregation.fast_dawid_skene
crowdlab_consensus = aggregation.crowdlab_consensus

Pairs = crowd_models.Pairs
CrowdModel = crowd_models.CrowdModel
log_likelihood = crowd_models.log_likelihood
through = crowd_models.through
confusion_layer = crowd_models.confusion_layer
CrowdLayer = crowd_models.CrowdLayer
TraceReg = crowd_models.TraceReg
GeoCrowdF = crowd_models.GeoCrowdF
GeoCrowdW = crowd_models.GeoCrowdW
UnionNet = crowd_models.UnionNet
CoNAL = crowd_models.CoNAL
MaDL = crowd_models.MaDL
CrowdAR = crowd_models.CrowdAR
AnnotMix = crowd_models.AnnotMix
