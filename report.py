"""What a run says: its settings before training, and its audit, pictures and summary after."""

import shlex
from typing import Any

import torch
from torch import Tensor

import audit
import figures
import selection
from data import Dataset
from prepare import listing, true_noise
from runs import Run, fingerprint, write_json


def percent(hits: Tensor) -> float:
    return round(100 * int(hits.sum()) / len(hits), 2)


def fingerprints(dataset: Dataset) -> dict[str, str]:
    """What a resumed run must find unchanged, by the name that a refusal gives it."""
    train, test = dataset.train, dataset.test
    return {
        "training items": fingerprint(train.x, train.files, train.ids),
        "answers": fingerprint(dataset.answers, dataset.annotators),
        "classes": fingerprint(dataset.classes),
        "true labels": fingerprint(train.y),
        "test items": fingerprint(test.x, test.files, test.y),
    }


def warn_if_slow(config: dict[str, Any], device: torch.device) -> None:
    full_size = config["backbone"] in (None, "preact18-signed", "preact18") and not config["limit"]
    if device.type == "cpu" and config["dataset"] in ("cifar100", "cifar10") and full_size:
        source = shlex.join(["--dataset", config["dataset"], "--data-dir", str(config["data_dir"])])
        print("note: this preset needs a GPU; a CPU would take weeks or months. This finishes here in minutes:")
        print(f"  python train.py {source} --backbone cnn --limit 5000 --epochs 10", flush=True)


def settings(config: dict[str, Any], annotators: int, device: torch.device) -> None:
    estimate, method = config["noise_estimate"], config["method"]
    guess = f"{listing([f'{rate:.1%}' for rate in estimate])}, from agreement" if estimate else "none: no overlap"
    print(f"est. noise  {guess}" + (f"; using {config['noise_rate']:.1%}" if config["noise_rate"] is not None else ""))
    if method in ("retina", "ensemble"):
        networks = f"{config['models']} networks on dealt answers" if config["models"] else f"{annotators} networks"
        method += f" with {config['base']}, warm-up {config['warmup']}" * (method == "retina") + f", {networks}"
    print(f"training    {method}, {config['epochs']} epochs, {config['backbone']} on {device}", flush=True)
    if config["method"] == "retina" and config["warmup"] == config["epochs"]:
        print("note: every epoch is warm-up, so nothing is taught; raise --epochs")


def finish(run: Run, dataset: Dataset, probs: Tensor, held: Tensor) -> dict[str, Any]:
    """Audit the answers, those of `held`-out items too, and complete the folder. summary.json comes last."""
    result = audit.audit(probs, dataset.answers)
    audit.write_tables(run.folder, dataset, result)
    figures.curves(run.folder / "curves.png", run.history, run.histogram)
    if dataset.train.is_image:
        figures.review(run.folder / "review.png", dataset, result)

    summary = {
        "test_accuracy": run.history[-1]["test_accuracy"],
        "items": len(dataset.train),
        "answers": len(dataset.answers),
        "annotators": len(dataset.annotators),
        "classes": len(dataset.classes),
        "noise_rates": true_noise(dataset),
        "seconds": run.seconds(),
    }
    if summary["test_accuracy"] is not None:
        print(f"test        {summary['test_accuracy']:.2f}% accuracy at the last epoch")
    elif not held.any():
        print("test        no test labels; --test-labels or --holdout gives a measure")
    if held.any():
        answers = dataset.answers[held[dataset.answers[:, 0]]]
        model, people = percent(probs.argmax(1)[answers[:, 0]] == answers[:, 2]), selection.agreement(answers)
        people = None if people is None else round(100 * people, 2)
        summary["holdout"] = {"items": int(held.sum()), "model_agreement": model, "annotator_agreement": people}
        others = "no item has two" if people is None else f"annotators agree with each other on {people:.1f}%"
        print(f"holdout     on {int(held.sum()):,} items the model agrees with {model:.1f}% of the answers; {others}")
    worst = int(result.accuracy.argmin())
    suspect = f"{int((result.p_correct < 0.5).sum()):,} of {len(dataset.answers):,} answers look wrong"
    print(f"audit       {suspect}; least accurate: {dataset.annotators[worst]} ({result.accuracy[worst]:.0%})")
    write_json(run.folder / "summary.json", summary)
    print(f"finished    in {summary['seconds']:.0f} s; labels.csv, answers.csv and annotators.csv are in {run.folder}")
    return summary
