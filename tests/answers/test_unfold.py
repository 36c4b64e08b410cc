"""Answers that are folded into rows or cells, and answers that name no annotator."""

import json

import numpy as np
import pytest

from tests.answers.six_items import (
    BY_ITEM,
    IDS,
    NAMED,
    PEOPLE,
    SECOND_THOUGHTS,
    TEXTS,
    TICKS,
    TREES,
    UNNAMED,
    of,
    padded,
    per_answer,
    per_item,
    read,
    tally,
    ticks,
    wide,
)
from tests.answers.three_items import as_csv


def lines(record):
    """JSON Lines, with a record for each item's name and its answers by person."""
    return "\n".join(json.dumps({"item": item, **record(said)}) for item, said in BY_ITEM.items())


def joined(said):
    return {"annotators": ",".join(said), "annotations": ",".join(said.values())}


def text_of(item):
    return TEXTS[IDS.index(item)]


def prodigy(extra):
    record = {"_view_id": "choice"}
    return "\n".join(
        json.dumps({"image": item, "_annotator_id": who} | record | extra(label))
        for item, who, label in NAMED
    )


OPTIONS = [{"id": number - 1, "text": tree} for number, tree in enumerate(TREES)]
LAYOUTS = {
    "joined": lines(lambda said: joined(said) | {"number of annotations": len(said)}),
    "joined, keyed by item": json.dumps(
        {item: joined(said) | {"hard_label": "oak"} for item, said in BY_ITEM.items()}
    ),
    "two lists": lines(lambda said: {"workers": list(said), "tree": list(said.values())}),
    "two lists, as pandas saves them": per_item(
        "annotator,label", lambda said: [list(said), list(said.values())]
    ),
    "records in a cell": lines(
        lambda said: {"votes": [{"worker": who, "label": it} for who, it in said.items()]}
    ),
    "an object of lists": lines(
        lambda said: {"annotators": {"label": list(said.values()), "annotator_id": list(said)}}
    ),
    "an object in a cell": lines(lambda said: {"labels": said, "gold": "oak"}),
    "by item": json.dumps(BY_ITEM),
    "by annotator": json.dumps({who: of(who) for who in PEOPLE}),
    "a line per annotator": "\n".join(
        json.dumps({"worker": who, "answers": of(who)}) for who in PEOPLE
    ),
    "slots": per_item(
        "Score1,Score2,Score3,TurkId1,TurkId2,TurkId3",
        lambda said: padded(said.values()) + padded(said),
    ),
    "slots, with times": per_item(
        "worker_1,worker_2,worker_3,tree_1,tree_2,tree_3,time_1,time_2,time_3",
        lambda said: [*padded(said), *padded(said.values()), 4, 5, 6],
    ),
    "lettered slots": per_item(
        "worker_a,worker_b,worker_c,label_a,label_b,label_c",
        lambda said: padded(said) + padded(said.values()),
    ),
    "records beside their post's author": lines(
        lambda said: {
            "user": "ray",
            "label": "oak",
            "annotations": [{"annotator": who, "label": it} for who, it in said.items()],
        }
    ),
    "beside the seconds that an answer took": per_answer(
        "item,annotator,tree,answer_seconds",
        lambda it, who, at: [it, who, at, f"{it[1]}.{ord(who[0])}"],
    ),
    "beside text": as_csv(
        ["item", "caption", *PEOPLE], [[it, text_of(it), *wide(BY_ITEM[it])] for it in IDS]
    ),
    "beside tallies": per_item(
        "kim,lee,max,ash,elm,oak,n", lambda said: [*wide(said), *tally(said), len(said)]
    ),
    "ticks": TICKS,
    "ticks, a file each": {
        f"{who}.csv": as_csv(["item", *TREES], [[it, *ticks(at)] for it, at in of(who).items()])
        for who in PEOPLE
    },
    "among a platform's columns": per_answer(
        "_worker_id,_trust,_unit_id,which,url,sentence,source,city,reason,which_gold",
        lambda it, who, at: [who, 1, 7, at, it, text_of(it), it[1] > "2", who[0], it + who, ""],
    ),
    "prodigy's numbered options": prodigy(
        lambda label: {"options": OPTIONS, "accept": [TREES.index(label) - 1], "answer": "accept"}
    ),
    "prodigy's plain options": prodigy(
        lambda label: {"options": TREES, "accept": [label], "answer": "accept"}
    ),
    "a cancelled answer with no result": json.dumps(
        [
            {
                "data": {"image": item},
                "annotations": [
                    {"completed_by": who, "result": [{"value": {"choices": [label]}}]},
                    {"completed_by": "ray", "was_cancelled": True, "result": None},
                ],
            }
            for item, who, label in NAMED
        ]
    ),
    "many second thoughts": SECOND_THOUGHTS,
}
WITHOUT_NAMES = {
    "no annotator column": per_answer("item,label", lambda it, _, at: [it, at]),
    "with row ids and text": per_answer(
        "row_id,item,text,tree", lambda it, who, at: [it + who, it, text_of(it), at]
    ),
    "a run's own answers.csv": per_answer(
        "item,annotator,label,p_correct,suggested", lambda it, _, at: [it, "", at, 0.5, "oak"]
    ),
    "a list": lines(lambda said: {"annotator_labels": list(said.values()), "gold_label": "oak"}),
    "as pandas prints a list with gaps": per_item("labels", lambda said: [[*said.values(), None]]),
    "as NumPy prints it": per_item("labels", lambda said: [np.array([*said.values()])]),
    "as Python prints a tuple": per_item("labels", lambda said: [tuple(said.values())]),
    "as R prints a vector": per_item("labels", lambda said: [f"c{tuple(said.values())}"]),
    "a joined cell": per_item("labels", lambda said: ["|".join(said.values())]),
    "a list, keyed by item": json.dumps({it: list(BY_ITEM[it].values()) for it in IDS}),
    "votes in a cell": lines(lambda said: {"votes": dict(zip(TREES, tally(said), strict=True))}),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_reads_with_no_flags(name):
    assert read(LAYOUTS[name]) == NAMED


@pytest.mark.parametrize("words", ["", "--counts"])
@pytest.mark.parametrize("name", WITHOUT_NAMES)
def test_a_layout_without_annotators_gives_unnamed_answers(name, words):
    assert read(WITHOUT_NAMES[name], words) == UNNAMED


def test_naming_no_annotator_drops_no_answer():
    assert read(WITHOUT_NAMES["no annotator column"], "--columns item,,label") == UNNAMED


def test_what_is_left_aside_is_listed():
    notes = []
    read(LAYOUTS["beside tallies"], say=notes.append)
    assert notes == ["note: export.csv: ignored the columns ash, elm, oak, n"]


def test_numbered_annotators_beside_their_confidence_are_no_slots():
    text = per_item(
        "annotator1,annotator2,annotator3,confidence1,confidence2,confidence3",
        lambda said: [*wide(said), 1, 2, 2],
    )
    found = read(text, "--columns item,,annotator1,annotator2,annotator3")
    assert [label for *_, label in found] == [label for *_, label in NAMED]
    with pytest.raises(ValueError, match="may be an annotator"):
        read(text)


def test_one_persons_file_keeps_its_later_answer():
    rows = [*of("kim").items(), ("t0.jpg", "oak")]
    expected = sorted((item, "export", label) for item, label in dict(rows).items())
    assert read(as_csv(["item", "label"], rows)) == expected


@pytest.mark.parametrize(
    "beside",
    [
        {"soft_label": {"oak": 0.7, "elm": 0.3}},
        {"scores": [0.7, 0.2, 0.1]},
    ],
    ids=str,
)
def test_a_plain_label_is_read_beside_probabilities(beside):
    text = "\n".join(json.dumps({"item": it, "label": at} | beside) for it, at in of("kim").items())
    assert read(text) == [(item, "export", label) for item, label in of("kim").items()]


@pytest.mark.parametrize(
    "beside",
    [
        {"token_labels": ["O", "O", "B"]},
        {"free_responses": "no, no, not sure"},
        {"name1": "a", "name2": "b", "city1": "Bern", "city2": "Bern"},
        {"annotations": {"w1": "dark", "w2": "light"}},
        {"rater1": "dark", "rater2": "dark"},
    ],
    ids=str,
)
def test_a_plain_label_beside_other_answers_is_asked_about(beside):
    text = "\n".join(json.dumps({"item": it, "label": at} | beside) for it, at in of("kim").items())
    with pytest.raises(ValueError, match="Its columns are"):
        read(text)
    assert read(text, "--columns item,,label") == [
        (it, "export", at) for it, at in of("kim").items()
    ]


def test_halves_in_an_object_are_answers_too():
    rating = {"ash": 1, "elm": 1.5, "oak": 2}
    text = lines(lambda said: {"annotations": {who: rating[it] for who, it in said.items()}})
    assert read(text) == [(item, who, str(rating[label])) for item, who, label in NAMED]


def test_a_class_name_with_a_repeated_part_stays_whole():
    rows = [("t0.jpg", "bovidae;bison;bison"), ("t1.jpg", "canidae;canis;lupus")]
    assert read(as_csv(["item", "label"], rows)) == [(it, "export", at) for it, at in rows]


def test_a_records_own_id_and_a_majority_do_not_replace_the_item_and_the_answers():
    def record(item, said):
        rated = [{"id": IDS[0], "rater": who, "rating": at} for who, at in said.items()]
        return json.dumps({"id": item, "label": "oak", "ratings": rated})

    assert read("\n".join(record(*entry) for entry in BY_ITEM.items())) == NAMED


def test_a_persons_traits_are_no_ticks():
    text = per_answer(
        "item,worker,tree,novice,expert",
        lambda it, who, at: [it, who, at, +(who < "l"), +(who > "l")],
    )
    assert read(text) == NAMED


def test_a_question_id_in_every_row_is_a_row_id():
    rows = [(row, *answer) for row, answer in enumerate(NAMED)]
    assert read(as_csv(["question_id", "item", "worker", "label"], rows)) == NAMED


def test_uneven_counts_in_a_list_are_not_taken_for_answers():
    rng = np.random.default_rng(0)
    ids = [f"t{number}" for number in range(60)]
    rows = [(it, rng.multinomial(rng.integers(3, 60), [0.5, 0.3, 0.2]).tolist()) for it in ids]
    with pytest.raises(ValueError, match="a number for each class"):
        read(as_csv(["item", "labels"], rows), ids=ids)


def test_a_name_with_a_comma_is_one_person():
    text = per_answer("item,annotator,label", lambda it, who, at: [it, f"Doe, {who}", at])
    assert read(text) == [(item, f"Doe, {who}", label) for item, who, label in NAMED]


def test_lists_of_unequal_length_name_their_row():
    with pytest.raises(ValueError, match=r"row 3: 'elm,elm' has more or fewer"):
        read(LAYOUTS["joined"].replace('"kim,max"', '"kim,lee,max"'))


def test_prodigys_verdicts_are_two_classes():
    def verdict(label):
        return {"oak": "accept", "elm": "reject", "ash": "ignore"}[label]

    expected = [(item, who, verdict(label)) for item, who, label in NAMED if label != "ash"]
    assert read(prodigy(lambda label: {"label": "OAK", "answer": verdict(label)})) == expected
