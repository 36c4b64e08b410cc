"""Draw test accuracy by epoch for single runs of any length, as in the README's picture."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from benchmarks import drawing, layouts
from retina import console, flags

_SIZE = (8, 4.2)  # inches
_BESIDE_THE_PLOT = (1, 0.5)


def accuracies(paths: Sequence[str]) -> list[float]:
    """Of these metrics.jsonl files, one after the other."""
    lines = [line for path in paths for line in Path(path).read_text().splitlines()]
    return [json.loads(line)["test_accuracy"] for line in lines]


def main(argv: Sequence[str] | None = None) -> None:
    parser = flags.Parser(description=__doc__, allow_abbrev=False)
    flag = parser.add_argument
    flag("--line", nargs="+", action="append", required=True, help="a name, and metrics.jsonl")
    flag("--level", nargs=2, metavar=("NAME", "ACCURACY"), help="a figure to compare with")
    flag("--title", default="")
    flag("--out", type=Path, required=True, help="a PDF, PNG or SVG file")
    args = parser.parse_args(argv)
    layouts.check_place(args.out)
    drawing.check_suffix(args.out)

    figure = Figure(figsize=_SIZE, layout="constrained")
    plot = figure.subplots()
    for name, *paths in args.line:
        if not paths or not all(Path(path).is_file() for path in paths):
            console.refuse(f"--line {name} needs the path of a run's metrics.jsonl")
        curve = accuracies(paths)
        plot.plot(range(1, len(curve) + 1), curve, label=f"{name}: {curve[-1]:.1f}")
    if args.level:
        name, accuracy = args.level
        plot.axhline(float(accuracy), color="black", linestyle=":", label=f"{name}: {accuracy}")
    plot.set(title=args.title, xlabel="Epoch", ylabel="Test accuracy (%)")
    plot.legend(frameon=False, loc="center left", bbox_to_anchor=_BESIDE_THE_PLOT)
    drawing.save(figure, args.out)


if __name__ == "__main__":
    main()
