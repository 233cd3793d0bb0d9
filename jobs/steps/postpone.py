"""The first stage of a timed job: fix its commits and have them approved now, and then wait for its time."""

import time

from onelane.jobs.checkouts.copies import Copies
from onelane.jobs.model import Deferral, Deploy, Postpone
from onelane.jobs.steps.context import Context, perform
from onelane.jobs.steps.deploy.deploy import agree
from onelane.jobs.steps.deploy.release import mirror_for


@perform.register
def postpone(step: Postpone, context: Context) -> None:
    """Ask the later steps' questions now. At the job's time they ask again only if what was agreed to has changed."""
    plan = context.job.plan
    for context.plan_step in step.settles:
        if isinstance(later := plan.steps[context.plan_step], Deploy):
            _fix_commit(later, context)
        else:
            perform(later, context)
    # An approval may come after the time, and the job then starts at once.
    context.defer(Deferral(until=max(plan.due_at, time.time())))


def _fix_commit(step: Deploy, context: Context) -> None:
    context.learn_secrets(step.clone.path)
    mirror = mirror_for(step, context)
    Copies(mirror, step.all_copy)  # a missing file is found while someone is there to put it right
    if commit := agree(step, mirror, context):
        context.progress.subjects[commit] = context.mask(mirror.subject(commit) or "")
