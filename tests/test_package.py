"""What pip installs: all of the product, none of the tests, and nothing in a user's way."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import retina
from tests.conftest import ROOT, blobs


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder with the contents of a wheel."""
    folder = tmp_path_factory.mktemp("wheel")
    skipped = shutil.ignore_patterns(".*", "build", "results", "datasets", "*.egg-info", "*.pt")
    shutil.copytree(ROOT, folder / "source", ignore=skipped)
    build = [sys.executable, "-c", "from setuptools import build_meta as b; b.build_wheel('..')"]
    subprocess.run(build, cwd=folder / "source", check=True, capture_output=True)
    (wheel,) = folder.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(folder / "site")
    return folder / "site"


def test_a_wheel_holds_the_product_and_no_tests(installed):
    files = [path.relative_to(installed) for path in installed.rglob("*") if path.is_file()]
    shipped = {path.as_posix() for path in files if not re.search("dist-info|pycache", str(path))}
    sources = [*ROOT.glob("*.py"), *ROOT.glob("answers/*.py")]
    assert shipped == {path.relative_to(ROOT).as_posix() for path in sources} - {"test_retina.py"}


def test_the_loader_knows_every_module():
    modules = {path.stem for path in ROOT.glob("*.py")} - {"retina", "test_retina"}
    assert set(retina._OURS.split()) == modules | {"answers"}


TRAIN = """
import pickle, sys
import models  # the user's own, before and after
import retina
import data, numpy as np

assert retina.__file__.startswith(sys.argv[1])
x, answers, x_new = (np.load("blobs.npz")[key] for key in ("x_train", "labels", "x_test"))
{readme}
assert models.MINE and data.MINE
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
    blobs()
    for name in retina._OURS.split():
        Path(f"{name}.py").write_text("MINE = True")
    readme = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    environment = os.environ | {"PYTHONPATH": str(installed), "OMP_NUM_THREADS": "1"}
    for script in (TRAIN.format(readme=readme[1]), UNPICKLE):
        subprocess.run([sys.executable, "-c", script, installed], env=environment, check=True)
