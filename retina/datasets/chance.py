"""Refusing real answers that match the known true labels no better than chance."""

from pathlib import Path

import torch
from torch import Tensor

from retina.datasets import named
from retina.items import Dataset
from retina.paper import data
from retina.paper.data import InputError
from retina.settings import Settings

_LUCK_OF_THE_BEST = 5  # standard deviations: one of many spammers may pass data.LUCK


def refuse_if_at_chance(dataset: Dataset, settings: Settings) -> None:
    """One annotator who is clearly better shows that the items are in order."""
    answers = dataset.answers
    truth = dataset.train.y
    if not data.is_at_chance(answers, truth) or _has_a_good_annotator(answers, truth):
        return
    problem = "the answers match the true labels no better than chance"
    cause = likely_cause(answers, truth, settings)
    if not named.is_named(settings.dataset):
        cause += ". To train on them as they are, leave the true training labels out"
    raise InputError(f"{problem}, {cause}")


def _has_a_good_annotator(answers: Tensor, truth: Tensor) -> bool:
    annotator = answers[:, 1]
    is_busy = annotator.bincount() >= data.FEWEST_TO_JUDGE  # (M,)
    for number in is_busy.nonzero().flatten():
        own = answers[annotator == number]
        if data.can_judge(own, truth) and not data.is_at_chance(own, truth, _LUCK_OF_THE_BEST):
            return True
    return False


def likely_cause(answers: Tensor, truth: Tensor, settings: Settings) -> str:
    """Why these answers are at chance, and the remedy, as the second half of a sentence."""
    if len(answers[:, 2].unique()) == 1:
        return "as every answer is the same class; check how they were saved"
    if _follow_other_classes(answers, truth):
        return "but would with the classes numbered otherwise; use the data set's order of classes"
    cause = "so the order of the items is likely not the data set's"
    folders = Path(settings.data_dir, settings.dataset)
    if settings.dataset in ("cifar100", "cifar10") and (folders / "train").is_dir():
        return f"{cause}; class folders lack the archive's order, so move {folders} elsewhere"
    return f"{cause}; check which item each answer is about"


def _follow_other_classes(answers: Tensor, truth: Tensor) -> bool:
    """Whether what each label means on half of the items holds on the other half."""
    answers = answers[truth[answers[:, 0]] >= 0]
    item, annotator, label = answers.unbind(1)
    is_in_first_half = data.sample(len(truth), len(truth) // 2, seed=0)[item]  # (K,)

    together = torch.zeros(int(label.max()) + 1, int(truth.max()) + 1)  # (given, true)
    together.index_put_((label, truth[item]), is_in_first_half.float(), accumulate=True)
    meaning = (together / together.sum(0).clamp_min(1)).argmax(1)  # (given,)

    renumbered = torch.stack([item, annotator, meaning[label]], dim=1)[~is_in_first_half]
    return data.can_judge(renumbered, truth) and not data.is_at_chance(renumbered, truth)
