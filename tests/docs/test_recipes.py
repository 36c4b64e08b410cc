"""docs/extending.md, followed as it is written: in a copy of the clone, and of the six files."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision

import retina
from tests.conftest import (
    blobs,
    checkpoint,
    metrics,
    photos,
    picture,
    same_weights,
    table,
    trained,
)
from tests.docs import pages
from tests.docs.pages import python


def blocks(title, language):
    return pages.blocks(pages.section("docs/extending.md", title), language)


def edit(title):
    """Copy the clone and make the recipe's edits. Returns the recipe's command."""
    pages.copy_the_clone()
    for block in blocks(title, "python"):
        path = Path(block.splitlines()[0].removeprefix("# "))
        code, last_if, rest = path.read_text("utf-8").partition('\nif __name__ == "__main__":\n')
        path.write_text(f"{code}\n\n{block}\n{last_if}{rest}", "utf-8")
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
    """Make the recipe's edits and run its command, in both forms. Returns the run's folder."""
    command = edit(title)
    python(f"{command} --out run")
    assert_the_six_alone_agree(command)
    return Path("run")


def assert_the_six_alone_agree(command):
    os.mkdir("mine")
    for name in pages.SIX:
        shutil.copy(name, "mine")
    python(command.replace("train.py", "mine/train.py"))
    (path,) = Path().glob("*.pt")
    alone = torch.load(path, weights_only=True)["learners"]
    for one, other in zip(alone, checkpoint()["learners"], strict=True):
        torch.testing.assert_close(one["net"], other["net"], rtol=0, atol=0)


def accuracy(folder):
    return json.loads((folder / "summary.json").read_text())["test_accuracy"]


def test_take_a_piece(monkeypatch):
    monkeypatch.syspath_prepend(pages.ROOT)
    names = {}
    exec(blocks("Take a piece", "python")[0], names)
    assert names["split"].clean.dtype == torch.bool and names["split"].clean.any()


@pytest.mark.parametrize(
    "objective", ["DivideMix(", "ProMix(student.width, ", "ANNE(student.width, "]
)
def test_a_data_loader_serves_as_a_view(objective, monkeypatch):
    monkeypatch.syspath_prepend(pages.ROOT)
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
def test_a_new_baseline_learns():
    python(f"{edit('Add a baseline')} --out run")
    assert accuracy(Path("run")) > 70


@pytest.mark.slow
def test_a_new_data_set_is_learnt():
    assert accuracy(follow("Add a data set")) > 70


@pytest.mark.slow
def test_a_new_base_learns_and_is_a_row_of_the_tables():
    assert accuracy(follow("Add a base learner")) > 70
    python("benchmarks/tables.py digits --methods agreement --list")


@pytest.mark.slow
def test_a_new_backbone_trains_and_predicts():
    assert accuracy(follow("Add a backbone")) > 70
    digits = retina.data.load_digits().test
    np.savez("new.npz", x_test=digits.x)
    python("predict.py run new.npz --out predicted.csv")
    predicted = torch.tensor([int(row["label"]) for row in table("predicted.csv")])
    assert (predicted == digits.y).float().mean() > 0.7


def chaoyang():
    """Six generated slides in Chaoyang's layout."""
    root = Path("datasets/chaoyang")
    rows = []
    for i in range(6):
        picture(root / f"train/{i}.jpg", i, seed=i)
        rows.append(
            {"name": f"train/{i}.jpg", "label": i % 3} | {f"label_{c}": i % 3 for c in "ABC"}
        )
    for name in ("train_label.json", "test.json"):
        (root / name).write_text(json.dumps(rows))


@pytest.mark.slow
def test_a_pretrained_backbone_has_its_own_weights_schedule_and_normalisation(monkeypatch):
    """Random weights stand in torchvision's cache, as the real ones need a download."""
    weights = torchvision.models.resnet18().state_dict()
    cached = Path("hub/checkpoints", Path(torchvision.models.ResNet18_Weights.DEFAULT.url).name)
    cached.parent.mkdir(parents=True)
    torch.save(weights, cached)
    monkeypatch.setenv("TORCH_HOME", os.getcwd())
    chaoyang()
    command = f"{edit('Add a pretrained backbone')} --annotators 2 --limit 4 --epochs 1"
    python(f"{command} --out run")
    assert_the_six_alone_agree(command)

    config = json.loads(Path("run/config.json").read_text())
    taken = [config[name] for name in ("optimizer", "lr", "batch_size", "image_size")]
    assert taken == ["sgd", 0.002, 32, 224]
    how = checkpoint()["preprocessing"]
    assert (how["mean"].flatten() / 255).tolist() == pytest.approx([0.485, 0.456, 0.406])
    assert (how["deviation"].flatten() / 255).tolist() == pytest.approx([0.229, 0.224, 0.225])
    after_one_step = checkpoint()["learners"][0]["net"]["backbone.conv1.weight"]
    torch.testing.assert_close(after_one_step, weights["conv1.weight"], rtol=0, atol=0.01)
    python("predict.py run datasets/chaoyang --out predicted.csv")
    assert len(table("predicted.csv")) == 6


@pytest.mark.slow
def test_two_teachers_keep_fewer_labels_than_one_and_more_of_them_are_right():
    folder = follow("Let two teachers vote")
    assert accuracy(folder) > 70
    trained("--base dividemix --epochs 10", "one")

    def first_splits(run, figure):
        return sum(student[figure] for student in metrics(run)[1]["students"])

    assert first_splits(folder, "kept") < first_splits("one", "kept")
    assert first_splits(folder, "precision") > first_splits("one", "precision")


STOPPED = """
import sys
from retina import train
from retina.paper import selection

def split(*arguments, split=selection.gmm_split, calls=[]):
    calls.append(None)
    if len(calls) == 14:  # in the sixth epoch
        raise KeyboardInterrupt
    return split(*arguments)

selection.gmm_split = split
train.main(sys.argv[1:])
"""


@pytest.mark.slow
def test_a_moving_average_teaches_and_outlasts_a_resume():
    folder = follow("Keep state across a resume")
    assert accuracy(folder) > 70
    (command,) = blocks("Keep state across a resume", "sh")
    flags = [*command.split()[2:], "--out", "stopped"]
    subprocess.run([sys.executable, "-c", STOPPED, *flags], capture_output=True)
    assert len(metrics("stopped")) == 5
    python("train.py --out stopped --resume")
    assert same_weights("stopped", folder)
    learner = checkpoint("stopped")["learners"][0]
    assert not torch.equal(learner["average"]["module.head.weight"], learner["net"]["head.weight"])


@pytest.mark.slow
def test_a_backbone_from_python_serves_the_estimator_and_the_command(monkeypatch):
    monkeypatch.setitem(retina.models.BACKBONES, "two-layers", None)  # to take it out again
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
def test_the_sweep_has_a_row_of_three_seeds_for_each_value():
    printed = python(edit("Sweep a setting"))
    rows = re.findall(r"\| dividemix selection=(\w+) \| [\d.]+ ± [\d.]+ \|", printed)
    assert rows == ["random", "self"]


@pytest.mark.slow
def test_a_new_hyper_parameter_is_a_flag_that_is_used_and_recorded():
    folder = follow("Add a hyper-parameter")
    assert json.loads((folder / "config.json").read_text())["clean_above"] == 0.99
    python("train.py --base strict --epochs 2 --warmup 1 --out usual")
    strict, usual = (metrics(run)[1]["students"][0]["kept"] for run in (folder, "usual"))
    assert strict < usual - 0.05


@pytest.mark.slow
def test_a_logged_quantity_changes_no_weight():
    folder = follow("Log a quantity")
    assert 0.1 < metrics(folder)[-1]["students"][0]["loss"]["confidence"] < 1
    (command,) = blocks("Log a quantity", "sh")
    trained(command.removeprefix("python train.py"), "unedited")
    assert same_weights(folder, "unedited")


ON_A_PRETEND_CARD = """
import sys
from pretend_cuda import pretend_cuda
from retina import train

for switch in ("graphs", "no-graphs"):
    with pretend_cuda(bf16=True) as gpu:
        train.main([*sys.argv[1:], f"--{switch}", f"--out={switch}"])
    print("replays", gpu.replays)
"""
# A base learner that only yields terms, and a crowd model, have no graph after any warm-up.
PLAIN = ["Add a base learner", "Add a baseline"]
REPLAYED = [
    "Add a teacher rule",
    "Let two teachers vote",
    "Keep state across a resume",
    "Add a kind of noise",
    "Add a hyper-parameter",
    "Log a quantity",
    "Ramp a weight",
    "Add a backbone",
    "Add a data set",
]


@pytest.mark.slow
@pytest.mark.parametrize("title", PLAIN + REPLAYED)
def test_a_recipe_gives_the_same_under_graphs(title):
    _, *flags = edit(title).split()
    shutil.copy(pages.ROOT / "tests/pretend_cuda.py", ".")
    Path("card.py").write_text(ON_A_PRETEND_CARD)
    small = "--epochs 2 --warmup 0 --limit 128 --batch-size 16 --optimizer sgd --lr 0.02"
    printed = python(f"card.py {' '.join(flags)} {small} --precision float32")
    graphed, plain = map(int, re.findall(r"^replays (\d+)", printed, re.MULTILINE))
    assert plain == 0 and (graphed > 0) == (title in REPLAYED)
    for one, other in zip(
        *(checkpoint(run)["learners"] for run in ("graphs", "no-graphs")), strict=True
    ):
        for part in one.keys() - {"optimizer"}:
            torch.testing.assert_close(one[part], other[part], rtol=0, atol=0)
    for one, other in zip(metrics("graphs"), metrics("no-graphs"), strict=True):
        assert one["students"] == other["students"]


@pytest.mark.slow
def test_a_ramped_weight_scales_the_noisy_term():
    noisy = [
        epoch["students"][0]["loss"].get("noisy") for epoch in metrics(follow("Ramp a weight"))
    ]
    assert noisy[1] == 0 and 0 > noisy[2] > 3 * noisy[2] > noisy[-1]


@pytest.mark.slow
@pytest.mark.parametrize("copy", [pages.copy_the_clone, pages.copy_the_six])
@pytest.mark.parametrize(("error", "status"), [("data.InputError", 2), ("ValueError", 1)])
def test_only_a_users_mistake_is_one_line(copy, error, status):
    copy()
    source = Path("train.py").read_text("utf-8")
    mistake = f"raise {error}('raise --batch-size')\n    return losses.ANNE("
    Path("train.py").write_text(source.replace("return losses.ANNE(", mistake), "utf-8")
    ended = subprocess.run([sys.executable, "train.py"], capture_output=True, text=True)
    assert ended.returncode == status and "raise --batch-size" in ended.stderr
    assert ("in anne_objective" in ended.stderr) == (error == "ValueError")
