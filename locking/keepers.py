"""Which host keeps each lock, as last noted in the lock directory. Only one of several machines has such a note."""

import json
import os
from pathlib import Path

from onelane.locking.directory import home
from onelane.locking.errors import LockError, from_os_error

NOTE = "keepers.json"
HERE = ""  # in place of this host's own name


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
    elif not found and os.environ.get("ONELANE_DATABASE") and _is_guests(directory):
        cause = "ONELANE_DATABASE makes this machine a guest, whose locks are kept by hosts"
    else:
        return
    remedy = f"Run the program under `onelane lock {key} -- …`. For a lock of its own, give Lock a `directory`."
    raise LockError(key, f"{cause}, and Lock works on one machine only. {remedy}", code="kept_elsewhere")


def _is_guests(directory: Path) -> bool:
    return directory == home() / "locks" and not (home() / "onelane.toml").exists()
