"""Compare finished runs' audits, and our FDS and CROWDLAB, with crowd-kit and cleanlab. Needs the bench extra.

The runs need feature vectors with true labels, which are used for scoring only.
"""

import argparse
import contextlib
import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from cleanlab.multiannotator import get_label_quality_multiannotator
from crowdkit.aggregation import DawidSkene
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.preprocessing import scale
from tables import markdown  # which also puts the project on the path

import baselines
import flags
import selection
import train


def compare(folder: Path) -> tuple[list[list[str]], list[str]]:
    config = json.loads((folder / "config.json").read_text())
    with contextlib.redirect_stdout(sys.stderr):
        dataset = train.load(
            argparse.Namespace(**vars(flags.parse([])) | config | {"data_dir": Path(config["data_dir"])})
        )
    torch.manual_seed(0)
    answers, y, classes, name = (
        dataset.answers,
        dataset.train.y.numpy(),
        len(dataset.classes),
        Path(config["dataset"]).stem,
    )
    item, worker, label = answers.numpy().T
    crowd, right = pd.DataFrame({"task": item, "worker": worker, "label": label}), label == y[item]

    def scores(method: str, labels: np.ndarray, p_correct: np.ndarray, quality: np.ndarray) -> list[str]:
        rank = spearmanr(quality, np.bincount(worker, right) / np.bincount(worker)).statistic
        return [
            name,
            method,
            f"{100 * np.mean(labels == y):.1f}",
            f"{roc_auc_score(right, p_correct):.3f}",
            f"{rank:.2f}",
        ]

    def ours(file: str, *keys: str) -> pd.DataFrame:
        return pd.read_csv(folder / file, dtype=str, keep_default_na=False).set_index(list(keys))

    pairs = [(dataset.train.ids[i], dataset.annotators[m]) for i, m in zip(item, worker, strict=True)]
    audited = (
        ours("labels.csv", "item").label[dataset.train.ids].map(dataset.classes.index).to_numpy(),
        ours("answers.csv", "item", "annotator").p_correct[pairs].astype(float).to_numpy(),
        ours("annotators.csv", "annotator").accuracy[dataset.annotators].astype(float).to_numpy(),
    )

    soft = DawidSkene(100).fit_predict_proba(crowd).sort_index().sort_index(axis=1).to_numpy()
    skene = soft.argmax(1), soft[item, label], np.bincount(worker, soft[item, label]) / np.bincount(worker)

    vote = baselines.majority_vote(answers, len(y), classes).numpy()
    models, x = [LogisticRegression(C=strength) for strength in (0.01, 0.1, 1)], scale(dataset.train.x)
    folds = KFold(5, shuffle=True, random_state=0)
    tries = [cross_val_predict(model, x, vote, cv=folds, method="predict_proba") for model in models]
    probs = max(tries, key=lambda p: np.mean(p.argmax(1) == vote))  # five folds; the vote chooses, not the truth
    matrix = pd.DataFrame(selection.columns(answers, len(y)).numpy()).replace(-1, np.nan)
    found = get_label_quality_multiannotator(matrix, probs, verbose=False)
    consensus = found["label_quality"].consensus_label.to_numpy()
    quality = found["annotator_stats"].annotator_quality.sort_index().to_numpy()
    lab = consensus, found["detailed_label_quality"].to_numpy()[item, worker], quality

    # FDS is Dawid-Skene with hard labels, so one round of crowd-kit's own steps should hand its labels back.
    fds = baselines.fast_dawid_skene(answers, len(y), classes).numpy()
    hard = pd.DataFrame(np.eye(classes)[fds]).rename_axis("task")
    again = DawidSkene._e_step(crowd, hard.mean(), DawidSkene._m_step(crowd, hard)).sort_index().to_numpy().argmax(1)
    crowdlab = baselines.crowdlab_consensus(answers, torch.tensor(probs).float()).argmax(1).numpy()
    same = [fds == y, fds == skene[0], fds == again, crowdlab == y, crowdlab == consensus]
    audits = [scores("RETINA's audit", *audited), scores("Dawid-Skene", *skene), scores("CROWDLAB", *lab)]
    return audits, [name, *(f"{100 * hits.mean():.2f}" for hits in same)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="run folders; start from where they were trained")
    with warnings.catch_warnings(action="ignore"):
        audits, aggregations = zip(*map(compare, parser.parse_args().runs), strict=True)
    markdown(
        ["Data", "Method", "Labels right (%)", "AUROC", "Rank correlation"], [row for rows in audits for row in rows]
    )
    header = ["FDS right", "Same as crowd-kit", "Kept by its hard round", "CROWDLAB right", "Same as cleanlab"]
    markdown(["Data (%)", *header], list(aggregations))


if __name__ == "__main__":
    main()
