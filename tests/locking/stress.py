"""Threads and tasks in several processes fight for one key, under random kill -9, time-outs and cancellations.

    python -m tests.locking.stress --kills 2000 --seed 7

Exits with 1 at the first overlap. The seed fixes every choice, though not the scheduler's.
"""

import argparse
import asyncio
import multiprocessing
import os
import random
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from onelane import Lock, LockTimeout, TimeLimitExceeded
from onelane.locking.ticket import Ticket

WORKERS = 5
TIMEOUTS = (None, None, 0, 0.001, 0.01)


class Arena:
    def __init__(self, folder):
        self.locks = folder / "locks"
        self._witness = os.open(folder / "witness", os.O_RDWR | os.O_CREAT)
        self._journal = folder / "journal"
        self._journal.touch()

    @contextmanager
    def alone(self):
        """Whoever finds its mark overwritten was not alone. Unlike a flag, a mark needs no clearing after a kill."""
        mark = os.urandom(8)
        os.pwrite(self._witness, mark, 0)
        try:
            yield
        finally:
            self.note("." if os.pread(self._witness, 8, 0) == mark else "X")

    def note(self, event):
        with self._journal.open("a") as journal:
            journal.write(event)

    def count(self, event):
        return self._journal.read_text().count(event)

    def lock(self, dice, **options):
        return Lock("k", directory=self.locks, timeout=dice.choice(TIMEOUTS), **options)


def fight_in_thread(arena, dice):
    while True:
        try:
            with arena.lock(dice), arena.alone():
                time.sleep(dice.uniform(0, 0.002))
        except LockTimeout:
            arena.note("t")
        time.sleep(dice.uniform(0, 0.02))


async def fight_in_task(arena, dice):
    async def visit():
        async with arena.lock(dice, time_limit=dice.choice((None, None, 0.001))):
            with arena.alone():
                await asyncio.sleep(dice.uniform(0, 0.002))

    while True:
        task = asyncio.create_task(visit())
        if dice.random() < 0.4:
            asyncio.get_running_loop().call_later(dice.uniform(0, 0.005), task.cancel)
        try:
            with suppress(TimeLimitExceeded):
                await task
        except LockTimeout:
            arena.note("t")
        except asyncio.CancelledError:
            arena.note("c")
        await asyncio.sleep(dice.uniform(0, 0.02))


def work(arena, seed, step_2):
    def crash(failure):
        arena.note("E")
        sys.__excepthook__(*failure[:3])

    def stumbling_clock(clock=time.monotonic_ns):
        """The race that step 2 closes lies between reading the clock and creating the ticket, so linger there."""
        now = clock()
        if dice.random() < 0.2:
            time.sleep(dice.uniform(0, 0.005))
        return now

    dice = random.Random(seed)
    time.monotonic_ns = stumbling_clock
    if not step_2:
        Ticket._last_live_successor = lambda ticket, names: None
    threading.excepthook = crash
    threading.Thread(target=fight_in_thread, args=(arena, random.Random(dice.random()))).start()
    threading.Thread(target=asyncio.run, args=(fight_in_task(arena, random.Random(dice.random())),)).start()
    threading.Event().wait()


def fight(arena, options):
    dice = random.Random(options.seed)

    def start():
        arguments = (arena, dice.random(), not options.without_step_2)
        worker = multiprocessing.get_context("fork").Process(target=work, args=arguments)
        worker.start()
        return worker

    def kill(worker):
        worker.kill()
        worker.join()

    workers = [start() for _ in range(WORKERS)]
    try:
        for _ in range(options.kills):
            goal, deadline = arena.count(".") + dice.randint(1, 20), time.monotonic() + 60
            while arena.count(".") < goal:
                if arena.count("X") or arena.count("E"):
                    return
                assert time.monotonic() < deadline, "the queue is stuck"
                time.sleep(dice.uniform(0, 0.01))
            kill(workers.pop(dice.randrange(WORKERS)))
            arena.note("k")
            workers.append(start())
    finally:
        for worker in workers:
            kill(worker)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--without-step-2", action="store_true", help="break the protocol, to see this test fail")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        arena = Arena(Path(folder))
        fight(arena, options)
        with Lock("k", directory=arena.locks, timeout=60):
            pass
        events = {"entries": ".", "kills": "k", "timeouts": "t", "cancellations": "c", "errors": "E", "overlaps": "X"}
        counts = {name: arena.count(event) for name, event in events.items()}
        counts["leftovers"] = len(list(arena.locks.iterdir()))
    print(*(f"{name}={count}" for name, count in counts.items()))
    return 1 if counts["overlaps"] or counts["errors"] or counts["leftovers"] else 0


if __name__ == "__main__":
    sys.exit(main())
