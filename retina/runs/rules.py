"""Whose rules a run follows: "as published", or what is not the authors'."""

from collections.abc import Sequence

from retina.methods import teaching
from retina.methods.table import method_of
from retina.paper.train import BASES, filled
from retina.runs.config import Config, settings_in
from retina.settings import Settings

TIES_IN_WORDS = {
    "random": "ties broken at random",
    "rarer": "ties to the rarer class",
    "lowest": "ties to the lowest class",
}


def rules(
    settings: Settings, left_out: Sequence[int], classes: int, is_edited: bool, has_trusted: bool
) -> str:
    """For resolved settings. No setting shows what an edit does, so it is only mentioned."""
    method = method_of(settings)
    parts = [_retinas_rules(settings, left_out, classes) if method.teaches else method.rules]
    if is_edited:
        parts = ["edited code", parts[0].replace("as published", "the authors' values")]
    if method.teaches and settings.models:
        parts.append("networks shared by our rule")
    if "ties" in method.flags:
        parts.append(TIES_IN_WORDS[settings.ties])
    if has_trusted:
        parts.append("with trusted labels")
    return "; ".join(parts)


def rules_of(config: Config, classes: int) -> str:
    """The same, for a run's config."""
    is_edited = any(code["edited"] for code in config["code"])
    settings = Settings(**settings_in(config))
    return rules(settings, config["left_out"], classes, is_edited, bool(settings.trusted))


def _retinas_rules(settings: Settings, left_out: Sequence[int], classes: int) -> str:
    if settings.base not in teaching.PAPER_BASES:
        return "not one of the paper's base learners"
    noise = settings.noise_rate
    if noise is None:
        noise = teaching.ASSUMED_NOISE
    else:  # as `teaching.label_accuracy` has it
        settings = filled(settings, rho=1 - noise)
    published = teaching.authors_values(BASES[settings.base], settings, classes, noise)
    published = published | {"class_prior": "uniform", "selection": "random"}

    changes = []
    for name, value in published.items():
        if getattr(settings, name) != value:
            changes.append(f"{name.replace('_', '-')} {_value_in_words(getattr(settings, name))}")
    if left_out:
        changes.append("spammers dropped")
    return f"changed: {', '.join(changes)}" if changes else "as published"


def _value_in_words(value: str | float | None) -> str:
    if value is None:  # ProMix's rho
        return "estimated"
    return value if isinstance(value, str) else f"{value:g}"
