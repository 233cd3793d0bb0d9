"""The system calls that the lock rests on."""

import errno
import os
import select
import time
from contextlib import suppress

from onelane.locking.errors import LockError

try:
    import fcntl
    import resource
except ImportError:
    raise LockError("", "onelane needs Linux or macOS. On Windows, run it in WSL.", code="unsupported") from None

TRANSIENT = {errno.EIO, errno.EAGAIN, errno.EBUSY, errno.EINTR, errno.ENOLCK, errno.ENOMEM, errno.ENFILE, errno.ESTALE}
HIGH_DESCRIPTOR = 100
_HIGHEST_PID = 2**22


def try_flock(descriptor: int, *, shared: bool = False) -> bool:
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def unlock(descriptor: int) -> None:
    """End the flock. Unlike closing, this also ends it for every process that inherited the descriptor."""
    fcntl.flock(descriptor, fcntl.LOCK_UN)


def duplicate_high(descriptor: int) -> int:
    """Copy a descriptor to a high number, for a child to inherit. Shell scripts reuse the low ones."""
    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, HIGH_DESCRIPTOR)


def open_wake_pipe(path: str) -> int:
    """Open a ticket's pipe to listen, and leave this process's ID in its access time for `wake`."""
    pipe = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    with suppress(OSError):
        os.utime(pipe, (os.getpid(), 0))
    return pipe


def wake(pipe: int) -> None:
    """Wake whoever listens on a ticket's pipe.

    Linux tends to wake a pipe's reader on the writer's core, where it would wait while the writer tidies up. Yielding
    saves a quarter of a hand-off. On a busy machine it costs a time slice, so it is done only for another process.
    """
    os.write(pipe, b".")
    reader_pid = os.fstat(pipe).st_atime
    if reader_pid <= _HIGHEST_PID and reader_pid != os.getpid():
        os.sched_yield()


def is_readable(descriptor: int) -> bool:
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(0))


def create(path: str) -> int:
    """Open a new file for appending. Its folder is made if it is missing."""
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL
    try:
        return os.open(path, flags, 0o666)
    except FileNotFoundError:
        _make_private_folder(os.path.dirname(path))
        return os.open(path, flags, 0o666)


def _make_private_folder(path: str) -> None:
    """Make a folder and its parents, for this user alone. `makedirs` would let everyone read the parents."""
    if not os.path.lexists(path):
        _make_private_folder(os.path.dirname(os.path.abspath(path)))
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)


def unlink(path: str, retries: int = 3) -> None:
    """Remove a file if it exists, and retry after a transient error."""
    try:
        os.unlink(path)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        if error.errno not in TRANSIENT or not retries:
            raise
        time.sleep(0.001)
        unlink(path, retries - 1)


def leave_room_above(descriptor: int) -> None:
    """Keep half of the descriptors free. A queue that took the last would fail whatever else the process opens."""
    if 2 * descriptor > resource.getrlimit(resource.RLIMIT_NOFILE)[0]:
        allow_more_files()


def allow_more_files() -> bool:
    """Double the soft limit on descriptors, whose default of 256 or 1,024 would cut a queue short."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (2 * soft if hard < 0 else min(2 * soft, hard), hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0] > soft
