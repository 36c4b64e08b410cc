"""The paper's data sets, on small generated copies of their layouts."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from retina.console import keep_quiet
from retina.datasets.folders import load_folder
from retina.paper import data
from tests.conftest import SMALL, checkpoint, dopanim, photos, picture, run


@pytest.mark.slow
def test_cifar_folders_and_the_note_for_a_cpu(capsys):
    photos(place="datasets/cifar100/{split}/{name}/{i}.png")
    summary = run("--dataset cifar100 --device cpu --epochs 1 --method majority")
    note, command = capsys.readouterr().out.splitlines()[:2]
    assert "needs a GPU" in note and (summary["items"], summary["annotators"]) == (24, 3)
    assert run(command.split("train.py")[1], "quick")["classes"] == 3


@pytest.mark.slow
def test_chaoyang():
    root = Path("datasets/chaoyang")
    for split, file in [("train", "train_label.json"), ("test", "test.json")]:
        rows = [
            {
                "name": f"{split}/{i}.JPG",
                "label": i % 4,
                "label_A": i % 4,
                "label_B": i % 2,
                "label_C": 0,
            }
            for i in range(8)
        ]
        for row in rows:
            picture(root / row["name"], row["label"])
        (root / file).write_text(json.dumps(rows))
    summary = run("--dataset chaoyang --image-size 32 --epochs 2")
    assert summary["noise_rates"] == {"A": 0, "B": 50, "C": 75}
    assert run("--dataset chaoyang --annotators 2 --epochs 2 " + SMALL, "two")["answers"] == 16


def test_dopanims_variants_keep_wrong_answers_or_any():
    root = dopanim()

    def error(*options):
        dataset = data.load_dopanim(root, *options)
        return (dataset.answers[:, 2] != dataset.train.y[dataset.answers[:, 0]]).float().mean()

    assert error() == 0.25 and error(2, "worst") == 0.5 and 0.1 < error(2, "rand") < 0.4


@pytest.mark.slow
def test_a_run_on_dopanim(stand_in_dino):
    dopanim()
    summary = run("--dataset dopanim --annotators 2 --epochs 3")
    assert (summary["items"], summary["answers"], len(checkpoint()["learners"])) == (18, 36, 2)


def test_dopanims_likelihoods_may_be_text():
    path = dopanim() / "annotation_data.json"
    expected = data.load_dopanim(path.parent).answers
    text = path.read_text().replace("0.8", '"10"').replace("0.1", '"9"')  # as text, "9" > "10"
    path.write_text(text)
    assert torch.equal(data.load_dopanim(path.parent).answers, expected)


def flickr_ldl():
    """Twenty images, each with eight votes for one emotion and three for the next."""
    root, emotions = Path("datasets/flickr_ldl"), list("abcdefgh")
    for i in range(20):
        picture(root / "images" / f"{i}.jpg", i)
    lines = [
        f"{i}.jpg " + " ".join(map(str, np.roll([8, 3, 0, 0, 0, 0, 0, 0], i))) for i in range(20)
    ]
    (root / "ground_truth.txt").write_text("\n".join(["name " + " ".join(emotions), *lines]))
    return root, emotions


def test_flickr_ldls_votes_are_drawn_and_its_split_is_fixed():
    root, emotions = flickr_ldl()
    dataset = data.load_flickr_ldl(root, 11)
    assert dataset.classes == emotions
    assert dataset.test.ids == data.load_flickr_ldl(root, 2, seed=5).test.ids
    assert dataset.train.y.tolist() == [int(name[:-4]) % 8 for name in dataset.train.ids]
    assert ((dataset.answers[:, 2].view(16, 11) == dataset.train.y[:, None]).sum(1) == 8).all()


@pytest.mark.slow
def test_a_run_on_flickr_ldl():
    flickr_ldl()
    summary = run("--dataset flickr_ldl --annotators 4 --epochs 2 " + SMALL)
    assert (summary["items"], summary["answers"], len(checkpoint()["learners"])) == (16, 64, 4)


def test_cifar_folders_are_read_as_any_folder_is():
    """A run's fingerprints hold these, and earlier releases read CIFAR by `load_folder`."""
    root = Path("datasets/cifar100")
    classes = ["maple_tree", "man", "bee", "beetle", "bee-eater"]  # "bee/" sorts after "bee-"
    for part, count in [("train", 12), ("test", 2)]:
        for label, name in enumerate(classes):
            for number in range(count):  # 10.png comes before 2.png
                picture(root / part / name / f"{number}.png", label, 20 * label + number, (32, 32))
        for hidden in [
            "bee/._0.png",
            "bee/.ipynb_checkpoints/0.png",
            ".cache/0.png",
            "__MACOSX/0.png",
        ]:
            picture(root / part / hidden, 0)
        for stray in [".DS_Store", "man/.DS_Store", "man/Thumbs.db", "notes.txt"]:
            (root / part / stray).write_text("not a picture")

    found = data.load_cifar("cifar100", root.parent)
    expected = load_folder(root, keep_quiet)
    assert found.classes == expected.classes == sorted(classes)
    assert (len(found.train), len(found.test)) == (60, 10)
    for items, as_files in [(found.train, expected.train), (found.test, expected.test)]:
        assert items.ids == as_files.ids and not items.files
        assert items.y.dtype == as_files.y.dtype and torch.equal(items.y, as_files.y)
        assert items.x.dtype == torch.uint8
        assert torch.equal(items.x, as_files.pixels(data.CIFAR_SIZE))
