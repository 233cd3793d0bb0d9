"""A repeat deploy of a large repository, beside plain git."""

import subprocess
import time
from collections.abc import Iterator
from statistics import median

from benchmarks.measuring import Target, figure, seconds_for, table
from benchmarks.worlds import scratch, timed_job
from tests.support.processes import ONELANE

FOLDERS, FILES_EACH, ROUNDS = 500, 100, 11
PLAIN = "git fetch -q && git checkout -q --force --detach origin/main && git clean -qfd"


def repeat_deploy() -> Iterator[Target]:
    with scratch() as world:
        first = world.project("first")
        for number in range(FOLDERS * FILES_EACH):
            first.write(f"folder{number // FILES_EACH}/file{number}.txt", f"{number}\n")
        first.git("config", "gc.auto", "0")
        first.git("add", "--all")
        first.commit({}, push=True)
        first.remote.git("gc", "-q")
        site, plain = first.colleague(), first.colleague()
        world.configure(f'projects.site = {{ path = "{site}", targets.live.steps = "true" }}')
        world.serve(rate_limits=False)
        quietly = {"env": world.env, "capture_output": True, "check": True}

        def from_slack() -> float:
            job, seconds = timed_job(world, "deploy site")
            assert job.progress.commit == first.head
            return seconds

        def from_a_terminal() -> float:
            return seconds_for(lambda: subprocess.run([ONELANE, "deploy", "site"], **quietly))

        def with_git() -> float:
            return seconds_for(lambda: subprocess.run(PLAIN, shell=True, cwd=plain.path, **quietly))

        ways = {"onelane, from Slack": from_slack, "onelane, from a terminal": from_a_terminal, "git": with_git}
        times: dict[str, list[float]] = {name: [] for name in ways}
        for turn in range(2 + ROUNDS):  # the first makes the checkouts, and in the second git still distrusts its index
            site.git("status")  # as the people who work there do
            for name, deploy in ways.items():
                first.commit({"index.html": f"{turn} {name}\n"}, push=True)
                time.sleep(0.5)  # for the bot to finish the last card
                seconds = deploy()
                times[name] += [seconds] if turn >= 2 else []

    middle = {name: median(samples) for name, samples in times.items()}
    print(table(("", "ms"), ((name, figure(1000 * seconds)) for name, seconds in middle.items())), end="\n\n")
    git = middle.pop("git")
    for name, seconds in middle.items():
        yield Target(f"A repeat deploy with {name}, over git", seconds / git, 3)


PARTS = (repeat_deploy,)
