"""`retina.audit_labels`: a run's audit, on any classifier's probabilities or on none."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import retina
from retina import any_model
from tests.conftest import blobs, run

CLASSES = np.array(["Pine", "elm", "oak"])  # as scikit-learn sorts them, and a run does not


def crowd(items=600, seed=0, signal=2.0):
    """The truth, synthetic annotators who are wrong 10%, 45% and 45% of the time, and a model."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(3, size=items)
    is_wrong = rng.random((items, 3)) < [0.1, 0.45, 0.45]
    given = (truth[:, None] + is_wrong * rng.integers(1, 3, (items, 3))) % 3
    logits = signal * (signal * np.eye(3)[truth] + rng.normal(size=(items, 3)))
    answers = pd.DataFrame(CLASSES[given], [f"t{row}" for row in range(items)], ["a", "b", "c"])
    return (
        pd.Series(CLASSES[truth], answers.index),
        answers,
        torch.tensor(logits).softmax(1).numpy(),
    )


TRUTH, ANSWERS, PROBS = crowd()
NAMED = pd.DataFrame(PROBS, ANSWERS.index, CLASSES)
HALF_REVERSED = ANSWERS.reset_index(drop=True).iloc[np.r_[:300, 599:299:-1]]
LONG = ANSWERS.reset_index(names="task").melt("task", var_name="worker", value_name="label")


def right(labels):
    return (labels["label"] == TRUTH[labels.index]).mean()


def test_the_answers_alone_beat_the_vote_and_a_model_adds_more():
    vote = (ANSWERS.mode(axis=1)[0] == TRUTH).mean()
    alone = retina.audit_labels(ANSWERS)
    labels, answers, annotators = retina.audit_labels(ANSWERS, PROBS)
    assert vote + 0.03 < right(alone.labels) < right(labels) - 0.03
    assert alone.annotators["annotator"].iloc[-1] == annotators["annotator"].iloc[-1] == "a"
    top = answers.head(100)
    assert (top["label"].to_numpy() != TRUTH[top["item"]].to_numpy()).mean() > 0.95


def test_a_poor_model_that_is_always_sure_is_not_just_copied():
    rows = np.arange(len(PROBS))
    guesses = np.where(rows % 2, PROBS.argmax(1), rows // 2 % 3)
    labels = retina.audit_labels(ANSWERS, np.eye(3)[guesses]).labels
    assert right(labels) > (CLASSES[guesses] == TRUTH).mean() + 0.15


def test_it_is_a_runs_own_audit(monkeypatch):
    monkeypatch.setattr(any_model, "soften", lambda probs, _: probs)
    answers = blobs(n=60)["labels"]
    run("--dataset blobs.npz --method majority --epochs 1")
    found = retina.audit_labels(answers, np.load("run/blind.npz")["probs"])
    for name in ("labels", "answers"):
        ours = getattr(found, name).drop(columns="annotator", errors="ignore")
        written = pd.read_csv(f"run/{name}.csv")[ours.columns]
        if name == "labels":
            written = written.sort_values("item")
        assert ours.to_numpy().tolist() == written.to_numpy().tolist()


@pytest.mark.parametrize(
    ("answers", "probs"),
    [
        (ANSWERS, torch.tensor(PROBS)),
        (ANSWERS, PROBS.tolist()),
        (ANSWERS, NAMED.iloc[::-1, ::-1]),
        (LONG, NAMED.iloc[::-1]),
    ],
)
def test_names_line_up_rows_and_classes(answers, probs):
    expected = retina.audit_labels(ANSWERS, PROBS).labels.sort_index()
    found = retina.audit_labels(answers, probs).labels.sort_index()
    assert found["label"].equals(expected["label"])
    assert np.allclose(found["confidence"], expected["confidence"], atol=1e-3)


@pytest.mark.parametrize("ids", [np.arange(1, 601), np.delete(np.arange(610), np.s_[5:15])])
def test_unnamed_probs_follow_answers_whose_numbers_rise(ids):
    answers = ANSWERS.set_axis(ids)
    found = retina.audit_labels(answers, NAMED.reset_index(drop=True)).labels
    assert found.equals(retina.audit_labels(answers, PROBS).labels)


def test_long_answers_and_counts_need_no_probs():
    assert retina.audit_labels(LONG).labels.equals(retina.audit_labels(ANSWERS).labels)
    counts = pd.crosstab(LONG["task"], LONG["label"])
    labels, _, annotators = retina.audit_labels(counts, counts=True)
    assert annotators.empty and right(labels) > 0.75


@pytest.mark.parametrize("name", ["trusted", "spot_check"])
def test_a_list_of_labels_goes_by_row_numbers_or_is_refused(name):
    shuffled = LONG.sample(frac=1, random_state=0)
    checked = [None if row % 6 else label for row, label in enumerate(TRUTH)]
    with pytest.raises(ValueError, match=f"{name} goes by position"):
        retina.audit_labels(shuffled, **{name: checked})
    numbered = shuffled.assign(task=shuffled["task"].str[1:].astype(int))
    labels = retina.audit_labels(numbered, **{name: checked}).labels
    assert labels[labels["trusted"]]["label"].to_dict() == dict(list(enumerate(checked))[::6])


def test_a_class_that_nobody_chose():
    numbers = ANSWERS.map(CLASSES.tolist().index).replace(2, 3).to_numpy()
    probs = np.insert(PROBS, 2, 0, axis=1)
    labels = retina.audit_labels(numbers, probs, trusted={0: 2}).labels.sort_index()["label"]
    assert (
        labels[0] == 2
        and (labels == TRUTH.map({"Pine": 0, "elm": 1, "oak": 3}).values).mean() > 0.9
    )


@pytest.mark.parametrize(
    ("answers", "probs", "message"),
    [
        (ANSWERS, PROBS[1:], "599 rows, and answers has 600"),
        (ANSWERS, PROBS[::-1], "only by chance"),
        (ANSWERS, np.roll(PROBS, 1, 0), "only by chance"),
        (ANSWERS, PROBS[:, [1, 0, 2]], "seem to be in another order"),
        (ANSWERS, PROBS[:, [1, 2, 0]], "seem to be in another order"),
        (ANSWERS, np.insert(PROBS, 0, 0, axis=1), "4 columns, and answers 3 classes"),
        (ANSWERS, NAMED.rename(columns={"oak": "ash"}), "one column for the class 'oak'"),
        (ANSWERS, NAMED.rename({"t1": "other"}), "no single row for 'other'"),
        (LONG, PROBS, "names the item 't0'.*x is probs"),
        (ANSWERS.to_numpy(), pd.DataFrame(PROBS)[::-1], "row numbers out of place"),
        (HALF_REVERSED, NAMED.reset_index(drop=True), "one index in two orders"),
        (pd.crosstab(LONG["task"], LONG["label"]), None, "give counts=True"),
        ("answers.csv", None, "read the file with pandas"),
        (ANSWERS, np.log(PROBS), "rows sum to 1"),
        (ANSWERS, PROBS[:, 0], "N x C probabilities, whose rows sum to 1$"),
        (ANSWERS, PROBS * np.nan, "N x C"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_misaligned_probs_are_refused(answers, probs, message):
    with pytest.raises(ValueError, match=message):
        retina.audit_labels(answers, probs)


@given(seed=st.integers(0, 999), items=st.integers(5, 300), signal=st.sampled_from([0, 0.3, 1, 3]))
def test_an_honest_model_is_never_refused_however_weak(seed, items, signal):
    _, answers, probs = crowd(items, seed, signal)
    labels = retina.audit_labels(answers, pd.DataFrame(probs, columns=CLASSES)).labels
    assert set(labels.index) == set(answers.index) and labels["confidence"].between(0, 1).all()


def test_trusted_labels_and_a_spot_check():
    before = retina.audit_labels(ANSWERS).labels.sort_values("confidence")
    trusted = TRUTH[before.index[:20]]
    sample = TRUTH.drop(trusted.index).sample(100, random_state=0)
    unchecked = retina.audit_labels(ANSWERS, trusted=trusted).labels
    labels = retina.audit_labels(ANSWERS, trusted=trusted, spot_check=sample).labels
    assert labels["trusted"].sum() == 120 and right(labels[labels["trusted"]]) == 1
    measured = labels.attrs["spot_check"]["labels_right"]["percent"]
    assert measured == pytest.approx(100 * right(unchecked.loc[sample.index]))
    with pytest.raises(ValueError, match="far more doubtful"):
        retina.audit_labels(ANSWERS, spot_check=TRUTH[before.index[:100]])
