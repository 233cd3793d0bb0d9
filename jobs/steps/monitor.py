"""Notice when a running job must stop: a signal, its time limit, a cancellation, or the loss of a lock."""

import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from math import inf

from onelane.jobs.errors import StoreError
from onelane.jobs.model.job import Job, State
from onelane.jobs.steps.errors import JobStopped, StepFailed
from onelane.jobs.store import Store
from onelane.jobs.text import span
from onelane.locking.ticket import Ticket

LOOK_EVERY = 0.1


class StopMonitor:
    def __init__(self, store: Store, job: Job, tickets: Sequence[Ticket], signals: Sequence[int]) -> None:
        self._store = store
        self._job = job
        self._tickets = tickets
        self._signals = signals
        self._halt: JobStopped | None = None
        self._deadline = inf
        self._next_look = 0.0

    def start_clock(self) -> None:
        self._deadline = time.monotonic() + self._job.plan.time_limit

    def look_afresh(self) -> None:
        """Have the next `halt` ask the store and the tickets, however lately it has."""
        self._next_look = 0

    def halt(self) -> JobStopped | None:
        """Why the job must stop, if it must. The first reason stands."""
        self._halt = self._halt or self._reason()
        return self._halt

    def _reason(self) -> JobStopped | None:
        now = time.monotonic()
        if self._signals:
            return halt_for(self._signals[0])
        if now > self._deadline:
            return JobStopped(
                State.TIMED_OUT, f"It was stopped at its time limit of {span(self._job.plan.time_limit)}."
            )
        if now < self._next_look:
            return None
        self._next_look = now + LOOK_EVERY
        with suppress(StoreError):
            if name := self._store.jobs.cancelled_by(self._job.id):
                return JobStopped(State.CANCELLED, f"{name} cancelled it.")
        for ticket in self._tickets:
            if not ticket.intact():
                return StepFailed(f"Its lock on {ticket.key} was removed from the locks folder, so it was stopped.")
        return None


def halt_for(number: int) -> JobStopped:
    """What a signal to a job's owner means."""
    if number == signal.SIGINT:
        return JobStopped(State.CANCELLED, "It was cancelled with Ctrl-C.")
    if number == signal.SIGHUP:
        return JobStopped(State.INTERRUPTED, "Its terminal was closed.")
    return JobStopped(State.INTERRUPTED, "Its process was told to stop, as happens when the machine shuts down.")
