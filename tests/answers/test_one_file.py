"""Texts and their answers in one file, in the layouts of public data sets."""

import csv
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from retina import flags
from retina.console import keep_quiet
from retina.datasets import prepare
from retina.tables.errors import Question
from tests.conftest import ROOT

COUNT = 30
TONES = ["cold", "mild", "warm"]
PEOPLE = ["kim", "lee", "max"]
_rng = np.random.default_rng(0)
SAID = np.where(
    _rng.random((COUNT, 3)) < 0.7, np.arange(COUNT)[:, None] % 3, _rng.integers(3, size=(COUNT, 3))
)
TEXTS = [f"On day {row} the weather, they say, was as usual." for row in range(COUNT)]
IDS = [str(700 + 3 * row) for row in range(COUNT)]

ITEMS = pd.DataFrame({"id": IDS, "text": TEXTS})
WIDE = ITEMS.assign(**dict(zip(PEOPLE, np.array(TONES)[SAID].T, strict=True)))
LONG = WIDE.melt(["id", "text"], var_name="annotator", value_name="label").sort_values("id")
NUMBER = LONG["label"].map(TONES.index)
NOISE = _rng.integers(2, size=len(LONG))
USUAL = sorted(zip(LONG["text"], LONG["annotator"], LONG["label"], strict=True))


def renamed(classes=TONES, people=PEOPLE):
    """The usual answers under other names. None leaves a class or a person out."""
    rows = [(it, people[PEOPLE.index(who)], classes[TONES.index(at)]) for it, who, at in USUAL]
    return sorted(row for row in rows if None not in row)


def records(make):
    return [make(row, [row[who] for who in PEOPLE]) for _, row in WIDE.iterrows()]


def keyed(make):
    return dict(zip(IDS, records(make), strict=True))


def by_class(tones, entry):
    return {
        tone: [entry(who) for who, it in zip(PEOPLE, tones, strict=True) if it == tone]
        for tone in TONES
    }


def argilla(row, tones, questions=("tone",)):
    given = [{"value": it, "user_id": who} for who, it in zip(PEOPLE, tones, strict=True)]
    parts = {"fields": {"text": row["text"]}, "metadata": {}, "status": "completed"}
    suggested = {"suggestions": {"tone": {"value": "mild", "agent": None}}}
    return {"id": row["id"], **parts, **suggested, "responses": dict.fromkeys(questions, given)}


def save(content, name, form="plain"):
    """A frame as a spreadsheet or Windows saves it, or anything else as JSON."""
    if not isinstance(content, pd.DataFrame):
        lines = content if name.endswith(("jsonl", "ndjson")) else [content]
        text = "\n".join(map(json.dumps, lines))
        Path(name).write_text(text, "utf-8" if form == "plain" else "utf-8-sig")
        return name
    if form == "workbook":
        name = str(Path(name).with_suffix(".xlsx"))
        content.to_excel(name, index=False)
        return name
    windows = {"sep": ";", "encoding": "utf-8-sig", "lineterminator": "\r\n"}
    how = {"plain": {}, "windows": windows, "quoted": {"quoting": csv.QUOTE_ALL}}[form]
    content.to_csv(name, index=False, **how)
    return name


def read(path, words="", labels=None):
    """The items' ids, their inputs' names, and each answer beside its item's last input."""
    command = ["--dataset", path, "--labels", labels or path, *shlex.split(words)]
    _, found = prepare.read(flags.parse(command), keep_quiet)
    texts = found.train.columns[-1].cells
    rows = found.answers.tolist()
    answers = sorted((texts[it], found.annotators[who], found.classes[at]) for it, who, at in rows)
    return found.train.ids, [column.name for column in found.train.columns], answers


LISTED = records(
    lambda row, tones: {
        "annotatedBy": PEOPLE,
        "annotations": tones,
        "id": row["id"],
        "tweet": row["text"],
    }
)
SLOTS = pd.DataFrame({"text": TEXTS, "tone_comb": SAID[:, 0]})
for _slot in range(3):
    _who = (np.arange(COUNT) + _slot) % 3
    SLOTS[f"tone_G{_slot + 1}"] = SAID[np.arange(COUNT), _who]
    SLOTS[f"annotator_G{_slot + 1}"] = np.array(PEOPLE)[_who]
NUMBERS = ["0", "1", "2"]
LABELS = ["label_1", "label_2", "label_3"]

# A file's content, and what reading it gives.
CERTAIN = {
    "r_missing.csv": (
        LONG.assign(label=NUMBER.replace(0, "NA")),
        IDS,
        "text",
        renamed([None, "1", "2"]),
    ),
    "annotated_by.json": (LISTED, IDS, "tweet", USUAL),
    "annotated_by.ndjson": (LISTED, IDS, "tweet", USUAL),
    "wrapped.json": ({"tweets": LISTED}, IDS, "tweet", USUAL),
    "wrapped_with_a_version.json": ({"version": 2, "data": LISTED}, IDS, "tweet", USUAL),
    "argilla.json": (records(argilla), IDS, "fields.text", USUAL),
    "keyed.json": (
        keyed(
            lambda row, tones: {
                "text": row["text"],
                "annotations": ",".join(tones),
                "annotators": ",".join(PEOPLE),
            }
        ),
        IDS,
        "text",
        USUAL,
    ),
    "question_id.csv": (
        LONG.set_axis(["question", "text", "worker", "crowd_label"], axis=1).iloc[:, ::-1],
        IDS,
        "text",
        USUAL,
    ),
    "any_name.csv": (WIDE.rename(columns={"text": "utterance"}), IDS, "utterance", USUAL),
    "slots.csv": (SLOTS, TEXTS, "text", renamed(NUMBERS)),
    "shared_url.csv": (
        WIDE.assign(url=[f"example.org/{min(row, 28)}" for row in range(COUNT)]).drop(columns="id"),
        TEXTS,
        "text",
        USUAL,
    ),
    "text_beside_details.csv": (
        WIDE.rename(columns=dict(zip(PEOPLE, LABELS, strict=True))).assign(
            words=9 + NOISE[:COUNT], topic="rain"
        ),
        IDS,
        "text",
        renamed(people=LABELS),
    ),
    "id_is_a_person.csv": (
        LONG.rename(columns={"id": "post.id"}).assign(id=LONG["annotator"].map(PEOPLE.index)),
        IDS,
        "text",
        USUAL,
    ),
}
SURVEY = LONG.rename(columns={"id": "sentence_id", "annotator": "mturk_id", "label": "label_tone"})
SURVEY = SURVEY.assign(
    survey_record_id=range(len(LONG)),
    label_kind=NOISE,
    age=SURVEY["mturk_id"].map(PEOPLE.index) + 30,
)
# A file's content, the flags that answer the question about it, and the answers that they give.
IN_DOUBT = {
    "minus_one.csv": (LONG.assign(label=NUMBER - 1), "--classes -1 0 1", renamed(["-1", "0", "1"])),
    "reconciled.csv": (
        ITEMS.assign(drop="NA", tone=SAID[:, 2], coder1t=SAID[:, 0], coder2t=SAID[:, 1]),
        "--columns id,,coder1t,coder2t",
        renamed(NUMBERS, ["coder1t", "coder2t", None]),
    ),
    "flag_column.csv": (
        ITEMS.assign(kim=SAID[:, 0], lee=SAID[:, 1], pinned=NOISE[:COUNT]),
        "--columns id,,kim,lee",
        renamed(NUMBERS, ["kim", "lee", None]),
    ),
    "survey.csv": (SURVEY, "--columns sentence_id,mturk_id,label_tone", USUAL),
    "id_is_person.csv": (
        LONG.set_axis(["tweet.id", "tweet_clean", "id", "is.warm"], axis=1).assign(long=NOISE),
        "--columns tweet.id,id,is.warm",
        USUAL,
    ),
    "keyed_nested_text.json": (
        keyed(
            lambda row, tones: {
                "text": {"context": "A chat.", "response": row["text"]},
                "annotations": dict(zip(PEOPLE, tones, strict=True)),
            }
        ),
        "--inputs text.context,text.response",
        USUAL,
    ),
    "argilla_two_questions.json": (
        records(lambda row, tones: argilla(row, tones, ("tone", "mood"))),
        "--columns id,user_id,responses.tone.value",
        USUAL,
    ),
}


def forms_of(files):
    forms = ["plain", "windows", "quoted", "workbook"]
    return [(name, form) for name in files for form in (forms if ".csv" in name else forms[:2])]


@pytest.mark.parametrize(("name", "form"), forms_of(CERTAIN))
def test_a_file_with_one_reading_needs_no_flag(name, form):
    content, ids, text, answers = CERTAIN[name]
    assert read(save(content, name, form)) == (ids, [text], answers)


@pytest.mark.parametrize(("name", "form"), forms_of(IN_DOUBT))
def test_any_other_is_asked_about_once(name, form):
    content, words, answers = IN_DOUBT[name]
    path = save(content, name, form)
    with pytest.raises(ValueError, match=words.split()[0]):
        read(path)
    ids, _, found = read(path, words)
    assert ids == IDS and found == answers


def test_a_label_on_which_all_agree_is_not_passed_over_for_one_that_varies():
    rows = LONG.drop(columns="label").assign(verdict=LONG["id"].astype(int) % 2, device=NOISE)
    with pytest.raises(Question, match="'verdict', 'device'"):
        read(save(rows, "unanimous.csv"))


def test_a_reconciled_label_under_any_name_is_no_annotator():
    rng = np.random.default_rng(0)
    kim, lee = rng.choice(TONES, (2, 60))
    rows = pd.DataFrame(
        {"text": [f"{TEXTS[0]} {row}" for row in range(60)], "kim": kim, "lee": lee}
    )
    with pytest.raises(Question, match="'tone' may be an annotator"):
        read(save(rows.assign(tone=np.where(rng.random(60) < 0.5, kim, lee)), "reconciled.csv"))


def test_a_file_for_each_person_with_either_decimal_mark():
    Path("people").mkdir()
    for place, who in enumerate(PEOPLE):
        rows = ITEMS.assign(annotation=SAID[:, place] / 2)
        rows.to_csv(f"people/{who}.csv", index=False, decimal=".,."[place], float_format="%g")
    assert read("people/kim.csv", labels="people") == (IDS, ["text"], renamed(["0", "0.5", "1"]))


@pytest.mark.parametrize("suffix", ["xlsx", "csv"])
def test_a_header_below_instructions(suffix):
    Path("people").mkdir()
    above = [["Coding sheet"], [], ["Steps:", "Read each line."], ["", "Pick a tone."], []]
    for who in PEOPLE:
        rows = [["label", "remark", "text"], *zip(WIDE[who], [""] * COUNT, TEXTS, strict=True)]
        sheet = pd.DataFrame([[*row, "", "", ""][:3] for row in above + rows])
        write = sheet.to_excel if suffix == "xlsx" else sheet.to_csv
        write(f"people/{who}.{suffix}", index=False, header=False)
    assert read(f"people/kim.{suffix}", labels="people") == (TEXTS, ["text"], USUAL)


FORMS = WIDE.set_index("text")[PEOPLE].T.rename_axis("annotator").reset_index()
BY_RECIPE = {
    "export.csv": FORMS,
    "class_keys": records(
        lambda row, tones: (
            {"text": row["text"]}
            | by_class(tones, lambda who: {"annotator": who, "revised": who < "l"})
        )
    ),
    "class_to_people": records(
        lambda row, tones: {
            "text": row["text"],
            "label_distribution": by_class(tones, str),
            "gold_label": "mild",
        }
    ),
}


@pytest.mark.parametrize("name", BY_RECIPE)
def test_a_rare_layout_names_its_recipe(name):
    path = save(BY_RECIPE[name], name if "." in name else "export.jsonl")
    with pytest.raises(Question) as error:
        read(path)
    (title,) = re.findall(r'follow "(.+)"', str(error.value))
    page = (ROOT / "docs/label-tables.md").read_text("utf-8")
    parts = page.split("## Recipes")[1], page.split(f"### {title}\n")[1]
    code = "\n".join(re.search(r"```python\n(.*?)```", part, re.DOTALL)[1] for part in parts)
    exec(code.replace('["elm", "oak"]', str(TONES)), {})
    assert read("answers.csv")[2] == USUAL


def test_an_annotators_free_text_is_no_evident_input():
    rows = LONG.drop(columns="text").assign(
        feedback=[f"I thought about it {n} times" for n in range(90)]
    )
    with pytest.raises(Question, match="no one text is evidently the input"):
        read(save(rows.rename(columns={"id": "tweet_id"}), "export.csv"))


def test_an_id_for_each_answer_is_asked_about_though_few_texts_repeat():
    rows = pd.concat([LONG[::3], LONG[1:15:3]]).assign(id=range(35))
    with pytest.raises(Question, match="'id' may number the answers"):
        read(save(rows, "export.csv"))


def test_a_score_in_a_record_is_not_taken_for_its_label():
    def record(row, tones):
        pairs = zip(PEOPLE, tones, strict=True)
        given = [
            {"worker": who, "stance": it, "own_score": len(it + who) % 2 / 4} for who, it in pairs
        ]
        return {"text": row["text"], "annotations": given}

    assert read(save(records(record), "export.jsonl"))[2] == USUAL


def test_counts_are_no_annotators_though_their_columns_are_named():
    counts = ITEMS.assign(**{tone: (place == SAID).sum(1) for place, tone in enumerate(TONES)})
    with pytest.raises(ValueError, match="give --counts"):
        read(save(counts, "counts.csv"), "--columns id,,cold,mild,warm")


def test_a_text_under_another_name_may_be_named_as_the_item():
    labels = save(LONG.set_axis(["id", "sentence", "who", "tag"], axis=1).iloc[:, 1:], "export.csv")
    assert read(save(ITEMS, "items.csv"), "--columns sentence,who,tag", labels) == (
        IDS,
        ["text"],
        USUAL,
    )
