"""Which encoder can read a data set's texts. Its tokenizer tells, so no model is loaded."""

import random
import re
from collections.abc import Sequence
from itertools import chain
from statistics import fmean
from typing import Any

from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from retina.encoders import backbones
from retina.isolation import CPU
from retina.items import Column
from retina.paper.data import InputError
from retina.settings import HUB_PREFIX

ENGLISH = f"{HUB_PREFIX}sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = f"{HUB_PREFIX}sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_BYTES = f"{HUB_PREFIX}FacebookAI/roberta-base"

_MOST_JUDGED = 1000  # texts of a column
_JUDGED_CHARACTERS = 500  # of each
# Mean shares of a text's tokens that are unknown: worth another model, and too many to go on with.
_SOME_UNKNOWN = 0.02
_TOO_MANY_UNKNOWN = 0.1
# In English, stop words outnumber the words that the tokenizer must split. Names and jargon can
# tip that, so a text counts as foreign only by this share of its words.
_FOREIGN_MARGIN = 0.2
_MANY_FOREIGN = 0.25  # of a column's texts


def default_backbone(columns: Sequence[Column]) -> str:
    """The English encoder, unless it lacks some column's letters, or must spell its words out."""
    encoder = backbones.pin(ENGLISH, "float32", CPU)
    for texts in map(_sample, columns):
        if _unknown_share(encoder, texts) > _SOME_UNKNOWN:
            return MULTILINGUAL
        if _foreign_share(encoder, texts) > _MANY_FOREIGN:
            return MULTILINGUAL
    return ENGLISH


def check_readable(encoder: backbones.Encoder, columns: Sequence[Column]) -> None:
    for column in columns:
        unknown = _unknown_share(encoder, _sample(column))
        if unknown > _TOO_MANY_UNKNOWN:
            problem = f"{encoder['name']} cannot read these texts: {unknown:.0%} of the tokens"
            remedy = f"give a --backbone that knows their script, or that reads bytes, as {_BYTES}"
            raise InputError(f"{problem} in {column.name!r} are unknown to it; {remedy}")


def _sample(column: Column) -> list[str]:
    texts = [text[:_JUDGED_CHARACTERS] for text in column.cells if text]
    return random.Random(0).sample(texts, min(len(texts), _MOST_JUDGED))


def _unknown_share(encoder: backbones.Encoder, texts: list[str]) -> float:
    return fmean([fmean(flags) for flags in _tokens(encoder, texts) if flags] or [0])


def _foreign_share(encoder: backbones.Encoder, texts: list[str]) -> float:
    sentences = [re.findall(r"[^\W\d_]+", text.lower()) for text in texts]
    words = list(set(chain(*sentences)))
    pieces = _tokens(encoder, words)
    split = {word for word, flags in zip(words, pieces, strict=True) if len(flags) > 1}
    leads = [
        fmean((word in split) - (word in ENGLISH_STOP_WORDS) for word in sentence)
        for sentence in sentences
        if sentence
    ]
    return fmean([lead > _FOREIGN_MARGIN for lead in leads] or [0])


def _tokens(encoder: backbones.Encoder, texts: list[str]) -> list[list[bool]]:
    """For each text, whether each of its tokens is unknown."""
    first = backbones.modules_of(encoder)[0]
    file = backbones.file_of(encoder, first["path"], "tokenizer.json")
    if not file and not first["type"].endswith("Transformer"):  # such as a bag of words
        return []

    def load() -> Any:
        if file:
            from tokenizers import Tokenizer

            return Tokenizer.from_file(str(file))
        from transformers import AutoTokenizer  # which is slow to import

        source = {"revision": encoder["revision"], "trust_remote_code": False}
        source["subfolder"] = first["path"]
        return getattr(AutoTokenizer.from_pretrained(encoder["name"], **source), "_tokenizer", None)

    tokenizer = backbones.explained(load, encoder["name"])
    if tokenizer is None:  # such as one that reads bytes
        return []
    tokenizer.no_padding()
    unknown = {tokenizer.token_to_id(name) for name in ("[UNK]", "<unk>")}
    encodings = tokenizer.encode_batch(texts, add_special_tokens=False)
    return [[number in unknown for number in encoding.ids] for encoding in encodings]
