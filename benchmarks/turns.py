"""How soon a job starts, on an idle runner and after another job. Each runner is given the same shell lines."""

import importlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import median

from tests.support.world import World

ROUNDS = 20
IDLE = 1.0
WORK = 1  # the seconds that each of the queued jobs lasts

Submit = Callable[[str], object]


class Signals:
    """A named pipe that steps write to. The time is taken when a line arrives."""

    def __init__(self, world: World) -> None:
        self.world = world
        path = world.root / "signals"
        os.mkfifo(path)
        self._pipe = os.open(path, os.O_RDWR)
        ping = f"echo > {path}"
        self.lines = {"ping": ping, "work": f"{ping}; sleep {WORK}; {ping}", "block": world.gate("block")}

    def next(self) -> float:
        os.read(self._pipe, 1)
        return time.perf_counter()


def measure(signals: Signals, submit: Submit) -> tuple[float, float]:
    """The median seconds from a command to its first step, and from one job's end to the next one's start."""
    starts = []
    for _ in range(ROUNDS):
        time.sleep(IDLE)
        sent = time.perf_counter()
        submit("ping")
        starts.append(signals.next() - sent)
    submit("block")
    signals.world.wait_at("block")
    for _ in range(ROUNDS + 1):
        submit("work")
    time.sleep(IDLE)
    signals.world.open("block")
    spans = [(signals.next(), signals.next()) for _ in range(ROUNDS + 1)]
    return median(starts), median(start - end for (_, end), (start, _) in pairwise(spans))


@contextmanager
def onelane(signals: Signals) -> Iterator[Submit]:
    tasks = (f'tasks.{name} = {{ steps = "{line}", locks = ["lane"] }}\n' for name, line in signals.lines.items())
    signals.world.configure("".join(tasks))
    slack = signals.world.serve()
    yield lambda name: slack.command(f"run {name}", wait=False)


@contextmanager
def task_spooler(signals: Signals) -> Iterator[Submit]:
    root = signals.world.root
    env = signals.world.env | {"TS_SOCKET": str(root / "socket"), "TMPDIR": str(root)}
    yield lambda name: subprocess.run(["tsp", "bash", "-c", signals.lines[name]], env=env, stdout=subprocess.DEVNULL)


@contextmanager
def huey(signals: Signals) -> Iterator[Submit]:
    os.environ["HUEY_FILE"] = file = str(signals.world.root / "huey.db")
    queue = importlib.import_module("benchmarks.peers.huey_queue")
    command = [Path(sys.executable).with_name("huey_consumer"), "--quiet", f"{queue.__name__}.huey"]
    with subprocess.Popen(command, env=signals.world.env | {"HUEY_FILE": file}) as consumer:
        try:
            yield lambda name: queue.shell(signals.lines[name])
        finally:
            consumer.kill()


RUNNERS = {"onelane": onelane, "huey": huey} | ({"task-spooler": task_spooler} if shutil.which("tsp") else {})
