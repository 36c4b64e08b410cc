"""Run folders and pickles that a release wrote still work. Never regenerate or edit a fixture."""

import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import retina
from retina import flags, predict, train, upgrade
from retina.isolation import CPU
from retina.methods import crossfit
from retina.paper import train as paper
from retina.runs.checkpoint import load_checkpoint
from tests.audit.crowds import fill
from tests.conftest import (
    ROOT,
    SMALL,
    blobs,
    checkpoint,
    dopanim,
    entries,
    metrics,
    numbers,
    photos,
    refusal,
    run,
    same_weights,
    stop_after,
    table,
    trained,
)
from tests.estimators import our_names_in, random_states
from tests.runs.reading import contents, run_probabilities

FIXTURES = ROOT / "tests/fixtures"


def config(folder="run"):
    return json.loads(Path(folder, "config.json").read_text())


def unpack(name):
    """A copy of a fixture as ./run, with its data beside it."""
    shutil.copytree(FIXTURES / name, "run")
    for path in [*Path("run").glob("*.npz"), *Path("run").glob("*.csv")]:
        shutil.move(path, ".")


def predicted_labels(folder, source):
    items = predict.read_items(Path(source), "train")
    _, rows = predict.prediction_table(load_checkpoint(Path(folder)), items, CPU, every_class=False)
    return [label for _, label, _ in rows]


# ---- The first two releases


def test_a_format_1_folder_still_opens():
    """Written by the first release, and stopped after three of four epochs. Never regenerate it."""
    shutil.copytree(FIXTURES / "format1", "old")
    assert predicted_labels("old", "old/data.npz") == ["left", "right"] * 8
    run("--dataset old/data.npz --base dividemix --epochs 4 --lr 0.01 --resume", "old")
    assert len(metrics("old")) == 4 and len(table("old/labels.csv")) == 16


@pytest.mark.parametrize("base", ["anne", "promix"])
def test_a_released_run_on_features_resumes_without_its_flags(base):
    """Written by the first release through fixtures/stopped_run.py, after six of eight epochs."""
    unpack(f"format1-{base}")
    before = metrics()
    run("--resume --device cpu")
    assert len(metrics()) == 8 and metrics()[:6] == before
    assert predicted_labels("run", "data.npz") == ["left", "right"] * 8


@pytest.mark.parametrize(("method", "networks"), [("crossfit", 3), ("dividemix", 2)])
def test_a_run_of_the_second_release_resumes_whole(method, networks):
    """Written by a092c45, after six of eight epochs. The third annotator only guesses.

    Crossfit has trusted labels, and DivideMix has held-out items.
    """
    unpack(f"format1-a092c45-{method}")
    before = metrics()
    summary = run("--resume --device cpu")
    assert len(metrics()) == 8 and metrics()[:6] == before
    assert len(checkpoint()["learners"]) == networks
    assert summary["trusted"] == 2 if method == "crossfit" else summary["holdout"]["items"] == 6
    assert predicted_labels("run", "data.npz") == ["left", "right"] * 12
    corrected = {int(row["item"]): row["label"] for row in table("run/labels.csv")}
    assert [corrected[item] for item in range(24)] == ["left", "right"] * 12


def test_a_released_run_resumes_with_the_folds_of_its_seed(monkeypatch):
    unpack("format1-a092c45-crossfit")
    learnt = []
    serve = crossfit.serve
    monkeypatch.setattr(crossfit, "serve", lambda *args: learnt.append(args[1]) or serve(*args))
    run("--resume --device cpu")
    seed = config()["seed"]
    fold = torch.randperm(24, generator=torch.Generator().manual_seed(seed)) % 3
    _, is_blind = upgrade.seeded_folds(24, seed)
    assert torch.equal(fold, is_blind.long().argmax(0))
    assert [mask.tolist() for mask in learnt] == [(fold != k).tolist() for k in (0, 1, 2)] * 2


@pytest.mark.slow
@pytest.mark.parametrize("method", ["crossfit", "dividemix"])
def test_a_released_run_takes_a_spot_check(method):
    unpack(f"format1-a092c45-{method}")
    run("--resume --device cpu")
    for name in ("sample.csv", "blind.npz"):  # which a release did not write
        Path("run", name).unlink(missing_ok=True)
    run("--resume")
    fill(["left", "right"] * 12)
    figures = run("--resume --spot-check run/sample.csv")["spot_check"]
    assert figures["labels_right"] == {"percent": 100, "low": 100, "high": 100}


ON_FEATURES = sorted(path.parent.name for path in FIXTURES.glob("*/checkpoint.pt"))


@pytest.mark.parametrize("name", [*ON_FEATURES, "format1-d68610e-digits/run"])
def test_a_released_run_loads(name):
    folder = FIXTURES / name
    before = random_states()
    net = retina.load(str(folder))
    assert random_states() == before
    x = torch.randn(5, net.mean.shape[1])
    np.savez("new.npz", x_test=x.numpy())
    assert np.allclose(net(x), run_probabilities("new.npz", folder), atol=1e-6)
    assert net.classes == load_checkpoint(folder)["classes"]
    with pytest.raises(ValueError, match="features"):
        net(x.repeat(1, 2))


# ---- Runs that the first release begins now, from the git history


def stopped_by_the_first_release(command):
    archive = subprocess.run(["git", "-C", ROOT, "archive", "bbca452"], capture_output=True)
    if archive.returncode:
        pytest.skip("needs the project's git history")
    Path("release.tar").write_bytes(archive.stdout)
    os.mkdir("release")
    subprocess.run(["tar", "-xf", "release.tar", "-C", "release"], check=True)
    script = [sys.executable, FIXTURES / "stopped_run.py", "release", "1"]
    subprocess.run([*script, *command.split()], check=True)


@pytest.mark.slow
def test_a_released_cifar_run_keeps_its_network():
    photos(place="datasets/cifar100/{split}/{name}/{i}.png")
    command = "--dataset cifar100 --annotators 2 --limit 4 --epochs 2 --device cpu"
    stopped_by_the_first_release(command)
    (folder,) = Path("results").iterdir()
    train.main(f"{command} --out {folder} --resume".split())
    assert len(metrics(folder)) == 2
    assert checkpoint(folder)["preprocessing"]["backbone"] == "preact18"


@pytest.mark.slow
def test_a_released_vote_on_cifar_keeps_its_random_ties():
    photos(place="datasets/cifar100/{split}/{name}/{i}.png")
    command = "--dataset cifar100 --method majority --backbone cnn --epochs 2 --device cpu"
    stopped_by_the_first_release(f"{command} --out old")
    assert run(f"{command} --resume", "old")["rules"].endswith("ties broken at random")
    assert run(command, "new")["rules"].endswith("ties to the rarer class")


@pytest.mark.slow
def test_dopanims_answers_ignore_the_seed_but_a_released_run_keeps_its_own():
    dopanim()
    command = f"--dataset dopanim --annotators 2 --variant rand --epochs 2 {SMALL}"
    stopped_by_the_first_release(f"{command} --seed 1 --out old")
    run(f"{command} --seed 1 --resume", "old")
    trained(f"{command} --seed 1", "one")
    trained(f"{command} --seed 2", "two")
    old, one, two = (config(folder)["data"]["answers"] for folder in ("old", "one", "two"))
    assert len(metrics("old")) == 2
    assert old != one == two


# ---- d68610e, the last release with every module at the top level, and fefccc0, with format 2

each_release = pytest.mark.parametrize("release", ["format1-d68610e", "format2"])


def copy_here(name, release="format1-d68610e"):
    shutil.copytree(FIXTURES / f"{release}-{name}", ".", dirs_exist_ok=True)


def assert_as_predicted(probs, classes, prefix="p_"):
    """As in the fixture's predicted.csv, which may be rounded, and is from another processor."""
    expected = pd.read_csv("predicted.csv")[[prefix + name for name in classes]]
    assert np.asarray(probs) == pytest.approx(expected.to_numpy(), abs=5e-4)


def assert_the_command_predicts_as_before(items="new.csv"):
    predict.main(["run", items, "--probabilities", "--device", "cpu", "--out", "now.csv"])
    now, before = pd.read_csv("now.csv"), pd.read_csv("predicted.csv")
    pd.testing.assert_frame_equal(now, before, rtol=0, atol=5e-4)


def test_a_stopped_run_on_the_digits_goes_on_with_our_rules(capsys):
    """Stopped after four of eight epochs, when the digits did not yet run as published."""
    copy_here("digits")
    before = metrics()
    summary = run("--resume --device cpu")
    assert "keeps its own settings: published False" in capsys.readouterr().out
    assert summary["rules"] == "changed: rho estimated" and config()["published"] is False
    assert len(before) == 4 and metrics()[:4] == before

    # Another processor may round otherwise, and so move a few of the 200 items.
    finished = map(json.loads, Path("finished-metrics.jsonl").read_text().splitlines())
    for now, then in zip(metrics(), finished, strict=True):
        assert now["test_accuracy"] == pytest.approx(then["test_accuracy"], abs=1.5)
        for one, other in zip(now["students"], then["students"], strict=True):
            assert one.pop("loss") == pytest.approx(other.pop("loss"), rel=0.02, abs=0.02)
            assert one == pytest.approx(other, abs=0.02)


@each_release
def test_a_finished_run_on_a_table_predicts_as_it_did(release):
    """With the calibration from its spot check."""
    copy_here("table", release)
    assert_the_command_predicts_as_before()
    net = retina.load("run")
    assert net.classes == ["apple", "pear", "plum"]
    assert_as_predicted(net(pd.read_csv("new.csv", index_col="id")), net.classes)


@each_release
def test_resuming_a_finished_run_changes_no_file(release, capsys):
    copy_here("table", release)
    before = contents("run")
    assert run("--resume --device cpu") == json.loads(before["summary.json"])
    assert contents("run") == before
    assert numbers(entries(capsys.readouterr().out)["spot check"])[0] == 30


@each_release
def test_an_old_sample_counts_for_its_own_run_which_asks_only_for_its_rows(release):
    copy_here("table", release)
    sample = pd.read_csv("run/sample.csv")[:30]
    sample.drop(5).to_csv("skips.csv", index=False)
    with pytest.raises(ValueError, match=f" 1 more: {sample['item'][5]};"):
        run("--resume --device cpu --spot-check skips.csv")
    for _ in range(2):  # the first writes config.json anew
        assert (
            run("--resume --device cpu --spot-check run/sample.csv")["spot_check"]["checked"] == 30
        )


@each_release
def test_a_finished_run_takes_a_further_spot_check(release):
    copy_here("table", release)
    shutil.copytree("run", "before")
    before = pd.read_csv("run/labels.csv", index_col="item")
    sample = pd.read_csv("run/sample.csv", index_col="item")["label"][:50]
    sample = sample.fillna(before["label"])
    sample.iloc[-1] = "pear" if sample.iloc[-1] == "plum" else "plum"
    sample.to_csv("more.csv")

    summary = run("--resume --device cpu --spot-check more.csv")
    earlier = json.loads(Path("before/summary.json").read_text())["spot_check"]
    right = round(0.3 * earlier["labels_right"]["percent"]) + 19
    assert summary["spot_check"]["checked"] == 50
    # Today's audit may judge one of the checked items otherwise than the release's did.
    assert summary["spot_check"]["labels_right"]["percent"] / 2 == pytest.approx(right, abs=1)
    after = pd.read_csv("run/labels.csv", index_col="item")
    assert after["label"][after["trusted"]].to_dict() == sample.to_dict()
    rest = after.index.difference(sample.index)
    assert after["label"][rest].equals(before["label"][rest])
    assert same_weights("before", "run") and not list(Path("run").glob("*earlier*"))
    now, then = (checkpoint(name)["preprocessing"]["calibration"] for name in ("run", "before"))
    assert now != then


@pytest.mark.slow
@each_release
def test_a_run_on_long_texts_predicts_as_it_did(release, monkeypatch):
    """Its new texts have 400 words and change topic, so it matters where they are cut."""
    pytest.importorskip("transformers", reason="texts need the dino extra")
    from huggingface_hub import hf_hub_download

    copy_here("texts", release)
    encoder = config()["encoder"]
    try:
        hf_hub_download(encoder["name"], "model.safetensors", revision=encoder["revision"])
    except OSError as error:
        pytest.skip(f"{encoder['name']} cannot be downloaded: {error}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))  # for the features
    assert_the_command_predicts_as_before()
    net = retina.load("run")
    assert_as_predicted(net(pd.read_csv("new.csv", index_col="id")), net.classes)


@each_release
def test_a_pickled_estimator_predicts_as_it_did_and_has_its_tables(release):
    copy_here("estimator", release)
    model = pickle.loads(Path("model.pickle").read_bytes())
    assert type(model) is retina.RetinaClassifier
    new = pd.read_csv("new.csv", index_col="id")
    assert_as_predicted(model.predict_proba(new), model.classes_, prefix="")
    assert (len(model.labels_), len(model.answers_), len(model.annotators_)) == (90, 270, 3)
    assert model.labels_["trusted"].sum() == model.spot_check_["checked"] == 30
    assert model.labels_.index.tolist() == [f"f{row}" for row in range(90)]

    assert our_names_in(model) == {"retina RetinaClassifier"}
    again = pickle.loads(pickle.dumps(model))
    assert np.array_equal(again.predict_proba(new), model.predict_proba(new))


def test_a_pickle_from_before_there_were_samples_predicts_as_it_did():
    copy_here("estimator")
    stored = pickle.loads(Path("model.pickle").read_bytes()).__getstate__()
    del stored["sample_"], stored["_state"]["format"]
    model = retina.RetinaClassifier()
    model.__setstate__(stored)
    new = pd.read_csv("new.csv", index_col="id")
    assert_as_predicted(model.predict_proba(new), model.classes_, prefix="")


def test_old_labels_are_put_in_no_order_that_their_sample_does_not_bear_out():
    model = pickle.loads((FIXTURES / "format2-estimator/model.pickle").read_bytes())
    other_names = {f"f{row}": f"f{89 - row}" for row in range(90)}  # as if x had been descending
    labels = model.labels_.sort_values("confidence").rename(other_names)
    assert upgrade.labels_in_order(labels, model.sample_.rename(other_names), 0).equals(labels)


@each_release
def test_pickled_tables_open(release):
    tables = pickle.loads((FIXTURES / f"{release}-estimator/tables.pickle").read_bytes())
    assert type(tables) is retina.Tables
    assert (len(tables.labels), len(tables.answers), len(tables.annotators)) == (90, 270, 3)
    assert our_names_in(tables) == {"retina Tables"}


@pytest.mark.parametrize("name", ["retina", "crossfit"])
def test_an_unfinished_run_of_format_2_predicts_as_it_did_and_resumes(name):
    """Stopped after six of nine epochs."""
    copy_here(name, "format2")
    assert_the_command_predicts_as_before("data.npz")
    before = metrics()
    summary = run("--resume --device cpu")
    assert len(before) == 6 and len(metrics()) == 9 and metrics()[:6] == before
    assert summary["test_accuracy"] > 90 and config()["final_epochs"] == 0
    labels = pd.read_csv("run/labels.csv", index_col="item")["label"].sort_index()
    assert (labels == np.load("data.npz")["y_train"]).mean() > 0.95


def test_a_checkpoint_of_the_six_files_resumes_under_its_new_name(capsys):
    """Stopped after four of six epochs. Its name hashes the code, so it must be renamed."""
    command = "--base dividemix --annotators 2 --noise sym20 --optimizer sgd --lr 0.05 --epochs 6"
    command = [*command.split(), "--device=cpu", "--resume"]
    paper.main(command)
    (path,) = Path().glob("*.pt")
    (released,) = (FIXTURES / "format2-six").glob("*.pt")
    shutil.copy(released, path)
    capsys.readouterr()
    paper.main(command)
    accuracies = re.findall(r"test +([\d.]+)%", capsys.readouterr().out)
    assert len(accuracies) == 2 and float(accuracies[-1]) > 90


# ---- Label tables that were read otherwise before format 3

ON_A_TABLE = "--dataset blobs.npz --labels export.csv --method majority --epochs 2"


def stopped_run(columns, words):
    blobs(n=30, edit=lambda saved: [saved.pop(name) for name in [*saved] if name != "x_train"])
    pd.DataFrame(columns).to_csv("export.csv", index_label="item")
    with stop_after(1):
        train.train(flags.typed([*ON_A_TABLE.split(), "--out", "run", *words]))


def edit_config(**values):
    Path("run/config.json").write_text(json.dumps(config() | values))


@pytest.mark.parametrize("repeated", ["", f"{ON_A_TABLE} --columns item,,*"])
def test_an_earlier_runs_star_takes_every_column(repeated, capsys):
    stopped_run(dict.fromkeys(["kim", "lee", "gold"], ["oak", "elm"] * 15), ["--columns=item,,**"])
    edit_config(columns=["item", "", "*"])
    assert "the answers differ" in refusal(capsys, "--out run --resume")
    edit_config(format=2)
    for _ in range(2):  # the second time, its config.json has been written again
        assert run(f"--resume {repeated}")["annotators"] == 3


@pytest.mark.parametrize("joint", "\n|;,#")
def test_an_earlier_run_keeps_a_class_that_looks_like_several_choices(joint, capsys):
    classes = ["elm", "oak", f"oak{joint}elm"]
    stopped_run(dict.fromkeys(["kim", "lee"], classes * 10), ["--classes", *classes])
    edit_config(classes=None)
    assert "several choices" in refusal(capsys, "--out run --resume")
    edit_config(format=2)
    trained("--resume")
    assert len(metrics()) == 2 and checkpoint()["classes"] == classes


def test_the_earliest_summaries_are_printed_again(capsys):
    copy_here("table")
    summary = json.loads(Path("run/summary.json").read_text())
    del summary["tables"], summary["verdict"]
    Path("run/summary.json").write_text(json.dumps(summary))
    before = contents("run")
    run("--resume --device cpu")
    assert contents("run") == before and "finished" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flag", "plain", "doubtful"),
    [
        ("--labels export.csv", "item,label\n0,'1.1\n1,1.2", "item,label\n0,1.1\n1,1.2"),
        ("--trusted", "item,label\n0,'1.1\n1,1.2", "item,label\n0,1.1\n1,1.2"),
        ("--test-labels", "item,label\n0,1.2\n1,1.10", "item,gold,label\n0,1.1,1.2\n1,1.2,1.10"),
        ("--test-labels", "item,label\n0,1.2\n1,1.10", "item,label\n0,1.1\n1,1.10\n0,1.2"),
    ],
)
def test_a_begun_run_is_not_asked_what_its_release_took_as_read(flag, plain, doubtful):
    """Release 0.4 read each `doubtful` file as today's reads the `plain` one."""
    rows = np.arange(30)
    pd.DataFrame({"weight": rows / 7}).to_csv("items.csv", index_label="id")
    classes = ["1.1", "1.10", "1.2"]
    pd.DataFrame({"item": rows, "label": classes * 10}).to_csv("export.csv", index=False)
    data = "--dataset items.csv --labels export.csv --classes 1.1 1.10 1.2"
    command = f"{data} {flag} other.csv --method majority --epochs 1"
    Path("other.csv").write_text(plain)
    before = trained(command)

    Path("other.csv").write_text(doubtful)
    assert trained("--resume") == before
    with pytest.raises(ValueError, match=r"other\.csv"):
        trained(command, "new")
    Path("other.csv").write_text(doubtful.replace("1.2", "1.10"))
    with pytest.raises(ValueError, match="cannot resume"):
        trained("--resume")
