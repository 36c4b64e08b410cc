"""A run's settings: the paper's flags and ours. And, apart, what was measured of its data.

presets.py gives a value to each setting that is PRESET.
"""

import types
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple, get_args

from retina.paper import models
from retina.paper import train as paper
from retina.paper.train import PRESET

HUB_PREFIX = "hf:"
# The version of the rules that turn items into inputs. A run keeps the one that it began with.
INPUT_RULES = 3


class _Backbones(list[str]):
    """Choices, whose last one stands for any model."""

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or str(name).startswith(HUB_PREFIX)


def _backbones() -> list[str]:
    return _Backbones([*models.BACKBONES, "dinov2", f"{HUB_PREFIX}NAME"])


def _flag(default: Any, text: str, **limits: Any) -> Any:
    """As in train.py. A list takes `several` words, or else one with commas."""
    return field(default=default, metadata={"text": text} | limits)


@dataclass(frozen=True)
class Settings(paper.Settings):
    """A line here or in train.py makes a flag, an estimator's option and a line of config.json."""

    # The paper's, which take more here
    dataset: str = _flag("digits", "one of those names, a table, an image folder or an .npz file")
    labels: list[Path] | None = _flag(
        None, "the answers, as tables or as files of class numbers", several=True
    )
    backbone: str = _flag(PRESET, "the network", choices=_backbones)
    device: str | None = _flag(None, "cpu, cuda or cuda:N (default cuda if present)")
    resume: bool = _flag(False, "continue the run with these settings, or the one in --out")

    # Your own data
    inputs: list[str] | None = _flag(None, "the columns of the items to learn from, as COLUMN,...")
    prompt: str | None = _flag(None, "words to put before each text (default: the encoder's own)")
    columns: list[str] | None = _flag(
        None, "the columns of --labels, as ITEM,ANNOTATOR,LABEL or ITEM,,LABEL,LABEL... if wide"
    )
    where: list[str] | None = _flag(None, "read only the answers with COLUMN=VALUE", several=True)
    classes: list[str] | None = _flag(
        None, "the names of the classes, if the data set has none", several=True
    )
    counts: bool | None = _flag(None, "--labels holds counts of votes, and names no annotators")
    skip_several: bool = _flag(False, "leave out the answers that choose several classes")
    trusted: list[Path] | None = _flag(
        None, "item,label tables of verified labels, which overrule the answers", several=True
    )
    spot_check: list[Path] | None = _flag(
        None, "a filled-in sample.csv, which measures the corrected labels", several=True
    )
    test_labels: Path | None = _flag(None, "an item,label table of verified items, to test on")
    holdout: float = _flag(
        0.0, "the share of items to hold out, and test against their answers", low=0, high=1
    )
    out: Path | None = _flag(None, "the run folder (default: a new one under results/)")
    tensorboard: bool = _flag(False, "also write each epoch's figures for TensorBoard")

    # Other methods, and our adaptations
    method: str = _flag(PRESET, "crossfit on your own answers without --base, else retina")
    published: bool = _flag(
        PRESET, "run the base learner as its authors did (the default on named data sets)"
    )
    class_prior: str = _flag(
        PRESET, "where the class proportions come from", choices=lambda: ["uniform", "answers"]
    )
    guessers: str = _flag(
        PRESET, "what to do with spammers, who answer at random", choices=lambda: ["drop", "keep"]
    )
    ties: str = _flag(PRESET, "which class wins a tied vote", choices=lambda: ["random", "rarer"])
    noise_rate: float | None = _flag(None, "the share of wrong answers, if known", low=0, high=0.99)
    final_epochs: int = _flag(
        PRESET, "crossfit: how many of the epochs train a last network on all items", low=0
    )
    annotator_lr: float | None = _flag(
        PRESET, "the learning rate of a baseline's annotator model", low=1e-12
    )


FIELDS = {setting.name: setting for setting in fields(Settings)}


def type_of(name: str) -> Any:
    """A setting's type, without any `| None`."""
    annotation = FIELDS[name].type
    return get_args(annotation)[0] if isinstance(annotation, types.UnionType) else annotation


def check_choices(settings: Settings) -> None:
    """Refuse a name that is not in its table. A preset or a run folder may give one."""
    for name, setting in FIELDS.items():
        if "choices" in setting.metadata and getattr(settings, name) is not None:
            paper.check(setting, getattr(settings, name))


class Measured(NamedTuple):
    """What a run finds out before it trains. No flag gives these, and a resumed run keeps them."""

    left_out: list[int]  # the annotators whom no network learns from
    noise_estimate: list[float] | None  # for each annotator, or one for a whole crowd
    even_classes: bool  # for crossfit and the audit
    deals: int | None  # of crossfit's folds
    encoder: dict[str, str] | None  # a frozen backbone's name, revision and precision
    input_rules: int = INPUT_RULES
