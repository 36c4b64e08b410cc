"""Draw the docs' demo.png and split.png, from runs on the digits. Finished runs are skipped."""

import argparse
import contextlib
import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from benchmarks import jobs, origins
from retina import train
from retina.runs import figures
from retina.runs.checkpoint import load_checkpoint


def finished(method: str, root: Path) -> tuple[dict[str, Any], str]:
    """The checkpoint of a method's run on the demonstration, and whose rules it follows."""
    words, folder = jobs.command(["--dataset", "digits"], method, count=None, seed=0, root=root)
    with contextlib.redirect_stdout(sys.stderr):
        train.main(words)
    return load_checkpoint(folder), origins.rules([folder])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the pictures go")
    parser.add_argument("--out", type=Path, default=Path("results/tables"), help="for the runs")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)

    vote, _ = finished("majority", args.out)
    for file, base, name in [("demo.png", "anne", "ANNE"), ("split.png", "dividemix", "DivideMix")]:
        run, rules = finished(base, args.out)
        ours, _ = finished(f"{base}+ours", args.out)
        others = {"--no-published": ours["history"], "majority vote": vote["history"]}
        title = f"RETINA with {name}, {rules}"
        figures.curves(args.folder / file, run["history"], run["histogram"], title, others=others)


if __name__ == "__main__":
    main()
