"""What a method is built from, and what it gives back."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

from torch import Tensor, nn

from retina.crowd.rows import with_trusted, without
from retina.items import Dataset
from retina.methods import crossfit
from retina.methods.copies import group_near_copies
from retina.paper import data
from retina.paper import train as paper
from retina.paper.augment import Inputs
from retina.paper.models import Network
from retina.paper.train import Learner, Lesson
from retina.settings import Measured, Settings

# The epochs to train -> after each one, what every network did in it
Loop = Callable[[range], Iterator[list[Lesson]]]
Built = tuple[list[Learner], Loop]


@dataclass(frozen=True)
class Setup:
    settings: Settings
    measured: Measured
    dataset: Dataset  # without the answers of any annotators who are left out
    answers: Tensor  # its answers, with each trusted label in place of those about its item
    labels: Callable[[int], Tensor]  # epoch -> the same answers, as a column for each network
    inputs: Inputs
    resumed: bool
    verbose: bool

    @property
    def classes(self) -> int:
        return len(self.dataset.classes)

    @cached_property
    def group(self) -> Tensor:
        """A number for each item (N,), which its duplicates share."""
        votes = crossfit.count_votes(self.dataset.answers, len(self.inputs), self.classes)
        return crossfit.part_small_classes(group_near_copies(self.inputs.x), votes)

    @cached_property
    def start(self) -> crossfit.Start:
        """What the answers alone tell crossfit and the audit."""
        dataset = self.dataset
        even = self.measured.even_classes
        return crossfit.from_answers(
            dataset.answers, len(self.inputs), self.classes, even, dataset.trusted
        )

    def network(self) -> Network:
        return paper.new_network(self.settings.backbone, self.classes, self.inputs.x.shape[1])

    def learner(self, net: Network, objective: nn.Module) -> Learner:
        return Learner(net, objective, self.inputs, self.settings)


def set_up(
    settings: Settings,
    measured: Measured,
    dataset: Dataset,
    inputs: Inputs,
    resumed: bool,
    verbose: bool,
) -> Setup:
    """Spammers teach nothing, trusted labels overrule, and a crowd shares the networks."""
    dataset = replace(dataset, answers=without(dataset.answers, measured.left_out))
    answers = dataset.answers
    if dataset.trusted is not None:
        answers = with_trusted(answers, dataset.trusted, own_networks=not settings.models)
    on_device = answers.to(inputs.device)
    labels = partial(data.deal, on_device, len(inputs), settings.models, settings.seed)
    return Setup(settings, measured, dataset, answers, labels, inputs, resumed, verbose)
