"""Completing a run folder: its tables, its pictures and, last, its summary."""

import contextlib
from typing import Any

from torch import Tensor

from retina import upgrade
from retina.audit import sampling, spot_check, tables, verdict
from retina.audit.result import Result, spot_checked, with_warning
from retina.console import listing, stopping_afterwards
from retina.crowd.agreement import agreement, percent
from retina.datasets import named
from retina.files import replace_file, write_csv
from retina.items import Dataset
from retina.paper.data import InputError
from retina.runs import figures, picture_names, report
from retina.runs.config import read_config
from retina.runs.folder import Run
from retina.runs.overview import true_noise
from retina.training.fit import Trained


def complete(
    run: Run, trained: Trained, result: Result, checked: Tensor | None, is_ours: bool
) -> dict[str, Any]:
    """Apply any `checked` labels, complete the folder and print the result. Returns the summary.

    `is_ours` says whether they come from a sample.csv.
    """
    try:
        result = spot_checked(result, run.plan.dataset, _sample_draw(run), checked, is_ours)
    except sampling.Incomplete as gaps:  # no mistake, if items have been added since
        problem = f"{gaps}; this run's sample.csv has them"
        if run.is_whole():
            raise InputError(problem) from gaps
        result = with_warning(result, problem)
    except InputError as error:  # only the audit shows that a sample was not random
        if run.is_whole():
            raise
        result = with_warning(result, f"the spot check was not used: {error}")
        checked = None
    return _write(run, trained, result, checked)


def _write(run: Run, trained: Trained, result: Result, checked: Tensor | None) -> dict[str, Any]:
    dataset = run.plan.dataset
    shown = spot_check.as_verified(dataset, result.checked)
    earlier = run.summary()  # if a spot check has come to a finished run
    written = earlier.get("tables", {})
    present = run.fingerprints_of_tables()
    unedited = [name for name in present if present[name] == written.get(name)]
    run.start_finishing(result.calibration, has_spot_check=result.spot_check is not None)
    tables.write_tables(run.folder, shown, result.audit, unedited, print)
    _offer_sample(run, checked)
    _draw(run, shown, result)

    summary = {
        "test_accuracy": run.history[-1]["test_accuracy"],
        "rules": run.plan.rules,
        "items": len(dataset.train),
        "answers": len(dataset.answers),
        "annotators": None if dataset.is_anonymous else len(dataset.annotators),
        "classes": len(dataset.classes),
        "changed_labels": tables.changed_labels(dataset, result.audit),
        "noise_rates": true_noise(dataset),
        "seconds": earlier.get("seconds", run.seconds()),
        "tables": run.fingerprints_of_tables(),
    }
    if dataset.trusted is not None:
        summary["trusted"] = int((dataset.trusted >= 0).sum())
    if trained.is_held_out.any():
        summary["holdout"] = holdout_agreement(trained.probs, dataset.answers, trained.is_held_out)
    if trained.test_probs is not None:
        recalls = verdict.recalls(trained.test_probs.argmax(1), dataset.test.y, dataset.classes)
        summary["balanced_accuracy"] = round(sum(recalls.values()) / len(recalls), 2)
        summary["recall"] = recalls
    summary["verdict"] = result.verdict
    if result.spot_check:
        summary["spot_check"] = result.spot_check

    report.print_result(summary)
    if _is_a_benchmark(run):
        report.print_warnings(result.verdict["warnings"])
    else:
        report.print_audit(dataset, result.audit)
        report.print_verdict(result)
        report.print_next_steps(summary, run.folder)

    run.finish(summary)
    report.print_end(summary, run.folder)
    return summary


def _is_a_benchmark(run: Run) -> bool:
    """Such a run is made for its test accuracy, so our audit only goes to its files."""
    settings = run.plan.settings
    return named.is_named(settings.dataset) or bool(settings.noise)


@stopping_afterwards()
def _draw(run: Run, dataset: Dataset, result: Result) -> None:
    title = f"Rules: {run.plan.rules}"
    is_asked_for = result.spot_check or not _is_a_benchmark(run)
    panels = figures.audit_panels(dataset, result) if is_asked_for else []
    figures.curves(run.folder / "curves.png", run.history, run.histogram, title, panels)
    if not dataset.is_anonymous:
        figures.confusions(run.folder / "confusions.png", dataset, result.audit)
    if dataset.train.is_image:
        figures.review(run.folder / "review.png", dataset, result.audit)
    if key := picture_names.key(dataset):
        write_csv(run.folder / "picture_key.csv", ["kind", "number", "name"], key)
        examples = listing([f"{kind} {number} is {name}" for kind, number, name in key])
        print(f"note: the pictures show some names as numbers; see picture_key.csv: {examples}")


def _sample_draw(run: Run) -> sampling.Draw:
    """The order of this run's sample.csv."""
    draw = sampling.by_keys(run.plan.dataset.train.ids)
    return draw._replace(order=upgrade.sample_order(read_config(run.folder), draw.order))


def _offer_sample(run: Run, checked: Tensor | None) -> None:
    """On real answers, write sample.csv, with the labels that are `checked` already.

    One that is there may be half filled, and stays.
    """
    path = run.folder / "sample.csv"
    if not run.plan.settings.noise and not path.exists():
        sample = sampling.sample_table(run.plan.dataset, _sample_draw(run), checked)
        replace_file(path, tables.as_csv(sample))


def print_again(run: Run) -> dict[str, Any]:
    """Print a finished run's result again. Replace nothing: its tables may have been edited."""
    with contextlib.suppress(OSError):  # the folder may be an archive
        _offer_sample(run, checked=None)
    summary = run.summary()
    report.print_result(summary)
    report.print_warnings(summary["verdict"]["warnings"])
    if not _is_a_benchmark(run):
        report.print_next_steps(summary, run.folder)
    report.print_end(summary, run.folder)
    return summary


def holdout_agreement(probs: Tensor, answers: Tensor, held: Tensor) -> dict[str, Any]:
    """How often the answers about held-out items agree with the model, and with each other."""
    answers = answers[held[answers[:, 0]]]
    item, _, label = answers.unbind(1)
    mutual = agreement(answers)
    return {
        "items": int(held.sum()),
        "model_agreement": percent(probs.argmax(1)[item] == label),
        "annotator_agreement": None if mutual is None else round(100 * mutual, 2),
    }
