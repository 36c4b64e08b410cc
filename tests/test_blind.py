"""Folds that are really blind, and trusted labels that outrank the crowd."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor

import audit
import crossfit
import data
import encode
import files
import folds
import models
import retina
import verdict
from benchmarks import hard_cases
from tests.conftest import ROOT, blobs, checkpoint, run, same_weights, stop_after, table

# ---- The deal


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(-1, 3)), min_size=2, max_size=60))
def test_copies_share_a_fold_and_each_class_is_spread(rows):
    inputs, labels = tensor(rows).T
    group = crossfit.group_copies(inputs[:, None].float())
    answers = data.to_answers(labels[:, None])
    is_blind = crossfit.deal(group, answers, 4, deals=2)
    assert (is_blind.view(2, 3, -1).sum(1) == 1).all() and (~is_blind).any(1).all()

    fold = is_blind[:3].long().argmax(0)
    for value in inputs.unique():
        is_copy = inputs == value
        assert len(fold[is_copy].unique()) == 1 or is_copy.sum() > min(10, len(rows) / 3)
    if len(group.unique()) == len(rows):
        for label in labels.unique():
            sizes = fold[labels == label].bincount(minlength=3)
            assert sizes.max() - sizes.min() <= 1


def test_minus_zero_is_a_copy_of_zero():
    x = tensor([[0.0], [-0.0], [1], [2], [3], [4]])
    assert crossfit.group_copies(x).tolist() == [0, 0, 1, 2, 3, 4]


def test_copies_of_an_image_get_the_very_same_features(monkeypatch):
    monkeypatch.setattr(models, "dinov2", lambda _: lambda x: torch.rand(len(x), 384))
    images = torch.randint(256, (3, 3, 16, 16), dtype=torch.uint8)[[0, 1, 0, 2, 1]]
    items = data.numbered(images, torch.full((5,), -1))
    x = encode.encode(items, "dinov2", 16, torch.device("cpu"), cache=False)
    assert x[:, 0].unique(return_counts=True)[1].sort().values.tolist() == [1, 2, 2]
    assert torch.equal(x[0], x[2]) and torch.equal(x[1], x[4])


def on_meaningless_inputs(flags, copies):
    """The blind agreement, the share of answers that are kept, and the mean confidence."""

    def edit(arrays):
        arrays["x_train"] = np.random.default_rng(1).normal(size=(150, 16)).astype(np.float32)
        for name in ("x_train", "y_train", "labels"):
            arrays[name] = arrays[name].repeat(copies, 0)

    answers = blobs(n=150, classes=3, noise=(0.3,), edit=edit)["labels"]
    found = run(f"--dataset blobs.npz --method {flags}", f"run{copies}")["verdict"]
    assert "next to nothing" in found["warnings"][0]
    rows = table(f"run{copies}/labels.csv")
    kept = np.mean([int(row["label"]) == answers[int(row["item"]), 0] for row in rows])
    confidence = np.mean([float(row["confidence"]) for row in rows])
    return found["blind_agreement"], 100 * kept, 100 * confidence


@pytest.mark.slow
@pytest.mark.audits
@pytest.mark.parametrize("flags", ["crossfit", "majority --epochs 1", "crossfit --holdout 0.3"])
def test_copies_do_not_vouch_for_each_other(flags):
    once = on_meaningless_inputs(flags.removesuffix(" --holdout 0.3"), 1)
    assert on_meaningless_inputs(flags, 4) == pytest.approx(once, abs=10)


def test_many_items_with_few_distinct_inputs_are_still_learnt():
    x = np.random.default_rng(0).integers(0, 2, (1200, 5))
    model = retina.RetinaClassifier(method="crossfit", epochs=15).fit(x, x[:, 0] ^ x[:, 1])
    assert model.score(x, x[:, 0] ^ x[:, 1]) > 0.95


@pytest.mark.parametrize("each", [1, 2])
def test_right_answers_about_tiny_classes_stay(each):
    rng = np.random.default_rng(0)
    y = np.concatenate([np.arange(60).repeat(each), np.full(20, 60)])
    x = 3 * rng.normal(size=(61, 32))[y] + rng.normal(size=(len(y), 32))
    labels = retina.RetinaClassifier(method="crossfit").fit(x, y).labels_.sort_index()
    assert labels["label"].tolist() == y.tolist()


def test_a_network_has_no_say_against_a_class_that_it_never_saw():
    answers = data.to_answers(tensor([[0], [0], [1], [1], [2], [0]]))
    is_blind = torch.arange(6) % 3 == torch.arange(3)[:, None]

    def predict(k, rows):
        return tensor([0.98, 0.01, 0.01]).expand(len(rows), 3)

    blind = crossfit.blind_probabilities(predict, is_blind, answers, 3)
    assert blind[4].tolist() == pytest.approx([0.5, 0.005, 0.495], abs=0.001)
    assert torch.allclose(blind[[0, 1, 2, 3, 5]], predict(0, range(5)))


def test_a_label_against_unanimous_answers_is_never_among_the_safest():
    y = torch.arange(300) % 3
    labels = y[:, None].repeat(1, 2)
    labels[100:160, 0] = (y[100:160] + 1) % 3  # so that neither is held to be infallible
    labels[160:220, 1] = (y[160:220] + 1) % 3
    labels[0] = 1
    blind = (20 * torch.eye(3)[y]).softmax(1)
    answers = data.to_answers(labels)
    assert crossfit.weigh(blind, answers)[0, 0] > 0.99
    confidence, label = audit.audit_blind(blind, answers).posterior.max(1)
    assert label.tolist() == y.tolist() and confidence[0] <= 0.75 < confidence[1:].min()


# ---- Small data, and runs that go on


@pytest.mark.deals
def test_more_deals_make_small_data_depend_less_on_the_seed():
    saved = blobs(n=60, noise=(0.4, 0.4))
    x = torch.tensor(saved["x_train"]) + 3 * torch.randn(60, 16)
    answers = data.to_answers(torch.tensor(saved["labels"]))

    def spread(deals):
        arguments = lambda: models.Network("mlp", 4, 16), x / x.std(), answers, 4
        blind = [crossfit.fit(*arguments, epochs=8, deals=deals)[1] for _ in range(3)]
        return torch.stack(blind).std(0).mean()

    assert spread(4) < 0.65 * spread(1)
    run("--dataset blobs.npz --method crossfit --epochs 1")
    assert len(checkpoint()["learners"]) == 12


@pytest.mark.deals
def test_a_run_resumes_with_its_own_folds_even_if_the_deal_has_changed(monkeypatch):
    blobs(n=60)
    command = "--dataset blobs.npz --method crossfit --epochs 3 --warmup 1"
    run(command, "whole")
    with stop_after(1):
        run(command)
    deal = crossfit.deal
    monkeypatch.setattr(crossfit, "deal", lambda *args: deal(*args).roll(1, 1))
    run("--resume")
    assert same_weights("whole", "run")


@pytest.mark.deals
def test_a_released_run_resumes_with_the_folds_of_its_seed(monkeypatch):
    shutil.copytree(ROOT / "tests/fixtures/format1-a092c45-crossfit", "run")
    for name in ("data.npz", "checked.csv"):
        shutil.move(f"run/{name}", ".")
    learnt = []
    steps = crossfit.steps
    monkeypatch.setattr(crossfit, "steps", lambda *args: learnt.append(args[2]) or steps(*args))
    run("--resume --device cpu")
    seed = json.loads(Path("run/config.json").read_text())["seed"]
    fold = torch.randperm(24, generator=torch.Generator().manual_seed(seed)) % 3
    assert torch.equal(fold, folds.deal(24, seed))
    assert [mask.tolist() for mask in learnt] == [(fold != k).tolist() for k in (0, 1, 2)] * 2


# ---- Trusted labels

BY_DEFAULT = pytest.param("", marks=pytest.mark.slow)


@pytest.mark.audits
@pytest.mark.parametrize(
    "flags", ["--method crossfit", "--method crossfit --guessers keep", BY_DEFAULT]
)
@pytest.mark.parametrize("count", [20, 100])
def test_one_good_annotator_beats_three_who_invert_the_classes(flags, count):
    y = blobs(classes=2, noise=(0.05, 0.8, 0.8, 0.8))["y_train"]
    files.write_csv(Path("checked.csv"), ["item", "label"], enumerate(y[:count]))
    summary = run(f"--dataset blobs.npz --trusted checked.csv --epochs 8 {flags}")
    right = [int(row["label"]) == y[int(row["item"])] for row in table("run/labels.csv")]
    assert np.mean(right) > 0.95 and summary["test_accuracy"] > 95
    (warning,) = summary["verdict"]["warnings"]
    assert warning.startswith("the trusted labels contradict")
    assert table("run/annotators.csv")[-1]["annotator"] == "a1"


def test_a_wholly_inverted_crowd_is_not_blamed_on_the_inputs():
    y = torch.arange(200) % 2
    answers = data.to_answers(1 - y[:, None].repeat(1, 3))
    trusted = y.where(torch.arange(200) < 30, -1)
    (warning, *_) = verdict.judge(answers, ["a", "b"], y, y, y, trusted)["warnings"]
    assert "contradict 100% of the answers" in warning


@pytest.mark.parametrize(("classes", "errors"), [(5, (0.05, 0.3, 0.3)), (2, (0.02, 0.25, 0.25))])
def test_checking_the_items_in_dispute_refutes_no_fair_annotator(classes, errors):
    saved = blobs(n=1000, classes=classes, noise=errors)
    labels, y = tensor(saved["labels"]), tensor(saved["y_train"])
    trusted = y.where((labels[:, 1:] != labels[:, :1]).all(1), -1)
    is_vouched, is_refuted = crossfit.vouched_and_refuted(data.to_answers(labels), trusted)
    assert is_vouched.tolist() == [True, False, False] and not is_refuted.any()


def test_corrections_alone_refute_nobody():
    """They are the items that the crowd got wrong, and all of a lazy annotator's one class."""
    y = torch.arange(200) % 2
    labels = y[:, None].repeat(1, 3)
    labels[:40:2] = 1
    labels[:, 2] = 0
    trusted = torch.full((200,), -1)
    trusted[:40:2] = 0
    is_vouched, is_refuted = crossfit.vouched_and_refuted(data.to_answers(labels), trusted)
    assert not is_vouched.any() and not is_refuted.any()


# ---- Rare classes


def warnings_of(case, method):
    hard_cases.write_case(Path("case.npz"), hard_cases.CASES[case], seed=0)
    found = run(f"--dataset case.npz --method {method} --epochs 12", method)["verdict"]
    return " ".join(found["warnings"])


@pytest.mark.slow
@pytest.mark.parametrize("case", ["rare", "rare, no errors"])
def test_a_rare_class_gets_a_warning_whose_flag_ends_it(case):
    assert "compare --method majority" in warnings_of(case, "crossfit")
    assert warnings_of(case, "majority") == ""  # nor are these inputs called useless


@pytest.mark.slow
@pytest.mark.parametrize("case", ["uneven", "constant", "flipper", "one expert", "one annotator"])
def test_other_cases_get_no_such_warning(case):
    assert "rare" not in warnings_of(case, "crossfit")


@pytest.mark.parametrize(("rare", "found", "warns"), [(20, 6, 1), (20, 20, 0), (150, 50, 0)])
def test_the_warning_is_for_a_class_that_is_both_rare_and_missed(rare, found, warns):
    y = (torch.arange(400) < rare).long()
    blind = (torch.arange(400) < found).long()
    warnings = verdict.judge(data.to_answers(y[:, None]), ["a", "b"], y, blind, y)["warnings"]
    assert [text.startswith("rare, and often missed: b;") for text in warnings] == [True] * warns
