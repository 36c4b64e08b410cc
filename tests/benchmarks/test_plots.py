"""A table's three accuracies and three plots, mostly from run folders with known figures."""

import shlex
from pathlib import Path

import numpy as np
import pytest

from benchmarks import drawing, layouts, measures
from retina.files import write_json
from retina.paper.data import InputError
from retina.runs import origin
from retina.runs.folder import json_lines
from tests.benchmarks.printing import print_table
from tests.conftest import blobs, refusal, table

CURVE = np.array([10, 90, *[50] * 9, 60])  # the last is 60, the last ten 51, and the best 90
SWEEP = "digits --methods majority --vary noise=idn50,idn20"


def write_run(folder, accuracies):
    students = [{"loss": {"clean": 1}}]
    records = [{"test_accuracy": one, "seconds": 1, "students": students} for one in accuracies]
    folder.mkdir(parents=True)
    (folder / "metrics.jsonl").write_bytes(json_lines(records))
    write_json(folder / "summary.json", records[-1])


def pretend(capsys, command):
    """Finish a table's runs: each has CURVE, and two points more than the one before."""
    for number, line in enumerate(print_table(capsys, f"{command} --list").splitlines()):
        words = shlex.split(line)
        write_run(Path(words[words.index("--out") + 1]), (CURVE + 2 * number).tolist())


@pytest.fixture
def drawn(monkeypatch):
    """Each figure that is saved, by its file's name."""
    figures = {}

    def keep(figure, path, save=drawing.save):
        save(figure, path)
        figures[path.name] = figure

    monkeypatch.setattr(drawing, "save", keep)
    return figures


@pytest.mark.parametrize(
    ("flag", "mean", "words"),
    [
        ("", 62, "last epoch"),
        ("--accuracy last10", 53, "mean of the last ten epochs"),
        ("--accuracy best", 92, "best epoch, chosen by test labels"),
    ],
)
def test_every_output_names_its_accuracy(capsys, drawn, flag, mean, words):
    pretend(capsys, SWEEP)
    files = "--csv t.csv --latex t.tex --plot t.svg --plot-noise noise.svg"
    printed = print_table(capsys, f"{SWEEP} {flag} {files}")
    assert printed.startswith(f"Test accuracy (%), {words}")
    assert f"| majority noise=idn50 | {mean}.0 ± 2.0 |" in printed
    assert f"Caption of noise.svg: Test accuracy, {words}" in printed
    assert words in Path("t.tex").read_text()
    row, _ = table("t.csv")
    assert (float(row["mean"]), row["measure"]) == (mean, f"Test accuracy (%), {words}")
    assert all(words in figure.axes[0].get_ylabel() for figure in drawn.values())

    (plot,) = drawn["noise.svg"].axes
    assert plot.get_title() == "digits, idn noise, 3 synthetic annotators"
    assert plot.lines[0].get_xydata().tolist() == [[20, mean + 6], [50, mean]]
    assert plot.collections[0].get_segments()[1].tolist() == [[50, mean - 2], [50, mean + 2]]


def test_a_curve_is_the_mean_in_a_band_over_the_seeds(capsys, drawn):
    pretend(capsys, SWEEP)
    print_table(capsys, f"{SWEEP} --plot-epochs epochs.svg")
    plot, other = drawn["epochs.svg"].axes
    assert "idn50" in plot.get_title() and "idn20" in other.get_title()
    assert plot.get_ylim() == other.get_ylim()
    assert plot.lines[0].get_ydata().tolist() == (CURVE + 2).tolist()
    outline = plot.collections[0].get_paths()[0].vertices
    assert {accuracy for epoch, accuracy in outline if epoch == 2} == {90, 94}


def test_lines_have_the_papers_names_and_lie_at_their_rates(capsys, drawn):
    command = "digits --methods anne promix+ours majority --vary noise=idn50,idn20 --seeds 1"
    pretend(capsys, command)
    print_table(capsys, f"{command} --plot-noise noise.svg")
    figure = drawn["noise.svg"]
    names = [text.get_text() for text in figure.legends[0].texts]
    assert names == ["RETINA (ANNE)", "RETINA (ProMix) +ours", "Majority vote"]
    lines, _ = figure.axes[0].get_legend_handles_labels()
    assert all(line.get_xdata().tolist() == [20, 50] for line in lines)


def test_a_sweeps_rules_are_said_once_for_each_method():
    rules = {"anne lr=1": "a", "anne lr=2": "a", "promix lr=1": "a", "promix lr=2": "b"}
    said = ["Rules of anne, promix lr=1: a.", "Rules of promix lr=2: b."]
    assert layouts.rules_in_words(rules) == said


def test_the_blocks_of_cifar_100_are_its_noise_rates(capsys, drawn):
    command = "cifar100 --methods dividemix --annotators 2 --seeds 1"
    pretend(capsys, command)
    printed = print_table(capsys, f"{command} --report --plot-noise noise.svg")
    line = drawn["noise.svg"].axes[0].lines[0]
    assert line.get_xydata().tolist() == [[30, 60], [50, 62], [70, 64]]
    assert "(paper 73.00)" in printed
    printed = print_table(capsys, f"{command} --report --noise idn70 --accuracy best")
    assert "`--dataset cifar100 --noise idn70`" in printed
    assert "| dividemix | 94.0 |" in printed


def test_a_caption_counts_the_unfinished_runs(capsys):
    command = "digits --methods majority --report --plot-epochs epochs.svg"
    with pytest.raises(SystemExit):
        print_table(capsys, command)
    assert "no finished run" in capsys.readouterr().err
    pretend(capsys, "digits --methods majority --seeds 2")
    assert "INCOMPLETE: only 2 of 3 runs" in print_table(capsys, command)


def test_provenance_is_in_the_caption_and_not_in_the_pdf(capsys, drawn):
    blobs(n=60)
    command = "blobs.npz --methods majority --noise sym20 --epochs 2 --seeds 1 --plot t.pdf"
    _, caption = print_table(capsys, command).split("Caption of t.pdf: ")
    assert f"Code {origin.CODE}" in caption and "Rules of Majority vote" in caption
    assert "are synthetic" in caption and "%" not in caption
    (plot,) = drawn["t.pdf"].axes
    assert (plot.get_title(), plot.get_xlabel()) == ("blobs, sym20 noise", "")
    assert len(plot.get_xticks()) == 0
    pdf = Path("t.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf


@pytest.mark.parametrize(("count", "width"), [(1, 3.25), (3, 6.75), (8, 6.75)])
def test_nothing_is_clipped(drawn, count, width):
    lines = {f"dividemix+ours+self lr={number}": [[50, 52], [60, 63]] for number in range(12)}
    title = "cifar100, idn50 noise, 3 synthetic annotators"
    panel = drawing.Points(title, lines, "Noise rate (%)", {"30": 30, "50": 50})
    drawing.draw(Path("t.png"), [panel] * count, measures.ACCURACIES["best"].title)
    figure = drawn["t.png"]
    ink = figure.get_tightbbox()
    assert figure.get_figwidth() == width
    assert (ink.min >= 0).all() and (ink.max <= figure.get_size_inches()).all()


def test_fewer_than_ten_epochs_have_no_mean_of_ten():
    write_run(Path("run"), [50] * 9)
    with pytest.raises(InputError, match="has 9 epochs"):
        measures.ACCURACIES["last10"].of([Path("run")])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("digits --accuracy last10 --vary epochs=12,9", "needs 10 epochs, and --epochs is 9"),
        ("digits --accuracy best --rank", "drop --accuracy"),
        ("digits --vary noise=idn30,loud", "not understood"),
        ("digits --plot-noise n.pdf", "two rates or more"),
        ("digits --plot-noise n.pdf --vary noise=idn30,sym50", "two rates or more"),
        ("digits --plot-noise n.pdf --noise idn30,idn50", "one kind and rate"),
        ("blobs.npz --plot-noise n.pdf", "needs synthetic annotators"),
        ("blobs.npz --plot-epochs e.pdf", "has no test set"),
        ("digits --plot-epochs e.txt", "no kind of picture"),
        ("digits --plot-epochs nowhere/e.pdf", "lies in none"),
        ("digits --plot-epochs e.pdf --plot e.pdf", "given twice"),
        ("table3 --plot-epochs e.pdf", "trains nothing"),
    ],
)
def test_bad_input_is_refused_before_any_run(capsys, words, message):
    def main(words):
        print_table(capsys, shlex.join(words))

    blobs(n=60, edit=lambda saved: [saved.pop(name) for name in ("x_test", "y_test")])
    assert message in refusal(capsys, f"{words} --methods majority", main)
    assert not Path("results").exists()
