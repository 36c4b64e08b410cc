"""A spot check vouches only for the items from which it was drawn."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import retina
from retina import files
from retina.paper.data import InputError
from tests.audit.crowds import drawn, fill
from tests.conftest import blobs, run, table
from tests.estimators import quick
from tests.runs.reading import contents

OLD = 150
ALL = 450


def test_a_run_with_new_items_offers_the_rows_that_complete_an_earlier_sample():
    saved = blobs(n=ALL)
    y = saved["y_train"]
    np.savez("old.npz", x_train=saved["x_train"][:OLD], labels=saved["labels"][:OLD])
    run("--dataset old.npz --epochs 3", "first")
    earlier = fill(y, source="first/sample.csv", path="earlier.csv")

    summary = run("--dataset blobs.npz --epochs 3 --seed 1 --spot-check earlier.csv")
    sample = {int(row["item"]): row["label"] for row in table("run/sample.csv")}
    assert sample == {item: str(y[item]) if item in earlier else "" for item in sample}
    gaps = [item for item, label in sample.items() if not label]
    assert min(gaps) >= OLD and 55 < len(gaps) < 80
    assert "spot_check" not in summary and f" {len(gaps)} " in summary["verdict"]["warnings"][-1]
    with pytest.raises(InputError, match=f"more: {gaps[0]}, {gaps[1]}, "):
        run("--resume --spot-check run/sample.csv")

    # The other labels of the earlier sample are used, but they would tilt the measure.
    fill(y)
    figures = run("--resume --spot-check earlier.csv run/sample.csv")["spot_check"]
    assert 100 <= figures["checked"] < 105
    assert pd.read_csv("run/labels.csv")["trusted"].sum() == 100 + len(gaps)


def test_a_skipped_row_is_asked_for_and_the_earlier_check_stays():
    y = blobs()["y_train"]
    run("--dataset blobs.npz --epochs 3")
    items = fill(y, 60)
    run("--resume --spot-check run/sample.csv")
    before = contents("run")
    skipped = items.pop(40)
    files.write_csv(Path("skips.csv"), ["item", "label"], [(item, y[item]) for item in items])
    with pytest.raises(InputError, match=f" 1 more: {skipped};"):
        run("--resume --spot-check skips.csv")
    assert contents("run") == before


def test_the_estimator_completes_its_sample_though_new_rows_lie_among_the_old():
    saved = blobs(n=ALL)
    x = pd.DataFrame(saved["x_train"], [f"item {row}" for row in range(ALL)])
    answers = pd.DataFrame(saved["labels"], x.index)
    truth = pd.Series(saved["y_train"], x.index)
    model = quick().fit(x[::3], answers[::3])
    earlier = model.sample_.assign(label=truth)

    model.fit(x, answers, spot_check=earlier)
    assert model.spot_check_ is None and model.verdict_["warnings"]
    known = model.sample_["label"].dropna()
    assert set(known.index) == set(model.sample_.index) & set(x.index[::3])
    assert known.tolist() == truth[known.index].tolist()
    model.fit(x, answers, spot_check=model.sample_.assign(label=truth))
    assert model.spot_check_["checked"] == 100


@pytest.mark.parametrize("new_items", ["come last", "have one answer", "have fewer answers"])
def test_ones_own_sample_of_fewer_items_measures_nothing_until_it_is_complete(new_items):
    saved = blobs(n=ALL)
    answers, y = saved["labels"], saved["y_train"]
    old = np.arange(OLD) if new_items == "come last" else np.arange(0, ALL, 3)
    if new_items != "come last":
        answers[np.setdiff1d(np.arange(ALL), old), 1:] = -1
    if new_items == "have fewer answers":
        answers[old[::5], 1:] = -1
    checked = {old[place]: label for place, label in drawn(y[old], 40).items()}
    with pytest.warns(UserWarning, match="to_check"):
        found = retina.audit_labels(answers, spot_check=checked).labels.attrs
    assert "spot_check" not in found

    checked |= {item: y[item] for item in found["to_check"]}
    found = retina.audit_labels(answers, spot_check=checked).labels.attrs
    assert 100 <= found["spot_check"]["checked"] < 105
