"""Keep waiting jobs in their locks' queues, and say whose turn has come. A waiting job needs no thread."""

import logging
import select
import time
from collections.abc import Callable, Iterator

from onelane.jobs.durations import span
from onelane.jobs.model.job import Blocker, Job, State
from onelane.jobs.ownership import serving
from onelane.jobs.recovery import recover
from onelane.jobs.store import Store
from onelane.jobs.store.jobs import Glance
from onelane.locking.errors import LockError
from onelane.locking.ticket import Ticket, held_above, queue

logger = logging.getLogger(__name__)

LOOK_EVERY = 0.25  # for what other processes have stored
_JOINS_WITHIN = 10  # a live process has given a stored job its ticket by then


class Waiter:
    """One job's tickets. It takes its locks one after another, so that two jobs cannot wait for each other."""

    def __init__(self, store: Store, job: Job, keys: list[str]) -> None:
        self.job = job
        self.tickets: list[Ticket] = []
        self.blocker: Blocker | None = None
        self.ready = False
        self.rung = True
        self._keys = keys
        self._directory = store.home / "locks"

    def advance(self) -> None:
        if self.ready or not (self.rung or time.monotonic() >= self.tickets[-1].probe_at):
            return
        self.rung = False
        while not self.tickets or self.tickets[-1].holds():
            if len(self.tickets) == len(self._keys):
                self.ready = True
                return
            key = self._keys[len(self.tickets)]
            self.tickets.append(Ticket.join(self._directory, key, label=self.job.label, job=self.job.id))
        if not self.blocker:
            holder = next(iter(queue(self._directory, self.tickets[-1].key)), None)
            if holder and holder.job != self.job.id:
                self.blocker = Blocker(holder.key, holder.label, holder.since, holder.job)

    def leave(self) -> None:
        for ticket in self.tickets:
            ticket.release()


class Lineup:
    """The waiting jobs that one process answers for: a terminal for its own, and `serve` for all the rest."""

    def __init__(self, store: Store, mine: Callable[[Job], bool]) -> None:
        self.jobs: dict[int, Job] = {}  # every unfinished job, as it was when it last changed state
        self._store = store
        self._mine = mine
        self._waiters: dict[int, Waiter] = {}
        self._given: dict[int, int] = {}  # the turn for which a job's tickets were given away

    def tick(self, now: float, admits: Callable[[Job], bool]) -> Iterator[tuple[Job, list[Ticket]]]:
        """Yield each job that holds its locks and is admitted, with its tickets, which are then the caller's."""
        glances = self._store.jobs.glance()
        for number, glance in glances.items():
            known = self.jobs.get(number)
            if not known or (known.state, known.turn) != (glance.state, glance.turn):
                self.jobs[number] = self._news_of(number)
        for number in self.jobs.keys() - glances.keys():
            self._news_of(number)
        self.jobs = {number: self.jobs[number] for number in glances}
        recover(self._store, self.jobs.values(), now)

        waiting = {number: job for number, job in self.jobs.items() if job.state is State.WAITING}
        self._given = {number: turn for number, turn in self._given.items() if number in waiting}
        for number, waiter in list(self._waiters.items()):
            if number not in waiting or waiting[number].turn != waiter.job.turn:
                self._waiters.pop(number).leave()

        # A job joins only after the lower numbers in its lane have, so the order of numbers is the order of turns.
        held_up: set[str | None] = set()
        for job in waiting.values():
            if not self._mine(job):
                if not glances[job.id].queued and self._about_to_join(job, now):
                    held_up.add(job.lane)
            elif self._given.get(job.id) != job.turn and (job.id in self._waiters or job.lane not in held_up):
                yield from self._attend(job, now, admits)

        self._note_news(glances)

    def sleep(self, wake: int | None = None) -> None:
        """Wait until a bell rings, a probe is due, `wake` can be read, or it is time to look at the store."""
        blocked = [waiter for waiter in self._waiters.values() if not waiter.ready]
        bells = {bell: waiter for waiter in blocked if (bell := waiter.tickets[-1].bell) is not None}
        poller = select.poll()
        for descriptor in [*bells, *([] if wake is None else [wake])]:
            poller.register(descriptor, select.POLLIN)
        due = min((waiter.tickets[-1].probe_at - time.monotonic() for waiter in blocked), default=LOOK_EVERY)
        # Probes only back up the bells, so those of a long queue are gathered into few wakings.
        for descriptor, _ in poller.poll(1000 * min(max(due, 0.002 * len(blocked)), LOOK_EVERY)):
            if descriptor in bells:
                bells[descriptor].rung = True

    def close(self) -> None:
        while self._waiters:
            self._waiters.popitem()[1].leave()

    def _news_of(self, number: int) -> Job:
        job = self._store.jobs[number]
        logger.info("%s (%s): %s", job.label, job.requester.name, f"{job.state}. {job.explanation}".strip())
        return job

    def _about_to_join(self, job: Job, now: float) -> bool:
        return now < job.ready_at + _JOINS_WITHIN and (job.requester.via == "terminal" or serving(self._store.home))

    def _attend(self, job: Job, now: float, admits: Callable[[Job], bool]) -> Iterator[tuple[Job, list[Ticket]]]:
        overdue = now - job.ready_at - job.plan.wait
        if overdue > 2 * _JOINS_WITHIN:
            explanation = f"It could not start within {span(job.plan.wait)}, because onelane was down or asleep."
            self._end(job, State.SKIPPED, reason="expired", explanation=explanation)
            return
        try:
            waiter = self._waiters.get(job.id) or self._enter(job)
            waiter.advance()
        except (LockError, _HeldAbove) as error:
            self._end(job, State.FAILED, explanation=str(error))
            return
        if waiter.ready and not self._still_running(waiter) and admits(job):
            del self._waiters[job.id]
            self._given[job.id] = job.turn
            yield job, waiter.tickets
        elif overdue >= 0:
            busy = "Every worker was busy" if waiter.ready else f"{waiter.tickets[-1].key} was busy"
            explanation = f"{busy} for all of its {span(job.plan.wait)} wait." if job.plan.wait else f"{busy}."
            self._end(job, State.SKIPPED, reason="busy", explanation=explanation, blocker=job.blocker or waiter.blocker)

    def _enter(self, job: Job) -> Waiter:
        may_be_nested = job.locks if job.requester.via == "terminal" else ()
        above = [key for key in may_be_nested if held_above(self._store.home / "locks", key)]
        if above and not job.plan.reentrant:
            raise _HeldAbove(
                f"The program that started this one holds {above[0]}, so it would wait for ever. "
                "Add --reentrant to share that lock."
            )
        self._waiters[job.id] = Waiter(self._store, job, [key for key in job.locks if key not in above])
        return self._waiters[job.id]

    def _still_running(self, waiter: Waiter) -> bool:
        """A dead supervisor's step may have closed its tickets. Its job is on record until the step has stopped."""
        keys = {ticket.key for ticket in waiter.tickets}
        suspects = [job for job in self.jobs.values() if job.state is State.RUNNING and keys.intersection(job.locks)]
        return any(self._store.jobs[job.id].state is State.RUNNING for job in suspects)

    def _note_news(self, glances: dict[int, Glance]) -> None:
        """Store who has joined and who blocks them, so that the warning survives an outage. One write for them all."""
        news = [
            waiter
            for number, waiter in self._waiters.items()
            if not glances[number].queued or (waiter.blocker and not glances[number].blocked)
        ]
        if news:
            with self._store.transaction():
                for waiter in news:
                    self._store.jobs.note_queued(waiter.job, waiter.blocker)

    def _end(self, job: Job, state: State, **changes: object) -> None:
        if waiter := self._waiters.pop(job.id, None):
            waiter.leave()
        self._store.jobs.move(job, [State.WAITING], state, **changes)


class _HeldAbove(Exception):
    pass
