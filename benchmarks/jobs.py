"""Measure the bot and its runner beside a bare Bolt app, task-spooler and huey: `python -m benchmarks.jobs [PART…]`."""

import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from statistics import median

import psutil
from msgspec.structs import replace

from benchmarks import turns
from benchmarks.measuring import Target, figure, machine, progress, table, verdicts
from onelane.bot.config import load
from onelane.bot.handlers import Request, handle
from onelane.bot.topics import Card, enqueue
from onelane.bot.views import show
from onelane.jobs.model import Address, Person, State
from tests.support.harm import supervisor_of
from tests.support.processes import wait_for
from tests.support.slack_stand_in import Slack
from tests.support.world import World

MB = 1_000_000
TIMED = ("status", "history", "history quiet", "pull quiet")
# At Slack's 50 updates a minute, the cards of 5,000 jobs would take hours, and the backlog would be measured instead.
UNPACED = """
import sys
from onelane.bot.cli import main
from onelane.bot.slack.ordering import TokenBucket
TokenBucket.take = lambda *_, **__: True
sys.exit(main())
"""


@contextmanager
def scratch() -> Iterator[World]:
    with tempfile.TemporaryDirectory() as root, redirect_stdout(io.StringIO()), World(Path(root)) as world:
        yield world


def twenty_projects(world: World, slack: Slack) -> None:
    """Each has a channel, a task that does nothing, and a schedule that is not due."""
    slack.channels |= {f"C{number:08}": True for number in range(20)}
    projects = (f'projects.p{number}.path = "{world.project(f"p{number}")}"\n' for number in range(20))
    tasks = (f'tasks.t{number} = {{ project = "p{number}", steps = "true" }}\n' for number in range(20))
    schedules = (
        f'schedules.s{number} = {{ cron = "0 3 29 2 *", command = "run t{number}" }}\n' for number in range(20)
    )
    world.configure("".join([*projects, *tasks, *schedules]))


def send(slack: Slack, count: int) -> list:
    return [slack.command(f"run t{n % 20}", channel=f"C{n % 20:08}", wait=False) for n in range(count)]


def acknowledgement() -> Iterator[Target]:
    def latency(slack: Slack) -> float:
        samples = []
        for number in range(200):
            samples.append(slack.command(f"run busy{number % 4}").latency)
            time.sleep(0.02)
        return median(samples)

    def bolt(*options: str) -> float:
        with scratch() as world:
            slack = world.open_slack()
            command = [sys.executable, "-m", "benchmarks.peers.bare_bolt", *options]
            with subprocess.Popen(command, env=world.env | slack.env, stdout=subprocess.DEVNULL) as app:
                seconds = latency(slack)
                app.kill()
        return seconds

    bare, inline = bolt(), bolt("--inline")
    with scratch() as world:
        world.configure("".join(f'tasks.busy{number}.steps = "sleep 600"\n' for number in range(4)))
        slack = world.serve()
        for number in range(4):
            slack.command(f"run busy{number}")
            world.wait_for_job(number + 1, "running")
        ours = latency(slack)
    rows = {"onelane": ours, "bare Bolt": bare, "bare Bolt with `process_before_response`": inline}
    print(
        table(("App", "Acknowledgement, ms"), [(name, figure(seconds * 1e3)) for name, seconds in rows.items()]), "\n"
    )
    yield Target("Acknowledgement with all workers busy, against bare Bolt", ours / bare, 2)


def burst() -> Iterator[Target]:
    with scratch() as world:
        slack = world.open_slack()
        twenty_projects(world, slack)
        world.serve()
        deliveries = send(slack, 500)
        slowest = max(delivery.latency if delivery.wait(60) else 60 for delivery in deliveries)
        wait_for(lambda: not world.store.jobs.statuses() and len(slack.messages()) >= 500, timeout=600)
        succeeded = sum(job.state is State.SUCCEEDED for job in world.store.jobs.history(None, 1000))
    yield Target("Burst of 500: slowest acknowledgement", slowest, 3, " s")
    yield Target("Burst of 500: commands lost", 500 - succeeded, 0, "")
    yield Target("Burst of 500: calls refused for their rate", slack.throttled, 0, "")


def starting() -> Iterator[Target]:
    results = {}
    for name, runner in turns.RUNNERS.items():
        with scratch() as world, runner(signals := turns.Signals(world)) as submit:
            results[name] = turns.measure(signals, submit)
    rows = [(name, *(figure(seconds * 1e3) for seconds in pair)) for name, pair in results.items()]
    print(table(("Runner", "Command to first step, ms", "One job's end to the next one's start, ms"), rows), "\n")
    first, between = results["onelane"]
    yield Target("Command to first step, against an idle huey", first / results["huey"][0], 1)
    if spooler := results.get("task-spooler"):
        yield Target("Command to first step, against task-spooler", first / spooler[0], 8)
        yield Target("One job's end to the next one's start, against task-spooler", between / spooler[1], 15)
    else:
        print("task-spooler is not installed, so its two targets were left out.\n")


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


def seconds_for(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main(names: list[str]) -> None:
    parts = {part.__name__: part for part in (acknowledgement, burst, starting, old_jobs, idle, supervisor, growth)}
    print(f"{machine()}.\n")
    targets: list[Target] = []
    for name in names or parts:
        progress(name)
        targets += parts[name]()
    print(verdicts(targets))


if __name__ == "__main__":
    main(sys.argv[1:])
