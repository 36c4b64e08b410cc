"""Imports point one way: from the commands, through the package, down to the paper."""

import ast
import graphlib
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.docs.pages import SIX

PAPER = {f"retina.paper.{name.removesuffix('.py')}": ROOT / name for name in SIX}
PACKAGE = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("retina/**/*.py")
}
MODULES = PAPER | PACKAGE


def names_imported(path):
    """Anywhere in the module, late imports included. Its lines for __main__ are another module."""
    tree = ast.parse(path.read_text("utf-8"))
    tree.body = [node for node in tree.body if "if __name__ ==" not in ast.unparse(node)]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            home = ".".join(filter(None, ["retina.paper" * node.level, node.module]))
            names = [f"{home}.{alias.name}" for alias in node.names]
            yield from (name if name in MODULES else home for name in names)


IMPORTS = {name: set(names_imported(path)) for name, path in MODULES.items()}
OURS = {name: imported & MODULES.keys() for name, imported in IMPORTS.items()}


def part_of(module):
    """The package's folder that a module lies in, or else the module."""
    return ".".join(module.split(".")[:2])


def test_no_modules_import_each_other():
    order = list(graphlib.TopologicalSorter(OURS).static_order())  # which refuses a circle
    assert order.index("retina.paper.losses") < order.index("retina.paper.train")
    assert order.index("retina.paper.train") < order.index("retina.commands")


def test_no_folders_import_each_other():
    parts = {part_of(name): set() for name in MODULES}
    for name, imported in OURS.items():
        parts[part_of(name)] |= set(map(part_of, imported)) - {part_of(name)}
    graphlib.TopologicalSorter(parts).prepare()
    later_steps = {"retina.methods", "retina.training", "retina.audit", "retina.runs"}
    assert not parts["retina.encoders"] & later_steps
    later_steps.add("retina.encoders")
    assert not (parts["retina.answers"] | parts["retina.datasets"]) & later_steps
    assert not parts["retina.tables"] & {"retina.answers", "retina.datasets", *later_steps}
    assert parts["retina.paper"] == set() != parts["retina.runs"]


@pytest.mark.parametrize("name", PAPER)
def test_the_paper_needs_only_the_four_libraries(name):
    four = {"torch", "torchvision", "numpy", "sklearn"}
    what_they_bring = {"scipy", "PIL"}
    needed = {module.split(".")[0] for module in IMPORTS[name]} - sys.stdlib_module_names
    if name == "retina.paper.train":
        needed -= {"retina", *(file.removesuffix(".py") for file in SIX)}
    if name == "retina.paper.models":
        needed -= {"transformers"}  # for DINOv2, and only when it is used
    assert needed <= four | what_they_bring


def test_the_top_level_is_the_paper():
    assert {path.name for path in ROOT.glob("*.py")} == {*SIX, "predict.py", "test_retina.py"}


def test_a_command_can_guard_ctrl_c_before_torch_loads():
    script = "import sys, retina.commands; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
