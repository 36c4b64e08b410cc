"""Small copies of what public exports have done, each with its right reading."""

import json
from pathlib import Path

import pytest

from retina import flags
from retina.console import keep_quiet
from retina.datasets import prepare
from retina.tables.errors import Question
from tests.answers.six_items import (
    BY_ITEM,
    IDS,
    NAMED,
    UNNAMED,
    per_answer,
    per_item,
    read,
    tally,
    ticks,
    wide,
    with_rows,
)
from tests.answers.three_items import as_csv

LONG_NAMES = {"ash": "Ash (grey, tall)", "elm": "Elm (old, rare)", "oak": "Oak"}


@pytest.mark.parametrize("joint", ["\n", "\r\n", ",", "; ", "|"])
def test_several_choices_are_found_among_classes_with_commas(joint):
    text = per_answer("item,annotator,label", lambda it, who, at: [it, who, LONG_NAMES[at]])
    expected = [(item, who, LONG_NAMES[label]) for item, who, label in NAMED]
    assert read(text) == expected
    both = joint.join([LONG_NAMES["ash"], LONG_NAMES["elm"]])
    never_alone = joint.join(["Yew (dark, slow)", LONG_NAMES["oak"]])
    text += as_csv([IDS[0], "ray", both], [[IDS[1], "ray", never_alone]])
    with pytest.raises(ValueError, match="--skip-several"):
        read(text)
    assert read(text, "--skip-several") == expected


@pytest.mark.parametrize("summary", ["majority", "gold", "mean", "count"])
def test_a_star_passes_over_a_summary(summary):
    text = per_item(f"tree_kim,tree_lee,tree_max,tree_{summary}", lambda said: [*wide(said), "oak"])
    notes = []
    found = read(text, "--columns item,,tree_*", say=notes.append)
    assert found == [(item, f"tree_{who}", label) for item, who, label in NAMED]
    assert f"tree_{summary}" in notes[0]
    assert len(read(text, "--columns item,,tree_**")) == len(NAMED) + len(IDS)


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("question", lambda item, who: f"Why would {who} say that?"),
        ("workflow_id", lambda item, who: who),
        ("nearest", lambda item, who: IDS[0]),
        ("answer", lambda item, who: "oak"),
    ],
)
def test_named_columns_are_final(name, cell):
    text = per_answer(f"id,person,tree,{name}", lambda it, who, at: [it, who, at, cell(it, who)])
    notes = []
    assert read(text, "--columns id,person,tree", say=notes.append) == NAMED and not notes


@pytest.mark.parametrize("words", ["--inputs first,second", "--inputs first"])
def test_a_column_that_quotes_an_items_text_is_not_judged(words):
    texts = [f"The tree number {number} is tall" for number in range(len(IDS) + 1)]
    rows = zip(IDS, texts, texts[1:], strict=False)
    Path("items.csv").write_text(as_csv(["id", "first", "second"], rows))
    quotes = dict(zip(IDS, texts[1:], strict=True))
    text = per_answer("id,worker,tree,answer", lambda it, who, at: [it, who, at, quotes[it]])
    Path("export.csv").write_text(text)
    command = f"--dataset items.csv --labels export.csv {words} --columns id,worker,tree"
    _, dataset = prepare.read(flags.parse(command.split()), keep_quiet)
    assert len(dataset.answers) == len(NAMED) and dataset.classes == ["ash", "elm", "oak"]


def test_a_header_that_lacks_a_name_is_still_the_header():
    text = per_item("round,,kim,lee,max", lambda said: ["first", 7, *wide(said)])
    with pytest.raises(ValueError, match="column 3 has no name, but row 2"):
        read(text)


def test_ticks_and_blanks_are_one_class_and_the_message_says_what_to_do():
    text = per_item("rater1,rater2,rater3", lambda said: ["X" * (at == "oak") for at in wide(said)])
    with pytest.raises(ValueError, match=r"'X'.*empty cell"):
        read(text)


def test_quotes_after_backslashes_are_named():
    text = per_answer("item,annotator,label,notes", lambda *answer: [*answer, "fine"])
    with pytest.raises(ValueError, match="row 17 has a backslash"):
        read(text + 't0.jpg,ray,oak,"the \\"old\\" one, or not"\n')


@pytest.mark.parametrize("field", ["first.tree", "all_answers.first.tree"])
def test_a_field_within_unsigned_answers_can_be_named(field):
    def record(item, said):
        answers = [{"first": {"tree": at}, "second": {"tree": "yew"}} for at in said.values()]
        return {"url": item, "all_answers": answers}

    text = json.dumps([record(*entry) for entry in BY_ITEM.items()])
    with pytest.raises(Question, match=r"first\.tree"):
        read(text)
    assert read(text, f"--columns url,,{field}") == UNNAMED


def test_test_labels_are_read_as_other_checked_labels_are():
    answers = per_answer("item,annotator,label", lambda *answer: answer)
    Path("test.csv").write_text("item,label,source\nt0.jpg,elm,park\n")
    assert len(read(answers, "--test-labels test.csv")) == len(NAMED) - len(BY_ITEM[IDS[0]])
    Path("test.csv").write_text("item,label,gold\nt0.jpg,elm,oak\n")
    with pytest.raises(ValueError, match="'label', 'gold'"):
        read(answers, "--test-labels test.csv")


@pytest.mark.parametrize("pattern", ["*", "**"])
def test_a_pattern_may_name_the_columns_of_counts(pattern):
    assert read(per_item("ash,elm,oak", tally), f"--counts --columns item,,{pattern}") == UNNAMED


def test_a_pattern_does_not_take_a_named_column_again():
    assert read(per_item("kim,lee,max", wide), "--columns item,,kim,*") == NAMED


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("history", [json.dumps([{"worker": "ray", "label": "yew"}])]),
        ("worker1,label1,worker2,label2", ["ray", "yew", "sam", "yew"]),
    ],
)
def test_folded_answers_do_not_replace_the_named_columns(header, cells):
    text = per_answer(f"task,worker,label,{header}", lambda *answer: [*answer, *cells])
    assert read(text, "--columns task,worker,label") == NAMED


@pytest.mark.parametrize("unset", ["0.0", "N", "NA", "False"])
def test_a_void_flag_that_is_not_set_keeps_its_row(unset):
    text = per_answer("item,annotator,label,reject", lambda *answer: [*answer, unset])
    assert read(with_rows(text, [[IDS[0], "ray", "oak", "1.0"]])) == NAMED


def test_ticks_may_be_true_and_false():
    header = "item,annotator,ash,elm,oak"
    assert read(per_answer(header, lambda it, who, at: [it, who, *map(bool, ticks(at))])) == NAMED
