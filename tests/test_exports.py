"""Tests of the layouts in which platforms and public data sets give their labels."""

import csv
import io
import json
import re
import shlex
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import data
from answers import read_answers, read_counts
from tests.conftest import ROOT, blobs, refusal, run, table
from tests.test_answers import EXPECTED, IDS, ROWS, WIDE, WIDE_ROWS, long, read

TREES = ["elm", "oak"]
NUMBERED = ["0", "1", "2"]


def as_csv(header, rows):
    text = io.StringIO()
    csv.writer(text).writerows([header, *rows])
    return text.getvalue()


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


def assert_expected(result):
    assert result.answers.tolist() == EXPECTED
    assert result.classes == TREES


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
def test_each_of_two_questions_has_a_flag_that_works_as_printed(other):
    text = json.dumps(tasks(lambda label: {"taxonomy": [[label]]}, **{other: chosen("sharp")}))
    with pytest.raises(ValueError) as error:
        read(text)
    words = shlex.split(str(error.value).split("; give ")[1])
    assert_expected(read(text, columns=words[1].split(",")))
    assert read(text, columns=words[4].split(",")).classes == ["sharp"]
    assert_expected(read(text, columns=["photo", "completed_by", "tree"]))


def test_a_taxonomy_keeps_its_branches_apart():
    text = json.dumps(tasks(lambda label: {"taxonomy": [[label, "other"]]}))
    assert read(text).classes == ["elm/other", "oak/other"]


def test_two_files_that_an_upload_names_alike_are_ambiguous():
    with pytest.raises(ValueError, match="several items"):
        read(FORMS["renamed by the upload"], ids=[*IDS, "t_3.JPG"])


@pytest.mark.parametrize(
    ("name", "header"), [("checked.csv", "item,truth"), ("ground_truth_v2.csv", "item,label")]
)
def test_the_truth_is_no_annotator(name, header):
    Path("crowd.csv").write_text(long())
    Path(name).write_text(f"{header}\nt1.jpg,oak\nt2.jpg,elm\n")
    with pytest.raises(ValueError, match="--trusted or --test-labels"):
        read_answers([Path("crowd.csv"), Path(name)], IDS)
    assert len(read_answers([Path(name)], IDS).answers) == 2


@pytest.mark.parametrize(("who", "note"), [("gold", "if it is the truth"), ("n/a", "one person's")])
def test_a_doubtful_annotator_gets_a_note(who, note):
    assert note in " ".join(read(long() + f"t1.jpg,{who},oak\n").notes)


@pytest.mark.parametrize("is_derived", [True, False])
def test_a_column_of_the_majority_gets_a_note_whatever_its_name(capsys, is_derived):
    def add_column(saved):
        majority = torch.tensor(saved["labels"]).mode(1).values.numpy()
        column = majority if is_derived else saved["y_train"]  # as an expert would answer
        saved["labels"] = np.column_stack([saved["labels"], column])

    blobs(noise=(0.4,) * 5, edit=add_column)
    run("--dataset blobs.npz --method majority --epochs 1")
    assert ("'a6' is never outvoted" in capsys.readouterr().out) == is_derived


def test_some_answers_are_printed_as_read(capsys):
    labels = blobs()["labels"]
    run("--dataset blobs.npz --method majority --epochs 1")
    last = "item 239: a1 says {}, a2 says {}, a3 says {}".format(*labels[-1])
    assert last in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n \n", "it is empty"),
        ((long() + "t1.jpg,r3,érable\n").encode("latin-1"), "not UTF-8 text, in row 7"),
        (mturk_json(lambda _: {"tree": dict.fromkeys(TREES, True)}), "row 2: .* several choices"),
        (long("item,annotator,label,x_gold", "{},{},{},oak") + "t9,r1,oak,oak\n", "'t9' names no"),
        (long("image,annotator,tree,choice", "{},{},{},dark"), "or --columns image,annotator,tree"),
        (long("url,_worker_id,tree,category", "{0},{1},{2},of {0}"), "url,_worker_id,tree$"),
        (long() + 't1.jpg,r3,"oak\nelm"\n', "row 7: .* several choices"),
        ("image,a,x,b,y\nt1.jpg,r1,oak,r2,elm\nt2.jpg,r2,elm,r1,oak\n", "no label in common"),
        ("image,cat,dog\n" + "t1.jpg,3,\nt2.jpg,1,2\nt2.jpg,,3\n" * 2, "give --counts"),
        ("image,yes,no\nt1.jpg,3,0\nt2.jpg,9,2\n", "give --counts"),
        ('{"item": {"0": "t1.jpg"}, "label": {"0": "oak"}}', "not a list"),
    ],
    ids=lambda _: "",
)
def test_refusals(text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


# ---- Workbooks and arrays


def test_a_workbook(monkeypatch):
    with pd.ExcelWriter("wide.xlsx") as book:
        pd.DataFrame({"Rules": ["Look at the bark"]}).to_excel(book, sheet_name="Read me")
        pd.read_csv(io.StringIO(WIDE)).to_excel(book, index=False, startrow=2)
    assert_expected(read_answers([Path("wide.xlsx")], IDS))
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(ValueError, match=r"\[excel\]"):
        read_answers([Path("wide.xlsx")], IDS)


@pytest.mark.parametrize("gap", [-1, np.nan])
def test_an_array_needs_a_row_for_every_item(gap):
    np.save("matrix.npy", [[1, 0], [0, 0], [gap, 1]])
    assert read_answers([Path("matrix.npy")], NUMBERED).answers.tolist() == EXPECTED
    with pytest.raises(ValueError, match="a row for each of 4 items"):
        read_answers([Path("matrix.npy")], [*NUMBERED, "3"])


def test_an_array_is_never_unpickled():
    np.save("objects.npy", np.array([{}, {}, {}]))
    with pytest.raises(ValueError, match="allow_pickle"):
        read_answers([Path("objects.npy")], NUMBERED)


# ---- The recipes in the docs

PAGE = (ROOT / "docs/label-tables.md").read_text("utf-8")
TWO_TO_A_ROW = """WorkerId,AssignmentStatus,Input.image1,Input.image2,Answer.image1,Answer.image2
r1,Approved,t1.jpg,t2.jpg,oak,elm
r2,Approved,t1.jpg,t2.jpg,elm,elm
r2,Approved,t 3.JPG,,oak,
r3,Rejected,t1.jpg,t2.jpg,oak,oak
"""
RAW_ZOONIVERSE = as_csv(
    ["user_name", "annotations", "subject_data", "subject_ids"],
    [
        [who, json.dumps([{"task": "T0", "value": label}]), json.dumps({"7": {"f": item}}), 7]
        for item, who, label in ROWS
    ],
).replace("JPG", "jpg")
TWO_TASKS = as_csv(
    ["image", "user_name", "annotations"],
    [
        [item, who, json.dumps([{"task": "T0", "value": label}, {"task": "T1", "value": None}])]
        for item, who, label in ROWS
    ],
)


def follow(path, ids):
    """Read a file, run the recipe that the error names, and read what that writes."""
    with pytest.raises(ValueError) as error:
        read_answers([Path(path)], ids)
    titles = re.findall(r'(?:follow|or) "([A-Z][\w ]+)"', str(error.value))
    title = titles[-1] if "txt" in path else titles[0]
    start = PAGE.split("## Recipes")[1]
    own = PAGE.split(f"### {title}\n")[1]
    blocks = [re.search(r"```python\n(.*?)```", text, re.DOTALL)[1] for text in (start, own)]
    exec("\n".join(blocks), {})
    return read_answers([Path("answers.csv")], ids).answers.tolist()


@pytest.mark.parametrize(
    ("path", "text", "ids"),
    [
        ("export.tsv", long().split("\n", 1)[1].replace(",", "\t"), IDS),
        ("export.tsv", "".join("{}\t{}\t{}\n".format(*row) for row in EXPECTED), NUMBERED),
        ("export.txt", "1 0\n0 0\n-1 1\n", NUMBERED),
        ("export.txt", "1\t0\n0\t0\n-1\t1\n", NUMBERED),
        ("export.txt", "1\t0\n0\t0\n\t1\n", NUMBERED),
        ("export.txt", "1,0\n0,0\n,1\n", NUMBERED),
        ("export.csv", TWO_TO_A_ROW, IDS),
        ("export.csv", RAW_ZOONIVERSE, IDS),
        ("export.csv", TWO_TASKS, IDS),
        ("export.csv", "annotator,t1.jpg,t2.jpg,t 3.JPG\nr1,oak,elm,\nr2,elm,elm,oak\n", IDS),
        (
            "export.csv",
            re.sub(r"t ?(\d)\.\w+", lambda m: f"{int(m[1]) - 1}", TWO_TO_A_ROW),
            NUMBERED,
        ),
    ],
    ids=range(11),
)
def test_the_recipe_that_an_error_names_reads_every_answer(path, text, ids):
    Path(path).write_text(text)
    assert follow(path, ids) == EXPECTED


@pytest.mark.parametrize("text", ["1,0\n0,0\n-1,1\n0,\n", "oak,elm\nelm,elm\n,oak\nelm,\n"])
def test_the_recipe_for_a_matrix_with_a_header(text):
    Path("export.csv").write_text("r1,r2\n" + text)
    assert follow("export.csv", [*NUMBERED, "3"]) == [*EXPECTED, [3, 0, 0]]


def test_the_recipe_for_several_sheets():
    with pd.ExcelWriter("export.xlsx") as book:
        for who, rows in pd.read_csv(io.StringIO(long())).groupby("annotator"):
            rows[["item", "label"]].to_excel(book, sheet_name=who, index=False)
    assert follow("export.xlsx", IDS) == EXPECTED


def test_naming_half_of_a_row_gets_a_note():
    notes = read(TWO_TO_A_ROW, columns=["Input.image1", "WorkerId", "Answer.image1"]).notes
    assert "'Input.image2' names other items" in " ".join(notes)


# ---- Counts of votes

COUNTS = [[3, 0, 1], [0, 4, 0], [1, 1, 2], [0, 0, 3], [4, 0, 0], [0, 3, 1]]
SIX = [f"{number}.png" for number in range(6)]


def votes(result):
    cells = Counter((item, label) for item, _, label in result.answers.tolist())
    return [[cells[item, label] for label in range(len(result.classes))] for item in range(6)]


def write_counts(header="image,clean,maybe,no", line="{},{},{},{}"):
    rows = [(name, *counts, sum(counts)) for name, counts in zip(SIX, COUNTS, strict=True)]
    Path("counts.csv").write_text(long(header, line, rows))
    return [Path("counts.csv")]


@pytest.mark.parametrize(
    "layout",
    [
        (),
        ("image,no,clean,maybe", "{0},{3},{1},{2}.0"),
        ("image,clean,maybe,no,Grand Total", "{},{},{},{},{}"),
        ("Usage,Image name,clean,maybe,no,Total,true_label", "Training,{},{},{},{},{},1"),
    ],
)
def test_counts_are_read_with_their_flag_and_refused_without(layout):
    paths = write_counts(*layout)
    result = read_counts(paths, SIX)
    assert votes(result) == COUNTS and result.classes == ["clean", "maybe", "no"]
    with pytest.raises(ValueError, match="give --counts"):
        read_answers(paths, SIX)


def test_counts_follow_the_data_sets_classes():
    paths = write_counts()
    result = read_counts(paths, SIX, classes=["No", "yes", "Maybe", "Clean"])
    assert votes(result) == [[no, 0, maybe, clean] for clean, maybe, no in COUNTS]
    with pytest.raises(ValueError, match=r"'maybe' is not a class.*--columns image,,clean,no$"):
        read_counts(paths, SIX, classes=["clean", "no"])
    result = read_counts(paths, SIX, ["clean", "no"], columns=["image", "", "clean", "no"])
    assert votes(result) == [[clean, no] for clean, _, no in COUNTS]


@pytest.mark.parametrize("cell", ["0.5", "-1", "two", "1000000"])
def test_a_cell_that_is_no_count_names_its_row(cell):
    (path,) = write_counts()
    path.write_text(path.read_text().replace("0,4,0", f"0,{cell},0"))
    with pytest.raises(ValueError, match=f"row 3: '{cell}' is not a count"):
        read_counts([path], SIX)


@given(arrays(np.int64, (5, 3), elements=st.integers(0, 6)).filter(np.any))
def test_counts_become_answers_and_count_up_again(counts):
    answers, voters = data.counts_to_answers(torch.tensor(counts))
    item, place, label = answers.unbind(1)
    assert (item * 3 + label).bincount(minlength=15).view(5, 3).tolist() == counts.tolist()
    assert len(answers[:, :2].unique(dim=0)) == len(answers) and place.max() == len(voters) - 1


@given(st.integers(0, 999), st.integers(2, 12), st.integers(2, 6), st.floats(0, 0.9))
def test_annotators_do_not_look_like_counts_and_their_tallies_do(seed, classes, people, noise):
    rng = np.random.default_rng(seed)
    truth = rng.integers(classes, size=(300, 1))
    is_random = rng.random((300, people)) < noise
    labels = np.where(is_random, rng.integers(classes, size=(300, people)), truth)
    assert not data.look_like_counts(labels)
    assert data.look_like_counts(np.eye(classes, dtype=int)[labels].sum(1))


def test_a_class_with_two_columns_of_counts_is_refused(capsys):
    blobs(n=2)
    Path("votes.csv").write_text("item,0,1\n0,3,1\n1,0,4\n")
    command = "--dataset blobs.npz --labels votes.csv --counts --columns item,,0,1,0"
    assert "a class has two of the columns" in refusal(capsys, command)


@pytest.mark.slow
@pytest.mark.draws
@pytest.mark.parametrize("method", ["retina", "crossfit", "crowdlayer"])
def test_a_run_on_counts_learns_and_ranks_nobody(capsys, method):
    blobs(edit=lambda saved: saved.update(labels=np.eye(4)[saved["labels"]].sum(1)))
    assert "--counts" in refusal(capsys, "--dataset blobs.npz")
    summary = run(f"--dataset blobs.npz --counts --epochs 8 --method {method}")
    assert summary["test_accuracy"] > 90 and summary["answers"] == 720
    assert "vote1" not in capsys.readouterr().out
    assert table("run/annotators.csv") == [] and not Path("run/confusions.png").exists()
    assert {row["annotator"] for row in table("run/answers.csv")} == {""}
    assert run("--resume") == summary


def test_the_refusal_of_counts_can_be_overridden():
    assert len(read_answers(write_counts("image,a,b,c"), SIX, may_be_counts=False).answers) == 18


def test_an_array_of_counts_has_the_data_sets_classes_in_order():
    np.save("counts.npy", COUNTS)
    result = read_counts([Path("counts.npy")], list("012345"), classes=["oak", "ash", "elm"])
    assert votes(result) == COUNTS and result.classes == ["oak", "ash", "elm"]


def test_shares_of_votes_get_a_note(capsys):
    labels = blobs(noise=(0.3,) * 5, edit=lambda saved: saved.pop("y_train"))["labels"]
    np.savez("x.npz", x_train=np.eye(240))
    np.save("shares.npy", np.eye(4)[labels].mean(1))
    run("--dataset x.npz --labels shares.npy --method majority --epochs 1")
    assert "give their votes with --counts" in capsys.readouterr().out


def test_a_long_tables_other_columns_are_listed():
    result = read(long("item,annotator,label,mood", "{0},{1},{2},{0}{1}"))
    assert_expected(result)
    assert result.notes == ["r1.csv: the label is in 'label'; ignored mood"]
