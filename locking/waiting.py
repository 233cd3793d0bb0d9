"""Wait for a ticket's turn, in a thread or in a coroutine. One generator decides, and the two only sleep."""

import math
import select
import signal
import threading
import time
from collections.abc import Iterator

from onelane.locking.errors import LockTimeout
from onelane.locking.ticket import Ticket

# Two attempts that do not wait could each see the other and both lose a free lock. So a first ticket that is not
# holding yet gets this long to withdraw.
_GRACE = 0.05
_GRACE_PAUSE = 0.001


def wait(ticket: Ticket, timeout: float | None) -> None:
    """Block until the ticket holds, or raise `LockTimeout`. The caller releases the ticket either way."""
    for pause in _pauses(ticket, timeout):
        poller = select.poll()
        if ticket.wake_pipe is not None:
            poller.register(ticket.wake_pipe, select.POLLIN)
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTSTP) == signal.SIG_DFL:
            _sleep_or_step_aside(ticket, poller, pause)
        else:
            poller.poll(pause * 1000)


async def wait_async(ticket: Ticket, timeout: float | None) -> None:  # noqa: ASYNC109
    """Like `wait`, on the running event loop."""
    import asyncio  # At the top, it would take `onelane lock` past its target. A coroutine has it loaded already.

    loop = asyncio.get_running_loop()
    woken = asyncio.Event()
    for pause in _pauses(ticket, timeout):
        timer, pipe = loop.call_later(pause, woken.set), ticket.wake_pipe
        try:
            if pipe is not None:
                loop.add_reader(pipe, woken.set)
            await woken.wait()
        finally:
            timer.cancel()
            if pipe is not None:
                loop.remove_reader(pipe)
            woken.clear()


def _pauses(ticket: Ticket, timeout: float | None) -> Iterator[float]:
    """Yield the longest time to sleep before each next look, until the ticket holds or the time is up."""
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    while not ticket.holds():
        now = time.monotonic()
        if now < deadline or ticket.failures:
            yield max(0.0, (ticket.probe_at if ticket.failures else min(ticket.probe_at, deadline)) - now)
            continue
        first = ticket.holder()
        if first and first.id != ticket.id and (first.holding or now >= deadline + _GRACE):
            since = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(first.since))
            reason = f'Gave up on "{ticket.key}" after {timeout:g}s: {first} has held it since {since}.'
            raise LockTimeout(ticket.key, reason, holder=first)
        yield _GRACE_PAUSE


class _Suspended(BaseException):
    """Ctrl-Z was pressed."""


def _suspend(signum: int, frame: object) -> None:
    raise _Suspended


def _sleep_or_step_aside(ticket: Ticket, poller: "select.poll", pause: float) -> None:
    """Sleep, and on Ctrl-Z leave the queue before stopping. A stopped waiter would block everyone behind it."""
    try:
        try:
            signal.signal(signal.SIGTSTP, _suspend)
            poller.poll(pause * 1000)
        finally:
            signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    except _Suspended:
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)  # The handler may have cut the first attempt short.
        ticket.step_aside()
        signal.raise_signal(signal.SIGTSTP)
