"""Tests of retina.py: the estimator, and a run as a torch module."""

import os
import pickle
import pickletools
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.utils.estimator_checks import parametrize_with_checks

import data
import predict
import retina
import runs
from answers import frames
from tests.conftest import ROOT, SMALL, blobs, photos, refusal, run, table

CPU = torch.device("cpu")
NAMES = np.array(["ash", "Elm", "oak", "Yew"], object)  # sorted only if letter case is ignored


def quick(**settings):
    return retina.RetinaClassifier(**{"method": "crossfit", "epochs": 4} | settings)


def run_probabilities(source, folder="run"):
    items = predict.read_items(Path(source), None)
    return predict.probabilities(runs.load_checkpoint(Path(folder)), items, CPU).numpy()


CANNOT_APPLY = {"check_supervised_y_2d": "y of one column is one annotator, and no mistake"}


@parametrize_with_checks([quick(epochs=6)], expected_failed_checks=lambda _: CANNOT_APPLY)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


# ---- The same as the command line


@pytest.mark.audits
@pytest.mark.parametrize(
    "settings",
    [{"base": "anne"}, {"base": "promix"}, {"method": "crossfit"}, {"method": "crowdlab"}],
    ids=str,
)
def test_a_seed_gives_the_command_lines_result(settings):
    saved = blobs(edit=lambda saved: saved.update(classes=NAMES.astype(str)))
    trusted = dict(enumerate(NAMES[saved["y_train"][:20]]))
    pd.Series(trusted, name="label").to_csv("checked.csv", index_label="item")
    ((name, value),) = settings.items()
    summary = run(f"--dataset blobs.npz --{name} {value} --epochs 4 --seed 3 --trusted checked.csv")

    answers = pd.DataFrame(NAMES[saved["labels"]], columns=["a1", "a2", "a3"])
    model = retina.RetinaClassifier(**settings, epochs=4, random_state=3)
    model.fit(saved["x_train"], answers, trusted)
    assert model.classes_.tolist() == ["Elm", "Yew", "ash", "oak"]
    probs = model.predict_proba(saved["x_test"])
    assert np.array_equal(probs[:, [2, 0, 3, 1]], run_probabilities("blobs.npz"))
    assert model.verdict_ == summary["verdict"]
    for name in ("labels", "answers", "annotators"):
        assert getattr(model, f"{name}_").astype(str).to_dict("records") == table(f"run/{name}.csv")


def test_images_give_the_command_lines_result():
    photos()
    images = np.stack([Image.open(f"photos/{number}.png") for number in range(36)])
    labels = np.arange(36)[:, None].repeat(2, 1) % 3
    np.savez("images.npz", x_train=images, labels=labels)
    run("--dataset images.npz --method crossfit --epochs 2")
    model = quick(epochs=2).fit(torch.tensor(images).permute(0, 3, 1, 2), labels)
    assert np.array_equal(model.predict_proba(images), run_probabilities("images.npz"))


# ---- What fit takes


@given(arrays(np.int64, (4, 3), elements=st.integers(-1, 3)))
def test_every_layout_gives_the_same_answers(matrix):
    matrix[0] = [0, 1, 2]
    matrix[1, 0] = 3
    expected = data.to_answers(torch.tensor(matrix))
    floats = np.where(matrix < 0, np.nan, matrix)
    strings = np.where(matrix < 0, None, NAMES[matrix])
    layouts = [
        matrix,
        torch.tensor(matrix),
        floats,
        np.ma.masked_less(matrix, 0),
        pd.DataFrame(floats).astype("Int64"),
        strings.tolist(),
        pd.DataFrame(strings).fillna(""),
        pd.DataFrame(strings).astype("category"),
        pd.DataFrame(expected.numpy(), columns=["task", "worker", "label"]),
    ]
    for y in layouts:
        assert torch.equal(frames.read_crowd(y, pd.RangeIndex(4)).answers, expected)


def test_names_come_back_as_they_were_given():
    saved = blobs()
    x = pd.DataFrame(saved["x_train"], index=[f"leaf{number}" for number in range(240)])
    wide = pd.DataFrame(10 * saved["labels"], index=x.index, columns=[7, 8, 9])
    long = wide.stack().rename_axis(["task", "worker"]).reset_index(name="label")
    model = quick(epochs=10).fit(x, long.sample(frac=1, random_state=0))
    assert model.labels_["item"].tolist() == model.labels_.index.tolist()
    assert (x.assign(label=model.labels_["label"])["label"] == 10 * saved["y_train"]).mean() > 0.95
    assert sorted(model.annotators_["annotator"]) == [7, 8, 9]
    assert model.score(saved["x_test"], 10 * saved["y_test"]) > 0.9
    assert model.score(x, long) == model.score(x, wide) == pytest.approx(0.7, abs=0.05)

    checked = model.labels_.head(5).assign(label=30)
    again = clone(model).fit(x, long, trusted=checked).labels_.tail(5)
    assert set(again["item"]) == set(checked["item"]) and set(again["label"]) == {30}


@pytest.mark.parametrize("labels", [[-1, 0, 1], [False, True], ["None", "NA"]], ids=str)
def test_one_label_per_item_may_be_any_class(labels):
    y = np.resize(labels, 240)
    model = quick(method="majority", epochs=1).fit(blobs()["x_train"], y)
    assert model.classes_.tolist() == sorted(labels) and len(model.answers_) == 240


@pytest.mark.parametrize("form", [pd.DataFrame.convert_dtypes, lambda votes: votes[votes > 0]])
def test_counts_of_votes(form):
    saved = blobs()
    votes = form(pd.DataFrame(np.eye(4)[saved["labels"]].sum(1), columns=NAMES))
    with pytest.raises(ValueError, match="votes per class"):
        quick().fit(saved["x_train"], votes)
    model = quick(epochs=10, options={"counts": True}).fit(saved["x_train"], votes)
    assert model.score(saved["x_test"], NAMES[saved["y_test"]]) > 0.9 and model.annotators_.empty
    matches = model.predict(saved["x_train"])[:, None] == NAMES[saved["labels"]]
    assert model.score(saved["x_train"], votes) == pytest.approx(matches.mean())


def test_minus_one_is_a_gap_unless_the_annotators_agree_on_it():
    saved = blobs(classes=3)
    with pytest.raises(ValueError, match="agree on -1"):
        quick().fit(saved["x_train"], saved["labels"] - 1)

    saved = blobs(classes=2)
    x = saved["x_train"]
    answers = np.where(np.random.default_rng(0).random((240, 3)) < 0.3, -1, saved["labels"])
    model = quick().fit(x, answers)
    assert model.classes_.tolist() == [0, 1]
    for y in (answers[:, :1], np.where(answers == 0, -1, answers)):
        assert model.score(x, y) == model.score(x, np.where(y < 0, np.nan, y))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda y: y.assign(text=[f"text {row}" for row in y.index]), "differs in every row"),
        (lambda y: y.assign(confidence=1), "would be an annotator"),
        (lambda y: pd.get_dummies(y[0] > 1), "votes per class"),
        (lambda y: y[::-1].rename(index=str), "two orders"),
        (lambda y: y[::-1].rename(index={0: 999}), "two orders"),
    ],
)
def test_a_frame_that_would_be_misread_is_refused(edit, message):
    saved = blobs()
    with pytest.raises(ValueError, match=message):
        quick().fit(pd.DataFrame(saved["x_train"]), edit(pd.DataFrame(saved["labels"])))


X = pd.DataFrame(np.eye(4), index=[3, 1, 2, 0])
Y = [["a", "b"], ["a", "a"], ["b", "b"], ["b", None]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": Y[:3]}, "a row for each of 4 items"),
        ({"y": pd.DataFrame(Y)}, "one index in two orders"),
        ({"y": pd.DataFrame(Y, X.index, ["r1", "ground_truth"])}, "'ground_truth' of y is no"),
        ({"y": pd.DataFrame(Y, X.index, ["r1", "image"])}, "make it the index"),
        ({"y": pd.DataFrame(Y, X.index, ["person", "label"])}, "task, worker and label"),
        ({"y": pd.DataFrame({"task": [9], "worker": "w", "label": "a"})}, "the item 9"),
        ({"y": pd.DataFrame({"task": [1, 2], "worker": None, "label": [0, 1]})}, "an annotator"),
        ({"y": ["a", "A", "b", "b"]}, "seem one class"),
        ({"y": ["a", 1, "b", "b"]}, "several kinds"),
        ({"y": np.array(["a", np.nan, "b", "b"])}, "'nan' may be a class or a gap"),
        ({"y": [[0, 1], [-1, 0], [None, 1], [1, 1]]}, "both NaN and -1"),
        ({"y": [None] * 4}, "only gaps"),
        ({"y": [0, 1, 0, 1], "trusted": np.ones(4, bool)}, "is a mask"),
        ({"trusted": {9: "a"}}, "the item 9"),
        ({"trusted": ["c", None, None, None]}, "'c' of item .*3.* is not among"),
        ({"X": X.assign(price=["1", "2", "3", "$4"])}, "'price' of x is no number"),
        ({"X": np.zeros((4, 8, 8, 3))}, "uint8 images"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        quick().fit(**{"X": X, "y": Y} | arguments)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"base": "divide"}, "invalid choice"),
        ({"epochs": 0}, "out of range"),
        ({"backbone": "cnn"}, "holds features"),
        ({"options": {"out": "run"}}, "'out' is no option"),
        ({"options": {"models": 1}}, "out of range"),
    ],
)
def test_a_bad_parameter_names_its_cause(settings, message):
    with pytest.raises(ValueError, match=message):
        quick(**settings).fit(X, Y)


# ---- A good guest


def random_states():
    return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()


@pytest.mark.parametrize("settings", [{"method": "retina"}, {"method": "crowdlab"}], ids=str)
def test_it_writes_prints_and_draws_nothing(capfd, settings):
    saved = blobs()
    before = random_states()
    with torch.no_grad():
        model = quick(**settings).fit(saved["x_train"], saved["labels"])
    model.predict(saved["x_test"])
    assert random_states() == before
    assert capfd.readouterr() == ("", "") and os.listdir() == ["blobs.npz"]
    model.set_params(verbose=True).fit(saved["x_train"], saved["labels"])
    assert "blind test" in capfd.readouterr().out


def test_threads_and_the_callers_precision_change_nothing():
    saved = blobs()
    streams = sys.stdout, sys.stderr

    def fit_and_predict(_):
        with torch.autocast("cpu"):
            return quick().fit(saved["x_train"], saved["labels"]).predict_proba(saved["x_test"])

    expected = quick().fit(saved["x_train"], saved["labels"]).predict_proba(saved["x_test"])
    with ThreadPoolExecutor(2) as pool:
        assert all(np.array_equal(probs, expected) for probs in pool.map(fit_and_predict, range(4)))
    assert (sys.stdout, sys.stderr) == streams


@pytest.mark.slow
@pytest.mark.parametrize("callers_autocast", [False, True])
def test_the_backbone_learns_in_16_bits(callers_autocast):
    """The class is the product of 2 of 30 features. A head on an untrained backbone gets 74%."""
    x = np.random.default_rng(0).choice([-1.0, 1.0], (2000, 30))
    y = (x[:, :2].prod(1) > 0).astype(int)
    model = retina.RetinaClassifier(method="majority", epochs=8, options={"precision": "bfloat16"})
    with torch.autocast("cpu", enabled=callers_autocast):
        model.fit(x[:1500], np.stack([y[:1500]] * 2, 1))
    assert model.score(x[1500:], y[1500:]) > 0.95


def test_a_pickle_holds_none_of_our_classes_but_the_estimator():
    saved = blobs()
    model = quick().fit(saved["x_train"], saved["labels"])
    content = pickle.dumps(model, protocol=2)
    used = {name for code, name, _ in pickletools.genops(content) if code.name == "GLOBAL"}
    assert {name for name in used if name.startswith("retina")} == {"retina RetinaClassifier"}
    x = saved["x_test"]
    assert np.array_equal(pickle.loads(content).predict_proba(x), model.predict_proba(x))


def test_a_search_goes_by_agreement_with_the_answers():
    saved = blobs()
    answers = np.where(np.eye(240, 3), np.nan, saved["labels"])
    search = GridSearchCV(quick(), {"lr": [1e-9, 1e-2]}, cv=KFold(2), error_score="raise")
    assert search.fit(saved["x_train"], answers).best_params_ == {"lr": 1e-2}


# ---- A run as a module


@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("tests/fixtures/format*")))
def test_a_released_run_loads(name):
    folder = next((ROOT / "tests/fixtures" / name).rglob("checkpoint.pt")).parent
    before = random_states()
    net = retina.load(str(folder))
    assert random_states() == before
    x = torch.randn(5, net.mean.shape[1])
    np.savez("new.npz", x_test=x.numpy())
    assert np.allclose(net(x), run_probabilities("new.npz", folder), atol=1e-6)
    assert net.classes == runs.load_checkpoint(folder)["classes"]
    with pytest.raises(ValueError, match="features"):
        net(x.repeat(1, 2))


@pytest.mark.slow
def test_an_export_gives_the_same_probabilities_without_this_project():
    x = blobs()["x_test"]
    run("--dataset blobs.npz --epochs 3", "features")
    photos()
    run(f"--dataset photos --labels export.csv {SMALL} --epochs 2 --framing crop", "images")
    images = np.stack([Image.open(path) for path in sorted(Path("photos").iterdir())])

    for folder, inputs, source in [("features", x, "blobs.npz"), ("images", images, "photos")]:
        net = retina.load(folder)
        inputs = torch.tensor(inputs)
        assert np.allclose(net(inputs), run_probabilities(source, folder), atol=5e-3)
        any_batch = ({0: torch.export.Dim.AUTO},)
        program = torch.export.export(net, (inputs[:4],), dynamic_shapes=any_batch)
        torch.export.save(program, f"{folder}.pt2")
        torch.save([inputs, net(inputs)], f"{folder}.pt")
    with pytest.raises(ValueError, match="uint8"):
        net(inputs / 255)

    script = """
import sys, torch
sys.modules.update(dict.fromkeys(["retina", "models", "classifier", "torchvision"]))
for name in ("features", "images"):
    inputs, expected = torch.load(f"{name}.pt")
    assert torch.allclose(torch.export.load(f"{name}.pt2").module()(inputs), expected, atol=1e-6)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_dinov2_is_part_of_the_module_and_the_estimator_keeps_no_cache(monkeypatch, capfd):
    pytest.importorskip("transformers", reason="DINOv2 needs the dino extra")
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))
    try:
        retina.classifier.DinoV2()
    except OSError as error:
        pytest.skip(f"DINOv2 cannot be downloaded: {error}")
    photos()
    images = np.stack([Image.open(f"photos/{number}.png") for number in range(36)])
    labels = np.arange(36) % 3
    np.savez("images.npz", x_train=images, labels=labels)
    capfd.readouterr()
    model = quick(backbone="dinov2", options={"image_size": 28}).fit(images, labels)
    assert not Path("cache/retina").exists() and capfd.readouterr() == ("", "")

    run("--dataset images.npz --backbone dinov2 --image-size 28 --method crossfit --epochs 4")
    assert np.allclose(retina.load("run")(images), run_probabilities("images.npz"), atol=1e-4)
    assert np.allclose(model.predict_proba(images), run_probabilities("images.npz"), atol=1e-4)


# ---- predict.py


def test_single_images_and_every_probability(capsys):
    photos(names=["label", "=green", "blue"])
    run(f"--dataset photos --labels export.csv {SMALL} --epochs 2")
    predict.main(["run", "photos", "--out", "all.csv"])
    whole = {f"photos/{row['item']}": row for row in table("all.csv")}
    for number, paths in enumerate([["photos/7.png"], ["photos/8.png", "photos/3.png"]]):
        predict.main(["run", *paths, "--probabilities", "--out", f"{number}.csv"])
        rows = table(f"{number}.csv")
        assert [row["item"] for row in rows] == paths
        for row in rows:
            assert list(row)[3:] == ["p_=green", "p_blue", "p_label"]
            assert row["label"] == whole[row["item"]]["label"]
            assert row["confidence"] == row["p_" + row["label"].removeprefix("'")]
            assert sum(map(float, list(row.values())[3:])) == pytest.approx(1, abs=1e-3)
    assert "no image file" in refusal(capsys, "run photos/1.png photos", predict.main)
    assert "does not exist" in refusal(capsys, "run absent.png", predict.main)
