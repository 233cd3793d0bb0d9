"""Which host keeps each lock, as last noted in the lock directory. Only one of several machines has such a note."""

import json
import os
import re
from functools import lru_cache
from pathlib import Path

from onelane.locking.directory import home
from onelane.locking.errors import LockError, from_os_error

NOTE = "keepers.json"
HERE = ""  # in place of this host's own name
_DATABASE = "ONELANE_DATABASE"


def keeper_of(directory: Path, key: str) -> tuple[str, str] | None:
    """Return the key as its host spells it, and that host. None if no host is known to have it."""
    if not os.access(file := f"{directory}/{NOTE}", os.F_OK):
        return None
    try:
        keepers: dict[str, str] = json.loads(Path(file).read_bytes())
    except OSError as error:
        raise from_os_error(key, str(directory), error) from error
    except ValueError:
        reason = f"{file} is damaged, so the keeper of {key} is not known. Restart `onelane serve` to write it again."
        raise LockError(key, reason, code="io_error") from None
    return next((entry for entry in keepers.items() if entry[0].casefold() == key.casefold()), None)


def require_kept_here(directory: Path, key: str) -> None:
    """Raise if a ticket in this directory would not keep out the others who take this lock."""
    if (found := keeper_of(directory, key)) and found[1] != HERE:
        cause = f'"{key}" is a lock of the host {found[1]}'
    elif not found and asks_as_guest(directory, key):
        cause = f"{_DATABASE} makes this machine a guest, whose locks are kept by hosts"
    else:
        return
    remedy = f"Run the program under `onelane lock {key} -- …`. For a lock of its own, give Lock a `directory`."
    raise LockError(key, f"{cause}, and Lock works on one machine only. {remedy}", code="kept_elsewhere")


def asks_as_guest(directory: Path, key: str) -> bool:
    """Whether this is the lock directory of a guest, which has a database's address and has not joined."""
    if not (os.environ.get(_DATABASE) or _address_is_saved_beside(str(directory))):
        return False
    if directory != home() / "locks" or (home() / "joined").exists():
        return False
    config = text_of(home() / "onelane.toml")  # A host that has yet to join still runs its own jobs.
    return not (re.search(r"(?m)^\s*host\s*=", config) and re.search(rf"(?<![\w-]){re.escape(key)}(?![\w-])", config))


@lru_cache(maxsize=64)  # Like the environment, it is read once, so that one machine's locks do not pay for it.
def _address_is_saved_beside(directory: str) -> bool:
    text = text_of(Path(directory).parent / ".env") if directory.endswith("/locks") else ""
    return _DATABASE in text and bool(re.search(rf"(?m)^\s*(export\s+)?{_DATABASE}\s*=[ \t'\"]*[^\s'\"#]", text))


def text_of(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""
