"""Items that the estimator is given as a DataFrame or a list."""

import numpy as np
import pandas as pd
import pytest

import retina
from retina.datasets import inputs, item_frames
from tests.datasets.item_tables import AGES, COLOURS, ROWS, TEXTS, TRUTH, N, frame


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (["a text", 1.5] * 12, "'1.5' in the column 'text' is no text"),
        (pd.DataFrame({"age": AGES, "tags": [{"a": 1}] * N}), "'tags' holds lists or objects"),
        (
            pd.DataFrame({"age": AGES, "day": pd.date_range("2020", periods=N)}),
            "'day' holds dates",
        ),
        (pd.DataFrame({"age": AGES, "tag": b"a"}), "'tag' is no category"),
        (pd.DataFrame({"age": [*AGES[1:], np.inf]}), "row 23: 'inf' in 'age'"),
        (frame(colour=COLOURS), "'id' seems to hold ids"),
        (pd.DataFrame({"age": AGES, "label": TEXTS}), "'label' seems to hold ids"),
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


@pytest.fixture(scope="module")
def fitted_without_gaps():
    x = pd.DataFrame({"age": AGES, "height": ROWS % 2})
    return x, retina.RetinaClassifier(method="majority", epochs=20).fit(x, TRUTH)


@pytest.mark.parametrize("gap", [np.nan, None, pd.NA])
def test_a_gap_may_first_come_in_prediction(fitted_without_gaps, gap):
    x, model = fitted_without_gaps
    found = model.predict_proba(x.assign(age=gap))
    assert np.allclose(found, model.predict_proba(x.assign(age=np.median(AGES))), atol=1e-5)


@pytest.mark.parametrize("order", [["age", "pay"], ["pay", "age"]])
def test_a_point_beside_decimal_commas_may_mark_thousands(order):
    x = pd.DataFrame({"age": ["31,98"] * N, "pay": "1.521"})[order]
    message = r"'1\.521' in 'pay' is no plain number, or may mark thousands"
    with pytest.raises(ValueError, match=message):
        retina.RetinaClassifier().fit(x, TRUTH)
    learnt = [{"name": name, "kind": "number"} for name in order]
    with pytest.raises(ValueError, match=message):  # as when it predicts
        item_frames.read_table(x, learnt)


@pytest.mark.parametrize(
    ("other", "pay"),
    [("31.98", "1.521"), ("31,98", "1.52"), ("31,98", 1.521)],
    ids=["no commas", "two decimals", "a float"],
)
def test_a_point_that_is_in_no_doubt_is_read(other, pay):
    items = item_frames.read_table(pd.DataFrame({"other": [other] * N, "pay": pay}))
    assert inputs.numbers_in(items.columns[1].cells)[0] == float(pay)


@pytest.mark.parametrize("other", [COLOURS, ROWS / 7], ids=["strings", "numbers"])
def test_a_frame_gives_the_estimator_its_features_names(other):
    x = pd.DataFrame({"age": AGES, "other": other})
    model = retina.RetinaClassifier(method="majority", epochs=1).fit(x, TRUTH)
    assert model.n_features_in_ == 2 and model.feature_names_in_.tolist() == ["age", "other"]
    assert np.array_equal(model.predict_proba(x.to_numpy()), model.predict_proba(x.iloc[:, ::-1]))


@pytest.mark.parametrize("spoil", ["skew", "outlier"])
def test_a_frames_numbers_survive_skew_and_outliers(spoil):
    size = np.random.default_rng(0).normal(size=200)
    x = pd.DataFrame({"price": np.exp(4 * size) if spoil == "skew" else [9999999, *size[1:]]})
    model = retina.RetinaClassifier(method="majority", epochs=15).fit(x, size > 0)
    assert model.score(x, size > 0) > 0.95


def test_columns_may_be_named_by_numbers_and_strings_at_once():
    x = pd.DataFrame({0: AGES, "colour": COLOURS})
    model = retina.RetinaClassifier(method="majority", epochs=1).fit(x, TRUTH)
    assert model.feature_names_in_.tolist() == ["0", "colour"] and len(model.predict(x)) == N


def test_true_and_false_stand_for_a_learnt_1_and_0(fitted_without_gaps):
    x, model = fitted_without_gaps
    assert np.array_equal(model.predict_proba(x.astype({"height": bool})), model.predict_proba(x))


@pytest.mark.parametrize("learnt", ["array", "numbers", "mixed"])
def test_a_row_of_only_gaps_gets_no_label(learnt):
    x = pd.DataFrame({"age": AGES, "other": COLOURS if learnt == "mixed" else ROWS / 7})
    model = retina.RetinaClassifier(method="majority", epochs=1)
    model.fit(x.to_numpy() if learnt == "array" else x, ROWS % 2)
    new = x.head(3).astype(object)
    new.iloc[0, 0] = None
    new.iloc[1] = [None, " "] if learnt == "mixed" else None
    if learnt == "array":
        new.columns = [0, 1]

    assert np.isnan(model.predict_proba(new)).tolist() == [[False] * 2, [True] * 2, [False] * 2]
    some, none, whole = model.predict(new)
    assert none is None and {some, whole} <= {0, 1}
    assert model.score(new, [some, 0, 1 - whole]) == 1 / 2
    assert model.predict(new.tail(1)).dtype == model.classes_.dtype


@pytest.mark.parametrize("spell", ["S{:03}".format, lambda n: chr(65 + n // 26) + chr(65 + n % 26)])
def test_many_repeating_codes_are_asked_about(spell):
    x = pd.DataFrame({"shop": [spell(row % 250) for row in range(1000)]})
    with pytest.raises(ValueError, match=r"'shop'.*category"):
        item_frames.read_table(x)
    assert item_frames.read_table(x.astype("category")).columns[0].kind == "category"
    assert item_frames.read_table(x.add_suffix("_text")).columns[0].kind == "text"
