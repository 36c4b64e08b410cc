"""The data of one run: load it, read or synthesise its answers, set items aside, and say what was read."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

import data
import selection
from answers import read_answers
from data import Dataset
from encode import pixels

NAMED = ("digits", "cifar100", "cifar10", "dopanim", "flickr_ldl", "chaoyang")


def load(name: str, data_dir: Path, annotators: int | None, variant: str, seed: int) -> Dataset:
    match name:
        case "digits":
            return data.load_digits()
        case "cifar100" | "cifar10":
            return data.load_cifar(name, data_dir)
        case "chaoyang":
            return data.load_chaoyang(data_dir / name)
        case "dopanim":
            return data.load_dopanim(data_dir / name, annotators, variant, seed)
        case "flickr_ldl":
            return data.load_flickr_ldl(data_dir / name, annotators or 3, seed)
    if not Path(name).exists():
        raise ValueError(f"--dataset {name} does not exist; give an .npz file, a folder, or one of {', '.join(NAMED)}")
    return data.load_folder(Path(name)) if Path(name).is_dir() else data.load_npz(Path(name))


def noise_rates(noise: str, annotators: int | None) -> list[float]:
    """'idn50' or 'idn30,idn50,idn70' as one fraction per synthetic annotator."""
    matches = [re.fullmatch(r"idn(\d\d?)", part.strip().lower()) for part in noise.split(",")]
    rates = [int(match[1]) / 100 for match in matches if match]
    if len(rates) < len(matches):
        raise ValueError(f"--noise {noise} is not understood; write idn0 to idn99, or a list such as idn30,idn50")
    if len(rates) > 1 and annotators not in (None, len(rates)):
        raise ValueError(f"--noise lists {len(rates)} rates but --annotators is {annotators}; drop --annotators")
    return rates if len(rates) > 1 else rates * (annotators or 3)


def synthesise(dataset: Dataset, rates: Sequence[float], seed: int) -> Dataset:
    """Replace the answers by synthetic annotators'. The first ones stay the same when more are added."""
    known = dataset.train.y >= 0
    if not known.any():
        raise ValueError("--noise needs true labels (y_train, or train/<class>/ folders); use --labels instead")
    x = pixels(dataset.train, 32) if dataset.train.files else dataset.train.x
    x, y, labels = x[known], dataset.train.y[known], torch.full((len(known), len(rates)), -1)
    for m, rate in enumerate(rates):
        own_seed = seed * data.MAX_ANNOTATORS + m
        labels[known, m] = data.instance_dependent_noise(x, y, len(dataset.classes), rate, own_seed)
    names = [f"synthetic{m + 1}" for m in range(len(rates))]
    return replace(dataset, answers=data.to_answers(labels), annotators=names)


def read_tables(dataset: Dataset, paths: Sequence[Path], columns: Sequence[str]) -> Dataset:
    """Replace the answers by those in label tables."""
    ids = dataset.train.ids + (dataset.test.ids if dataset.test.files else [])
    answers, annotators, classes, notes = read_answers(paths, ids, dataset.classes, columns)
    about_test = answers[:, 0] >= len(dataset.train)
    for note in notes + [f"left out {int(about_test.sum()):,} answers about test items"] * bool(about_test.any()):
        print("note:", note)
    return replace(dataset, answers=answers[~about_test], annotators=annotators, classes=classes)


def hold_out_test(dataset: Dataset, path: Path) -> Dataset:
    """Make the items of an item,label table the test set. Their answers are not used."""
    if len(dataset.test):
        raise ValueError("the data set has its own test set; drop --test-labels")
    answers, annotators, _, notes = read_answers([path], dataset.train.ids, dataset.classes)
    if len(annotators) > 1:
        raise ValueError(f"{path} holds several annotators; --test-labels takes two columns, item and label")
    test = replace(dataset.train[answers[:, 0]], y=answers[:, 2])
    for note in [*notes, f"held out the {len(test):,} items of {path.name}, and any answers about them, for testing"]:
        print("note:", note)
    return replace(dataset.keep(~torch.isin(torch.arange(len(dataset.train)), answers[:, 0])), test=test)


def sample(size: int, count: int, seed: int) -> Tensor:
    """A seeded boolean mask with `count` of `size` true."""
    return torch.randperm(size, generator=torch.Generator().manual_seed(seed)) < count


def limit(dataset: Dataset, count: int, seed: int) -> Dataset:
    kept = dataset.keep(sample(len(dataset.train), count, seed))
    return replace(kept, test=dataset.test[sample(len(dataset.test), count, seed)])


def first_annotators(dataset: Dataset, count: int) -> Dataset:
    if count > len(dataset.annotators):
        raise ValueError(f"--annotators is {count}, but the data has {len(dataset.annotators)}; lower it")
    answers = dataset.answers[dataset.answers[:, 1] < count]
    return replace(dataset, answers=answers, annotators=dataset.annotators[:count])


def tidy(dataset: Dataset) -> Dataset:
    """Drop annotators who have no answers left, and refuse what cannot be trained on."""
    if len(dataset.answers[:, 0].unique()) < 2:
        raise ValueError("fewer than two training items have answers; give --labels, or --noise for synthetic ones")
    if not 2 <= len(dataset.classes) <= data.MAX_CLASSES:
        raise ValueError(f"there are {len(dataset.classes):,} classes; a classifier needs 2 to {data.MAX_CLASSES:,}")
    if len(dataset.annotators) > data.MAX_ANNOTATORS:
        raise ValueError(f"{len(dataset.annotators):,} annotators are past the limit of {data.MAX_ANNOTATORS:,}")
    answers = dataset.answers.clone()
    active, answers[:, 1] = dataset.answers[:, 1].unique(return_inverse=True)
    names = [dataset.annotators[m] for m in active.tolist()]
    if idle := sorted(set(dataset.annotators) - set(names)):
        print(f"note: dropped {len(idle):,} annotators without answers: {listing(idle)}")
    return replace(dataset, answers=answers, annotators=names)


def holdout_mask(dataset: Dataset, fraction: float, seed: int) -> Tensor:
    """Which answered items to set aside."""
    answered = dataset.answers[:, 0].unique()
    count = round(fraction * len(answered))
    if fraction and not 1 <= count <= len(answered) - 2:
        raise ValueError(f"--holdout {fraction} would set aside {count} of {len(answered)} answered items; change it")
    if count:
        print(f"note: {count:,} of the items are held out")
    return torch.isin(torch.arange(len(dataset.train)), answered[sample(len(answered), count, seed + 1)])


def true_noise(dataset: Dataset) -> dict[str, float]:
    """Each annotator's error in per cent, where true labels are known. For reports only."""
    item, annotator, label = dataset.answers[dataset.train.y[dataset.answers[:, 0]] >= 0].unbind(1)
    wrong, total = annotator.bincount(label != dataset.train.y[item]), annotator.bincount()
    return {dataset.annotators[m]: round(100 * int(wrong[m]) / n, 2) for m, n in enumerate(total.tolist()) if n}


def describe(dataset: Dataset, rates: Sequence[float]) -> None:
    items, agreement = len(dataset.train), selection.agreement(dataset.answers)
    print(f"items       {items:,}, and {len(dataset.test):,} more to test on")
    print(f"classes     {len(dataset.classes):,}: {listing(dataset.classes)}")
    print(f"annotators  {len(dataset.annotators):,}: {listing(dataset.annotators)}")
    overlap = "no item has two" if agreement is None else f"two about one item agree {agreement:.1%} of the time"
    print(f"answers     {len(dataset.answers):,}; {overlap}")
    if noise := true_noise(dataset):
        requested = f" (requested {listing([f'{rate:.0%}' for rate in rates])})" if rates else ""
        print(f"true noise  {listing([f'{rate:.1f}%' for rate in noise.values()])}{requested}")
    if unanswered := items - len(dataset.answers[:, 0].unique()):
        print(f"note: {unanswered:,} items have no answer; RETINA trains on them as unlabelled")


def listing(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + ", ..." * (len(names) > 10)
