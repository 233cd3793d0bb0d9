"""Refuse a command that its sender may not give: by the rights of its kind, and by the lists in onelane.toml."""

from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from onelane.bot.handlers.request import Request, job_numbered
from onelane.jobs.commands import VERBS, parse, plan
from onelane.jobs.config.schema import Config
from onelane.jobs.model.command import Command, Refusal
from onelane.jobs.model.job import Job, Plan
from onelane.jobs.store import Store

UNREADABLE = "Nothing was done, because Slack would not say who is in a user group. Try again in a minute."


def authorize(command: Command, request: Request, config: Config, store: Store) -> None:
    """Apply the `right` and the `users_of` in the verb's definition."""
    verb, person = VERBS[command.verb], request.person
    action = verb.action or verb.name
    if not person.may(verb.right):
        sender = "program that a job started" if person.borrowed else person.role
        raise Refusal(f"A {sender} cannot {verb.name}. A person must do that.")
    match verb.users_of:
        case "project":
            require_listed(request, [config.projects[command.project or ""].users], f"{action} {command.project}")
        case "job":
            job = job_numbered(command.job, store)
            require_listed(request, current_plan(job, config).users, f"{action} {job.label}")
        case "schedule":
            scheduled = parse(config.schedules[command.name or ""].command, config)
            require_listed(request, plan(scheduled, config, person).users, f"{action} {command.name}")
        case "plan" | "question" | "nothing":  # the handler checks a plan once it has one, and a question's approvers
            pass


def require_listed(request: Request, lists: Iterable[tuple[str, ...] | None], action: str) -> None:
    """Refuse unless the sender is on each list. None stands for one that is not set."""
    for users in lists:
        if users is not None and not request.person.is_on(users):
            if request.unreadable.intersection(users):
                raise Refusal(UNREADABLE)
            raise Refusal(f"You may not {action}: your ID, {request.person.id}, is not on its list in onelane.toml.")


def current_plan(job: Job, config: Config) -> Plan:
    """The job's plan as the configuration would make it now, or its own if that no longer knows its command.

    So someone who is taken off a list can no longer steer the jobs from before.
    """
    with suppress(Refusal):
        command = parse(job.command, config)
        project = command.project or job.project  # a command on a change names none
        if project is None or project in config.projects:
            return plan(replace(command, project=project), config, job.requester)
    return job.plan
