"""The data sets that --dataset knows by name: those of train.py, and three more."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from retina.datasets import cifar_archive
from retina.datasets.cifar_n import load_cifar_n
from retina.datasets.npz import to_inputs
from retina.items import Dataset, Items
from retina.paper import data
from retina.paper import train as paper
from retina.paper.data import InputError
from retina.paper.train import filled
from retina.settings import Settings

_CHANNELS = (1, 3)

_MORE_LOADERS: dict[str, Callable[[paper.Settings], data.Dataset]] = {
    "cifar10": lambda settings: data.load_cifar("cifar10", settings.data_dir),
    "cifar100n": lambda settings: load_cifar_n("cifar100", settings.data_dir),
    "cifar10n": lambda settings: load_cifar_n("cifar10", settings.data_dir),
}

_CIFAR = {"backbone": "preact18-signed", "class_prior": "uniform"}  # its classes are even
# On the paper's data sets, the vote breaks ties by the rule that reproduces Table 3 for CIFAR-100.
_AS_IN_TABLE_3 = {"ties": "rarer"}
_MORE_SETTINGS = {
    "cifar100": _CIFAR | _AS_IN_TABLE_3,
    "cifar10": _CIFAR | {"noise": "idn50"},
    "cifar100n": _CIFAR,
    "cifar10n": _CIFAR,
    "dopanim": _AS_IN_TABLE_3,
    "flickr_ldl": _AS_IN_TABLE_3,
    "chaoyang": _AS_IN_TABLE_3,
}


def loaders() -> dict[str, Callable[[paper.Settings], data.Dataset]]:
    return paper.LOADERS | _MORE_LOADERS


def is_named(dataset: str) -> bool:
    return dataset in loaders()


def settings_of(name: str) -> dict[str, Any]:
    """The settings that a data set brings. A user's own brings none."""
    return _MORE_SETTINGS.get(name, {}) | paper.DATASETS.get(name, {})


def with_dataset(settings: Settings) -> Settings:
    """With those settings, which are needed before it is loaded."""
    values = settings_of(settings.dataset)
    if settings.labels:
        values.pop("noise", None)
    return filled(settings, **values)


def load(settings: Settings) -> Dataset:
    cifar_archive.provide(settings.dataset, settings.data_dir)
    loaded = loaders()[settings.dataset](settings)
    train = _in_our_layout(Items(**vars(loaded.train)), f"{settings.dataset}: train")
    test = _in_our_layout(Items(**vars(loaded.test)), f"{settings.dataset}: test")
    return Dataset(train, test, loaded.classes, loaded.answers, loaded.annotators)


def _in_our_layout(items: Items, name: str) -> Items:
    """A loader's items, with their inputs as `Items.x` has them. Grey images get three channels."""
    x = items.x
    y = items.y.flatten().long()
    if len(y) != len(items) or not torch.equal(y.to(items.y.dtype), items.y.flatten()):
        found = f"{name}.y is {items.y.dtype} {tuple(items.y.shape)}"
        raise InputError(f"{found}; expected a whole class number for each item, or -1 for none")
    if items.files or len(items) == 0:
        return replace(items, y=y)
    if x.ndim == 2:
        return replace(items, x=to_inputs(x.double().numpy(), f"{name}.x"), y=y)

    if x.ndim == 3:
        x = x[:, None]
    elif x.ndim == 4 and x.shape[1] not in _CHANNELS:
        x = x.permute(0, 3, 1, 2)
    found = f"{name}.x is {items.x.dtype} {tuple(items.x.shape)}"
    if x.ndim != 4 or x.shape[1] not in _CHANNELS:
        raise InputError(f"{found}; expected features N x D, or images of one or three channels")
    if x.dtype != torch.uint8:
        remedy = "scale them to 0 to 255, and call .byte()"
        raise InputError(f"{found}; only uint8 pixels have a known range, so {remedy}")
    return replace(items, x=x.expand(-1, 3, -1, -1).contiguous(), y=y)
