"""The paper's Table 3: how often each annotator and each vote is wrong. It trains nothing."""

import sys
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from benchmarks.blocks import PAPER, TABLES, Block
from benchmarks.layouts import Cell, Table
from retina import flags
from retina.crowd.aggregation import majority_vote
from retina.datasets import named
from retina.items import Dataset
from retina.paper.data import InputError, read_noise, synthesise
from retina.runs.origin import commit
from retina.runs.rules import TIES_IN_WORDS

NOISE_COLUMNS = ["a1", "a2", "a3", "a4", "a5", "m1~2", "m1~3", "m1~4", "m1~5"]
# The supplement names no rule for ties. This row comes out under another than the rest.
_TABLE_3_TIES = {"chaoyang": "lowest"}


def number_by_turn(answers: Tensor) -> Tensor:
    """Call each item's first answer annotator 0's, and so on. `answers` is sorted by item."""
    item, _, label = answers.unbind(1)
    item = item.contiguous()
    first_row = torch.searchsorted(item, item)
    turn = torch.arange(len(item)) - first_row
    return torch.stack([item, turn, label], 1)  # (K, 3)


def vote_error(answers: Tensor, dataset: Dataset, ties: str = "random") -> float:
    """The per cent of the answered items on which the majority of `answers` is wrong."""
    truth = dataset.train.y
    vote = majority_vote(answers, len(truth), len(dataset.classes), ties)
    is_wrong = vote != truth
    return 100 * float(is_wrong[vote >= 0].float().mean())


def _table_3_ties(block: Block, extra: list[str]) -> str:
    args = flags.parse([*block.flags.split(), *extra])
    return args.ties or _TABLE_3_TIES.get(args.dataset, named.with_dataset(args).ties)


def noise_errors(block: Block, extra: list[str], seeds: int) -> Iterator[tuple[str, float]]:
    """(a name in NOISE_COLUMNS, its error) for every seed."""
    (count,) = block.annotators
    args = flags.parse([*block.flags.split(), *extra])
    ties = _table_3_ties(block, extra)
    for seed in range(seeds):
        torch.manual_seed(seed)
        if seed == 0 or args.dataset == "flickr_ldl":  # whose votes the seed draws
            loaded = named.load(replace(args, annotators=count, seed=seed))
        dataset = loaded
        if args.noise:
            dataset = synthesise(loaded, read_noise(args.noise, count), seed)

        answers = dataset.answers
        if args.dataset == "dopanim":  # its annotators differ from image to image
            answers = number_by_turn(answers)
        _, annotator, _ = answers.unbind(1)
        for last in range(count):
            yield f"a{last + 1}", vote_error(answers[annotator == last], dataset)
            if last > 0:
                yield f"m1~{last + 1}", vote_error(answers[annotator <= last], dataset, ties)


def noise_table(extra: list[str], seeds: int) -> Table:
    """Table 3: the error of each annotator, then of the vote of the first two, three and so on."""
    rows = {}
    rules = {}
    for block in TABLES["table3"]:
        errors: dict[str, list[float]] = {}
        try:
            for column, percent in noise_errors(block, extra, seeds):
                errors.setdefault(column, []).append(percent)
        except InputError as error:
            print(f"skipped: {error}", file=sys.stderr)
        paper = PAPER[block.flags]["noise"]
        name = " ".join(block.flags.split()[1::2])  # the flags' values
        rows[name] = [Cell(errors.get(column, []), paper.get(column)) for column in NOISE_COLUMNS]
        if errors:
            rules[name] = TIES_IN_WORDS[_table_3_ties(block, extra)]
    origin = f"Commit {commit() or 'unknown'}."
    lines = noise_lines(rows)
    return Table("Error (%)", "table3", NOISE_COLUMNS, rows, seeds, origin, lines, rules)


def noise_lines(rows: dict[str, list[Cell]]) -> list[list[str]]:
    """Our rows, each with the paper's under it."""
    lines = []
    for name, cells in rows.items():
        ours = [name]
        theirs = ["... in the paper"]
        for values, paper in cells:
            missing = "" if paper is None else "not run"
            ours.append(f"{np.mean(values):.2f}" if values else missing)
            theirs.append("" if paper is None else f"{paper:.2f}")
        lines += [ours, theirs]
    return lines
