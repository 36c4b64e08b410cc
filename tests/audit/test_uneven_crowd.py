"""The audit of a crowd with one good annotator, two poor ones and a newcomer."""

import pytest
import torch
from sklearn.metrics import roc_auc_score

from retina.audit.posterior import audit_any
from retina.paper import data
from tests.conftest import blobs


def test_the_audit_beats_the_vote_and_survives_a_perfect_newcomer():
    arrays = blobs(n=900, noise=(0.1, 0.6, 0.6, 0))
    labels, y = torch.tensor(arrays["labels"]), torch.tensor(arrays["y_train"])
    labels[3:, 3] = -1
    answers = data.to_answers(labels)
    probs = (torch.randn(900, 4) + 1.5 * torch.eye(4)[y]).softmax(1)
    result = audit_any(probs, answers)
    assert (
        (result.posterior.argmax(1) == y).float().mean()
        > 0.88
        > (labels[:, :3].mode().values == y).float().mean()
    )
    assert roc_auc_score(answers[:, 2] == y[answers[:, 0]], result.p_correct) > 0.97
    assert result.accuracy[:3].tolist() == pytest.approx([0.9, 0.4, 0.4], abs=0.07)
    assert 0.5 < result.accuracy[3] < 1
