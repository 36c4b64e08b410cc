"""What a run folder holds and predicts, for tests that compare it with something else."""

from pathlib import Path

from retina import predict
from retina.classifier import Classifier
from retina.encoders.cache import Cache
from retina.isolation import CPU
from retina.runs.checkpoint import load_checkpoint


def contents(folder):
    """Every file but the lock."""
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*")}


def run_probabilities(source, folder="run"):
    """What predict.py computes for a file or a folder of items, before it rounds."""
    return probabilities(predict.read_items(Path(source), None), folder).numpy()


def probabilities(items, folder="run"):
    classifier = Classifier(load_checkpoint(Path(folder)))
    return classifier.of_items(items, CPU, Cache(on_disk=True), verbose=False)
