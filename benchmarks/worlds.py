"""The scratch homes in which the bot is measured. They are the tests' own, with their stand-in for Slack."""

import io
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from onelane.jobs.model import Job
from tests.support.slack_stand_in import Slack
from tests.support.world import World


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


def timed_job(world: World, line: str) -> tuple[Job, float]:
    """Send a command from Slack. Return its job, which must succeed, and the seconds until that ended."""
    number = len(world.store.jobs.history(None, 1000)) + 1
    start = time.time()
    world.slack.command(line)
    job = world.wait_for_job(number)
    assert job.state == "succeeded", job.explanation
    return job, job.ended_at - start


def send(slack: Slack, count: int) -> list:
    return [slack.command(f"run t{n % 20}", channel=f"C{n % 20:08}", wait=False) for n in range(count)]
