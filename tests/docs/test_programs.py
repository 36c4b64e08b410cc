"""The user docs' own programs and commands, run as they are written. These are what we promise."""

import re
import runpy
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
    entries,
    messages,
    photos,
    run,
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


def your_data(title):
    return pages.section("docs/your-data.md", title)


@pytest.fixture
def flowers():
    """The manual's example. Returns each labelled item's true class."""
    runpy.run_path(str(ROOT / "examples/flowers.py"), run_name="__main__")
    return {row["item"]: row["species"] for row in table("flowers/truth.csv")}


def assert_it_prints_what_the_page_shows(text, printed):
    """By the entries' titles, as the figures depend on the processor."""
    shown = entries("".join(pages.blocks(text, "text")))
    assert shown and shown.keys() <= entries(printed).keys()


@pytest.mark.slow
def test_the_whole_loop_and_the_measures_of_accuracy(flowers, capsys):
    write_rows("checked.csv", "item,label", list(flowers.items())[:10])
    write_rows("test.csv", "item,label", list(flowers.items())[:30])
    text = your_data("The whole loop") + your_data("Measuring accuracy")
    for main, words in commands(text):
        if "--spot-check" in words:
            fill_in("results/first/sample.csv", flowers)
        main(words)

    assert_it_prints_what_the_page_shows(text, capsys.readouterr().out)
    checked = read_summary(Path("results/first"))["spot_check"]
    assert checked["labels_right"]["percent"] > checked["vote_right"]["percent"]
    second = read_summary(Path("results/second"))
    assert second["trusted"] == 10
    verified = sum(row["trusted"] == "True" for row in table("results/second/labels.csv"))
    assert verified == second["trusted"] + second["spot_check"]["checked"]
    new = {row["item"]: row["species"] for row in table("flowers/new.csv")}
    assert share_right("predictions.csv", new) > 0.7


@pytest.mark.slow
def test_a_table_of_texts(texts, capsys):
    shutil.copy("items.csv", "reviews.csv")
    ((main, words),) = commands(your_data("Tables of items"))
    main(words)
    assert_it_prints_what_the_page_shows(your_data("Tables of items"), capsys.readouterr().out)
    predict.main(["results/texts", "new.csv", "--out", "predictions.csv"])
    assert share_right("predictions.csv", texts) > 0.8


@pytest.mark.slow
def test_a_folder_of_images(stand_in_dino):
    photos()
    shutil.copytree("photos", "new_photos")
    for main, words in commands(your_data("Image folders")):
        main(words)
    assert share_right("photos.csv", {f"{i}.png": COLOURS[i % 3] for i in range(36)}) > 0.9


@pytest.mark.slow
def test_a_second_export_adds_answers_and_new_items(flowers):
    items = list(flowers)
    old, answered, unanswered = items[:120], items[120:125], items[125:]
    first = [(item, "ann", flowers[item]) for item in old]
    write_rows("flowers/export.csv", "item,annotator,label", first)
    more = [(item, "bob", flowers[item]) for item in old[:20] + answered]
    other_class = min(set(flowers.values()) - {flowers[old[-1]]})
    write_rows("more.csv", "item,annotator,label", [*more, (old[-1], "ann", other_class)])

    ((main, words),) = commands(your_data("Another round with the crowd"))
    main(words)

    votes = {row["item"]: row["votes"] for row in table("results/round2/labels.csv")}
    assert {votes[item] for item in unanswered} == {""}
    assert all(votes[item] == f"{flowers[item]}: 1" for item in answered)
    assert all(votes[item] == f"{flowers[item]}: 2" for item in old[:20])
    assert votes[old[-1]] == f"{other_class}: 1"


@pytest.mark.slow
def test_the_run_folders_page_shows_each_tables_columns(flowers):
    run("--dataset flowers/items.csv --labels flowers/export.csv --epochs 3")
    shown = pages.blocks(pages.read("docs/run-folder.md"), "csv")
    written = [",".join(table(f"run/{name}.csv")[0]) for name in retina.Tables._fields]
    assert [block.splitlines()[0] for block in shown] == written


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
