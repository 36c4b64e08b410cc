"""Train a classifier from several annotators' noisy labels.

`retina` is the paper's Algorithm 1, and `train` is one run from top to bottom. With no flags,
this is a demonstration on digits.
"""

if __name__ == "__main__":  # the imports take seconds, in which someone may press Ctrl-C
    import console

    console.guard_imports()

import contextlib
import io
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import audit
import baselines
import console
import crossfit
import engine
import flags
import folds
import hardware
import losses
import overview
import prepare
import presets
import report
import runs
import selection
from data import Dataset, InputError
from encode import encode, note_dark_images
from engine import Inputs, Learner, Lesson
from models import Network
from progress import Progress

# epoch -> (N, M), a column of labels for each network. In the paper these are M annotators' own.
# A crowd, of many people with few answers each, shares the networks: see `selection.deal`.
Labels = Callable[[int], Tensor]
# (teacher, student, the student's labels, the student's number, epoch) -> the teacher's verdict
Select = Callable[[Learner, Learner, Tensor, int, int], selection.Split]
# The epochs to train -> after each one, what every network did in it
Loop = Callable[[range], Iterator[list[Lesson]]]


# ---- The method


def retina(
    learners: Sequence[Learner],
    labels: Labels,
    select: Select,
    epochs: range,
    warmup: int,
    sampler: str = "random",
) -> Iterator[list[Lesson]]:
    """Algorithm 1, with its line numbers in the comments. Yields after each epoch.

    A learner is a network with its objective and optimiser. The caller has made M of them (line
    6), and they hold the result (line 15). `steps` is lazy: it computes a batch's loss when `fit`
    asks for it, and `fit` then takes an optimiser step. Outside `fit` a network is in eval mode.
    A `Lesson` only records what happened, for the log.
    """
    networks = len(learners)
    weak = learners[0].inputs.weak  # two ways to augment the inputs, which all learners share
    strong = learners[0].inputs.strong

    for epoch in epochs:
        z = labels(epoch)  # (N, M)
        lessons = []

        if epoch < warmup:  # 7: warm up each network on its own annotator's labels
            for m, learner in enumerate(learners):
                steps = losses.supervised(learner.net, z[:, m], weak, learner.recipe.batch_size)
                lessons.append(Lesson(m, learner.fit(steps, epoch)))

        else:  # 8: every later epoch
            skill = measure_skill(learners, z) if sampler == "biased" else None
            for m in selection.sample_students(networks, skill):  # 9, 10: each is the student once
                # 11: another network is its teacher. "self" is our control, without a teacher.
                n = m if sampler == "self" else selection.sample_teacher(m, networks, skill)
                student = learners[m]
                teacher = learners[n]

                # 12: the teacher splits the student's labels into clean and noisy
                split = select(teacher, student, z[:, m], m, epoch)
                # 13: the loss, batch by batch
                taught = epoch - warmup
                steps = student.objective(student.net, teacher.net, split, weak, strong, taught)
                # 14: SGD on the student alone
                terms = student.fit(steps, epoch)

                lessons.append(Lesson(m, terms, n, split, z[:, m], teacher.scores().probs))
        yield lessons


def measure_skill(learners: Sequence[Learner], z: Tensor) -> Tensor:
    """For biased selection: how well each network predicts the others' labels, (M,)."""
    predicted = [learner.scores().probs.argmax(1) for learner in learners]
    return selection.peer_skill(torch.stack(predicted, 1), z)


def sample_selection(
    args: Namespace,
    shares: Tensor | None,
    teacher: Learner,
    student: Learner,
    z: Tensor,
    m: int,
    epoch: int,
) -> selection.Split:
    """Line 12: the chosen base learner's split of `z`, the labels of student number m.

    It calls `gmm_split` (DivideMix), `promix_split` or `anne_split` in selection.py, on
    `teacher.scores()`: the teacher's features and probabilities for all N items.
    """
    pairing = presets.Pairing(teacher, student, z, m, epoch, shares)
    return presets.BASES[args.base].split(args, pairing)


def objective(args: Namespace, shares: Tensor | None, net: Network) -> losses.Objective:
    """Line 13, for one network: `losses.DivideMix`, `losses.ProMix` or `losses.ANNE`."""
    return presets.BASES[args.base].objective(args, net, shares)


def build(
    args: Namespace, dataset: Dataset, inputs: Inputs, resumed: bool = False
) -> tuple[list[Learner], Loop]:
    """Line 6: the learners of RETINA or of another method, and the loop that trains them."""
    args = flags.complete(args)
    classes = len(dataset.classes)
    backbone = "mlp" if args.backbone == "dinov2" else args.backbone  # DINOv2 has run already
    network = partial(Network, backbone, classes, inputs.x.shape[1])
    answers = selection.without(dataset.answers, args.left_out)  # ours: guessers teach nothing
    recipe = presets.recipe(args)
    torch.backends.cudnn.benchmark = presets.has_steady_batches(args)

    if args.method == "crossfit":  # ours
        learners = [Learner(network(), nn.Module(), inputs, recipe) for _ in range(crossfit.FOLDS)]
        even = presets.are_classes_even(args, dataset)
        fold = folds.deal(len(inputs), args.seed)
        loop: Loop = partial(
            folds.cross_fit, learners, answers, dataset.trusted, fold, even, warmup=args.warmup
        )
        return learners, loop

    if dataset.trusted is not None:
        answers = selection.with_trusted(answers, dataset.trusted, own_networks=not args.models)
    labels = partial(selection.deal, answers.to(inputs.device), len(inputs), args.models, args.seed)
    if args.method != "retina":
        dataset = replace(dataset, answers=answers)
        ties = args.ties or "random"  # a release's settings have none
        learners = baselines.build(
            args.method, dataset, labels, network, inputs, recipe, resumed, ties
        )
        return learners, partial(baselines.train, learners)

    shares = None
    if args.class_prior == "answers":
        shares = selection.class_shares(answers, classes)
    nets = [network() for _ in range(labels(0).shape[1])]
    learners = [Learner(net, objective(args, shares, net), inputs, recipe) for net in nets]
    select = partial(sample_selection, args, shares)
    loop = partial(retina, learners, labels, select, warmup=args.warmup, sampler=args.selection)
    return learners, loop


# ---- One run: load, train, audit, write


def train(args: Namespace) -> dict[str, Any]:
    """Carry out one run, from the flags that `flags.parse` gives. Returns its summary."""
    given = flags.given(args)
    args = flags.complete(args)
    device = hardware.choose_device(args.device)
    if args.resume:
        args.out = args.out or find_run(args, given)
    inherited = runs.read_config(args.out) if args.out else {}
    if args.out:
        runs.check_free(args.out, args.resume)
        runs.check_unchanged(args.out, {name: vars(args)[name] for name in given})
        flags.inherit(args, inherited, given)
    flags.check_annotator_lr(args)
    flags.note_unused(args, given)
    report.warn_if_slow(vars(args), device)

    # The items and their answers, and then the settings that depend on them.
    everything, is_held_out, dataset = load_and_resolve(args)
    report.settings(vars(args), len(dataset.annotators), device)
    # A folder without `left_out` chose its class prior by a test that took 68:32 as even.
    recheck = bool(inherited) and "left_out" not in inherited
    even = presets.are_classes_even(args, dataset, recheck)
    report.assumptions(vars(args), dataset, even)
    config = vars(args) | {"device": device, "data": report.fingerprints(everything)}
    if inherited and runs.read_summary(args.out):
        return report.print_again(runs.Run(config))

    # The networks' inputs.
    note_dark_images(everything.train)
    crop = args.framing == "crop"
    x = encode(everything.train, args.backbone, args.image_size, device, crop)
    x_train = x[~is_held_out] if args.holdout else x
    x_test = encode(dataset.test, args.backbone, args.image_size, device, crop)
    mean, deviation = engine.statistics(x_train)
    inputs = Inputs(x_train, mean, deviation, device)
    test_inputs = Inputs(x_test, mean, deviation, device) if len(x_test) else None

    # The run folder, and the learners as it left them.
    run = runs.Run(config)
    if args.noise:
        runs.keep_synthetic(run.folder, everything.answers)
    torch.manual_seed(args.seed)
    learners, loop = build(args, dataset, inputs, resumed=bool(run.history))
    run.restore(learners)
    nets = [learner.net for learner in learners]

    # Training. Test labels and true labels are only reported.
    epochs = range(len(run.history), args.epochs)
    warmup = args.warmup if args.method == "retina" else 0
    with run.saving_on_exit(), Progress(learners, epochs, warmup) as progress:
        for lessons in loop(epochs):
            accuracy = None
            if test_inputs is not None:
                predicted = engine.predict(nets, test_inputs).argmax(1)
                accuracy = report.percent(predicted == dataset.test.y)
            run.log(lessons, accuracy, dataset.train.y.to(device))
            run.save(learners, dataset.classes, preprocessing(args, mean, deviation))
            progress.end_epoch(accuracy)

    # The audit covers the held-out items too.
    if args.holdout:
        inputs = Inputs(x, mean, deviation, device)
    probs = engine.predict(nets, inputs)
    evidence = gather_evidence(
        args, everything, dataset, is_held_out, x, inputs, learners, probs, even
    )
    test_probs = None if test_inputs is None else engine.predict(nets, test_inputs)
    rules = presets.rules(config, len(dataset.classes))
    return report.finish(run, everything, probs, is_held_out, evidence, test_probs, rules)


def preprocessing(args: Namespace, mean: Tensor, deviation: Tensor) -> dict[str, Any]:
    """What a checkpoint must hold, to give its networks new items as they were given the old."""
    return {
        "backbone": args.backbone,
        "size": args.image_size,
        "crop": args.framing == "crop",
        "mean": mean,
        "deviation": deviation,
    }


def gather_evidence(
    args: Namespace,
    everything: Dataset,
    trained_on: Dataset,
    is_held_out: Tensor,
    x: Tensor,
    inputs: Inputs,
    learners: Sequence[Learner],
    probs: Tensor,
    even: bool,
) -> report.Evidence:
    """For the audit: each item's probabilities, from networks that never saw it.

    `x`, `inputs` and the classifier's `probs` (N, C) cover `everything`.
    """
    if args.method == "crossfit":
        blind = probs.clone()  # no network has seen a held-out item
        fold = folds.deal(len(trained_on.train), args.seed)
        blind[~is_held_out] = folds.predict_blind(learners, fold)
    else:
        features = x if x.ndim == 2 else engine.full_pass(learners[0].net, inputs).features.cpu()
        classes = len(everything.classes)
        answers = everything.answers
        blind = audit.blind_head(features, answers, classes, even, args.seed, everything.trusted)
    left_out = [trained_on.annotators[number] for number in args.left_out]
    on_learnt_features = x.ndim == 4 and args.method != "crossfit"
    return report.Evidence(blind, even, left_out, on_learnt_features)


def load(args: Namespace) -> Dataset:
    """The items and answers that the flags ask for."""
    flags.add_missing(args)
    presets.apply_dataset(args)
    kinds, rates = prepare.read_noise(args.noise, args.annotators) if args.noise else ([], [])
    # dopanim's authors fix which answers are kept, so --seed must not choose them.
    seed = args.variant_seed if args.dataset == "dopanim" else args.seed
    counts = False if args.labels else args.counts  # of the data set's own answers
    dataset = prepare.load(args.dataset, args.data_dir, args.annotators, args.variant, seed, counts)

    if args.labels:
        dataset = prepare.read_tables(dataset, args.labels, args.columns or (), args.counts)
    if rates:
        dataset = prepare.synthesise(dataset, rates, args.seed, kinds)
    elif args.annotators and args.dataset in ("dopanim", "flickr_ldl") and not args.labels:
        # There --annotators counts answers per image. Each gets a network, and teaching takes two.
        presets.defaults(args, models=max(2, args.annotators))
    elif args.annotators:
        dataset = prepare.first_annotators(dataset, args.annotators)

    if args.test_labels:
        dataset = prepare.hold_out_test(dataset, args.test_labels, args.trusted or ())
    elif args.trusted:
        dataset = prepare.add_trusted(dataset, args.trusted)
    if args.limit:
        dataset = prepare.limit(dataset, args.limit, args.seed)
    dataset = prepare.tidy(dataset)
    if rates and args.resume and args.out:
        dataset.answers = runs.restore_synthetic(args.out, dataset.answers)

    if args.method == "truth" and not (dataset.train.y >= 0).any():
        sources = "y_train, or train/<class>/ folders"
        raise InputError(f"--method truth needs true labels ({sources}); choose another")
    overview.describe(dataset, rates)
    return dataset


def load_and_resolve(args: Namespace) -> tuple[Dataset, Tensor, Dataset]:
    """All the data, which items are held out (N,), and the rest. Fills in the unset flags."""
    everything = load(args)
    is_held_out = prepare.holdout_mask(everything, args.holdout, args.seed)
    dataset = prepare.tidy(everything.keep(~is_held_out)) if args.holdout else everything
    presets.resolve(args, dataset)
    return everything, is_held_out, dataset


def find_run(args: Namespace, given: set[str]) -> Path | None:
    """The folder under results/ that --resume means, when no --out names one.

    Of several with this command's name, it is the one whose data and settings are closest.
    """
    fresh = flags.complete(args)
    presets.apply_dataset(fresh)
    folders = runs.namesakes(vars(fresh))
    if len(folders) < 2:
        return folders[0] if folders else None
    with contextlib.redirect_stdout(io.StringIO()):  # see what this command would have begun
        everything, _, _ = load_and_resolve(fresh)
    return runs.closest(folders, vars(fresh) | {"data": report.fingerprints(everything)}, given)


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


# ---- Kept for programs written against a release

DATASETS = presets.DATASETS
preset = presets.preset
defaults = presets.defaults
resolve = presets.resolve

if __name__ == "__main__":
    main()
