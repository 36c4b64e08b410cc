"""Train a classifier from several annotators' noisy labels. With no flags: a demonstration on digits."""

import argparse
import json
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

import baselines
import engine
import flags
import losses
import prepare
import report
import runs
import selection
from data import Dataset
from encode import encode
from engine import Inputs, Learner, Lesson
from models import Network

Labels = Callable[[int], Tensor]  # epoch -> N x M, a column per network; only a crowd's differ between epochs
Select = Callable[[Learner, Learner, Tensor, int, int], selection.Split]  # see `sample_selection`
Loop = Callable[[range], Iterator[list[Lesson]]]


def retina(
    learners: Sequence[Learner], labels: Labels, select: Select, epochs: range, warmup: int, sampler: str = "random"
) -> Iterator[list[Lesson]]:
    """Algorithm 1 of the paper; the comments give its line numbers. Yields what happened after each epoch."""
    count, inputs = len(learners), learners[0].inputs  # 6: M networks, initialised in `build`
    weak, strong = inputs.weak, inputs.strong
    for epoch in epochs:
        z, lessons, skill = labels(epoch), [], None
        if epoch < warmup:  # 7: warm up each network on its own annotator's labels
            for m, learner in enumerate(learners):
                loss = losses.supervised(learner.net, z[:, m], weak, learner.recipe.batch_size)
                lessons.append(Lesson(m, learner.fit(loss, epoch)))
        else:  # 8: every later epoch
            if sampler == "biased":
                skill = selection.peer_skill(torch.stack([one.scores().probs.argmax(1) for one in learners], 1), z)
            for m in selection.sample_students(count, skill):  # 9, 10: sample a student without replacement
                n = m if sampler == "self" else selection.sample_teacher(m, count, skill)  # 11: and its teacher
                student, teacher = learners[m], learners[n]
                split = select(teacher, student, z[:, m], m, epoch)  # 12: clean and noisy labels
                loss = student.objective(student.net, teacher.net, split, weak, strong, epoch - warmup)  # 13: L
                terms = student.fit(loss, epoch)  # 14: SGD on the student alone
                lessons.append(Lesson(m, terms, n, split, z[:, m], teacher.scores().probs))
        yield lessons  # 15: the learners hold the result


def sample_selection(
    args: argparse.Namespace, shares: Tensor | None, teacher: Learner, student: Learner, z: Tensor, m: int, epoch: int
) -> selection.Split:
    """Line 12 for each base learner: the teacher splits `z`, the labels of student number m."""
    features, probs = teacher.scores()
    if args.base == "dividemix":
        return selection.gmm_split(probs, z)
    if args.base == "anne":
        knobs = {name: getattr(args, name) for name in ("gamma_r", "gamma_e", "k_min")}
        return selection.anne_split(features, probs, z, rule=args.anne_rule, **knobs)
    noise = args.noise_estimate if args.noise_rate is None else [args.noise_rate]  # one for all, or one for each
    accuracy = 1 - noise[m % len(noise)] if noise else selection.gmm_split(probs, z).clean[z >= 0].float().mean()
    late = (args.epochs - epoch) / (args.epochs - args.warmup) <= 250 / 570  # guessing takes the last 250 epochs
    rho, guesses = args.rho or float(accuracy), student.scores().probs if late else None
    return selection.promix_split(probs, z, rho, tau=args.tau, shares=shares, student_probs=guesses)


def objective(args: argparse.Namespace, shares: Tensor | None, net: Network) -> losses.Objective:
    """Line 13 for each base learner."""
    common = net.head.out_features, args.batch_size, max(1, args.epochs - args.warmup), args.lambda_u
    if args.base == "dividemix":
        return losses.DivideMix(*common, prior=shares)
    return (losses.ProMix if args.base == "promix" else losses.ANNE)(net.width, *common)


# ---- Presets: a data set chooses the backbone, the backbone chooses the recipe, and a flag overrides either

DATASETS: dict[str, dict[str, Any]] = {
    "digits": {"noise": "idn50"},
    "cifar100": {"backbone": "preact18-signed", "noise": "idn50", "anne_rule": "published", "class_prior": "uniform"},
    "cifar10": {"backbone": "preact18-signed", "noise": "idn50", "class_prior": "uniform"},
    "dopanim": {"backbone": "dinov2", "anne_rule": "published"},
    "flickr_ldl": {"backbone": "resnet18", "anne_rule": "published"},
    "chaoyang": {"backbone": "resnet18", "anne_rule": "published"},
}


def preset(dataset: str, backbone: str, base: str | None, items: int) -> tuple[str, float, int, int, int]:
    """(optimiser, learning rate, batch size, warm-up epochs, epochs)."""
    if backbone in ("preact18-signed", "preact18"):  # Table 4
        return ("sgd", 0.05, 256, 30, 600) if base == "promix" else ("sgd", 0.02, 128, 30, 300)
    if backbone == "dinov2" and dataset == "dopanim":  # Table 5
        return "adam", 0.02, 64, 1, 50
    if backbone == "resnet18":  # Table 6
        return "sgd", 0.02, 128 if base == "promix" else 64, 10, 100
    if backbone == "cnn":  # ours, for pixels on a CPU
        return "adamw", 1e-2, 64, 10, 40
    # Ours, for features: fewer passes over more items, and a warm-up too short to memorise the wrong labels.
    epochs = round(min(40, max(15, 1500 / math.sqrt(items))))
    return "adamw", 4e-3 if base == "anne" else 2e-3, 64 if items < 5000 else 128, 2, epochs


def defaults(args: argparse.Namespace, **values: Any) -> None:
    """Fill in the settings that no flag has set."""
    vars(args).update({name: value for name, value in values.items() if getattr(args, name) is None})


def resolve(args: argparse.Namespace, dataset: Dataset) -> None:
    """Turn every remaining default into a value. Nothing here may look at a true label."""
    items, classes, x = len(dataset.train), len(dataset.classes), dataset.train.x
    is_image = dataset.train.is_image
    defaults(args, backbone="dinov2" if dataset.train.files else "cnn" if is_image else "mlp")
    if is_image == (args.backbone == "mlp") or (args.image_size and not is_image):
        remedy = "choose another --backbone" if is_image else "use --backbone mlp, without --image-size"
        raise ValueError(f"the data set holds {'images' if is_image else 'features'}; {remedy}")
    if is_image:
        own_size = 32 if dataset.train.files else max(x.shape[2:])
        defaults(args, image_size=224 if args.backbone in ("dinov2", "resnet18") else own_size)

    if args.method in ("fds", *baselines.CROWD_MODELS) and len(dataset.annotators) * classes**2 > 2e8:
        raise ValueError("annotators x classes^2 is past this baseline's limit of 200 million; choose another --method")

    base = args.base if args.method == "retina" else None
    optimizer, lr, batch_size, warmup, epochs = preset(args.dataset, args.backbone, base, items)
    if model := baselines.CROWD_MODELS.get(args.method):  # they were made for Adam: see docs/baselines.md
        optimizer, lr = "adamw", 1e-3 if optimizer == "sgd" else model.lr
        defaults(args, annotator_lr=model.annotator_lr)
    defaults(args, optimizer=optimizer, lr=lr, batch_size=batch_size, epochs=epochs)
    defaults(args, warmup=max(1, round(warmup * args.epochs / epochs)))
    if args.warmup > args.epochs:
        raise ValueError(f"--warmup {args.warmup} is more than the {args.epochs} epochs in all; raise --epochs")

    if args.models is None and not selection.has_own_networks(dataset.answers, items):
        args.models = 3
    estimate = selection.estimate_noise(dataset.answers, classes, each=args.models is None)
    args.noise_estimate = None if estimate is None else [round(rate, 4) for rate in estimate.tolist()]
    noise = args.noise_rate if args.noise_rate is not None else 0.5 if estimate is None else float(estimate.mean())
    if args.base == "anne" and args.backbone in ("mlp", "dinov2") and args.dataset != "dopanim":
        defaults(args, lambda_u=0.1, gamma_r=0.99, k_min=5)  # ours, for fixed features: docs/results.md says why
    guesses_help = args.backbone in ("preact18-signed", "preact18", "resnet18") and (classes > 20 or noise >= 0.25)
    defaults(args, lambda_u={"dividemix": 25.0 * guesses_help, "promix": 0.1, "anne": 1.0}[args.base], gamma_r=0.9)
    defaults(args, tau=0.99 if classes <= 20 else 0.95, anne_rule="teacher", k_min=40)
    defaults(args, class_prior="uniform" if selection.looks_balanced(dataset.answers, classes, noise) else "answers")


# ---- One run: load, build, train, audit, write


def load(args: argparse.Namespace) -> Dataset:
    defaults(args, **DATASETS.get(args.dataset, {}) | ({"noise": None} if args.labels else {}))
    rates = prepare.noise_rates(args.noise, args.annotators) if args.noise else []
    per_image = args.dataset in ("dopanim", "flickr_ldl") and not (args.noise or args.labels)
    dataset = prepare.load(args.dataset, args.data_dir, args.annotators, args.variant, args.seed)
    if args.labels:
        dataset = prepare.read_tables(dataset, args.labels, args.columns or ())
    if rates:
        dataset = prepare.synthesise(dataset, rates, args.seed)
    elif per_image and args.annotators:
        defaults(args, models=max(2, args.annotators))
    elif args.annotators:
        dataset = prepare.first_annotators(dataset, args.annotators)
    if args.test_labels:
        dataset = prepare.hold_out_test(dataset, args.test_labels)
    dataset = prepare.tidy(prepare.limit(dataset, args.limit, args.seed) if args.limit else dataset)
    if args.method == "truth" and not (dataset.train.y >= 0).any():
        raise ValueError("--method truth needs true labels (y_train, or train/<class>/ folders); choose another")
    prepare.describe(dataset, rates)
    return dataset


def build(
    args: argparse.Namespace, dataset: Dataset, inputs: Inputs, resumed: bool = False
) -> tuple[list[Learner], Loop]:
    """The method's learners, and its loop over a range of epochs."""
    classes, promix = len(dataset.classes), (args.method, args.base) == ("retina", "promix")
    torch.backends.cudnn.benchmark = not promix and args.method != "annotmix"  # their batches keep changing shape
    floor = 1 / 1000 if promix else 1 / 50
    recipe = engine.Recipe(args.optimizer, args.lr, args.epochs, args.batch_size, args.warmup, floor, args.annotator_lr, args.precision, args.compile)
    network = partial(Network, "mlp" if args.backbone == "dinov2" else args.backbone, classes, inputs.x.shape[1])
    labels = partial(selection.deal, dataset.answers.to(inputs.device), len(inputs), args.models, args.seed)
    if args.method != "retina":
        learners = baselines.build(args.method, dataset, labels, network, inputs, recipe, resumed)
        return learners, partial(baselines.train, learners)

    shares = selection.class_shares(dataset.answers, classes) if args.class_prior == "answers" else None
    nets = [network() for _ in range(args.models or len(dataset.annotators))]
    learners = [Learner(net, objective(args, shares, net), inputs, recipe) for net in nets]
    select = partial(sample_selection, args, shares)
    return learners, partial(retina, learners, labels, select, warmup=args.warmup, sampler=args.selection)


def train(args: argparse.Namespace) -> dict[str, Any]:
    """Carry out one run, from the flags that `flags.parse` gives. Returns its summary."""
    args, device = argparse.Namespace(**vars(args)), engine.choose_device(args.device)
    if args.out:
        runs.check_free(args.out, args.resume)
    flags.note_unused(args)
    report.warn_if_slow(vars(args), device)
    everything = load(args)
    held = prepare.holdout_mask(everything, args.holdout, args.seed)
    dataset = prepare.tidy(everything.keep(~held)) if args.holdout else everything
    resolve(args, dataset)
    report.settings(vars(args), len(dataset.annotators), device)

    x, x_test = (encode(part, args.backbone, args.image_size, device) for part in (everything.train, dataset.test))
    mean, deviation = engine.statistics(x_train := x[~held] if args.holdout else x)
    serve = partial(Inputs, mean=mean, deviation=deviation, device=device)
    inputs, test = serve(x_train), serve(x_test) if len(x_test) else None
    preprocessing = {"backbone": args.backbone, "size": args.image_size, "mean": mean, "deviation": deviation}

    run = runs.Run(vars(args) | {"device": device, "data": report.fingerprints(everything)})
    if (summary := run.folder / "summary.json").exists():  # finished: its tables may have been edited since
        return json.loads(summary.read_bytes())
    torch.manual_seed(args.seed)
    learners, loop = build(args, dataset, inputs, resumed=bool(run.history))
    run.restore(learners)

    nets, done = [one.net for one in learners], len(run.history)
    with tqdm(loop(range(done, args.epochs)), total=args.epochs, initial=done, unit="epoch") as bar:
        for lessons in bar:
            accuracy = report.percent(engine.predict(nets, test).argmax(1) == dataset.test.y) if test else None
            run.log(lessons, accuracy, dataset.train.y.to(device))
            run.save(learners, dataset.classes, preprocessing)
            bar.set_postfix_str(f"test {accuracy:.1f}%" if test else "", refresh=False)
    return report.finish(run, everything, engine.predict(nets, serve(x) if args.holdout else inputs), held)


def main(argv: Sequence[str] | None = None) -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        train(flags.parse(argv))
    except (ValueError, OSError) as error:
        flags.refuse(str(error))
    except FloatingPointError as error:
        sys.exit(f"error: {error}; any earlier checkpoint is kept. Try a lower --lr or --lambda-u in a new run")
    except KeyboardInterrupt:
        sys.exit("stopped; repeat the command with --resume to continue")


if __name__ == "__main__":
    main()
