"""RETINA and the other methods as a scikit-learn classifier. docs/python.md is the manual."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from retina import console, flags, hardware, presets, upgrade
from retina.answers import frames
from retina.answers.alignment import aligned, forbid_ids_among_features
from retina.audit import spot_check as spot_checks
from retina.audit.calibration import Calibration
from retina.audit.frames import as_frames, draw_of, is_our_sample, sample_frame, with_checks
from retina.audit.result import audit, spot_checked, with_warning
from retina.audit.sampling import Incomplete
from retina.classifier import Classifier
from retina.console import keep_quiet
from retina.datasets import item_frames
from retina.datasets.npz import is_channels_first, to_inputs
from retina.datasets.subsets import tidy
from retina.encoders.backbones import is_frozen
from retina.encoders.cache import Cache
from retina.isolation import CPU, as_a_command, plain_modes
from retina.items import Items, numbered
from retina.methods.table import method_of
from retina.runs import header, overview, report
from retina.runs.origin import edited_files
from retina.runs.rules import rules
from retina.settings import FIELDS, Settings
from retina.tables.in_memory import to_numpy
from retina.training.fit import Trained, fit
from retina.training.log import Log

_ABOUT_FILES = (
    "dataset inputs data_dir labels columns trusted noise annotators test_labels holdout limit "
    "variant variant_seed out resume tensorboard spot_check where classes skip_several"
)


class RetinaClassifier(ClassifierMixin, BaseEstimator):
    """Learns from several annotators' noisy labels, and audits them.

    Each parameter is the flag of train.py with that name, and None leaves it to the preset.
    The method is our crossfit, unless `base` or another option of RETINA's asks for the paper's.
    `random_state` is --seed. `options` holds any other flags, as in {"class_prior": "uniform"}.

    After `fit`, the DataFrames `labels_`, `answers_` and `annotators_` are a run's three tables,
    with `labels_` in the order of x. `verdict_` is its verdict, and `settings_` has every flag's
    value. `rules_` is "as published", or says what is ours. `sample_` has items to label for a
    spot check, and `spot_check_` the figures of one, or None.
    """

    __module__ = "retina"  # pickles name it so, wherever it moves

    def __init__(
        self,
        *,
        method: str | None = None,
        base: str | None = None,
        backbone: str | None = None,
        epochs: int | None = None,
        warmup: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        device: str | None = None,
        options: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: bool = False,
    ) -> None:
        self.method = method
        self.base = base
        self.backbone = backbone
        self.epochs = epochs
        self.warmup = warmup
        self.batch_size = batch_size
        self.lr = lr
        self.device = device
        self.options = options
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self, X: Any, y: Any, trusted: Any = None, spot_check: Any = None
    ) -> "RetinaClassifier":
        """Train on features (N, D), texts, a DataFrame or uint8 images, and their answers `y`.

        `y` is N x M with gaps, a long frame of task, worker and label, or one label per item.
        `trusted` has N labels with gaps, or maps items to labels, or is some rows of `labels_`.
        `spot_check` has the same forms, for random items such as `sample_`'s. It is not learnt.
        After an error or an interrupt, the estimator is as it was before the call.
        """
        before = dict(vars(self))
        self.__dict__ = {name: value for name, value in before.items() if not name.endswith("_")}
        try:
            self._fit(X, y, trusted, spot_check)
        except BaseException:
            self.__dict__ = before
            raise
        return self

    def _fit(self, X: Any, y: Any, trusted: Any, spot_check: Any) -> None:
        settings = self._settings()
        forbid_ids_among_features(X, y)
        items = self._items(X, reset=True)
        y, names = aligned(X, y, len(items))
        crowd = frames.read_crowd(y, names, settings.counts)
        say = console.say if self.verbose else keep_quiet
        dataset, checked = with_checks(crowd, items, trusted, spot_check, say)
        device = hardware.choose_device(settings.device, say)
        with as_a_command(device):
            dataset = tidy(dataset, say)
            settings, measured = presets.resolved(settings, dataset)
            settings = replace(settings, device=str(device))
            is_edited = bool(edited_files())
            classes = len(dataset.classes)
            whose = rules(settings, measured.left_out, classes, is_edited, trusted is not None)
            if self.verbose:
                overview.describe(dataset, settings)
                header.header(settings, measured, dataset, whose)
            earlier = getattr(self, "_cache", Cache())
            known = ChainMap({}, earlier.vectors)  # whose first map gets those that this fit uses
            cache = replace(earlier, vectors=known)
            trained = fit(settings, measured, dataset, Log(), verbose=self.verbose, cache=cache)
            self._cache = replace(earlier, vectors=known.maps[0])
            result = audit(settings, measured, dataset, trained)
            is_ours = is_our_sample(spot_check)
            try:
                result = spot_checked(result, dataset, draw_of(crowd), checked, is_ours)
            except Incomplete as gaps:
                result = with_warning(result, f"{gaps}; sample_ has them")
            self._keep(trained, result.calibration, dataset.classes)
        if self.verbose:
            report.print_verdict(result)
        if self.verbose and result.spot_check:
            report.print_spot_check(result.spot_check)
        elif self.verbose:
            console.print_entry("confidence", f"It {result.verdict['confidence']}.")

        verified = spot_checks.as_verified(dataset, result.checked)
        self.labels_, self.answers_, self.annotators_ = as_frames(crowd, verified, result.audit)
        self.sample_ = sample_frame(crowd, dataset, checked)
        self.spot_check_ = result.spot_check
        # scikit-learn wants its classes sorted by value. The command line ignores letter case.
        self.classes_, self._columns = np.unique(crowd.classes, return_index=True)
        self.verdict_ = result.verdict
        self.settings_ = vars(settings) | measured._asdict()
        self.rules_ = whose

    def _keep(self, trained: Trained, calibration: Calibration | None, classes: list[str]) -> None:
        """As in a checkpoint: plain values, so that a pickle outlives changes to our classes."""
        weights = [net.cpu().state_dict() for net in trained.nets]
        self._state: dict[str, Any] = {
            "format": upgrade.FORMAT,
            "classes": classes,
            "preprocessing": trained.preprocessing | {"calibration": calibration},
            "learners": [{"net": net} for net in weights],
            "classifier": list(range(len(weights))),
        }
        self._make_classifier()

    def _make_classifier(self) -> None:
        """Once, so that predicting draws no random numbers, and need not wait for others' fits."""
        with as_a_command(CPU):
            self._classifier = Classifier(self._state)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {name: state[name] for name in state if name not in ("_classifier", "_cache")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgrade.estimator(state))
        if "_state" in state:  # it is fitted
            self._cache = Cache()
            self._make_classifier()

    def predict_proba(self, X: Any) -> np.ndarray:
        """(N, C), with the columns in the order of `classes_`. A row with no inputs gets NaN."""
        check_is_fitted(self, "classes_")
        items = self._items(X, reset=False)
        name = self.device or (self.settings_["device"] if torch.cuda.is_available() else "cpu")
        device = hardware.choose_device(str(name), console.warn)
        how = self._state["preprocessing"]
        apart = as_a_command if is_frozen(how["backbone"]) else plain_modes  # it may load one
        cache = replace(self._cache, vectors={})  # the model is kept, and these features are not
        with apart(device):
            probs = self._classifier.of_items(items, device, cache, self.verbose)
        by_class = probs.numpy()[:, self._columns]
        if isinstance(X, pd.DataFrame):  # whose NaNs were filled, if the model learnt an array
            by_class[X.isna().all(axis=1).to_numpy()] = np.nan
        return by_class

    def predict(self, X: Any) -> np.ndarray:
        """Each item's likeliest class, or None for a row whose inputs are all missing."""
        probs = self.predict_proba(X)
        labels = self.classes_[probs.argmax(1)]
        has_no_label = np.isnan(probs).any(1)
        if has_no_label.any():
            labels = labels.astype(object)
            labels[has_no_label] = None
        return labels

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the answers `y` that are predicted: for one label each, the accuracy."""
        predicted = self.predict(X)
        y, items = aligned(X, y, len(predicted))
        counts = bool(self.settings_["counts"])
        rows = frames.read_answers_to_score(y, items, self.classes_, counts)
        check_consistent_length(predicted, sample_weight)
        rows = rows[pd.notna(predicted)[rows["item"]]]  # a row with no inputs is not scored
        if rows.empty:
            raise ValueError("every row of x that has an answer has only missing values")
        item = rows["item"].to_numpy()
        weights = None if sample_weight is None else np.asarray(sample_weight)[item]
        return float(np.average(predicted[item] == rows["label"].to_numpy(), weights=weights))

    def _settings(self) -> Settings:
        values = self.get_params()
        del values["options"], values["verbose"]
        seed = values.pop("random_state")
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        values["seed"] = seed

        if not isinstance(self.options, Mapping | None):
            raise ValueError("options must be a dict of flags' names and values")
        allowed = FIELDS.keys() - set(_ABOUT_FILES.split()) - values.keys()
        for name in (self.options or {}).keys() - allowed:
            raise ValueError(f"{name!r} is no option; choose from {', '.join(sorted(allowed))}")
        values |= self.options or {}
        values["dataset"] = "arrays"  # so that no named data set's preset applies

        settings = flags.from_values(values)
        if method_of(settings).needs_truth:
            raise ValueError(f"method={self.method!r} is for benchmarks; pass true labels as y")
        return settings

    def _items(self, X: Any, reset: bool) -> Items:
        learnt = () if reset else self._state["preprocessing"]["columns"]
        if learnt or (reset and item_frames.is_table(X)):
            items = item_frames.read_table(X, learnt)
            if reset and isinstance(X, pd.DataFrame):  # for n_features_in_ and feature_names_in_
                validate_data(self, X.rename(columns=str), skip_check_array=True)
            return items
        if isinstance(X, torch.Tensor):
            X = to_numpy(X)
        if isinstance(X, list | tuple):
            X = np.array([to_numpy(row) if torch.is_tensor(row) else row for row in X])
        if getattr(X, "ndim", None) == 4:
            array = np.array(X)
            if is_channels_first(array.shape):
                array = array.transpose(0, 2, 3, 1)
        else:
            fewest = 2 if reset else 1
            X = X if reset else self._without_gaps(X)
            array = validate_data(self, X, reset=reset, ensure_min_samples=fewest, copy=True)
        x = to_inputs(array, "X")
        return numbered(x)

    def _without_gaps(self, X: Any) -> Any:
        """A DataFrame may have missing values, though the array of the training rows had none."""
        if not (isinstance(X, pd.DataFrame) and X.isna().any(axis=None)):
            return X
        mean = self._state["preprocessing"]["mean"].flatten().tolist()
        if X.shape[1] != len(mean):  # which scikit-learn refuses
            return X
        return X.apply(pd.to_numeric).astype(float).fillna(dict(zip(X.columns, mean, strict=True)))
