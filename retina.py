"""RETINA from Python: a scikit-learn estimator, and a trained run as a torch module.

    model = retina.RetinaClassifier(method="crossfit").fit(x, answers)
    net = retina.load("results/photos")

Both go through the code of the command line. docs/python.md is the manual.
"""

import builtins
import contextlib
import importlib.util
import io
import os
import sys
import threading
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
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
    import data
    import encode
    import engine
    import flags
    import hardware
    import overview
    import predict
    import prepare
    import presets
    import progress
    import report
    import runs
    import train
    from answers import frames
else:
    audit = _load("audit")
    audit_tables = _load("audit_tables")
    classifier = _load("classifier")
    data = _load("data")
    encode = _load("encode")
    engine = _load("engine")
    flags = _load("flags")
    hardware = _load("hardware")
    overview = _load("overview")
    predict = _load("predict")
    prepare = _load("prepare")
    presets = _load("presets")
    progress = _load("progress")
    report = _load("report")
    runs = _load("runs")
    train = _load("train")
    frames = _load("answers.frames")


# ---- A trained run


def load(run: str | os.PathLike) -> "classifier.Classifier":
    """A run folder's classifier, on the CPU: raw inputs in, probabilities out."""
    with _apart("cpu", silent=False):  # a network draws weights before it is given its own
        return classifier.Classifier(runs.load_checkpoint(Path(run)))


# ---- The estimator

_ABOUT_FILES = (
    "dataset data_dir labels columns trusted noise annotators test_labels holdout limit variant "
    "variant_seed out resume"
)
_ONE_AT_A_TIME = threading.RLock()  # torch's random state and sys.stdout belong to all threads


class RetinaClassifier(ClassifierMixin, BaseEstimator):
    """Learns from several annotators' noisy labels, and audits them.

    Each parameter is the flag of train.py with that name, and None leaves it to the preset.
    `random_state` is --seed. `options` holds any other flags, as in {"class_prior": "uniform"}.

    After `fit`, the DataFrames `labels_`, `answers_` and `annotators_` are a run's three tables,
    `verdict_` is its verdict, and `settings_` has every flag's value. `rules_` is "as published",
    or says what is ours.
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

    def fit(self, X: Any, y: Any, trusted: Any = None) -> "RetinaClassifier":
        """Train on features (N, D) or uint8 images (N, H, W, 3), and their answers `y`.

        `y` is N x M with gaps, a long frame of task, worker and label, or one label per item.
        `trusted` has N labels with gaps, or maps items to labels, or is some rows of `labels_`.
        """
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)  # so that a fit which fails leaves nothing of an earlier one
        args = self._parse()
        items = self._items(X, reset=True)
        crowd = frames.read_crowd(y, frames.item_names(X, y, len(items)), args.counts)
        dataset = crowd.as_dataset(items)
        if trusted is not None:
            dataset = replace(dataset, trusted=frames.read_trusted(trusted, crowd))

        with _apart(args.device, silent=not self.verbose) as device:
            dataset = prepare.tidy(dataset)
            overview.describe(dataset, rates=[])
            presets.resolve(args, dataset)
            state, result, self.verdict_ = _train_and_audit(args, dataset, device)

        tables = audit_tables.tables(dataset, result)
        self.labels_ = crowd.in_own_names(tables["labels"])
        self.answers_ = crowd.in_own_names(tables["answers"])
        self.annotators_ = crowd.in_own_names(tables["annotators"])
        # scikit-learn wants its classes sorted by value. The command line ignores letter case.
        self.classes_, self._columns = np.unique(crowd.classes, return_index=True)
        self.settings_ = vars(args) | {"device": str(device)}
        settings = self.settings_ | {"trusted": trusted is not None}
        self.rules_ = presets.rules(settings, len(dataset.classes))
        self._state = state
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """(N, C), with the columns in the order of `classes_`."""
        check_is_fitted(self, "classes_")
        items = self._items(X, reset=False)
        name = self.device or (self.settings_["device"] if torch.cuda.is_available() else "cpu")
        has_progress_bar = self.settings_["backbone"] == "dinov2"
        with _apart(str(name), silent=has_progress_bar and not self.verbose) as device:
            probs = predict.probabilities(self._state, items, device, cache=False)
        return probs.numpy()[:, self._columns]

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the answers `y` that are predicted: for one label each, the accuracy."""
        predicted = self.predict(X)
        items = frames.item_names(X, y, len(predicted))
        counts = bool(self.settings_["counts"])
        rows = frames.read_answers_to_score(y, items, self.classes_, counts)
        check_consistent_length(predicted, sample_weight)
        item = rows["item"].to_numpy()
        weights = None if sample_weight is None else np.asarray(sample_weight)[item]
        return float(np.average(predicted[item] == rows["label"].to_numpy(), weights=weights))

    def _parse(self) -> Namespace:
        """The parameters as the command line would have them, through the same checks."""
        settings = self.get_params()
        del settings["options"], settings["verbose"]
        seed = settings.pop("random_state")
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        settings["seed"] = seed

        if not isinstance(self.options, Mapping | None):
            raise ValueError("options must be a dict of flags' names and values")
        allowed = flags.unset().keys() - set(_ABOUT_FILES.split()) - settings.keys()
        for name in (self.options or {}).keys() - allowed:
            raise ValueError(f"{name!r} is no option; choose from {', '.join(sorted(allowed))}")
        settings |= self.options or {}

        words = []
        for name, value in settings.items():
            flag = name.replace("_", "-")
            if value is True:
                words.append(f"--{flag}")
            elif value is False and name != "published":  # which has no --no-published
                words.append(f"--no-{flag}")
            elif value is not None and value is not False:
                words.append(f"--{flag}={value}")
        parser = flags.make_parser()
        parser.error = _reject  # type: ignore[method-assign]
        args = parser.parse_args(words)
        args.dataset = "arrays"  # so that no named data set's preset applies
        flags.check_annotator_lr(args)
        if args.method == "truth":
            raise ValueError("method='truth' is for benchmarks; pass true labels as y instead")
        return args

    def _items(self, X: Any, reset: bool) -> "data.Items":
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
            array = validate_data(self, X, reset=reset, ensure_min_samples=fewest, copy=True)
        x = data.to_inputs(array, "X")
        return data.numbered(x, torch.full((len(x),), data.NO_LABEL))


@contextlib.contextmanager
def _apart(device_name: str | None, silent: bool) -> Iterator[torch.device]:
    """Work with torch as the command line has it, and then leave it as the caller had it."""
    with _ONE_AT_A_TIME, contextlib.ExitStack() as stack:
        if silent:
            stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
            stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        device = hardware.choose_device(device_name)
        cards = [device] if device.type == "cuda" else []
        stack.enter_context(torch.random.fork_rng(devices=cards))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for kind in {"cpu", device.type}:  # the audit runs on the CPU, wherever the networks do
            stack.enter_context(torch.autocast(kind, enabled=False))
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        stack.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        yield device


def _reject(message: str) -> NoReturn:
    raise ValueError(message)


def _train_and_audit(
    args: Namespace, dataset: "data.Dataset", device: torch.device
) -> tuple[dict[str, Any], "audit.Audit", dict[str, Any]]:
    """`train.train` without its files: a checkpoint of plain values, the audit and the verdict."""
    report.settings(vars(args), len(dataset.annotators), device)
    even = presets.are_classes_even(args, dataset)
    report.assumptions(vars(args), dataset, even)
    crop = args.framing == "crop"
    x = encode.encode(dataset.train, args.backbone, args.image_size, device, crop, cache=False)
    mean, deviation = engine.statistics(x)
    inputs = engine.Inputs(x, mean, deviation, device)

    hardware.seed(args.seed, device)
    learners, loop = train.build(args, dataset, inputs)
    epochs = range(args.epochs)
    with progress.Progress(learners, epochs, args.warmup if args.method == "retina" else 0) as bar:
        for _ in loop(epochs):
            bar.end_epoch(None)

    nets = [learner.net for learner in learners]
    nothing_held_out = torch.zeros(len(x), dtype=torch.bool)
    probs = engine.predict(nets, inputs)
    evidence = train.gather_evidence(
        args, dataset, dataset, nothing_held_out, x, inputs, learners, probs, even
    )
    result = audit.audit_blind(evidence.blind, dataset.answers, even, dataset.trusted)
    verdict = report.judge(dataset, probs, evidence, result)
    report.print_verdict(verdict, evidence.on_learnt_features)

    weights = [{key: value.cpu() for key, value in net.state_dict().items()} for net in nets]
    state = {
        "classes": dataset.classes,
        "preprocessing": train.preprocessing(args, mean, deviation),
        "learners": [{"net": net} for net in weights],
    }
    return state, result, verdict
