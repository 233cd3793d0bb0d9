"""A request, and whether its sender may give it: by the rights of its kind, and by the lists in onelane.toml."""

import time
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from onelane.bot.config import StaleConfig
from onelane.bot.handlers.plans import current_plan
from onelane.jobs.commands import VERBS, plan
from onelane.jobs.config.schema import Config
from onelane.jobs.model import (
    Address,
    Attachment,
    Command,
    Job,
    Offer,
    Person,
    Refusal,
    Right,
)
from onelane.jobs.model.access import AGENTS
from onelane.jobs.store import Store

UNREADABLE = "Nothing was done, because Slack would not say who is in a user group. Try again in a minute."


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
    may_recur: bool = False  # so the key of a job that it starts is kept, even with nobody to tell
    here: str | None = None  # the project that the channel or the folder names
    address: Address | None = None  # where Slack is answered
    reports: bool = True  # whether a bot is running that can tell the project's channel
    unreadable_groups: frozenset[str] = frozenset()  # those whose members could not be looked up
    sent_at: float = field(default_factory=time.time)
    tap: Tap | None = None
    files: tuple[Attachment, ...] = ()
    retries: Job | None = None
    run_by: Literal["bot", "terminal"] = "bot"  # which process is to run the job that it may start
    schedule: str | None = None
    title: str | None = None  # of the job that it may start, if its command would mislead
    unattended: bool = False  # it comes from a terminal with nobody at the keyboard, as a script's does
    overrides: str | None = None  # the target or task whose name a person has typed at the keyboard


class Call(Struct, frozen=True):
    """A command that is being carried out, with all that its handler needs."""

    command: Command
    request: Request
    config: Config
    store: Store

    @property
    def sender(self) -> Person:
        return self.request.person

    def job(self) -> Job:
        """The job that the command names or, if it gives no number, the sender's only unfinished one."""
        if self.command.job is not None:
            if job := self.store.jobs.get(self.command.job):
                return job
            raise Refusal(f"There is no job #{self.command.job}.", Offer.to("history"))
        mine = [job for job in self.store.jobs.unfinished() if job.requester.id == self.sender.id]
        if not mine:
            raise Refusal("You have no unfinished job. To cancel someone else's, give its number.", Offer.to("status"))
        if mine[1:]:
            raise Refusal("Cancel which job?", *(Offer(job.label, Command("cancel", job=job.id)) for job in mine[:20]))
        return mine[0]

    def authorize(self) -> None:
        """Apply the `right` and the `users_of` in the verb's definition."""
        command, config, verb = self.command, self.config, VERBS[self.command.verb]
        action = verb.action or verb.name
        if not self.sender.may(verb.right):
            raise self.only_for_people(verb.name)
        if command.yes and not self.sender.may(Right.CONFIRM):
            raise self.only_for_people("give --yes", Offer("Ask in Slack", replace(command, yes=False)))
        if config.other_hosts:
            self._require_obeyed_by_owner()
        match verb.users_of:
            case "project":
                self.require_listed([config.projects[command.project or ""].users], f"{action} {command.project}")
            case "job":
                job = self.job()
                self.require_listed(current_plan(job, config).users, f"{action} {job.label}")
            case "schedule":
                scheduled = config.scheduled[command.name or ""]
                self.require_listed(plan(scheduled, config, self.sender).users, f"{action} {command.name}")
            case "plan" | "question" | "nothing":  # the handler checks a plan or a question, once it has one
                pass

    def _require_obeyed_by_owner(self) -> None:
        """Refuse a command about another host's job, project, task or schedule, unless that host would obey it."""
        command, config, verb = self.command, self.config, VERBS[self.command.verb]
        heading = "schedules" if verb.users_of == "schedule" else "tasks" if "task" in verb.takes else ""
        job = self.store.jobs.get(command.job) if command.job else None
        host = job.host if job else config.owner("projects", command.project) or config.owner(heading, command.name)
        if not (owner := config.other_hosts.get(host or "")) or self.sender.may(Right.SKIP_LISTS):
            return
        if not self.sender.may(Right.SKIP_SLACK_LIST):
            self.require_listed([owner.slack.users], f"give commands to the host {host}")
        if isinstance(owner, StaleConfig):
            raise Refusal(
                f"Nothing was done, because the configuration of the host {host} does not load. {owner.fault}"
            )

    def only_for_people(self, action: str, *offers: Offer) -> Refusal:
        """The refusal of something that the sender's kind has no right to."""
        kind = "program that a job started" if self.sender.borrowed else self.sender.role
        return Refusal(f"{'An' if kind[0] in 'aeiou' else 'A'} {kind} cannot {action}. A person must do that.", *offers)

    def require_listed(self, lists: Iterable[tuple[str, ...] | None], action: str) -> None:
        """Refuse unless the sender is on each list. None stands for one that is not set."""
        for users in lists:
            if users is not None and not self.sender.is_on(users):
                if self.request.unreadable_groups.intersection(users):
                    raise Refusal(UNREADABLE)
                you = f'"{AGENTS}"' if self.sender.role == "agent" else f"your ID, {self.sender.id},"
                raise Refusal(f"You may not {action}: {you} is not on its list in onelane.toml.")
