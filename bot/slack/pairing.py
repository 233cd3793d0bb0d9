"""A one-time code, by which the person at the terminal shows who they are in Slack.

A code is a folder in the home, so whichever process is connected to Slack can take it: `serve`, or else `init`.
"""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from onelane.jobs import paths

# No digits, which phones turn into links, and no vowels, so that it spells nothing.
_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"
_CODE = re.compile(rf"(?<![A-Z])([{_LETTERS}]{{4}})\W?([{_LETTERS}]{{4}})(?![A-Z])")


class Sender(NamedTuple):
    user: str
    channel: str


@contextmanager
def open_code(home: Path) -> Iterator[str]:
    code = "-".join("".join(secrets.choice(_LETTERS) for _ in range(4)) for _ in range(2))
    folder = _claim_of(home, code).parent
    folder.mkdir(mode=0o700)
    try:
        yield code
    finally:
        shutil.rmtree(folder)


def claim(home: Path, text: str, sender: Sender) -> bool:
    """Record the sender of an open code, and return whether this text is the first to hold one."""
    if not (found := _CODE.search(text.upper())):
        return False
    try:
        # A link is made whole or not at all, and only once.
        os.symlink(" ".join(sender), _claim_of(home, "-".join(found.groups())))
    except (FileNotFoundError, FileExistsError):
        return False
    return True


def sender_of(home: Path, code: str) -> Sender | None:
    link = _claim_of(home, code)
    return Sender(*os.readlink(link).split()) if link.is_symlink() else None


def _claim_of(home: Path, code: str) -> Path:
    return paths.pairing_code(home, code) / "sender"
