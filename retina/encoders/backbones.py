"""Which frozen model a run uses, exactly, and loading that one again.

What is downloaded already is used without asking the hub, which a cluster's node may not reach.
"""

import contextlib
import hashlib
import importlib.util
import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch

from retina import hardware, upgrade
from retina.console import shows_bars
from retina.encoders.hub_models import ImageEncoder, TextEncoder, first_text_encoder
from retina.paper import models
from retina.paper.data import InputError
from retina.settings import HUB_PREFIX

# What a run records of a frozen backbone: its `precision`, and for hf: its `name` and `revision`,
# and for texts its `prompt`.
Encoder = dict[str, str]
_Result = TypeVar("_Result")

# A library fetches the weights that it lacks, but may take a missing file of these kinds as absent.
_SETTINGS = ("*.json", "*.txt", "*.model", "*.jinja")
_WITHOUT_OWN_WEIGHTS = ("Transformer", "CLIPModel", "Pooling", "Normalize", "Dropout", "BoW")
# In order of preference. E5's makers advise the query's prompt for a classifier's features.
_PROMPT_NAMES = ("classification", "Classification", "query", "document", "passage")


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
    commit = _snapshot(name, revision or None).name
    return {"name": name, "revision": commit, "precision": precision}


def declared_prompt(encoder: Encoder) -> str:
    """What a text model's makers put before each text: their default, or the fittest by name."""
    file = file_of(encoder, "config_sentence_transformers.json")
    config = json.loads(file.read_bytes()) if file else {}
    prompts = config.get("prompts") or {}
    if default := config.get("default_prompt_name"):
        return prompts.get(default) or ""
    return next(filter(None, map(prompts.get, _PROMPT_NAMES)), "")


def modules_of(encoder: Encoder) -> list[dict[str, Any]]:
    """A text model's parts, as sentence-transformers lists them. The first reads the text."""
    file = file_of(encoder, "modules.json")
    return json.loads(file.read_bytes()) if file else [{"path": "", "type": "Transformer"}]


def file_of(encoder: Encoder, *parts: str) -> Path | None:
    """One of a model's files, downloaded if need be. None if the model has no such file."""
    folder = Path(encoder["name"])
    if not folder.is_absolute():
        folder = _snapshot(encoder["name"], encoder["revision"], Path(*parts).as_posix())
    return Path(folder, *parts) if Path(folder, *parts).is_file() else None


def _snapshot(name: str, revision: str | None, *files: str) -> Path:
    """A repository's folder in the cache, completed with all its settings and these `files`.

    The hub is asked about a branch that is named, and otherwise only for what the cache lacks.
    """

    def fetch() -> str:
        import huggingface_hub as hub
        from huggingface_hub import errors, utils  # which the package alone does not expose

        wanted: dict[str, Any] = {"revision": revision, "allow_patterns": [*_SETTINGS, *files]}
        if revision is None:
            with contextlib.suppress(OSError, errors.CachedRepoTreeNotFoundError):
                hub.get_cached_repo_tree(name)
                return hub.snapshot_download(name, local_files_only=True, **wanted)
        with utils.disable_progress_bars():
            return hub.snapshot_download(name, **wanted)

    return Path(explained(fetch, name))


def _check_whole(encoder: Encoder) -> None:
    """Without the hub's list of its files, nobody can tell whether a cached model lacks one."""
    from huggingface_hub import errors, get_cached_repo_tree

    try:
        get_cached_repo_tree(encoder["name"], revision=encoder["revision"])
    except errors.CachedRepoTreeNotFoundError:
        problem = f"the download of {encoder['name']} may be incomplete"
        remedy = f"run this, or hf download {encoder['name']}, once where the hub can be reached"
        raise InputError(f"{problem}; {remedy}") from None


def _revisions(folder: Path) -> list[str]:
    """A hash of a folder's own files, and one of its modules' files too. A run has either."""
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
    return repr([how["rules"], how["backbone"], how["encoder"], str(device)])


def load(how: Mapping[str, Any], device: torch.device, verbose: bool = False) -> Any:
    """The very model that a run's preprocessing has pinned."""
    if how["backbone"] == "dinov2":
        return quietly(partial(models.dinov2, device), models.DINOV2, verbose)
    encoder = how["encoder"]
    name = encoder["name"]
    rules = upgrade.input_rules(how)
    if Path(name).is_absolute() and encoder["revision"] not in _revisions(Path(name)):
        raise InputError(f"the run's model in {name} is gone or has changed; put it back")
    if not Path(name).is_absolute():
        _snapshot(name, encoder["revision"])
        if rules.has_a_list_of_files:
            _check_whole(encoder)
    kind: Any = partial(ImageEncoder, rules=rules)
    if how["columns"] and not rules.follows_the_makers:
        kind = first_text_encoder
    elif how["columns"]:
        _check_modules(encoder)
        subfolder = modules_of(encoder)[0]["path"]
        kind = partial(TextEncoder, subfolder=subfolder, prompt=encoder.get("prompt"))

    def make() -> Any:
        source = {"revision": encoder["revision"], "trust_remote_code": False}
        with contextlib.suppress(Exception):  # of any kind, where a file is not here yet
            return kind(name, source | {"local_files_only": True})
        return kind(name, source)

    return quietly(make, name, verbose).to(device)


def _check_modules(encoder: Encoder) -> None:
    """sentence-transformers would unpickle a module's weights, if they are in no other form."""
    for module in modules_of(encoder):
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
