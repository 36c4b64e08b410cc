"""What a run says when it has finished."""

import shlex
from pathlib import Path
from typing import Any

from retina.audit import tables
from retina.audit.posterior import Audit
from retina.audit.result import Result
from retina.console import escaped
from retina.items import Dataset

LOWEST_RECALLS = 3  # that are printed


def print_accuracy(summary: dict[str, Any]) -> None:
    holdout = summary.get("holdout")
    if summary["test_accuracy"] is not None:
        print(f"test        {summary['test_accuracy']:.2f}% accuracy at the last epoch")
    elif holdout is None:
        print("test        no test labels; --test-labels or --holdout gives a measure")
    if "recall" in summary:
        worst_first = sorted(summary["recall"].items(), key=lambda entry: entry[1])
        lowest = ", ".join(f"{name} {value:.0f}%" for name, value in worst_first[:LOWEST_RECALLS])
        print(
            f"by class    {summary['balanced_accuracy']:.2f}% on average; lowest recall: {lowest}"
        )
    if holdout is None:
        return
    model = f"the model agrees with {holdout['model_agreement']:.1f}% of the answers"
    people = "no item has two"
    if holdout["annotator_agreement"] is not None:
        people = f"annotators agree with each other on {holdout['annotator_agreement']:.1f}%"
    print(f"holdout     on {holdout['items']:,} items {model}; {people}")


def print_audit(dataset: Dataset, result: Audit) -> None:
    changed = f"{tables.changed_labels(dataset, result):,} of {len(dataset.answered()):,}"
    print(f"labels      {changed} differ from the vote, which labels.csv has beside them")
    wrong = f"{tables.wrong_answers(dataset, result):,} of {len(dataset.answers):,}"
    print(f"audit       {wrong} answers look wrong: they differ from the corrected label")
    if dataset.is_anonymous:
        return
    worst = int(tables.by_evidence_against(dataset, result)[0])
    name = escaped(dataset.annotators[worst])
    agreement = f"about {result.accuracy[worst]:.0%} agreement with the corrected labels"
    print(f"            most suspect annotator: {name}, with {agreement}")


def print_confidence(summary: dict[str, Any], folder: Path) -> None:
    sample = folder / "sample.csv"
    if "spot_check" in summary:
        print_spot_check(summary["spot_check"])
    elif sample.exists():
        flags = shlex.join(["--out", str(folder), "--resume", "--spot-check", str(sample)])
        print("confidence  assumes a crowd that is right on average. To measure it, fill in")
        print("            sample.csv from the top, skipping no item, and give the flags")
        print(f"            {flags}")


def print_spot_check(figures: dict[str, Any]) -> None:
    def in_words(estimate: dict[str, float]) -> str:
        interval = f"95% interval {estimate['low']:.0f} to {estimate['high']:.0f}"
        return f"{estimate['percent']:.0f}% right ({interval})"

    labels = in_words(figures["labels_right"])
    print(f"spot check  on {figures['checked']:,} items, the corrected labels were {labels}")
    if vote := figures["vote_right"]:
        print(f"            and the plain vote {in_words(vote)}")
    if vote and vote["checked"] < figures["checked"]:
        some = f"on the {vote['checked']:,} that have answers"
        print(f"            {some}, where the corrected labels were {vote['labels']:.0f}% right")
    print("            This holds only if no hard item was skipped. Confidence is now recalibrated")
    for keep in figures["keep"]:
        least = f"confidence {keep['confidence']:g} or more"
        cut = f"the {keep['unchecked']:,} unchecked labels of {least}"
        if not keep["unchecked"]:
            cut = "only the labels that you have checked"
        print(f"keep        for {keep['accuracy']}% expected accuracy, {cut}")


def print_end(summary: dict[str, Any], folder: Path) -> None:
    written = "labels.csv, answers.csv and annotators.csv"
    print(f"finished    in {summary['seconds']:.0f} s; {written} are in {folder}")


def print_verdict(result: Result) -> None:
    found = result.verdict
    others = f"always guessing the commonest class {found['commonest_class']:.1f}%"
    if found["annotator_agreement"] is not None:
        others = f"another annotator matches {found['annotator_agreement']:.1f}%, and {others}"
    match = f"{found['blind_agreement']:.1f}% of the answers"
    print(f"blind test  predictions for items left out of training match {match}")
    print(f"            ({others})")
    if not result.is_own_blind:
        whose = "these are from the audit's own small networks, and not from this classifier"
        print(f"            {whose}, which --holdout tests")
    for warning in found["warnings"]:
        print(f"warning: {warning}")
