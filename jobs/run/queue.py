"""Keep waiting jobs in their locks' queues, and say whose turn has come. A waiting job needs no thread.

A job that is right behind another of the same queue cannot start before that one has left, so it is *parked*: nothing
looks at it until the next *full pass* over all jobs. Between those, a long queue costs as little as a short one.
"""

import logging
import resource
import select
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from math import inf
from operator import attrgetter
from pathlib import Path

from onelane.jobs.model import Job, Refusal, Right, State
from onelane.jobs.run import host, recovery
from onelane.jobs.run.ci_watch import CiWatch
from onelane.jobs.run.waiter import JoinElsewhere, Waiter, kept_from
from onelane.jobs.store import Store
from onelane.jobs.store.jobs import JobStatus
from onelane.jobs.text import span
from onelane.locking.errors import Deadlock, LockError
from onelane.locking.ticket import Ticket

logger = logging.getLogger(__name__)

POLL_EVERY = 0.25  # for what other processes have stored
_JOINS_WITHIN = 10  # a live process has given a stored job its ticket by then
_GATHER_FOR = 0.0001  # seconds for each job: after some have joined, the next arrivals wait so long to share a pass

Admits = Callable[[Job, Sequence[Job]], bool]  # whether a job may start beside those that are at work
Replan = Callable[[Job], Job]  # on one of several hosts: the job by this host's own file, or a Refusal


class JobQueue:
    """Queues this host's waiting jobs that are `mine`: a terminal's own job, or all the rest for `serve`."""

    def __init__(
        self,
        home: Path,
        store: Store,
        mine: Callable[[Job], bool],
        replan: Replan | None = None,
        elsewhere: JoinElsewhere | None = None,
    ) -> None:
        self.jobs: dict[int, Job] = {}  # this host's unfinished jobs that are not deferred, as they last moved
        self._home = home
        self._store = store
        self._mine = mine
        self._replan = replan
        self._elsewhere = elsewhere
        self._ci = CiWatch(home, store)
        self._waiters: dict[int, Waiter] = {}
        self._dispatched: dict[int, int] = {}  # the turn for which a job's tickets were given away
        self._passed: Mapping[int, JobStatus] | None = None  # the statuses at the last full pass. None makes one due.
        self._watched: list[Job] = []  # the jobs that are not parked, in order of arrival
        self._parked_until = inf  # when the first parked job's wait runs out
        self._gather_until = self._sweep_at = 0.0  # monotonic

    def tick(self, now: float, admits: Admits = lambda job, working: True) -> list[tuple[Job, list[Ticket]]]:
        """Return the jobs that may start, with their tickets, which are then the caller's. An error gives none away."""
        for job in self._store.jobs.deferred(due_by=now, host=self._store.host):
            if self._mine(job) and job.awaits_ci:
                self._ci.begin_look(job)
            elif self._mine(job) and not job.postponed:  # the scheduler starts those, by that day's configuration
                self._store.jobs.resume(job)
        if time.monotonic() >= self._sweep_at:
            self._sweep(now)
        statuses = self._store.jobs.statuses(self._store.host)
        passed, self._passed = self._passed, None  # until the end, so that a full pass follows an error
        if statuses is not passed or now >= self._parked_until:
            self._begin_full_pass(statuses)
        recovery.close_abandoned(self._home, self._store, self._watched, now)
        working = [job for job in self._watched if job.state is State.RUNNING or job.id in self._dispatched]
        waiters, starting = self._advance_watched(statuses, now), []
        for waiter in waiters:
            free = waiter.ready and not self._holder_still_runs(waiter, working)
            if free and admits(waiter.job, working):
                starting.append(waiter)
                working.append(waiter.job)
            elif now >= waiter.deadline and (waiter.ready or waiter.tickets[-1].holder()):
                self._give_up(waiter, "Every worker" if free else waiter.tickets[-1].key)
        self._save_queue_state(waiters, statuses, starting)
        for waiter in starting:
            self._dispatched[waiter.job.id] = self._waiters.pop(waiter.job.id).job.turn
        self._stop_watching_parked(waiters, statuses)
        self._passed = None if starting else statuses
        return [(waiter.job, waiter.tickets) for waiter in starting]

    def sleep(self, wake: int | None = None, until: float = inf) -> None:
        """Wait until a lock may be free, `wake` can be read, it is time to poll the store, or `until` (monotonic)."""
        now = time.monotonic()
        if now < self._gather_until:
            wake, until = None, min(until, self._gather_until)
        blocked = [waiter for job in self._watched if (waiter := self._waiters.get(job.id)) and not waiter.ready]
        pipes = {pipe: waiter for waiter in blocked if (pipe := waiter.tickets[-1].wake_pipe) is not None}
        poller = select.poll()
        for descriptor in [*pipes, *([] if wake is None else [wake])]:
            poller.register(descriptor, select.POLLIN)
        probe_in = min((waiter.tickets[-1].probe_at - now for waiter in blocked), default=inf)
        # Probes only back up the wake pipes, so those of many locks are gathered into few wakings.
        timeout = min(max(probe_in, 0.002 * len(blocked)), max(until - now, 0), POLL_EVERY)
        for descriptor, _ in poller.poll(1000 * timeout):
            if descriptor in pipes:
                pipes[descriptor].woken = True

    def close(self) -> None:
        while self._waiters:
            self._waiters.popitem()[1].leave()

    def _sweep(self, now: float) -> None:
        """Look for what neither the store nor a pipe tells of. It reads every ticket."""
        recovery.continue_stopped_owners(self._home)
        recovery.close_abandoned(self._home, self._store, self._store.jobs.deferred(["terminal"]), now)
        self._passed = None  # somebody may have removed the tickets of parked jobs
        self._sweep_at = time.monotonic() + 1 + len(self.jobs) / 100

    def _begin_full_pass(self, statuses: Mapping[int, JobStatus]) -> None:
        """Watch every job again. Those that are still behind another are parked anew in the same tick."""
        self._reload_moved(statuses)
        # Not by number: a job that was approved went to the back, and must be there after a restart too.
        self._watched = sorted(self.jobs.values(), key=attrgetter("arrival", "ready_at", "id"))
        self._parked_until = inf

    def _reload_moved(self, statuses: Mapping[int, JobStatus]) -> None:
        """Read the jobs that have moved, and forget the turns that are over."""
        for number, status in statuses.items():
            known = self.jobs.get(number)
            if not known or (known.state, known.turn) != (status.state, status.turn):
                self.jobs[number] = self._reload(number)
        for number in sorted(self.jobs.keys() - statuses.keys()):
            del self.jobs[number]
            with suppress(ValueError):  # a database that has lost writes may not have it
                self._reload(number)
        turns = {number: job.turn for number, job in self.jobs.items() if job.state is State.WAITING}
        self._dispatched = dict(self._dispatched.items() & turns.items())
        for number, waiter in list(self._waiters.items()):
            if turns.get(number) != waiter.job.turn:
                self._waiters.pop(number).leave()

    def _reload(self, number: int) -> Job:
        """Read a job that has moved, and log its state."""
        job = self._store.jobs[number]
        logger.info("%s (%s): %s", job.label, job.requester.name, f"{job.state}. {job.explanation}".strip())
        return job

    def _advance_watched(self, statuses: Mapping[int, JobStatus], now: float) -> list[Waiter]:
        """Queue what is new, and move each waiter on. A job joins only after those before it in its lane have."""
        held_up: set[str | None] = set()
        queued = {waiter.job.lane for waiter in self._waiters.values()}
        tickets: set[str] = set()  # of the waiters so far
        waiters = []
        room = _max_waiters()
        for job in self._watched:
            if job.state is not State.WAITING or job.id in self._dispatched:
                continue
            waiter = self._waiters.get(job.id)
            if not self._mine(job):
                if not statuses[job.id].queued and self._about_to_join(job, now):
                    held_up.add(job.lane)
            elif not waiter and job.lane in queued and len(self._waiters) >= room:
                held_up.add(job.lane)
                self._skip_if_overdue(job, now, f"{job.lane} was busy for all of its {span(job.plan.wait)} wait.")
            elif not (waiter.park_behind(tickets, now) if waiter else job.lane in held_up):
                waiter = self._advance_job(job, now)
                if waiter:
                    waiter.park_behind(tickets, now)
            if waiter:
                waiters.append(waiter)
                tickets.update(waiter.lasting_tickets)
                queued.add(job.lane)
        return waiters

    def _stop_watching_parked(self, waiters: list[Waiter], statuses: Mapping[int, JobStatus]) -> None:
        """Leave the parked jobs to the next full pass. For a terminal, that includes all that the bot has queued."""
        parked = {waiter.job.id: waiter.deadline for waiter in waiters if waiter.parked}
        self._parked_until = min([self._parked_until, *parked.values()])
        self._watched = [
            job
            for job in self._watched
            if job.id not in parked and (self._mine(job) or not _queued_by_the_bot(job, statuses[job.id]))
        ]

    def _about_to_join(self, job: Job, now: float) -> bool:
        """Whether the process that queues another's job can be expected to give it a ticket in a moment."""
        recent = abs(now - job.ready_at) < _JOINS_WITHIN
        return recent and not self._earlier(job) and (job.run_by == "terminal" or host.serving(self._home))

    def _earlier(self, job: Job) -> list[Job]:
        """The jobs on its change that it waits for, with no ticket."""
        return [*filter(job.waits_for, self.jobs.values())] if job.change else []

    def _advance_job(self, job: Job, now: float) -> Waiter | None:
        """Give a job its waiter, and move that on. None if the job has had to end, or may not queue yet."""
        if job.unknown:
            self._end(job, State.FAILED, job.unknown.explanation)
            return None
        if now > job.ready_at + job.plan.wait + 2 * _JOINS_WITHIN:
            explanation = f"It could not start within {span(job.plan.wait)}, because onelane was down or asleep."
            self._end(job, State.SKIPPED, explanation, "expired")
            return None
        try:
            if earlier := self._earlier(job):
                self._wait_for_change(job, earlier, now)
                return None
            waiter = self._waiters.get(job.id) or self._add_waiter(job)
            waiter.advance()
        except LockError as error:
            self._end(job, State.FAILED, str(error))
            return None
        except Refusal as refusal:
            self._end(job, State.SKIPPED, str(refusal), "refused")
            return None
        return waiter

    def _wait_for_change(self, job: Job, earlier: list[Job], now: float) -> None:
        """Have a job wait for earlier ones on its change. Neither it nor its caller may stand in their way."""
        self._leave(job)  # it may have joined while they were asking
        for other in earlier:
            if lock := kept_from(self._home, other, job):
                reason = f"{other.label} comes first on this change, and needs {lock}."
                cause = "The program that started this one holds that lock, so it would wait for ever."
                raise Deadlock(lock, f"{reason} {cause} Run it again once {lock} has been released.")
        self._skip_if_overdue(job, now, f"{earlier[0].label} still had its change.")

    def _skip_if_overdue(self, job: Job, now: float, explanation: str) -> None:
        if now >= job.ready_at + job.plan.wait:
            self._end(job, State.SKIPPED, explanation, "busy")

    def _add_waiter(self, job: Job) -> Waiter:
        waiter = Waiter(self._home, self._replan(job) if self._replan else job, self._elsewhere)
        if waiter.shared and not (job.plan.reentrant or job.requester.may(Right.SHARE_LANE)):
            reason = f"The program that started this one holds {waiter.shared[0]}, so it would wait for ever."
            raise Deadlock(waiter.shared[0], f"{reason} Add --reentrant to share that lock.")
        self._waiters[job.id] = waiter
        self._gather_until = time.monotonic() + _GATHER_FOR * len(self.jobs)
        return waiter

    def _holder_still_runs(self, waiter: Waiter, working: list[Job]) -> bool:
        """Whether the store has a running job on these locks, whose step may have closed its tickets and gone on."""
        keys = {ticket.key for ticket in waiter.tickets}
        suspects = [job for job in working if keys.intersection(job.locks)]
        return any(self._store.jobs[job.id].state is State.RUNNING for job in suspects)

    def _give_up(self, waiter: Waiter, what: str) -> None:
        job = waiter.job
        explanation = f"{what} was busy{f' for all of its {span(job.plan.wait)} wait' if job.plan.wait else ''}."
        with self._store.transaction():
            self._store.jobs.set_queued(job, waiter.blocker)
            self._end(job, State.SKIPPED, explanation, "busy")

    def _save_queue_state(
        self, waiters: list[Waiter], statuses: Mapping[int, JobStatus], starting: list[Waiter]
    ) -> None:
        """Store who has joined and who blocks them, so that the warning survives an outage. One write for them all."""
        changed = [
            waiter
            for waiter in waiters
            if waiter.job.id in self._waiters and (status := statuses[waiter.job.id])
            if (waiter.blocker and not status.blocked) or not (status.queued or waiter in starting)
        ]
        if changed:
            with self._store.transaction():
                for waiter in changed:
                    self._store.jobs.set_queued(waiter.job, waiter.blocker)

    def _end(self, job: Job, outcome: State, explanation: str, reason: str | None = None) -> None:
        self._leave(job)
        self._store.jobs.end(job, outcome, explanation, reason)

    def _leave(self, job: Job) -> None:
        if waiter := self._waiters.pop(job.id, None):
            waiter.leave()


def _queued_by_the_bot(job: Job, status: JobStatus) -> bool:
    return job.state is State.WAITING and job.run_by == "bot" and status.queued


def _max_waiters() -> float:
    """How many waiters fit in half of the descriptors that this process can ever have, at three each."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    return inf if hard == resource.RLIM_INFINITY else hard / 6
