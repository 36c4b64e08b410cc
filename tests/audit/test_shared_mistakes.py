"""Intervals and cuts, on a synthetic crowd that the same items mislead. No rule can see those."""

import numpy as np
import pandas as pd
import pytest

import retina
from tests.audit.crowds import drawn

ITEMS = 2000
CLASSES = 4
PEOPLE = 30
ANSWERS_PER_ITEM = 5


def misled_crowd(seed, misleading):
    """The answers, a model's blind probabilities, and the truth.

    A `misleading` share of the items look like the next class: to the model, and often to people.
    """
    rng = np.random.default_rng(seed)
    y = rng.integers(CLASSES, size=ITEMS)
    pull = (rng.random(ITEMS) < misleading) * rng.uniform(0.2, 0.8, ITEMS)
    decoy = (y + 1) % CLASSES
    looks = np.eye(CLASSES)[y] * (1 - pull[:, None]) + np.eye(CLASSES)[decoy] * pull[:, None]
    odds = np.exp(3 * looks + rng.normal(size=looks.shape))

    item = np.arange(ITEMS).repeat(ANSWERS_PER_ITEM)
    who = rng.random((ITEMS, PEOPLE)).argsort(1)[:, :ANSWERS_PER_ITEM].ravel()
    label = np.where(rng.random(len(item)) < pull[item], decoy[item], y[item])
    guesses = rng.random(len(item)) < rng.uniform(0, 0.3, PEOPLE)[who]
    label = np.where(guesses, rng.integers(CLASSES, size=len(item)), label)
    answers = pd.DataFrame({"task": item, "worker": who, "label": label})
    return answers, odds / odds.sum(1, keepdims=True), y


def intervals(answers, probs, y):
    """How many hold the agreement with the corrected labels, and with the truth; their width."""
    labels, _, found = retina.audit_labels(answers, probs)
    found = found.set_index("annotator").sort_index()
    low, high = found["accuracy_low"], found["accuracy_high"]

    def held(classes):
        agreement = (answers["label"] == classes[answers["task"]]).groupby(answers["worker"]).mean()
        return agreement.between(low, high).mean()

    return held(labels["label"].sort_index().to_numpy()), held(y), (high - low).mean()


@pytest.mark.parametrize(("misleading", "widest"), [(0, 0.1), (0.2, 0.2), (0.4, 0.3)])
def test_annotators_intervals_hold_their_agreement_with_the_corrected_labels(misleading, widest):
    draws = [intervals(*misled_crowd(seed, misleading)) for seed in (1, 2, 3)]
    agreement, accuracy, width = np.mean(draws, 0)
    assert agreement >= 0.95 and width < widest
    if misleading <= 0.2:  # beyond that many labels are misled too, and everyone seems better
        assert accuracy >= 0.85


def kept_for_90(seed, misleading):
    """Whether each unchecked label that the spot check says to keep is right."""
    answers, probs, y = misled_crowd(seed, misleading)
    labels = retina.audit_labels(answers, probs, spot_check=drawn(y)).labels
    keep, _ = labels.attrs["spot_check"]["keep"]
    kept = labels[labels["trusted"] | (labels["confidence"] >= keep["confidence"])]
    assert keep["accuracy"] == 90 and len(kept) == keep["labels"]
    unchecked = kept[~kept["trusted"]]
    return unchecked["label"] == y[unchecked["item"]]


@pytest.mark.filterwarnings("ignore:.*majority vote")
@pytest.mark.parametrize("misleading", [0.1, 0.4, 0.9])
def test_labels_that_are_kept_for_90_per_cent_come_near_it(misleading):
    draws = [kept_for_90(seed, misleading) for seed in (1, 2, 3, 4)]
    assert all(is_right.mean() >= 0.87 for is_right in draws if len(is_right))
    if misleading == 0.1:  # to keep nothing is safe, but of no use
        assert np.mean([len(is_right) for is_right in draws]) > ITEMS / 2
