"""How the tasks of this package wait: for an event, and for a fault to pass."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from onelane.jobs.errors import LogOnce


async def wait_and_clear(event: asyncio.Event, seconds: float | None) -> None:
    """Wait until the event is set or the time is up, and clear it."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    event.clear()


async def keep_trying(action: Callable[[], Awaitable[None]], retry_on: type[Exception], consequence: str) -> None:
    """Call `action` every second until it returns, and log each new error with its consequence."""
    log_once = LogOnce()
    while True:
        try:
            return await action()
        except retry_on as error:
            log_once.exception(consequence, error)
        await asyncio.sleep(1)
