"""Watch the tickets ahead of one's own, nearest first, until none is alive."""

import os
from contextlib import suppress
from itertools import takewhile
from weakref import WeakValueDictionary

from onelane.locking import syscalls
from onelane.locking.directory import BELL, is_alive, list_tickets

# macOS reports no hang-up on a named pipe, so only a probe notices there that an owner was killed.
FIRST_PAUSE = 0.001
_LONGEST_PAUSE = 2.0


class _Paths(list[str]):
    """Sorted. A plain list cannot be referred to weakly."""


# By stem, the tickets that this process has seen and does not know to be gone. Its waiters share what they learn, so
# a long queue of threads or tasks drains without a listing for each. A path is never used twice.
_sightings: WeakValueDictionary[str, _Paths] = WeakValueDictionary()


class Lookout:
    """Watches for the ticket at `path`, which found `listing`. All lookouts together are for one thread at a time."""

    def __init__(self, stem: str, path: str, listing: set[str]) -> None:
        self.wake_pipe: int | None = None
        self._stem, self._path = stem, path
        self._ahead: str | None = None
        self._rung = False
        self._pause = FIRST_PAUSE
        self._seen = _sightings.setdefault(stem, _Paths())
        self._seen[:] = sorted([*self._seen, *listing.difference(self._seen)])
        self._watch_nearest()

    def blocked(self) -> bool:
        """Whether any earlier ticket is alive. If so, `bell` is the nearest one's."""
        misses = 0
        while self._ahead is not None:
            if is_alive(self._ahead) and self._listen(self._ahead):
                return True
            with suppress(ValueError):
                self._seen.remove(self._ahead)
            misses += 1
            if misses == 3:  # Many have come and gone, and one listing is cheaper than a probe for each.
                self._seen[:] = sorted(list_tickets(self._stem).intersection(self._seen))
            self._watch_nearest()
        return False

    def next_pause(self) -> float:
        """How long to trust the bell before probing again."""
        pause, self._pause = self._pause, min(2 * self._pause, _LONGEST_PAUSE)
        return pause

    def close(self) -> None:
        bell, self.wake_pipe = self.wake_pipe, None
        if bell is not None:
            os.close(bell)

    def _watch_nearest(self) -> None:
        self.close()
        self._ahead = max(takewhile(self._path.__gt__, self._seen), default=None)
        self._rung, self._pause = False, FIRST_PAUSE

    def _listen(self, path: str) -> bool:
        """Have the bell of a live ticket open, unless it has rung already. False if the ticket has died meanwhile."""
        if self.wake_pipe is None and not self._rung:
            with suppress(FileNotFoundError, PermissionError):
                self.wake_pipe = syscalls.open_bell(path + BELL)
            # A hang-up from before the pipe was opened is never heard.
            return is_alive(path)
        if self.wake_pipe is not None and syscalls.is_readable(self.wake_pipe):
            # A dying process may close its pipe just before its file, and a bell that has rung goes on ringing.
            self.close()
            self._rung, self._pause = True, FIRST_PAUSE
        return True
