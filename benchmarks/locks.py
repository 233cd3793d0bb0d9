"""The lock beside blocking flock, filelock, fasteners and portalocker, each at its defaults.

All processes share `time.monotonic()`, so their readings can be compared. Every wait before a release is random, so
that no peer's poll interval falls into step with it.
"""

import asyncio
import fcntl
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from importlib.metadata import version
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median

import fasteners
import filelock
import portalocker
import psutil

from benchmarks.measuring import Target, child, figure, machine, percentile, progress, table, verdicts
from onelane import Lock

Make = Callable[[], AbstractContextManager[object]]


class Flock:
    """The kernel's own, with no time-out, holder's name or async: the limit for any library."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __enter__(self) -> None:
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT)
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)

    def __exit__(self, *raised: object) -> None:
        os.close(self._descriptor)


def contenders(scratch: Path) -> dict[str, Make]:
    return {
        "onelane": partial(Lock, "k", directory=scratch / "locks"),
        "flock": partial(Flock, scratch / "flock"),
        "filelock": partial(filelock.FileLock, scratch / "filelock"),
        "fasteners": partial(fasteners.InterProcessLock, scratch / "fasteners"),
        # Its default gives up after five seconds.
        "portalocker": partial(portalocker.Lock, scratch / "portalocker", timeout=600),
    }


def uncontended(make: Make, rounds: int = 300) -> list[float]:
    """Timed one by one, so that the median leaves out those that another program interrupted."""
    lock, samples = make(), []
    for _ in range(rounds):
        start = time.perf_counter()
        with lock:
            pass
        samples.append(time.perf_counter() - start)
    return samples


def enter_when_asked(make: Make, parent: Connection) -> None:
    lock = make()
    while parent.recv():
        with lock:
            entered = time.monotonic()
        parent.send(entered)


def hold_for_ever(make: Make, parent: Connection) -> None:
    with make():
        parent.send("holding")
        parent.recv()


def hand_offs(make: Make, rounds: int) -> list[float]:
    """From just before one process releases to a waiting process's entry."""
    samples = []
    with child(partial(enter_when_asked, make)) as (_, waiter):
        lock = make()
        for _ in range(rounds):
            with lock:
                waiter.send(True)
                time.sleep(random.uniform(0.02, 0.12))
                released = time.monotonic()
            samples.append(waiter.recv() - released)
    return samples


def recoveries(make: Make, rounds: int) -> list[float]:
    """From kill -9 of the holder to a waiting process's entry."""
    samples = []
    with child(partial(enter_when_asked, make)) as (_, waiter):
        for _ in range(rounds):
            with child(partial(hold_for_ever, make)) as (holder, news):
                news.recv()
                waiter.send(True)
                time.sleep(random.uniform(0.05, 0.15))
                killed = time.monotonic()
                holder.kill()
                samples.append(waiter.recv() - killed)
    return samples


def idle_share(make: Make, waiters: int = 50, seconds: float = 20) -> float:
    """The share of one core that waiting processes use, once they have settled."""
    with ExitStack() as stack:
        stack.enter_context(child(partial(hold_for_ever, make)))[1].recv()
        pids = [stack.enter_context(child(partial(hold_for_ever, make)))[0].pid for _ in range(waiters)]
        time.sleep(5)
        before = sum(map(cpu_time, pids))
        time.sleep(seconds)
        return (sum(map(cpu_time, pids)) - before) / seconds


def cpu_time(pid: int) -> float:
    if sys.platform == "linux":
        # psutil counts in ticks of 10 ms there, which would round a quiet waiter down to nothing.
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9
    return sum(psutil.Process(pid).cpu_times()[:2])


def out_of_order(make: Make, processes: int = 8, turns: int = 25) -> float:
    """The share of entries made while somebody who asked over a millisecond earlier still waited."""

    def take_turns(parent: Connection) -> None:
        lock, visits = make(), []
        parent.recv()
        for _ in range(turns):
            asked = time.monotonic()
            with lock:
                visits.append((asked, time.monotonic()))
                time.sleep(0.005)
        parent.send(visits)

    with ExitStack() as stack:
        pipes = [stack.enter_context(child(take_turns))[1] for _ in range(processes)]
        for pipe in pipes:
            pipe.send("go")
        visits = [visit for pipe in pipes for visit in pipe.recv()]
    jumped = sum(any(a < asked - 0.001 and e > entered for a, e in visits) for asked, entered in visits)
    return jumped / len(visits)


async def drain(directory: Path, tasks: int) -> float:
    """From the holder's release until the last of the waiting tasks has left."""
    lock, opened = Lock("drain", directory=directory), asyncio.Event()

    async def visit() -> None:
        async with lock:
            await opened.wait()

    visits = asyncio.gather(*(visit() for _ in range(1 + tasks)))
    await asyncio.sleep(0)  # Every task joins the queue.
    await asyncio.sleep(2)
    start = time.monotonic()
    opened.set()
    await visits
    return time.monotonic() - start


def start_up(scratch: Path, rounds: int = 40) -> tuple[float, float]:
    """Median wall times of `onelane lock k -- true` and `python -c pass`, run alternately."""
    environment = {**os.environ, "ONELANE_HOME": str(scratch / "home")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def timed(*command: str) -> float:
        start = time.monotonic()
        subprocess.run(command, env=environment, check=True)
        return time.monotonic() - start

    onelane = str(Path(sys.executable).with_name("onelane"))
    pairs = [(timed(onelane, "lock", "k", "--", "true"), timed(sys.executable, "-c", "pass")) for _ in range(rounds)]
    return median(ours for ours, _ in pairs), median(bare for _, bare in pairs)


def in_turns(locks: dict[str, Make], measure: Callable[[Make], list[float]], turns: int) -> dict[str, list[float]]:
    """Samples for each lock, taken alternately so that a busy moment hits them all alike."""
    samples: dict[str, list[float]] = {name: [] for name in locks}
    for _ in range(turns):
        for name, make in locks.items():
            samples[name] += measure(make)
    return samples


def report(scratch: Path) -> None:
    print(machine(), end="\n\n")
    locks = contenders(scratch)
    libraries = ("filelock", "fasteners", "portalocker")
    progress("Uncontended")
    alone = {name: median(each) for name, each in in_turns(locks, uncontended, 31).items()}
    progress("Hand-off")
    passes = in_turns(locks, partial(hand_offs, rounds=10), 15)
    passed = {name: median(each) for name, each in passes.items()}
    progress("Killed holder")
    killed = {name: median(each) for name, each in in_turns(locks, partial(recoveries, rounds=5), 5).items()}
    progress("Order, and idle waiters")
    unfair = {name: out_of_order(make) for name, make in locks.items()}
    idle = {name: idle_share(make) for name, make in locks.items()}
    progress("Draining, and the command")
    few, many = (median(asyncio.run(drain(scratch / "locks", tasks)) for _ in range(5)) for tasks in (100, 1000))
    command, python = start_up(scratch)

    header = ("Lock", "Uncontended, µs", "Hand-off p50 / p95, ms", "Out of order", "50 idle waiters", "Kill -9, ms")
    rows = (
        (
            f"{name} {version(name)}" if name in libraries else name,
            figure(alone[name] * 1e6),
            f"{figure(passed[name] * 1e3)} / {figure(percentile(passes[name], 95) * 1e3)}",
            f"{figure(unfair[name] * 100)}%",
            f"{figure(idle[name] * 100)}% of a core",
            figure(killed[name] * 1e3),
        )
        for name in locks
    )
    print(table(header, rows), end="\n\n")
    times = {"Draining 100 tasks": few, "Draining 1,000 tasks": many}
    times |= {"`onelane lock k -- true`": command, "`python -c pass`": python}
    print(table(("", "ms"), ((what, figure(took * 1e3)) for what, took in times.items())), end="\n\n")
    best = min(passed[name] for name in libraries)
    targets = (
        Target("Hand-off: the best library's, over onelane's", best / passed["onelane"], 50, at_least=True),
        Target("Hand-off, over flock's", passed["onelane"] / passed["flock"], 6),
        Target("Uncontended, over filelock's", alone["onelane"] / alone["filelock"], 2),
        Target("50 idle waiters, of a core", idle["onelane"] * 100, 0.5, unit="%"),
        Target("Kill -9 to next entry, over flock's", killed["onelane"] / killed["flock"], 3),
        Target("Draining 1,000 tasks, over 100", many / few, 15),
        Target("`onelane lock k -- true`, over `python -c pass`", command / python, 7),
    )
    print(verdicts(targets))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        report(Path(folder))
