"""Tests of the method: noise, splits, sampler, losses, views, and training on awkward input."""

import copy
import math
import runpy
import shutil
import subprocess
import sys
import textwrap
import warnings
from argparse import Namespace
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.mixture import GaussianMixture
from torchvision.transforms import AutoAugment, AutoAugmentPolicy, InterpolationMode
from torchvision.transforms.autoaugment import _apply_op

import augment
import data
import engine
import flags
import losses
import models
import predict
import prepare
import presets
import selection
import train
from tests.conftest import blobs, checkpoint, metrics, run, same_weights, stop_after
from tests.conftest import seeded_and_apart as seeded_and_apart  # applies to every test

ROOT, CPU = Path(__file__).parent, torch.device("cpu")
each_base = pytest.mark.parametrize("base", ["dividemix", "promix", "anne"])
T = torch.tensor
GREY = [128.0] * 3


# ---- Noise


@pytest.mark.parametrize(("classes", "rate"), [(2, 0.3), (10, 0.5), (100, 0.7), (10, 0.0)])
def test_noise_has_the_requested_rate(classes, rate):
    x, y = torch.randint(256, (20_000, 12), dtype=torch.uint8), torch.randint(classes, (20_000,))
    labels = data.instance_dependent_noise(x, y, classes, rate, seed=1)
    assert (labels != y).float().mean() == pytest.approx(rate, abs=0.012 if rate else 0)
    assert torch.equal(labels, data.instance_dependent_noise(x, y, classes, rate, seed=1))


def test_errors_depend_on_the_input():
    kind = torch.arange(2000) % 2
    labels = data.instance_dependent_noise(
        255.0 * (2 * kind[:, None] - 1), torch.zeros(2000).long(), 10, 0.5, seed=0
    )
    first, second = (set(labels[kind == k].tolist()) - {0} for k in (0, 1))
    assert len(first) == len(second) == 1 and first != second


def test_annotators_differ_and_the_first_stay_when_more_are_added():
    two, four = (
        prepare.synthesise(data.load_digits(), [0.5] * m, 0).answers[:, 2].view(-1, m)
        for m in (2, 4)
    )
    assert torch.equal(two, four[:, :2]) and (two[:, 0] != two[:, 1]).float().mean() > 0.5


def test_noise_estimate_recovers_each_annotator():
    answers = data.to_answers(T(blobs(n=5000, classes=10, noise=(0.1, 0.3, 0.6, 0.9))["labels"]))
    assert selection.estimate_noise(answers, 10, each=True).tolist() == pytest.approx(
        [0.1, 0.3, 0.6, 0.9], abs=0.03
    )
    pair = selection.estimate_noise(answers[answers[:, 1] < 2], 10, each=True)
    assert pair[0] == pair[1] == pytest.approx(0.2, abs=0.03)
    assert selection.estimate_noise(answers[answers[:, 1] == 0], 10) is None
    assert selection.estimate_noise(data.to_answers(T([[0, 1], [1, 0]])), 2) == pytest.approx(
        0.5, abs=0.01
    )


def test_a_real_imbalance_is_told_from_one_that_errors_make():
    for noise in (0.05, 0.3):
        skewed = data.to_answers(
            T(blobs(n=4000, classes=2, noise=[noise] * 3, shares=[0.9, 0.1])["labels"])
        )
        assert (
            not selection.looks_balanced(skewed, 2, noise)
            and selection.class_shares(skewed, 2)[0] > 0.64
        )
    balanced = prepare.synthesise(data.load_digits(), [0.5] * 3, 0).answers
    assert selection.class_shares(balanced, 10).max() > 0.13 and selection.looks_balanced(
        balanced, 10, 0.5
    )


# ---- Sampler and dealing


def test_random_selection_is_uniform_and_nobody_teaches_itself():
    orders = Counter(tuple(selection.sample_students(3)) for _ in range(1200))
    assert len(orders) == 6 and all(
        sorted(order) == [0, 1, 2] and 150 < n < 250 for order, n in orders.items()
    )
    teachers = Counter(selection.sample_teacher(1, 3) for _ in range(1000))
    assert set(teachers) == {0, 2} and 440 < teachers[0] < 560


def test_biased_selection_follows_skill():
    skill = T([0.9, 0.5, 0.1])
    assert np.mean(
        [selection.sample_students(3, skill)[0] == 2 for _ in range(2000)]
    ) == pytest.approx(0.6, abs=0.04)
    assert np.mean(
        [selection.sample_teacher(1, 3, skill) == 0 for _ in range(2000)]
    ) == pytest.approx(0.9, abs=0.03)
    assert selection.sample_teacher(0, 2, T([1.0, 0.0])) == 1
    labels, predicted = T([[0, 0, 1], [1, -1, 1]]), T([[0, 1, 0], [1, 0, 0]])
    assert selection.peer_skill(predicted, labels).tolist() == pytest.approx([2 / 3, 1 / 4, 2 / 3])


@pytest.mark.parametrize("sampler", ["random", "biased", "self"])
def test_each_network_is_the_student_once_per_epoch(sampler):
    blobs()
    run(f"--dataset blobs.npz --base dividemix --selection {sampler} --epochs 6 --warmup 1")
    for epoch in metrics()[1:]:
        assert sorted(s["student"] for s in epoch["students"]) == [0, 1, 2]
        assert all((s["teacher"] == s["student"]) == (sampler == "self") for s in epoch["students"])


@given(
    st.lists(st.integers(0, 7), min_size=1, max_size=12).filter(any),
    st.integers(2, 5),
    st.integers(0, 99),
)
def test_dealing_uses_every_answer_and_only_the_items_own(counts, networks, seed):
    answers = T([(i, m, 10 * i + m) for i, n in enumerate(counts) for m in range(n)])
    hands = [selection.deal(answers, len(counts), networks, seed, epoch) for epoch in range(4)]
    for i, n in enumerate(counts):
        assert {label for hand in hands for label in hand[i].tolist()} == (
            {10 * i + m for m in range(n)} or {-1}
        )
        assert len(set(hands[0][i].tolist())) == max(1, min(n, networks))
        assert n > networks or torch.equal(hands[0][i], hands[1][i])


def test_who_gets_a_network():
    def own(labels):
        return selection.has_own_networks(data.to_answers(labels), len(labels))

    assert [own(torch.zeros(4, m).long()) for m in (1, 2, 8, 9)] == [False, True, True, False]
    assert own(T([[0, 0], [0, -1]])) and not own(T([[0, 0], [0, -1], [0, -1]]))


# ---- Splits


def scene(n, classes, seed, missing=0.1):
    """A middling teacher's features and probabilities, noisy labels, and the truth."""
    generator = torch.Generator().manual_seed(seed)
    y, centres = (
        torch.randint(classes, (n,), generator=generator),
        torch.randn(classes, 24, generator=generator),
    )
    h = centres[y] + 1.3 * torch.randn(n, 24, generator=generator)
    draw = torch.rand(n, generator=generator)
    labels = torch.where(draw < 0.4, torch.randint(classes, (n,), generator=generator), y)
    labels[1:][draw[1:] > 1 - missing] = -1
    return h.relu(), (h @ centres.T / 7).softmax(1), labels, y


SPLITS = {
    "gmm": lambda h, p, z: selection.gmm_split(p, z),
    "promix": lambda h, p, z: selection.promix_split(p, z, 0.6, tau=0.8, student_probs=p),
    "anne": lambda h, p, z: selection.anne_split(h, p, z),
    "anne-teacher": lambda h, p, z: selection.anne_split(h, p, z, rule="teacher"),
}


@pytest.mark.filterwarnings("ignore:a teacher selected nothing")
@pytest.mark.parametrize("name", SPLITS)
@given(st.integers(1, 150), st.integers(2, 6), st.integers(0, 999), st.sampled_from([0, 0.3, 0.9]))
def test_split_properties(name, n, classes, seed, missing):
    h, p, z, _ = scene(n, classes, seed, missing)
    before, answered = z.clone(), z >= 0
    clean, labels, weight = SPLITS[name](h, p, z)
    assert torch.equal(z, before) and clean.dtype == torch.bool and clean.any()
    assert (
        not clean[~answered].any()
        and (labels[~answered] == -1).all()
        and (weight[~answered] == 0).all()
    )
    assert torch.equal(clean, weight > 0.5) and weight.min() >= 0 and weight.max() <= 1
    assert ((labels == z) | (labels == p.argmax(1))).all()
    assert torch.equal(SPLITS[name](h[answered], p[answered], z[answered]).clean, clean[answered])


@pytest.mark.parametrize("name", SPLITS)
def test_a_split_is_cleaner_than_its_input_in_any_order(name):
    (h, p, z, y), order = scene(900, 5, 0), torch.randperm(900)
    split = SPLITS[name](h, p, z)
    assert (
        (split.labels == y)[split.clean].float().mean()
        > 0.93
        > (z == y)[z >= 0].float().mean() + 0.2
    )
    assert split.clean.sum() > 300 and torch.equal(
        SPLITS[name](h[order], p[order], z[order]).clean, split.clean[order]
    )


def sklearn_upper(values, tolerance, extra):
    """scikit-learn's mixture, started from the two-means halves."""
    x, cut = values.double().numpy(), values.double().mean().item()
    for _ in range(10):
        halves = [x[x <= cut], x[x > cut]]
        cut = (halves[0].mean() + halves[1].mean()) / 2
    start = {
        "weights_init": [len(half) / len(x) for half in halves],
        "means_init": [[half.mean()] for half in halves],
        "precisions_init": [[[1 / (half.var() + extra)]] for half in halves],
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        mixture = GaussianMixture(2, max_iter=10, tol=tolerance, reg_covar=extra, **start).fit(
            x[:, None]
        )
    return T(mixture.predict_proba(x[:, None])[:, mixture.means_.argmax()]).float()


def test_the_batched_mixture_matches_scikit_learn():
    groups = torch.randint(6, (900,))
    values = torch.randn(900) * (1 + groups) + 4 * groups * (torch.rand(900) < 0.3)
    posterior = selection.upper_posterior(values, groups, tolerance=1e-3, extra_variance=1e-6)
    for group in range(6):
        expected = sklearn_upper(values[groups == group], 1e-3, 1e-6)
        assert torch.allclose(posterior[groups == group], expected, atol=1e-4)


def test_gmm_split_worked_example():
    given = T([0.9, 0.02, 0.8, 0.03, 0.85, 0.5])  # the last item has no answer
    split = selection.gmm_split(torch.stack([given, 1 - given], 1), T([0, 0, 0, 0, 0, -1]))
    assert split.weight.tolist() == pytest.approx([1, 0, 1, 0, 1, 0], abs=1e-3)


def test_a_splits_score_is_what_decides_it():
    features, probs, labels, _ = scene(900, 5, 0)
    y = labels[labels >= 0]

    split = selection.anne_split(features, probs, labels)
    is_clean = split.clean[labels >= 0]
    assert split.score[~is_clean].max() <= 0.5 <= split.score[is_clean].min()

    split = selection.promix_split(probs, labels, rho=0.5, tau=1)
    assert torch.equal(split.score < 1, split.clean[labels >= 0])

    split = selection.gmm_split(probs, labels)
    assert torch.equal(split.score, selection.label_loss(probs[labels >= 0], y))


def anne_item_by_item(features, p, z, rule):
    h, (confidence, guess) = F.normalize(features, dim=1), p.max(1)
    y, c = torch.where(confidence > 0.9, guess, z), confidence.double().numpy()

    def quality(cut):
        sides = [c[c < cut], c[c >= cut]]
        if not all(map(len, sides)):
            return -1
        return sum(len(s) * (s.mean() - c.mean()) ** 2 for s in sides) / sum(
            len(s) * s.std() for s in sides
        )

    unsure, clean = (
        confidence < max(np.arange(1, 1000) / 1000, key=quality),
        torch.ones(len(z), dtype=torch.bool),
    )
    for k in range(p.shape[1]):
        if (y == k).sum() >= 5:
            scale = p[y == k, k, None].sqrt() if rule == "teacher" else 1
            u = torch.linalg.svd(h[y == k] * scale).Vh[0]
            clean[y == k] = sklearn_upper((h[y == k] @ u).abs(), 1e-6, 1e-6) > 0.5
    votes = F.one_hot(y, p.shape[1]).double()
    if rule == "teacher":
        votes *= p
    for i in unsure.nonzero()[:, 0]:
        k_min, radius, similarity = (
            80 if confidence[i] < confidence[unsure].mean() else 40,
            99,
            h @ h[i],
        )
        while (similarity >= radius / 100).sum() < min(k_min, len(z)):
            radius -= 1
        near = similarity.argsort(descending=True)[
            : min(200, int((similarity >= radius / 100).sum()))
        ]
        tally = (votes[near].sum(0) / votes.mean(0)).nan_to_num()
        clean[i] = tally[y[i]] == tally.max()
    return clean, y


@pytest.mark.parametrize("rule", ["published", "teacher"])
@pytest.mark.parametrize(("n", "classes"), [(700, 5), (300, 40)])
def test_batched_anne_matches_a_plain_loop(rule, n, classes):
    h, p, z, _ = scene(n, classes, 2, missing=0)
    split, (clean, y) = selection.anne_split(h, p, z, rule=rule), anne_item_by_item(h, p, z, rule)
    assert (
        torch.equal(split.clean, clean)
        and torch.equal(split.labels, y)
        and 0.2 < clean.float().mean() < 0.9
    )


def test_anne_searches_samples_of_many_items(monkeypatch):
    h, p, z, y = scene(4000, 5, 3, missing=0)
    whole = selection.anne_split(h, p, z)
    monkeypatch.setattr(selection, "MOST_SEARCHED", 4000)
    assert torch.equal(selection.anne_split(h, p, z).clean, whole.clean)

    monkeypatch.setattr(selection, "MOST_SEARCHED", 1100)
    random_state = torch.get_rng_state()
    sampled = selection.anne_split(h, p, z)
    precision = [(one.labels == y)[one.clean].float().mean() for one in (whole, sampled)]
    assert 0.9 < (sampled.clean == whole.clean).float().mean() < 1
    assert abs(precision[0] - precision[1]) < 0.01
    assert torch.equal(selection.anne_split(h, p, z).clean, sampled.clean)
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize("name", SPLITS)
def test_a_split_refuses_logits_and_takes_half_precision(name):
    h, p, z, _ = scene(60, 3, 0)
    for logits in (p.log(), 5 * p, p.log() - p.log().mean(1, keepdim=True) + 1 / 3):
        with pytest.raises(ValueError, match=r"logits\.softmax"):
            SPLITS[name](h, logits, z)
    assert SPLITS[name](h, p.bfloat16(), z).clean.any()


def test_promix_split_worked_example():
    p0 = T([0.9, 0.8, 0.7, 0.6, 0.4, 0.3, 0.03, 0.02, 0.01, 0.5])
    p, z = torch.stack([p0, 1 - p0], 1), T([0, 0, 0, 0, 1, 1, 0, 0, 0, 0])

    def kept(**options):
        return selection.promix_split(p, z, 0.2, **options).clean.nonzero()[:, 0].tolist()

    assert kept() == [0, 5]
    assert kept(tau=0.75) == [0, 1, 5]
    assert kept(shares=T([0.8, 0.2])) == [0, 1, 5]
    assert kept(tau=0.95, student_probs=p.flip(1)) == [0, 5]
    guessed = selection.promix_split(
        p, z, 1.0, tau=0.95, student_probs=p
    )  # seven by loss: room for two guesses
    assert guessed.clean.sum() == 9 and guessed.labels[6:9].tolist() == [0, 1, 1]


def test_equal_losses_fall_back_to_all_answers_with_one_warning():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        splits = [selection.gmm_split(torch.full((4, 2), 0.5), T([0, 1, -1, 0])) for _ in range(3)]
    assert len(caught) == 1 and splits[2].clean.tolist() == [True, True, False, True]


# ---- Losses


def test_dividemix_worked_example():
    student, teacher = T([[0.5, 0.5], [0.5, 0.5]]), T([[0.1, 0.9]])
    targets = losses.dividemix_targets(T([[1.0, 0.0]]), T([0.5]), student, teacher)
    assert torch.allclose(targets, T([[0.9, 0.1], [9 / 58, 49 / 58]]))
    terms = losses.dividemix_loss(T([[0.8, 0.2], [0.4, 0.6]]).log(), targets, 1, T([0.5, 0.5]), 25)
    assert terms["clean"] == pytest.approx(-0.9 * math.log(0.8) - 0.1 * math.log(0.2))
    assert terms["noisy"] == pytest.approx(25 * (0.4 - 9 / 58) ** 2, rel=1e-5)
    assert terms["reg"] == pytest.approx(
        0.5 * math.log(0.5 / 0.6) + 0.5 * math.log(0.5 / 0.4), rel=1e-4
    )


def test_promix_worked_example():
    logits, targets = (
        [T([[0.5, 0.5]]).log(), T([[0.2, 0.8]]).log()],
        [T([[1.0, 0.0]]), T([[0.0, 1.0]])],
    )
    loss = losses.promix_loss(
        logits, targets, 0.5 * T([0.9, 0.1]).log(), g=0.5
    )  # the prior multiplies odds by 3
    assert loss == pytest.approx(-math.log(3 / 4) - 0.5 * math.log(0.8 / 1.4))


def test_anne_worked_example():
    predicted, target = (
        T([[3.0, 4.0], [1.0, 0.0]], requires_grad=True),
        T([[1.0, 0], [0, 2]], requires_grad=True),
    )
    loss = losses.consistency_loss(predicted, target)
    loss.backward()
    assert loss.item() == pytest.approx(-0.3) and target.grad is None and predicted.grad.any()


def test_mixup_draws_from_beta_4_4():
    mixed = [losses.mixup(torch.eye(50), torch.eye(50)) for _ in range(600)]
    assert all(torch.equal(x, targets) for x, targets in mixed)
    shares = [float(x.diagonal().min()) for x, _ in mixed]
    assert stats.kstest(shares, lambda v: 2 * stats.beta(4, 4).cdf(v) - 1).pvalue > 0.01


@pytest.mark.parametrize("shape", [(3, 32, 24), (50,)])
def test_fmix_mixes_targets_by_area(shape):
    x = torch.arange(8.0).view(-1, *[1] * len(shape)).expand(8, *shape)
    for _ in range(10):
        mixed, targets = losses.fmix(x, torch.eye(8))
        assert torch.allclose(
            F.one_hot(mixed.flatten(1).long(), 8).float().mean(1), targets, atol=1e-5
        )
        assert (
            len(shape) == 1 or (mixed.diff() != 0).float().mean() < 0.15
        )  # smooth regions, not speckle


@given(st.integers(1, 300), st.integers(2, 70))
def test_batches_cover_everything_and_never_hold_one_row(n, size):
    rows = losses.batches(torch.arange(n), size)
    assert set(torch.cat(rows).tolist()) == set(range(n)) and all(
        2 <= len(r) <= max(3, size) for r in rows
    )


def pair(base, n=40, shape=(6,), device=CPU, backbone="mlp", **options):
    x = (
        torch.randn(n, *shape)
        if len(shape) == 1
        else torch.randint(256, (n, *shape), dtype=torch.uint8)
    )
    inputs, learners = engine.Inputs(x, *engine.statistics(x), device), []
    for net in (models.Network(backbone, 3, shape[0]) for _ in range(2)):
        kind = {"promix": losses.ProMix, "anne": losses.ANNE}.get(base)
        objective = kind(net.width, 3, 8, 20) if kind else losses.DivideMix(3, 8, 20)
        learners.append(
            engine.Learner(net, objective, inputs, engine.Recipe("sgd", 0.02, 20, 8, **options))
        )
    return learners


def steps(student, teacher, clean, epoch=1):
    index = torch.arange(len(student.inputs), device=student.inputs.device)
    split = selection.Split(index < clean, index % 3, (index < clean).float())
    return student.objective(
        student.net, teacher.net, split, student.inputs.weak, student.inputs.strong, epoch
    )


@each_base
@pytest.mark.parametrize("clean", [1, 3, 5, 9, 39, 40])
def test_any_clean_count_trains_the_student_and_leaves_the_teacher_alone(base, clean):
    student, teacher = pair(base)
    taught, teaching = (copy.deepcopy(one.net.state_dict()) for one in (student, teacher))
    terms = student.fit(steps(student, teacher, clean), 1)
    teacher.scores()
    assert all(torch.equal(value, teacher.net.state_dict()[key]) for key, value in teaching.items())
    assert not torch.equal(taught["head.weight"], student.net.head.weight)
    assert base == "anne" or (terms["noisy"] == 0) == (clean == 40)


def test_promix_guesses_reach_only_the_auxiliary_head_and_stop_early():
    student, teacher = pair("promix")
    next(steps(student, teacher, 20))["noisy"].backward()
    assert student.net.head.weight.grad is None
    assert (
        student.objective.auxiliary.weight.grad.any() and student.net.backbone[0].weight.grad.any()
    )
    assert (student.objective.pi != 1 / 3).all() and torch.allclose(
        student.objective.pi.sum(1), torch.ones(2)
    )
    assert next(steps(student, teacher, 20, epoch=4))["noisy"] == 0


def test_promix_and_dividemix_ramps_and_debiasing():
    """A network that predicts (0.5, 0.25, 0.25) for everything makes each term a closed form."""
    p, split = (
        T([0.5, 0.25, 0.25]),
        selection.Split(torch.arange(8) < 4, torch.zeros(8).long(), torch.ones(8)),
    )

    def first_step(objective, epoch):
        def net(x):
            return x, p.log().expand(len(x), 3)

        def view(rows):
            return [torch.zeros(len(index), 2) for index in rows]

        return next(objective(net, net, split, view, view, epoch))

    promix = losses.ProMix(2, 3, 8, 570)
    promix.auxiliary.bias.data, promix.pi[1], promix.k = p.log(), p, 1.0
    terms = first_step(
        promix, 0
    )  # epoch 30: g = 0.6 and lambda_u = 0.03; dividing out pi leaves a uniform guess
    assert terms["clean"].item() == pytest.approx(2 * (1 + 3 * 0.6) * math.log(2))
    assert terms["noisy"].item() == pytest.approx(0.03 * 1.6 * -(p**2 / 0.375).log().mean().item())
    assert first_step(promix, 69)["noisy"] > 0 == first_step(promix, 70)["noisy"]

    noisy = []
    for epoch in (0, 8, 16, 200):
        torch.manual_seed(0)
        noisy.append(first_step(losses.DivideMix(3, 8, 270), epoch)["noisy"])
    assert (torch.stack(noisy) / noisy[-1]).tolist() == pytest.approx([0, 0.5, 1, 1])


@pytest.mark.parametrize(("shares", "expected"), [(None, 0.5), (T([0.8, 0.2]), 0.2)])
def test_anne_draws_clean_items_evenly_or_by_their_shares(shares, expected):
    labels, asked = (torch.arange(2000) % 10 == 0).long(), []
    split, net = (
        selection.Split(torch.arange(2000) < 1000, labels, labels),
        models.Network("mlp", 2, 1),
    )

    def view(rows):
        asked.append(torch.cat(rows))
        return [torch.randn(len(index), 1) for index in rows]

    next(losses.ANNE(256, 2, 64, 1, shares=shares)(net, net, split, view, view, 0))
    assert asked[0].max() < 1000 and labels[asked[0]].float().mean() == pytest.approx(
        expected, abs=0.04
    )


@each_base
def test_the_split_is_made_from_the_teachers_scores_and_the_students_labels(base, monkeypatch):
    name, calls = {"dividemix": "gmm_split"}.get(base, f"{base}_split"), []
    split = getattr(selection, name)
    monkeypatch.setattr(
        selection,
        name,
        lambda *a, **k: calls.append(a[1:3] if base == "anne" else a[:2]) or split(*a, **k),
    )
    labels, args = (
        T(blobs()["labels"]),
        flags.parse(f"--dataset blobs.npz --base {base} --warmup 0".split()),
    )
    train.resolve(args, dataset := train.load(args))
    learners, loop = train.build(args, dataset, engine.Inputs(dataset.train.x, T(0.0), T(1.0), CPU))
    before, (first, *_) = [one.scores().probs for one in learners], next(loop(range(1)))
    assert calls[0][0] is before[first.teacher] and torch.equal(
        calls[0][1], labels[:, first.student]
    )


def test_a_full_pass_is_reused_until_the_network_learns():
    student, teacher = pair("anne")
    before = student.scores()
    assert student.scores() is before
    student.fit(steps(student, teacher, 20), 1)
    assert not torch.equal(student.scores().probs, before.probs)


# ---- Views and backbones


@pytest.mark.parametrize("shape", [(32, 32), (20, 28)])
def test_each_operation_matches_torchvision(shape):
    images = torch.randint(20, 200, (4, 3, *shape), dtype=torch.uint8)
    space = AutoAugment()._augmentation_space(10, shape)
    for name, _, level in {step for policy in augment.POLICY for step in policy}:
        magnitudes, signed = space[name]
        assert signed == (name in augment.SIGNED)
        for sign in (1, -1) if signed else (1,):
            magnitude = 0.0 if level is None else sign * magnitudes[level].item()
            expected = torch.stack(
                [_apply_op(x, name, magnitude, InterpolationMode.NEAREST, GREY) for x in images]
            )
            wrong = (augment.operate(images, name, sign * (level or 0)).int() - expected).abs() > 1
            assert wrong.float().mean() <= (0.02 if name in ("Rotate", "ShearY") else 0), (
                name,
                level,
                sign,
            )


def test_auto_augment_draws_per_image_as_torchvision_does():
    image, policy = (
        torch.randint(20, 200, (3, 12, 12), dtype=torch.uint8),
        AutoAugment(AutoAugmentPolicy.CIFAR10, fill=GREY),
    )
    ours, theirs = (
        augment.auto_augment(image.repeat(2000, 1, 1, 1)),
        torch.stack([policy(image) for _ in range(2000)]),
    )
    change = [(batch.float() - image).abs().mean((1, 2, 3)) for batch in (ours, theirs)]
    assert stats.wasserstein_distance(*change) < 2 and len(ours.unique(dim=0)) > 40
    assert abs(np.corrcoef(change[0][1:], change[0][:-1])[0, 1]) < 0.08


def test_weak_views_are_all_the_padded_crops_and_their_mirrors():
    image = torch.randint(1, 256, (3, 32, 32), dtype=torch.uint8)
    crops = [
        F.pad(image, [4] * 4)[:, top : top + 32, left : left + 32]
        for top in range(9)
        for left in range(9)
    ]
    drawn = Counter(x.numpy().tobytes() for x in augment.weak(image.repeat(3000, 1, 1, 1)))
    assert set(drawn) == {x.numpy().tobytes() for crop in crops for x in (crop, crop.flip(2))}
    assert stats.chisquare(list(drawn.values())).pvalue > 0.01


@pytest.mark.parametrize(("view", "rate"), [(augment.weak, 0.1), (augment.strong, 0.3)])
def test_feature_views_are_dropout(view, rate):
    x = view(torch.ones(9001, 13))
    assert ((x == 0).float().mean(0) - rate).abs().max() < 0.02 and x.mean() == pytest.approx(
        1, abs=0.01
    )


def test_only_the_authors_resnet_has_signed_features():
    x = torch.randn(4, 3, 32, 32)
    signed, _ = models.Network("preact18-signed", 10)(x)
    positive, _ = models.Network("preact18", 10)(x)
    assert signed.min() < 0 <= positive.min()

    block = models.PreActBlock(3, 3, stride=1, activate_identity=True)
    torch.nn.init.zeros_(block.conv2.weight)
    assert torch.equal(block(x), block.norm1(x).relu())


def test_a_network_sees_its_new_weights_inside_a_callers_autocast():
    net, x = models.Network("mlp", 3, 6).eval(), torch.randn(4, 6)
    net.autocast = True
    with torch.autocast("cpu", enabled=False):  # torch keeps its casts until the outermost one ends
        before, _ = net(x)
        with torch.no_grad():
            next(net.backbone.parameters()).neg_()
        after, _ = net(x)
    assert not torch.equal(before, after)


def test_backbones():
    assert sum(
        p.numel() for p in models.Network("preact18-signed", 100).parameters()
    ) == pytest.approx(11.2e6, rel=0.005)
    for name in ("preact18", "resnet18", "cnn"):
        net = models.Network(name, 7)
        assert [out.shape for out in net(torch.randn(2, 3, 32, 32))] == [(2, net.width), (2, 7)]


# ---- Training


@pytest.mark.slow
def test_the_demonstration_reaches_94_per_cent():
    assert run("")["test_accuracy"] >= 94


@pytest.mark.parametrize(
    "method", ["--base dividemix", "--base promix", "--base anne", "--method crossfit"]
)
def test_true_labels_change_no_weight(method):
    def scramble(arrays):
        arrays["y_train"], arrays["y_test"] = arrays["y_train"] * 0, arrays["y_test"][::-1]

    blobs("a.npz"), blobs("b.npz", edit=scramble)
    for name in "ab":
        run(f"--dataset {name}.npz {method} --epochs 4", name)
    run(f"--dataset a.npz {method} --epochs 4 --seed 1", "c")
    assert same_weights("a", "b") and not same_weights("a", "c")


@pytest.mark.audits
@pytest.mark.parametrize(
    "method",
    [
        "--base anne",
        "--base promix",
        "--base dividemix --selection biased --models 2",
        "--method crossfit",
        "--method crowdlab",
        "--method annotmix",
    ],
)
def test_resuming_gives_the_same_weights(method):
    blobs()
    command = f"--dataset blobs.npz {method} --epochs 6"
    run(command, "unbroken")
    with stop_after(3):
        run(command)
    assert not same_weights("run", "unbroken")
    run(command + " --resume")
    assert same_weights("run", "unbroken") and [e["epoch"] for e in metrics()] == [1, 2, 3, 4, 5, 6]
    assert Path("run/labels.csv").read_text() == Path("unbroken/labels.csv").read_text()


def predicted(file="blobs.npz"):
    return np.array(
        [
            int(row[1])
            for row in predict.predict(Path("run"), predict.read_items(Path(file), None), CPU)
        ]
    )


@each_base
def test_a_perfect_annotator_with_two_classes(base):
    blobs(classes=2, noise=(0, 0))
    assert run(f"--dataset blobs.npz --base {base} --epochs 10")["test_accuracy"] > 97


@pytest.mark.audits
@each_base
@pytest.mark.parametrize(
    "answers", [np.zeros(240), np.random.default_rng(1).integers(0, 4, 240)], ids=["same", "random"]
)
def test_the_others_learn_beside_a_useless_annotator_who_is_ranked_last(base, answers):
    blobs(
        noise=(0.2, 0.2, 0.2),
        edit=lambda arrays: arrays["labels"].__setitem__((slice(None), 1), answers),
    )
    assert run(f"--dataset blobs.npz --base {base} --epochs 15")["test_accuracy"] > 90
    assert Path("run/annotators.csv").read_text().splitlines()[1].startswith("a2,")


@pytest.mark.slow
@each_base
def test_a_rare_class_is_still_predicted(base):
    y = blobs(n=400, classes=2, noise=(0.2, 0.2, 0.2), shares=[0.9, 0.1])["y_test"]
    run(f"--dataset blobs.npz --base {base} --epochs 20")
    assert (predicted()[y == 1] == 1).mean() > 0.8 and (predicted()[y == 0] == 0).mean() > 0.9


@each_base
def test_gaps_an_unused_class_and_a_constant_feature(base, capsys):
    def edit(arrays):
        count = np.resize([0, 1, 2, 7], 120)
        arrays["labels"][
            np.arange(8) >= count[:, None]
        ] = -1  # which leaves the eighth annotator idle
        arrays["classes"] = np.array([*"abcd", "unused"])
        arrays["x_train"][:, 0] = 0.1

    blobs(n=120, noise=[0.1] * 8, edit=edit)
    summary, output = run(f"--dataset blobs.npz --base {base} --epochs 20"), capsys.readouterr().out
    assert (summary["items"], summary["answers"], summary["annotators"]) == (120, 300, 7)
    assert summary["test_accuracy"] > 85 and checkpoint()["classes"][-1] == "unused"
    assert "without answers: a8" in output and "30 items have no answer" in output


@each_base
@pytest.mark.parametrize(
    ("n", "noise"), [(6, (0, 0)), (60, (0.1,)), (60, (0, 1))], ids=["few", "alone", "disagree"]
)
def test_few_items_one_annotator_or_two_who_always_disagree(base, n, noise):
    blobs(n=n, classes=2, noise=noise)
    run(f"--dataset blobs.npz --base {base} --epochs 4")
    assert all(math.isfinite(v) for s in metrics()[-1]["students"] for v in s["loss"].values())
    assert metrics()[-1]["students"][0]["kept"] > 0


def test_the_reported_head_is_trained_by_warm_up(capsys):
    assert run("--base promix --noise idn30,idn50 --epochs 3 --warmup 3")["test_accuracy"] > 60
    assert "(requested 30%, 50%)" in capsys.readouterr().out


def test_a_non_finite_loss_stops_and_keeps_the_last_good_checkpoint(monkeypatch):
    monkeypatch.setattr(losses, "consistency_loss", lambda predicted, target: predicted.mean() / 0)
    with pytest.raises(SystemExit, match="finite in epoch 3"):
        train.main(["--epochs=5", "--warmup=2", "--out=run"])
    assert len(checkpoint()["history"]) == 2
    assert all(v.isfinite().all() for one in checkpoint()["learners"] for v in one["net"].values())


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("--dataset cifar100", ("sgd", 0.02, 128, 30, 300, "published")),
        ("--dataset cifar100 --base promix", ("sgd", 0.05, 256, 30, 600, "published")),
        ("--dataset cifar100 --epochs 20", ("sgd", 0.02, 128, 2, 20, "published")),
        ("--dataset dopanim", ("adam", 0.02, 64, 1, 50, "published")),
        ("--dataset chaoyang --base promix", ("sgd", 0.02, 128, 10, 100, "published")),
        ("--dataset flickr_ldl", ("sgd", 0.02, 64, 10, 100, "published")),
        ("--dataset mine --backbone preact18 --lr 0.1", ("sgd", 0.1, 128, 30, 300, "teacher")),
    ],
)
def test_presets_are_the_papers_tables(command, expected):
    args, items = (
        flags.parse(command.split()),
        data.numbered(torch.zeros(4, 3, 32, 32), torch.zeros(4)),
    )
    train.defaults(args, **train.DATASETS.get(args.dataset, {}))
    train.resolve(
        args, data.Dataset(items, items, ["a", "b"], data.to_answers(torch.zeros(4, 2).long()))
    )
    assert (
        args.optimizer,
        args.lr,
        args.batch_size,
        args.warmup,
        args.epochs,
        args.anne_rule,
    ) == expected


def resolved(command):
    args = flags.parse(f"--dataset blobs.npz {command}".split())
    presets.resolve(args, train.load(args))
    return args


def test_published_turns_our_adaptations_off(capsys):
    blobs(classes=2, noise=(0.05, 0.05), shares=[0.9, 0.1])
    for extra, expected in [
        ("", ("teacher", 0.99, 5, 0.1, 0, None, "answers")),
        ("--published", ("published", 0.9, 40, 1, 25, 0.5, "uniform")),
        ("--published --noise-rate 0.2", ("published", 0.9, 40, 1, 0, 0.8, "uniform")),
    ]:
        anne = resolved(extra)
        dividemix = resolved(f"--base dividemix {extra}")
        promix = resolved(f"--base promix {extra}")
        assert (anne.anne_rule, anne.gamma_r, anne.k_min, anne.lambda_u) == expected[:4]
        assert (dividemix.lambda_u, promix.rho, promix.class_prior) == expected[4:]

    run("--dataset blobs.npz --published --k-min 7 --epochs 1")
    assert "--published leaves your own value of --k-min" in capsys.readouterr().out
    assert resolved("--published --k-min 7").k_min == 7


def test_settings_made_by_hand_for_the_first_release_still_train():
    blobs()
    args = Namespace(
        **vars(flags.parse(["--dataset", "blobs.npz", "--epochs", "4", "--out", "run"]))
    )
    del args.published, args.precision, args.compile, args.variant_seed, args.guessers
    assert train.train(args)["test_accuracy"] > 80
    train.resolve(args, data.load_npz(Path("blobs.npz")))
    assert args.anne_rule == "teacher"


def test_a_vote_is_built_from_settings_that_have_no_rule_for_ties():
    blobs()
    args = resolved("--method majority")
    del args.ties
    dataset = train.load(args)
    inputs = engine.Inputs(dataset.train.x, *engine.statistics(dataset.train.x), CPU)
    (learner,), _ = train.build(args, dataset, inputs)
    assert (learner.objective.labels == dataset.train.y).float().mean() > 0.75


# ---- Copying pieces out

ALONE = {
    "selection": """
        probs = torch.eye(3).repeat(3, 1)
        assert m.anne_split(torch.rand(9, 4), probs, torch.arange(9) % 3).clean.all()""",
    "losses": """
        terms = m.dividemix_loss(torch.zeros(2, 2), torch.eye(2), 1, torch.ones(2) / 2, 4)
        assert terms["noisy"] == 1""",
    "models": "assert m.Network('cnn', 5)(torch.rand(2, 3, 32, 32))[1].shape == (2, 5)",
    "data": """
        items = m.load_digits().train
        assert (m.instance_dependent_noise(items.x, items.y, 10, 0.5, 0) != items.y).any()""",
    "crossfit": """
        class Net(torch.nn.Linear):
            def forward(self, x):
                return x, super().forward(x)
        torch.manual_seed(0)
        y = torch.arange(300) % 3
        labels = torch.where(torch.arange(300) < 60, (y + 1) % 3, y)
        answers = torch.stack([torch.arange(300), 0 * y, labels], 1)
        _, blind = m.fit(lambda: Net(3, 3), 5 * torch.eye(3)[y], answers, 3, batch_size=16)
        assert torch.equal(blind.argmax(1), y)
        assert (m.weigh(blind, answers).argmax(1) == y).sum() > 270  # 240 answers are right""",
    "augment": "assert m.strong(torch.zeros(9, 3, 32, 32).byte()).shape == (9, 3, 32, 32)",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ALONE)
def test_a_module_works_when_copied_alone(name, tmp_path):
    shutil.copy(ROOT / f"{name}.py", tmp_path)
    others = [path.stem for path in ROOT.glob("*.py") if path.stem != name] + ["answers"]
    block = f"sys.modules.update(dict.fromkeys({others}))"  # in case they are installed
    script = f"import sys, torch; {block}; import {name} as m\n{textwrap.dedent(ALONE[name])}"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_the_example_loop_beats_plain_training():
    example = runpy.run_path(str(ROOT / "examples/own_loop.py"))
    assert example["train"](teach=True) > example["train"](teach=False) + 0.1
