"""A table of items gives the same inputs, or the same refusal, as a file and as a DataFrame."""

import re
from pathlib import Path

import pandas as pd
from hypothesis import HealthCheck, event, given, settings
from hypothesis import strategies as st

from retina.console import keep_quiet
from retina.datasets import item_frames, item_table
from retina.encoders.cache import Cache
from retina.encoders.encode import encode, plan
from retina.isolation import CPU
from retina.paper.data import InputError

COUNT = 12
WORDS = st.sampled_from(["red", "Red", " blue ", "NA", "3G", "grün", None])
WHOLE = st.integers(-2000, 2000)
HUNDREDTHS = WHOLE.map(lambda number: number / 100)
# A column's values, and its dtype.
FIT = [
    (WHOLE, "int64"),
    (WHOLE | st.none(), "Int64"),
    (HUNDREDTHS | st.none(), "float64"),
    (HUNDREDTHS.map(str) | st.sampled_from(["NA", "?", None]), object),
    (WHOLE.map(lambda number: f"{number * 777:,.2f}"), object),
    (HUNDREDTHS.map(lambda number: str(number).replace(".", ",")), object),
    (st.booleans(), bool),
    (WORDS, object),
    (WORDS, "category"),
    (WHOLE, "category"),
    (WHOLE.map("I was sent {} of them; and then, a bill came".format) | st.none(), "string"),
]
DOUBTFUL = [
    (st.sampled_from(["1", "2", "3", "$4"]), object),
    (st.sampled_from(["80", "2,400"]), object),
    (st.sampled_from([1.5, float("inf"), 1e300]), "float64"),
    (WHOLE.map("{} kg".format), object),
    (WHOLE.map("{} kg".format), "category"),
    (WHOLE.map(lambda day: pd.Timestamp(day, unit="D")), "datetime64[ns]"),
    (st.lists(WHOLE, max_size=2), object),
    (st.none(), object),
]


@st.composite
def tables(draw):
    names = st.sampled_from(["age", "Shop", "pay (net)", "f1", "f2", "size", "f3", "truth"])
    columns = {}
    for name in draw(st.lists(names, min_size=1, max_size=3, unique=True)):
        # A file may have a text of any name, since --inputs has chosen it.
        choices = FIT[:3] if name == "truth" else 3 * FIT + DOUBTFUL
        values, dtype = draw(st.sampled_from(choices))
        cells = draw(st.lists(values, min_size=COUNT, max_size=COUNT))
        columns[name] = pd.Series(cells, dtype=dtype)
    return pd.DataFrame(columns)


def as_file(x):
    """--inputs states a kind where only the dtype can tell it."""
    x.to_csv("items.csv", sep=";", index_label="item")
    wanted = []
    for name, values in x.items():
        kind = ":number" if values.dtype.kind in "if" and values.isna().all() else ""
        kind = ":category" if values.dtype == "category" else kind
        wanted.append(name if name == "truth" else name + kind)
    return item_table.read_items(Path("items.csv"), wanted, (), False, keep_quiet)


def outcome(read, x):
    """The kinds, texts and other features; or the cause of a refusal, without place and remedy."""
    try:
        items = read(x)
    except InputError as error:
        return re.search(r": (.*?);", str(error))[1]
    kinds = [(name, kind) for name, kind, _ in items.columns]
    texts = items.texts
    items.columns = [column for column in items.columns if column.kind != "text"]
    if not items.columns:
        return kinds, texts
    return kinds, texts, encode(items, plan(items, "mlp"), CPU, Cache(), verbose=False).tolist()


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(tables())
def test_a_file_and_a_frame_agree(x):
    from_frame = outcome(item_frames.read_table, x)
    event("refused" if isinstance(from_frame, str) else "read")
    assert outcome(as_file, x) == from_frame
