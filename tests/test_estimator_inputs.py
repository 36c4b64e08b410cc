"""The forms of items and answers that `fit` takes, and those that it refuses."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.base import clone

from retina.answers import frames
from retina.paper import data
from tests.conftest import blobs
from tests.estimators import NAMES, quick


@given(arrays(np.int64, (4, 3), elements=st.integers(-1, 3)))
def test_every_layout_gives_the_same_answers(matrix):
    matrix[0] = [0, 1, 2]
    matrix[1, 0] = 3
    expected = data.to_answers(torch.tensor(matrix))
    floats = np.where(matrix < 0, np.nan, matrix)
    strings = np.where(matrix < 0, None, NAMES[matrix])
    layouts = [
        matrix,
        torch.tensor(matrix),
        floats,
        np.ma.masked_less(matrix, 0),
        pd.DataFrame(floats).astype("Int64"),
        strings.tolist(),
        pd.DataFrame(strings).fillna(""),
        pd.DataFrame(strings).astype("category"),
        pd.DataFrame(expected.numpy(), columns=["task", "worker", "label"]),
    ]
    for y in layouts:
        assert torch.equal(frames.read_crowd(y, pd.RangeIndex(4)).answers, expected)


def test_names_come_back_as_they_were_given():
    saved = blobs()
    x = pd.DataFrame(saved["x_train"], index=[f"leaf{number}" for number in range(240)])
    wide = pd.DataFrame(10 * saved["labels"], index=x.index, columns=[7, 8, 9])
    long = wide.stack().rename_axis(["task", "worker"]).reset_index(name="label")
    model = quick(epochs=10).fit(x, long.sample(frac=1, random_state=0))
    assert model.labels_["item"].tolist() == model.labels_.index.tolist()
    assert (x.assign(label=model.labels_["label"])["label"] == 10 * saved["y_train"]).mean() > 0.95
    assert sorted(model.annotators_["annotator"]) == [7, 8, 9]
    assert model.score(saved["x_test"], 10 * saved["y_test"]) > 0.9
    assert model.score(x, long) == model.score(x, wide) == pytest.approx(0.7, abs=0.05)

    checked = model.labels_.nsmallest(5, "confidence").assign(label=30)
    again = clone(model).fit(x, long, trusted=checked).labels_.query("trusted")
    assert set(again["item"]) == set(checked["item"]) and set(again["label"]) == {30}


@pytest.mark.parametrize("labels", [[-1, 0, 1], [False, True], ["None", "NA"]], ids=str)
def test_one_label_per_item_may_be_any_class(labels):
    y = np.resize(labels, 240)
    model = quick(epochs=1).fit(blobs()["x_train"], y)
    assert model.classes_.tolist() == sorted(labels) and len(model.answers_) == 240


@pytest.mark.parametrize("form", [pd.DataFrame.convert_dtypes, lambda votes: votes[votes > 0]])
def test_counts_of_votes(form):
    saved = blobs()
    votes = form(pd.DataFrame(np.eye(4)[saved["labels"]].sum(1), columns=NAMES))
    with pytest.raises(ValueError, match="votes per class"):
        quick().fit(saved["x_train"], votes)
    model = quick(epochs=10, options={"counts": True}).fit(saved["x_train"], votes)
    assert model.score(saved["x_test"], NAMES[saved["y_test"]]) > 0.9 and model.annotators_.empty
    matches = model.predict(saved["x_train"])[:, None] == NAMES[saved["labels"]]
    assert model.score(saved["x_train"], votes) == pytest.approx(matches.mean())


def test_minus_one_is_a_gap_unless_the_annotators_agree_on_it():
    saved = blobs(classes=3)
    with pytest.raises(ValueError, match="agree on -1"):
        quick().fit(saved["x_train"], saved["labels"] - 1)

    saved = blobs(classes=2)
    x = saved["x_train"]
    answers = np.where(np.random.default_rng(0).random((240, 3)) < 0.3, -1, saved["labels"])
    model = quick().fit(x, answers)
    assert model.classes_.tolist() == [0, 1]
    for y in (answers[:, :1], np.where(answers == 0, -1, answers)):
        assert model.score(x, y) == model.score(x, np.where(y < 0, np.nan, y))


def with_text(y):
    return y.assign(text=[f"text {row}" for row in y.index])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (with_text, "'text' has no label in common"),
        (lambda y: with_text(y).astype(str).to_numpy(), "differs in every row"),
        (lambda y: y.assign(id=y.index), "make it the index"),
        (lambda y: pd.get_dummies(y[0] > 1), "votes per class"),
        (lambda y: y[::-1].rename(index=str), "two orders"),
        (lambda y: y[::-1].rename(index={0: 999}), "two orders"),
    ],
)
def test_a_frame_that_would_be_misread_is_refused(edit, message):
    saved = blobs()
    with pytest.raises(ValueError, match=message):
        quick().fit(pd.DataFrame(saved["x_train"]), edit(pd.DataFrame(saved["labels"])))


X = pd.DataFrame(np.eye(4), index=[3, 1, 2, 0])
Y = [["a", "b"], ["a", "a"], ["b", "b"], ["b", None]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": Y[:3]}, "a row for each of 4 items"),
        ({"y": pd.DataFrame(Y)}, "one index in two orders"),
        ({"y": pd.DataFrame(Y, X.index, ["r1", "image"])}, "item belongs"),
        ({"y": pd.DataFrame(Y, X.index, ["person", "label"])}, "task, worker and label"),
        ({"y": pd.DataFrame({"task": [9], "worker": "w", "label": "a"})}, "'9' names no item"),
        (
            {"y": pd.DataFrame({"task": [1, 2], "worker": ["w", None], "label": [0, 1]})},
            "no annotator",
        ),
        ({"y": ["a", "A", "b", "b"]}, "seem one class"),
        ({"y": ["a", 1, "b", "b"]}, "several kinds"),
        ({"y": np.array(["a", np.nan, "b", "b"])}, "'nan' may be a class or no answer"),
        ({"y": [[0, 1], [-1, 0], [None, 1], [1, 1]]}, "both NaN and -1"),
        ({"y": [None] * 4}, "no answers"),
        ({"y": [0, 1, 0, 1], "trusted": np.ones(4, bool)}, "is a mask"),
        ({"trusted": {9: "a"}}, "'9' names no item"),
        ({"trusted": ["c", None, None, None]}, "row 0: 'c' is not a class"),
        ({"X": X.assign(price=["1", "2", "3", "$4"])}, "'price' is no plain"),
        ({"X": np.zeros((4, 8, 8, 3))}, "uint8 images"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        quick().fit(**{"X": X, "y": Y} | arguments)
