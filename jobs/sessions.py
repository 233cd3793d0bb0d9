"""Find and stop everything that a step started.

A step has a session to itself. Stopping only its process group would miss the children of `timeout`.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from onelane.jobs import stopping
from onelane.jobs.model.job import Session


def led_by(pid: int) -> Session:
    # Linux counts a start from boot and macOS from the epoch. Each count stays put when the clock is set.
    return Session(pid, psutil.Process(pid).create_time() - (psutil.boot_time() if psutil.LINUX else 0))


def belongs_to(session: Session, job: int) -> bool:
    """Whether a stored session is still that job's, and not a stranger's that came by the same ID."""
    with suppress(psutil.Error):
        return abs(led_by(session.id).started - session.started) < 0.05
    for member in _members(session.id):
        with suppress(psutil.Error):
            if member.environ().get("ONELANE_JOB") == str(job):
                return True
    return False


def stop(leader: int, pause: Callable[[float], object] = time.sleep, tell: Callable[[str], object] = str) -> None:
    """Send SIGTERM, then SIGKILL after the grace, and return only when nothing is left, however long that takes."""
    warned = _members(leader)
    with suppress(psutil.Error):  # children that left the session can be found only while their parents live
        warned.update(psutil.Process(leader).children(recursive=True))
    leader_first = sorted(warned, key=lambda process: process.pid != leader)  # the shell must start nothing new
    stopping.stop(leader_first, lambda: _members(leader), pause, tell)


def _members(leader: int) -> set[psutil.Process]:
    found, seen = set(), {0}
    # A member may fork and exit between a listing and the look at it, so only a listing with nothing new is the last.
    while unseen := set(psutil.pids()) - seen:
        seen |= unseen
        for pid in unseen:
            with suppress(OSError, psutil.Error):
                if os.getsid(pid) == leader and stopping.running(process := psutil.Process(pid)):
                    found.add(process)
        if found:
            break
    return found
