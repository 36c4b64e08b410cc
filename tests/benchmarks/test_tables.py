"""benchmarks/tables.py: which runs make a row, and what the table says of them."""

import shlex
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks import blocks, jobs, layouts, noise_rates, tables
from benchmarks.measures import ACCURACIES
from retina import flags
from retina.datasets import named
from retina.items import Dataset, numbered
from retina.paper import data
from retina.runs import origin
from tests.benchmarks.printing import print_table, summaries
from tests.conftest import ROOT, blobs, refusal, table

TABLE = "blobs.npz --methods majority fds --epochs 1 --seeds 2"
ITEMS = 60


def listed(capsys, command):
    """The flags of each run that --list prints."""
    lines = print_table(capsys, f"{command} --seeds 1 --list").splitlines()
    return [shlex.split(line)[2:] for line in lines]


# ---- Layouts


def test_every_layout_has_the_runs_figures_and_origin(capsys, monkeypatch):
    blobs(n=ITEMS)
    printed = print_table(capsys, f"{TABLE} --csv t.csv --latex t.tex --plot t.png")
    values = [summary["test_accuracy"] for summary in summaries("fds")]
    mean, deviation = np.mean(values), np.std(values, ddof=1)
    assert f"| fds | {mean:.1f} ± {deviation:.1f} |" in printed
    assert rf"fds & {mean:.1f} $\pm$ {deviation:.1f} \\" in Path("t.tex").read_text()
    _, row = table("t.csv")
    assert [float(row[name]) for name in ("mean", "deviation", "seeds")] == pytest.approx(
        [mean, deviation, 2], abs=0.01
    )
    assert f"Code {origin.CODE} (commit {origin.commit() or 'unknown'})." == row["origin"]
    assert Path("t.png").stat().st_size > 0
    assert "STALE" not in printed and "MIXED" not in printed

    with monkeypatch.context() as patch:
        patch.setattr(origin, "CODE", "edited")
        assert "STALE: the code has changed" in print_table(capsys, f"{TABLE} --csv t.csv")
    assert all(row["origin"].startswith("STALE") for row in table("t.csv"))

    blobs(n=ITEMS, edit=lambda saved: saved["x_train"].__iadd__(1))
    printed = print_table(capsys, f"{TABLE} --methods majority tracereg --seeds 1 --latex t.tex")
    assert "MIXED RUNS: the training items differ" in printed
    assert "MIXED RUNS" in Path("t.tex").read_text()


def test_latex_prints_a_name_as_text():
    assert layouts.escape(r"a_b 5% \input{x} --y") == r"a\_b 5\% \textbackslash{}input\{x\} -{}-y"


@pytest.mark.slow
def test_every_layout_of_a_table_has_the_rules(capsys):
    blobs(shares=[0.4, 0.4, 0.1, 0.1])
    command = "blobs.npz --methods anne+published anne+published-rule --epochs 3 --seeds 1"
    printed = print_table(capsys, f"{command} --csv t.csv --latex t.tex")
    ours = "changed: lambda-u 0.1, gamma-r 0.99, k-min 5, class-prior answers"
    for text in (printed, Path("t.tex").read_text()):
        assert "Rules of anne+published: as published." in text
        assert f"Rules of anne+published-rule: {ours}." in text
    assert [row["rules"] for row in table("t.csv")] == ["as published", ours]


def test_a_published_row_stands_beside_the_papers_figure():
    grid = {"anne+published": [[]], "anne+self": [[]], "anne+ours": [[]]}
    rows = tables.by_accuracy(grid, [3], {"anne": {"3": 70}}, ACCURACIES["last"])
    assert [cells[0].paper for cells in rows.values()] == [70, None, None]


# ---- Which run a row is


def test_a_listed_command_is_for_the_top_level_script(capsys):
    (line,) = print_table(capsys, "digits --methods anne --seeds 1 --list").splitlines()
    assert Path(shlex.split(line)[1]) == ROOT / "train.py"


@pytest.mark.parametrize(
    ("dataset", "default"), [("digits", "anne+published"), ("blobs.npz", "anne+ours")]
)
def test_a_row_that_spells_out_the_default_is_the_same_run(capsys, dataset, default):
    rows = ["anne", "anne+published", "anne+ours"]
    run_of = {row: listed(capsys, f"{dataset} --methods {row}")[0] for row in rows}
    assert run_of["anne"] == run_of[default]
    published, ours = flags.parse(run_of["anne+published"]), flags.parse(run_of["anne+ours"])
    assert published.published and published.out != ours.out
    assert ours.published is (False if dataset == "digits" else None)
    assert len(listed(capsys, f"{dataset} --methods {' '.join(rows)}")) == 2


@pytest.mark.parametrize("dataset", ["digits", "blobs.npz"])
@pytest.mark.parametrize(
    ("flag", "option"), [("--published", "published"), ("--no-published", "ours")]
)
def test_a_tables_rules_reach_only_a_base_learner_without_its_own(capsys, dataset, flag, option):
    def runs(methods, extra=""):
        return listed(capsys, f"{dataset} --methods {methods} {extra}")

    assert runs("anne", flag) == runs(f"anne+{option}")
    for methods in ("anne+published", "anne+ours", "majority crossfit"):
        assert runs(methods, flag) == runs(methods)
    assert "published" not in shlex.join(*runs("majority", flag))


def test_a_row_that_a_release_called_published_is_not_reused():
    """There, `anne+published` set only the rule."""
    data = ["--dataset", "digits"]
    words, folder = jobs.command(data, "anne+published", None, 0, Path("tables"))
    assert "--published" in shlex.join(words)
    assert folder.parent.name != jobs.data_folder(data)
    assert folder == jobs.command([*data, "--published"], "anne", None, 0, Path("tables"))[1]


def test_a_run_under_an_earlier_default_is_not_reused():
    """There, a base learner on the digits had our rules."""
    data = ["--dataset", "digits"]
    _, folder = jobs.command(data, "anne", None, 0, Path("tables"))
    assert folder.parent.name != jobs.data_folder(data)


# ---- Ranking


@pytest.mark.slow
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


# ---- Sweeps


def test_a_sweep_cannot_replace_the_noise_that_heads_a_table(capsys):
    with pytest.raises(SystemExit):
        print_table(capsys, "cifar100 --vary noise=sym20,pair40 --list")
    assert "--noise is set elsewhere" in capsys.readouterr().err


@pytest.mark.slow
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
        ("--vary published=true --methods anne+ours", "set elsewhere"),
        ("--vary published=true,false --no-published", "set elsewhere"),
        ("--plot table.txt", "no kind of picture"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_run(capsys, words, message):
    def main(words):
        print_table(capsys, shlex.join(words))

    assert message in refusal(capsys, f"digits {words}", main)
    assert not Path("results").exists()


# ---- Table 3


def test_table_3_breaks_ties_by_each_data_sets_rule(monkeypatch, capsys):
    """The first annotator is right. The second always says class 0, which is lowest and common."""
    truth = torch.arange(40) % 4
    items = numbered(torch.zeros(40, 1), truth)
    answers = data.to_answers(torch.stack([truth, 0 * truth], 1))
    dataset = Dataset(items, items, list("abcd"), answers, ["right", "constant"])
    monkeypatch.setattr(named, "load", lambda *_, **__: dataset)
    for name, error in [("dopanim", 0), ("chaoyang", 75)]:
        block = blocks.Block(f"--dataset {name}", [2])
        assert dict(noise_rates.noise_errors(block, [], seeds=1))["m1~2"] == error

    monkeypatch.setitem(blocks.TABLES, "table3", [block])
    assert "Rules of chaoyang: ties to the lowest class." in print_table(capsys, "table3")
