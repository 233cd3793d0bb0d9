"""Where a rollback goes, and the freezes that it meets and leaves."""

import time
from typing import NamedTuple

from msgspec.structs import replace

from onelane.jobs.model.command import Command, Offer
from onelane.jobs.model.job import State
from onelane.jobs.model.records import Deployment, Freeze
from onelane.jobs.model.steps import Deploy
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.errors import JobStopped, StepFailed
from onelane.jobs.text import short


class Way(NamedTuple):
    leaving: str
    to: str
    branch: str


def give_way(step: Deploy, context: Context) -> None:
    """Skip a deploy while a rollback of its target waits. That would undo this deploy, and restore the bad one."""
    for job in () if step.rollback else context.store.jobs.waiting_rollbacks(step.checkout.project, step.target):
        if time.time() < job.ready_at + job.plan.wait:
            raise JobStopped(
                State.SKIPPED, f"{job.label} ({job.requester.name}) is waiting to roll it back.", reason="frozen"
            )


def find_way(step: Deploy, context: Context) -> Way | None:
    """None if another job has meanwhile done what this one was sent to do."""
    deploys, name = context.store.deploys, f"{step.checkout.project} {step.target}"
    if not (latest := deploys.latest(step.checkout.project, step.target)):
        raise StepFailed(f"onelane has not deployed {name} yet, so there is nothing to go back to.")
    # After a rollback that stopped halfway, the target has still to leave the same commit.
    unfinished_from = latest.rolled_back_from if latest.state == "unfinished" else None
    if (undoes := _sent_to_undo(step, context, latest)) != latest.job and not unfinished_from:
        if latest.rolled_back_from and (undone := deploys.undone_by(latest)) and undone.job == undoes:
            context.progress.done.append(
                f"#{latest.job} has already rolled {step.target} back to {short(latest.commit)}"
            )
            return None
        since = f"#{latest.job} has deployed {short(latest.commit)} since #{undoes}, so {name} was left as it is."
        raise StepFailed(
            since, Offer(f"Roll back #{latest.job}", Command("rollback", latest.project, step.target, job=latest.job))
        )
    if not (good := deploys.way_back(latest)):
        raise StepFailed(f"{name} has no good deploy before {short(latest.commit)}. Ship a fix, or deploy at a commit.")
    return Way(unfinished_from or latest.commit, good.commit, latest.branch)


def _sent_to_undo(step: Deploy, context: Context, latest: Deployment) -> int:
    """The job whose deploy was the latest when this rollback was sent or, in a task, when its step began.

    Deploys give way while it waits, so until it asks a question only another rollback can have come between.
    """
    job, progress = context.job, context.progress
    if (undoes := step.undoes or progress.undoing) is None:
        other = context.store.jobs.get(latest.job) if latest.rolled_back_from and job.verb == "rollback" else None
        overlapped = other and (other.ended_at or job.created_at) >= job.created_at
        undone = context.store.deploys.undone_by(latest) if overlapped else None
        undoes = progress.undoing = (undone or latest).job
    return undoes


def freeze_in_the_way(step: Deploy, context: Context) -> Freeze | None:
    """The freeze that this rollback has to ask about. A job that may not pass one has been checked at its turn."""
    if step.yes or not context.job.plan.passes_freeze:
        return None
    return context.store.freezes.binding([step.checkout.project], context.job.requester)


def freeze(step: Deploy, context: Context, way: Way) -> None:
    """Keep the next job from sending the bad commit out again, even if this one dies halfway."""
    project, person, now = step.checkout.project, context.job.requester, time.time()
    reason = f"#{context.job.id} rolls {step.target} back from {short(way.leaving)} to {short(way.to)}"
    with context.store.transaction():
        standing = context.store.freezes.get(project)
        fresh = Freeze(project=project, reason="", by=person, since=now, reminded_at=now)
        # Someone's own freeze stays theirs, so that lifting it still asks first and tells them.
        kept = standing or fresh
        reasons = "; ".join(filter(None, (kept.reason, reason)))
        context.store.freezes.put(replace(kept, reason=reasons, binds_owner=True, until=None))
    if (offer := Offer("Unfreeze", Command("unfreeze", project))) not in context.progress.offers:
        context.progress.notes.append(f"{project} is frozen for everyone, until someone unfreezes it.")
        context.progress.offers.append(offer)
