"""A run's config.json and summary.json: reading them, and telling how two runs differ."""

import json
from pathlib import Path
from typing import Any

from retina import upgrade
from retina.paper.data import InputError
from retina.settings import FIELDS, Measured, type_of

Config = dict[str, Any]  # its settings, what was measured, and where it comes from

# What a resumed run may change: where its files lie, and how it is run and watched.
PLACES = {"dataset", "labels", "trusted", "test_labels", "columns", "counts", "data_dir"}
PLACES |= {"where", "classes", "skip_several", "inputs"}  # the fingerprints catch another reading
PLACES |= {"spot_check"}  # which nothing learns from, so it may hold other labels too
MANNER = {"precision", "compile", "graphs", "tensorboard"}
MAY_CHANGE = PLACES | MANNER | {"device", "out", "resume", "versions", "code", "files"}


def read_config(folder: Path) -> dict[str, Any]:
    """A run's settings; empty if the folder holds no run."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    if not isinstance(config, dict) or not {"format", "data"} <= set(config):
        return {}
    return upgrade.config(config)


def read_summary(folder: Path) -> dict[str, Any]:
    """A finished run's result; empty if the run is unfinished, or a power cut lost the file."""
    try:
        summary = json.loads((folder / "summary.json").read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    is_whole = isinstance(summary, dict) and {"test_accuracy", "seconds"} <= set(summary)
    return upgrade.summary(summary) if is_whole else {}


def settings_in(config: Config) -> dict[str, Any]:
    """Its values of `Settings`. JSON has turned paths into text."""
    values = {name: config[name] for name in FIELDS if name in config}
    for name, value in values.items():
        if value is not None and type_of(name) == list[Path]:
            values[name] = [Path(path) for path in value]
        elif value is not None and type_of(name) is Path:
            values[name] = Path(value)
    return values


def changed_settings(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    fixed = (old.keys() & new.keys()) - MAY_CHANGE - {"data", *Measured._fields}
    return [name for name in sorted(fixed) if old[name] != new[name]]


def changed_data(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    parts = old["data"] | new["data"]
    return [part for part in parts if old["data"].get(part) != new["data"].get(part)]


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """What keeps the run with the `old` config from going on with the `new` one, in words."""
    changes = []
    if "data" in new:
        changes = [f"the {part} differ" for part in changed_data(old, new)]
    for name in changed_settings(old, new):
        changes.append(f"{name.replace('_', '-')} was {old[name]}, now {new[name]}")
    return changes


def check_unchanged(folder: Path, config: dict[str, Any]) -> None:
    """Refuse to go on with the folder's run, if any, under the settings or data in `config`."""
    old = read_config(folder)
    changes = differences(old, config) if old else []
    if changes:
        remedy = "Repeat its command or change --out"
        raise InputError(f"cannot resume {folder}: {'; '.join(changes)}. {remedy}")
