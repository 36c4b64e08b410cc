"""One version number, for the commands and for a citation. test_wheel.py has the wheel's."""

import re

import pytest

from retina import predict, train
from retina.version import VERSION
from tests.conftest import ROOT
from tests.docs import pages


@pytest.mark.parametrize("main", [train.main, predict.main])
def test_both_commands_print_it(main, capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["--version"])
    assert capsys.readouterr().out.split() == ["retina", VERSION]


@pytest.mark.slow
def test_a_clone_prints_its_own_whatever_is_installed(tmp_path):
    pages.copy_the_clone()
    package = tmp_path / "retina/version.py"
    package.write_text(package.read_text("utf-8").replace(VERSION, "9.8.7"), "utf-8")
    assert pages.python("train.py --version").split() == ["retina", "9.8.7"]


def test_the_citation_repeats_it():
    citation = (ROOT / "CITATION.cff").read_text("utf-8")
    assert re.findall(r"(?m)^version: (.*)", citation) == [VERSION]
