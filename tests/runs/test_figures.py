"""What a run's pictures show."""

from unittest import mock

import pytest
import torch
from matplotlib.figure import Figure

from retina import upgrade
from retina.paper import selection
from retina.runs import figures
from retina.training.log import split_histogram
from tests.conftest import SMALL, blobs, photos, run, table, write_rows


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
def test_the_review_picture_leaves_out_what_was_checked():
    photos()
    write_rows("checked.csv", "item,label", [(f"{number}.png", "red") for number in range(30)])
    with mock.patch.object(figures, "pixels", wraps=figures.pixels) as shown:
        run(f"--dataset photos --labels export.csv --trusted checked.csv {SMALL} --epochs 1")
    assert sorted(shown.call_args.args[0].ids) == [f"{number}.png" for number in range(30, 36)]


def test_the_console_the_table_and_the_picture_agree_on_the_annotators(capsys):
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
    with mock.patch.object(figures, "save") as save:
        run("--dataset blobs.npz --labels export.csv --epochs 4")
    (figure,) = [one for (one, path), _ in save.call_args_list if path.name == "confusions.png"]
    titles = [plot.get_title() for plot in figure.axes]
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "annotator: " in line]

    listed = table("run/annotators.csv")[:3]
    assert [title.split()[0] for title in titles] == [row["annotator"] for row in listed]
    for shown in (line, titles[0]):
        assert listed[0]["annotator"] in shown
        assert f"{float(listed[0]['accuracy']):.0%} agreement" in shown
