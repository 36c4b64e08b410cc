"""RetinaClassifier is a scikit-learn classifier, and gives the command line's results."""

import pickle
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.utils.estimator_checks import (
    check_estimators_data_not_an_array,
    parametrize_with_checks,
)

import retina
from retina import estimator
from tests.conftest import blobs, photos, run, table
from tests.estimators import NAMES, our_names_in, quick
from tests.runs.reading import run_probabilities

CANNOT_APPLY = {
    "check_supervised_y_2d": "y of one column is one annotator, and no mistake",
    "check_classifier_data_not_an_array": "a DataFrame's numbers are rescaled, and an array's not",
}


@pytest.mark.slow
@parametrize_with_checks([quick(epochs=6)], expected_failed_checks=lambda _: CANNOT_APPLY)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_what_converts_to_an_array_trains_as_that_array():
    """The half of check_classifier_data_not_an_array that applies."""
    saved = blobs()
    x, y = saved["x_train"], saved["labels"][:, 0]
    check_estimators_data_not_an_array("RetinaClassifier", quick(), x, y, "NotAnArray")


@pytest.mark.slow
def test_a_search_goes_by_agreement_with_the_answers():
    saved = blobs()
    answers = np.where(np.eye(240, 3), np.nan, saved["labels"])
    search = GridSearchCV(quick(), {"lr": [1e-9, 1e-2]}, cv=KFold(2), error_score="raise")
    assert search.fit(saved["x_train"], answers).best_params_ == {"lr": 1e-2}


def test_a_pickle_holds_none_of_our_classes_but_the_estimator():
    saved = blobs()
    model = quick().fit(saved["x_train"], saved["labels"])
    assert our_names_in(model) == {"retina RetinaClassifier"}
    again = pickle.loads(pickle.dumps(model))
    x = saved["x_test"]
    assert np.array_equal(again.predict_proba(x), model.predict_proba(x))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"base": "divide"}, "invalid choice"),
        ({"epochs": 0}, "out of range"),
        ({"backbone": "cnn"}, "holds features"),
        ({"options": {"out": "run"}}, "'out' is no option"),
        ({"options": {"models": 1}}, "out of range"),
    ],
)
def test_a_bad_parameter_names_its_cause(settings, message):
    with pytest.raises(ValueError, match=message):
        quick(**settings).fit(np.eye(4), [["a", "b"], ["a", "a"], ["b", "b"], ["b", None]])


@pytest.mark.parametrize("fault", ["early", "late", "interrupt"])
def test_an_error_leaves_the_earlier_fit(fault, monkeypatch):
    saved = blobs()
    x, answers = saved["x_train"], saved["labels"]
    model = quick().fit(x, answers)
    probs, labels, sample = model.predict_proba(x), model.labels_, model.sample_
    checks = {"early": labels.head(5), "late": labels.nsmallest(30, "confidence")}
    if fault == "interrupt":
        monkeypatch.setattr(estimator, "audit", mock.Mock(side_effect=KeyboardInterrupt))

    unfitted = quick()
    for one in (model, unfitted):
        with pytest.raises((ValueError, KeyboardInterrupt)):
            one.fit(pd.DataFrame(x[:, :12]), answers, spot_check=checks.get(fault))
    assert model.labels_ is labels and model.sample_ is sample and model.n_features_in_ == 16
    assert np.array_equal(model.predict_proba(x), probs)
    assert vars(unfitted) == vars(quick())


# ---- The same as the command line


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "crossfit"},
        pytest.param({"base": "anne"}, marks=pytest.mark.slow),
        pytest.param({"base": "promix"}, marks=pytest.mark.slow),
        pytest.param({"method": "crowdlab"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_a_seed_gives_the_command_lines_result(settings):
    saved = blobs(edit=lambda saved: saved.update(classes=NAMES.astype(str)))
    trusted = dict(enumerate(NAMES[saved["y_train"][:20]]))
    pd.Series(trusted, name="label").to_csv("checked.csv", index_label="item")
    ((name, value),) = settings.items()
    summary = run(f"--dataset blobs.npz --{name} {value} --epochs 4 --seed 3 --trusted checked.csv")

    answers = pd.DataFrame(NAMES[saved["labels"]], columns=["a1", "a2", "a3"])
    model = retina.RetinaClassifier(**settings, epochs=4, random_state=3)
    model.fit(saved["x_train"], answers, trusted)
    assert model.classes_.tolist() == ["Elm", "Yew", "ash", "oak"]
    probs = model.predict_proba(saved["x_test"])
    assert np.array_equal(probs[:, [2, 0, 3, 1]], run_probabilities("blobs.npz"))
    assert model.verdict_ == summary["verdict"]
    for name in ("labels", "answers", "annotators"):
        written = pd.DataFrame(table(f"run/{name}.csv"))
        written = written.drop(columns="item_key", errors="ignore")  # only a spreadsheet needs it
        if name == "labels":
            written = written.sort_values("item", key=pd.to_numeric)
        assert getattr(model, f"{name}_").astype(str).to_dict("list") == written.to_dict("list")


@pytest.mark.slow
def test_images_give_the_command_lines_result():
    photos()
    images = np.stack([Image.open(f"photos/{number}.png") for number in range(36)])
    labels = np.arange(36)[:, None].repeat(2, 1) % 3
    np.savez("images.npz", x_train=images, labels=labels)
    run("--dataset images.npz --method crossfit --epochs 2")
    model = quick(epochs=2).fit(torch.tensor(images).permute(0, 3, 1, 2), labels)
    assert np.array_equal(model.predict_proba(images), run_probabilities("images.npz"))
