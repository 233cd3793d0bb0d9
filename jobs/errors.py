"""The errors that onelane expects, and how any error is put to people."""

import errno
import logging

from onelane.locking.errors import OnelaneError

__all__ = [
    "EXPECTED",
    "ConfigError",
    "HostAway",
    "LogOnce",
    "OnelaneError",
    "ReadFailed",
    "StoreError",
    "UnheardCommit",
    "explained",
]

EXPECTED = (OnelaneError, OSError)  # any other is a fault in onelane

logger = logging.getLogger(__name__)


class ConfigError(OnelaneError):
    """The configuration cannot be used."""


class StoreError(OnelaneError):
    """The store cannot be read or written."""


class UnheardCommit(StoreError):
    """The connection was lost as a write was being committed, so it may or may not have been made."""


class ReadFailed(OnelaneError):
    """Something on another host's disk cannot be read."""


class HostAway(ReadFailed):
    """The host that has it does not answer now."""


def explained(error: Exception) -> str:
    """An error as a sentence for people."""
    if not isinstance(error, EXPECTED):
        return f"This is a fault in onelane ({type(error).__name__})."
    code = error.errno if isinstance(error, OSError) else None
    if code == errno.EROFS:
        return f"{error}. If this is an agent's sandbox, use onelane's MCP tools, which run outside it."
    return "The disk is full. Free some space, and try again." if code == errno.ENOSPC else str(error)


class LogOnce:
    """Logs an error that lasts once, however often it is met. Its methods return whether the error was new."""

    def __init__(self) -> None:
        self._last = ""

    def error(self, text: str, fault: Exception | None = None) -> bool:
        last, self._last = self._last, text
        if text != last:
            logger.error("%s", text, exc_info=fault)
        return text != last

    def exception(self, consequence: str, error: Exception) -> bool:
        while isinstance(error, ExceptionGroup) and not error.split(EXPECTED)[1]:  # a task group wraps what it meets
            error = error.exceptions[0]
        return self.error(f"{consequence} {explained(error)}", None if isinstance(error, EXPECTED) else error)

    def reset(self) -> None:
        self._last = ""
