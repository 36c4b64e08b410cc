"""Which encoder can read a data set's texts. Its tokenizer tells, so no model is loaded."""

import re
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from retina.datasets import encoders
from retina.isolation import CPU
from retina.items import Column
from retina.paper.data import InputError
from retina.settings import HUB_PREFIX

ENGLISH = f"{HUB_PREFIX}sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = f"{HUB_PREFIX}sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_MOST_JUDGED = 1000  # texts
_JUDGED_CHARACTERS = 500  # of each
# Mean shares of a text's tokens that are unknown: worth another model, and too many to go on with.
_SOME_UNKNOWN = 0.02
_TOO_MANY_UNKNOWN = 0.1
# English news has 1.1 tokens to a word, and 43% stop words; German has 2.2 and 5%.
_MOST_TOKENS_TO_A_WORD = 1.5
_FEWEST_STOP_WORDS = 0.2


def default_backbone(columns: Sequence[Column]) -> str:
    """The English encoder, unless it lacks these texts' letters, or must spell their words out."""
    texts = _sample(columns)
    encoder = encoders.pin(ENGLISH, "float32", CPU)
    tokens = _tokens(encoder, texts)
    words = re.findall(r"[^\W\d_]+", " ".join(texts).lower()) or ["the"]
    pieces = sum(map(len, _tokens(encoder, words))) / len(words)
    stop_words = fmean(word in ENGLISH_STOP_WORDS for word in words)
    is_foreign = pieces > _MOST_TOKENS_TO_A_WORD and stop_words < _FEWEST_STOP_WORDS
    return MULTILINGUAL if is_foreign or _unknown_share(tokens) > _SOME_UNKNOWN else ENGLISH


def check_readable(encoder: encoders.Encoder, columns: Sequence[Column]) -> None:
    unknown = _unknown_share(_tokens(encoder, _sample(columns)))
    if unknown > _TOO_MANY_UNKNOWN:
        problem = f"{encoder['name']} cannot read these texts: {unknown:.0%} of their tokens"
        remedy = "give a --backbone that knows their script"
        raise InputError(f"{problem} are unknown to it; {remedy}")


def _sample(columns: Sequence[Column]) -> list[str]:
    texts = [text for column in columns for text in column.cells if text]
    return [text[:_JUDGED_CHARACTERS] for text in texts[:: len(texts) // _MOST_JUDGED + 1]]


def _tokens(encoder: encoders.Encoder, texts: list[str]) -> list[list[bool]]:
    """For each text, whether each of its tokens is unknown."""
    file = encoders.file_of(encoder, "tokenizer.json")

    def load() -> Any:
        if file:
            from tokenizers import Tokenizer

            return Tokenizer.from_file(str(file))
        from transformers import AutoTokenizer  # which is slow to import

        source = {"revision": encoder["revision"], "trust_remote_code": False}
        return getattr(AutoTokenizer.from_pretrained(encoder["name"], **source), "_tokenizer", None)

    tokenizer = encoders.explained(load, encoder["name"])
    if tokenizer is None:  # such as one that reads bytes
        return []
    tokenizer.no_padding()
    unknown = {tokenizer.token_to_id(name) for name in ("[UNK]", "<unk>")}
    encodings = tokenizer.encode_batch(texts, add_special_tokens=False)
    return [[number in unknown for number in encoding.ids] for encoding in encodings]


def _unknown_share(tokens: list[list[bool]]) -> float:
    return fmean([fmean(flags) for flags in tokens if flags] or [0])
