"""A request as a front door hands it in, and what several handlers do with one."""

import time
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from onelane.bot.reply import Reply
from onelane.bot.topics import StaticReply, Topic, announce
from onelane.jobs.config.schema import Config
from onelane.jobs.model.access import Person
from onelane.jobs.model.command import Command, Offer, Refusal
from onelane.jobs.model.job import Job
from onelane.jobs.model.records import Address
from onelane.jobs.store import Store


class Tap(Struct, frozen=True):
    """Which row of buttons was used, so that it can be taken away."""

    message: int | None
    row: str
    ts: str | None = None  # Slack's ID for the message that was tapped


class Request(Struct, frozen=True, kw_only=True):
    text: str = ""  # as a person typed it, or as Slack sends it for a button
    command: Command | None = None  # in place of text, from a sender that has a command already
    person: Person
    key: str  # the same for every redelivery
    here: str | None = None  # the project that the channel or the folder names
    address: Address | None = None  # where Slack is answered
    reports: bool = True  # whether a bot is running that can tell the project's channel
    unreadable: frozenset[str] = frozenset()  # user groups whose members could not be looked up
    sent_at: float = field(default_factory=time.time)
    tap: Tap | None = None
    runner: Literal["bot", "terminal"] = "bot"  # of the job that it may start
    schedule: str | None = None
    overrides: str | None = None  # the target or task whose name a person has typed at the keyboard


def job_numbered(number: int | None, store: Store) -> Job:
    """The job that a command names. It refuses a number that no job has."""
    if job := store.jobs.get(number or 0):
        return job
    raise Refusal(f"There is no job #{number}.", Offer("History", Command("history")))


def public_answer(reply: Reply, project: str | None, request: Request, config: Config, store: Store) -> Topic:
    """Answer in public, and tell the project's channel too if that is another."""
    channel = config.channel_for(project)
    if request.reports and not (request.address and request.address.channel == channel):
        announce(store, f"{request.key}:news", reply, channel)
    return StaticReply(replace(reply, public=True))
