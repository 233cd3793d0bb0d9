"""The ways in which a step ends its job's turn early."""

from onelane.jobs.model.command import Offer
from onelane.jobs.model.job import Question, State


class JobStopped(Exception):
    """The job ends in this state. The message is a sentence for someone holding a phone."""

    def __init__(self, state: State, explanation: str, *offers: Offer, reason: str | None = None) -> None:
        super().__init__(explanation)
        self.state = state
        self.offers = offers
        self.reason = reason


class StepFailed(JobStopped):
    def __init__(self, explanation: str, *offers: Offer) -> None:
        super().__init__(State.FAILED, explanation, *offers)


class NeedsAnswer(Exception):
    """The job gives up its locks until the question is answered, and then runs this step again from its start."""

    def __init__(self, question: Question) -> None:
        self.question = question
