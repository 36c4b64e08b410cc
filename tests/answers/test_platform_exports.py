"""The layouts in which labelling platforms give their answers."""

import json
from pathlib import Path

import pytest

from retina.answers.reading import read_answers
from tests.answers.three_items import (
    IDS,
    ROWS,
    TREES,
    WIDE_ROWS,
    as_csv,
    assert_expected,
    long,
    read,
)


def annotation(who, **questions):
    results = [{"from_name": name, "value": value} for name, value in questions.items()]
    return {"completed_by": who, "result": results}


def task(item, *annotations, key="annotations"):
    return {"data": {"photo": f"/data/upload/2/00c0ffee-{item}"}, key: list(annotations)}


def tasks(value, key="annotations", **other_questions):
    return [
        task(item, annotation(who, tree=value(label), **other_questions), key=key)
        for item, who, label in ROWS
    ]


def chosen(label):
    return {"choices": [label]}


def ticks(label):
    return {tree: tree == label for tree in TREES}


def mturk(names, cells):
    rows = [[who, f"https://example.org/{item}", *cells(label)] for item, who, label in ROWS]
    return as_csv(["WorkerId", "Input.url", *names], rows)


def mturk_json(answer):
    return mturk(["Answer.taskAnswers"], lambda label: [json.dumps([answer(label)])])


TIMED = "item,annotator,label,created_at"
FORMS = {
    "json lines": "\n".join(
        json.dumps({"item": item, "user": who, "label": label}) for item, who, label in ROWS
    ),
    "taxonomy": json.dumps(tasks(lambda label: {"taxonomy": [[label]]})),
    "completions": json.dumps(tasks(chosen, key="completions")),
    "beside a rating and a text": json.dumps(tasks(chosen, a={"rating": 3}, b={"text": ["hm"]})),
    "renamed by the upload": long(line="/data/upload/1/00c0ffee-{},{},{}").replace("t 3", "t_3"),
    "a column per option": mturk(
        ["Answer.tree.elm", "Answer.tree.oak"], lambda label: ticks(label).values()
    ),
    "a column per radio button": mturk(
        ["Answer.elm.on", "Answer.oak.on", "Answer.unsure"],
        lambda label: [*ticks(label).values(), "false"],
    ),
    "options as JSON": mturk_json(lambda label: {"tree": ticks(label), "comment": "dark"}),
    "radio buttons as JSON": mturk_json(
        lambda label: {tree: {"on": on} for tree, on in ticks(label).items()}
    ),
    "control task": long("INPUT:a,ASSIGNMENT:worker_id,OUTPUT:b,GOLDEN:b", "{},{},{},")
    + "other.jpg,r1,oak,oak\n",
    "crowdflower": long("url,_worker_id,tree,tree_gold,_city,_tainted", "{},{},{},,Bern,false")
    + "t1.jpg,r3,oak,,Bern,true\n",
    "data beside Label Studio's choice": long("image,annotator,choice,place", "{0},{1},{2},at {0}"),
    "a name and an id": long("image,user_name,tree,user_id", "{},{},{},"),
    "zooniverse": as_csv(
        ["image", "user_name", "annotations"],
        [
            [item, who, json.dumps([{"task": "T0", "task_label": "Which?", "value": label}])]
            for item, who, label in ROWS
        ],
    ),
    "a label column called answer_name": long("item,annotator,answer_name"),
    "truth and summaries": long(
        "image,r1,r2,clean_label,Aggregated label,worst_label,label_gt",
        "{},{},{},oak,oak,elm,oak",
        WIDE_ROWS,
    ),
    "newest first": long(TIMED, "{},{},{},2025-03-01T10:00:00Z")
    + "t1.jpg,r1,elm,2025-03-01T11:00:00+02:00\n",
    "newest first, in seconds": long(TIMED, "{},{},{},1700000001") + "t1.jpg,r1,elm,1700000000\n",
    "a duration is no time": long("item,annotator,label,time", "{},{},{},1999", ROWS).replace(
        "\n", "\nt1.jpg,r1,elm,2005\n", 1
    ),
    "prodigy": "\n".join(
        json.dumps({"image": item, "_annotator_id": who, "accept": [label], "answer": verdict})
        for item, who, label, verdict in [
            *((*row, "accept") for row in ROWS),
            ("t1.jpg", "r3", "oak", "ignore"),
        ]
    ),
    "a question that was renamed": json.dumps(
        [
            task(item, annotation(who, **{f"question of {who}": chosen(label)}))
            for item, who, label in ROWS
        ]
    ),
    "dates that may be either way": long(
        TIMED, "{},{},{},1/2/2025", [("t1.jpg", "r1", "elm"), *ROWS]
    ),
    "newest first, in JSON": json.dumps(
        [
            task(item, annotation(who, tree=chosen(label)) | {"created_at": f"2025-03-0{day}"})
            for item, who, label, day in [*((*row, 2) for row in ROWS), ("t1.jpg", "r1", "elm", 1)]
        ]
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_export_reads_alike(form):
    assert_expected(read(FORMS[form]))


@pytest.mark.parametrize("per", ["task", "annotation"])
def test_a_storage_is_one_export_though_each_file_has_one_annotator(per):
    Path("store").mkdir()
    for number, content in enumerate(tasks(chosen)):
        if per == "annotation":
            content = content["annotations"][0] | {"task": {"data": content["data"]}}
        Path(f"store/{number}").write_text(json.dumps(content))
    Path("store/untouched.json").write_text(json.dumps(task("t1.jpg")))
    assert_expected(read_answers([Path("store")], IDS))
    assert_expected(read_answers(sorted(Path("store").iterdir()), IDS))


@pytest.mark.parametrize("other", ["quality", "status"])
def test_each_of_two_questions_is_listed_and_can_be_named(other):
    text = json.dumps(tasks(lambda label: {"taxonomy": [[label]]}, **{other: chosen("sharp")}))
    with pytest.raises(ValueError, match=f"choice:tree .*\n  choice:{other} "):
        read(text)
    assert_expected(read(text, columns=["input_photo", "completed_by", "choice:tree"]))
    assert read(text, columns=["photo", "completed_by", f"choice:{other}"]).classes == ["sharp"]
    assert_expected(read(text, columns=["photo", "completed_by", "tree"]))


def test_a_taxonomy_keeps_its_branches_apart():
    text = json.dumps(tasks(lambda label: {"taxonomy": [[label, "other"]]}))
    assert read(text).classes == ["elm/other", "oak/other"]


def test_two_files_that_an_upload_names_alike_are_ambiguous():
    with pytest.raises(ValueError, match="several items"):
        read(FORMS["renamed by the upload"], ids=[*IDS, "t_3.JPG"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n \n", "it is empty"),
        ((long() + "t1.jpg,r3,érable\n").encode("latin-1"), "not UTF-8 text, in row 7"),
        (mturk_json(lambda _: {"tree": dict.fromkeys(TREES, True)}), "row 2: .* several choices"),
        (long("item,annotator,label,x_gold", "{},{},{},oak") + "t9,r1,oak,oak\n", "'t9' names no"),
        (long("image,annotator,tree,choice", "{},{},{},dark"), "'choice', 'tree'"),
        (long("url,_worker_id,tree,category", "{0},{1},{2},of {0}"), "'category', 'tree'"),
        (long() + 't1.jpg,r3,"oak\nelm"\n', "row 7: .* several choices"),
        ("image,a,x,b,y\nt1.jpg,r1,oak,r2,elm\nt2.jpg,r2,elm,r1,oak\n", "'x' may be an annot"),
        ("image,cat,dog\n" + "t1.jpg,3,\nt2.jpg,1,2\nt2.jpg,,3\n" * 2, "give --counts"),
        ("image,yes,no\nt1.jpg,3,0\nt2.jpg,9,2\n", "give --counts"),
        ('{"item": {"0": "t1.jpg"}, "label": {"0": "oak"}}', "not a list"),
    ],
    ids=lambda _: "",
)
def test_refusals(text, message):
    with pytest.raises(ValueError, match=message):
        read(text)
