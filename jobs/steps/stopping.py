"""A job's turn, and the ways in which it ends early."""

import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from math import inf
from pathlib import Path

from msgspec import Struct

from onelane.jobs.errors import StoreError
from onelane.jobs.git.command import GitError
from onelane.jobs.hosts.lookout import Lookout
from onelane.jobs.model import Command, Deferral, Job, Offer, Question, State
from onelane.jobs.store import Store
from onelane.jobs.text import span
from onelane.locking.ticket import Ticket

_LOOK_EVERY = 0.1
_CLEANUP_LIMIT = 120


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


class Deferred(Exception):
    """The job gives up its locks until it is resumed, and then runs this step again from its start."""

    def __init__(self, deferral: Deferral) -> None:
        self.deferral = deferral


FAILURES = (StepFailed, GitError)  # a step may catch these, but never a cancellation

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


class Turn(Struct):
    """One run of a job's steps, while its tickets hold the stage's locks.

    It notices what must stop the job: a signal, the time limit, a cancellation or a lost lock.
    """

    home: Path
    store: Store
    job: Job
    tickets: Sequence[Ticket]
    signals: Sequence[int]  # grows as they are caught
    lookout: Lookout | None = None  # stands between it and a store on another machine
    _reason: JobStopped | None = None
    _cleanup_deadline: float | None = None
    _deadline: float = inf
    _next_look: float = 0

    def start_clock(self) -> None:
        self._deadline = time.monotonic() + self.job.plan.time_limit

    def refresh(self) -> None:
        """Have the next `reason` ask the store and the tickets, however lately it has."""
        self._next_look = 0

    def reason(self) -> JobStopped | None:
        """Why the job must stop, if it must. The first reason stands."""
        self._reason = self._reason or self._look()
        return self._reason

    def raise_if_stopped(self) -> None:
        """Raise if the job must stop. Call it often from any loop that runs no program."""
        if self._cleanup_deadline is None:
            if reason := self.reason():
                raise reason
        elif time.monotonic() > self._cleanup_deadline:
            raise StepFailed(f"Cleaning up took over {span(_CLEANUP_LIMIT)} and was stopped. Look at the folder.")

    @contextmanager
    def uncancellable(self) -> Iterator[None]:
        """A block that puts things back, or keeps them safe. Neither a cancellation nor the time limit stops it."""
        outer, self._cleanup_deadline = self._cleanup_deadline, time.monotonic() + _CLEANUP_LIMIT
        try:
            yield
        finally:
            self._cleanup_deadline = outer

    def _look(self) -> JobStopped | None:
        now = time.monotonic()
        if self.signals:
            return stop_for_signal(self.signals[0])
        if now > self._deadline:
            return JobStopped(State.TIMED_OUT, f"It was stopped at its time limit of {span(self.job.plan.time_limit)}.")
        if now < self._next_look:
            return None
        self._next_look = now + _LOOK_EVERY
        with suppress(StoreError):
            if name := self.lookout.cancelled_by if self.lookout else self.store.jobs.cancelled_by(self.job.id):
                return JobStopped(State.CANCELLED, f"{name} cancelled it.")
        if self.lookout and self.lookout.ended:
            return JobStopped(State.INTERRUPTED, "Its host was declared gone.")
        for ticket in self.tickets:
            if not ticket.intact():
                return StepFailed(f"Its lock on {ticket.key} was removed from the locks folder, so it was stopped.")
        return None


def stop_for_signal(number: int) -> JobStopped:
    """What a signal to a job's owner means."""
    if number == signal.SIGINT:
        return JobStopped(State.CANCELLED, "It was cancelled with Ctrl-C.")
    if number == signal.SIGHUP:
        return JobStopped(State.INTERRUPTED, "Its terminal was closed.")
    return JobStopped(State.INTERRUPTED, "Its process was told to stop, as happens when the machine shuts down.")
