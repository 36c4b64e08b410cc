"""The recipes in docs/label-tables.md, for the layouts that the readers refuse."""

import io
import json
import re
from pathlib import Path

import pandas as pd
import pytest

from retina.answers.reading import read_answers
from tests.answers import six_items
from tests.answers.three_items import EXPECTED, IDS, NUMBERED, ROWS, as_csv, long, read
from tests.conftest import ROOT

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
    classes = ["0", "1"] if "-1" in Path("answers.csv").read_text() else []
    return read_answers([Path("answers.csv")], ids, classes).answers.tolist()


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
    assert "Input.image2" in " ".join(notes)


def test_the_recipe_for_a_list_of_counts():
    tally = six_items.tally
    text = six_items.per_item("labels", lambda said: [[*tally(said)[:2], 3 - sum(tally(said)[:2])]])
    with pytest.raises(ValueError, match='follow "A list of counts"'):
        six_items.read(text)
    pages = PAGE.split("## Recipes")[1], PAGE.split("### A list of counts")[1]
    code = "\n".join(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1] for page in pages)
    exec(code.replace('["elm", "oak"]', str(six_items.TREES)), {})
    found = six_items.read(Path("answers.csv").read_text(), "--counts")
    expected = [one for one in six_items.UNNAMED if one[2] != "oak"]
    assert [one for one in found if one[2] != "oak"] == expected
