"""The errors of the lock, and the base class of all that onelane expects."""

import errno
from typing import Any

from onelane.locking.place import Place


class OnelaneError(Exception):
    """An error that onelane expects. Its message names the cause and the remedy, so it needs no traceback."""


class LockError(OnelaneError):
    """Something went wrong with the lock on `key`. `code` is for programs, and `reason` for people."""

    code = "lock_error"

    def __init__(self, key: str, reason: str, *, code: str | None = None) -> None:
        super().__init__(reason)
        self.key = key
        self.reason = reason
        self.code = code or self.code

    def __reduce__(self) -> tuple[Any, ...]:
        # Process pools pickle errors, and the default would call __init__ with the reason alone.
        return type(self), (self.key, self.reason), self.__dict__


class LockTimeout(LockError, TimeoutError):
    """The turn did not come in time. `holder` is who had the lock then."""

    code = "timeout"

    def __init__(self, key: str, reason: str, *, holder: Place | None = None) -> None:
        super().__init__(key, reason)
        self.holder = holder


class Deadlock(LockError):
    """The caller asked for a lock that it holds itself."""

    code = "deadlock"


class TimeLimitExceeded(LockError):
    """The work held the lock for longer than its time limit."""

    code = "time_limit_exceeded"


class LockLost(LockError):
    """The holder's ticket was removed or replaced, so somebody else may have entered."""

    code = "lost"


class ReleaseFailed(LockError):
    """The lock was not held, or its ticket could not be cleared away."""

    code = "release_failed"


class InvalidOption(LockError, ValueError):
    """A key or an option makes no sense."""

    code = "invalid_option"


def from_os_error(key: str, folder: str, error: OSError) -> LockError:
    """Turn a failed system call into an error that names the cause and the remedy."""
    match error.errno:
        case errno.ENOSPC | errno.EDQUOT:
            code, advice = "disk_full", f"The disk that holds {folder} is full. Free some space."
        case errno.EACCES | errno.EPERM | errno.EROFS | errno.ENOTDIR | errno.EEXIST:
            code, advice = "unwritable", f"Make {folder} a folder that you can write to, or move ONELANE_HOME."
        case errno.EMFILE | errno.ENFILE:
            code, advice = "too_many_files", "Each waiter needs three descriptors. Raise `ulimit -n`."
        case _:
            code, advice = "io_error", f"Check that {folder} is on a healthy local disk."
    return LockError(key, f'The lock "{key}" cannot be used: {error}. {advice}', code=code)
