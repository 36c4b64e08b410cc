"""Settings from a command line, or from Python's values. Each line of `Settings` is a flag."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

from retina.console import refuse
from retina.datasets import named
from retina.methods.table import method_of, methods
from retina.paper import train as paper
from retina.paper.data import InputError
from retina.presets import from_given
from retina.settings import FIELDS, Settings, type_of
from retina.version import VERSION


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        refuse(message)


def add_version(parser: Any) -> None:
    text = "print the version of RETINA and exit"
    parser.add_argument("--version", action="version", version=f"retina {VERSION}", help=text)


def within(kind: type, low: float, high: float = 1e9) -> Callable[[str], Any]:
    """An argparse type: an int or a float from `low` to `high`."""

    def number(text: str) -> Any:
        if not low <= kind(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is out of range; give {low:g} to {high:g}")
        return kind(text)

    number.__name__ = kind.__name__  # argparse names the type in its message
    return number


# The setting with which each part of --help begins, and the part's title.
_PARTS = {
    "dataset": "The paper's flags for the data (names: {datasets})",
    "base": "The paper's flags for the method and training (most defaults depend on the data)",
    "inputs": "Our flags, for your own data, the run folder, other methods and adaptations",
}


def make_parser() -> Parser:
    parser = Parser(
        description="Train a classifier from several annotators' noisy labels. "
        "With no flags, it runs a demonstration on digits. "
        "For your own data, give --dataset ITEMS --labels ANSWERS. "
        "An answer is one annotator's label for one item.",
        usage=argparse.SUPPRESS,  # every flag is listed below it anyway
        formatter_class=partial(argparse.HelpFormatter, width=120, max_help_position=37),
        allow_abbrev=False,
        add_help=False,  # it would take a section of its own
    )
    for name in FIELDS:
        if name in _PARTS:
            part = parser.add_argument_group(
                _PARTS[name].format(datasets=", ".join(named.loaders()))
            )
        _add_flag(part, name)
    add_version(part)
    part.add_argument("-h", "--help", action="help", help=argparse.SUPPRESS)
    return parser


def _add_flag(part: Any, name: str) -> None:
    setting = FIELDS[name]
    if name == "method":  # whose table is made of the settings, so they cannot list it
        text = f"{', '.join(methods())} (default: {setting.metadata['text']})"
        part.add_argument("--method", metavar="X", default=argparse.SUPPRESS, help=text)
    elif type_of(name) == list[str] and "several" not in setting.metadata:
        paper.add_flag(part, setting, type=lambda words: words.split(","))
    else:
        paper.add_flag(part, setting)


def typed(argv: Sequence[str] | None = None) -> dict[str, Any]:
    """The settings that are on a command line, and no others. A mistake ends the command."""
    values = vars(make_parser().parse_args(argv))
    try:
        _check(values)
    except InputError as error:
        refuse(str(error))
    return values


def parse(argv: Sequence[str] | None = None) -> Settings:
    return from_given(typed(argv))


def from_values(values: Mapping[str, Any]) -> Settings:
    """Settings from Python's values, checked as the flags are. None keeps a default."""
    read = {name: _read(name, value) for name, value in values.items() if value is not None}
    _check(read)
    return from_given(read)


def _read(name: str, value: Any) -> Any:
    if type_of(name) is bool:
        if value not in (True, False):
            raise InputError(f"{name} must be True or False, not {value!r}")
        return bool(value)
    try:
        return type_of(name)(str(value))  # by its text, or int() would cut 2.5 down to 2
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None


def _check(values: dict[str, Any]) -> None:
    for name, value in values.items():
        paper.check(FIELDS[name], value)
    settings = from_given(values)
    method_of(settings)  # which refuses an unknown one
    if settings.noise and settings.labels:
        problem = "--noise makes synthetic answers and --labels reads real ones"
        raise InputError(f"{problem}; give one of them")
    if settings.columns and not (settings.labels and is_a_layout(settings.columns)):
        forms = "ITEM,ANNOTATOR,LABEL or ITEM,,LABEL,LABEL..."
        raise InputError(f"--columns goes with --labels, as {forms}")
    if (settings.where or settings.classes or settings.skip_several) and not settings.labels:
        problem = "--where, --classes and --skip-several say how to read --labels"
        raise InputError(f"{problem}; give that too")


def is_a_layout(columns: Sequence[str]) -> bool:
    is_long = len(columns) == 3
    is_wide = len(columns) >= 3 and not columns[1]
    return is_long or is_wide


def words(name: str, text: str) -> list[str]:
    """The words of a command that give a setting this value. A switch takes true or false."""
    if type_of(name) is not bool:
        return [paper.flag_of(name), text]
    if text.lower() not in ("true", "false"):
        raise InputError(f"{paper.flag_of(name)} is a switch; give true or false, not {text}")
    return [paper.flag_of(name if text.lower() == "true" else f"no_{name}")]
