"""What the tests of the CUDA path share. Those that take `gpu` are in test_cuda and test_graphs."""

import torch

from retina.paper import augment, selection
from retina.paper import train as paper

CPU = torch.device("cpu")
CUDA = torch.device("cuda")
IMAGE = (3, 32, 32)


def pair(base, n=40, shape=(6,), device=CPU, backbone="mlp", **options):
    """Two learners of three classes, on `n` random feature vectors or images."""
    is_image = len(shape) > 1
    x = torch.randint(256, (n, *shape), dtype=torch.uint8) if is_image else torch.randn(n, *shape)
    inputs = augment.Inputs(x, *augment.statistics(x), device)
    schedule = paper.Schedule("sgd", lr=0.02, batch_size=8, warmup=0, epochs=20)
    settings = paper.Settings(base=base, backbone=backbone, **schedule._asdict(), **options)
    settings = paper.filled(settings, **paper.BASES[base].defaults(settings, 3))
    return paper.build(settings, inputs, classes=3, count=2)


def steps(student, teacher, clean, epoch=1):
    index = torch.arange(len(student.inputs), device=student.inputs.device)
    split = selection.Split(index < clean, index % 3, (index < clean).float())
    return student.objective(
        student.net, teacher.net, split, student.inputs.weak, student.inputs.strong, epoch
    )
