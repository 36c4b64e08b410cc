"""Which columns of a table of items are inputs, and which one names the items."""

from pathlib import Path

import pandas as pd
import pytest

from retina.datasets import item_table
from retina.paper.data import InputError
from tests.datasets.item_tables import (
    AGES,
    COLOURS,
    EXPECTED,
    FILES,
    LONG,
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


@pytest.mark.parametrize(
    ("items", "words", "expected"),
    [
        (frame(text=TEXTS, split="train", truth=TRUTH, label=TRUTH), "", "text:text"),
        (frame(text=TEXTS, source=COLOURS, species=TRUTH), "", "text:text"),
        (frame(headline=TEXTS, url=[f"a.org/{row}" for row in ROWS]), "", "headline:text"),
        (frame(response=TEXTS), "", "response:text"),
        (frame(comment=TEXTS), "", "comment:text"),
        (frame(mass=[f"{age}.521" for age in AGES]), "", "mass:number"),
        (frame(mass=["622", "1.521", "1.52"] * 8), "", "mass:number"),
        (frame(text=COLOURS), "", "text:text"),
        (frame(mass=[*ROWS[1:] + 600, "5.125"]), "", "mass:number"),
        (frame(mass="5.125", age=AGES + 0.5).to_csv(sep=";", index=False), "", "age:number"),
        (frame(size=[f"{age} kg" for age in AGES]), "--inputs size:category", "size:category"),
        (
            frame(age=AGES, category=COLOURS),
            "--inputs age,category",
            "age:number category:category",
        ),
        (frame(premise=TEXTS, claim=TEXTS), "--inputs claim,PREMISE", "claim:text premise:text"),
        (frame(age=AGES, body=COLOURS, truth=ROWS % 2), "", "age:number body:category"),
        (frame(input_volts=AGES, paid=ROWS % 3), "", "input_volts:number paid:number"),
        (frame(age=AGES, code=ROWS % 2), "--inputs *,code", "age:number code:number"),
        (frame(age=AGES).rename(columns={"id": "qid"}).to_csv(), "", "age:number"),
        (frame(age=AGES).rename(columns={"id": "ID_code"}).iloc[:, ::-1], "", "age:number"),
        (frame(text=TEXTS, doc_id=ROWS + 500, url=[f"u{row}" for row in ROWS]), "", "text:text"),
        ("My texts\n\n" + frame(text=TEXTS).to_csv(index=False), "", "text:text"),
        (frame(width=AGES, userId=ROWS, fold=ROWS % 3, target=ROWS % 2), "", "width:number"),
        (frame(age=AGES, text=TEXTS), "--inputs text,age:category", "text:text age:category"),
        (frame(f1=AGES, f2=ROWS / 2, g=AGES), "--inputs f*", "f1:number f2:number"),
        (frame(f1=AGES, label=TRUTH), "--inputs *", "f1:number"),
        (frame(gold=AGES), "--inputs gold:number", "gold:number"),
        (frame(rank=ROWS[::-1] + 1), "--inputs rank", "rank:number"),
        (frame(f1=[f"{age} kg" for age in AGES]), "--inputs f*:category", "f1:category"),
        (frame(age=AGES).rename(columns={"id": "PassengerId"}), "", "age:number"),
        (frame(age=AGES).rename(columns={"id": "key"}), "", "age:number"),
        (frame(age=AGES).set_index(ROWS).to_csv(), "", "age:number"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_which_columns_are_inputs(items, words, expected):
    dataset = read(items, words)
    assert kinds(dataset) == expected
    assert dataset.train.ids == [str(row + 1) for row in ROWS]
    assert said(dataset) == EXPECTED


@pytest.mark.parametrize(
    ("items", "words", "message"),
    [
        (frame(premise=TEXTS, claim=TEXTS), "", "learn from premise, claim"),
        (frame(name=TEXTS, age=AGES), "", "learn from name"),
        (pd.DataFrame({"item": TEXTS, "age": AGES}), "", "learn from item"),
        (frame(document=FILES, age=AGES), "", "learn from document"),
        (pd.DataFrame({"item": [f"Patient {row}" for row in ROWS]}), "", "seems to be an input"),
        (pd.DataFrame({"mass": ROWS * 1e-9, "age": AGES}), "", "no column seems to name"),
        (frame(age=AGES, species=TRUTH), "", "species may hold"),
        (frame(age=AGES, code=ROWS % 2), "", "code may hold ids, answers or true labels"),
        (frame(age=AGES, code=ROWS % 2), "--inputs *", "code may hold"),
        (frame(age=AGES, code=[-1, -1, *ROWS[2:] % 2]), "", "code may hold"),
        (frame(age=AGES, mean_rating=ROWS / 7 % 1), "", "mean_rating may hold"),
        (frame(age=AGES, sku=[f"a{row}" for row in ROWS]), "--inputs *", "sku may hold ids"),
        (frame(age=AGES, is_oak=ROWS % 3 // 2, y=AGES / 3), "", "is_oak, y may hold"),
        (frame(age=AGES, patient=ROWS + 700), "", "patient may hold ids"),
        (frame(age=AGES, comment=[*TEXTS[:5], *[""] * (N - 5)]), "", "learn from comment"),
        (frame(age=AGES, review=[*TEXTS[:11], *[""] * (N - 11)]), "", "learn from review"),
        (frame(age=AGES, comment=TEXTS), "", "learn from comment"),
        (frame(age=AGES, confidence=ROWS / 7 % 1), "", "confidence may hold"),
        (frame(text=TEXTS, item_id=ROWS), "", r"\['item_id', 'id'\] could name the"),
        (frame(text=TEXTS, number=ROWS).to_csv(), "", "'number'. could name the items"),
        (frame(age=AGES, height=AGES).drop(columns="id"), "", "no column seems to name"),
        (frame(age=AGES, label=TRUTH), "--inputs age,label", "'label' seems to hold"),
        (frame(age=AGES), "--inputs age,id", "'id' seems to hold ids"),
        (frame(age=AGES), "--inputs id:number --columns id,annotator,label", "in --columns too"),
        (frame(age=AGES), "--inputs weight", "no column 'weight'; it has id, age"),
        (frame(age=AGES, text=""), "--inputs text", "'text' is empty"),
        (frame(vector="[1, 2]"), "--inputs vector", "holds lists"),
        (frame(age=[*AGES[1:], "old"]), "", "row 25: 'old' in 'age' is no plain number"),
        (frame(age=[*AGES[1:], "inf"]), "", "'inf' in 'age' is no plain number"),
        (frame(age=[*AGES[1:], "1,234"]), "", "'1,234' in 'age' is no plain number"),
        (
            frame(pay=[*ROWS[1:] + 600, "1.521"]).to_csv(sep=";", index=False),
            "",
            "'1.521' in 'pay' .* may mark thousands",
        ),
        (frame(age=AGES, weight=[f"{age} kg" for age in AGES]), "", "'weight' holds dates, or num"),
        (frame(age=AGES, day=[f"2024-01-{age}" for age in AGES]), "", "'day' holds dates"),
        (
            frame(age=AGES, day=[f"{age}/1/24 9:30" for age in AGES]),
            "--inputs *",
            "'day' holds dates",
        ),
        (frame(age=AGES, category=COLOURS, time=AGES / 9), "", "learn from category, time"),
        (frame(age=AGES, store_id=ROWS % 3), "", "learn from store_id"),
        (frame(age=AGES, vector=[[row, 1] for row in ROWS.tolist()]), "", "learn from vector"),
        (
            frame(age=AGES, colour=COLOURS).to_csv(index=False)[:-7],
            "",
            "row 25 ends before 'colour'",
        ),
        (frame(age="31,98", pay="1.521"), "--inputs age,pay", "'1.521' in 'pay' .* thousands"),
        (frame(price=[f"${age}" for age in AGES]), "", "row 2: .* is no plain number"),
        (frame(text=TEXTS).assign(id=[*ROWS[1:], 3]), "", "'3' has other inputs in row 25"),
        (frame(text=TEXTS).assign(id=[*ROWS[1:], ""]), "", "row 25: '' is where the row's id"),
        ("id,text\n1,Fine\n2,Hello, world\n3,Fine\n", "", "row 3 has a value .* quotes"),
        ('id\ttext\n1\t"Hello\n2\tA "b" c\n3\tFine\n', "", "quote in row 2 runs on"),
        ("id,text\n", "", "expected a header and rows"),
        (frame(age=AGES).to_csv(index=False) + "TOTAL:,546\n", "", "row 26: 'TOTAL:' looks like"),
        (frame(age=AGES).to_csv(index=False) + "\nSum,546\nBy me\n", "", "row 27: 'Sum' looks"),
        (frame(text=TEXTS).to_csv(index=False) + "(24 rows)\n", "", "row 26: .* or a note"),
        (f"```csv\n{frame(text=TEXTS).to_csv(index=False)}```\n", "", "row 27: '```' looks like"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_doubt_is_refused_with_its_cause(items, words, message):
    with pytest.raises(InputError, match=message):
        read(items, words)


@pytest.mark.parametrize("has_flag", [False, True])
@pytest.mark.parametrize("inputs", [{"text": TEXTS}, {"age": AGES}], ids=["text", "age"])
@pytest.mark.parametrize(
    ("key", "form"),
    [
        ("item", "Patient {}"),
        ("id", "Ticket {}"),
        ("document", "doc_{}"),
        ("document", "scans/doc{}.txt"),
        ("document", "https://example.org/s/{}"),
        ("document", "Report {}"),
    ],
)
def test_an_id_that_looks_like_a_text_is_no_input(key, form, inputs, has_flag):
    def renamed(rows):
        return rows.assign(id=rows["id"].map(form.format)).rename(columns={"id": key})

    words = f"--columns {key},annotator,label" if has_flag else ""
    dataset = read(renamed(frame(**inputs)), words, renamed(LONG))
    assert [column.name for column in dataset.train.columns] == list(inputs)
    assert dataset.train.ids[0] == form.format(1) and said(dataset) == EXPECTED


@pytest.mark.parametrize(
    ("both", "words", "expected"),
    [
        (LONG.merge(frame(text=TEXTS, truth=TRUTH)), "", "text:text"),
        (UNNUMBERED, "", "text:text"),
        (LONG.merge(frame(text=TEXTS)).assign(id=range(3 * N)), "", "text:text"),
        (
            LONG.merge(frame(age=AGES, colour=COLOURS)),
            "--inputs age,colour",
            "age:number colour:category",
        ),
        (LONG.merge(frame(response=TEXTS)), "", "response:text"),
        (LONG.merge(frame(text=TEXTS)).rename(columns=TURK), "", "Input.text:text"),
        (UNNUMBERED.rename(columns=TURK).assign(HITTypeId="3A"), "", "Input.text:text"),
        (
            UNNUMBERED.rename(columns=TURK).assign(WorkTimeInSeconds=range(3 * N)),
            "--columns Input.text,WorkerId,Answer.tree",
            "Input.text:text",
        ),
        (UNNUMBERED.assign(_session_id=UNNUMBERED["annotator"]), "", "text:text"),
        (WIDE.assign(text=TEXTS), "", "text:text"),
        (
            WIDE.assign(age=AGES, colour=COLOURS),
            "--inputs age,colour",
            "age:number colour:category",
        ),
        (WIDE.assign(age=AGES), "--columns id,,r* --inputs age", "age:number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_file_holds_items_and_answers(both, words, expected):
    dataset = read(both, words, labels=None)
    assert kinds(dataset) == expected and len(dataset.train) == N
    assert said(dataset) == EXPECTED


def test_annotators_columns_are_not_taken_for_features():
    with pytest.raises(InputError, match="with --columns and --inputs"):
        read(WIDE.assign(age=AGES), labels=None)


def test_a_text_that_few_items_have_is_no_evident_input():
    both = WIDE.assign(feedback=[*TEXTS[:11], *[""] * (N - 11)])
    with pytest.raises(InputError, match="no one text is evidently the input"):
        read(both, labels=None)


def test_a_true_label_beside_annotators_is_asked_about():
    with pytest.raises(InputError, match="annotators, beside 'label'"):
        read(WIDE.assign(text=TEXTS, label=TRUTH), labels=None)


@pytest.mark.parametrize(
    ("person", "words"), [("annotator", ""), ("reviewer", "--columns id,reviewer,label")]
)
def test_with_one_answer_to_an_item_a_column_may_be_about_the_answer(person, words):
    export = frame(
        label=TRUTH, age=AGES + ROWS / 32, WorkTimeInSeconds=ROWS % 5, **{person: COLOURS}
    )
    with pytest.raises(InputError, match="Name them with --inputs"):
        read(export, words, labels=None)
    assert kinds(read(export, f"{words} --inputs age", labels=None)) == "age:number"


def test_an_id_for_each_answer_is_asked_about():
    export = UNNUMBERED.rename(columns={"annotator": "reviewer"}).to_csv(index_label="id")
    with pytest.raises(InputError, match="'text' repeats, so 'id' may number the answers"):
        read(export, labels=None)
    assert said(read(export, "--columns text,reviewer,label", labels=None)) == EXPECTED


def test_a_workbooks_formulas_without_values_are_asked_about():
    frame(age=AGES, ratio="=B2/2").to_excel("items.xlsx", index=False)
    with pytest.raises(InputError, match="If it has formulas"):
        item_table.read_items(Path("items.xlsx"), (), (), False, print)


def test_the_last_of_many_inputs_is_printed():
    frame(**{f"f{number}": AGES for number in range(40)}).to_csv("items.csv", index=False)
    lines = []
    item_table.read_items(Path("items.csv"), (), (), False, lines.append)
    assert "f4 (number), 30 more, f35" in lines[0] and lines[0].endswith("f39 (number)")
