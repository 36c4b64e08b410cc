"""Sixty generated images in place of torchvision's CIFAR, and CIFAR-N's columns for them."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torchvision

TRUTH = np.random.default_rng(0).integers(10, size=60)
COLUMNS = {f"random_label{step}": (TRUTH + step * (TRUTH < 3)) % 10 for step in (1, 2, 3)}
DERIVED = {"clean_label": TRUTH, "aggre_label": TRUTH, "worse_label": 9 - TRUTH}


def stand_in_archive(monkeypatch):
    images = np.random.default_rng(0).integers(256, size=(60, 32, 32, 3), dtype=np.uint8)
    part = SimpleNamespace(data=images, targets=TRUTH.tolist(), classes=list("abcdefghij"))

    def archive(*_, **__):
        return part

    vars(archive).update(url="nowhere", filename="archive.tar.gz", base_folder="unpacked")
    for name in ("CIFAR10", "CIFAR100"):
        monkeypatch.setattr(torchvision.datasets, name, archive)
    Path("datasets/unpacked").mkdir(parents=True)
