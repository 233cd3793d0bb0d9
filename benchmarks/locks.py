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
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from importlib.metadata import version
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median

import fasteners
import filelock
import portalocker
import psutil

from benchmarks.measuring import Target, child, figure, percentile, table
from onelane import Lock

Make = Callable[[], AbstractContextManager[object]]
LIBRARIES = ("filelock", "fasteners", "portalocker")


class Flock:
    """The kernel's own, with no time-out, holder's name or async: the limit for any library."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __enter__(self) -> None:
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT)
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)

    def __exit__(self, *raised: object) -> None:
        os.close(self._descriptor)


@contextmanager
def contenders() -> Iterator[dict[str, Make]]:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        yield {
            "onelane": partial(Lock, "k", directory=scratch / "locks"),
            "flock": partial(Flock, scratch / "flock"),
            "filelock": partial(filelock.FileLock, scratch / "filelock"),
            "fasteners": partial(fasteners.InterProcessLock, scratch / "fasteners"),
            # Its default gives up after five seconds.
            "portalocker": partial(portalocker.Lock, scratch / "portalocker", timeout=600),
        }


def show(heading: str, figures: dict[str, str]) -> None:
    rows = ((f"{name} {version(name)}" if name in LIBRARIES else name, text) for name, text in figures.items())
    print(table(("Lock", heading), rows), end="\n\n")


def in_turns(timers: dict[str, Callable[[], list[float]]], turns: int) -> dict[str, list[float]]:
    """Samples for each lock, taken alternately so that a busy moment hits them all alike."""
    samples: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(turns):
        for name, timer in timers.items():
            samples[name] += timer()
    return samples


def uncontended() -> Iterator[Target]:
    """Timed one by one, so that the median leaves out those that another program interrupted."""

    def acquisitions(lock: AbstractContextManager[object]) -> list[float]:
        samples = []
        for _ in range(300):
            start = time.perf_counter()
            with lock:
                pass
            samples.append(time.perf_counter() - start)
        return samples

    with contenders() as locks:
        samples = in_turns({name: partial(acquisitions, make()) for name, make in locks.items()}, 31)
    alone = {name: median(each) for name, each in samples.items()}
    show("Uncontended, µs", {name: figure(seconds * 1e6) for name, seconds in alone.items()})
    yield Target("Uncontended, over filelock's", alone["onelane"] / alone["filelock"], 2)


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


def hand_offs(locks: dict[str, Make], rounds: int) -> dict[str, list[float]]:
    """From just before one process releases to a waiting process's entry. The locks take one round each in turn."""

    def hand_over(lock: AbstractContextManager[object], waiter: Connection) -> list[float]:
        with lock:
            waiter.send(True)
            time.sleep(random.uniform(0.02, 0.12))
            released = time.monotonic()
        return [waiter.recv() - released]

    with ExitStack() as stack:
        waiters = {name: stack.enter_context(child(partial(enter_when_asked, make)))[1] for name, make in locks.items()}
        return in_turns({name: partial(hand_over, make(), waiters[name]) for name, make in locks.items()}, rounds)


def hand_off() -> Iterator[Target]:
    with contenders() as locks:
        samples = hand_offs(locks, 150)
    spread = {name: (percentile(each, 50) * 1e3, percentile(each, 95) * 1e3) for name, each in samples.items()}
    show("Hand-off p50 / p95, ms", {name: " / ".join(map(figure, pair)) for name, pair in spread.items()})
    ours, best = median(samples["onelane"]), min(median(samples[name]) for name in LIBRARIES)
    yield Target("Hand-off: the best library's, over onelane's", best / ours, 50, at_least=True)
    yield Target("Hand-off, over flock's", ours / median(samples["flock"]), 4)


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


def killed_holder() -> Iterator[Target]:
    with contenders() as locks:
        samples = in_turns({name: partial(recoveries, make, 5) for name, make in locks.items()}, 5)
    killed = {name: median(each) for name, each in samples.items()}
    show("Kill -9, ms", {name: figure(seconds * 1e3) for name, seconds in killed.items()})
    yield Target("Kill -9 to next entry, over flock's", killed["onelane"] / killed["flock"], 3)


def idle_shares(locks: dict[str, Make], waiters: int = 50, seconds: float = 20) -> dict[str, float]:
    """The share of one core that each lock's waiting processes use, once they have settled."""
    with ExitStack() as stack:
        pids = {}
        for name, make in locks.items():
            stack.enter_context(child(partial(hold_for_ever, make)))[1].recv()
            pids[name] = [stack.enter_context(child(partial(hold_for_ever, make)))[0].pid for _ in range(waiters)]
        time.sleep(5)
        before = {name: sum(map(cpu_time, each)) for name, each in pids.items()}
        time.sleep(seconds)
        return {name: (sum(map(cpu_time, each)) - before[name]) / seconds for name, each in pids.items()}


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


def waiting() -> Iterator[Target]:
    """The peers wait side by side, and onelane alone, since a core that others keep awake is cheaper to use."""
    with contenders() as locks:
        show("Out of order", {name: f"{figure(out_of_order(make) * 100)}%" for name, make in locks.items()})
        idle = idle_shares({"onelane": locks.pop("onelane")}) | idle_shares(locks)
    show("50 idle waiters", {name: f"{figure(share * 100)}% of a core" for name, share in idle.items()})
    yield Target("50 idle waiters, of a core", idle["onelane"] * 100, 0.5, unit="%")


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


def draining() -> Iterator[Target]:
    with tempfile.TemporaryDirectory() as folder:
        few, many = (median(asyncio.run(drain(Path(folder), tasks)) for _ in range(5)) for tasks in (100, 1000))
    print(table(("Tasks", "Draining, ms"), [("100", figure(few * 1e3)), ("1,000", figure(many * 1e3))]), end="\n\n")
    yield Target("Draining 1,000 tasks, over 100", many / few, 15)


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


def command() -> Iterator[Target]:
    with tempfile.TemporaryDirectory() as folder:
        ours, python = start_up(Path(folder))
    rows = [("`onelane lock k -- true`", figure(ours * 1e3)), ("`python -c pass`", figure(python * 1e3))]
    print(table(("", "ms"), rows), end="\n\n")
    yield Target("`onelane lock k -- true`, over `python -c pass`", ours / python, 7)


PARTS = (uncontended, hand_off, killed_holder, waiting, draining, command)
