"""One acquisition's place in a key's queue. Nothing here waits.

1. Create a ticket numbered by the clock, and lock it.
2. List the key's tickets. If a live one sorts after yours, drop yours and start again with a higher number. Everyone
   locks before listing, so of two contenders at least one sees the other, and no guard lock is needed. Only then
   describe the owner, so that nobody who is shown in the queue can still be overtaken.
3. Outlast every earlier ticket of that listing.
4. Check that your own ticket still exists. You hold the lock.
5. To release or give up: unlink, unlock, wake the next waiter.
"""

import errno
import json
import os
import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from onelane.locking import syscalls
from onelane.locking.directory import (
    DRAFT_SUFFIX,
    PIPE_SUFFIX,
    TAG_SUFFIX,
    holder,
    id_of,
    is_alive,
    list_tickets,
    number_of,
    places_of,
    queue,
    stem_of,
    ticket_path,
    waiting_here,
)
from onelane.locking.errors import LockError, ReleaseFailed, from_os_error
from onelane.locking.place import Place, agent_line, owner_line, program_line, read_place, since_line
from onelane.locking.predecessor import FIRST_PAUSE, PredecessorWatcher, seen_tickets

__all__ = ["HELD", "Place", "Ticket", "held_above", "held_variable", "inherited_ids", "queue_up_to", "shared_key"]

HELD = "ONELANE_HELD"
_RETRIES = 7

_open_tickets: set["Ticket"] = set()
# Held while a ticket moves, so that a fork finds all its descriptors, and threads race neither in step 2 nor in what
# their watchers share.
_mutex = threading.RLock()


class Ticket:
    """A place in a queue, from joining to release. For one thread at a time."""

    def __init__(self, directory: Path, key: str, *, label: str, job: int | None = None) -> None:
        """Prepare a ticket. Nothing is on disk until the first `holds()`."""
        self.key = key
        self.id = os.urandom(8).hex()
        self.probe_at = 0.0
        """After a false `holds()`: the `time.monotonic()` by which to call it again, even if nothing wakes it."""
        self.failures = 0
        """Transient I/O errors in a row."""
        self._label, self._job = label, job
        self._owner = owner_line(key, label, job)
        self.directory, self._stem = directory, stem_of(directory, key)
        self._number = 0  # It only rises, or a slow probe of an earlier attempt could remove a later one.
        self._path = ""
        self._descriptors: tuple[int, ...] = ()  # The file, then its pipe.
        self._replaced: list[int] = []  # Its earlier files.
        self._inode = 0  # An open file keeps its number, so no replacement can have it.
        self._watcher: PredecessorWatcher | None = None
        self._holding = False
        self._ended = False

    @classmethod
    def join(cls, directory: Path, key: str, *, label: str, job: int | None = None) -> Self:
        """Go to the back of the queue."""
        ticket = cls(directory, key, label=label, job=job)
        ticket._attempt(ticket._enqueue)
        return ticket

    def holds(self) -> bool:
        """Whether the turn has come. A waiting ticket that somebody removed joins again. After an error it has left."""
        if self._ended:
            raise LockError(self.key, f'This ticket for "{self.key}" was given up. Join again.', code="released")
        if not self._holding:
            self._attempt(self._advance)
        return self._holding

    @property
    def wake_pipe(self) -> int | None:
        """After a false `holds()`: a descriptor to poll for reading, valid until the next call."""
        return self._watcher.wake_pipe if self._watcher and not self.failures else None

    @property
    def path(self) -> str:
        """The ticket's file. It is another each time that the ticket joins."""
        return self._path

    @property
    def ahead(self) -> str | None:
        """After a false `holds()`: the `path` of the ticket that this one is waiting for, if that is known."""
        return self._watcher.nearest if self._watcher and not self.failures else None

    def holder(self) -> Place | None:
        """Return who is first in this ticket's queue, if anyone is known to be."""
        return next(places_of(self.directory, self.key, seen_tickets(self._stem) if self.ahead else ()), None)

    def intact(self) -> bool:
        """Whether the ticket is still on disk: not removed, replaced or given up."""
        try:
            return bool(self._descriptors) and os.lstat(self._path).st_ino == self._inode
        except OSError as error:
            return error.errno not in (errno.ENOENT, errno.ENOTDIR)

    def release(self) -> None:
        """Free the lock or leave the queue, whoever has inherited the descriptors. A second call does nothing."""
        self._ended = True
        try:
            self._remove()
        except OSError as error:
            reason = f'The lock "{self.key}" is free, but its ticket could not be removed: {error}. Check the disk.'
            raise ReleaseFailed(self.key, reason) from error

    def step_aside(self) -> None:
        """Leave the queue while waiting. The next `holds()` joins again, at the back."""
        self._attempt(self._remove)

    def move_to(self, key: str) -> None:
        """Leave this key, held or not. The next `holds()` joins the other's queue."""
        self.step_aside()
        self.key, self._stem, self._holding = key, stem_of(self.directory, key), False
        self._owner = owner_line(key, self._label, self._job)

    def descriptors(self) -> tuple[int, ...]:
        """Return what to pass in `pass_fds`. A child that has them keeps the lock if this process is killed."""
        with _mutex:
            low = self._descriptors
            if low and min(low) < syscalls.HIGH_DESCRIPTOR:
                self._descriptors = tuple(map(syscalls.duplicate_high, low))
                for descriptor in low:
                    os.close(descriptor)
            return self._descriptors

    def take_back(self) -> None:
        """Go on holding, but not through the descriptors that children have inherited so far.

        They share this file's flock, so a locked copy takes its place. The old file stays open, since a probe that has
        just opened it must not find it dead. A listing that misses the renamed file still finds its pipe.
        """
        if not self.intact():
            return
        with _mutex, ExitStack() as undo:
            copy = syscalls.create(self._path + DRAFT_SUFFIX)
            undo.callback(os.close, copy)
            undo.callback(syscalls.unlink, self._path + DRAFT_SUFFIX)
            syscalls.try_flock(copy)
            os.write(copy, Path(self._path).read_bytes())
            os.replace(self._path + DRAFT_SUFFIX, self._path)
            undo.pop_all()
            self._replaced.append(self._descriptors[0])
            self._descriptors, self._inode = (copy, *self._descriptors[1:]), os.fstat(copy).st_ino

    @property
    def tag_file(self) -> str:
        """A name for a file of the owner's, which is cleared away with this ticket if the owner dies."""
        return self._path + TAG_SUFFIX

    def note_program(self, pid: int) -> None:
        """Tell readers of the queue which program runs under this ticket."""
        self._append(program_line(pid))

    def note_agent(self, mark: str) -> None:
        """Tell readers of the queue for which coding agent this ticket is, also after it has joined again."""
        self._owner += agent_line(mark)
        self._append(agent_line(mark))

    def pack(self) -> str:
        """Serialise a holding ticket for `adopt`, in a process that also gets copies of `descriptors()`."""
        return json.dumps([str(self.directory), self.key, self._path])

    def hand_over(self) -> None:
        """Leave the ticket to the process that has copies of its descriptors. The lock is not released."""
        self._ended = True
        with _mutex:
            self._close()

    @classmethod
    def adopt(cls, packed: str, descriptors: Sequence[int], *, label: str, job: int | None = None) -> Self:
        """Take over a ticket from the process that packed it."""
        directory, key, path = json.loads(packed)
        ticket = cls(Path(directory), key, label=label, job=job)
        ticket.id = id_of(path)
        ticket._path, ticket._holding = path, True
        ticket._descriptors, ticket._inode = tuple(descriptors), os.fstat(descriptors[0]).st_ino
        _open_tickets.add(ticket)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        ticket._append(ticket._owner)
        return ticket

    def _attempt(self, step: Callable[[], None]) -> None:
        """Run a step. The next `holds()` retries a transient I/O error, and any other leaves the queue."""
        try:
            with _mutex:
                step()
            self.failures = 0
        except BaseException as error:
            code = error.errno if isinstance(error, OSError) else None
            if code == errno.EMFILE and syscalls.allow_more_files():
                self._attempt(step)
            elif code in syscalls.TRANSIENT and self.failures < _RETRIES:
                self.probe_at = time.monotonic() + FIRST_PAUSE * 2**self.failures
                self.failures += 1
            else:
                with suppress(ReleaseFailed):
                    self.release()
                if code and isinstance(error, OSError):
                    raise from_os_error(self.key, str(self.directory), error) from error
                raise

    def _advance(self) -> None:
        """Hold the lock if the turn has come (steps 3 and 4), joining first if this ticket is not in the queue."""
        while not self._holding:
            if not self._watcher:
                self._enqueue()
            elif self._watcher.blocked():
                self.probe_at = time.monotonic() + self._watcher.next_pause()
                return
            elif self.intact():
                self._holding = True
                self._append(since_line(holding=True))
            else:
                self._remove()

    def _enqueue(self) -> None:
        """Create tickets until one has no live ticket after it, and describe the owner in it (steps 1 and 2)."""
        while not (self._holding or self._watcher):
            if self._descriptors:
                self._remove()
            self._number = max(time.monotonic_ns(), self._number + 1)
            if not self._create():
                continue
            listing = list_tickets(self._stem)
            alone = listing == {self._path}
            if not alone and (later := self._last_live_successor(listing)):
                self._number = number_of(later)
                continue
            description = self._owner + since_line(holding=alone)
            os.write(self._descriptors[0], description)
            self._holding = alone
            if not alone:
                self._watcher = PredecessorWatcher(self._stem, self._path, listing)
                waiting_here[self._path] = read_place(description, Place(self.key, self.id))

    def _create(self) -> bool:
        """Create and lock the ticket's files (step 1). False if a probe took the file for dead before it was locked."""
        self._path = ticket_path(self._stem, self._number, self.id)
        file = syscalls.create(self._path)
        self._descriptors = (file,)
        _open_tickets.add(self)
        if not (syscalls.try_flock(file) and (status := os.fstat(file)).st_nlink):
            return False
        self._inode = status.st_ino
        try:
            os.mkfifo(self._path + PIPE_SUFFIX)
            self._descriptors = (file, os.open(self._path + PIPE_SUFFIX, os.O_RDWR | os.O_NONBLOCK))
        except FileNotFoundError:  # Somebody is emptying the directory.
            return False
        syscalls.leave_room_above(self._descriptors[1])
        return True

    def _last_live_successor(self, listing: set[str]) -> str | None:
        """Return the last live ticket that sorts after this one. Its owner may have listed before this one existed."""
        later = sorted((path for path in listing if path > self._path), reverse=True)
        return next(filter(is_alive, later), None)

    def _append(self, line: bytes) -> None:
        """Add to the description. It only informs, so a disk that has just filled up must not fail the work."""
        waiting_here.pop(self._path, None)
        try:
            os.write(self._descriptors[0], line)
        except OSError:  # Not `suppress`, here or in `_remove`: its cost would be part of every hand-off.
            return

    def _remove(self) -> None:
        """Unlink, unlock and wake the next waiter (step 5)."""
        with _mutex:
            if not self._descriptors:
                return
            try:
                syscalls.unlink(self._path)
            finally:
                try:
                    syscalls.unlock(self._descriptors[0])
                    for pipe in self._descriptors[1:]:
                        syscalls.wake(pipe)
                except OSError:  # Closing unlocks, and the waiter's next probe finds the ticket gone.
                    pass
                with suppress(OSError):
                    syscalls.unlink(self._path + PIPE_SUFFIX)
                self._close()

    def _close(self) -> None:
        descriptors, watcher = (*self._descriptors, *self._replaced), self._watcher
        self._descriptors, self._replaced, self._watcher = (), [], None
        _open_tickets.discard(self)
        waiting_here.pop(self._path, None)
        for descriptor in descriptors:
            os.close(descriptor)
        if watcher:
            watcher.close()


def queue_up_to(directory: Path, key: str, job: int) -> list[Place]:
    """Return a key's queue, at least as far as a job. That takes no listing if the job waits in this process."""
    seen = seen_tickets(stem_of(directory, key))
    for count, path in enumerate(seen, 1):
        if (own := waiting_here.get(path)) and own.job == job:
            return list(places_of(directory, key, seen[:count]))
    return queue(directory, key)


def shared_key(key: str) -> str:
    """Return the key on which those who share a holding of `key` take turns. A holding of it can be shared in turn."""
    return f"{key} (shared)"


def inherited_ids() -> list[str]:
    """Return the IDs of the tickets under which this process was started."""
    return os.environ.get(HELD, "").split()


def held_above(directory: Path, key: str, ids: Collection[str] | None = None) -> Place | None:
    """Return the innermost holding of `key` under which this process was started, or that is among `ids`, if any."""
    ids, found = inherited_ids() if ids is None else ids, None
    while ids and (place := holder(directory, key)):
        found = place if place.id in ids else found
        key = shared_key(key)
    return found


def held_variable(tickets: Iterable[Ticket]) -> str:
    """Return ONELANE_HELD for a program that runs under these tickets, and those that this process inherited."""
    return " ".join([*inherited_ids(), *(ticket.id for ticket in tickets)])


def _disown_in_child() -> None:
    """Close a forked child's copies of the tickets, so that it neither keeps a lock held nor releases it."""
    for ticket in list(_open_tickets):
        ticket.hand_over()
    _mutex.release()


os.register_at_fork(before=_mutex.acquire, after_in_parent=_mutex.release, after_in_child=_disown_in_child)
