"""The comparison methods, on one loop with RETINA's backbone, weak views and schedule. See docs/baselines.md.

N items, C classes, M annotators; `answers` is K x 3, a row (item, annotator, class) per answer. Confusion matrices
have the true class in rows and the answer in columns. Every method predicts with its classifier alone.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import tqdm

from data import Dataset
from engine import Inputs, Learner, Lesson, Recipe, full_pass
from losses import Steps, batches, cross_entropy, mixup, supervised, where
from models import Network


def train(learners: Sequence[Learner], epochs: range) -> Iterator[list[Lesson]]:
    """The shared loop. An objective maps (network, inputs, batch size, epoch) to that epoch's steps."""
    for epoch in epochs:
        yield [
            Lesson(m, one.fit(one.objective(one.net, one.inputs, one.recipe.batch_size, epoch), epoch))
            for m, one in enumerate(learners)
        ]


# ---- One label per item: Ensemble, Majority Vote, FDS and CROWDLAB


class Plain(nn.Module):
    """Cross-entropy on `labels`, with -1 for none."""

    labels: Tensor

    def __init__(self, labels: Tensor) -> None:
        super().__init__()
        self.register_buffer("labels", labels)  # in the checkpoint, so that a resumed run need not aggregate again

    def forward(self, net: Network, inputs: Inputs, batch_size: int, epoch: int) -> Steps:
        return supervised(net, self.labels, inputs.weak, batch_size)


class Mixed(Plain):
    """A control of ours: the same labels under RETINA's strong views and mixup, without any teaching."""

    def forward(self, net: Network, inputs: Inputs, batch_size: int, epoch: int) -> Steps:
        rows = batches(where(self.labels >= 0), batch_size)
        for index, x in zip(rows, inputs.strong(rows), strict=True):
            x, targets = mixup(x, F.one_hot(self.labels[index], net.head.out_features).float())
            yield {"clean": cross_entropy(net(x)[1], targets)}


class Member(nn.Module):
    """Network m of an Ensemble. It learns column m of `labels(epoch)`, just as in RETINA's warm-up."""

    def __init__(self, labels: Callable[[int], Tensor], m: int) -> None:
        super().__init__()
        self.labels, self.m = labels, m

    def forward(self, net: Network, inputs: Inputs, batch_size: int, epoch: int) -> Steps:
        return supervised(net, self.labels(epoch)[:, self.m], inputs.weak, batch_size)


def count_votes(answers: Tensor, items: int, classes: int) -> Tensor:
    return (answers[:, 0] * classes + answers[:, 2]).bincount(minlength=items * classes).view(items, classes)


def random_argmax(scores: Tensor) -> Tensor:
    """Each row's best column. A plain argmax would give every tie to the lower class."""
    return ((1 + torch.rand(scores.shape, device=scores.device)) * (scores == scores.amax(1, keepdim=True))).argmax(1)


def majority_vote(answers: Tensor, items: int, classes: int) -> Tensor:
    votes = count_votes(answers, items, classes)
    return random_argmax(votes).where(votes.any(1), -1)


def fast_dawid_skene(answers: Tensor, items: int, classes: int) -> Tensor:
    """Sinha et al. 2018: from the majority vote, count confusions, take the likeliest class, and repeat."""
    (item, annotator, said), labels = answers.unbind(1), majority_vote(answers, items, classes)
    answered, before = labels >= 0, torch.zeros(classes)
    for _ in range(100):
        prior = labels[answered].bincount(minlength=classes) / answered.sum()
        if (prior - before).abs().sum() < 1e-4:
            break
        counts = torch.zeros(int(annotator.max()) + 1, classes, classes, dtype=torch.double)
        counts.index_put_((annotator, labels[item], said), counts.new_ones(()), accumulate=True)
        log_confusion = (counts / counts.sum(2, keepdim=True).clamp_min(1)).clamp_min(1e-12).log()
        log_prior = prior.double().clamp_min(1e-12).log()
        scores = log_prior.expand(items, -1).index_add(0, item, log_confusion[annotator, :, said])
        labels, before = random_argmax(scores.round(decimals=9)).where(answered, -1), prior
    return labels


def crowdlab_consensus(answers: Tensor, probs: Tensor) -> Tensor:
    """Goh et al. 2022: N x C, a mean of held-out `probs` and the answers, each weighted by how well it agrees."""
    (items, classes), (item, annotator, said) = probs.shape, answers.unbind(1)
    votes = count_votes(answers, items, classes)
    n, vote = votes.sum(1), random_argmax(votes + probs.double() / 2)
    if not (shared := n > 1).any():
        return votes.float()
    a = (votes[torch.arange(items), vote] / n)[shared].mean()
    b = (1 - vote[shared].bincount().max() / shared.sum()).clamp_min(1e-6)  # the error of always saying one class
    g = annotator.bincount(votes[item, said] - 1) / annotator.bincount(n[item] - 1)
    w = (1 - (1 - g.where(~g.isnan(), g.nanmean())) / b).clamp_min(1e-6).float()[annotator, None]
    w0 = (1 - (probs.argmax(1) != vote)[shared].float().mean() / b).clamp_min(1e-6) * n[n > 0].float().mean().sqrt()
    total = (w0 * probs).index_add(0, item, w * torch.where(F.one_hot(said, classes) > 0, a, (1 - a) / (classes - 1)))
    return total / total.sum(1, keepdim=True)


def crowdlab(answers: Tensor, classes: int, inputs: Inputs, recipe: Recipe, network: Callable[[], Network]) -> Tensor:
    """CROWDLAB's labels, from five classifiers that are each trained on four fifths of the majority vote."""
    vote, probs = majority_vote(answers, len(inputs), classes), torch.zeros(len(inputs), classes)
    answered = where(vote >= 0)
    for fold in tqdm(answered[torch.randperm(len(answered))].tensor_split(min(5, len(answered))), unit="fold"):
        learner = Learner(network(), Plain(vote.index_fill(0, fold, -1)), inputs, recipe)
        list(train([learner], range(recipe.epochs)))
        probs[fold] = full_pass(learner.net, inputs).probs.cpu()[fold]
    return random_argmax(crowdlab_consensus(answers, probs)).where(vote >= 0, -1)


# ---- A model of the annotators, trained with the classifier


class Pairs(NamedTuple):
    """A batch's answers, each (K,): the item's row in the batch, the annotator, and the class that they gave."""

    row: Tensor
    who: Tensor
    said: Tensor


class CrowdModel(nn.Module):
    """Batches the answered items with their answers. A method adds its parameters in `build` and defines `loss`."""

    answers: Tensor
    lr, annotator_lr = 1e-2, 1e-2  # for AdamW, each method's best of a small search: see docs/baselines.md
    starts_flat = True  # with many classes its first confusions are nearly even, so it needs a warm-up to hold on

    def __init__(self, answers: Tensor, width: int, classes: int, warmup: int = 0) -> None:
        super().__init__()
        self.warmup = warmup if self.starts_flat and classes > 20 else 0
        self.register_buffer("answers", answers, persistent=False)
        self.width, self.classes, self.annotators = width, classes, int(answers[:, 1].max()) + 1
        self.build(torch.eye(classes).repeat(self.annotators, 1, 1))

    def build(self, identities: Tensor) -> None:
        self.matrices = nn.Parameter(identities)

    def loss(self, net: nn.Module, x: Tensor, pairs: Pairs) -> dict[str, Tensor]:
        raise NotImplementedError

    def forward(self, net: nn.Module, inputs: Inputs, batch_size: int, epoch: int) -> Steps:
        item = self.answers[:, 0]
        rows = batches(item.unique(), batch_size)
        order, place = torch.cat(rows), item.new_zeros(len(inputs))
        place[order] = torch.arange(len(order), device=item.device)
        position, by_position = place[item].sort(stable=True)  # the answers, in the order of their items
        ends = torch.tensor([len(index) for index in rows], device=item.device).cumsum(0)
        cuts = torch.searchsorted(position, ends[:-1]).tolist()
        parts = zip(position.tensor_split(cuts), self.answers[by_position].tensor_split(cuts), strict=True)
        for x, (at, answers) in zip(inputs.weak(rows), parts, strict=True):
            pairs = Pairs(at - at[0], answers[:, 1], answers[:, 2])
            plain = epoch < self.warmup
            yield {"clean": F.cross_entropy(net(x)[1][pairs.row], pairs.said)} if plain else self.loss(net, x, pairs)


def log_likelihood(logits: Tensor, log_column: Tensor) -> Tensor:
    """log (p A)[answer] for each pair, from its logits and the answer's column of log A, both K x C."""
    return (logits.log_softmax(1) + log_column).logsumexp(1)


def through(p: Tensor, matrices: Tensor) -> Tensor:
    """Each row of p (K x C) times its own matrix (K x C x C)."""
    return (p[:, None] @ matrices)[:, 0]


def confusion_layer(width: int, classes: int, diagonal: float) -> nn.Linear:
    """Logits of a flattened confusion matrix, biased to start with about `diagonal` on the diagonal."""
    layer = nn.Linear(width, classes**2)
    layer.bias = nn.Parameter(math.log(diagonal * (classes - 1) / (1 - diagonal)) * torch.eye(classes).flatten())
    return layer


class CrowdLayer(CrowdModel):
    """Rodrigues and Pereira 2018: a free matrix per annotator turns probabilities into that annotator's logits."""

    lr, annotator_lr = 2e-3, 3e-2

    def loss(self, net: nn.Module, x: Tensor, pairs: Pairs) -> dict[str, Tensor]:
        return {
            "clean": F.cross_entropy(through(net(x)[1].softmax(1)[pairs.row], self.matrices[pairs.who]), pairs.said)
        }


class TraceReg(CrowdModel):
    """Tanno et al. 2019: likelihood through confusion matrices, plus 0.01 times their mean trace."""

    lr, annotator_lr, starts_flat = 2e-3, 3e-2, False

    def build(self, identities: Tensor) -> None:
        self.matrices = nn.Parameter(6 * identities - 5)

    def penalty(self, p: Tensor, confusions: Tensor) -> Tensor:
        return 0.01 * confusions.diagonal(dim1=1, dim2=2).sum(1).mean()

    def loss(self, net: nn.Module, x: Tensor, pairs: Pairs) -> dict[str, Tensor]:
        logits, log_confusions = net(x)[1], self.matrices.log_softmax(2)
        fit = log_likelihood(logits[pairs.row], log_confusions[pairs.who, :, pairs.said])
        return {"clean": -fit.mean(), "reg": self.penalty(logits.softmax(1), log_confusions.exp())}


class GeoCrowdF(TraceReg):
    """Ibrahim et al. 2023: the same likelihood, minus 0.001 log det S. In F, S is the batch's sum of p^T p."""

    build, lr, annotator_lr, starts_flat = CrowdModel.build, 1e-2, 1e-2, True

    def scatter(self, p: Tensor, confusions: Tensor) -> Tensor:
        return p.T @ p

    def penalty(self, p: Tensor, confusions: Tensor) -> Tensor:
        volume = -self.scatter(p, confusions).logdet()
        return 1e-3 * volume if -math.inf < volume.item() <= 100 else p.new_zeros(())  # waits for a GPU


class GeoCrowdW(GeoCrowdF):
    """In W, S is the annotators' sum of A A^T."""

    def scatter(self, p: Tensor, confusions: Tensor) -> Tensor:
        return torch.einsum("mck,mdk->cd", confusions, confusions)


class UnionNet(CrowdModel):
    """Wei et al. 2022, variant B: one transition matrix from the C classes to all M x C (annotator, answer) pairs."""

    lr, annotator_lr = 2e-3, 3e-2

    def build(self, identities: Tensor) -> None:
        blocks = torch.where(identities > 0, 1 - 1e-5, 1e-5 / (self.classes - 1))
        self.matrices = nn.Parameter(torch.cat(list(blocks), 1))

    def loss(self, net: nn.Module, x: Tensor, pairs: Pairs) -> dict[str, Tensor]:
        columns = self.matrices.log_softmax(1).T[pairs.who * self.classes + pairs.said]
        return {"clean": -log_likelihood(net(x)[1][pairs.row], columns).sum() / len(x)}


class CoNAL(CrowdModel):
    """Chu et al. 2021: a gate on item and annotator blends a shared matrix with the annotator's own."""

    def build(self, identities: Tensor) -> None:
        self.matrices, self.shared = nn.Parameter(2 * identities), nn.Parameter(2 * identities[0])
        self.item, self.annotator = nn.Linear(self.width, 20), nn.Linear(self.annotators, 20)

    def gate(self, h: Tensor, pairs: Pairs) -> Tensor:
        v = self.annotator.weight.T[pairs.who] + self.annotator.bias
        return F.cosine_similarity(self.item(h)[pairs.row], v).sigmoid()[:, None]

    def loss(self, net: nn.Module, x: Tensor, pairs: Pairs) -> dict[str, Tensor]:
        h, logits = net(x)
        p = logits.softmax(1)[pairs.row]
        blend = through(p, self.matrices[pairs.who]).lerp(p @ self.shared, self.gate(h, pairs))
        apart = (self.matrices - self.shared).flatten(1).norm(dim=1).sum()
        return {"clean": F.cross_entropy(blend, pairs.said), "reg": -1e-5 * apart}


class MaDL(CrowdModel):
    """Herde et al. 2023: a confusion matrix for each item and annotator; annotators who look alike share a weight."""

    starts_flat = False

    def build(self, identities: Tensor) -> None:
        self.item, self.annotator = nn.Linear(self.width, 16), nn.Linear(self.annotators, 16)
        self.product = nn.Parameter(nn.init.xavier_uniform_(torch.empty(16, 16, 16)))
        self.gamma = nn.Parameter(torch.ones(()))
        self.mix = nn.Sequential(
            nn.Linear(48, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, 16), nn.BatchNorm1d(16)
        )
        self.confusion = confusion_layer(16, self.classes, 0.8)

    def weights(self, embeddings: Tensor) -> Tensor:
        rarity = 1 / (-self.gamma.clamp_min(1e-3) * torch.cdist(embeddings, embeddings) ** 2).exp().sum(1)
        return rarity / rarity.mean()

    def loss(self, net: nn.Module, x: Tensor, pairs: Pairs) -> dict[str, Tensor]:
        (h, logits), embeddings = net(x), self.annotator.weight.T + self.annotator.bias
        u, v, gamma = self.item(h.detach())[pairs.row], embeddings[pairs.who], self.gamma.clamp_min(1e-3)
        f = self.mix(torch.cat([v, u, torch.einsum("ka,jab,kb->kj", u + v, self.product, u + v)], 1))
        log_confusions = self.confusion(F.relu(f + v)).view(-1, self.classes, self.classes).log_softmax(2)
        fit = log_likelihood(logits[pairs.row], log_confusions[torch.arange(len(u), device=u.device), :, pairs.said])
        return {"clean": -(self.weights(embeddings.detach())[pairs.who] * fit).mean(), "reg": (gamma - gamma.log()) / 4}


class CrowdAR(CrowdModel):
    """Cao et al. 2023: a crowd layer whose targets are softened by a learnt reliability of each answer."""

    share = 0.9  # of the loss that goes to the crowd layer

    def build(self, identities: Tensor) -> None:
        self.matrices = nn.Parameter(identities)
        self.expertise = nn.Parameter(nn.init.xavier_normal_(torch.empty(self.annotators, self.classes)))
        self.difficulty = nn.Sequential(
            nn.Linear(self.width, 128), nn.Sigmoid(), nn.Linear(128, self.classes), nn.Sigmoid()
        )
        self.reliability = nn.Linear(self.classes, 1)

    def loss(self, net: nn.Module, x: Tensor, pairs: Pairs) -> dict[str, Tensor]:
        h, logits = net(x)
        p = logits.softmax(1)[pairs.row]
        score = self.reliability((self.expertise[pairs.who].sigmoid() - self.difficulty(h.detach())[pairs.row]) * p)
        target = score.sigmoid() * F.one_hot(pairs.said, self.classes) + (1 - score.sigmoid()) / self.classes
        agrees = F.binary_cross_entropy_with_logits(score[:, 0], (p.argmax(1) == pairs.said).float())
        fit = cross_entropy(through(p, self.matrices[pairs.who]), target)
        return {"clean": self.share * fit, "reg": (1 - self.share) * agrees}

    def forward(self, net: nn.Module, inputs: Inputs, batch_size: int, epoch: int) -> Steps:
        for terms in super().forward(net, inputs, batch_size, epoch):
            yield terms
            self.reliability.weight.data.clamp_min_(0)  # runs after the optimiser's step


class AnnotMix(CrowdModel):
    """Herde et al. 2024: mixup over (input, annotator, answer) triples, with a confusion matrix for each mixed pair."""

    lr, annotator_lr, starts_flat = 1e-2, 2e-3, False
    alpha = 1.0  # of the Beta distribution; 0 turns mixing off

    def build(self, identities: Tensor) -> None:
        self.item, self.annotator = nn.Linear(self.width, 128), nn.Linear(self.annotators, 128)
        self.mix = nn.Sequential(nn.Dropout(0.5), nn.Linear(256, 128), nn.BatchNorm1d(128), nn.ReLU())
        self.confusion = confusion_layer(128, self.classes, 0.9)

    def confusions(self, h: Tensor, annotator: Tensor) -> Tensor:
        f = self.mix(torch.cat([self.item(h.detach()), self.annotator(annotator)], 1))
        return self.confusion(f).view(-1, self.classes, self.classes).softmax(2)

    def loss(self, net: nn.Module, x: Tensor, pairs: Pairs) -> dict[str, Tensor]:
        who, said = F.one_hot(pairs.who, self.annotators), F.one_hot(pairs.said, self.classes)
        triple = [x[pairs.row], who.float(), said.float()]
        if self.alpha:
            alpha, partner = x.new_full(pairs.row.shape, self.alpha), torch.randperm(len(pairs.row), device=x.device)
            mu = torch.distributions.Beta(alpha, alpha, validate_args=False).sample()
            triple = [part[partner].lerp(part, mu.view(-1, *[1] * (part.ndim - 1))) for part in triple]
        h, logits = net(triple[0])
        likelihood = through(logits.softmax(1), self.confusions(h, triple[1]))
        return {"clean": -(triple[2] * likelihood.clamp_min(1e-30).log()).sum(1).mean()}


CROWD_MODELS: dict[str, type[CrowdModel]] = {
    "crowdlayer": CrowdLayer,
    "tracereg": TraceReg,
    "unionnet": UnionNet,
    "conal": CoNAL,
    "madl": MaDL,
    "crowdar": CrowdAR,
    "geocrowd-f": GeoCrowdF,
    "geocrowd-w": GeoCrowdW,
    "annotmix": AnnotMix,
}


def build(
    method: str,
    dataset: Dataset,
    labels: Callable[[int], Tensor],
    network: Callable[[], Network],
    inputs: Inputs,
    recipe: Recipe,
    resumed: bool,
) -> list[Learner]:
    """A method's learners. `labels` serves the Ensemble alone, and true labels the reference method `truth` alone."""
    answers, items, classes, net = dataset.answers, len(inputs), len(dataset.classes), network()
    if method == "ensemble":
        return [Learner(network(), Member(labels, m), inputs, recipe) for m in range(labels(0).shape[1])]
    if method in CROWD_MODELS:
        return [Learner(net, CROWD_MODELS[method](answers, net.width, classes, recipe.warmup), inputs, recipe)]
    if method == "truth":
        targets = dataset.train.y.clone()
    elif method == "fds":
        targets = fast_dawid_skene(answers, items, classes)
    elif method == "crowdlab" and not resumed:  # else the checkpoint holds its labels
        targets = crowdlab(answers, classes, inputs, recipe, network)
    else:
        targets = majority_vote(answers, items, classes)
    return [Learner(net, (Mixed if method == "majority-mix" else Plain)(targets), inputs, recipe)]
