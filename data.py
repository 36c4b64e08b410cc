"""Instance-dependent noise, and the data set loaders. Works when copied alone.

A loader raises ValueError, with the cause and the remedy, for anything wrong in the files.
"""

import json
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import sklearn.datasets
import torch
import torchvision
from PIL import Image, ImageOps
from scipy.stats import truncnorm
from torch import Tensor

MAX_CLASSES, MAX_ANNOTATORS, MAX_IMAGE_SIZE = 5_000, 100_000, 2_048
IMAGE_NAME = re.compile(r"[^.].*\.(jpe?g|jfif|png|bmp|gif|tiff?|webp|avif|heic|p[pg]m)", re.IGNORECASE | re.DOTALL)


def instance_dependent_noise(x: Tensor, y: Tensor, num_classes: int, rate: float, seed: int) -> Tensor:
    """One synthetic annotator's labels (Xia et al. 2020). `rate` is a fraction; `x` is raw, not standardised.

    An item of class c is flipped with probability q ~ N(rate, 0.1^2), truncated to [0, 1], to a class drawn from
    softmax(x W_c) with c excluded. Each W_c is a standard normal matrix.
    """
    if not 0 <= rate <= 1:
        raise ValueError(f"the noise rate is a fraction from 0 to 1, not {rate}")
    labels, flat = y.cpu().numpy().astype(np.int64), x.flatten(1).cpu().numpy()
    if rate > 0:
        rng, truth = np.random.default_rng(seed), labels.copy()
        q = truncnorm.rvs(-rate / 0.1, (1 - rate) / 0.1, rate, 0.1, size=len(y), random_state=rng)
        flipped = rng.random(len(y)) < q
        for c in range(num_classes):
            rows, weights = flipped & (truth == c), rng.standard_normal((flat.shape[1], num_classes), np.float32)
            logits = flat[rows].astype(np.float32) @ weights
            logits[:, c] = -np.inf
            labels[rows] = (logits + rng.gumbel(size=logits.shape)).argmax(1)  # a draw from the softmax
    return torch.from_numpy(labels).to(y.device)


@dataclass
class Items:
    """Inputs with their names and true classes (-1 where unknown). Image `files` stand in for `x` until read."""

    x: Tensor  # float32 features N x D, or uint8 images N x 3 x H x W
    y: Tensor
    ids: list[str]
    files: list[Path] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def is_image(self) -> bool:
        return bool(self.files) or self.x.ndim == 4

    def __getitem__(self, index: Tensor) -> "Items":
        rows = torch.arange(len(self))[index].tolist()
        files = [self.files[i] for i in rows] if self.files else []
        return Items(self.x[index], self.y[index], [self.ids[i] for i in rows], files)


@dataclass
class Dataset:
    train: Items
    test: Items  # may be empty
    classes: list[str]  # empty until a label table names them
    answers: Tensor = field(default_factory=lambda: torch.zeros(0, 3, dtype=torch.long))  # (item, annotator, class)
    annotators: list[str] = field(default_factory=list)

    def keep(self, mask: Tensor) -> "Dataset":
        """Only the training items under a boolean mask, with their answers."""
        answers = self.answers[mask[self.answers[:, 0]]]
        answers[:, 0] = (mask.cumsum(0) - 1)[answers[:, 0]]
        return replace(self, train=self.train[mask], answers=answers)


def to_answers(labels: Tensor) -> Tensor:
    """An N x M matrix, with -1 for no answer, as K x 3 rows of (item, annotator, class)."""
    return torch.cat([(labels >= 0).nonzero(), labels[labels >= 0][:, None]], 1)


def numbered(x: Tensor, y: Tensor) -> Items:
    return Items(x, y, [str(i) for i in range(len(x))])


def from_files(root: Path, names: Sequence[str], y: Sequence[int]) -> Items:
    return Items(torch.zeros(len(names), 0), torch.tensor(y, dtype=torch.long), list(names), [root / n for n in names])


# ---- Images


def read_image(path: Path, size: int) -> np.ndarray:
    """One file as upright RGB, size x size x 3. Transparent parts become white."""
    try:
        with Image.open(path) as file:
            file.draft("RGB", (2 * size, 2 * size))  # lets JPEG skip detail that the resize would drop
            image = ImageOps.exif_transpose(file)
        if image.mode == "F" or (image.mode == "I" and file.format == "TIFF"):
            raise ValueError("32-bit pixels have no fixed range")
        if image.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255, not scale it
            image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return np.asarray(image.convert("RGB").resize((size, size), Image.Resampling.BICUBIC))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"{path} cannot be read as an image ({error}); convert it to PNG or remove it") from None


def read_images(files: Sequence[Path], size: int) -> Tensor:
    """Image files as uint8, N x 3 x size x size."""
    images = np.empty((len(files), 3, size, size), np.uint8)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for i, image in enumerate(pool.map(lambda path: read_image(path, size), files)):
            images[i] = image.transpose(2, 0, 1)
    return torch.from_numpy(images)


def list_images(root: Path) -> list[str]:
    """Relative paths of the images at any depth, leaving out hidden files and a run's own pictures."""
    names = []
    for folder, folders, files in os.walk(root, followlinks=True, onerror=lambda error: print(error, file=sys.stderr)):
        above = {path.resolve() for path in (Path(folder), *Path(folder).parents)}  # a link back up would loop
        folders[:] = [n for n in folders if not re.match(r"\.|__MACOSX", n) and Path(folder, n).resolve() not in above]
        ours = {"curves.png", "review.png"} if "checkpoint.pt" in files else set()
        names += [Path(folder, n).relative_to(root).as_posix() for n in set(files) - ours if IMAGE_NAME.fullmatch(n)]
    if odd := [name for name in names if re.search("[\ud800-\udfff]", name)]:
        raise ValueError(f"the file name {odd[0]!a} is not UTF-8; rename it")
    if not names:
        raise ValueError(f"{root} holds no images; expected files such as .jpg or .png, at any depth")
    return sorted(names)


# ---- Users' own data


def load_folder(root: Path) -> Dataset:
    """Every image under `root`. train/<class>/ gives true labels, and test/<class>/ a test set."""
    names = list_images(root)
    parts = [name.split("/") for name in names]
    found = [p[1] if len(p) > 2 and p[0].lower() in ("train", "test") else None for p in parts]
    if len(set(found) - {None}) == 1:  # such as train/images/: one folder is no classification
        found = [None] * len(names)
    spelling = {name.casefold(): name for name in found if name}
    number = {key: i for i, key in enumerate(sorted(spelling))}
    items = from_files(root, names, [number[name.casefold()] if name else -1 for name in found])
    is_test = torch.tensor([p[0].lower() == "test" for p in parts]) & (items.y >= 0)
    return Dataset(items[~is_test], items[is_test], [spelling[key] for key in number])


def read_npz(path: Path) -> dict[str, np.ndarray]:
    """The arrays of the layout that an .npz file holds. Nothing is unpickled."""
    known = ("x_train", "y_train", "x_test", "y_test", "labels", "ids", "classes")
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is not an .npz file or a folder of images; write one with numpy.savez")
    try:
        with np.load(path, allow_pickle=False) as file:
            if ignored := sorted(set(file) - set(known)):
                print(f"note: ignored {', '.join(ignored)}; the arrays read are {', '.join(known)}", file=sys.stderr)
            return {key: file[key] for key in known if key in file}
    except (ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} cannot be read ({error}); save plain arrays, and text with dtype=str") from None


def to_inputs(x: np.ndarray, name: str) -> Tensor:
    """Check an array of features or images, and give it the layout of `Items.x`."""
    if x.ndim == 4 and x.shape[3] == 3 and x.dtype == np.uint8 and x.size:
        if max(x.shape[1:3]) > MAX_IMAGE_SIZE:
            raise ValueError(f"{name} has images of {x.shape[1:3]} pixels; the limit is {MAX_IMAGE_SIZE} a side")
        return torch.from_numpy(x).permute(0, 3, 1, 2).contiguous()
    if x.ndim != 2 or x.dtype.kind not in "biuf" or not x.size:
        raise ValueError(f"{name} is {x.dtype} {x.shape}; expected numbers N x D, or uint8 images N x H x W x 3")
    features = torch.from_numpy(np.ascontiguousarray(x, np.float64)).float()
    if len(bad := (~features.isfinite().all(1)).nonzero()):
        raise ValueError(f"{name} has NaN or infinity in row {int(bad[0])} (counted from 0); fill or drop that row")
    return features


def to_names(values: np.ndarray, name: str, count: int | None = None) -> list[str]:
    names = [value.decode() if isinstance(value, bytes) else str(value) for value in values.ravel().tolist()]
    if len(set(names)) < len(names) or count not in (None, len(names)):
        raise ValueError(f"{name} holds a name twice, or not one for each row; each must have its own")
    return names


def load_npz(path: Path) -> Dataset:
    """x_train, and optionally labels (N x M, -1 for none), ids, classes, y_train, and x_test with y_test."""
    arrays = read_npz(path)
    if "x_train" not in arrays:
        raise ValueError(f"{path} has no array named x_train; save it as numpy.savez(file, x_train=...)")
    x = to_inputs(arrays["x_train"], f"{path}: x_train")
    x_test = to_inputs(arrays["x_test"], f"{path}: x_test") if {"x_test", "y_test"} <= set(arrays) else x[:0]
    if x_test.shape[1:] != x.shape[1:]:
        raise ValueError(f"{path}: x_test is {arrays['x_test'].shape}, unlike x_train, {arrays['x_train'].shape}")

    def class_numbers(key: str, rows: int) -> Tensor:
        values = arrays.get(key, np.full(rows, -1))
        if values.shape[:1] != (rows,) or values.ndim > 2 or (key != "labels" and values.size != rows):
            raise ValueError(f"{path}: {key} has shape {values.shape}; expected a row for each of {rows} inputs")
        numbers = np.nan_to_num(values.astype(float), nan=-1) if values.dtype.kind in "biuf" else np.array([-2])
        if ((numbers != numbers.round()) | (numbers < -1) | (numbers > MAX_CLASSES)).any():
            raise ValueError(f"{path}: {key} must hold whole class numbers up to {MAX_CLASSES}, or -1 for none")
        return torch.from_numpy(numbers).long()

    y, y_test = class_numbers("y_train", len(x)).flatten(), class_numbers("y_test", len(x_test)).flatten()
    labels = class_numbers("labels", len(x)).reshape(len(x), -1)
    used = torch.cat([values[values >= 0] for values in (y, y_test, labels)]).unique()
    said, true = ({*values[values >= 0].tolist()} for values in (labels, torch.cat([y, y_test])))
    if len(said) > 1 and true in ({c + 1 for c in said}, {c - 1 for c in said}):
        raise ValueError(f"{path}: labels and the true classes are numbered one apart; start both from 0")
    if labels.shape[1] > 2 and said == {0, 1} and (labels.sum(1) == 1).all() and (labels >= 0).all():
        raise ValueError(f"{path}: labels looks one-hot; give class numbers, with a column per annotator")
    classes = to_names(arrays.get("classes", np.array([])), f"{path}: classes")
    if classes and len(used) and used.max() >= len(classes):
        raise ValueError(f"{path} uses class {int(used.max())} but names {len(classes)} classes; number them from 0")
    if not classes and len(used):  # the numbers are the names, wherever they start
        classes = [str(c) for c in range(used[0], used[-1] + 1)]
        if len(classes) > 2 * len(used):
            raise ValueError(f"{path}: the class numbers jump to {classes[-1]}; close the gaps, and use -1 for none")
        y, y_test, labels = ((values - used[0]).clamp_min(-1) for values in (y, y_test, labels))
    ids = to_names(arrays.get("ids", np.arange(len(x))), f"{path}: ids", len(x))
    annotators = [f"a{m + 1}" for m in range(labels.shape[1])] if "labels" in arrays else []
    return Dataset(Items(x, y, ids), numbered(x_test, y_test)[y_test >= 0], classes, to_answers(labels), annotators)


# ---- Named data sets


def load_digits() -> Dataset:
    """scikit-learn's 1,797 handwritten digits as 64 features; every fourth is a test item."""
    pixels, digits = sklearn.datasets.load_digits(return_X_y=True)
    x, y, is_test = torch.tensor(pixels).float(), torch.tensor(digits).long(), torch.arange(len(digits)) % 4 == 3
    return Dataset(numbered(x[~is_test], y[~is_test]), numbered(x[is_test], y[is_test]), list("0123456789"))


def load_cifar(name: str, data_dir: Path) -> Dataset:
    """cifar10 or cifar100: class folders under data_dir/name if present, else torchvision's download."""
    root = data_dir / name
    with expect(root, "class folders train/<class>/ and test/<class>/", "https://www.cs.toronto.edu/~kriz/cifar.html"):
        if (root / "train").is_dir():
            dataset = load_folder(root)
            train, test = (Items(read_images(p.files, 32), p.y, p.ids) for p in (dataset.train, dataset.test))
            return Dataset(train, test, dataset.classes)
        source = torchvision.datasets.CIFAR100 if name == "cifar100" else torchvision.datasets.CIFAR10
        parts = [source(data_dir, train=train, download=True) for train in (True, False)]
        train, test = (numbered(to_inputs(part.data, name), torch.tensor(part.targets)) for part in parts)
        return Dataset(train, test, parts[0].classes)


def load_chaoyang(root: Path) -> Dataset:
    """Colon slides, each read by three pathologists (Zhu et al. 2022)."""
    with expect(root, "train_label.json, test.json, train/ and test/", "https://github.com/bupt-ai-cz/HSA-NRL"):
        lists = [json.loads((root / name).read_bytes()) for name in ("train_label.json", "test.json")]
        train, test = (from_files(root, [r["name"] for r in rows], [r["label"] for r in rows]) for rows in lists)
        answers = to_answers(torch.tensor([[row[f"label_{who}"] for who in "ABC"] for row in lists[0]]))
    return Dataset(train, test, ["normal", "serrated", "adenocarcinoma", "adenoma"], answers, list("ABC"))


def load_dopanim(root: Path, per_image: int | None = None, variant: str = "worst", seed: int = 0) -> Dataset:
    """Look-alike animals (Herde et al. 2024). Keeps `per_image` answers: wrong ones first (worst), or any (rand)."""
    layout = "task_data.json, annotation_data.json and <split>/<class>/<id>.jpeg"
    with expect(root, layout, "https://zenodo.org/records/11479589"):
        tasks, notes = (json.loads((root / f"{name}_data.json").read_bytes()) for name in ("task", "annotation"))
        classes, rng = sorted({task["taxon_name"] for task in tasks.values()}), np.random.default_rng(seed)
        parts = []
        for split in ("train", "test"):
            taxa = {key: task["taxon_name"] for key, task in tasks.items() if task["split"] == split}
            names = [f"{split}/{taxon}/{key}.jpeg" for key, taxon in taxa.items()]
            parts.append(from_files(root, names, [classes.index(taxon) for taxon in taxa.values()]))
        row = {path.stem: i for i, path in enumerate(parts[0].files)}
        annotators = list(dict.fromkeys(str(note["annotator_id"]) for note in notes.values()))
        labels = np.full((len(row), len(annotators)), -1)
        for note in notes.values():
            if (i := row.get(str(note["observation_id"]))) is not None:
                top = max(note["likelihoods"].values())
                tied = [classes.index(name) for name, value in note["likelihoods"].items() if value == top]
                labels[i, annotators.index(str(note["annotator_id"]))] = rng.choice(tied)
    last = rng.random(labels.shape) + 2 * (labels < 0) + (variant == "worst") * (labels == parts[0].y[:, None].numpy())
    labels[last.argsort(1).argsort(1) >= (per_image or len(annotators))] = -1
    return Dataset(parts[0], parts[1], classes, to_answers(torch.from_numpy(labels)), annotators)


def load_flickr_ldl(root: Path, per_image: int = 3, seed: int = 0) -> Dataset:
    """Emotion votes without voters (Yang et al. 2017): `per_image` are drawn, and the plurality of all is the truth."""
    with expect(root, "images/ and ground_truth.txt", "the authors of Flickr_LDL (Yang, Sun and Sun, AAAI 2017)"):
        lines = (root / "ground_truth.txt").read_text("utf-8-sig").splitlines()
        header, *rows = (line.split() for line in lines if line.strip())
        counts = np.array([[int(count) for count in row[1:]] for row in rows])
        if counts.shape[1] != 8 or len(header) < 8 or header[-1].isdigit():
            raise ValueError("not a header, then a file name and eight counts per line")
    if per_image > counts.sum(1).min():
        raise ValueError(f"an image has only {counts.sum(1).min()} votes; lower --annotators")
    fixed, rng = np.random.default_rng(0), np.random.default_rng([seed, 1])  # truth and split ignore the run's seed
    items = from_files(root / "images", [r[0] for r in rows], (counts + fixed.random(counts.shape)).argmax(1).tolist())
    is_test = torch.from_numpy(fixed.permutation(len(rows)) < len(rows) // 5)
    votes = torch.tensor(np.array([rng.permutation(np.arange(8).repeat(row))[:per_image] for row in counts]))
    voters = [f"vote{m + 1}" for m in range(per_image)]
    return Dataset(items[~is_test], items[is_test], header[-8:], to_answers(votes[~is_test]), voters)


@contextmanager
def expect(root: Path, layout: str, source: str) -> Iterator[None]:
    """Turn a missing or misshapen data set into a message that says what belongs where."""
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(f"cannot load {root} ({cause}); it should hold {layout}, from {source}") from None
