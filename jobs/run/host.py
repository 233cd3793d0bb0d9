"""All that is true of this machine only: who is alive, who is in each queue, and what to do when a job's owner dies.

Each sign of life is a locked file, since a note in the store would outlive a process that is killed.
"""

import fcntl
import os
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import psutil

from onelane.jobs import paths
from onelane.jobs.errors import EXPECTED, ConfigError
from onelane.jobs.model.job import QUESTION_LASTS, Job, State
from onelane.jobs.process import kill, tags
from onelane.jobs.store import Store
from onelane.locking.directory import queue, queues, remove
from onelane.locking.errors import LockTimeout
from onelane.locking.syscalls import try_flock
from onelane.locking.ticket import Place, Ticket
from onelane.locking.waiting import wait

_SERVE, _REPORTS, _CONNECTED = "serve", "reports", "connected"  # the keys of the bot's own tickets
_BOT_STOPS_WITHIN = 2


def lock_queue(home: Path, key: str) -> list[Place]:
    """A lock's holder, and then its waiters."""
    return queue(paths.locks(home), key)


def lock_queues(home: Path) -> dict[str, list[Place]]:
    return queues(paths.locks(home))


@contextmanager
def own_job(home: Path, job: int) -> Iterator[int]:
    """Be an owner of a job, by sharing a flock on its log. Whoever inherits the descriptor is an owner too."""
    with _open_log(home, job) as log:
        fcntl.flock(log, fcntl.LOCK_SH)
        yield log.fileno()


@contextmanager
def _take_over_job(home: Path, job: int) -> Iterator[bool]:
    """Be a job's only owner. Yield False if it has an owner, or another process has taken it over."""
    with _open_log(home, job) as log:
        yield try_flock(log.fileno())


def _open_log(home: Path, job: int) -> BinaryIO:
    paths.logs(home).mkdir(mode=0o700, exist_ok=True)
    return os.fdopen(os.open(paths.log(home, job), os.O_RDONLY | os.O_CREAT, 0o600), "rb")


def become_bot(home: Path, *, reports: bool) -> None:
    """Be this home's only bot until the process ends. One that has been told to stop is given a moment to go."""
    ticket = _join_as_bot(home, _SERVE)
    try:
        wait(ticket, _BOT_STOPS_WITHIN)
    except LockTimeout:
        ticket.release()
        running = f"onelane serve is already running for {home}, as process {bot_pid(home)}."
        raise ConfigError(f"{running} Stop that one first.") from None
    if reports:
        _join_as_bot(home, _REPORTS)


@contextmanager
def shown_as_connected(home: Path) -> Iterator[None]:
    """Have `connected` say yes during this block."""
    with ExitStack() as stack:
        with suppress(*EXPECTED):  # with a full disk, commands must still be answered
            stack.callback(_join_as_bot(home, _CONNECTED).release)
        yield


def _join_as_bot(home: Path, key: str) -> Ticket:
    return Ticket.join(paths.run(home), key, label="onelane serve")


def bot_pid(home: Path) -> int | None:
    return next((place.pid for place in queue(paths.run(home), _SERVE)), None)


def serving(home: Path) -> bool:
    """Whether a bot is running, with or without Slack."""
    return bot_pid(home) is not None


def reporting(home: Path) -> bool:
    """Whether a running bot will send a message that is stored now."""
    return bool(queue(paths.run(home), _REPORTS))


def connected(home: Path) -> bool:
    """Whether the bot is taking commands from Slack now."""
    return bool(queue(paths.run(home), _CONNECTED))


def recover(home: Path, store: Store, jobs: Iterable[Job]) -> None:
    """Continue stopped owners and close abandoned jobs. A terminal does this first, since there may be no bot."""
    continue_stopped_owners(home)
    for thread in close_abandoned(home, store, jobs, time.time()):
        thread.join()


def continue_stopped_owners(home: Path) -> None:
    """Send SIGCONT to each job's owner that is stopped. It would keep its locks past a cancellation or a time limit."""
    with suppress(*EXPECTED, psutil.Error):
        places = [place for places in lock_queues(home).values() for place in places if place.job]
        owners = {place.program or place.pid: place for place in places}
        owners.pop(bot_pid(home) or 0, None)  # it only keeps the places of waiting jobs
        for pid, place in owners.items():
            if (owner := kill.process_of(place, pid)) and owner.status() == psutil.STATUS_STOPPED:
                kill.send(owner, signal.SIGCONT)


def close_abandoned(home: Path, store: Store, jobs: Iterable[Job], now: float) -> list[threading.Thread]:
    """End those of these jobs that are abandoned. Dead owners' steps are stopped on threads, which it returns."""
    threads = []
    for job in jobs:
        if job.state is State.ASKING and job.question and now > job.question.asked_at + QUESTION_LASTS:
            store.jobs.skip(job, "expired", "Nobody answered its question within an hour.")
        elif _needs_owner(job):
            with _take_over_job(home, job.id) as ownerless:
                pass
            if ownerless:
                threads.append(threading.Thread(target=_interrupt, args=(home, store, job.id), daemon=True))
                threads[-1].start()
    return threads


def _needs_owner(job: Job) -> bool:
    """Whether a job must have a live owner: its supervisor while it runs, or its terminal throughout."""
    return not job.finished and (job.state is State.RUNNING or job.runner == "terminal")


def _interrupt(home: Path, store: Store, number: int) -> None:
    """Stop what is left of an ownerless job, and end it. On an error it stays as it is, to be found again."""
    with suppress(*EXPECTED), _take_over_job(home, number) as ownerless:
        job = store.jobs[number]  # its owner may have recorded an outcome, and then left
        if ownerless and _needs_owner(job):
            _stop_remains(home, job)
            owner = "terminal" if job.runner == "terminal" else "process"
            explanation = f"Its {owner} died, or the machine went down. It was not run again."
            store.jobs.end(job, State.INTERRUPTED, explanation)
    store.close()


def _stop_remains(home: Path, job: Job) -> None:
    """Stop the step of a job whose owner has died, in case its guard was killed too, and free the job's locks."""
    if session := job.session:
        kill.stop_session(session.id if kill.belongs_to(session, job.id) else None, session.tag)
        tags.in_home(home, session.tag).remove()
    # What was left running still has the tickets if they could not be taken back, as on a full disk.
    for key in job.locks:
        for place in lock_queue(home, key):
            if place.job == job.id:
                remove(paths.locks(home), place)
