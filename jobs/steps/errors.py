"""The ways in which a step ends its job's turn early."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from onelane.jobs.errors import explained
from onelane.jobs.git.command import GitError
from onelane.jobs.git.folder import WouldOverwrite
from onelane.jobs.git.repository import LocalWorkError
from onelane.jobs.model.command import Command, Offer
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


FAILURES = (StepFailed, GitError)  # what a step may put into other words, as it must not a cancellation

_LABELS = {"sync": "Sync", "shelve": "Shelve it", "pull": "Pull"}


def offers(project: str, *verbs: str) -> list[Offer]:
    """Buttons that put a project's folder right."""
    return [Offer(_LABELS[verb], Command(verb, project)) for verb in verbs]


@contextmanager
def reworded(before: str = "", after: str = "", buttons: Sequence[Offer] = ()) -> Iterator[None]:
    """Put words around a failure in this block, and give it buttons."""
    try:
        yield
    except FAILURES as failure:
        raise StepFailed(f"{before} {failure} {after}".strip(), *buttons) from failure


def step_failure(error: Exception) -> StepFailed:
    """How an expected error ends the job: with its sentence and, if local work is the cause, the ways out."""
    if not isinstance(error, LocalWorkError):
        return StepFailed(explained(error))
    verbs = ("sync", "shelve") if isinstance(error, WouldOverwrite) else ("shelve",)
    return StepFailed(str(error), *offers(error.project, *verbs))
