"""A run's data: load it, read or synthesise its answers, and set items aside."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

import data
import overview
import presets
import selection
from answers import item_table, read_answers, read_counts, spot_check, telling_inputs
from answers.verified import read_trusted
from console import Say
from data import Dataset, InputError
from encode import pixels
from presets import Settings

DEFAULT_ANNOTATORS = 3  # where they are synthesised or drawn
NOISE_IMAGE_SIZE = data.CIFAR_SIZE  # at which the noise generator sees image files
_CHANNELS = (1, 3)


class Request(NamedTuple):
    """What the flags tell a named data set's loader."""

    data_dir: Path
    annotators: int | None
    variant: str
    seed: int


LOADERS: dict[str, Callable[[Request], Dataset]] = {
    "digits": lambda request: data.load_digits(),
    "cifar100": lambda request: data.load_cifar("cifar100", request.data_dir),
    "cifar10": lambda request: data.load_cifar("cifar10", request.data_dir),
    "cifar100n": lambda request: data.load_cifar_n("cifar100", request.data_dir),
    "cifar10n": lambda request: data.load_cifar_n("cifar10", request.data_dir),
    "dopanim": lambda request: data.load_dopanim(
        request.data_dir / "dopanim", request.annotators, request.variant, request.seed
    ),
    "flickr_ldl": lambda request: data.load_flickr_ldl(
        request.data_dir / "flickr_ldl", request.annotators or DEFAULT_ANNOTATORS, request.seed
    ),
    "chaoyang": lambda request: data.load_chaoyang(request.data_dir / "chaoyang"),
}


def read(settings: Settings, say: Say = print) -> tuple[Settings, Dataset]:
    """The settings with what their data set brings, and the items and answers that they ask for."""
    settings = presets.with_dataset(settings)
    annotators = settings.annotators
    kinds, rates = read_noise(settings.noise, annotators) if settings.noise else ([], [])
    # dopanim's authors fix which answers are kept, so --seed must not choose them.
    seed = settings.variant_seed if settings.dataset == "dopanim" else settings.seed
    counts = False if settings.labels else settings.counts  # of the data set's own answers
    if item_table.is_table(Path(settings.dataset)):
        dataset = _load_table(settings, say)
    elif settings.inputs:
        raise InputError("--inputs names columns of a table; give one as --dataset")
    else:
        name = settings.dataset
        dataset = load(name, settings.data_dir, annotators, settings.variant, seed, counts)

    if settings.labels:
        dataset = read_tables(
            _with_classes(dataset, settings.classes),
            settings.labels,
            settings.columns or (),
            settings.counts,
            say,
            settings.where or (),
            settings.skip_several,
        )
    if dataset.train.columns:
        telling_inputs.forbid_telling(dataset, settings.inputs or (), Path(settings.dataset))
        chosen = [f"{column.name}:{column.kind}" for column in dataset.train.columns]
        settings = presets.changed(settings, inputs=chosen)
    if rates:
        dataset = synthesise(dataset, rates, settings.seed, kinds)
    elif annotators and settings.dataset in ("dopanim", "flickr_ldl") and not settings.labels:
        # There --annotators counts answers per image. Each gets a network, and teaching takes two.
        settings = presets.filled(settings, models=max(2, annotators))
    elif annotators:
        dataset = first_annotators(dataset, annotators)

    if settings.test_labels:
        dataset = hold_out_test(dataset, settings.test_labels, settings.trusted or (), say)
    elif settings.trusted:
        dataset = add_trusted(dataset, settings.trusted, say=say)
    if settings.limit:
        dataset = limit(dataset, settings.limit, settings.seed)
    dataset = tidy(dataset, say)

    if presets.method_of(settings).needs_truth and not (dataset.train.y >= 0).any():
        problem = f"--method {settings.method} needs true labels"
        raise InputError(f"{problem} (y_train, or train/<class>/ folders); choose another")
    return settings, dataset


def load(
    name: str,
    data_dir: Path,
    annotators: int | None,
    variant: str,
    seed: int,
    counts: bool | None = None,
) -> Dataset:
    """The data set that --dataset names: one in LOADERS, a folder of images, or an .npz file."""
    if counts and (name in LOADERS or Path(name).is_dir()):
        raise InputError("--counts needs --labels, or an .npz file with an array named labels")
    if name in LOADERS:
        dataset = LOADERS[name](Request(data_dir, annotators, variant, seed))
        train = _in_our_layout(dataset.train, f"{name}: train")
        test = _in_our_layout(dataset.test, f"{name}: test")
        return replace(dataset, train=train, test=test)

    path = Path(name)
    if not path.exists():
        remedy = f"give a table, an .npz file, a folder, or one of {', '.join(LOADERS)}"
        raise InputError(f"--dataset {name} does not exist; {remedy}")
    if path.is_dir():
        return data.load_folder(path)
    return data.load_npz(path, counts)


def _load_table(settings: Settings, say: Say) -> Dataset:
    path = Path(settings.dataset)
    if not settings.labels:
        raise InputError(f"a table needs --labels; if it holds the answers too, give {path} again")
    has_answers = path.resolve() in [one.resolve() for one in settings.labels]
    items = item_table.read_items(
        path, settings.inputs or (), settings.columns or (), has_answers, say
    )
    return Dataset(items, test=items[torch.arange(0)], classes=[])


def _in_our_layout(items: data.Items, name: str) -> data.Items:
    """A loader's items, with their inputs as `Items.x` has them. Grey images get three channels."""
    x = items.x
    y = items.y.flatten().long()
    if len(y) != len(items) or not torch.equal(y.to(items.y.dtype), items.y.flatten()):
        found = f"{name}.y is {items.y.dtype} {tuple(items.y.shape)}"
        raise InputError(f"{found}; expected a whole class number for each item, or -1 for none")
    if items.files or len(items) == 0:
        return replace(items, y=y)
    if x.ndim == 2:
        return replace(items, x=data.to_inputs(x.double().numpy(), f"{name}.x"), y=y)

    if x.ndim == 3:
        x = x[:, None]
    elif x.ndim == 4 and x.shape[1] not in _CHANNELS:
        x = x.permute(0, 3, 1, 2)
    found = f"{name}.x is {items.x.dtype} {tuple(items.x.shape)}"
    if x.ndim != 4 or x.shape[1] not in _CHANNELS:
        raise InputError(f"{found}; expected features N x D, or images of one or three channels")
    if x.dtype != torch.uint8:
        remedy = "scale them to 0 to 255, and call .byte()"
        raise InputError(f"{found}; only uint8 pixels have a known range, so {remedy}")
    return replace(items, x=x.expand(-1, 3, -1, -1).contiguous(), y=y)


# ---- Where the answers come from


def read_noise(noise: str, annotators: int | None) -> tuple[list[str], list[float]]:
    """'idn50' or 'idn30,sym50,pair40' as a kind and a fraction for each synthetic annotator."""
    kinds = []
    rates = []
    for part in noise.split(","):
        match = re.fullmatch(r"(.*\D)(\d\d?)", part.strip().lower())
        if match is None or match[1] not in data.NOISES:
            remedy = f"write idn0 to idn99, the same with any of {', '.join(data.NOISES)}"
            remedy += ", or a list as in idn30,sym50"
            raise InputError(f"--noise {noise} is not understood; {remedy}")
        kinds.append(match[1])
        rates.append(int(match[2]) / 100)

    if len(rates) == 1:
        count = annotators or DEFAULT_ANNOTATORS
        return kinds * count, rates * count
    if annotators is not None and annotators != len(rates):
        raise InputError(
            f"--noise lists {len(rates)} rates but --annotators is {annotators}; drop --annotators"
        )
    return kinds, rates


def noise_rates(noise: str, annotators: int | None) -> list[float]:
    _, rates = read_noise(noise, annotators)
    return rates


def synthesise(
    dataset: Dataset, rates: Sequence[float], seed: int, kinds: Sequence[str] = ()
) -> Dataset:
    """Replace the answers by synthetic annotators'. Adding more leaves the first ones the same.

    Without `kinds`, all of the noise is instance-dependent.
    """
    train = dataset.train
    kinds = kinds or ["idn"] * len(rates)
    is_known = train.y >= 0  # (N,)
    if not is_known.any():
        raise InputError(
            "--noise needs true labels (y_train, or train/<class>/ folders); use --labels instead"
        )
    if len(dataset.classes) < 2:
        raise InputError("--noise needs true labels of two classes or more")
    inputs = pixels(train, NOISE_IMAGE_SIZE) if train.files else train.x
    x = inputs[is_known]
    y = train.y[is_known]

    labels = torch.full((len(is_known), len(rates)), data.NO_LABEL)  # (N, M)
    for annotator, (kind, rate) in enumerate(zip(kinds, rates, strict=True)):
        own_seed = seed * data.MAX_ANNOTATORS + annotator  # shared with no other run's annotator
        labels[is_known, annotator] = data.NOISES[kind](x, y, len(dataset.classes), rate, own_seed)
    names = [f"synthetic{number}" for number in range(1, len(rates) + 1)]
    return replace(dataset, answers=data.to_answers(labels), annotators=names, is_anonymous=False)


def nameable_items(dataset: Dataset) -> list[str]:
    """The names that a table may use: the training items', and then any test files'."""
    if dataset.test.files:  # an export may cover the whole folder
        return dataset.train.ids + dataset.test.ids
    return dataset.train.ids


def _with_classes(dataset: Dataset, classes: list[str] | None) -> Dataset:
    if not classes or classes == dataset.classes:
        return dataset
    if dataset.classes:
        raise InputError("the data set names its own classes; change those, and drop --classes")
    if len(set(classes) - {""}) < len(classes):
        raise InputError("--classes has a name twice, or an empty one; give each class once")
    return replace(dataset, classes=classes)


def read_tables(
    dataset: Dataset,
    paths: Sequence[Path],
    columns: Sequence[str],
    counts: bool | None = None,
    say: Say = print,
    where: Sequence[str] = (),
    skip_several: bool = False,
) -> Dataset:
    """Replace the answers by those in label tables. `counts` is as in `data.load_npz`."""
    ids = nameable_items(dataset)
    if counts:
        table = read_counts(paths, ids, dataset.classes, columns, where=where, items=dataset.train)
    else:
        table = read_answers(
            paths,
            ids,
            dataset.classes,
            columns,
            may_be_counts=counts is None,
            where=where,
            skip_several=skip_several,
            items=dataset.train,
        )
    for note in table.notes:
        say(f"note: {note}")

    is_about_test = table.answers[:, 0] >= len(dataset.train)  # (K,)
    if is_about_test.any():
        say(f"note: left out {int(is_about_test.sum()):,} answers about test items")
    answers = table.answers[~is_about_test]
    return replace(
        dataset,
        answers=answers,
        annotators=table.annotators,
        classes=table.classes,
        is_anonymous=table.is_anonymous,
    )


def add_trusted(
    dataset: Dataset, paths: Sequence[Path], held_out: Sequence[str] = (), say: Say = print
) -> Dataset:
    """Add the labels in item,label tables. They may not be about the items named `held_out`."""
    ids = nameable_items(dataset)
    test_names = set(held_out)
    is_test = torch.tensor([name in test_names for name in ids])
    is_test[len(dataset.train) :] = True
    notes: list[str] = []
    trusted = read_trusted(paths, ids, dataset.classes, is_test, notes, items=dataset.train)
    for note in notes:
        say(f"note: {note}")
    return replace(dataset, trusted=trusted[: len(dataset.train)])


def read_spot_check(settings: Settings, dataset: Dataset, say: Say = print) -> Tensor | None:
    """The labels of --spot-check, (N,). They are no part of the data set: nothing learns them."""
    if not settings.spot_check:
        return None
    ids = dataset.train.ids
    none_is_test = torch.zeros(len(ids), dtype=torch.bool)
    notes: list[str] = []
    checked = read_trusted(
        settings.spot_check, ids, dataset.classes, none_is_test, notes, "sample", dataset.train
    )
    for note in notes:
        say(f"note: {note}")
    return spot_check.usable(dataset, checked, say)


# ---- Setting items and annotators aside


def hold_out_test(
    dataset: Dataset, path: Path, trusted: Sequence[Path] = (), say: Say = print
) -> Dataset:
    """Make the items of an item,label table the test set. Their answers are not used.

    The labels in any `trusted` tables are added first, to check that they are about other items.
    """
    if len(dataset.test):
        raise InputError("the data set has its own test set; drop --test-labels")
    table = read_answers(
        [path], dataset.train.ids, dataset.classes, are_people=False, items=dataset.train
    )
    if table.is_anonymous:
        raise InputError(f"{path} has several labels for many items; keep one row for each")
    if len(table.annotators) > 1:
        remedy = "--test-labels takes two columns, item and label"
        raise InputError(f"{path} holds several annotators; {remedy}")
    item, _, label = table.answers.unbind(1)
    test = replace(dataset.train[item], y=label)
    if len(test) == len(dataset.train):
        problem = f"{path} holds out every item, so nothing is left to train on"
        raise InputError(f"{problem}; keep only some of its rows")
    if trusted:
        dataset = add_trusted(dataset, trusted, test.ids, say)

    for note in table.notes:
        say(f"note: {note}")
    held = f"the {len(test):,} items of {path.name}"
    say(f"note: held out {held}, and any answers about them, for testing")

    is_test = torch.isin(torch.arange(len(dataset.train)), item)  # (N,)
    return replace(dataset.keep(~is_test), test=test)


def sample(size: int, count: int, seed: int) -> Tensor:
    """A seeded boolean mask with `count` of `size` true."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randperm(size, generator=generator) < count


def limit(dataset: Dataset, count: int, seed: int) -> Dataset:
    """At most `count` training items and as many test items, chosen at random."""
    train_mask = sample(len(dataset.train), count, seed)
    test_mask = sample(len(dataset.test), count, seed)
    return replace(dataset.keep(train_mask), test=dataset.test[test_mask])


def first_annotators(dataset: Dataset, count: int) -> Dataset:
    present = len(dataset.annotators)
    if count > present:
        raise InputError(f"--annotators is {count}, but the data has {present}; lower it")
    _, annotator, _ = dataset.answers.unbind(1)
    answers = dataset.answers[annotator < count]
    return replace(dataset, answers=answers, annotators=dataset.annotators[:count])


def tidy(dataset: Dataset, say: Say = print) -> Dataset:
    """Drop annotators who have no answers left, and refuse what cannot be trained on."""
    check_trainable(dataset)
    active = dataset.answers[:, 1].unique()
    answers = selection.renumber(dataset.answers)
    names = [dataset.annotators[number] for number in active.tolist()]

    idle = sorted(set(dataset.annotators) - set(names))
    if idle and not dataset.is_anonymous:
        say(f"note: dropped {len(idle):,} annotators without answers: {overview.listing(idle)}")
    return replace(dataset, answers=answers, annotators=names)


def check_trainable(dataset: Dataset) -> None:
    if len(dataset.answered()) < 2:
        remedy = "give --labels, or --noise for synthetic ones"
        raise InputError(f"fewer than two training items have answers; {remedy}")
    classes = len(dataset.classes)
    if not 2 <= classes <= data.MAX_CLASSES:
        raise InputError(
            f"there are {classes:,} classes; a classifier needs 2 to {data.MAX_CLASSES:,}"
        )
    annotators = len(dataset.annotators)
    if annotators > data.MAX_ANNOTATORS:
        raise InputError(f"{annotators:,} annotators are past the limit of {data.MAX_ANNOTATORS:,}")


def holdout_mask(dataset: Dataset, fraction: float, seed: int, say: Say = print) -> Tensor:
    """Which answered items to set aside, as a boolean mask (N,)."""
    answered = dataset.answered()
    count = round(fraction * len(answered))
    if fraction and not 1 <= count <= len(answered) - 2:  # training needs two items
        share = f"{count} of {len(answered)} answered items"
        raise InputError(f"--holdout {fraction} would set aside {share}; change it")
    if count:
        say(f"note: {count:,} of the items are held out")
    held = answered[sample(len(answered), count, seed + 1)]  # a draw apart from `limit`'s
    return torch.isin(torch.arange(len(dataset.train)), held)


def set_aside(settings: Settings, everything: Dataset, say: Say = print) -> tuple[Tensor, Dataset]:
    """Which items --holdout takes (N,), and the rest, to train on."""
    is_held_out = holdout_mask(everything, settings.holdout, settings.seed, say)
    if not settings.holdout:
        return is_held_out, everything
    return is_held_out, tidy(everything.keep(~is_held_out), say)


# ---- Kept for programs written against a release

NAMED = tuple(LOADERS)
describe = overview.describe
listing = overview.listing
true_noise = overview.true_noise
