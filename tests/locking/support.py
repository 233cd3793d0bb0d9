"""Holders, child programs and views of the queue, for the lock tests."""

import asyncio
import sys
import textwrap
from contextlib import contextmanager

import psutil

from onelane.locking.directory import home, queue
from onelane.locking.ticket import Ticket
from tests.support.processes import ONELANE, wait_for

LOCK = (ONELANE, "lock")


def python(code, *, bare=False):
    imports = "" if bare else "import os, sys\nfrom onelane import *\n"
    return sys.executable, "-c", imports + textwrap.dedent(code)


HOLD_UNTIL_TOLD = python("""
    with Lock("k", label="child"):
        print("in", flush=True)
        sys.stdin.readline()
""")


async def eventually(condition):
    await asyncio.to_thread(wait_for, condition)


def labels(key="k"):
    return [place.label for place in queue(home() / "locks", key)]


@contextmanager
def stranger(key="k"):
    """Hold a key as another program would: the caller cannot re-enter it."""
    ticket = Ticket.join(home() / "locks", key, label="stranger")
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
