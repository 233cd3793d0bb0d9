"""How soon the bot answers and its runner starts a job, beside a bare Bolt app, task-spooler and huey."""

import subprocess
import sys
import time
from collections.abc import Iterator
from statistics import median

from benchmarks import turns
from benchmarks.measuring import Target, figure, table
from benchmarks.worlds import scratch, send, twenty_projects
from onelane.jobs.model import State
from tests.support.processes import wait_for
from tests.support.slack_stand_in import Slack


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


PARTS = (acknowledgement, burst, starting)
