"""A ticket that stands in the queue for another machine, and is alive for as long as its file exists.

No process here shows whether that machine's work has stopped, so the ticket must outlast its owner, and a reboot.
Its owner still keeps it locked while it can, since the flock is all that onelane 0.1.0 goes by.
"""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import Self

from onelane.locking.directory import PIPE_SUFFIX, id_of, list_tickets
from onelane.locking.place import PROXY_LINE, Place, amendment, read_place
from onelane.locking.predecessor import PredecessorWatcher
from onelane.locking.ticket import Ticket

_TAKEN_LINE = amendment(taken=True)


class ProxyTicket(Ticket):
    """Only `release` frees it. Its description has pid 0, so that nobody signals the process that looks after it."""

    def __init__(self, directory: Path, key: str, *, label: str, job: int | None = None) -> None:
        super().__init__(directory, key, label=label, job=job)
        self.label = label
        self.taken = False
        """Whether the other machine is known to have begun its work."""
        self._owner = PROXY_LINE + self._owner + amendment(pid=0)

    @classmethod
    def create(cls, directory: Path, place: Place) -> Self:
        """Go to the back of the queue, and be on the disk before returning."""
        proxy = cls(directory, place.key, label=place.label, job=place.job)
        proxy.id = place.id
        proxy._attempt(proxy._enqueue)
        folder = os.open(directory, os.O_RDONLY)
        try:
            for descriptor in (*proxy._descriptors[:1], folder):
                os.fsync(descriptor)
        except BaseException:
            proxy.release()
            raise
        finally:
            os.close(folder)
        return proxy

    @classmethod
    def left_in(cls, directory: Path) -> list[Self]:
        """Take over the proxies that an earlier process has left, each in its place, and return them in order."""
        proxies = []
        for path in sorted(list_tickets(f"{directory}/")):
            with suppress(FileNotFoundError, PermissionError):
                if os.path.isfile(path) and (description := Path(path).read_bytes()).startswith(PROXY_LINE):
                    place = read_place(description, Place("", id_of(path)))
                    proxy = cls(directory, place.key, label=place.label, job=place.job)
                    proxy.id, proxy._path, proxy.taken = place.id, path, _TAKEN_LINE in description
                    proxy._attempt(proxy._reopen)
                    proxies.append(proxy)
        return proxies

    def is_next_after(self, other: "ProxyTicket") -> bool:
        """Whether the turn comes when `other` is released. Once true it stays so, since nobody overtakes."""
        waits = other.holds() and self.intact() and not self.holds()
        return waits and self._watcher is not None and self._watcher.nearest == other._path

    def note_taken(self) -> None:
        if not self.taken:
            self.taken = True
            self._append(_TAKEN_LINE)

    def relabel(self, label: str) -> None:
        if label != self.label:
            self.label = label
            self._append(amendment(label=label))

    def _reopen(self) -> None:
        file = os.open(self._path, os.O_WRONLY | os.O_APPEND)
        fcntl.flock(file, fcntl.LOCK_EX)  # A probe has it only for a moment.
        with suppress(FileExistsError):
            os.mkfifo(self._path + PIPE_SUFFIX)
        self._descriptors = (file, os.open(self._path + PIPE_SUFFIX, os.O_RDWR | os.O_NONBLOCK))
        self._inode = os.fstat(file).st_ino
        self._watcher = PredecessorWatcher(self._stem, self._path, list_tickets(self._stem))
