"""The CUDA path. A test that takes `gpu` runs on a pretend device, and on a real one if any."""

import contextlib
import itertools

import pytest
import torch

import retina
from retina import predict
from retina.crowd import aggregation
from retina.crowd.agreement import estimate_noise, kappas
from retina.crowd.rows import with_trusted
from retina.methods import crossfit
from retina.methods.guessers import find_guessers
from retina.methods.table import methods
from retina.paper import data, models, selection
from tests.cards import CUDA, IMAGE, pair, steps
from tests.conftest import blobs, checkpoint, metrics, run, stop_after, trained
from tests.pretend_cuda import pretend_cuda

each_half_precision = pytest.mark.parametrize("precision", ["bfloat16", "float16"])
each_base = pytest.mark.parametrize("base", ["dividemix", "promix", "anne"])


@contextlib.contextmanager
def no_host_wait(gpu):
    if gpu:
        gpu.waits.clear()
        yield
        assert not gpu.waits
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def scene(n=900, classes=5):
    """A middling teacher's features and probabilities, and noisy labels with gaps."""
    y = torch.randint(classes, (n,))
    centres = torch.randn(classes, 24)
    h = centres[y] + 1.3 * torch.randn(n, 24)
    draw = torch.rand(n)
    labels = torch.where(draw < 0.4, torch.randint(classes, (n,)), y).where(draw < 0.9, -1)
    return h.relu(), (h @ centres.T / 7).softmax(1), labels


SPLITS = {
    "gmm": lambda h, p, z: selection.gmm_split(p, z),
    "promix": lambda h, p, z: selection.promix_split(p, z, 0.6, tau=0.8, student_probs=p),
    "anne": lambda h, p, z: selection.anne_split(h, p, z),
    "anne-teacher": lambda h, p, z: selection.anne_split(h, p, z, rule="teacher"),
}


@pytest.mark.parametrize("name", SPLITS)
def test_splits_match_the_cpu(gpu, name):
    inputs = scene()
    on_gpu = SPLITS[name](*(part.cuda() for part in inputs))
    assert on_gpu.clean.is_cuda and on_gpu.weight.is_cuda
    assert (on_gpu.clean.cpu() == SPLITS[name](*inputs).clean).float().mean() > 0.99


def crowd():
    """Labels (N, 4) of which the last column is a guesser's, trusted labels, and probabilities."""
    saved = blobs(noise=(0.1, 0.1, 0.1, 0.75))
    truth = torch.tensor(saved["y_train"])
    trusted = truth.where(torch.arange(len(truth)) < 20, -1)
    return torch.tensor(saved["labels"]), trusted, (2 * torch.eye(4)[truth]).softmax(1)


# What a fork may call with its own tensors, wherever they are. A run gives these the CPU's.
PIECES = {
    "kappas": lambda labels, answers, trusted, p: kappas(labels, 4)[0],
    "guessers": lambda labels, answers, trusted, p: find_guessers(labels, 4),
    "with_trusted": lambda labels, answers, trusted, p: with_trusted(
        answers, trusted, own_networks=True
    ),
    "noise": lambda labels, answers, trusted, p: estimate_noise(answers, 4, each=True),
    "deal": lambda labels, answers, trusted, p: data.deal(answers, len(p), 3, seed=0),
    "rule_out": lambda labels, answers, trusted, p: crossfit.rule_out(p, trusted),
    "weigh": lambda labels, answers, trusted, p: crossfit.weigh(
        p, answers, crossfit.from_answers(answers, *p.shape, True, trusted)
    ),
    "vote": lambda labels, answers, trusted, p: aggregation.majority_vote(
        answers, len(p), 4, "lowest"
    ),
    "fds": lambda labels, answers, trusted, p: aggregation.fast_dawid_skene(answers, len(p), 4),
}


@pytest.mark.parametrize("name", PIECES)
def test_a_piece_takes_tensors_on_the_device(gpu, name):
    labels, trusted, p = crowd()
    parts = labels, data.to_answers(labels), trusted, p
    torch.manual_seed(0)
    expected = PIECES[name](*parts)
    torch.manual_seed(0)
    found = PIECES[name](*(part.cuda() for part in parts))
    if gpu or name not in ("fds", "deal"):  # a real card draws other random numbers
        torch.testing.assert_close(found, expected, check_device=False, atol=1e-3, rtol=0)


def test_crossfit_fits_answers_on_the_device(gpu):
    saved = blobs()
    x = torch.tensor(saved["x_train"]).cuda()
    answers = data.to_answers(torch.tensor(saved["labels"])).cuda()
    _, blind, _ = crossfit.fit(lambda: models.Network("mlp", 4, 16), x, answers, 4, epochs=4)
    assert (blind.argmax(1).cpu().numpy() == saved["y_train"]).mean() > 0.9


def test_the_device_cannot_multiply_integers(gpu):
    counts = torch.arange(3, device=CUDA)
    with pytest.raises(RuntimeError, match="not implemented for"):
        counts @ counts


def test_the_check_for_host_waits_can_fail(gpu):
    x = torch.ones(3, device=CUDA)
    with pytest.raises((AssertionError, RuntimeError)), no_host_wait(gpu):
        x.sum().item()


@each_base
@each_half_precision
def test_a_training_step_never_waits_for_the_device(gpu, base, precision):
    """From the second step on: forward, backward, the scaler and the optimiser."""
    backbone = "cnn" if gpu else "preact18-signed"
    student, teacher = pair(base, 32, IMAGE, CUDA, backbone, precision=precision)

    def watched(epoch):
        yield next(epoch)
        with no_host_wait(gpu):
            yield from epoch

    before = student.net.head.weight.clone()
    for _ in range(1 if precision == "bfloat16" else 4):  # the scaler skips its first steps
        student.fit(watched(steps(student, teacher, 16)), 1)
    assert not torch.equal(before, student.net.head.weight)


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", ["--base dividemix", "--base promix", *(f"--method {m}" for m in methods())]
)
def test_every_method_trains(gpu, method):
    blobs(n=120, noise=(0.2, 0.2, 0.2))
    command = f"--dataset blobs.npz {method} --device cuda --epochs 8 --batch-size 32"
    audits_itself = "crossfit" in method  # the others' audit runs in the tests below
    assert (run if audits_itself else trained)(command)["test_accuracy"] > 80


@pytest.mark.slow
def test_a_float16_run_resumes_with_its_scale_and_then_on_the_cpu(gpu, capsys):
    blobs(n=120, noise=(0.1, 0.1))
    with stop_after(3):
        run(
            "--dataset blobs.npz --device cuda --precision float16 --epochs 8 "
            "--base anne --optimizer sgd --lr 0.05"
        )
    assert "mlp on cuda in float16" in capsys.readouterr().out
    first = checkpoint()["learners"][0]["scaler"]
    with stop_after(5):
        run("--resume")
    later = checkpoint()["learners"][0]["scaler"]
    assert later["scale"] < first["scale"] or later["_growth_tracker"] > first["_growth_tracker"]
    assert run("--resume --device cpu --precision auto")["test_accuracy"] > 90
    assert len(metrics()) == 8
    predict.main(["run", "blobs.npz", "--device=cuda", "--out=predicted.csv"])


def test_a_large_set_is_served_from_host_memory(gpu, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
        student, teacher = pair("anne", 32, IMAGE, CUDA, "cnn")
    assert not student.inputs.x.is_cuda
    assert student.fit(steps(student, teacher, 16), 1)["clean"] > 0
    assert student.scores().probs.is_cuda


@pytest.mark.parametrize(("bf16", "expected"), [(True, torch.bfloat16), (False, torch.float16)])
def test_the_precision_follows_a_pretend_card(bf16, expected):
    with pretend_cuda(bf16=bf16):
        student, _ = pair("anne", device=CUDA)
        plain, _ = pair("anne", device=CUDA, precision="float32")
    assert student.net.autocast and student.net.autocast_type == expected
    assert student.scaler.is_enabled() == (expected == torch.float16)
    assert not plain.net.autocast and not plain.scaler.is_enabled()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["retina", "crossfit"])
def test_the_estimator_trains_on_the_device_with_trusted_labels(gpu, method):
    saved = blobs()
    model = retina.RetinaClassifier(method=method, epochs=6, device="cuda")
    model.fit(saved["x_train"], saved["labels"], trusted=dict(enumerate(saved["y_train"][:20])))
    assert model.score(saved["x_test"], saved["y_test"]) > 0.9
    assert model.set_params(device="cpu").score(saved["x_test"], saved["y_test"]) > 0.9


# ---- Compiling. The pretend device compiles nothing, so these use the plain CPU.


@pytest.fixture
def graphs(monkeypatch):
    """The graphs that --compile builds. They are traced, backward too, and run unoptimised."""
    built = []

    def counting(graph, inputs):
        built.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    compile_ = torch.compile
    monkeypatch.setattr(torch, "compile", lambda *a, **k: compile_(*a, backend=counting, **k))
    torch.compiler.reset()
    models.compiled_calls.cache_clear()
    yield built
    models.compiled_calls.cache_clear()


@pytest.mark.slow
def test_all_bases_and_batch_sizes_share_a_few_graphs_and_keep_their_loss(graphs):
    """Up to four serve any size. Each of two fixed sizes has one with gradients, one without."""
    sizes = set()
    for base, clean in itertools.product(["anne", "dividemix", "promix"], [7, 18, 29]):
        results = []
        for compiled in (False, True):
            torch.manual_seed(0)
            student, teacher = pair(base, 30, (3, 16, 16), backbone="cnn", compile=compiled)
            student.net.register_forward_pre_hook(lambda _, given: sizes.add(len(given[0])))
            results.append((student.fit(steps(student, teacher, clean), 1), student.scores().probs))
        (terms, probs), (compiled_terms, compiled_probs) = results
        assert compiled_terms == pytest.approx(terms, rel=1e-3, abs=1e-5)
        assert torch.allclose(compiled_probs, probs, atol=1e-3)
    assert len(sizes) > 10
    any_size = [graph for graph in graphs if takes_any_size(graph)]
    assert 1 <= len(any_size) <= 4
    assert 1 <= len(graphs) - len(any_size) <= 4


def takes_any_size(graph):
    inputs = [node.meta["example_value"] for node in graph.graph.find_nodes(op="placeholder")]
    return any(isinstance(value, torch.SymInt) for value in inputs)


@pytest.mark.slow
def test_training_goes_on_past_torchs_limit_on_recompiling(graphs):
    results = []
    for compiled in (False, True):
        torch.manual_seed(0)
        student, teacher = pair("anne", 32, compile=compiled)
        with torch._dynamo.config.patch(cache_size_limit=1):  # where ANNE needs three
            results.append(student.fit(steps(student, teacher, 16), 1))
    assert len(graphs) == 1 and not takes_any_size(graphs[0])
    assert results[1] == pytest.approx(results[0], rel=1e-3, abs=1e-5)
