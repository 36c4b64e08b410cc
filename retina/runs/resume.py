"""A resumed run keeps what its folder holds: its settings, its measurements and its answers."""

import contextlib
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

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
from retina.settings import Measured, Settings

NOT_INHERITED = ("device", "out", "resume")
# With another value of one of these, a resumed run is another experiment than the command reads as.
NOTED_IF_INHERITED = ("published", "selection", "variant", "holdout", "limit")


def with_folder(typed: dict[str, Any], say: Say) -> Settings:
    """The `typed` settings, with the rest from any run in --out."""
    settings = presets.from_given(typed)
    if not settings.out:
        return settings
    check_free(settings.out, settings.resume)
    implied = {"method": "retina"} if presets.asks_for_retina(typed) else {}
    check_unchanged(settings.out, implied | typed)
    config = read_config(settings.out)
    if config and config["input_rules"] < 3 and config["labels"] and not config.get("classes"):
        with contextlib.suppress(InputError):  # a lost checkpoint is dealt with later
            config["classes"] = upgrade.classes_to_name(load_checkpoint(settings.out)["classes"])
    return inherited(settings, config, set(typed), say)


def with_twin(settings: Settings, everything: Dataset, say: Say) -> Settings:
    """Without --out, --resume means the run under results/ that this very command began."""
    folders = [] if settings.out else namesakes(vars(settings))
    if not folders:
        return settings
    _, dataset = set_aside(settings, everything, keep_quiet)
    complete, measured = presets.resolved(settings, dataset)
    config = vars(complete) | {"data": fingerprints(everything), "encoder": measured.encoder}
    changes = {folder: _changes(read_config(folder), config) for folder in folders}
    twins = [folder for folder in folders if not changes[folder]]
    if settings.resume and twins:
        return replace(complete, out=twins[0])

    if settings.resume:
        nearest = min(folders, key=lambda folder: len(changes[folder]))
        say(f"note: this is a new run, as {nearest} differs: {'; '.join(changes[nearest])}")
        twins = [nearest]
    for folder in [folder for folder in twins if not read_summary(folder)][:1]:
        flags = shlex.join(["--out", str(folder), "--resume"])
        say(f"note: {folder} is unfinished; to continue that one, give {flags}")
    return settings


def _changes(old: Config, new: Config) -> list[str]:
    """What makes the run with the `old` config another experiment than the `new` one."""
    if old["noise"] and new["noise"]:  # the settings make the answers: see `with_its_answers`
        new = new | {"data": new["data"] | {"answers": old["data"]["answers"]}}
    changes = differences(old, new)
    if old["precision"] != new["precision"]:
        changes.append(f"precision was {old['precision']}, now {new['precision']}")
    if (old["encoder"] or {}).get("revision") != (new["encoder"] or {}).get("revision"):
        changes.append("the encoder has changed")
    if with_this_code(old["code"][-1:]) != old["code"][-1:]:
        changes.append("the training code has changed")
    return changes


def inherited(settings: Settings, config: Config, given: set[str], say: Say) -> Settings:
    """With every setting that is not `given` from a run's `config`, as defaults may have moved."""
    kept = given | set(NOT_INHERITED)
    if "labels" in given:  # real answers and synthetic ones exclude each other
        kept |= {"noise"}
    if "noise" in given:
        kept |= {"labels", "columns"}

    values = {name: value for name, value in settings_in(config).items() if name not in kept}
    dataset = config.get("dataset", settings.dataset)  # a new folder has no config
    expected = vars(settings) | {"published": named.is_named(dataset)}
    unexpected = []
    for name in NOTED_IF_INHERITED:
        if name in values and values[name] != expected[name]:
            unexpected.append(f"{name.replace('_', '-')} {values[name]}")
    if unexpected:
        say(f"note: this run keeps its own settings: {', '.join(unexpected)}")
    return replace(settings, **values)


def resolved(
    settings: Settings, dataset: Dataset, marks: dict[str, str]
) -> tuple[Settings, Measured]:
    """As `presets.resolved`, but a run that has begun has every value, and needs its own data."""
    config = read_config(settings.out) if settings.out else {}
    if not (settings.out and config):
        return presets.resolved(settings, dataset)
    check_unchanged(settings.out, {"data": marks})
    return settings, upgrade.measured(config, dataset.answers, len(dataset.classes))


def code_that_trains(folder: Path | None) -> list[dict[str, Any]]:
    """The versions of the code that have trained this run, and this one unless it has finished."""
    earlier = read_config(folder).get("code", []) if folder else []
    return earlier if folder and read_summary(folder) else with_this_code(earlier)


def with_its_answers(settings: Settings, dataset: Dataset) -> Dataset:
    """With the synthetic answers that a resumed run has kept. The fingerprints then check them.

    They come from a float32 product, which another processor may round differently.
    """
    if not (settings.noise and settings.resume and settings.out):
        return dataset
    try:
        kept = torch.from_numpy(np.load(settings.out / "synthetic.npy", allow_pickle=False))
    except (OSError, ValueError, EOFError):
        return dataset
    kept = kept[kept >= 0]  # item by item, as the answers run
    if kept.shape != dataset.answers[:, 2].shape:
        return dataset
    return replace(dataset, answers=torch.column_stack([dataset.answers[:, :2], kept.long()]))
