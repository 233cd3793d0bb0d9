"""Ways to harm what a test has started."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil

from onelane.jobs.model import Person
from onelane.jobs.run.host import lock_queues
from tests.support.processes import wait_for

ANN = Person("U0ANN", "Ann", "slack")
FULL_SIZE = bool(os.environ.get("FULL_SIZE"))  # a gigabyte of output, and minutes of outage


def processes_named(world, word):
    found = []
    for process in world.processes():
        with suppress(psutil.Error):
            found += [process] if word in process.cmdline() else []
    return found


def spare_of(world):
    """The bot's supervisor that has no job, once it has opened the store."""

    def found():
        places = [place for places in lock_queues(world.home).values() for place in places]
        for process in processes_named(world, "onelane.jobs.supervisor"):
            with suppress(psutil.Error):
                ready = any(file.path.endswith("onelane.db") for file in process.open_files())
                if ready and process.pid not in {place.program for place in places}:
                    return process
        return None

    return wait_for(found)


def supervisor_of(world, job):
    def found():
        places = [place for places in lock_queues(world.home).values() for place in places if place.job == job]
        pids = {place.program for place in places}
        return next((each for each in processes_named(world, "onelane.jobs.supervisor") if each.pid in pids), None)

    return wait_for(found)


def cut_the_power(world):
    """Kill every process. All are frozen first, so that none can react to another's death."""
    frozen = set()
    while running := set(world.processes()) - frozen:
        for process in running:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        frozen |= running
    left = frozen  # one may have started a program by now whose environment does not show that it is ours
    while left:
        for process in left:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        left = world.processes()


def can_unshare():
    probe = ["unshare", "--map-root-user", "--mount", "mount", "-t", "tmpfs", "none", "/tmp"]
    return shutil.which("unshare") and subprocess.run(probe, capture_output=True).returncode == 0


def limited(*limits):
    """A launcher for `through=`, with options for `ulimit`."""
    return ["bash", "-c", f'ulimit {" ".join(limits)}; exec "$@"', "limited"]


@contextmanager
def database(world):
    with closing(sqlite3.connect(world.home / "onelane.db", isolation_level=None, timeout=30)) as connection:
        yield connection


def stubborn(world):
    """A shell line that arrives at the gate `stubborn`, where only SIGKILL stops it."""
    return f"{sys.executable} {Path(__file__).with_name('stubborn.py')} {world.root}"


def daemon(world, trace):
    """A shell line that ends at once, and leaves a process at the gate `daemon`."""
    return f"{sys.executable} {Path(__file__).with_name('daemon.py')} {world.root} {trace}"
