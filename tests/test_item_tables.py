"""A table of items as --dataset: which columns are inputs, and what becomes of their cells."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import flags
import predict
import prepare
import retina
from answers import inputs, item_table
from console import keep_quiet
from data import Column, InputError
from tests.conftest import checkpoint, refusal, run, same_weights, stop_after, table, write_rows

N = 24
ROWS = np.arange(N)
TEXTS = [f"Message number {row}, which says a thing or two" for row in ROWS]
FILES = [f"{'abcdefghijklmnopqrstuvwx'[row]}.pdf" for row in ROWS]
TRUTH = np.array(["oak", "elm"])[ROWS % 2]
OTHER = np.array(["oak", "elm"])[(ROWS + (ROWS % 5 == 0)) % 2]
AGES = 20 + ROWS % 7
COLOURS = np.array(["red", "green", "blue"])[ROWS % 3]
PEOPLE = {"r1": TRUTH, "r2": TRUTH, "r3": OTHER}
WIDE = pd.DataFrame({"id": ROWS + 1} | PEOPLE)
LONG = WIDE.melt("id", var_name="annotator", value_name="label")


def read(items, words="", labels=LONG):
    """The data set, for frames or files' texts. With no `labels`, one file holds both."""
    for name, content in [("items.csv", items), ("export.csv", labels)]:
        if content is not None:
            text = content if isinstance(content, str) else content.to_csv(index=False)
            Path(name).write_text(text, "utf-8")
    source = "items.csv" if labels is None else "export.csv"
    command = shlex.split(f"--dataset items.csv --labels {source} {words}")
    return prepare.read(flags.parse(command), keep_quiet)[1]


def frame(**columns):
    return pd.DataFrame({"id": ROWS + 1} | columns)


def new_items(content, name="new.csv"):
    """As predict.py reads them, for a run on one text."""
    Path(name).write_text(content)
    learnt = [{"name": "Input.text", "kind": "text"}]
    return item_table.read_new_items(Path(name), learnt, keep_quiet)


def kinds(dataset):
    return " ".join(f"{name}:{kind}" for name, kind, _ in dataset.train.columns)


def said(dataset):
    """The answers, by the item's row and the annotator's name."""
    rows = dataset.answers.tolist()
    return {(item, dataset.annotators[who]): dataset.classes[label] for item, who, label in rows}


EXPECTED = {(row, name): labels[row] for name, labels in PEOPLE.items() for row in ROWS}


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
        (frame(premise=TEXTS, claim=TEXTS), "", "among premise, claim; give --inputs"),
        (frame(name=TEXTS, age=AGES), "", "among name, age; give --inputs"),
        (pd.DataFrame({"item": TEXTS, "age": AGES}), "", "among age, item; give --inputs"),
        (frame(document=FILES, age=AGES), "", "among document, age; give --inputs"),
        (pd.DataFrame({"item": [f"Patient {row}" for row in ROWS]}), "", "which columns are in"),
        (pd.DataFrame({"mass": ROWS * 1e-9, "age": AGES}), "", "no column names the items"),
        (frame(age=AGES, species=TRUTH), "", "species may hold .*--inputs age,"),
        (frame(age=AGES, code=ROWS % 2), "", "code may hold ids, answers or true labels"),
        (frame(age=AGES, code=ROWS % 2), "--inputs *", "code may hold"),
        (frame(age=AGES, code=[-1, -1, *ROWS[2:] % 2]), "", "code may hold"),
        (frame(age=AGES, mean_rating=ROWS / 7 % 1), "", "mean_rating may hold"),
        (frame(age=AGES, sku=[f"a{row}" for row in ROWS]), "--inputs *", "sku may hold ids"),
        (frame(age=AGES, is_oak=ROWS % 3 // 2, y=AGES / 3), "", "is_oak, y may hold"),
        (frame(age=AGES, patient=ROWS + 700), "", "patient may hold ids"),
        (frame(age=AGES, comment=[*TEXTS[:5], *[""] * (N - 5)]), "", "among age, comment; give"),
        (frame(age=AGES, comment=TEXTS), "", "among age, comment; give"),
        (frame(age=AGES, confidence=ROWS / 7 % 1), "", "confidence may hold"),
        (frame(text=TEXTS, item_id=ROWS), "", r"names the items among \['item_id', 'id'\]"),
        (frame(text=TEXTS, number=ROWS).to_csv(), "", "names the items among .*'number'"),
        (frame(age=AGES, height=AGES).drop(columns="id"), "", "no column names the items"),
        (frame(age=AGES, label=TRUTH), "--inputs age,label", "'label' seems to hold"),
        (frame(age=AGES), "--inputs age,id", "'id' seems to hold ids"),
        (frame(age=AGES), "--inputs weight", "no column 'weight'; it has id, age"),
        (frame(age=AGES, text=""), "--inputs text", "'text' is empty"),
        (frame(vector="[1, 2]"), "--inputs vector", "holds lists"),
        (frame(age=[*AGES[1:], "old"]), "", "row 25: 'old' in 'age' is no plain number"),
        (frame(age=[*AGES[1:], "inf"]), "", "'inf' in 'age' is no plain number"),
        (frame(age=[*AGES[1:], "1,234"]), "", "'1,234' in 'age' is no plain number"),
        (frame(pay=[*ROWS[1:] + 600, "1.521"]), "", "'1.521' in 'pay' .* may mark thousands"),
        (frame(age="31,98", pay="1.521"), "--inputs age,pay", "'1.521' in 'pay' .* thousands"),
        (frame(price=[f"${age}" for age in AGES]), "", "row 2: .* is no plain number"),
        (frame(text=TEXTS).assign(id=[*ROWS[1:], 3]), "", "row 25: '3' in 'id' has another 'text'"),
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
    ("content", "ids"),
    [
        ("id,text\n1,Fine\n2,\n", ["1", "2"]),
        ("id,text\nAnn Lee,Fine\nBo Li,\n", ["Ann Lee", "Bo Li"]),
        ("id,text\n1,Fine\nextra,Total\n", ["1", "extra"]),
        ("id,text\ntotal,Fine\n", ["total"]),
        ("text\nFine\nAverage\n", ["Fine", "Average"]),
    ],
)
def test_a_last_item_is_no_footer(content, ids):
    assert new_items(content).ids == ids


def test_a_table_past_the_limit_is_refused_unread(capsys):
    with open("items.csv", "wb") as file:
        file.truncate(250 * 10**6 + 1)
    assert "limit of 250 MB" in refusal(capsys, "--dataset items.csv --labels items.csv")
    assert "needs --labels" in refusal(capsys, "--dataset items.csv")
    assert "names columns of a table" in refusal(capsys, "--inputs text")


UNNUMBERED = LONG.merge(frame(text=TEXTS)).drop(columns="id")
TURK = {"id": "Input.id", "text": "Input.text", "annotator": "WorkerId", "label": "Answer.tree"}


@pytest.mark.parametrize(
    ("both", "words", "expected"),
    [
        (LONG.merge(frame(text=TEXTS, truth=TRUTH)), "", "text:text"),
        (UNNUMBERED, "", "text:text"),
        (LONG.merge(frame(text=TEXTS)).assign(id=range(3 * N)), "", "text:text"),
        (LONG.merge(frame(age=AGES, colour=COLOURS)), "", "age:number colour:category"),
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
        (WIDE.assign(age=AGES), "--columns id,,r1,r2,r3", "age:number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_file_holds_items_and_answers(both, words, expected):
    dataset = read(both, words, labels=None)
    assert kinds(dataset) == expected and len(dataset.train) == N
    assert said(dataset) == EXPECTED


def test_annotators_columns_are_not_taken_for_features():
    with pytest.raises(InputError, match="among r1, r2, r3, age; give --inputs"):
        read(WIDE.assign(age=AGES), labels=None)


def test_a_true_label_is_not_offered_only_as_an_annotator():
    with pytest.raises(InputError, match="--columns id,,r1,r2,r3 if 'label' is the truth"):
        read(WIDE.assign(text=TEXTS, label=TRUTH), labels=None)


@pytest.mark.parametrize(
    ("person", "words"), [("annotator", ""), ("reviewer", "--columns id,reviewer,label")]
)
def test_with_one_answer_to_an_item_a_column_may_be_about_the_answer(person, words):
    export = frame(label=TRUTH, age=AGES, WorkTimeInSeconds=ROWS % 5, **{person: COLOURS})
    with pytest.raises(InputError, match="among age, WorkTimeInSeconds; give --inputs"):
        read(export, words, labels=None)
    assert kinds(read(export, f"{words} --inputs age", labels=None)) == "age:number"


def test_an_id_for_each_answer_is_pointed_out():
    def printed(*layout):
        lines = []
        item_table.read_items(Path("items.csv"), (), layout, True, lines.append)
        return " ".join(lines)

    UNNUMBERED.rename(columns={"annotator": "reviewer"}).to_csv("items.csv", index_label="id")
    assert "72 items have only 24 distinct inputs; if 'id' numbers" in printed()
    assert "distinct" not in printed("text", "reviewer", "label")


@pytest.mark.parametrize("name", ["items.jsonl", "items.xlsx", "items.tsv"])
def test_other_formats(name):
    items = frame(text=TEXTS, age=AGES / 2)
    items.to_json("items.jsonl", orient="records", lines=True)
    items.to_excel("items.xlsx", index=False)
    items.to_csv("items.tsv", sep="\t", index=False, decimal=",")
    text, age = item_table.read_items(Path(name), ["text", "age"], (), False, keep_quiet).columns
    assert text.cells == TEXTS
    assert inputs.features(age, inputs.learn(age), print)[:, 0].tolist() == list(AGES / 2)


def test_a_label_studio_export_holds_both():
    def annotation(name, row):
        return {"completed_by": name, "result": [{"value": {"choices": [PEOPLE[name][row]]}}]}

    tasks = [
        {"data": {"text": TEXTS[row]}, "annotations": [annotation(name, row) for name in PEOPLE]}
        for row in ROWS
    ]
    Path("tasks.json").write_text(json.dumps(tasks))
    _, dataset = prepare.read(flags.parse(["--dataset=tasks.json", "--labels=tasks.json"]))
    assert dataset.train.columns[0].cells == TEXTS and said(dataset) == EXPECTED


@pytest.mark.parametrize("name", ["Input.text", "Input.sentence"])
def test_an_export_without_ids_is_matched_by_its_texts(name):
    export = UNNUMBERED.iloc[::-1].assign(WorkTimeInSeconds=7)  # which is an item's id too
    dataset = read(frame(text=TEXTS), labels=export.rename(columns=TURK | {"text": name}))
    assert dataset.train.ids[0] == "1" and said(dataset) == EXPECTED


def test_a_text_that_two_items_have_names_neither():
    with pytest.raises(InputError, match=r"row 2: 'Message number 0.* the text of several items"):
        read(frame(text=[*TEXTS[:-1], TEXTS[0]]), labels=UNNUMBERED)


def test_answers_may_have_the_name_of_an_input():
    numbered = pd.DataFrame({"id": ROWS + 1, 0: AGES, 1: AGES / 2})
    dataset = read(numbered, labels=WIDE.set_axis(["id", 0, 1, 2], axis=1))
    assert kinds(dataset) == "0:number 1:number" and len(dataset.answers) == 3 * N
    export = LONG.rename(columns={"label": "tree"})
    with pytest.raises(InputError, match=r"tree may hold .* --inputs age,"):
        read(frame(age=AGES, tree=TRUTH), "--columns id,annotator,tree", export)


@pytest.mark.parametrize("feature", [ROWS // 2 % 2, AGES], ids=["like answers", "a count"])
@pytest.mark.parametrize("second", [ROWS % 2, [0, *[""] * (N - 1)]], ids=["full", "sparse"])
def test_a_numbered_annotator_is_no_numbered_feature(feature, second):
    items = frame(**{"0": AGES / 2, "1": feature})
    answers = frame(**{"0": ROWS % 2, "1": second, "2": ROWS % 2})
    assert read(items, "--inputs 0,1", answers).annotators == ["0", "1", "2"]


def test_numbered_features_may_be_shown_beside_the_answers():
    items = frame(**{"0": AGES + 0.123456, "1": ROWS // 2 % 2})
    assert said(read(items, labels=WIDE.merge(items.round(3)).iloc[::-1])) == EXPECTED
    with pytest.raises(InputError, match="is not that item's '0'"):
        read(items, labels=LONG.merge(items.round(3)).assign(id=LONG["id"] % N + 1))


def test_a_runs_labels_come_back_without_their_confidence():
    checked = frame(label=OTHER, votes="oak: 3", trusted=True)
    checked.head(5).to_csv("checked.csv", index=False)
    dataset = read(frame(votes=AGES), "--inputs votes --trusted checked.csv")
    assert [dataset.classes[label] for label in dataset.trusted[:5]] == list(OTHER[:5])


@pytest.mark.parametrize("column", [{"confidence": AGES / 99}, {"text": ["a\r\n2,3,4,5,b"] * N}])
def test_a_runs_own_labels_come_back(column):
    frame(**column).to_json("items.jsonl", orient="records", lines=True)
    LONG.to_csv("export.csv", index=False)
    checked = pd.DataFrame({"item": ROWS + 1, "label": OTHER, "confidence": 0.5, "votes": "oak: 3"})
    checked.assign(text=column.get("text", "")).head(5).to_csv("checked.csv", index=False)
    (name,) = column
    words = f"--dataset items.jsonl --labels export.csv --trusted checked.csv --inputs {name}"
    _, dataset = prepare.read(flags.parse(words.split()), keep_quiet)
    assert [dataset.classes[label] for label in dataset.trusted[:5]] == list(OTHER[:5])


@pytest.mark.parametrize("name", ["text", "sentence"])
def test_two_swapped_ids_are_noticed(name):
    export = LONG.merge(frame(**{name: TEXTS})).replace({"id": {5: 6, 6: 5}})
    with pytest.raises(InputError, match=r"number 4, .* has another id in --dataset"):
        read(frame(text=TEXTS), labels=export)


@pytest.mark.parametrize("column", [{"text": TEXTS}, {"age": AGES + 0.123456}])
def test_a_test_file_whose_ids_start_again_is_refused(column):
    ((name, cells),) = column.items()
    others = [f"Another {text}" for text in cells] if name == "text" else cells + 30
    frame(**{name: others}, label=TRUTH).head(9).to_csv("test.csv", index=False)
    with pytest.raises(InputError, match=f"not that item's '{name}' .* test items too"):
        read(frame(**column), "--test-labels test.csv")
    resaved = [f"'{text.upper()} '" for text in cells] if name == "text" else cells.round(2)
    frame(**{name: resaved}, label=TRUTH).head(9).to_csv("test.csv", index=False)
    assert len(read(frame(**column), "--test-labels test.csv").test) == 9


@pytest.mark.parametrize("ids", [LONG["id"] % N + 1, LONG["id"] + 1], ids=["known", "one unknown"])
def test_a_tools_own_ids_are_not_taken_for_ours(ids):
    export = LONG.assign(text=LONG["id"].map(dict(enumerate(TEXTS, 1))), id=ids)
    with pytest.raises(InputError, match=r"another id in --dataset.*--columns text,"):
        read(frame(text=TEXTS), labels=export)
    dataset = read(frame(text=TEXTS), "--columns text,annotator,label", export)
    assert dataset.train.ids == TEXTS and said(dataset) == EXPECTED


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    texts=st.lists(st.text("ab é\n,;|\t\"'=", max_size=30), min_size=2, max_size=6),
    separator=st.sampled_from(",;\t"),
)
def test_any_text_comes_back_as_it_was_saved(texts, separator):
    texts = [f"A{text}z 1,000" for text in texts]
    write_rows("items.csv", "id,text", enumerate(texts), delimiter=separator)
    items = item_table.read_items(Path("items.csv"), ["text"], (), False, keep_quiet)
    assert items.columns == [Column("text", "text", texts)]


def test_a_text_of_several_lines_may_mention_an_id():
    texts = [f"{text}\nI paid 1,000, and got 2, or 3" for text in TEXTS]
    dataset = read(LONG.merge(frame(text=texts)), labels=None)
    assert dataset.train.columns[0].cells == texts and said(dataset) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("new.tsv", 'kind\ttext\na\t"Hello\nb\tA disk of 5"\na\tFine\n'),
        ("new.txt", 'text\n"Hello\nA disk of 5"\nFine\n'),
        ("new.csv", 'text\n"Hello\nHe said "no" to it\nFine\n'),
    ],
)
def test_stray_quotes_lose_no_rows(name, content):
    with pytest.raises(InputError, match="quote in row 2 runs on"):
        new_items(content, name)


@pytest.mark.parametrize(
    "twist", ["", "a third class", "known for a part", "marked or blank", "with slips"]
)
def test_the_truth_is_noticed_beside_a_poor_crowd_and_a_coin_is_not(twist):
    rng = np.random.default_rng(0)
    truth, coin = rng.integers(2, size=(2, 400))
    answers = pd.DataFrame(truth[:, None] ^ (rng.random((400, 3)) < 0.35), columns=list(PEOPLE))
    if twist == "a third class":
        answers.iloc[:2, 0] = 2
    if twist == "known for a part":
        truth = np.where(np.arange(400) % 4, np.nan, truth)
    if twist == "marked or blank":
        truth = np.where(truth, "x", "")
    if twist == "with slips":
        truth[:3] = coin[:3] = [7, 8, 9]
    items = pd.DataFrame({"coin": coin, "is_fraud": truth}).to_csv(index_label="item")
    with pytest.raises(InputError, match=r": is_fraud may hold .* --inputs coin,"):
        read(items, labels=answers.to_csv(index_label="item"))


def test_a_sparse_column_of_many_values_is_seldom_taken_for_the_truth():
    rng = np.random.default_rng(0)
    truth = rng.integers(10, size=(300, 1))
    given = np.where(rng.random((300, 3)) < 0.6, truth, rng.integers(10, size=(300, 3)))
    answers = pd.DataFrame(given, columns=list(PEOPLE)).to_csv(index_label="item")
    dice = pd.DataFrame(rng.integers(10, size=(25, 20))).add_prefix("die").reindex(range(300))
    items = dice.assign(code=pd.Series(truth[:25, 0])).to_csv(index_label="item")
    with pytest.raises(InputError, match=": code may hold"):
        read(items, labels=answers)


def test_the_last_of_many_inputs_is_printed():
    frame(**{f"f{number}": AGES for number in range(40)}).to_csv("items.csv", index=False)
    lines = []
    item_table.read_items(Path("items.csv"), (), (), False, lines.append)
    assert "f4 (number), 30 more, f35" in lines[0] and lines[0].endswith("f39 (number)")


def test_a_workbooks_sheet_of_items_is_found_and_two_are_refused():
    with pd.ExcelWriter("items.xlsx") as book:
        pd.DataFrame({"Read me": ["Made on Monday"]}).to_excel(book, sheet_name="notes")
        frame(text=TEXTS).to_excel(book, sheet_name="train", index=False)
    assert len(item_table.read_items(Path("items.xlsx"), (), (), False, keep_quiet)) == N
    with pd.ExcelWriter("items.xlsx", mode="a") as book:
        frame(text=TEXTS).to_excel(book, sheet_name="more", index=False)
    with pytest.raises(InputError, match=r"the sheets \['train', 'more'\]"):
        item_table.read_items(Path("items.xlsx"), (), (), False, keep_quiet)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (["a text", 1.5] * 12, "'1.5' in the column 'text' of x is no text"),
        (pd.DataFrame({"age": AGES, "tags": [{"a": 1}] * N}), "'tags' of x is no category"),
        (pd.DataFrame({"age": AGES, "day": pd.date_range("2020", periods=N)}), "'day' of x is no"),
        (frame(colour=COLOURS), "'id' of x seems to hold ids"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_estimator_makes_no_text_of_other_things(x, message):
    with pytest.raises(ValueError, match=message):
        retina.RetinaClassifier().fit(x, TRUTH)


def test_the_estimator_takes_numbers_with_gaps():
    x = pd.DataFrame({"age": np.where(TRUTH == "oak", np.nan, AGES)})
    model = retina.RetinaClassifier(method="majority", epochs=20).fit(x, TRUTH)
    assert model.score(x, TRUTH) == 1


@pytest.mark.parametrize("gap", [np.nan, None, pd.NA])
def test_a_gap_may_first_come_in_prediction(gap):
    x = pd.DataFrame({"age": AGES, "height": ROWS % 2})
    model = retina.RetinaClassifier(method="majority", epochs=20).fit(x, TRUTH)
    found = model.predict_proba(x.assign(age=gap))
    assert np.allclose(found, model.predict_proba(x.assign(age=AGES.mean())), atol=1e-5)


def test_true_is_one():
    learnt = inputs.learn(Column("paid", "category", ["True", "False"]))
    found = inputs.features(Column("paid", "category", ["1", "0.0", "TRUE"]), learnt, print)
    assert found.tolist() == [[0, 1], [1, 0], [0, 1]]


def test_gaps_and_unseen_categories():
    age = inputs.learn(Column("age", "number", ["1", "", "2", "NA", "9"]))
    assert age["median"] == 2
    found = inputs.features(Column("age", "number", ["1,5", "?", "-1e3"]), age, print)
    assert found.tolist() == [[1.5, 0], [2, 1], [-1000, 0]]

    notes = []
    colour = inputs.learn(Column("colour", "category", ["Red", "blue", "", "red"]))
    new = Column("colour", "category", ["RED", "pink", "", "blue"])
    assert inputs.features(new, colour, notes.append).tolist() == [[0, 1], [0, 0], [0, 0], [1, 0]]
    assert notes == ["note: 1 unseen values in 'colour' count as gaps: pink"]


def orders(count, seed):
    """Made-up orders, whose class needs a number and a category."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"kilograms": rng.uniform(0, 100, count).round(1)})
    rows["kilometres"] = np.where(rng.random(count) < 0.2, np.nan, rng.uniform(0, 50, count))
    rows["packing"] = rng.choice(["envelope", "box", "crate", "pallet"], count)
    truth = np.where(rows["packing"] == "pallet", "lorry", np.where(rows.kilograms < 50, "a", "b"))
    guesses = rng.choice(["a", "b", "lorry"], (count, 3))
    return rows, truth, np.where(rng.random((count, 3)) < 0.3, guesses, truth[:, None])


def test_a_run_on_features_predicts_by_column_name(capsys):
    rows, _, answers = orders(300, seed=0)
    rows.to_csv("items.csv", index_label="order_id")
    pd.DataFrame(answers, columns=list(PEOPLE)).to_csv("export.csv", index_label="item")
    command = "--dataset items.csv --labels export.csv --method crossfit --epochs 20"
    run(command)
    assert "kilograms (number), kilometres (number), packing (category)" in capsys.readouterr().out
    assert checkpoint()["preprocessing"]["columns"][2]["values"][0] == "box"

    new, truth, _ = orders(200, seed=1)
    new.loc[0, "packing"] = "sack"
    new.assign(remark="x").iloc[:, ::-1].to_csv("new.csv", index=False)
    predict.main(["run", "new.csv", "--out", "found.csv"])
    assert "unseen values in 'packing' count as gaps: sack" in capsys.readouterr().err
    found = pd.read_csv("found.csv")
    assert found["item"].tolist() == list(range(200)) and (found["label"] == truth).mean() > 0.85
    assert np.allclose(retina.load("run")(new).amax(1), found["confidence"], atol=1e-3)
    model = retina.RetinaClassifier(method="crossfit", epochs=20).fit(rows, answers)
    assert np.allclose(model.predict_proba(new).max(1), found["confidence"], atol=1e-3)

    new.drop(columns="packing").to_csv("new.csv")
    assert "no column 'packing'" in refusal(capsys, "run new.csv", predict.main)
    np.savez("new.npz", x_train=np.zeros((2, 8)))
    assert "trained on a table" in refusal(capsys, "run new.npz", predict.main)
    with pytest.raises(ValueError, match="no column 'packing'"):
        model.predict(new.drop(columns="packing"))


def test_a_run_on_a_table_resumes_only_with_its_inputs(capsys):
    read(frame(age=AGES, colour=COLOURS))
    command = "--dataset items.csv --labels export.csv --epochs 3 --inputs age:category"
    run(command, "whole")
    with stop_after(1):
        run(command)
    assert "training items differ" in refusal(capsys, "--out run --resume --inputs age")
    run("--resume")
    assert same_weights("run", "whole")
    read(frame(age=AGES + 1, colour=COLOURS))
    assert "training items differ" in refusal(capsys, "--out run --resume")


def test_test_items_teach_the_columns_nothing():
    read(frame(age=ROWS / 2, colour=[*COLOURS[:-1], "pink"]))
    frame(age=ROWS / 2, truth=TRUTH).tail(11).to_csv("test.csv", index=False)
    run("--dataset items.csv --labels export.csv --test-labels test.csv --epochs 1")
    age, colour = checkpoint()["preprocessing"]["columns"]
    assert age["median"] == 3 and colour["values"] == ["blue", "green", "red"]
    assert [row for row in table("run/sample.csv") if int(row["item"]) > 13] == []
    assert torch.isfinite(checkpoint()["preprocessing"]["mean"]).all()


@pytest.mark.parametrize(
    "content",
    [
        'text\n"a, b"\nc; d\nc; d\n',
        "Text\na, b\nc; d\nc; d\n",
        'n;text\n1.5;a, b\n2;"c; d"\n2;"c; d"',
    ],
)
def test_new_texts_need_no_id_and_keep_their_rows(content):
    items = new_items(content)
    assert items.ids == items.columns[0].cells == ["a, b", "c; d", "c; d"]


@pytest.mark.parametrize(
    ("content", "item"),
    [
        ("Answer.text,text\nno,Hello\n", "Hello"),
        ("mood,text\nglad,Hello\n", "Hello"),
        ("sku,text\n\nA1,Hello\n", "A1"),
        ('{"text": "Hello"}', "Hello"),
        ('[{"data": {"text": "Hello", "id": 7}}]', "7"),
        ('[{"id": 7, "data": {"text": "Hello"}}]', "7"),
        ('[{"id": 1, "data": {"text": "Hello", "ID": 7}}]', "7"),
        ("id,text\nTicket 7,Hello\n", "Ticket 7"),
    ],
)
def test_which_columns_of_new_items_are_read(content, item):
    items = new_items(content)
    assert items.ids == [item] and items.columns[0].cells == ["Hello"]


def test_new_texts_without_a_header_are_told_to_add_one():
    with pytest.raises(InputError, match="add a first row of column names"):
        new_items("Good morning\nHello, world\nBye\n", "new.txt")


@pytest.mark.parametrize("gap", ["", '""', "text"])
def test_a_lost_row_does_not_shift_the_rest(gap):
    with pytest.raises(InputError, match="row 3 is empty or repeats the header"):
        new_items(f"text\nHello\n{gap}\nBye\n")


@pytest.mark.parametrize("cells", ["1 1 2", "1  2"])
def test_a_guessed_id_that_repeats_or_has_gaps_is_ignored(cells):
    rows = pd.DataFrame({"text": ["A", "B", "C"], "thread_id": cells.split(" ")})
    assert new_items(rows.to_csv(index=False)).ids == ["A", "B", "C"]
    with pytest.raises(InputError, match="row 3"):
        new_items(rows.rename(columns={"thread_id": "id"}).to_csv(index=False))


@pytest.mark.parametrize("slip", ["", 1])
def test_one_slip_in_a_guessed_id_is_named(slip):
    rows = pd.DataFrame({"doc_id": [*ROWS[1:], slip], "text": TEXTS})
    with pytest.raises(InputError, match=r"row 25: .*doc_id"):
        new_items(rows.to_csv(index=False))


def test_the_next_guess_at_an_id_is_tried():
    rows = pd.DataFrame({"store_id": ROWS % 15, "order_id": ROWS + 100, "text": TEXTS})
    assert new_items(rows.to_csv(index=False)).ids == [str(row + 100) for row in ROWS]
