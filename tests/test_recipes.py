"""docs/extending.md, followed as it is written, in a copy of the project."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import retina
import train
from tests.conftest import ROOT, blobs, metrics, photos, same_weights, table

PAGE = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
SECTIONS = {text.splitlines()[0]: text for text in PAGE.split("\n## ")[1:]}


def blocks(title, language):
    return re.findall(rf"```{language}\n(.*?)```", SECTIONS[title], re.DOTALL)


def python(command):
    return subprocess.run([sys.executable, *command.split()], check=True)


def edit(title):
    """Copy the project and make the recipe's edits. Returns the recipe's command."""
    for path in ROOT.glob("*.py"):
        shutil.copy(path, ".")
    for folder in ("answers", "benchmarks"):
        shutil.copytree(ROOT / folder, folder)
    for block in blocks(title, "python"):
        name = block.splitlines()[0].removeprefix("# ")
        Path(name).write_text(Path(name).read_text("utf-8") + "\n\n" + block, "utf-8")
    for block in blocks(title, "diff"):
        name, *lines = block.splitlines()
        path = Path(name.removeprefix("# "))
        before = "\n".join(line[1:] for line in lines if line[0] != "+")
        after = "\n".join(line[1:] for line in lines if line[0] != "-")
        assert path.read_text("utf-8").count(before) == 1
        path.write_text(path.read_text("utf-8").replace(before, after), "utf-8")
    (command,) = blocks(title, "sh")
    return command.removeprefix("python")


def follow(title):
    """Make the recipe's edits, run its command, and return the run's folder."""
    python(edit(title))
    (folder,) = Path("results").iterdir()
    return folder


def accuracy(folder):
    return json.loads((folder / "summary.json").read_text())["test_accuracy"]


def test_take_a_piece():
    names = {}
    exec(blocks("Take a piece", "python")[0], names)
    assert names["split"].clean.dtype == torch.bool and names["split"].clean.any()


@pytest.mark.parametrize(
    "objective", ["DivideMix(", "ProMix(student.width, ", "ANNE(student.width, "]
)
def test_a_data_loader_serves_as_a_view(objective):
    photos(place="photos/{name}/{i}.png")
    (recipe,) = blocks("Use a DataLoader as a view", "python")
    names = {}
    exec(recipe.replace("losses.DivideMix(", f"losses.{objective}"), names)

    rows = [torch.tensor([35, 0]), torch.tensor([12])]  # the folders are blue, green and red
    brightest = [x.mean((2, 3)).argmax(1).tolist() for x in names["weak"](rows)]
    assert brightest == [[0, 2], [1]]

    def batches_seen(net):
        return [int(n) for key, n in net.state_dict().items() if key.endswith("batches_tracked")]

    assert min(batches_seen(names["student"])) > 0 == max(batches_seen(names["teacher"]))


@pytest.mark.slow
@pytest.mark.parametrize("title", ["Add a baseline", "Add a data set"])
def test_a_recipe_learns(title):
    assert accuracy(follow(title)) > 70


@pytest.mark.slow
def test_a_new_base_learns_and_is_a_row_of_the_tables():
    assert accuracy(follow("Add a base learner")) > 70
    python("benchmarks/tables.py digits --methods agreement --list")


@pytest.mark.slow
def test_new_backbones_train_and_predict():
    folder = follow("Add a backbone")
    assert accuracy(folder) > 70
    photos()
    data = "--dataset photos --labels export.csv --annotators 2 --limit 4"
    python(f"train.py {data} --backbone resnet34 --method majority --epochs 1 --out images")
    python("predict.py images photos --out predicted.csv")
    assert len(table("predicted.csv")) == 36


@pytest.mark.slow
def test_a_backbone_from_python_serves_the_estimator_and_the_command(monkeypatch):
    monkeypatch.setitem(
        retina.models.BACKBONES, "two-layers", None
    )  # so that it is taken out again
    names = {}
    exec(blocks("Add a backbone from Python", "python")[0], names)
    assert accuracy(Path("run")) > 70 and names["net"].nets[0].width == 64
    saved = blobs()
    model = names["model"].fit(saved["x_train"], saved["labels"])
    assert model.settings_["backbone"] == "two-layers"
    assert model.score(saved["x_test"], saved["y_test"]) > 0.9


@pytest.mark.slow
def test_a_new_teacher_rule_picks_the_teachers_and_is_a_row_of_the_tables():
    folder = follow("Add a teacher rule")
    assert accuracy(folder) > 70
    assert "selection surest" in json.loads((folder / "summary.json").read_text())["rules"]
    assert all(one["teacher"] != one["student"] for one in metrics(folder)[-1]["students"])
    python("benchmarks/tables.py digits --methods anne+surest --list")


@pytest.mark.slow
def test_a_new_kind_of_noise_makes_the_answers():
    folder = follow("Add a kind of noise")
    assert accuracy(folder) > 70
    for row in table(folder / "annotators.csv"):
        assert row["confusion"]
    rates = json.loads((folder / "summary.json").read_text())["noise_rates"]
    assert list(rates.values()) == pytest.approx([27] * 3, abs=4)  # a tenth were the favourite


@pytest.mark.slow
def test_the_sweep_has_a_row_of_three_seeds_for_each_value(capfd):
    python(edit("Sweep a setting"))
    rows = re.findall(r"\| dividemix selection=(\w+) \| [\d.]+ ± [\d.]+ \|", capfd.readouterr().out)
    assert rows == ["random", "self"]


@pytest.mark.slow
def test_a_new_hyper_parameter_is_a_flag_that_is_used_and_recorded():
    folder = follow("Add a hyper-parameter")
    assert json.loads((folder / "config.json").read_text())["clean_above"] == 0.99
    python("train.py --base strict --epochs 2 --warmup 1 --out usual")
    strict, usual = (metrics(run)[1]["students"][0]["kept"] for run in (folder, "usual"))
    assert strict < usual - 0.05


@pytest.mark.slow
def test_a_logged_quantity_changes_no_weight(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    folder = follow("Log a quantity")
    assert 0.1 < metrics(folder)[-1]["students"][0]["loss"]["confidence"] < 1
    (command,) = blocks("Log a quantity", "sh")
    train.main([*command.split()[2:], "--out", "unedited"])
    assert same_weights(folder, "unedited")


@pytest.mark.slow
@pytest.mark.parametrize(("error", "status"), [("InputError", 2), ("ValueError", 1)])
def test_only_a_users_mistake_is_one_line(error, status):
    command = edit("Report an error")
    source = Path("presets.py").read_text("utf-8")
    Path("presets.py").write_text(source.replace('InputError("ANNE', f'{error}("ANNE'), "utf-8")
    ended = subprocess.run([sys.executable, *command.split()], capture_output=True, text=True)
    assert ended.returncode == status and "raise --batch-size" in ended.stderr
    assert ("in anne_objective" in ended.stderr) == (error == "ValueError")
