"""Stop a running job at a freeze or outside its target's hours, or ask whether it may pass."""

import time
from collections.abc import Sequence

from onelane.jobs.model import DESPITE_FREEZE, Barrier, Gate, Release, Rollback, State, Step, describe_all
from onelane.jobs.run.barriers import barriers, before_job, unanswered
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.stopping import JobStopped


def heed_barriers(context: Context, steps: Sequence[Step] | None = None) -> None:
    """Return only if nothing keeps the job from its remaining steps, or from these, that a person has not let it pass.

    A yes covers exactly the barriers that its question named, so a new freeze is asked about again.
    """
    job, now = context.job, time.time()
    if not (found := unanswered(before_job(context.store, job, now, steps), job)):
        return
    if not job.plan.despite_freeze:
        raise JobStopped(State.SKIPPED, describe_all(found, now), reason="frozen")
    pin = "-".join(barrier.pin for barrier in found)
    text = f"Go on with {job.title} anyway? {describe_all(found, now)}"
    context.confirm(Gate(DESPITE_FREEZE, takes_yes=False), pin, text)


def passed_by(step: Release, context: Context) -> list[Barrier]:
    """The barriers that the question of a deploy or a rollback must name, because it would go past them."""
    job, now = context.job, time.time()
    if isinstance(step, Rollback) and job.plan.passes_freeze:
        found = [] if step.yes else barriers(context.store, step.clone.project, step.target, at=now)
        return [barrier for barrier in found if barrier.binds(job.requester)]
    return before_job(context.store, job, now, [step]) if job.plan.despite_freeze else []
