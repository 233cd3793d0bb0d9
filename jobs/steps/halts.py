"""The ways in which a step ends its job's turn early."""

import errno

from onelane.jobs.model.command import Offer
from onelane.jobs.model.job import Question, State


class Halt(Exception):
    """The job ends in this state. The message is a sentence for someone holding a phone."""

    def __init__(self, state: State, explanation: str, *offers: Offer, reason: str | None = None) -> None:
        super().__init__(explanation)
        self.state = state
        self.offers = offers
        self.reason = reason


class Failure(Halt):
    def __init__(self, explanation: str, *offers: Offer) -> None:
        super().__init__(State.FAILED, explanation, *offers)


class Asking(Exception):
    """The job gives up its locks until the question is answered, and then runs this step again from its start."""

    def __init__(self, question: Question) -> None:
        self.question = question


def explained(error: Exception) -> str:
    """An error as a sentence for people."""
    full = isinstance(error, OSError) and error.errno == errno.ENOSPC
    return "The disk is full. Free some space, and try again." if full else str(error)
