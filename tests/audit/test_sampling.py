"""A spot check vouches only for the items from which it was drawn."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import retina
from retina import files
from retina.paper.data import InputError
from retina.tables.spreadsheets import key_of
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
    skipped = items.pop(10)
    files.write_csv(Path("skips.csv"), ["item", "label"], [(item, y[item]) for item in items])
    with pytest.raises(InputError, match=f" 1 more: {skipped};"):
        run("--resume --spot-check skips.csv")
    assert contents("run") == before


def test_a_sample_counts_down_to_a_late_empty_row():
    y = blobs()["y_train"]
    run("--dataset blobs.npz --epochs 3")
    sample = pd.read_csv("run/sample.csv")
    sample["label"] = y[sample["item"]]
    sample.drop(97).to_csv("skips.csv", index=False)
    summary = run("--resume --spot-check skips.csv")
    assert summary["spot_check"]["checked"] == 97
    assert summary["verdict"]["warnings"][-1].endswith(f" 1 more: {sample['item'][97]}")


def test_our_sample_of_all_the_old_items_does_not_vouch_for_new_ones_among_them():
    """They have as many answers, so nothing but the sample's keys gives it away."""
    saved = blobs(n=300)
    x = pd.DataFrame(saved["x_train"], [f"item {row}" for row in range(300)])
    answers = pd.DataFrame(saved["labels"], x.index)
    truth = pd.Series(saved["y_train"], x.index)
    earlier = quick().fit(x[::3], answers[::3]).sample_.assign(label=truth)
    assert quick().fit(x, answers, spot_check=earlier).spot_check_ is None
    with pytest.warns(UserWarning, match="to_check"):
        assert "spot_check" not in retina.audit_labels(answers, spot_check=earlier).labels.attrs


def test_a_new_run_keeps_the_labels_of_another_draw_and_measures_nothing():
    y = blobs(n=ALL)["y_train"]
    earlier = {3 * place: label for place, label in drawn(y[::3]).items()}
    rows = [(item, label, key_of(str(item))) for item, label in earlier.items()]
    files.write_csv(Path("earlier.csv"), ["item", "label", "item_key"], rows)
    assert "spot_check" not in run("--dataset blobs.npz --epochs 3 --spot-check earlier.csv")
    sample = pd.read_csv("run/sample.csv", index_col="item")["label"]
    assert sample.dropna().to_dict() == {item: y[item] for item in sample.index if item in earlier}


def test_the_sample_keeps_its_places_in_labels_csv():
    y = blobs()["y_train"]
    run("--dataset blobs.npz --epochs 3")
    before = pd.read_csv("run/labels.csv")[:60]
    sampled = fill(y)
    run("--resume --spot-check run/sample.csv")
    after = pd.read_csv("run/labels.csv")
    assert after["confidence"].is_monotonic_increasing
    assert after["trusted"][:60].sum() == pytest.approx(before["item"].isin(sampled).sum(), abs=3)


def test_a_sample_still_measures_the_labels_after_the_least_confident_are_corrected():
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=1000)
    is_wrong = rng.random((1000, 3)) < 0.3
    answers = (y[:, None] + is_wrong * rng.integers(1, 4, (1000, 3))) % 4
    sample = drawn(y, 300)
    labels = retina.audit_labels(answers, spot_check=sample).labels
    corrected = {item: y[item] for item in labels.sort_values("confidence").index[:250]}

    labels = retina.audit_labels(answers, trusted=corrected, spot_check=sample).labels
    figure = labels.attrs["spot_check"]["labels_right"]
    unchecked = labels.query("not trusted")
    assert figure["low"] < 100 * (unchecked["label"] == y[unchecked.index]).mean() < figure["high"]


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
