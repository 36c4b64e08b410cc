"""Training by any method: what it may depend on, and what it leaves alone."""

import copy
from pathlib import Path

import pytest

from retina import flags, presets, train
from retina.audit.result import audit
from retina.console import keep_quiet
from retina.datasets import prepare
from retina.settings import Settings
from retina.training.fit import fit
from retina.training.log import Log
from tests.conftest import blobs, checkpoint, same_weights, trained


@pytest.mark.parametrize("method", ["crossfit", "retina"])
def test_the_path_changes_nothing_in_place_and_prints_nothing(method, capfd):
    saved = blobs()
    given = Settings(dataset="blobs.npz", method=method, epochs=4)
    before = copy.deepcopy(given)
    settings, dataset = prepare.read(given, keep_quiet)
    settings, measured = presets.resolved(settings, dataset)
    resolved = copy.deepcopy((settings, measured))
    result = fit(settings, measured, dataset, Log())
    audit(settings, measured, dataset, result)
    assert given == before and (settings, measured) == resolved and given.lr is None
    assert capfd.readouterr() == ("", "") and list(Path().iterdir()) == [Path("blobs.npz")]
    assert (result.test_probs.argmax(1).numpy() == saved["y_test"]).mean() > 0.9


def test_fit_takes_a_run_that_is_open_already():
    with train.prepared(flags.typed(["--limit=40", "--epochs=2", "--out=run"])) as run:
        run.begin()
        fit(run.plan.settings, run.plan.measured, run.plan.dataset, run)
    assert len(checkpoint()["history"]) == 2


@pytest.mark.parametrize(
    "method", ["--base dividemix", "--base promix", "--base anne", "--method crossfit"]
)
def test_true_labels_change_no_weight(method):
    def scramble(arrays):
        arrays["y_train"], arrays["y_test"] = arrays["y_train"] * 0, arrays["y_test"][::-1]

    blobs("a.npz"), blobs("b.npz", edit=scramble)
    for name in "ab":
        trained(f"--dataset {name}.npz {method} --epochs 4", name)
    trained(f"--dataset a.npz {method} --epochs 4 --seed 1", "c")
    assert same_weights("a", "b") and not same_weights("a", "c")
