"""Being inside a lock: who is, until when, and what leaving does."""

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
        self._sharers: set[Held] = set()
        self._over = False
        self._counting = threading.RLock()
        self._asked_at = time.time()
        self._acquired_at: float | None = None
        self._outcome = "released"

    def is_of(self, directory: Path, key: str) -> bool:
        return self.key == key and os.path.realpath(self.directory) == os.path.realpath(directory)

    def follows_a_task_on_its_loop(self) -> bool:
        """If so, a wait that blocks the loop can never end."""
        loop = _loops.get(self)
        neighbours = (other for other, its in _loops.copy().items() if its is loop and other is not self)
        return any(other.is_of(self.directory, self.key) for other in neighbours)

    def begin(self) -> None:
        if self._acquired_at is None:
            self._acquired_at = time.time()
            log.debug("Acquired %r after %.3fs", self.key, self.waited)

    @property
    def waited(self) -> float:
        return (self._acquired_at or time.time()) - self._asked_at

    @property
    def lasts(self) -> bool:
        """False in a forked child, which has a copy of this object and no part in the lock."""
        return not self._over and self._pid == os.getpid()

    def intact(self) -> bool:
        return self.ticket.intact() if self.ticket else held_above(self.directory, self.key) is not None

    def share(self, held: "Held") -> bool:
        """Count one more sharer, unless the last one has just left."""
        with self._counting:
            if self._over:
                return False
            if self.ticket and not self._sharers and (loop := _running_loop()):
                _loops[self] = loop
            self._sharers.add(held)
            return True

    def unshare(self, held: "Held", outcome: str | None) -> None:
        """The last to leave gives up the ticket. A second call finishes a first that was cut short."""
        if self._pid != os.getpid():
            return
        with self._counting:
            self._outcome = outcome or self._outcome
            self._sharers.discard(held)
            if self._sharers:
                return
            first, self._over = not self._over, True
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
                remember(self.directory, self.key, record, self._history)
            except OSError as error:
                log.warning("The history of %r was not written: %s", self.key, error)


class Held:
    """One entry into a lock: what `with` and `acquire()` give you."""

    def __init__(self, holding: Holding, lock: object, deadline: float = math.inf) -> None:
        self.holding = holding
        self.lock = lock
        self.deadline = deadline
        """The `time.monotonic()` at which the time limit passes. Infinite without one."""
        self.released = False
        self._entered = False
        self._trouble: LockError | None = None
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
        if self._entered and not self.released and not isinstance(self._trouble, LockLost):
            self._trouble = self._find_trouble()
        return self._trouble is not None

    def of_an_earlier_pool_call(self) -> bool:
        """Whether the caller merely has the pool's thread that acquired this, in a call that has since returned."""
        return bool(self._pool_call) and self._thread == threading.get_ident() and self._pool_call is not _pool_call()

    def for_child(self) -> dict[str, Any]:
        """Arguments for `subprocess.run`, so that the program is inside your locks and keeps them if you are killed."""
        tickets = {held.holding.ticket for held in (*entries(), self) if held.holding.ticket}
        return {
            "pass_fds": [descriptor for ticket in tickets for descriptor in ticket.descriptors()],
            "env": {**os.environ, HELD: held_variable(tickets)},
        }

    def release(self) -> None:
        """Leave, from any thread or task. Raises what leaving the block would. A second call does nothing."""
        self.leave(None)

    def enter(self, time_limit: float | None) -> "Held":
        """From here on the caller is inside, and so is whatever it starts."""
        self.deadline = min(self.deadline, time.monotonic() + (time_limit or math.inf))
        self._entered = True
        self.holding.begin()
        _inside.set([*entries(), self])
        return self

    def _find_trouble(self) -> LockError | None:
        if not self.holding.intact():
            reason = f'The ticket for "{self.key}" was removed or replaced while held, so others may have entered.'
            return LockLost(self.key, f"{reason} Check the work, and keep cleaners out of {self.holding.directory}.")
        return self.overrun() if time.monotonic() >= self.deadline else None

    def overrun(self) -> TimeLimitExceeded:
        reason = f'The work under "{self.key}" passed its time limit. Shorten it, or raise time_limit.'
        return TimeLimitExceeded(self.key, reason)

    def leave(self, raised: BaseException | None) -> None:
        """Give up this share. Trouble is raised, or noted on what the block `raised`, which it must never hide."""
        trouble = self._trouble if not self.released and self.holding.lasts and self.cancelled else None
        self.released = True
        try:
            self.holding.unshare(self, trouble.code if trouble else "failed" if raised else None)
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


class Alarm:
    """Cancels the current task when `held` passes its time limit."""

    def __init__(self, held: Held) -> None:
        import asyncio

        task = asyncio.current_task()
        assert task
        self._task, self._cancellations, self._rang = task, task.cancelling(), False
        self._timer = task.get_loop().call_later(held.deadline - time.monotonic(), self._ring, held)

    def stop(self, raised: BaseException | None) -> bool:
        """Whether what the block `raised` is this alarm's cancellation, and nobody else's."""
        import asyncio

        self._timer.cancel()
        alone = self._rang and self._task.uncancel() <= self._cancellations
        return alone and isinstance(raised, asyncio.CancelledError)

    def _ring(self, held: Held) -> None:
        if not held.released:
            held.deadline = -math.inf  # A loop's clock may run a little ahead.
            self._rang = self._task.cancel()


def entries() -> list[Held]:
    """What the caller is inside, outermost first."""
    return [held for held in _inside.get() if held.holding.lasts]


def _pool_call() -> FrameType | None:
    """The frame in which a ThreadPoolExecutor runs the present call. Its threads keep one context for all calls."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") != "concurrent.futures.thread":
        frame = frame.f_back
    return frame


def _running_loop() -> object:
    # Looked up and not imported, so that a program without asyncio does not load it.
    find = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
    return find and find()
