"""The processor time and memory that the bot and a supervisor take."""

import subprocess
import sys
import time
from collections.abc import Iterator

import psutil

from benchmarks.measuring import MB, Target, figure
from benchmarks.worlds import scratch, send, twenty_projects
from tests.support.harm import supervisor_of
from tests.support.processes import wait_for

# At Slack's 50 updates a minute, the cards of 5,000 jobs would take hours, and the backlog would be measured instead.
UNPACED = """
import sys
from onelane.bot.cli import main
from onelane.bot.slack.ordering import TokenBucket
TokenBucket.take = lambda *_, **__: True
sys.exit(main())
"""


def idle() -> Iterator[Target]:
    with scratch() as world:
        slack = world.open_slack()
        twenty_projects(world, slack)
        world.serve()
        bot = psutil.Process(world.bot.pid)
        time.sleep(2)
        (spare,) = bot.children()
        share, memory = bot.cpu_percent(30), bot.memory_info().rss + spare.memory_info().rss
    yield Target("Idle `serve`: share of a core", share, 1, "%")
    yield Target("Idle `serve` and its spare supervisor: memory", memory / MB, 120, " MB")


def growth() -> Iterator[Target]:
    with scratch() as world:
        slack = world.open_slack(rate_limits=False)
        twenty_projects(world, slack)
        command = [sys.executable, "-P", "-c", UNPACED, "serve"]
        with subprocess.Popen(command, env=world.env | slack.env, stderr=subprocess.DEVNULL) as process:
            bot, sizes = psutil.Process(process.pid), []
            for batch in range(1, 61):
                for delivery in send(slack, 100):
                    delivery.wait(60)
                wait_for(lambda: not world.store.jobs.statuses() and not world.store.messages.pending(), timeout=600)
                if batch % 10 == 0:
                    sizes.append((bot.memory_info().rss / MB, bot.num_fds()))
            process.kill()
    print(
        "`serve` after each 1,000 jobs: " + ", ".join(f"{size:.1f} MB ({files} files)" for size, files in sizes) + ".\n"
    )
    yield Target("`serve` after 6,000 jobs, against after 1,000", sizes[-1][0] / sizes[0][0] * 100 - 100, 2, "% more")


def supervisor() -> Iterator[Target]:
    with scratch() as world:
        site = world.project()
        world.configure(f'projects.site = {{ path = "{site}", targets.live.steps = "{world.gate("deploy")}" }}')
        site.write("index.html", "second\n")
        world.serve().command("ship")
        world.wait_at("deploy")
        process = supervisor_of(world, 1)
        memory = process.memory_info().rss
        (guard,) = (child for child in process.children() if "onelane-guard" in child.cmdline())
        beside = guard.memory_info().rss
    print(f"The guard beside a step: {figure(beside / MB)} MB.\n")
    yield Target("The supervisor of a running `ship`: memory", memory / MB, 45, " MB")


PARTS = (idle, supervisor, growth)
