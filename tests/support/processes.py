"""Waiting for conditions and processes. It imports little, since the lock tests' child processes load it."""

import sys
import time
from pathlib import Path

import psutil

ONELANE = str(Path(sys.executable).with_name("onelane"))


def wait_for(condition, timeout=60, explain=str):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Still waiting after {timeout} s.\n{explain()}"
        time.sleep(0.02)
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
