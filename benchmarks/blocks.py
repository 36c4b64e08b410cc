"""The paper's tables: the data of each block, and the published figures."""

import json
from pathlib import Path
from typing import NamedTuple


class Block(NamedTuple):
    """The part of a table that is about one data set."""

    flags: str  # for train.py
    annotators: list[int]  # a column for each count; if empty, one column with all of them


CIFAR = {rate: f"--dataset cifar100 --noise idn{rate}" for rate in (30, 50, 70)}
TABLES = {
    "table3": [
        Block(CIFAR[30], [5]),
        Block(CIFAR[50], [5]),
        Block(CIFAR[70], [5]),
        Block("--dataset dopanim", [4]),
        Block("--dataset flickr_ldl", [5]),
        Block("--dataset chaoyang", [3]),
    ],
    "cifar100": [Block(data, [2, 3, 4, 5]) for data in CIFAR.values()],
    "table7": [Block("--dataset dopanim", [2, 3, 4])],
    "table8": [Block("--dataset flickr_ldl", [2, 3, 4, 5])],
    "table9": [Block("--dataset chaoyang", [2, 3])],
    "table10": [Block(CIFAR[70], [2, 3, 4, 5]), Block("--dataset dopanim", [2, 3, 4])],
}
# The published figures: PAPER[a block's flags][method][annotator count].
PAPER = json.loads(Path(__file__).with_name("paper.json").read_text())
IN_THE_PAPER = {name for block in PAPER.values() for name in block}
