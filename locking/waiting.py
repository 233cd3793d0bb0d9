"""Wait for a ticket's turn, in a thread or in a coroutine. One generator decides, and the two only sleep."""

# The wrappers in `signal` turn every handler into an enum, which would make a hand-off a fifth slower.
import _signal as signal  # type: ignore[import-not-found]
import math
import select
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from onelane.locking.directory import holder
from onelane.locking.errors import LockTimeout
from onelane.locking.ticket import Ticket

# Two attempts that do not wait could each see the other and both lose a free lock. So a first ticket that is not
# holding yet gets this long to withdraw.
_GRACE = 0.05
_MOMENT = 0.001


def wait(ticket: Ticket, directory: Path, timeout: float | None) -> None:
    """Block until the ticket holds, or raise `LockTimeout`. The caller releases the ticket either way."""
    for pause in _pauses(ticket, directory, timeout):
        listener = select.poll()
        if ticket.wake_pipe is not None:
            listener.register(ticket.wake_pipe, select.POLLIN)
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTSTP) == signal.SIG_DFL:
            _sleep_or_step_aside(ticket, listener, pause)
        else:
            listener.poll(pause * 1000)


async def wait_async(ticket: Ticket, directory: Path, timeout: float | None) -> None:  # noqa: ASYNC109
    """Like `wait`, on the running event loop."""
    import asyncio  # Slow to import, and whoever gets here has paid for it already.

    loop = asyncio.get_running_loop()
    woken = asyncio.Event()
    for pause in _pauses(ticket, directory, timeout):
        timer, bell = loop.call_later(pause, woken.set), ticket.wake_pipe
        try:
            if bell is not None:
                loop.add_reader(bell, woken.set)
            await woken.wait()
        finally:
            timer.cancel()
            if bell is not None:
                loop.remove_reader(bell)
            woken.clear()


def _pauses(ticket: Ticket, directory: Path, timeout: float | None) -> Iterator[float]:
    """The longest time to sleep before each next look, until the ticket holds."""
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    while not ticket.holds():
        now = time.monotonic()
        if now < deadline or ticket.failures:
            yield max(0.0, (ticket.probe_at if ticket.failures else min(ticket.probe_at, deadline)) - now)
            continue
        first = holder(directory, ticket.key)
        if first and first.id != ticket.id and (first.holding or now >= deadline + _GRACE):
            since = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(first.since))
            reason = f'Gave up on "{ticket.key}" after {timeout:g}s: {first} has held it since {since}.'
            raise LockTimeout(ticket.key, reason, holder=first)
        yield _MOMENT


class _Suspended(BaseException):
    """Ctrl-Z was pressed."""


def _suspend(signum: int, frame: object) -> None:
    raise _Suspended


def _sleep_or_step_aside(ticket: Ticket, listener: "select.poll", pause: float) -> None:
    """A waiter that Ctrl-Z stopped would block everyone behind it, so it leaves the queue until it is continued."""
    try:
        try:
            signal.signal(signal.SIGTSTP, _suspend)
            listener.poll(pause * 1000)
        finally:
            signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    except _Suspended:
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)  # The handler may have cut the first attempt short.
        ticket.step_aside()
        signal.raise_signal(signal.SIGTSTP)
