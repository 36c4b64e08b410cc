"""Tests of the comparison methods."""

import math

import pytest
import torch
import torch.nn.functional as F

import baselines
import data
import engine
import flags
import train
from baselines import CROWD_MODELS, Pairs
from tests.conftest import blobs, checkpoint, run

T = torch.tensor
PAIRS = Pairs(T([0, 0, 1, 2, 3, 3]), T([0, 1, 1, 2, 0, 2]), T([1, 1, 0, 3, 2, 0]))


def model(name, classes=4):
    return CROWD_MODELS[name](torch.stack(PAIRS, 1), classes, classes)


def echo(x):
    """A network whose features and logits are its input."""
    return x, x


@pytest.fixture
def x():
    return torch.randn(4, 4)


def built(method):
    args = flags.parse(f"--dataset blobs.npz --method {method} --epochs 2".split())
    dataset = train.load(args)
    train.resolve(args, dataset)
    return train.build(args, dataset, engine.Inputs(dataset.train.x, T(0.0), T(1.0), torch.device("cpu")))


def sparse(arrays):
    arrays["labels"][::3, 0] = arrays["labels"][::5] = -1


@pytest.mark.parametrize("method", flags.METHODS[1:])
def test_every_method_learns_from_sparse_answers(method):
    blobs(edit=sparse)
    assert run(f"--dataset blobs.npz --method {method} --epochs 12")["test_accuracy"] > 85


@pytest.mark.parametrize("method", CROWD_MODELS)
def test_the_optimiser_holds_every_annotator_parameter_and_changes_it(method):
    blobs()
    (learner,), loop = built(method)
    classifier, annotator = learner.optimizer.param_groups
    assert list(map(id, classifier["params"])) == list(map(id, learner.net.parameters()))
    assert list(map(id, annotator["params"])) == list(map(id, learner.objective.parameters()))
    before = {name: p.clone() for name, p in learner.objective.named_parameters()}
    list(loop(range(2)))
    assert before and annotator["weight_decay"] == 0
    assert [name for name, p in learner.objective.named_parameters() if torch.equal(p, before[name])] == []


def test_a_crowd_layer_holds_on_with_many_classes():
    blobs(n=1500, classes=40)
    warm, cold = (run(f"--dataset blobs.npz --method crowdar --epochs 6 --warmup {n}", n) for n in (2, 0))
    assert warm["test_accuracy"] > 90 > cold["test_accuracy"]


def test_batches_pair_each_answer_with_its_own_item():
    labels, seen = torch.randint(-1, 4, (50, 3)), []

    class Recorder(baselines.CrowdModel):
        def loss(self, net, x, pairs):
            seen.extend(torch.stack([x[pairs.row, 0].long(), pairs.who, pairs.said], 1).tolist())

    inputs = engine.Inputs(torch.arange(50.0)[:, None], T(0.0), T(1.0), torch.device("cpu"))
    inputs.weak = inputs.plain
    list(Recorder(data.to_answers(labels), 1, 4)(echo, inputs, 8, 0))
    assert sorted(seen) == data.to_answers(labels).tolist()


def test_an_ensemble_member_sees_only_its_own_column():
    blobs("a.npz"), blobs("b.npz", edit=lambda arrays: arrays["labels"][:, 1].fill(0))
    for name in "ab":
        run(f"--dataset {name}.npz --method ensemble --epochs 2", name)
    pairs = zip(checkpoint("a")["learners"], checkpoint("b")["learners"], strict=True)
    assert [torch.equal(a["net"]["head.weight"], b["net"]["head.weight"]) for a, b in pairs] == [True, False, True]


def test_majority_vote_favours_no_class_in_a_tie():
    assert baselines.majority_vote(data.to_answers(T([[2, 2, 0, -1, -1, -1], [-1] * 6])), 2, 3).tolist() == [2, -1]
    tied = baselines.majority_vote(data.to_answers(T([[0, 1]] * 2000)), 2000, 3).bincount()
    assert len(tied) == 2 and 920 < tied[0] < 1080


def test_fds_keeps_unanimous_labels_and_sees_through_a_consistent_mix_up():
    y = torch.arange(600) % 3
    assert torch.equal(baselines.fast_dawid_skene(data.to_answers(y[:, None].repeat(1, 3)), 600, 4), y)
    noisy = [y.where(torch.rand(600) < 0.7, torch.randint_like(y, 3)) for _ in range(3)]
    answers = data.to_answers(torch.stack([*noisy, (y + 1) % 3], 1))
    fds, vote = (
        (f(answers, 600, 3) == y).float().mean() for f in (baselines.fast_dawid_skene, baselines.majority_vote)
    )
    assert fds > 0.97 > 0.9 > vote


def test_crowdlab_worked_example():
    probs = T([[0.8, 0.2], [0.2, 0.8]])
    assert baselines.crowdlab_consensus(data.to_answers(T([[0, 0], [1, 1]])), probs)[0, 0] == pytest.approx(
        0.9172, abs=1e-4
    )
    assert baselines.crowdlab_consensus(data.to_answers(T([[1], [0]])), probs).argmax(1).tolist() == [1, 0]


def test_crowdlayer_starts_with_probabilities_as_logits(x):
    assert torch.allclose(
        model("crowdlayer").loss(echo, x, PAIRS)["clean"], F.cross_entropy(x.softmax(1)[PAIRS.row], PAIRS.said)
    )


def test_tracereg_starts_near_the_identity():
    method = model("tracereg", 10)
    assert method.matrices.softmax(2)[1, 4, 4].item() == pytest.approx(0.9782, abs=1e-4)
    assert method.loss(echo, torch.randn(4, 10), PAIRS)["reg"].item() == pytest.approx(0.09782, abs=1e-5)


def test_confusion_rows_are_the_true_class():
    method = model("tracereg", 2)
    method.matrices.data[0] = T([[0.9, 0.1], [0.3, 0.7]]).log()
    loss = method.loss(echo, T([[0.5, 0.5]]).log(), Pairs(T([0]), T([0]), T([1])))["clean"]
    assert loss.item() == pytest.approx(-math.log(0.4))


def test_matrices_away_from_the_identity():
    matrix, x, pair = T([[0.9, 0.1], [0.3, 0.7]]), torch.zeros(1, 2), Pairs(T([0]), T([0]), T([1]))
    layer, conal, expected = model("crowdlayer", 2), model("conal", 2), math.log(1 + math.exp(0.6 - 0.4))
    layer.matrices.data[0] = conal.matrices.data[:] = conal.shared.data[:] = matrix
    conal.matrices.data[1] += 1
    assert layer.loss(echo, x, pair)["clean"].item() == pytest.approx(expected)
    assert [term.item() for term in conal.loss(echo, x, pair).values()] == pytest.approx([expected, -2e-5])
    assert torch.allclose(model("geocrowd-w").scatter(x, matrix[None]), matrix @ matrix.T)


def test_madl_and_crowdar_worked_examples():
    madl, crowdar, x = model("madl", 2), model("crowdar", 2), T([[0.75, 0.25]]).log()
    pairs = Pairs(T([0, 0]), T([0, 1]), T([1, 1]))
    for weight in (madl.confusion.weight, madl.annotator.weight, *crowdar.reliability.parameters()):
        weight.data.zero_()
    assert [term.item() for term in madl.loss(echo, x, pairs).values()] == pytest.approx([-math.log(0.35), 0.25])
    assert crowdar.loss(echo, x, pairs)["reg"].item() == pytest.approx(0.1 * math.log(2))


def test_unionnet_normalises_across_all_annotators(x):
    method = model("unionnet")
    union = x.softmax(1) @ method.matrices.softmax(1)
    assert torch.allclose(union.view(4, 3, 4).sum(2), T(1 / 3))
    assert torch.allclose(
        method.loss(echo, x, PAIRS)["clean"], -union[PAIRS.row, 4 * PAIRS.who + PAIRS.said].log().sum() / 4
    )


def test_conal_starts_at_twice_the_probabilities_with_finite_gradients(x):
    method = model("conal")
    loss = sum(method.loss(echo, x, PAIRS).values())
    loss.backward()
    assert torch.allclose(loss, F.cross_entropy(2 * x.softmax(1)[PAIRS.row], PAIRS.said))
    assert all(p.grad.isfinite().all() for p in method.parameters()) and not method.item.weight.grad.any()
    assert (method.gate(100 * x, PAIRS) - 0.5).abs().max() <= 0.232


def test_madl_gives_twins_less_weight():
    assert model("madl").weights(T([[0.0], [0.0], [9.0]])).tolist() == pytest.approx([0.75, 0.75, 1.5])


def test_crowdar_with_full_reliability_is_crowdlayer(x):
    method = model("crowdar")
    method.share, method.reliability.bias.data[0] = 1, 50
    assert torch.allclose(sum(method.loss(echo, x, PAIRS).values()), model("crowdlayer").loss(echo, x, PAIRS)["clean"])
    blobs()
    run("--dataset blobs.npz --method crowdar --epochs 1")
    assert checkpoint()["learners"][0]["objective"]["reliability.weight"].min() >= 0


def test_geocrowdnet_penalties_and_their_guard():
    p, identities = F.one_hot(T([0, 0, 1, 1, 1, 2, 3])).float(), torch.eye(4).repeat(3, 1, 1)
    assert model("geocrowd-f").penalty(p, identities) == pytest.approx(-1e-3 * math.log(6))
    assert model("geocrowd-w").penalty(p, identities) == pytest.approx(-1e-3 * 4 * math.log(3))
    assert model("geocrowd-f").penalty(p[:3], identities) == 0
    assert torch.equal(model("geocrowd-f").matrices, identities)


def test_annotmix_without_mixing_is_the_likelihood(x):
    method = model("annotmix").eval()
    method.alpha = 0
    method.confusion.weight.data.zero_()
    confusions = method.confusions(x[PAIRS.row], F.one_hot(PAIRS.who).float())
    assert torch.allclose(confusions.diagonal(dim1=1, dim2=2), T(0.9))
    expected = F.nll_loss((x.softmax(1)[PAIRS.row] @ confusions[0]).log(), PAIRS.said)
    assert torch.allclose(method.loss(echo, x, PAIRS)["clean"], expected)
    method.alpha = 1
    assert not torch.allclose(method.loss(echo, x, PAIRS)["clean"], expected)
