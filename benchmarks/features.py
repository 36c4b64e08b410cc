"""Build the DINOv2 features and the answers behind the README's table, from their public sources.

It needs the dino extra. docs/results.md says what to put under --data-dir.
"""

import csv
import io
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from retina import console, files, flags, hardware
from retina.datasets import named
from retina.encoders import backbones
from retina.encoders.cache import Cache
from retina.encoders.encode import encode, plan
from retina.items import Dataset, Items, from_files
from retina.paper import data
from retina.settings import Settings

SEED = 0  # of the samples, and of the synthetic annotators
CIFAR_ITEMS = 10_000
_CIFAR_10N_TEST_ITEMS = 3_000
_CIFAR_SIDE = 84  # pixels, as DINOv2 is given them
_LABELME_SIDE = 168
_SYNTHETIC_ANNOTATORS = 5
_NOISE_RATES = {"idn50": 0.5, "idn70": 0.7}
_WORKER_COLUMNS = ["Worker1-id", "Worker2-id", "Worker3-id"]

# Each table of answers, by the end of its file's name. All have the same items.
Tables = dict[str, Dataset]


def labelme(data_dir: Path) -> Tables:
    """Scenes, with the answers of Mechanical Turk workers (Rodrigues et al. 2017)."""
    root = data_dir / "LabelMe"
    source = "data/LabelMe in https://github.com/pilot7747/crowd-embeddings"
    with data.expect(root, "answers.txt, the lists of files and labels, train/ and test/", source):
        parts = []
        classes: dict[int, str] = {}
        for part in ("train", "test"):
            names = (root / f"filenames_{part}.txt").read_text().split()
            folders = (root / f"labels_{part}_names.txt").read_text().split()
            y = np.loadtxt(root / f"labels_{part}.txt", int).tolist()
            paths = [f"{folder}/{name}" for folder, name in zip(folders, names, strict=True)]
            parts.append(from_files(root / part, paths, y))
            classes |= dict(zip(y, folders, strict=True))
        labels = torch.from_numpy(np.loadtxt(root / "answers.txt", int))  # (N, workers)

    train, test = parts
    class_names = [classes[number] for number in range(len(classes))]
    workers = [f"w{number}" for number in range(labels.shape[1])]
    return {"answers": Dataset(train, test, class_names, data.to_answers(labels), workers)}


def cifar10n(data_dir: Path) -> Tables:
    """CIFAR-10's first images, with each answer under its worker's id (Wei et al. 2022)."""
    path = data_dir / "side_info_cifar10N.csv"
    with data.expect(data_dir, path.name, "https://github.com/UCSC-REAL/cifar-10-100n"):
        who = []
        for batch in csv.DictReader(path.read_text().splitlines()):
            first, last = map(int, batch["Image-batch"].split("--"))
            who += [[int(batch[column]) for column in _WORKER_COLUMNS]] * (last - first + 1)

    dataset = named.load(Settings(dataset="cifar10n", data_dir=data_dir))
    item, column, label = dataset.answers.unbind(1)
    worker = torch.tensor(who)[item, column]
    workers = [f"w{number}" for number in range(int(worker.max()) + 1)]
    dataset = replace(dataset, answers=torch.stack([item, worker, label], 1), annotators=workers)

    dataset = dataset.keep(torch.arange(len(dataset.train)) < CIFAR_ITEMS)
    test = dataset.test[data.sample(len(dataset.test), _CIFAR_10N_TEST_ITEMS, SEED)]
    return {"answers": replace(dataset, test=test)}


def cifar100(data_dir: Path) -> Tables:
    """A sample of CIFAR-100 (Krizhevsky 2009), with synthetic annotators who see the pixels."""
    dataset = data.limit(
        named.load(Settings(dataset="cifar100", data_dir=data_dir)), CIFAR_ITEMS, SEED
    )
    return {
        name: data.synthesise(dataset, [("idn", rate)] * _SYNTHETIC_ANNOTATORS, SEED)
        for name, rate in _NOISE_RATES.items()
    }


_SOURCES = {
    "labelme": (labelme, _LABELME_SIDE),
    "cifar10n": (cifar10n, _CIFAR_SIDE),
    "cifar100": (cifar100, _CIFAR_SIDE),
}


def dinov2_features(items: Items, side: int, crop: bool = False) -> torch.Tensor:
    """In float32, whatever the processor has."""
    device = hardware.choose_device(None, console.warn)
    encoder = backbones.pin("dinov2", "float32", device)
    how = plan(items, "dinov2", side, crop, encoder)
    return encode(items, how, device, Cache(on_disk=True), verbose=True)


def _write_features(path: Path, dataset: Dataset, side: int) -> None:
    content = io.BytesIO()
    np.savez(
        content,
        x_train=dinov2_features(dataset.train, side).half().numpy(),
        y_train=dataset.train.y.numpy(),
        x_test=dinov2_features(dataset.test, side).half().numpy(),
        y_test=dataset.test.y.numpy(),
        ids=np.array(dataset.train.ids),
        classes=np.array(dataset.classes),
    )
    files.replace_file(path, content.getvalue())


def _write_answers(path: Path, dataset: Dataset) -> None:
    rows = [
        (dataset.train.ids[item], dataset.annotators[who], dataset.classes[label])
        for item, who, label in dataset.answers.tolist()
    ]
    files.write_csv(path, ["item", "annotator", "label"], rows)


def main(argv: Sequence[str] | None = None) -> None:
    parser = flags.Parser(description=__doc__, allow_abbrev=False)
    parser.add_argument("name", choices=list(_SOURCES))
    parser.add_argument("--data-dir", type=Path, default=Path("datasets"), help="the sources")
    parser.add_argument("--out", type=Path, default=Path("data"), help="where the files go")
    args = parser.parse_args(argv)
    read, side = _SOURCES[args.name]

    with console.command("stopped; repeat the command to continue", data.InputError):
        features = args.out / f"{args.name}_dino.npz"
        if features.exists():
            raise data.InputError(f"{features} exists; delete it, or choose another --out")
        tables = read(args.data_dir)
        args.out.mkdir(parents=True, exist_ok=True)
        for name, dataset in tables.items():
            _write_answers(args.out / f"{args.name}_{name}.csv", dataset)
        items = next(iter(tables.values()))
        _write_features(features, items, side)  # last, as it marks the files as whole
        print(f"wrote {features}, and its answers beside it")


if __name__ == "__main__":
    main()
