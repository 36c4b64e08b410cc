"""Tests of files in and out: data sets, the audit and predictions."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score

import audit
import data
import encode
import flags
import models
import predict
from tests.conftest import (
    COLOURS,
    SMALL,
    blobs,
    checkpoint,
    dopanim,
    photos,
    picture,
    refusal,
    run,
    table,
)

CPU = torch.device("cpu")


# ---- Images and arrays


@pytest.mark.parametrize("mode", ["L", "LA", "RGBA", "P", "CMYK", "I;16"])
def test_every_image_mode_reads_as_rgb(mode):
    grey = np.repeat(np.array([[51, 204]], np.uint8), 8, 1).repeat(16, 0)
    image = (
        Image.fromarray(grey.astype(np.uint16) * 257)
        if mode == "I;16"
        else Image.fromarray(grey).convert(mode)
    )
    image.save(path := Path("x.tif" if mode == "CMYK" else "x.png"))
    assert (data.read_image(path, 16) == grey[..., None]).all()


def test_images_are_read_upright_and_on_white():
    (exif := Image.Exif())[0x0112] = 6  # shown turned clockwise, so the left half ends on top
    Image.fromarray(np.repeat(np.array([[255, 0]], np.uint8), 32, 1).repeat(24, 0)).save(
        "x.JPG", exif=exif
    )
    image = data.read_image(Path("x.JPG"), 16)
    assert image[:6].min() > 240 and image[10:].max() < 15
    Image.new("RGBA", (4, 4)).save("clear.png")
    assert data.read_image(Path("clear.png"), 16).min() == 255


def test_a_folder_with_a_loop_a_run_and_no_classes():
    photos(place="photos/{split}/images/{i}.png")
    Path("photos/train/images/again").symlink_to("../..")
    (
        picture(Path("photos/train/images/curves.png"), 0),
        Path("photos/train/images/checkpoint.pt").touch(),
    )
    dataset = data.load_folder(Path("photos"))
    assert (len(dataset.train), len(dataset.test), dataset.classes) == (36, 0, [])


@pytest.mark.parametrize(("lone", "sorted_"), [("train", "test"), ("test", "train")])
def test_a_lone_folder_is_no_class_beside_a_part_that_has_classes(lone, sorted_):
    for number, folder in enumerate([f"{lone}/images", f"{sorted_}/cat", f"{sorted_}/dog"]):
        picture(Path(f"photos/{folder}/{number}.png"), number)
    dataset = data.load_folder(Path("photos"))
    assert dataset.classes == ["cat", "dog"]
    assert sorted([*dataset.train.y.tolist(), *dataset.test.y.tolist()]) == [-1, 0, 1]


def test_stray_files_are_skipped_and_a_corrupt_image_is_named(capsys, stand_in_dino):
    photos()
    for name in (".DS_Store", "._1.png", "notes.txt"):
        Path("photos", name).write_text("not a picture")
    assert len(data.load_folder(Path("photos")).train) == 36
    Path("photos/7.png").write_bytes(Path("photos/7.png").read_bytes()[:200])
    for options in (SMALL, ""):
        assert "7.png cannot be read" in refusal(
            capsys, f"--dataset photos --labels export.csv {options}"
        )
    assert not stand_in_dino and not Path("results").exists()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda a: a["x_train"][17].fill(np.nan), "row 17"),
        (lambda a: a.pop("x_train"), "no array named x_train"),
        (lambda a: a.pop("labels"), "give --labels, or --noise"),
        (lambda a: a.update(labels=a["labels"].T), "expected a row for each of 240"),
        (lambda a: a.update(labels=a["labels"] + 0.5), "whole class numbers"),
        (lambda a: a.update(classes=np.array(["a", "b"])), "names 2 classes"),
        (lambda a: a.update(ids=np.array([{}] * 240)), "dtype=str"),
        (lambda a: a.update(ids=np.zeros(240)), "twice"),
        (lambda a: a.update(labels=a["labels"] + 1), "one apart"),
        (lambda a: a.update(labels=np.eye(4)[a["y_train"]]), "one-hot"),
        (lambda a: a["labels"][0].fill(255), "jump to 255"),
        (lambda a: a.update(x_test=a["x_test"][:, :3]), "unlike x_train"),
        (lambda a: a.update(x_train=np.zeros((240, 3, 8, 8))), "uint8 images N x H x W x 3"),
    ],
)
def test_a_faulty_npz_is_refused(capsys, edit, message):
    blobs(edit=edit)
    assert message in refusal(capsys, "--dataset blobs.npz")


def test_one_based_and_float_labels_in_an_npz():
    np.savez("x.npz", x_train=np.eye(3), labels=[[1.0, np.nan], [2.0, -1], [2.0, 1.0]])
    dataset = data.load_npz(Path("x.npz"))
    assert dataset.classes == ["1", "2"] and dataset.answers.tolist() == [
        [0, 0, 0],
        [1, 0, 1],
        [2, 0, 1],
        [2, 1, 0],
    ]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("--noise idn50 --labels x.csv", "give one of them"),
        ("--noise 0.5", "idn0 to idn99"),
        ("--noise idn30,idn50 --annotators 3", "lists 2 rates"),
        ("--epochs 0", "out of range"),
        ("--lr nan", "out of range"),
        ("--epochs 2 --warmup 3", "raise --epochs"),
        ("--image-size 5000", "16 to 2048"),
        ("--backbone cnn", "holds features"),
        ("--device cuda:99", "not available"),
        ("--labels absent.csv", "absent.csv"),
        ("--dataset absent", "does not exist"),
        ("--dataset dopanim", "zenodo"),
        ("--dataset chaoyang", "train_label.json"),
        ("--dataset flickr_ldl", "ground_truth.txt"),
    ],
)
def test_a_mistake_in_a_flag_is_one_line(capsys, command, message):
    assert message in refusal(capsys, command) and not Path("results").exists()


# ---- The paper's data sets, on small generated copies of their layouts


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
    assert run("--dataset chaoyang --image-size 32 --epochs 2")["noise_rates"] == {
        "A": 0,
        "B": 50,
        "C": 75,
    }
    assert run("--dataset chaoyang --annotators 2 --epochs 2 " + SMALL, "two")["answers"] == 16


def test_dopanim(stand_in_dino):
    root = dopanim()

    def error(*options):
        dataset = data.load_dopanim(root, *options)
        return (dataset.answers[:, 2] != dataset.train.y[dataset.answers[:, 0]]).float().mean()

    assert error() == 0.25 and error(2, "worst") == 0.5 and 0.1 < error(2, "rand") < 0.4
    summary = run("--dataset dopanim --annotators 2 --epochs 3")
    assert (summary["items"], summary["answers"], len(checkpoint()["learners"])) == (18, 36, 2)


def test_dopanims_likelihoods_may_be_text():
    path = dopanim() / "annotation_data.json"
    expected = data.load_dopanim(path.parent).answers
    text = path.read_text().replace("0.8", '"10"').replace("0.1", '"9"')  # as text, "9" > "10"
    path.write_text(text)
    assert torch.equal(data.load_dopanim(path.parent).answers, expected)


def test_flickr_ldl():
    root, emotions = Path("datasets/flickr_ldl"), list("abcdefgh")
    for i in range(20):
        picture(root / "images" / f"{i}.jpg", i)
    lines = [
        f"{i}.jpg " + " ".join(map(str, np.roll([8, 3, 0, 0, 0, 0, 0, 0], i))) for i in range(20)
    ]
    (root / "ground_truth.txt").write_text("\n".join(["name " + " ".join(emotions), *lines]))
    dataset = data.load_flickr_ldl(root, 11)
    assert (
        dataset.classes == emotions
        and dataset.test.ids == data.load_flickr_ldl(root, 2, seed=5).test.ids
    )
    assert dataset.train.y.tolist() == [int(name[:-4]) % 8 for name in dataset.train.ids]
    assert ((dataset.answers[:, 2].view(16, 11) == dataset.train.y[:, None]).sum(1) == 8).all()
    summary = run("--dataset flickr_ldl --annotators 4 --epochs 2 " + SMALL)
    assert (summary["items"], summary["answers"], len(checkpoint()["learners"])) == (16, 64, 4)


# ---- From a folder to predictions


@pytest.mark.draws
def test_a_folder_and_an_export_give_labels_suspects_and_predictions(stand_in_dino):
    photos(names := ["=1+1", "$\\x$", "青"])
    summary = run("--dataset photos --labels export.csv --holdout 0.25 --epochs 30")
    assert summary["test_accuracy"] is None
    assert (
        summary["holdout"]["items"] == 9
        and summary["holdout"]["model_agreement"] > summary["holdout"]["annotator_agreement"]
    )
    expected = {f"{i}.png": ["'=1+1", *names[1:]][i % 3] for i in range(36)}
    assert {row["item"]: row["label"] for row in table("run/labels.csv")} == expected
    suspects = table("run/answers.csv")[:18]
    assert {(row["item"], row["annotator"]) for row in suspects} == {
        (f"{i}.png", "'@r3") for i in range(1, 36, 2)
    }
    worst = table("run/annotators.csv")[0]
    assert (worst["annotator"], worst["answers"]) == ("'@r3", "36") and worst["confusion"].endswith(
        "(6)"
    )
    assert float(worst["accuracy"]) == pytest.approx(0.5, abs=0.05)
    assert all(Image.open(f"run/{name}.png").width > 500 for name in ("curves", "review"))
    predict.main(["run", "photos", "--out", "predictions.csv"])
    assert {row["item"]: row["label"] for row in table("predictions.csv")} == expected and len(
        stand_in_dino
    ) == 36


def test_the_feature_cache_follows_images_and_preprocessing(stand_in_dino):
    photos()
    items = data.load_folder(Path("photos")).train
    before = encode.dinov2_features(items, 28, CPU)
    picture(items.files[3], 1, seed=99)
    changed = (encode.dinov2_features(items, 28, CPU) != before).any(1)
    assert changed.nonzero().tolist() == [[3]] and len(stand_in_dino) == 37
    encode.dinov2_features(items, 42, CPU)
    assert len(stand_in_dino) == 73


def test_the_real_dinov2_tells_colours_apart():
    pytest.importorskip("transformers", reason="needs the dino extra")
    try:
        embed = models.dinov2(CPU)
    except OSError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"the DINOv2 weights cannot be had: {error}")
    photos()
    features = embed(data.read_images([Path(f"photos/{i}.png") for i in range(6)], 56))
    assert features.shape == (6, 384) and torch.cdist(features[:3], features[3:]).argmin(
        1
    ).tolist() == [0, 1, 2]


def test_trusted_items_are_held_out_with_their_answers():
    photos()
    Path("trusted.csv").write_text(
        "item,label\n" + "".join(f"{i}.png,{COLOURS[i % 3].upper()}\n" for i in range(6))
    )
    summary = run(
        f"--dataset photos --labels export.csv --test-labels trusted.csv --epochs 8 {SMALL}"
    )
    assert (summary["items"], summary["answers"], summary["test_accuracy"]) == (30, 90, 100)


def test_predictions_reproduce_the_reported_accuracy(capsys):
    y = blobs(noise=(0.7, 0.7))["y_test"]
    accuracy = run("--dataset blobs.npz --epochs 2")["test_accuracy"]
    predict.main(["run", "blobs.npz", "--out", "a.csv"])
    assert 30 < accuracy < 99 and accuracy == round(
        100 * np.mean([int(row["label"]) for row in table("a.csv")] == y), 2
    )

    photos(place="photos/{split}/{name}/{i}.png")
    accuracy = run(f"--dataset photos --labels export.csv --epochs 2 {SMALL}", "pixels")[
        "test_accuracy"
    ]
    predict.main(["pixels", "photos/test", "--out", "b.csv"])
    assert accuracy == round(
        100 * np.mean([row["item"].startswith(row["label"]) for row in table("b.csv")]), 2
    )
    assert "trained on 16 features" in refusal(capsys, "run photos", predict.main)
    assert "already exists" in refusal(capsys, "run blobs.npz --out a.csv", predict.main)


def test_the_audit_beats_the_vote_and_survives_a_perfect_newcomer():
    arrays = blobs(n=900, noise=(0.1, 0.6, 0.6, 0))
    labels, y = torch.tensor(arrays["labels"]), torch.tensor(arrays["y_train"])
    labels[3:, 3] = -1
    answers, probs = (
        data.to_answers(labels),
        (torch.randn(900, 4) + 1.5 * torch.eye(4)[y]).softmax(1),
    )
    result = audit.audit(probs, answers)
    assert (
        (result.posterior.argmax(1) == y).float().mean()
        > 0.88
        > (labels[:, :3].mode().values == y).float().mean()
    )
    assert roc_auc_score(answers[:, 2] == y[answers[:, 0]], result.p_correct) > 0.97
    assert (
        result.accuracy[:3].tolist() == pytest.approx([0.9, 0.4, 0.4], abs=0.07)
        and 0.5 < result.accuracy[3] < 1
    )


def test_help_fits_two_screens(capsys):
    with pytest.raises(SystemExit):
        flags.parse(["--help"])
    assert len(capsys.readouterr().out.splitlines()) < 60
