"""`Held`, a caller's entry into a lock: re-entry, the time limit and release."""

import inspect
import logging
import math
import os
import sys
import threading
import time
from collections.abc import Sequence
from contextvars import ContextVar
from pathlib import Path
from types import FrameType
from typing import Any

from onelane.locking.errors import LockError, LockLost, ReleaseFailed, TimeLimitExceeded
from onelane.locking.history import Record, append_history
from onelane.locking.ticket import HELD, Ticket, held_above, held_variable

log = logging.getLogger("onelane.lock")

# Tasks and `to_thread` calls start with a copy of this, which is how they count as inside the block that started them.
_entries: ContextVar[Sequence["Held"]] = ContextVar("onelane_inside", default=())
# The event loop of each holding that was asked for on one, from joining the queue to leaving it.
_loops: dict["SharedHolding", object] = {}


class SharedHolding:
    """One turn at a lock, which re-entrant callers share. Without a ticket, it is an ancestor process's turn."""

    def __init__(self, directory: Path, key: str, ticket: Ticket | None, label: str, history: int) -> None:
        self.directory, self.key, self.ticket = directory, key, ticket
        self._label, self._history = label, history
        self._pid = os.getpid()
        self._sharers: set[Held] = set()
        self._ended = False
        self._mutex = threading.RLock()
        self._asked_at = time.time()
        self._acquired_at: float | None = None
        self._outcome = "released"

    def is_for(self, directory: Path, key: str) -> bool:
        return self.key == key and os.path.realpath(self.directory) == os.path.realpath(directory)

    def would_block_its_loop(self) -> bool:
        """Whether a task on the caller's event loop is ahead in the queue, so that a blocking wait would never end."""
        loop = _loops.get(self)
        neighbours = (other for other, its in _loops.copy().items() if its is loop and other is not self)
        return any(other.is_for(self.directory, self.key) for other in neighbours)

    def begin(self) -> None:
        if self._acquired_at is None:
            self._acquired_at = time.time()
            log.debug("Acquired %r after %.3fs", self.key, self.waited)

    @property
    def waited(self) -> float:
        return (self._acquired_at or time.time()) - self._asked_at

    @property
    def active(self) -> bool:
        """Whether this process still has the turn. A forked child has a copy of this object, but not the turn."""
        return not self._ended and self._pid == os.getpid()

    def intact(self) -> bool:
        return self.ticket.intact() if self.ticket else held_above(self.directory, self.key) is not None

    def share(self, held: "Held") -> bool:
        """Count one more sharer, unless the last one has just left."""
        with self._mutex:
            if self._ended:
                return False
            if self.ticket and not self._sharers and (loop := _running_loop()):
                _loops[self] = loop
            self._sharers.add(held)
            return True

    def unshare(self, held: "Held", outcome: str | None) -> None:
        """Count one sharer less, and release after the last. A second call finishes a first that was cut short."""
        if self._pid != os.getpid():
            return
        with self._mutex:
            self._outcome = outcome or self._outcome
            self._sharers.discard(held)
            if self._sharers:
                return
            first, self._ended = not self._ended, True
            _loops.pop(self, None)
            if not self.ticket:
                return
            try:
                if first:
                    self._record()
            finally:
                self.ticket.release()

    def _record(self) -> None:
        if self._acquired_at is None:
            log.info("Stopped waiting for %r after %.3fs", self.key, self.waited)
            return
        now = time.time()
        log.debug("Released %r after %.3fs", self.key, now - self._acquired_at)
        if self._history:
            record = Record(self._pid, self._label, self._acquired_at, now, self.waited, self._outcome)
            try:
                append_history(self.directory, self.key, record, self._history)
            except OSError as error:
                log.warning("The history of %r was not written: %s", self.key, error)


class Held:
    """One entry into a lock: what `with` and `acquire()` give you."""

    def __init__(self, holding: SharedHolding, lock: object, deadline: float = math.inf) -> None:
        self.holding = holding
        self.lock = lock
        self.deadline = deadline
        """The `time.monotonic()` at which the time limit passes. Infinite without one."""
        self.released = False
        self._entered = False
        self._error: LockError | None = None
        self._thread, self._pool_call = threading.get_ident(), _pool_call()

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
        if self._entered and not self.released and not isinstance(self._error, LockLost):
            self._error = self._check()
        return self._error is not None

    def left_by_earlier_pool_call(self) -> bool:
        """Whether this was acquired on the caller's thread of a pool, by a call that has since returned."""
        return bool(self._pool_call) and self._thread == threading.get_ident() and self._pool_call is not _pool_call()

    def for_child(self) -> dict[str, Any]:
        """Return arguments for `subprocess.run`. The program is inside your locks, and keeps them if you die."""
        tickets = {held.holding.ticket for held in (*active_entries(), self) if held.holding.ticket}
        return {
            "pass_fds": [descriptor for ticket in tickets for descriptor in ticket.descriptors()],
            "env": {**os.environ, HELD: held_variable(tickets)},
        }

    def release(self) -> None:
        """Leave, from any thread or task. Raises what leaving the block would. A second call does nothing."""
        self.leave(None)

    def enter(self, time_limit: float | None) -> "Held":
        """Start the time limit, and count the caller as inside the lock, with the tasks that it starts."""
        self.deadline = min(self.deadline, time.monotonic() + (time_limit or math.inf))
        self._entered = True
        self.holding.begin()
        _entries.set([*active_entries(), self])
        return self

    def _check(self) -> LockError | None:
        """Return the error for a lost ticket or a passed time limit."""
        if not self.holding.intact():
            reason = f'The ticket for "{self.key}" was removed or replaced while held, so others may have entered.'
            return LockLost(self.key, f"{reason} Check the work, and keep cleaners out of {self.holding.directory}.")
        return self.time_limit_error() if time.monotonic() >= self.deadline else None

    def time_limit_error(self) -> TimeLimitExceeded:
        reason = f'The work under "{self.key}" passed its time limit. Shorten it, or raise time_limit.'
        return TimeLimitExceeded(self.key, reason)

    def leave(self, raised: BaseException | None) -> None:
        """Give up this share. An error is raised, or noted on what the block `raised`, which it must never hide."""
        error = self._error if not self.released and self.holding.active and self.cancelled else None
        self.released = True
        try:
            self.holding.unshare(self, error.code if error else "failed" if raised else None)
        except ReleaseFailed as failure:
            error = error or failure
        finally:
            _entries.set([held for held in _entries.get() if held is not self])
        if error:
            log.info("%s", error)
            if raised is None:
                raise error
            if type(raised) is not type(error):
                raised.add_note(f"{type(error).__name__}: {error}")


class TimeLimitTimer:
    """Cancels the current task when `held` passes its time limit."""

    def __init__(self, held: Held) -> None:
        import asyncio  # Here and below, so that a program without an event loop does not load it.

        task = asyncio.current_task()
        assert task
        self._task, self._cancellations, self._fired = task, task.cancelling(), False
        self._timer = task.get_loop().call_later(held.deadline - time.monotonic(), self._fire, held)

    def stop(self, raised: BaseException | None) -> bool:
        """Stop, and return whether what the block `raised` is this timer's cancellation, and nobody else's."""
        import asyncio

        self._timer.cancel()
        alone = self._fired and self._task.uncancel() <= self._cancellations
        return alone and isinstance(raised, asyncio.CancelledError)

    def _fire(self, held: Held) -> None:
        if not held.released:
            held.deadline = -math.inf  # A loop's clock may run a little ahead.
            self._fired = self._task.cancel()


def active_entries() -> list[Held]:
    """Return the entries that the caller is inside, outermost first."""
    return [held for held in _entries.get() if held.holding.active]


def _pool_call() -> FrameType | None:
    """Return the frame in which a ThreadPoolExecutor runs the present call, if one does.

    A pool's thread keeps its identity and its context from call to call, so only the stack tells two calls apart.
    """
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") != "concurrent.futures.thread":
        frame = frame.f_back
    return frame


def _running_loop() -> object:
    """Return this thread's running event loop, if any. A program that has not imported asyncio has none."""
    asyncio = sys.modules.get("asyncio")
    try:
        return asyncio and asyncio.get_running_loop()
    except (RuntimeError, AttributeError):  # The second while another thread is still importing asyncio.
        return None
