"""The spot check of a run: its sample, its flags, and what it changes."""

import copy
import json
import shlex
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch

import retina
from retina import files, train
from retina.items import numbered
from retina.paper.data import InputError
from tests.audit.crowds import drawn, fill, misled
from tests.conftest import blobs, entries, numbers, refusal, run, same_weights, stop_after, table
from tests.runs.reading import contents, probabilities

DATA = "--dataset blobs.npz --epochs 6"


def by_item(path):
    return pd.read_csv(path).set_index("item").sort_index()


@pytest.mark.parametrize("method", ["crossfit", pytest.param("majority", marks=pytest.mark.slow)])
def test_the_printed_flags_measure_and_recalibrate_with_no_training(method, capsys):
    saved = misled()
    y, new = saved["y_train"], numbered(torch.tensor(saved["x_test"]))
    assert "right on average" in run(f"{DATA} --method {method}")["verdict"]["confidence"]
    (advice,) = [line for line in capsys.readouterr().out.splitlines() if "--spot-check" in line]
    sample = table("run/sample.csv")
    assert len({row["item"] for row in sample}) == 100
    assert all(row.keys() == {"item", "label", "item_key"} and row["label"] == "" for row in sample)
    before, probs_before = by_item("run/labels.csv"), probabilities(new)
    shutil.copytree("run", "before")

    checked = fill(y)
    filled = Path("run/sample.csv").read_bytes()
    with mock.patch.object(torch.Tensor, "backward", side_effect=AssertionError("it trained")):
        train.main(shlex.split(advice))
    assert same_weights("run", "before") and Path("run/sample.csv").read_bytes() == filled
    assert not list(Path("run").glob("*earlier*"))

    figures = json.loads(Path("run/summary.json").read_text())["spot_check"]
    right = 100 * np.mean(before.label[checked] == y[checked])
    assert figures["labels_right"]["percent"] == pytest.approx(right) and 55 < right < 85
    assert figures["vote_right"]["low"] < 70 < figures["vote_right"]["high"]
    assert numbers(entries(capsys.readouterr().out)["spot check"])[:2] == [100, round(right)]

    after = by_item("run/labels.csv")
    rest = after.index.difference(checked)
    assert (after.label[checked] == y[checked]).all() and after.trusted.sum() == 100
    assert after.label[rest].equals(before.label[rest])
    assert before.confidence[rest].mean() > 0.9 and 0.6 < after.confidence[rest].mean() < 0.8
    answers = pd.read_csv("run/answers.csv").query("label == suggested and item in @rest")
    assert np.allclose(answers.p_correct, after.confidence[answers["item"]])
    for keep in figures["keep"]:
        assert (
            keep["labels"]
            == (after.trusted | (after.confidence >= keep["confidence"])).sum()
            == 100
        )

    probs = probabilities(new)
    assert torch.equal(probs.argmax(1), probs_before.argmax(1))
    assert probs_before.amax(1).mean() > 0.8 and 0.6 < probs.amax(1).mean() < 0.8
    assert torch.allclose(retina.load("run")(saved["x_test"]), probs, atol=1e-5)


@pytest.mark.slow
def test_more_labels_replace_the_earlier_check_and_edits_are_kept(capsys):
    y = misled()["y_train"]
    run(f"{DATA} --method crossfit")
    fill(y, path="all.csv")
    run(f"{DATA} --method crossfit --spot-check all.csv", "at-once")

    fill(y, 20)
    assert run("--resume --spot-check run/sample.csv")["spot_check"]["checked"] == 20
    Path("run/labels.csv").write_text("my edits")
    summary = run("--resume --spot-check all.csv")
    assert Path("run/labels-earlier1.csv").read_text() == "my edits"
    assert table("run/labels.csv") == table("at-once/labels.csv")

    Path("all.csv").unlink()
    capsys.readouterr()
    assert run("--resume") == summary
    assert numbers(entries(capsys.readouterr().out)["spot check"])[0] == 100


def test_a_stopped_run_remembers_its_spot_check():
    y = misled()["y_train"]
    files.write_csv(Path("checked.csv"), ["item", "label"], drawn(y, 30).items())
    with stop_after(2):
        run(f"{DATA} --method crossfit --spot-check checked.csv")
    assert run("--resume")["spot_check"]["checked"] == 30


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(item, 0) for item in range(19)], "has 19 labels"),
        ([(item, "") for item in range(30)], "fill in its label column"),
        ([(item, 7) for item in range(30)], "'7'"),
        ([(item, 0) for item in range(230, 260)], "240"),
        ([(item // 2, item % 2) for item in range(60)], "another sample label"),
    ],
)
def test_a_faulty_check_is_refused_before_any_training(rows, message, capsys):
    blobs()
    files.write_csv(Path("checked.csv"), ["item", "label"], rows)
    assert message in refusal(capsys, f"{DATA} --spot-check checked.csv --out run")
    assert not Path("run").exists()


def test_trusted_items_are_neither_drawn_nor_counted(capsys):
    y = misled()["y_train"]
    files.write_csv(Path("trusted.csv"), ["item", "label"], drawn(y, 50).items())
    files.write_csv(Path("checked.csv"), ["item", "label"], drawn(y, 90).items())
    command = f"{DATA} --method crossfit --trusted trusted.csv --spot-check checked.csv"
    assert run(command)["spot_check"]["checked"] == 40
    assert not {int(row["item"]) for row in table("run/sample.csv")} & set(drawn(y, 50))
    assert by_item("run/labels.csv").trusted[list(drawn(y, 90))].all()
    assert {int(row["item"]) for row in table("run/labels.csv")[-50:]} == set(drawn(y, 50))
    files.write_csv(Path("checked.csv"), ["item", "label"], drawn((y + 1) % 4, 90).items())
    assert "has one trusted label and another" in refusal(capsys, command)


def test_the_top_of_labels_csv_is_no_random_sample():
    y = misled()["y_train"]
    run(f"{DATA} --method crossfit")
    fill(y, 40, "run/labels.csv", "top.csv")
    before = contents("run")
    with pytest.raises(InputError, match=r"far more doubtful than a random sample.*--trusted"):
        run("--resume --spot-check top.csv")
    assert contents("run") == before


def test_synthetic_answers_get_no_sample():
    blobs(n=40)
    run("--dataset blobs.npz --noise sym20 --method crossfit --epochs 1")
    assert not Path("run/sample.csv").exists()


def test_the_estimator_takes_its_own_sample_back():
    saved = misled()
    x = pd.DataFrame(saved["x_train"], index=[f"row {number}" for number in range(300)])
    truth = pd.Series(saved["y_train"], x.index)
    plain = retina.RetinaClassifier(method="crossfit", epochs=6).fit(x, saved["labels"])
    assert plain.spot_check_ is None and plain.sample_["label"].isna().all()
    sample = plain.sample_.assign(label=truth)

    model = copy.deepcopy(plain).fit(x, saved["labels"], spot_check=sample)
    assert model.spot_check_["labels_right"]["high"] < 90
    assert model.labels_["label"][sample.index].equals(truth[sample.index])
    assert (model.predict(x) == plain.predict(x)).all()
    assert model.predict_proba(x).max(1).mean() < 0.8 < plain.predict_proba(x).max(1).mean()
    with pytest.raises(ValueError, match="needs 20"):
        model.fit(x, saved["labels"], spot_check=sample[:5])


def test_the_promise_of_accuracy_counts_only_unchecked_labels(capsys):
    y = blobs()["y_train"]
    files.write_csv(Path("trusted.csv"), ["item", "label"], enumerate(y[:40]))
    run(f"{DATA} --trusted trusted.csv")
    fill(y)
    keep, _ = run("--resume --spot-check run/sample.csv")["spot_check"]["keep"]
    kept = by_item("run/labels.csv").query(f"not trusted and confidence >= {keep['confidence']}")
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "of 90%" in line]
    assert 0 < len(kept) <= 100 and f" {len(kept)} " in line and str(keep["labels"]) not in line
    assert (kept.label == y[kept.index]).mean() >= 0.9
