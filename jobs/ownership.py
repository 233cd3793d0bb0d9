"""Who is alive. A job's owner, and `serve`, each keep a file locked that no step inherits."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onelane.jobs import logs
from onelane.locking.ticket import queue

SERVE = "serve"
REPORTS = "reports"


@contextmanager
def own(home: Path, job: int, *, wait: bool = True) -> Iterator[bool]:
    """Hold a job's own lock, which is a flock on its log. Without `wait`, yield False if another process has it."""
    descriptor = os.open(logs.path_of(home, job), os.O_RDONLY | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            owned = True
        except BlockingIOError:
            owned = False
        yield owned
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
