"""Progress and the time that remains: a bar on a terminal, and a line per epoch in a log file."""

import sys
import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from tqdm import tqdm

from retina.console import shows_bars
from retina.paper.train import Learner

REFRESH = 0.2  # seconds
_SHARES_IN_A_LINE = {"test_accuracy": "test", "kept": "kept", "precision": "precision"}


class Mark(NamedTuple):
    seconds: float
    position: float  # in epochs


class Progress:
    """Follows the learners' steps through `epochs`, of which those before `warmup` are cheaper."""

    def __init__(
        self, learners: Sequence[Learner], epochs: range, warmup: int, verbose: bool
    ) -> None:
        self.epoch = epochs.start
        self.epochs = epochs.stop
        self.warmup = warmup
        self.accuracy: float | None = None
        self.shares = [0.0] * len(learners)  # how much of this epoch each one has done
        self.pace_from: Mark | None = None  # the start of the stretch that predicts the rest
        self.epoch_start: Mark | None = None

        self.prints_lines = verbose and not (sys.stdout.isatty() and sys.stderr.isatty())
        self.refreshed = time.monotonic()
        layout = "{percentage:3.0f}%|{bar:10}| {elapsed}, {desc}"
        self.bar = tqdm(
            desc=self.text(),
            total=self.epochs,
            initial=self.epoch,
            bar_format=layout,
            disable=not shows_bars(verbose),
        )
        for number, learner in enumerate(learners):
            learner.on_step = partial(self.step, number)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self.draw()
        self.bar.close()

    def now(self) -> Mark:
        return Mark(time.monotonic(), self.epoch + sum(self.shares) / len(self.shares))

    def step(self, number: int, share: float) -> None:
        self.shares[number] = share
        if self.pace_from is None:  # only now, since a first step may compile or tune kernels
            self.pace_from = self.now()
        if time.monotonic() - self.refreshed >= REFRESH:
            self.draw()

    def end_epoch(self, figures: dict[str, float]) -> None:
        """`figures` are from `log.epoch_figures`."""
        self.epoch += 1
        self.accuracy = figures.get("test_accuracy")
        self.shares = [0.0] * len(self.shares)
        if self.epoch == self.warmup:  # the pace of warm-up says little about teaching
            self.pace_from = None
            self.epoch_start = None
        else:  # go by the last whole epoch and the present one
            self.pace_from = self.epoch_start or self.pace_from
            self.epoch_start = self.now()
        if self.prints_lines:
            self.bar.write(self.line(figures), sys.stdout)  # above the bar, if `tee` shows both
            sys.stdout.flush()

    def seconds_left(self) -> float | None:
        now = self.now()
        if self.pace_from is None or now.position <= self.pace_from.position:
            return None
        pace = (now.seconds - self.pace_from.seconds) / (now.position - self.pace_from.position)
        return pace * (self.epochs - now.position)

    def text(self) -> str:
        parts = [f"epoch {min(self.epoch + 1, self.epochs)}/{self.epochs}"]
        if self.accuracy is not None:
            parts.append(f"test {self.accuracy:.1f}%")
        return ", ".join([*parts, *self.time_left()])

    def line(self, figures: dict[str, float]) -> str:
        parts = [f"epoch {self.epoch} of {self.epochs}", tqdm.format_interval(figures["seconds"])]
        parts.append(f"loss {figures['loss']:.3f}")
        for name, word in _SHARES_IN_A_LINE.items():
            if name in figures:
                parts.append(f"{word} {figures[name]:.1f}%")
        return "  ".join([*parts, *self.time_left()])

    def time_left(self) -> list[str]:
        """In words, if it is known."""
        seconds = self.seconds_left()
        if seconds is None or self.epoch == self.epochs:
            return []
        left = tqdm.format_interval(seconds)
        if self.epoch < self.warmup < self.epochs:  # teaching will be slower
            return [f"warm-up, at least {left} left"]
        return [f"about {left} left"]

    def draw(self) -> None:
        self.refreshed = time.monotonic()
        self.bar.n = self.now().position
        self.bar.set_description_str(self.text())
