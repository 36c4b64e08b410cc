"""A DataFrame of answers is read as the same table in a file is."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from retina.answers import frames
from retina.answers.reading import read_answers
from retina.answers.verified import read_trusted
from retina.paper.data import InputError
from tests.answers.six_items import IDS, SECOND_THOUGHTS, TWO_QUESTIONS, TWO_WORKFLOWS

pytestmark = pytest.mark.filterwarnings("ignore:.*(ignored|skipped|repeated|one class|merged)")

LABELS = [["oak", "elm", "ash"], [0, 1, 2], [10, 2, 7], ["oak", "Oak ", "elm"], [True, False]]
LABELS += [["oak", "NA", "elm"], ["oak", "elm", "oak|elm"], ["a, b", 'say "x"', "=1"]]
DETAILS = {
    "status": ["approved", "approved", "rejected"],
    "gold": ["oak", "elm"],
    "notes": ["", "too dark, sorry"],
    "created_at": ["2025-03-01", "2025-03-02", "2025-03-03"],
}


def cells(draw, values, count):
    return draw(st.lists(st.sampled_from(values), min_size=count, max_size=count))


@st.composite
def tables(draw):
    """With a row per answer or per item, odd spellings, repeats, and some other columns."""
    labels = [*draw(st.sampled_from(LABELS)), None]
    if draw(st.booleans()):
        count = draw(st.integers(2, 15))
        people = draw(st.sampled_from([["W0", "w0", "w1", "kim"], [1, 2, 30]]))
        columns = {"task": cells(draw, IDS, count), "worker": cells(draw, people, count)}
        columns["label"] = cells(draw, labels, count)
    else:
        count = len(IDS)
        columns = {"item": draw(st.permutations(IDS))}
        columns |= {f"rater{number}": cells(draw, labels, count) for number in range(3)}
    for name in draw(st.lists(st.sampled_from(sorted(DETAILS)), unique=True)):
        columns[name] = cells(draw, DETAILS[name], count)
    return pd.DataFrame(columns)


def outcome(read):
    """The answers in words, or None for a refusal."""
    try:
        found = read()
    except InputError:
        return None
    if len(found.classes) < 2:
        return None
    people = [str(name) for name in found.annotators]
    classes = [str(name).strip() for name in found.classes]
    return [(item, people[who], classes[label]) for item, who, label in found.answers.tolist()]


@given(tables())
def test_a_table_gives_the_same_answers_as_a_file_and_as_a_frame(tmp_path_factory, table):
    path = tmp_path_factory.mktemp("table") / "answers.csv"
    table.to_csv(path, index=False)
    from_file = outcome(lambda: read_answers([path], IDS))
    assert outcome(lambda: frames.read_crowd(table, pd.Index(IDS))) == from_file
    if from_file and "item" in table and len({who for _, who, _ in from_file}) == 3:
        by_position = table.set_index("item")
        found = outcome(lambda: frames.read_crowd(by_position, by_position.index))
        assert sorted((IDS.index(table["item"][row]), *rest) for row, *rest in found) == from_file


def test_void_rows_spellings_and_a_gold_column_count_as_in_a_file():
    rows = [[0, "W0", 5, "approved"], [1, "w0", 7, "approved"], [1, "w1", 9, "rejected"]]
    y = pd.DataFrame(rows, columns=["task", "worker", "label", "status"])
    with pytest.warns(UserWarning, match="skipped 1"), pytest.warns(UserWarning, match="w0"):
        crowd = frames.read_crowd(y, pd.RangeIndex(2))
    assert crowd.answers.tolist() == [[0, 0, 0], [1, 0, 1]]
    assert (crowd.annotators, crowd.classes) == (["W0"], [5, 7])

    y = pd.DataFrame({"kim": [5, 7], "gold": [5, 5], "lee": [7, 7]})
    with pytest.warns(UserWarning, match="gold"):
        assert frames.read_crowd(y, pd.RangeIndex(2)).annotators == ["kim", "lee"]


@given(st.dictionaries(st.sampled_from(IDS), st.sampled_from(["oak", "ELM", "fir"]), min_size=1))
def test_checked_labels_are_the_same_from_a_file_and_from_a_dict(tmp_path_factory, checked):
    path = tmp_path_factory.mktemp("table") / "checked.csv"
    pd.DataFrame(checked.items(), columns=["item", "label"]).to_csv(path, index=False)
    crowd = frames.read_crowd(np.resize(["elm", "oak"], len(IDS)), pd.Index(IDS))
    readers = [lambda: read_trusted([path], IDS, crowd.classes, [])]
    readers += [lambda: frames.read_trusted(checked, crowd)]
    for read in readers:
        if "fir" in checked.values():
            with pytest.raises(InputError, match="'fir'"):
                read()
        else:
            assert read().tolist() == [{"ELM": 0, "oak": 1}.get(checked.get(it), -1) for it in IDS]


@pytest.mark.parametrize("as_time", [str, pd.Timestamp])
def test_a_frames_time_column_decides_as_a_files_does(as_time):
    Path("export.csv").write_text(SECOND_THOUGHTS)
    y = pd.read_csv("export.csv")
    y["created_at"] = y["created_at"].map(as_time)
    from_file = read_answers([Path("export.csv")], IDS)
    assert torch.equal(frames.read_crowd(y, pd.Index(IDS)).answers, from_file.answers)


@pytest.mark.parametrize(
    ("text", "column"),
    [(TWO_QUESTIONS, "annotation"), (TWO_WORKFLOWS, "work")],
    ids=["questions", "workflows"],
)
def test_a_frame_does_not_merge_two_questions(text, column):
    Path("export.csv").write_text(text)
    with pytest.raises(ValueError, match=f"'{column}.* tells apart"):
        frames.read_crowd(pd.read_csv("export.csv"), pd.Index(IDS))


def thirty_items(labels):
    """Three annotators, who mostly agree."""
    rows = np.arange(30)
    said = {"kim": rows % 3, "lee": rows % 3, "max": rows % 3 * (rows > 5)}
    return pd.DataFrame({who: np.array(labels)[numbers] for who, numbers in said.items()})


def test_minus_one_is_no_answer_in_a_wide_frame_that_names_its_items():
    y = thirty_items([0, 1, 2])
    y.loc[:4, "lee"] = -1
    crowd = frames.read_crowd(y.rename_axis("item").reset_index(), y.index)
    assert crowd.classes == [0, 1, 2] and len(crowd.answers) == 85


def test_a_column_of_other_labels_is_no_annotator():
    y = thirty_items(["ash", "elm", "oak"]).assign(difficulty=["easy", "hard"] * 15)
    with pytest.raises(InputError, match="'difficulty'"):
        frames.read_crowd(y, y.index)


@pytest.mark.parametrize("name", ["N. Smith", "AT", "NO", "lee@example.at"])
def test_a_person_may_be_named_like_bookkeeping(name):
    y = thirty_items(["ash", "elm", "oak"]).rename(columns={"lee": name})
    crowd = frames.read_crowd(y.assign(n_oak=1, created_at="today"), y.index)
    assert crowd.annotators == ["kim", name, "max"]


def test_slots_are_no_annotators_in_an_indexed_frame():
    y = pd.DataFrame({"worker1": ["kim", "lee"], "label1": ["oak", "oak"]})
    y = y.assign(worker2=["lee", "kim"], label2=["oak", "elm"])
    assert sorted(outcome(lambda: frames.read_crowd(y, y.index))) == [
        (0, "kim", "oak"),
        (0, "lee", "oak"),
        (1, "kim", "elm"),
        (1, "lee", "oak"),
    ]


def test_any_name_is_a_class_in_an_indexed_frame_of_counts():
    y = pd.DataFrame({"agreement": [2, 0, 1], "disagreement": [0, 3, 1], "neutral": [1, 0, 0]})
    crowd = frames.read_crowd(y.assign(total=y.sum(axis=1)), y.index, counts=True)
    assert crowd.classes == list(y.columns) and len(crowd.answers) == 8


def test_row_numbers_do_not_pass_for_the_stems_of_file_names():
    names = pd.Index(["1.jpg", "0.jpg"])
    y = pd.DataFrame({"task": [0, 1], "worker": "kim", "label": ["oak", "elm"]})
    with pytest.raises(InputError, match="by numbers"):
        frames.read_crowd(y, names)
    crowd = frames.read_crowd(y.assign(task=names), names)
    with pytest.raises(InputError, match="by numbers"):
        frames.read_trusted(pd.Series(["oak", "elm"]), crowd)


def test_answers_are_scored_in_the_fitted_classes_spelling():
    fitted = np.array(["mild", "none", "severe"])
    y = thirty_items(["Mild", "none", "SEVERE"])
    rows = frames.read_answers_to_score(y.to_numpy(), y.index, fitted, counts=False)
    assert rows["label"].value_counts().to_dict() == {"mild": 34, "none": 28, "severe": 28}
