"""Getting CIFAR's archive, from a server of the test's own on loopback."""

import hashlib
import io
import pickle
import socket
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from torchvision.datasets import CIFAR100

from retina import train
from retina.datasets import named
from retina.paper import data
from retina.paper import train as paper
from retina.settings import Settings
from tests.conftest import refusal

PATIENCE = 20  # seconds, after which a waiting thread gives up
LABELS = [0, 1, 1, 0]
PART = pickle.dumps({"data": np.zeros((4, 3 * 32 * 32), np.uint8), "fine_labels": LABELS})
FILES = {"train": PART, "test": PART, "meta": pickle.dumps({"fine_label_names": ["ash", "elm"]})}
PUT_IN = Path("datasets", CIFAR100.filename)


def md5(content):
    return hashlib.md5(content).hexdigest()


def packed():
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, content in FILES.items():
            entry = tarfile.TarInfo(f"{CIFAR100.base_folder}/{name}")
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return archive.getvalue()


@pytest.fixture
def host(monkeypatch):
    """It sends half of its `content`, calls `halfway`, and sends the rest."""
    host = SimpleNamespace(content=packed(), halfway=lambda: None, requests=0)
    host.is_closing = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            host.requests += 1
            self.send_response(200)
            self.end_headers()
            if "Method" in self.headers:  # torchvision only looks for a redirect
                return
            half = len(host.content) // 2
            self.wfile.write(host.content[:half])
            host.halfway()
            if not host.is_closing.is_set():
                self.wfile.write(host.content[half:])

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(CIFAR100, "url", f"http://127.0.0.1:{server.server_port}/archive")
    monkeypatch.setattr(CIFAR100, "tgz_md5", md5(host.content))
    monkeypatch.setattr(CIFAR100, "train_list", [["train", md5(PART)]])
    monkeypatch.setattr(CIFAR100, "test_list", [["test", md5(PART)]])
    monkeypatch.setitem(CIFAR100.meta, "md5", md5(FILES["meta"]))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield host
    host.is_closing.set()
    server.shutdown()
    server.server_close()
    socket.setdefaulttimeout(None)  # threads, unlike jobs, share it


def job():
    return named.load(Settings(dataset="cifar100")).train.y.tolist()


def last_line(main, capsys):
    """Of a command that ends with status 2. torchvision's progress bar comes before it."""
    with pytest.raises(SystemExit, match=r"^2$"):
        main(["--dataset=cifar100", "--backbone=cnn"])
    return capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("main", [train.main, paper.main], ids=["clone", "six files"])
def test_a_stalled_download_ends_and_the_file_may_come_from_anywhere(
    host, main, monkeypatch, capsys
):
    monkeypatch.setattr(data, "STALL_SECONDS", 0.2)
    host.halfway = lambda: host.is_closing.wait(PATIENCE)
    line = last_line(main, capsys)
    assert line.startswith("error: cannot load datasets (TimeoutError")
    assert "cifar-100-python.tar.gz" in line and "into --data-dir from anywhere" in line
    assert socket.getdefaulttimeout() is None

    PUT_IN.write_bytes(host.content)
    requests = host.requests
    assert job() == LABELS and host.requests == requests


def test_a_wrong_download_is_refused_and_a_file_that_was_put_in_is_kept(host, capsys):
    host.content = b"<html>Moved</html>"
    PUT_IN.parent.mkdir()
    PUT_IN.write_bytes(b"another file")
    line = last_line(train.main, capsys)
    assert "corrupted" in line and "the file that is there fails that check" in line
    assert list(PUT_IN.parent.iterdir()) == [PUT_IN] and PUT_IN.read_bytes() == b"another file"


@pytest.mark.parametrize("late_one_fails", [False, True])
def test_a_late_job_touches_nothing_that_an_early_one_reads(host, late_one_fails):
    is_halfway = threading.Semaphore(0)
    gates = [threading.Event(), threading.Event()]
    unused = iter(gates)

    def halfway():
        gate = next(unused)
        is_halfway.release()
        gate.wait(PATIENCE)

    def stamps():
        return {path: path.stat().st_mtime_ns for path in Path("datasets").glob("cifar*/*")}

    host.halfway = halfway
    with ThreadPoolExecutor(2) as pool:
        early = pool.submit(job)
        assert is_halfway.acquire(timeout=PATIENCE)
        late = pool.submit(job)
        assert is_halfway.acquire(timeout=PATIENCE)
        gates[0].set()
        assert early.result(PATIENCE) == LABELS
        before = stamps()
        if late_one_fails:
            host.is_closing.set()
        gates[1].set()
        assert late.result(PATIENCE) == LABELS
    assert len(before) == 3 and stamps() == before
    assert [path.name for path in Path("datasets").iterdir()] == [CIFAR100.base_folder]


def test_class_folders_ask_for_no_download(host, capsys):
    Path("datasets/cifar100/train").mkdir(parents=True)
    assert "no class folders" in refusal(capsys, "--dataset cifar100 --backbone cnn")
    assert host.requests == 0
