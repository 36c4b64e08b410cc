"""What a table says of where its runs come from. Their training alone decides that."""

import re
import shlex
from itertools import product
from pathlib import Path

import pytest

from benchmarks import jobs, origins
from retina.paper import train as paper
from retina.runs import origin
from tests.conftest import blobs, trained


def described(flags="", dataset="blobs.npz", methods=("majority", "fds"), counts=(None,), seeds=2):
    """Train those of a table's runs that are not there yet, and describe them all."""
    data = ["--dataset", dataset, "--epochs", "1", *flags.split()]
    folders = []
    for method, count, seed in product(methods, counts, range(seeds)):
        words, folder = jobs.command(data, method, count, seed, Path("results"))
        if not folder.exists():
            trained(shlex.join(words), folder)
        folders.append(folder)
    return origins.describe(folders)


@pytest.mark.parametrize(
    ("flags", "counts"),
    [("", [None]), ("--noise sym20", [None]), ("--limit 100", [None]), ("", [2, 3])],
)
def test_a_table_says_when_its_data_has_changed(flags, counts):
    blobs()
    assert "MIXED" not in described(flags, counts=counts)
    blobs(edit=lambda saved: saved["x_train"].__iadd__(1))
    text = described(flags, methods=["majority", "tracereg"], counts=counts)
    assert "MIXED RUNS: the training items differ" in text


def test_a_table_says_when_its_columns_read_other_answers():
    blobs()
    described(counts=[2])
    blobs(noise=(0.6,) * 3)
    assert "have changed since" in described(counts=[2])
    assert "MIXED RUNS" in described(counts=[2, 3])


def test_a_table_says_when_its_code_has_changed(monkeypatch):
    blobs()
    assert "STALE" not in described(seeds=1)
    monkeypatch.setattr(origin, "CODE", "edited")
    assert "STALE: the code has changed" in described(seeds=1)
    assert "MIXED RUNS: the code differs" in described()


@pytest.mark.parametrize("flags", ["", "--noise sym20"])
def test_seeds_under_other_defaults_are_mixed_runs(monkeypatch, flags):
    blobs()
    described(flags, seeds=1)
    monkeypatch.setattr(paper, "OUR_FEATURES", paper.OUR_FEATURES._replace(lr=0.1))
    assert "MIXED RUNS: lr differs between the seeds of fds" in described(flags)


@pytest.mark.parametrize(
    ("models", "warning"), [(6, "MIXED RUNS:"), (3, "answers that they drew,")]
)
def test_seeds_with_other_networks_never_pass_in_silence(monkeypatch, models, warning):
    described("--limit 100", "digits", ["ensemble"], seeds=1)
    monkeypatch.setitem(paper.DATASETS["digits"], "models", models)
    text = described("--limit 100", "digits", ["ensemble"])
    assert re.search(f"{warning} [^.]*models differs between the seeds", text)
