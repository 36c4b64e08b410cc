"""What the audit guarantees for any answers and any blind probabilities, however few or wrong."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from retina.audit.posterior import audit_any
from retina.audit.verdict import winners
from retina.methods import crossfit


@st.composite
def audits(draw):
    """The arguments of `audit_any`. Items may lack answers, and classes may go unchosen."""
    items = draw(st.integers(2, 30))
    classes = draw(st.integers(2, 6))
    generator = torch.Generator().manual_seed(draw(st.integers(0, 10**6)))
    shape = (items, draw(st.integers(1, 5)))
    labels = torch.randint(draw(st.integers(1, classes)), shape, generator=generator)
    is_given = torch.rand(shape, generator=generator) < draw(st.sampled_from([0.3, 1]))
    is_given[0] = True  # everyone has answered
    answers = torch.column_stack([is_given.nonzero(), labels[is_given]])

    sureness = draw(st.sampled_from([0, 1, 200]))  # from flat, to exact zeros
    blind = (sureness * torch.randn(items, classes, generator=generator)).softmax(1)
    trusted = None
    if draw(st.booleans()):
        trusted = torch.randint(classes, (items,), generator=generator)
        trusted[torch.rand(items, generator=generator) < 0.7] = -1
    return blind, answers, draw(st.booleans()), trusted


@settings(max_examples=80)
@given(audits())
def test_the_audit_gives_probabilities_holds_trusted_labels_and_loses_no_class(arguments):
    blind, answers, _, trusted = arguments
    found = audit_any(*arguments)
    assert (found.posterior >= 0).all()
    assert torch.allclose(found.posterior.sum(1), torch.ones(len(blind)), atol=1e-4)
    assert ((found.accuracy >= 0) & (found.accuracy <= 1 + 1e-6)).all() and 0 <= found.shared <= 1

    confidence, labels = found.posterior.max(1)
    winner, counts = winners(crossfit.count_votes(answers, *blind.shape))
    if trusted is not None:
        is_trusted = trusted >= 0
        assert torch.equal(labels[is_trusted], trusted[is_trusted])
        assert (confidence[is_trusted] == 1).all()
        counts &= ~is_trusted
    assert set(winner[counts].tolist()) <= set(labels.tolist())
