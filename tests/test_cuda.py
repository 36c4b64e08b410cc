"""The CUDA path. A test that takes `gpu` runs on a pretend device, and on a real one if any."""

import contextlib
import itertools
import subprocess

import pytest
import torch

import aggregation
import crossfit
import data
import engine
import flags
import hardware
import models
import predict
import retina
import selection
import train
from benchmarks import gpu as gpu_benchmark
from test_retina import SPLITS, each_base, pair, scene, steps
from tests.conftest import blobs, checkpoint, metrics, refusal, run, stop_after
from tests.pretend_cuda import pretend_cuda

CUDA = torch.device("cuda")
IMAGE = (3, 32, 32)
needs_a_card = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
each_half_precision = pytest.mark.parametrize("precision", ["bfloat16", "float16"])


@pytest.fixture(params=["pretend", pytest.param("real", marks=needs_a_card)])
def gpu(request):
    """The pretend device's counters, or None on a real one."""
    with pretend_cuda(bf16=True) if request.param == "pretend" else contextlib.nullcontext() as it:
        yield it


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


@pytest.mark.parametrize("name", SPLITS)
def test_splits_match_the_cpu(gpu, name):
    inputs = scene(900, 5, 0)[:3]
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
    "kappas": lambda labels, answers, trusted, p: selection.kappas(labels, 4)[0],
    "guessers": lambda labels, answers, trusted, p: selection.find_guessers(labels, 4),
    "with_trusted": lambda labels, answers, trusted, p: selection.with_trusted(
        answers, trusted, own_networks=True
    ),
    "noise": lambda labels, answers, trusted, p: selection.estimate_noise(answers, 4, each=True),
    "deal": lambda labels, answers, trusted, p: selection.deal(answers, len(p), 3, seed=0),
    "rule_out": lambda labels, answers, trusted, p: crossfit.rule_out(p, trusted),
    "weigh": lambda labels, answers, trusted, p: crossfit.weigh(p, answers, trusted=trusted),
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
    _, blind = crossfit.fit(lambda: models.Network("mlp", 4, 16), x, answers, 4, epochs=4)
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
    "method", ["--base dividemix", "--base promix", *(f"--method {m}" for m in flags.METHODS)]
)
def test_every_method_trains(gpu, method):
    blobs(n=120, noise=(0.2, 0.2, 0.2))
    summary = run(f"--dataset blobs.npz {method} --device cuda --epochs 8 --batch-size 32")
    assert summary["test_accuracy"] > 80


@pytest.mark.slow
def test_a_float16_run_resumes_with_its_scale_and_then_on_the_cpu(gpu, capsys):
    blobs(n=120, noise=(0.1, 0.1))
    with stop_after(3):
        run(
            "--dataset blobs.npz --device cuda --precision float16 --epochs 8 "
            "--optimizer sgd --lr 0.05"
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


def test_the_precision_is_that_of_the_chosen_pretend_card():
    with pretend_cuda(bf16=[True, False]):
        chosen = [hardware.choose_precision("auto", torch.device("cuda", i)) for i in (0, 1)]
    assert chosen == ["bfloat16", "float16"]


def test_running_out_of_memory_is_one_line(monkeypatch):
    def full(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    blobs()
    run("--dataset blobs.npz --method majority --epochs 1")
    monkeypatch.setattr(engine.Learner, "fit", full)
    with pytest.raises(SystemExit, match=r"^error: .*memory.*--batch-size.*--image-size.*$"):
        train.main(["--dataset", "blobs.npz"])
    monkeypatch.setattr(models.Network, "forward", full)
    with pytest.raises(SystemExit, match=r"^error: .*memory.*--device cpu$"):
        predict.main(["run", "blobs.npz"])


def test_the_gpu_benchmark_projects_the_readmes_command_from_its_times(monkeypatch):
    """On 10 items: teaching takes 0.02 s or, compiled, 0.01; warm-up 0.03; a prediction 0.005."""
    monkeypatch.setattr(gpu_benchmark.speed, "student_epoch", lambda *_: [0.02, 0.01, 0.008])
    monkeypatch.setattr(gpu_benchmark.speed, "race", lambda *_, **__: [0.03, 0.005])
    results = [row.result for row in gpu_benchmark.timings("cnn", 10, torch.device("cpu"))]
    assert results[:6] == ["2.50 times", "1.25 times"] * 3
    # 5,000 x (30 x 0.03 + 270 x 3 x teaching) + 1,000 x 300 x 0.005 seconds
    assert results[6:] == ["1450 min", "775 min"]


@pytest.mark.slow
def test_the_gpu_benchmark_runs_on_a_pretend_card(capsys):
    with pretend_cuda(bf16=True):
        gpu_benchmark.main(["--items=16", "--backbone=cnn", "--skip-tests"])
    rows = capsys.readouterr().out.splitlines()[4:]
    assert [row.count("times") for row in rows] == [1] * 6 + [0] * 2
    assert " min |" in rows[-1]


# ---- A card that torch cannot use


@pytest.mark.parametrize(
    ("build", "visible", "message"),
    [
        (None, "0", "built without CUDA and cannot use the Tesla T4; install a CUDA build"),
        ("13.0", "0", "needs a driver for CUDA 13.0"),
        ("13.0", "", "CUDA_VISIBLE_DEVICES hides the Tesla T4"),
    ],
)
def test_an_unseen_pretend_card_is_explained(build, visible, message, monkeypatch, capsys):
    reply = subprocess.CompletedProcess([], 0, "Tesla T4\n")
    monkeypatch.setattr(hardware.shutil, "which", lambda name: name)
    monkeypatch.setattr(hardware.subprocess, "run", lambda *_, **__: reply)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", build)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert hardware.choose_device(None).type == "cpu"
    assert message in capsys.readouterr().err
    assert message in refusal(capsys, "--device cuda")


def test_a_pretend_card_too_old_for_the_build_is_explained(monkeypatch, capsys):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    with pretend_cuda(), monkeypatch.context() as patch:
        patch.setattr(torch, "ones", fail)
        patch.setattr(torch.cuda, "get_device_name", lambda device: "Tesla V100")
        assert "has no code for the Tesla V100" in refusal(capsys, "--device cuda")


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
    models.compiled_call.cache_clear()
    yield built
    models.compiled_call.cache_clear()


@pytest.mark.slow
def test_all_bases_and_batch_sizes_share_a_few_graphs_and_keep_their_loss(graphs):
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
    assert 1 <= len(graphs) <= 4


@pytest.mark.slow
@pytest.mark.parametrize("method", ["retina", "crossfit"])
def test_the_estimator_trains_on_the_device_with_trusted_labels(gpu, method):
    saved = blobs()
    model = retina.RetinaClassifier(method=method, epochs=6, device="cuda")
    model.fit(saved["x_train"], saved["labels"], trusted=dict(enumerate(saved["y_train"][:20])))
    assert model.score(saved["x_test"], saved["y_test"]) > 0.9
    assert model.set_params(device="cpu").score(saved["x_test"], saved["y_test"]) > 0.9
