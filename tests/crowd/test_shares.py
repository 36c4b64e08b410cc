"""The classes' shares, and whether uneven answers mean uneven classes."""

import pytest
import torch

from retina.crowd.shares import class_shares, looks_balanced, shares_without_errors
from retina.paper import data
from tests.conftest import blobs
from tests.crowd.crowds import labels_of


def test_a_real_imbalance_is_told_from_one_that_errors_make():
    for noise in (0.05, 0.3):
        skewed = data.to_answers(
            torch.tensor(blobs(n=4000, classes=2, noise=[noise] * 3, shares=[0.9, 0.1])["labels"])
        )
        assert not looks_balanced(skewed, 2, noise) and class_shares(skewed, 2)[0] > 0.64
    balanced = data.synthesise(data.load_digits(), [("idn", 0.5)] * 3, 0).answers
    assert class_shares(balanced, 10).max() > 0.13 and looks_balanced(balanced, 10, 0.5)


@pytest.mark.parametrize(
    "sizes", [(68, 32), (60, 40), (50, 30, 20), (2, 2, 1, 1, 1), (*[20] * 9, 1)]
)
@pytest.mark.parametrize("noise", [0.05, 0.2, 0.35])
def test_uneven_classes_are_not_taken_as_even(sizes, noise):
    answers = data.to_answers(labels_of([noise] * 3, sizes, items=1000))
    assert not looks_balanced(answers, len(sizes), noise)


def test_even_classes_are_recognised_behind_a_favourite_wrong_answer():
    labels = labels_of([0.1] * 3, [1] * 6, items=1000)
    labels[torch.rand(labels.shape) < 0.12] = 0
    answers = data.to_answers(labels)
    assert class_shares(answers, 6)[0] > 0.24
    assert looks_balanced(answers, 6, 0.2)


def test_more_answers_to_some_items_do_not_make_the_classes_even():
    sent_back = labels_of([0.1] * 3, [1] * 6, items=1000)
    sent_back[torch.rand(sent_back.shape) < 0.12] = 0
    assert looks_balanced(data.to_answers(sent_back), 6, 0.2)
    clear = torch.tensor([[0, data.NO_LABEL, data.NO_LABEL]] * 1000)
    assert not looks_balanced(data.to_answers(torch.cat([sent_back, clear])), 6, 0.2)


def test_a_rare_class_is_rarer_among_the_right_answers():
    shares = shares_without_errors(torch.tensor([0.86, 0.14]), accuracy=0.9)
    assert shares.tolist() == pytest.approx([0.95, 0.05])
