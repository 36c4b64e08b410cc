"""Every result says whose rules made it."""

import json
from pathlib import Path

import pytest

import retina
from retina import flags, train
from tests.conftest import SMALL, blobs, photos, run


def rules(command):
    with train.prepared(flags.typed(f"--dataset blobs.npz {command}".split())) as begun:
        return begun.plan.rules


@pytest.mark.parametrize("base", ["dividemix", "promix", "anne"])
def test_only_the_authors_rules_and_values_are_called_published(base):
    blobs()
    assert rules(f"--base {base} --published") == "as published"
    assert rules(f"--base {base}").startswith("changed: ")
    for flag in ("lambda-u 3", "selection self", "class-prior answers"):
        assert rules(f"--base {base} --published --{flag}") == f"changed: {flag}"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("--base anne", "changed: anne-rule teacher, lambda-u 0.1, gamma-r 0.99, k-min 5"),
        ("--anne-rule published", "changed: lambda-u 0.1, gamma-r 0.99, k-min 5"),
        ("--published --anne-rule teacher", "changed: anne-rule teacher"),
        ("--base dividemix", "changed: lambda-u 0"),
        ("--base promix", "changed: rho estimated"),
        ("--base promix --noise-rate 0.5", "as published"),
        ("--base promix --published --noise-rate 0.2", "changed: rho 0.8"),
        ("--base promix --published --noise-rate 0.2 --rho 0.7", "as published"),
        ("--base dividemix --published --noise-rate 0.2", "as published"),
        ("--published --models 2", "as published; networks shared by our rule"),
        ("--method crossfit", "ours, not the paper's"),
        ("--method fds", "a baseline, as we implement it"),
        ("--method majority", "a baseline, as we implement it; ties broken at random"),
        (
            "--method majority --ties rarer",
            "a baseline, as we implement it; ties to the rarer class",
        ),
    ],
)
def test_each_change_is_listed(command, expected):
    blobs()
    assert rules(f"{command} --class-prior uniform") == expected


@pytest.mark.slow
def test_the_header_the_summary_and_the_estimator_agree(capsys):
    saved = blobs(n=600, noise=(0.1, 0.1, 0.1, 0.75), shares=[0.4, 0.4, 0.1, 0.1])
    run("--dataset blobs.npz --base dividemix --epochs 3")
    expected = "changed: lambda-u 0, class-prior answers, spammers dropped"
    assert f"rules       {expected}\n" in capsys.readouterr().out
    assert json.loads(Path("run/summary.json").read_text())["rules"] == expected
    model = retina.RetinaClassifier(base="dividemix", epochs=3)
    assert model.fit(saved["x_train"], saved["labels"]).rules_ == expected


@pytest.mark.slow
def test_trusted_labels_are_named():
    saved = blobs(n=40)
    Path("trusted.csv").write_text(f"item,label\n0,{saved['y_train'][0]}\n")
    summary = run("--dataset blobs.npz --published --trusted trusted.csv --epochs 2")
    model = retina.RetinaClassifier(epochs=2, options={"published": True})
    model.fit(saved["x_train"], saved["labels"], trusted={0: saved["y_train"][0]})
    assert summary["rules"] == model.rules_ == "as published; with trusted labels"


@pytest.mark.slow
def test_the_readmes_cifar_command_is_as_published():
    photos(place="datasets/cifar100/{split}/{name}/{i}.png")
    command = f"{SMALL} --dataset cifar100 --noise idn50 --annotators 3 --base anne --epochs 2"
    assert run(command)["rules"] == "as published"
