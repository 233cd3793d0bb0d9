"""`Lock`: the ticket queue as a context manager, a decorator and plain calls."""

import functools
import inspect
import logging
import math
import os
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar, cast

from onelane.locking.agent import VARIABLES, SharingTicket
from onelane.locking.directory import holder, home, queue
from onelane.locking.errors import Deadlock, InvalidOption, LockTimeout, ReleaseFailed
from onelane.locking.held import Held, SharedHolding, TimeLimitTimer, active_entries, log
from onelane.locking.history import Record, read_history
from onelane.locking.keepers import require_kept_here
from onelane.locking.place import Place
from onelane.locking.ticket import Ticket, held_above
from onelane.locking.waiting import wait, wait_async

Function = TypeVar("Function", bound=Callable[..., Any])

# Only a program that a coding agent may have started pays for a look at whom it waits for.
_TICKET = SharingTicket if any(name in os.environ for name in VARIABLES) else Ticket

# Every open `with` block, and those around the caller. One Lock may have many at once, and each must close its own.
_open_blocks: dict[Held, TimeLimitTimer | None] = {}
_enclosing_blocks: ContextVar[Sequence[Held]] = ContextVar("onelane_blocks", default=())


class Lock:
    """A mutex on `key` for threads, tasks and processes, granted in order of arrival.

    The object is only a set of options: it may be shared freely, and two with the same key are the same lock.

    Args:
        timeout: How long to wait before `LockTimeout`. None is for ever.
        time_limit: How long the work may take. Past it `held.cancelled` is true, a coroutine is cancelled, and leaving
            raises `TimeLimitExceeded`. The lock is kept until the work has left.
        reentrant: Share a holding that the caller is already inside, in place of raising `Deadlock`.
        label: What others see in the queue. By default the program's name.
        directory: Where the tickets are. By default `locks/` in the onelane home.
        history: How many holdings of this key to keep for `history()`.
    """

    def __init__(
        self,
        key: str,
        *,
        timeout: float | timedelta | None = None,
        time_limit: float | timedelta | None = None,
        reentrant: bool = False,
        label: str | None = None,
        directory: str | os.PathLike[str] | None = None,
        history: int = 0,
    ) -> None:
        is_path = isinstance(directory, str | os.PathLike) and directory != "" and "\0" not in str(directory)
        for name, value, fits, wanted in (
            ("key", key, isinstance(key, str) and key, "a string that is not empty"),
            ("timeout", timeout, timeout is None or _seconds(timeout) >= 0, "None, or a time from 0 up"),
            ("time_limit", time_limit, time_limit is None or _seconds(time_limit) > 0, "None, or a time above 0"),
            ("reentrant", reentrant, isinstance(reentrant, bool), "True or False"),
            ("label", label, isinstance(label, str | None), "a string or None"),
            ("directory", directory, directory is None or is_path, "a path"),
            ("history", history, type(history) is int and history >= 0, "a whole number from 0 up"),
        ):
            if not fits:
                raise InvalidOption(key, f"{name} must be {wanted}, not {value!r}.")
        self.key = key
        self.timeout = None if timeout is None else _seconds(timeout)
        self.time_limit = None if time_limit is None else _seconds(time_limit)
        self.reentrant = reentrant
        self.label = label or _program_name()
        self.directory = home() / "locks" if directory is None else Path(os.path.expanduser(directory)).absolute()
        self._history = history

    def __repr__(self) -> str:
        return f"Lock({self.key!r})"

    def acquire(self) -> Held:
        """Wait for the lock, for at most `timeout`. A coroutine uses `acquire_async`, never this in an executor."""
        return self._acquire(self.timeout)

    def try_acquire(self) -> Held | None:
        """Take the lock if it is free, and else return None."""
        try:
            return self._acquire(0)
        except LockTimeout:
            return None

    async def acquire_async(self) -> Held:
        """Like `acquire`, without blocking the event loop. A waiter that is cancelled leaves the queue."""
        held = self._new_entry()
        try:
            if ticket := self._join(held):
                await wait_async(ticket, self.timeout)
            return held.enter(self.time_limit)
        except BaseException as error:
            held.leave(error)
            raise

    def release(self) -> None:
        """Undo the caller's last `acquire` on this object."""
        for held in reversed(active_entries()):
            if held.lock is self and not held.released:
                return held.release()
        advice = "To release from elsewhere, call release() on what acquire() returned."
        raise ReleaseFailed(self.key, f'This thread or task does not hold "{self.key}" through this Lock. {advice}')

    def holder(self) -> Place | None:
        """Return who has the lock now, in any process."""
        return holder(self.directory, self.key)

    def waiters(self) -> list[Place]:
        """Return who is waiting, next first."""
        return queue(self.directory, self.key)[1:]

    def history(self) -> list[Record]:
        """Return the last holdings that were made with `history=N`, newest first."""
        return read_history(self.directory, self.key)

    def __enter__(self) -> Held:
        held = self.acquire()
        try:
            return _open_block(held, None)
        except BaseException as error:
            _close_block(held, error)
            raise

    def __exit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        held = None
        try:
            held = self._innermost_block()
            _close_block(held, raised)
        except BaseException as error:
            _close_block(held or self._innermost_block(), error)  # In case Ctrl-C cut the first attempt short.
            raise

    async def __aenter__(self) -> Held:
        held = await self.acquire_async()
        return _open_block(held, None if held.deadline == math.inf else TimeLimitTimer(held))

    async def __aexit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        held = self._innermost_block()
        timer = _open_blocks[held]
        cancelled_by_limit = timer and timer.stop(raised)
        _close_block(held, None if cancelled_by_limit else raised)
        if cancelled_by_limit:  # The work released as it was being cancelled.
            raise held.time_limit_error()

    def __call__(self, function: Function) -> Function:
        """Run each call of a function or coroutine function under the lock."""
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidOption(self.key, "A generator runs after its call has returned. Use `with` inside it.")

        async def locked_coroutine(*args: object, **kwargs: object) -> object:
            async with self:
                return await function(*args, **kwargs)

        def locked_function(*args: object, **kwargs: object) -> object:
            with self:
                result = function(*args, **kwargs)
            if inspect.iscoroutine(result):
                result.close()
                reason = "This returns a coroutine, which would run unlocked. Put the Lock right above an `async def`."
                raise InvalidOption(self.key, reason)
            return result

        locked = locked_coroutine if inspect.iscoroutinefunction(function) else locked_function
        return cast(Function, functools.wraps(function)(locked))

    def _acquire(self, timeout: float | None) -> Held:
        held = self._new_entry()
        try:
            if ticket := self._join(held):
                if timeout != 0 and held.holding.would_block_its_loop():
                    reason = f'Waiting here for "{self.key}" would stop the event loop, and a task on it is ahead.'
                    raise Deadlock(self.key, f"{reason} Use `async with`.")
                wait(ticket, timeout)
            return held.enter(self.time_limit)
        except BaseException as error:
            held.leave(error)
            raise

    def _new_entry(self) -> Held:
        """Prepare an entry into the holding that the caller is inside, or into a new one. Nothing is taken yet."""
        for outer in reversed(active_entries()):
            if outer.holding.is_for(self.directory, self.key):
                if outer.left_by_earlier_pool_call():
                    reason = (
                        f'An earlier call on this thread of the pool acquired "{self.key}", and returned with it held. '
                        "In a coroutine, use `await lock.acquire_async()` or `async with lock`, which need no thread. "
                        "Elsewhere, acquire and release within one call."
                    )
                    raise Deadlock(self.key, reason)
                self._require_reentrant("this code, or the block that started it,")
                return Held(outer.holding, self, outer.deadline)
        if above := held_above(self.directory, self.key):
            self._require_reentrant(f"{above}, which started this process,")
            return Held(SharedHolding(self.directory, self.key, None, self.label, 0), self)
        require_kept_here(self.directory, self.key)
        return Held(self._new_holding(), self)

    def _join(self, held: Held) -> Ticket | None:
        """Add the entry to its holding, which joins the queue. Return the ticket if it has to wait."""
        if not held.holding.share(held):  # Its last sharer has just left, in another thread.
            held.holding, held.deadline = self._new_holding(), math.inf
            held.holding.share(held)
        ticket = held.holding.ticket
        if not ticket or ticket.holds():
            return None
        if log.isEnabledFor(logging.INFO):
            log.info("Waiting for %r, held by %s", self.key, self.holder())
        return ticket

    def _new_holding(self) -> SharedHolding:
        ticket = _TICKET(self.directory, self.key, label=self.label)
        return SharedHolding(self.directory, self.key, ticket, self.label, self._history)

    def _require_reentrant(self, holder: str) -> None:
        if not self.reentrant:
            reason = f'Waiting for "{self.key}" would never end: {holder} holds it. Pass reentrant=True to share it.'
            raise Deadlock(self.key, reason)

    def _innermost_block(self) -> Held:
        """Find the block to close: the caller's own, or else any, since a framework may leave from another task."""
        for held in reversed(_enclosing_blocks.get()):
            if held.lock is self and held in _open_blocks:
                return held
        return [held for held in _open_blocks.copy() if held.lock is self][-1]


def _open_block(held: Held, timer: TimeLimitTimer | None) -> Held:
    _open_blocks[held] = timer
    _enclosing_blocks.set([*filter(_open_blocks.__contains__, _enclosing_blocks.get()), held])
    return held


def _close_block(held: Held, raised: BaseException | None) -> None:
    _open_blocks.pop(held, None)
    try:
        held.leave(raised)
    finally:  # Last, since a waiter may be waiting for the line above.
        _enclosing_blocks.set([other for other in _enclosing_blocks.get() if other is not held])


def _seconds(value: object) -> float:
    """Convert a time to seconds. Anything else becomes NaN, which fits no range."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    return float(value) if isinstance(value, int | float) and not isinstance(value, bool) else math.nan


def _program_name() -> str:
    """Return the default label. It has no arguments, since it is shown in Slack and they may hold a secret."""
    name = os.path.basename(sys.argv[0]) if sys.argv else ""
    return "python" if name in ("", "-", "-c", "__main__.py") else name
