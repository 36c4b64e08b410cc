"""A run's data: its items, with the answers and the verified labels that the settings name."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from retina.answers.reading import read_answers
from retina.answers.verified import read_trusted
from retina.console import Say
from retina.datasets import chance, item_table, label_files, named, telling_inputs
from retina.datasets.folders import load_folder
from retina.datasets.npz import load_npz
from retina.datasets.subsets import tidy
from retina.items import Dataset
from retina.paper import data
from retina.paper import train as paper
from retina.paper.data import InputError
from retina.settings import Settings
from retina.tables import arrays
from retina.tables.errors import Question, UnknownItem
from retina.tables.formats import files_in


def read(settings: Settings, say: Say) -> tuple[Settings, Dataset]:
    """The settings with what their data set brings, and the items and answers that they ask for."""
    settings = named.with_dataset(settings)
    if settings.noise:  # a mistake in it is refused before the slow part
        data.read_noise(settings.noise, settings.annotators)
    dataset = load(settings, say)

    has_begun = _has_begun(settings)
    if settings.labels:
        dataset = _read_labels(_with_classes(dataset, settings.classes), settings, say)
    if settings.noise:
        dataset = _for_synthesis(dataset)
    elif not has_begun:
        chance.refuse_if_at_chance(dataset, settings)
    settings, dataset = paper.with_answers(settings, dataset)

    if settings.test_labels:
        dataset = hold_out_test(
            dataset, settings.test_labels, settings.trusted or (), say, has_begun
        )
    elif settings.trusted:
        dataset = add_trusted(dataset, settings.trusted, (), say, has_begun)
    if dataset.train.columns:
        telling_inputs.forbid_telling(dataset, settings.inputs or (), Path(settings.dataset))
        chosen = [f"{column.name}:{column.kind}" for column in dataset.train.columns]
        settings = replace(settings, inputs=chosen)
    if settings.limit:
        dataset = data.limit(dataset, settings.limit, settings.seed)
    return settings, tidy(dataset, say)


def _has_begun(settings: Settings) -> bool:
    """Such a run goes on with the labels that it has, and its fingerprints check them."""
    return settings.out is not None and (settings.out / "config.json").is_file()


def load(settings: Settings, say: Say) -> Dataset:
    """What --dataset names: a table, a named data set, a folder of images or an .npz file."""
    name = settings.dataset
    path = Path(name)
    if item_table.is_table(path):
        return _load_table(settings, say)
    if settings.inputs:
        raise InputError("--inputs names columns of a table; give one as --dataset")
    counts = False if settings.labels else settings.counts  # of the data set's own answers
    if counts and (named.is_named(name) or path.is_dir()):
        raise InputError("--counts needs --labels, or an .npz file with an array named labels")
    if named.is_named(name):
        return named.load(settings)
    if not path.exists():
        remedy = f"give a table, an .npz file, a folder, or one of {', '.join(named.loaders())}"
        raise InputError(f"--dataset {name} does not exist; {remedy}")
    return load_folder(path, say) if path.is_dir() else load_npz(path, counts, say)


def _load_table(settings: Settings, say: Say) -> Dataset:
    path = Path(settings.dataset)
    if not settings.labels:
        raise InputError(f"a table needs --labels; if it holds the answers too, give {path} again")
    has_answers = path.resolve() in [one.resolve() for one in files_in(settings.labels)]
    wanted = settings.inputs or ()
    try:
        items = item_table.read_items(path, wanted, settings.columns or (), has_answers, say)
    except Question as first:
        raise _with_any_second(first, settings) from None
    return Dataset(items, test=items[torch.arange(0)], classes=[])


def _with_any_second(first: Question, settings: Settings) -> Question:
    """The question about a table of items, and any about its labels, so that one try is enough."""
    try:
        if first.ids and not (settings.columns or settings.counts):
            read_answers(settings.labels or (), first.ids, where=settings.where or ())
    except Question as second:
        return Question(f"{first}\n{second}")
    except InputError:  # which is said when the items are known
        pass
    return first


# ---- Where the answers come from


def _for_synthesis(dataset: Dataset) -> Dataset:
    """Synthetic annotators start from the true labels, and have names."""
    if not (dataset.train.y >= 0).any():
        problem = "--noise needs true labels (y_train, or train/<class>/ folders)"
        raise InputError(f"{problem}; use --labels instead")
    if len(dataset.classes) < 2:
        raise InputError("--noise needs true labels of two classes or more")
    return replace(dataset, is_anonymous=False)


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


def _read_labels(dataset: Dataset, settings: Settings, say: Say) -> Dataset:
    """Replace the answers by those in --labels."""
    paths = list(files_in(settings.labels or ()))
    try:
        if _are_bare_numbers(paths, dataset, settings):
            return _named_after(paths, data.with_labels(dataset, paths))
        return _read_tables(dataset, settings, say)
    except InputError:
        for path in paths:
            label_files.raise_any_known_cause(path, dataset, settings)
        raise


def _are_bare_numbers(paths: Sequence[Path], dataset: Dataset, settings: Settings) -> bool:
    """Whether the files go to data.py's reader, as a named data set's may, and are no tables."""
    asks_for_tables = settings.counts or settings.columns or settings.where
    if asks_for_tables or not named.is_named(settings.dataset):
        return False
    bare = [path for path in paths if arrays.holds_numbers(path)]
    if label_files.are_numbered(dataset.classes):  # so a table's reader takes numbers too
        return bare == paths and settings.counts is None
    if bare and bare != paths:
        problem = f"{bare[0]} numbers the classes, and a table names them"
        raise InputError(f"{problem}; give --labels files of one kind")
    return bare == paths


def _named_after(paths: Sequence[Path], dataset: Dataset) -> Dataset:
    """Where each file is one annotator's, and the files' names differ, they take those."""
    names = [path.stem for path in paths]
    is_one_each = len(names) == len(dataset.annotators)
    are_distinct = len(set(names)) == len(names)
    if is_one_each and are_distinct:
        return replace(dataset, annotators=names)
    return dataset


def _read_tables(dataset: Dataset, settings: Settings, say: Say) -> Dataset:
    paths = settings.labels or ()
    ids = nameable_items(dataset)
    table = read_answers(
        paths,
        ids,
        dataset.classes,
        settings.columns or (),
        counts=settings.counts,
        where=settings.where or (),
        skip_several=settings.skip_several,
        items=dataset.train,
        has_begun=_has_begun(settings),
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
    dataset: Dataset,
    paths: Sequence[Path],
    held_out: Sequence[str],
    say: Say,
    has_begun: bool = False,
) -> Dataset:
    """Add the labels in item,label tables. They may not be about the items named `held_out`."""
    ids = nameable_items(dataset)
    test_names = set(held_out)
    is_test = torch.tensor([name in test_names for name in ids])
    is_test[len(dataset.train) :] = True
    trusted = _read_verified(dataset, paths, ids, "trusted", say, is_test, has_begun)
    return replace(dataset, trusted=trusted[: len(dataset.train)])


def read_spot_check(settings: Settings, dataset: Dataset, say: Say) -> Tensor | None:
    """The labels of --spot-check, (N,). They are no part of the data set: nothing learns them."""
    if not settings.spot_check:
        return None
    ids = [*dataset.train.ids, *(dataset.test.ids if settings.test_labels else ())]
    is_test = torch.arange(len(ids)) >= len(dataset.train)
    checked = _read_verified(dataset, settings.spot_check, ids, "sample", say, is_test)
    return checked[: len(dataset.train)]


def hold_out_test(
    dataset: Dataset, path: Path, trusted: Sequence[Path], say: Say, has_begun: bool
) -> Dataset:
    """Make the items of an item,label table the test set. Their answers are not used.

    The labels in any `trusted` tables are added first, to check that they are about other items.
    """
    if len(dataset.test):
        raise InputError("the data set has its own test set; drop --test-labels")
    try:
        labels = _read_verified(
            dataset, [path], dataset.train.ids, "test", say, has_begun=has_begun
        )
    except UnknownItem as error:
        remedy = "To score a run on new items, give them to predict.py with --truth"
        raise InputError(f"{error}. {remedy}") from None
    is_test = labels != data.NO_LABEL  # (N,)
    if is_test.all():
        problem = f"{path} holds out every item, so nothing is left to train on"
        raise InputError(f"{problem}; keep only some of its rows")
    test = replace(dataset.train[is_test], y=labels[is_test])
    if trusted:
        dataset = add_trusted(dataset, trusted, test.ids, say, has_begun)

    held = f"the {len(test):,} items of {path.name}"
    say(f"note: held out {held}, and any answers about them, for testing")
    return replace(dataset.keep(~is_test), test=test)


def _read_verified(
    dataset: Dataset,
    paths: Sequence[Path],
    ids: Sequence[str],
    kind: str,
    say: Say,
    is_test: Tensor | None = None,
    has_begun: bool = False,
) -> Tensor:
    notes: list[str] = []
    labels = read_trusted(
        paths, ids, dataset.classes, notes, kind, dataset.train, is_test, has_begun
    )
    for note in notes:
        say(f"note: {note}")
    return labels
