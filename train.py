"""Train a classifier from several annotators' noisy labels.

`algorithm_1` is the paper's, `fit` trains and audits, and `train` is one run from flags to a run
folder. With no flags, this is a demonstration on digits.
"""

if __name__ == "__main__":  # the imports take seconds, in which someone may press Ctrl-C
    import console

    console.guard_imports()

import contextlib
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import audit
import baselines
import console
import engine
import flags
import hardware
import losses
import overview
import prepare
import presets
import report
import runs
import selection
from answers.inputs import learn
from data import Dataset, InputError, Items
from encode import encode, is_frozen, note_dark_images
from engine import Inputs, Learner, Lesson
from engine import Labels as Labels
from engine import Loop as Loop
from models import Network
from presets import BASES, Base, Pairing, Settings
from progress import Progress
from report import Result

# ---- The method


def algorithm_1(
    settings: Settings,
    base: Base,
    learners: Sequence[Learner],
    labels: Labels,
    shares: Tensor | None,
    epochs: range,
) -> Iterator[list[Lesson]]:
    """RETINA, with the paper's line numbers in the comments. Yields after each epoch.

    A learner is a network with its objective and optimiser. `build` has made M of them (line 6),
    and they hold the result (line 15). `steps` is lazy: it computes a batch's loss when `fit` asks
    for it, and `fit` then takes an optimiser step. Outside `fit` a network is in eval mode.
    A `Lesson` only records what happened, for the log. `shares` (C,) is for uneven classes.
    """
    sample_pairs = selection.SAMPLERS[settings.selection]
    weak = learners[0].inputs.weak  # two ways to augment the inputs, which all learners share
    strong = learners[0].inputs.strong

    def predict() -> list[Tensor]:  # for a sampler that asks
        return [learner.scores().probs for learner in learners]

    for epoch in epochs:
        z = labels(epoch)  # (N, M)
        lessons = []

        if epoch < settings.warmup:  # 7: warm up each network on its own annotator's labels
            for m, learner in enumerate(learners):
                steps = losses.supervised(learner.net, z[:, m], weak, learner.recipe.batch_size)
                lessons.append(Lesson(m, learner.fit(steps, epoch)))

        else:  # 8: every later epoch
            # 9 to 11: each network is the student m once, and another is drawn as its teacher n
            for m, n in sample_pairs(z, predict):
                student = learners[m]
                teacher = learners[n]

                # 12: the teacher splits the student's labels into clean and noisy. For ANNE this
                # is presets.anne_split, which gives the teacher's scores to selection.anne_split.
                split = base.split(settings, Pairing(teacher, student, z[:, m], m, epoch, shares))
                # 13: the loss, batch by batch: losses.DivideMix, losses.ProMix or losses.ANNE
                taught = epoch - settings.warmup
                steps = student.objective(student.net, teacher.net, split, weak, strong, taught)
                # 14: SGD on the student alone
                terms = student.fit(steps, epoch)

                lessons.append(Lesson(m, terms, n, split, z[:, m], teacher.scores().probs))
        yield lessons


def build(
    args: Namespace, dataset: Dataset, inputs: Inputs, resumed: bool = False, verbose: bool = True
) -> tuple[list[Learner], Loop]:
    """Line 6: the learners of RETINA or of another method, and the loop that trains them."""
    settings = presets.filled(args, left_out=[], ties="random")  # a program's may lack these
    classes = len(dataset.classes)
    backbone = "mlp" if is_frozen(settings.backbone) else settings.backbone  # which has run
    network = partial(Network, backbone, classes, inputs.x.shape[1])
    recipe = presets.recipe(settings)
    torch.backends.cudnn.benchmark = presets.has_steady_batches(settings)

    # Ours: guessers teach nothing, trusted labels overrule, and a crowd shares the networks.
    even = presets.are_classes_even(settings, dataset)
    dataset = replace(dataset, answers=selection.without(dataset.answers, settings.left_out))
    answers = dataset.answers
    if dataset.trusted is not None:
        answers = selection.with_trusted(answers, dataset.trusted, own_networks=not settings.models)
    on_device = answers.to(inputs.device)
    labels = partial(selection.deal, on_device, len(inputs), settings.models, settings.seed)

    build_another = presets.method_of(settings).build
    if build_another:
        setup = baselines.Setup(
            dataset,
            answers,
            labels,
            network,
            inputs,
            recipe,
            resumed,
            settings.ties,
            settings.seed,
            even,
            verbose,
            settings.deals,
        )
        return build_another(setup)

    base = BASES[settings.base]
    shares = selection.class_shares(answers, classes) if settings.class_prior == "answers" else None
    nets = [network() for _ in range(labels(0).shape[1])]
    learners = [Learner(net, base.objective(settings, net, shares), inputs, recipe) for net in nets]
    return learners, partial(algorithm_1, settings, base, learners, labels, shares)


# ---- One run


def fit(
    settings: Settings,
    everything: Dataset,
    log: runs.Log | None = None,
    *,
    verbose: bool = False,
    cache: bool = False,
) -> Result:
    """Train and audit, under settings from `presets.resolved`.

    A `runs.Run` as the `log` keeps each epoch in its folder, and goes on from what that holds.
    `verbose` shows progress bars, and `cache` keeps a frozen backbone's features on disk.
    """
    log = log or runs.Log()
    device = hardware.choose_device(settings.device, console.keep_quiet)
    is_held_out, dataset = prepare.set_aside(settings, everything, console.keep_quiet)

    columns = [learn(column) for column in dataset.train.columns]  # of a table
    recorded: dict[str, Any] = {"encoder": settings.encoder, "columns": columns}

    def encoded(items: Items) -> Tensor:
        size = settings.image_size
        crop = settings.framing == "crop"
        return encode(items, settings.backbone, size, device, crop, cache, verbose, **recorded)

    # The networks' inputs.
    x = encoded(everything.train)
    x_train = x[~is_held_out] if settings.holdout else x
    mean, deviation = engine.statistics(x_train)
    how = preprocessing(settings, mean, deviation) | recorded
    inputs = Inputs(x_train, mean, deviation, device)
    test = Inputs(encoded(dataset.test), mean, deviation, device) if len(dataset.test) else None

    # The learners, as the log left them.
    log.begin(everything.answers)
    hardware.seed(settings.seed, device)
    learners, loop = build(settings, dataset, inputs, bool(log.history), verbose)
    log.restore(learners)
    nets = [learner.net for learner in learners]

    # Training. Test labels and true labels are only reported.
    epochs = range(len(log.history), settings.epochs)
    warmup = settings.warmup if presets.method_of(settings).teaches else 0
    with log.saving_on_exit(), Progress(learners, epochs, warmup, verbose) as progress:
        for lessons in loop(epochs):
            accuracy = None
            if test is not None:
                accuracy = report.percent(engine.predict(nets, test).argmax(1) == dataset.test.y)
            log.log(lessons, accuracy, dataset.train.y.to(device))
            log.save(learners, dataset.classes, how)
            progress.end_epoch(accuracy)

    # Ours: the audit, which covers the held-out items too.
    if settings.holdout:
        inputs = Inputs(x, mean, deviation, device)
    probs = engine.predict(nets, inputs)
    test_probs = None if test is None else engine.predict(nets, test)
    evidence = audit.gather_evidence(
        settings,
        everything,
        dataset,
        is_held_out,
        x,
        inputs,
        learners,
        probs,
        settings.even_classes,
        log.kept_blind,
    )
    found = audit.audit_blind(evidence.blind, everything.answers, evidence.even, everything.trusted)
    method = presets.method_of(settings)
    verdict = audit.judge(everything, probs, evidence, found, x, method.keeps_rare_classes)
    return Result(
        nets,
        how,
        probs,
        test_probs,
        is_held_out,
        found,
        verdict,
        evidence.on_learnt_features,
        evidence.blind,
        is_own_blind=method.blind is not None,
    )


def preprocessing(args: Namespace, mean: Tensor, deviation: Tensor) -> dict[str, Any]:
    """What a checkpoint must hold, to give its networks new items as they were given the old."""
    return {
        "backbone": args.backbone,
        "size": args.image_size,
        "crop": args.framing == "crop",
        "mean": mean,
        "deviation": deviation,
    }


def train(args: Namespace) -> dict[str, Any]:
    """Carry out one run, from the flags that `flags.parse` gives. Returns its summary."""
    given = flags.given(args)
    settings = presets.changed(args, **dict.fromkeys(presets.MEASURED))
    device = hardware.choose_device(settings.device)
    settings = runs.with_folder(settings, given)
    presets.check_choices(settings)
    flags.check_annotator_lr(settings)
    flags.note_unused(settings, given)
    report.warn_if_slow(vars(settings), device)

    # The items and their answers, and then the settings that depend on them.
    settings, everything = _read(settings)
    _, dataset = prepare.set_aside(settings, everything)
    marks = runs.fingerprints(everything)
    settings = presets.changed(runs.resolved(settings, dataset, marks), device=str(device))
    report.header(settings, dataset, device)

    config = vars(settings) | {"data": marks}
    with contextlib.closing(runs.Run(config, wait=True)) as run:
        if "spot_check" not in given and run.is_whole():
            return report.print_again(run, everything)
        checked = prepare.read_spot_check(settings, everything)
        note_dark_images(everything.train)
        result = fit(settings, everything, run, verbose=True, cache=True)
        result = result.spot_checked(everything, checked)
        return report.write(run, everything, result, report.rules(config, len(dataset.classes)))


def _read(settings: Settings) -> tuple[Settings, Dataset]:
    """Read the data, and say what was read."""
    settings, dataset = prepare.read(settings)
    dataset = runs.with_its_answers(settings, dataset)
    rates = prepare.noise_rates(settings.noise, settings.annotators) if settings.noise else []
    overview.describe(dataset, rates)
    return settings, dataset


def main(argv: Sequence[str] | None = None) -> None:
    try:
        with console.command("stopped; repeat the command with --resume to continue", InputError):
            train(flags.parse(argv))
    except FloatingPointError as error:
        remedy = "Try a lower --lr or --lambda-u in a new run"
        sys.exit(f"error: {error}; any earlier epoch is in the checkpoint. {remedy}")
    except torch.OutOfMemoryError:
        sys.exit(
            "error: the GPU ran out of memory; lower --batch-size or --image-size in a new run"
        )


# ---- For learners of your own, as in examples/walkthrough.ipynb

# (teacher, student, the student's labels, the student's number, epoch) -> the teacher's verdict
Select = Callable[[Learner, Learner, Tensor, int, int], selection.Split]


def retina(
    learners: Sequence[Learner],
    labels: Labels,
    select: Select,
    epochs: range,
    warmup: int,
    sampler: str = "random",
) -> Iterator[list[Lesson]]:
    """`algorithm_1`, with a function as line 12."""

    def split(settings: Settings, pair: Pairing) -> selection.Split:
        return select(pair.teacher, pair.student, pair.labels, pair.student_number, pair.epoch)

    def one_column_each(epoch: int) -> Tensor:
        return labels(epoch)[:, : len(learners)]

    settings = flags.from_values({"warmup": warmup, "selection": sampler})
    base = BASES[settings.base]._replace(split=split)
    return algorithm_1(settings, base, learners, one_column_each, None, epochs)


# ---- Kept for programs written against a release

DATASETS = presets.DATASETS
preset = presets.preset
defaults = presets.defaults
resolve = presets.resolve
gather_evidence = audit.gather_evidence


def measure_skill(learners: Sequence[Learner], z: Tensor) -> Tensor:
    predicted = [learner.scores().probs.argmax(1) for learner in learners]
    return selection.peer_skill(torch.stack(predicted, 1), z)


def sample_selection(
    args: Settings,
    shares: Tensor | None,
    teacher: Learner,
    student: Learner,
    z: Tensor,
    m: int,
    epoch: int,
) -> selection.Split:
    return BASES[args.base].split(args, Pairing(teacher, student, z, m, epoch, shares))


def objective(args: Settings, shares: Tensor | None, net: Network) -> losses.Objective:
    return BASES[args.base].objective(args, net, shares)


def load(args: Namespace) -> Dataset:
    flags.add_missing(args)
    settings, dataset = _read(presets.changed(args))
    vars(args).update(vars(settings))
    return dataset


def load_and_resolve(args: Namespace) -> tuple[Dataset, Tensor, Dataset]:
    everything = load(args)
    is_held_out, dataset = prepare.set_aside(presets.changed(args), everything)
    resolve(args, dataset)
    return everything, is_held_out, dataset


def find_run(args: Namespace, given: set[str]) -> Path | None:
    return runs.find(presets.changed(args, **dict.fromkeys(presets.MEASURED)), given)


if __name__ == "__main__":
    main()
