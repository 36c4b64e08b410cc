"""Check a GPU in minutes: the CUDA tests, plain, graphed and compiled steps, the README's command.

It needs no data set. The times for the README's command are projected, from generated images.
"""

import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from benchmarks import speed
from retina import console, flags, hardware
from retina.paper import losses
from retina.paper.models import BACKBONES
from retina.paper.selection import Split
from retina.paper.train import BASES, TABLE_4, predict

ROOT = Path(__file__).resolve().parents[1]
OPTIONS = {"Plain": "--no-graphs", "Graphed": "--graphs", "Graphed and compiled": "--compile"}
WARMUP = "warm-up"
README_ANNOTATORS = 3
TEST_ITEMS = 10_000


def run_tests() -> bool:
    """Whether the CUDA tests pass on a real card."""
    files = ["tests/test_cuda.py", "tests/test_graphs.py"]
    command = [sys.executable, "-m", "pytest", "-q", "--full", *files, "-k", "not pretend"]
    return subprocess.run(command, cwd=ROOT).returncode == 0


def epoch_of(
    kind: str, option: str, backbone: str, items: int, device: torch.device
) -> tuple[Callable[[], object], int]:
    """A job that trains one student for an epoch, with half of the items clean; and its steps."""
    base = "anne" if kind == WARMUP else kind
    command = f"--base {base} --backbone {backbone} {option}"
    (student, teacher), _ = speed.setup(command, items, 2, device)
    rows = torch.arange(items, device=device)
    is_clean = rows < items // 2
    split = Split(is_clean, rows % speed.CLASSES, is_clean.float())
    weak = student.inputs.weak
    strong = student.inputs.strong

    def train() -> None:
        if kind == WARMUP:
            steps = losses.supervised(student.net, split.labels, weak, student.settings.batch_size)
        else:
            steps = student.objective(student.net, teacher.net, split, weak, strong, 0)
        student.fit(steps, speed.TEACHING_EPOCH)

    served: list[float] = []
    student.on_step = served.append
    train()  # which also tunes, compiles and captures
    student.on_step = None
    return train, len(served)


def readme_seconds(
    teaching: float, option: str, backbone: str, items: int, device: torch.device
) -> float:
    """The README's command, from the time of one of ANNE's student-epochs on `items` images."""
    command = f"--backbone {backbone} {option}"
    learners, loop = speed.setup(command, items, README_ANNOTATORS, device)
    nets = [learner.net for learner in learners]

    def warm_up() -> None:
        next(loop(range(1)))

    full_passes = partial(predict, nets, learners[0].inputs)
    warmup_epoch, prediction = speed.race(device, warm_up, full_passes, repeats=2)
    teaching_epoch = README_ANNOTATORS * teaching
    training = TABLE_4.warmup * warmup_epoch + (TABLE_4.epochs - TABLE_4.warmup) * teaching_epoch
    testing = TABLE_4.epochs * prediction
    return (training * speed.CIFAR_ITEMS + testing * TEST_ITEMS) / items


def timings(backbone: str, items: int, device: torch.device) -> Iterator[list[str]]:
    """Rows of a table that has a column for each of the OPTIONS."""
    options = list(OPTIONS.values())
    for kind in [WARMUP, *BASES]:
        epochs = [epoch_of(kind, option, backbone, items, device) for option in options]
        jobs, steps = zip(*epochs, strict=True)
        times = zip(speed.race(device, *jobs, repeats=2), steps, strict=True)
        yield [f"A step, {kind}", *(f"{1000 * seconds / count:.1f} ms" for seconds, count in times)]

    *teaching, _ = speed.student_epoch("anne", items, device, options, backbone)
    projected = [
        readme_seconds(seconds, option, backbone, items, device)
        for seconds, option in zip(teaching, options, strict=True)
    ]
    yield ["The README's command, projected", *(f"{total / 60:.0f} min" for total in projected)]


def main(argv: Sequence[str] | None = None) -> None:
    parser = flags.Parser(description=__doc__)
    parser.add_argument("--items", type=flags.within(int, 8), default=25_600, help="in an epoch")
    for_images = [name for name, backbone in BACKBONES.items() if backbone.takes_images]
    parser.add_argument("--backbone", choices=for_images, default="preact18-signed")
    parser.add_argument("--skip-tests", action="store_true")
    args = parser.parse_args(argv)
    try:
        device = hardware.choose_device("cuda", console.warn)
    except ValueError as error:
        console.refuse(str(error))

    passed = args.skip_tests or run_tests()
    speed.print_header(device, ["", *OPTIONS])
    for row in timings(args.backbone, args.items, device):
        speed.print_row(row)
    if not passed:
        sys.exit("error: a CUDA test failed; see above")


if __name__ == "__main__":
    main()
