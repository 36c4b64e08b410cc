"""The user docs' own programs and commands, run as they are written. These are what we promise."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import retina
from benchmarks import tables
from retina import flags, predict, train
from retina.encoders import languages
from retina.runs.config import read_summary
from tests.conftest import (
    COLOURS,
    ROOT,
    SMALL,
    blobs,
    messages,
    photos,
    table,
    trained,
    write_rows,
)
from tests.docs import pages

MAINS = {
    "python train.py": train.main,
    "retina-train": train.main,
    "python predict.py": predict.main,
    "retina-predict": predict.main,
}


def commands(text):
    """Each command of ours in the text's shell blocks: its function, and its words."""
    for line in "".join(pages.blocks(text, "sh")).splitlines():
        for name, main in MAINS.items():
            if line.startswith(name):
                yield main, shlex.split(line.removeprefix(name), comments=True)


def test_every_flag_in_the_docs_exists():
    scripts = [*ROOT.glob("benchmarks/*.py"), ROOT / "retina/predict.py"]
    known = flags.make_parser().format_help() + "".join(it.read_text("utf-8") for it in scripts)
    of_other_programs = {"--help", "--full", "--array", "--gres", "--signal", "--wrap"}
    of_a_recipe = {"--clean-above"}
    text = "".join(
        page.read_text("utf-8") for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    )
    flag = r"(?<![\w#-])--[a-z][a-z-]*"
    named = set(re.findall(flag, text))
    assert len(named) > 40
    assert named - of_other_programs - of_a_recipe <= set(re.findall(flag, known))


def test_the_readmes_commands_are_understood():
    found = [words for main, words in commands(pages.read("README.md")) if main is train.main]
    assert {flags.parse(words).dataset for words in found} == {"cifar100", "digits", "items.csv"}


def test_the_tables_commands_list_their_runs(monkeypatch, capsys):
    shell = "".join(pages.blocks(pages.read("docs/paper.md") + pages.read("docs/results.md"), "sh"))
    lines = re.findall(r"^python benchmarks/tables.py ([^|>\n]*)", shell, re.MULTILINE)
    assert lines
    for line in lines:
        monkeypatch.setattr(sys, "argv", ["tables.py", *line.split(), "--list"])
        tables.main()
        _, script, *words = shlex.split(capsys.readouterr().out.splitlines()[0])
        assert Path(script) == ROOT / "train.py" and flags.parse(words).resume


def fill_in(path, truth):
    write_rows(path, "item,label", [(row["item"], truth[row["item"]]) for row in table(path)])


@pytest.fixture
def texts(tiny_models, monkeypatch, tmp_path):
    """items.csv, export.csv and new.csv, with a tiny model as the default encoder."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(languages, "ENGLISH", f"hf:{tiny_models / 'bert'}")
    _, truth = messages()
    shutil.copy("items.csv", "new.csv")
    return truth


def share_right(path, truth):
    return np.mean([row["label"] == truth[row["item"]] for row in table(path)])


@pytest.mark.slow
def test_the_readmes_loop_for_your_own_data(texts):
    for main, words in commands(pages.section("README.md", "Your own data")):
        if "--spot-check" in words:
            fill_in("first/sample.csv", texts)
        main(words)
    assert read_summary(Path("first"))["spot_check"]["checked"] == len(texts)
    assert share_right("predictions.csv", texts) > 0.8


@pytest.mark.slow
def test_the_whole_loop_for_photos_and_texts(texts, stand_in_dino, capsys):
    os.rename("export.csv", "about-texts.csv")
    photos()
    os.rename("export.csv", "about-photos.csv")
    shutil.copytree("photos", "new_photos")
    truth = {f"{i}.png": COLOURS[i % 3] for i in range(36)}
    write_rows("checked.csv", "item,label", list(truth.items())[:3])

    for main, words in commands(pages.section("docs/your-data.md", "The whole loop")):
        shutil.copy("about-texts.csv" if "items.csv" in words else "about-photos.csv", "export.csv")
        if "--spot-check" in words:
            fill_in("results/first/sample.csv", truth)
        capsys.readouterr()
        main(words)
    Path("printed.csv").write_text(capsys.readouterr().out)
    assert share_right("printed.csv", texts) > 0.8
    assert share_right("predictions.csv", truth) > 0.9
    assert sum(row["trusted"] == "True" for row in table("results/second/labels.csv")) == 3


@pytest.mark.slow
def test_a_second_export_adds_answers_and_new_items(texts):
    old, answered, unanswered = list(texts)[:80], list(texts)[80:85], list(texts)[85:]
    write_rows("export.csv", "item,annotator,label", [(item, "ann", texts[item]) for item in old])
    more = [(item, "bob", texts[item]) for item in old[:20] + answered]
    changed_mind = (old[-1], "ann", texts[old[0]])
    write_rows("more.csv", "item,annotator,label", [*more, changed_mind])

    ((main, words),) = commands(pages.section("docs/your-data.md", "Another round with the crowd"))
    main(words)

    votes = {row["item"]: row["votes"] for row in table("results/round2/labels.csv")}
    assert {votes[item] for item in unanswered} == {""}
    assert all(votes[item] == f"{texts[item]}: 1" for item in answered)
    assert all(votes[item] == f"{texts[item]}: 2" for item in old[:20])
    assert votes[old[-1]] == f"{texts[old[0]]}: 1"


@pytest.mark.slow
def test_the_python_manual_from_top_to_bottom():
    photos()
    trained(f"--dataset photos --labels export.csv {SMALL} --epochs 12", "results/photos")
    images = retina.data.read_images([Path(f"photos/{i}.png") for i in range(6)], size=20)
    saved = blobs(n=600)
    names = {"x": saved["x_train"], "answers": saved["labels"], "x_new": saved["x_test"]}
    names |= {"vote": saved["labels"][:, 0], "my_classifier": LogisticRegression()}
    names |= {"images": images, "torch": torch, "cross_val_predict": cross_val_predict}

    for block in pages.blocks(pages.read("docs/python.md"), "python"):
        exec(block, names)
    assert names["model"].score(saved["x_test"], saved["y_test"]) > 0.9
    assert list(names["suspects"].columns[:3]) == ["item", "annotator", "label"]
    assert names["labels"] == COLOURS * 2
    exported = torch.export.load("photos.pt2").module()
    torch.testing.assert_close(exported(images), names["probs"])
