"""What RETINA is compared with, and the table of every --method.

The baselines share one loop, with RETINA's backbone, weak views and schedule. One either trains on
a label per item, which aggregation.py finds, or learns a model of the annotators from
crowd_models.py. Every method predicts with its classifier alone.

There are N items and C classes. `answers` has a row (item, annotator, class) per answer.
See docs/baselines.md.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import tqdm

import aggregation
import crossfit
import crowd_models
import folds
from crowd_models import CROWD_MODELS
from data import Dataset
from engine import Inputs, Labels, Learner, Lesson, Loop, Recipe, full_pass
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


def crowdlab(
    answers: Tensor,
    classes: int,
    inputs: Inputs,
    recipe: Recipe,
    network: Callable[[], Network],
    ties: str = "random",
    verbose: bool = True,
) -> Tensor:
    """CROWDLAB's labels (Goh et al. 2022), (N,): the consensus of the answers and a classifier.

    Each fold's probabilities come from a network that learnt the other folds' majority vote. One
    that had seen the fold would only repeat its vote.
    """
    majority = aggregation.majority_vote(answers, len(inputs), classes, ties)
    answered = where(majority >= 0)
    shuffled = answered[torch.randperm(len(answered))]
    parts = shuffled.tensor_split(min(CROWDLAB_FOLDS, len(answered)))

    probs = torch.zeros(len(inputs), classes)
    for fold in tqdm(parts, unit="fold", disable=not verbose):
        other_folds = majority.index_fill(0, fold, -1)
        learner = Learner(network(), Plain(other_folds), inputs, recipe)
        list(train([learner], range(recipe.epochs)))  # the loop runs only as it is read
        probs[fold] = full_pass(learner.net, inputs).probs.cpu()[fold]

    consensus = aggregation.crowdlab_consensus(answers, probs)  # (N, C)
    return aggregation.random_argmax(consensus).where(majority >= 0, -1)


# ---- Each method's learners, and their loop


class Setup(NamedTuple):
    """What a method is built from."""

    dataset: Dataset  # without the answers of any annotators who are left out
    answers: Tensor  # its answers, with each trusted label in place of those about its item
    labels: Labels  # the same answers, as a column for each network
    network: Callable[[], Network]  # makes a new one
    inputs: Inputs
    recipe: Recipe
    resumed: bool
    ties: str  # the rule of the majority vote
    seed: int = 0
    even: bool = False  # whether the classes are taken as even
    verbose: bool = True
    deals: int | None = None  # of crossfit's folds


Built = tuple[list[Learner], Loop]


def _on_one_loop(setup: Setup, pairs: Sequence[tuple[Network, nn.Module]]) -> Built:
    learners = [Learner(net, objective, setup.inputs, setup.recipe) for net, objective in pairs]
    return learners, partial(train, learners)


def _on_labels(find: Callable[[Setup], Tensor], objective: type[Plain], setup: Setup) -> Built:
    net = setup.network()  # before any other draw, so that a seed gives all methods the same start
    return _on_one_loop(setup, [(net, objective(find(setup)))])


def _vote(setup: Setup) -> Tensor:
    classes = len(setup.dataset.classes)
    return aggregation.majority_vote(setup.answers, len(setup.inputs), classes, setup.ties)


def _dawid_skene(setup: Setup) -> Tensor:
    classes = len(setup.dataset.classes)
    return aggregation.fast_dawid_skene(setup.answers, len(setup.inputs), classes)


def _consensus(setup: Setup) -> Tensor:
    if setup.resumed:  # the checkpoint holds its labels, and will replace these
        return _vote(setup)
    classes = len(setup.dataset.classes)
    return crowdlab(
        setup.answers, classes, setup.inputs, setup.recipe, setup.network, setup.ties, setup.verbose
    )


def _true_labels(setup: Setup) -> Tensor:
    return setup.dataset.train.y.clone()


def _ensemble(setup: Setup) -> Built:
    setup.network()  # passed over, or a seed would give other weights than it has in any release
    members = range(setup.labels(0).shape[1])
    return _on_one_loop(setup, [(setup.network(), Member(setup.labels, m)) for m in members])


def _with_crowd_model(model: type[crowd_models.CrowdModel], setup: Setup) -> Built:
    net = setup.network()
    objective = model(setup.answers, net.width, net.classes, setup.recipe.warmup)
    return _on_one_loop(setup, [(net, objective)])


def _crossfit(setup: Setup) -> Built:
    answers = setup.dataset.answers  # it weighs them against the trusted labels itself
    if setup.deals:
        group = crossfit.group_copies(setup.inputs.x)
        is_blind = crossfit.deal(group, answers, len(setup.dataset.classes), setup.deals)
        parts = [folds.Fold(mask) for mask in is_blind]
    else:  # a released run, whose folds follow from its seed
        group = torch.arange(len(setup.inputs))
        fold = folds.deal(len(setup.inputs), setup.seed)
        parts = [folds.Fold(fold == k, kept=False) for k in range(crossfit.FOLDS)]
    learners = [
        folds.make_learner(setup.network(), part, setup.inputs, setup.recipe) for part in parts
    ]
    trusted = setup.dataset.trusted
    warmup = setup.recipe.warmup
    return learners, partial(folds.teach, learners, group, answers, trusted, setup.even, warmup)


# ---- The table of methods

CROWD_MODEL_RESNET_LR = 1e-3
_OURS = "ours, not the paper's"


class Method(NamedTuple):
    build: Callable[[Setup], Built] | None  # None for RETINA itself, which train.py builds
    flags: tuple[str, ...] = ()  # those that it uses beyond the ones that all methods use
    rules: str = "a baseline, as we implement it"
    # Where it departs from the usual optimiser: on "features", on a "resnet", on other "pixels".
    # "plenty" comes before "features", where there are many items and many of each class.
    rates: Mapping[str, Mapping[str, Any]] = {}
    # (learners, answers) -> (N, C), if each item has a learner that never saw it
    blind: Callable[[Sequence[Learner], Tensor], Tensor] | None = None
    keeps_confusions: bool = False  # a C x C matrix for each annotator
    keeps_rare_classes: bool = False  # it learns the vote as it is, and takes no label for noise
    needs_truth: bool = False
    steady_batches: bool = True  # few batch sizes recur, so tuning cuDNN for each one pays

    @property
    def teaches(self) -> bool:
        return self.build is None


METHODS = {
    "retina": Method(
        build=None,
        flags=("base", "published", "selection", "lambda_u", "warmup", "models", "guessers"),
    ),
    "crossfit": Method(
        build=_crossfit,
        flags=("warmup", "guessers"),
        rules=_OURS,
        rates={
            "features": {"optimizer": "adamw", "lr": crossfit.LR},
            "plenty": {"batch_size": 512, "lr": 4 * crossfit.LR},  # small steps are mostly overhead
        },
        blind=folds.blind_probabilities,
    ),
    "ensemble": Method(_ensemble, flags=("models",)),
    "majority": Method(partial(_on_labels, _vote, Plain), ("ties",), keeps_rare_classes=True),
    "majority-mix": Method(partial(_on_labels, _vote, Mixed), flags=("ties",), rules=_OURS),
    "fds": Method(partial(_on_labels, _dawid_skene, Plain), keeps_confusions=True),
    "crowdlab": Method(partial(_on_labels, _consensus, Plain), flags=("ties",)),
    "truth": Method(partial(_on_labels, _true_labels, Plain), rules=_OURS, needs_truth=True),
}


def _crowd_method(model: type[crowd_models.CrowdModel]) -> Method:
    """These were made for Adam: see docs/baselines.md."""
    usual = {"optimizer": "adamw", "lr": model.lr, "annotator_lr": model.annotator_lr}
    return Method(
        build=partial(_with_crowd_model, model),
        flags=("warmup", "annotator_lr"),
        rates={"features": usual, "pixels": usual, "resnet": usual | {"lr": CROWD_MODEL_RESNET_LR}},
        keeps_confusions=True,
        steady_batches=model.steady_batches,
    )


def methods() -> dict[str, Method]:
    """Every --method: those in METHODS, and one for each of the CROWD_MODELS."""
    return METHODS | {name: _crowd_method(model) for name, model in CROWD_MODELS.items()}


# ---- Kept for programs written against a release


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
    """A baseline's learners."""
    make = methods()[method].build
    if make is None:
        raise ValueError(f"{method} is no baseline; train.build builds it")
    setup = Setup(dataset, dataset.answers, labels, network, inputs, recipe, resumed, ties)
    learners, _ = make(setup)
    return learners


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
