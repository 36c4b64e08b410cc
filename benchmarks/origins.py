"""Where the runs in a table come from: whose rules, which code, data and settings."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from retina.methods.table import methods
from retina.paper.train import CROWD_NETWORKS
from retina.runs import origin
from retina.runs.config import Config, changed_settings, read_config, read_summary
from retina.runs.rules import rules_of

_ABOUT_THE_DATA = "dataset labels trusted test_labels noise limit variant variant_seed"
# Under one default, these settings take either value, by the answers that a seed has drawn.
_CHOSEN_BY_THE_ANSWERS: dict[str, set[Any]] = {
    "class_prior": {"uniform", "answers"},
    "models": {None, CROWD_NETWORKS},
}


def describe(folders: Sequence[Path]) -> str:
    """The code that made these finished runs, and a warning if they are not comparable."""
    configs = {folder: read_config(folder) for folder in folders}
    configs = {folder: config for folder, config in configs.items() if config}
    if not configs:
        return ""
    commits: dict[str, str | None] = {}  # by the code's fingerprint
    for config in configs.values():
        for code in config["code"]:
            commits.setdefault(code["fingerprint"], code["commit"])
    names = [f"{mark} (commit {commit or 'unknown'})" for mark, commit in commits.items()]

    other_defaults, other_draws = _setting_differences(configs)
    problems = data_differences(configs) + other_defaults
    # Runs with more and fewer annotators have other answers, but from the same files.
    read: dict[str, set[str]] = {}
    for config in configs.values():
        if config.get("files"):
            read.setdefault(_data_flags(config), set()).add(config["files"])
    if any(len(marks) > 1 for marks in read.values()):
        problems.append("the data's files differ")
    if len(commits) > 1:
        problems.insert(0, "the code differs")
    text = f"Code {', '.join(names)}."
    if other_draws:
        text = f"By the answers that they drew, {'; '.join(other_draws)}. {text}"
    if problems:
        return f"MIXED RUNS: {'; '.join(problems)}. Run them again under another --out. {text}"
    one_of_each = {_data_flags(config): config for config in configs.values()}
    if any(origin.files_fingerprint(one_of_each[key]) not in (*read[key], None) for key in read):
        text = f"The data's files have changed since these runs. {text}"
    if origin.CODE not in commits:
        remedy = "Run them again under another --out"
        text = f"STALE: the code has changed since these runs, to {origin.CODE}. {remedy}. {text}"
    return text


def rules(folders: Sequence[Path]) -> str:
    """Whose rules one row's finished runs follow. Its seeds or columns may differ in that."""
    found = []
    for folder in folders:
        config = read_config(folder)
        if config:
            found.append(rules_of(config, read_summary(folder)["classes"]))
    return " / ".join(dict.fromkeys(found))


def data_differences(configs: dict[Path, Config]) -> list[str]:
    """For each part of the data, two runs that should agree on it and do not."""
    parts = {part for config in configs.values() for part in config["data"]}
    problems = []
    for part in sorted(parts):
        first: dict[tuple, Path] = {}
        for folder, config in configs.items():
            other = first.setdefault(what_may_change(part, config), folder)
            if configs[other]["data"].get(part) != config["data"].get(part):
                problems.append(f"the {part} differ between {other.name} and {folder.name}")
                break
    return problems


def _setting_differences(configs: dict[Path, Config]) -> tuple[list[str], list[str]]:
    """The resolved settings in which a cell's seeds differ: by defaults, and by their draws."""
    by_defaults: list[str] = []
    by_draws: list[str] = []
    first: dict[Path, Config] = {}
    for folder, config in configs.items():
        cell = folder.with_name(folder.name.removesuffix(f"-seed{config['seed']}"))
        other = first.setdefault(cell, config)
        has_other_answers = (
            config["holdout"] or other["data"]["answers"] != config["data"]["answers"]
        )
        for name in changed_settings(other, config):
            if name == "seed" or (name == "variant_seed" and config["dataset"] != "dopanim"):
                continue
            choices = _CHOSEN_BY_THE_ANSWERS.get(name, ())
            is_drawn = has_other_answers and other[name] in choices and config[name] in choices
            problem = f"{name.replace('_', '-')} differs between the seeds of {cell.name}"
            if not is_drawn:
                by_defaults.append(problem)
            elif _trains_by(name, config):
                by_draws.append(problem)
    return sorted(set(by_defaults)), sorted(set(by_draws))


def _trains_by(name: str, config: Config) -> bool:
    """A baseline's class prior reaches only its audit, and a single network needs no `models`."""
    method = methods()[config["method"]]
    return name in method.flags or method.teaches or method.has_folds


def what_may_change(part: str, config: Config) -> tuple:
    """The settings under which this part of the data is meant to differ."""
    seed = config["seed"] if config["limit"] else None
    if part != "answers":
        return _data_flags(config), seed
    if config["noise"] or config["dataset"] == "flickr_ldl":  # the seed draws the answers
        seed = config["seed"]
    return _data_flags(config), seed, config["annotators"]


def _data_flags(config: Config) -> str:
    """Blocks, or rows of --vary, with other values of these are meant to have other data."""
    return repr([config.get(name) or None for name in _ABOUT_THE_DATA.split()])
