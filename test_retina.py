"""Tests of the paper's six files. It imports nothing else of ours, and can be copied with them."""

import contextlib
import copy
import itertools
import json
import math
import re
import warnings
from collections import Counter
from pathlib import Path
from unittest import mock

import hypothesis
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import stats
from sklearn.mixture import GaussianMixture
from torchvision.transforms import AutoAugment, AutoAugmentPolicy, InterpolationMode
from torchvision.transforms.autoaugment import _apply_op

import augment
import data
import losses
import models
import selection
import train

CPU = torch.device("cpu")
GREY = [128.0] * 3
T = torch.tensor
each_base = pytest.mark.parametrize("base", ["dividemix", "promix", "anne"])
seeded = hypothesis.settings(derandomize=True, deadline=None, database=None, max_examples=40)


@pytest.fixture(autouse=True)
def seeded_and_apart(tmp_path, monkeypatch):
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the tensors are tiny
    monkeypatch.chdir(tmp_path)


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
        data.synthesise(data.load_digits(), [("idn", 0.5)] * m, 0).answers[:, 2].view(-1, m)
        for m in (2, 4)
    )
    assert torch.equal(two, four[:, :2]) and (two[:, 0] != two[:, 1]).float().mean() > 0.5


# ---- Files of labels

TRUTH = torch.arange(400) % 4


def written(labels, name):
    """As other codebases save them."""
    path = Path(name)
    if path.suffix == ".json":
        path.write_text(json.dumps(labels.tolist()))
    elif path.suffix == ".npy":
        np.save(path, labels.numpy())
    else:
        torch.save(labels, path)
    return path


def answered(truth, *paths, classes=4):
    """The labels (N, M) that these files give to items of the classes `truth`."""
    items = data.numbered(torch.zeros(len(truth), 1), truth)
    dataset = data.Dataset(items, items, [str(number) for number in range(classes)])
    return data.columns(data.with_labels(dataset, paths).answers, len(truth))


@seeded
@given(st.sampled_from(list(data.LABEL_FILES)), st.integers(1, 4), st.integers(0, 99))
def test_a_file_of_labels_is_read_as_it_was_written(suffix, annotators, seed):
    each = [data.symmetric_noise(TRUTH, 4, 0.4, seed + m) for m in range(annotators)]
    labels = torch.stack(each, 1)
    labels[seed::7, 0] = -1
    path = written(labels.squeeze(1), f"labels{suffix}")  # one annotator's is a vector
    assert torch.equal(data.read_labels(path, 400, 4), labels)


def test_whole_floats_are_classes_and_null_is_no_answer():
    Path("labels.JSON").write_text(json.dumps([None, *TRUTH[1:].float().tolist()]), "utf-8-sig")
    labels = data.read_labels(Path("labels.JSON"), 400, 4)
    assert labels[:3].tolist() == [[-1], [1], [2]]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (TRUTH[:-1], r"shape \(399,\); the 400 items"),
        (TRUTH.repeat(3, 1), r"shape \(3, 400\)"),
        (TRUTH + 1, "holds 4; give classes 0 to 3"),
        (TRUTH - 2, "holds -2"),
        (TRUTH / 2, "holds 0.5"),
        (TRUTH.sort().values, "its order"),
        (TRUTH.sort().values[:, None].repeat(1, 50), "its order"),
        (torch.zeros(400), "no better than chance"),
        (torch.full((400,), -1), "no answers"),
    ],
)
@pytest.mark.parametrize("suffix", data.LABEL_FILES)
def test_faulty_labels_are_refused(labels, message, suffix):
    with pytest.raises(data.InputError, match=message):
        answered(TRUTH, written(labels, f"labels{suffix}"))


@seeded
@given(st.integers(0, 999), st.sampled_from([0.1, 0.5, 0.9]))
def test_shuffled_labels_are_refused_however_common_a_class_is(seed, share):
    generator = torch.Generator().manual_seed(seed)
    truth = (torch.rand(2000, generator=generator) < share).long()
    shuffled = truth[torch.randperm(2000, generator=generator)]
    with pytest.raises(data.InputError, match="its order"):
        answered(truth, written(shuffled, "labels.npy"))


def test_labels_that_are_mostly_wrong_and_a_guesser_in_a_matrix_are_read():
    truth = torch.arange(50_000) % 100
    labels = torch.stack([data.symmetric_noise(truth, 100, 0.95, 0), truth.sort().values], 1)
    assert torch.equal(answered(truth, written(labels, "labels.npy"), classes=100), labels)


def test_small_files_are_judged_together():
    def workers(labels):
        worker = torch.arange(400) // 5
        return [written(labels.where(worker == one, -1), f"{one}.npy") for one in range(80)]

    noisy = data.symmetric_noise(TRUTH, 4, 0.4, seed=0)
    assert torch.equal(answered(TRUTH, *workers(noisy)).amax(1), noisy)
    assert answered(TRUTH, *workers(noisy)[:2]).shape == (400, 2)
    with pytest.raises(data.InputError, match="small files"):
        answered(TRUTH, written(TRUTH, "right.npy"), *workers(TRUTH.sort().values))


@pytest.mark.parametrize("rare", [0, 1, 10, 150])
def test_right_labels_are_not_at_chance_however_rare_a_class_is(rare):
    truth = (torch.arange(20_000) < rare).long()
    labels = data.symmetric_noise(truth, 2, 0.2, seed=0)
    assert not data.is_at_chance(data.to_answers(labels[:, None]), truth)


def test_a_crowd_of_weak_annotators_is_not_at_chance():
    labels = torch.stack([data.symmetric_noise(TRUTH, 4, 0.72, seed) for seed in range(30)], 1)
    assert not data.is_at_chance(data.to_answers(labels), TRUTH)


def test_one_file_is_not_two_annotators():
    path = written(TRUTH, "b.npy")
    with pytest.raises(data.InputError, match="twice"):
        answered(TRUTH, path, path.resolve())


def test_only_cifar_ns_own_names_are_taken_for_it():
    assert torch.equal(answered(TRUTH, written(TRUTH, "my_human.pt"))[:, 0], TRUTH)


def test_class_folders_hold_any_kind_of_image():
    names = ["a.avif", "b.GIF", "c.heic", "d.jfif", "e.png"]
    Path("train/cat").mkdir(parents=True)
    for name in [*names, "._e.png", "Thumbs.db"]:
        Path("train/cat", name).touch()
    assert [path.name for path in data.cifar_files(Path("train"))] == names


def test_without_true_labels_any_order_is_read():
    labels = answered(torch.full((400,), -1), written(TRUTH, "labels.npy"))
    assert torch.equal(labels[:, 0], TRUTH)


@pytest.mark.parametrize("name", ["labels.npy", "labels.pt"])
def test_a_file_of_labels_is_not_unpickled(name):
    class Trap:
        def __reduce__(self):
            return Path.mkdir, (Path("sprung"),)

    np.save("labels.npy", np.array([Trap()] * 400))
    torch.save(Trap(), "labels.pt")
    with pytest.raises(data.InputError, match="only class numbers") as refusal:
        data.read_labels(Path(name), 400, 4)
    assert not Path("sprung").exists() and "\n" not in str(refusal.value)


def test_a_16_bit_image_is_refused_and_not_clipped():
    Image.fromarray(np.full((8, 8), 4000, np.uint16)).save("deep.png")
    with pytest.raises(data.InputError, match="an 8-bit image"):
        data.read_images([Path("deep.png")], 16)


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


@seeded
@given(st.sampled_from(list(selection.SAMPLERS)), st.integers(2, 6))
def test_each_network_is_the_student_once(name, count):
    labels = torch.randint(3, (20, count))
    pairs = list(selection.SAMPLERS[name](labels, lambda: list(torch.rand(count, 20, 3))))
    assert sorted(student for student, _ in pairs) == list(range(count))
    assert all((student == teacher) == (name == "self") for student, teacher in pairs)


@seeded
@given(
    st.lists(st.integers(0, 7), min_size=1, max_size=12).filter(any),
    st.integers(2, 5),
    st.integers(0, 99),
)
def test_dealing_uses_every_answer_and_only_the_items_own(counts, networks, seed):
    answers = T([(i, m, 10 * i + m) for i, n in enumerate(counts) for m in range(n)])
    hands = [data.deal(answers, len(counts), networks, seed, epoch) for epoch in range(4)]
    for i, n in enumerate(counts):
        assert {label for hand in hands for label in hand[i].tolist()} == (
            {10 * i + m for m in range(n)} or {-1}
        )
        assert len(set(hands[0][i].tolist())) == max(1, min(n, networks))
        assert n > networks or torch.equal(hands[0][i], hands[1][i])


def test_who_can_carry_a_network():
    def own(labels):
        return data.has_own_networks(data.to_answers(labels), len(labels))

    assert [own(torch.zeros(4, m).long()) for m in (1, 2, 8, 9)] == [False, True, True, True]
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
@seeded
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


def read_only(tensor):
    array = tensor.numpy().copy()
    array.flags.writeable = False
    return array


# Each is how the real numbers are given, and how the labels are.
FORMS = {
    "float64 and int32": (lambda x: x.double().numpy(), lambda z: z.int().numpy()),
    "float32 and uint8": (torch.Tensor.numpy, lambda z: z.byte().numpy()),
    "labels as floats": (torch.Tensor.numpy, lambda z: z.double().numpy()),
    "read-only": (read_only, read_only),
    "lists": (torch.Tensor.tolist, torch.Tensor.tolist),
    "only the labels as a list": (torch.clone, torch.Tensor.tolist),
}


@pytest.mark.filterwarnings("ignore:a teacher selected nothing", "error:.*not writable")
@pytest.mark.parametrize("name", ["gmm", "promix", "anne"])
@hypothesis.settings(seeded, max_examples=15)
@given(st.integers(1, 80), st.integers(2, 5), st.integers(0, 999), st.sampled_from([0, 0.3]))
def test_a_split_is_the_same_for_arrays_lists_and_tensors(name, n, classes, seed, missing):
    def split(h, p, shares, z):
        if name == "gmm":
            return selection.gmm_split(p, z)
        if name == "promix":
            return selection.promix_split(p, z, 0.3, tau=0.6, shares=shares, student_probs=p)
        return selection.anne_split(h, p, z, k_min=5, shares=shares)

    h, p, z, _ = scene(n, classes, seed, missing)
    shares = p.mean(0)
    expected = split(h, p, shares, z)
    for form, (as_numbers, as_labels) in FORMS.items():
        if missing and "uint8" in form:  # which has no -1
            continue
        found = split(*map(as_numbers, (h, p, shares)), as_labels(z))
        torch.testing.assert_close(tuple(found), tuple(expected), rtol=0, atol=0, msg=form)


@pytest.mark.parametrize("name", SPLITS)
@pytest.mark.parametrize("wrong", [0.5, -0.5, math.nan])
def test_a_split_refuses_labels_that_are_not_whole(name, wrong):
    h, p, z, _ = scene(60, 3, 0)
    labels = z.double()
    labels[7] = wrong
    for form in (labels, labels.numpy(), labels.tolist()):
        with pytest.raises(ValueError, match="whole class numbers, with -1 for no answer"):
            SPLITS[name](h, p, form)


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


@seeded
@given(st.integers(3, 70), st.integers(90, 130), st.integers(0, 69))
def test_only_a_large_set_goes_round_to_fill_its_batches(size, steps, missing):
    n = steps * size - missing % size
    rows = losses.batches(torch.arange(n), size)
    times_served = torch.cat(rows).bincount(minlength=n)
    assert times_served.min() == 1
    if len(rows) < losses.MANY_STEPS:
        assert times_served.max() == 1
    else:
        assert set(map(len, rows)) == {size} and times_served.sum() <= 1.011 * n


@seeded
@given(st.integers(1, 300), st.integers(2, 70))
def test_batches_cover_everything_and_never_hold_one_row(n, size):
    rows = losses.batches(torch.arange(n), size)
    assert set(torch.cat(rows).tolist()) == set(range(n)) and all(
        2 <= len(r) <= max(3, size) for r in rows
    )


def pair(base):
    """Two learners of three classes, on 40 items of 6 features."""
    x = torch.randn(40, 6)
    inputs = augment.Inputs(x, *augment.statistics(x), CPU)
    settings = train.Settings(base=base, optimizer="sgd", lr=0.02, batch_size=8, epochs=20)
    settings = train.filled(settings, backbone="mlp", warmup=0)
    settings = train.filled(settings, **train.BASES[base].defaults(settings, 3))
    return train.build(settings, inputs, classes=3, count=2)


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


expects_a_pair = re.escape("a network must return (features, logits)")
each_batch = pytest.mark.parametrize("items", [2, 8])  # two rows of logits would unpack as a pair


def logits_only(items):
    """A network that returns no features, its inputs and their labels."""
    inputs = augment.Inputs(torch.randn(items, 3), T(0.0), T(1.0), CPU)
    return torch.nn.Linear(3, 3), inputs, torch.arange(items) % 3


@each_batch
def test_warm_up_and_the_full_pass_refuse_logits_alone(items):
    net, inputs, labels = logits_only(items)
    with pytest.raises(TypeError, match=expects_a_pair):
        next(losses.supervised(net, labels, inputs.weak, items))
    with pytest.raises(TypeError, match=expects_a_pair):
        train.full_pass(net, inputs)


@each_base
@each_batch
def test_an_objective_refuses_logits_alone(base, items):
    net, inputs, labels = logits_only(items)
    objective = pair(base)[0].objective
    split = selection.Split(labels == 0, labels, (labels == 0).float())
    with pytest.raises(TypeError, match=expects_a_pair):
        next(objective(net, net, split, inputs.weak, inputs.strong, 0))


def test_dividemix_refuses_logits_alone_from_its_teacher():
    student, teacher = pair("dividemix")
    teacher.net = torch.nn.Linear(6, 3)
    with pytest.raises(TypeError, match=expects_a_pair):
        next(steps(student, teacher, 20))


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


# ---- Algorithm 1 and its learners


@each_base
def test_the_split_is_made_from_the_teachers_scores_and_the_students_labels(base, monkeypatch):
    name = "gmm_split" if base == "dividemix" else f"{base}_split"
    spy = mock.Mock(wraps=getattr(selection, name))
    monkeypatch.setattr(selection, name, spy)
    learners = pair(base)
    labels = torch.randint(3, (40, 2))
    before = [one.scores().probs for one in learners]

    settings = learners[0].settings
    loop = train.algorithm_1(settings, train.BASES[base], learners, lambda _: labels, range(1))
    first, _ = next(loop)
    *_, probs, given_labels = spy.call_args_list[0].args
    assert probs is before[first.teacher]
    assert torch.equal(given_labels, labels[:, first.student])


def test_a_full_pass_is_reused_until_the_network_learns():
    student, teacher = pair("anne")
    before = student.scores()
    assert student.scores() is before
    student.fit(steps(student, teacher, 20), 1)
    assert not torch.equal(student.scores().probs, before.probs)


def test_terms_are_logged_by_name():
    student, _ = pair("dividemix")

    def zero():
        return 0 * student.net.head.bias.sum()

    def steps():
        yield {"clean": zero() + 1, "seen once": torch.tensor(7)}
        yield {"other": zero() + 5, "clean": zero() + 3}

    assert student.fit(steps(), 0) == {"clean": 2, "seen once": 7, "other": 5}


def with_an_average(learners):
    """As a fork would add a teacher that is a moving average of the network."""
    for learner in learners:
        learner.average = copy.deepcopy(learner.net)
    return learners


def test_a_snapshot_keeps_an_added_attribute_that_has_a_state_dict():
    learners = with_an_average(pair("anne"))
    for learner in learners:
        torch.nn.init.normal_(learner.average.head.weight)
    torch.save(train.snapshot(learners), "saved.pt")
    next_draw = torch.rand(3)

    restored = with_an_average(pair("anne"))
    train.restore(restored, torch.load("saved.pt", weights_only=True))
    assert torch.equal(torch.rand(3), next_draw)
    for old, new in zip(learners, restored, strict=True):
        assert torch.equal(new.average.head.weight, old.average.head.weight)
        assert torch.equal(new.net.head.weight, old.net.head.weight)


def test_an_attribute_that_only_the_snapshot_or_the_new_learner_has_is_refused():
    plain = pair("anne")
    averaged = with_an_average(pair("anne"))
    for old, new in [(plain, averaged), (averaged, plain)]:
        with pytest.raises(data.InputError, match="is without average; make it in Learner"):
            train.restore(new, train.snapshot(old))


# ---- The command

SHORT = "--base dividemix --limit 60 --epochs 3"


def main(command):
    train.main(["--device", "cpu", *command.split()])


def epochs_in(printed):
    return [int(number) for number in re.findall(r"^epoch +(\d+) ", printed, re.MULTILINE)]


def checkpoints():
    """Each one in the folder, with its contents."""
    return {path: path.read_bytes() for path in Path().glob("*.pt")}


def ending(command, capsys):
    """The status of a command that does not finish, and the one line that it ends with."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        main(command)
    (line,) = capsys.readouterr().err.splitlines()
    return stop.value.code, line


@contextlib.contextmanager
def ctrl_c_after(epochs):
    def interrupted(*arguments, loop=train.algorithm_1):
        yield from itertools.islice(loop(*arguments), epochs)
        raise KeyboardInterrupt

    with mock.patch.object(train, "algorithm_1", interrupted):
        yield


def test_the_command_prints_a_line_per_epoch_and_learns(capsys):
    main("--noise idn30 --epochs 5 --warmup 2")
    printed = capsys.readouterr().out
    lines = printed.splitlines()[-5:]
    assert epochs_in(printed) == [1, 2, 3, 4, 5]
    assert ["kept" in line for line in lines] == [False, False, True, True, True]
    accuracy, _, precision = map(float, re.findall(r"([\d.]+)%", lines[-1]))
    assert accuracy > 88 and precision > 88  # and 70% of the answers are right
    assert "note:" not in printed


@each_base
def test_a_stopped_run_resumes_to_the_same_weights(base, capsys):
    command = f"--base {base} --limit 100 --epochs 4"
    main(command)
    (path,) = checkpoints()
    unbroken = torch.load(path, weights_only=True)
    path.unlink()

    with ctrl_c_after(2):
        status, line = ending(command, capsys)
    assert (status, line) == (1, "stopped; repeat the command with --resume to continue")
    main(f"{command} --resume")
    assert epochs_in(capsys.readouterr().out) == [3, 4]
    assert list(checkpoints()) == [path]
    resumed = torch.load(path, weights_only=True)
    for old, new in zip(unbroken["learners"], resumed["learners"], strict=True):
        for part in ("net", "objective"):
            torch.testing.assert_close(new[part], old[part], rtol=0, atol=0)


def test_resume_starts_a_run_that_has_no_checkpoint_and_leaves_a_finished_one_alone(capsys):
    main(f"{SHORT} --resume")
    printed = capsys.readouterr().out
    assert epochs_in(printed) == [1, 2, 3]
    *_, accuracy = re.findall(r"test +[\d.]+%", printed)
    finished = checkpoints()
    main(f"{SHORT} --resume --data-dir elsewhere")  # which makes no other experiment
    printed = capsys.readouterr().out
    assert epochs_in(printed) == [] and printed.endswith(f"finished  {accuracy}\n")
    assert checkpoints() == finished


def test_a_checkpoint_is_never_overwritten(capsys):
    main(SHORT)
    before = checkpoints()
    (path,) = before
    refusal = f"error: {path} holds this experiment; add --resume, or delete it"
    assert ending(SHORT, capsys) == (2, refusal)
    assert checkpoints() == before


def assert_starts_afresh(command, capsys):
    """In a folder that holds one other run."""
    (before,) = checkpoints().items()
    capsys.readouterr()
    main(f"{command} --resume")
    assert epochs_in(capsys.readouterr().out)[0] == 1
    assert len(checkpoints()) == 2 and before in checkpoints().items()


@pytest.mark.parametrize(
    "other", ["--seed 1", "--lr 0.01", "--epochs 4", "--noise idn40", "--selection self"]
)
def test_other_settings_never_continue_a_run(other, capsys):
    with ctrl_c_after(1):
        ending(SHORT, capsys)
    assert_starts_afresh(f"{SHORT} {other}", capsys)


def test_files_of_labels_may_move_but_other_labels_never_continue_a_run(capsys):
    truth = data.load_digits().train.y
    labels = torch.stack([data.pair_noise(truth, 10, 0.2, seed) for seed in range(2)], 1)
    with ctrl_c_after(1):
        ending(f"{SHORT} --labels {written(labels, 'first.json')}", capsys)
    main(f"{SHORT} --labels {written(labels, 'moved.npy')} --resume")
    assert epochs_in(capsys.readouterr().out) == [2, 3]
    assert_starts_afresh(f"{SHORT} --labels {written(labels.flip(1), 'moved.npy')}", capsys)


@pytest.mark.parametrize("part", ["features", "true labels", "answers", "image files"])
def test_other_data_never_continues_a_run(part, monkeypatch, capsys):
    y = torch.arange(8) % 2
    items = data.numbered(torch.randn(8, 4), y)
    if part == "image files":
        items = data.from_files(Path(), [f"{row}.png" for row in range(8)], y.tolist())
        for path in items.files:
            Image.new("RGB", (16, 16), "red").save(path)
    answers = data.to_answers(torch.stack([y, y], 1))
    dataset = data.Dataset(items, items, ["a", "b"], answers, ["p", "q"])
    monkeypatch.setitem(train.LOADERS, "mine", lambda _: dataset)
    command = "--dataset mine --base promix --epochs 2"
    with ctrl_c_after(1):
        ending(command, capsys)

    if part == "image files":
        Image.new("RGB", (16, 16), "blue").save("7.png")
    else:
        {"features": items.x, "true labels": items.y, "answers": answers[:, 2]}[part][0] += 1
    assert_starts_afresh(command, capsys)


@pytest.mark.parametrize(
    "module", [train, selection, losses, models, data, augment], ids=lambda module: module.__name__
)
def test_other_code_never_continues_a_run(module, monkeypatch, capsys):
    with ctrl_c_after(1):
        ending(SHORT, capsys)
    Path("edited.py").write_bytes(Path(module.__file__).read_bytes() + b"EDITED = True\n")
    monkeypatch.setattr(module, "__file__", "edited.py")
    assert_starts_afresh(SHORT, capsys)


@pytest.mark.parametrize("command", ["--selection biased", "--anne-rule teacher"])
def test_a_rule_that_is_not_the_papers_is_noted(command, capsys):
    main(f"--limit 60 --epochs 2 {command}")
    assert "is not the paper's" in capsys.readouterr().out


def test_a_loss_that_is_not_finite_ends_the_run_and_keeps_the_last_good_epoch(monkeypatch, capsys):
    monkeypatch.setattr(losses, "consistency_loss", lambda predicted, target: predicted.mean() / 0)
    status, line = ending("--limit 60 --epochs 5 --warmup 2", capsys)
    assert status == 1 and line.endswith("finite in epoch 3; try a lower --lr")
    assert torch.load(*checkpoints(), weights_only=True)["epoch"] == 2


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("--noise flip50", "write idn0 to idn99"),
        ("--noise idn100", "write idn0 to idn99"),
        ("--noise idn30,idn50 --annotators 3", "drop --annotators"),
        ("--noise idn30 --labels a.json", "give one of them"),
        ("--labels absent.json", "No such file"),
        ("--labels export.csv", "not .json, .npy or .pt"),
        ("--labels labels.npz", "numpy.save"),
        ("--labels CIFAR-100_human.pt", "use --dataset cifar100n"),
        ("--annotators 0", "--annotators: 0 is out of range; give 1 to"),
        ("--epochs 5 --warmup 6", "--warmup 6 is more than the 5 epochs in all; raise --epochs"),
        ("--seed -1", "--seed: -1 is out of range; give 0 to"),
        ("--lr nan", "--lr: nan is out of range"),
        ("--base mixmatch", "choose from anne, dividemix, promix"),
        ("--backbone cnn", "holds features; use --backbone mlp"),
        ("--dataset chaoyang", "it should hold train_label.json"),
        ("--epochs many", "--epochs: invalid int value"),
        ("--epoch 3", "unrecognized arguments: --epoch"),
    ],
)
def test_a_bad_flag_ends_with_status_2_and_one_line(command, message, capsys):
    status, line = ending(command, capsys)
    assert status == 2 and "error: " in line and message in line
    assert not checkpoints()


def test_a_checkpoint_says_what_it_is_and_a_damaged_one_is_named(capsys):
    main(f"{SHORT} --seed 4")
    (path,) = checkpoints()
    saved = torch.load(path, weights_only=True)
    assert (saved["settings"]["seed"], saved["classes"][-1]) == (4, "9")
    for size in (1000, 0):
        path.write_bytes(path.read_bytes()[:size])
        status, line = ending(f"{SHORT} --seed 4 --resume", capsys)
        assert status == 2 and f"cannot load {path}" in line


def test_shared_networks_are_marked_as_ours(capsys):
    main(f"{SHORT} --annotators 1")
    assert re.search(r"3 networks.* ours", capsys.readouterr().out)


def test_an_empty_noise_is_refused(capsys):
    status, line = ending("--noise=", capsys)
    assert status == 2 and "is not understood" in line
