"""What earlier releases stored, brought to today's form.

No other file knows how the releases differ. A run that lacks an entry behaved as the value here
does. A run also records the version of its input rules, by which its items become features, so that
new items become the same features however those rules have changed since.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor, nn

from retina.crowd.shares import agree_on_even_classes
from retina.images import ALL_16_BITS
from retina.settings import Measured, Settings
from retina.tables.cells import BLANKS, fold

FORMAT = 3

_FEWEST_TO_SHOW_AN_ORDER = 10  # sampled items
_MOST_DIGITS = 20
_JOINTS = set("\n|;,#")  # which now make a label look like several choices
_UNKNOWN_CODE = {"fingerprint": "unknown", "commit": None}
_FLOAT32 = {"precision": "float32"}
# Runs without `even_classes` were given a uniform prior on these, whatever their answers.
_TAKEN_AS_EVEN = (
    "cifar100",
    "cifar10",
    "cifar100n",
    "cifar10n",
    "dopanim",
    "flickr_ldl",
    "chaoyang",
)


def config(stored: dict[str, Any]) -> dict[str, Any]:
    """A config.json. Its `even_classes` may need the answers: see `measured`."""
    implied: dict[str, Any] = {
        "published": False,
        "variant_seed": stored.get("seed"),
        "guessers": "keep",
        "ties": "random",
        "counts": False,
        "framing": "squeeze",
        "precision": "auto",
        "compile": False,
        "left_out": [],
        "even_classes": _even_classes(stored),
        "deals": None,
        "input_rules": 1,
        "final_epochs": 0,
    }
    code = [{"edited": []} | version for version in stored.get("code", [_UNKNOWN_CODE])]
    defaults = vars(Settings())  # for any other flag that is newer than the run
    upgraded = defaults | implied | stored | {"code": code, "encoder": _encoder(stored)}
    if stored["format"] < 3 and _may_have_read_arrays(stored):
        # It read an .npy as a table, which --no-counts still does: at chance, and by column names.
        upgraded["counts"] = bool(upgraded["counts"])
    return upgraded


def _may_have_read_arrays(stored: dict[str, Any]) -> bool:
    """On a named data set, from .npy files or a folder."""
    suffixes = {Path(path).suffix.lower() for path in stored.get("labels") or ()}
    is_named = stored.get("dataset") in ("digits", *_TAKEN_AS_EVEN)
    return is_named and bool(suffixes) and suffixes <= {".npy", ""}


def _encoder(stored: dict[str, Any]) -> dict[str, str] | None:
    return stored.get("encoder") or (_FLOAT32 if stored.get("backbone") == "dinov2" else None)


def _even_classes(config: dict[str, Any]) -> bool | None:
    """Whether a run without this entry took its classes as even. None leaves it to the answers."""
    if config.get("class_prior") != "uniform":
        return False
    follows_authors = config.get("published") and config["method"] == "retina"
    is_imposed = follows_authors or config["dataset"] in _TAKEN_AS_EVEN
    # A run without `left_out` chose its class prior by a test that took 68:32 as even.
    return True if "left_out" in config and not is_imposed else None


def reading(
    settings: Settings, config: dict[str, Any], its_classes: Callable[[], list[str]]
) -> Settings:
    """With the flags under which the run with this `config` reads its label tables as it did.

    Before format 3, * in --columns took every column, as ** does. And NA, or a name such as
    "oak, elm", could be a class that --classes did not list.
    """
    if config["format"] >= 3 or not settings.labels:
        return settings
    if settings.columns:
        labels = [re.sub(r"\*+", "**", name) for name in settings.columns[2:]]
        settings = replace(settings, columns=[*settings.columns[:2], *labels])
    classes = settings.classes or its_classes()
    if any(fold(name) in BLANKS or _JOINTS.intersection(name) for name in classes):
        settings = replace(settings, classes=classes)
    return settings


def summary(stored: dict[str, Any]) -> dict[str, Any]:
    """A summary.json. The earliest have no verdict, and no fingerprints of their tables."""
    tables = dict.fromkeys(["labels.csv", "answers.csv", "annotators.csv"])
    return {"tables": tables, "verdict": {"warnings": []}} | stored


def measured(config: dict[str, Any], answers: Tensor, classes: int) -> Measured:
    """What a run found out before it trained."""
    found = Measured(**{name: config[name] for name in Measured._fields})
    if config["even_classes"] is None:
        return found._replace(even_classes=agree_on_even_classes(answers, classes))
    return found


def preprocessing(stored: dict[str, Any]) -> dict[str, Any]:
    """That of a checkpoint, or of a pickled estimator."""
    implied = {"crop": False, "rules": 1, "levels": ALL_16_BITS, "calibration": None}
    of_a_column = {"marks_gaps": True, "rare": [], "clips_tails": True}
    columns = [of_a_column | one for one in stored.get("columns", [])]
    return implied | stored | {"encoder": _encoder(stored), "columns": columns}


def with_clipped_tails(
    scores: np.ndarray, numbers: np.ndarray, quantiles: np.ndarray, ranks: np.ndarray
) -> np.ndarray:
    """Under the second input rules, a number's score by rank was averaged with its distance.

    That is from the median, in deviations, and within the ranks' bounds.
    """
    low, median, high = np.interp(ndtr([-1, 0, 1]), ranks, quantiles)
    deviation = np.where(numbers < median, median - low, high - median)
    reach = ndtri(ranks[-1]) * deviation
    distances = (numbers - median).clip(-reach, reach) / np.where(deviation > 0, deviation, 1)
    return (scores + distances) / 2


def checkpoint(stored: dict[str, Any]) -> dict[str, Any]:
    learners = [{"scaler": {}} | learner for learner in stored["learners"]]
    learners = [_with_a_blind_test(learner, len(stored["classes"])) for learner in learners]
    histogram = stored["histogram"]
    if histogram and "score" not in histogram:  # it was by the loss, and knew no truth
        kinds = ("clean right", "clean wrong", "noisy right", "noisy wrong")
        no_counts = dict.fromkeys(kinds, torch.zeros_like(histogram["clean"]))
        histogram = histogram | no_counts | {"score": "the teacher's loss"}
    how = preprocessing(stored["preprocessing"])
    parts = {"learners": learners, "histogram": histogram, "preprocessing": how}
    return _all_predict(stored) | parts | {"format": FORMAT}


def _all_predict(stored: dict[str, Any]) -> dict[str, Any]:
    """Before there was a last network, the classifier was every learner."""
    return {"classifier": list(range(len(stored["learners"])))} | stored


def _with_a_blind_test(learner: dict[str, Any], classes: int) -> dict[str, Any]:
    """A fold from before format 3 has yet to take it, and kept no record of its sharpening."""
    fold = learner["objective"]
    if set(fold) != {"is_blind"}:
        return learner
    test = {"test.guesses": torch.full(fold["is_blind"].shape, -1), "test.trust": torch.zeros(())}
    sharpening = {"power": torch.ones(()), "shift": torch.zeros(classes)}
    return learner | {"objective": fold | test | sharpening}


def seeded_folds(items: int, seed: int) -> tuple[Tensor, Tensor]:
    """For a crossfit run whose `deals` is None: a group for each item (N,), and is_blind (3, N).

    Its folds follow from its seed and are not in its checkpoint, and it knows of no duplicates.
    """
    folds = 3
    fold = torch.randperm(items, generator=torch.Generator().manual_seed(seed)) % folds
    return torch.arange(items), fold == torch.arange(folds)[:, None]


def sample_order(config: dict[str, Any], by_keys: Tensor) -> Tensor:
    """The order (N,) in which a run's sample.csv lists the items."""
    return by_keys if config["format"] >= 3 else _seeded_shuffle(len(by_keys), config["seed"])


def _seeded_shuffle(items: int, seed: int) -> Tensor:
    """How a sample was drawn before format 3."""
    return torch.randperm(items, generator=torch.Generator().manual_seed(seed + 2))


def estimator(stored: dict[str, Any]) -> dict[str, Any]:
    """The attributes in an estimator's pickle. The earliest have no `sample_`."""
    if "_state" not in stored:  # it is not fitted
        return stored
    state = _all_predict(stored["_state"])
    labels = stored["labels_"]
    if "format" not in state and "sample_" in stored:
        labels = labels_in_order(labels, stored["sample_"], stored["settings_"]["seed"])
    how = preprocessing(state["preprocessing"])
    return stored | {"labels_": labels, "_state": state | {"format": FORMAT, "preprocessing": how}}


def labels_in_order(labels: pd.DataFrame, sample: pd.DataFrame, seed: int) -> pd.DataFrame:
    """An estimator's `labels_` from before format 3, in the order of x if that can be found.

    They were sorted by confidence, and x is gone. But the `sample` was a seeded shuffle of its
    rows, which shows whether x was sorted by its index, as row numbers and most ids are.
    """
    names = [str(name) for name in labels.index]
    drawn = [str(name) for name in sample.index]
    if len(set(names)) < len(names) or len(drawn) < _FEWEST_TO_SHOW_AN_ORDER:
        return labels
    shuffle = _seeded_shuffle(len(names), seed)
    for keys in (list(map(_with_padded_numbers, names)), names):
        rows = pd.Index(keys).argsort()
        shuffled = pd.Index(names)[rows[shuffle.numpy()]]
        if shuffled[shuffled.isin(drawn)].tolist() == drawn:
            return labels.iloc[rows]
    return labels


def _with_padded_numbers(name: str) -> str:
    """So that f9 sorts before f10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(_MOST_DIGITS), name)


class InputRules(NamedTuple):
    """What the encoders do for a run. The defaults are today's."""

    measures_levels: bool = True  # of 16-bit images
    reduces_photos: bool = True  # before a model's own processor gets them
    shows_every_patch: bool = True  # in its order, where ViT-MAE would hide some at random
    follows_the_makers: bool = True  # of a text model. Otherwise it is a `FirstTextEncoder`.
    has_a_list_of_files: bool = True  # from the hub, which shows whether a download is whole


def input_rules(how: Mapping[str, Any]) -> InputRules:
    """Those of a run's preprocessing."""
    first = InputRules(**dict.fromkeys(InputRules._fields, False))
    second = InputRules(has_a_list_of_files=False)
    return {1: first, 2: second}.get(how["rules"], InputRules())


def planned(how: dict[str, Any]) -> dict[str, Any]:
    """Today's plan for making inputs, as the run's own input rules have it."""
    if how["rules"] == 1:
        return how | {"levels": ALL_16_BITS, "columns": list(map(_as_it_is, how["columns"]))}
    if how["rules"] == 2:
        return how | {"columns": [one | {"clips_tails": True} for one in how["columns"]]}
    return how


def _as_it_is(column: dict[str, Any]) -> dict[str, Any]:
    """Under the first input rules, no number is scaled and no category is pooled."""
    if column["kind"] == "category":
        return column | {"values": sorted(column["values"] + column["rare"]), "rare": []}
    unscaled = {name: value for name, value in column.items() if name != "quantiles"}
    return unscaled | {"marks_gaps": True}


class FirstTextEncoder(nn.Module):
    """For runs under the first input rules, which took the mean of any model's token vectors."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__()
        self.model = model
        self.tokenizer = tokenizer
        self.most_tokens = self.tokenizer.model_max_length
        positions = getattr(self.model.config, "max_position_embeddings", 514)  # as RoBERTa has
        if self.most_tokens > positions > 0:
            self.most_tokens = positions - 2  # which RoBERTa counts, and cannot use

    def lengths(self, texts: Sequence[str]) -> list[int]:
        return [len(ids) for ids in self.tokenizer(texts, verbose=False)["input_ids"]]

    def batches(
        self, texts: Sequence[str], lengths: list[int]
    ) -> Iterator[tuple[list[int], Tensor]]:
        device = next(self.parameters()).device
        budget = {"cpu": 1024, "cuda": 32_768}[device.type]  # tokens, padding included
        places = sorted(range(len(texts)), key=lengths.__getitem__)
        padding = self.tokenizer.pad_token_id or 0
        while places:
            count = max(1, budget // max(1, min(lengths[places[-1]], self.most_tokens)))
            batch = places[-count:]
            del places[-count:]
            some = [texts[place] for place in batch]
            tokens = self.tokenizer(some, truncation=True, max_length=self.most_tokens)
            rows = [torch.tensor(row or [padding]) for row in tokens["input_ids"]]  # none is empty
            ids = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=padding)
            is_token = torch.arange(ids.shape[1]) < torch.tensor(list(map(len, rows)))[:, None]
            mask = is_token.long().to(device)
            vectors = self.model(input_ids=ids.to(device), attention_mask=mask).last_hidden_state
            yield batch, (vectors.float() * mask[:, :, None]).sum(1) / mask.sum(1, keepdim=True)
