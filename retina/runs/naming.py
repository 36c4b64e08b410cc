"""Which folder is a run's: a free one, or one under results/ that is named after its settings."""

import contextlib
import re
from pathlib import Path
from typing import Any

from retina.paper.data import InputError
from retina.runs.config import read_config

FILES = [
    "config.json",
    "synthetic.npy",
    "blind.npz",
    "metrics.jsonl",
    "summary.json",
    "checkpoint.pt",
    "curves.png",
    "confusions.png",
    "review.png",
    "picture_key.csv",
    "sample.csv",
    "labels.csv",
    "answers.csv",
    "annotators.csv",
]
RESULTS = Path("results")


def check_free(folder: Path, resume: bool) -> None:
    """Refuse to write over a run, or over a user's own file that has the name of one of ours."""
    if read_config(folder):
        if not resume:
            remedy = "add --resume to continue it, or choose another --out"
            raise InputError(f"{folder} already holds a run; {remedy}")
        return
    for name in FILES:
        if (folder / name).exists():
            problem = f"{folder} holds a {name} that the run would replace or take for its own"
            raise InputError(f"{problem}; choose another --out")


def folder_name(config: dict[str, Any]) -> str:
    method = config["base"] if config["method"] == "retina" else config["method"]
    dataset = Path(config["dataset"]).resolve().stem
    words = [dataset, config["noise"], method, f"seed{config['seed']}"]
    return "-".join(word for word in words if word)


def namesakes(config: dict[str, Any]) -> list[Path]:
    """The runs under results/ that are named after these settings, the latest first."""
    numbered = re.compile(re.escape(folder_name(config)) + r"(-\d+)?")
    folders = [path for path in RESULTS.glob("*") if numbered.fullmatch(path.name)]
    folders.sort(key=lambda path: (len(path.name), path.name), reverse=True)
    return [folder for folder in folders if read_config(folder)]


def new_folder(config: dict[str, Any]) -> Path:
    """A new folder, named after the settings and numbered if need be."""
    name = folder_name(config)
    folder = RESULTS / name
    number = 1
    while True:
        with contextlib.suppress(FileExistsError):  # runs may start side by side, so just try
            folder.mkdir(parents=True)
            return folder
        number += 1
        folder = RESULTS / f"{name}-{number}"
