"""Read the lock directory: which tickets a key has in it, which are alive, and whose they are.

A ticket is a file named STEM.NUMBER.ID that its owner keeps flocked, beside a named pipe STEM.NUMBER.ID.bell that its
owner keeps open. The flock is the truth, and the pipe only wakes the next waiter.

All keys share the directory. A folder for each would take and free a block at every turn, and so wait for the disk.
"""

import os
import re
import stat
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

from onelane.locking import syscalls
from onelane.locking.errors import from_os_error
from onelane.locking.place import PROXY_LINE, Place, read_place

PIPE_SUFFIX = ".bell"
# An owner may keep these beside its ticket, and they go when a dead ticket does.
DRAFT_SUFFIX, TAG_SUFFIX = ".draft", ".tag"
# A ticket has no description until its place is certain. One that stays empty for longer than this is shown anyway.
_JOINING_SECONDS = 1.0
_is_ticket_name = re.compile(r"\w+-[0-9a-f]{24}\.[0-9]{20}\.[0-9a-f]{16}").fullmatch
_NOT_PLAIN = re.compile(r"[^A-Za-z0-9_]+")

# By path, what this process's waiting tickets say. It may have thousands, and need not probe or read its own.
waiting_here: dict[str, Place] = {}


def home() -> Path:
    """Return $ONELANE_HOME, or ~/.onelane. Nothing is created.

    It never depends on TMPDIR or XDG_*: cron and a login shell disagree on those, and would use different locks.
    """
    return Path(os.path.abspath(os.path.expanduser(os.environ.get("ONELANE_HOME") or "~/.onelane")))


def stem_of(directory: Path, key: str) -> str:
    """Return the path that a key's files begin with: a name for `ls`, then a digest, since a disk may ignore case."""
    digest = blake2b(key.encode(errors="surrogatepass"), digest_size=12).hexdigest()
    return f"{directory}/{_NOT_PLAIN.sub('_', key[:32])}-{digest}"


def ticket_path(stem: str, number: int, ticket_id: str) -> str:
    """Name a ticket. The number is padded, so that a key's tickets sort in their order."""
    return f"{stem}.{number:020}.{ticket_id}"


def number_of(path: str) -> int:
    return int(path.rsplit(".", 2)[1])


def id_of(path: str) -> str:
    return path.rpartition(".")[2]


def list_tickets(stem: str) -> set[str]:
    """List the tickets that begin with `stem`, dead or alive, and remove the pipes that have no ticket."""
    directory, slash, prefix = stem.rpartition("/")
    directory += slash
    try:
        entries = {entry for entry in os.listdir(directory) if entry.startswith(prefix)}
    except (FileNotFoundError, NotADirectoryError):
        return set()
    tickets = set()
    for name in {entry.removesuffix(PIPE_SUFFIX) for entry in entries}:
        if not _is_ticket_name(name):
            continue
        # The disk is asked again, because a listing can miss a ticket that is made while it runs.
        if name in entries or os.path.lexists(directory + name):
            tickets.add(directory + name)
        else:
            _remove_files(directory + name)
    return tickets


def is_alive(path: str) -> bool:
    """Whether this ticket is locked or a proxy. A dead one is removed. An error never means dead, so it is raised."""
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
        if not syscalls.try_flock(descriptor, shared=True) or os.read(descriptor, len(PROXY_LINE)) == PROXY_LINE:
            return True
        # Still under the flock: an owner that has made the file and not locked it yet is then sure to notice.
        _remove_files(path)
        return False
    finally:
        os.close(descriptor)


def _read_ticket(path: str, key: str) -> Place | None:
    """Return who owns a ticket, or None if it is dead or still joining."""
    if own := waiting_here.get(path):
        return own
    if is_alive(path):
        with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
            description, written_at = file.read(), os.fstat(file.fileno()).st_mtime
            if description or abs(time.time() - written_at) > _JOINING_SECONDS:
                return read_place(description, Place(key, id_of(path), since=written_at))
    return None


def places_of(directory: Path, key: str, tickets: Iterable[str] = ()) -> Iterator[Place]:
    """Yield the live ones among some of a key's tickets, in order. With none given, the directory is listed."""
    try:
        for path in sorted(tickets or list_tickets(stem_of(directory, key))):
            if place := _read_ticket(path, key):
                yield place
    except OSError as error:
        raise from_os_error(key, str(directory), error) from error


def holder(directory: Path, key: str) -> Place | None:
    """Return who has the key's first live ticket."""
    return next(places_of(directory, key), None)


def queue(directory: Path, key: str) -> list[Place]:
    """Return the key's live tickets in order. The first is the holder."""
    return list(places_of(directory, key))


def queues(directory: Path) -> dict[str, list[Place]]:
    """Return the queue of every key in use, as far as this user may read it."""
    by_stem = defaultdict(list)
    with suppress(PermissionError):
        for path in sorted(list_tickets(f"{directory}/")):
            if path in waiting_here or os.access(path, os.R_OK):
                by_stem[os.path.basename(path).partition(".")[0]].append(path)
    # The stem stands in for the key of a ticket whose description cannot be read.
    found = (list(places_of(directory, stem.partition("-")[0], tickets)) for stem, tickets in by_stem.items())
    return {places[0].key: places for places in found if places}


def remove(directory: Path, place: Place) -> None:
    """Free a ticket that a leftover process keeps locked. Only once its owner is dead and its work stopped."""
    try:
        for path in (path for path in list_tickets(stem_of(directory, place.key)) if id_of(path) == place.id):
            syscalls.unlink(path)
            with suppress(OSError), open(os.open(path + PIPE_SUFFIX, os.O_RDWR | os.O_NONBLOCK), "wb", 0) as pipe:
                pipe.write(b".")
            _remove_files(path)
    except OSError as error:
        raise from_os_error(place.key, str(directory), error) from error


def _remove_files(path: str) -> None:
    for leftover in (path, path + PIPE_SUFFIX, path + DRAFT_SUFFIX, path + TAG_SUFFIX):
        with suppress(OSError):
            os.unlink(leftover)
