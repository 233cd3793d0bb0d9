"""Find and stop everything that a step started.

A step has a session to itself. Stopping only its process group would miss the children of `timeout`.
"""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from onelane.jobs.model.job import Session

GRACE = 5.0


def led_by(pid: int) -> Session:
    # Linux counts a start from boot and macOS from the epoch. Each count stays put when the clock is set.
    return Session(pid, psutil.Process(pid).create_time() - (psutil.boot_time() if psutil.LINUX else 0))


def belongs_to(session: Session, job: int) -> bool:
    """Whether a stored session is still that job's, and not a stranger's that came by the same ID."""
    with suppress(psutil.Error):
        return abs(led_by(session.id).started - session.started) < 0.05
    for member in _members(session):
        with suppress(psutil.Error):
            if member.environ().get("ONELANE_JOB") == str(job):
                return True
    return False


def stop(session: Session, pause: Callable[[float], object] = time.sleep) -> None:
    """Send SIGTERM, then SIGKILL after the grace, and return only when nothing is left."""
    deadline = time.monotonic() + GRACE
    warned: set[psutil.Process] = set()
    with suppress(psutil.Error):  # children that left the session can be found only while their parents live
        warned.update(psutil.Process(session.id).children(recursive=True))
    warned |= _members(session)
    for process in sorted(warned, key=lambda process: process.pid != session.id):  # the shell must start nothing new
        _send(process, signal.SIGTERM, signal.SIGCONT)
    # What starts during the grace may be a step cleaning up after itself, so it gets no SIGTERM.
    while left := _members(session) | set(filter(_working, warned)):
        if time.monotonic() > deadline:
            for process in left:
                _send(process, signal.SIGKILL)
        pause(0.02)


def _members(session: Session) -> set[psutil.Process]:
    found = set()
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if pid and os.getsid(pid) == session.id and _working(process := psutil.Process(pid)):
                found.add(process)
    return found


def _working(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _send(process: psutil.Process, *signals: signal.Signals) -> None:
    with suppress(psutil.Error):
        for number in signals:
            process.send_signal(number)
