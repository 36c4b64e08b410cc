"""Label tables as people save them: what is read, what is noted and what is refused."""

import csv
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retina.answers.reading import read_answers
from retina.tables.errors import Question
from tests.answers.three_items import (
    EXPECTED,
    IDS,
    ROWS,
    WIDE,
    WIDE_ROWS,
    assert_expected,
    long,
    read,
)


def studio(item, annotator, *choices, cancelled=False):
    """A task of Label Studio's JSON export, with one annotation."""
    result = [{"type": "choices", "value": {"choices": choices}}] if choices else []
    done = {"completed_by": annotator, "was_cancelled": cancelled, "result": result}
    return {"id": 7, "data": {"photo": f"/data/upload/4/0badf00d-{item}"}, "annotations": [done]}


def studio_min(item, annotator, choice):
    """A record of Label Studio's JSON-MIN export."""
    return {
        "image": f"/data/local-files/?d=x/{item}",
        "id": 1,
        "tree": choice,
        "annotator": annotator,
        "lead_time": 1.5,
    }


# Each form is the text of one file or more, and holds the answers in ROWS.
FORMS = {
    "long": [long()],
    "wide": [WIDE],
    "crowd-kit, bare CR": [long("worker,task,label", "{1},{0},{2}").replace("\n", "\r")],
    "tabs, capitals": [long("File Name\tWorker ID\tLABEL", "{}\t{}\t{}")],
    "spaces and quotes": [long("item, annotator, label", '"{}", "{}", "{} "')],
    "excel": [
        "\ufeffTrees, 2;;;\r\n"
        "File;r1;r2;r3\r\n"
        "t1.jpg;Oak;ELM ;\r\n"
        ";;;\r\n"
        "T2.JPG;elm; elm;\r\n"
        "t 3.jpg;;oak;\r\n"
    ],
    "separator hint": ["sep=;\n" + long().replace(",", ";")],
    "title of two cells": ["Exported,2026-01-05\n\n" + long()],
    "pandas index": [long(",item,annotator,label", "0,{},{},{}")],
    "unnamed item column": [WIDE.replace("image", "")],
    "unusual item column": [WIDE.replace("image", "Baum")],
    "truth and notes": [
        "image,r1,r2,ground truth,Notes\n"
        't1.jpg,oak,elm,oak,"blurred,\nsorry"\n'
        "t2.jpg,elm,elm\n"
        "t 3.JPG,,oak\n"
    ],
    "repeat": [long(rows=[("t1.jpg", "R1", "elm"), *ROWS])],
    "joined files": [long(rows=ROWS[:2]) + long(rows=ROWS[2:])],
    "two batches": [long(rows=ROWS[:2]), long(rows=ROWS[2:])],
    "no extension": [long().replace(".jpg", "").replace(".JPG", "")],
    "windows paths": [long(line="C:\\scans\\{},{},{}")],
    "one choice as JSON": [long(line='{},{},"{{""choices"": [""{}""]}}"')],
    "one choice as a Python list": [long(line="{},{},['{}']")],
    "full stop, wide and invisible letters": [
        long(
            rows=[
                ("t1.jpg", "r1", "\uff4fak"),
                ("t1.jpg", "r2", "elm."),
                ("t2.jpg", "r1", "elm\u200b"),
                *ROWS,
            ]
        )
    ],
    "metadata beside annotators": [
        long("image,r1,r2,batch,width,height", "{},{},{},1,64,64", WIDE_ROWS)
    ],
    "mturk, answers as JSON": [
        long("Input.url,WorkerId,Answer.taskAnswers", '{},{},"[{{""tree"":{{""label"":""{}""}}}}]"')
    ],
    "pandas records with NaN": [
        json.dumps(
            [{"image": image, "r1": first, "r2": second} for image, first, second in WIDE_ROWS]
        ).replace('""', "NaN")
    ],
    "a file each": [
        "file,species\nt1.jpg,oak\nt2.jpg,elm\n",
        "file,label\nt1.jpg,elm\nt2.jpg,elm\nt 3.JPG,oak\n",
    ],
    "mturk": [
        long(
            "HITId,WorkerId,AssignmentStatus,Input.set,Input.url,"
            "Answer.kind.label,Answer.comment,Approve,Reject",
            "H,{1},Approved,x,https://example.org/a/{0}?sig=1,{2},",
        ).replace("t 3", "t%203")
        + "H,r1,Rejected,x,https://example.org/a/t1.jpg,elm,\n"
    ],
    "toloka": [
        long(
            "INPUT:image\tOUTPUT:result\tGOLDEN:result\tASSIGNMENT:worker_id\tASSIGNMENT:status",
            "{0}\t{2}\t\t{1}\tAPPROVED",
        )
        + "t1.jpg\t\t\tr3\tEXPIRED\n"
    ],
    "studio, a project each": [
        long(
            "annotator,choice,id,image",
            f"1,{{2}},1,/data/upload/{project}/abcdef0{project}-{{0}}",
            [(item, who, label) for item, who, label in ROWS if who == f"r{project}"],
        )
        for project in (1, 2)
    ],
    "studio json": [
        json.dumps(
            [
                *(studio(item, {"id": int(who[1])}, label) for item, who, label in ROWS),
                studio("t1.jpg", 3, cancelled=True),
                studio("t2.jpg", 1),
            ]
        )
    ],
    "studio json-min": [
        json.dumps([studio_min(item, int(who[1]), label) for item, who, label in ROWS])
    ],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_alike(form):
    table = read(*FORMS[form])
    assert table.answers.tolist() == EXPECTED
    assert [name.lower() for name in table.classes] == ["elm", "oak"]
    assert [name[-1] for name in table.annotators] == ["1", "2"]


@pytest.mark.parametrize(
    ("form", "note"),
    [
        ("repeat", "1 repeated"),
        ("mturk", "skipped 1"),
        ("excel", "ignored the columns r3"),
        ("truth and notes", "ground truth, Notes"),
    ],
)
def test_what_is_skipped_is_counted(form, note):
    assert note in " ".join(read(*FORMS[form]).notes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (long() + "t9.jpg,r1,oak\n", "row 7: 't9.jpg' names no item"),
        (long(rows=[("t9.jpg", "r1", "oak"), *ROWS]), "row 2: 't9.jpg' names no item"),
        (long() + "shrubs/t1.jpg,r1,oak\n", "'shrubs/t1.jpg' names no item"),
        (
            long() + "https://example.org/a/t1.jpg,r3,oak\nhttps://example.org/b/t1.jpg,r4,oak\n",
            "another URL",
        ),
        (long() + 't1.jpg,r3,"{""choices"": [""oak"", ""elm""]}"\n', "row 7: .* several choices"),
        (long() + "t1.jpg,r3,oak|elm\n", "row 7: .* several choices"),
        (
            json.dumps([studio("t1.jpg", 1, "oak"), studio("t2.jpg", 1, "oak", "elm")]),
            "row 2: .* several choices",
        ),
        (long() + "t1.jpg,,oak\n", "row 7: .* no annotator"),
        (long() + "t1.jpg,r3,oak,elm\n", "column 4 has no name, but row 7"),
        (long() + "t1.jpg,r3,#REF!\n", "row 7: '#REF!' is a spreadsheet's error"),
        (long() + "t1.jpg,r3,-1\n", "could be a class or no answer"),
        (
            WIDE.replace("oak", "1").replace("elm", "0").replace(",,", ",None,"),
            "row 4: 'None' could be a class",
        ),
        (long().split("\n", 1)[1], "header"),
        (long("Bild,Wer,Art"), "could name the annotator"),
        (long("item,person,label"), "'person' could name the annotator"),
        (
            long("item,annotator,label,answer", "{0},{1},{2},{2}"),
            r"\['label', 'answer'\] could hold the labels",
        ),
        (
            long("left,annotator,label,right", "{},{},{},t1.jpg"),
            r"\['left', 'right'\] could name the item",
        ),
        (WIDE.replace("r2", "label"), "'r1' has the same labels"),
        (WIDE.replace("r2", "R1"), "two columns named"),
        (
            WIDE.replace("r2\n", "r2,seen\n").replace("oak,elm", "oak,elm,in June"),
            "'seen' may be an annotator",
        ),
        (long("item,person_id,label"), "'person_id' tells apart"),
        (WIDE.replace("r1", "Judge"), "'Judge' may name the annotator, or hold"),
        (
            long("image,annotator,tree,label", "{},{},{},oak"),
            r"\['label', 'tree'\] could hold the labels",
        ),
        (long("Input.url,WorkerId,AssignmentStatus", "{},{},Submitted"), "no column seems to hold"),
        (long() + "/a/t1.jpg,r3,oak\n/b/t1.jpg,r4,oak\n", "row 8: .* another URL or path"),
        (long().replace(",oak", ',"oak'), "quote in row 2 runs on"),
        ('image,a,notes\nt1.jpg,oak,"dark\nt2.jpg,elm,"fine"\n', "quote in row 2 runs on"),
        ('image,a,notes,b\nt1.jpg,oak,"dark,elm\nt2.jpg,elm,5"\n', "quote in row 2 runs on"),
        ('image,a,b\nt1.jpg,oak,elm\nt2.jpg,"a\nb",c,d\n', "column 4 has no name, but row 3"),
        (long("item,annotator,label,status", "{},{},{},rejected"), "only cancelled"),
        (long(rows=[("t1.jpg", f"r{i}", f"I think {i}") for i in range(30)]), "free text"),
        (
            long(rows=[("t1.jpg", f"r{i}", f"c{i // 2}") for i in range(10_002)]),
            "limit is 5,000.*free text",
        ),
        (long(rows=[("t1.jpg", f"r{i}", "oak") for i in range(100_001)]), "limit of 100,000"),
        (long().replace("oak", "érable").encode("cp1252"), "not UTF-8"),
        ("", "it is empty"),
        ("item,annotator,label\n", "expected a header"),
        ('[{"item": "t1.jpg"}, 3]', "not a list"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_ambiguity_is_refused_with_its_cause(text, message):
    with pytest.raises(ValueError, match=message) as refusal:
        read(text)
    assert "\n" not in str(refusal.value) or refusal.type is Question


def test_a_column_of_unlike_numbers_is_no_annotator():
    table = read("image,a,b,age\nt1.jpg,1,2,2\nt2.jpg,0,0,41\nt 3.JPG,2,1,35\nt1.jpg,1,1,60\n")
    assert table.annotators == ["a", "b"] and table.classes == ["0", "1", "2"]
    assert "ignored the columns age" in table.notes[0]


def test_columns_can_be_named():
    assert read(long("Bild,Wer,Art"), columns=["bild", "Wer", "Art"]).answers.tolist() == EXPECTED
    wide = WIDE.replace("r2", "label")
    assert read(wide, columns=["image", "", "r1", "label"]).answers.tolist() == EXPECTED
    with pytest.raises(ValueError, match="no column 'who'"):
        read(long(), columns=["item", "who", "label"])


def test_a_named_status_column_holds_labels():
    text = long("item,who,status").replace("oak", "rejected")
    table = read(text, columns=["item", "who", "status"])
    assert table.answers.tolist() == EXPECTED


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        (",a,b\n1,0,1\n2,1,0\n", "012"),
        (",id,a,b\n0,1,0,1\n1,2,1,0\n", "012"),
        ("image,a,b\n001,0,1\n002,1,0\n", ["image.png", "001.png", "002.png"]),
        ("item,worker,label_id,seconds\n1,1,0,8\n1,2,1,9\n2,1,1,7\n2,2,0,8\n", "012"),
    ],
)
def test_numbers_in_every_column(text, ids):
    table = read(text, ids=list(ids))
    assert table.answers.tolist() == [[1, 0, 0], [1, 1, 1], [2, 0, 1], [2, 1, 0]]


@pytest.mark.parametrize("header", [",question,worker,label", "id,question_id,worker,label"])
def test_a_row_counter_is_not_taken_for_the_item(header):
    with pytest.raises(ValueError, match="could name the item"):
        read(header + "\n0,2,a,oak\n1,2,b,elm\n", ids=list("012"))


def test_a_file_name_must_be_unique():
    with pytest.raises(ValueError, match="several items"):
        read(long(), ids=[*IDS, "shrubs/t1.jpg"])


@pytest.mark.parametrize(
    ("first", "second", "classes", "labels"),
    [
        ("10 2.0 -1", "2 10 02", ["2", "10"], [1, 0, 0, 1, 0]),
        ("1 2 3", "1 2 3", ["1", "2", "3"], [0, 0, 1, 1, 2, 2]),
        ("-1 1 1", "1 1 -1", ["-1", "1"], [0, 1, 1, 1, 1, 0]),
        ("[won't/can't] a a", "[won't/can't] a a", ["[won't/can't]", "a"], [0, 0, 1, 1, 1, 1]),
        ("Дуб дуб 榆", "дуб дуб 榆", ["дуб", "榆"], [0, 0, 0, 0, 1, 1]),
        ("é e\u0301 x", "é é x", ["x", "é"], [1, 1, 1, 1, 0, 0]),
    ],
)
def test_labels_beside_numbered_items(first, second, classes, labels):
    rows = zip("012", first.split(), second.split(), strict=True)
    table = read(long("item,a,b", rows=rows), ids=list("012"))
    assert table.classes == classes
    assert table.answers[:, 2].tolist() == labels


def test_named_classes_keep_their_order_and_admit_no_other():
    table = read(long(), classes=["Oak", "ash", "Elm"])
    assert table.classes == ["Oak", "ash", "Elm"]
    assert table.answers[:, 2].tolist() == [0, 2, 2, 2, 0]
    with pytest.raises(ValueError, match="row 3: 'elm' is not a class"):
        read(long(), classes=["oak", "ash"])


@given(
    st.dictionaries(
        st.tuples(st.integers(0, 2), st.integers(0, 3)),
        st.sampled_from(["a b", 'say "x"', "c,d;e", "=1"]),
        min_size=1,
    ),
    st.sampled_from(",;\t"),
    st.permutations(range(3)),
)
def test_what_a_csv_writer_writes_comes_back(tmp_path_factory, given, separator, order):
    path = tmp_path_factory.mktemp("table") / "answers.csv"
    rows = [("item", "annotator", "label")]
    for (item, annotator), label in given.items():
        rows.append((IDS[item], f"r{annotator}", label))
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([row[k] for k in order] for row in rows)
    table = read_answers([path], IDS)
    read_back = {}
    for item, annotator, label in table.answers.tolist():
        number = int(table.annotators[annotator].removeprefix("r"))
        read_back[item, number] = table.classes[label]
    assert read_back == given


def test_a_decimal_comma_joins_no_choices():
    text = long().replace(",", ";").replace("oak", "1,0").replace("elm", "0,0")
    assert read(text).answers.tolist() == EXPECTED


@pytest.mark.parametrize("cell", ["['oak|elm']", "oak\uff0celm"])
def test_joined_choices_are_found_in_any_spelling(cell):
    with pytest.raises(ValueError, match=r"row 7: .* several choices"):
        read(long() + f"t1.jpg,r3,{cell}\n")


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


def test_a_long_tables_other_columns_are_listed():
    result = read(long("item,annotator,label,mood", "{0},{1},{2},{0}{1}"))
    assert_expected(result)
    assert result.notes == ["r1.csv: ignored the columns mood"]
