"""A spot check that is no random sample, one that is stopped, and one that favours the vote."""

import contextlib
import itertools
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import retina
from retina import files, train
from retina.runs import figures
from retina.runs.checkpoint import load_checkpoint
from retina.runs.config import read_config, read_summary
from tests.audit.crowds import drawn, fill, misled
from tests.conftest import blobs, refusal, run, table
from tests.runs.reading import contents

DATA = "--dataset blobs.npz --epochs 3"
CHECK = "--out run --resume --spot-check"


@pytest.fixture(autouse=True)
def without_pictures(monkeypatch):
    """They would take most of the time."""
    for name in ("curves", "confusions"):
        monkeypatch.setattr(figures, name, lambda *_: None)


def late_refusal(capsys, command):
    """The error, which follows a progress bar."""
    with pytest.raises(SystemExit) as stop:
        train.main(command.split())
    assert stop.value.code == 2
    return capsys.readouterr().err.splitlines()[-1]


def write_pairs(path, rows):
    files.write_csv(Path(path), ["item", "label"], [(row["item"], row["label"]) for row in rows])


def test_what_is_plainly_no_random_sample_is_refused_and_changes_nothing(capsys):
    y = misled()["y_train"]
    run(DATA)
    before = contents("run")
    labels = table("run/labels.csv")
    fill(y, 25, "run/labels.csv", "top.csv")
    write_pairs("bottom.csv", labels[-25:])
    write_pairs("own.csv", labels)

    for path, problem in [
        ("run/labels.csv", "is a run's labels.csv"),
        ("top.csv", "far more doubtful"),
        ("bottom.csv", "far more confident"),
        ("own.csv", "only repeats the run's own labels"),
    ]:
        message = late_refusal(capsys, f"{CHECK} {path}")
        assert problem in message and "--trusted" in message
        assert contents("run") == before
    assert "spot_check" not in run("--resume")


def test_a_test_item_cannot_be_spot_checked(capsys):
    y = blobs(edit=lambda arrays: [arrays.pop(name) for name in ("x_test", "y_test")])["y_train"]
    write_pairs("test.csv", [{"item": item, "label": y[item]} for item in range(30)])
    command = f"{DATA} --out run --test-labels test.csv --spot-check test.csv"
    assert "is a test item" in late_refusal(capsys, command)


def test_a_sample_that_finds_no_mistake_is_accepted():
    y = blobs(noise=(0, 0, 0))["y_train"]
    run(DATA)
    fill(y)
    figure = run("--resume --spot-check run/sample.csv")["spot_check"]["labels_right"]
    assert figure["percent"] == 100 and figure["low"] < 100


def test_ones_own_random_samples_are_accepted_and_the_runs_labels_are_not():
    saved = blobs()
    answers, y = saved["labels"], saved["y_train"]
    for seed, size in enumerate([20, 20, 20, 50, 100, 240]):
        drawn = np.random.default_rng(seed).permutation(len(y))[:size]
        found = retina.audit_labels(answers, spot_check={item: y[item] for item in drawn})
        assert found.labels.attrs["spot_check"]["checked"] == size

    labels = retina.audit_labels(answers).labels
    with pytest.raises(ValueError, match="only repeats"):
        retina.audit_labels(answers, spot_check=labels)
    with pytest.raises(ValueError, match="far more doubtful"):
        retina.audit_labels(answers, spot_check=labels.nsmallest(25, "confidence"))
    with pytest.raises(ValueError, match="only repeats"):
        model = retina.RetinaClassifier(epochs=3).fit(saved["x_train"], answers)
        model.fit(saved["x_train"], answers, spot_check=model.labels_)


def test_a_new_run_finishes_without_a_sample_that_is_not_random():
    y = misled()["y_train"]
    run(DATA, "plain")
    fill(y, 25, "plain/labels.csv", "top.csv")
    summary = run(f"{DATA} --spot-check top.csv")
    assert "spot_check" not in summary and "--trusted" in summary["verdict"]["warnings"][-1]

    assert table("run/labels.csv") == table("plain/labels.csv")
    assert read_summary(Path("run")) and read_config(Path("run"))["spot_check"] is None
    assert "spot_check" not in run("--resume")


@contextlib.contextmanager
def stop_at_write(number):
    """Press Ctrl-C just before a file is put in place or removed, after `number` of those."""
    count = itertools.count()

    def stopping(act):
        def stop_or_act(path, *args, **keywords):
            if next(count) == number:
                raise KeyboardInterrupt
            return act(path, *args, **keywords)

        return stop_or_act

    acts = {name: stopping(getattr(Path, name)) for name in ("replace", "rename", "unlink")}
    with mock.patch.multiple(Path, **acts):
        yield


def state():
    """All that a spot check changes."""
    folder = Path("run")
    return {
        "names": sorted(path.name for path in folder.iterdir() if path.name != ".lock"),
        "tables": {path.name: path.read_bytes() for path in folder.glob("*.csv")},
        "summary": read_summary(folder),
        "flag": read_config(folder)["spot_check"],
        "calibration": load_checkpoint(folder)["preprocessing"]["calibration"],
    }


@pytest.mark.slow
@pytest.mark.parametrize("earlier", [0, 30])
def test_a_plain_resume_mends_a_stop_at_any_write(earlier):
    y = misled()["y_train"]
    run(DATA)
    if earlier:
        fill(y, earlier, path="earlier.csv")
        run("--resume --spot-check earlier.csv")
    fill(y, path="checked.csv")
    shutil.copytree("run", "before")
    old = state()
    run("--resume --spot-check checked.csv")
    new = state()
    assert all(old[part] != new[part] for part in old.keys() - {"names"})

    outcomes = []
    for number in itertools.count():
        shutil.rmtree("run")
        shutil.copytree("before", "run")
        with contextlib.suppress(KeyboardInterrupt), stop_at_write(number):
            run("--resume --spot-check checked.csv")
            break
        run("--resume")
        assert state() in (old, new), f"stopped at write {number}"
        outcomes.append(state() == new)
    assert len(outcomes) >= 7 and outcomes == sorted(outcomes) and outcomes[-1]


@pytest.mark.parametrize("resume", ["", "--resume"])
def test_someone_elses_sample_csv_is_not_taken_for_the_runs(resume, capsys):
    blobs(n=40)
    Path("run").mkdir()
    Path("run/sample.csv").write_text("blood,type\n")
    assert "holds a sample.csv" in refusal(capsys, f"{DATA} --out run {resume}")
    assert contents("run") == {"sample.csv": b"blood,type\n"}


def test_a_sample_that_clearly_favours_the_vote_says_so(recwarn):
    """The model and one annotator follow a rule, and so does the audit. The truth is the vote."""
    rng = np.random.default_rng(0)
    rule = rng.integers(3, size=400)
    answers = (rule[:, None] + (rng.random((400, 5)) < [0, 0.45, 0.45, 0.45, 0.45])) % 3
    y = np.sort(answers, 1)[:, 2]  # the majority, as an item's five answers name only two classes
    probs = 0.01 + 0.97 * np.eye(3)[rule]
    labels = retina.audit_labels(answers, probs).labels.sort_index()
    assert (labels["label"] == y).mean() < 0.9 and (labels["vote"] == y).all()

    retina.audit_labels(answers, probs, spot_check=drawn(rule))
    assert not recwarn
    with pytest.warns(UserWarning, match="majority vote"):
        retina.audit_labels(answers, probs, spot_check=drawn(y))
