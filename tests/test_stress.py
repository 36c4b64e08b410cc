"""Tests of full disks, damaged files, odd terminals and early interruptions."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

import data
import encode
import predict
import train
from tests.conftest import ROOT, SMALL, blobs, checkpoint, photos, refusal, run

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
    run(QUICK)
    limit = (
        10_000  # bytes: half of the output, and room for the files that torch writes as it loads
    )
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
    start = [ROOT / script] if ".py" in script else ["-c", f"import console; console.{script}()"]
    done = subprocess.run(
        [sys.executable, *start],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([".", str(ROOT)])},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (done.returncode, done.stderr) == (1, b"stopped\n")


def test_ctrl_c_while_predicting_is_one_line():
    interrupted = mock.patch.object(predict, "read_items", side_effect=KeyboardInterrupt)
    with interrupted, pytest.raises(SystemExit, match=r"^stopped$"):
        predict.main(["run", "blobs.npz"])


@pytest.mark.slow
def test_names_that_the_output_cannot_encode():
    blobs(edit=lambda saved: saved.update(classes=list("榆橡松柳")))
    environment = {"PYTHONIOENCODING": "cp1252"}
    done = python("train.py", f"{QUICK} --out run", environment, stdout=subprocess.PIPE)
    assert done.returncode == 0 and b"\\u6986" in done.stdout
    assert "榆" in Path("run/labels.csv").read_text("utf-8")


def test_a_checkpoint_with_a_nan_is_refused(capsys):
    blobs()
    run(QUICK)
    saved = checkpoint()
    saved["learners"][0]["net"]["head.weight"][0, 0] = torch.nan
    torch.save(saved, "run/checkpoint.pt")
    assert "not finite" in refusal(capsys, "run blobs.npz", predict.main)


@pytest.mark.audits
@pytest.mark.parametrize("damage", [b"", b"{}", b'{"test_acc', b"\0\0\0"])
def test_a_damaged_summary_is_finished_again_and_edits_are_kept(damage):
    blobs()
    summary = run(QUICK)
    labels = Path("run/labels.csv").read_bytes()
    Path("run/summary.json").write_bytes(damage)
    Path("run/labels.csv").write_text("my corrections")
    assert run("--resume")["verdict"] == summary["verdict"]
    assert Path("run/labels.csv").read_bytes() == labels
    assert [path.read_text() for path in Path("run").glob("*earlier*")] == ["my corrections"]


def test_a_finished_run_is_checked_and_printed_but_not_encoded(capsys):
    blobs()
    summary = run(QUICK)
    capsys.readouterr()
    with mock.patch.object(train, "encode", side_effect=AssertionError):
        assert run("--resume") == summary
        assert f"{summary['test_accuracy']:.2f}% accuracy" in capsys.readouterr().out
        blobs(noise=(0.1, 0.2, 0.3))
        assert "answers differ" in refusal(capsys, "--out run --resume")


@pytest.mark.parametrize("kept_bytes", [0, 5, 60, 700])
def test_a_truncated_cache_file_is_computed_again(stand_in_dino, kept_bytes):
    photos()
    items = data.load_folder(Path("photos")).train
    before = encode.dinov2_features(items, 28, torch.device("cpu"))
    damaged = encode.cache_paths(items, 28)[3]
    damaged.write_bytes(damaged.read_bytes()[:kept_bytes])
    for _ in range(2):
        assert torch.equal(encode.dinov2_features(items, 28, torch.device("cpu")), before)
    assert len(stand_in_dino) == 37


def test_new_runs_crop_and_a_run_from_before_that_still_squeezes(stand_in_dino):
    photos()
    wide = np.zeros((16, 48, 3), np.uint8)
    wide[:, 16:32] = 255
    Path("wide").mkdir()
    Image.fromarray(wide).save("wide/1.png")
    np.savez("wide.npz", x_test=wide[None])
    run("--dataset photos --labels export.csv --method majority --epochs 1 --image-size 28")

    def brightness(source):
        predict.main(["run", source])
        return round(float(stand_in_dino[-1].float().mean()) / 255, 1)

    assert brightness("wide") == brightness("wide.npz") == 1
    saved = checkpoint()
    del saved["preprocessing"]["crop"]
    torch.save(saved, "run/checkpoint.pt")
    assert brightness("wide") == brightness("wide.npz") == 0.3


@pytest.mark.parametrize("suffix", [".heic", ".avif"])
def test_phone_photos_are_read_or_name_their_extra(monkeypatch, suffix):
    path = Path(f"photo{suffix}")
    if data.lacks_a_reader(path):
        pytest.skip(f"this Pillow cannot write {suffix}")
    Image.new("RGB", (64, 64), (200, 30, 30)).save(path)
    assert np.abs(data.read_image(path, 8).mean((0, 1)) - (200, 30, 30)).max() < 8

    monkeypatch.setattr(Image, "ID", ["PNG"])
    monkeypatch.delitem(Image.EXTENSION, suffix)
    with pytest.raises(ValueError, match=r"\[photos\]"):
        data.read_image(path, 8)


@pytest.mark.parametrize(("brightest", "is_noted"), [(4095, True), (65535, False)])
def test_12_bit_data_gets_a_note(capsys, brightest, is_noted):
    photos()
    ramp = np.linspace(0, brightest, 400).astype(np.uint16).reshape(20, 20)
    for path in Path("photos").iterdir():
        Image.fromarray(ramp).save(path)
    run(f"--dataset photos --labels export.csv {SMALL} --epochs 1")
    assert ("12-bit data in a 16-bit image" in capsys.readouterr().err) == is_noted
