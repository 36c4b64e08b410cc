"""What a frozen backbone need not do twice: load, and encode an input. All of it is optional."""

import contextlib
import hashlib
import os
from collections.abc import MutableMapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from retina import files

_CHECKSUM_BYTES = 32


@dataclass
class Cache:
    on_disk: bool = False  # in a file for each input: its features, and then their checksum
    vectors: MutableMapping[str, Tensor] = field(default_factory=dict)  # by key
    models: dict[str, Any] = field(default_factory=dict)  # the one that was last loaded

    def get(self, key: str) -> Tensor | None:
        """None if it is not there, or its file is damaged."""
        if key in self.vectors or not self.on_disk:
            return self.vectors.get(key)
        with contextlib.suppress(OSError):
            content = _path(key).read_bytes()
            values = content[:-_CHECKSUM_BYTES]
            if content[-_CHECKSUM_BYTES:] == _checksum(key, values):
                return torch.from_numpy(np.frombuffer(values, "<f4").astype(np.float32))
        return None

    def put(self, key: str, vector: Tensor) -> None:
        if self.on_disk:
            values = vector.numpy().astype("<f4").tobytes()
            with contextlib.suppress(OSError):  # it may be full, or read-only
                _path(key).parent.mkdir(parents=True, exist_ok=True)
                files.replace_file(_path(key), values + _checksum(key, values), is_lasting=False)


def _path(key: str) -> Path:
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(cache_home, "retina", f"{key}.features")


def _checksum(key: str, values: bytes) -> bytes:
    return hashlib.sha256(key.encode() + values).digest()
