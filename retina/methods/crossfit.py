"""Cross-fitted teaching, and the statistics of every audit. Ours, not the paper's. Works alone.

The method and the audit weigh answers in the same way. So `retina/audit/` takes its statistics
from here, whichever method has trained, and they stay in this file so that it can be copied.

RETINA's teacher has never seen the student's answers. Here the teacher has never seen the item:
there are three folds, and network k trains on all but fold k. Its prediction for an item of that
fold is out-of-fold, which the names in this file call "blind". `weigh` multiplies that prediction
by the likelihood of the item's answers. The product is the next epoch's target, and at the end it
gives the corrected label.

    nets, blind, test = fit(make_network, x, answers, classes)
    labels = weigh(blind, answers, most_trust=float(test.trust)).argmax(1)

Through those targets, a fold's answers leak back to its own network by way of the other networks.
So the warm-up trains on the answers alone, and the out-of-fold test (`BlindTest`) is taken at its
end, before any leakage. The test limits "trust", the weight that the predictions get.

There are N items, C classes and M annotators. `answers` (K, 3) has a row (item, annotator, class)
for each answer. `trusted` (N,) holds the labels that someone has verified, and -1 for the other
items. A network maps inputs to (features, logits).
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Net = Callable[[Tensor], tuple[Tensor, Tensor]]
View = Callable[[Sequence[Tensor]], Iterable[Tensor]]  # index batches -> their augmented inputs
Predict = Callable[[int, Tensor], Tensor]  # (k, item numbers) -> network k's probabilities
Record = TypeVar("Record")

FOLDS = 3
TINY = 1e-12  # keeps a logarithm finite


# ---- The method


def teach(
    learn: Callable[[int, Tensor, Tensor, int], Record],
    predict: Predict,
    is_blind: Tensor,
    group: Tensor,
    answers: Tensor,
    start: "Start",
    test: "BlindTest",
    epochs: range,
    warmup: int,
) -> Iterator[list[Record]]:
    """The training loop, for any networks and inputs. Each epoch yields what `learn` returned.

    `learn(k, targets, is_seen, epoch)` trains network k for an epoch, on the items `is_seen` (N,).
    `is_blind` comes from `deal`, `group` from `group_copies`, and `start` from `from_answers`.
    """
    for epoch in epochs:
        if epoch < max(1, warmup):
            targets = start.targets
        else:
            test.take_once(predict, is_blind, answers, start, group)
            blind = blind_probabilities(predict, is_blind, answers, len(start.shares))
            most_trust = min(1, float(test.trust))  # more would amplify leakage in every epoch
            targets = weigh(blind, answers, start, most_trust=most_trust)
        targets = stress_trusted(targets, start.trusted)
        is_seen = ~is_blind & _has_its_turn(group, epoch)  # (networks, N)
        yield [learn(k, targets, is_seen[k], epoch) for k in range(len(is_seen))]


WARMUP_SHARE = 1 / 3  # of the epochs, so that the networks have learnt enough to be tested
MOST_WARMUP_ON_FEATURES = 7  # epochs, after which a small network memorises the wrong answers


def warmup_for(epochs: int, on_features: bool = True) -> int:
    warmup = max(1, round(WARMUP_SHARE * epochs))
    return min(warmup, MOST_WARMUP_ON_FEATURES) if on_features else warmup


class BlindTest(nn.Module):
    """The out-of-fold test: how good the predictions are, measured before any leakage.

    It understates the finished networks, since it is taken at the end of the warm-up. It is a
    module so that a checkpoint can hold it.
    """

    guesses: Tensor  # (N,): each item's likeliest class, or -1 until the test is taken
    trust: Tensor  # the largest weight that any later prediction may get

    def __init__(self, items: int) -> None:
        super().__init__()
        self.register_buffer("guesses", torch.full((items,), -1))
        self.register_buffer("trust", torch.zeros(()))

    def take_once(
        self, predict: Predict, is_blind: Tensor, answers: Tensor, start: "Start", group: Tensor
    ) -> None:
        if self.guesses[0] >= 0:
            return
        no_answers = answers[:0]  # so that no item's own vote has a part in its prediction
        blind = blind_probabilities(predict, is_blind, no_answers, len(start.shares))
        self.guesses.copy_(blind.argmax(1))
        self.trust.fill_(earned_trust(blind, answers, start, group))


def earned_trust(
    blind: Tensor, answers: Tensor, start: "Start", group: Tensor | None = None
) -> float:
    """The weight that `weigh` fits to the predictions (N, C), or 0 if they do not beat chance."""
    favoured = log_ratio(blind).argmax(1)  # a rare class is seldom the likeliest, but may be this
    if not has_signal(favoured, count_votes(answers, *blind.shape), group):
        return 0
    _, trust = weigh_and_trust(blind, answers, start, max(TRUSTS))
    return trust


LR = 3e-3
INPUT_DROPOUT = 0.3


def fit(
    network: Callable[[], nn.Module],
    x: Tensor,
    answers: Tensor,
    classes: int,
    *,
    epochs: int = 40,
    batch_size: int = 64,
    even: bool = False,
    trusted: Tensor | None = None,
    deals: int = 1,
    group: Tensor | None = None,
) -> tuple[list[nn.Module], Tensor, BlindTest]:
    """`teach` a `network()` per fold, on standardised feature vectors x (N, D).

    Returns the networks, the out-of-fold probabilities (N, C) and the out-of-fold test. Predict a
    new item with the networks' mean probabilities, which are under-confident until `sharpening`
    calibrates them.

    `even` says that the classes are balanced, and `deals` is how often the cross-validation is
    repeated. Items with the same number in `group` (N,) share a fold; by default, duplicates do.
    """
    group = group_copies(x) if group is None else group
    group = part_small_classes(group, count_votes(answers.cpu(), len(x), classes))
    is_blind = deal(group, answers, classes, deals)
    nets = [network().to(x.device) for _ in is_blind]
    optimizers = [torch.optim.AdamW(net.parameters(), LR, fused=True) for net in nets]

    def view(rows: Sequence[Tensor]) -> Iterator[Tensor]:
        return (F.dropout(x[index], INPUT_DROPOUT) for index in rows)

    def learn(k: int, targets: Tensor, is_seen: Tensor, epoch: int) -> None:
        optimizer = optimizers[k]
        optimizer.param_groups[0]["lr"] = LR * (1 + math.cos(math.pi * epoch / epochs)) / 2
        nets[k].train()
        for batch in serve(targets.to(x.device), is_seen, view, batch_size):
            optimizer.zero_grad()
            loss(nets[k], *batch)["clean"].backward()
            optimizer.step()

    @torch.no_grad()
    def predict(k: int, rows: Tensor) -> Tensor:
        return _logits(nets[k].eval(), x[rows]).softmax(1)

    start = from_answers(answers, len(x), classes, even, trusted)
    test = BlindTest(len(x))
    warmup = warmup_for(epochs)
    for _ in teach(learn, predict, is_blind, group, answers, start, test, range(epochs), warmup):
        pass  # a run would log and save here
    test.take_once(predict, is_blind, answers, start, group)  # if every epoch was warm-up
    blind = blind_probabilities(predict, is_blind, answers, classes)
    return [net.eval() for net in nets], blind, test


# ---- Folds

_MOST_TURNS = 10  # epochs that duplicates take turns over. More could leave an epoch too few steps.
_COMMON_SHARE = 0.1  # of the items
_MOST_COPIES_BY_ACCIDENT = 5  # so few that their being much of a class says nothing
_UNSEEN_ODDS = 0.99  # given to a class that a network never saw, relative to its first choice


def group_copies(x: Tensor) -> Tensor:
    """A group number for each item (N,), from 0 up. Items with identical inputs share a group.

    An input that very many items have is a common value, which every network must train on. Those
    items each get a group of their own.
    """
    rows = x.detach().cpu()
    if rows.is_floating_point():
        rows = rows.float() + 0  # which turns -0 into 0
    seen: dict[int, int] = {}
    keys = (hash(row.tobytes()) for row in rows.numpy())
    first = torch.tensor([seen.setdefault(key, number) for number, key in enumerate(keys)])
    most_copies = min(len(x) / FOLDS, max(_MOST_TURNS, _COMMON_SHARE * len(x)))
    is_common = first.bincount()[first] > most_copies
    _, group = torch.where(is_common, torch.arange(len(x)), first).unique(return_inverse=True)
    return group


def part_small_classes(group: Tensor, votes: Tensor) -> Tensor:
    """The `group` numbers (N,), with any group parted that holds much of a class.

    A small class may have one value of a category, or lie close together. Its items then look like
    duplicates, but the network that sees none of them would erase the class.
    """
    wins = (votes > 0) & (votes == votes.amax(1, keepdim=True))  # (N, C)
    wins = F.normalize(wins.float(), p=1, dim=1)  # tied classes share an item
    by_group = torch.zeros(int(group.max()) + 1, wins.shape[1]).index_add_(0, group, wins)
    holds_a_class = (by_group > wins.sum(0) / FOLDS).any(1)
    is_parted = holds_a_class & (group.bincount() > _MOST_COPIES_BY_ACCIDENT)
    own_numbers = len(group) + torch.arange(len(group))
    _, group = torch.where(is_parted[group], own_numbers, group).unique(return_inverse=True)
    return group


def _has_its_turn(group: Tensor, epoch: int) -> Tensor:
    """Which items (N,) train in this epoch. Duplicates take turns, or they would be memorised."""
    size = group.bincount()[group]
    place = group.argsort(stable=True).argsort()  # duplicates have consecutive places
    return (place + epoch) % size.clamp_max(_MOST_TURNS) == 0


def deal(group: Tensor, answers: Tensor, classes: int, deals: int = 1) -> Tensor:
    """Split the items into folds, `deals` times over.

    Returns a mask (FOLDS x deals, N) on the CPU, of the items that each network leaves out. A
    `group` of duplicates shares a fold, or a network would train on an item that it must predict.
    The folds are stratified by the majority vote, so that every network sees even a small class.
    """
    groups = int(group.max()) + 1
    votes = count_votes(answers.cpu(), len(group), classes)
    votes = torch.zeros(groups, classes).index_add_(0, group, votes)
    vote = votes.argmax(1).where(votes.any(1), -1)  # (groups,)

    is_blind = []
    for _ in range(deals):
        shuffled = torch.randperm(groups)
        by_class = shuffled[vote[shuffled].argsort(stable=True)]
        fold = by_class.argsort()[group] % FOLDS  # (N,)
        is_blind += [fold == k for k in range(FOLDS)]
    return torch.stack(is_blind)


def blind_probabilities(
    predict: Predict, is_blind: Tensor, answers: Tensor, classes: int
) -> Tensor:
    """Out-of-fold probabilities (N, C): for each item, the mean of the networks that left it out.

    An item's majority vote may be a class that wins no vote among a network's training items. The
    network cannot judge that class, so the class gets nearly as much as its first choice.
    """
    votes = count_votes(answers, is_blind.shape[1], classes)
    wins = (votes > 0) & (votes == votes.amax(1, keepdim=True))  # (N, C)
    total = torch.zeros_like(votes)
    for k, is_unseen_item in enumerate(is_blind.to(votes.device)):
        rows = is_unseen_item.nonzero()[:, 0]
        if len(rows) == 0:
            continue
        p = predict(k, rows.cpu()).to(total)
        is_unseen_class = ~wins[~is_unseen_item].any(0)  # (C,)
        neutral = p.maximum(_UNSEEN_ODDS * p.amax(1, keepdim=True))
        total[rows] += torch.where(wins[rows] & is_unseen_class, neutral, p)
    return total / total.sum(1, keepdim=True)


# ---- Learning

MOST_MIXED = 0.5  # the largest weight that mixup gives to an item's partner
MANY_STEPS = 100  # filling up the last of so many batches adds under 1% to an epoch
TRUSTED_WEIGHT = 5  # how many other items a trusted one counts for


def count_votes(answers: Tensor, items: int, classes: int) -> Tensor:
    """V (N, C): how many of an item's answers name each class."""
    item, _, label = answers.unbind(1)
    counts = (item * classes + label).bincount(minlength=items * classes)
    return counts.view(items, classes).float()


def stress_trusted(targets: Tensor, trusted: Tensor | None) -> Tensor:
    """The targets (N, C), where a trusted item's row is its one-hot label times TRUSTED_WEIGHT."""
    if trusted is None:
        return targets
    is_trusted = trusted[:, None] >= 0  # (N, 1)
    labels = F.one_hot(trusted.clamp_min(0), targets.shape[1])
    return torch.where(is_trusted, TRUSTED_WEIGHT * labels, targets)


def serve(
    targets: Tensor, is_seen: Tensor, view: View, batch_size: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """An epoch's batches of inputs and `targets` (N, C), of the items where `is_seen` (N,).

    Feature vectors are blended in pairs (mixup), mostly of one class: a rare class that is blended
    with others drowns in them. Images are not blended, as a small network then underfits.
    """
    seen = is_seen.nonzero()[:, 0]
    shuffled = seen[torch.randperm(len(seen))].to(targets.device)
    if len(shuffled) == 1:  # BatchNorm needs two rows
        shuffled = shuffled.repeat(2)
    count = min(math.ceil(len(shuffled) / batch_size), len(shuffled) // 2)
    if count >= MANY_STEPS:  # repeat items to fill every batch, as a GPU is fastest at one size
        spare = max(0, count * batch_size - len(shuffled))
        shuffled = torch.cat([shuffled, shuffled[:spare]])
    rows = [_by_class(index, targets) for index in shuffled.tensor_split(count)]

    for index, x in zip(rows, view(rows), strict=True):
        target = targets[index]  # (B, C)
        if x.ndim == 2:
            share = MOST_MIXED * float(torch.rand(()))
            x = x.lerp(x.roll(1, 0), share)  # with its neighbour, as a batch is sorted by class
            target = target.lerp(target.roll(1, 0), share)
        yield x, target


def loss(net: Net, x: Tensor, target: Tensor) -> dict[str, Tensor]:
    return {"clean": F.cross_entropy(_logits(net, x), target)}


def _by_class(index: Tensor, targets: Tensor) -> Tensor:
    """A batch, sorted by class. In a fixed order, a class would always be blended with the next."""
    place = torch.randperm(targets.shape[1], device=targets.device)
    return index[place[targets[index].argmax(1)].argsort(stable=True)]


def _logits(net: Net, x: Tensor) -> Tensor:
    result = net(x)
    if isinstance(result, Tensor):  # whose two rows would pass for the pair
        raise TypeError("a network must return (features, logits), and not logits alone")
    return result[1]


# ---- What the answers alone can tell

ANCHORED_ROUNDS = 30  # at most
SETTLED = 1e-3  # the mean change in an item's posterior that ends them early
ANCHOR_PULL = 0.5  # how far a round moves an annotator's accuracy in a class to their overall one
LOGIT_PER_VOTE = 2  # the evidence of an answer, until confusions are known
EVEN_DEVIATIONS = 1  # standard deviations by which a balanced class's size may vary by chance
SHARES_ROUNDS = 6
SKILL_ROUNDS = 30
LEAST_SKILL = 1e-2
CREDITED_PAIRS = 4  # imagined pairs of answers that agree as the crowd's do, for each annotator
SUREST = 0.99  # the highest accuracy that is estimated, even if agreement is perfect


class Start(NamedTuple):
    """What is known before any network has trained."""

    shares: Tensor  # (C,): the class proportions
    evidence: Tensor  # (N, C): what each item's answers add to the classes' logits
    targets: Tensor  # (N, C): the first posterior, and zeros for an item without answers
    even: bool  # whether the classes are equally common
    trusted: Tensor | None


def from_answers(
    answers: Tensor, items: int, classes: int, even: bool = False, trusted: Tensor | None = None
) -> Start:
    """The first posterior, from the answers alone, by Dawid and Skene's EM with one assumption.

    With two annotators, many pairs of confusion matrices explain the answers equally well. So we
    assume that an annotator is about equally accurate in every class, which picks one pair. That
    accuracy, the anchor, comes from the annotators' agreement. If it came from the posterior, it
    would drift along with the posterior.

    If the answers do not agree clearly more often than chance, nothing shows how accurate anyone
    is, and the posterior is each item's vote proportions. That happens when no item has two
    answers, or only a few doubtful items do.
    """
    votes = count_votes(_credible(answers, trusted), items, classes)
    is_known = votes.any(1) if trusted is None else votes.any(1) | (trusted >= 0)
    shares = torch.ones(classes, device=answers.device) / classes
    evidence = rule_out(LOGIT_PER_VOTE * votes, trusted)
    if not _agree_beyond_chance(votes):
        targets = rule_out(votes.clamp_min(TINY).log(), trusted).softmax(1)
        shares = shares if even else targets[is_known].mean(0)
        return Start(shares, evidence, targets * is_known[:, None], even, trusted)

    anchor = accuracy_by_agreement(answers, classes)
    posterior = evidence.softmax(1)
    if not even:
        shares = _shares(posterior, answers, is_known, trusted)
    for _ in range(ANCHORED_ROUNDS):
        # The class sizes are held in place too. If they followed the posterior, it would drift.
        sizes = _nearly_even(posterior[is_known].sum(0)) if even else shares
        evidence = rule_out(log_likelihood(posterior, answers, anchor), trusted)
        before = posterior
        posterior = (sizes.clamp_min(TINY).log() + evidence).softmax(1)
        if (posterior - before)[is_known].abs().sum(1).mean() < SETTLED:
            break
    n = count_votes(answers, items, classes).sum(1, keepdim=True)
    evidence = evidence / n.clamp_min(1).sqrt()
    return Start(shares, evidence, posterior * is_known[:, None], even, trusted)


def _agree_beyond_chance(votes: Tensor) -> bool:
    """Whether two answers about one item are equal clearly more often than two guesses."""
    n = votes.sum(1).double()
    pairs = (n * (n - 1)).sum() / 2
    agreeing = (votes * (votes - 1)).sum(dtype=torch.double) / 2
    chance = 1 / votes.shape[1]
    deviation = (pairs * chance * (1 - chance)).sqrt()
    return bool(agreeing - chance * pairs > SIGNAL_ERRORS * deviation)


def _shares(posterior: Tensor, answers: Tensor, is_known: Tensor, trusted: Tensor | None) -> Tensor:
    """The class proportions (C,), by Dawid and Skene's plain EM from a first `posterior`."""
    for _ in range(SHARES_ROUNDS):
        log_shares = posterior[is_known].mean(0).clamp_min(TINY).log()
        posterior = rule_out(log_shares + log_likelihood(posterior, answers), trusted).softmax(1)
    return posterior[is_known].mean(0)


def _nearly_even(sizes: Tensor) -> Tensor:
    """The class `sizes` (C,), clamped to the range that balanced classes would have by chance."""
    usual = sizes.mean()
    leeway = EVEN_DEVIATIONS * (usual * (1 - 1 / len(sizes))).sqrt()
    return sizes.clamp(usual - leeway, usual + leeway)


def accuracy_by_agreement(answers: Tensor, classes: int) -> Tensor:
    """Each annotator's accuracy (M,), from how often their answers agree with other people's.

    Skill is accuracy on a scale where chance is 0 and certainty is 1. On that scale, two people's
    agreement is the product of their skills, which are fitted by least squares. Over the pairs of
    one of m's answers and another about its item, that gives

        skill_m = sum(agreement * other's skill) / sum(other's skill^2)
    """
    item, annotator, label = answers.unbind(1)
    _, choice = (item * classes + label).unique(return_inverse=True)  # (K,)
    chance = 1 / classes

    def of_the_others(values: Tensor, sharing: Tensor) -> Tensor:
        """For each annotator, the sum of `values` (K,) over answers that share this with theirs."""
        totals = sharing.bincount(weights=values)
        return annotator.bincount(weights=totals[sharing] - values)  # less the answer's own

    def above_chance(values: Tensor) -> Tensor:
        agreeing = of_the_others(values, choice)
        return (agreeing - chance * of_the_others(values, item)) / (1 - chance)

    ones = torch.ones(len(answers), device=answers.device)
    product = above_chance(ones).sum() / of_the_others(ones, item).sum()
    usual = product.clamp_min(LEAST_SKILL**2).sqrt()
    credit = CREDITED_PAIRS * usual**2

    # With only two annotators, nothing says which is better, and half steps leave them equal.
    skill = usual.expand(int(annotator.max()) + 1)
    for _ in range(SKILL_ROUNDS):
        own = skill[annotator]  # (K,)
        best_fit = (above_chance(own) + credit * usual) / (of_the_others(own**2, item) + credit)
        skill = ((skill + best_fit) / 2).clamp(LEAST_SKILL, 1)
    return (chance + (1 - chance) * skill).clamp_max(SUREST)


# ---- Weighing an out-of-fold prediction against the answers

ROUNDS = 2  # with more, the confusions drift towards mistakes that people share
INDEPENDENT_ROUNDS = 6  # with fewer, a good annotator among bad ones is underrated
PRIOR = 0.5  # imagined answers in each row of a confusion matrix, per class
CREDITED_ANSWERS = 4  # imagined answers of the crowd's accuracy, for each annotator
TRUSTS = [0.25 * step for step in range(9)]  # the weights tried for the predictions: 0 to 2
POWERS = [0.1 * step for step in range(1, 61)]  # the powers that `sharpening` tries
TRUST_COST = 1  # log-likelihood that each unit of weight costs, so that luck earns no weight
TRUST_SAMPLE = 2000  # answered items, which are enough to fit the weight
SIGNAL_ERRORS = 3  # standard errors by which predictions, or agreement, must beat chance
LEAST_VARIANCE = 1e-6  # so that rounding is no signal where every prediction is the same
EVENING_ROUNDS = 10
BLOCK = 2**18  # how many (answer, class) values are held at once


def weigh(
    blind: Tensor,
    answers: Tensor,
    start: Start | None = None,
    *,
    most_trust: float = 1,
    independent: bool = False,
) -> Tensor:
    """Each item's posterior (N, C), from its out-of-fold probabilities p and its n answers.

        log posterior = t log(p / mean p) + w log(shares) + E / sqrt(n) + a constant

    The class proportions, `start.shares`, come from the answers alone. If they came from networks
    that train on this posterior, a class that is hard to recognise would shrink with every epoch.

    E is the log-likelihood of the answers. People share their mistakes, so n answers count as
    sqrt(n), unless they are declared `independent`. The weight of the predictions, t, is the value
    up to `most_trust` that best predicts the answers. w is 1 once t reaches 1, and smaller below.

    A trusted label rules out its item's other classes, so it also informs the confusion matrices.
    """
    start = start or from_answers(answers, *blind.shape)
    return weigh_and_trust(blind, answers, start, most_trust, independent)[0]


def weigh_and_trust(
    blind: Tensor, answers: Tensor, start: Start, most_trust: float, independent: bool = False
) -> tuple[Tensor, float]:
    """`weigh`'s posterior, and the weight t that it gives to the predictions.

    `most_trust` comes from the out-of-fold test, and is at most 1 while the folds train. A weight
    over 1 applies only to items with at most one answer.
    """
    log_shares = start.shares.clamp_min(TINY).log()  # (C,)
    ratio = log_ratio(blind)  # (N, C)
    n = answers[:, 0].bincount(minlength=len(blind))[:, None].float()  # (N, 1)
    discount = torch.ones_like(n) if independent else n.clamp_min(1).sqrt()
    # This is w where the predictions have no weight. The class proportions are then discounted as
    # the answers are, and never overrule a single answer: that would only erase rare classes.
    unaided = torch.where(n == 1, 0, 1 / discount)
    sample = _some_answered(answers)
    trusts = [t for t in TRUSTS if t <= most_trust]
    # Mixup and dropout make a network under-confident, so t may exceed 1. But the network has also
    # learnt the crowd's shared mistakes, so against several answers its weight is at most 1.
    ceiling = torch.where(n > 1, min(1, most_trust), most_trust)  # (N, 1)

    posterior = (ceiling * ratio + log_shares + start.evidence).softmax(1)
    for _ in range(INDEPENDENT_ROUNDS if independent else ROUNDS):
        evidence = rule_out(log_likelihood(posterior, answers), start.trusted)  # (N, C)
        t = best_exponent(trusts, ratio[sample], log_shares, evidence[sample])
        w = unaided + (1 - unaided) * min(t, 1)  # (N, 1)
        posterior = (ceiling.clamp_max(t) * ratio + w * log_shares + evidence / discount).softmax(1)
        if start.even and t > 0:  # only the inputs can tell which items to move
            posterior = even_out(posterior)
    return posterior, t


def has_signal(guesses: Tensor, votes: Tensor, group: Tensor | None = None) -> bool:
    """Whether the predicted classes (N,) match the answers clearly better than if shuffled.

    The duplicates in a `group` (N,) count as one item.
    """
    is_answered = votes.sum(1) > 0
    shares = votes[is_answered] / votes[is_answered].sum(1, keepdim=True)  # (A, C)
    surplus = shares - shares.mean(0)
    above_chance = surplus.gather(1, guesses[is_answered, None]).mean()

    # The standard error of that figure, if the predictions were shuffled among the items.
    guessed = guesses[is_answered].bincount(minlength=votes.shape[1]) / len(shares)  # (C,)
    variance = (surplus**2 @ guessed - (surplus @ guessed) ** 2).mean()
    distinct = len(shares) if group is None else len(group[is_answered.cpu()].unique())
    standard_error = math.sqrt(max(float(variance), LEAST_VARIANCE) / distinct)
    return bool(above_chance > SIGNAL_ERRORS * standard_error)


def log_ratio(blind: Tensor) -> Tensor:
    """log(p / mean p), (N, C): how far an item's inputs speak for each class."""
    p = blind.float().clamp_min(TINY)
    return (p / p.mean(0)).log()


def _some_answered(answers: Tensor) -> Tensor:
    answered = answers[:, 0].bincount().nonzero()[:, 0]
    return answered[:: math.ceil(len(answered) / TRUST_SAMPLE)]


def sharpening(blind: Tensor, answers: Tensor, start: Start) -> tuple[float, Tensor]:
    """Calibration: a power and a shift (C,), to be applied as softmax(power * logits + shift).

    That is proportional to shares * (p / mean p)^power. The power is the one under which the
    out-of-fold probabilities p best predict the answers.
    """
    log_shares = start.shares.clamp_min(TINY).log()
    posterior = weigh(blind, answers, start, most_trust=max(TRUSTS))
    evidence = rule_out(log_likelihood(posterior, answers), start.trusted)
    sample = _some_answered(answers)
    power = best_exponent(POWERS, log_ratio(blind)[sample], log_shares, evidence[sample])
    if power < 1:  # it was fitted to single networks, and their mean is less over-confident
        power = min(1, 2 * power)
    return power, log_shares - power * blind.mean(0).clamp_min(TINY).log()


def rule_out(logits: Tensor, trusted: Tensor | None) -> Tensor:
    """The logits (N, C), at minus infinity for the classes that a trusted item does not have."""
    if trusted is None:
        return logits
    is_trusted = trusted[:, None] >= 0  # (N, 1)
    every_class = torch.arange(logits.shape[1], device=trusted.device)
    is_other_class = trusted[:, None] != every_class  # (N, C)
    return logits.masked_fill(is_trusted & is_other_class, -math.inf)


def annotator_accuracy(posterior: Tensor, answers: Tensor) -> Tensor:
    """Each annotator's expected accuracy (M,), shrunk to the crowd's if they gave few answers."""
    item, annotator, label = answers.unbind(1)
    p_correct = posterior[item, label]  # (K,)
    right = annotator.bincount(weights=p_correct) + CREDITED_ANSWERS * p_correct.mean()
    return right / (annotator.bincount() + CREDITED_ANSWERS)


def log_likelihood(posterior: Tensor, answers: Tensor, anchor: Tensor | None = None) -> Tensor:
    """E (N, C): the sum over an item's answers of log A_m[c, answer].

    A_m[c, answer] is how often annotator m gives that answer to class c, counted against the
    `posterior`. The item itself is left out of the count, or an answer would vouch for itself.
    Each row of A_m also gets PRIOR * C imagined answers: right with m's accuracy, and otherwise
    spread as the whole crowd's mistakes are. An `anchor` (M,) pulls the diagonal of each A_m.
    """
    classes = posterior.shape[1]
    item, annotator, label = answers.unbind(1)
    blocks = torch.arange(len(answers)).split(max(1, BLOCK // classes))
    accuracy = annotator_accuracy(posterior, answers)  # (M,)

    # Whole matrices would take M x C x C. Keep only the U columns that someone has used.
    used, column = (annotator * classes + label).unique(return_inverse=True)  # (U,) and (K,)
    whose = used // classes
    said = used % classes
    counts = posterior.new_zeros(len(used), classes)  # (U, C)
    for block in blocks:
        counts.index_add_(0, column[block], posterior.index_select(0, item[block]))
    totals = posterior.new_zeros(len(accuracy), classes).index_add_(0, whose, counts)  # (M, C)

    mistakes = posterior.new_ones(classes, classes).index_add_(0, said, counts)  # [answer, c]
    mistakes.fill_diagonal_(0)
    mistakes /= mistakes.sum(0)
    p_right = accuracy[whose, None].float()  # (U, 1)
    imagined = mistakes[said].mul_(1 - p_right).scatter_(1, said[:, None], p_right)  # (U, C)
    counts.add_(imagined, alpha=PRIOR * classes)
    totals += PRIOR * classes

    if anchor is not None:
        right = PRIOR * classes * accuracy[:, None].float().repeat(1, classes)  # (M, C), imagined
        right[whose, said] = counts.gather(1, said[:, None])[:, 0]
        factors = _towards(anchor, right / totals, whose, said)

    evidence = torch.zeros_like(posterior)
    for block in blocks:
        own = posterior.index_select(0, item[block])
        such_answers = counts.index_select(0, column[block]).sub_(own).clamp_min_(TINY)
        if anchor is not None:
            such_answers *= factors.index_select(0, column[block])
        all_answers = totals.index_select(0, annotator[block]).sub_(own).clamp_min_(TINY)
        evidence.index_add_(0, item[block], such_answers.div_(all_answers).log_())
    return evidence


def _towards(anchor: Tensor, diagonal: Tensor, whose: Tensor, said: Tensor) -> Tensor:
    """Factors (U, C) for the used columns, which pull each A_m's `diagonal` (M, C) to its `anchor`.

    The rest of each row is rescaled to sum to what is left.
    """
    pulled = diagonal.lerp(anchor[:, None], ANCHOR_PULL)
    on_diagonal = pulled / diagonal.clamp_min(TINY)
    off_diagonal = (1 - pulled) / (1 - diagonal).clamp_min(TINY)
    return off_diagonal[whose].scatter_(1, said[:, None], on_diagonal[whose, said, None])


def best_exponent(
    choices: Sequence[float], ratio: Tensor, log_shares: Tensor, evidence: Tensor
) -> float:
    """The t that makes the answers likeliest: the largest sum of log sum_c p_t[c] exp(E[c])."""

    def likelihood(t: float) -> float:
        tempered = (log_shares + t * ratio).log_softmax(1)
        return float((tempered + evidence).logsumexp(1).sum()) - TRUST_COST * t

    return max(choices, key=likelihood)


def even_out(posterior: Tensor) -> Tensor:
    """Balance the classes: scale columns to `_nearly_even` sums, and rows to 1 (Sinkhorn)."""
    for _ in range(EVENING_ROUNDS):
        sizes = posterior.sum(0).clamp_min(TINY)
        posterior = posterior * (_nearly_even(sizes) / sizes)
        posterior = posterior / posterior.sum(1, keepdim=True)
    return posterior


# ---- Judging annotators by trusted labels, which outrank the crowd

_Z_95 = 1.96  # standard errors
LEAST_KAPPA = 0.1  # agreement, on a scale where chance is 0 and certainty is 1


def interval(share: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    """Wilson's 95% interval for a `share` that was measured on `count` trials."""
    imagined = _Z_95**2
    centre = (count * share + imagined / 2) / (count + imagined)
    margin = _Z_95 * (count * share * (1 - share) + imagined / 4).sqrt() / (count + imagined)
    return (centre - margin).clamp_min(0), (centre + margin).clamp_max(1)


def vouched_and_refuted(answers: Tensor, trusted: Tensor) -> tuple[Tensor, Tensor]:
    """Two masks (M,): the annotators whom the trusted labels show to be good, and to be useless.

    A vouched annotator clearly gets most trusted labels right. A refuted one gets most of them
    wrong, and does clearly worse than a vouched one. But people often check the hardest items, on
    which a fair annotator looks bad. So a refuted one must also agree with the vouched ones hardly
    more often than chance, over all items.
    """
    item, annotator, label = answers.unbind(1)
    is_checked = trusted[item] >= 0  # (K,)
    checked = annotator.bincount(weights=is_checked.float())  # (M,)
    right = annotator.bincount(weights=(label == trusted[item]).float()) / checked.clamp_min(1)
    low, high = interval(right, checked)

    is_vouched = low > _by_guessing(answers, trusted).clamp_min(1 / 2)
    is_worse = (right < 1 / 2) & (high < low.where(is_vouched, 0).max())

    by_vouched = is_vouched[annotator]  # (K,)
    theirs = torch.full_like(trusted, -1)
    theirs.scatter_reduce_(0, item[by_vouched], label[by_vouched], "amax")  # one of their answers
    common = annotator.bincount(weights=(theirs[item] >= 0).float())
    agreed = annotator.bincount(weights=(label == theirs[item]).float()) / common
    chance = _by_guessing(answers, theirs)
    return is_vouched, is_worse & (agreed - chance < LEAST_KAPPA * (1 - chance))


def _by_guessing(answers: Tensor, labels: Tensor) -> Tensor:
    """How often each annotator (M,) would match `labels` (N,; -1 for none) by luck alone."""
    _, annotator, label = answers.unbind(1)
    known = labels[labels >= 0]
    shares = known.bincount(minlength=int(label.max()) + 1) / max(1, len(known))
    return annotator.bincount(weights=shares[label]) / annotator.bincount().clamp_min(1)


def _credible(answers: Tensor, trusted: Tensor | None) -> Tensor:
    """The answers to start from: all but those of annotators whom `trusted` labels refute."""
    if trusted is None:
        return answers
    _, is_refuted = vouched_and_refuted(answers, trusted)
    return answers[~is_refuted[answers[:, 1]]]
