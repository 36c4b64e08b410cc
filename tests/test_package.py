"""What pip installs: all of the product, and none of the tests."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from tests.conftest import ROOT


def test_a_wheel_holds_the_product_and_no_tests():
    skipped = shutil.ignore_patterns(".*", "build", "results", "datasets", "*.egg-info", "*.pt")
    shutil.copytree(ROOT, "source", ignore=skipped)
    build = "from setuptools import build_meta; build_meta.build_wheel('../dist')"
    subprocess.run([sys.executable, "-c", build], cwd="source", check=True, capture_output=True)
    (wheel,) = Path("dist").glob("*.whl")
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}
    sources = [*ROOT.glob("*.py"), *ROOT.glob("answers/*.py")]
    assert shipped == {path.relative_to(ROOT).as_posix() for path in sources} - {"test_retina.py"}
