"""Faults that would give a wrong result, or lose a right one, without a word."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import audit
import data
import figures
import predict
import retina
from tests.conftest import ROOT, blobs, checkpoint, refusal, run, stop_after, table


def quick():
    return retina.RetinaClassifier(method="majority", epochs=5)


def frames_named(x_names, y_names):
    saved = blobs(noise=(0, 0))
    return pd.DataFrame(saved["x_train"], x_names), pd.DataFrame(saved["labels"], y_names)


NUMBERS = np.arange(240) + 100


@pytest.mark.parametrize("names", [NUMBERS, NUMBERS.astype(float), [f"{n:05}" for n in NUMBERS]])
def test_named_rows_are_matched_by_name(names):
    x, y = frames_named(NUMBERS, names)
    shuffled = y.sample(frac=1, random_state=0)
    model = quick().fit(x, shuffled)
    assert model.score(x, shuffled) == model.score(x, y.to_numpy()) > 0.95


@pytest.mark.parametrize("shift", [1, 100, 1000])
def test_named_rows_that_do_not_match_are_refused(shift):
    x, y = frames_named(NUMBERS, NUMBERS + shift)
    with pytest.raises(ValueError, match=r"no single row for .*100"):
        quick().fit(x, y)
    with pytest.raises(ValueError, match="no single row for"):
        quick().fit(x, y.to_numpy()).score(x, y)


@pytest.mark.parametrize("named", ["x", "y"])
def test_a_default_index_goes_by_position(named):
    x, y = frames_named(*([NUMBERS, None] if named == "x" else [None, NUMBERS]))
    assert quick().fit(x, y).score(x, y) > 0.95


@pytest.mark.parametrize("column", ["task", "id", "uid"])
def test_ids_left_in_a_column_of_x_are_pointed_out(column):
    ids = np.random.default_rng(0).permutation(240)
    x, y = frames_named(None, ids)
    x = x.rename(columns=str).assign(**{column: ids})
    y = y.stack().rename_axis(["task", "worker"]).reset_index(name="label")
    with pytest.raises(ValueError, match=rf"x.set_index\('{column}'\)"):
        quick().fit(x, y)
    assert quick().fit(x.set_index(column), y).score(x.set_index(column), y) > 0.95


def test_a_column_that_was_constant_has_no_effect():
    def add_a_date(saved):
        for name in ("x_train", "x_test"):
            saved[name] = np.column_stack([saved[name], np.full(240, 20241201)])

    saved = blobs(edit=add_a_date)
    run("--dataset blobs.npz --method majority --epochs 3")
    model = quick().fit(saved["x_train"], saved["labels"])
    x = saved["x_test"]
    later = np.column_stack([x[:, :-1], np.full(240, 20250101)])

    def from_folder(x):
        items = data.numbered(torch.tensor(x).float(), torch.zeros(240))
        return predict.probabilities(checkpoint(), items, torch.device("cpu"))

    for probabilities in (model.predict_proba, retina.load("run"), from_folder):
        assert np.array_equal(probabilities(later), probabilities(x))


@pytest.mark.parametrize("audited", [audit.audit, audit.audit_blind])
def test_a_column_per_annotator_is_not_taken_for_rows(audited):
    matrix = torch.tensor(blobs()["labels"])
    probs = torch.ones(240, 4) / 4
    for wrong in (matrix, matrix - 1, matrix[:, :2], matrix.float(), data.to_answers(matrix) + 1):
        with pytest.raises(ValueError, match=r"data\.to_answers"):
            audited(probs, wrong)
    assert len(audited(probs, data.to_answers(matrix[:, :1])).p_correct) == 240


# ---- The run folder

COMMAND = "--dataset blobs.npz --method crossfit --epochs 3"
HOLDER = """
import sys, filelock
with filelock.FileLock("run/.lock", timeout=0):
    print(flush=True)
    sys.stdin.read()
"""


def test_a_run_holds_its_folder_until_it_ends(monkeypatch):
    def is_free():
        return subprocess.run([sys.executable, "-c", HOLDER], input=b"").returncode == 0

    blobs()
    seen = []
    monkeypatch.setattr(figures, "curves", lambda *_: seen.append(is_free()))
    run(COMMAND)
    assert seen == [False] and is_free()


def test_a_second_writer_is_refused_and_a_killed_one_leaves_no_lock(capsys):
    blobs()
    with stop_after(1):
        run(COMMAND)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as holder:
        holder.stdout.readline()
        assert "another run is writing to run" in refusal(capsys, "--out run --resume")
        holder.kill()
    assert run("--resume")["test_accuracy"] > 90


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")
def test_a_suspended_run_keeps_its_folder(capsys):
    blobs()
    words = [sys.executable, ROOT / "train.py", *COMMAND.split(), "--epochs=9999", "--out=run"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as first:
        next(line for line in first.stdout if line.startswith("run folder"))
        first.send_signal(signal.SIGSTOP)
        try:
            assert "another run is writing" in refusal(capsys, "--out run --resume")
        finally:
            first.kill()


@pytest.mark.audits
@pytest.mark.parametrize("name", ["labels.csv", "annotators.csv", "metrics.jsonl"])
def test_a_deleted_file_is_written_again(name):
    blobs()
    summary = run(COMMAND)
    before = {path: path.read_bytes() for path in Path("run").glob("[!.]*")}
    Path("run", name).unlink()
    assert run("--resume") == summary
    assert {path: path.read_bytes() for path in Path("run").glob("[!.]*")} == before


def test_a_deleted_checkpoint_is_an_error_whose_advice_works(capsys):
    blobs()
    summary = run(COMMAND)
    Path("run/checkpoint.pt").unlink()
    assert "checkpoint.pt is gone; restore it, or delete" in refusal(capsys, "--out run --resume")
    Path("run/summary.json").unlink()
    assert run("--resume")["test_accuracy"] == summary["test_accuracy"]


# ---- Names in pictures


@pytest.mark.draws
def test_names_that_a_picture_cannot_show_apart_are_numbered(monkeypatch, capsys):
    names = ["猫", "犬", *(f"a long class name, {word}, with a long end" for word in "AB")]
    names += ["Northern striped warbler", "Southern striped warbler"]
    blobs(classes=6, edit=lambda saved: saved.update(classes=names))
    drawn = {}
    monkeypatch.setattr(figures, "save", lambda figure, path: drawn.update({path.name: figure}))
    run(COMMAND)
    shown = [text.get_text() for text in drawn["confusions.png"].axes[0].get_yticklabels()]
    assert shown == ["#1", "#2", "#3", "#4", "Northern…warbler", "Southern…warbler"]
    assert [row["name"] for row in table("run/picture_key.csv")] == names[:4]
    assert "class #1 is 猫, class #2 is 犬" in capsys.readouterr().out
