"""Stop processes: politely first, and for certain in the end."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

from onelane.locking.ticket import HELD

GRACE = 5.0


def stop(find: Callable[[], Iterable[psutil.Process]], pause: Callable[[float], object] = time.sleep) -> None:
    """SIGTERM to what is found, in that order, and SIGKILL after the grace. Returns only when nothing is left."""
    kill_at = time.monotonic() + GRACE
    known = dict.fromkeys(find())
    for process in known:
        with suppress(psutil.Error):
            process.terminate()
            process.resume()
    # What starts during the grace may be a clean-up, so it gets no SIGTERM.
    while known := dict.fromkeys(filter(running, [*known, *find()])):
        for process in known if time.monotonic() > kill_at else ():
            with suppress(psutil.Error):
                process.kill()
        pause(0.02)


def running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def started_under(ticket_ids: set[str]) -> set[psutil.Process]:
    """The processes that were started under these tickets. It finds orphans, which have no parent to trace."""
    return {
        process
        for process in psutil.process_iter(["environ"])
        if ticket_ids.intersection((process.info["environ"] or {}).get(HELD, "").split())
    }
