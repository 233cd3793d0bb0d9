"""One waiting job, and its tickets."""

import time
from collections.abc import Callable, Container, Iterable
from pathlib import Path

from onelane.jobs import paths
from onelane.jobs.model import Blocker, Job, Right
from onelane.jobs.run.holdings import awaited_by
from onelane.locking.directory import queue
from onelane.locking.ticket import Ticket, held_above, inherited_ids, shared_key

# On one of several hosts: join a lock's queue, if another host keeps it.
JoinElsewhere = Callable[[str, Job], Ticket | None]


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
        self.parked = False
        self.deadline = job.ready_at + job.plan.wait
        self._home = home
        self._elsewhere = elsewhere
        self._directory = paths.locks(home)
        self._holdings = set[str]()  # the tickets that it may share
        self._keys = self._keys_now()
        # Whether only the tickets ahead decide when it moves, and no shared holding, change or other host.
        self._plain = not (self._holdings or job.change or job.requester.may(Right.SHARE_LANE))

    @property
    def shared(self) -> list[str]:
        """The locks of which it shares a holding."""
        return [lock for lock, key in zip(self.job.locks, self._keys, strict=True) if key != lock]

    @property
    def lasting_tickets(self) -> list[str]:
        """The paths of those that stay until the store shows that the job has moved, so that others may park there."""
        return [ticket.path for ticket in self.tickets] if self._plain else []

    def park_behind(self, tickets: Container[str], now: float) -> bool:
        """Park it if it has nothing to do until one of these tickets, given by their paths, has left."""
        settled = self._plain and self.blocker is not None and not self.woken and now < self.deadline
        self.parked = settled and self.tickets[-1].ahead in tickets
        return self.parked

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
        self._holdings |= _callers_tickets(self._home, self.job, self.job.locks)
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
            self._plain = self._plain and not remote
            self.tickets.append(remote or Ticket.join(self._directory, key, label=self.job.label, job=self.job.id))
        self.woken = False
        if not self.blocker:
            first = self.tickets[-1].holder()
            if first and first.job != self.job.id:
                self.blocker = Blocker(first.key, first.label, first.since, first.job)

    def leave(self) -> None:
        for ticket in self.tickets:
            ticket.release()


def kept_from(home: Path, other: Job, job: Job) -> str | None:
    """Return a lock in whose queue another job stands, and which the program that waits for this job holds."""
    directory = paths.locks(home)
    for lock in other.locks if job.run_by == "terminal" else ():
        held = held_above(directory, lock, _callers_tickets(home, job, [lock]))
        if held and any(place.job == other.id for place in queue(directory, lock)):
            return lock
    return None


def _callers_tickets(home: Path, job: Job, locks: Iterable[str]) -> set[str]:
    """The IDs of the tickets that a job's process inherited, or by which an agent that awaits it holds these locks."""
    inherited = inherited_ids() if job.run_by == "terminal" else ()
    awaited = (awaited_by(home, lock, job.id) for lock in locks) if job.requester.may(Right.SHARE_LANE) else ()
    return {*inherited, *filter(None, awaited)}
