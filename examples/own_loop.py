"""Teacher-student selection in an ordinary PyTorch loop. Needs only selection.py and losses.py beside it."""

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from losses import cross_entropy, mixup
from selection import gmm_split, sample_students, sample_teacher

ANNOTATORS, WARMUP, EPOCHS = 2, 5, 40


def train(teach: bool) -> float:
    torch.manual_seed(0)
    pixels, digits = load_digits(return_X_y=True)
    order = torch.randperm(len(digits))
    x, x_test = torch.tensor(pixels / 8 - 1).float()[order].split(1200)
    y, y_test = torch.tensor(digits)[order].split(1200)
    # Synthetic annotators, each of whom answers at random 60% of the time.
    labels = [y.where(torch.rand(len(y)) > 0.6, torch.randint_like(y, 10)) for _ in range(ANNOTATORS)]

    nets = [nn.Sequential(nn.Linear(64, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Linear(256, 10)) for _ in labels]
    optimizers = [torch.optim.Adam(net.parameters(), 2e-3) for net in nets]

    for epoch in range(EPOCHS):
        for m in sample_students(ANNOTATORS):
            clean = torch.ones(len(x), dtype=torch.bool)
            if teach and epoch >= WARMUP:  # the new part: another network picks this one's labels
                teacher = nets[sample_teacher(m, ANNOTATORS)].eval()
                with torch.no_grad():
                    clean = gmm_split(teacher(x).softmax(1), labels[m]).clean

            student = nets[m].train()
            for inputs, given in DataLoader(TensorDataset(x[clean], labels[m][clean]), 64, True, drop_last=True):
                inputs, targets = mixup(inputs, F.one_hot(given, 10).float())
                optimizers[m].zero_grad()
                cross_entropy(student(inputs), targets).backward()
                optimizers[m].step()

    with torch.no_grad():
        probs = torch.stack([net.eval()(x_test).softmax(1) for net in nets]).mean(0)
    return float((probs.argmax(1) == y_test).float().mean())


if __name__ == "__main__":
    print(f"every label:      {train(teach=False):.1%}")
    print(f"a teacher's pick: {train(teach=True):.1%}")
