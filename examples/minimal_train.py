"""RETINA (Ai, Nguyen, Hilton and Carneiro, WACV 2026), with its three base learners as published.

Copy it into one folder with selection.py, losses.py, models.py, data.py and augment.py. Then:

    python minimal_train.py                                                    # digits, in seconds
    python minimal_train.py --dataset cifar100 --noise idn50 --annotators 3 --base anne

At any --noise, the base learners have their authors' values for 50%. On a CPU, with up to eight
annotators, it ends with the same weights as the full project's `train.py --published`.

There are N items, C classes and M annotators. Line numbers are those of the paper's Algorithm 1.
"""

import argparse
import math
import re
import sys
import time
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

import augment
import data
import losses
import models
import selection

# ---- Settings


class Schedule(NamedTuple):
    lr: float
    batch_size: int
    warmup: int
    epochs: int  # warm-up included


SCHEDULES = {
    "cifar100": {  # the paper's Table 4
        "dividemix": Schedule(lr=0.02, batch_size=128, warmup=30, epochs=300),
        "promix": Schedule(lr=0.05, batch_size=256, warmup=30, epochs=600),
        "anne": Schedule(lr=0.02, batch_size=128, warmup=30, epochs=300),
    },
    "digits": {  # ours, for a quick try
        "dividemix": Schedule(lr=0.002, batch_size=64, warmup=2, epochs=40),
        "promix": Schedule(lr=0.002, batch_size=64, warmup=2, epochs=40),
        "anne": Schedule(lr=0.004, batch_size=64, warmup=2, epochs=40),
    },
}
MOMENTUM = 0.9
WEIGHT_DECAY = 5e-4
LR_FLOORS = {"dividemix": 1 / 50, "promix": 1 / 1000, "anne": 1 / 50}  # where the cosine ends

parser = argparse.ArgumentParser(description="RETINA's Algorithm 1.", allow_abbrev=False)
flag = parser.add_argument
flag("--dataset", choices=list(SCHEDULES), default="digits", help="default: digits")
flag("--noise", default="idn50", help="default: idn50, in which half of the labels are wrong")
flag("--annotators", type=int, default=3, help="synthetic ones, each with a network; default: 3")
flag("--base", choices=list(LR_FLOORS), default="anne", help="default: anne")
flag("--data-dir", type=Path, default=Path("datasets"), help="where CIFAR-100 is, or is to go")
flag("--epochs", type=int, help="in all; given alone, it scales the warm-up too")
flag("--warmup", type=int, help="epochs of plain cross-entropy")
flag("--seed", type=int, default=0, help="default: 0")
flag("--selection", choices=list(selection.SAMPLERS), default="random", help="who teaches whom")
args = parser.parse_args()

lr, batch_size, usual_warmup, usual_epochs = SCHEDULES[args.dataset][args.base]
epochs = usual_epochs if args.epochs is None else args.epochs
scaled_warmup = max(1, round(usual_warmup * epochs / usual_epochs))
warmup = scaled_warmup if args.warmup is None else args.warmup
taught_epochs = epochs - warmup

noise = re.fullmatch(r"(.*\D)(\d\d?)", args.noise)  # a kind, and a per cent
if noise is None or noise[1] not in data.NOISES:
    sys.exit(f"error: --noise {args.noise} is not understood; write idn0 to idn99, or another kind")
if args.annotators < 2:
    sys.exit("error: --annotators must be 2 or more, since one teaches another")
if not 0 <= warmup < epochs:
    sys.exit(f"error: --epochs ({epochs}) must exceed --warmup ({warmup}), which must be 0 or more")
if not 0 <= args.seed <= 2**32:
    sys.exit("error: --seed must be from 0 to 2^32")

has_gpu = torch.cuda.is_available()
device = torch.device("cuda" if has_gpu else "cpu")
in_float16 = has_gpu and not torch.cuda.is_bf16_supported(including_emulation=False)
torch.backends.cudnn.benchmark = args.base != "promix"  # whose batches keep changing size
print(f"retina with {args.base}, {args.selection} selection, {epochs} epochs, on {device}")
if args.selection == "random":
    print("the base learner's rules are as published")
else:
    print("the base learner's rules are as published, but our rule picks the teachers")
if args.dataset == "cifar100" and not has_gpu:
    print("note: there is no GPU, and on a CPU an epoch takes an hour or more")


# ---- Data. It stays on the device, and a batch is an index.

is_cifar = args.dataset == "cifar100"
try:
    dataset = data.load_cifar("cifar100", args.data_dir) if is_cifar else data.load_digits()
except data.InputError as error:
    sys.exit(f"error: {error}")
if len(dataset.test) == 0:
    sys.exit(f"error: {args.data_dir / 'cifar100'} has no class folders under test/")
classes = len(dataset.classes)
mean, deviation = augment.statistics(dataset.train.x)
inputs = augment.Inputs(dataset.train.x, mean, deviation, device)
test_inputs = augment.Inputs(dataset.test.x, mean, deviation, device)


# ---- Noise (line 2). After this, the true labels are only reported.

add_noise = data.NOISES[noise[1]]  # for idn, data.instance_dependent_noise
rate = int(noise[2]) / 100
columns = []
for m in range(args.annotators):
    seed = args.seed * data.MAX_ANNOTATORS + m  # shared with no other run's annotator
    noisy = add_noise(dataset.train.x, dataset.train.y, classes, rate, seed)
    columns.append(noisy)
    print(f"synthetic annotator {m} is wrong on {(noisy != dataset.train.y).float().mean():.1%}")
labels = torch.stack(columns, 1).to(device)  # (N, M)
truth = dataset.train.y.to(device)  # (N,)


# ---- Networks (line 6). Each has an objective, which may hold extra heads, and an optimiser.

backbone = "preact18-signed" if is_cifar else "mlp"


def new_network() -> models.Network:
    net = models.Network(backbone, classes, input_size=inputs.x.shape[1])
    net.autocast = has_gpu  # 16 bits in the backbone
    net.autocast_type = torch.float16 if in_float16 else torch.bfloat16
    net.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return net.eval()  # a network is in train mode only while it is the student


def new_objective(net: models.Network) -> losses.Objective:
    if args.base == "dividemix":
        return losses.DivideMix(classes, batch_size, taught_epochs)
    if args.base == "promix":
        return losses.ProMix(net.width, classes, batch_size, taught_epochs)
    return losses.ANNE(net.width, classes, batch_size, taught_epochs)


def new_optimizer(net: models.Network, objective: losses.Objective) -> torch.optim.Optimizer:
    # Two groups, because the extra heads only start to learn after warm-up.
    groups = [{"params": net.parameters()}, {"params": objective.parameters()}]
    if not is_cifar:
        return torch.optim.AdamW(groups, lr, fused=True)
    fused = not in_float16  # fused SGD goes wrong if float16's scaler skips its first step
    return torch.optim.SGD(groups, lr, MOMENTUM, weight_decay=WEIGHT_DECAY, fused=fused)


torch.manual_seed(args.seed)
nets = [new_network() for _ in range(args.annotators)]
objectives = [new_objective(net).to(device) for net in nets]
optimizers = [new_optimizer(*pair) for pair in zip(nets, objectives, strict=True)]
# Small gradients would round to zero in float16. In other precisions a scaler does nothing.
scalers = [torch.amp.GradScaler(device.type, enabled=in_float16) for _ in nets]


# ---- What Algorithm 1 calls


@torch.no_grad()
def full_pass(net: models.Network, items: augment.Inputs) -> tuple[Tensor, Tensor]:
    """A network's features (N, width) and probabilities (N, C), without augmentation."""
    outputs = [net(x) for x in items.in_order()]
    features = torch.cat([features for features, _ in outputs])
    logits = torch.cat([logits for _, logits in outputs])
    return features, logits.softmax(1)


def predict() -> list[Tensor]:
    """Each network's probabilities (N, C), for a sampler that asks."""
    return [full_pass(net, inputs)[1] for net in nets]


def sample_selection(n: int, m: int, epoch: int) -> selection.Split:
    """Line 12: network n splits annotator m's labels into clean and noisy."""
    features, probs = full_pass(nets[n], inputs)
    z = labels[:, m]
    if args.base == "dividemix":
        return selection.gmm_split(probs, z)
    if args.base == "anne":
        return selection.anne_split(features, probs, z)

    student_probs = None  # towards its end, ProMix also takes classes on which both are sure
    if (epochs - epoch) / taught_epochs <= losses.PROMIX_GUESSING_SHARE:
        _, student_probs = full_pass(nets[m], inputs)
    return selection.promix_split(probs, z, selection.PROMIX_RHO, student_probs=student_probs)


def sgd(m: int, steps: losses.Steps, epoch: int) -> None:
    """Line 14, for one epoch of network m. `steps` computes a batch's loss when asked for it."""
    floor = LR_FLOORS[args.base]
    cosine = (1 + math.cos(math.pi * epoch / epochs)) / 2
    for group in optimizers[m].param_groups:
        group["lr"] = lr * (floor + (1 - floor) * cosine)

    nets[m].train()
    for terms in steps:
        loss = torch.stack(list(terms.values())).sum()
        optimizers[m].zero_grad()
        scalers[m].scale(loss).backward()
        scalers[m].step(optimizers[m])
        scalers[m].update()
    nets[m].eval()
    if not loss.isfinite():  # once an epoch: reading a value makes the host wait for the GPU
        sys.exit(f"error: the loss stopped being finite in epoch {epoch + 1}")


def report(epoch: int, splits: list[selection.Split], seconds: float) -> None:
    """The test accuracy of the networks' mean prediction, and how good the clean sets were."""
    probs = torch.stack([full_pass(net, test_inputs)[1] for net in nets])  # (M, test items, C)
    is_correct = probs.mean(0).argmax(1).cpu() == dataset.test.y
    line = f"epoch {epoch + 1:3}  {seconds:5.0f} s  test {is_correct.float().mean():6.2%}"
    if splits:
        is_clean = torch.cat([split.clean for split in splits])  # (M N,)
        is_right = torch.cat([split.labels == truth for split in splits])
        precision = is_right[is_clean].float().mean()
        recall = is_clean[is_right].float().mean()
        line += f"  clean sets: precision {precision:.1%}, recall {recall:.1%}"
    print(line, flush=True)


# ---- Algorithm 1

started = time.monotonic()

for epoch in range(warmup):  # 7: warm up each network on its own annotator's labels
    for m, net in enumerate(nets):
        sgd(m, losses.supervised(net, labels[:, m], inputs.weak, batch_size), epoch)
    report(epoch, [], time.monotonic() - started)

for epoch in range(warmup, epochs):  # 8
    splits = []
    # 9 to 11: each network is the student m once, and another is drawn as its teacher n
    for m, n in selection.SAMPLERS[args.selection](labels, predict):
        # 12: the teacher splits the student's labels into clean and noisy
        split = sample_selection(n, m, epoch)
        # 13: the loss, batch by batch
        steps = objectives[m](nets[m], nets[n], split, inputs.weak, inputs.strong, epoch - warmup)
        # 14: SGD on the student alone
        sgd(m, steps, epoch)
        splits.append(split)
    report(epoch, splits, time.monotonic() - started)


# ---- The trained networks (line 15)

saved = {
    "nets": [net.cpu().state_dict() for net in nets],  # for models.Network's load_state_dict
    "backbone": backbone,
    "classes": dataset.classes,
    "mean": mean,  # a network takes (x - mean) / deviation
    "deviation": deviation,
}
experiment = f"{args.dataset}-{args.noise}x{args.annotators}-{args.base}-{args.selection}"
path = Path(f"{experiment}-seed{args.seed}-{time.strftime('%Y%m%d-%H%M%S')}.pt")
torch.save(saved, path)
print(f"saved the weights in {path}")
