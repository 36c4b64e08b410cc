"""Synthetic noise, and the data set loaders. Works when copied alone.

This is where the input of Algorithm 1 comes from: the noisy data set D^(m) of each annotator m.
All of them share one `Dataset`, whose answers are rows of (item, annotator, class).

Shapes: N items of D features (or H x W pixels), C classes, M annotators, K answers.
A loader raises InputError, with the cause and the remedy, for anything wrong in the files.
"""

import json
import os
import pickle
import re
import sys
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import sklearn.datasets
import torch
import torchvision
from PIL import Image, ImageOps
from scipy.stats import truncnorm
from torch import Tensor

# ---- Synthetic annotators

FLIP_RATE_DEVIATION = 0.1  # Xia et al. 2020


def instance_dependent_noise(
    x: Tensor, y: Tensor, num_classes: int, rate: float, seed: int
) -> Tensor:
    """One synthetic annotator's labels (N,), for inputs x and true classes y (Xia et al. 2020).

    Each item has its own flip rate q ~ Normal(rate, 0.1^2), truncated to [0, 1]. With probability
    q, an item of class c gets another label, drawn from softmax(x W_c) with c excluded. W_c is a
    standard normal D x C matrix, so items that look alike are mistaken for the same class.

    `rate` is a fraction. Give x raw, not standardised: centring it spreads the errors over many
    more classes, which is another benchmark.
    """
    check_rate(rate)
    truth = y.cpu().numpy().astype(np.int64)  # (N,)
    inputs = x.flatten(1).cpu().numpy()  # (N, D)
    if rate == 0:
        return torch.from_numpy(truth).to(y.device)

    rng = np.random.default_rng(seed)
    q = draw_flip_rates(rate, len(truth), rng)  # (N,)
    is_flipped = rng.random(len(truth)) < q

    labels = truth.copy()
    for c in range(num_classes):
        rows = is_flipped & (truth == c)
        w_c = rng.standard_normal((inputs.shape[1], num_classes), np.float32)  # (D, C)
        logits = inputs[rows].astype(np.float32) @ w_c  # (flipped items of class c, C)
        logits[:, c] = -np.inf
        labels[rows] = draw_from_softmax(logits, rng)
    return torch.from_numpy(labels).to(y.device)


def check_rate(rate: float) -> None:
    if not 0 <= rate <= 1:
        raise ValueError(f"the noise rate is a fraction from 0 to 1, not {rate}")


def draw_flip_rates(mean: float, count: int, rng: np.random.Generator) -> np.ndarray:
    """Normal draws, truncated to [0, 1]. SciPy takes the bounds in deviations from the mean."""
    low = (0 - mean) / FLIP_RATE_DEVIATION
    high = (1 - mean) / FLIP_RATE_DEVIATION
    return truncnorm.rvs(low, high, mean, FLIP_RATE_DEVIATION, size=count, random_state=rng)


def draw_from_softmax(logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One class per row. The largest logit after Gumbel noise is a draw from the softmax."""
    return (logits + rng.gumbel(size=logits.shape)).argmax(1)


def symmetric_noise(y: Tensor, num_classes: int, rate: float, seed: int) -> Tensor:
    """Labels (N,) that are wrong with probability `rate`, and then any other class alike.

    Some papers let a flip land on the true class. Their rate r is our r (C - 1) / C.
    """
    rng = np.random.default_rng(seed)
    return shift_some(y, rng.integers(1, num_classes, len(y)), num_classes, rate, rng)


def pair_noise(y: Tensor, num_classes: int, rate: float, seed: int) -> Tensor:
    """Labels (N,) that are wrong with probability `rate`, and then the next class in a ring."""
    rng = np.random.default_rng(seed)
    return shift_some(y, np.ones(len(y), np.int64), num_classes, rate, rng)


def shift_some(
    y: Tensor, steps: np.ndarray, num_classes: int, rate: float, rng: np.random.Generator
) -> Tensor:
    """With probability `rate`, move a label on by its number of `steps` around the classes."""
    check_rate(rate)
    is_flipped = rng.random(len(y)) < rate
    return (y + torch.from_numpy(is_flipped * steps).to(y.device)) % num_classes


# Each entry is a kind of --noise: (x, y, num_classes, rate, seed) -> labels (N,).
NOISES: dict[str, Callable[[Tensor, Tensor, int, float, int], Tensor]] = {
    "idn": instance_dependent_noise,
    "sym": lambda x, *rest: symmetric_noise(*rest),
    "pair": lambda x, *rest: pair_noise(*rest),
}


# ---- What every loader returns

MAX_CLASSES = 5_000
MAX_ANNOTATORS = 100_000
MAX_IMAGE_SIZE = 2_048  # pixels a side
NO_LABEL = -1  # an unknown true class, or no answer

MAX_VOTES = 20_000_000
FEWEST_ROWS_TO_JUDGE = 5
COUNTS_VARIANCE = 0.25  # of a row's sum, as a share of what independent columns would give
SPARSE_COUNTS_VARIANCE = 0.9  # mostly zeros leave less doubt, even if items get unequal votes
COUNTS_REMEDY = (
    "looks like votes per class; give --counts, or --no-counts if each column is an annotator"
)


class InputError(ValueError):
    """A mistake in a user's flags or files, and not in code. A command says it in one line."""


class Column(NamedTuple):
    """One input in a table of items."""

    name: str
    kind: str  # "text", "number" or "category"
    cells: list[str]


@dataclass
class Items:
    """Inputs with their names and true classes. Image `files` or `columns` may stand in for `x`."""

    x: Tensor  # float32 features (N, D), or uint8 images (N, 3, H, W); else (N, 0)
    y: Tensor  # (N,), NO_LABEL where unknown
    ids: list[str]
    files: list[Path] = field(default_factory=list)
    columns: list[Column] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def is_image(self) -> bool:
        return bool(self.files) or self.x.ndim == 4

    @property
    def texts(self) -> list[Column]:
        return [column for column in self.columns if column.kind == "text"]

    def __getitem__(self, index: Tensor) -> "Items":
        """The items at these row numbers, or under this boolean mask."""
        rows = torch.arange(len(self))[index].tolist()
        ids = [self.ids[row] for row in rows]
        files = [self.files[row] for row in rows] if self.files else []
        columns = [one._replace(cells=[one.cells[row] for row in rows]) for one in self.columns]
        return Items(self.x[index], self.y[index], ids, files, columns)


@dataclass
class Dataset:
    """Items, and the annotators' answers about those in `train`."""

    train: Items
    test: Items  # may be empty
    classes: list[str]  # empty until a label table names them
    # (K, 3): rows of (item, annotator, class), which index train, annotators and classes
    answers: Tensor = field(default_factory=lambda: torch.zeros(0, 3, dtype=torch.long))
    annotators: list[str] = field(default_factory=list)
    trusted: Tensor | None = None  # (N,): the classes that someone has verified, else NO_LABEL
    is_anonymous: bool = False  # the answers are counted votes, and `annotators` only numbers them

    def answered(self) -> Tensor:
        """The row numbers of the training items that have an answer."""
        return self.answers[:, 0].unique()

    def keep(self, mask: Tensor) -> "Dataset":
        """Only the training items under a boolean mask, with their answers."""
        is_about_kept_item = mask[self.answers[:, 0]]  # (K,)
        answers = self.answers[is_about_kept_item]
        new_row = mask.cumsum(0) - 1  # (N,): each kept item's place among the kept
        answers[:, 0] = new_row[answers[:, 0]]
        trusted = None if self.trusted is None else self.trusted[mask]
        return replace(self, train=self.train[mask], answers=answers, trusted=trusted)


def to_answers(labels: Tensor) -> Tensor:
    """An N x M matrix, with NO_LABEL for no answer, as K x 3 rows of (item, annotator, class)."""
    item, annotator = (labels >= 0).nonzero(as_tuple=True)  # (K,) each
    return torch.stack([item, annotator, labels[item, annotator]], dim=1)


def counts_to_answers(counts: Tensor) -> tuple[Tensor, list[str]]:
    """Votes per class (N, C) as answers (K, 3), and names for the voters' places.

    Nobody knows who voted, so each item's votes take the places 0, 1, ... in a fixed random order.
    """
    per_item = counts.sum(1)  # (N,)
    if not 0 < per_item.sum() <= MAX_VOTES:
        raise InputError(f"the counts add up to {per_item.sum():,} votes; give 1 to {MAX_VOTES:,}")
    item, label = counts.nonzero().repeat_interleave(counts[counts > 0], dim=0).unbind(1)
    shuffle = torch.randperm(len(item), generator=torch.Generator().manual_seed(0))
    back_by_item = item[shuffle].argsort(stable=True)
    label = label[shuffle][back_by_item]  # shuffled within each item
    first_of_item = per_item.cumsum(0) - per_item
    place = torch.arange(len(item)) - first_of_item[item]
    names = [f"vote{number}" for number in range(1, int(per_item.max()) + 1)]
    return torch.stack([item, place, label], dim=1), names


def look_like_counts(values: np.ndarray) -> bool:
    """Whether the columns of whole numbers (N, M) seem to be classes' votes, and not annotators.

    Annotators agree, so a row's sum varies more than it would if the columns were independent.
    Classes compete for the votes, so then it varies less.
    """
    is_gap = np.isnan(values)
    values = np.nan_to_num(values)  # a pivot table leaves its zeros out
    # But a crowd's gaps would pass for zeros, so then every row must have the same sum.
    if is_gap.any() and not has_one_sum(values):
        return False
    rows, columns = values.shape
    may_be_opposite_annotators = columns == 2 and values.max() <= 1
    if rows < FEWEST_ROWS_TO_JUDGE or columns < 2 or values.min() < 0 or may_be_opposite_annotators:
        return False
    if_independent = values.var(0).sum()
    is_sparse = values.max() > 2 and (values == 0).mean() > 1 / 2
    bound = SPARSE_COUNTS_VARIANCE if is_sparse else COUNTS_VARIANCE
    return bool(values.sum(1).var() < bound * if_independent)


def has_one_sum(values: np.ndarray) -> bool:
    """Whether every row has the same sum, and not just because all filled cells are equal."""
    return bool(np.ptp(values.sum(1)) == 0 and len(np.unique(values)) > 2)


def numbered(x: Tensor, y: Tensor) -> Items:
    """Items that are named by their row numbers."""
    return Items(x, y, ids=[str(row) for row in range(len(x))])


def from_files(root: Path, names: Sequence[str], y: Sequence[int]) -> Items:
    """Items that are named by their paths under `root`. No file is read yet."""
    return Items(
        x=torch.zeros(len(names), 0),
        y=torch.tensor(y, dtype=torch.long),
        ids=list(names),
        files=[root / name for name in names],
    )


def from_columns(columns: list[Column], ids: list[str]) -> Items:
    return Items(torch.zeros(len(ids), 0), torch.full((len(ids),), NO_LABEL), ids, columns=columns)


# ---- Named data sets

CIFAR_SIZE = 32  # pixels a side
FLICKR_EMOTIONS = 8
# Each file, and its columns of real answers. The others are the truth or are derived.
CIFAR_N = {
    "cifar10": ("CIFAR-10_human.pt", ["random_label1", "random_label2", "random_label3"]),
    "cifar100": ("CIFAR-100_human.pt", ["noisy_label"]),
}


@contextmanager
def expect(root: Path, layout: str, source: str) -> Iterator[None]:
    """Turn a missing or misshapen data set into a message that says what belongs where."""
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        cause = f"{type(error).__name__}: {error}"
        remedy = f"it should hold {layout}, from {source}"
        raise InputError(f"cannot load {root} ({cause}); {remedy}") from None


def load_digits() -> Dataset:
    """scikit-learn's 1,797 handwritten digits as 64 features; every fourth is a test item."""
    pixels, digits = sklearn.datasets.load_digits(return_X_y=True)
    x = torch.tensor(pixels).float()  # (1797, 64)
    y = torch.tensor(digits).long()  # (1797,)
    is_test = torch.arange(len(y)) % 4 == 3
    train = numbered(x[~is_test], y[~is_test])
    test = numbered(x[is_test], y[is_test])
    return Dataset(train, test, classes=list("0123456789"))


def load_cifar(name: str, data_dir: Path) -> Dataset:
    """cifar10 or cifar100: class folders under data_dir/name, or else torchvision's download."""
    root = data_dir / name
    layout = "class folders train/<class>/ and test/<class>/"
    with expect(root, layout, "https://www.cs.toronto.edu/~kriz/cifar.html"):
        if (root / "train").is_dir():
            folder = load_folder(root)
            train = in_memory(folder.train, CIFAR_SIZE)
            test = in_memory(folder.test, CIFAR_SIZE)
            return Dataset(train, test, folder.classes)
        return load_cifar_archive(name, data_dir)


def load_cifar_archive(name: str, data_dir: Path) -> Dataset:
    archive = torchvision.datasets.CIFAR100 if name == "cifar100" else torchvision.datasets.CIFAR10
    train_part = archive(data_dir, train=True, download=True)
    test_part = archive(data_dir, train=False, download=True)
    train = numbered(to_inputs(train_part.data, name), torch.tensor(train_part.targets))
    test = numbered(to_inputs(test_part.data, name), torch.tensor(test_part.targets))
    return Dataset(train, test, train_part.classes)


def load_cifar_n(name: str, data_dir: Path) -> Dataset:
    """cifar10 or cifar100 with the answers of CIFAR-N's crowd workers (Wei et al. 2022).

    Each column of answers stands for an annotator, though many workers share it. The answers
    follow the order of torchvision's archive, so class folders cannot serve.
    """
    file_name, columns = CIFAR_N[name]
    with expect(data_dir, file_name, "https://github.com/UCSC-REAL/cifar-10-100n, under data"):
        saved = read_tensors_and_arrays(data_dir / file_name)
        truth = torch.tensor(saved["clean_label"])  # (N,)
        labels = torch.stack([torch.tensor(saved[column]) for column in columns], dim=1)  # (N, M)
    with expect(data_dir, f"the archive of {name}", "https://www.cs.toronto.edu/~kriz/cifar.html"):
        images = load_cifar_archive(name, data_dir)

    if truth.tolist() != images.train.y.tolist() or len(labels) != len(truth):
        problem = f"the clean labels in {data_dir / file_name} are not in the order of the images"
        raise InputError(f"{problem}; use the authors' .pt file and torchvision's archive")
    if labels.is_floating_point() or labels.min() < 0 or labels.max() >= len(images.classes):
        raise InputError(f"{data_dir / file_name} has answers that are no class; fetch it again")
    return replace(images, answers=to_answers(labels), annotators=list(columns))


def read_tensors_and_arrays(path: Path) -> Any:
    """A file from torch.save, which may hold NumPy's integer arrays but no other objects."""
    rebuild_array = np.empty(0).__reduce__()[0]
    allowed: list[Any] = [np.ndarray, np.dtype, np.dtypes.Int64DType]
    for module in ("numpy.core", "numpy._core"):  # as NumPy 1 and NumPy 2 name it
        allowed.append((rebuild_array, f"{module}.multiarray._reconstruct"))
    try:
        with torch.serialization.safe_globals(allowed):
            return torch.load(path, weights_only=True)
    except (pickle.UnpicklingError, EOFError):  # torch's own message suggests an unsafe load
        raise InputError(f"{path.name} is damaged, or holds more than arrays") from None


def load_chaoyang(root: Path) -> Dataset:
    """Colon slides, each read by three pathologists (Zhu et al. 2022)."""
    classes = ["normal", "serrated", "adenocarcinoma", "adenoma"]
    pathologists = ["A", "B", "C"]

    def slides(rows: list[dict[str, Any]]) -> Items:
        names = [row["name"] for row in rows]
        truth = [row["label"] for row in rows]
        return from_files(root, names, truth)

    layout = "train_label.json, test.json, train/ and test/"
    with expect(root, layout, "https://github.com/bupt-ai-cz/HSA-NRL"):
        train_rows = json.loads((root / "train_label.json").read_bytes())
        test_rows = json.loads((root / "test.json").read_bytes())
        train = slides(train_rows)
        test = slides(test_rows)
        labels = [[row[f"label_{who}"] for who in pathologists] for row in train_rows]  # (N, 3)
        answers = to_answers(torch.tensor(labels))
    return Dataset(train, test, classes, answers, pathologists)


def load_dopanim(
    root: Path, per_image: int | None = None, variant: str = "worst", seed: int = 0
) -> Dataset:
    """Look-alike animals (Herde et al. 2024).

    Each image keeps `per_image` of its answers, or all. Its authors' variant "worst" keeps wrong
    answers first, and "rand" keeps any.
    """
    layout = "task_data.json, annotation_data.json and <split>/<class>/<id>.jpeg"
    with expect(root, layout, "https://zenodo.org/records/11479589"):
        tasks = json.loads((root / "task_data.json").read_bytes())
        annotations = json.loads((root / "annotation_data.json").read_bytes())
        classes = sorted({task["taxon_name"] for task in tasks.values()})
        train = dopanim_items(root, tasks, "train", classes)
        test = dopanim_items(root, tasks, "test", classes)
        rng = np.random.default_rng(seed)
        labels, annotators = dopanim_labels(annotations, train, classes, rng)  # (N, M), M names

    # Each image's answers queue at random, in [0, 1). Adding a whole number moves a group back.
    queue = rng.random(labels.shape)  # (N, M)
    queue[labels == NO_LABEL] += 2
    if variant == "worst":
        is_right = labels == train.y.numpy()[:, None]
        queue[is_right] += 1
    place = queue.argsort(1).argsort(1)  # (N, M): 0 for the first in each image's queue
    if per_image:
        labels[place >= per_image] = NO_LABEL
    return Dataset(train, test, classes, to_answers(torch.from_numpy(labels)), annotators)


def dopanim_items(root: Path, tasks: dict[str, Any], split: str, classes: list[str]) -> Items:
    names = []
    truth = []
    for observation, task in tasks.items():
        if task["split"] == split:
            names.append(f"{split}/{task['taxon_name']}/{observation}.jpeg")
            truth.append(classes.index(task["taxon_name"]))
    return from_files(root, names, truth)


def dopanim_labels(
    annotations: dict[str, Any], train: Items, classes: list[str], rng: np.random.Generator
) -> tuple[np.ndarray, list[str]]:
    """An N x M matrix of answers, and the annotators' names.

    An annotator gives each class a likelihood. The answer is the likeliest, with ties broken at
    random, and a second answer about one image replaces the first.
    """
    row_of = {path.stem: row for row, path in enumerate(train.files)}
    authors = [str(annotation["annotator_id"]) for annotation in annotations.values()]
    annotators = list(dict.fromkeys(authors))  # each once, in order of appearance

    labels = np.full((len(row_of), len(annotators)), NO_LABEL)  # (N, M)
    for annotation, author in zip(annotations.values(), authors, strict=True):
        observation = str(annotation["observation_id"])
        if observation not in row_of:  # a validation or test image
            continue
        likelihoods = {name: float(value) for name, value in annotation["likelihoods"].items()}
        highest = max(likelihoods.values())
        tied = [classes.index(name) for name, value in likelihoods.items() if value == highest]
        labels[row_of[observation], annotators.index(author)] = rng.choice(tied)
    return labels, annotators


def load_flickr_ldl(root: Path, per_image: int = 3, seed: int = 0) -> Dataset:
    """Emotion votes without voters (Yang et al. 2017).

    `per_image` votes are drawn without replacement, and stand in for as many annotators. The
    plurality of all votes is the truth, and a fifth of the images are the test set.
    """
    source = "the authors of Flickr_LDL (Yang, Sun and Sun, AAAI 2017)"
    with expect(root, "images/ and ground_truth.txt", source):
        names, counts, classes = read_vote_counts(root / "ground_truth.txt")
    fewest_votes = counts.sum(1).min()
    if per_image > fewest_votes:
        raise InputError(f"an image has only {fewest_votes} votes; lower --annotators")

    fixed_rng = np.random.default_rng(0)  # the truth and the split are the same in every run
    tie_breaker = fixed_rng.random(counts.shape)  # less than one vote
    truth = (counts + tie_breaker).argmax(1)  # (N,)
    is_test = torch.from_numpy(fixed_rng.permutation(len(names)) < len(names) // 5)
    items = from_files(root / "images", names, truth.tolist())

    rng = np.random.default_rng([seed, 1])  # a stream apart from fixed_rng's, even for seed 0
    drawn = []
    for image_counts in counts:
        votes = np.arange(FLICKR_EMOTIONS).repeat(image_counts)  # counts 2, 0, 1 -> votes 0, 0, 2
        drawn.append(rng.permutation(votes)[:per_image])
    labels = torch.tensor(np.array(drawn))  # (N, per_image)
    voters = [f"vote{number}" for number in range(1, per_image + 1)]
    return Dataset(items[~is_test], items[is_test], classes, to_answers(labels[~is_test]), voters)


def read_vote_counts(path: Path) -> tuple[list[str], np.ndarray, list[str]]:
    """Flickr_LDL's file names, their N x 8 counts of votes, and the names of the emotions."""
    lines = path.read_text("utf-8-sig").splitlines()
    header, *rows = [line.split() for line in lines if line.strip()]
    names = [row[0] for row in rows]
    counts = np.array([[int(count) for count in row[1:]] for row in rows])
    has_header = len(header) >= FLICKR_EMOTIONS and not header[-1].isdigit()
    if counts.shape[1] != FLICKR_EMOTIONS or not has_header:
        raise InputError("not a header, then a file name and eight counts per line")
    return names, counts, header[-FLICKR_EMOTIONS:]


# ---- A user's folder of images

IMAGE_NAME = re.compile(
    r"[^.].*\.(jpe?g|jfif|png|bmp|gif|tiff?|webp|avif|heic|p[pg]m)", re.IGNORECASE | re.DOTALL
)
NOT_UTF8 = re.compile("[\ud800-\udfff]")  # Python's stand-ins for bytes that it could not decode
RUN_PICTURES = {"curves.png", "confusions.png", "review.png"}
LEVELS_16_BIT_PER_8_BIT = 257  # 65,535 / 255
CROP_SHARE = 224 / 256  # of the short side


def load_folder(root: Path) -> Dataset:
    """Every image under `root`. train/<class>/ gives true labels, and test/<class>/ a test set."""
    names = list_images(root)
    folders = class_folders(names)

    # Letter case does not separate classes.
    spelling = {folder.casefold(): folder for folder in folders if folder}
    number = {key: index for index, key in enumerate(sorted(spelling))}
    classes = [spelling[key] for key in number]
    truth = [number[folder.casefold()] if folder else NO_LABEL for folder in folders]

    items = from_files(root, names, truth)
    is_under_test = torch.tensor([name.lower().startswith("test/") for name in names])
    is_test = is_under_test & (items.y != NO_LABEL)
    return Dataset(items[~is_test], items[is_test], classes)


def class_folders(names: list[str]) -> list[str | None]:
    """Each path's class, if it has one.

    A lone folder, such as train/images/, is no class, unless the other part has it among several.
    """
    parts = [name.split("/")[0].lower() for name in names]
    folders = [class_folder(name) for name in names]
    found: dict[str, set[str]] = {"train": set(), "test": set()}
    for part, folder in zip(parts, folders, strict=True):
        if folder:
            found[part].add(folder.casefold())
    classes = {key for keys in found.values() if len(keys) > 1 for key in keys}
    return [folder if folder and folder.casefold() in classes else None for folder in folders]


def class_folder(name: str) -> str | None:
    """The <class> of a path that starts with train/<class>/ or test/<class>/."""
    parts = name.split("/")
    if len(parts) > 2 and parts[0].lower() in ("train", "test"):
        return parts[1]
    return None


def list_images(root: Path) -> list[str]:
    """Relative paths of the images at any depth, without hidden files or a run's own pictures."""

    def warn(error: OSError) -> None:
        print(error, file=sys.stderr)

    names = []
    for folder, subfolders, files in os.walk(root, followlinks=True, onerror=warn):
        subfolders[:] = folders_to_enter(Path(folder), subfolders)  # os.walk reads this list back
        is_run_folder = "checkpoint.pt" in files
        for file in files:
            is_run_picture = is_run_folder and file in RUN_PICTURES
            if IMAGE_NAME.fullmatch(file) and not is_run_picture:
                names.append(Path(folder, file).relative_to(root).as_posix())

    for name in names:
        if NOT_UTF8.search(name):
            raise InputError(f"the file name {name!a} is not UTF-8; rename it")
    if not names:
        expected = "files such as .jpg or .png, at any depth"
        raise InputError(f"{root} holds no images; expected {expected}")
    return sorted(names)


def folders_to_enter(folder: Path, subfolders: list[str]) -> list[str]:
    """All but hidden folders, and links back up the tree, which would loop."""
    above = {path.resolve() for path in (folder, *folder.parents)}
    visible = [name for name in subfolders if not name.startswith((".", "__MACOSX"))]
    return [name for name in visible if (folder / name).resolve() not in above]


def in_memory(items: Items, size: int) -> Items:
    """The same items, with pixels in place of their files."""
    return Items(read_images(items.files, size), items.y, items.ids)


def read_images(files: Sequence[Path], size: int, crop: bool = False) -> Tensor:
    """Image files as uint8, N x 3 x size x size."""
    images = np.empty((len(files), 3, size, size), np.uint8)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        decoded = pool.map(lambda path: read_image(path, size, crop), files)
        for row, image in enumerate(decoded):
            images[row] = image.transpose(2, 0, 1)
    return torch.from_numpy(images)


def read_image(path: Path, size: int, crop: bool = False) -> np.ndarray:
    """One file, size x size x 3: squeezed, or with `crop` its central square."""
    image = open_image(path, 2 * size)
    if crop:
        image = image.crop(central_square(*image.size))
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC))


def open_image(path: Path, least_size: int = MAX_IMAGE_SIZE) -> Image.Image:
    """One file as upright RGB. Transparent parts become white."""
    try:
        with Image.open(path) as file:
            file.draft("RGB", (least_size, least_size))  # lets JPEG skip detail that resizing drops
            upright = ImageOps.exif_transpose(file)
        return to_rgb(upright, file.format)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        remedy = "convert it to PNG or remove it"
        if lacks_a_reader(path):
            remedy = 'for HEIC and AVIF, run pip install -e ".[photos]" in the clone'
        raise InputError(f"{path} cannot be read as an image ({error}); {remedy}") from None


def central_square(width: int, height: int) -> tuple[int, int, int, int]:
    """The left, top, right and bottom of what DINOv2's own processor keeps."""
    side = round(CROP_SHARE * min(width, height))
    left = (width - side) // 2
    top = (height - side) // 2
    return left, top, left + side, top + side


def lacks_a_reader(path: Path) -> bool:
    return path.suffix.lower() not in Image.registered_extensions()


def to_rgb(image: Image.Image, file_format: str | None) -> Image.Image:
    """Eight-bit RGB from any of Pillow's modes. F holds floats; I and I;16 hold wide integers."""
    if image.mode == "F" or (image.mode == "I" and file_format == "TIFF"):
        raise InputError("32-bit pixels have no fixed range")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255, not scale it
        grey = np.asarray(image) / LEVELS_16_BIT_PER_8_BIT
        image = Image.fromarray(grey.round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


# ---- A user's .npz file

NPZ_ARRAYS = ("x_train", "y_train", "x_test", "y_test", "labels", "ids", "classes")
NUMERIC_KINDS = "biuf"  # numpy's codes for booleans, integers, unsigned integers and floats


def load_npz(path: Path, counts: bool | None = None) -> Dataset:
    """x_train, and optionally labels (N x M), ids, classes, y_train, and x_test with y_test.

    With `counts`, labels holds each class's votes (N x C). Left at None, such labels are an error.
    """
    arrays = read_npz(path)
    x, x_test = npz_inputs(path, arrays)
    y = class_numbers(path, arrays, "y_train", len(x)).flatten()  # (N,)
    y_test = class_numbers(path, arrays, "y_test", len(x_test)).flatten()
    labels = class_numbers(path, arrays, "labels", len(x)).reshape(len(x), -1)  # (N, M)
    ids = to_names(arrays.get("ids", np.arange(len(x))), f"{path}: ids", len(x))

    if counts:
        classes = npz_counted_classes(path, arrays, classes_in(y) | classes_in(y_test))
        answers, voters = counts_to_answers(labels.clamp_min(0))
        test = numbered(x_test, y_test)[y_test != NO_LABEL]
        return Dataset(Items(x, y, ids), test, classes, answers, voters, is_anonymous=True)
    if counts is None:
        refuse_counts(path, labels)

    answered_classes = classes_in(labels)
    true_classes = classes_in(y) | classes_in(y_test)
    refuse_shifted_numbers(path, answered_classes, true_classes)

    classes, first_number = npz_classes(path, arrays, answered_classes | true_classes)
    y = count_from_zero(y, first_number)
    y_test = count_from_zero(y_test, first_number)
    labels = count_from_zero(labels, first_number)

    train = Items(x, y, ids)
    test = numbered(x_test, y_test)[y_test != NO_LABEL]
    if "labels" not in arrays:
        return Dataset(train, test, classes)
    annotators = [f"a{number}" for number in range(1, labels.shape[1] + 1)]
    return Dataset(train, test, classes, to_answers(labels), annotators)


def read_npz(path: Path) -> dict[str, np.ndarray]:
    """Those of NPZ_ARRAYS that the file holds. Nothing is unpickled."""
    if not zipfile.is_zipfile(path):
        remedy = "write one with numpy.savez, or give a table as .csv, .tsv, .jsonl or .xlsx"
        raise InputError(f"{path} is not an .npz file or a folder of images; {remedy}")
    try:
        with np.load(path, allow_pickle=False) as file:
            ignored = sorted(set(file) - set(NPZ_ARRAYS))
            if ignored:
                known = f"the arrays read are {', '.join(NPZ_ARRAYS)}"
                print(f"note: ignored {', '.join(ignored)}; {known}", file=sys.stderr)
            return {key: file[key] for key in NPZ_ARRAYS if key in file}
    except (ValueError, zipfile.BadZipFile, zlib.error) as error:
        remedy = "save plain arrays, and text with dtype=str"
        raise InputError(f"{path} cannot be read ({error}); {remedy}") from None


def npz_inputs(path: Path, arrays: dict[str, np.ndarray]) -> tuple[Tensor, Tensor]:
    """The training and the test inputs. Without y_test there is nothing to test on."""
    if "x_train" not in arrays:
        remedy = "save it as numpy.savez(file, x_train=...)"
        raise InputError(f"{path} has no array named x_train; {remedy}")
    x = to_inputs(arrays["x_train"], f"{path}: x_train")
    if "y_test" in arrays and "x_test" not in arrays:
        raise InputError(f"{path} has y_test but no x_test; save both, or neither")
    if "y_test" not in arrays:
        if "x_test" in arrays:
            print("note: without y_test, x_test is not tested on", file=sys.stderr)
        return x, x[:0]

    x_test = to_inputs(arrays["x_test"], f"{path}: x_test")
    if x_test.shape[1:] != x.shape[1:]:
        test_shape = arrays["x_test"].shape
        train_shape = arrays["x_train"].shape
        raise InputError(f"{path}: x_test is {test_shape}, unlike x_train, {train_shape}")
    return x, x_test


def to_inputs(x: np.ndarray, name: str) -> Tensor:
    """Check an array of features or images, and give it the layout of `Items.x`."""
    is_images = x.ndim == 4 and x.shape[3] == 3 and x.dtype == np.uint8
    is_features = x.ndim == 2 and x.dtype.kind in NUMERIC_KINDS
    if x.size == 0 or not (is_images or is_features):
        expected = "numbers N x D, or uint8 images N x H x W x 3"
        raise InputError(f"{name} is {x.dtype} {x.shape}; expected {expected}")

    if is_images:
        sides = x.shape[1:3]
        if max(sides) > MAX_IMAGE_SIZE:
            limit = f"the limit is {MAX_IMAGE_SIZE} a side"
            raise InputError(f"{name} has images of {sides} pixels; {limit}")
        return torch.from_numpy(x).permute(0, 3, 1, 2).contiguous()  # (N, 3, H, W)

    features = torch.from_numpy(np.ascontiguousarray(x, np.float64)).float()  # (N, D)
    is_finite = features.isfinite().all(1)  # (N,)
    if not is_finite.all():
        row = int((~is_finite).nonzero()[0])
        raise InputError(
            f"{name} has NaN or infinity in row {row} (counted from 0); fill or drop that row"
        )
    return features


def class_numbers(path: Path, arrays: dict[str, np.ndarray], key: str, rows: int) -> Tensor:
    """The array `key` as whole numbers. NaN, or no such array, means NO_LABEL."""
    values = arrays.get(key, np.full(rows, NO_LABEL))
    has_every_row = values.ndim in (1, 2) and len(values) == rows
    has_right_columns = key == "labels" or values.size == rows  # only labels may have several
    if not (has_every_row and has_right_columns):
        expected = f"a row for each of {rows} inputs"
        raise InputError(f"{path}: {key} has shape {values.shape}; expected {expected}")

    if values.dtype.kind in NUMERIC_KINDS:
        numbers = np.nan_to_num(values.astype(float), nan=NO_LABEL)
        is_whole = numbers == numbers.round()
        is_in_range = (numbers >= NO_LABEL) & (numbers <= MAX_CLASSES)
        if is_whole.all() and is_in_range.all():
            return torch.from_numpy(numbers).long()
    raise InputError(
        f"{path}: {key} must hold whole class numbers up to {MAX_CLASSES}, or -1 for none"
    )


def classes_in(labels: Tensor) -> set[int]:
    return set(labels.unique().tolist()) - {NO_LABEL}


def refuse_shifted_numbers(path: Path, answered_classes: set[int], true_classes: set[int]) -> None:
    """Answers counted from 1 beside a truth counted from 0, or the reverse, would train quietly."""
    one_up = {number + 1 for number in answered_classes}
    one_down = {number - 1 for number in answered_classes}
    if len(answered_classes) > 1 and true_classes in (one_up, one_down):
        remedy = "start both from 0"
        raise InputError(f"{path}: labels and the true classes are numbered one apart; {remedy}")


def refuse_counts(path: Path, labels: Tensor) -> None:
    """Counts or one-hot rows would pass for C annotators' answers. Two columns may well be that."""
    is_one_hot = labels.shape[1] > 2 and labels.min() >= 0 and (labels.sum(1) == 1).all()
    if is_one_hot:
        raise InputError(f"{path}: labels is one-hot, which {COUNTS_REMEDY}")
    if look_like_counts(labels.numpy()):
        raise InputError(f"{path}: labels {COUNTS_REMEDY}")


def npz_counted_classes(path: Path, arrays: dict[str, np.ndarray], true: set[int]) -> list[str]:
    """The names of the classes whose votes are the columns of labels."""
    if "labels" not in arrays or arrays["labels"].ndim != 2:
        raise InputError(f"--counts needs --labels, or an N x C array named labels in {path}")
    columns = arrays["labels"].shape[1]
    names = to_names(arrays.get("classes", np.arange(columns)), f"{path}: classes")
    if len(names) != columns or max(true, default=0) >= columns:
        remedy = "give a column for each class, and number the classes from 0"
        raise InputError(f"{path}: the {columns} columns of labels are not its classes; {remedy}")
    return names


def npz_classes(path: Path, arrays: dict[str, np.ndarray], used: set[int]) -> tuple[list[str], int]:
    """The names of the classes, and the number that the file gives to the first of them."""
    names = to_names(arrays.get("classes", np.array([])), f"{path}: classes")
    if not used:
        return names, 0
    lowest = min(used)
    highest = max(used)

    if names:
        if highest >= len(names):
            raise InputError(
                f"{path} uses class {highest} but names {len(names)} classes; number them from 0"
            )
        return names, 0

    # The numbers are the names, wherever they start.
    names = [str(number) for number in range(lowest, highest + 1)]
    if len(names) > 2 * len(used):  # most are unused: likely a code, such as 255, for no answer
        remedy = "close the gaps, and use -1 for none"
        raise InputError(f"{path}: the class numbers jump to {highest}; {remedy}")
    return names, lowest


def count_from_zero(labels: Tensor, first_number: int) -> Tensor:
    return torch.where(labels == NO_LABEL, NO_LABEL, labels - first_number)


def to_names(values: np.ndarray, name: str, count: int | None = None) -> list[str]:
    """An array as distinct strings: `count` of them, if that is given."""
    names = [
        value.decode() if isinstance(value, bytes) else str(value)
        for value in values.ravel().tolist()
    ]
    if count is not None and len(names) != count:
        raise InputError(f"{name} holds {len(names):,} names; give one for each of {count:,} rows")
    for text, times in Counter(names).items():
        if times > 1:
            raise InputError(f"{name} holds {text!r} twice or more; each name must be its own")
    return names
