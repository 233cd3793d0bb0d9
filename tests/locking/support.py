import asyncio
import sys
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from onelane.locking.home import lock_directory
from onelane.locking.ticket import Ticket, queue

ROOT = Path(__file__).parents[2]
LOCK = (str(Path(sys.executable).with_name("onelane")), "lock")
PATIENCE = 60


def python(code, *, bare=False):
    imports = "" if bare else "import os, sys\nfrom onelane import *\n"
    return sys.executable, "-c", imports + textwrap.dedent(code)


HOLD_UNTIL_TOLD = python("""
    with Lock("k", label="child"):
        print("in", flush=True)
        sys.stdin.readline()
""")


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return value


async def eventually(condition):
    await asyncio.to_thread(until, condition)


def labels(key="k"):
    return [place.label for place in queue(lock_directory(), key)]


@contextmanager
def stranger(key="k"):
    """A holder that the caller does not count as being inside of."""
    ticket = Ticket.join(lock_directory(), key, label="stranger")
    try:
        assert ticket.holds()
        yield ticket
    finally:
        ticket.release()


def ticket_files(locks):
    return sorted(path for path in locks.glob("*") if path.is_file())


def status(pid):
    try:
        return psutil.Process(pid).status()
    except psutil.NoSuchProcess:
        return None


def has_ended(pid):
    return status(pid) in (None, psutil.STATUS_ZOMBIE)
