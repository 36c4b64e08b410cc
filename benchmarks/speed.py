"""Time each speed target beside its reference, in one run, on the device that is present."""

import argparse
import multiprocessing
import platform
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchvision import transforms

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from retina import console, flags, hardware, presets
from retina.answers.reading import read_answers
from retina.audit.blind import from_a_small_crossfit, small_crossfit
from retina.audit.posterior import audit_blind
from retina.audit.tables import write_tables
from retina.datasets import named
from retina.items import Dataset, numbered
from retina.methods.setup import Built, Loop, set_up
from retina.methods.table import method_of
from retina.paper import data, models, selection
from retina.paper.augment import Inputs, statistics
from retina.paper.train import Learner
from retina.settings import Measured, Settings

# The generated data is shaped like CIFAR-100 under its preset.
CLASSES = 100
WIDTH = 512
CIFAR_ITEMS = 50_000
TEACHING_EPOCH = 100  # one that follows warm-up, for every base
MANY_ITEMS = 200_000
DINOV2_WIDTH = 384


class Row(NamedTuple):
    what: str
    ours: str
    reference: str
    result: str
    target: str


Rows = Iterator[Row]


# ---- Measuring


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


def ratio_row(what: str, ours: float, reference: float, target: str) -> Row:
    return Row(what, f"{ours:.2f} s", f"{reference:.2f} s", f"{ours / reference:.2f} times", target)


def apart(job: Callable[..., Any], *args: Any) -> Any:
    """Run in a new process, whose peak memory is then the job's own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *args).result()


def peak_memory() -> float:
    """This process's peak, in GB."""
    if platform.system() == "Linux":  # ru_maxrss would carry over the parent's peak
        status = Path("/proc/self/status").read_text()
        kibibytes = int(status.split("VmHWM:")[1].split()[0])
        return kibibytes * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


# ---- ANNE's split


def teacher_and_truth(items: int, device: torch.device) -> tuple[tuple[Tensor, ...], Tensor]:
    """Generated (features, probs, labels), and the true classes.

    Half of the labels are wrong, and about half of the items are unsure.
    """
    torch.manual_seed(0)
    y = torch.randint(CLASSES, (items,))
    centres = torch.randn(CLASSES, WIDTH)
    features = torch.randn(items, WIDTH).mul_(2)
    for rows, classes in zip(features.split(5000), y.split(5000), strict=True):  # in little memory
        rows.add_(centres[classes]).relu_()
    logits = torch.randn(items, CLASSES)
    probs = logits.scatter_(1, y[:, None], 2 + 6 * torch.rand(items, 1)).softmax(1)
    labels = y.where(torch.rand(items) < 0.5, torch.randint_like(y, CLASSES))
    return (features.to(device), probs.to(device), labels.to(device)), y.to(device)


def teacher_outputs(items: int, device: torch.device) -> tuple[Tensor, ...]:
    return teacher_and_truth(items, device)[0]


def split_time(device: torch.device) -> Rows:
    features, probs, labels = teacher_outputs(20_000, device)
    confidence = probs.amax(1)
    unsure = (confidence < selection.otsu_threshold(confidence)).float().mean()

    def all_pairs() -> None:
        for block in features.split(selection.SIMILARITY_BLOCK // len(features)):
            block @ features.T

    rules = ("published", "teacher")
    splits = [partial(selection.anne_split, features, probs, labels, rule=rule) for rule in rules]
    bare, *ours = race(device, all_pairs, *splits)
    for rule, seconds in zip(rules, ours, strict=True):
        what = f"`anne_split`, {rule} rule, {unsure:.0%} unsure"
        yield ratio_row(what, seconds, bare, "at most 1.0")


def split_scale(device: torch.device) -> Rows:
    """The time at four times CIFAR's size, and what searching samples costs in precision."""
    inputs, truth = teacher_and_truth(MANY_ITEMS, device)
    quarter = [part[:CIFAR_ITEMS] for part in inputs]
    splits = []

    def split_all() -> None:
        splits.append(selection.anne_split(*inputs))

    many, few = race(device, split_all, partial(selection.anne_split, *quarter), repeats=1)
    yield ratio_row("`anne_split`, 200,000 items against 50,000", many, few, "under 5")

    limit = selection.MOST_SEARCHED
    selection.MOST_SEARCHED = MANY_ITEMS
    split_all()
    selection.MOST_SEARCHED = limit
    sampled, exact = [100 * (one.labels == truth)[one.clean].float().mean() for one in splits]
    what = "Its clean set's precision, against a search of all 200,000"
    gap = f"{sampled - exact:+.2f} points"
    yield Row(what, f"{sampled:.2f}%", f"{exact:.2f}%", gap, "within 1")


def split_growth(device: torch.device) -> float:
    """The GB that the split takes beyond its inputs."""

    def peak() -> float:
        if device.type == "cuda":
            return torch.cuda.max_memory_allocated(device) / 1e9
        return peak_memory()

    features, probs, labels = teacher_outputs(MANY_ITEMS, device)
    before = peak() - probs.nbytes / 1e9  # making the probabilities briefly held a second copy
    selection.anne_split(features, probs, labels, rule="teacher")
    return peak() - before


def split_memory(device: torch.device) -> Rows:
    growth = apart(split_growth, device)
    yield Row("`anne_split`, memory at 200,000 items", "", "", f"{growth:.2f} GB", "under 2")


# ---- Views


def views(device: torch.device) -> Rows:
    """Both sides get one CPU core, whatever the device, and end in normalised floats."""
    cpu = torch.device("cpu")
    x = F.interpolate(255 * torch.rand(10_240, 3, 8, 8), 32, mode="bilinear").byte()
    inputs = Inputs(x, *statistics(x), cpu)
    rows = torch.arange(len(x)).split(128)
    arrays = x.permute(0, 2, 3, 1).contiguous().numpy()

    def batched(view: Callable[[Sequence[Tensor]], Iterator[Tensor]]) -> None:
        for _ in view(rows):
            pass

    def per_image(steps: list[Any]) -> None:
        finish = [transforms.ToTensor(), transforms.Normalize(0.5, 0.25)]
        transform = transforms.Compose(steps + finish)
        for array in arrays:
            transform(Image.fromarray(array))

    weak = [transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip()]
    strong = [*weak, transforms.AutoAugment(transforms.AutoAugmentPolicy.CIFAR10)]
    contests = [("Weak views", inputs.weak, weak, 10), ("Strong views", inputs.strong, strong, 4)]
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    for what, view, steps, target in contests:
        ours, theirs = race(cpu, partial(batched, view), partial(per_image, steps))
        our_rate = f"{len(x) / ours:,.0f} a second"
        their_rate = f"{len(x) / theirs:,.0f} a second"
        result = f"{theirs / ours:.1f} times faster"
        yield Row(what, our_rate, their_rate, result, f"at least {target}")
    torch.set_num_threads(threads)


# ---- Epochs


def build(settings: Settings, measured: Measured, dataset: Dataset, inputs: Inputs) -> Built:
    """A method's learners and loop, without the test passes and the log that a run adds."""
    ready = set_up(settings, measured, dataset, inputs, resumed=False, verbose=False)
    return method_of(settings).build(ready)


def setup(command: str, items: int, annotators: int, device: torch.device) -> Built:
    """The learners and the loop of the CIFAR-100 preset, on generated images."""
    torch.manual_seed(0)
    x = torch.randint(256, (items, 3, 32, 32), dtype=torch.uint8)
    y = torch.randint(CLASSES, (items,))
    is_right = torch.rand(items, annotators) < 0.5
    labels = y[:, None].where(is_right, torch.randint(CLASSES, (items, annotators)))
    part = numbered(x, y)
    names = [str(number) for number in range(CLASSES)]
    dataset = Dataset(part, part, names, data.to_answers(labels), names[:annotators])

    settings = named.with_dataset(flags.parse(f"--dataset cifar100 {command}".split()))
    settings, measured = presets.resolved(settings, dataset)
    return build(settings, measured, dataset, Inputs(x, *statistics(x), device))


def needed_rows(base: str, items: int, clean: int) -> tuple[int, int]:
    """How many rows a student-epoch must pass with a gradient, and how many without."""
    for_the_split = items
    if base == "dividemix":  # two views of each half; the student guesses all, the teacher half
        return 4 * clean, 4 * clean + 2 * clean + for_the_split
    if base == "promix":  # weak and strong views of all; mixup and FMix of the clean
        return 2 * items + 2 * clean, for_the_split
    return 3 * items, items + for_the_split  # ANNE: two clean views and a strong one; a weak one


def student_epoch(
    base: str,
    items: int,
    device: torch.device,
    options: Sequence[str] = ("",),
    backbone: str = "preact18-signed",
) -> list[float]:
    """Seconds for a student's epoch, split included, with each of these flags of train.py.

    The last figure is for the bare passes that the base needs, uncompiled and on ready inputs.
    """
    students = 2
    clean_counts: list[int] = []

    def teach(learners: list[Learner], loop: Loop) -> None:
        for learner in learners:
            learner._scores = None  # it forgets its full pass, so each teacher pays for one
        lessons = next(loop(range(TEACHING_EPOCH, TEACHING_EPOCH + 1)))
        clean_counts[:] = [int(lesson.split.clean.sum()) for lesson in lessons if lesson.split]

    jobs = []
    for option in options:
        command = f"--base {base} --backbone {backbone} --epochs 300 {option}"
        learners, loop = setup(command, items, students, device)
        jobs.append(partial(teach, learners, loop))

    net = models.place(models.Network(backbone, CLASSES), device)
    size = 2 * learners[0].settings.batch_size
    ready = torch.randn(size, 3, 32, 32, device=device)
    ready = ready.contiguous(memory_format=torch.channels_last)

    def bare() -> None:
        for clean in clean_counts:
            trained, scored = needed_rows(base, items, clean)
            net.train()
            for start in range(0, trained, size):
                _, logits = net(ready[: trained - start])
                logits.sum().backward()
                net.zero_grad()
            net.eval()
            with torch.no_grad():
                for start in range(0, scored, size):
                    net(ready[: scored - start])

    return [seconds / students for seconds in race(device, *jobs, bare, repeats=2)]


def student_epochs(device: torch.device) -> Rows:
    on_gpu = device.type == "cuda"
    items = CIFAR_ITEMS if on_gpu else 64
    for base in ("dividemix", "promix", "anne"):
        whole, bare = student_epoch(base, items, device)
        what = f"`preact18-signed` student-epoch of {items:,} items, {base}"
        yield ratio_row(what, whole, bare, "at most 1.25" if on_gpu else "at most 1.10")


def annotators(device: torch.device) -> Rows:
    on_gpu = device.type == "cuda"
    backbone = "preact18-signed" if on_gpu else "cnn"
    items = CIFAR_ITEMS if on_gpu else 1024
    epochs = range(TEACHING_EPOCH, TEACHING_EPOCH + 3)

    def teach(loop: Loop) -> None:
        list(loop(epochs))

    jobs = []
    for count in (5, 2):
        _, loop = setup(f"--backbone {backbone} --epochs 300", items, count, device)
        jobs.append(partial(teach, loop))
    five, two = race(device, *jobs)
    what = f"An ANNE epoch of 5 annotators against 2, `{backbone}`"
    yield ratio_row(what, five / len(epochs), two / len(epochs), "at most 2.6")


# ---- A million answers


def write_table(path: Path, items: int, rng: np.random.Generator) -> None:
    """Five answers per item, 70% of them right, and 200 answers per annotator."""
    item = np.arange(items).repeat(5)
    count = len(item)
    label = np.where(rng.random(count) < 0.7, item % CLASSES, rng.integers(CLASSES, size=count))
    columns = {
        "item": [f"{number}.jpg" for number in item],
        "annotator": rng.integers(count // 200, size=count),
        "label": [f"class {number}" for number in label],
    }
    pd.DataFrame(columns).to_csv(path, index=False)


def read_and_audit(folder: Path, items: int) -> tuple[float, float]:
    """The seconds that it takes, and the process's peak memory."""
    ids = [f"{number}.jpg" for number in range(items)]
    features = torch.randn(items, DINOV2_WIDTH)
    start = time.perf_counter()
    table = read_answers([folder / "table.csv"], ids)
    part = numbered(features, torch.zeros(items))
    dataset = Dataset(part, part, table.classes, table.answers, table.annotators)
    small = small_crossfit(dataset, features, even=False, seed=0, device=torch.device("cpu"))
    blind = from_a_small_crossfit(small)
    found = audit_blind(blind.probs, table.answers, small.start, blind.trust)
    write_tables(folder, dataset, found, (), console.warn)
    return time.perf_counter() - start, peak_memory()


def million(device: torch.device) -> Rows:
    rng = np.random.default_rng(0)

    def measure(items: int) -> tuple[float, float]:
        with tempfile.TemporaryDirectory() as folder:
            write_table(Path(folder, "table.csv"), items, rng)
            return apart(read_and_audit, Path(folder), items)

    whole, memory = measure(MANY_ITEMS)
    tenth, _ = measure(MANY_ITEMS // 10)
    yield ratio_row("Read and audit a million answers", whole, tenth, "under 120 s")
    yield Row("Its peak memory, the whole process", "", "", f"{memory:.2f} GB", "under 4")


# ---- The command

PARTS = [split_time, split_scale, split_memory, views, student_epochs, annotators, million]


def print_header(device: torch.device, columns: Sequence[str]) -> None:
    name = f"{torch.get_num_threads()} CPU threads"
    if device.type == "cuda":
        name = f"{torch.cuda.get_device_name(device)}, {models.choose_precision('auto', device)}"
    print(f"{name}, torch {torch.__version__}\n")
    print_row(columns)
    print_row(["---"] * len(columns))


def print_row(row: Sequence[str]) -> None:
    print("|", " | ".join(row), "|", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in PARTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--device")
    args = parser.parse_args()
    device = hardware.choose_device(args.device, console.warn)
    print_header(device, ["Row", "Ours", "Reference", "Result", "Target"])
    for name in args.only:
        for row in parts[name](device):
            print_row(row)


if __name__ == "__main__":
    main()
