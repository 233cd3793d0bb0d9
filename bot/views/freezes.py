"""Freezes for people: the ways past one for a job that it skipped, and the word to its owner."""

from collections.abc import Iterator
from datetime import datetime
from math import ceil

from msgspec.structs import replace

from onelane.bot.reply import Footnote, Reply, buttons
from onelane.jobs.commands import VERBS, parse
from onelane.jobs.config.schema import Config
from onelane.jobs.model import Command, Deploy, Freeze, Job, Offer, Person, Refusal, deploy_command
from onelane.jobs.model.events import StepsLeft
from onelane.jobs.run.barriers import before_job, opening
from onelane.jobs.store import Store


def ways_past(job: Job, config: Config, store: Store, now: float) -> Iterator[Offer]:
    """What a job offers if a barrier skipped it: to wait for its end, where that is known, or to go on anyway."""
    if job.reason != "frozen" or job.retried_as or not before_job(store, job, job.ended_at or now):
        return
    try:
        command = parse(job.command, config)
    except Refusal:  # the configuration no longer knows it
        return
    action = "Deploy" if any(isinstance(step, Deploy) for step in job.plan.steps) else job.verb.title()
    rest = _deploys_left(job)
    if "time" in VERBS[(rest or command).verb].takes and (opens := opening(store, job, now) or 0) > now:
        when = datetime.fromtimestamp(ceil(opens / 60) * 60, config.zone_of(job.requester)).isoformat()
        yield Offer(f"{action} when it opens", replace(rest or command, when=when, yes=False))
    yield Offer(f"{action} anyway", replace(rest or Command("retry", job=job.id), despite_freeze=True))


def _deploys_left(job: Job) -> Command | None:
    """What is left of a job that had chosen its commit. Sent again whole, it might push or deploy other work."""
    stopped = job.progress.shortfall
    left = job.plan.steps[max(job.position, stopped.step if isinstance(stopped, StepsLeft) else 0) :]
    deploys = [step for step in left if isinstance(step, Deploy) and not step.preview]  # its commit is on no branch
    if not job.progress.commit or not deploys or deploys != left or "task" in VERBS[job.verb].takes:
        return None
    return deploy_command(deploys, job.progress.commit)


def passing_notice(job: Job, freeze: Freeze, by: Person, now: float) -> Reply:
    headline = f"⚠️ {by.name} let {job.label} pass {freeze.by.name}'s freeze on {freeze.scope}, which stays."
    return Reply(headline, (Footnote(freeze.describe(now)), *buttons(Offer.to("cancel", job=job.id))))
