"""Write the example of docs/your-data.md: Fisher's irises, labelled by simulated annotators."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_iris

FOLDER = Path("flowers")
MEASUREMENTS = ["sepal_length", "sepal_width", "petal_length", "petal_width"]
ERROR_RATES = {"ann": 0.15, "bob": 0.25, "cy": 0.45}
NEW_ITEMS = 15  # which nobody labels


def answers(
    flowers: pd.DataFrame, name: str, rate: float, rng: np.random.Generator
) -> pd.DataFrame:
    """One annotator's, of which a share of about `rate` is one of the wrong species."""
    truth, species = pd.factorize(flowers["species"])
    is_wrong = rng.random(len(truth)) < rate
    shift = is_wrong * rng.integers(1, len(species), len(truth))
    labels = species[(truth + shift) % len(species)]
    return pd.DataFrame({"item": flowers["item"], "annotator": name, "label": labels})


def main() -> None:
    rng = np.random.default_rng(0)
    iris = load_iris()
    order = rng.permutation(len(iris.data))
    flowers = pd.DataFrame(iris.data[order], columns=MEASUREMENTS)
    flowers.insert(0, "item", [f"f{row:03}" for row in flowers.index])
    flowers["species"] = iris.target_names[iris.target[order]]
    labelled = flowers[:-NEW_ITEMS]
    export = pd.concat([answers(labelled, name, rate, rng) for name, rate in ERROR_RATES.items()])

    FOLDER.mkdir(exist_ok=True)
    labelled[["item", *MEASUREMENTS]].to_csv(FOLDER / "items.csv", index=False)
    export.sort_values(["item", "annotator"]).to_csv(FOLDER / "export.csv", index=False)
    labelled[["item", "species"]].to_csv(FOLDER / "truth.csv", index=False)
    flowers[-NEW_ITEMS:].to_csv(FOLDER / "new.csv", index=False)


if __name__ == "__main__":
    main()
