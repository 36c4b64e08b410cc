"""What pip installs: the one name retina, with the paper inside it, and nothing in a user's way."""

import configparser
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from retina.version import VERSION
from tests.conftest import ROOT, blobs, run, same_weights, table
from tests.docs import pages


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder with the contents of a wheel."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = folder.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(folder / "site")
    return folder / "site"


def python(installed, script, *arguments):
    environment = os.environ | {"PYTHONPATH": str(installed)}
    check = f"import retina; assert retina.__file__.startswith({str(installed)!r})\n"
    subprocess.run([sys.executable, "-c", check + script, *arguments], env=environment, check=True)


def with_a_users_own_modules():
    for name in [*pages.SIX, "predict.py", "settings.py", "audit.py"]:
        Path(name).write_text("MINE = True")


def test_a_wheel_holds_the_package_and_the_paper_under_one_name(installed):
    files = [path.relative_to(installed).as_posix() for path in installed.rglob("*.py*")]
    shipped = {name for name in files if "pycache" not in name}
    package = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("retina/**/*.py")}
    assert shipped == package | {f"retina/paper/{name}" for name in pages.SIX}


def test_a_wheel_has_the_packages_version(installed):
    assert (installed / f"retina-{VERSION}.dist-info").is_dir()


@pytest.mark.slow
def test_the_two_commands_train_as_the_clone_does_and_predict(installed):
    entries = configparser.ConfigParser()
    entries.read(*installed.glob("*.dist-info/entry_points.txt"))

    def command(name, words):
        module, function = entries["console_scripts"][name].split(":")
        python(installed, f"import {module}; {module}.{function}()", *words.split())

    saved = blobs(n=600)
    with_a_users_own_modules()
    command("retina-train", "--dataset blobs.npz --epochs 4 --out wheel")
    command("retina-predict", "wheel blobs.npz --out predicted.csv")
    run("--dataset blobs.npz --epochs 4")
    assert same_weights("wheel", "run")
    assert ([int(row["label"]) for row in table("predicted.csv")] == saved["y_test"]).mean() > 0.9


TRAIN = """
import pickle, sys
import models  # the user's own, before and after
import retina
retina.RetinaClassifier
import data, numpy as np

x, answers, x_new = (np.load("blobs.npz")[key] for key in ("x_train", "labels", "x_test"))
{readme}
assert (predicted == np.load("blobs.npz")["y_test"]).mean() > 0.9
assert models.MINE and data.MINE and "mlp" in retina.models.BACKBONES
assert {{"selection", "answers", "train"}}.isdisjoint(sys.modules)
pickle.dump((model, x_new, model.predict_proba(x_new)), open("model.pickle", "wb"))
"""
UNPICKLE = """
import pickle
model, x, expected = pickle.load(open("model.pickle", "rb"))
assert (model.predict_proba(x) == expected).all()
import models
assert models.MINE
"""


@pytest.mark.slow
def test_the_readmes_lines_run_beside_a_users_own_models_and_data(installed):
    blobs(n=600)
    with_a_users_own_modules()
    (readme,) = pages.blocks(pages.read("README.md"), "python")
    python(installed, TRAIN.format(readme=readme))
    python(installed, UNPICKLE)
