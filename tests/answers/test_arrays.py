"""Files of bare class numbers in the clone. test_retina.py tests their reader."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from retina import flags
from retina.console import keep_quiet
from retina.datasets import prepare
from retina.paper import data
from tests.conftest import (
    COLOURS,
    blobs,
    picture,
    refusal,
    same_weights,
    stop_after,
    trained,
    write_rows,
)
from tests.datasets.cifar_archive import COLUMNS, DERIVED, TRUTH, stand_in_archive


def load(command):
    return prepare.read(flags.parse(command.split()), keep_quiet)[1]


def matrix(dataset):
    return data.columns(dataset.answers, len(dataset.train)).numpy()


@pytest.fixture
def three_files(monkeypatch):
    """For the archive, whose classes are named by letters. Returns their labels, (N, 3)."""
    stand_in_archive(monkeypatch)
    a, b, c = COLUMNS.values()
    Path("a.json").write_text(json.dumps(a.tolist()))
    np.save("b.npy", b)
    torch.save(torch.tensor(c), "c.pt")
    return np.stack([a, b, c], 1)


@pytest.mark.parametrize("name", ["cifar100", "cifar10"])
def test_each_vector_is_an_annotator_with_its_files_name(three_files, name):
    dataset = load(f"--dataset {name} --labels a.json b.npy c.pt")
    assert dataset.annotators == ["a", "b", "c"]
    assert (matrix(dataset) == three_files).all()


@pytest.mark.parametrize("files", ["a.json a.npy", "two.npy", "b.npy two.npy", "two.npy two.npy"])
def test_no_two_annotators_share_a_name(three_files, files):
    np.save("a.npy", three_files[:, 1])
    np.save("two.npy", three_files[:, :2])
    count = len(files.split()) + files.count("two")
    dataset = load(f"--dataset cifar10 --labels {files}")
    assert dataset.annotators == list("0123")[:count] and len(dataset.answers) == 60 * count


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_list_may_be_indented_and_start_with_a_gap(three_files, encoding):
    Path("a.json").write_text(json.dumps([None, *TRUTH[1:].tolist()], indent=2), encoding)
    assert matrix(load("--dataset cifar10 --labels a.json"))[:, 0].tolist() == [-1, *TRUTH[1:]]


@pytest.mark.parametrize("first", ['"NA"', "Infinity"])
def test_a_list_that_starts_with_no_number_is_not_taken_for_a_table(three_files, first, capsys):
    Path("a.json").write_text(f"[{first}{', 0' * 59}]")
    line = refusal(capsys, "--dataset cifar10 --labels a.json")
    assert "class" in line and ("'NA'" in line or "holds inf" in line)


def test_tables_and_arrays_of_names_are_still_read_by_name(three_files, capsys):
    names = np.array(list("abcdefghij"))[TRUTH]
    np.save("names.npy", names)
    records = [{"item": item, "label": name} for item, name in enumerate(names)]
    Path("records.json").write_text(json.dumps(records))
    assert (matrix(load("--dataset cifar10 --labels names.npy records.json")).T == TRUTH).all()
    assert "of one kind" in refusal(capsys, "--dataset cifar10 --labels a.json records.json")


def test_numbers_and_a_table_go_together_where_the_classes_are_numbers():
    truth = data.load_digits().train.y
    torch.save(truth, "a.pt")
    write_rows("b.csv", "item,label", enumerate(truth.tolist()))
    assert (truth.numpy() == matrix(load("--labels a.pt b.csv")).T).all()


def test_a_users_own_rows_take_each_kind_of_file():
    labels = blobs()["labels"]
    labels[::9, 0] = -1
    Path("a.json").write_text(json.dumps(labels[:, 0].tolist()))
    np.save("b.npy", labels[:, 1])
    torch.save(torch.tensor(labels[:, 2]), "c.pt")
    dataset = load("--dataset blobs.npz --labels a.json b.npy c.pt")
    assert dataset.classes == list("0123") and (matrix(dataset) == labels).all()


@pytest.mark.parametrize(
    ("labels", "cause"),
    [(TRUTH[1:], "shape (59,)"), (TRUTH + 1, "holds 10"), (np.sort(TRUTH), "its order")],
)
def test_a_faulty_file_among_good_ones_is_named(three_files, labels, cause, capsys):
    np.save("b.npy", labels)
    line = refusal(capsys, "--dataset cifar10 --labels a.json b.npy c.pt")
    assert line.startswith("error: b.npy") and cause in line and not Path("results").exists()


def test_the_archives_order_is_refused_for_class_folders(capsys):
    in_archive = np.arange(60) % 3
    for number, label in enumerate(in_archive):
        for part in ("train", "test"):
            picture(Path("datasets/cifar10", part, sorted(COLOURS)[label], f"{number}.png"), label)
    np.save("a.npy", in_archive)
    assert "move any out of --data-dir" in refusal(capsys, "--dataset cifar10 --labels a.npy")
    np.save("a.npy", np.sort(in_archive))
    assert len(load("--dataset cifar10 --labels a.npy").answers) == 60


def test_cifar_ns_own_file_points_to_its_data_set(three_files, capsys):
    torch.save(DERIVED | COLUMNS, "CIFAR-10_human.pt")
    assert "cifar10n" in refusal(capsys, "--dataset cifar10 --labels CIFAR-10_human.pt")


def test_a_runs_synthetic_answers_train_the_same_weights_again():
    command = "--base dividemix --epochs 2 --batch-size 256 --seed 2"
    trained(f"{command} --noise idn40,sym20")
    assert np.load("run/synthetic.npy").shape == (1348, 2)
    with stop_after(1):
        trained(f"{command} --labels run/synthetic.npy", "again")
    trained("--resume", "again")
    assert same_weights("run", "again")
