"""What deploy on push costs while nothing waits, and how soon it acts.

The remotes are on this machine, so the figures leave out a network's delay and the processor time of TLS or SSH.
"""

import time
from collections.abc import Iterator
from statistics import median

import psutil

from benchmarks.measuring import Target, figure
from benchmarks.worlds import scratch
from tests.support.processes import wait_for
from tests.support.project import toml

PROJECTS = 20
DEFAULT_POLL = 30
QUICK_POLL = 5


def idle(polls: int = 4) -> Iterator[Target]:
    """Every project has a forge, a CI gate and `on_push`. The share counts git, and all that git starts."""
    with scratch() as world:
        projects = [world.project(f"p{number}") for number in range(PROJECTS)]
        forges = [world.forge(project) for project in projects]
        tables = (
            f"[projects.p{number}]\n"
            + toml(
                path=str(project),
                forge=forge.settings | {"token": f"TOKEN_{number}"},
                targets={"live": {"steps": "true", "on_push": True}},
            )
            for number, (project, forge) in enumerate(zip(projects, forges, strict=True))
        )
        world.configure("".join(tables), {f"TOKEN_{number}": forge.token for number, forge in enumerate(forges)})
        world.serve()
        wait_for(lambda: sum(bool(watch.settled) for watch in world.store.watches.all()) == PROJECTS)
        time.sleep(2)
        bot, seconds = psutil.Process(world.bot.pid), polls * DEFAULT_POLL
        before = sum(bot.cpu_times()[:4])  # its own, and that of the children which have ended
        time.sleep(seconds)
        share = 100 * (sum(bot.cpu_times()[:4]) - before) / seconds
    yield Target(f"{PROJECTS} projects with nothing waiting: share of a core", share, 2, "%")
    yield Target(f"{PROJECTS} projects with nothing waiting: API calls", sum(len(each.calls) for each in forges), 0, "")


def latency(pushes: int = 4) -> Iterator[Target]:
    """Each push comes just after a poll, which is the worst moment. The clock stops in the deploy's first step."""
    with scratch() as world:
        site, started = world.project(), world.root / "started"
        site.configure(site.target(on_push=True, steps=f"touch {started}"), poll=f"{QUICK_POLL}s")
        colleague, delays = site.colleague(), []
        world.serve()
        world.succeeds("deploy site")  # the first makes the target's checkout
        for number in range(pushes + 1):
            wait_for(lambda: [each.settled for each in world.store.watches.all()] == [colleague.head])
            colleague.commit({"index.html": str(number)}, push=True)
            pushed = time.time()
            world.wait_for_job(number + 2, "succeeded")
            delays.append(started.stat().st_mtime - pushed)
        del delays[0]  # that push followed no poll
    what = f"From a push to its deploy's first step, with a poll of {QUICK_POLL} s"
    print(f"{what}: {figure(median(delays))} s at the median.\n")
    yield Target(f"{what}: slowest", max(delays), QUICK_POLL + 1, " s")


PARTS = (idle, latency)
