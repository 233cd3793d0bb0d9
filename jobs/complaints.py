"""Log a trouble that lasts once, however often it is met."""

import logging

from onelane.jobs.config.settings import ConfigError
from onelane.jobs.store import StoreError
from onelane.locking.errors import LockError

EXPECTED = (StoreError, ConfigError, LockError, OSError)  # their messages name the cause, and need no traceback

logger = logging.getLogger(__name__)


class Complaint:
    def __init__(self) -> None:
        self._said = ""

    def say(self, text: str, fault: Exception | None = None) -> bool:
        """Return whether it was news."""
        said, self._said = self._said, text
        if text != said:
            logger.error("%s", text, exc_info=fault)
        return text != said

    def about(self, consequence: str, error: Exception) -> bool:
        if isinstance(error, EXPECTED):
            return self.say(f"{consequence} {error}")
        return self.say(f"{consequence} This is a fault in onelane ({type(error).__name__}).", error)

    def withdraw(self) -> None:
        self._said = ""
