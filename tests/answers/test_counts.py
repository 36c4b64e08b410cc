"""Counts of votes, with nobody named."""

from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from retina.answers.reading import read_answers
from retina.answers.votes import counts_to_answers, look_like_counts
from retina.tables.errors import MayBeCounts
from tests.answers.three_items import long
from tests.conftest import blobs, refusal, run, table

COUNTS = [[3, 0, 1], [0, 4, 0], [1, 1, 2], [0, 0, 3], [4, 0, 0], [0, 3, 1]]
SIX = [f"{number}.png" for number in range(6)]
read_counts = partial(read_answers, counts=True)


def votes(result):
    cells = Counter((item, label) for item, _, label in result.answers.tolist())
    return [[cells[item, label] for label in range(len(result.classes))] for item in range(6)]


def write_counts(header="image,clean,maybe,no", line="{},{},{},{}"):
    rows = [(name, *counts, sum(counts)) for name, counts in zip(SIX, COUNTS, strict=True)]
    Path("counts.csv").write_text(long(header, line, rows))
    return [Path("counts.csv")]


@pytest.mark.parametrize(
    "layout",
    [
        (),
        ("image,no,clean,maybe", "{0},{3},{1},{2}.0"),
        ("image,clean,maybe,no,Grand Total", "{},{},{},{},{}"),
        ("Usage,Image name,clean,maybe,no,Total,true_label", "Training,{},{},{},{},{},1"),
    ],
)
def test_counts_are_read_with_their_flag_and_refused_without(layout):
    paths = write_counts(*layout)
    result = read_counts(paths, SIX)
    assert votes(result) == COUNTS and result.classes == ["clean", "maybe", "no"]
    with pytest.raises(ValueError, match="give --counts"):
        read_answers(paths, SIX)


def test_counts_follow_the_data_sets_classes():
    paths = write_counts()
    result = read_counts(paths, SIX, classes=["No", "yes", "Maybe", "Clean"])
    assert votes(result) == [[no, 0, maybe, clean] for clean, maybe, no in COUNTS]
    with pytest.raises(ValueError, match=r"'maybe' is not a class of the data set"):
        read_counts(paths, SIX, classes=["clean", "no"])
    result = read_counts(paths, SIX, ["clean", "no"], columns=["image", "", "clean", "no"])
    assert votes(result) == [[clean, no] for clean, _, no in COUNTS]


@pytest.mark.parametrize("cell", ["0.5", "-1", "two", "1000000"])
def test_a_cell_that_is_no_count_names_its_row(cell):
    (path,) = write_counts()
    path.write_text(path.read_text().replace("0,4,0", f"0,{cell},0"))
    with pytest.raises(ValueError, match=f"row 3: '{cell}' is not a count"):
        read_counts([path], SIX)


@given(arrays(np.int64, (5, 3), elements=st.integers(0, 6)).filter(np.any))
def test_counts_become_answers_and_count_up_again(counts):
    answers, voters = counts_to_answers(torch.tensor(counts))
    item, place, label = answers.unbind(1)
    assert (item * 3 + label).bincount(minlength=15).view(5, 3).tolist() == counts.tolist()
    assert len(answers[:, :2].unique(dim=0)) == len(answers) and place.max() == len(voters) - 1


@given(st.integers(0, 999), st.integers(2, 12), st.integers(2, 6), st.floats(0, 0.9))
def test_annotators_do_not_look_like_counts_and_their_tallies_do(seed, classes, people, noise):
    rng = np.random.default_rng(seed)
    truth = rng.integers(classes, size=(300, 1))
    is_random = rng.random((300, people)) < noise
    labels = np.where(is_random, rng.integers(classes, size=(300, people)), truth)
    assert not look_like_counts(labels)
    assert look_like_counts(np.eye(classes, dtype=int)[labels].sum(1))


def test_a_class_that_is_named_twice_is_refused(capsys):
    blobs(n=2)
    Path("votes.csv").write_text("item,0,1\n0,3,1\n1,0,4\n")
    command = "--dataset blobs.npz --labels votes.csv --counts --columns item,,0,1,0"
    assert "'0' twice" in refusal(capsys, command)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["retina", "crossfit", "crowdlayer"])
def test_a_run_on_counts_learns_and_ranks_nobody(capsys, method):
    blobs(edit=lambda saved: saved.update(labels=np.eye(4)[saved["labels"]].sum(1)))
    assert "--counts" in refusal(capsys, "--dataset blobs.npz")
    summary = run(f"--dataset blobs.npz --counts --epochs 8 --method {method}")
    assert summary["test_accuracy"] > 90 and summary["answers"] == 720
    assert "vote1" not in capsys.readouterr().out
    assert table("run/annotators.csv") == [] and not Path("run/confusions.png").exists()
    assert {row["annotator"] for row in table("run/answers.csv")} == {""}
    assert run("--resume") == summary


def test_the_refusal_of_counts_can_be_overridden():
    assert len(read_answers(write_counts("image,a,b,c"), SIX, counts=False).answers) == 18


def test_an_array_of_counts_has_the_data_sets_classes_in_order():
    np.save("counts.npy", COUNTS)
    result = read_counts([Path("counts.npy")], list("012345"), classes=["oak", "ash", "elm"])
    assert votes(result) == COUNTS and result.classes == ["oak", "ash", "elm"]


def test_shares_of_votes_are_no_annotators():
    labels = blobs(noise=(0.3,) * 5)["labels"]
    np.save("shares.npy", np.eye(4)[labels].mean(1))
    with pytest.raises(MayBeCounts):
        read_answers([Path("shares.npy")], [str(row) for row in range(240)])


def test_very_unequal_counts_get_a_note():
    rng = np.random.default_rng(0)
    np.save("votes.npy", rng.multinomial(rng.integers(3, 60, 100), [0.5, 0.3, 0.2]))
    (note,) = read_answers([Path("votes.npy")], [str(row) for row in range(100)]).notes
    assert "--counts" in note


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("dtype", [bool, int])
def test_one_hot_columns_are_votes(classes, dtype):
    labels = np.arange(30) % classes
    pd.get_dummies(np.array(["ash", "elm", "oak"])[labels], dtype=dtype).to_csv("hot.csv")
    ids = [str(row) for row in range(30)]
    with pytest.raises(MayBeCounts):
        read_answers([Path("hot.csv")], ids)
    assert read_counts([Path("hot.csv")], ids).answers[:, 2].tolist() == labels.tolist()
