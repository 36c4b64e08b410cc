"""What the audit's tables offer to act on: the vote, every class's probability, and whom to ask."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import retina
from retina import files
from retina.runs import figures
from tests.conftest import blobs, entries, messages, numbers, run, table, write_rows

TABLE = "--dataset items.csv --labels export.csv --epochs 3"


@pytest.fixture(autouse=True)
def without_pictures(monkeypatch):
    for name in ("curves", "confusions"):
        monkeypatch.setattr(figures, name, lambda *_: None)


def test_a_run_shows_the_vote_the_probabilities_and_how_many_labels_changed(capsys):
    def unanswer(arrays):
        arrays["labels"][:10] = -1

    answers = blobs(edit=unanswer)["labels"]
    summary = run("--dataset blobs.npz --epochs 6 --holdout 0.2")
    labels = pd.read_csv("run/labels.csv").set_index("item").sort_index()
    assert list(labels)[:-1] == ["label", "confidence", "votes", "vote", "p_0", "p_1", "p_2", "p_3"]

    probs = labels.filter(like="p_").to_numpy()
    assert np.allclose(probs.sum(1), 1, atol=1e-3)
    assert (probs.argmax(1) == labels.label).all() and (probs.max(1) == labels.confidence).all()

    assert labels.vote[:10].isna().all()
    answered = labels[10:]
    votes = (answers[10:, :, None] == np.arange(4)).sum(1)
    assert (votes[np.arange(230), answered.vote.astype(int)] == votes.max(1)).all()
    changed = (votes[np.arange(230), answered.label] < votes.max(1)).sum()  # a tie is no change
    assert summary["changed_labels"] == changed == (answered.label != answered.vote).sum() > 0
    assert numbers(entries(capsys.readouterr().out)["audit"])[:2] == [changed, 230]


@pytest.mark.parametrize("names", [[3, 7], [False, True], ["vote", "p_x"]])
@pytest.mark.parametrize("unanswered", [0, 1])
def test_in_python_the_vote_has_the_callers_own_classes(names, unanswered):
    a, b = names
    rows = [[a, a, a], [b, b, b], [a, a, b], [b, a, b]] * 3 + [[None] * 3] * unanswered
    labels = retina.audit_labels(pd.DataFrame(rows, dtype=object)).labels.sort_index()
    assert labels["vote"][:12].tolist() == [a, b] * 6
    assert (labels["vote"] != labels["label"])[:12].sum() == 0
    assert labels["vote"][12:].isna().all()
    assert {f"p_{a}", f"p_{b}"} <= set(labels)


def test_counted_votes_and_a_class_that_nobody_chose():
    counts = pd.DataFrame({"a": [5, 1, 4, 0] * 5, "b": [0, 4, 1, 5] * 5, "c": 0})
    labels = retina.audit_labels(counts, counts=True).labels.sort_index()
    assert labels["vote"].tolist() == labels["label"].tolist() == ["a", "b"] * 10
    assert (labels["p_c"] < 0.05).all()


@pytest.mark.parametrize(
    "names", [["vote", "p_x"], pytest.param(["1", "2"], marks=pytest.mark.slow)]
)
def test_rows_of_labels_csv_come_back_as_trusted(names):
    write_rows("items.csv", "id,size", [(f"i{row}", row % 2 + row / 99) for row in range(30)])
    answers = [(f"i{row}", who, names[row % 2]) for row in range(30) for who in "ab"]
    write_rows("export.csv", "item,annotator,label", answers)
    run(TABLE)
    rows = table("run/labels.csv")[:4]
    rows[0]["label"] = names[1 - names.index(rows[0]["label"])]
    files.write_csv(Path("mine.csv"), list(rows[0]), [row.values() for row in rows])

    summary = run(f"{TABLE} --trusted mine.csv", "again")
    trusted = {row["item"]: row["label"] for row in table("again/labels.csv")[-4:]}
    assert trusted == {row["item"]: row["label"] for row in rows}
    assert summary["trusted"] == 4 and summary["changed_labels"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["vote", "p_food"])
def test_a_text_named_like_one_of_our_columns_is_shown_beside_it(name, tiny_models):
    texts, truth = messages(30)
    write_rows("items.csv", f"id,{name}", texts.items())
    command = f"{TABLE} --inputs {name}:text --backbone hf:{tiny_models / 'bert'}"
    run(command)
    rows = table("run/labels.csv")
    assert all(row[f"input_{name}"] == texts[row["item"]] != row[name] for row in rows)

    files.write_csv(Path("mine.csv"), list(rows[0]), [row.values() for row in rows[:4]])
    assert run(f"{command} --trusted mine.csv", "again")["trusted"] == 4
    sample = [row | {"label": truth[row["item"]]} for row in table("run/sample.csv")]
    files.write_csv(Path("run/sample.csv"), list(sample[0]), [row.values() for row in sample])
    assert run("--resume --spot-check run/sample.csv")["spot_check"]["checked"] == 30


def test_annotators_are_sorted_by_the_evidence_against_them():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=200)
    rates = {"good 1": 0.05, "good 2": 0.05, "good 3": 0.05, "careless": 0.4}
    rows = [
        (item, who, (y[item] + (rng.random() < rate)) % 3)
        for who, rate in rates.items()
        for item in range(200)
    ]
    rows += [(item, f"passer-by {item}", (y[item] + 1) % 3) for item in range(20)]
    answers = pd.DataFrame(rows, columns=["task", "worker", "label"])
    annotators = retina.audit_labels(answers).annotators
    assert annotators["annotator"][0] == "careless"
    assert annotators["accuracy"][0] > annotators["accuracy"][1]
    assert set(annotators["annotator"][-3:]) == {"good 1", "good 2", "good 3"}


def test_an_answer_looks_wrong_only_if_it_differs_from_the_corrected_label(capsys):
    blobs(classes=8, noise=(0.7,))
    run("--dataset blobs.npz --epochs 3")
    answers = pd.read_csv("run/answers.csv")
    wrong = (answers["label"] != answers["suggested"]).sum()
    assert wrong < (answers["p_correct"] < 0.5).sum()
    assert numbers(entries(capsys.readouterr().out)["audit"])[2:4] == [wrong, 240]
