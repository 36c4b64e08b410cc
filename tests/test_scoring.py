"""predict.py --truth: a run's score on new items whose classes are known."""

from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import precision_recall_fscore_support

from retina import predict
from retina.datasets import item_table
from tests.conftest import COLOURS, photos, picture, refusal, table, trained, write_rows

TABLE = "--dataset items.csv --labels export.csv"
TREES = np.array(["ash", "elm", "oak"])


def trees(count, start=0):
    numbers = np.arange(start, start + count)
    height = numbers % 3 + np.random.default_rng(start).normal(0, 0.1, count)
    ids = [f"t{number}" for number in numbers]
    return pd.DataFrame({"id": ids, "height": height.round(2), "kind": TREES[numbers % 3]})


def write_crowd():
    known = trees(90)  # a tight class of 20 items or fewer would count as copies
    known[["id", "height"]].to_csv("items.csv", index=False)
    answers = [(item, who, kind) for item, _, kind in known.to_numpy() for who in "ab"]
    write_rows("export.csv", "item,annotator,label", answers)


@pytest.fixture
def new():
    """A run, and 30 new items. It predicts them all, but three ashes are on record as oaks."""
    write_crowd()
    trained(f"{TABLE} --epochs 15")
    rows = trees(30, start=90)
    rows.loc[[0, 3, 6], "kind"] = "oak"
    rows.to_csv("new.csv", index=False)
    return rows


def scored(capsys, command):
    capsys.readouterr()
    predict.main(command.split())
    return capsys.readouterr()


def refused(capsys, command):
    """The error, which may follow a list of the table's columns."""
    with pytest.raises(SystemExit) as stop:
        predict.main(command.split())
    assert stop.value.code == 2
    return capsys.readouterr().err.splitlines()[-1]


def test_a_table_is_scored_by_class_and_its_predictions_are_written(new, capsys):
    printed = scored(capsys, "run new.csv --truth kind --out predicted.csv").out
    assert printed.startswith("accuracy 90.00% on 30 items")
    predicted = [row["label"] for row in table("predicted.csv")]
    lines = [line.split() for line in printed.splitlines()]
    by_class = precision_recall_fscore_support(new["kind"], predicted)
    for name, *figures, support in zip(TREES, *by_class, strict=True):
        assert [name, *(f"{figure:.3f}" for figure in figures), str(support)] in lines
    assert scored(capsys, "run new.csv --truth kind").out == printed  # and no table

    for same in [
        new.drop(columns="id"),
        new.assign(kind=new["kind"].str.upper()),
        pd.concat([new[:5], new[::-1]]),  # an item counts once
    ]:
        same.to_csv("same.csv", index=False)
        assert scored(capsys, "run same.csv --truth kind").out == printed

    new.loc[[0, 3, 6], "kind"] = ""
    new.to_csv("gaps.csv", index=False)
    printed, notes = scored(capsys, "run gaps.csv --truth kind")
    assert printed.startswith("accuracy 100.00% on 27 items") and "3 items have no true" in notes


def test_scoring_reads_the_checkpoint_and_the_table_once(new, capsys):
    with (
        mock.patch.object(torch, "load", wraps=torch.load) as load,
        mock.patch.object(item_table, "read_table", wraps=item_table.read_table) as read,
    ):
        scored(capsys, "run new.csv --truth kind")
    assert (load.call_count, read.call_count) == (1, 1)


def test_a_faulty_truth_is_refused(new, capsys):
    for rows, words, problem in [
        (new, "", "give --truth COLUMN"),
        (new, "species", "'species'"),
        (new, "height", "is an input of the run"),
        (new.assign(kind=""), "kind", "has no true label"),
        (new.replace("elm", "yew"), "kind", "'yew'"),
        (pd.concat([new, new[:1].assign(kind="elm")]), "kind", "another 'kind' in an earlier row"),
    ]:
        rows.to_csv("faulty.csv", index=False)
        command = f"run faulty.csv --out predicted.csv --truth {words}"
        assert problem in refused(capsys, command)
        assert not Path("predicted.csv").exists()

    np.savez("new.npz", x_test=np.zeros((3, 1)))
    assert "needs a table's column" in refused(capsys, "run new.npz --truth")


@pytest.mark.slow
def test_labelled_rows_without_inputs_leave_nothing_to_score(new, capsys):
    Path("new.csv").write_text("id,height,kind\nt90,,oak\nt91,1.5,\n")
    assert "nothing to score" in refused(capsys, "run new.csv --truth kind")


def test_images_are_scored_by_their_class_folders(stand_in_dino, capsys):
    photos()
    trained("--dataset photos --labels export.csv --epochs 10")
    for number in range(9):
        picture(Path(f"new/{COLOURS[number % 3]}/{number}.png"), number, seed=100 + number)
    picture(Path("new/red/green.png"), 1)
    assert scored(capsys, "run new --truth").out.startswith("accuracy 90.00% on 10 items")
    assert scored(capsys, "run new/red --truth").out.startswith("accuracy 75.00% on 4 items")

    assert "--truth alone" in refused(capsys, "run new --truth kind")
    assert "'photos'" in refused(capsys, "run photos --truth")


def test_test_labels_of_unknown_items_name_the_remedy(capsys):
    write_crowd()
    write_rows("test.csv", "item,label", trees(6, start=90)[["id", "kind"]].to_numpy())
    assert "predict.py with --truth" in refusal(capsys, f"{TABLE} --test-labels test.csv")
    write_rows("test.csv", "item,label", [("t0", "ash"), ("t1", "yew")])
    assert "--truth" not in refusal(capsys, f"{TABLE} --test-labels test.csv")


def test_each_row_gets_a_prediction_unless_it_has_no_inputs(new, capsys):
    write_rows("rows.csv", "store_id,height", [(1, 0), (2, 2), (2, 2), (3, "NA"), (4, "")])
    printed, notes = scored(capsys, "run rows.csv")
    rows = [line.split(",")[:2] for line in printed.splitlines()[1:]]
    assert rows == [["1", "ash"], ["2", "oak"], ["2", "oak"], ["3", ""], ["4", ""]]
    assert "2 items have no inputs" in notes


def test_new_numbers_have_one_decimal_mark(new, capsys):
    Path("rows.csv").write_text("id,height\na,1.125\nb,110\n")
    assert "a,elm," in scored(capsys, "run rows.csv").out
    Path("rows.csv").write_text("id;height\na;1.125\nb;2.400\n")
    assert "row 2: '1.125' in 'height' is no plain number, or may" in refused(
        capsys, "run rows.csv"
    )
    Path("rows.csv").write_text("id;height\na;1,125\nb;0,5\n")
    assert "a,elm," in scored(capsys, "run rows.csv").out
    Path("rows.csv").write_text("id,height\na,1\nb")
    assert "row 3 ends before 'height'" in refused(capsys, "run rows.csv")
