"""A table with two readings gets its columns listed, and naming them then reads it."""

import json
import re
from pathlib import Path

import pytest

from retina import train
from retina.tables.errors import Question
from tests.answers.six_items import (
    BY_ITEM,
    IDS,
    NAMED,
    PEOPLE,
    TICKS,
    TREES,
    TWO_QUESTIONS,
    TWO_WORKFLOWS,
    of,
    padded,
    per_answer,
    per_item,
    read,
    wide,
)
from tests.answers.three_items import as_csv

PLAIN = per_answer("item,annotator,label", lambda *answer: answer)
NEEDS_A_FLAG = {
    "two questions": (TWO_QUESTIONS, "--where 'annotation_type=a tree?'"),
    "two workflows": (TWO_WORKFLOWS, "--where workflow_id=7"),
    "an unusual annotator column": (
        per_answer("item,person,label", lambda *answer: answer),
        "--columns item,person,label",
    ),
    "an annotator column like an id": (
        per_answer("item,person_id,label", lambda *answer: answer),
        "--columns item,person_id,label",
    ),
    "no usual name at all": (
        per_answer("Bild,Wer,Art", lambda *answer: answer),
        "--columns Bild,Wer,Art",
    ),
    "two unusual questions": (
        per_answer("item,worker,tree,light", lambda it, who, at: [it, who, at, at > who[::-1]]),
        "--columns item,worker,tree",
    ),
    "a column of another vocabulary": (
        per_item("kim,lee,max,season", lambda said: [*wide(said), "winter"]),
        "--columns item,,kim,lee,max",
    ),
    "a model among the people": (
        per_item("kim,lee,max,prediction", lambda said: [*wide(said), "oak"]),
        "--columns item,,kim,lee,max",
    ),
    "two questions in slots": (
        per_item(
            "worker1,worker2,worker3,tree1,tree2,tree3,light1,light2,light3",
            lambda said: [*padded(said), *padded(said.values()), *padded(["dark"] * len(said))],
        ),
        "--columns item,worker1,tree1",
    ),
    "a list of people under an unusual name": (
        per_item("who,labels", lambda said: [list(said), list(said.values())]),
        "--columns item,who,labels",
    ),
    "a category beside the annotators": (
        per_item("category,kim,lee,max", lambda said: ["park", *wide(said)]),
        "--columns item,,kim,lee,max",
    ),
    "an empty label beside the annotators' columns": (
        per_item("label,kim,lee,max,season", lambda said: ["", *wide(said), "winter"]),
        "--columns item,,kim,lee,max",
    ),
    "a sibling list": (
        per_item("workers,first,second", lambda said: [list(said), *[list(said.values())] * 2]),
        "--columns item,workers,second",
    ),
    "a list of answers beside a plain label": (
        per_item(
            "label,who,said", lambda said: [min(said.values()), list(said), list(said.values())]
        ),
        "--columns item,who,said",
    ),
    "another column with the labels' vocabulary": (
        per_answer(
            "item,annotator,label,revised", lambda it, who, at: [it, who, TREES[who < "l"], at]
        ),
        "--columns item,annotator,revised",
    ),
}


@pytest.mark.parametrize("name", NEEDS_A_FLAG)
def test_the_columns_are_listed_and_no_reading_is_offered(name):
    text, words = NEEDS_A_FLAG[name]
    with pytest.raises(Question) as error:
        read(text)
    listed = re.findall(r"(?m)^  (\S+) +\d+ value", str(error.value))
    assert listed == text.splitlines()[0].split(",")
    assert not re.search(r"--(columns|inputs|where) [^A-Z]\S*[,=]", str(error.value))
    assert read(text, words) == NAMED


def test_the_command_keeps_the_questions_lines(capsys):
    Path("both.csv").write_text(per_answer("Bild,Wer,Art", lambda *answer: answer))
    with pytest.raises(SystemExit) as stop:
        train.main(["--dataset=both.csv", "--labels=both.csv"])
    lines = capsys.readouterr().err.splitlines()
    assert stop.value.code == 2 and lines[0].startswith("error: both.csv: ")
    assert lines[2].split() == ["Wer", "3", "values", "'kim',", "'lee'"]
    assert "with --columns and --inputs" in lines[4]
    assert [line.split()[0] for line in lines[5:]] == ["--columns", "--columns", "--inputs"]


def test_one_message_asks_about_the_items_and_their_labels(capsys):
    rows = [
        [item, f"Is tree {item} tall?", f"Tree {item} is tall, if that is the word"] for item in IDS
    ]
    Path("items.csv").write_text(as_csv(["id", "question_text", "claim"], rows))
    Path("export.csv").write_text(NEEDS_A_FLAG["no usual name at all"][0])
    with pytest.raises(SystemExit):
        train.main(["--dataset=items.csv", "--labels=export.csv"])
    assert re.findall(r"Name them with (\S+)\.", capsys.readouterr().err) == [
        "--inputs",
        "--columns",
    ]


@pytest.mark.parametrize(
    "text",
    [
        PLAIN + 't0.jpg,ray,"[""oak"", ""elm""]"\nt1.jpg,ray,oak|elm\n',
        TICKS + "t0.jpg,ray,1,1,0\n",
    ],
    ids=["choices", "ticks"],
)
def test_several_choices_can_be_left_out(text):
    with pytest.raises(ValueError, match="--skip-several"):
        read(text)
    assert read(text, "--skip-several") == NAMED


def test_naming_the_columns_does_not_merge_two_questions():
    with pytest.raises(ValueError, match=r"'annotation_type' tells apart"):
        read(TWO_QUESTIONS, "--columns item,annotator,label")


def test_a_second_question_about_one_item_is_no_second_thought():
    first = per_answer("item,annotator,label,aspect", lambda *answer: [*answer, "bark"])
    again = [f"{IDS[0]},{who},{TREES[0]},leaf\n" for who in PEOPLE]
    with pytest.raises(ValueError, match="'aspect' tells apart"):
        read(first + "".join(again))
    assert read(first + "".join(again), "--where aspect=bark") == NAMED
    assert len(read(first + again[0])) == len(NAMED)  # one person has changed their mind


def test_workflows_that_ask_the_same_can_be_read_together():
    text = per_answer("item,user,workflow_id,label", lambda it, who, at: [it, who, who < "l", at])
    with pytest.raises(ValueError, match="--where COLUMN=VALUE"):
        read(text)
    assert read(text, "--where workflow_id=True workflow_id=False") == NAMED


def test_lists_without_a_repeat_may_be_either():
    text = as_csv(
        ["item", "labels"], [[item, TREES[: 1 + row % 3]] for row, item in enumerate(IDS)]
    )
    as_votes, as_choices = "--counts", "--no-counts --skip-several"
    with pytest.raises(ValueError, match=f"{as_votes}.*{as_choices}"):
        read(text)
    assert len(read(text, as_votes)) == 12
    single = [("t0.jpg", "export", "ash"), ("t3.jpg", "export", "ash")]
    assert read(text, as_choices, classes=TREES) == single


@pytest.mark.parametrize("is_by_item", [True, False])
def test_two_levels_of_numbers_may_be_either(is_by_item):
    text = json.dumps(BY_ITEM if is_by_item else {who: of(who) for who in PEOPLE})
    number = {name: str(place) for names in (IDS, PEOPLE) for place, name in enumerate(names)}
    for name, place in number.items():
        text = text.replace(name, place)
    with pytest.raises(Question, match="inner_key"):
        read(text, ids=list("012345"))
    words = "--columns key,inner_key,value" if is_by_item else "--columns inner_key,key,value"
    expected = [(number[item], number[who], label) for item, who, label in NAMED]
    assert read(text, words, ids=list("012345")) == expected


@pytest.mark.parametrize(
    ("words", "classes", "message"),
    [
        ("--columns item,annotator,*", (), "stands for several columns"),
        ("--where label", (), "write COLUMN=VALUE"),
        ("--where round=1", (), "no column 'round'"),
        ("--where annotator=ray", (), "no row .* has 'ray'"),
        ("--classes oak oak", (), "a name twice"),
        ("--classes oak elm", TREES, "names its own classes"),
        ("--classes ash elm OAK Oak", (), "either of two classes"),
    ],
)
def test_a_mistake_in_those_flags_is_named(words, classes, message):
    with pytest.raises(ValueError, match=message):
        read(PLAIN, words, classes=classes)
