"""Describe a checkout's public names, arguments and flags.

To pin a release, run this file from the root of that release's checkout:

    python path/to/interface.py > path/to/fixtures/interface-COMMIT.json
"""

import argparse
import ast
import functools
import importlib
import inspect
import json
import sys
from pathlib import Path
from unittest import mock

BENCHMARKS = ["checking", "framing", "gpu", "hard_cases", "speed", "tables"]
COMMANDS = ["train", "predict", *(f"benchmarks.{name}" for name in BENCHMARKS)]
PLAIN = (bool, int, float, str, type(None))


def is_public(name):
    return not name.startswith("_")


def defined_names(body):
    """The public names that these statements define. Imports define none."""
    names = []
    for statement in body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            names.append(statement.name)
        elif isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            for node in ast.walk(ast.Tuple(targets)):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    names.append(node.id)
    return [name for name in names if is_public(name)]


@functools.cache
def members(cls):
    """The public methods and attributes that a class, or a parent in this project, defines."""
    names = set()
    for parent in cls.__mro__:
        if parent.__module__.split(".")[0] in (
            "builtins",
            "torch",
            "argparse",
            "typing",
            "sklearn",
        ):
            continue
        (tree,) = ast.parse(inspect.getsource(parent)).body
        names.update(defined_names(tree.body))
        for node in ast.walk(tree):
            is_stored = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
            if is_stored and ast.unparse(node.value) == "self" and is_public(node.attr):
                names.add(node.attr)
    return sorted(names)


def arguments(function):
    """Each argument as text: `name`, `name=default`, or `*name` if it goes by keyword only."""
    described = []
    for parameter in inspect.signature(function).parameters.values():
        text = parameter.name
        if parameter.kind != parameter.POSITIONAL_OR_KEYWORD:
            text = "*" + text
        if parameter.default is not parameter.empty:
            has_plain_default = isinstance(parameter.default, PLAIN)
            text += f"={parameter.default!r}" if has_plain_default else "=..."
        described.append(text)
    return described


def flags_of(command):
    """Each flag of a command, with how many values it takes, its choices and its default."""
    caught = []

    def catch(parser, *_):
        caught.append(parser)
        raise SystemExit

    with mock.patch.object(argparse.ArgumentParser, "parse_known_args", catch):
        try:
            importlib.import_module(command).main()
        except SystemExit:
            (parser,) = caught
    described = {}
    for action in parser._actions:
        described[(action.option_strings or [action.dest])[-1]] = {
            "dest": action.dest,
            "nargs": action.nargs,
            "choices": list(action.choices or []),
            "default": action.default if isinstance(action.default, PLAIN) else "...",
        }
    return described


def modules(root):
    """The product's modules, those inside its packages too, by import name."""
    paths = list(root.glob("*.py"))
    for package in root.glob("*/__init__.py"):
        paths.extend(package.parent.glob("*.py"))
    for path in sorted(paths):
        name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        if not name.startswith("test"):
            yield name, path


def describe(root):
    """Every public name, dotted, with its arguments; None for a name that takes none.

    A package's public names are those that its __init__.py defines or lists in `__all__`.
    """
    names = {}
    for module_name, path in modules(root):
        module = importlib.import_module(module_name)
        public = defined_names(ast.parse(path.read_text()).body)
        if path.stem == "__init__":
            public += getattr(module, "__all__", [])
        for name in public:
            value = getattr(module, name)
            home = getattr(value, "__module__", None) or ""
            is_ours = callable(value) and f"{home}.".startswith(f"{module_name}.")
            names[f"{module_name}:{name}"] = arguments(value) if is_ours else None
            if is_ours and inspect.isclass(value):
                for member in members(value):
                    method = getattr(value, member, None)
                    described = arguments(method) if inspect.isfunction(method) else None
                    names[f"{module_name}:{name}.{member}"] = described
    return names


if __name__ == "__main__":
    sys.path.insert(0, ".")
    entries = describe(Path())
    for command in COMMANDS:
        entries |= {f"{command} {flag}": facts for flag, facts in flags_of(command).items()}
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
    print("{\n" + ",\n".join(lines) + "\n}")
