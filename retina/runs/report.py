"""What a run prints when it has finished: first its result, and then our audit."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from retina.audit import tables
from retina.audit.posterior import Audit
from retina.audit.result import Result
from retina.console import listing, print_entry, say
from retina.items import Dataset

LOWEST_RECALLS = 3  # that are printed


def print_result(summary: dict[str, Any]) -> None:
    """What was measured on a spot check, on test labels, or on held-out answers."""
    if "spot_check" in summary:
        print_spot_check(summary["spot_check"])
    if summary["test_accuracy"] is not None:
        _print_accuracy(summary)
    if "holdout" in summary:
        _print_holdout(summary["holdout"])


def _print_accuracy(summary: dict[str, Any]) -> None:
    accuracy = f"{summary['test_accuracy']:.2f}% accuracy on the test items"
    lines = [f"After the last epoch, the classifier has {accuracy}."]
    if "recall" in summary:
        worst_first = sorted(summary["recall"].items(), key=lambda entry: entry[1])
        lowest = listing([f"{name} ({value:.0f}%)" for name, value in worst_first[:LOWEST_RECALLS]])
        balanced = f"Its balanced accuracy is {summary['balanced_accuracy']:.2f}%"
        lines.append(f"{balanced}, and the classes of lowest recall are {lowest}.")
    print_entry("result", *lines)


def _print_holdout(holdout: dict[str, Any]) -> None:
    matched = f"the classifier matches {holdout['model_agreement']:.1f}% of the answers"
    lines = [f"On {holdout['items']:,} held-out items, {matched}."]
    if holdout["annotator_agreement"] is not None:
        lines.append(f"Another annotator matches {holdout['annotator_agreement']:.1f}% of them.")
    print_entry("holdout", *lines)


def print_spot_check(figures: dict[str, Any]) -> None:
    labels = f"the corrected labels were {_share_right(figures['labels_right'])}"
    lines = [f"On {figures['checked']:,} checked items, {labels}."]
    if vote := figures["vote_right"]:
        lines.append(f"The majority vote was {_share_right(vote)}.")
    if vote and vote["checked"] < figures["checked"]:
        labels = f"the corrected labels were {vote['labels']:.0f}% right"
        lines.append(f"That is on the {vote['checked']:,} items with answers, where {labels}.")
    lines.append("These figures hold only if you skipped no hard item.")
    print_entry("spot check", *lines)

    advice = [_what_to_keep(keep) for keep in figures["keep"]]
    print_entry("confidence", "The confidence is now recalibrated.", *advice)


def _share_right(estimate: dict[str, float]) -> str:
    interval = f"95% interval: {estimate['low']:.0f} to {estimate['high']:.0f}%"
    return f"{estimate['percent']:.0f}% right ({interval})"


def _what_to_keep(keep: dict[str, Any]) -> str:
    aim = f"For a mean accuracy of {keep['accuracy']}%"
    if not keep["unchecked"]:
        return f"{aim}, keep only the labels that you have checked."
    least = f"confidence {keep['confidence']:g} or more"
    return f"{aim}, keep the {keep['unchecked']:,} unchecked labels of {least}."


def print_audit(dataset: Dataset, result: Audit) -> None:
    changed = f"{tables.changed_labels(dataset, result):,} of {len(dataset.answered()):,}"
    wrong = f"{tables.wrong_answers(dataset, result):,} of {len(dataset.answers):,}"
    lines = [
        f"Our corrected labels differ from the majority vote on {changed} items.",
        f"{wrong} answers look wrong, as they differ from the corrected label.",
    ]
    if not dataset.is_anonymous:
        worst = int(tables.by_evidence_against(dataset, result)[0])
        agreement = f"about {result.accuracy[worst]:.0%} agreement with the corrected labels"
        lines.append(f"The most suspect annotator is {dataset.annotators[worst]}, at {agreement}.")
    print_entry("audit", *lines)


def print_verdict(result: Result) -> None:
    found = result.verdict
    predictions = "Out-of-fold predictions, from networks that never saw the item,"
    lines = [f"{predictions} match {found['blind_agreement']:.1f}% of the answers."]
    others = f"Always predicting the commonest class matches {found['commonest_class']:.1f}%"
    if found["annotator_agreement"] is not None:
        others += f", and another annotator matches {found['annotator_agreement']:.1f}%"
    lines.append(f"{others}.")
    if not result.is_own_blind:
        lines.append("The predictions are from the audit's own networks, not from this classifier.")
    print_entry("verdict", *lines)
    print_warnings(found["warnings"])


def print_warnings(warnings: Sequence[str]) -> None:
    for warning in warnings:
        say(f"warning: {warning}")


def print_next_steps(summary: dict[str, Any], folder: Path) -> None:
    """How to measure what this run could not."""
    lines = []
    if summary["test_accuracy"] is None and "holdout" not in summary:
        lines.append("To test the classifier, give a new run --test-labels or --holdout.")
    sample = folder / "sample.csv"
    if "spot_check" not in summary and sample.exists():
        lines += [
            "The labels' confidence assumes that the annotators are right on average. To check it,",
            "label sample.csv yourself, from the top and skipping no item. Then run train.py with",
            shlex.join(["--out", str(folder), "--resume", "--spot-check", str(sample)]),
        ]
    if lines:
        print_entry("next", *lines)


def print_end(summary: dict[str, Any], folder: Path) -> None:
    written = "our audit's labels.csv, answers.csv and annotators.csv"
    print_entry("finished", f"The run took {summary['seconds']:.0f} s. {folder} has {written}.")
