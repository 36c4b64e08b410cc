"""Models from a hub: a small one on this machine, with a cache of its own."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import pandas as pd
import pytest

import retina
from retina.encoders import backbones
from retina.isolation import CPU
from retina.paper.data import InputError
from retina.settings import INPUT_RULES

NAME = "makers/cased"


@pytest.fixture
def hub(tiny_models, monkeypatch):
    """Serves a model that knows "soup" and, as its tokenizer_config.json says, not "SOUP"."""
    from huggingface_hub import constants
    from transformers import BertTokenizer

    folder = Path(shutil.copytree(tiny_models / "bert", "served")).resolve()
    BertTokenizer.from_pretrained(tiny_models, do_lower_case=False).save_pretrained(folder)
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    state = SimpleNamespace(commit="a" * 40, requests=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            path = unquote(urlsplit(self.path).path)
            if "/resolve/" in path:
                body = files.get(path.split("/", 5)[-1])
            elif "/tree/" in path:
                tree = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in files]
                body = json.dumps(tree).encode()
            else:
                body = json.dumps({"id": NAME, "sha": state.commit}).encode()
            self.send_response(200 if body else 404)
            self.send_header("X-Error-Code", "" if body else "EntryNotFound")
            self.send_header("X-Repo-Commit", state.commit)
            self.send_header("ETag", hashlib.sha1(body or b"").hexdigest())
            self.send_header("Content-Length", len(body or b""))
            self.end_headers()
            self.wfile.write(body if body and self.command == "GET" else b"")

        do_HEAD = do_GET

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("cache").resolve()))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", url)
    monkeypatch.setattr("transformers.utils.hub._hf_api", None)  # which keeps its endpoint
    state.url = url
    state.disconnect = lambda: monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    yield state
    server.shutdown()
    server.server_close()


def pinned(suffix=""):
    return backbones.pin(f"hf:{NAME}{suffix}", "float32", CPU)


def minds_case(rules=INPUT_RULES):
    how = {"rules": rules, "backbone": f"hf:{NAME}", "columns": [{}], "encoder": pinned()}
    return backbones.load(how, CPU).tokenizer.tokenize("SOUP soup") == ["[UNK]", "soup"]


def lose(*patterns):
    for pattern in patterns:
        (path,) = Path("cache").glob(f"models*/{pattern}")
        path.unlink()
    pytest.importorskip(
        "huggingface_hub._tree_cache"
    )._IN_MEMORY_TREE_CACHE.clear()  # as in a new process


CONFIG = "snapshots/*/tokenizer_config.json"
LIST = "trees/*.json"


@pytest.mark.parametrize("lost", [[CONFIG], [CONFIG, LIST]], ids=["listed", "unlisted"])
def test_a_partial_download_is_completed_or_refused(hub, lost):
    assert minds_case()
    lose(*lost)
    assert minds_case()
    lose(*lost)
    hub.disconnect()
    with pytest.raises(InputError, match="incomplete"):
        minds_case()


def test_an_earlier_runs_download_needs_no_network(hub):
    assert minds_case(rules=2)
    lose(LIST)
    hub.disconnect()
    assert minds_case(rules=2)


def test_only_a_named_branch_asks_the_hub_again(hub):
    assert minds_case()
    first, hub.commit, hub.requests = hub.commit, "b" * 40, 0
    assert pinned()["revision"] == pinned(f"@{first}")["revision"] == first
    assert minds_case() and not hub.requests
    assert pinned("@main")["revision"] == hub.commit


@pytest.mark.slow
def test_a_run_on_texts_works_in_a_fresh_process(hub):
    """In this one, other tests have imported the parts of the libraries that it might forget."""
    texts = [f"the {'soup ' * (row % 2)}{'goal ' * row}" for row in range(30)]
    pd.DataFrame({"text": texts}).to_csv("items.csv", index_label="id")
    pd.DataFrame({"item": range(30), "label": ["a", "b"] * 15}).to_csv("export.csv", index=False)
    flags = f"--dataset items.csv --labels export.csv --backbone hf:{NAME} --epochs 3 --out run"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(Path("home").resolve())}
    script = Path(retina.__file__).parents[1] / "train.py"
    subprocess.run([sys.executable, script, *flags.split()], env=environment, check=True)
    assert hub.requests and len(pd.read_csv("run/labels.csv")) == 30
