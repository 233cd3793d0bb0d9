"""A key's folder as anyone sees it: which tickets are in it, which are alive, and whose they are.

A ticket is a file named NUMBER.ID that its owner keeps flocked, beside a named pipe NUMBER.ID.bell that its owner
keeps open. The flock is the truth, and the pipe is only a bell.
"""

import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from pathlib import Path

from onelane.locking import system
from onelane.locking.errors import explain
from onelane.locking.place import Place, read_place

BELL = ".bell"
# A ticket has no description until its place is certain. One that stays empty for longer than this is shown anyway.
_JOINING = 1.0
_TICKET = re.compile(r"[0-9]{20}\.[0-9a-f]{16}").fullmatch
_NOT_PLAIN = re.compile(r"[^A-Za-z0-9_]+")


def folder_of(directory: Path, key: str) -> str:
    """The digest tells keys apart, even on a disk that ignores case. The part before it is for whoever runs `ls`."""
    digest = blake2b(key.encode(errors="surrogatepass"), digest_size=12).hexdigest()
    return f"{directory}/{_NOT_PLAIN.sub('_', key[:32])}-{digest}"


def ticket_name(number: int, ticket_id: str) -> str:
    """Padded, so that names sort as their numbers do."""
    return f"{number:020}.{ticket_id}"


def number_of(name: str) -> int:
    return int(name.partition(".")[0])


def id_of(name: str) -> str:
    return name.partition(".")[2]


def list_tickets(folder: str) -> set[str]:
    """The names of a folder's tickets, dead or alive. Bells left without a ticket are removed."""
    try:
        entries = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return set()
    names = set(filter(_TICKET, entries))
    for entry in entries:
        name = entry.removesuffix(BELL)
        # The disk is asked again, because a listing can miss a ticket that is made while it runs.
        if name not in names and _TICKET(name) and not os.path.lexists(f"{folder}/{name}"):
            _clear(f"{folder}/{name}")
    return names


def is_alive(path: str) -> bool:
    """Whether anybody has this ticket locked. A dead one is removed. An error never means dead, so it is raised."""
    try:
        return _probe(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        with suppress(FileNotFoundError):
            if stat.S_ISREG(os.lstat(path).st_mode):
                raise
        return False  # A link or a socket with a ticket's name.


def _probe(path: str) -> bool:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    try:
        if not system.try_flock(descriptor, shared=True):
            return True
        # Still under the flock: an owner that has made the file and not locked it yet is then sure to notice.
        _clear(path)
        return False
    finally:
        os.close(descriptor)


def _read_ticket(folder: str, name: str, key: str) -> Place | None:
    """Who owns a ticket, or None if it is dead or still joining."""
    path = f"{folder}/{name}"
    if is_alive(path):
        with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
            description, written_at = file.read(), os.fstat(file.fileno()).st_mtime
            if description or abs(time.time() - written_at) > _JOINING:
                return read_place(description, Place(key, id_of(name), since=written_at))
    return None


def _places(folder: str, key: str) -> Iterator[Place]:
    try:
        yield from filter(None, map(partial(_read_ticket, folder, key=key), sorted(list_tickets(folder))))
    except OSError as error:
        raise explain(key, os.path.dirname(folder), error) from error
    with suppress(OSError):
        os.rmdir(folder)  # Empty if all its tickets were dead.


def holder(directory: Path, key: str) -> Place | None:
    """The first live ticket."""
    return next(_places(folder_of(directory, key), key), None)


def queue(directory: Path, key: str) -> list[Place]:
    """The live tickets in order. The first is the holder."""
    return list(_places(folder_of(directory, key), key))


def queues(directory: Path) -> dict[str, list[Place]]:
    """The queue of every key in use."""
    folders = (folder for folder in sorted(directory.glob("*-*")) if os.access(folder, os.R_OK | os.X_OK))
    # The folder's name stands in for the key of a ticket whose description cannot be read.
    found = (list(_places(str(folder), folder.name.partition("-")[0])) for folder in folders)
    return {places[0].key: places for places in found if places}


def remove(directory: Path, place: Place) -> None:
    """Free a ticket that a leftover process keeps locked. Only once its owner is dead and its work stopped."""
    folder = folder_of(directory, place.key)
    try:
        for path in (f"{folder}/{name}" for name in list_tickets(folder) if id_of(name) == place.id):
            system.unlink(path)
            with suppress(OSError), open(os.open(path + BELL, os.O_RDWR | os.O_NONBLOCK), "wb", 0) as bell:
                bell.write(b".")
            _clear(path)
    except OSError as error:
        raise explain(place.key, str(directory), error) from error
    with suppress(OSError):
        os.rmdir(folder)


def clear_the_way(folder: str) -> None:
    """Remove a file or a link that has taken the name of a key's folder."""
    if os.path.lexists(folder) and not os.path.isdir(folder):
        with suppress(IsADirectoryError):  # Somebody else has cleared it, and made the folder.
            system.unlink(folder)


def _clear(path: str) -> None:
    for leftover in (path, path + BELL):
        with suppress(OSError):
            os.unlink(leftover)
