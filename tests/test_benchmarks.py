"""Tests of the kinds of synthetic noise, of CIFAR-N, and of benchmarks/tables.py."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

import data
import flags
import presets
import runs
import train
from benchmarks import features, layouts, pictures, tables
from tests.conftest import ROOT, blobs, picture, refusal, run, stop_after, table


def load(command):
    return train.load(flags.parse(command.split()))


# ---- Noise


@given(st.integers(2, 6), st.floats(0, 1), st.integers(0, 99))
def test_symmetric_and_pair_noise_have_their_confusions(classes, rate, seed):
    y = torch.arange(4000 * classes) % classes
    eye = torch.eye(classes)
    wrong = {data.symmetric_noise: (1 - eye) / (classes - 1), data.pair_noise: eye.roll(1, 1)}
    for noise, mistakes in wrong.items():
        cells = y * classes + noise(y, classes, rate, seed)
        confusion = cells.bincount(minlength=classes**2).view(classes, classes) / 4000
        assert torch.allclose(confusion, (1 - rate) * eye + rate * mistakes, atol=0.04)


def test_each_annotator_has_their_own_kind():
    dataset = load("--noise idn30,sym50,pair40")
    labels = dataset.answers[:, 2].view(-1, 3)
    steps = (labels - dataset.train.y[:, None]) % 10
    assert (steps > 0).float().mean(0).tolist() == pytest.approx([0.3, 0.5, 0.4], abs=0.04)
    assert len(steps[:, 1].unique()) == 10 and steps[:, 2].max() == 1
    assert torch.equal(labels[:, 0], load("--noise idn30 --annotators 1").answers[:, 2])


# ---- CIFAR-N, on generated files

TRUTH = np.random.default_rng(0).integers(10, size=60)
COLUMNS = {f"random_label{step}": (TRUTH + step * (TRUTH < 3)) % 10 for step in (1, 2, 3)}
DERIVED = {"clean_label": TRUTH, "aggre_label": TRUTH, "worse_label": 9 - TRUTH}


@pytest.fixture
def archive(monkeypatch):
    images = np.random.default_rng(0).integers(256, size=(60, 32, 32, 3), dtype=np.uint8)
    part = SimpleNamespace(data=images, targets=TRUTH.tolist(), classes=list("abcdefghij"))
    for name in ("CIFAR10", "CIFAR100"):
        monkeypatch.setattr(torchvision.datasets, name, lambda *_, **__: part)
    Path("datasets").mkdir()


def test_only_the_real_answers_are_annotators(archive):
    torch.save(DERIVED | COLUMNS, "datasets/CIFAR-10_human.pt")
    dataset = load("--dataset cifar10n")
    assert dataset.annotators == list(COLUMNS)
    assert dataset.answers[:, 2].view(-1, 3).T.tolist() == np.stack([*COLUMNS.values()]).tolist()

    single = {"clean_label": TRUTH.tolist(), "noisy_label": 9 - TRUTH, "noisy_coarse_label": TRUTH}
    torch.save(single, "datasets/CIFAR-100_human.pt")
    summary = run("--dataset cifar100n --backbone cnn --epochs 2")
    assert summary["noise_rates"] == {"noisy_label": 100}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (COLUMNS | {"clean_label": np.sort(TRUTH)}, "not in the order of the images"),
        (DERIVED | COLUMNS | {"random_label2": TRUTH + 1}, "no class"),
        (DERIVED | COLUMNS | {"extra": Path()}, "holds more than arrays"),
        (None, "UCSC-REAL/cifar-10-100n"),
    ],
)
def test_a_faulty_label_file_is_refused(archive, capsys, content, message):
    if content:
        torch.save(content, "datasets/CIFAR-10_human.pt")
    assert message in refusal(capsys, "--dataset cifar10n --backbone cnn")


# ---- Tables

TABLE = "blobs.npz --methods majority fds --epochs 1 --seeds 2"


def print_table(capsys, command):
    capsys.readouterr()
    with mock.patch.object(sys, "argv", ["tables.py", *shlex.split(command)]):
        tables.main()
    return capsys.readouterr().out


def summaries(method):
    return [runs.read_summary(folder) for folder in Path("results").glob(f"*/*/{method}-*")]


def test_every_layout_has_the_runs_figures(capsys):
    blobs()
    printed = print_table(capsys, f"{TABLE} --csv t.csv --latex t.tex --plot t.png")
    values = [summary["test_accuracy"] for summary in summaries("fds")]
    mean, deviation = np.mean(values), np.std(values, ddof=1)
    assert f"| fds | {mean:.1f} ± {deviation:.1f} |" in printed
    assert rf"fds & {mean:.1f} $\pm$ {deviation:.1f} \\" in Path("t.tex").read_text()
    _, row = table("t.csv")
    assert [float(row[name]) for name in ("mean", "deviation", "seeds")] == pytest.approx(
        [mean, deviation, 2], abs=0.01
    )
    assert f"Code {runs.CODE} (commit {runs.commit() or 'unknown'})." == row["origin"]
    assert Path("t.png").stat().st_size > 0


def test_latex_prints_a_name_as_text():
    assert layouts.escape(r"a_b 5% \input{x} --y") == r"a\_b 5\% \textbackslash{}input\{x\} -{}-y"


def test_ranking_needs_no_true_labels(capsys):
    blobs(noise=(0.1, 0.8, 0.8), edit=lambda a: [a.pop(k) for k in ("y_train", "x_test", "y_test")])
    print_table(capsys, f"{TABLE} --rank --csv t.csv")
    means = {
        method: np.mean([summary["holdout"]["model_agreement"] for summary in summaries(method)])
        for method in ("majority", "fds")
    }
    rows = table("t.csv")
    assert [row["method"] for row in rows] == sorted(means, key=means.get, reverse=True)
    assert float(rows[0]["mean"]) == pytest.approx(max(means.values()), abs=0.01)


def test_a_ranking_is_judged_by_the_test_set():
    rows = {
        "first": [layouts.Cell([70, 60]), layouts.Cell([80, 80])],
        "second": [layouts.Cell([60, 65]), layouts.Cell([85, 81])],
    }
    judged = tables.judge_ranking(layouts.Table("", "", ["a", "b"], rows, 2, ""))
    assert "3.0 points behind" in judged and "in 1 of 2" in judged


@pytest.mark.parametrize("flags", ["", "--noise sym20", "--limit 100", "--annotators 2 3"])
def test_a_table_says_when_its_data_has_changed(capsys, flags):
    blobs()
    assert "MIXED" not in print_table(capsys, f"{TABLE} {flags}")
    blobs(edit=lambda saved: saved["x_train"].__iadd__(1))
    printed = print_table(capsys, f"{TABLE} {flags} --methods majority tracereg --latex t.tex")
    assert "MIXED RUNS: the training items differ" in printed
    assert "MIXED RUNS" in Path("t.tex").read_text()


def test_a_table_says_when_its_columns_read_other_answers(capsys):
    blobs()
    print_table(capsys, f"{TABLE} --annotators 2")
    blobs(noise=(0.6,) * 3)
    assert "have changed since" in print_table(capsys, f"{TABLE} --annotators 2")
    assert "MIXED RUNS" in print_table(capsys, f"{TABLE} --annotators 2 3")


def test_a_table_says_when_its_code_has_changed(capsys, monkeypatch):
    blobs()
    print_table(capsys, f"{TABLE} --seeds 1")
    monkeypatch.setattr(runs, "CODE", "edited")
    assert "MIXED RUNS: the code differs" in print_table(capsys, TABLE)


def test_a_table_of_earlier_code_is_stale(capsys, monkeypatch):
    blobs()
    assert "STALE" not in print_table(capsys, TABLE)
    monkeypatch.setattr(runs, "CODE", "edited")
    assert "STALE: the code has changed" in print_table(capsys, f"{TABLE} --csv t.csv")
    assert all(row["origin"].startswith("STALE") for row in table("t.csv"))


@pytest.mark.parametrize("flags", ["", "--noise sym20"])
def test_seeds_under_other_defaults_are_mixed_runs(capsys, monkeypatch, flags):
    blobs()
    print_table(capsys, f"{TABLE} {flags} --seeds 1")
    monkeypatch.setattr(presets, "OUR_FEATURES", presets.OUR_FEATURES._replace(lr=0.1))
    printed = print_table(capsys, f"{TABLE} {flags}")
    assert "MIXED RUNS: lr differs between the seeds of fds" in printed


@pytest.mark.parametrize(
    ("models", "warning"), [(6, "MIXED RUNS:"), (3, "answers that they drew,")]
)
def test_seeds_with_other_networks_never_pass_in_silence(capsys, monkeypatch, models, warning):
    command = "digits --methods ensemble --epochs 1 --limit 100"
    print_table(capsys, f"{command} --seeds 1")
    monkeypatch.setitem(presets.DATASETS["digits"], "models", models)
    printed = print_table(capsys, f"{command} --seeds 2")
    assert re.search(f"{warning} [^.]*models differs between the seeds", printed)


def test_a_sweep_cannot_replace_the_noise_that_heads_a_table(capsys):
    with pytest.raises(SystemExit):
        print_table(capsys, "cifar100 --vary noise=sym20,pair40 --list")
    assert "--noise is set elsewhere" in capsys.readouterr().err


def test_a_sweep_has_a_row_for_each_combination(capsys):
    blobs()
    sweep = "--vary lr=1e-9,0.01 --vary noise=sym10,pair20"
    command = f"blobs.npz --methods majority --epochs 3 --seeds 2 {sweep} --csv t.csv"
    assert "MIXED" not in print_table(capsys, command)
    learnt = {row["method"]: float(row["mean"]) > 80 for row in table("t.csv")}
    assert learnt == {
        "majority lr=1e-9 noise=sym10": False,
        "majority lr=1e-9 noise=pair20": False,
        "majority lr=0.01 noise=sym10": True,
        "majority lr=0.01 noise=pair20": True,
    }


def test_a_sweep_turns_a_switch_on_and_off(capsys):
    listed = print_table(
        capsys, "digits --methods anne --seeds 1 --vary published=true,false --list"
    )
    assert ["--published" in line for line in listed.splitlines()] == [True, False]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--vary speed=1,2", "a flag of train.py"),
        ("--vary lr", "write NAME=a,b"),
        ("--vary lr=0.1,-1", "out of range"),
        ("--vary lr=0.1,1 --lr 2", "set elsewhere"),
        ("--vary seed=1,2", "set elsewhere"),
        ("--vary published=maybe", "true or false"),
        ("--vary selection=biased,self --methods anne+self", "set elsewhere"),
        ("--vary published=false --methods anne+published", "set elsewhere"),
        ("--plot table.txt", "no kind of picture"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_run(capsys, words, message):
    def main(words):
        print_table(capsys, shlex.join(words))

    assert message in refusal(capsys, f"digits {words}", main)
    assert not Path("results").exists()


def test_a_run_records_each_version_that_trained_it(monkeypatch):
    blobs()
    first = runs.CODE
    with stop_after(1):
        run("--dataset blobs.npz --method majority --epochs 2")
    for later in ("edited", "too late"):
        monkeypatch.setattr(runs, "CODE", later)
        run("--resume")
    recorded = json.loads(Path("run/config.json").read_text())["code"]
    assert [code["fingerprint"] for code in recorded] == [first, "edited"]


def test_table_3_breaks_ties_by_each_data_sets_rule(monkeypatch, capsys):
    """The first annotator is right. The second always says class 0, which is lowest and common."""
    truth = torch.arange(40) % 4
    items = data.numbered(torch.zeros(40, 1), truth)
    answers = data.to_answers(torch.stack([truth, 0 * truth], 1))
    dataset = data.Dataset(items, items, list("abcd"), answers, ["right", "constant"])
    monkeypatch.setattr(tables.prepare, "load", lambda *_, **__: dataset)
    for name, error in [("dopanim", 0), ("chaoyang", 75)]:
        block = tables.Block(f"--dataset {name}", [2])
        assert dict(tables.noise_errors(block, [], seeds=1))["m1~2"] == error

    monkeypatch.setitem(tables.TABLES, "table3", [block])
    assert "Rules of chaoyang: ties to the lowest class." in print_table(capsys, "table3")


# ---- The scale model and the docs' pictures


@pytest.mark.slow
def test_the_scale_model_tabulates_and_plots_its_runs():
    """In a process of its own, because it adds to the backbones and the base learners."""
    for number in range(21 * 12):
        label = number % 21
        part = "train" if number < 21 * 8 else "test"
        picture(Path(f"datasets/cifar100/{part}/class{label:02}/{number}.png"), label, seed=number)
    methods = ["truth", "anne+self", "dividemix+by-class"]
    options = ["--epochs=12", "--warmup=2", "--batch-size=8", "--plot=plot.png"]
    command = [sys.executable, ROOT / "benchmarks/scale_model.py", *options, "--methods", *methods]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout

    assert [path.name for path in sorted(Path("results").glob("*/cifar100/test/*"))] == [
        "class00",
        "class10",
        "class20",
    ]
    found = {name: runs.read_summary(*Path("results").glob(f"*/*/{name}")) for name in methods}
    for name, summary in found.items():
        assert f"| {name} | {summary['test_accuracy']:.1f} |" in printed
    assert found["truth"]["test_accuracy"] > 90
    assert "Rules of anne+self: changed: selection self." in printed
    assert "Rules of dividemix+by-class: not one of the paper's" in printed
    assert Path("plot.png").stat().st_size > 0


@pytest.mark.slow
def test_the_docs_pictures_have_the_vote_and_the_published_run(monkeypatch):
    legends = {}

    def keep_legend(figure, path):
        legends[path.name] = figure.axes[0].get_legend_handles_labels()[1]

    monkeypatch.setattr(pictures.figures, "save", keep_legend)
    monkeypatch.setattr(train, "main", lambda words, main=train.main: main([*words, "--epochs=2"]))
    monkeypatch.setattr(sys, "argv", ["pictures.py", "docs"])
    pictures.main()
    (vote,) = summaries("majority")
    for name in ("demo.png", "split.png"):
        assert legends[name][0].startswith("as published")
        assert legends[name][1] == f"majority vote: {vote['test_accuracy']:.1f}%"


# ---- The features behind the README's table


def built(name, answers):
    features.main([name])
    return load(f"--dataset data/{name}_dino.npz --labels data/{name}_{answers}.csv")


def named_answers(dataset):
    rows = dataset.answers.tolist()
    return [(item, dataset.annotators[who], dataset.classes[it]) for item, who, it in rows]


def test_labelmes_features_and_answers_follow_its_lists(stand_in_dino):
    root = Path("datasets/LabelMe")
    for part in ("train", "test"):
        picture(root / part / "red/b.jpg", 0)
        picture(root / part / "green/a.jpg", 1)
        (root / f"filenames_{part}.txt").write_text("b.jpg\na.jpg\n")
        (root / f"labels_{part}_names.txt").write_text("red\ngreen\n")
        (root / f"labels_{part}.txt").write_text("1\n0\n")
    (root / "answers.txt").write_text("1 -1 0\n-1 -1 0\n")
    dataset = built("labelme", "answers")
    assert named_answers(dataset) == [(0, "w0", "red"), (0, "w2", "green"), (1, "w2", "green")]
    assert dataset.train.x[:, :3].argmax(1).tolist() == [0, 1]  # the stand-in's mean colours
    assert [dataset.classes[y] for y in dataset.test.y] == ["red", "green"]


def test_cifar_10ns_answers_go_to_their_workers(archive, stand_in_dino, monkeypatch):
    monkeypatch.setattr(features, "CIFAR_ITEMS", 40)
    torch.save(DERIVED | COLUMNS, "datasets/CIFAR-10_human.pt")
    batches = "Image-batch,Worker1-id,Worker2-id,Worker3-id\n0--29,7,8,9\n30--59,9,5,7\n"
    Path("datasets/side_info_cifar10N.csv").write_text(batches)
    answers = named_answers(built("cifar10n", "answers"))
    assert len(answers) == 120
    for item, workers in [(29, ["w7", "w8", "w9"]), (30, ["w9", "w5", "w7"])]:
        for worker, column in zip(workers, COLUMNS.values(), strict=True):
            assert (item, worker, "abcdefghij"[column[item]]) in answers


def test_cifar_100_gets_synthetic_annotators_at_both_rates(archive, stand_in_dino, capsys):
    half = built("cifar100", "idn50")
    most = load("--dataset data/cifar100_dino.npz --labels data/cifar100_idn70.csv")
    for dataset, rate in [(half, 0.5), (most, 0.7)]:
        item, _, label = dataset.answers.unbind(1)
        assert (label != dataset.train.y[item]).float().mean() == pytest.approx(rate, abs=0.08)
    assert "exists" in refusal(capsys, "cifar100", features.main)
