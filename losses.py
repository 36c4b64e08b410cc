"""The objectives of DivideMix, ProMix and ANNE: Algorithm 1, line 13. Works when copied alone.

Each comes as plain functions of tensors, for any training loop, and as an `Objective` that also
does its own batching. One epoch of a student is:

    for terms in objective(student, teacher, split, weak, strong, epoch):
        optimizer.zero_grad()  # it holds the student's parameters, and the objective's extra heads
        sum(terms.values()).backward()
        optimizer.step()

    terms             line 13's terms, already weighted: "clean", "noisy" and, in DivideMix, "reg"
    student, teacher  networks: inputs -> (features, logits)
    split             (clean, labels, weight), each (N,), from line 12. An item without an answer
                      is among the noisy ones.
    weak, strong      views: a list of index batches -> their augmented inputs, batch by batch.
                      A view gets the whole list so that it can augment many batches at once.
    epoch             0 for the first epoch after warm-up

DivideMix and ANNE each have two parts: `serve` draws an epoch's batches, and `loss` scores one.

The caller sets the modes: student.train(), objective.train() and teacher.eval(). An objective
changes none, so a teacher that is left in train mode has its BatchNorm statistics changed in
silence. A teacher that is the student itself stays in train mode.

There are N items and C classes, and B rows in a batch. CE is the cross-entropy.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Net = Callable[[Tensor], tuple[Tensor, Tensor]]
View = Callable[[Sequence[Tensor]], Iterable[Tensor]]
Split = tuple[Tensor, Tensor, Tensor]
Terms = dict[str, Tensor]  # of one step's loss, already weighted
Steps = Iterator[Terms]  # one for each optimiser step
Batches = Iterator[tuple[Tensor, ...]]  # for each step, all that its loss is a function of

TINY = 1e-12  # keeps a logarithm finite


# ---- Batching

MANY_STEPS = 100  # filling up the last of so many batches adds under 1% to an epoch


class Epoch(Steps):
    """Steps in two parts, `batches` and their `loss`. A GPU can replay such a loss as a graph."""

    def __init__(self, batches: Batches, loss: Callable[..., Terms]) -> None:
        self.batches = batches
        self.loss = loss

    def __next__(self) -> Terms:
        return self.loss(*next(self.batches))


def where(mask: Tensor) -> Tensor:
    """The indices at which a mask is true."""
    return mask.nonzero()[:, 0]


def draw(index: Tensor, count: int) -> Tensor:
    """`count` of the indices in random order, going round again if they run out.

    An empty `index` gives an empty result.
    """
    order = torch.randperm(len(index), device=index.device)
    rounds = math.ceil(count / max(1, len(index)))
    return index[order.repeat(rounds)[:count]]


def batches(index: Tensor, size: int) -> tuple[Tensor, ...]:
    """One shuffled pass, in nearly equal batches. Each has two rows or more, for BatchNorm."""
    if len(index) == 0:
        raise ValueError("there are no items to learn from; a split must call at least one clean")
    count = max(2, len(index))
    steps = min(math.ceil(count / size), count // 2)
    if steps >= MANY_STEPS:  # ours: go round until all are full, as a GPU is fastest at one size
        count = max(count, steps * size)
    return draw(index, count).tensor_split(steps)


# ---- Parts that the objectives share

MIXUP_ALPHA = 4  # in all three authors' code
SHARPENING_POWER = 2  # DivideMix's and ProMix's temperature of 0.5


def outputs(net: Net, x: Tensor) -> tuple[Tensor, Tensor]:
    """net(x). Logits alone are refused, as those of two rows would pass for the pair."""
    result = net(x)
    if isinstance(result, Tensor):
        raise TypeError("a network must return (features, logits), as models.Network does")
    return result


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """CE with soft targets: the mean of -sum(targets * log softmax(logits)). 0 for no rows."""
    return -(targets * logits.log_softmax(1)).sum() / max(1, len(logits))


def sharpen(p: Tensor) -> Tensor:
    """p^2, renormalised: the same favourite class, with more confidence."""
    raised = p**SHARPENING_POWER
    return raised / raised.sum(1, keepdim=True)


def mixup(x: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Blend each row, and its target, with a random partner's (Zhang et al. 2018)."""
    return blend(x, targets, *mixup_draws(x))


def mixup_draws(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's partner (B,), and the partners' share, min(l, 1 - l) with l ~ Beta(4, 4)."""
    share = float(torch.rand(2 * MIXUP_ALPHA - 1).median())  # this median is Beta(alpha, alpha)
    partner = torch.randperm(len(x), device=x.device)
    return partner, x.new_full((), 1 - max(share, 1 - share))


def blend(x: Tensor, targets: Tensor, partner: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
    return x.lerp(x[partner], share), targets.lerp(targets[partner], share)


def supervised(net: Net, labels: Tensor, view: View, batch_size: int) -> Steps:
    """An epoch of plain CE on the answered items: the warm-up of Algorithm 1, line 7."""
    rows = batches(where(labels >= 0), batch_size)
    served = ((x, labels[index]) for index, x in zip(rows, view(rows), strict=True))
    return Epoch(served, partial(supervised_loss, net))


def supervised_loss(net: Net, x: Tensor, targets: Tensor) -> Terms:
    _, logits = outputs(net, x)
    return {"clean": F.cross_entropy(logits, targets)}


class Objective(nn.Module):
    """One student's loss, with any extra heads and running state that it needs.

    `epochs` is how many follow warm-up, and `lambda_u` is the weight of the noisy term.
    """

    def __init__(self, classes: int, batch_size: int, epochs: int, lambda_u: float) -> None:
        super().__init__()
        self.classes = classes
        self.batch_size = batch_size
        self.epochs = epochs
        self.lambda_u = lambda_u

    def forward(
        self, student: Net, teacher: Net, split: Split, weak: View, strong: View, epoch: int
    ) -> Steps:
        raise NotImplementedError

    def one_hot(self, labels: Tensor) -> Tensor:
        every_class = torch.arange(self.classes, device=labels.device)
        return (labels[:, None] == every_class).float()  # (B, C)


# ---- DivideMix (Li, Socher and Hoi 2020): the noisy items serve as unlabelled data

DIVIDEMIX_LAMBDA_U = 25  # the default of the authors' CIFAR script
DIVIDEMIX_RAMP = 16 / 270  # lambda_u rises over 16 of the authors' 270 epochs after warm-up
VIEWS = 2  # of each item


def dividemix_targets(
    one_hot: Tensor, weight: Tensor, student_probs: Tensor, teacher_probs: Tensor
) -> Tensor:
    """The targets (B, C) of a batch whose clean rows come first.

        clean row:  sharpen(weight * label + (1 - weight) * student)
        noisy row:  sharpen((student + teacher) / 2)

    `one_hot` and `weight` cover the clean rows, `teacher_probs` the noisy rows, and
    `student_probs` all rows.
    """
    clean = len(one_hot)
    refined = student_probs[:clean].lerp(one_hot, weight[:, None])
    guessed = (student_probs[clean:] + teacher_probs) / 2
    return sharpen(torch.cat([refined, guessed]))


def dividemix_loss(
    logits: Tensor, targets: Tensor, clean: int, prior: Tensor, lambda_u: float | Tensor
) -> Terms:
    """CE on the first `clean` rows, and lambda_u times the mean squared error of p on the rest.

    reg = KL(prior || the batch's mean p) keeps the network from giving all items one class. Its
    weight, line 13's lambda_r, is 1.
    """
    p = logits.softmax(1)  # (B, C)
    squared_error = (p[clean:] - targets[clean:]) ** 2
    return {
        "clean": cross_entropy(logits[:clean], targets[:clean]),
        "noisy": lambda_u * squared_error.sum() / max(1, squared_error.numel()),
        "reg": torch.xlogy(prior, prior).sum() - prior @ p.mean(0).clamp_min(TINY).log(),
    }


class DivideMix(Objective):
    """An epoch is one pass over the clean set, with as many noisy items beside each batch."""

    prior: Tensor  # (C,): the classes' shares, even unless given

    def __init__(
        self,
        classes: int,
        batch_size: int,
        epochs: int,
        lambda_u: float = DIVIDEMIX_LAMBDA_U,
        prior: Tensor | None = None,
    ) -> None:
        super().__init__(classes, batch_size, epochs, lambda_u)
        if prior is None:
            prior = torch.ones(classes) / classes
        self.register_buffer("prior", prior.clone())

    def forward(
        self, student: Net, teacher: Net, split: Split, weak: View, strong: View, epoch: int
    ) -> Steps:
        return Epoch(self.serve(split, weak, epoch), partial(self.loss, student, teacher))

    def serve(self, split: Split, weak: View, epoch: int) -> Batches:
        is_clean, labels, weight = split
        clean_per_batch = max(2, self.batch_size // 2)  # the other half is for noisy items
        clean_batches = batches(where(is_clean), clean_per_batch)
        steps = len(clean_batches)
        noisy_items = draw(where(~is_clean), count=sum(map(len, clean_batches)))
        noisy_batches = noisy_items.tensor_split(steps)

        # A batch has its clean items first, and every item in two rows that follow each other.
        rows = [
            torch.cat([clean, noisy]).repeat_interleave(VIEWS)
            for clean, noisy in zip(clean_batches, noisy_batches, strict=True)
        ]

        for step, (clean, x) in enumerate(zip(clean_batches, weak(rows), strict=True)):
            progress = (epoch + step / steps) / self.epochs
            lambda_u = min(1.0, progress / DIVIDEMIX_RAMP) * self.lambda_u
            y = self.one_hot(labels[clean])
            yield x, y, weight[clean], x.new_full((), lambda_u), *mixup_draws(x)

    def loss(self, student: Net, teacher: Net, *batch: Tensor) -> Terms:
        x, y, weight, lambda_u, partner, share = batch
        clean_rows = VIEWS * len(y)
        with torch.no_grad():
            student_probs = self.mean_of_views(student, x)
            teacher_probs = self.mean_of_views(teacher, x[clean_rows:])
            targets = dividemix_targets(y, weight, student_probs, teacher_probs)

        x, targets = blend(x, targets.repeat_interleave(VIEWS, dim=0), partner, share)
        _, logits = outputs(student, x)
        return dividemix_loss(logits, targets, clean_rows, self.prior, lambda_u)

    def mean_of_views(self, net: Net, x: Tensor) -> Tensor:
        """A network's probabilities for each item, averaged over the item's rows in x."""
        if len(x) == 0:
            return x.new_zeros(0, self.classes)
        _, logits = outputs(net, x)
        return logits.softmax(1).view(-1, VIEWS, self.classes).mean(1)


# ---- ProMix (Xiao et al. 2023): debiased losses, and a second head to take the risk of guessing

# The authors' values, and their schedule on CIFAR. A run of another length is stretched over it.
PROMIX_LAMBDA_U = 0.1
PROMIX_WARMUP = 30
PROMIX_TAUGHT_EPOCHS = 570
PROMIX_GUESSING_SHARE = 250 / PROMIX_TAUGHT_EPOCHS  # the split guesses labels in the last 250
PROMIX_STEPS_PER_EPOCH = 196
VIEW_RAMP_EPOCHS = 50
GUESS_RAMP_EPOCHS = 100
PI_RATE = 1e-4  # of the moving averages: a momentum of 0.9999
FMIX_DECAY = 3
FEW_CLASSES = 20  # ours: values published for 10 classes serve up to here, those for 100 above


def smooth_noise(height: int, width: int, device: torch.device) -> Tensor:
    """A random image, (height, width), whose amplitude at frequency f falls as 1 / f^3."""
    vertical = torch.fft.fftfreq(height, device=device)
    horizontal = torch.fft.rfftfreq(width, device=device)
    frequency = vertical[:, None].hypot(horizontal).clamp_min(1 / max(height, width))
    spectrum = torch.randn_like(frequency, dtype=torch.cfloat) / frequency**FMIX_DECAY
    return torch.fft.irfft2(spectrum, s=(height, width))


def fmix(x: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Patch each image with blobs of a random partner's (FMix, Harris et al. 2020).

    An image keeps its pixels where smooth noise is in its top l ~ U(0, 1), and l of its target.
    """
    if x.ndim == 4:
        noise = smooth_noise(x.shape[2], x.shape[3], x.device)
    else:  # ours: features have no neighbouring pixels, so their noise is white
        noise = torch.rand(x.shape[1:], device=x.device)
    kept = round(float(torch.rand(())) * noise.numel())
    rank = noise.flatten().argsort(descending=True).argsort().view_as(noise)

    partner = torch.randperm(len(x), device=x.device)
    mixed_x = torch.where(rank < kept, x, x[partner])
    mixed_targets = targets[partner].lerp(targets, kept / noise.numel())
    return mixed_x, mixed_targets


def promix_loss(
    logits: Sequence[Tensor], targets: Sequence[Tensor], shift: Tensor, g: float
) -> Tensor:
    """CE(first view) + g * sum(CE(other view)), where each view has its logits and targets.

    g is the weight of the other views. Each CE is on logits + shift. A `shift` (C,) of k log pi
    supplies the class bias pi from outside, at strength k, so that the network need not learn it.
    """
    first, *others = [
        cross_entropy(view + shift, target) for view, target in zip(logits, targets, strict=True)
    ]
    return first + g * torch.stack(others).sum()


class ProMix(Objective):
    """An epoch is one pass over all items.

    The network's own head and an auxiliary one both learn the clean rows, in four views. The
    noisy rows take the main head's guesses as targets, and only the auxiliary head learns those.
    That noisy term ends a sixth of the way through a run: see `ramps`.
    """

    pi: Tensor  # (2, C): moving averages of the prediction, on clean rows and on noisy rows
    shares: Tensor | None  # (C,): ours, for classes that are not even

    def __init__(
        self,
        width: int,
        classes: int,
        batch_size: int,
        epochs: int,
        lambda_u: float = PROMIX_LAMBDA_U,
        shares: Tensor | None = None,
    ) -> None:
        super().__init__(classes, batch_size, epochs, lambda_u)
        self.register_buffer("shares", shares, persistent=False)
        self.auxiliary = nn.Linear(width, classes)
        self.k = 0.8 if classes <= FEW_CLASSES else 0.5  # the authors' strength of debiasing
        start = torch.ones(classes) / classes if shares is None else shares
        self.register_buffer("pi", start.repeat(2, 1))

    def forward(
        self, student: Net, teacher: Net, split: Split, weak: View, strong: View, epoch: int
    ) -> Steps:
        is_clean, labels, _ = split
        steps = math.ceil(len(labels) / self.batch_size)
        clean_batches, rows = self.mixed_batches(is_clean, steps)
        # A run of fewer steps than the authors' moves pi faster, so that pi gets as far.
        authors_steps = PROMIX_TAUGHT_EPOCHS * PROMIX_STEPS_PER_EPOCH
        pi_rate = min(1.0, PI_RATE * authors_steps / (self.epochs * steps))

        served = zip(clean_batches, weak(rows), strong(rows), strict=True)
        for step, (clean, x_weak, x_strong) in enumerate(served):
            y = self.one_hot(labels[clean])
            count = len(clean)
            x_mixup, y_mixup = mixup(x_weak[:count], y)
            x_fmix, y_fmix = fmix(x_weak[:count], y)
            clean_views = [x_weak[:count], x_strong[:count], x_mixup, x_fmix]
            clean_targets = [y, y, y_mixup, y_fmix]
            noisy_views = [x_weak[count:], x_strong[count:]]

            # All six views pass through the network together.
            views = clean_views + noisy_views
            features, logits = outputs(student, torch.cat(views))
            sizes = [len(view) for view in views]
            *main_clean, main_noisy_weak, _ = logits.split(sizes)
            *aux_clean, aux_noisy_weak, aux_noisy_strong = self.auxiliary(features).split(sizes)

            # A loss adds the bias to the logits. A guess subtracts it, to favour no class.
            bias = self.pi if self.shares is None else self.pi / self.shares
            shifts = self.k * bias.clamp_min(TINY).log()  # (2, C)
            clean_shift, noisy_shift = shifts
            guess = sharpen((main_noisy_weak.detach() - noisy_shift).softmax(1))
            self.update_pi(main_clean[0], main_noisy_weak, pi_rate)

            taught = PROMIX_TAUGHT_EPOCHS * (epoch + step / steps) / self.epochs
            g, lambda_u = self.ramps(paper_epoch=PROMIX_WARMUP + taught)
            main_loss = promix_loss(main_clean, clean_targets, clean_shift, g)
            aux_loss = promix_loss(aux_clean, clean_targets, clean_shift, g)
            aux_noisy = [aux_noisy_weak, aux_noisy_strong]
            noisy_loss = promix_loss(aux_noisy, [guess, guess], noisy_shift, g)
            yield {"clean": main_loss + aux_loss, "noisy": lambda_u * noisy_loss}

    def mixed_batches(self, is_clean: Tensor, steps: int) -> tuple[Sequence[Tensor], list[Tensor]]:
        """Each step's clean items, and each step's whole batch, which has those items first.

        Every batch gets the same share of them, so that no step has to ask a GPU how many.
        """
        clean = where(is_clean)
        noisy = where(~is_clean)
        clean_batches = draw(clean, max(steps, len(clean))).tensor_split(steps)
        noisy_batches = draw(noisy, len(noisy)).tensor_split(steps)
        rows = [torch.cat(parts) for parts in zip(clean_batches, noisy_batches, strict=True)]
        return clean_batches, rows

    @torch.no_grad()
    def update_pi(self, clean_logits: Tensor, noisy_logits: Tensor, rate: float) -> None:
        self.pi[0].lerp_(clean_logits.softmax(1).mean(0), rate)
        if len(noisy_logits):
            self.pi[1].lerp_(noisy_logits.softmax(1).mean(0), rate)

    def ramps(self, paper_epoch: float) -> tuple[float, float]:
        """The weights of the extra views and of the guesses, at this epoch of ProMix's own 600."""
        view_weight = min(1.0, paper_epoch / VIEW_RAMP_EPOCHS)
        if paper_epoch >= GUESS_RAMP_EPOCHS:  # the authors stop guessing once the ramp ends
            return view_weight, 0.0
        return view_weight, self.lambda_u * paper_epoch / GUESS_RAMP_EPOCHS


# ---- ANNE (Cordeiro and Carneiro 2025): all items teach the features, and clean ones the classes

# The authors' values.
ANNE_LAMBDA_U = 1
HIDDEN_WIDTH = 256
PROJECTED_WIDTH = 128


def consistency_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """The negative mean cosine between rows. No gradient reaches `target`."""
    return -F.cosine_similarity(predicted, target.detach()).mean()


def projection_head(width: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(width, HIDDEN_WIDTH),
        nn.BatchNorm1d(HIDDEN_WIDTH),
        nn.ReLU(),
        nn.Linear(HIDDEN_WIDTH, PROJECTED_WIDTH),
    )


def balanced_draw(
    index: Tensor, labels: Tensor, count: int, shares: Tensor | None = None
) -> Tensor:
    """`count` of the indices, with replacement. Classes have equal odds, or their `shares` (C,)."""
    y = labels[index]
    odds = 1 / y.bincount()[y]
    if shares is not None:
        odds = odds * shares[y]
    return index[torch.multinomial(odds, count, replacement=True)]


class ANNE(Objective):
    """An epoch is one pass over all items, with as many clean items drawn beside each batch.

    clean = CE on the mixup of two strong views of the drawn items
    noisy = -cos(predictor(projector(strong view's features)), projector(weak view's features))

    The second term needs no label, so it covers every item, the clean ones too.
    """

    shares: Tensor | None  # (C,): ours, for classes that are not even

    def __init__(
        self,
        width: int,
        classes: int,
        batch_size: int,
        epochs: int,
        lambda_u: float = ANNE_LAMBDA_U,
        shares: Tensor | None = None,
    ) -> None:
        super().__init__(classes, batch_size, epochs, lambda_u)
        self.register_buffer("shares", shares, persistent=False)
        self.projector = projection_head(width)
        self.predictor = projection_head(PROJECTED_WIDTH)

    def forward(
        self, student: Net, teacher: Net, split: Split, weak: View, strong: View, epoch: int
    ) -> Steps:
        return Epoch(self.serve(split, weak, strong), partial(self.loss, student))

    def serve(self, split: Split, weak: View, strong: View) -> Batches:
        is_clean, labels, _ = split
        rows = batches(torch.arange(len(labels), device=labels.device), self.batch_size)
        drawn = balanced_draw(where(is_clean), labels, sum(map(len, rows)), self.shares)
        clean_batches = [index.repeat(VIEWS) for index in drawn.tensor_split(len(rows))]

        served = zip(clean_batches, strong(clean_batches), weak(rows), strong(rows), strict=True)
        for clean, x_clean, x_weak, x_strong in served:
            x_mixed, targets = mixup(x_clean, self.one_hot(labels[clean]))
            yield x_mixed, targets, x_weak, x_strong

    def loss(self, student: Net, *batch: Tensor) -> Terms:
        x_mixed, targets, x_weak, x_strong = batch
        with torch.no_grad():
            weak_features, _ = outputs(student, x_weak)
            anchor = self.projector(weak_features)
        strong_features, _ = outputs(student, x_strong)
        predicted = self.predictor(self.projector(strong_features))

        _, logits = outputs(student, x_mixed)
        return {
            "clean": cross_entropy(logits, targets),
            "noisy": self.lambda_u * consistency_loss(predicted, anchor),
        }
