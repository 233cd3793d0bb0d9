"""One acquisition's place in a key's queue. Nothing here waits.

1. Create a ticket numbered by the clock, describe its owner, and lock it.
2. List the folder. If a live ticket sorts after yours, drop yours and start again with a higher number. Everyone locks
   before listing, so of two contenders at least one sees the other, and no guard lock is needed.
3. Outlast every earlier ticket of that listing, nearest first.
4. Check that your own ticket still exists. You hold the lock.
5. To release or give up: unlink, unlock, ring.
"""

import errno
import json
import os
import select
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self
from weakref import WeakValueDictionary

from onelane.locking import folder
from onelane.locking.errors import LockError, ReleaseFailed, explain
from onelane.locking.folder import BELL, queue, queues, remove
from onelane.locking.place import FORMAT, Place, amendment

# isort: split
# After `folder`, which explains to Windows users why these are missing.
import fcntl
import resource

__all__ = ["HELD", "Place", "Ticket", "held_above", "held_variable", "queue", "queues", "remove"]

HELD = "ONELANE_HELD"

# macOS reports no hang-up on a named pipe, so only a probe notices there that an owner was killed.
_FIRST_PAUSE = 0.001
_LONGEST_PAUSE = 1.0
_PASSING = {errno.EIO, errno.EAGAIN, errno.EBUSY, errno.EINTR, errno.ENOLCK, errno.ENOMEM, errno.ENFILE, errno.ESTALE}
_RETRIES = 7
# Shell scripts reuse low descriptors, which would close an inherited ticket.
_INHERITED_FROM = 100

# By folder, the tickets that this process has seen and does not know to be gone. Its waiters share what they learn, so
# a long queue of threads or tasks drains without each of them listing the folder.
_sightings: WeakValueDictionary[str, set[str]] = WeakValueDictionary()
_open: set["Ticket"] = set()
# Held while a ticket's descriptors open or close, so that a fork finds them all, and threads do not race in step 2.
_changing = threading.RLock()


class Ticket:
    """A place in a queue, from joining to release. For one thread at a time."""

    def __init__(self, key_folder: str, key: str, ticket_id: str, label: str, job: int | None) -> None:
        self.key = key
        self.id = ticket_id
        self.bell: int | None = None
        """After a false `holds()`: a descriptor to poll for reading, valid until the next call."""
        self.probe_at = 0.0
        """After a false `holds()`: the `time.monotonic()` by which to call it again anyway."""
        self.failures = 0
        """Passing I/O errors in a row."""
        self._owner = {"pid": os.getpid(), "label": label, "job": job}
        self._folder = key_folder
        self._seen = _sightings.setdefault(key_folder, set())
        self._name = ""
        self._descriptors: tuple[int, ...] = ()  # the file, then its pipe
        self._holding = False
        self._over = False
        self._ahead: str | None = None
        self._rung = False
        self._pause = _FIRST_PAUSE

    @classmethod
    def join(cls, directory: Path, key: str, *, label: str, job: int | None = None) -> Self:
        """Go to the back of the queue."""
        ticket = cls(folder.folder_of(directory, key), key, os.urandom(8).hex(), label, job)
        ticket._attempt(ticket._publish)
        return ticket

    def holds(self) -> bool:
        """Whether the turn has come. A waiting ticket that somebody removed joins again. After an error it has left."""
        if self._over:
            raise LockError(self.key, f'This ticket for "{self.key}" was given up. Join again.', code="released")
        if not self._holding:
            self._attempt(self._advance)
            self.probe_at = time.monotonic() + self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        return self._holding

    def intact(self) -> bool:
        """False once the ticket has been removed, replaced or given up."""
        with _changing:
            try:
                return bool(self._descriptors) and os.path.samestat(
                    os.lstat(self._path), os.fstat(self._descriptors[0])
                )
            except OSError as error:
                return error.errno not in (errno.ENOENT, errno.ENOTDIR)

    def release(self) -> None:
        """Free the lock or leave the queue, whoever has inherited the descriptors. A second call does nothing."""
        self._over = True
        try:
            self._withdraw()
        except OSError as error:
            reason = f'The lock "{self.key}" is free, but its ticket could not be removed: {error}. Check the disk.'
            raise ReleaseFailed(self.key, reason) from error

    def step_aside(self) -> None:
        """Leave the queue while waiting. The next `holds()` joins again, at the back."""
        self._attempt(self._withdraw)

    def descriptors(self) -> tuple[int, ...]:
        """For `pass_fds`. A child that has them keeps the lock held if this process is killed."""
        with _changing:
            low = self._descriptors
            if low and min(low) < _INHERITED_FROM:
                self._descriptors = tuple(fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, _INHERITED_FROM) for each in low)
                for descriptor in low:
                    os.close(descriptor)
            return self._descriptors

    def note_program(self, pid: int) -> None:
        """Tell readers of the queue which program runs under this ticket."""
        self._describe(program=pid, alive_at=time.time())

    def pack(self) -> str:
        """What a child that inherits `descriptors()` needs for `adopt`."""
        return json.dumps([self._folder, self.key, self._name, self.descriptors(), self._holding])

    def hand_over(self) -> None:
        """Leave the ticket to the child that inherited it. The lock is not released."""
        self._over = True
        self._close()

    @classmethod
    def adopt(cls, packed: str, *, label: str, job: int | None = None) -> Self:
        """Take over a ticket from the parent that packed it."""
        key_folder, key, name, descriptors, holding = json.loads(packed)
        ticket = cls(key_folder, key, folder.id_of(name), label, job)
        ticket._name, ticket._descriptors, ticket._holding = name, tuple(descriptors), holding
        _open.add(ticket)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        if not holding:
            ticket._look()
        ticket._describe(**ticket._owner, alive_at=time.time())
        return ticket

    @property
    def _path(self) -> str:
        return f"{self._folder}/{self._name}"

    def _attempt(self, step: Callable[[], None]) -> None:
        """Leave a passing I/O error for the next `holds()` to retry. Leave the queue on any other."""
        try:
            step()
            self.failures = 0
        except BaseException as error:
            if isinstance(error, OSError) and error.errno == errno.EMFILE and _allow_more_files():
                return self._attempt(step)
            if isinstance(error, OSError) and error.errno in _PASSING and self.failures < _RETRIES:
                self._watch(None)
                self._pause = _FIRST_PAUSE * 2**self.failures
                self.failures += 1
                return None
            with suppress(ReleaseFailed):
                self.release()
            if isinstance(error, OSError) and error.errno:
                raise explain(self.key, os.path.dirname(self._folder), error) from error
            raise

    def _publish(self) -> None:
        """Steps 1 and 2."""
        floor = 0
        with _changing:
            try:
                while True:
                    number = max(time.monotonic_ns(), floor)
                    if self._create(folder.ticket_name(number, self.id)):
                        later = self._overtaker()
                        if later is None:
                            return
                        number = folder.number_of(later)
                    floor = number + 1
                    self._withdraw()
            except OSError:
                # A ticket that has not passed step 2 must not go on to step 3.
                with suppress(OSError):
                    self._withdraw()
                raise

    def _create(self, name: str) -> bool:
        """Step 1. False if the folder vanished, or a probe took the file for dead before it was locked."""
        self._name = name
        path = self._path
        _make_folder(self._folder)
        try:
            file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL, 0o666)
        except (FileNotFoundError, NotADirectoryError):
            # Whatever has the folder's name and is not a folder is in the way. `unlink` never removes a folder.
            if os.path.lexists(self._folder) and not os.path.isdir(self._folder):
                with suppress(FileNotFoundError, IsADirectoryError):
                    os.unlink(self._folder)
            return False
        self._descriptors = (file,)
        _open.add(self)
        now = time.time()
        os.write(file, amendment(format=FORMAT, key=self.key, since=now, alive_at=now, **self._owner))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.fstat(file).st_nlink:
                return False
            os.mkfifo(path + BELL)
            self._descriptors = (file, os.open(path + BELL, os.O_RDWR | os.O_NONBLOCK))
        except (BlockingIOError, FileNotFoundError):
            return False
        return True

    def _overtaker(self) -> str | None:
        """Step 2: the last live ticket that sorts after this one. Its owner may have listed before this one existed."""
        for name in sorted(filter(self._name.__lt__, self._look()), reverse=True):
            if folder.is_alive(f"{self._folder}/{name}"):
                return name
        return None

    def _look(self) -> set[str]:
        """List the folder, and share the news with this process's other tickets."""
        before = self._seen.copy()
        names = folder.list_tickets(self._folder)
        self._seen.difference_update(before - names)
        self._seen.update(names)
        return names

    def _advance(self) -> None:
        """Steps 3 and 4."""
        while not (self._descriptors and self._blocked()):
            if self.intact():
                self._describe(since=time.time(), holding=True)
                self._holding = True
                return
            self._withdraw()
            self._publish()

    def _blocked(self) -> bool:
        """Whether any earlier ticket is alive. If so, `bell` is the nearest one's."""
        if self._ahead is None:
            self._watch(self._nearest())
        misses = 0
        while self._ahead is not None:
            path = f"{self._folder}/{self._ahead}"
            if folder.is_alive(path) and self._listen(path):
                return True
            self._seen.discard(self._ahead)
            misses += 1
            if misses == 3:  # Many have come and gone, and one listing is cheaper than a probe for each.
                self._look()
            self._watch(self._nearest())
        return False

    def _nearest(self) -> str | None:
        return max(filter(self._name.__gt__, self._seen.copy()), default=None)

    def _watch(self, name: str | None) -> None:
        self._close_bell()
        self._ahead, self._rung, self._pause = name, False, _FIRST_PAUSE

    def _listen(self, path: str) -> bool:
        """Have the bell of a live ticket open, unless it has rung already. False if the ticket has died meanwhile."""
        if self.bell is not None:
            if _has_rung(self.bell):
                # A dying process may close its pipe just before its file. A bell that has rung stays readable.
                self._close_bell()
                self._rung, self._pause = True, _FIRST_PAUSE
        elif not self._rung:
            with suppress(FileNotFoundError, PermissionError):
                self.bell = os.open(path + BELL, os.O_RDONLY | os.O_NONBLOCK)
            # A ring from before the pipe was opened is never heard.
            return folder.is_alive(path)
        return True

    def _describe(self, **fields: object) -> None:
        # The description only informs, so a disk that has just filled up is no reason to fail the work.
        with suppress(OSError):
            os.write(self._descriptors[0], amendment(**fields))

    def _withdraw(self) -> None:
        """Step 5."""
        with _changing:
            if not self._descriptors:
                return
            file, *pipe = self._descriptors
            try:
                _unlink(self._path)
            finally:
                try:
                    # Closing is not enough: a daemon that the work left behind may have the descriptors too.
                    fcntl.flock(file, fcntl.LOCK_UN)
                    self._seen.discard(self._name)
                    for bell in pipe:
                        os.write(bell, b".")
                finally:
                    self._close()
                with suppress(OSError):
                    os.unlink(self._path + BELL)
                with suppress(OSError):
                    os.rmdir(self._folder)

    def _close(self) -> None:
        with _changing:
            descriptors, self._descriptors = self._descriptors, ()
            _open.discard(self)
            self._watch(None)
            for descriptor in descriptors:
                os.close(descriptor)

    def _close_bell(self) -> None:
        bell, self.bell = self.bell, None
        if bell is not None:
            os.close(bell)


def held_above(directory: Path, key: str) -> Place | None:
    """The live ticket on `key` under which this process was started, if any."""
    ids = os.environ.get(HELD, "").split()
    place = folder.holder(directory, key) if ids else None
    return place if place and place.id in ids else None


def held_variable(tickets: Iterable[Ticket]) -> str:
    """ONELANE_HELD for a program that runs under these tickets, and under those that this process inherited."""
    return " ".join([*os.environ.get(HELD, "").split(), *(ticket.id for ticket in tickets)])


def _make_folder(path: str) -> None:
    try:
        os.mkdir(path, 0o700)
    except FileExistsError:
        pass
    except FileNotFoundError:
        # Not `makedirs`, which would leave the home readable by everyone.
        _make_folder(os.path.dirname(os.path.abspath(path)))
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)


def _unlink(path: str, retries: int = 3) -> None:
    try:
        os.unlink(path)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        if error.errno not in _PASSING or not retries:
            raise
        time.sleep(_FIRST_PAUSE)
        _unlink(path, retries - 1)


def _has_rung(bell: int) -> bool:
    listener = select.poll()
    listener.register(bell, select.POLLIN)
    return bool(listener.poll(0))


def _allow_more_files() -> bool:
    """Double the soft limit on descriptors, whose default of 256 or 1,024 would cut a queue short."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (2 * soft if hard < 0 else min(2 * soft, hard), hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0] > soft


def _disown_in_child() -> None:
    """A plain fork does not share the lock: the child neither keeps it held nor releases it."""
    for ticket in list(_open):
        ticket.hand_over()
    _changing.release()


os.register_at_fork(before=_changing.acquire, after_in_parent=_changing.release, after_in_child=_disown_in_child)
