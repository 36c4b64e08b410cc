"""The way from settings to a result: nothing changed in place, printed unasked, or misnamed."""

import ast
import copy
import graphlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import data
import flags
import losses
import prepare
import presets
import retina
import runs
import selection
import train
from test_retina import pair
from tests.conftest import ROOT, blobs, checkpoint, refusal, run, same_weights, stop_after


def test_imports_point_one_way():
    imports = {}
    for path in [*ROOT.glob("*.py"), *ROOT.glob("answers/*.py")]:
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        imports[name] = set()
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                imports[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and name.startswith(node.module):
                imports[name] |= {f"{node.module}.{alias.name}" for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imports[name].add(node.module)
    imports["console"] -= {"train", "predict"}  # its two entry points import late, for Ctrl-C
    order = list(graphlib.TopologicalSorter(imports).static_order())  # which refuses a circle
    assert order.index("selection") < order.index("presets") < order.index("train")


# ---- Settings


def test_the_path_changes_nothing_in_place_and_prints_nothing(capfd):
    saved = blobs()
    given = presets.Settings(dataset="blobs.npz", epochs=4)
    before = copy.deepcopy(given)
    settings, dataset = prepare.read(given)
    settings = presets.resolved(settings, dataset)
    resolved = copy.deepcopy(settings)
    result = train.fit(settings, dataset)
    assert given == before and settings == resolved and given.lr is None
    assert capfd.readouterr() == ("", "") and list(Path().iterdir()) == [Path("blobs.npz")]
    assert (result.test_probs.argmax(1).numpy() == saved["y_test"]).mean() > 0.9


@given(st.integers(1, 999), st.floats(1e-6, 1), st.booleans(), st.booleans(), st.booleans())
def test_values_and_flags_give_the_same_settings(epochs, lr, published, compiled, counts):
    values = {"epochs": epochs, "lr": lr, "published": published}
    values |= {"compile": compiled, "counts": counts}
    words = [word for name, value in values.items() for word in flags.words(name, str(value))]
    assert flags.parse(words) == flags.from_values(values)


@pytest.mark.parametrize(
    "values", [{"epochs": 2.5}, {"epochs": True}, {"published": "no"}], ids=str
)
def test_a_value_of_another_type_is_refused(values):
    with pytest.raises(ValueError, match=next(iter(values))):
        flags.from_values(values)


def test_an_unknown_teacher_rule_is_refused():
    args = flags.parse([])
    args.selection = "surest"
    with pytest.raises(ValueError, match="choose from random, biased, self"):
        train.train(args)
    with pytest.raises(ValueError, match="choose from random, biased, self"):
        train.retina([], None, None, range(1), warmup=0, sampler="surest")


def test_a_name_that_has_left_its_table_is_refused_on_every_path(monkeypatch, capsys):
    blobs(n=40)
    with stop_after(1):
        run("--dataset blobs.npz --selection self --epochs 3")
    monkeypatch.delitem(selection.SAMPLERS, "self")
    assert "invalid choice 'self'" in refusal(capsys, "--out run --resume")
    with pytest.raises(ValueError, match="invalid choice 'SGD'"):
        presets.resolved(presets.Settings(optimizer="SGD"), data.load_npz(Path("blobs.npz")))


def test_the_released_loop_takes_more_columns_than_learners():
    def select(teacher, student, labels, m, epoch):
        return selection.Split(labels >= 0, labels, torch.ones(len(labels)))

    learners = pair("dividemix")
    labels = torch.randint(3, (len(learners[0].inputs), 3))
    (lessons,) = train.retina(learners, lambda _: labels, select, range(1), warmup=0)
    assert sorted((one.student, one.teacher) for one in lessons) == [(0, 1), (1, 0)]


def test_fit_takes_a_run_that_is_open_already():
    settings, dataset = prepare.read(presets.Settings(limit=40, epochs=2, out=Path("run")))
    settings = presets.resolved(settings, dataset)
    train.fit(settings, dataset, runs.Run(vars(settings) | {"data": runs.fingerprints(dataset)}))
    assert len(checkpoint()["history"]) == 2


@given(st.sampled_from(list(selection.SAMPLERS)), st.integers(2, 6))
def test_each_network_is_the_student_once(name, count):
    labels = torch.randint(3, (20, count))
    pairs = list(selection.SAMPLERS[name](labels, lambda: list(torch.rand(count, 20, 3))))
    assert sorted(student for student, _ in pairs) == list(range(count))
    assert all((student == teacher) == (name == "self") for student, teacher in pairs)


@pytest.mark.parametrize(
    ("command", "gaps", "networks"),
    [("--published", 0, 9), ("", 0, 3), ("--published", 6, 3), ("--published --models 2", 0, 2)],
)
def test_as_published_nine_annotators_have_nine_networks(command, gaps, networks):
    def leave_gaps(arrays):
        for row, answers in enumerate(arrays["labels"]):
            answers[[(row + step) % 9 for step in range(gaps)]] = -1

    blobs(n=60, noise=[0.2] * 9, edit=leave_gaps)
    summary = run(f"--dataset blobs.npz --base promix --epochs 2 {command}")
    assert len(checkpoint()["learners"]) == networks
    assert (summary["rules"] == "as published") == (networks == 9)


@pytest.mark.parametrize("method", ["--base promix", "--method crossfit"])
def test_a_resumed_run_measures_nothing_again(method, monkeypatch):
    blobs(noise=(0.1, 0.1, 0.1, 0.75))
    command = f"--dataset blobs.npz {method} --class-prior uniform --epochs 4"
    run(command, "unbroken")
    with stop_after(2):
        run(command)
    config = json.loads(Path("run/config.json").read_text())
    assert (config["left_out"], config["models"], config["even_classes"]) == ([3], None, True)
    monkeypatch.setattr(selection, "find_guessers", lambda *_: [0])
    monkeypatch.setattr(selection, "has_own_networks", lambda *_, **__: False)
    monkeypatch.setattr(selection, "estimate_noise", lambda *_, **__: torch.tensor([0.8]))
    monkeypatch.setattr(presets, "follows_authors", lambda _: True)
    run("--resume")
    assert same_weights("run", "unbroken")


def test_a_released_function_still_changes_its_namespace(capsys):
    args = flags.parse(["--limit=40"])
    args.mine = "kept"
    dataset = train.load(args)
    assert args.noise == "idn50" and "items       40" in capsys.readouterr().out
    presets.choose_backbone(args, dataset.train)
    presets.choose_schedule(args, 40)
    presets.choose_networks(args, dataset)
    assert (args.backbone, args.epochs, args.guessers, args.mine) == ("mlp", 40, "drop", "kept")
    noise = presets.choose_noise(args, dataset.answers, 10)
    assert noise == pytest.approx(sum(args.noise_estimate) / 3) and 0.3 < noise < 0.7


# ---- A fork's code


def test_a_mistake_in_an_objective_keeps_its_traceback(monkeypatch):
    monkeypatch.setattr(losses, "consistency_loss", lambda *_: int("mine"))
    with pytest.raises(ValueError, match="mine"):
        train.main(["--limit=40"])


def test_terms_are_logged_by_name():
    student, _ = pair("dividemix")

    def zero():
        return 0 * student.net.head.bias.sum()

    def steps():
        yield {"clean": zero() + 1, "seen once": torch.tensor(7)}
        yield {"other": zero() + 5, "clean": zero() + 3}

    assert student.fit(steps(), 0) == {"clean": 2, "seen once": 7, "other": 5}


GREY = torch.arange(12 * 16 * 20).view(12, 16, 20).byte()
RGB = GREY[:, None].repeat(1, 3, 1, 1)


Y = (torch.arange(12) % 3).int()


def loader(monkeypatch, x, y=Y):
    items = data.numbered(x, y)
    monkeypatch.setitem(prepare.LOADERS, "mine", lambda _: data.Dataset(items, items, list("abc")))


@pytest.mark.parametrize("x", [GREY, GREY[:, None], GREY[..., None], RGB.permute(0, 2, 3, 1)])
def test_a_loaders_images_are_given_our_layout(x, monkeypatch):
    loader(monkeypatch, x)
    _, dataset = prepare.read(presets.Settings(dataset="mine", noise="sym20"))
    assert torch.equal(dataset.train.x, RGB) and torch.equal(dataset.test.x, RGB)


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (RGB / 255, "only uint8 pixels have a known range"),
        (RGB[:, :2], "one or three channels"),
        (torch.full((12, 4), torch.nan), "NaN"),
    ],
)
def test_a_loaders_other_inputs_are_refused_with_the_cause(x, cause, monkeypatch, capsys):
    loader(monkeypatch, x)
    assert cause in refusal(capsys, "--dataset mine --noise sym20")


@pytest.mark.parametrize("y", [Y / 2, Y * torch.nan, torch.eye(3)[Y]])
def test_a_loaders_classes_are_whole_numbers(y, monkeypatch, capsys):
    loader(monkeypatch, RGB, y)
    assert "a whole class number" in refusal(capsys, "--dataset mine --noise sym20")


def test_a_loaders_doubles_and_its_column_of_classes_train(monkeypatch):
    loader(monkeypatch, torch.eye(3).double().repeat(4, 1), Y[:, None].double())
    assert run("--dataset mine --noise sym0 --method majority")["test_accuracy"] == 100


def test_a_run_whose_backbone_is_gone_says_so():
    blobs()
    run("--dataset blobs.npz --method majority --epochs 1")
    saved = checkpoint()
    saved["preprocessing"]["backbone"] = "mine"
    torch.save(saved, "run/checkpoint.pt")
    with pytest.raises(ValueError, match=r"backbone mine; add it to models\.BACKBONES"):
        retina.load("run")


# ---- Beside other threads


def test_a_fit_holds_up_no_prediction_and_swallows_no_print(monkeypatch, capsys):
    saved = blobs()
    x, answers = saved["x_train"], saved["labels"]
    model = retina.RetinaClassifier(method="crossfit", epochs=3).fit(x, answers)
    expected = model.predict_proba(x)
    is_fitting, may_finish = threading.Event(), threading.Event()

    def waiting(*arguments, fit=retina.train.Learner.fit):
        is_fitting.set()
        assert may_finish.wait(timeout=20)
        return fit(*arguments)

    monkeypatch.setattr(retina.train.Learner, "fit", waiting)
    with ThreadPoolExecutor(1) as pool:
        twin = pool.submit(copy.deepcopy(model).fit, x, answers)
        assert is_fitting.wait(timeout=20)
        print("heard")
        assert (model.predict_proba(x) == expected).all()
        may_finish.set()
    assert (twin.result().predict_proba(x) == expected).all()
    assert capsys.readouterr().out == "heard\n"


def test_the_callers_default_type_changes_nothing():
    saved = blobs()
    x, answers = saved["x_train"], saved["labels"]
    model = retina.RetinaClassifier(method="crossfit", epochs=3)
    expected = model.fit(x, answers).predict_proba(x)
    torch.set_default_dtype(torch.float64)
    try:
        assert (model.fit(x, answers).predict_proba(x) == expected).all()
    finally:
        torch.set_default_dtype(torch.float32)
