"""Items and answers in an .npz file."""

from pathlib import Path

import numpy as np
import pytest

from retina.console import keep_quiet
from retina.datasets.npz import load_npz
from tests.conftest import blobs, refusal


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda a: a["x_train"][17].fill(np.nan), "row 17"),
        (lambda a: a.pop("x_train"), "no array named x_train"),
        (lambda a: a.pop("labels"), "give --labels, or --noise"),
        (lambda a: a.update(labels=a["labels"].T), "expected a row for each of 240"),
        (lambda a: a.update(labels=a["labels"] + 0.5), "whole class numbers"),
        (lambda a: a.update(classes=np.array(["a", "b"])), "names 2 classes"),
        (lambda a: a.update(ids=np.array([{}] * 240)), "dtype=str"),
        (lambda a: a.update(ids=np.zeros(240)), "twice"),
        (lambda a: a.update(labels=a["labels"] + 1), "one apart"),
        (lambda a: a.update(labels=np.eye(4)[a["y_train"]]), "--counts"),
        (lambda a: a["labels"][0].fill(255), "jump to 255"),
        (lambda a: a.update(x_test=a["x_test"][:, :3]), "unlike x_train"),
        (lambda a: a.update(x_train=np.zeros((240, 3, 8, 8))), "uint8 images N x H x W x 3"),
    ],
)
def test_a_faulty_npz_is_refused(capsys, edit, message):
    blobs(edit=edit)
    assert message in refusal(capsys, "--dataset blobs.npz")


def test_one_based_and_float_labels_in_an_npz():
    np.savez("x.npz", x_train=np.eye(3), labels=[[1.0, np.nan], [2.0, -1], [2.0, 1.0]])
    dataset = load_npz(Path("x.npz"), None, keep_quiet)
    assert dataset.classes == ["1", "2"]
    assert dataset.answers.tolist() == [[0, 0, 0], [1, 0, 1], [2, 0, 1], [2, 1, 0]]
