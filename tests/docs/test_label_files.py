"""A researcher's own label files and checkpoints, by the docs' programs as they are written."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from retina import predict, train
from retina.paper import data
from retina.paper import train as paper
from tests.conftest import table
from tests.docs import pages
from tests.docs.test_programs import commands

SHORT = ["--epochs=4", "--device=cpu"]


@pytest.fixture(autouse=True)
def beside_the_six_files(monkeypatch):
    monkeypatch.syspath_prepend(pages.ROOT)


def run_program(text):
    (program,) = pages.blocks(text, "python")
    names = {}
    exec(program, names)
    return names


@pytest.mark.slow
def test_three_files_train_and_predict_alike_in_both_forms():
    text = pages.section("docs/paper.md", "Files of noisy labels")
    run_program(text)
    (_, training), (_, predicting) = commands(text)
    train.main([*training, *SHORT])
    predict.main([*predicting, "--out=clone.csv"])
    paper.main([*training, *SHORT])
    (path,) = Path().glob("digits-*.pt")
    predict.main([str(path), *predicting[1:], "--out=six.csv"])

    assert table("six.csv") == table("clone.csv")
    predicted = np.array([int(row["label"]) for row in table("six.csv")])
    assert (predicted == data.load_digits().test.y.numpy()).mean() > 0.85


@pytest.mark.slow
def test_a_runs_noise_serves_another_run_and_another_codebase():
    text = pages.section("docs/paper.md", "Synthetic noise")
    for main, words in commands(text):
        main([*words, "--epochs=2"])
    first, second = (
        json.loads(Path(run, "summary.json").read_text()) for run in ("first", "second")
    )
    assert [*first["noise_rates"].values()] == [*second["noise_rates"].values()]

    run_program(text)
    digits = data.load_digits()
    shared = data.with_labels(digits, sorted(Path().glob("noise*.json")))
    assert shared.answers.equal(data.synthesise(digits, [("idn", 0.5)] * 3, seed=0).answers)


def test_a_checkpoint_is_evaluated_with_the_six_files_alone(capsys):
    paper.main(["--noise=sym20", "--base=dividemix", "--epochs=2", "--device=cpu"])
    *_, trained = re.findall(r"test +([\d.]+)%", capsys.readouterr().out)
    names = run_program(pages.section("docs/extending.md", "Evaluate a checkpoint"))
    assert capsys.readouterr().out == f"test {trained}%\n" and float(trained) > 80
    assert data.columns(names["saved"]["answers"], 1348).min() == 0  # no row is left without
