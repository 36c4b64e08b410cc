"""Steps that are replayed as CUDA graphs end with the weights of plain steps."""

import copy
import itertools
import os
import random
import types
import warnings
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from retina.paper import losses, models
from retina.paper import train as paper
from tests.cards import CUDA, IMAGE, pair, steps
from tests.conftest import blobs, checkpoint, metrics, stop_after, trained

SMALL = "--dataset blobs.npz --device cuda --precision float32 --batch-size 12 --epochs 4"
SGD = "--optimizer sgd --lr 0.02"
TOLERANCE = 1e-4  # a graph's learning rate is a float32, and a real card adds in no fixed order


@pytest.fixture
def calls(monkeypatch):
    """How many steps were captured, and how many replayed."""
    counts = Counter()
    models.warn_of_plain_steps.cache_clear()

    def counting(name, method):
        def count(*arguments):
            result = method(*arguments)
            counts[name] += 1
            return result

        return count

    for name in ("capture", "replay"):
        monkeypatch.setattr(models.Graph, name, counting(name, getattr(models.Graph, name)))
    return counts


def assert_close(one, other):
    torch.testing.assert_close(one, other, rtol=0, atol=TOLERANCE)


def assert_same_runs(one, other):
    for a, b in zip(checkpoint(one)["learners"], checkpoint(other)["learners"], strict=True):
        assert_close([a["net"], a["objective"]], [b["net"], b["objective"]])
    for a, b in zip(metrics(one), metrics(other), strict=True):
        assert_close(*([lesson["loss"] for lesson in epoch["students"]] for epoch in (a, b)))


# ---- Whole runs, of three networks where the method has several


@pytest.mark.parametrize(
    "method",
    [
        f"--base dividemix --lambda-u 25 {SGD}",
        "--method majority --optimizer adamw --lr 1e-5",
        *(
            pytest.param(f"{method} {SGD}", marks=pytest.mark.slow)
            for method in (
                "--base anne",
                "--base dividemix --lambda-u 25 --selection self",
                "--method crossfit --holdout 0.25",
                "--method crossfit --final-epochs 2",
                *(f"--method {name}" for name in ("majority-mix", "ensemble", "fds", "crowdlab")),
            )
        ),
    ],
)
def test_a_run_ends_as_with_plain_steps(gpu, calls, method):
    blobs(n=48, noise=(0.2, 0.2, 0.2))
    trained(f"{SMALL} {method} --no-graphs", "plain")
    assert not calls
    trained(f"{SMALL} {method}", "graphed")
    assert calls["replay"] > calls["capture"] > 0
    assert_same_runs("plain", "graphed")


@pytest.mark.slow
@pytest.mark.parametrize("method", ["--base anne", "--base dividemix", "--method crossfit"])
def test_a_run_resumes_with_graphs_and_without(gpu, calls, method):
    blobs(n=72, noise=(0.2, 0.2, 0.2))
    command = f"{SMALL} {method} {SGD}"
    trained(f"{command} --no-graphs", "plain")
    for epochs, switch in [(1, "--graphs"), (2, "--no-graphs"), (3, "--graphs")]:
        calls.clear()
        with stop_after(epochs):
            trained(f"{command} {switch} --resume", "stopped")
        assert bool(calls) == (switch == "--graphs")
    trained("--resume", "stopped")
    assert_same_runs("plain", "stopped")


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["sgd --lr 0.05", "adamw"])
def test_a_checkpoint_moves_between_a_card_and_a_cpu(gpu, calls, optimizer):
    blobs(n=96, noise=(0.1, 0.1))
    command = f"{SMALL} --base dividemix --optimizer {optimizer} --resume"
    for epochs, device in enumerate(["cuda", "cpu", "cuda"], 1):
        calls.clear()
        with stop_after(epochs):
            trained(f"{command} --device {device}")
        assert bool(calls) == (device == "cuda")
    assert trained(f"{command} --device cpu")["test_accuracy"] > 90


@pytest.mark.slow
def test_the_six_files_resume_without_graphs(gpu, calls, monkeypatch):
    def weights():
        (path,) = Path().glob("*.pt")
        saved = torch.load(path, weights_only=True)
        path.unlink()
        return [learner["net"] for learner in saved["learners"]]

    command = f"--limit 96 --batch-size 12 --epochs 3 --precision float32 {SGD} --resume".split()
    paper.main([*command, "--no-graphs"])
    plain = weights()
    with monkeypatch.context() as patch:
        loop = paper.algorithm_1
        patch.setattr(paper, "algorithm_1", lambda *given: itertools.islice(loop(*given), 2))
        paper.main(command)
    assert calls["capture"] == 6  # three networks' warm-up, and their teaching
    paper.main([*command, "--no-graphs"])
    assert_close(weights(), plain)


@pytest.mark.parametrize(("base", "precision"), [("promix", "bfloat16"), ("anne", "float16")])
def test_promix_and_float16_take_plain_steps(gpu, calls, base, precision):
    student, teacher = pair(base, device=CUDA, precision=precision)
    student.fit(steps(student, teacher, 20), 1)
    assert not calls


@pytest.mark.slow
@pytest.mark.parametrize("base", ["dividemix", "anne"])
def test_images_in_bfloat16_are_captured_once_for_all_epochs(gpu, calls, base):
    student, teacher = pair(base, 32, IMAGE, CUDA, "cnn", precision="bfloat16")
    for epoch in range(3):
        student.fit(steps(student, teacher, 16, epoch), epoch)
        student.scores()
    # Of 12 steps, one makes the optimiser's state, and two more run plainly.
    assert calls == {"capture": 1, "replay": 9}


# ---- One student, whom a fork has changed


def taught(graphs, base="anne", edit=None, before_epoch=None):
    """A student's weights and terms after three epochs of six steps."""
    torch.manual_seed(0)
    np.random.seed(0)
    random.seed(0)
    student, teacher = pair(base, 48, device=CUDA, precision="float32", graphs=graphs)
    if edit:
        edit(student)
    terms = []
    for epoch in (0, 5, 10):
        if before_epoch:
            before_epoch(student, teacher, epoch)
        terms.append(student.fit(steps(student, teacher, 24, epoch), epoch))
    return student.net.state_dict(), terms, getattr(student.objective, "logged", [])


def assert_as_plain_steps(**how):
    assert_close(taught(True, **how), taught(False, **how))


def with_factor(factor):
    """An edit that multiplies the clean term by `factor(objective, terms)`, inside the loss."""

    def edit(student):
        class Edited(type(student.objective)):
            def loss(self, *arguments):
                terms = super().loss(*arguments)
                return terms | {"clean": factor(self, terms) * terms["clean"]}

        student.objective.__class__ = Edited
        student.objective.logged = []
        student.objective.count = 0

    return edit


def with_a_number_for_the_rate(student):
    student.rates = [types.SimpleNamespace(fill_=float)] * 2


def with_a_number_for_mixups_weight(student):
    """It travels on the objective, and the loss ignores the tensor in its batch."""

    class Edited(losses.DivideMix):
        def serve(self, *arguments):
            for *batch, share in super().serve(*arguments):
                self.share = float(share)
                yield *batch, share

        def loss(self, *arguments):
            return super().loss(*arguments[:-1], self.share)

    student.objective.__class__ = Edited


@pytest.mark.parametrize("edit", [with_a_number_for_the_rate, with_a_number_for_mixups_weight])
def test_a_frozen_number_shows_unless_the_hosts_state_is_watched(gpu, edit, monkeypatch):
    assert_as_plain_steps(base="dividemix", edit=edit)
    monkeypatch.setattr(models, "host_state", lambda thing: b"always the same")
    assert_as_plain_steps(base="dividemix")
    with pytest.raises(AssertionError, match="not close"):
        assert_as_plain_steps(base="dividemix", edit=edit)


FACTOR = [1.0]


def new_teacher(student, teacher, epoch):
    student.former_teachers = [*getattr(student, "former_teachers", []), teacher.net]
    teacher.net = copy.deepcopy(student.net)


def set_on(where, name, value):
    """Before each epoch, give `where(student, teacher)` the attribute `value(epoch)`."""
    return lambda student, teacher, epoch: setattr(where(student, teacher), name, value(epoch))


def objective(student, teacher):
    return student.objective


def ramping_the_global(edit):
    return {"edit": edit, "before_epoch": lambda s, t, epoch: FACTOR.__setitem__(0, epoch / 10)}


def through_a_property(student):
    with_factor(lambda self, terms: self.factor)(student)
    type(student.objective).factor = property(lambda self: FACTOR[0])


def through_a_class_table(student):
    with_factor(lambda self, terms: self.table["factor"][0])(student)
    type(student.objective).table = {"factor": FACTOR}


def through_a_module(student):
    with_factor(lambda self, terms: ANOTHER_FILE.factor())(student)


def through_the_optimisers_hook(student):
    def scale(optimizer, *_):
        optimizer.param_groups[0]["params"][-1].grad.mul_(FACTOR[0])

    student.optimizer.register_step_pre_hook(scale)


def through_a_weights_hook(student):
    student.net.head.weight.register_hook(lambda gradient: FACTOR[0] * gradient)


ANOTHER_FILE = types.ModuleType("mine")
ANOTHER_FILE.factor = lambda: FACTOR[0]
BETWEEN_EPOCHS = {
    "a global": ramping_the_global(with_factor(lambda self, terms: FACTOR[0])),
    "in a comprehension": ramping_the_global(with_factor(lambda *_: sum(FACTOR[i] for i in [0]))),
    "a property": ramping_the_global(through_a_property),
    "a class's table": ramping_the_global(through_a_class_table),
    "another module": ramping_the_global(through_a_module),
    "the optimiser's hook": ramping_the_global(through_the_optimisers_hook),
    "a weight's hook": ramping_the_global(through_a_weights_hook),
    "a weight": {"before_epoch": set_on(objective, "lambda_u", float)},
    "a new tensor": {
        "before_epoch": set_on(objective, "lambda_u", lambda e: torch.ones((), device=CUDA) * e)
    },
    "a host tensor": {"before_epoch": set_on(objective, "lambda_u", torch.tensor)},
    "an object's number": {
        "edit": with_factor(lambda self, terms: self.ramp.value),
        "before_epoch": set_on(objective, "ramp", lambda e: types.SimpleNamespace(value=e / 10)),
    },
    "a class's number": {
        "edit": with_factor(lambda self, terms: self.factor),
        "before_epoch": set_on(lambda s, t: type(s.objective), "factor", lambda e: e / 10),
    },
    "a constant of losses.py": {
        "base": "dividemix",
        "before_epoch": set_on(lambda s, t: losses, "SHARPENING_POWER", lambda e: 1 + e),
    },
    "dropout": {"before_epoch": set_on(lambda s, t: s.net.dropout, "p", lambda e: 0.1 + e / 20)},
    "a frozen layer": {
        "before_epoch": set_on(lambda s, t: s.net.head.weight, "requires_grad", lambda e: e != 5)
    },
    "momentum": {
        "before_epoch": lambda s, t, e: s.optimizer.param_groups[0].update(momentum=0.1 + e / 20)
    },
    "the teacher": {"base": "dividemix", "before_epoch": new_teacher},
    "its mode": {"base": "dividemix", "before_epoch": lambda s, t, epoch: t.net.train(epoch == 5)},
}


@pytest.mark.parametrize("change", BETWEEN_EPOCHS)
def test_a_change_between_epochs_is_captured_anew(gpu, calls, change, monkeypatch):
    monkeypatch.setattr(losses, "SHARPENING_POWER", losses.SHARPENING_POWER)  # to put it back
    assert_as_plain_steps(**BETWEEN_EPOCHS[change])
    assert calls["capture"] >= 2


def counting(self, terms):
    self.count += 1
    return 1 if self.count < 10 else 0.5


def logging(self, terms):
    self.logged.append(terms["clean"].detach())
    return 1


def averaging(self, terms):
    self.logged = (
        (self.logged + terms["clean"].detach()) / 2 if self.count else terms["clean"].detach()
    )
    self.count = 1
    return self.logged


def with_a_generator(student):
    with_factor(lambda self, terms: next(self.factors))(student)
    student.objective.factors = (1 / (1 + step) for step in itertools.count())


def with_numpys_generator(student):
    with_factor(lambda self, terms: self.rng.random())(student)
    student.objective.rng = np.random.default_rng(0)


def with_a_number_in_the_batch(student):
    class Edited(losses.ANNE):
        def serve(self, *arguments):
            return ((*batch, random.random()) for batch in super().serve(*arguments))

        def loss(self, *arguments):
            return {"clean": arguments[-1] * super().loss(*arguments[:-1])["clean"]}

    student.objective.__class__ = Edited


def only_yielding_terms(student):
    class Edited(losses.ANNE):
        def forward(self, *arguments):
            for step, terms in enumerate(super().forward(*arguments)):
                terms["noisy"] = terms["noisy"] / (1 + step)
                yield terms

    student.objective.__class__ = Edited


IN_EACH_STEP = {
    "a counter": with_factor(counting),
    "a list": with_factor(logging),
    "a running mean": with_factor(averaging),
    "torch's draws": with_factor(lambda self, terms: float(torch.rand(()))),
    "NumPy's draws": with_factor(lambda self, terms: np.random.beta(4, 4)),
    "Python's draws": with_factor(lambda self, terms: random.random()),
    "NumPy's generator": with_numpys_generator,
    "a number in the batch": with_a_number_in_the_batch,
    "only terms": only_yielding_terms,
}


@pytest.mark.parametrize("change", IN_EACH_STEP)
def test_a_step_that_needs_python_stays_plain(gpu, calls, change):
    assert_as_plain_steps(edit=IN_EACH_STEP[change])
    assert not calls


def test_an_object_that_cannot_be_watched_is_named_and_gets_plain_steps(gpu, calls):
    with pytest.warns(UserWarning, match="cannot be seen .*generator"):
        assert_as_plain_steps(edit=with_a_generator)
    assert not calls


def test_a_change_that_shows_only_in_the_capture_ends_that_graph(gpu, calls):
    """As when a card's allocator hands a rebound tensor its old address in the plain steps."""

    def hidden_count(self, terms):
        if os.environ["STEP"] == "3":  # which is out of sight
            self.count += 1
        os.environ["STEP"] = str(int(os.environ["STEP"]) + 1)
        return 1

    student, teacher = pair("anne", 32, device=CUDA)
    with_factor(hidden_count)(student)
    with mock.patch.dict(os.environ, STEP="0"):
        student.fit(steps(student, teacher, 16), 1)
    assert calls == {"capture": 1, "replay": 1} and not student.graphs.kept


# ---- Failures and bounds


def reading_a_term(student):
    with_factor(lambda self, terms: 1 / (1 + terms["clean"].item()))(student)


def reading_a_gradient(student):
    """The capture then fails after its backward pass."""
    weight = student.net.head.weight
    student.optimizer.register_step_pre_hook(lambda *_: weight.grad.sum().item() and None)


@pytest.mark.parametrize("edit", [reading_a_term, reading_a_gradient])
def test_a_failed_capture_is_said_once_and_training_goes_on(gpu, calls, edit):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        assert_as_plain_steps(edit=edit)
        taught(True, edit=edit)  # as a run's next network would be
    assert sum("without CUDA graphs" in str(warning.message) for warning in said) == 1
    assert not calls


def test_a_card_that_is_nearly_full_takes_plain_steps(gpu, calls, monkeypatch):
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda: 2**40)
    with pytest.warns(UserWarning, match="too little free memory"):
        assert_as_plain_steps()
    assert not calls


@pytest.mark.slow
def test_varying_batch_sizes_keep_only_a_few_graphs(gpu, calls):
    student, teacher = pair("dividemix", 96, device=CUDA)
    student.objective.batch_size = 32
    for clean in np.repeat(range(33, 49, 3), 2).tolist():
        student.fit(steps(student, teacher, clean), 1)
        assert len(student.graphs.kept) <= models.MOST_GRAPHS
    assert calls["capture"] > models.MOST_GRAPHS
