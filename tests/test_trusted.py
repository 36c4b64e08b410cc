"""Tests of the labelling loop: checked labels go back in."""

import csv
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import crossfit
import figures
import flags
import selection
import train
from tests.conftest import SMALL, blobs, photos, refusal, run, same_weights, stop_after, table

DATA = "--dataset blobs.npz --epochs 8"


def write(path, rows, header=("item", "label"), delimiter=",", encoding="utf-8"):
    with open(path, "w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=delimiter).writerows([header, *rows])


def trusted_of(command):
    return train.load(flags.parse(command.split())).trusted


def share_a_mistake(saved):
    """Everyone calls most items of class 0 class 1."""
    is_mistaken = np.random.default_rng(1).random(saved["labels"].shape) < 0.8
    saved["labels"][is_mistaken & (saved["y_train"][:, None] == 0)] = 1


@pytest.mark.audits
def test_trusted_labels_cure_a_mistake_that_the_whole_crowd_shares():
    truth = blobs(noise=(0.1,) * 3, edit=share_a_mistake)["y_train"]
    write("checked.csv", enumerate(truth[:60]))
    before = run(f"{DATA} --method crossfit --epochs 20", "before")
    after = run(f"{DATA} --method crossfit --epochs 20 --trusted checked.csv", "after")
    assert before["recall"]["0"] < 50 and after["recall"]["0"] > 90

    unchecked = [row for row in table("after/labels.csv") if row["trusted"] == "False"]
    assert len(unchecked) == 180
    assert np.mean([int(row["label"]) == truth[int(row["item"])] for row in unchecked]) > 0.95
    assert all("as 1" in row["confusion"] for row in table("after/annotators.csv"))


@pytest.mark.slow
@pytest.mark.audits
@pytest.mark.parametrize("networks", ["", "--models 2"])
@pytest.mark.parametrize("method", ["retina", "crossfit", "ensemble", "majority", "crowdlayer"])
def test_every_method_learns_them_and_the_tables_keep_them(method, networks):
    saved = blobs(edit=lambda saved: saved["labels"][:20].fill(-1))  # some have no answer at all
    shifted = (saved["y_train"] + 1) % 4
    write("checked.csv", enumerate(shifted[:220]))
    summary = run(f"{DATA} --method {method} {networks} --trusted checked.csv")
    assert summary["test_accuracy"] < 10 and summary["trusted"] == 220

    rows = table("run/labels.csv")
    assert [row["trusted"] for row in rows] == ["False"] * 20 + ["True"] * 220
    assert all(int(row["label"]) == shifted[int(row["item"])] for row in rows[20:])
    answers = table("run/answers.csv")
    assert len(answers) == 660
    for row in answers:
        if int(row["item"]) < 220:
            assert float(row["p_correct"]) == (int(row["label"]) == shifted[int(row["item"])])


@pytest.mark.slow
@pytest.mark.audits
@pytest.mark.parametrize("delimiter", [",", ";"])
@pytest.mark.parametrize("keeps_apostrophes", [True, False])
def test_the_top_of_labels_csv_comes_back_from_a_spreadsheet(delimiter, keeps_apostrophes):
    classes = ["=oak", "榆", "-ash", "True"]
    ids = [f"@{number}" for number in range(240)]
    blobs(edit=lambda saved: saved.update(classes=classes, ids=ids))
    run(f"{DATA} --method majority", "first")

    expected = torch.full((240,), -1)
    files = []
    for name in ("first", "second"):
        rows = table(f"{name}/labels.csv")[:12]
        rows[0]["label"] = "榆"
        for row in rows:
            label = row["label"].removeprefix("'")
            expected[ids.index(row["item"].removeprefix("'"))] = classes.index(label)
            if not keeps_apostrophes:
                row.update(item=row["item"].removeprefix("'"), label=label)
        files.append(f"{name}.csv")
        write(files[-1], [row.values() for row in rows], rows[0], delimiter, "utf-8-sig")
        command = f"{DATA} --method majority --trusted {' '.join(files)}"
        assert torch.equal(trusted_of(command), expected)
        run(command, "second" if name == "first" else "third")
    assert (expected >= 0).sum() == 24


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,label\n1,0\n999,1\n", "row 3: '999' names no item"),
        ("item,label\n1,0\n2,7\n", "row 3: '7' is not a class"),
        ("item,label\n1,0\n2,1\n1,2\n", "row 4: '1' has another trusted label"),
        ("item,label\n1,0\n5,1\n", "row 3: '5' is a test item"),
        ("item,label,corrected\n1,0,1\n2,1,\n", r"among ['label', 'corrected']; keep only two"),
        ("item,label\n1,\n", "holds no labels"),
    ],
)
def test_a_faulty_table_is_refused(capsys, text, message):
    blobs(edit=lambda saved: [saved.pop("x_test"), saved.pop("y_test")])
    Path("checked.csv").write_text(text)
    write("test.csv", [(5, 1), (6, 0)])
    assert message in refusal(capsys, f"{DATA} --trusted checked.csv --test-labels test.csv")


@pytest.mark.parametrize("sure", ["1.0", "1", '"1,0"'])
def test_a_confidence_is_not_taken_for_a_row_number(sure):
    blobs()
    Path("checked.csv").write_text(f"item,label,confidence,votes\n5,2,0.6,\n7,0,{sure},0: 3\n")
    assert trusted_of(f"{DATA} --trusted checked.csv")[:8].tolist() == [-1] * 5 + [2, -1, 0]


def test_they_stay_with_their_items_when_others_leave():
    truth = blobs(edit=lambda saved: [saved.pop("x_test"), saved.pop("y_test")])["y_train"]
    write("checked.csv", list(enumerate(truth))[100:])
    write("test.csv", enumerate(truth[:30]))
    command = f"{DATA} --trusted checked.csv --test-labels test.csv --limit 150 --holdout 0.2"
    _, _, dataset = train.load_and_resolve(flags.parse(command.split()))
    expected = [truth[int(name)] if int(name) >= 100 else -1 for name in dataset.train.ids]
    assert dataset.trusted.tolist() == expected


def test_they_are_part_of_a_runs_fingerprint(capsys):
    blobs()
    write("checked.csv", [(1, 0), (2, 1)])
    command = f"{DATA} --method crossfit --trusted checked.csv"
    run(command, "whole")
    with stop_after(4):
        run(command)
    run("--resume")
    assert same_weights("whole", "run")

    write("checked.csv", [(1, 0), (2, 2)])
    assert "trusted labels differ" in refusal(capsys, "--out run --resume")
    run(f"{DATA} --method crossfit", "without")
    assert "trusted labels differ" in refusal(capsys, f"{command} --out without --resume")


@pytest.mark.draws
def test_the_review_picture_leaves_out_what_was_checked():
    photos()
    write("checked.csv", [(f"{number}.png", "red") for number in range(30)])
    with mock.patch.object(figures, "pixels", wraps=figures.pixels) as shown:
        run(f"--dataset photos --labels export.csv --trusted checked.csv {SMALL} --epochs 1")
    assert sorted(shown.call_args.args[0].ids) == [f"{number}.png" for number in range(30, 36)]


ANSWERS = st.lists(
    st.tuples(st.integers(0, 5), st.integers(0, 2), st.integers(0, 3)),
    min_size=1,
    unique_by=lambda row: row[:2],
)
TRUSTED = st.lists(st.integers(-1, 3), min_size=6, max_size=6)


@given(ANSWERS, TRUSTED, st.booleans())
def test_every_network_gets_the_trusted_label(rows, trusted, own_networks):
    answers = selection.without(torch.tensor(rows), [])
    trusted = torch.tensor(trusted)
    replaced = selection.with_trusted(answers, trusted, own_networks)
    labels = selection.deal(replaced, 6, None if own_networks else 3, seed=0)
    assert (labels == trusted[:, None])[trusted >= 0].all()
    votes = [crossfit.count_votes(each, 6, 4)[trusted < 0] for each in (answers, replaced)]
    assert torch.equal(*votes)


@given(ANSWERS, TRUSTED, st.booleans())
def test_the_posterior_of_a_trusted_item_is_its_label(rows, trusted, even):
    trusted = torch.tensor(trusted)
    blind = torch.randn(6, 4).mul(30).softmax(1)
    posterior = crossfit.weigh(blind, torch.tensor(rows), even=even, trusted=trusted)
    assert torch.allclose(posterior.sum(1), torch.ones(6))
    assert (posterior[trusted >= 0, trusted[trusted >= 0]] == 1).all()
