"""Teacher-student selection in an ordinary PyTorch loop.

Needs only selection.py and losses.py beside it.
"""

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from losses import cross_entropy, mixup
from selection import gmm_split, sample_students, sample_teacher

ANNOTATORS = 2
RANDOM_SHARE = 0.6  # of a synthetic annotator's answers
CLASSES = 10
TRAIN_ITEMS = 1200  # of the 1,797 digits; the rest are the test set
WARMUP = 5
EPOCHS = 40
BATCH_SIZE = 64
LEARNING_RATE = 2e-3


def shuffled_digits() -> tuple[Tensor, Tensor]:
    pixels, digits = load_digits(return_X_y=True)
    x = torch.tensor(pixels / 8 - 1).float()  # (N, 64), from 0..16 to -1..1
    y = torch.tensor(digits)  # (N,)
    order = torch.randperm(len(y))
    return x[order], y[order]


def synthetic_annotator(y: Tensor) -> Tensor:
    is_careful = torch.rand(len(y)) > RANDOM_SHARE
    return torch.where(is_careful, y, torch.randint_like(y, CLASSES))


def make_network() -> nn.Module:
    return nn.Sequential(
        nn.Linear(64, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Linear(256, CLASSES)
    )


@torch.no_grad()
def predict(net: nn.Module, x: Tensor) -> Tensor:
    net.eval()
    return net(x).softmax(1)  # (N, C)


def train_epoch(
    net: nn.Module, optimizer: torch.optim.Optimizer, x: Tensor, labels: Tensor
) -> None:
    net.train()
    loader = DataLoader(TensorDataset(x, labels), BATCH_SIZE, shuffle=True, drop_last=True)
    for inputs, given in loader:
        inputs, targets = mixup(inputs, F.one_hot(given, CLASSES).float())
        optimizer.zero_grad()
        cross_entropy(net(inputs), targets).backward()
        optimizer.step()


def train(teach: bool) -> float:
    """Train a network for each annotator. Returns the test accuracy of their mean prediction."""
    torch.manual_seed(0)
    pixels, digits = shuffled_digits()
    x, x_test = pixels.split(TRAIN_ITEMS)
    y, y_test = digits.split(TRAIN_ITEMS)
    labels = [synthetic_annotator(y) for _ in range(ANNOTATORS)]

    nets = [make_network() for _ in range(ANNOTATORS)]
    optimizers = [torch.optim.Adam(net.parameters(), LEARNING_RATE) for net in nets]

    for epoch in range(EPOCHS):
        for student in sample_students(ANNOTATORS):
            given = labels[student]
            clean = torch.ones(len(x), dtype=torch.bool)
            if teach and epoch >= WARMUP:  # the new part: another network picks this one's labels
                teacher = sample_teacher(student, ANNOTATORS)
                clean = gmm_split(predict(nets[teacher], x), given).clean
            train_epoch(nets[student], optimizers[student], x[clean], given[clean])

    probs = torch.stack([predict(net, x_test) for net in nets])  # (M, N, C)
    is_right = probs.mean(0).argmax(1) == y_test
    return float(is_right.float().mean())


if __name__ == "__main__":
    print(f"every label:      {train(teach=False):.1%}")
    print(f"a teacher's pick: {train(teach=True):.1%}")
