"""Answers folded into rows, unnamed answers, repeats, and advice that can be followed."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import audit
import audit_tables
import data
import flags
import prepare
from answers import frames, read_answers
from tests.conftest import blobs, run
from tests.test_exports import PAGE, as_csv

IDS = [f"t{number}.jpg" for number in range(6)]
TREES = ["ash", "elm", "oak"]
PEOPLE = ["kim", "lee", "max"]
MATRIX = [[1, 1, 2], [2, 2, 2], [1, None, 1], [0, 0, 1], [None, 2, 0], [0, 0, None]]
BY_ITEM = {
    item: {who: TREES[it] for who, it in zip(PEOPLE, row, strict=True) if it is not None}
    for item, row in zip(IDS, MATRIX, strict=True)
}
NAMED = sorted((item, who, label) for item in IDS for who, label in BY_ITEM[item].items())
UNNAMED = sorted((item, "", label) for item, _, label in NAMED)
TEXTS = ["11/10 again", 'said "no"', "asleep", "up, 3 m", "see example.org/a/", 'a 5" leaf']


def read(content, words="", ids=IDS, classes=(), say=lambda _: None):
    """As the command line reads it. `content` is a file's text, or several by their names."""
    texts = content if isinstance(content, dict) else {"export.csv": content}
    for name, text in texts.items():
        Path(name).write_text(text, "utf-8")
    named_classes = {"classes": classes} if classes else {}
    np.savez("items.npz", x_train=np.eye(len(ids)), ids=ids, **named_classes)
    settings = flags.parse(["--dataset=items.npz", *shlex.split(words), "--labels", *texts])
    _, found = prepare.read(settings, say)
    people = [""] * len(found.annotators) if found.is_anonymous else found.annotators
    rows = found.answers.tolist()
    return sorted((ids[item], people[who], found.classes[label]) for item, who, label in rows)


def lines(record):
    """JSON Lines, with a record for each item's name and its answers by person."""
    return "\n".join(json.dumps({"item": item, **record(said)}) for item, said in BY_ITEM.items())


def per_item(header, cells):
    rows = [[item, *cells(said)] for item, said in BY_ITEM.items()]
    return as_csv(["item", *header.split(",")], rows)


def per_answer(header, cells):
    return as_csv(header.split(","), [cells(*answer) for answer in NAMED])


def wide(said):
    return [said.get(who, "") for who in PEOPLE]


def tally(said):
    return [list(said.values()).count(tree) for tree in TREES]


def padded(values):
    return [*values, "", ""][:3]


def ticks(label):
    return [int(tree == label) for tree in TREES]


def joined(said):
    return {"annotators": ",".join(said), "annotations": ",".join(said.values())}


def of(person):
    return {item: label for item, who, label in NAMED if who == person}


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
    "beside text": as_csv(
        ["item", "caption", *PEOPLE], [[it, text_of(it), *wide(BY_ITEM[it])] for it in IDS]
    ),
    "beside tallies": per_item(
        "kim,lee,max,ash,elm,oak,n", lambda said: [*wide(said), *tally(said), len(said)]
    ),
    "ticks": per_answer("item,annotator,ash,elm,oak", lambda it, who, at: [it, who, *ticks(at)]),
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
    "many second thoughts": as_csv(
        ["id", "item", "annotator", "label", "created_at"],
        [[f"a{row}", *answer, "2025-03-02"] for row, answer in enumerate(NAMED)]
        + [[f"b{row}", *answer[:2], "oak", "2025-03-01"] for row, answer in enumerate(NAMED)],
    ),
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
    with pytest.raises(ValueError, match=r"--columns item,,annotator1,annotator2,annotator3 or"):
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
        {"token_labels": ["O", "O", "B"]},
        {"free_responses": "no, no, not sure"},
        {"name1": "a", "name2": "b", "city1": "Bern", "city2": "Bern"},
    ],
    ids=str,
)
def test_a_plain_label_outranks_what_could_be_unfolded_beside_it(beside):
    text = "\n".join(json.dumps({"item": it, "label": at} | beside) for it, at in of("kim").items())
    assert read(text) == [(item, "export", label) for item, label in of("kim").items()]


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


# ---- Advice


def advice(message):
    """The flags in a message, as they are printed."""
    value = r"(?:'[^']*'|[^\s;']+?)"
    pattern = rf"--(?:where|columns) {value}(?=[ ;]|$)|--classes .*|--(?:no-counts --)?skip-several"
    return re.findall(rf"{pattern}|--counts", message)


def with_rows(text, rows):
    return text + as_csv(rows[0], rows[1:])


PLAIN = per_answer("item,annotator,label", lambda *answer: answer)
NEEDS_A_FLAG = {
    "two questions": with_rows(
        per_answer(
            "item,annotator,annotation_type,label", lambda it, who, at: [it, who, "a tree?", at]
        ),
        [[item, who, "dark?", "no"] for item, who, _ in NAMED],
    ),
    "two workflows": with_rows(
        per_answer("item,user_name,workflow_id,label", lambda it, who, at: [it, who, 7, at]),
        [[item, "ray", 8, "dark"] for item in IDS],
    ),
    "an unusual annotator column": per_answer("item,person,label", lambda *answer: answer),
    "an annotator column like an id": per_answer("item,person_id,label", lambda *answer: answer),
    "no usual name at all": per_answer("Bild,Wer,Art", lambda *answer: answer),
    "two unusual questions": per_answer(
        "item,worker,tree,light", lambda it, who, at: [it, who, at, at > who[::-1]]
    ),
    "a column of another vocabulary": per_item(
        "kim,lee,max,season", lambda said: [*wide(said), "winter"]
    ),
    "two questions in slots": per_item(
        "worker1,worker2,worker3,tree1,tree2,tree3,light1,light2,light3",
        lambda said: [*padded(said), *padded(said.values()), *padded(["dark"] * len(said))],
    ),
    "several choices": PLAIN + 't0.jpg,ray,"[""oak"", ""elm""]"\nt1.jpg,ray,oak|elm\n',
    "several ticks": LAYOUTS["ticks"] + "t0.jpg,ray,1,1,0\n",
}


@pytest.mark.parametrize("name", NEEDS_A_FLAG)
def test_an_errors_first_flag_gives_the_right_answers(name):
    with pytest.raises(ValueError) as error:
        read(NEEDS_A_FLAG[name])
    assert read(NEEDS_A_FLAG[name], advice(str(error.value))[0]) == NAMED


def test_naming_the_columns_does_not_merge_two_questions():
    with pytest.raises(ValueError, match=r"'annotation_type' tells apart"):
        read(NEEDS_A_FLAG["two questions"], "--columns item,annotator,label")


def test_workflows_that_ask_the_same_can_be_read_together():
    text = per_answer("item,user,workflow_id,label", lambda it, who, at: [it, who, who < "l", at])
    with pytest.raises(ValueError) as error:
        read(text)
    assert read(text, " ".join(advice(str(error.value)))) == NAMED


def test_lists_without_a_repeat_may_be_either():
    text = as_csv(
        ["item", "labels"], [[item, TREES[: 1 + row % 3]] for row, item in enumerate(IDS)]
    )
    with pytest.raises(ValueError) as error:
        read(text)
    as_votes, as_choices = advice(str(error.value))
    assert len(read(text, as_votes)) == 12
    single = [("t0.jpg", "export", "ash"), ("t3.jpg", "export", "ash")]
    assert read(text, as_choices, classes=TREES) == single


@pytest.mark.parametrize("is_by_item", [True, False])
def test_two_levels_of_numbers_may_be_either(is_by_item):
    text = json.dumps(BY_ITEM if is_by_item else {who: of(who) for who in PEOPLE})
    number = {name: str(place) for names in (IDS, PEOPLE) for place, name in enumerate(names)}
    for name, place in number.items():
        text = text.replace(name, place)
    with pytest.raises(ValueError) as error:
        read(text, ids=list("012345"))
    words = advice(str(error.value))[0 if is_by_item else 1]
    expected = [(number[item], number[who], label) for item, who, label in NAMED]
    assert read(text, words, ids=list("012345")) == expected


def test_the_recipe_for_a_list_of_counts():
    text = per_item("labels", lambda said: [[*tally(said)[:2], 3 - sum(tally(said)[:2])]])
    with pytest.raises(ValueError, match='follow "A list of counts"'):
        read(text)
    pages = PAGE.split("## Recipes")[1], PAGE.split("### A list of counts")[1]
    code = "\n".join(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1] for page in pages)
    exec(code.replace('["elm", "oak"]', str(TREES)), {})
    found = read(Path("answers.csv").read_text(), "--counts")
    assert [one for one in found if one[2] != "oak"] == [one for one in UNNAMED if one[2] != "oak"]


@pytest.mark.parametrize("names", [["-1", "0", "1"], ["a", "A", "b"]])
def test_a_note_or_the_data_set_keeps_a_class_from_vanishing(names):
    rename = dict(zip(TREES, names, strict=True))
    expected = [(item, who, rename[label]) for item, who, label in NAMED]
    text = as_csv(["item", "annotator", "label"], expected)
    notes = []
    assert len({label for *_, label in read(text, say=notes.append)}) == 2
    assert read(text, advice(notes[0])[0]) == read(text, classes=names) == expected


@pytest.mark.parametrize(
    ("words", "classes", "message"),
    [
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


# ---- Names as they are written


@pytest.mark.parametrize("names", [TEXTS, ["a.org/", "b.org/x/", "11/10", "10", 'x"y', "1/2/2025"]])
def test_unusual_item_names_beside_blank_cells(names):
    rows = [[name, *wide(BY_ITEM[item]), ""] for name, item in zip(names, IDS, strict=True)]
    rows[0][-1] = "dark,,,,\n\nsorry"
    expected = sorted((names[IDS.index(item)], who, label) for item, who, label in NAMED)
    assert read(as_csv(["name", *PEOPLE, "notes"], rows), ids=names) == expected


def test_a_fraction_is_no_path_to_a_numbered_item():
    with pytest.raises(ValueError, match="'11/3' names no item"):
        read("item,label\n0,oak\n1,elm\n11/3,oak\n", ids=list("0123"))


AWKWARD = ["[10, 20]", "[2]", "2", "{}", "a", "A", "a|A", "-1", "=1", "+x", "None", "'q", "a,b"]
AWKWARD += ['"', "猫", "item", "label", "1.0", "01", "a/", "x\ny", " b "]


@pytest.mark.audits
@given(
    *[st.lists(st.sampled_from(AWKWARD), min_size=2, max_size=8, unique=True)] * 2, st.booleans()
)
def test_whatever_we_write_reads_back(tmp_path_factory, classes, ids, has_trusted):
    y = torch.arange(len(ids)) % len(classes)
    items = data.Items(torch.zeros(len(ids), 1), y, ids)
    answers = data.to_answers(y[:, None].repeat(1, 2))
    dataset = data.Dataset(items, items[y < 0], classes, answers, ["kim", "lee"])
    dataset.trusted = y if has_trusted else None
    found = audit.Audit(torch.eye(len(classes))[y], torch.ones(len(answers)), torch.ones(2))
    folder = tmp_path_factory.mktemp("run")
    audit_tables.write_tables(folder, dataset, found)
    assert torch.equal(prepare.add_trusted(dataset, [folder / "labels.csv"]).trusted, y)
    assert torch.equal(read_answers([folder / "answers.csv"], ids, classes).answers, answers)


def test_test_labels_are_nobodys_answers(capsys):
    y = blobs(edit=lambda saved: [saved.pop("x_test"), saved.pop("y_test")])["y_train"]
    Path("test.csv").write_text(as_csv(["item", "label"], enumerate(y[:40])))
    run("--dataset blobs.npz --test-labels test.csv --method majority --epochs 1")
    assert "counts as an annotator" not in capsys.readouterr().out


# ---- The same rules for a DataFrame


@pytest.mark.parametrize("as_time", [str, pd.Timestamp])
def test_a_frames_time_column_decides_as_a_files_does(as_time):
    Path("export.csv").write_text(LAYOUTS["many second thoughts"])
    y = pd.read_csv("export.csv")
    y["created_at"] = y["created_at"].map(as_time)
    from_file = read_answers([Path("export.csv")], IDS)
    assert torch.equal(frames.read_crowd(y, pd.Index(IDS)).answers, from_file.answers)


@pytest.mark.parametrize(
    ("name", "column"), [("two questions", "annotation"), ("two workflows", "work")]
)
def test_a_frame_does_not_merge_two_questions(name, column):
    Path("export.csv").write_text(NEEDS_A_FLAG[name])
    with pytest.raises(ValueError, match=f"column '{column}.* tells apart"):
        frames.read_crowd(pd.read_csv("export.csv"), pd.Index(IDS))
