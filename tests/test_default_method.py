"""Which method a command or an estimator gets when none is named, and how the run says so."""

import pytest

import retina
from retina import flags
from retina.audit import blind
from retina.runs.config import read_config
from tests.conftest import blobs, entries, refusal, resolved, run, stop_after, trained

DATA = "--dataset blobs.npz"
NOT_ITS_OWN = "not from this classifier"


@pytest.fixture(autouse=True)
def with_a_short_audit(monkeypatch):
    monkeypatch.setattr(blind, "EPOCH_RANGE", (1, 1))


@pytest.mark.parametrize(
    ("command", "method"),
    [
        (DATA, "crossfit"),
        ("--dataset photos --labels export.csv --holdout 0.2", "crossfit"),
        ("--dataset items.csv --labels export.csv --counts", "crossfit"),
        (f"{DATA} --epochs 3 --warmup 1 --lr 0.1 --guessers keep", "crossfit"),
        (f"{DATA} --class-prior uniform", "crossfit"),
        (f"{DATA} --base anne", "retina"),  # though that is the default base
        (f"{DATA} --base promix", "retina"),
        (f"{DATA} --published", "retina"),
        (f"{DATA} --method retina", "retina"),
        (f"{DATA} --lambda-u 1", "retina"),
        (f"{DATA} --models 2", "retina"),
        (f"{DATA} --gamma-r 0.8", "retina"),
        (f"{DATA} --noise sym20", "retina"),
        ("--dataset digits", "retina"),
        ("--dataset cifar10n", "retina"),
        ("--dataset cifar10n --method crossfit", "crossfit"),
        (f"{DATA} --method majority --base anne", "majority"),
    ],
)
def test_a_commands_method(command, method):
    assert flags.parse(command.split()).method == method


@pytest.mark.parametrize(
    ("parameters", "method"),
    [
        ({}, "crossfit"),
        ({"warmup": 1, "options": {"class_prior": "uniform"}}, "crossfit"),
        ({"base": "dividemix"}, "retina"),
        ({"method": "retina"}, "retina"),
        ({"options": {"published": True}}, "retina"),
        ({"method": "majority", "base": "anne"}, "majority"),
    ],
)
def test_an_estimators_method(parameters, method):
    saved = blobs(n=40)
    model = retina.RetinaClassifier(epochs=1, **parameters).fit(saved["x_train"], saved["labels"])
    assert model.settings_["method"] == method
    assert model.get_params()["method"] == parameters.get("method")


@pytest.mark.parametrize(("words", "method"), [("", "crossfit"), ("--base dividemix", "retina")])
def test_a_resume_keeps_the_runs_method(words, method, tmp_path):
    blobs(n=40)
    with stop_after(1):
        trained(f"{DATA} --epochs 2 {words}")
    assert resolved("--resume --out run")[0].method == method
    trained(f"{DATA} --resume")
    assert read_config(tmp_path / "run")["method"] == method


def test_a_flag_of_retinas_does_not_resume_a_crossfit_run(capsys):
    blobs(n=40)
    trained(f"{DATA} --epochs 1")
    message = refusal(capsys, f"{DATA} --base anne --resume --out run")
    assert "method was crossfit, now retina" in message


@pytest.mark.parametrize(
    ("words", "method", "whose"),
    [
        ("", "crossfit", "our"),
        ("--base promix", "RETINA", "paper's"),
        ("--method majority", "majority", "compare"),
    ],
)
def test_the_header_names_the_method(words, method, whose, capsys):
    blobs(n=40)
    resolved(f"{DATA} {words}")
    said = entries(capsys.readouterr().out)["method"]
    assert said.startswith(method) and whose in said.split()


@pytest.mark.parametrize("method", [None, "majority"])
def test_the_verdict_says_when_it_is_not_the_classifiers(method, capsys):
    saved = blobs(n=40)
    model = retina.RetinaClassifier(method=method, epochs=1, verbose=True)
    model.fit(saved["x_train"], saved["labels"])
    said = entries(capsys.readouterr().out)["verdict"]
    assert (NOT_ITS_OWN in said) == (method is not None)


@pytest.mark.slow
def test_so_does_a_run_of_the_papers_method(capsys):
    blobs(n=40)
    run(f"{DATA} --base dividemix --epochs 1")
    assert NOT_ITS_OWN in capsys.readouterr().out
