"""Keep waiting jobs in their locks' queues, and say whose turn has come. A waiting job needs no thread."""

import logging
import resource
import select
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf
from pathlib import Path

from onelane.jobs import paths
from onelane.jobs.model import Blocker, Job, Refusal, Right, State
from onelane.jobs.run import host, recovery
from onelane.jobs.run.ci_watch import CiWatch
from onelane.jobs.run.holdings import awaited_by
from onelane.jobs.store import Store
from onelane.jobs.store.jobs import JobStatus
from onelane.jobs.text import span
from onelane.locking.errors import Deadlock, LockError
from onelane.locking.ticket import Ticket, held_above, inherited_ids, shared_key

logger = logging.getLogger(__name__)

POLL_EVERY = 0.25  # for what other processes have stored
_JOINS_WITHIN = 10  # a live process has given a stored job its ticket by then

Admits = Callable[[Job, Sequence[Job]], bool]  # whether a job may start beside those that are at work
Replan = Callable[[Job], Job]  # on one of several hosts: the job by this host's own file, or a Refusal
JoinElsewhere = Callable[[str, Job], Ticket | None]  # and there: join a lock's queue, if another host keeps it


class Waiter:
    """One job's tickets. It takes its locks one after another, so that two jobs cannot wait for each other.

    Where it shares a holding, it takes turns with the holding's other jobs, on the lock's shared key.
    """

    def __init__(self, home: Path, job: Job, elsewhere: JoinElsewhere | None = None) -> None:
        self.job = job
        self.tickets: list[Ticket] = []
        self.blocker: Blocker | None = None
        self.ready = False  # it holds every lock
        self.woken = True
        self._home = home
        self._elsewhere = elsewhere
        self._directory = paths.locks(home)
        self._holdings = set(inherited_ids() if job.run_by == "terminal" else ())  # the tickets that it may share
        self._keys = self._keys_now()

    @property
    def shared(self) -> list[str]:
        """The locks of which it shares a holding."""
        return [lock for lock, key in zip(self.job.locks, self._keys, strict=True) if key != lock]

    def advance(self) -> None:
        """Move on, and note who is first found in the way."""
        self._take_in_order()
        # Only afterwards, since a holding may have ended while the job waited inside it.
        while (keys := self._keys_now()) != self._keys:
            self._keys, self.ready, self.woken = keys, False, True
            while [ticket.key for ticket in self.tickets] != keys[: len(self.tickets)]:
                self.tickets.pop().release()
            self._take_in_order()

    def _keys_now(self) -> list[str]:
        if self.job.requester.may(Right.SHARE_LANE):
            self._holdings.update(filter(None, (awaited_by(self._home, key, self.job.id) for key in self.job.locks)))
        places = {lock: held_above(self._directory, lock, self._holdings) for lock in self.job.locks}
        return [shared_key(place.key) if place else lock for lock, place in places.items()]

    def _take_in_order(self) -> None:
        """Join the next lock's queue whenever the one before is held."""
        if self.ready or not (self.woken or time.monotonic() >= self.tickets[-1].probe_at):
            return
        self.woken = True  # until the end, so that it is tried again after an error
        while not self.tickets or self.tickets[-1].holds():
            if len(self.tickets) == len(self._keys):
                self.ready = True
                return
            key = self._keys[len(self.tickets)]
            remote = self._elsewhere and self._elsewhere(key, self.job)
            self.tickets.append(remote or Ticket.join(self._directory, key, label=self.job.label, job=self.job.id))
        self.woken = False
        if not self.blocker:
            first = self.tickets[-1].holder()
            if first and first.job != self.job.id:
                self.blocker = Blocker(first.key, first.label, first.since, first.job)

    def leave(self) -> None:
        for ticket in self.tickets:
            ticket.release()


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
        self._continue_at = 0.0

    def tick(self, now: float, admits: Admits = lambda job, working: True) -> list[tuple[Job, list[Ticket]]]:
        """Return the jobs that may start, with their tickets, which are then the caller's. An error gives none away."""
        for job in self._store.jobs.deferred(due_by=now, host=self._store.host):
            if self._mine(job) and job.awaits_ci:
                self._ci.begin_look(job)
            elif self._mine(job) and not job.postponed:  # the scheduler starts those, by that day's configuration
                self._store.jobs.resume(job)
        statuses = self._store.jobs.statuses(self._store.host)
        self._reload_moved(statuses)
        self._recover(now)
        working = [job for job in self.jobs.values() if job.state is State.RUNNING or job.id in self._dispatched]
        starting = []
        for waiter in self._advance_all(statuses, now):
            free = waiter.ready and not self._holder_still_runs(waiter, working)
            if free and admits(waiter.job, working):
                starting.append(waiter)
                working.append(waiter.job)
            elif now >= waiter.job.ready_at + waiter.job.plan.wait and (waiter.ready or waiter.tickets[-1].holder()):
                self._give_up(waiter, "Every worker" if free else waiter.tickets[-1].key)
        self._save_queue_state(statuses, starting)
        for waiter in starting:
            self._dispatched[waiter.job.id] = self._waiters.pop(waiter.job.id).job.turn
        return [(waiter.job, waiter.tickets) for waiter in starting]

    def sleep(self, wake: int | None = None, until: float = inf) -> None:
        """Wait until a lock may be free, `wake` can be read, it is time to poll the store, or `until` (monotonic)."""
        blocked = [waiter for waiter in self._waiters.values() if not waiter.ready]
        pipes = {pipe: waiter for waiter in blocked if (pipe := waiter.tickets[-1].wake_pipe) is not None}
        poller = select.poll()
        for descriptor in [*pipes, *([] if wake is None else [wake])]:
            poller.register(descriptor, select.POLLIN)
        now = time.monotonic()
        probe_in = min((waiter.tickets[-1].probe_at - now for waiter in blocked), default=inf)
        # Probes only back up the wake pipes, so those of a long queue are gathered into few wakings.
        timeout = min(max(probe_in, 0.002 * len(blocked)), max(until - now, 0), POLL_EVERY)
        for descriptor, _ in poller.poll(1000 * timeout):
            if descriptor in pipes:
                pipes[descriptor].woken = True

    def close(self) -> None:
        while self._waiters:
            self._waiters.popitem()[1].leave()

    def _recover(self, now: float) -> None:
        recovery.close_abandoned(self._home, self._store, self.jobs.values(), now)
        if time.monotonic() >= self._continue_at:
            recovery.continue_stopped_owners(self._home)
            recovery.close_abandoned(self._home, self._store, self._store.jobs.deferred(["terminal"]), now)
            self._continue_at = time.monotonic() + 1 + len(self.jobs) / 100  # it reads every ticket

    def _reload_moved(self, statuses: dict[int, JobStatus]) -> None:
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

    def _advance_all(self, statuses: dict[int, JobStatus], now: float) -> list[Waiter]:
        """Queue what is new, and move each waiter on. A job joins only after those before it in its lane have."""
        waiting = [job for job in self.jobs.values() if job.state is State.WAITING and job.id not in self._dispatched]
        held_up: set[str | None] = set()
        queued: set[str | None] = set()
        waiters = []
        room = _max_waiters()
        # Not by number: a job that was approved went to the back, and must be there after a restart too.
        for job in sorted(waiting, key=lambda job: (job.arrival, job.ready_at, job.id)):
            if not self._mine(job):
                if not statuses[job.id].queued and self._about_to_join(job, now):
                    held_up.add(job.lane)
            elif job.id not in self._waiters and job.lane in queued and len(self._waiters) >= room:
                held_up.add(job.lane)
                self._skip_if_overdue(job, now, f"{job.lane} was busy for all of its {span(job.plan.wait)} wait.")
            elif (job.id in self._waiters or job.lane not in held_up) and (waiter := self._advance_job(job, now)):
                waiters.append(waiter)
                queued.add(job.lane)
        return waiters

    def _about_to_join(self, job: Job, now: float) -> bool:
        """Whether the process that queues another's job can be expected to give it a ticket in a moment."""
        recent = abs(now - job.ready_at) < _JOINS_WITHIN
        return recent and (job.run_by == "terminal" or host.serving(self._home))

    def _advance_job(self, job: Job, now: float) -> Waiter | None:
        """Give a job its waiter, and move that on. None if the job has had to end, or may not queue yet."""
        if job.unknown:
            self._end(job, State.FAILED, job.unknown.explanation)
            return None
        if now > job.ready_at + job.plan.wait + 2 * _JOINS_WITHIN:
            explanation = f"It could not start within {span(job.plan.wait)}, because onelane was down or asleep."
            self._end(job, State.SKIPPED, explanation, "expired")
            return None
        if job.change and (earlier := next(filter(job.waits_for, self.jobs.values()), None)):
            self._skip_if_overdue(job, now, f"{earlier.label} still had its change.")
            return None
        try:
            waiter = self._waiters.get(job.id) or self._add_waiter(job)
            waiter.advance()
        except LockError as error:
            self._end(job, State.FAILED, str(error))
            return None
        except Refusal as refusal:
            self._end(job, State.SKIPPED, str(refusal), "refused")
            return None
        return waiter

    def _skip_if_overdue(self, job: Job, now: float, explanation: str) -> None:
        if now >= job.ready_at + job.plan.wait:
            self._end(job, State.SKIPPED, explanation, "busy")

    def _add_waiter(self, job: Job) -> Waiter:
        waiter = Waiter(self._home, self._replan(job) if self._replan else job, self._elsewhere)
        if waiter.shared and not (job.plan.reentrant or job.requester.may(Right.SHARE_LANE)):
            reason = f"The program that started this one holds {waiter.shared[0]}, so it would wait for ever."
            raise Deadlock(waiter.shared[0], f"{reason} Add --reentrant to share that lock.")
        self._waiters[job.id] = waiter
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

    def _save_queue_state(self, statuses: dict[int, JobStatus], starting: list[Waiter]) -> None:
        """Store who has joined and who blocks them, so that the warning survives an outage. One write for them all."""
        changed = [
            waiter
            for number, waiter in self._waiters.items()
            if (waiter.blocker and not statuses[number].blocked) or not (statuses[number].queued or waiter in starting)
        ]
        if changed:
            with self._store.transaction():
                for waiter in changed:
                    self._store.jobs.set_queued(waiter.job, waiter.blocker)

    def _end(self, job: Job, outcome: State, explanation: str, reason: str | None = None) -> None:
        if waiter := self._waiters.pop(job.id, None):
            waiter.leave()
        self._store.jobs.end(job, outcome, explanation, reason)


def _max_waiters() -> float:
    """How many waiters fit in half of the descriptors that this process can ever have, at three each."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    return inf if hard == resource.RLIM_INFINITY else hard / 6
