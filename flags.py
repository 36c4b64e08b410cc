"""The command line of train.py, made from `Settings`: a flag for each of its lines."""

import argparse
import dataclasses
import math
import types
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, get_args

import baselines
from console import Say
from console import refuse as refuse  # released under this module's name
from data import NOISES, InputError
from prepare import LOADERS
from presets import BASES, MEASURED, changed, check_choices, method_of
from presets import Settings as Settings

# ---- Parsing


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        refuse(message)


def within(kind: type, low: float, high: float = 1e9) -> Callable[[str], Any]:
    """An argparse type: an int or a float from `low` to `high`."""

    def number(text: str) -> Any:
        if not low <= kind(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is out of range; give {low:g} to {high:g}")
        return kind(text)

    number.__name__ = kind.__name__  # argparse names the type in its message
    return number


class Group:
    """A titled part of --help, with a line for each flag."""

    def __init__(self, parser: Parser, title: str) -> None:
        self.group = parser.add_argument_group(title)

    def value(self, name: str, kind: Any, text: str, default: Any = None, **more: Any) -> None:
        if default is not None:
            text += f" (default {default})"
        self.group.add_argument(name, type=kind, default=default, help=text, metavar="X", **more)

    def choice(self, name: str, choices: Sequence[str], text: str, default: Any = None) -> None:
        self.value(name, str, f"{text}: {', '.join(choices)}", default, choices=choices)

    def switch(
        self, name: str, text: str, action: Any = "store_true", default: Any = False
    ) -> None:
        self.group.add_argument(name, action=action, default=default, help=text)


_FLAGS = {field.name: field for field in dataclasses.fields(Settings) if field.name not in MEASURED}
# The setting with which each part of --help begins, and the part's title.
_PARTS = {
    "dataset": "data (names: {datasets})",
    "method": "method",
    "lambda_u": "base learners (unset: from the preset and the noise estimate)",
    "backbone": "training (unset: from the preset)",
}


def _type_of(name: str) -> Any:
    """A setting's type, without its `| None`."""
    annotation = _FLAGS[name].type
    return get_args(annotation)[0] if isinstance(annotation, types.UnionType) else annotation


def _reader(name: str) -> Callable[[str], Any]:
    """What turns a flag's text into the setting's value, and checks its range."""
    limits = {end: value for end, value in _FLAGS[name].metadata.items() if end in ("low", "high")}
    if not limits:
        return _type_of(name)
    return within(_type_of(name), **{"low": -math.inf} | limits)


def _add_flag(add: Group, name: str) -> None:
    facts = _FLAGS[name].metadata
    default = _FLAGS[name].default
    flag = spelled({name})
    kind = _type_of(name)
    text = facts.get("text", "").replace("%", "%%")  # which argparse would take for a format
    text = text.replace("{noises}", ", ".join(NOISES))

    if "choices" in facts:
        choices = facts["choices"]()
        add.choice(flag, choices if isinstance(choices, list) else list(choices), text, default)
    elif kind is bool:
        is_negatable = default is not False or "negatable" in facts
        action = argparse.BooleanOptionalAction if is_negatable else "store_true"
        add.switch(flag, text, action, default)
    elif kind == list[Path] or "several" in facts:
        add.value(flag, get_args(kind)[0], text, nargs="+", action="extend")
    elif kind == list[str]:
        add.value(flag, lambda words: words.split(","), text)
    else:
        add.value(flag, _reader(name), text, str(default) if isinstance(default, Path) else default)


def _add_part(first: str, add: Group) -> None:
    """The flags from the setting `first` up to the start of the next part."""
    part = None
    for name in _FLAGS:
        part = name if name in _PARTS else part
        if part == first:
            _add_flag(add, name)


def make_parser() -> Parser:
    parser = Parser(
        description="Train a classifier from several annotators' noisy labels. "
        "Alone, a demonstration on digits.",
        usage=argparse.SUPPRESS,  # every flag is listed below it anyway
        formatter_class=partial(argparse.HelpFormatter, width=120, max_help_position=28),
        allow_abbrev=False,
        add_help=False,  # it would take a section of its own
    )
    for first, title in _PARTS.items():
        group = Group(parser, title.format(datasets=", ".join(LOADERS)))
        _add_part(first, group)
    group.group.add_argument("-h", "--help", action="help", help=argparse.SUPPRESS)
    return parser


class Parsed(Settings):
    """The settings. `typed` names those that were on the command line, and is not in vars()."""

    __slots__ = ("typed",)
    typed: set[str]

    def __init__(self, **kwargs: Any) -> None:
        vars(self).update(vars(Settings()) | kwargs)


def parse(argv: Sequence[str] | None = None) -> Settings:
    parser = make_parser()
    args = parser.parse_args(argv, Parsed())
    blank = argparse.Namespace(**dict.fromkeys(vars(args)))  # argparse gives these no default
    typed = vars(parser.parse_args(argv, blank))
    args.typed = {name for name, value in typed.items() if value is not None}

    if args.noise and args.labels:
        refuse("--noise makes synthetic answers and --labels reads real ones; give one of them")
    if args.columns and not (args.labels and is_a_layout(args.columns)):
        refuse("--columns goes with --labels, as ITEM,ANNOTATOR,LABEL or ITEM,,LABEL,LABEL...")
    if (args.where or args.classes or args.skip_several) and not args.labels:
        refuse("--where, --classes and --skip-several say how to read --labels; give that too")
    return args


def is_a_layout(columns: Sequence[str]) -> bool:
    is_long = len(columns) == 3
    is_wide = len(columns) >= 3 and not columns[1]
    return is_long or is_wide


def from_values(values: Mapping[str, Any]) -> Settings:
    """Settings from Python's values, checked as the flags are. None keeps a default."""
    read = {name: _checked(name, value) for name, value in values.items() if value is not None}
    settings = Settings(**read)
    check_choices(settings)
    return settings


def _checked(name: str, value: Any) -> Any:
    if _type_of(name) is bool:
        if value not in (True, False):
            raise InputError(f"{name} must be True or False, not {value!r}")
        return bool(value)
    try:
        return _reader(name)(str(value))  # by its text, or int() would cut 2.5 down to 2
    except (ValueError, argparse.ArgumentTypeError) as error:
        raise InputError(f"{name}: {error}") from None


def words(name: str, text: str) -> list[str]:
    """The words of a command that give a setting this value. A switch takes true or false."""
    if name not in _FLAGS or _type_of(name) is not bool:
        return [spelled({name}), text]
    if text.lower() not in ("true", "false"):
        raise InputError(f"{spelled({name})} is a switch; give true or false, not {text}")
    is_on = text.lower() == "true"
    if is_on == _FLAGS[name].default:
        return []
    return [spelled({name if is_on else f"no_{name}"})]


# ---- Which settings the user gave, and where the others come from

NOT_INHERITED = ("device", "out", "resume")
# With another value of one of these, a resumed run is another experiment than the command reads as.
NOTED_IF_INHERITED = ("published", "selection", "variant", "holdout", "limit")


def unset() -> dict[str, Any]:
    """Each setting as it is when its flag is not given."""
    return vars(make_parser().parse_args([]))


def given(args: argparse.Namespace) -> set[str]:
    """The settings that were typed, or that a program has changed since."""
    moved = {name for name, value in unset().items() if vars(args).get(name, value) != value}
    return moved | args.typed if isinstance(args, Parsed) else moved


def inherited(
    settings: Settings, config: dict[str, Any], given: set[str], say: Say = print
) -> Settings:
    """With every setting that is not `given` from a run's `config`, as defaults may have moved."""
    kept = given | set(NOT_INHERITED)
    if "labels" in given:  # real answers and synthetic ones exclude each other
        kept |= {"noise"}
    if "noise" in given:
        kept |= {"labels", "columns"}

    values = {}
    unexpected = []
    for name in sorted({*_FLAGS, *MEASURED} & config.keys() - kept):
        value = config[name]
        if name in NOTED_IF_INHERITED and value != getattr(settings, name):
            unexpected.append(f"{name.replace('_', '-')} {value}")
        if value is not None and name in _FLAGS:
            value = _as_saved(name, value)
        values[name] = value
    if unexpected:
        say(f"note: this run keeps its own settings: {', '.join(unexpected)}")
    return changed(settings, **values)


def _as_saved(name: str, value: Any) -> Any:
    """JSON has turned paths into text."""
    if _type_of(name) == list[Path]:
        return [Path(path) for path in value]
    return Path(value) if _type_of(name) is Path else value


def check_annotator_lr(args: argparse.Namespace) -> None:
    if args.annotator_lr and "annotator_lr" not in method_of(args).flags:
        raise InputError(f"--method {args.method} has no annotator model; drop --annotator-lr")


def note_unused(args: argparse.Namespace, names: set[str] | None = None) -> None:
    """Say which given flags this run ignores, or lets stand in place of a published value.

    Neither is an error, so that one command can serve many methods.
    """
    settings = changed(args)
    if names is None:
        names = given(settings)
    of_any_method = {name for method in baselines.methods().values() for name in method.flags}
    of_any_base = {name for base in BASES.values() for name in base.flags}

    method = method_of(settings)
    used = {"class_prior", *method.flags}  # the audit uses the prior, whatever the method
    if method.teaches:
        used |= set(BASES[settings.base].flags)

    ignored = names & (of_any_method | of_any_base) - used
    if ignored:
        print("note: this method ignores", spelled(ignored))
    overriding = names & used & (of_any_base | {"lambda_u", "class_prior", "guessers"})
    if settings.published and overriding:
        print("note: --published leaves your own value of", spelled(overriding))


def spelled(names: set[str]) -> str:
    return ", ".join("--" + name.replace("_", "-") for name in sorted(names))


# ---- Kept for programs written against a release

PLAIN_BASELINES = ["ensemble", "majority", "majority-mix", "fds", "crowdlab"]
METHODS = list(baselines.methods())
SHARE = within(float, 0, 1)
RATE = within(float, 1e-12)
SEED = within(int, 0, 2**32)
PATHS = ("data_dir", "test_labels")
PATH_LISTS = ("labels", "trusted")

add_data_flags = partial(_add_part, "dataset")
add_method_flags = partial(_add_part, "method")
add_base_flags = partial(_add_part, "lambda_u")


def add_training_flags(add: Group) -> None:
    _add_part("backbone", add)
    add.group.add_argument("-h", "--help", action="help", help="show this")


def complete(args: argparse.Namespace) -> argparse.Namespace:
    return changed(args, left_out=getattr(args, "left_out", None) or [])


def add_missing(args: argparse.Namespace) -> None:
    vars(args).update(vars(complete(args)))


def inherit(args: argparse.Namespace, config: dict[str, Any], given: set[str]) -> None:
    vars(args).update(vars(inherited(changed(args), config, given)))
