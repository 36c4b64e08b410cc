"""--tensorboard: each epoch's figures, as events in the run's folder."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from retina.paper.data import InputError
from retina.training.log import epoch_figures

_OURS = ".retina"  # ends the name of an event file


def check_installed() -> None:
    if not importlib.util.find_spec("tensorboard"):
        remedy = 'run pip install -e ".[tensorboard]" in the clone'
        raise InputError(f"--tensorboard needs an extra; {remedy}")


class Board:
    """It starts anew from the `history`, so it has each epoch once, however a run was stopped."""

    def __init__(self, folder: Path, history: Sequence[dict[str, Any]]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        for earlier in folder.glob(f"events.out.tfevents.*{_OURS}"):
            earlier.unlink()
        # `purge_step` tells a TensorBoard that is running to forget those files.
        self._writer = SummaryWriter(str(folder), purge_step=0, filename_suffix=_OURS)
        for record in history:
            self.add(record)

    def add(self, record: dict[str, Any]) -> None:
        for name, value in epoch_figures(record).items():
            self._writer.add_scalar(name, value, record["epoch"])
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
