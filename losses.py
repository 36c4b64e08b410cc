"""The objectives of DivideMix, ProMix and ANNE: Algorithm 1, line 13. Works when copied alone.

Each comes as plain functions of tensors, for any training loop, and as an `Objective` that also does its batching:

    for terms in objective(student, teacher, split, weak, strong, epoch):
        sum(terms.values()).backward()  # the terms come weighted: clean, lambda_u * noisy, reg (lambda_r is 1)

A network maps inputs to (features, logits). A view maps a list of index batches to their augmented inputs, so that
it can augment many batches at once. `split` is (clean, labels, weight), each (N,). `epoch` is 0 after warm-up.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Net = Callable[[Tensor], tuple[Tensor, Tensor]]
View = Callable[[Sequence[Tensor]], Iterable[Tensor]]
Split = tuple[Tensor, Tensor, Tensor]
Steps = Iterator[dict[str, Tensor]]  # per optimiser step, the weighted terms of its loss


# ---- Shared parts


def batches(index: Tensor, size: int) -> tuple[Tensor, ...]:
    """One shuffled pass in nearly equal batches. None has a single row, which BatchNorm cannot take."""
    index = draw(index, max(2, len(index)))
    return index.tensor_split(min(math.ceil(len(index) / size), len(index) // 2))


def draw(index: Tensor, count: int) -> Tensor:
    """`count` of the indices in random order, going round again if they run out. None, if there are none."""
    order = torch.randperm(len(index), device=index.device)
    return index[order.repeat(math.ceil(count / max(1, len(index))))[:count]]


def where(mask: Tensor) -> Tensor:
    return mask.nonzero()[:, 0]


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean of -sum(targets * log softmax(logits)); 0, not NaN, for no rows."""
    return -(targets * logits.log_softmax(1)).sum() / max(1, len(logits))


def sharpen(p: Tensor) -> Tensor:
    return p**2 / (p**2).sum(1, keepdim=True)


def mixup(x: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Blend each row with a random partner. It keeps max(l, 1 - l) of itself, with l ~ Beta(4, 4)."""
    share = float(torch.rand(7).median())  # the median of seven uniform draws is Beta(4, 4)
    taken, partner = 1 - max(share, 1 - share), torch.randperm(len(x), device=x.device)
    return x.lerp(x[partner], taken), targets.lerp(targets[partner], taken)


def fmix(x: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """FMix (Harris et al. 2020): keep the pixels where smooth noise is in its top l ~ U(0, 1); the rest is a partner's.

    Feature vectors have no neighbouring pixels, so their noise is white.
    """
    if x.ndim == 4:
        height, width = x.shape[2:]
        rows, columns = torch.fft.fftfreq(height, device=x.device), torch.fft.rfftfreq(width, device=x.device)
        frequency = rows[:, None].hypot(columns)
        spectrum = torch.randn_like(frequency, dtype=torch.cfloat) / frequency.clamp_min(1 / max(height, width)) ** 3
        noise = torch.fft.irfft2(spectrum, s=(height, width))
    else:
        noise = torch.rand(x.shape[1:], device=x.device)
    kept, partner = round(float(torch.rand(())) * noise.numel()), torch.randperm(len(x), device=x.device)
    mask = noise.flatten().argsort(descending=True).argsort().view_as(noise) < kept
    return torch.where(mask, x, x[partner]), targets[partner].lerp(targets, kept / noise.numel())


def supervised(net: Net, labels: Tensor, view: View, batch_size: int) -> Steps:
    """An epoch of plain cross-entropy on the answered items: the warm-up of Algorithm 1, line 7."""
    rows = batches(where(labels >= 0), batch_size)
    for index, x in zip(rows, view(rows), strict=True):
        yield {"clean": F.cross_entropy(net(x)[1], labels[index])}


class Objective(nn.Module):
    """One student's loss, with any extra heads and running state. `epochs` is the number that follow warm-up."""

    def __init__(self, classes: int, batch_size: int, epochs: int, lambda_u: float) -> None:
        super().__init__()
        self.classes, self.batch_size, self.epochs, self.lambda_u = classes, batch_size, epochs, lambda_u

    def forward(self, student: Net, teacher: Net, split: Split, weak: View, strong: View, epoch: int) -> Steps:
        raise NotImplementedError

    def one_hot(self, labels: Tensor) -> Tensor:
        return (labels[:, None] == torch.arange(self.classes, device=labels.device)).float()


# ---- DivideMix (Li, Socher and Hoi 2020)


def dividemix_targets(one_hot: Tensor, weight: Tensor, student_probs: Tensor, teacher_probs: Tensor) -> Tensor:
    """Sharpened targets for a batch whose clean rows, one for each row of `one_hot`, come first.

    Clean: w * label + (1 - w) * student. Noisy: the mean of student and teacher (`teacher_probs`: those rows only).
    """
    refined = student_probs[: len(one_hot)].lerp(one_hot, weight[:, None])
    return sharpen(torch.cat([refined, (student_probs[len(one_hot) :] + teacher_probs) / 2]))


def dividemix_loss(logits: Tensor, targets: Tensor, clean: int, prior: Tensor, lambda_u: float) -> dict[str, Tensor]:
    """Cross-entropy on the first `clean` rows, squared error on the rest, and KL(prior || the mean prediction)."""
    p = logits.softmax(1)
    error = (p[clean:] - targets[clean:]) ** 2
    return {
        "clean": cross_entropy(logits[:clean], targets[:clean]),
        "noisy": lambda_u * error.sum() / max(1, error.numel()),
        "reg": torch.xlogy(prior, prior).sum() - prior @ p.mean(0).clamp_min(1e-12).log(),
    }


class DivideMix(Objective):
    """One pass over the clean set. Half of a batch is clean and half noisy, each item in two weak views."""

    prior: Tensor

    def __init__(self, classes: int, batch_size: int, epochs: int, lambda_u: float = 25, prior: Tensor | None = None):
        super().__init__(classes, batch_size, epochs, lambda_u)
        self.register_buffer("prior", torch.ones(classes) / classes if prior is None else prior.clone())

    def forward(self, student: Net, teacher: Net, split: Split, weak: View, strong: View, epoch: int) -> Steps:
        is_clean, labels, weight = split
        clean = batches(where(is_clean), max(2, self.batch_size // 2))
        noisy = draw(where(~is_clean), sum(map(len, clean))).tensor_split(len(clean))
        rows = [torch.cat([c, n]).repeat_interleave(2) for c, n in zip(clean, noisy, strict=True)]

        def mean_of_views(net: Net, x: Tensor) -> Tensor:
            return net(x)[1].softmax(1).view(-1, 2, self.classes).mean(1) if len(x) else x.new_zeros(0, self.classes)

        for step, (index, x) in enumerate(zip(clean, weak(rows), strict=True)):
            with torch.no_grad():
                guesses = mean_of_views(student, x), mean_of_views(teacher, x[2 * len(index) :])
                targets = dividemix_targets(self.one_hot(labels[index]), weight[index], *guesses)
            x, targets = mixup(x, targets.repeat_interleave(2, dim=0))
            ramp = min(1.0, (epoch + step / len(clean)) / self.epochs / (16 / 270))  # the first 16 of 270 epochs
            yield dividemix_loss(student(x)[1], targets, 2 * len(index), self.prior, ramp * self.lambda_u)


# ---- ProMix (Xiao et al. 2023)


def promix_loss(logits: Sequence[Tensor], targets: Sequence[Tensor], shift: Tensor, g: float) -> Tensor:
    """CE(first view) + g * the sum of CE(other view), each on logits + shift, the log of a class prior times k."""
    weak, *others = (cross_entropy(view + shift, target) for view, target in zip(logits, targets, strict=True))
    return weak + g * torch.stack(others).sum()


class ProMix(Objective):
    """One pass over all items. Both heads learn the clean rows; only the auxiliary head risks guesses on the rest.

    The ramps count from epoch 0 of the authors' 600, so teaching starts 30 epochs into them.
    """

    pi: Tensor  # 2 x C: moving averages of the prediction on clean rows and on noisy rows

    def __init__(self, width: int, classes: int, batch_size: int, epochs: int, lambda_u: float = 0.1) -> None:
        super().__init__(classes, batch_size, epochs, lambda_u)
        self.auxiliary, self.k = nn.Linear(width, classes), 0.8 if classes <= 20 else 0.5
        self.register_buffer("pi", torch.ones(2, classes) / classes)

    def forward(self, student: Net, teacher: Net, split: Split, weak: View, strong: View, epoch: int) -> Steps:
        is_clean, labels, _ = split
        # Every batch gets the same share of clean rows, first, so that no step has to ask the device how many.
        steps = math.ceil(len(labels) / self.batch_size)
        clean = draw(where(is_clean), max(steps, int(is_clean.sum()))).tensor_split(steps)
        noisy = draw(where(~is_clean), int((~is_clean).sum())).tensor_split(steps)
        rows = [torch.cat(pair) for pair in zip(clean, noisy, strict=True)]
        rate = min(1.0, 1e-4 * (570 * 196) / (self.epochs * steps))  # momentum 0.9999 in 570 epochs of 196 steps

        for step, (index, x_weak, x_strong) in enumerate(zip(clean, weak(rows), strong(rows), strict=True)):
            n, t = len(index), 30 + 570 * (epoch + step / steps) / self.epochs
            g, lambda_u = min(1.0, t / 50), self.lambda_u * t / 100 if t < 100 else 0.0
            y = self.one_hot(labels[index])
            (x_mixup, y_mixup), (x_fmix, y_fmix) = mixup(x_weak[:n], y), fmix(x_weak[:n], y)
            views = [x_weak[:n], x_strong[:n], x_mixup, x_fmix, x_weak[n:], x_strong[n:]]  # four clean, two noisy
            h, logits = student(torch.cat(views))
            main, auxiliary = (head.split([len(view) for view in views]) for head in (logits, self.auxiliary(h)))
            weak_clean, weak_noisy = main[0].detach(), main[4].detach()

            clean_shift, noisy_shift = self.k * self.pi.clamp_min(1e-12).log()
            guess, targets = sharpen((weak_noisy - noisy_shift).softmax(1)), [y, y, y_mixup, y_fmix]
            for pi, seen in zip(self.pi, (weak_clean, weak_noisy), strict=True):
                if len(seen):
                    pi.lerp_(seen.softmax(1).mean(0), rate)
            first, second = (promix_loss(head[:4], targets, clean_shift, g) for head in (main, auxiliary))
            noisy_loss = promix_loss(auxiliary[4:], [guess, guess], noisy_shift, g)
            yield {"clean": first + second, "noisy": lambda_u * noisy_loss}


# ---- ANNE (Cordeiro and Carneiro 2025)


def consistency_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """The negative mean cosine between rows. No gradient reaches `target`."""
    return -F.cosine_similarity(predicted, target.detach()).mean()


class ANNE(Objective):
    """One pass of feature consistency over all items; beside each batch, mixup on a class-balanced clean draw."""

    def __init__(self, width: int, classes: int, batch_size: int, epochs: int, lambda_u: float = 1) -> None:
        super().__init__(classes, batch_size, epochs, lambda_u)
        self.projector, self.predictor = (
            nn.Sequential(nn.Linear(size, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Linear(256, 128))
            for size in (width, 128)
        )

    def forward(self, student: Net, teacher: Net, split: Split, weak: View, strong: View, epoch: int) -> Steps:
        is_clean, labels, _ = split
        rows, pool = batches(torch.arange(len(labels), device=labels.device), self.batch_size), where(is_clean)
        odds = 1 / labels[pool].bincount()[labels[pool]]
        drawn = pool[torch.multinomial(odds, sum(map(len, rows)), replacement=True)]
        clean = [index.repeat(2) for index in drawn.tensor_split(len(rows))]

        for index, x_clean, x_weak, x_strong in zip(clean, strong(clean), weak(rows), strong(rows), strict=True):
            x, targets = mixup(x_clean, self.one_hot(labels[index]))
            with torch.no_grad():
                anchor = self.projector(student(x_weak)[0])
            predicted = self.predictor(self.projector(student(x_strong)[0]))
            yield {
                "clean": cross_entropy(student(x)[1], targets),
                "noisy": self.lambda_u * consistency_loss(predicted, anchor),
            }
