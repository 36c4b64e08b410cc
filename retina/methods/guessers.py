"""Spammers: annotators who answer without regard to the item. Ours, not the paper's.

No network should train on their answers. The names here call them guessers, as --guessers does.
There are N items, C classes and M annotators.
"""

from torch import Tensor

from retina.crowd.agreement import STANDARD_ERRORS, kappas
from retina.items import Dataset
from retina.methods import crossfit
from retina.paper import data, losses


def guessers_in(dataset: Dataset) -> list[int]:
    """The spammers' numbers. Trusted labels decide where they can, and agreement does otherwise."""
    labels = data.columns(dataset.answers, len(dataset.train))  # (N, M)
    trusted = dataset.trusted
    if trusted is None:
        return find_guessers(labels, len(dataset.classes))
    is_vouched, is_refuted = crossfit.vouched_and_refuted(dataset.answers, trusted)
    others = losses.where(~is_refuted)
    is_guesser = is_refuted.clone()
    is_guesser[others[find_guessers(labels[:, others], len(dataset.classes))]] = True
    return losses.where(is_guesser & ~is_vouched).tolist()


def find_guessers(labels: Tensor, classes: int) -> list[int]:
    """The columns of `labels` (N, M) that agree with the others no more often than chance.

    An annotator who always gives the same class is a spammer. Anyone else is one only if a majority
    of the annotators remains: with as many on each side, nothing shows who is wrong.
    """
    everyone = range(labels.shape[1])
    varied = [m for m in everyone if len(labels[labels[:, m] >= 0, m].unique()) > 1]
    if not varied:
        return []
    kappa, error = kappas(labels, classes)

    kept = varied
    while len(kept) > 2:
        worst = min(kept, key=lambda m: float(kappa[m, kept].sum()))
        others = [m for m in kept if m != worst]
        if not is_guesser(worst, others, kappa, error, classes):
            break
        kept = others
    if 2 * len(kept) <= len(varied):
        kept = varied
    return [m for m in everyone if m not in kept]


def is_guesser(m: int, others: list[int], kappa: Tensor, error: Tensor, classes: int) -> bool:
    """Whether m agrees with the `others` at most by chance, while two of those agree well."""
    own = kappa[m, others].mean()
    margin = STANDARD_ERRORS * error[m, others].norm() / len(others)
    best_pair = (kappa - STANDARD_ERRORS * error)[others][:, others].max()  # a lower bound

    # People who are mostly wrong can agree in their mistakes, and make a fair annotator look bad.
    # A pair's kappa is the square of their skill: see `estimate_noise`.
    skill_of_half_right = (1 / 2 - 1 / classes) / (1 - 1 / classes)
    can_judge = best_pair > skill_of_half_right**2
    is_near_chance = own < margin
    is_below_the_others = own + margin < best_pair
    return bool(can_judge and is_near_chance and is_below_the_others)
