"""How the commands end on a full disk, an early Ctrl-C or an odd terminal."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from retina import console, predict
from tests.conftest import ROOT, blobs, refusal, run, table, trained, write_rows

QUICK = "--dataset blobs.npz --method majority --epochs 1"

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


def python(script, command, env=None, **options):
    words = [sys.executable, ROOT / script, *command.split()]
    return subprocess.run(words, env=os.environ | (env or {}), stderr=subprocess.PIPE, **options)


@pytest.mark.slow
@posix_only
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_predictions_that_do_not_fit_on_the_disk_fail(unbuffered):
    import resource

    blobs(n=1500)
    trained(QUICK)
    limit = 10_000  # bytes: half of the output, and room for what torch writes as it loads
    with open("out.csv", "wb") as out:
        done = python(
            "predict.py",
            "run blobs.npz",
            {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"},
            stdout=out,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        )
    assert done.returncode == 2
    assert done.stderr.decode().splitlines() == ["error: the output is incomplete: File too large"]


@posix_only
@pytest.mark.parametrize("script", ["train.py", "predict.py", "retina_train", "retina_predict"])
def test_ctrl_c_while_torch_loads_is_one_line(script):
    Path("torch.py").write_text("import os, signal; os.kill(os.getpid(), signal.SIGINT)")
    installed = ["-c", f"from retina.commands import {script}; {script}()"]
    start = [ROOT / script] if ".py" in script else installed
    done = subprocess.run(
        [sys.executable, *start],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([".", str(ROOT)])},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (done.returncode, done.stderr) == (1, b"stopped\n")


def test_ctrl_c_while_predicting_is_one_line():
    interrupted = mock.patch.object(predict, "load_checkpoint", side_effect=KeyboardInterrupt)
    with interrupted, pytest.raises(SystemExit, match=r"^stopped$"):
        predict.main(["run", "blobs.npz"])


@pytest.mark.slow
def test_names_that_the_output_cannot_encode():
    blobs(edit=lambda saved: saved.update(classes=list("榆橡松柳")))
    environment = {"PYTHONIOENCODING": "cp1252"}
    done = python("train.py", f"{QUICK} --out run", environment, stdout=subprocess.PIPE)
    assert done.returncode == 0 and b"\\u6986" in done.stdout
    assert "榆" in Path("run/labels.csv").read_text("utf-8")


def test_control_characters_in_names_are_shown_escaped(capsys, monkeypatch):
    def odd(name):
        return f"{name}\x1b[31m\nRAW\u202e!"

    def printed():
        text = "".join(capsys.readouterr())
        assert "\x1b" not in text and "\u202e" not in text and "\nRAW" not in text
        return text

    items = [(odd(row), row % 2 + row / 100, odd(row % 2)) for row in range(40)]
    write_rows("items.csv", f"id,{odd('size')},truth", items)
    answers = [(item, odd(who), label, "") for item, _, label in items for who in "abc"]
    write_rows("export.csv", f"item,annotator,label,{odd('note')}", answers)
    command = "--dataset items.csv --labels export.csv --inputs size* --epochs 2"
    run(f"{command} --columns item,annotator,label")
    assert r"a\x1b[31m\nRAW\u202e!" in printed()
    assert {row["label"] for row in table("run/labels.csv")} <= {odd(0), odd(1)}

    predict.main(["run", "items.csv"])
    assert odd(39) in capsys.readouterr().out  # a pipe gets the names themselves
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    for flag in ("--probabilities", "--truth=truth"):
        predict.main(["run", "items.csv", flag])
        assert r"1\x1b[31m" in printed()
    assert "\x1b" not in refusal(capsys, "--dataset \x1b[31m.csv --labels export.csv")


def test_names_in_any_script_are_shown_as_they_are():
    names = "榆, می\u200cروم, 👩\u200d🔬, a\xa0b, C:\\new"
    assert console.escaped(names) == names
