"""A line that came in by any front door, and whether its sender may do what it says."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from onelane.jobs.commands import parse
from onelane.jobs.commands.plan import plan
from onelane.jobs.config.schema import Config
from onelane.jobs.model.access import Person
from onelane.jobs.model.command import Command, Offer, Refusal
from onelane.jobs.model.job import Job, Plan
from onelane.jobs.model.records import Address
from onelane.jobs.store import Store


class Tap(Struct, frozen=True):
    """Which row of buttons was used, so that it can be taken away."""

    message: int | None
    row: str
    ts: str | None = None  # Slack's ID for the message that was tapped


class Request(Struct, frozen=True, kw_only=True):
    text: str
    person: Person
    key: str  # the same for every redelivery
    here: str | None = None  # the project that the channel or the folder names
    address: Address | None = None  # where Slack is answered
    reports: bool = True  # whether a bot is running that can tell the project's channel
    groups: frozenset[str] = frozenset()  # the sender's user groups
    unreadable: frozenset[str] = frozenset()  # groups whose members could not be looked up
    sent_at: float = field(default_factory=time.time)
    tap: Tap | None = None
    runner: Literal["bot", "terminal"] = "bot"  # of the job that it may start
    schedule: str | None = None
    overrides: str | None = None  # the target or task whose name a person has typed at the keyboard

    def on(self, users: Iterable[str]) -> bool:
        """The terminal and the schedules belong to the machine's owner, whom no list binds."""
        return self.person.role != "slack" or not self.groups.union([self.person.id]).isdisjoint(users)

    def require(self, lists: Iterable[tuple[str, ...] | None], what: str) -> None:
        for users in lists:
            if users is not None and not self.on(users):
                if self.unreadable.intersection(users):
                    raise Refusal(UNREADABLE)
                raise Refusal(f"You may not {what}: your ID, {self.person.id}, is not on its list in onelane.toml.")


UNREADABLE = "Nothing was done, because Slack would not say who is in a user group. Try again in a minute."


def plan_today(job: Job, config: Config) -> Plan:
    """Who may steer a job is for today's configuration to say, unless that no longer knows the job's command."""
    with suppress(Refusal):
        command = parse(job.command, config)
        project = command.project or job.project  # a command on a change names none
        if project is None or project in config.projects:
            return plan(replace(command, project=project), config, job.requester)
    return job.plan


def job_numbered(number: int | None, store: Store) -> Job:
    if job := store.jobs.get(number or 0):
        return job
    raise Refusal(f"There is no job #{number}.", Offer("History", Command("history")))
