"""A program written against a release keeps working: its names, arguments and flags are pinned."""

import importlib
import json
from pathlib import Path

import pytest

from tests import interface

RELEASES = sorted(Path(__file__).parent.glob("fixtures/interface-*.json"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)


def accepts_every_old_call(old, new):
    """Whether the old arguments keep their places and defaults, and the new ones are optional."""
    positional = [argument for argument in old if not argument.startswith("*")]
    added = set(new) - set(old)
    return (
        new[: len(positional)] == positional
        and set(old) <= set(new)
        and all("=" in argument for argument in added)
    )


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (["x", "k=1", "*rule='a'", "*more=0"], True),
        (["x", "k=2", "*rule='a'"], False),
        (["x", "more=0", "k=1", "*rule='a'"], False),
        (["x", "k=1", "*rule='a'", "*more"], False),
        (["y", "k=1", "*rule='a'"], False),
        (["x", "k=1"], False),
    ],
)
def test_what_counts_as_a_break(new, expected):
    assert accepts_every_old_call(["x", "k=1", "*rule='a'"], new) == expected


@pytest.mark.draws  # or it would see stand-ins for some functions
@each_release
def test_released_names_and_arguments_still_work(release):
    broken = []
    for key, old in json.loads(release.read_text()).items():
        if ":" not in key:
            continue
        module, dotted = key.split(":")
        name, _, member = dotted.partition(".")
        value = getattr(importlib.import_module(module), name, None)
        if value is None or (member and member not in interface.members(value)):
            broken.append(f"{key} is gone")
        elif old is not None:
            new = interface.arguments(getattr(value, member) if member else value)
            if not accepts_every_old_call(old, new):
                broken.append(f"{key} took {old}, and now {new}")
    assert broken == []


@each_release
def test_released_flags_still_work(release):
    released = {}
    for key, old in json.loads(release.read_text()).items():
        if " " in key:
            command, flag = key.split()
            released.setdefault(command, {})[flag] = old
    assert {"train", "predict"} <= set(released)
    for command, flags in released.items():
        current = interface.flags_of(command)
        for flag, old in flags.items():
            new = current[flag]
            assert set(old.pop("choices")) <= set(new.pop("choices")), flag
            assert old == new, flag
