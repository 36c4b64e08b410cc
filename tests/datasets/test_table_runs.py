"""A run on a table of numbers and categories, from training to prediction."""

import numpy as np
import pandas as pd
import pytest
import torch

import retina
from retina import predict
from tests.conftest import checkpoint, refusal, run, same_weights, stop_after, table, trained
from tests.datasets.item_tables import AGES, COLOURS, PEOPLE, ROWS, TRUTH, frame, read


def orders(count, seed):
    """Made-up orders, whose class needs a number and a category."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"kilograms": rng.uniform(0, 100, count).round(1)})
    rows["kilometres"] = np.where(rng.random(count) < 0.2, np.nan, rng.uniform(0, 50, count))
    rows["packing"] = rng.choice(["envelope", "box", "crate", "pallet"], count)
    truth = np.where(rows["packing"] == "pallet", "lorry", np.where(rows.kilograms < 50, "a", "b"))
    guesses = rng.choice(["a", "b", "lorry"], (count, 3))
    return rows, truth, np.where(rng.random((count, 3)) < 0.3, guesses, truth[:, None])


@pytest.mark.slow
def test_a_run_on_features_predicts_by_column_name(capsys):
    rows, _, answers = orders(300, seed=0)
    rows.to_csv("items.csv", index_label="order_id")
    pd.DataFrame(answers, columns=list(PEOPLE)).to_csv("export.csv", index_label="item")
    command = "--dataset items.csv --labels export.csv --method crossfit --epochs 20"
    trained(command)
    assert "kilograms (number), kilometres (number), packing (category)" in capsys.readouterr().out
    assert checkpoint()["preprocessing"]["columns"][2]["values"][0] == "box"

    new, truth, _ = orders(200, seed=1)
    new.loc[0, "packing"] = "sack"
    new.assign(remark="x").iloc[:, ::-1].to_csv("new.csv", index=False)
    predict.main(["run", "new.csv", "--out", "found.csv"])
    assert "unseen values in 'packing' count as missing: sack" in capsys.readouterr().err
    found = pd.read_csv("found.csv")
    assert found["item"].tolist() == list(range(200)) and (found["label"] == truth).mean() > 0.85
    assert np.allclose(retina.load("run")(new).amax(1), found["confidence"], atol=1e-3)
    model = retina.RetinaClassifier(method="crossfit", epochs=20).fit(rows, answers)
    assert np.allclose(model.predict_proba(new).max(1), found["confidence"], atol=1e-3)

    new.drop(columns="packing").to_csv("new.csv")
    assert "no column 'packing'" in refusal(capsys, "run new.csv", predict.main)
    np.savez("new.npz", x_train=np.zeros((2, 8)))
    assert "trained on a table" in refusal(capsys, "run new.npz", predict.main)
    with pytest.raises(ValueError, match="no column 'packing'"):
        model.predict(new.drop(columns="packing"))


def test_a_run_on_a_table_resumes_only_with_its_inputs(capsys):
    read(frame(age=AGES, colour=COLOURS))
    command = "--dataset items.csv --labels export.csv --epochs 3 --inputs age:category"
    trained(command, "whole")
    with stop_after(1):
        trained(command)
    assert "training items differ" in refusal(capsys, "--out run --resume --inputs age")
    run("--resume")
    assert same_weights("run", "whole")
    read(frame(age=AGES + 1, colour=COLOURS))
    assert "training items differ" in refusal(capsys, "--out run --resume")


def test_test_items_teach_the_columns_nothing():
    read(frame(age=ROWS / 2, colour=[*COLOURS[:-1], "pink"]))
    frame(age=ROWS / 2, truth=TRUTH).tail(11).to_csv("test.csv", index=False)
    run("--dataset items.csv --labels export.csv --test-labels test.csv --epochs 1")
    age, colour = checkpoint()["preprocessing"]["columns"]
    assert age["median"] == 3 and colour["values"] == ["blue", "green", "red"]
    assert [row for row in table("run/sample.csv") if int(row["item"]) > 13] == []
    assert torch.isfinite(checkpoint()["preprocessing"]["mean"]).all()
