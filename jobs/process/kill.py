"""Find the processes that belong together, and stop them: with SIGTERM first, and SIGKILL in the end."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

from onelane.jobs.model import Session
from onelane.jobs.process import tags
from onelane.locking.directory import TAG_SUFFIX
from onelane.locking.ticket import HELD, Place

GRACE = 5.0
_START_TOLERANCE = 2  # the system reports a process's start only to about a second


def stop(
    processes: Iterable[psutil.Process],
    find_more: Callable[[], Iterable[psutil.Process]] = tuple,
    pause: Callable[[float], object] = time.sleep,
    report: Callable[[str], object] = str,
) -> None:
    """Send SIGTERM in order, and SIGKILL after the grace. Return only when nothing is left, however long that takes.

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
                    report(f"Process {process.pid} is another user's and cannot be stopped. The lock waits for it.")
        pause(0.5 if left <= out_of_reach else 0.02)


def send(process: psutil.Process, *signals: int) -> bool:
    """Send signals, and return False if this user may not, as after `sudo`."""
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


def process_of(place: Place, pid: int | None) -> psutil.Process | None:
    """Find a ticket's owner or program."""
    return process_since(place.alive_at, pid)


def process_since(alive_at: float, pid: int | None) -> psutil.Process | None:
    """Find the process that had a pid at some time. One that started later only reuses the number."""
    with suppress(psutil.Error):
        if pid and (process := psutil.Process(pid)).create_time() <= alive_at + _START_TOLERANCE:
            return process
    return None


class Family:
    """The processes that carry a tag, are in a session or are given, and all that descend from any of those."""

    def __init__(self, tag: str = "", *, session: int | None = None, members: Iterable[psutil.Process] = ()) -> None:
        self._tag = tag
        self._sessions = {session}
        self._members = set(members)
        self._seen = {0}  # nobody joins a family, so each process is looked at once

    def find(self) -> set[psutil.Process]:
        """Return the members that are running now."""
        while True:
            self._members = set(filter(running, self._members))
            listed = {0, *psutil.pids()}
            new, self._seen = listed - self._seen, listed
            self._add_members(new)
            # One may fork and exit before it is looked at, so only a listing with nothing new shows that none is left.
            if self._members or not new:
                return set(self._members)

    def _add_members(self, pids: set[int]) -> None:
        sessions, others = {}, {}
        for pid in pids:
            with suppress(OSError):
                sessions[pid] = os.getsid(pid)
        if not (self._tag or self._members) and self._sessions.isdisjoint(sessions.values()):
            return  # as after most programs that fail, and looking closer takes far longer than they did
        for pid, session in sessions.items():
            with suppress(psutil.Error):
                if running(process := psutil.Process(pid)):
                    others[process] = process.ppid(), session
        self._members |= {process for process in others if self._tag and _has_tag(process, self._tag)}
        while True:
            ours = {member.pid for member in self._members}
            self._sessions |= ours.intersection(sessions.values())  # those that members began
            found = {each for each, (parent, session) in others.items() if parent in ours or session in self._sessions}
            if found <= self._members:
                return
            self._members |= found


def _has_tag(process: psutil.Process, tag: str) -> bool:
    if sys.platform == "linux":
        with suppress(psutil.Error):
            if process.rlimit(tags.RLIMIT_LOCKS)[0] == tags.limit_for(tag):
                return True
    with suppress(psutil.Error, OSError):
        if tag in process.environ().get(HELD, "").split():
            return True
    with suppress(psutil.Error, OSError, RuntimeError):  # the last on macOS, when the listing fails with no errno
        return any(file.path.endswith(tag + TAG_SUFFIX) for file in process.open_files())
    return False


def session_led_by(pid: int, tag: str = "") -> Session:
    """Describe a session by its leader, whose start tells it from a later process with the same pid."""
    # Linux counts a start from boot and macOS from the epoch. Each count stays put when the clock is set.
    return Session(pid, psutil.Process(pid).create_time() - (psutil.boot_time() if psutil.LINUX else 0), tag)


def belongs_to(session: Session, job: int) -> bool:
    """Whether a stored session is still that job's, and not a stranger's that came by the same ID."""
    with suppress(psutil.Error):
        return abs(session_led_by(session.id).started - session.started) < 0.05
    for member in Family(session=session.id).find():
        with suppress(psutil.Error):
            if member.environ().get("ONELANE_JOB") == str(job):
                return True
    return False


def stop_session(
    leader: int | None,
    tag: str = "",
    pause: Callable[[float], object] = time.sleep,
    report: Callable[[str], object] = str,
) -> None:
    """Stop a session and what carries the tag. Like `stop`, it returns only when nothing is left."""
    family = Family(tag, session=leader)
    leader_first = sorted(family.find(), key=lambda process: process.pid != leader)  # it must start nothing new
    stop(leader_first, family.find, pause, report)
