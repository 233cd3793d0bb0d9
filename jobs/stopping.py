"""Stop processes: politely first, and for certain in the end."""

import signal
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

from onelane.locking.ticket import HELD

GRACE = 5.0


def stop(
    processes: Iterable[psutil.Process],
    find_more: Callable[[], Iterable[psutil.Process]] = tuple,
    pause: Callable[[float], object] = time.sleep,
    tell: Callable[[str], object] = str,
) -> None:
    """SIGTERM in order, and SIGKILL after the grace. Returns only when nothing is left, however long that takes.

    What only `find_more` finds may be a clean-up, so it gets no SIGTERM.
    """
    kill_at = time.monotonic() + GRACE
    seen = set()
    for process in processes:
        send(process, signal.SIGTERM, signal.SIGCONT)
        seen.add(process)
    out_of_reach: set[psutil.Process] = set()
    # One that is new counts even if it has ended, because it may have forked first.
    while left := set(filter(running, seen)) | (set(find_more()) - seen):
        seen |= left
        if time.monotonic() > kill_at:
            for process in left - out_of_reach:
                if not send(process, signal.SIGKILL):
                    out_of_reach.add(process)
                    tell(f"Process {process.pid} is another user's and cannot be stopped. The lock waits for it.")
        pause(0.5 if left <= out_of_reach else 0.02)


def send(process: psutil.Process, *signals: int) -> bool:
    """False if this user may not signal it, as after `sudo`."""
    try:
        with suppress(psutil.NoSuchProcess):
            for number in signals:
                process.send_signal(number)
    except psutil.AccessDenied:
        return False
    return True


def running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True


def started_under(ticket_ids: set[str]) -> set[psutil.Process]:
    """The processes that were started under these tickets. It finds orphans, which have no parent to trace."""
    return {
        process
        for process in psutil.process_iter(["environ"])
        if ticket_ids.intersection((process.info["environ"] or {}).get(HELD, "").split())
    }
