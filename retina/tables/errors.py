"""The refusals whose remedy depends on the interface, which catches them to add its own."""

from collections.abc import Sequence

from retina.paper.data import InputError


class Question(InputError):
    """The columns' jobs are in doubt. The message lists the columns."""

    has_lines = True  # which the command keeps
    doubt = ""  # the message's first sentence
    ids: Sequence[str] = ()  # of a table of items, if only its inputs are in doubt


class UnknownItem(InputError):
    """A row is about an item that the data set does not have."""


class DoubtfulClass(InputError):
    """Naming the classes would settle what a label means."""


class MayBeCounts(InputError):
    """The cells may be counts of votes, or people's answers."""
