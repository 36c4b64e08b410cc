"""What a run's pictures show."""

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

from retina import upgrade
from retina.audit.spot_check import Sample
from retina.paper import selection
from retina.runs import audit_plots, figures
from retina.training.log import split_histogram
from tests.audit.crowds import fill, misled
from tests.conftest import SMALL, blobs, entries, photos, run, table, write_rows


@pytest.fixture
def drawn(monkeypatch):
    """The last figure of each file's name. None is saved."""
    found = {}
    monkeypatch.setattr(figures, "save", lambda figure, path: found.update({path.name: figure}))
    return found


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
    histogram = split_histogram(split, labels, probs, truth)
    assert drawn_counts(histogram) == {"right label": [4, 2], "wrong label": [1, 3]}
    as_a_release_saved_it = {name: histogram[name] for name in ("top", "clean", "noisy")}
    stored = {"learners": [], "preprocessing": {}, "histogram": as_a_release_saved_it}
    assert drawn_counts(upgrade.checkpoint(stored)["histogram"]) == {"truth unknown": [5, 5]}


def test_a_split_that_a_fork_has_changed_is_drawn_by_the_loss():
    truth = torch.randint(5, (200,))
    labels = truth.where(torch.rand(200) > 0.4, torch.randint(5, (200,)))
    probs = (3 * torch.eye(5)[truth] + torch.randn(200, 5)).softmax(1)
    split = selection.promix_split(probs, labels, 0.5)
    assert "quota" in split_histogram(split, labels, probs, truth)["score"]

    stricter = split._replace(clean=split.clean & (labels > 0))
    of_one_class = selection.promix_split(probs, labels.where(labels == 0, -1), 0.5)
    for changed in (stricter, of_one_class):
        histogram = split_histogram(changed, labels, probs, truth)
        assert histogram["score"] == "the teacher's loss"
        assert histogram["clean"].sum() == changed.clean.sum()


@pytest.mark.slow
def test_the_review_picture_leaves_out_what_was_checked(drawn):
    photos()
    write_rows("checked.csv", "item,label", [(f"{number}.png", "red") for number in range(30)])
    run(f"--dataset photos --labels export.csv --trusted checked.csv {SMALL} --epochs 1")
    shown = [plot.get_xlabel().splitlines()[-1] for plot in drawn["review.png"].axes]
    assert sorted(shown) == [f"{number}.png" for number in range(30, 36)]


def test_the_console_the_table_and_the_picture_agree_on_the_annotators(capsys, drawn):
    """One has the lowest agreement, one the most mistakes, and one the most evidence against."""
    y = blobs(n=600)["y_train"]
    crowd = {
        "good": (600, 0),
        "fair": (600, 0),
        "busy": (600, 36),
        "bad": (90, 70),
        "few": (12, 100),
    }
    rows = [
        (item, who, (y[item] + (item * 37 % 100 < wrong)) % 4)
        for who, (count, wrong) in crowd.items()
        for item in range(count)
    ]
    write_rows("export.csv", "item,annotator,label", rows)
    run("--dataset blobs.npz --labels export.csv --epochs 4")
    titles = [plot.get_title() for plot in drawn["confusions.png"].axes]
    line = entries(capsys.readouterr().out)["audit"]

    listed = table("run/annotators.csv")[:3]
    assert [title.split()[0] for title in titles] == [row["annotator"] for row in listed]
    for shown in (line, titles[0]):
        assert listed[0]["annotator"] in shown
        assert f"{float(listed[0]['accuracy']):.0%} agreement" in shown


def test_the_curves_count_each_item_by_its_vote_and_its_out_of_fold_prediction(drawn):
    """With one annotator the diagonal is the verdict's figure."""
    labels = blobs(noise=(0.3,), shares=[0.4, 0.3, 0.2, 0.1])["labels"][:, 0]
    summary = run("--dataset blobs.npz --epochs 6")
    _, confusion = drawn["curves.png"].axes
    counts = np.zeros((4, 4))
    for text in confusion.texts:
        column, row = text.get_position()
        counts[row, column] = int(text.get_text())
    assert counts.sum(1).tolist() == np.bincount(labels).tolist()
    agreement = 100 * counts.trace() / counts.sum()
    assert agreement == pytest.approx(summary["verdict"]["blind_agreement"], abs=0.01)


def test_a_spot_check_adds_the_reliability_diagram(drawn):
    y = misled()["y_train"]
    run("--dataset blobs.npz --epochs 6")
    fill(y)
    measured = run("--resume --spot-check run/sample.csv")["spot_check"]["labels_right"]["percent"]
    _, _, reliability = drawn["curves.png"].axes
    _, before, after = (line.get_xydata().mean(0) for line in reliability.lines)
    assert before[1] == pytest.approx(measured / 100) == after[1]
    assert before[0] > 0.85 and after[0] == pytest.approx(measured / 100, abs=0.08)


@pytest.mark.parametrize(("items", "points"), [(1, 1), (39, 1), (100, 5), (1000, 10)])
def test_the_reliability_diagram_has_no_empty_bin(items, points):
    confidence = torch.linspace(0.1, 0.9, items)
    plot = Figure().subplots()
    audit_plots.plot_reliability(plot, Sample(confidence, confidence, confidence > 0.5))
    drawn = plot.lines[-1].get_xydata()
    assert len(drawn) == points and np.isfinite(drawn).all()


@pytest.mark.parametrize(
    ("classes", "annotators"), [(2, 1), (10, 1), pytest.param(100, 3, marks=pytest.mark.slow)]
)
def test_no_title_is_clipped(classes, annotators, drawn):
    names = [f"{number} WARBLER OF THE NORTHERN MARSHES" for number in range(classes)]
    saved = blobs(n=1200, classes=classes, edit=lambda saved: saved.update(classes=names))
    rows = [
        (item, f"{who} WORKER WITH A VERY LONG NAME", names[label])
        for who in range(annotators)
        for item, label in enumerate(saved["labels"][:, who])
    ]
    write_rows("export.csv", "item,annotator,label", rows)
    run("--dataset blobs.npz --labels export.csv --epochs 2")
    for figure in (drawn["curves.png"], drawn["confusions.png"]):
        figure.draw_without_rendering()
        for title in [*figure.texts, *(plot.title for plot in figure.axes)]:
            box = title.get_window_extent()
            assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max)
