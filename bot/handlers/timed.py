"""Jobs that were given a time: start them when it comes, and retry them when it has passed."""

from msgspec.structs import replace

from onelane.bot.handlers.plans import adopt, plan_today
from onelane.bot.views.timed import its_time
from onelane.jobs.commands import VERBS
from onelane.jobs.config.schema import Config
from onelane.jobs.model import LATE_BY_AT_MOST, Command, Job, Refusal
from onelane.jobs.store import Store
from onelane.jobs.text import span


def start_due(config: Config, store: Store, now: float) -> bool:
    """Queue each timed job whose time has come, or end it if it must no longer run. Return whether there was any."""
    due = store.jobs.timed(due_by=now, host=store.host)
    for job in due:
        if (late := now - job.ready_at) > LATE_BY_AT_MOST:
            missed = f"It was due on {its_time(job, config)}, but onelane was down or asleep until {span(late)} later."
            store.jobs.skip(job, "expired", missed)
            continue
        try:
            # Days may have passed. Of a job that a newer onelane stored, the queue says why it cannot run.
            store.jobs.resume(job if job.unknown else adopt(job, plan_today(job, config), config))
        except Refusal as refusal:
            store.jobs.skip(job, "outdated", f"onelane.toml has changed since it was sent. {refusal}")
    return bool(due)


def command_to_retry(job: Job, command: Command, now: float) -> Command:
    """A job's command, for its time if that is still to come. Otherwise it is for now, with the commit that it had."""
    if not job.plan.when or job.plan.due_at > now:
        return replace(command, when=job.plan.when)
    names_a_commit = "ref" in VERBS[command.verb].takes
    commit = next(iter(job.progress.fixed.values()), None) if names_a_commit else None
    return replace(command, when=None, ref=commit or command.ref)


def carry_over(job: Job, retry: Job, store: Store) -> None:
    """Give a late retry the pull request's head that its timed job had, and the duty not to undo what is newer."""
    kept = {"pull_requests": job.progress.pull_requests, "last_deploy": job.progress.last_deploy}
    store.jobs.set_progress(retry.id, replace(retry.progress, **kept))
