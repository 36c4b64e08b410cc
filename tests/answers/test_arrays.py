"""Files of bare class numbers in the clone. test_retina.py tests their reader."""

import json
import pickle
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
    metrics,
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


@pytest.mark.parametrize("files", ["a.json a.npy", "two.npy", "b.npy two.npy", "two.npy two.pt"])
def test_no_two_annotators_share_a_name(three_files, files):
    np.save("a.npy", three_files[:, 1])
    np.save("two.npy", three_files[:, :2])
    torch.save(torch.tensor(three_files[:, 1:]), "two.pt")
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


DIGITS = data.load_digits().train.y.numpy()
ONE_HOT = np.eye(10)[DIGITS]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (DIGITS[1:], "shape (1347,)"),
        (np.stack([DIGITS] * 3), "transpose it"),
        (DIGITS + 1, "subtract 1"),
        (DIGITS * 2, "holds 10; give classes"),
        (np.sort(DIGITS), "order of the items"),
        ((DIGITS + 1) % 10, "numbered otherwise"),
        (DIGITS * 0, "the same class"),
        (DIGITS * 0 - 1, "no answers"),
        (ONE_HOT, "argmax"),
        (0.9 * ONE_HOT + 0.01, "argmax"),
        (3 * ONE_HOT + np.roll(ONE_HOT, 1, 0), "--counts"),
    ],
)
def test_a_faulty_file_among_good_ones_is_named(labels, cause, capsys):
    np.save("a.npy", np.stack([DIGITS] * 10, 1))
    np.save("b.npy", labels)
    line = refusal(capsys, "--labels a.npy b.npy")
    assert line.startswith("error: b.npy") and cause in line and not Path("results").exists()
    assert "class folders" not in line


@pytest.mark.parametrize("name", ["digits", "cifar10"])
def test_counts_are_read_when_the_flag_says_so(three_files, name):
    truth = DIGITS if name == "digits" else TRUTH
    np.save("votes.npy", 2 * np.eye(10, dtype=int)[truth])
    assert (truth == matrix(load(f"--dataset {name} --labels votes.npy --counts")).T).all()


def test_a_users_own_arrays_get_the_same_hints(capsys):
    labels = blobs()["labels"]
    np.save("wide.npy", labels.T)
    np.save("from1.npy", labels + 1)
    assert "transpose it" in refusal(capsys, "--dataset blobs.npz --labels wide.npy")
    assert "subtract 1" in refusal(capsys, "--dataset blobs.npz --labels from1.npy")
    blobs(edit=lambda saved: saved.update(labels=labels.T))
    assert "transpose it" in refusal(capsys, "--dataset blobs.npz")


@pytest.mark.parametrize("dataset", ["cifar10", "blobs.npz"])
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a.npz", "is not .json, .npy or .pt"),
        ("a.pkl", "is not .json, .npy or .pt"),
        ("entry.json", "a dictionary"),
        ("by_item.json", "a dictionary"),
        ("entry.pt", "a dictionary"),
        ("array.pth", "NumPy arrays"),
        ("trap.pt", "unpickling"),
    ],
)
def test_labels_in_a_wrapping_are_to_be_saved_alone(three_files, dataset, name, cause, capsys):
    class Trap:
        def __reduce__(self):
            return Path.mkdir, (Path("sprung"),)

    blobs(n=60)
    np.savez("a.npz", labels=TRUTH)
    Path("a.pkl").write_bytes(pickle.dumps(Trap()))
    Path("entry.json").write_text(json.dumps({"noisy": TRUTH.tolist()}))
    Path("by_item.json").write_text(json.dumps(dict(enumerate(TRUTH.tolist()))))
    torch.save({"noisy": torch.tensor(TRUTH)}, "entry.pt")
    torch.save(TRUTH, "array.pth")
    torch.save(Trap(), "trap.pt")
    line = refusal(capsys, f"--dataset {dataset} --labels {name}")
    assert cause in line and "numpy.save" in line and not Path("sprung").exists()


def test_a_pth_file_is_a_pt_file(three_files):
    Path("c.pt").rename("c.pth")
    assert (matrix(load("--dataset cifar10 --labels c.pth"))[:, 0] == three_files[:, 2]).all()


def test_the_archives_order_is_refused_for_class_folders(capsys):
    in_archive = np.arange(180) % 3
    for number, label in enumerate(in_archive):
        for part in ("train", "test"):
            picture(Path("datasets/cifar10", part, sorted(COLOURS)[label], f"{number}.png"), label)
    np.save("a.npy", in_archive)
    assert "class folders lack" in refusal(capsys, "--dataset cifar10 --labels a.npy")
    np.save("a.npy", np.sort(in_archive))
    assert len(load("--dataset cifar10 --labels a.npy").answers) == 180


def test_any_real_answers_at_chance_are_refused(capsys):
    shuffled = np.random.default_rng(0).permutation(DIGITS)
    write_rows("a.csv", "item,label", enumerate(shuffled.tolist()))
    np.save("text.npy", shuffled.astype(str))
    blobs(edit=lambda saved: saved.update(labels=saved["labels"][::-1]))
    for command in ("--labels a.csv", "--labels text.npy", "--dataset blobs.npz"):
        assert "order of the items" in refusal(capsys, command)


def test_chance_is_allowed_if_synthetic_or_unknown_or_beside_a_good_annotator():
    assert load("--noise sym90").annotators
    blobs(noise=(0.75,) * 3, edit=lambda saved: saved.pop("y_train"))
    assert load("--dataset blobs.npz").annotators
    blobs(classes=2, noise=(0.05, 0.8, 0.8, 0.8))
    assert load("--dataset blobs.npz").annotators


@pytest.mark.parametrize("files", ["chance.npy", "two.npy b.npy", "two.npy other.npy"])
def test_a_run_of_format_2_reads_its_arrays_as_it_did(files, monkeypatch):
    """It took them for tables, and had no test of chance."""
    noisy = [data.symmetric_noise(torch.tensor(DIGITS), 10, 0.3, seed) for seed in range(5)]
    np.save("chance.npy", np.random.default_rng(0).integers(10, size=(1348, 2)))
    np.save("two.npy", np.stack(noisy[:2], 1))
    np.save("other.npy", np.stack(noisy[2:4], 1))
    np.save("b.npy", noisy[4])
    command = f"--labels {files} --method majority --epochs 3"
    with monkeypatch.context() as then, stop_after(1):
        then.setattr(data, "is_at_chance", lambda *_: False)
        trained(f"{command} --no-counts")
    path = Path("run/config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2, "counts": None}))

    with stop_after(2):
        trained(f"{command} --resume")
    trained("--resume")
    assert len(metrics("run")) == 3


def test_cifar_ns_own_file_points_to_its_data_set(three_files, capsys):
    torch.save(DERIVED | COLUMNS, "CIFAR-10_human.pt")
    assert "cifar10n" in refusal(capsys, "--dataset cifar10 --labels CIFAR-10_human.pt")


def test_only_a_run_without_a_limit_keeps_a_file_for_every_item(capsys):
    trained("--noise sym30 --method majority --epochs 1", "whole")
    trained("--noise sym30 --method majority --epochs 1 --limit 200", "part")
    assert "shape (200, 3)" in refusal(capsys, "--labels part/synthetic.npy --limit 200")
    again = matrix(load("--labels whole/synthetic.npy --limit 200"))
    assert (again == np.load("part/synthetic.npy")).all()


def test_a_runs_synthetic_answers_train_the_same_weights_again():
    command = "--base dividemix --epochs 2 --batch-size 256 --seed 2"
    trained(f"{command} --noise idn40,sym20")
    assert np.load("run/synthetic.npy").shape == (1348, 2)
    with stop_after(1):
        trained(f"{command} --labels run/synthetic.npy", "again")
    trained("--resume", "again")
    assert same_weights("run", "again")
