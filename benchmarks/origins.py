"""Where the runs in a table come from: whose rules, which code, and whether the same data."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import presets
import runs

Config = dict[str, Any]


def describe(folders: Sequence[Path]) -> str:
    """The code that made these finished runs, and a warning if they are not comparable."""
    configs = {folder: runs.read_config(folder) for folder in folders}
    configs = {folder: config for folder, config in configs.items() if config}
    if not configs:
        return ""
    commits: dict[str, str | None] = {}  # by the code's fingerprint
    for config in configs.values():
        for code in config["code"]:
            commits.setdefault(code["fingerprint"], code["commit"])
    names = [f"{mark} (commit {commit or 'unknown'})" for mark, commit in commits.items()]

    problems = data_differences(configs)
    # Runs with more and fewer annotators have other answers, but from the same files.
    read = {config.get("files") for config in configs.values()} - {None}
    if len(read) > 1:
        problems.append("the data's files differ")
    if len(commits) > 1:
        problems.insert(0, "the code differs")
    text = f"Code {', '.join(names)}."
    if problems:
        text = f"MIXED RUNS: {'; '.join(problems)}. Run them again under another --out. {text}"
    elif read and runs.files_fingerprint(next(iter(configs.values()))) not in (*read, None):
        text = f"The data's files have changed since these runs. {text}"
    return text


def rules(folders: Sequence[Path]) -> str:
    """Whose rules one row's finished runs follow. Its seeds or columns may differ in that."""
    found = []
    for folder in folders:
        config = runs.read_config(folder)
        if config:
            found.append(presets.rules(config, runs.read_summary(folder)["classes"]))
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


def what_may_change(part: str, config: Config) -> tuple:
    """The settings under which this part of the data is meant to differ."""
    seed = config["seed"] if config["limit"] else None
    if part != "answers":
        return (seed,)
    if config["noise"] or config["dataset"] == "flickr_ldl":  # the seed draws the answers
        seed = config["seed"]
    return seed, config["annotators"]
