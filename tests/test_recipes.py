"""docs/extending.md, followed as it is written, in a copy of the project."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.conftest import ROOT, photos, table

PAGE = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
SECTIONS = {text.splitlines()[0]: text for text in PAGE.split("\n## ")[1:]}


def blocks(title, language):
    return re.findall(rf"```{language}\n(.*?)```", SECTIONS[title], re.DOTALL)


def python(command):
    subprocess.run([sys.executable, *command.split()], check=True)


def follow(title):
    """Make the recipe's edits, run its command, and return the run's folder."""
    for path in ROOT.glob("*.py"):
        shutil.copy(path, ".")
    for folder in ("answers", "benchmarks"):
        shutil.copytree(ROOT / folder, folder)
    for block in blocks(title, "python"):
        name = block.splitlines()[0].removeprefix("# ")
        Path(name).write_text(Path(name).read_text("utf-8") + "\n\n" + block, "utf-8")
    (command,) = blocks(title, "sh")
    python(command.removeprefix("python"))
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


@pytest.mark.parametrize("title", ["Add a baseline", "Add a data set"])
def test_a_recipe_learns(title):
    assert accuracy(follow(title)) > 70


def test_a_new_base_learns_and_is_a_row_of_the_tables():
    assert accuracy(follow("Add a base learner")) > 70
    python("benchmarks/tables.py digits --methods agreement --list")


def test_new_backbones_train_and_predict():
    folder = follow("Add a backbone")
    assert accuracy(folder) > 70
    photos()
    data = "--dataset photos --labels export.csv --annotators 2 --limit 4"
    python(f"train.py {data} --backbone resnet34 --method majority --epochs 1 --out images")
    python("predict.py images photos --out predicted.csv")
    assert len(table("predicted.csv")) == 36
