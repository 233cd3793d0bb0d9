"""Hold a program's output until the secrets are known that it may have put on the disk before printing them."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from onelane.jobs.process.program import Listener

_MOST_HELD = 1 << 20
_REST = 10  # times as long as the last look took, so that looking costs little however large the project is
_WHILE_SILENT = 0.25  # a file may be gone again by the time that its secret is printed


class Relay:
    """Passes output on, always after a call of `look`."""

    def __init__(self, look: Callable[[], None]) -> None:
        self._look = look
        self._held: deque[tuple[Listener, bytes]] = deque()
        self._size = 0
        self._batching = False
        self._due = time.monotonic()

    def to(self, listener: Listener) -> Listener:
        def hold(data: bytes) -> None:
            self._held.append((listener, data))
            self._size += len(data)
            if self._size > _MOST_HELD or not self._batching:
                self.flush()

        return hold

    @contextmanager
    def batching(self) -> Iterator[None]:
        """What comes in this block may wait for a later one, and share its look. At other times nothing waits."""
        self._batching = True
        try:
            yield
        finally:
            self._batching = False
        if time.monotonic() >= self._due + (0 if self._held else _WHILE_SILENT):
            self._pass_on()

    def flush(self) -> None:
        if self._held:
            self._pass_on()

    def _pass_on(self) -> None:
        started = time.monotonic()
        self._look()
        self._due = started + _REST * (time.monotonic() - started)
        self._size = 0
        while self._held:
            listener, data = self._held.popleft()
            listener(data)
