"""Train a classifier from several annotators' noisy labels. With no flags: a demonstration on digits."""

import argparse
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor
from tqdm import tqdm

import baselines
import data
import engine
import losses
import prepare
import report
import runs
import selection
from encode import encode
from engine import Learner, Lesson
from models import Network

Labels = Callable[[int], Tensor]  # epoch -> N x M, a column per network; only a crowd's differ between epochs
Select = Callable[[Learner, Learner, Tensor, int], selection.Split]  # (teacher, student, its labels, epoch)


def retina(
    learners: Sequence[Learner], labels: Labels, select: Select, epochs: range, warmup: int, sampler: str = "random"
) -> Iterator[list[Lesson]]:
    """Algorithm 1 of the paper; the comments give its line numbers. Yields what happened after each epoch."""
    count, inputs = len(learners), learners[0].inputs  # 6: a network per annotator, made by the caller
    for epoch in epochs:
        z, lessons, skill = labels(epoch), [], None
        if epoch < warmup:  # 7: warm up on each annotator's own labels
            for m, learner in enumerate(learners):
                steps = losses.supervised(learner.net, z[:, m], inputs.weak, learner.recipe.batch_size)
                lessons.append(Lesson(m, learner.fit(steps, epoch)))
        else:  # 8
            if sampler == "biased":
                skill = selection.peer_skill(torch.stack([one.scores().probs.argmax(1) for one in learners], 1), z)
            for m in selection.sample_students(count, skill):  # 9, 10: each is the student once
                n = m if sampler == "self" else selection.sample_teacher(m, count, skill)  # 11
                student, teacher = learners[m], learners[n]
                split, probs = select(teacher, student, z[:, m], epoch), teacher.scores().probs  # 12
                steps = student.objective(student.net, teacher.net, split, inputs.weak, inputs.strong, epoch - warmup)  # 13
                lessons.append(Lesson(m, student.fit(steps, epoch), n, split, z[:, m], probs))  # 14
        yield lessons  # 15: the learners hold the result


# ---- Presets: a data set chooses the backbone, the backbone chooses the recipe, and a flag overrides either

DATASETS: dict[str, dict[str, Any]] = {
    "digits": {"noise": "idn50"},
    "cifar100": {"backbone": "preact18", "noise": "idn50", "anne_rule": "published", "class_prior": "uniform"},
    "cifar10": {"backbone": "preact18", "noise": "idn50", "class_prior": "uniform"},
    "dopanim": {"backbone": "dinov2", "anne_rule": "published"},
    "flickr_ldl": {"backbone": "resnet18", "anne_rule": "published"},
    "chaoyang": {"backbone": "resnet18", "anne_rule": "published"},
}


def preset(dataset: str, backbone: str, base: str, items: int) -> tuple[str, float, int, int, int]:
    """(optimiser, learning rate, batch size, warm-up epochs, epochs)."""
    if backbone == "preact18":  # Table 4
        return ("sgd", 0.05, 256, 30, 600) if base == "promix" else ("sgd", 0.02, 128, 30, 300)
    if backbone == "dinov2" and dataset == "dopanim":  # Table 5
        return "adam", 0.02, 64, 1, 50
    if backbone == "resnet18":  # Table 6
        return "sgd", 0.02, 128 if base == "promix" else 64, 10, 100
    if backbone == "cnn":  # ours, for pixels on a CPU
        return "adamw", 3e-3, 64, 10, 40
    epochs = round(min(40, max(15, 1500 / math.sqrt(items))))  # ours, for features: fewer passes over more items
    return "adamw", 2e-3, 64 if items < 5000 else 128, round(epochs / 5), epochs


def defaults(args: argparse.Namespace, **values: Any) -> None:
    """Fill in the settings that no flag has set."""
    vars(args).update({name: value for name, value in values.items() if getattr(args, name) is None})


def resolve(args: argparse.Namespace, dataset: data.Dataset) -> None:
    """Turn every remaining default into a value. Nothing here may look at a true label."""
    items, classes, x = len(dataset.train), len(dataset.classes), dataset.train.x
    is_image = bool(dataset.train.files) or x.ndim == 4
    defaults(args, backbone="dinov2" if dataset.train.files else "cnn" if is_image else "mlp")
    if is_image == (args.backbone == "mlp") or (args.image_size and not is_image):
        remedy = "choose another --backbone" if is_image else "use --backbone mlp, without --image-size"
        raise ValueError(f"the data set holds {'images' if is_image else 'features'}; {remedy}")
    if is_image:
        own_size = 32 if dataset.train.files else max(x.shape[2:])
        defaults(args, image_size=224 if args.backbone in ("dinov2", "resnet18") else own_size)

    optimizer, lr, batch_size, warmup, epochs = preset(args.dataset, args.backbone, args.base, items)
    if model := baselines.CROWD_MODELS.get(args.method):  # they were made for Adam: see docs/baselines.md
        optimizer, lr = "adamw", model.lr_scale * (lr if optimizer == "adamw" else 1e-3)
        defaults(args, annotator_lr=model.annotator_lr)
    defaults(args, optimizer=optimizer, lr=lr, batch_size=batch_size, epochs=epochs)
    defaults(args, warmup=max(1, round(warmup * args.epochs / epochs)), anne_rule="teacher", class_prior="answers")
    if args.warmup > args.epochs:
        raise ValueError(f"--warmup {args.warmup} is more than the {args.epochs} epochs that include it; raise --epochs")

    if args.models is None and not selection.has_own_networks(dataset.answers, items):
        args.models = 3
    estimate = selection.estimate_noise(dataset.answers, classes, each=args.models is None)
    args.noise_estimate = None if estimate is None else [round(rate, 4) for rate in estimate.tolist()]
    noise = args.noise_rate if args.noise_rate is not None else 0.5 if estimate is None else float(estimate.mean())
    needs_guesses = args.backbone not in ("mlp", "dinov2") and (classes > 20 or noise >= 0.25)
    defaults(args, lambda_u={"dividemix": 25.0 * needs_guesses, "promix": 0.1, "anne": 1.0}[args.base])
    defaults(args, tau=0.99 if classes <= 20 else 0.95)


# ---- From settings to learners


def base_learner(
    args: argparse.Namespace, dataset: data.Dataset, learners: Sequence[Learner]
) -> tuple[Callable[[int], losses.Objective], Select]:
    """The base learner's two halves: its objective for a network of some width, and its split."""
    classes, taught = len(dataset.classes), max(1, args.epochs - args.warmup)
    shares = selection.class_shares(dataset.answers, classes) if args.class_prior == "answers" else None

    def objective(width: int) -> losses.Objective:
        if args.base == "dividemix":
            return losses.DivideMix(classes, args.batch_size, taught, args.lambda_u, shares)
        kind = losses.ProMix if args.base == "promix" else losses.ANNE
        return kind(width, classes, args.batch_size, taught, args.lambda_u)

    def select(teacher: Learner, student: Learner, labels: Tensor, epoch: int) -> selection.Split:
        features, probs = teacher.scores()
        if args.base == "dividemix":
            return selection.gmm_split(probs, labels)
        if args.base == "anne":
            return selection.anne_split(features, probs, labels, gamma_r=args.gamma_r, gamma_e=args.gamma_e, rule=args.anne_rule)
        noise = args.noise_estimate if args.noise_rate is None else [args.noise_rate]
        if args.rho or noise:
            rho = args.rho or 1 - noise[learners.index(student) % len(noise)]
        else:
            rho = float(selection.gmm_split(probs, labels).clean.sum() / (labels >= 0).sum())
        second = student.scores().probs if (args.epochs - epoch) / taught <= 250 / 570 else None
        return selection.promix_split(probs, labels, rho, tau=args.tau, shares=shares, student_probs=second)

    return objective, select


def build(
    args: argparse.Namespace, dataset: data.Dataset, inputs: engine.Inputs, resumed: bool = False
) -> tuple[list[Learner], Callable[[range], Iterator[list[Lesson]]]]:
    """The method's learners, and its loop over a range of epochs."""
    items, classes, answers = len(inputs), len(dataset.classes), dataset.answers
    floor = 1 / 1000 if (args.method, args.base) == ("retina", "promix") else 1 / 50
    recipe = engine.Recipe(args.optimizer, args.lr, args.epochs, args.batch_size, floor, args.annotator_lr)
    network = partial(Network, "mlp" if args.backbone == "dinov2" else args.backbone, classes, inputs.x.shape[1])

    @lru_cache(1)
    def labels(epoch: int) -> Tensor:
        z = selection.deal(answers, items, args.models, args.seed, epoch) if args.models else selection.columns(answers, items)
        return z.to(inputs.device)

    learners: list[Learner] = []
    nets = [network() for _ in range(labels(0).shape[1] if args.method in ("retina", "ensemble") else 1)]
    if args.method == "retina":
        objective, select = base_learner(args, dataset, learners)
        learners += [Learner(net, objective(net.width), inputs, recipe) for net in nets]
        return learners, partial(retina, learners, labels, select, warmup=args.warmup, sampler=args.selection)

    if args.method == "ensemble":
        learners += [Learner(net, baselines.Member(labels, m), inputs, recipe) for m, net in enumerate(nets)]
    elif model := baselines.CROWD_MODELS.get(args.method):
        learners.append(Learner(nets[0], model(answers, nets[0].width, classes), inputs, recipe))
    else:
        if args.method == "truth":
            targets = dataset.train.y.clone()
        elif args.method == "fds":
            targets = baselines.fast_dawid_skene(answers, items, classes)
        elif args.method == "crowdlab" and not resumed:  # a checkpoint holds the labels
            print("training CROWDLAB's five folds first")
            targets = baselines.crowdlab(answers, classes, inputs, recipe, network)
        else:
            targets = baselines.majority_vote(answers, items, classes)
        kind = baselines.Mixed if args.method == "majority-mix" else baselines.Plain
        learners.append(Learner(nets[0], kind(targets), inputs, recipe))
    return learners, partial(baselines.train, learners)


# ---- One run: load, train, audit, write


def load(args: argparse.Namespace) -> data.Dataset:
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


def train(args: argparse.Namespace) -> dict[str, Any]:
    """Carry out one run, from the flags that `parse` gives. Returns its summary."""
    args, device = argparse.Namespace(**vars(args)), engine.choose_device(args.device)
    if args.out:
        runs.check_free(args.out, args.resume)
    if device.type == "cpu" and args.dataset.startswith("cifar") and args.dataset in DATASETS and not args.limit and args.backbone in (None, "preact18"):
        quick = f"python train.py --dataset {args.dataset} --data-dir {args.data_dir} --backbone cnn --limit 10000 --epochs 10"
        print(f"note: this preset needs a GPU; a CPU would take months. This finishes here in minutes:\n  {quick}", flush=True)
    everything = load(args)
    held = prepare.holdout_mask(everything, args.holdout, args.seed)
    dataset = prepare.tidy(everything.keep(~held)) if args.holdout else everything
    resolve(args, dataset)
    report.settings(vars(args), len(dataset.annotators), device)

    x, x_test = (encode(part, args.backbone, args.image_size, device) for part in (everything.train, dataset.test))
    x_train = x[~held] if args.holdout else x
    mean, deviation = engine.statistics(x_train)
    inputs = engine.Inputs(x_train, mean, deviation, device)
    test = engine.Inputs(x_test, mean, deviation, device) if len(x_test) else None
    preprocessing = {"backbone": args.backbone, "size": args.image_size, "mean": mean, "deviation": deviation}

    method = args.base if args.method == "retina" else args.method
    name = "-".join(filter(None, [Path(args.dataset).resolve().stem, args.noise, method, f"seed{args.seed}"]))
    config = vars(args) | {"device": device, "data": report.fingerprints(everything)}
    run = runs.Run(args.out or runs.default_folder(name, args.resume), config, args.resume)
    torch.manual_seed(args.seed)
    learners, loop = build(args, dataset, inputs, resumed=bool(run.history))
    run.restore(learners)

    nets, epochs, truth = [one.net for one in learners], range(len(run.history), args.epochs), dataset.train.y.to(device)
    with tqdm(loop(epochs), total=args.epochs, initial=epochs.start, unit="epoch") as bar:
        for lessons in bar:
            accuracy = report.percent(engine.predict(nets, test).argmax(1) == dataset.test.y) if test else None
            run.log(lessons, accuracy, truth)
            run.save(learners, dataset.classes, preprocessing)
            bar.set_postfix_str(f"test {accuracy:.1f}%" if test else "", refresh=False)
    probs = engine.predict(nets, engine.Inputs(x, mean, deviation, device) if args.holdout else inputs)
    return report.finish(run, everything, probs, held)


# ---- The command line


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {' '.join(message.split())}\n")


def within(kind: type, low: float, high: float = 1e9) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not low <= kind(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is out of range; give {low:g} to {high:g}")
        return kind(text)

    return number


def parse(argv: Sequence[str] | None = None) -> argparse.Namespace:
    parser = Parser(description=__doc__, usage="%(prog)s [flags]", allow_abbrev=False, formatter_class=partial(argparse.HelpFormatter, max_help_position=30, width=120))
    count, share, rate = within(int, 1), within(float, 0, 1), within(float, 1e-12)
    methods = ["retina", "ensemble", "majority", "majority-mix", "fds", "crowdlab", *baselines.CROWD_MODELS, "truth"]

    def group(title: str) -> Callable[..., Any]:
        section = parser.add_argument_group(title)

        def flag(name: str, kind: Any, text: str, default: Any = None, **more: Any) -> None:
            options = {"choices": kind} if isinstance(kind, list) else {"type": kind}
            text += f": {', '.join(kind)}" * isinstance(kind, list) if isinstance(kind, list) else ""
            text += f" (default {default})" * (default is not None)
            section.add_argument(name, default=default, help=text, metavar="X", **options, **more)

        return flag

    flag = group("data")
    flag("--dataset", str, f"{', '.join(prepare.NAMED)}, an .npz or a folder", "digits")
    flag("--data-dir", Path, "where the named data sets live", "datasets")
    flag("--labels", Path, "tables of real answers", nargs="+", action="extend")
    flag("--columns", lambda text: text.split(","), "ITEM,ANNOTATOR,LABEL, or ITEM,,LABEL,LABEL... for a column per annotator")
    flag("--noise", str, "synthetic answers: idn50, or a rate per annotator as in idn30,idn50")
    flag("--annotators", within(int, 1, data.MAX_ANNOTATORS), "how many to synthesise (3), or how many real ones to use, in file order")
    flag("--test-labels", Path, "an item,label table of trusted items to hold out as the test set")
    flag("--holdout", share, "share of items set aside to compare the model with their answers", 0.0)
    flag("--limit", within(int, 2), "keep a seeded sample of this many training items, and of test items")
    flag("--image-size", within(int, 16, data.MAX_IMAGE_SIZE), "side in pixels (224 for dinov2 and resnet18)")
    flag("--variant", ["worst", "rand"], "which of dopanim's answers to keep", "worst")
    flag = group("method")
    flag("--method", methods, "what to train", "retina")
    flag("--base", ["anne", "dividemix", "promix"], "RETINA's base learner", "anne")
    flag("--selection", ["random", "biased", "self"], "how teachers are drawn", "random")
    flag("--models", within(int, 2, 64), "deal the answers to this many networks (3 for a crowd)")
    flag = group("base learners (unset: from the preset and the noise estimate)")
    flag("--lambda-u", within(float, 0), "weight of the noisy term")
    flag("--noise-rate", share, "share of wrong answers, from 0 to 1, in place of the estimate")
    flag("--class-prior", ["uniform", "answers"], "class shares for DivideMix and ProMix")
    flag("--rho", within(float, 1e-6, 1), "ProMix: share of the labels that small loss selects")
    flag("--tau", share, "ProMix: confidence that selects or guesses a label")
    flag("--anne-rule", ["published", "teacher"], "ANNE: the rule of its split")
    flag("--gamma-r", share, "ANNE: confidence that relabels", 0.9)
    flag("--gamma-e", share, "ANNE: eigenvector posterior that counts as clean", 0.5)
    flag = group("training (unset: from the preset)")
    flag("--backbone", ["preact18", "resnet18", "dinov2", "cnn", "mlp"], "the network")
    flag("--epochs", count, "all epochs, warm-up included; given alone, it scales warm-up too")
    flag("--warmup", within(int, 0), "epochs of plain cross-entropy")
    flag("--batch-size", within(int, 2), "items per step")
    flag("--optimizer", ["sgd", "adam", "adamw"], "the optimiser")
    flag("--lr", rate, "initial learning rate")
    flag("--annotator-lr", rate, "the same for a baseline's annotator model")
    flag("--seed", within(int, 0, 2**32), "for noise, dealing and training", 0)
    flag("--device", str, "cpu, cuda or cuda:N (default cuda if present)")
    flag("--out", Path, "the run folder (default: a new one under results/)")
    parser.add_argument("--resume", action="store_true", help="continue the run that this same command began")

    args = parser.parse_args(argv)
    if args.noise and args.labels:
        parser.error("--noise makes synthetic answers and --labels reads real ones; give one of them")
    if args.columns and (not args.labels or len(args.columns) < 3 or (args.columns[1] and len(args.columns) > 3)):
        parser.error("--columns goes with --labels, as ITEM,ANNOTATOR,LABEL or ITEM,,LABEL,LABEL...")
    if args.annotator_lr and args.method not in baselines.CROWD_MODELS:
        parser.error(f"--method {args.method} has no annotator model; drop --annotator-lr")
    return args


def main(argv: Sequence[str] | None = None) -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        train(parse(argv))
    except (ValueError, OSError) as error:
        Parser().error(str(error))
    except FloatingPointError as error:
        sys.exit(f"error: {error}; the last good checkpoint is kept. Try a lower --lr or --lambda-u in a new run")
    except KeyboardInterrupt:
        sys.exit("stopped; repeat the command with --resume to continue")


if __name__ == "__main__":
    main()
