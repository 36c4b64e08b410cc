"""What a setting becomes when no flag gives it, and whose rules a run then follows."""

from pathlib import Path

import numpy as np
import pytest
import torch

import retina
from retina import flags, presets
from retina.datasets import named
from retina.items import Dataset, numbered
from retina.paper import data
from retina.runs.rules import rules
from tests.conftest import blobs, checkpoint, refusal, resolved, trained

each_base = pytest.mark.parametrize("base", ["dividemix", "promix", "anne"])
each_named = pytest.mark.parametrize("name", named.loaders())


def preset(command, labels=None):
    """Settings and measurements for blank items with these `labels` (N, M). Nothing is loaded."""
    labels = torch.zeros(4, 2).long() if labels is None else labels
    settings = named.with_dataset(flags.parse(command.split()))
    shape = (64,) if settings.dataset == "digits" else (3, 32, 32)
    items = numbered(torch.zeros(len(labels), *shape))
    annotators = [str(number) for number in range(labels.shape[1])]
    dataset = Dataset(items, items, ["a", "b"], data.to_answers(labels), annotators)
    return presets.resolved(settings, dataset)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("--dataset cifar100", ("sgd", 0.02, 128, 30, 300, "published")),
        ("--dataset cifar100 --base dividemix", ("sgd", 0.02, 128, 30, 300, "published")),
        ("--dataset cifar100 --base promix", ("sgd", 0.05, 256, 30, 600, "published")),
        ("--dataset cifar100 --epochs 20", ("sgd", 0.02, 128, 2, 20, "published")),
        ("--dataset dopanim", ("adam", 0.02, 64, 1, 50, "published")),
        ("--dataset chaoyang --base promix", ("sgd", 0.02, 128, 10, 100, "published")),
        ("--dataset flickr_ldl", ("sgd", 0.02, 64, 10, 100, "published")),
        (
            "--dataset mine --base anne --backbone preact18 --lr 0.1",
            ("sgd", 0.1, 128, 30, 300, "teacher"),
        ),
    ],
)
def test_presets_are_the_papers_tables(command, expected):
    settings, _ = preset(command)
    names = ("optimizer", "lr", "batch_size", "warmup", "epochs", "anne_rule")
    assert tuple(getattr(settings, name) for name in names) == expected


@pytest.mark.parametrize(("base", "lr"), [("dividemix", 0.002), ("promix", 0.002), ("anne", 0.004)])
def test_the_demonstrations_presets(base, lr, capsys):
    settings, measured = resolved(f"--base {base}")
    assert (settings.noise, settings.backbone) == ("idn50", "mlp")
    assert (settings.lr, settings.batch_size, settings.warmup, settings.epochs) == (lr, 64, 2, 40)
    assert 0.3 < sum(measured.noise_estimate) / 3 < 0.7
    assert "rules       as published\n" in capsys.readouterr().out


# ---- As published, or ours

# Uneven classes, two faultless annotators and a constant one: each of our adaptations would act.
TEMPTING = (torch.arange(40) % 5 == 0)[:, None] * torch.tensor([1, 1, 0])

AUTHORS_VALUES = {
    "dividemix": {"lambda_u": 25},
    "promix": {"lambda_u": 0.1, "rho": 0.5, "tau": 0.99},
    "anne": {"anne_rule": "published", "lambda_u": 1, "gamma_r": 0.9, "gamma_e": 0.5, "k_min": 40},
}
OUR_VALUES = {
    "dividemix": {"lambda_u": 0},
    "promix": {"rho": None},  # each student's is estimated
    "anne": {"anne_rule": "teacher"},
}


def rules_in_words(settings, measured):
    return rules(settings, measured.left_out, classes=2, is_edited=False, has_trusted=False)


@each_named
@each_base
def test_a_named_data_set_runs_as_published(name, base):
    settings, measured = preset(f"--dataset {name} --base {base}", TEMPTING)
    assert settings.published and AUTHORS_VALUES[base].items() <= vars(settings).items()
    assert (settings.class_prior, settings.models, measured.left_out) == ("uniform", None, [])
    assert rules_in_words(settings, measured) == "as published"


@each_named
@each_base
def test_no_published_gives_our_rules_and_values(name, base):
    settings, measured = preset(f"--dataset {name} --base {base} --no-published", TEMPTING)
    assert not settings.published and OUR_VALUES[base].items() <= vars(settings).items()
    assert settings.class_prior == ("uniform" if name.startswith("cifar") else "answers")
    assert (settings.guessers, measured.left_out) == ("drop", [2])
    assert rules_in_words(settings, measured).startswith("changed: ")


@each_base
@pytest.mark.parametrize("own", ["mine.npz", "photos", "datasets/cifar100", "items.csv"])
def test_own_data_keeps_our_rules_and_values(own, base):
    settings, measured = preset(f"--dataset {own} --base {base}", TEMPTING)
    assert not settings.published and OUR_VALUES[base].items() <= vars(settings).items()
    assert (settings.class_prior, measured.left_out) == ("answers", [2])
    assert rules_in_words(settings, measured).startswith("changed: ")


@each_named
def test_crossfit_drops_guessers_on_a_named_data_set_too(name):
    _, measured = preset(f"--dataset {name} --method crossfit", TEMPTING)
    assert measured.left_out == [2]


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ("", ("teacher", 0.99, 5, 0.1, 0, None, "answers")),
        ("--published", ("published", 0.9, 40, 1, 25, 0.5, "uniform")),
        ("--published --noise-rate 0.2", ("published", 0.9, 40, 1, 0, 0.8, "uniform")),
    ],
)
def test_published_turns_our_adaptations_off(extra, expected):
    blobs(classes=2, noise=(0.05, 0.05), shares=[0.9, 0.1])
    anne, _ = resolved(f"--dataset blobs.npz --base anne {extra}")
    dividemix, _ = resolved(f"--dataset blobs.npz --base dividemix {extra}")
    promix, _ = resolved(f"--dataset blobs.npz --base promix {extra}")
    assert (anne.anne_rule, anne.gamma_r, anne.k_min, anne.lambda_u) == expected[:4]
    assert (dividemix.lambda_u, promix.rho, promix.class_prior) == expected[4:]


def test_published_leaves_a_value_that_is_given(capsys):
    blobs()
    settings, _ = resolved("--dataset blobs.npz --published --k-min 7")
    (note,) = [line for line in capsys.readouterr().out.splitlines() if "--published" in line]
    assert "--k-min" in note
    assert settings.k_min == 7


# ---- How many networks


@pytest.mark.parametrize(("annotators", "models"), [(1, 3), (2, None), (8, None), (9, 3)])
def test_two_to_eight_annotators_have_their_own_networks(annotators, models):
    settings, _ = preset("--dataset mine --base anne", torch.zeros(4, annotators).long())
    assert settings.models == models


@pytest.mark.parametrize(
    ("command", "gaps", "networks"),
    [("--published", 0, 9), ("", 0, 3), ("--published", 6, 3), ("--published --models 2", 0, 2)],
)
def test_as_published_nine_annotators_have_nine_networks(command, gaps, networks, capsys):
    def leave_gaps(arrays):
        for row, answers in enumerate(arrays["labels"]):
            answers[[(row + step) % 9 for step in range(gaps)]] = -1

    blobs(n=60, noise=[0.2] * 9, edit=leave_gaps)
    trained(f"--dataset blobs.npz --base promix --epochs 2 {command}")
    assert len(checkpoint()["learners"]) == networks
    assert ("rules       as published\n" in capsys.readouterr().out) == (networks == 9)


@pytest.mark.parametrize(
    ("given", "expected"),
    [({}, (512, 3, 10)), ({"epochs": 15}, (512, 5, 15)), ({"lr": 0.01}, (128, 5, 15))],
)
def test_crossfit_takes_larger_batches_and_fewer_epochs_where_items_are_plenty(given, expected):
    y = torch.arange(10_000) % 2
    items = numbered(torch.zeros(len(y), 4))
    dataset = Dataset(items, items, ["a", "b"], data.to_answers(y[:, None]), ["kim"])
    settings, _ = presets.resolved(flags.from_values({"dataset": "arrays"} | given), dataset)
    assert (settings.batch_size, settings.warmup, settings.epochs) == expected


def test_too_many_items_times_classes_are_refused_before_anything_is_made(capsys):
    y = np.arange(15_000) % 5_000
    x = np.random.default_rng(0).normal(size=(len(y), 2))
    np.savez("wide.npz", x_train=x, labels=y[:, None])
    message = refusal(capsys, "--dataset wide.npz --out run")
    assert "50,000,000" in message and "10,000 items" in message and not Path("run").exists()
    with pytest.raises(ValueError, match="50,000,000"):
        retina.RetinaClassifier().fit(x, y)
    assert resolved("--dataset wide.npz --limit 10000")[0].limit == 10_000
