"""Time each speed target beside its reference, in one run, on the device that is present."""

import argparse
import multiprocessing
import platform
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchvision import transforms

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import audit
import data
import engine
import flags
import selection
import train
from answers import read_answers
from models import Network

Rows = Iterator[tuple[str, str, str, str, str]]  # what, ours, reference, result, target


def race(device: torch.device, *jobs: Callable[[], object], repeats: int = 3) -> list[float]:
    """Each job's best time. They take turns, so that a busy machine slows them alike."""
    best = [float("inf")] * len(jobs)
    for _ in range(repeats):
        for i, job in enumerate(jobs):
            start = time.perf_counter()
            job()
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            best[i] = min(best[i], time.perf_counter() - start)
    return best


def apart(job: Callable[..., Any], *args: Any) -> Any:
    """Run in a new process, whose peak memory is then the job's own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *args).result()


def peak_memory() -> float:
    """This process's peak, in GB."""
    if platform.system() == "Linux":  # ru_maxrss would carry over the parent's peak
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def teacher_outputs(items: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Generated features (512), probabilities (100) and half-wrong labels; about half of the items are unsure."""
    torch.manual_seed(0)
    y, centres = torch.randint(100, (items,)), torch.randn(100, 512)
    features = torch.randn(items, 512).mul_(2)
    for rows, classes in zip(features.split(5000), y.split(5000), strict=True):
        rows.add_(centres[classes]).relu_()
    probs = torch.randn(items, 100).scatter_(1, y[:, None], 2 + 6 * torch.rand(items, 1)).softmax(1)
    labels = y.where(torch.rand(items) < 0.5, torch.randint_like(y, 100))
    return features.to(device), probs.to(device), labels.to(device)


def split_time(device: torch.device) -> Rows:
    h, probs, labels = teacher_outputs(20_000, device)
    unsure = (probs.amax(1) < selection.otsu_threshold(probs.amax(1))).float().mean()

    def all_pairs() -> None:
        for block in h.split(2**24 // len(h)):
            block @ h.T

    rules = ("published", "teacher")
    bare, *ours = race(device, all_pairs, *(partial(selection.anne_split, h, probs, labels, rule=r) for r in rules))
    for rule, seconds in zip(rules, ours, strict=True):
        what = f"`anne_split`, {rule} rule, {unsure:.0%} unsure"
        yield what, f"{seconds:.2f} s", f"{bare:.2f} s", f"{seconds / bare:.2f} times", "at most 1.0"


def split_growth(device: torch.device) -> float:
    inputs = teacher_outputs(200_000, device)
    peak = (lambda: torch.cuda.max_memory_allocated(device) / 1e9) if device.type == "cuda" else peak_memory
    before = peak() - inputs[1].nbytes / 1e9  # making the probabilities briefly held a second copy
    selection.anne_split(*inputs, rule="teacher")
    return peak() - before


def split_memory(device: torch.device) -> Rows:
    yield "`anne_split`, memory at 200,000 items", "", "", f"{apart(split_growth, device):.2f} GB", "under 2"


def views(device: torch.device) -> Rows:
    """Both sides get one CPU core, whatever the device, and end in normalised floats."""
    device = torch.device("cpu")
    x = F.interpolate(255 * torch.rand(10_240, 3, 8, 8), 32, mode="bilinear").byte()
    inputs, rows = engine.Inputs(x, *engine.statistics(x), device), torch.arange(len(x)).split(128)
    arrays, threads = x.permute(0, 2, 3, 1).contiguous().numpy(), torch.get_num_threads()
    crop = [transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip()]
    finish = [transforms.ToTensor(), transforms.Normalize(0.5, 0.25)]
    policy = transforms.AutoAugment(transforms.AutoAugmentPolicy.CIFAR10)

    def batched(name: str) -> None:
        for _ in getattr(inputs, name)(rows):
            pass

    def per_image(transform: transforms.Compose) -> None:
        for array in arrays:
            transform(Image.fromarray(array))

    torch.set_num_threads(1)
    for name, steps, target in [("weak", crop + finish, 10), ("strong", [*crop, policy, *finish], 4)]:
        ours, theirs = race(device, partial(batched, name), partial(per_image, transforms.Compose(steps)))
        rates = f"{len(x) / ours:,.0f} a second", f"{len(x) / theirs:,.0f} a second"
        yield f"{name.capitalize()} views", *rates, f"{theirs / ours:.1f} times faster", f"at least {target}"
    torch.set_num_threads(threads)


def setup(command: str, items: int, annotators: int, device: torch.device) -> tuple[list[engine.Learner], Any]:
    """Learners and loop for generated 32-pixel images of 100 classes, under the CIFAR-100 preset."""
    torch.manual_seed(0)
    x, y = torch.randint(256, (items, 3, 32, 32), dtype=torch.uint8), torch.randint(100, (items,))
    labels = y[:, None].where(torch.rand(items, annotators) < 0.5, torch.randint(100, (items, annotators)))
    part, names = data.numbered(x, y), [str(c) for c in range(100)]
    dataset = data.Dataset(part, part, names, data.to_answers(labels), names[:annotators])
    args = flags.parse(f"--dataset cifar100 {command}".split())
    train.defaults(args, **train.DATASETS["cifar100"])
    train.resolve(args, dataset)
    return train.build(args, dataset, engine.Inputs(x, *engine.statistics(x), device))


def student_epoch(base: str, items: int, device: torch.device) -> list[float]:
    """Seconds for one student's epoch, split included, and for the passes that its base needs, on ready inputs."""
    learners, loop = setup(f"--base {base}", items, 2, device)
    net, size = engine.place(Network("preact18-signed", 100), device), learners[0].recipe.batch_size
    ready = torch.randn(4 * size, 3, 32, 32, device=device).contiguous(memory_format=torch.channels_last)
    needed: list[tuple[int, int]] = []  # for each student: rows with a backward pass, and rows without

    def ours() -> None:
        for learner in learners:
            learner.load_state_dict({})  # forgets its full pass, so each teacher pays for one
        clean = [int(lesson.split.clean.sum()) for lesson in next(loop(range(100, 101)))]
        needed[:] = [
            {
                "dividemix": (4 * n, 4 * n + 2 * n + items),  # 2 views of 2 halves; both networks' guesses; the split
                "promix": (2 * items + 2 * n, items),  # weak and strong of all, mixup and FMix of the clean; the split
                "anne": (3 * items, items + items),  # 2 clean views and a strong one; the weak view; the split
            }[base]
            for n in clean
        ]

    def bare() -> None:
        for trained, scored in needed:
            for x in ready.new_empty(trained).split(2 * size):
                net.train()(ready[: len(x)])[1].sum().backward()
                net.zero_grad()
            with torch.no_grad():
                for x in ready.new_empty(scored).split(size):
                    net.eval()(ready[: len(x)])

    return [seconds / 2 for seconds in race(device, ours, bare, repeats=2)]


def student_epochs(device: torch.device) -> Rows:
    items, target = (50_000, "at most 1.25") if device.type == "cuda" else (64, "at most 1.10")
    for base in ("dividemix", "promix", "anne"):
        whole, bare = student_epoch(base, items, device)
        what = f"`preact18` student-epoch of {items:,} items, {base}"
        yield what, f"{whole:.1f} s", f"{bare:.1f} s", f"{whole / bare:.2f} times", target


def annotators(device: torch.device) -> Rows:
    backbone, items = ("preact18", 50_000) if device.type == "cuda" else ("cnn", 1024)
    loops = [setup(f"--backbone {backbone} --epochs 300", items, m, device)[1](range(100, 300)) for m in (5, 2)]
    five, two = race(device, *(lambda loop=loop: [next(loop) for _ in range(3)] for loop in loops))  # type: ignore[misc]
    what = f"An ANNE epoch of 5 annotators against 2, `{backbone}`"
    yield what, f"{five / 3:.1f} s", f"{two / 3:.1f} s", f"{five / two:.2f} times", "at most 2.6"


def read_and_audit(folder: Path, items: int) -> tuple[float, float]:
    ids, probs, start = [f"{i}.jpg" for i in range(items)], torch.randn(items, 100).softmax(1), time.perf_counter()
    table, part = read_answers([folder / "table.csv"], ids), data.Items(probs, probs, ids)
    dataset = data.Dataset(part, part, table.classes, table.answers, table.annotators)
    audit.write_tables(folder, dataset, audit.audit(probs, table.answers))
    return time.perf_counter() - start, peak_memory()


def million(device: torch.device) -> Rows:
    """Five answers per item, 100 classes, 200 answers per annotator: a million answers, and a tenth of that."""
    results, rng = [], np.random.default_rng(0)
    for items in (200_000, 20_000):
        item, count = np.arange(items).repeat(5), 5 * items
        label = np.where(rng.random(count) < 0.7, item % 100, rng.integers(100, size=count))
        table = pd.DataFrame({"item": item, "annotator": rng.integers(items // 40, size=count), "label": label}).astype(
            str
        )
        with tempfile.TemporaryDirectory() as folder:
            table.assign(item=table.item + ".jpg", label="class " + table.label).to_csv(
                f"{folder}/table.csv", index=False
            )
            results.append(apart(read_and_audit, Path(folder), items))
    (whole, memory), (tenth, _) = results
    yield (
        "Read and audit a million answers",
        f"{whole:.1f} s",
        f"{tenth:.1f} s",
        f"{whole / tenth:.1f} times",
        "about 10",
    )
    yield "Its peak memory, the whole process", "", "", f"{memory:.2f} GB", "under 4"


def main() -> None:
    parts = {f.__name__: f for f in (split_time, split_memory, views, student_epochs, annotators, million)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--device")
    args = parser.parse_args()
    device = engine.choose_device(args.device)
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    print(
        f"{hardware}, torch {torch.__version__}\n\n| Row | Ours | Reference | Result | Target |\n|---|---|---|---|---|"
    )
    for name in args.only:
        for row in parts[name](device):
            print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
