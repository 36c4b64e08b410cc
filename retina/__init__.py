"""RETINA from Python: a scikit-learn estimator, a trained run as a torch module, and an audit.

    model = retina.RetinaClassifier().fit(x, answers)
    net = retina.load("results/photos")
    labels, answers, annotators = retina.audit_labels(answers, probs)

The paper's own code is `retina.paper`, and the rest is ours. docs/python.md is the manual.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from retina import train
    from retina.any_model import audit_labels
    from retina.audit.frames import Tables
    from retina.classifier import load
    from retina.estimator import RetinaClassifier
    from retina.paper import augment, data, losses, models, selection

__all__ = [
    "RetinaClassifier",
    "Tables",
    "audit_labels",
    "augment",
    "data",
    "load",
    "losses",
    "models",
    "selection",
    "train",
]

_HOMES = {
    "RetinaClassifier": "retina.estimator",
    "Tables": "retina.audit.frames",
    "audit_labels": "retina.any_model",
    "load": "retina.classifier",
}


def __getattr__(name: str) -> Any:
    """Load a name when it is asked for. A command must guard Ctrl-C before torch is imported."""
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    if name == "train":
        return importlib.import_module("retina.train")
    if name in __all__:
        return importlib.import_module(f"retina.paper.{name}")
    raise AttributeError(f"module 'retina' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
