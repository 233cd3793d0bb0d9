"""One lane for each repository.

from onelane import Lock

with Lock("site", timeout=30):
    ...
"""

# The names load on first use, and `typing` not at all: every command and every job's supervisor imports this file.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from onelane.locking.errors import (
        Deadlock,
        InvalidOption,
        LockError,
        LockLost,
        LockTimeout,
        ReleaseFailed,
        TimeLimitExceeded,
    )
    from onelane.locking.held import Held
    from onelane.locking.history import Record
    from onelane.locking.lock import Lock
    from onelane.locking.place import Place
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'onelane' has no attribute {name!r}")
        module = {"Held": "held", "Lock": "lock", "Place": "place", "Record": "history"}.get(name, "errors")
        return getattr(__import__(f"onelane.locking.{module}", fromlist=[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Deadlock",
    "Held",
    "InvalidOption",
    "Lock",
    "LockError",
    "LockLost",
    "LockTimeout",
    "Place",
    "Record",
    "ReleaseFailed",
    "TimeLimitExceeded",
]
