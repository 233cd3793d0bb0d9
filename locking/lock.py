"""`Lock`: the ticket queue as a context manager, a decorator and plain calls."""

import functools
import logging
import math
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from onelane.locking import folder
from onelane.locking.errors import Deadlock, InvalidOption, LockTimeout, ReleaseFailed
from onelane.locking.history import Record, recall
from onelane.locking.holding import Held, Holding, entries, log
from onelane.locking.home import lock_directory
from onelane.locking.place import Place
from onelane.locking.ticket import Ticket, held_above
from onelane.locking.waiting import wait, wait_async

if TYPE_CHECKING:
    import asyncio

Function = TypeVar("Function", bound=Callable[..., Any])

# The `with` blocks around the caller. One Lock object may have many open at once, and each must close its own.
_blocks_around: ContextVar[Sequence[Held]] = ContextVar("onelane_blocks", default=())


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
        for name, value, fits, wanted in (
            ("key", key, isinstance(key, str) and key, "a string that is not empty"),
            (
                "timeout",
                timeout,
                timeout is None or _seconds(timeout) >= 0,
                "None, or seconds or a timedelta from 0 up",
            ),
            ("time_limit", time_limit, time_limit is None or _seconds(time_limit) > 0, "None, or a time above 0"),
            ("reentrant", reentrant, isinstance(reentrant, bool), "True or False"),
            ("label", label, isinstance(label, str | None), "a string or None"),
            ("directory", directory, isinstance(directory, str | os.PathLike | None) and directory != "", "a path"),
            ("history", history, type(history) is int and history >= 0, "a whole number from 0 up"),
        ):
            if not fits:
                raise InvalidOption(key, f"{name} must be {wanted}, not {value!r}.")
        self.key = key
        self.timeout = None if timeout is None else _seconds(timeout)
        self.time_limit = None if time_limit is None else _seconds(time_limit)
        self.reentrant = reentrant
        self.label = label or _program_name()
        self.directory = lock_directory() if directory is None else Path(directory).expanduser().absolute()
        self._history = history
        # The open `with` blocks, and for an `async with` whatever will cancel it.
        self._blocks: dict[Held, asyncio.Timeout | None] = {}

    def __repr__(self) -> str:
        return f"Lock({self.key!r})"

    def __getstate__(self) -> dict[str, object]:
        """Another process gets the options, and no part in a holding."""
        return {**self.__dict__, "_blocks": {}}

    def acquire(self) -> Held:
        """Wait for the lock, for at most `timeout`."""
        return self._share() or self._acquire(self.timeout)

    def try_acquire(self) -> Held | None:
        """Take the lock if it is free, and else return None."""
        try:
            return self._share() or self._acquire(0)
        except LockTimeout:
            return None

    async def acquire_async(self) -> Held:
        """Like `acquire`, without blocking the event loop. A waiter that is cancelled leaves the queue."""
        if shared := self._share():
            return shared
        holding, ticket = self._join()
        try:
            if not ticket.holds():
                self._log_wait()
                await wait_async(ticket, self.directory, self.timeout)
            return self._begin(holding)
        except BaseException:
            holding.abandon()
            raise

    def release(self) -> None:
        """Undo the caller's last `acquire` on this object."""
        for held in reversed(entries()):
            if held.lock is self and not held.released:
                return held.release()
        advice = "To release from elsewhere, call release() on what acquire() returned."
        raise ReleaseFailed(self.key, f'This thread or task does not hold "{self.key}" through this Lock. {advice}')

    def holder(self) -> Place | None:
        """Who has the lock now, in any process."""
        return folder.holder(self.directory, self.key)

    def waiters(self) -> list[Place]:
        """Who is waiting, next first."""
        return folder.queue(self.directory, self.key)[1:]

    def history(self) -> list[Record]:
        """The last holdings that were made with `history=N`, newest first."""
        return recall(self.directory, self.key)

    def __enter__(self) -> Held:
        return self._open_block(self.acquire(), None)

    def __exit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        held, _ = self._close_block()
        held.leave(raised)

    async def __aenter__(self) -> Held:
        import asyncio

        held = await self.acquire_async()
        limit = None if held.deadline == math.inf else asyncio.timeout(held.deadline - time.monotonic())
        return self._open_block(held, limit and await limit.__aenter__())

    async def __aexit__(self, kind: type[BaseException] | None, raised: BaseException | None, traceback: Any) -> None:
        held, limit = self._close_block()
        try:
            if limit:
                await limit.__aexit__(kind, raised, traceback)
        except TimeoutError:
            # The cancellation was the limit's and nobody else's, so TimeLimitExceeded takes its place.
            held.deadline, raised = -math.inf, None
        finally:
            held.leave(raised)

    def __call__(self, function: Function) -> Function:
        """Run each call of a function or coroutine function under the lock."""
        import inspect

        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidOption(self.key, "A generator runs after its call has returned. Use `with` inside it.")

        async def locked_coroutine(*args: object, **kwargs: object) -> object:
            async with self:
                return await function(*args, **kwargs)

        def locked_function(*args: object, **kwargs: object) -> object:
            with self:
                return function(*args, **kwargs)

        locked = locked_coroutine if inspect.iscoroutinefunction(function) else locked_function
        return cast(Function, functools.wraps(function)(locked))

    def _acquire(self, timeout: float | None) -> Held:
        holding, ticket = self._join()
        try:
            if not ticket.holds():
                if timeout != 0 and holding.follows_a_task_on_its_loop():
                    reason = f'Waiting here for "{self.key}" would stop the event loop, and a task on it is ahead.'
                    raise Deadlock(self.key, f"{reason} Use `async with`.")
                self._log_wait()
                wait(ticket, self.directory, timeout)
            return self._begin(holding)
        except BaseException:
            holding.abandon()
            raise

    def _share(self) -> Held | None:
        """Enter a holding that the caller is inside already, if there is one."""
        for outer in reversed(entries()):
            if outer.holding.is_of(self.directory, self.key):
                self._require_reentrant("this code, or the block that started it,")
                if outer.holding.share():
                    return Held(outer.holding, min(outer.deadline, self._deadline()), self)
        if above := held_above(self.directory, self.key):
            self._require_reentrant(f"{above}, which started this process,")
            return self._begin(Holding(self.directory, self.key, None, self.label, 0))
        return None

    def _require_reentrant(self, holder: str) -> None:
        if not self.reentrant:
            reason = f'Waiting for "{self.key}" would never end: {holder} holds it. Pass reentrant=True to share it.'
            raise Deadlock(self.key, reason)

    def _join(self) -> tuple[Holding, Ticket]:
        ticket = Ticket.join(self.directory, self.key, label=self.label)
        return Holding(self.directory, self.key, ticket, self.label, self._history), ticket

    def _begin(self, holding: Holding) -> Held:
        holding.begin()
        return Held(holding, self._deadline(), self)

    def _deadline(self) -> float:
        return time.monotonic() + (self.time_limit or math.inf)

    def _log_wait(self) -> None:
        if log.isEnabledFor(logging.INFO):
            log.info("Waiting for %r, held by %s", self.key, self.holder())

    def _open_block(self, held: Held, limit: "asyncio.Timeout | None") -> Held:
        self._blocks[held] = limit
        _blocks_around.set((*_blocks_around.get(), held))
        return held

    def _close_block(self) -> tuple[Held, "asyncio.Timeout | None"]:
        """The caller's innermost block. A framework may leave a block from another thread or task than entered it."""
        around = _blocks_around.get()
        held = ([held for held in around if held in self._blocks] or list(self._blocks))[-1]
        _blocks_around.set([other for other in around if other is not held])
        return held, self._blocks.pop(held)


def _seconds(value: object) -> float:
    """NaN, which fits no range, for what is not a time."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    return float(value) if isinstance(value, int | float) and not isinstance(value, bool) else math.nan


def _program_name() -> str:
    """Never the arguments: a label is shown in Slack, and they may hold a secret."""
    name = os.path.basename(sys.argv[0]) if sys.argv else ""
    return "python" if name in ("", "-", "-c", "__main__.py") else name
