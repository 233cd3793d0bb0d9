"""Running `systemctl` and `launchctl`, and waiting for what they set in motion."""

import shlex
import subprocess
import time
from collections.abc import Callable

_PATIENCE = 20


class ServiceError(OSError):
    """The service could not be changed. The message has the remedy."""


def succeeds(*command: str) -> bool:
    try:
        run(*command, remedy="")
    except ServiceError:
        return False
    return True


def run(*command: str, remedy: str) -> str:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise ServiceError(f"This machine has no {command[0]}. Have its own supervisor run `onelane serve`.") from None
    if done.returncode:
        raise ServiceError(f"`{shlex.join(command)}` failed: {done.stderr.strip()}\n{remedy}")
    return done.stdout


def comes_true(condition: Callable[[], bool], patience: float | None = None) -> bool:
    deadline = time.monotonic() + (patience or _PATIENCE)
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True
