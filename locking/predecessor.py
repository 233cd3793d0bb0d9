"""Step 3 of the ticket protocol: watch the earlier tickets, nearest first, until none is alive."""

import os
from bisect import bisect_left
from contextlib import suppress
from weakref import WeakValueDictionary

from onelane.locking import syscalls
from onelane.locking.directory import PIPE_SUFFIX, is_alive, list_tickets

# macOS reports no hang-up on a named pipe, so only a probe notices there that an owner was killed.
FIRST_PAUSE = 0.001
_LONGEST_PAUSE = 2.0


class _Paths(list[str]):
    """A sorted list of tickets. A plain list cannot be referred to weakly."""


# By stem, the tickets that this process has seen and does not know to be gone. Its waiters share what they learn, so
# a long queue of threads or tasks drains without a listing for each. A path is never used twice.
_seen_tickets: WeakValueDictionary[str, _Paths] = WeakValueDictionary()


def seen_tickets(stem: str) -> list[str]:
    """Return the tickets that this process has seen, in order. They include all that are ahead of its waiters."""
    return list(_seen_tickets.get(stem, ()))


class PredecessorWatcher:
    """Watches the tickets that come before `path` in `listing`. Watchers share state, so callers hold one mutex."""

    def __init__(self, stem: str, path: str, listing: set[str]) -> None:
        self.wake_pipe: int | None = None
        self._stem, self._path = stem, path
        self._ahead: str | None = None
        self._woken = False
        self._pause = FIRST_PAUSE
        self._seen = _seen_tickets.setdefault(stem, _Paths())
        self._seen[:] = sorted([*self._seen, *listing.difference(self._seen)])
        self._watch_nearest()

    def blocked(self) -> bool:
        """Whether any earlier ticket is alive. If so, `wake_pipe` is the nearest one's."""
        misses = 0
        while self._ahead is not None:
            if is_alive(self._ahead) and self._listen(self._ahead):
                return True
            if self._ahead in self._seen:
                self._seen.remove(self._ahead)
            misses += 1
            if misses == 3:  # Many have come and gone, and one listing is cheaper than a probe for each.
                self._seen[:] = sorted(list_tickets(self._stem).intersection(self._seen))
            self._watch_nearest()
        return False

    @property
    def nearest(self) -> str | None:
        """After a true `blocked()`: the live ticket that is just ahead."""
        return self._ahead

    def next_pause(self) -> float:
        """Return how long to sleep on the pipe before probing again. It doubles each time."""
        pause, self._pause = self._pause, min(2 * self._pause, _LONGEST_PAUSE)
        return pause

    def close(self) -> None:
        pipe, self.wake_pipe = self.wake_pipe, None
        if pipe is not None:
            os.close(pipe)

    def _watch_nearest(self) -> None:
        earlier = bisect_left(self._seen, self._path)
        self._ahead = self._seen[earlier - 1] if earlier else None
        if earlier:  # Otherwise the turn has come, and the last pipe is closed with the ticket.
            self.close()
            self._woken, self._pause = False, FIRST_PAUSE

    def _listen(self, path: str) -> bool:
        """Keep a live ticket's pipe open until it has woken this waiter. False if the ticket has died meanwhile."""
        if self.wake_pipe is None and not self._woken:
            with suppress(FileNotFoundError, PermissionError):
                self.wake_pipe = syscalls.open_wake_pipe(path + PIPE_SUFFIX)
            # A hang-up from before the pipe was opened is never heard.
            return is_alive(path)
        if self.wake_pipe is not None and syscalls.is_readable(self.wake_pipe):
            # A dying process may close its pipe just before its file, and the pipe then stays readable.
            self.close()
            self._woken, self._pause = True, FIRST_PAUSE
        return True
