"""A run says when the training code differs from its commit, and is then not "as published"."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import retina
from retina.runs import origin
from tests.conftest import ROOT, blobs, entries, resolved, stop_after, trained
from tests.runs.reading import contents

COMMAND = "--dataset ../blobs.npz --base dividemix --published --epochs 2 --device cpu"


def git(*words):
    who = ["-c", "user.name=A Fork", "-c", "user.email=fork@example.com"]
    command = ["git", "-C", "clone", *who, "-c", "commit.gpgsign=false", *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def commit():
    """The one commit of ./clone, which holds the product as it is now, and a page of docs."""
    if not shutil.which("git"):
        pytest.skip("needs git")
    shutil.copytree(ROOT / "retina", "clone/retina", ignore=shutil.ignore_patterns("__pycache__"))
    for path in [*ROOT.glob("*.py"), ROOT / "README.md"]:
        shutil.copy(path, "clone")
    git("init")
    git("add", ".")
    git("commit", "--no-verify", "--message", "Fork")
    blobs(n=40)
    return git("rev-parse", "--short", "HEAD")


def edit(name):
    with open(f"clone/{name}", "a", encoding="utf-8") as file:
        file.write("# edited\n")


def in_the_clone(command):
    """What the clone's own train.py prints, in a process of its own."""
    words = [sys.executable, "train.py", *command.split()]
    return subprocess.run(words, cwd="clone", check=True, stdout=subprocess.PIPE, text=True).stdout


def stored(path):
    return json.loads(Path(path).read_text())


@pytest.mark.slow
def test_only_a_run_that_edited_code_trains_is_marked(commit):
    printed = in_the_clone(f"{COMMAND} --out ../clean")
    assert entries(printed)["rules"] == "as published" and "code" not in entries(printed)
    assert stored("clean/summary.json")["rules"] == "as published"
    (code,) = stored("clean/config.json")["code"]
    assert (code["commit"], code["edited"]) == (commit, [])

    edit("README.md")
    printed = in_the_clone(f"{COMMAND} --out ../documented")
    assert entries(printed)["rules"] == "as published" and "code" not in entries(printed)
    assert stored("documented/summary.json")["rules"] == "as published"
    assert stored("documented/config.json")["code"][0]["fingerprint"] == code["fingerprint"]

    edit("losses.py")
    printed = in_the_clone(f"{COMMAND} --out ../edited")
    assert commit in entries(printed)["code"] and "losses.py" in entries(printed)["code"]
    assert "rules       edited code; the authors' values\n" in printed
    assert "as published" not in printed + Path("edited/summary.json").read_text()
    assert stored("edited/summary.json")["rules"] == "edited code; the authors' values"
    assert stored("edited/config.json")["code"][0]["fingerprint"] != code["fingerprint"]

    before = contents("clean")
    printed = in_the_clone("--out ../clean --resume")
    assert entries(printed)["rules"] == "as published" and "code" not in entries(printed)
    assert contents("clean") == before


@pytest.fixture
def look_again(commit, monkeypatch):
    """Let this process take ./clone for its code. Each call stands for starting another."""
    home = Path("clone").resolve()
    copies = [home / path.relative_to(ROOT.resolve()) for path in origin.TRAINING_CODE]
    monkeypatch.setattr(origin, "HOME", home)
    monkeypatch.setattr(origin, "TRAINING_CODE", copies)

    def look():
        origin._git.cache_clear()
        monkeypatch.setattr(origin, "CODE", origin.fingerprint(copies))

    look()
    return look


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("train.py", True),
        ("retina/methods/crossfit.py", True),
        ("retina/runs/figures.py", False),
        ("README.md", False),
    ],
)
def test_an_edit_counts_if_it_is_to_training_code_and_until_it_is_committed(
    name, counts, look_again
):
    edit(name)
    assert origin.edited_files() == [name] * counts
    git("add", name)
    look_again()
    assert origin.edited_files() == [name] * counts
    git("commit", "--no-verify", "--message", "Edit")
    look_again()
    assert origin.edited_files() == []


def test_a_run_that_edited_code_has_trained_in_part_stays_marked(commit, look_again, capsys):
    with stop_after(1):
        trained("--dataset blobs.npz --base dividemix --published --epochs 3")
    edit("losses.py")
    look_again()
    with stop_after(2):
        trained("--resume")
    git("restore", "losses.py")
    look_again()
    capsys.readouterr()
    resolved("--out run --resume")
    printed = capsys.readouterr().out
    assert commit in entries(printed)["code"] and "losses.py" in entries(printed)["code"]
    assert "as published" not in printed


def test_the_estimator_knows_of_an_edit_too(look_again):
    saved = blobs(n=40)
    edit("losses.py")
    model = retina.RetinaClassifier(method="crossfit", epochs=1)
    assert (
        model.fit(saved["x_train"], saved["labels"]).rules_ == "edited code; ours, not the paper's"
    )
