"""All that is true of this machine only: which jobs have a live owner, whether a bot runs, and who is in each queue.

Each sign of life is a locked file, since a note in the store would outlive a process that is killed.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from onelane.jobs import paths
from onelane.jobs.errors import EXPECTED, ConfigError
from onelane.jobs.model import Job, Session, State
from onelane.jobs.run.logs import SESSION, TURNS
from onelane.jobs.store import Store
from onelane.locking.directory import queue, queues
from onelane.locking.errors import LockTimeout
from onelane.locking.syscalls import try_flock
from onelane.locking.ticket import Place, Ticket, queue_up_to
from onelane.locking.waiting import wait

_SERVE, _REPORTS, _CONNECTED = "serve", "reports", "connected"  # the keys of the bot's own tickets
_BOT_STOPS_WITHIN = 2


def lock_queue(home: Path, key: str, up_to: int | None = None) -> list[Place]:
    """A lock's holder, and then its waiters. Those behind the job `up_to` may be left out."""
    return queue_up_to(paths.locks(home), key, up_to) if up_to else queue(paths.locks(home), key)


def lock_queues(home: Path) -> dict[str, list[Place]]:
    return queues(paths.locks(home))


@contextmanager
def own_job(home: Path, job: int) -> Iterator[int]:
    """Be an owner of a job, by sharing a flock on its log. Whoever inherits the descriptor is an owner too."""
    with _open_log(home, job) as log:
        fcntl.flock(log, fcntl.LOCK_SH)
        yield log.fileno()


@contextmanager
def take_over_job(home: Path, job: int) -> Iterator[bool]:
    """Be a job's only owner. Yield False if it has an owner, or another process has taken it over."""
    with _open_log(home, job) as log:
        yield try_flock(log.fileno())


def _open_log(home: Path, job: int) -> BinaryIO:
    paths.logs(home).mkdir(mode=0o700, exist_ok=True)
    return os.fdopen(os.open(paths.log(home, job), os.O_RDONLY | os.O_CREAT, 0o600), "rb")


def note_session(home: Path, job: int, session: Session | None) -> None:
    """Keep a running step's session on the disk, for a host whose store may be out of reach."""
    with open(paths.log(home, job, SESSION), "wb") as file:
        file.write(msgspec.json.encode(session))


def session_of(home: Path, job: Job) -> Session | None:
    """The session of a job's running step."""
    if job.host and job.state is State.RUNNING:
        with suppress(OSError, msgspec.DecodeError), open(paths.log(home, job.id, SESSION), "rb") as file:
            return msgspec.json.decode(file.read(), type=Session)
    return job.session


def mark_turn(home: Path, job: Job) -> None:
    """Record for good that a turn begins here. A database on another machine can lose the claim, as in a failover."""
    with open(paths.log(home, job.id, TURNS), "a") as file:
        file.write(_mark_of(job))
        file.flush()
        os.fsync(file.fileno())
    folder = os.open(paths.logs(home), os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def ran_before(home: Path, job: Job) -> str | None:
    """Say so, if a job's turn has been marked."""
    if not job.host:
        return None
    with suppress(FileNotFoundError), open(paths.log(home, job.id, TURNS)) as file:
        if _mark_of(job) in file.read():
            return "It had begun before, and the database has lost that. It was not run again: look at its log."
    return None


def _mark_of(job: Job) -> str:
    return f"{job.created_at!r} {job.turn}\n"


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


def reaches_slack(home: Path, store: Store) -> bool:
    """The same question, asked of every host if there are several."""
    return any(host.slack and not host.away for host in store.hosts.all()) if store.host else reporting(home)


def connected(home: Path) -> bool:
    """Whether the bot is taking commands from Slack now."""
    return bool(queue(paths.run(home), _CONNECTED))
