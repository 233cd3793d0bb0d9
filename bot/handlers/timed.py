"""Jobs that were given a time: start them when it comes, and retry them when it has passed."""

from datetime import datetime

from msgspec.structs import replace

from onelane.bot.handlers.access import approvers_of, plan_today
from onelane.bot.views.timed import its_time
from onelane.jobs.commands import VERBS
from onelane.jobs.config.schema import Config
from onelane.jobs.model import Approval, Command, Job, Plan, Refusal
from onelane.jobs.store import Store
from onelane.jobs.text import span

_LATEST_START = 300  # after its time. A restart of the bot or of the machine takes less.


def start_due(config: Config, store: Store, now: float) -> bool:
    """Queue each timed job whose time has come, or end it if it must no longer run. Return whether there was any."""
    due = [job for job in store.jobs.deferred(["bot"], due_by=now) if job.postponed]
    for job in due:
        if (late := now - job.ready_at) > _LATEST_START:
            missed = f"It was due on {its_time(job, config)}, but onelane was down or asleep until {span(late)} later."
            store.jobs.skip(job, "expired", missed)
            continue
        try:
            store.jobs.resume(_as_of_today(job, config))
        except Refusal as refusal:
            store.jobs.skip(job, "outdated", f"onelane.toml has changed since it was sent. {refusal}")
    return bool(due)


def command_to_retry(job: Job, command: Command, now: float) -> Command:
    """A job's command, for its time if that is still to come. Otherwise it is for now, with the commit that it had."""
    if not job.plan.when or datetime.fromisoformat(job.plan.when).timestamp() > now:
        return replace(command, when=job.plan.when)
    names_a_commit = "ref" in VERBS[command.verb].takes and not command.pr
    commit = next(iter(job.progress.fixed.values()), None) if names_a_commit else None
    return replace(command, when=None, ref=commit or command.ref)


def carry_over(job: Job, retry: Job, store: Store) -> None:
    """Give a late retry the pull request's head that its timed job had, and the duty not to undo what is newer."""
    kept = {"pull_requests": job.progress.pull_requests, "last_deploy": job.progress.last_deploy}
    store.jobs.set_progress(retry.id, replace(retry.progress, **kept))


def _as_of_today(job: Job, config: Config) -> Job:
    """The job with the steps, lists and approvers that are configured now. Days may have passed since it was sent."""
    if job.unknown:  # the queue says why it cannot run
        return job
    plan = plan_today(job, config)
    if _outline(plan) != _outline(job.plan):
        raise Refusal("It would now take other steps. Send it again.")
    lists = (config.slack.users, *plan.users) if job.requester.slack_ids else plan.users
    if not all(map(job.requester.is_on, lists)):
        raise Refusal(f"{job.requester.name} may no longer run it.")
    return replace(job, plan=plan, approvals=tuple(yes for yes in job.approvals if _still_counts(yes, plan)))


def _outline(plan: Plan) -> list[object]:
    """What a job's fixed commits depend on: the kind of each step, and what it works on."""
    return [
        (type(step), clone and (clone.project, clone.branch), getattr(step, "target", None), getattr(step, "ref", None))
        for step in plan.steps
        for clone in [getattr(step, "clone", None)]
    ]


def _still_counts(approval: Approval, plan: Plan) -> bool:
    """Whether a yes came from someone who could give it today. One that did not is asked for again."""
    approvers = approvers_of(plan, approval.question)
    return not approvers or (bool(approval.question.approvers) and approval.by.is_on(approvers))
