"""The command that trains: one run, from its flags to its folder."""

import contextlib
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from retina import console, flags, hardware
from retina.answers.verified import has_our_sample
from retina.audit import spot_check
from retina.audit.result import audit
from retina.console import say
from retina.datasets import prepare
from retina.datasets.subsets import set_aside
from retina.encoders.cache import Cache
from retina.paper.data import InputError
from retina.runs import board, finish, header, overview, resume
from retina.runs.folder import Run
from retina.settings import check_choices
from retina.training.fit import fit


@contextlib.contextmanager
def prepared(typed: dict[str, Any]) -> Iterator[Run]:
    """Read the data, settle every setting, say both, and hold the folder's lock."""
    started = time.monotonic()
    device = hardware.choose_device(typed.get("device"), console.warn)

    # What the flags ask for, with the rest from any run in --out.
    asked = resume.asked_for(typed | {"device": str(device)}, say)
    check_choices(asked)
    if asked.tensorboard:
        board.check_installed()
    header.note_unused(asked, set(typed))
    header.warn_if_slow(asked, device)

    # The items and their answers.
    with_data, everything = prepare.read(asked, say)
    overview.describe(everything, with_data)

    # The settings that depend on them, or those of the run that goes on.
    plan = resume.planned(with_data, everything, say)
    _, to_train_on = set_aside(plan.settings, plan.dataset, say)
    header.header(plan.settings, plan.measured, to_train_on, plan.rules)
    header.note_edits(plan.code)
    with contextlib.closing(Run(plan, say, started)) as run:
        yield run


def train(typed: dict[str, Any]) -> dict[str, Any]:
    """Carry out one run, with the settings that `flags.typed` gives. Returns its summary."""
    with prepared(typed) as run:
        if "spot_check" not in typed and run.is_whole():
            return finish.print_again(run)
        settings = run.plan.settings
        measured = run.plan.measured
        dataset = run.plan.dataset
        checked = prepare.read_spot_check(settings, dataset, say)
        is_ours = False
        if checked is not None:
            checked = spot_check.usable(dataset, checked, say)
            is_ours = has_our_sample(settings.spot_check or (), dataset.train)

        trained = fit(settings, measured, dataset, run, verbose=True, cache=Cache(on_disk=True))
        result = audit(settings, measured, dataset, trained, run.kept_blind)
        return finish.complete(run, trained, result, checked, is_ours)


def main(argv: Sequence[str] | None = None) -> None:
    try:
        with console.command("stopped; repeat the command with --resume to continue", InputError):
            train(flags.typed(argv))
    except FloatingPointError as error:
        remedy = "Try a lower --lr or --lambda-u in a new run"
        sys.exit(f"error: {error}; any earlier epoch is in the checkpoint. {remedy}")
    except torch.OutOfMemoryError:
        sys.exit(
            "error: the GPU ran out of memory; lower --batch-size or --image-size in a new run"
        )
