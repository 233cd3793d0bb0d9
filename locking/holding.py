"""Being inside a lock: who is, until when, and what leaving does."""

import logging
import os
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from onelane.locking.errors import LockError, LockLost, ReleaseFailed, TimeLimitExceeded
from onelane.locking.history import Record, remember
from onelane.locking.ticket import HELD, Ticket, held_above, held_variable

log = logging.getLogger("onelane.lock")

# Tasks and `to_thread` calls start with a copy of this, which is how they count as inside the block that started them.
_inside: ContextVar[Sequence["Held"]] = ContextVar("onelane_inside", default=())
# The event loop of each holding that was asked for on one, from joining the queue to leaving it.
_loops: dict["Holding", object] = {}


class Holding:
    """One turn at a lock, which lasts until its last sharer leaves. Without a ticket, it is an ancestor process's."""

    def __init__(self, directory: Path, key: str, ticket: Ticket | None, label: str, history: int) -> None:
        self.directory, self.key, self.ticket = directory, key, ticket
        self._label, self._history = label, history
        self._pid = os.getpid()
        self._sharers = 1
        self.counting = threading.RLock()
        self._asked_at = self._acquired_at = time.time()
        self._outcome = "released"
        if ticket and (loop := _running_loop()):
            _loops[self] = loop

    def is_of(self, directory: Path, key: str) -> bool:
        return self.key == key and os.path.realpath(self.directory) == os.path.realpath(directory)

    def follows_a_task_on_its_loop(self) -> bool:
        """If so, a wait that blocks the loop can never end."""
        loop = _loops.get(self)
        neighbours = (other for other, its in _loops.copy().items() if its is loop and other is not self)
        return any(other.is_of(self.directory, self.key) for other in neighbours)

    def abandon(self) -> None:
        """Leave the queue without having entered."""
        _loops.pop(self, None)
        self._sharers = 0
        log.info("Stopped waiting for %r after %.3fs", self.key, time.time() - self._asked_at)
        if self.ticket:
            with suppress(ReleaseFailed):
                self.ticket.release()

    def begin(self) -> None:
        self._acquired_at = time.time()
        log.debug("Acquired %r after %.3fs", self.key, self.waited)

    @property
    def waited(self) -> float:
        return self._acquired_at - self._asked_at

    @property
    def lasts(self) -> bool:
        """False in a forked child, which has a copy of this object and no part in the lock."""
        return self._sharers > 0 and self._pid == os.getpid()

    def intact(self) -> bool:
        return self.ticket.intact() if self.ticket else held_above(self.directory, self.key) is not None

    def share(self) -> bool:
        """Count one more sharer, unless the last one has just left."""
        with self.counting:
            if self.lasts:
                self._sharers += 1
            return self.lasts

    def unshare(self, outcome: str | None) -> None:
        with self.counting:
            self._outcome = outcome or self._outcome
            self._sharers -= 1
            if self._sharers or not self.ticket:
                return
        _loops.pop(self, None)
        now = time.time()
        try:
            if self._history:
                record = Record(self._pid, self._label, self._acquired_at, now, self.waited, self._outcome)
                remember(self.directory, self.key, record, self._history)
        except OSError as error:
            log.warning("The history of %r was not written: %s", self.key, error)
        finally:
            self.ticket.release()
        log.debug("Released %r after %.3fs", self.key, now - self._acquired_at)


class Held:
    """One entry into a lock: what `with` and `acquire()` give you."""

    def __init__(self, holding: Holding, deadline: float, lock: object) -> None:
        self.holding = holding
        self.deadline = deadline
        """The `time.monotonic()` at which the time limit passes. Infinite without one."""
        self.lock = lock
        self.released = False
        self._trouble: LockError | None = None
        _inside.set([*entries(), self])

    @property
    def key(self) -> str:
        return self.holding.key

    @property
    def waited(self) -> float:
        """Seconds spent in the queue."""
        return self.holding.waited

    @property
    def cancelled(self) -> bool:
        """True past the time limit, or if the lock is lost. Long work should look now and then, and stop."""
        if not self.released and not isinstance(self._trouble, LockLost):
            self._trouble = self._find_trouble()
        return self._trouble is not None

    def for_child(self) -> dict[str, Any]:
        """Arguments for `subprocess.run`, so that the program is inside the lock and keeps it if you are killed."""
        tickets = [self.holding.ticket] if self.holding.ticket else []
        return {
            "pass_fds": [descriptor for ticket in tickets for descriptor in ticket.descriptors()],
            "env": {**os.environ, HELD: held_variable(tickets)},
        }

    def release(self) -> None:
        """Leave, from any thread or task. Raises what leaving the block would. A second call does nothing."""
        self.leave(None)

    def _find_trouble(self) -> LockError | None:
        if not self.holding.intact():
            reason = f'The ticket for "{self.key}" was removed or replaced while held, so others may have entered.'
            return LockLost(self.key, f"{reason} Check the work, and keep cleaners out of {self.holding.directory}.")
        if time.monotonic() >= self.deadline:
            reason = f'The work under "{self.key}" passed its time limit. Shorten it, or raise time_limit.'
            return TimeLimitExceeded(self.key, reason)
        return None

    def leave(self, raised: BaseException | None) -> None:
        """Give up this share. Trouble is raised, or noted on what the block `raised`, which it must never hide."""
        if not self.holding.lasts:
            return
        with self.holding.counting:
            if self.released:
                return
            trouble = self._trouble if self.cancelled else None
            self.released = True
        try:
            self.holding.unshare(trouble.code if trouble else "failed" if raised else None)
        except ReleaseFailed as failure:
            trouble = trouble or failure
        finally:
            _inside.set([held for held in _inside.get() if held is not self])
        if trouble:
            log.info("%s", trouble)
            if raised is None:
                raise trouble
            if type(raised) is not type(trouble):
                raised.add_note(f"{type(trouble).__name__}: {trouble}")


def entries() -> list[Held]:
    """What the caller is inside, outermost first."""
    return [held for held in _inside.get() if held.holding.lasts]


def _running_loop() -> object:
    # Looked up and not imported, so that a program without asyncio does not load it.
    find = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
    return find and find()
