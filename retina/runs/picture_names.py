"""Names that fit into a picture, and that its font can show."""

import functools
from collections import Counter

from matplotlib import font_manager

from retina.items import Dataset

NAME_WIDTH = 16  # characters
CAPTION_WIDTH = 28  # characters


@functools.cache
def _letters() -> set[str]:
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    return {chr(code) for code in font.get_charmap()}


def has_letters(name: str) -> bool:
    return set(name) <= _letters()


def as_number(place: int) -> str:
    return f"#{place + 1}"


def legible(names: list[str], width: int) -> list[str]:
    """Each name, cut in the middle if it is long. A number stands for one that would be unclear."""
    half = width // 2
    cut = [name if len(name) <= width else f"{name[:half]}…{name[1 - half :]}" for name in names]
    uses = Counter(cut)
    is_clear = [uses[name] == 1 and has_letters(name) for name in cut]
    return [name if is_clear[place] else as_number(place) for place, name in enumerate(cut)]


def key(dataset: Dataset) -> list[tuple[str, str, str]]:
    """(kind, number, name) for each name that the pictures give as a number."""
    rows = []
    for kind, names, width in [
        ("class", dataset.classes, NAME_WIDTH),
        ("annotator", dataset.annotators, CAPTION_WIDTH),
    ]:
        for place, shown in enumerate(legible(names, width)):
            if shown != names[place] and shown == as_number(place):
                rows.append((kind, shown, names[place]))
    if dataset.train.is_image:
        ids = enumerate(dataset.train.ids)
        rows += [("item", as_number(place), name) for place, name in ids if not has_letters(name)]
    return rows


def shorten(text: str, width: int = CAPTION_WIDTH) -> str:
    """Keep the end, which holds the count or the file's own name."""
    if len(text) <= width:
        return text
    return "…" + text[-(width - 1) :]
