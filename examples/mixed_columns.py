"""A table of numbers and categories through a scikit-learn Pipeline.

The orders are made up, and the annotators are synthetic.
"""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import retina

ORDERS = 1200
CLASSES = ["bike", "van", "lorry"]
CARELESS_SHARES = {"synthetic1": 0.2, "synthetic2": 0.4, "synthetic3": 0.7}
GAP_SHARE = 0.1

rng = np.random.default_rng(0)
orders = pd.DataFrame(
    {
        "kilograms": rng.uniform(0, 100, ORDERS),
        "kilometres": rng.uniform(0, 50, ORDERS),
        "packing": rng.choice(["envelope", "box", "pallet"], ORDERS),
    }
)
truth = pd.Series("van", orders.index)
truth[orders["kilograms"] < 40] = "bike"
truth[orders["packing"] == "pallet"] = "lorry"
orders.loc[rng.random(ORDERS) < GAP_SHARE, "kilometres"] = np.nan

answers = pd.DataFrame(index=orders.index)  # a column per annotator, with gaps
for name, share in CARELESS_SHARES.items():
    guesses = rng.choice(CLASSES, ORDERS)
    answers[name] = truth.mask(rng.random(ORDERS) < share, guesses)
    answers[name] = answers[name].mask(rng.random(ORDERS) < GAP_SHARE)

x_train, x_test, train_answers, _, _, test_truth = train_test_split(
    orders, answers, truth, random_state=0
)
columns = make_column_transformer(
    (SimpleImputer(), ["kilograms", "kilometres"]),  # RETINA standardises its inputs itself
    (OneHotEncoder(sparse_output=False), ["packing"]),
)
pipeline = make_pipeline(columns, retina.RetinaClassifier(method="crossfit"))
pipeline.fit(x_train, train_answers)

print(f"test accuracy: {pipeline.score(x_test, test_truth):.0%}")
print(pipeline[-1].annotators_.to_string(index=False))
