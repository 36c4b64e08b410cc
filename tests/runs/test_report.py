"""What a finished run prints, and in which order."""

import pytest

from retina.runs import figures
from tests.audit.crowds import fill
from tests.conftest import blobs, entries, numbers, run


@pytest.fixture(autouse=True)
def without_pictures(monkeypatch):
    for name in ("curves", "confusions"):
        monkeypatch.setattr(figures, name, lambda *_: None)


def ending(capsys):
    """The entries after the one that names the run folder."""
    _, _, rest = capsys.readouterr().out.partition("run folder")
    return entries(rest)


def test_the_result_comes_before_the_audit(capsys):
    y = blobs()["y_train"]
    summary = run("--dataset blobs.npz --epochs 3")
    said = ending(capsys)
    assert list(said) == ["result", "audit", "verdict", "next", "finished"]
    assert numbers(said["result"])[:2] == [summary["test_accuracy"], summary["balanced_accuracy"]]

    fill(y)
    run("--resume --spot-check run/sample.csv")
    said = ending(capsys)
    assert next(iter(said)) == "spot check" and "next" not in said


def test_without_test_labels_a_run_says_how_to_get_a_measure(capsys):
    blobs(edit=lambda saved: [saved.pop("x_test"), saved.pop("y_test")])
    run("--dataset blobs.npz --epochs 3")
    assert "--holdout" in ending(capsys)["next"]
    held = run("--dataset blobs.npz --epochs 3 --holdout 0.25", "held")["holdout"]
    said = ending(capsys)
    assert "--holdout" not in said["next"]
    shown = [held["items"], held["model_agreement"], held["annotator_agreement"]]
    assert numbers(said["holdout"]) == pytest.approx(shown, abs=0.06)


def test_the_demonstration_is_short_and_points_to_the_audit(capsys):
    run("--epochs 3 --warmup 2")
    printed = capsys.readouterr().out
    assert len([line for line in printed.splitlines() if not line.startswith("epoch")]) <= 12
    assert list(entries(printed))[-3:] == ["run folder", "result", "finished"]
    assert "labels.csv" in entries(printed)["finished"]


def test_a_run_with_synthetic_noise_still_warns(capsys):
    blobs(n=120)
    for flag in ("", "--resume"):
        summary = run(f"--dataset blobs.npz --noise sym20 --epochs 2 --lr 1e-7 {flag}")
        printed = capsys.readouterr().out
        warnings = summary["verdict"]["warnings"]
        assert warnings and all(warning in printed for warning in warnings)
        assert "verdict" not in entries(printed)


def test_the_classes_of_lowest_recall_are_escaped(capsys):
    names = ["oak\x1b[31m", "elm\nRAW"]
    blobs(classes=2, edit=lambda saved: saved.update(classes=names))
    for flag in ("", "--resume"):
        assert list(run(f"--dataset blobs.npz --epochs 2 {flag}")["recall"]) == names
        result = ending(capsys)["result"]
        assert r"oak\x1b[31m" in result and r"elm\nRAW" in result
