"""The audit on any classifier's probabilities, with no training. Ours, not the paper's."""

import warnings
from typing import Any

from retina import flags, presets
from retina.answers import probabilities
from retina.audit import sampling
from retina.audit import spot_check as spot_checks
from retina.audit.frames import Tables, as_frames, draw_of, is_our_sample, with_checks
from retina.audit.posterior import audit_any, soften
from retina.console import keep_quiet
from retina.datasets.subsets import check_trainable
from retina.isolation import CPU, as_a_command
from retina.items import numbered


def audit_labels(
    answers: Any,
    probs: Any = None,
    trusted: Any = None,
    spot_check: Any = None,
    *,
    counts: bool | None = None,
    class_prior: str | None = None,
) -> Tables:
    """A run's audit, with no training. `probs` (N, C) must be out-of-sample, from any classifier.

    Without them the answers are weighed alone. `answers`, `trusted` and `spot_check` are as in
    `RetinaClassifier.fit`, and the keywords are the flags of those names. A spot check's figures
    are in `labels.attrs["spot_check"]`, or the items that it still lacks in `attrs["to_check"]`.
    """
    values = {"dataset": "arrays", "method": "crossfit", "class_prior": class_prior}
    settings = flags.from_values(values)
    with as_a_command(CPU):
        crowd, blind = probabilities.read(answers, probs, counts)
        if probs is None:
            probabilities.forbid_lists(answers, crowd, trusted=trusted, spot_check=spot_check)
        else:
            blind = soften(blind, crowd.answers)
        items = numbered(blind)
        dataset, checked = with_checks(crowd, items, trusted, spot_check, keep_quiet)
        check_trainable(dataset)
        _, measured = presets.resolved(settings, dataset)
        found = audit_any(blind, dataset.answers, measured.even_classes, dataset.trusted)
        if checked is None:
            return as_frames(crowd, dataset, found)
        is_ours = is_our_sample(spot_check)
        try:
            rows, doubts = sampling.random_rows(dataset, draw_of(crowd), checked, is_ours, found)
        except sampling.Incomplete as gaps:
            warnings.warn(f'{gaps}; labels.attrs["to_check"] lists them', stacklevel=2)
            tables = as_frames(crowd, dataset, found)
            tables.labels.attrs["to_check"] = crowd.items[gaps.rows].tolist()
            return tables
        outcome = spot_checks.apply(dataset, checked, rows, found, blind, blind)
    for warning in doubts + outcome.warnings:
        warnings.warn(warning, stacklevel=2)
    tables = as_frames(crowd, spot_checks.as_verified(dataset, checked), outcome.audit)
    tables.labels.attrs["spot_check"] = outcome.figures
    return tables
