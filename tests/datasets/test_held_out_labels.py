"""--test-labels: verified items that are held out as the test set."""

from pathlib import Path

import pytest

from retina import flags, train
from tests.answers.three_items import as_csv
from tests.conftest import COLOURS, SMALL, blobs, photos, run


@pytest.mark.slow
def test_trusted_items_are_held_out_with_their_answers():
    photos()
    Path("trusted.csv").write_text(
        "item,label\n" + "".join(f"{i}.png,{COLOURS[i % 3].upper()}\n" for i in range(6))
    )
    summary = run(
        f"--dataset photos --labels export.csv --test-labels trusted.csv --epochs 8 {SMALL}"
    )
    assert (summary["items"], summary["answers"], summary["test_accuracy"]) == (30, 90, 100)


def test_test_labels_are_nobodys_answers(capsys):
    y = blobs(edit=lambda saved: [saved.pop("x_test"), saved.pop("y_test")])["y_train"]
    Path("test.csv").write_text(as_csv(["item", "label"], enumerate(y[:40])))
    command = "--dataset blobs.npz --test-labels test.csv --method majority"
    with train.prepared(flags.typed(command.split())) as begun:
        dataset = begun.plan.dataset
    assert dataset.annotators == ["a1", "a2", "a3"] and len(dataset.answers) == 3 * 200
    assert dataset.test.y.tolist() == y[:40].tolist()

    # An annotator who was named after the file would get a second note.
    lines = capsys.readouterr().out.splitlines()
    (note,) = [line for line in lines if line.startswith("note:") and "test" in line]
    assert "40" in note
