"""Find and stop all that a program started, when it has no session or process group of its own to go by."""

import ctypes
import sys
from collections.abc import Callable
from contextlib import suppress

import psutil

from onelane.jobs import stopping

_PR_SET_CHILD_SUBREAPER = 36


class Descendants:
    """Every process that this one starts from now on, and those that they start."""

    def __init__(self, ticket_ids: set[str]) -> None:
        self._ticket_ids = ticket_ids
        # `bash -c 'server & onelane lock …'` becomes this process, and leaves it a child that is none of its business.
        self._strangers = psutil.Process().children()
        if sys.platform == "linux":
            # An orphan then becomes this process's child, and can still be traced.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def stop(self, tell: Callable[[str], object]) -> None:
        """Returns only when none is left."""
        stopping.stop(self._find(), self._find, tell=tell)

    def _find(self) -> set[psutil.Process]:
        found = set(psutil.Process().children(recursive=True)).difference(self._strangers)
        for stranger in self._strangers:
            with suppress(psutil.NoSuchProcess):
                found.difference_update(stranger.children(recursive=True))
        # On macOS, an orphan can only be told by the tickets that it inherited.
        return found | stopping.started_under(self._ticket_ids)
