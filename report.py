"""What a run says: its settings before training, and its audit, pictures and summary after."""

import contextlib
import math
import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

import audit
import audit_tables
import baselines
import figures
import hardware
import presets
import runs
import selection
import verdict
from answers import spot_check
from data import Dataset
from files import replace_file, write_csv, write_json
from models import Network
from overview import listing, true_noise
from presets import Settings
from runs import Run
from verdict import percent

NOTABLE_RATIO = 1.2  # of the largest class's share of the answers to the smallest's
LOWEST_RECALLS = 3  # that are printed
_FEWEST_TO_BLAME = 10  # answers

# ---- Before training


def warn_if_slow(config: dict[str, Any], device: torch.device) -> None:
    is_cifar = config["dataset"] in ("cifar100", "cifar10", "cifar100n", "cifar10n")
    is_preset = config["backbone"] in (None, "preact18-signed", "preact18") and not config["limit"]
    if device.type == "cpu" and is_cifar and is_preset:
        cost = "this preset needs a GPU; a CPU would take weeks or months"
        source = shlex.join(["--dataset", config["dataset"], "--data-dir", str(config["data_dir"])])
        print(f"note: {cost}. This finishes here in minutes:")
        print(f"  python train.py {source} --backbone cnn --limit 5000 --epochs 10", flush=True)


def header(resolved: Settings, dataset: Dataset, device: torch.device) -> None:
    settings(vars(resolved), len(dataset.annotators), device)
    assumptions(vars(resolved), dataset, resolved.even_classes)


def _method(config: Mapping[str, Any]) -> baselines.Method:
    return baselines.methods()[config["method"]]


def settings(config: dict[str, Any], annotators: int, device: torch.device) -> None:
    print(f"est. noise  {noise_in_words(config)}")
    method = method_in_words(config, annotators)
    network = f"{config['backbone']} on {device}"
    precision = hardware.choose_precision(config.get("precision", "auto"), device)
    if precision != "float32":
        network += f" in {precision}"
    print(f"training    {method}, {config['epochs']} epochs, {network}", flush=True)
    if config.get("compile"):
        print("note: compiling may hold up the first epochs for a minute or two", flush=True)
    if _method(config).teaches and config["warmup"] == config["epochs"]:
        print("note: every epoch is warm-up, so nothing is taught; raise --epochs")


def assumptions(config: dict[str, Any], dataset: Dataset, even: bool) -> None:
    """Say whose rules the run follows, whom it leaves out, and how common it takes each class."""
    print(f"rules       {rules(config, len(dataset.classes))}")
    names = [dataset.annotators[number] for number in config["left_out"] or []]
    if names:
        why = "no better than guessing by their own class shares, or worse"
        remedy = "their answers are still audited, and --guessers keep overrides this"
        print(f"note: no network learns from {listing(names)}: {why}; {remedy}")
    elif len(dataset.annotators) == 2:
        labels = selection.columns(dataset.answers, len(dataset.train))
        kappa, error = selection.kappas(labels, len(dataset.classes))
        overlaps = (labels >= 0).all(1).any()
        if overlaps and kappa[0, 1] <= selection.STANDARD_ERRORS * error[0, 1]:
            problem = "the two annotators agree no more than by chance"
            print(f"note: {problem}; without a third, one cannot tell who is wrong")

    answers = selection.without(dataset.answers, config["left_out"] or [])
    shares = selection.class_shares(answers, len(dataset.classes))
    if shares.max() < NOTABLE_RATIO * shares.min():
        return
    spread = f"the classes get from {shares.min():.1%} to {shares.max():.1%} of the answers"
    if even or (_method(config).teaches and config["class_prior"] == "uniform"):
        print(f"note: {spread}, and are taken as even; if they are not, give --class-prior answers")
    elif config["class_prior"] == "answers":
        print(f"note: {spread}; if you know that they are even, give --class-prior uniform")


def noise_in_words(config: dict[str, Any]) -> str:
    text = "none: no overlap"
    if config["noise_estimate"]:
        rates = [f"{rate:.1%}" for rate in config["noise_estimate"]]
        text = f"{listing(rates)}, from agreement"
    if config.get("left_out"):
        text += ", among those who do not guess"
    if config["noise_rate"] is not None:
        text += f"; using {config['noise_rate']:.1%}"
    elif config.get("published") and _method(config).teaches:
        text += "; not used under --published"
    return text


def method_in_words(config: dict[str, Any], annotators: int) -> str:
    networks = f"{annotators - len(config.get('left_out') or [])} networks"
    if config["models"]:
        networks = f"{config['models']} networks on dealt answers"
    if _method(config).teaches:
        return f"retina with {config['base']}, warm-up {config['warmup']}, {networks}"
    if "models" in _method(config).flags:
        return f"{config['method']}, {networks}"
    return config["method"]


# ---- Whose rules a run follows

TIES_IN_WORDS = {
    "random": "ties broken at random",
    "rarer": "ties to the rarer class",
    "lowest": "ties to the lowest class",
}


def rules(config: Mapping[str, Any], classes: int) -> str:
    """For a run's resolved settings: "as published", or what is not the authors'."""
    method = _method(config)
    parts = [_retinas_rules(config, classes) if method.teaches else method.rules]
    if method.teaches and config["models"]:
        parts.append("answers dealt by our rule")
    if "ties" in method.flags:
        parts.append(TIES_IN_WORDS[config.get("ties") or "random"])
    if config.get("trusted"):
        parts.append("with trusted labels")
    return "; ".join(parts)


def _retinas_rules(config: Mapping[str, Any], classes: int) -> str:
    if config["base"] not in presets.AUTHORS_VALUES:
        return "not one of the paper's base learners"
    noise = config["noise_rate"]
    if noise is None:
        noise = presets.ASSUMED_NOISE
    elif config["rho"] is None:  # as `presets.label_accuracy` has it
        config = {**config, "rho": 1 - noise}
    published = presets.AUTHORS_VALUES[config["base"]](presets.Problem(classes, noise))
    published |= {"class_prior": "uniform", "selection": "random"}

    changes = []
    for name, value in published.items():
        if config[name] != value:
            changes.append(f"{name.replace('_', '-')} {_value_in_words(config[name])}")
    if config.get("left_out"):
        changes.append("guessers dropped")
    return f"changed: {', '.join(changes)}" if changes else "as published"


def _value_in_words(value: str | float | None) -> str:
    if value is None:  # ProMix's rho
        return "estimated"
    return value if isinstance(value, str) else f"{value:g}"


# ---- After training


class Result(NamedTuple):
    """What `train.fit` finds. The probabilities are the classifier's: the mean of its networks."""

    nets: list[Network]
    preprocessing: dict[str, Any]  # how the networks take their inputs
    probs: Tensor  # (N, C), for the held-out items too
    test_probs: Tensor | None
    is_held_out: Tensor  # (N,)
    audit: audit.Audit
    verdict: dict[str, Any]
    on_learnt_features: bool  # see `audit.Evidence`
    blind: Tensor | None = None  # (N, C)
    is_own_blind: bool = False  # whether `blind` is from `nets`, and not from the audit's head
    checked: Tensor | None = None  # (N,): the labels of a spot check
    spot_check: dict[str, Any] | None = None  # and its figures

    def spot_checked(self, dataset: Dataset, checked: Tensor | None) -> "Result":
        """With all that these labels change. They come only now, so they had no say before."""
        if checked is None or self.blind is None:
            return self
        own_probs = self.blind if self.is_own_blind else self.probs
        outcome = spot_check.apply(dataset, checked, self.audit, self.blind, own_probs)
        verdict = self.verdict | {
            "confidence": "recalibrated by the spot check",
            "warnings": self.verdict["warnings"] + outcome.warnings,
        }
        return self._replace(
            preprocessing=self.preprocessing | {"calibration": outcome.calibration},
            audit=outcome.audit,
            verdict=verdict,
            checked=checked,
            spot_check=outcome.figures,
        )


def write(run: Run, dataset: Dataset, result: Result, rules: str | None) -> dict[str, Any]:
    """Complete the run folder, and print the result. Returns the summary."""
    shown = spot_check.as_verified(dataset, result.checked)
    earlier = run.summary()  # if a spot check has come to a finished run
    written = earlier.get("tables", {})
    present = run.fingerprints_of_tables()
    unedited = [name for name in present if present[name] == written.get(name)]
    if result.spot_check:
        run.keep_calibration(result.preprocessing["calibration"])
    audit_tables.write_tables(run.folder, shown, result.audit, unedited)
    _offer_sample(run, dataset)
    title = f"Rules: {rules}" if rules else ""
    figures.curves(run.folder / "curves.png", run.history, run.histogram, title)
    if not dataset.is_anonymous:
        figures.confusions(run.folder / "confusions.png", dataset, result.audit)
    if dataset.train.is_image:
        figures.review(run.folder / "review.png", shown, result.audit)
    if key := figures.key(dataset):
        write_csv(run.folder / "picture_key.csv", ["kind", "number", "name"], key)
        examples = listing([f"{kind} {number} is {name}" for kind, number, name in key])
        print(f"note: the pictures number some names, as picture_key.csv lists: {examples}")

    summary = {
        "test_accuracy": run.history[-1]["test_accuracy"],
        "rules": rules,
        "items": len(dataset.train),
        "answers": len(dataset.answers),
        "annotators": None if dataset.is_anonymous else len(dataset.annotators),
        "classes": len(dataset.classes),
        "noise_rates": true_noise(dataset),
        "seconds": earlier.get("seconds", run.seconds()),
        "tables": run.fingerprints_of_tables(),
    }
    if dataset.trusted is not None:
        summary["trusted"] = int((dataset.trusted >= 0).sum())
    if result.is_held_out.any():
        summary["holdout"] = holdout_agreement(result.probs, dataset.answers, result.is_held_out)
    if result.test_probs is not None:
        recalls = verdict.recalls(result.test_probs.argmax(1), dataset.test.y, dataset.classes)
        summary["balanced_accuracy"] = round(sum(recalls.values()) / len(recalls), 2)
        summary["recall"] = recalls
    print_accuracy(summary)
    print_audit(dataset, result.audit)
    if result.verdict:
        summary["verdict"] = result.verdict
        print_verdict(result.verdict, result.on_learnt_features)
    if result.spot_check:
        summary["spot_check"] = result.spot_check
    _print_confidence(summary, run)

    write_json(run.folder / "summary.json", summary)  # last, since it marks a finished run
    print_end(summary, run)
    return summary


def _offer_sample(run: Run, dataset: Dataset) -> None:
    """On real answers, write sample.csv. One that is there may be half filled, and stays."""
    config = runs.read_config(run.folder)
    path = run.folder / "sample.csv"
    if not config.get("noise") and not path.exists():
        sample = spot_check.sample_table(dataset, config.get("seed", 0))
        replace_file(path, audit_tables.as_csv(sample))


def print_again(run: Run, dataset: Dataset | None = None) -> dict[str, Any]:
    """Print a finished run's result again. Replace nothing: its tables may have been edited."""
    if dataset is not None:
        with contextlib.suppress(OSError):  # the folder may be an archive
            _offer_sample(run, dataset)
    summary = run.summary()
    print_accuracy(summary)
    for warning in summary.get("verdict", {}).get("warnings", []):
        print(f"warning: {warning}")
    _print_confidence(summary, run)
    print_end(summary, run)
    return summary


def holdout_agreement(probs: Tensor, answers: Tensor, held: Tensor) -> dict[str, Any]:
    """How often the answers about held-out items agree with the model, and with each other."""
    answers = answers[held[answers[:, 0]]]
    item, _, label = answers.unbind(1)
    mutual = selection.agreement(answers)
    return {
        "items": int(held.sum()),
        "model_agreement": percent(probs.argmax(1)[item] == label),
        "annotator_agreement": None if mutual is None else round(100 * mutual, 2),
    }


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


def print_audit(dataset: Dataset, result: audit.Audit) -> None:
    wrong = int((result.p_correct < 0.5).sum())
    low, high = audit_tables.accuracy_interval(dataset, result)
    count = dataset.answers[:, 1].bincount()
    has_enough = count >= min(_FEWEST_TO_BLAME, int(count.max()))
    worst = int(high.where(has_enough, math.inf).argmin())
    suspect = f"{wrong:,} of {len(dataset.answers):,} answers look wrong"
    if dataset.is_anonymous:
        print(f"audit       {suspect}")
        return
    culprit = f"{dataset.annotators[worst]} ({low[worst]:.0%} to {high[worst]:.0%})"
    print(f"audit       {suspect}; least accurate: {culprit}")


def _print_confidence(summary: dict[str, Any], run: Run) -> None:
    sample = run.folder / "sample.csv"
    if "spot_check" in summary:
        print_spot_check(summary["spot_check"])
    elif sample.exists():
        flags = shlex.join(["--out", str(run.folder), "--resume", "--spot-check", str(sample)])
        print("confidence  assumes a crowd that is right on average. To measure it, fill in")
        print("            sample.csv from the top, skipping no hard item, and give the flags")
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
        cut = f"the {keep['labels']:,} labels of confidence {keep['confidence']:g} or more"
        if not keep["unchecked"]:
            cut = "only the labels that you have checked"
        print(f"keep        for {keep['accuracy']}% expected accuracy, {cut}")


def print_end(summary: dict[str, Any], run: Run) -> None:
    tables = "labels.csv, answers.csv and annotators.csv"
    print(f"finished    in {summary['seconds']:.0f} s; {tables} are in {run.folder}")


def print_verdict(found: dict[str, Any], on_learnt_features: bool) -> None:
    others = f"always guessing the commonest class {found['commonest_class']:.1f}%"
    if found["annotator_agreement"] is not None:
        others = f"another annotator matches {found['annotator_agreement']:.1f}%, and {others}"
    match = f"{found['blind_agreement']:.1f}% of the answers"
    print(f"blind test  predictions for items left out of training match {match}")
    print(f"            ({others})")
    if on_learnt_features:
        flaw = "this may be too high, as the backbone has seen those answers"
        print(f"            {flaw}; --holdout or --method crossfit is wholly blind")
    for warning in found["warnings"]:
        print(f"warning: {warning}")


# ---- Kept for programs written against a release

Evidence = audit.Evidence
judge = audit.judge
fingerprints = runs.fingerprints


def finish(
    run: Run,
    dataset: Dataset,
    probs: Tensor,
    held: Tensor,
    evidence: Evidence | None = None,
    test_probs: Tensor | None = None,
) -> dict[str, Any]:
    """Audit the answers, and `write`. Without `evidence` the audit is overconfident."""
    if evidence is None:
        found = audit.audit(probs, dataset.answers)
    else:
        found = audit.audit_blind(evidence.blind, dataset.answers, evidence.even, dataset.trusted)
    judged = judge(dataset, probs, evidence, found) if evidence else {}
    is_learnt = bool(evidence and evidence.on_learnt_features)
    result = Result([], {}, probs, test_probs, held, found, judged, is_learnt)
    return write(run, dataset, result, rules=None)
