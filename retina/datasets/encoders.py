"""Which frozen model a run uses, exactly, and loading that one again.

What is downloaded already is used without asking the hub, which a cluster's node may not reach.
"""

import contextlib
import hashlib
import importlib.util
import json
from collections.abc import Callable, Mapping
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar

import torch

from retina import hardware
from retina.console import shows_bars
from retina.datasets.hub_models import FirstTextEncoder, ImageEncoder, TextEncoder
from retina.paper import models
from retina.paper.data import InputError
from retina.settings import HUB_PREFIX

# What a run records of a frozen backbone: its `precision`, and for hf: its `name` and `revision`.
Encoder = dict[str, str]
_Result = TypeVar("_Result")

# Offline, a library takes any of these that it lacks as absent, and falls back in silence.
_OPTIONAL_FILES = ("modules.json", "sentence_bert_config.json", "tokenizer.json")
_WITHOUT_OWN_WEIGHTS = ("Transformer", "CLIPModel", "Pooling", "Normalize", "Dropout")


def is_frozen(backbone: str) -> bool:
    """Whether it runs once, before training. What is trained is then the mlp on its features."""
    return backbone == "dinov2" or backbone.startswith(HUB_PREFIX)


def pin(backbone: str, precision: str, device: torch.device) -> Encoder:
    """A frozen backbone as it is now. hf:NAME is a folder, or a repository with any @REVISION."""
    if precision == "auto":
        precision = "bfloat16" if hardware.has_bfloat16(device) else "float32"
    if backbone == "dinov2":
        return {"precision": precision}
    name = backbone.removeprefix(HUB_PREFIX)
    folder = Path(name).expanduser().resolve()
    if name and folder.is_dir():
        return {"name": str(folder), "revision": _revisions(folder)[-1], "precision": precision}

    name, _, revision = name.partition("@")
    config = file_of({"name": name, "revision": revision}, "config.json")
    if config is None:
        raise InputError(f"cannot load the model {name} (it has no config.json); choose another")
    return {"name": name, "revision": config.parent.name, "precision": precision}


def file_of(encoder: Encoder, name: str) -> Path | None:
    """One of a model's files, downloaded if need be. None if the model has no such file."""
    repository = encoder["name"]
    if Path(repository).is_absolute():
        return Path(repository, name) if Path(repository, name).is_file() else None

    def fetch() -> Path | None:
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        revision = encoder["revision"] or None
        known = try_to_load_from_cache(repository, name, revision=revision)
        if known is not None:  # its path, or a mark that the hub has no such file
            return Path(known) if isinstance(known, str) else None
        try:
            return Path(hf_hub_download(repository, name, revision=revision))
        except errors.EntryNotFoundError as error:  # also where the hub cannot be reached
            response = getattr(error.__cause__ or error, "response", None)
            if response is None or response.status_code != HTTPStatus.NOT_FOUND:
                raise
            return None

    return explained(fetch, repository)


def _revisions(folder: Path) -> list[str]:
    """A hash of a folder's own files, as the first rules have it; and one with its modules' too."""
    digest = hashlib.sha256()
    revisions = []
    for pattern in ("[!.]*", "[0-9]*_*/*"):
        for path in sorted(folder.glob(pattern)):
            if path.suffix in (".safetensors", ".json", ".txt", ".model"):
                with path.open("rb") as file:
                    for block in iter(partial(file.read, 2**20), b""):
                        digest.update(block)
        revisions.append(digest.hexdigest())
    return revisions


def identity(how: Mapping[str, Any], device: torch.device) -> str:
    """The same for any two calls of `load` that give the same model."""
    return repr([how["rules"], how["backbone"], how["encoder"].get("revision"), str(device)])


def load(how: Mapping[str, Any], device: torch.device, verbose: bool = False) -> Any:
    """The very model that a run's preprocessing has pinned."""
    if how["backbone"] == "dinov2":
        return quietly(partial(models.dinov2, device), models.DINOV2, verbose)
    encoder = how["encoder"]
    name = encoder["name"]
    if Path(name).is_absolute() and encoder["revision"] not in _revisions(Path(name)):
        raise InputError(f"the run's model in {name} is gone or has changed; put it back")
    kind: Any = partial(ImageEncoder, rules=how["rules"])
    if how["columns"]:
        kind = TextEncoder if how["rules"] > 1 else FirstTextEncoder
    if kind is TextEncoder:
        _check_modules(encoder)

    def make() -> Any:
        source = {"revision": encoder["revision"], "trust_remote_code": False}
        with contextlib.suppress(Exception):  # of any kind, where a file is not here yet
            return kind(name, source | {"local_files_only": True})
        return kind(name, source)

    return quietly(make, name, verbose).to(device)


def _check_modules(encoder: Encoder) -> None:
    """sentence-transformers would unpickle a module's weights, if they are in no other form."""
    listed, *_ = [file_of(encoder, name) for name in _OPTIONAL_FILES]
    for module in json.loads(listed.read_bytes()) if listed else []:
        weights = f"{module['path']}/model.safetensors".lstrip("/")
        if not module["type"].endswith(_WITHOUT_OWN_WEIGHTS) and not file_of(encoder, weights):
            raise InputError(f"cannot load the model {encoder['name']}: it has no {weights}")


def quietly(make: Callable[[], _Result], name: str, verbose: bool) -> _Result:
    """`make()`, without transformers' reports, and with any failure in one line."""
    with contextlib.ExitStack() as stack:
        if importlib.util.find_spec("transformers"):
            from transformers.utils import logging

            stack.callback(logging.set_verbosity, logging.get_verbosity())
            logging.set_verbosity_error()
            if not shows_bars(verbose) and logging.is_progress_bar_enabled():
                logging.disable_progress_bar()
                stack.callback(logging.enable_progress_bar)
        return explained(make, name)


def explained(work: Callable[[], _Result], name: str) -> _Result:
    try:
        return work()
    except Exception as error:  # the hub, safetensors and each model have kinds of their own
        cause = str(error).strip().partition("\n")[0]
        remedy = "check its name and the network; it needs safetensors, and no code of its own"
        if isinstance(error, ImportError):
            remedy = 'run pip install -e ".[dino]" in the clone, and install any package named here'
        raise InputError(f"cannot load the model {name} ({cause}); {remedy}") from None
