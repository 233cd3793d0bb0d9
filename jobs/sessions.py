"""Stop what a step's program started.

A program has a session to itself. Stopping only its process group would miss the children of `timeout`.
"""

import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from onelane.jobs import stopping
from onelane.jobs.model.job import Session


def led_by(pid: int, tag: str = "") -> Session:
    # Linux counts a start from boot and macOS from the epoch. Each count stays put when the clock is set.
    return Session(pid, psutil.Process(pid).create_time() - (psutil.boot_time() if psutil.LINUX else 0), tag)


def belongs_to(session: Session, job: int) -> bool:
    """Whether a stored session is still that job's, and not a stranger's that came by the same ID."""
    with suppress(psutil.Error):
        return abs(led_by(session.id).started - session.started) < 0.05
    for member in stopping.Family(session=session.id).find():
        with suppress(psutil.Error):
            if member.environ().get("ONELANE_JOB") == str(job):
                return True
    return False


def stop(
    leader: int | None,
    tag: str = "",
    pause: Callable[[float], object] = time.sleep,
    tell: Callable[[str], object] = str,
) -> None:
    """Stop a session and what carries the tag. Return only when nothing is left, however long that takes."""
    family = stopping.Family(tag, session=leader)
    leader_first = sorted(family.find(), key=lambda process: process.pid != leader)  # it must start nothing new
    stopping.stop(leader_first, family.find, pause, tell)
