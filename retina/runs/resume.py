"""Whether a command begins a run or continues one.

A resumed run keeps what its folder holds: its settings, its measurements and its answers.
"""

import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from retina import presets, upgrade
from retina.console import Say, keep_quiet
from retina.datasets import named
from retina.datasets.subsets import set_aside
from retina.items import Dataset
from retina.paper.data import InputError
from retina.runs.checkpoint import load_checkpoint
from retina.runs.config import (
    Config,
    check_unchanged,
    differences,
    read_config,
    read_summary,
    settings_in,
)
from retina.runs.naming import check_free, namesakes
from retina.runs.origin import fingerprints, with_this_code
from retina.runs.rules import rules_of
from retina.settings import Measured, Settings

NOT_INHERITED = ("device", "out", "resume")
# With another value of one of these, a resumed run is another experiment than the command reads as.
NOTED_IF_INHERITED = ("published", "selection", "variant", "holdout", "limit")


# ---- Before the data is read


def asked_for(typed: dict[str, Any], say: Say) -> Settings:
    """The `typed` settings, with the rest from any run in --out."""
    settings = presets.from_given(typed)
    folder = settings.out
    if not folder:
        return settings
    check_free(folder, settings.resume)
    config = read_config(folder)
    if not config:
        return settings
    implied = {"method": "retina"} if presets.asks_for_retina(typed) else {}
    check_unchanged(folder, implied | typed)
    settings = _inherited(settings, config, set(typed), say)
    return upgrade.reading(settings, config, partial(_classes_in, folder))


def _inherited(settings: Settings, config: Config, given: set[str], say: Say) -> Settings:
    """With every setting that is not `given` from a run's `config`, as defaults may have moved."""
    kept = given | set(NOT_INHERITED)
    if "labels" in given:  # real answers and synthetic ones exclude each other
        kept |= {"noise"}
    if "noise" in given:
        kept |= {"labels", "columns"}

    values = {name: value for name, value in settings_in(config).items() if name not in kept}
    expected = vars(settings) | {"published": named.is_named(config["dataset"])}
    unexpected = []
    for name in NOTED_IF_INHERITED:
        if name in values and values[name] != expected[name]:
            unexpected.append(f"{name.replace('_', '-')} {values[name]}")
    if unexpected:
        say(f"note: this run keeps its own settings: {', '.join(unexpected)}")
    return replace(settings, **values)


def _classes_in(folder: Path) -> list[str]:
    try:
        return load_checkpoint(folder)["classes"]
    except InputError:  # a lost checkpoint is dealt with when the folder is opened
        return []


# ---- After it is read


class Plan(NamedTuple):
    """A run that is ready to train."""

    settings: Settings  # each with its value
    measured: Measured
    dataset: Dataset  # with any held-out items
    marks: dict[str, str]  # its fingerprints
    code: list[dict[str, Any]]  # the versions that train the run

    @property
    def config(self) -> Config:
        origin = {"data": self.marks, "code": self.code}
        return vars(self.settings) | self.measured._asdict() | origin

    @property
    def rules(self) -> str:
        return rules_of(self.config, len(self.dataset.classes))


def planned(settings: Settings, everything: Dataset, say: Say) -> Plan:
    """The run in --out, or the one under results/ that this very command began, or a new one."""
    if settings.out and read_config(settings.out):
        return _continued(settings.out, settings, everything)
    _, to_train_on = set_aside(settings, everything, keep_quiet)
    resolved, measured = presets.resolved(settings, to_train_on)
    new = Plan(resolved, measured, everything, fingerprints(everything), with_this_code([]))
    twin = None if settings.out else _twin_to_resume(new.config, say)
    return _continued(twin, resolved, everything) if twin else new


def _continued(folder: Path, settings: Settings, everything: Dataset) -> Plan:
    """A run that has begun has every value, and needs its own data."""
    if settings.noise:
        everything = _with_kept_answers(everything, folder)
    marks = fingerprints(everything)
    check_unchanged(folder, {"data": marks})

    config = read_config(folder)
    _, to_train_on = set_aside(settings, everything, keep_quiet)
    measured = upgrade.measured(config, to_train_on.answers, len(to_train_on.classes))
    code = config["code"] if read_summary(folder) else with_this_code(config["code"])
    return Plan(replace(settings, out=folder), measured, everything, marks, code)


def _with_kept_answers(dataset: Dataset, folder: Path) -> Dataset:
    """Synthetic ones come from a float32 product, which another processor may round otherwise."""
    try:
        kept = torch.from_numpy(np.load(folder / "synthetic.npy", allow_pickle=False))
    except (OSError, ValueError, EOFError):
        return dataset
    kept = kept[kept >= 0]  # item by item, as the answers run
    if kept.shape != dataset.answers[:, 2].shape:
        return dataset
    return replace(dataset, answers=torch.column_stack([dataset.answers[:, :2], kept.long()]))


def _twin_to_resume(config: Config, say: Say) -> Path | None:
    """With --resume, the run that has this `config`. Any that may have been meant gets a note."""
    changes = {folder: _changes(read_config(folder), config) for folder in namesakes(config)}
    twins = [folder for folder in changes if not changes[folder]]
    if config["resume"] and twins:
        return twins[0]

    if config["resume"] and changes:
        nearest = min(changes, key=lambda folder: len(changes[folder]))
        say(f"note: this is a new run, as {nearest} differs: {'; '.join(changes[nearest])}")
        twins = [nearest]
    for folder in [folder for folder in twins if not read_summary(folder)][:1]:
        flags = shlex.join(["--out", str(folder), "--resume"])
        say(f"note: {folder} is unfinished; to continue that one, give {flags}")
    return None


def _changes(old: Config, new: Config) -> list[str]:
    """What makes the run with the `old` config another experiment than the `new` one."""
    if old["noise"] and new["noise"]:  # the settings make the answers: see `_with_kept_answers`
        new = new | {"data": new["data"] | {"answers": old["data"]["answers"]}}
    changes = differences(old, new)
    if old["precision"] != new["precision"]:
        changes.append(f"precision was {old['precision']}, now {new['precision']}")
    if (old["encoder"] or {}).get("revision") != (new["encoder"] or {}).get("revision"):
        changes.append("the encoder has changed")
    if old["code"][-1]["fingerprint"] != new["code"][-1]["fingerprint"]:
        changes.append("the training code has changed")
    return changes
