"""Crossfit's start from the answers alone, and its blind test. The annotators are synthetic."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from torch import tensor

import retina
from retina.crowd.agreement import estimate_noise
from retina.methods import crossfit
from retina.paper import data
from tests.conftest import blobs, run


def others(rng, y, classes):
    return (y + rng.integers(1, classes, y.shape)) % classes


def two_biased(seed, classes=30, items=6000):
    """Weak inputs. Two annotators are 30% right, and more often make a favourite mistake."""
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=items)
    x = 1.5 * np.eye(32)[y] + rng.standard_normal((items, 32))
    columns = []
    for _ in range(2):
        favourite = others(rng, np.arange(classes), classes)
        wrong = np.where(rng.random(items) < 0.7, favourite[y], others(rng, y, classes))
        columns.append(np.where(rng.random(items) < 0.3, y, wrong))
    return x, np.stack(columns, 1), y


def many_classes(seed, classes=100, items=2000, crowd=50):
    """A few items in each class, middling inputs, and three of a crowd for each, 75% right."""
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=items)
    x = 0.8 * rng.standard_normal((classes, 16))[y] + rng.standard_normal((items, 16))
    truth = y[:, None].repeat(3, 1)
    said = np.where(rng.random(truth.shape) < 0.75, truth, others(rng, truth, classes))
    labels = np.full((items, crowd), -1)
    np.put_along_axis(labels, rng.random((items, crowd)).argsort(1)[:, :3], said, 1)
    return x, labels, y


def labels_of(x, answers, seed, **options):
    model = retina.RetinaClassifier(random_state=seed, **options).fit(x, answers)
    return model.labels_.sort_index(), model.verdict_


# ---- The start


def test_the_anchor_untangles_two_annotators(monkeypatch):
    _, labels, y = two_biased(0)

    def right():
        start = crossfit.from_answers(data.to_answers(tensor(labels)), len(y), 30, even=True)
        return np.mean(start.targets.argmax(1).numpy() == y)

    assert right() > 0.65
    monkeypatch.setattr(crossfit, "ANCHOR_PULL", 0)
    assert right() < 0.4


@pytest.mark.slow
def test_two_biased_annotators_give_mostly_right_labels():
    right = []
    for seed in range(3):
        x, answers, y = two_biased(seed)
        right.append(np.mean(labels_of(x, answers, seed)[0]["label"] == y))
    assert np.mean(right) >= 0.68


@pytest.mark.slow
def test_among_many_classes_the_labels_are_level_with_the_vote_beside_them():
    leads = []
    for seed in range(3):
        x, answers, y = many_classes(seed)
        labels, _ = labels_of(x, answers, seed)
        assert np.mean(labels["label"] == y) > 0.96
        leads.append(np.mean(labels["label"] == y) - np.mean(labels["vote"] == y))
    assert np.mean(leads) > -0.002


def test_agreement_gives_each_accuracy_as_the_runs_own_estimate_does():
    errors = (0.05, 0.3, 0.5, 0.7)
    answers = data.to_answers(tensor(blobs(n=4000, noise=errors)["labels"]))
    found = 1 - crossfit.accuracy_by_agreement(answers, 4)
    assert found.tolist() == pytest.approx(errors, abs=0.04)
    assert torch.allclose(found, estimate_noise(answers, 4, each=True), atol=0.005)


def test_a_full_pull_gives_every_class_the_anchors_accuracy(monkeypatch):
    """The last three items take no part in the counts, so their evidence is the matrix itself."""
    monkeypatch.setattr(crossfit, "ANCHOR_PULL", 1)
    labels = torch.cat([torch.randint(3, (40,)), torch.arange(3)])
    posterior = torch.cat([torch.randn(40, 3).softmax(1), torch.zeros(3, 3)])
    evidence = crossfit.log_likelihood(posterior, data.to_answers(labels[:, None]), tensor([0.7]))
    matrix = evidence[-3:].exp().T
    assert matrix.diagonal().tolist() == pytest.approx([0.7] * 3)
    assert matrix.sum(1).tolist() == pytest.approx([1] * 3)


def test_lone_answers_stand_and_an_item_without_any_teaches_nothing():
    start = crossfit.from_answers(data.to_answers(tensor([[0], [2], [2], [-1]])), 4, 3)
    assert torch.allclose(start.targets, tensor([[1.0, 0, 0], [0, 0, 1], [0, 0, 1], [0, 0, 0]]))
    assert start.shares.tolist() == pytest.approx([1 / 3, 0, 2 / 3], abs=1e-6)


def second_answers(name, rng, first, y):
    second = np.full(len(y), -1)
    if name == "one that disagrees":
        second[0] = (first[0] + 1) % 4
    elif name == "a review of the wrong ones":
        wrong = np.flatnonzero(first != y)[:40]
        second[wrong] = y[wrong]
    else:
        second = rng.integers(4, size=len(y))
    return second


@pytest.mark.parametrize("name", ["one that disagrees", "a review of the wrong ones", "guesses"])
@pytest.mark.parametrize("seed", range(5))
def test_second_answers_that_agree_only_by_chance_do_not_undo_the_first(name, seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(4, size=900)
    first = np.where(rng.random(900) < 0.85, y, others(rng, y, 4))
    labels = np.stack([first, second_answers(name, rng, first, y)], 1)
    start = crossfit.from_answers(data.to_answers(tensor(labels)), 900, 4)
    assert (start.targets[range(900), first] >= 0.5 - 1e-6).all()
    if name != "guesses":
        assert (
            np.mean(retina.audit_labels(labels).labels["label"] == y) >= np.mean(first == y) - 0.03
        )


@given(st.integers(2, 8), st.integers(0, 99))
def test_evening_out_moves_only_classes_that_are_further_off_than_by_chance(classes, seed):
    torch.manual_seed(seed)
    posterior = (torch.randn(400, classes) + torch.randn(classes)).softmax(1)
    evened = crossfit.even_out(posterior)
    deviation = (400 / classes * (1 - 1 / classes)) ** 0.5
    assert (evened.sum(0) - 400 / classes).abs().max() < 1.1 * deviation
    nearly_even = torch.eye(classes)[torch.arange(400) % classes].lerp(posterior, 0.01)
    assert torch.allclose(crossfit.even_out(nearly_even), nearly_even)


# ---- The blind test


def assert_nothing_is_learnt(x, seed, classes, **options):
    answers = np.random.default_rng(seed + 100).integers(classes, size=len(x))
    labels, verdict = labels_of(x, answers, seed, **options)
    chance = 1 / classes
    assert verdict["blind_agreement"] / 100 < chance + 3 * (chance * (1 - chance) / len(x)) ** 0.5
    assert "next to nothing" in verdict["warnings"][0]
    assert (labels["label"] == answers).all()


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 10))]
)
def test_random_labels_stay_as_they_are_with_a_warning(seed):
    x = np.random.default_rng(seed).standard_normal((1000, 64))
    assert_nothing_is_learnt(x, seed, 10)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_so_they_do_after_another_method(seed):
    x = np.random.default_rng(seed).standard_normal((1000, 64))
    assert_nothing_is_learnt(x, seed, 10, method="majority", epochs=2)


@pytest.mark.slow
def test_and_after_a_network_has_learnt_the_images_by_heart():
    colours = np.random.default_rng(0).integers(256, size=(120, 3, 2, 2), dtype=np.uint8)
    images = colours.repeat(8, 2).repeat(8, 3)
    answers = np.random.default_rng(100).integers(3, size=120)
    options = {"method": "majority", "backbone": "cnn", "epochs": 100}
    assert labels_of(images, answers, 0, **options)[1]["classifier_agreement"] > 90
    assert_nothing_is_learnt(images, 0, 3, **options)


@pytest.mark.slow
def test_an_item_alone_in_its_class_does_not_pass_the_test_by_its_own_vote():
    x = np.random.default_rng(0).standard_normal((200, 32))
    assert_nothing_is_learnt(x, 0, 100)


def test_a_model_that_ranks_a_rare_class_well_is_trusted_though_it_never_predicts_it():
    rng = np.random.default_rng(0)
    y = (rng.random(3000) < 0.07).astype(int)
    answers = np.where(rng.random(3000) < 0.9, y, 1 - y)
    rare = 0.45 / (1 + np.exp(3 - 4 * y - rng.standard_normal(3000)))
    labels = retina.audit_labels(answers, np.stack([1 - rare, rare], 1)).labels
    said_rare = answers == 1
    assert roc_auc_score(y[said_rare], labels["p_1"][said_rare]) > 0.9


@pytest.mark.parametrize("seed", range(10))
def test_another_models_useless_probabilities_change_no_label(seed):
    rng = np.random.default_rng(seed)
    answers = rng.integers(10, size=1000)
    probs = rng.dirichlet(np.full(10, 20.0), 1000)  # surer ones are refused as shuffled
    labels = retina.audit_labels(answers, probs).labels
    assert (labels.sort_index()["label"] == answers).all()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_blind_test_is_not_above_a_true_hold_out(seed):
    """One annotator, and few items to a class: their answers are easy to learn by heart."""
    rng = np.random.default_rng(seed)
    y = rng.integers(50, size=6000)
    x = 0.35 * rng.standard_normal((50, 128))[y] + rng.standard_normal((6000, 128))
    answers = np.where(rng.random(6000) < 0.6, y, others(rng, y, 50))
    model = retina.RetinaClassifier(random_state=seed).fit(x[:1000], answers[:1000])
    held_out = 100 * model.score(x[1000:], answers[1000:])
    assert 5 < model.verdict_["blind_agreement"] < held_out + 2


def test_no_answer_of_a_fold_reaches_its_network_before_the_test():
    """With other answers about one fold, its guesses are the same, and its last predictions not."""
    saved = blobs(n=90, noise=(0.3,))
    x = tensor(saved["x_train"])
    is_blind = torch.arange(90) % 3 == torch.arange(3)[:, None]

    def fit(labels):
        torch.manual_seed(0)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(crossfit, "deal", lambda *_: is_blind)
            network = lambda: retina.models.Network("mlp", 4, 16)  # noqa: E731
            _, blind, test = crossfit.fit(network, x, data.to_answers(labels), 4, epochs=12)
        return blind[is_blind[0]], test.guesses[is_blind[0]]

    labels = tensor(saved["labels"])
    changed = labels.clone()
    changed[0:30:3] = (changed[0:30:3] + 1) % 4
    (blind, guesses), (other_blind, other_guesses) = fit(labels), fit(changed)
    assert torch.equal(guesses, other_guesses) and not torch.allclose(blind, other_blind)


@pytest.mark.parametrize("warmup", [0, 4])
def test_the_test_is_taken_on_trained_networks_whatever_the_warm_up(warmup):
    blobs(noise=(0.1, 0.1))
    summary = run(f"--dataset blobs.npz --epochs 4 --warmup {warmup} --batch-size 16")
    assert summary["verdict"]["blind_agreement"] > 80 and not summary["verdict"]["warnings"]
