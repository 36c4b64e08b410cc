"""The command that trains: its mistakes, its help, and a run from end to end."""

from pathlib import Path

import pytest
from PIL import Image

from retina import flags, predict
from tests.conftest import photos, refusal, run, table


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("--noise idn50 --labels x.csv", "give one of them"),
        ("--noise 0.5", "idn0 to idn99"),
        ("--noise idn30,idn50 --annotators 3", "lists 2 rates"),
        ("--epochs 0", "out of range"),
        ("--lr nan", "out of range"),
        ("--epochs 2 --warmup 3", "raise --epochs"),
        ("--image-size 5000", "16 to 2048"),
        ("--backbone cnn", "holds features"),
        ("--device cuda:99", "not available"),
        ("--labels absent.csv", "absent.csv"),
        ("--dataset absent", "does not exist"),
        ("--dataset dopanim", "zenodo"),
        ("--dataset chaoyang", "train_label.json"),
        ("--dataset flickr_ldl", "ground_truth.txt"),
    ],
)
def test_a_mistake_in_a_flag_is_one_line(capsys, command, message):
    assert message in refusal(capsys, command) and not Path("results").exists()


def test_help_fits_two_screens(capsys):
    with pytest.raises(SystemExit):
        flags.parse(["--help"])
    assert len(capsys.readouterr().out.splitlines()) <= 64


def test_a_folder_and_an_export_give_labels_suspects_and_predictions(stand_in_dino):
    photos(names := ["=1+1", "$\\x$", "青"])
    summary = run("--dataset photos --labels export.csv --holdout 0.25 --epochs 30")
    assert summary["test_accuracy"] is None
    held = summary["holdout"]
    assert held["items"] == 9 and held["model_agreement"] > held["annotator_agreement"]
    expected = {f"{i}.png": ["'=1+1", *names[1:]][i % 3] for i in range(36)}
    assert {row["item"]: row["label"] for row in table("run/labels.csv")} == expected
    suspects = table("run/answers.csv")[:18]
    assert {(row["item"], row["annotator"]) for row in suspects} == {
        (f"{i}.png", "'@r3") for i in range(1, 36, 2)
    }
    worst = table("run/annotators.csv")[0]
    assert (worst["annotator"], worst["answers"]) == ("'@r3", "36")
    assert worst["confusion"].endswith("(6)")
    assert float(worst["accuracy"]) == pytest.approx(0.5, abs=0.05)
    assert all(Image.open(f"run/{name}.png").width > 500 for name in ("curves", "review"))
    predict.main(["run", "photos", "--out", "predictions.csv"])
    assert {row["item"]: row["label"] for row in table("predictions.csv")} == expected
    assert len(stand_in_dino) == 36
