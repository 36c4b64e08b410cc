"""CIFAR-10N and CIFAR-100N, which are not in the paper."""

import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from retina.datasets import cifar_archive
from retina.paper import data
from retina.paper.data import InputError

# Each file, and its columns of real answers. The others are the truth or are derived.
CIFAR_N = {
    "cifar10": ("CIFAR-10_human.pt", ["random_label1", "random_label2", "random_label3"]),
    "cifar100": ("CIFAR-100_human.pt", ["noisy_label"]),
}


def load_cifar_n(name: str, data_dir: Path) -> data.Dataset:
    """cifar10 or cifar100 with the answers of CIFAR-N's crowd workers (Wei et al. 2022).

    Each column of answers stands for an annotator, though many workers share it. The answers
    follow the order of torchvision's archive, so class folders cannot serve.
    """
    file_name, columns = CIFAR_N[name]
    with data.expect(data_dir, file_name, "https://github.com/UCSC-REAL/cifar-10-100n, under data"):
        saved = read_tensors_and_arrays(data_dir / file_name)
        truth = torch.tensor(saved["clean_label"])  # (N,)
        labels = torch.stack([torch.tensor(saved[column]) for column in columns], dim=1)  # (N, M)
    cifar_archive.unpack(name, data_dir)
    images = data.load_cifar_archive(name, data_dir)

    if truth.tolist() != images.train.y.tolist() or len(labels) != len(truth):
        problem = f"the clean labels in {data_dir / file_name} are not in the order of the images"
        raise InputError(f"{problem}; use the authors' .pt file and torchvision's archive")
    if labels.is_floating_point() or labels.min() < 0 or labels.max() >= len(images.classes):
        raise InputError(f"{data_dir / file_name} has answers that are no class; fetch it again")
    return replace(images, answers=data.to_answers(labels), annotators=list(columns))


def read_tensors_and_arrays(path: Path) -> Any:
    """A file from torch.save, which may hold NumPy's integer arrays but no other objects."""
    rebuild_array = np.empty(0).__reduce__()[0]
    allowed: list[Any] = [np.ndarray, np.dtype, np.dtypes.Int64DType]
    for module in ("numpy.core", "numpy._core"):  # as NumPy 1 and NumPy 2 name it
        allowed.append((rebuild_array, f"{module}.multiarray._reconstruct"))
    try:
        with torch.serialization.safe_globals(allowed):
            return torch.load(path, weights_only=True)
    except (pickle.UnpicklingError, EOFError):  # torch's own message suggests an unsafe load
        raise InputError(f"{path.name} is damaged, or holds more than arrays") from None
