"""Every result says whose rules made it, and the picture of a split shows its errors."""

import json
import shlex
from pathlib import Path

import pytest
import torch
from matplotlib.figure import Figure

import figures
import report
import retina
import runs
import selection
from benchmarks import tables
from test_retina import each_base, resolved, scene
from tests.conftest import SMALL, blobs, photos, run, table
from tests.test_benchmarks import print_table


def rules(command):
    return report.rules(vars(resolved(command)), classes=4)


@each_base
def test_only_the_authors_rules_and_values_are_called_published(base):
    blobs()
    assert rules(f"--base {base} --published") == "as published"
    assert rules(f"--base {base}").startswith("changed: ")
    for flag in ("lambda-u 3", "selection self", "class-prior answers"):
        assert rules(f"--base {base} --published --{flag}") == f"changed: {flag}"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("", "changed: anne-rule teacher, lambda-u 0.1, gamma-r 0.99, k-min 5"),
        ("--anne-rule published", "changed: lambda-u 0.1, gamma-r 0.99, k-min 5"),
        ("--published --anne-rule teacher", "changed: anne-rule teacher"),
        ("--base dividemix", "changed: lambda-u 0"),
        ("--base promix", "changed: rho estimated"),
        ("--base promix --noise-rate 0.5", "as published"),
        ("--base promix --published --noise-rate 0.2", "changed: rho 0.8"),
        ("--base promix --published --noise-rate 0.2 --rho 0.7", "as published"),
        ("--base dividemix --published --noise-rate 0.2", "as published"),
        ("--published --models 2", "as published; answers dealt by our rule"),
        ("--method crossfit", "ours, not the paper's"),
        ("--method fds", "a baseline, as we implement it"),
        ("--method majority", "a baseline, as we implement it; ties broken at random"),
        (
            "--method majority --ties rarer",
            "a baseline, as we implement it; ties to the rarer class",
        ),
    ],
)
def test_each_change_is_listed(command, expected):
    blobs()
    assert rules(f"{command} --class-prior uniform") == expected


def test_the_header_the_summary_and_the_estimator_agree(capsys):
    saved = blobs(n=600, noise=(0.1, 0.1, 0.1, 0.75), shares=[0.4, 0.4, 0.1, 0.1])
    run("--dataset blobs.npz --base dividemix --epochs 3")
    expected = "changed: lambda-u 0, class-prior answers, guessers dropped"
    assert f"rules       {expected}\n" in capsys.readouterr().out
    assert json.loads(Path("run/summary.json").read_text())["rules"] == expected
    model = retina.RetinaClassifier(base="dividemix", epochs=3)
    assert model.fit(saved["x_train"], saved["labels"]).rules_ == expected


def test_trusted_labels_are_named():
    saved = blobs()
    Path("trusted.csv").write_text(f"item,label\n0,{saved['y_train'][0]}\n")
    summary = run("--dataset blobs.npz --published --trusted trusted.csv --epochs 2")
    model = retina.RetinaClassifier(epochs=2, options={"published": True})
    model.fit(saved["x_train"], saved["labels"], trusted={0: saved["y_train"][0]})
    assert summary["rules"] == model.rules_ == "as published; with trusted labels"


def test_a_published_row_stands_beside_the_papers_figure():
    rows = tables.by_accuracy({"anne+published": [[]], "anne+self": [[]]}, [3], {"anne": {"3": 70}})
    assert [cells[0].paper for cells in rows.values()] == [70, None]


def test_the_readmes_cifar_command_is_as_published():
    photos(place="datasets/cifar100/{split}/{name}/{i}.png")
    command = f"{SMALL} --dataset cifar100 --noise idn50 --annotators 3 --base anne --epochs 2"
    assert run(command)["rules"] == "as published"


def test_every_layout_of_a_table_has_the_rules(capsys):
    blobs(shares=[0.4, 0.4, 0.1, 0.1])
    command = "blobs.npz --methods anne+published anne+published-rule --epochs 3 --seeds 1"
    printed = print_table(capsys, f"{command} --csv t.csv --latex t.tex")
    ours = "changed: lambda-u 0.1, gamma-r 0.99, k-min 5, class-prior answers"
    for text in (printed, Path("t.tex").read_text()):
        assert "Rules of anne+published: as published." in text
        assert f"Rules of anne+published-rule: {ours}." in text
    assert [row["rules"] for row in table("t.csv")] == ["as published", ours]


def test_a_row_that_a_release_called_published_is_not_reused():
    """There, `anne+published` set only the rule."""
    data = ["--dataset", "digits"]
    words, folder = tables.command(data, "anne+published", None, 0, Path("tables"))
    assert "--published" in shlex.join(words)
    assert folder.parent.name != tables.data_folder(data)
    assert folder == tables.command([*data, "--published"], "anne", None, 0, Path("tables"))[1]


# ---- The picture of a split


def drawn_counts(histogram):
    """By colour, how many labels are drawn above the axis, and how many below."""
    plot = Figure().subplots()
    figures.plot_last_split(plot, {"teacher": 0, "student": 1} | histogram)
    counts = {}
    for patch in plot.patches:
        top, _, bottom = patch.get_data()
        total = (top - bottom).sum()
        counts.setdefault(patch.get_facecolor(), [0, 0])[int(total < 0)] = abs(total)
    _, names = plot.get_legend_handles_labels()
    return dict(zip(names, counts.values(), strict=True))


def test_both_kinds_of_selection_error_are_drawn():
    labels = torch.tensor([0] * 10 + [-1])
    truth = torch.tensor([0, 0, 0, 0, 1, 0, 0, 1, 1, 1, 0])
    is_clean = torch.arange(11) < 5
    split = selection.Split(is_clean, labels, is_clean.float())
    probs = torch.rand(11, 2).softmax(1)
    histogram = runs.split_histogram(split, labels, probs, truth)
    assert drawn_counts(histogram) == {"right label": [4, 2], "wrong label": [1, 3]}
    as_a_release_saved_it = runs.loss_histogram(split, labels, probs)
    assert drawn_counts(as_a_release_saved_it) == {"truth unknown": [5, 5]}


def test_a_split_that_a_fork_has_changed_is_drawn_by_the_loss_and_saved_plain():
    _, probs, labels, truth = scene(200, 5, 0, missing=0)
    split = selection.promix_split(probs, labels, 0.5)
    assert "quota" in runs.split_histogram(split, labels, probs, truth)["score"]

    stricter = split._replace(clean=split.clean & (labels > 0))
    of_one_class = selection.promix_split(probs, labels.where(labels == 0, -1), 0.5)
    for changed in (stricter, of_one_class):
        histogram = runs.split_histogram(changed, labels, probs, truth)
        assert histogram["score"] == "the teacher's loss"
        assert histogram["clean"].sum() == changed.clean.sum()

    torch.save(split, "split.pt")
    with torch.serialization.safe_globals([selection.Split]):
        assert torch.equal(torch.load("split.pt", weights_only=True).clean, split.clean)
