"""A label table that shows the items' inputs is matched to them, or checked against them."""

import pandas as pd
import pytest

from retina import flags
from retina.console import keep_quiet
from retina.datasets import prepare
from retina.paper.data import InputError
from tests.datasets.item_tables import (
    AGES,
    EXPECTED,
    LONG,
    OTHER,
    ROWS,
    TEXTS,
    TRUTH,
    TURK,
    UNNUMBERED,
    WIDE,
    N,
    frame,
    kinds,
    read,
    said,
)


@pytest.mark.parametrize("name", ["Input.text", "Input.sentence"])
def test_an_export_without_ids_is_matched_by_its_texts(name):
    export = UNNUMBERED.iloc[::-1].assign(WorkTimeInSeconds=7)  # which is an item's id too
    dataset = read(frame(text=TEXTS), labels=export.rename(columns=TURK | {"text": name}))
    assert dataset.train.ids[0] == "1" and said(dataset) == EXPECTED


def test_a_text_that_two_items_have_names_neither():
    with pytest.raises(InputError, match=r"row 2: 'Message number 0.* the text of several items"):
        read(frame(text=[*TEXTS[:-1], TEXTS[0]]), labels=UNNUMBERED)


def test_answers_may_have_the_name_of_an_input():
    numbered = pd.DataFrame({"id": ROWS + 1, 0: AGES, 1: AGES / 2})
    dataset = read(numbered, labels=WIDE.set_axis(["id", 0, 1, 2], axis=1))
    assert kinds(dataset) == "0:number 1:number" and len(dataset.answers) == 3 * N
    export = LONG.rename(columns={"label": "tree"})
    with pytest.raises(InputError, match="tree may hold"):
        read(frame(age=AGES, tree=TRUTH), "--columns id,annotator,tree", export)


@pytest.mark.parametrize("feature", [ROWS // 2 % 2, AGES], ids=["like answers", "a count"])
@pytest.mark.parametrize("second", [ROWS % 2, [0, *[""] * (N - 1)]], ids=["full", "sparse"])
def test_a_numbered_annotator_is_no_numbered_feature(feature, second):
    items = frame(**{"0": AGES / 2, "1": feature})
    answers = frame(**{"0": ROWS % 2, "1": second, "2": ROWS % 2})
    assert read(items, "--inputs 0,1", answers).annotators == ["0", "1", "2"]


def test_numbered_features_may_be_shown_beside_the_answers():
    items = frame(**{"0": AGES + 0.123456, "1": ROWS // 2 % 2})
    assert said(read(items, labels=WIDE.merge(items.round(3)).iloc[::-1])) == EXPECTED
    with pytest.raises(InputError, match="is not that item's '0'"):
        read(items, labels=LONG.merge(items.round(3)).assign(id=LONG["id"] % N + 1))


def test_a_runs_labels_come_back_without_their_confidence():
    checked = frame(label=OTHER, votes="oak: 3", trusted=True)
    checked.head(5).to_csv("checked.csv", index=False)
    dataset = read(frame(votes=AGES), "--inputs votes --trusted checked.csv")
    assert [dataset.classes[label] for label in dataset.trusted[:5]] == list(OTHER[:5])


@pytest.mark.parametrize("column", [{"confidence": AGES / 99}, {"text": ["a\r\n2,3,4,5,b"] * N}])
def test_a_runs_own_labels_come_back(column):
    frame(**column).to_json("items.jsonl", orient="records", lines=True)
    LONG.to_csv("export.csv", index=False)
    checked = pd.DataFrame({"item": ROWS + 1, "label": OTHER, "confidence": 0.5, "votes": "oak: 3"})
    checked.assign(text=column.get("text", "")).head(5).to_csv("checked.csv", index=False)
    (name,) = column
    words = f"--dataset items.jsonl --labels export.csv --trusted checked.csv --inputs {name}"
    _, dataset = prepare.read(flags.parse(words.split()), keep_quiet)
    assert [dataset.classes[label] for label in dataset.trusted[:5]] == list(OTHER[:5])


@pytest.mark.parametrize("name", ["text", "sentence"])
def test_two_swapped_ids_are_noticed(name):
    export = LONG.merge(frame(**{name: TEXTS})).replace({"id": {5: 6, 6: 5}})
    with pytest.raises(InputError, match=r"number 4, .* has another id in --dataset"):
        read(frame(text=TEXTS), labels=export)


@pytest.mark.parametrize("column", [{"text": TEXTS}, {"age": AGES + 0.123456}])
def test_a_test_file_whose_ids_start_again_is_refused(column):
    ((name, cells),) = column.items()
    others = [f"Another {text}" for text in cells] if name == "text" else cells + 30
    frame(**{name: others}, label=TRUTH).head(9).to_csv("test.csv", index=False)
    with pytest.raises(InputError, match=f"not that item's '{name}' .* test items too"):
        read(frame(**column), "--test-labels test.csv")
    resaved = [f"'{text.upper()} '" for text in cells] if name == "text" else cells.round(2)
    frame(**{name: resaved}, label=TRUTH).head(9).to_csv("test.csv", index=False)
    assert len(read(frame(**column), "--test-labels test.csv").test) == 9


@pytest.mark.parametrize("ids", [LONG["id"] % N + 1, LONG["id"] + 1], ids=["known", "one unknown"])
def test_a_tools_own_ids_are_not_taken_for_ours(ids):
    export = LONG.assign(text=LONG["id"].map(dict(enumerate(TEXTS, 1))), id=ids)
    with pytest.raises(InputError, match=r"another id in --dataset.*--columns"):
        read(frame(text=TEXTS), labels=export)
    dataset = read(frame(text=TEXTS), "--columns text,annotator,label", export)
    assert dataset.train.ids == TEXTS and said(dataset) == EXPECTED
