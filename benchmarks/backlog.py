"""What the bot costs as things pile up: jobs that wait, and the jobs and logs of the past."""

import os
import time
from collections.abc import Callable, Iterator
from statistics import median

from msgspec.structs import replace

from benchmarks.measuring import Target, seconds_for
from benchmarks.worlds import scratch
from onelane.bot.config import load
from onelane.bot.handlers import Request, handle
from onelane.bot.topics import Card, enqueue
from onelane.bot.views import show
from onelane.jobs.model import Address, Person, State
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
    job, deployment = replace(store.jobs[1], id=0), replace(store.deploys.current("site", "live"), id=0)
    with store.transaction():
        for number in range(2, count + 1):
            store.jobs.add(job), store.deploys.put(deployment)
            enqueue(store, f"old:{number}", Card(number), address)
            store.messages.save_sent(replace(store.messages.card(number), settled=True))

    def timed(text: str) -> float:
        request = Request(text=text, person=Person("U0ANN", "Ann", "slack"), key=os.urandom(8).hex(), address=address)
        seconds = seconds_for(lambda: show(handle(request, config, store), config, store, time.time()))
        for waiting in store.jobs.unfinished():
            store.jobs.end(waiting, State.CANCELLED)
        return seconds

    return timed


PARTS = (old_jobs,)
