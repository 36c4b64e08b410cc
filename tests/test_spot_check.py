"""The spot check, and the intervals around annotators' accuracies."""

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
from hypothesis import given
from hypothesis import strategies as st

import audit
import classifier
import crossfit
import data
import files
import predict
import retina
import train
from answers import spot_check
from benchmarks import calibration
from tests.conftest import ROOT, blobs, checkpoint, refusal, run, same_weights, stop_after, table

DATA = "--dataset blobs.npz --epochs 6"


def share_mistakes(arrays):
    """In the truth, three items in ten have another class than inputs and answers all suggest."""
    for name in ("y_train", "y_test"):
        is_other = np.random.default_rng(1).random(len(arrays[name])) < 0.3
        arrays[name] = (arrays[name] + is_other) % 4


def misled():
    return blobs(n=300, noise=(0.1, 0.1, 0.1), edit=share_mistakes)


def fill(y, count=100, source="run/sample.csv", path="run/sample.csv"):
    items = [int(row["item"]) for row in table(source)]
    rows = [(item, y[item] if place < count else "") for place, item in enumerate(items)]
    files.write_csv(Path(path), ["item", "label"], rows)
    return items[:count]


def by_item(path):
    return pd.read_csv(path).set_index("item").sort_index()


def probabilities(x):
    items = data.numbered(torch.tensor(x), torch.full((len(x),), -1))
    return predict.probabilities(checkpoint(), items, torch.device("cpu"))


@pytest.mark.audits
@pytest.mark.parametrize("method", ["crossfit", "majority"])
def test_the_printed_flags_measure_and_recalibrate_with_no_training(method, capsys):
    saved = misled()
    y = saved["y_train"]
    assert "right on average" in run(f"{DATA} --method {method}")["verdict"]["confidence"]
    (advice,) = [line for line in capsys.readouterr().out.splitlines() if "--spot-check" in line]
    sample = table("run/sample.csv")
    assert len({row["item"] for row in sample}) == 100
    assert all(row.keys() == {"item", "label"} and row["label"] == "" for row in sample)
    before, probs_before = by_item("run/labels.csv"), probabilities(saved["x_test"])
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
    assert f"were {right:.0f}% right" in capsys.readouterr().out

    after = by_item("run/labels.csv")
    rest = after.index.difference(checked)
    assert (after.label[checked] == y[checked]).all() and after.trusted.sum() == 100
    assert after.label[rest].equals(before.label[rest])
    assert before.confidence[rest].mean() > 0.9 and 0.6 < after.confidence[rest].mean() < 0.8
    answers = pd.read_csv("run/answers.csv").query("label == suggested")
    assert np.allclose(answers.p_correct, after.confidence[answers["item"]])
    for keep in figures["keep"]:
        assert keep["labels"] == (after.confidence >= keep["confidence"]).sum() == 100

    probs = probabilities(saved["x_test"])
    assert torch.equal(probs.argmax(1), probs_before.argmax(1))
    assert probs_before.amax(1).mean() > 0.8 and 0.6 < probs.amax(1).mean() < 0.8
    assert torch.allclose(retina.load("run")(saved["x_test"]), probs, atol=1e-5)


@pytest.mark.slow
@pytest.mark.audits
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
    assert run("--resume") == summary and "on 100 items" in capsys.readouterr().out


@pytest.mark.audits
def test_a_stopped_run_remembers_its_spot_check():
    y = misled()["y_train"]
    files.write_csv(Path("checked.csv"), ["item", "label"], enumerate(y[:30]))
    with stop_after(2):
        run(f"{DATA} --method crossfit --spot-check checked.csv")
    assert run("--resume")["spot_check"]["checked"] == 30


@pytest.mark.slow
@pytest.mark.audits
@pytest.mark.parametrize("method", ["crossfit", "dividemix"])
def test_a_released_run_takes_a_spot_check(method):
    shutil.copytree(ROOT / f"tests/fixtures/format1-a092c45-{method}", "run")
    for path in [*Path("run").glob("*.npz"), *Path("run").glob("*.csv")]:
        shutil.move(path, ".")
    run("--resume --device cpu")
    for name in ("sample.csv", "blind.npy"):  # which a release did not write
        Path("run", name).unlink(missing_ok=True)
    run("--resume")
    fill(["left", "right"] * 12)
    figures = run("--resume --spot-check run/sample.csv")["spot_check"]
    assert figures["labels_right"] == {"percent": 100, "low": 100, "high": 100}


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


@pytest.mark.audits
def test_trusted_items_are_neither_drawn_nor_counted(capsys):
    y = misled()["y_train"]
    files.write_csv(Path("trusted.csv"), ["item", "label"], enumerate(y[:50]))
    files.write_csv(Path("checked.csv"), ["item", "label"], enumerate(y[:90]))
    command = f"{DATA} --method crossfit --trusted trusted.csv --spot-check checked.csv"
    assert run(command)["spot_check"]["checked"] == 40
    assert min(int(row["item"]) for row in table("run/sample.csv")) >= 50
    assert (by_item("run/labels.csv").confidence[:90] == 1).all()
    files.write_csv(Path("checked.csv"), ["item", "label"], enumerate((y[:90] + 1) % 4))
    assert "item 0 has one trusted label and another" in refusal(capsys, command)


@pytest.mark.audits
def test_the_top_of_labels_csv_is_no_random_sample():
    y = misled()["y_train"]
    run(f"{DATA} --method crossfit")
    fill(y, 40, "run/labels.csv", "top.csv")
    (warning,) = run("--resume --spot-check top.csv")["verdict"]["warnings"]
    assert "far more doubtful than a random sample" in warning


def test_synthetic_answers_get_no_sample():
    blobs()
    run("--dataset blobs.npz --noise sym20 --epochs 1")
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


# ---- The figures


def audited(items, accuracy):
    """One annotator, whose answers an audit has taken over. `accuracy` is each item's chance."""
    truth = torch.zeros(items, dtype=torch.long)
    labels = (torch.rand(items) > accuracy).long()
    train = data.numbered(torch.zeros(items, 1), truth)
    dataset = data.Dataset(train, train, ["a", "b"], data.to_answers(labels[:, None]), ["only"])
    return dataset, labels


def check(dataset, posterior, count):
    checked = torch.where(torch.randperm(len(posterior)) < count, 0, -1)
    found = audit.Audit(posterior, posterior.amax(1), torch.ones(1))
    return spot_check.apply(dataset, checked, found, posterior, posterior)


@pytest.mark.parametrize(("items", "count", "accuracy"), [(130, 100, 0.7), (2000, 20, 0.9)])
def test_the_interval_covers_the_truth_about_95_times_in_100(items, count, accuracy, monkeypatch):
    monkeypatch.setattr(spot_check, "_fit_calibration", lambda *_: {"power": 1, "flat": 0})
    dataset, labels = audited(items, accuracy)
    right = 100 * float((labels == 0).double().mean())
    estimates = [check(dataset, torch.eye(2)[labels], count).figures for _ in range(400)]
    for name in ("labels_right", "vote_right"):
        covers = [one[name]["low"] <= right <= one[name]["high"] for one in estimates]
        assert 0.92 < np.mean(covers) < 0.985


def test_the_kept_labels_are_as_accurate_as_promised():
    chance = 1 - torch.rand(5000) ** 2 / 2
    dataset, labels = audited(5000, chance)
    honest = torch.stack([chance, 1 - chance], 1)
    too_sure = (3 * honest.where(labels[:, None] == 0, honest.flip(1)).log()).softmax(1)
    outcome = check(dataset, too_sure, 1000)
    confidence = outcome.audit.posterior.amax(1)
    is_open = confidence < 1
    assert calibration.calibration_error(too_sure.amax(1).numpy(), labels.numpy() == 0) > 7
    assert (
        calibration.calibration_error(confidence[is_open].numpy(), labels[is_open].numpy() == 0) < 3
    )
    for keep in outcome.figures["keep"]:
        kept = labels[is_open & (confidence >= keep["confidence"])]
        assert 100 * (kept == 0).double().mean() == pytest.approx(keep["accuracy"], abs=2.5)


def test_a_tied_vote_is_right_by_half():
    dataset, _ = audited(40, 1)
    dataset.answers = data.to_answers(torch.tensor([[0, 1]] * 30 + [[-1, -1]] * 10))
    figures = check(dataset, torch.eye(2)[[0] * 40], 40).figures
    vote = figures["vote_right"]
    assert (vote["percent"], vote["checked"], vote["labels"]) == (50, 30, 100)


@given(st.floats(1 / 8, 4), st.floats(0, 0.95), st.integers(2, 30), st.integers(0, 99))
def test_recalibration_keeps_every_first_choice(power, flat, classes, seed):
    torch.manual_seed(seed)
    probs = (30 * torch.rand(20, 1) * torch.randn(20, classes)).softmax(1)
    after = classifier.recalibrated(probs, {"power": power, "flat": flat})
    assert torch.equal(after.argmax(1), probs.argmax(1))
    assert torch.allclose(after.sum(1), torch.ones(20))


@pytest.mark.slow
@pytest.mark.audits
def test_the_benchmark_sees_the_error_fall(monkeypatch, capsys):
    labels = misled()["labels"]
    files.write_csv(
        Path("answers.csv"), ["item", "p", "q", "r"], np.c_[range(300), labels].tolist()
    )
    words = "x --data blobs.npz answers.csv --seeds 1 --draws 5 --epochs 6"
    monkeypatch.setattr("sys.argv", words.split())
    calibration.main()
    cells = capsys.readouterr().out.strip().splitlines()[-1].split("|")[2:6]
    labels_before, labels_after, before, after = map(float, cells)
    assert labels_after < 10 < labels_before and after < 10 < before


# ---- Annotators


def test_wilsons_interval_has_its_textbook_value():
    low, high = crossfit.interval(torch.tensor(0.8), torch.tensor(10))
    assert (float(low), float(high)) == pytest.approx((0.4902, 0.9433), abs=1e-4)


@pytest.mark.audits
def test_nobody_is_dismissed_on_a_few_answers(capsys):
    def add_an_unlucky_one(arrays):
        arrays["labels"][:, 3] = -1
        arrays["labels"][:5, 3] = (arrays["y_train"][:5] + 1) % 4

    saved = blobs(noise=(0.1, 0.1, 0.6, 0), edit=add_an_unlucky_one)
    right = np.mean(saved["labels"][:, 2] == saved["y_train"])
    run(f"{DATA} --method crossfit")
    unlucky, bad, *_ = table("run/annotators.csv")
    assert (unlucky["annotator"], bad["annotator"]) == ("a4", "a3")
    assert float(bad["accuracy_low"]) < right < float(bad["accuracy_high"]) < 0.55
    assert float(unlucky["accuracy_high"]) > 0.4  # of five wrong answers
    assert "least accurate: a3" in capsys.readouterr().out


def test_an_expert_stands_out_among_four_poor_annotators():
    y = torch.randint(5, (600,))
    is_wrong = torch.rand(600, 5) < torch.tensor([0.03, 0.7, 0.7, 0.7, 0.7])
    labels = (y[:, None] + is_wrong * torch.randint(1, 5, (600, 5))) % 5
    blind = (2.5 * (2.5 * torch.eye(5)[y] + torch.randn(600, 5))).softmax(1)
    accuracy = audit.audit_blind(blind, data.to_answers(labels)).accuracy
    assert accuracy.tolist() == pytest.approx((~is_wrong).float().mean(0).tolist(), abs=0.04)
