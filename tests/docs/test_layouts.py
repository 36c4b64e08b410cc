"""The small tables in docs/label-tables.md are read, or refused, as the page says."""

import re

import pytest

from tests.answers.six_items import read
from tests.docs import pages

PAGE = "docs/label-tables.md"
IDS = ["a.jpg", "b.jpg"]
SAID = [("a.jpg", "kim", "oak"), ("a.jpg", "lee", "oak"), ("b.jpg", "kim", "elm")]
SAID += [("b.jpg", "lee", "oak")]
LAYOUTS = pages.section(PAGE, "Which layout is my file?")
EXAMPLES = re.findall(r"```(?:csv|json)(.*)\n((?s:.*?))```", LAYOUTS)


def test_every_layout_holds_the_same_answers():
    assert len(EXAMPLES) == 10
    for words, text in EXAMPLES:
        expected = [(item, "" if "--counts" in words else who, at) for item, who, at in SAID]
        assert read(text, words, IDS) == expected


def test_the_refusal_is_the_real_one():
    text, message = pages.blocks(pages.section(PAGE, "Why was my file refused?"), "text")
    with pytest.raises(ValueError) as refusal:
        read(text, ids=IDS)
    assert f"error: {refusal.value}".startswith(message)
