"""Who is alive. A job's owner, and `serve`, each keep a file locked that no step inherits."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onelane.jobs.run import logs
from onelane.locking.ticket import queue

SERVE = "serve"
REPORTS = "reports"


@contextmanager
def own(home: Path, job: int) -> Iterator[int]:
    """Share a job's own lock, which is a flock on its log. Whoever inherits the descriptor is an owner too."""
    with _opened(home, job) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield descriptor


@contextmanager
def take_over(home: Path, job: int) -> Iterator[bool]:
    """Hold a job's own lock alone. Yield False if it has an owner, or another process has taken it over."""
    with _opened(home, job) as descriptor:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            taken = True
        except BlockingIOError:
            taken = False
        yield taken


@contextmanager
def _opened(home: Path, job: int) -> Iterator[int]:
    descriptor = os.open(logs.path_of(home, job), os.O_RDONLY | os.O_CREAT, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def serve_directory(home: Path) -> Path:
    """Where `serve` takes its lock: apart from users' keys, which may be any string."""
    return home / "run"


def serving(home: Path) -> bool:
    return bool(queue(serve_directory(home), SERVE))


def reporting(home: Path) -> bool:
    """Whether a running `serve` will send a message that is stored now."""
    return bool(queue(serve_directory(home), REPORTS))
