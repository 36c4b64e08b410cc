"""RETINA from Python: a scikit-learn estimator, a trained run as a torch module, and an audit.

    model = retina.RetinaClassifier(method="crossfit").fit(x, answers)
    net = retina.load("results/photos")
    labels, answers, annotators = retina.audit_labels(answers, probs)

All go through the code of the command line. docs/python.md is the manual.
"""

import builtins
import contextlib
import copy
import importlib.util
import os
import re
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

# ---- Our own modules, under private names
#
# They are flat files with names such as `models` and `data`, which your project may have too. So
# each is run here as `retina.models` and so on, with an `import` statement that finds the others
# in the same way. The plain names in sys.modules stay yours.

_OURS = (
    "aggregation answers audit audit_tables augment baselines classifier console crossfit "
    "crowd_models data encode engine figures files flags folds hardware losses models overview "
    "predict prepare presets progress report runs selection train verdict"
)


def _source(name: str) -> Path:
    stem = Path(__file__).parent.joinpath(*name.split("."))
    return stem / "__init__.py" if name == "answers" else stem.with_suffix(".py")


def _load(name: str) -> ModuleType:
    package, _, part = name.rpartition(".")
    parent = _load(package) if package else None
    private_name = f"{__name__}.{name}"
    if private_name not in sys.modules:
        spec = importlib.util.spec_from_file_location(private_name, _source(name))
        assert spec and spec.loader
        module = sys.modules[private_name] = importlib.util.module_from_spec(spec)
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import}
        spec.loader.exec_module(module)
        if parent:
            setattr(parent, part, module)
    return sys.modules[private_name]


def _import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
) -> ModuleType:
    if name.partition(".")[0] not in _OURS.split():
        return builtins.__import__(name, globals, locals, fromlist, level)
    for part in fromlist or ():  # as in: from answers import columns
        if name == "answers" and _source(f"{name}.{part}").exists():
            _load(f"{name}.{part}")
    return _load(name)


if TYPE_CHECKING:
    import audit
    import audit_tables
    import classifier
    import console
    import data
    import encode
    import flags
    import hardware
    import models as models  # for your own backbone: see docs/python.md
    import overview
    import predict
    import prepare
    import presets
    import report
    import runs
    import train
    from answers import frames
    from answers import probabilities as _probabilities
    from answers import spot_check as _spot_check
else:
    audit = _load("audit")
    audit_tables = _load("audit_tables")
    classifier = _load("classifier")
    console = _load("console")
    data = _load("data")
    encode = _load("encode")
    flags = _load("flags")
    hardware = _load("hardware")
    models = _load("models")
    overview = _load("overview")
    predict = _load("predict")
    prepare = _load("prepare")
    presets = _load("presets")
    report = _load("report")
    runs = _load("runs")
    train = _load("train")
    frames = _load("answers.frames")
    _probabilities = _load("answers.probabilities")
    _spot_check = _load("answers.spot_check")
    # Kept for programs written against a release
    engine = _load("engine")
    progress = _load("progress")


# ---- Leaving torch as the caller had it

_CPU = torch.device("cpu")
_ONE_AT_A_TIME = threading.RLock()


@contextlib.contextmanager
def _plain_modes(device: torch.device) -> Iterator[None]:
    """With gradients and without autocast. These modes are each thread's own."""
    with torch.inference_mode(False), torch.enable_grad(), contextlib.ExitStack() as stack:
        for kind in {"cpu", device.type}:  # the audit runs on the CPU, wherever the networks do
            stack.enter_context(torch.autocast(kind, enabled=False))
        yield


@contextlib.contextmanager
def _as_a_command(device: torch.device) -> Iterator[None]:
    """For work that draws random numbers. That state belongs to all threads, so they take turns."""
    cards = [device] if device.type == "cuda" else []
    with _ONE_AT_A_TIME, torch.random.fork_rng(cards), contextlib.ExitStack() as stack:
        stack.enter_context(_plain_modes(device))
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        stack.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        yield


# ---- A trained run


def load(run: str | os.PathLike) -> "classifier.Classifier":
    """A run folder's classifier, on the CPU: raw inputs in, probabilities out."""
    with _as_a_command(_CPU):  # a network draws weights before it is given its own
        return classifier.Classifier(runs.load_checkpoint(Path(run)))


# ---- An audit of any model. Ours, not the paper's.


class Tables(NamedTuple):
    """A run's three tables, each with its most doubtful row first."""

    labels: pd.DataFrame
    answers: pd.DataFrame
    annotators: pd.DataFrame


def audit_labels(
    answers: Any,
    probs: Any = None,
    trusted: Any = None,
    spot_check: Any = None,
    *,
    counts: bool | None = None,
    class_prior: str | None = None,
) -> Tables:
    """A run's audit, with no training. `probs` (N, C) must be out-of-sample, from any classifier.

    Without them the answers are weighed alone. `answers`, `trusted` and `spot_check` are as in
    `RetinaClassifier.fit`, and the keywords are the flags of those names. A spot check's figures
    are in `labels.attrs["spot_check"]`.
    """
    values = {"dataset": "arrays", "method": "crossfit", "class_prior": class_prior}
    settings = flags.from_values(values)
    with _as_a_command(_CPU), _in_the_audits_terms():
        crowd, blind = _probabilities.read(answers, probs, counts)
        if probs is None:
            _probabilities.forbid_lists(answers, crowd, trusted=trusted, spot_check=spot_check)
        else:
            blind = audit.soften(blind, crowd.answers)
        items = data.numbered(blind, torch.full((len(blind),), data.NO_LABEL))
        dataset, checked = _with_checks(crowd, items, trusted, spot_check, console.keep_quiet)
        prepare.check_trainable(dataset)
        even = presets.resolved(settings, dataset).even_classes
        found = audit.audit_blind(blind, dataset.answers, even, dataset.trusted)
        if checked is None:
            return _tables(crowd, dataset, found)
        outcome = _spot_check.apply(dataset, checked, found, blind, blind)
    for warning in outcome.warnings:
        warnings.warn(warning, stacklevel=2)
    tables = _tables(crowd, _spot_check.as_verified(dataset, checked), outcome.audit)
    tables.labels.attrs["spot_check"] = outcome.figures
    return tables


@contextlib.contextmanager
def _in_the_audits_terms() -> Iterator[None]:
    """The readers' messages name the estimator's arguments."""
    try:
        yield
    except data.InputError as error:
        if not re.search(r"(?<!N )\b[xy]\b", str(error)):  # but not in N x C
            raise
        raise data.InputError(f"{error} (x is probs here, and y is answers)") from None


def _with_checks(
    crowd: "frames.Crowd", items: "data.Items", trusted: Any, spot_check: Any, say: "console.Say"
) -> tuple["data.Dataset", torch.Tensor | None]:
    """The data set with any trusted labels, and the labels of any spot check."""
    dataset = crowd.as_dataset(items)
    if trusted is not None:
        dataset = replace(dataset, trusted=frames.read_trusted(trusted, crowd))
    if spot_check is None:
        return dataset, None
    checked = frames.read_trusted(spot_check, crowd, "spot_check")
    return dataset, _spot_check.usable(dataset, checked, say)


def _tables(crowd: "frames.Crowd", dataset: "data.Dataset", found: "audit.Audit") -> Tables:
    tables = audit_tables.tables(dataset, found)
    return Tables(**{name: crowd.in_own_names(columns) for name, columns in tables.items()})


# ---- The estimator

_ABOUT_FILES = (
    "dataset inputs data_dir labels columns trusted noise annotators test_labels holdout limit "
    "variant variant_seed out resume spot_check where classes skip_several"
)


class RetinaClassifier(ClassifierMixin, BaseEstimator):
    """Learns from several annotators' noisy labels, and audits them.

    Each parameter is the flag of train.py with that name, and None leaves it to the preset.
    `random_state` is --seed. `options` holds any other flags, as in {"class_prior": "uniform"}.

    After `fit`, the DataFrames `labels_`, `answers_` and `annotators_` are a run's three tables,
    `verdict_` is its verdict, and `settings_` has every flag's value. `rules_` is "as published",
    or says what is ours. `sample_` has items to label for a spot check, and `spot_check_` the
    figures of one, or None.
    """

    def __init__(
        self,
        *,
        method: str = "retina",
        base: str = "anne",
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
        """
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)  # so that a fit which fails leaves nothing of an earlier one
        settings = self._settings()
        y = frames.in_order_of(X, y)
        items = self._items(X, reset=True)
        crowd = frames.read_crowd(y, frames.item_names(X, y, len(items)), settings.counts)
        say = print if self.verbose else console.keep_quiet
        dataset, checked = _with_checks(crowd, items, trusted, spot_check, say)
        device = hardware.choose_device(settings.device, say)
        with _as_a_command(device):
            dataset = prepare.tidy(dataset, say)
            settings = presets.changed(presets.resolved(settings, dataset), device=str(device))
            if self.verbose:
                overview.describe(dataset, rates=[])
                report.header(settings, dataset, device)
            result = train.fit(settings, dataset, verbose=self.verbose)
            result = result.spot_checked(dataset, checked)
            self._keep(result, dataset.classes)
        if self.verbose:
            report.print_verdict(result.verdict, result.on_learnt_features)
            print(f"confidence  {result.verdict['confidence']}")
        if self.verbose and result.spot_check:
            report.print_spot_check(result.spot_check)

        verified = _spot_check.as_verified(dataset, checked)
        self.labels_, self.answers_, self.annotators_ = _tables(crowd, verified, result.audit)
        sample = _spot_check.sample_table(dataset, settings.seed)
        self.sample_ = crowd.in_own_names(sample).assign(label=None)
        self.spot_check_ = result.spot_check
        # scikit-learn wants its classes sorted by value. The command line ignores letter case.
        self.classes_, self._columns = np.unique(crowd.classes, return_index=True)
        self.verdict_ = result.verdict
        self.settings_ = vars(settings)
        config = self.settings_ | {"trusted": trusted is not None}
        self.rules_ = report.rules(config, len(dataset.classes))
        return self

    def _keep(self, result: "report.Result", classes: list[str]) -> None:
        """As in a checkpoint: plain values, so that a pickle outlives changes to our classes."""
        weights = [net.cpu().state_dict() for net in result.nets]
        self._state: dict[str, Any] = {
            "classes": classes,
            "preprocessing": result.preprocessing,
            "learners": [{"net": net} for net in weights],
        }
        self._make_networks()

    def _make_networks(self) -> None:
        """Once, so that predicting draws no random numbers, and need not wait for others' fits."""
        with _as_a_command(_CPU):
            self._nets = classifier.networks(self._state)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_nets"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_state" in state:
            self._make_networks()

    def predict_proba(self, X: Any) -> np.ndarray:
        """(N, C), with the columns in the order of `classes_`."""
        check_is_fitted(self, "classes_")
        items = self._items(X, reset=False)
        name = self.device or (self.settings_["device"] if torch.cuda.is_available() else "cpu")
        device = hardware.choose_device(str(name))
        how = self._state["preprocessing"]
        apart = _as_a_command if encode.is_frozen(how["backbone"]) else _plain_modes  # made anew
        with apart(device):
            nets = copy.deepcopy(self._nets)  # ours stay on the CPU
            probs = predict.apply(nets, how, items, device, cache=False, verbose=self.verbose)
        return probs.numpy()[:, self._columns]

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the answers `y` that are predicted: for one label each, the accuracy."""
        y = frames.in_order_of(X, y)
        predicted = self.predict(X)
        items = frames.item_names(X, y, len(predicted))
        counts = bool(self.settings_["counts"])
        rows = frames.read_answers_to_score(y, items, self.classes_, counts)
        check_consistent_length(predicted, sample_weight)
        item = rows["item"].to_numpy()
        weights = None if sample_weight is None else np.asarray(sample_weight)[item]
        return float(np.average(predicted[item] == rows["label"].to_numpy(), weights=weights))

    def _settings(self) -> "presets.Settings":
        values = self.get_params()
        del values["options"], values["verbose"]
        seed = values.pop("random_state")
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        values["seed"] = seed

        if not isinstance(self.options, Mapping | None):
            raise ValueError("options must be a dict of flags' names and values")
        allowed = flags.unset().keys() - set(_ABOUT_FILES.split()) - values.keys()
        for name in (self.options or {}).keys() - allowed:
            raise ValueError(f"{name!r} is no option; choose from {', '.join(sorted(allowed))}")
        values |= self.options or {}
        values["dataset"] = "arrays"  # so that no named data set's preset applies

        settings = flags.from_values(values)
        flags.check_annotator_lr(settings)
        if presets.method_of(settings).needs_truth:
            raise ValueError(f"method={self.method!r} is for benchmarks; pass true labels as y")
        return settings

    def _items(self, X: Any, reset: bool) -> "data.Items":
        learnt = () if reset else self._state["preprocessing"].get("columns")
        if learnt or (reset and frames.is_table(X)):
            return frames.read_table(X, learnt)
        if isinstance(X, torch.Tensor):
            X = frames.to_numpy(X)
        if isinstance(X, list | tuple):
            X = np.array([frames.to_numpy(row) if torch.is_tensor(row) else row for row in X])
        if getattr(X, "ndim", None) == 4:
            array = np.array(X)
            if classifier.is_channels_first(array.shape):
                array = array.transpose(0, 2, 3, 1)
        else:
            fewest = 2 if reset else 1
            X = X if reset else self._without_gaps(X)
            array = validate_data(self, X, reset=reset, ensure_min_samples=fewest, copy=True)
        x = data.to_inputs(array, "X")
        return data.numbered(x, torch.full((len(x),), data.NO_LABEL))

    def _without_gaps(self, X: Any) -> Any:
        """A DataFrame may have gaps though its training rows had none, as in one fold of it."""
        if not (isinstance(X, pd.DataFrame) and X.isna().any(axis=None)):
            return X
        mean = self._state["preprocessing"]["mean"].flatten().tolist()
        if X.shape[1] != len(mean):  # which scikit-learn refuses
            return X
        return X.apply(pd.to_numeric).astype(float).fillna(dict(zip(X.columns, mean, strict=True)))
