"""How the estimator matches the rows of y to those of x."""

import numpy as np
import pandas as pd
import pytest

import retina
from tests.conftest import blobs


def quick():
    return retina.RetinaClassifier(method="crossfit", epochs=5)


def frames_named(x_names, y_names):
    saved = blobs(noise=(0, 0))
    return pd.DataFrame(saved["x_train"], x_names), pd.DataFrame(saved["labels"], y_names)


NUMBERS = np.arange(240) + 100


@pytest.mark.parametrize("names", [NUMBERS, NUMBERS.astype(float), [f"{n:05}" for n in NUMBERS]])
def test_named_rows_are_matched_by_name(names):
    x, y = frames_named(NUMBERS, names)
    shuffled = y.sample(frac=1, random_state=0)
    model = quick().fit(x, shuffled)
    assert model.score(x, shuffled) == model.score(x, y.to_numpy()) > 0.95


@pytest.fixture(scope="module")
def fitted_by_position(tmp_path_factory):
    saved = blobs(tmp_path_factory.mktemp("blobs") / "blobs.npz", noise=(0, 0))
    return quick().fit(pd.DataFrame(saved["x_train"], NUMBERS), saved["labels"])


@pytest.mark.parametrize("shift", [1, 100, 1000])
def test_named_rows_that_do_not_match_are_refused(fitted_by_position, shift):
    x, y = frames_named(NUMBERS, NUMBERS + shift)
    with pytest.raises(ValueError, match=r"no single row for .*100"):
        quick().fit(x, y)
    with pytest.raises(ValueError, match="no single row for"):
        fitted_by_position.score(x, y)


@pytest.mark.parametrize("named", ["x", "y"])
def test_a_default_index_goes_by_position(named):
    x, y = frames_named(*([NUMBERS, None] if named == "x" else [None, NUMBERS]))
    assert quick().fit(x, y).score(x, y) > 0.95


@pytest.mark.parametrize("column", ["task", "id", "uid"])
def test_ids_left_in_a_column_of_x_are_pointed_out(column):
    ids = np.random.default_rng(0).permutation(240)
    x, y = frames_named(None, ids)
    x = x.rename(columns=str).assign(**{column: ids})
    y = y.stack().rename_axis(["task", "worker"]).reset_index(name="label")
    with pytest.raises(ValueError, match=rf"x.set_index\('{column}'\)"):
        quick().fit(x, y)
    assert quick().fit(x.set_index(column), y).score(x.set_index(column), y) > 0.95


@pytest.mark.parametrize("names", [None, np.random.default_rng(0).permutation(NUMBERS)])
def test_labels_come_in_the_order_of_x(names):
    saved = blobs()
    x = pd.DataFrame(saved["x_train"], names)
    y = pd.DataFrame(saved["labels"], names)
    long = y.stack().rename_axis(["task", "worker"]).reset_index(name="label")
    long = long.sample(frac=1, random_state=0)
    model = quick().fit(x, long, trusted={x.index[0]: saved["y_train"][0]})
    probs = pd.DataFrame(model.predict_proba(x), names)
    for labels in (model.labels_, retina.audit_labels(long, probs)[0], retina.audit_labels(y)[0]):
        assert labels.index.equals(x.index)
        assert np.mean(labels["label"].to_numpy() == saved["y_train"]) > 0.75
