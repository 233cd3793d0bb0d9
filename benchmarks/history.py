"""What the jobs and logs of the past cost."""

import os
import time
from collections.abc import Callable, Iterator
from statistics import median

from msgspec.structs import replace

from benchmarks.measuring import Target, figure, seconds_for, table
from benchmarks.worlds import scratch
from onelane.bot.config import load
from onelane.bot.handlers import Request, handle
from onelane.bot.topics import Card, enqueue
from onelane.bot.views import show
from onelane.jobs import paths
from onelane.jobs.model import Address, Person, State
from onelane.jobs.store import Store
from onelane.jobs.store.database import SqlTable
from tests.support.world import World

TIMED = ("status", "history", "history quiet", "pull quiet")


def old_jobs() -> Iterator[Target]:
    """In this process, since the start of a program would hide any difference."""
    with scratch() as few, scratch() as many:
        commands = {world: aged(world, count) for world, count in ((few, 100), (many, 100_000))}
        times = {(world, text): [] for text in TIMED for world in commands}
        for _ in range(200):
            for (world, text), samples in times.items():
                samples.append(commands[world](text))
    for text in TIMED:
        yield Target(
            f"`{text}` with 100,000 old jobs, against 100", median(times[many, text]) / median(times[few, text]), 1.5
        )


def aged(world: World, count: int) -> Callable[[str], float]:
    """Fill a store with copies of a real deploy and its card. Return a timer of commands and their replies."""
    names = ("site", "quiet")  # nothing ever ran on the second, so looking for its jobs cannot stop at the first row
    projects = (f'projects.{n} = {{ path = "{world.project(n)}", targets.live.steps = "true" }}\n' for n in names)
    world.configure("".join(projects))
    world.job("deploy site")
    store, config, address = world.store, load(world.home), Address(channel="C0DEPLOYS")
    enqueue(store, "old:1", Card(1), address)
    store.messages.save_sent(replace(store.messages.card(1), settled=True))
    repeat_row(store, store.jobs, count, arrival="n")
    repeat_row(store, store.deploys, count)
    repeat_row(store, store.messages, count, key="'old:' || n", job="n")

    def timed(text: str) -> float:
        request = Request(text=text, person=Person("U0ANN", "Ann", "slack"), key=os.urandom(8).hex(), address=address)
        seconds = seconds_for(lambda: show(handle(request, config, store), config, store, time.time()))
        for waiting in store.jobs.unfinished():
            store.jobs.end(waiting, State.CANCELLED)
        return seconds

    return timed


def repeat_row(store: Store, rows: SqlTable, count: int, **differing: str) -> None:
    """Copy a table's only row until there are so many. `differing` has SQL for some columns, where `n` is the ID."""
    columns = [field for field in rows.record.__struct_encode_fields__ if field != "id"]
    names, values = (", ".join(given.get(name, f'"{name}"') for name in columns) for given in ({}, differing))
    numbers = f"WITH RECURSIVE numbers(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})"
    store.database.write(f"{numbers} INSERT INTO {rows.name} ({names}) SELECT {values} FROM numbers, {rows.name}")
    assert store.database.query(f"SELECT count(*), max(id) FROM {rows.name}") == [(count, count)]


def old_logs() -> Iterator[Target]:
    """A schedule that runs every minute leaves 43,200 logs in the 30 days for which they are kept."""
    with scratch() as none, scratch() as many:
        times = {none.home: [], many.home: []}
        for home in times:
            Store(home).close()  # which makes it
        paths.logs(many.home).mkdir()
        for number in range(43_200):
            open(paths.log(many.home, number), "x").close()
        for _ in range(200):
            for home, samples in times.items():
                samples.append(seconds_for(lambda home=home: Store(home).close()))
    without, beside = map(median, times.values())
    rows = [("None", figure(without * 1e6)), ("43,200", figure(beside * 1e6))]
    print(table(("Logs", "Opening the store, µs"), rows), "\n")
    yield Target("Opening the store beside 43,200 logs, over none", beside / without, 2)


PARTS = (old_jobs, old_logs)
