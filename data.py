"""Synthetic noise, files of labels, the digits and the paper's data sets. Works when copied alone.

This is where the input of Algorithm 1 comes from: the noisy data set D^(m) of each annotator m.
All of them share one `Dataset`, whose answers are rows of (item, annotator, class).

Shapes: N items of D features (or H x W pixels), C classes, M annotators, K answers.
"""

import json
import re
import socket
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import sklearn.datasets
import torch
import torchvision
from PIL import Image, ImageOps
from scipy.stats import truncnorm
from torch import Tensor
from torchvision.transforms.v2 import functional as TF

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

NO_LABEL = -1  # an unknown true class, or no answer
MAX_ANNOTATORS = 100_000
MAX_IMAGE_SIZE = 2_048  # pixels a side


class InputError(ValueError):
    """A mistake in a user's flags or files, and not in code. A command says it in one line."""


@dataclass
class Items:
    """Inputs with their names and true classes. Image `files` may stand in for `x`."""

    x: Tensor  # float32 features (N, D), or uint8 images (N, 3, H, W); else (N, 0)
    y: Tensor  # (N,), NO_LABEL where unknown
    ids: list[str]
    files: list[Path] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def is_image(self) -> bool:
        return bool(self.files) or self.x.ndim == 4

    def __getitem__(self, index: Tensor) -> "Items":
        """The items at these row numbers, or under this boolean mask."""
        rows = torch.arange(len(self))[index].tolist()
        ids = [self.ids[row] for row in rows]
        files = [self.files[row] for row in rows] if self.files else []
        return Items(self.x[index], self.y[index], ids, files)

    def pixels(self, size: int, crop: bool = False) -> Tensor:
        """uint8 images, N x 3 x size x size."""
        return read_images(self.files, size, crop) if self.files else to_square(self.x, size, crop)


D = TypeVar("D", bound="Dataset")  # or the package's, which holds more


@dataclass
class Dataset:
    """Items, and the annotators' answers about those in `train`."""

    train: Items
    test: Items
    classes: list[str]
    # (K, 3): rows of (item, annotator, class), which index train, annotators and classes
    answers: Tensor = field(default_factory=lambda: torch.zeros(0, 3, dtype=torch.long))
    annotators: list[str] = field(default_factory=list)

    def keep(self: D, mask: Tensor) -> D:
        """Only the training items under a boolean mask, with their answers."""
        is_about_kept_item = mask[self.answers[:, 0]]  # (K,)
        answers = self.answers[is_about_kept_item]
        new_row = mask.cumsum(0) - 1  # (N,): each kept item's place among the kept
        answers[:, 0] = new_row[answers[:, 0]]
        return replace(self, train=self.train[mask], answers=answers)


def to_answers(labels: Tensor) -> Tensor:
    """An N x M matrix, with NO_LABEL for no answer, as K x 3 rows of (item, annotator, class)."""
    item, annotator = (labels >= 0).nonzero(as_tuple=True)  # (K,) each
    return torch.stack([item, annotator, labels[item, annotator]], dim=1)


def numbered(x: Tensor, y: Tensor) -> Items:
    """Items that are named by their row numbers."""
    return Items(x, y, ids=[str(row) for row in range(len(x))])


def from_files(root: Path, names: Sequence[str], y: Sequence[int]) -> Items:
    """Items that are named by their paths under `root`. No file is read yet."""
    files = [root / name for name in names]
    return Items(torch.zeros(len(names), 0), torch.tensor(y).long(), list(names), files)


# ---- From a data set to each network's labels

DEFAULT_ANNOTATORS = 3  # where they are synthesised or drawn
SHUFFLES = 100  # of the true labels, to see what chance does
LUCK = 3  # standard deviations of those, by which answers must beat their mean
FEWEST_TO_JUDGE = 100  # answered items, besides those of the commonest true class


def read_noise(noise: str, annotators: int | None) -> list[tuple[str, float]]:
    """'idn50' or 'idn30,sym50,pair40' as a kind and a rate for each synthetic annotator."""
    noises = []
    for part in noise.split(","):
        match = re.fullmatch(r"(.*\D)(\d\d?)", part.strip().lower())
        if match is None or match[1] not in NOISES:
            remedy = f"write idn0 to idn99, the same with any of {', '.join(NOISES)}, or a list"
            raise InputError(f"--noise {noise} is not understood; {remedy} as in idn30,sym50")
        noises.append((match[1], int(match[2]) / 100))
    if len(noises) == 1:
        return noises * (annotators or DEFAULT_ANNOTATORS)
    if annotators not in (None, len(noises)):
        problem = f"--noise lists {len(noises)} rates but --annotators is {annotators}"
        raise InputError(f"{problem}; drop --annotators")
    return noises


def synthesise(dataset: D, noises: Sequence[tuple[str, float]], seed: int) -> D:
    """Replace the answers by synthetic annotators'. Adding more leaves the first ones the same."""
    is_known = dataset.train.y >= 0  # (N,)
    known = dataset.train[is_known]
    x = known.pixels(CIFAR_SIZE) if known.files else known.x
    labels = torch.full((len(is_known), len(noises)), NO_LABEL)  # (N, M)
    for annotator, (kind, rate) in enumerate(noises):
        own_seed = seed * MAX_ANNOTATORS + annotator  # shared with no other run's annotator
        labels[is_known, annotator] = NOISES[kind](x, known.y, len(dataset.classes), rate, own_seed)
    names = [f"synthetic{number}" for number in range(1, len(noises) + 1)]
    return replace(dataset, answers=to_answers(labels), annotators=names)


CIFAR_N_FILES = ("CIFAR-10_human.pt", "CIFAR-100_human.pt")
LABEL_FILES: dict[str, Callable[[Path], Any]] = {  # none of these runs a file's code
    ".json": lambda path: json.loads(path.read_bytes()),
    ".npy": lambda path: np.load(path, allow_pickle=False),
    ".pt": lambda path: torch.load(path, map_location="cpu", weights_only=True),
    ".pth": lambda path: torch.load(path, map_location="cpu", weights_only=True),
}


def read_numbers(path: Path) -> np.ndarray:
    if path.name in CIFAR_N_FILES:
        raise InputError(f"{path} is CIFAR-N's; in a clone, use --dataset cifar100n or cifar10n")
    if path.suffix.lower() not in LABEL_FILES:
        raise InputError(f"{path} is not .json, .npy or .pt; save its labels with numpy.save")
    with expect(path, "only class numbers", "numpy.save, or as a bare list or tensor"):
        return np.asarray(LABEL_FILES[path.suffix.lower()](path), float)


def read_labels(path: Path, items: int, classes: int) -> Tensor:
    """A file's class numbers (N, M), with -1 or NaN for none."""
    values = read_numbers(path)
    if values.ndim not in (1, 2) or len(values) != items:
        raise InputError(f"{path} has shape {values.shape}; the {items} items need a row each")
    values = np.where(np.isnan(values), NO_LABEL, values)
    strays = np.setdiff1d(values, range(NO_LABEL, classes))
    if len(strays):
        raise InputError(f"{path} holds {strays[0]:g}; give classes 0 to {classes - 1}, or -1")
    if (values == NO_LABEL).all():
        raise InputError(f"{path} holds no answers, as -1 and NaN stand for none")
    return torch.from_numpy(values).long().reshape(items, -1)


def can_judge(answers: Tensor, truth: Tensor) -> bool:
    """Whether the answers are about enough known items to tell right ones from shuffled ones."""
    known = truth[answers[:, 0].unique()]
    sizes = known[known >= 0].bincount(minlength=1)  # (C,)
    return bool(sizes.sum() - sizes.max() >= FEWEST_TO_JUDGE)


def is_at_chance(answers: Tensor, truth: Tensor, luck: float = LUCK) -> bool:
    """A permutation test: whether the answers match shuffled true labels about as often."""
    if not can_judge(answers, truth):
        return False
    item, _, label = answers[truth[answers[:, 0]] >= 0].unbind(1)
    answered, place = item.unique(return_inverse=True)
    rng = np.random.default_rng(0)
    shuffles = (truth[rng.permutation(answered.numpy())] for _ in range(SHUFFLES))
    by_chance = [int((label == shuffled[place]).sum()) for shuffled in shuffles]
    return bool((label == truth[item]).sum() <= np.mean(by_chance) + luck * np.std(by_chance))


def with_labels(dataset: D, paths: Sequence[Path]) -> D:
    """Replace the answers by those in files. Each column that has any is an annotator."""
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("--labels has one file twice; give each annotator's once")
    truth = dataset.train.y  # which only checks their order
    matrices = [read_labels(path, len(truth), len(dataset.classes)) for path in paths]
    groups: dict[str, list[Tensor]] = {}
    for path, answers in zip(paths, map(to_answers, matrices), strict=True):
        name = str(path) if can_judge(answers, truth) else "the pool of the small files"
        groups.setdefault(name, []).append(answers)
    for name, parts in groups.items():
        if is_at_chance(torch.cat(parts), truth):
            remedy = "check its order of items and its class numbers (see docs/paper.md)"
            raise InputError(f"{name} matches the true labels no better than chance; {remedy}")

    labels = torch.cat(matrices, dim=1)  # (N, M)
    active = (labels >= 0).any(0).nonzero().flatten().tolist()
    names = [str(column) for column in active]
    return replace(dataset, answers=to_answers(labels[:, active]), annotators=names)


def first_annotators(dataset: D, count: int) -> D:
    present = len(dataset.annotators)
    if count > present:
        raise InputError(f"--annotators is {count}, but the data has {present}; lower it")
    _, annotator, _ = dataset.answers.unbind(1)
    answers = dataset.answers[annotator < count]
    return replace(dataset, answers=answers, annotators=dataset.annotators[:count])


def sample(size: int, count: int, seed: int) -> Tensor:
    """A seeded boolean mask with `count` of `size` true."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randperm(size, generator=generator) < count


def limit(dataset: D, count: int, seed: int) -> D:
    """At most `count` training items and as many test items, chosen at random."""
    train_mask = sample(len(dataset.train), count, seed)
    test_mask = sample(len(dataset.test), count, seed)
    return replace(dataset.keep(train_mask), test=dataset.test[test_mask])


def has_own_networks(answers: Tensor, items: int) -> bool:
    """Whether each annotator can carry a network: two or more, each with half of the items."""
    given = answers[:, 1].bincount()
    return len(given) >= 2 and bool((2 * given >= items).all())


def columns(answers: Tensor, items: int) -> Tensor:
    """The answers as an (N, M) matrix, with a column per annotator and -1 for no answer."""
    item, annotator, label = answers.unbind(1)
    matrix = label.new_full((items, int(annotator.max()) + 1), -1)
    matrix[item, annotator] = label
    return matrix


def deal(answers: Tensor, items: int, networks: int | None, seed: int, epoch: int = 0) -> Tensor:
    """Each network's labels, (N, M). With networks=None each annotator has a network.

    Ours: a crowd's workers, such as dopanim's, have too few answers for that. So each item's are
    shuffled and dealt like cards, starting again when they run out. An item with more answers than
    networks goes on through them in the next epoch, so that all are used.
    """
    if networks is None:
        return columns(answers, items)
    shuffle = torch.randperm(len(answers), generator=torch.Generator().manual_seed(seed))
    item, _, label = answers[shuffle.to(answers.device)].unbind(1)
    deck = label[item.argsort(stable=True)]  # (K,): item 0's answers, then item 1's, and so on
    count = item.bincount(minlength=items)[:, None]  # (N, 1)
    start = count.cumsum(0) - count

    already_dealt = torch.where(count > networks, epoch * networks, 0)  # (N, 1)
    turn = already_dealt + torch.arange(networks, device=item.device)  # (N, M)
    position = start + turn % count.clamp_min(1)
    return torch.where(count > 0, deck[position.clamp_max(len(deck) - 1)], -1)


# ---- The data sets

CIFAR_SIZE = 32  # pixels a side
STALL_SECONDS = 60  # after which a silent download has failed
FLICKR_EMOTIONS = 8


@contextmanager
def expect(root: Path, layout: str, source: str) -> Iterator[None]:
    """Turn a missing or misshapen file or folder into a message that says what belongs where."""
    try:
        yield
    except Exception as error:  # JSON, Pillow and torch each have kinds of their own
        first_sentence, _, _ = str(error).partition(". ")  # the rest is for programmers
        cause = f"{type(error).__name__}: {first_sentence}"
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
    """cifar100 or cifar10: class folders under data_dir/name, or else torchvision's download."""
    root = data_dir / name
    if not (root / "train").is_dir():
        return load_cifar_archive(name, data_dir)
    with expect(root, "class folders train/<class>/ and test/<class>/", "CIFAR's archive"):
        classes = sorted({path.parent.name for path in cifar_files(root / "train")})

        def items(part: str) -> Items:
            files = cifar_files(root / part)
            y = torch.tensor([classes.index(path.parent.name) for path in files])
            names = [path.relative_to(root).as_posix() for path in files]
            return Items(read_images(files, CIFAR_SIZE), y, names)

        return Dataset(items("train"), items("test"), classes)


def cifar_files(part: Path) -> list[Path]:
    files = [path for path in part.glob("[!._]*/*") if IMAGE_NAME.fullmatch(path.name)]
    if not files:
        raise InputError(f"{part.name}/ has no class folders of images")
    return sorted(files, key=Path.as_posix)


def load_cifar_archive(name: str, data_dir: Path) -> Dataset:
    archive = getattr(torchvision.datasets, name.upper())
    source = f"{archive.url}; put it into --data-dir from anywhere, as its checksum is verified"
    usual_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(STALL_SECONDS)  # torchvision sets none
    try:
        with expect(data_dir, archive.filename, source):
            train = archive(data_dir, train=True, download=True)
            test = archive(data_dir, train=False, download=True)
    finally:
        socket.setdefaulttimeout(usual_timeout)

    def items(part: Any) -> Items:
        x = torch.from_numpy(part.data).permute(0, 3, 1, 2).contiguous()  # (N, 3, H, W)
        return numbered(x, torch.tensor(part.targets))

    return Dataset(items(train), items(test), test.classes)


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
    with expect(root, "images/ and ground_truth.txt", "a third party's copy (see docs/paper.md)"):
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


# ---- Images

IMAGE_NAME = re.compile(
    r"[^.].*\.(jpe?g|jfif|png|bmp|gif|tiff?|webp|avif|heic|p[pg]m)", re.IGNORECASE | re.DOTALL
)
CROP_SHARE = 224 / 256  # of the short side, as in DINOv2's own processor


def open_image(path: Path, least_size: int) -> Image.Image:
    """One file as upright RGB."""
    with expect(path, "an 8-bit image", "the data set"), Image.open(path) as file:
        if file.mode.startswith(("I", "F")):
            raise InputError("its values would be clipped at 255")
        file.draft("RGB", (least_size, least_size))  # lets JPEG skip detail that resizing drops
        return ImageOps.exif_transpose(file).convert("RGB")


def read_images(
    files: Sequence[Path], size: int, crop: bool = False, open_file: Callable = open_image
) -> Tensor:
    """Image files as uint8, N x 3 x size x size."""
    images = np.empty((len(files), 3, size, size), np.uint8)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        squares = pool.map(lambda path: to_square(open_file(path, 2 * size), size, crop), files)
        for row, square in enumerate(squares):
            images[row] = np.asarray(square).transpose(2, 0, 1)
    return torch.from_numpy(images)


def to_square(image: Tensor | Image.Image, size: int, crop: bool) -> Any:
    """Pillow's image, or a batch (N, 3, H, W): squeezed, or with `crop` its central square."""
    if crop:
        height, width = TF.get_size(image)
        side = round(CROP_SHARE * min(height, width))
        image = TF.crop(image, (height - side) // 2, (width - side) // 2, side, side)
    return TF.resize(image, [size, size], TF.InterpolationMode.BICUBIC)
