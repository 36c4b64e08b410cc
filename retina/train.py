"""The command that trains: one run, from its flags to its folder."""

import contextlib
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch

from retina import console, flags, hardware
from retina.audit import spot_check
from retina.audit.result import audit, spot_checked, with_warning
from retina.audit.sampling import Incomplete
from retina.console import say
from retina.datasets import prepare
from retina.datasets.subsets import set_aside
from retina.encoders.cache import Cache
from retina.items import Dataset
from retina.paper import data
from retina.paper.data import InputError
from retina.runs import board, finish, header, overview, resume
from retina.runs.folder import Run
from retina.runs.origin import fingerprints
from retina.runs.rules import rules_of
from retina.settings import Measured, Settings, check_choices
from retina.training.fit import fit


class Job(NamedTuple):
    """A run that is ready to train."""

    settings: Settings
    measured: Measured
    dataset: Dataset  # with any held-out items
    run: Run
    rules: str


@contextlib.contextmanager
def prepared(typed: dict[str, Any]) -> Iterator[Job]:
    """Read the data, settle every setting, say both, and hold the folder's lock."""
    started = time.monotonic()
    device = hardware.choose_device(typed.get("device"), console.warn)
    settings = resume.with_folder(typed, say)
    check_choices(settings)
    if settings.tensorboard:
        board.check_installed()
    header.note_unused(settings, set(typed))
    header.warn_if_slow(settings, device)

    # The items and their answers, and then the settings that depend on them.
    settings, everything = prepare.read(settings, say)
    settings = resume.with_twin(settings, everything, say)
    everything = resume.with_its_answers(settings, everything)
    noises = data.read_noise(settings.noise, settings.annotators) if settings.noise else []
    overview.describe(everything, rates=[rate for _, rate in noises])
    _, dataset = set_aside(settings, everything, say)
    marks = fingerprints(everything)
    settings, measured = resume.resolved(settings, dataset, marks)
    settings = replace(settings, device=str(device))

    code = resume.code_that_trains(settings.out)
    config = vars(settings) | measured._asdict() | {"data": marks, "code": code}
    rules = rules_of(config, len(dataset.classes))
    header.header(settings, measured, dataset, rules)
    header.note_edits(code)
    with contextlib.closing(Run(config, say, started)) as run:
        yield Job(settings, measured, everything, run, rules)


def train(typed: dict[str, Any]) -> dict[str, Any]:
    """Carry out one run, with the settings that `flags.typed` gives. Returns its summary."""
    with prepared(typed) as (settings, measured, dataset, run, rules):
        if "spot_check" not in typed and run.is_whole():
            return finish.print_again(run, dataset)
        checked = prepare.read_spot_check(settings, dataset, say)
        if checked is not None:
            checked = spot_check.usable(dataset, checked, say)

        trained = fit(settings, measured, dataset, run, verbose=True, cache=Cache(on_disk=True))
        result = audit(settings, measured, dataset, trained, run.kept_blind)
        write = partial(finish.write, run, dataset, trained, rules=rules, checked=checked)
        try:
            result = spot_checked(result, dataset, checked, dataset.train.ids)
        except Incomplete as gaps:  # no mistake, if items have been added since
            problem = f"{gaps}; this run's sample.csv has them"
            if run.is_whole():
                raise InputError(problem) from gaps
            result = with_warning(result, problem)
        except InputError:  # only now can it be judged, and the run should not be lost with it
            if not run.is_whole():
                write(result, checked=None)
            raise
        return write(result)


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
