"""Roll a target back to its last good deploy, and freeze the project."""

import time

from msgspec.structs import replace

from onelane.jobs.checkouts.copies import Copies
from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.model import Command, Deployment, Freeze, Offer, Rollback, events
from onelane.jobs.steps import approval
from onelane.jobs.steps.context import Context, open_repository, perform
from onelane.jobs.steps.deploy.release import release, target_folder
from onelane.jobs.steps.stopping import StepFailed
from onelane.jobs.text import short


@perform.register
def roll_back(step: Rollback, context: Context) -> None:
    """Release the last good deploy again. It neither fetches nor checks, so it works while the remote is away."""
    context.secrets(step.script.secrets)  # a missing one is found before anyone is asked to agree
    deploys, name = context.store.deploys, f"{step.clone.project} {step.target}"
    if not (latest := deploys.latest(step.clone.project, step.target)):
        raise StepFailed(f"onelane has not deployed {name} yet, so there is nothing to go back to.")
    # After a rollback that stopped halfway, the target has still to leave the same commit.
    unfinished_from = latest.rolled_back_from if latest.state == "unfinished" else None
    if (undoes := _sent_to_undo(step, context, latest)) != latest.job and not unfinished_from:
        if latest.rolled_back_from and (undone := deploys.undone_by(latest)) and undone.job == undoes:
            context.record(events.RolledBack(latest.project, step.target, latest.commit, latest.job))
            return
        since = f"#{latest.job} has deployed {short(latest.commit)} since #{undoes}, so {name} was left as it is."
        instead = Command("rollback", latest.project, step.target, job=latest.job)
        raise StepFailed(since, Offer(f"Roll back #{latest.job}", instead))
    if not (good := deploys.last_good_before(latest)):
        raise StepFailed(f"{name} has no good deploy before {short(latest.commit)}. Ship a fix, or deploy at a commit.")

    clone = replace(step.clone, branch=step.clone.branch or latest.branch)
    mirror = Mirror(open_repository(clone, context), context.home)
    copies = Copies(mirror, step.clone.copy + step.copy)
    mirror.fetch_local(good.commit, str(target_folder(step, mirror)))
    approval.ask_about_folder(step, mirror, context)
    approval.ask_to_release(step, mirror, good.commit, context, _blocking_freeze(step, context))
    context.progress.commit, context.progress.undoing = good.commit, None
    leaving = unfinished_from or latest.commit
    _freeze(step, context, leaving, good.commit)
    release(step, mirror, good.commit, copies, context, ref=good.ref, leaving=leaving)


def _sent_to_undo(step: Rollback, context: Context, latest: Deployment) -> int:
    """The job whose deploy was the latest when this rollback was sent or, in a task, when its step began.

    Deploys give way while it waits, so until it asks a question only another rollback can have come between.
    """
    job, progress = context.job, context.progress
    if (undoes := step.undoes or progress.undoing) is None:
        other = context.store.jobs.get(latest.job) if latest.rolled_back_from and not step.in_task else None
        overlapped = other and (other.ended_at or job.created_at) >= job.created_at
        undone = context.store.deploys.undone_by(latest) if overlapped else None
        undoes = progress.undoing = (undone or latest).job
    return undoes


def _blocking_freeze(step: Rollback, context: Context) -> Freeze | None:
    """The freeze that this rollback has to ask about. A job that may not pass one has been checked at its turn."""
    if step.yes or not context.job.plan.passes_freeze:
        return None
    return context.store.freezes.blocking([step.clone.project], context.job.requester)


def _freeze(step: Rollback, context: Context, leaving: str, commit: str) -> None:
    """Keep the next job from sending the bad commit out again, even if this one dies halfway."""
    project, person, now = step.clone.project, context.job.requester, time.time()
    reason = f"#{context.job.id} rolls {step.target} back from {short(leaving)} to {short(commit)}"
    with context.store.transaction():
        fresh = Freeze(project=project, reason="", by=person, since=now, reminded_at=now)
        # Someone's own freeze stays theirs, so that lifting it still asks first and tells them.
        kept = context.store.freezes.get(project) or fresh
        reasons = "; ".join(filter(None, (kept.reason, reason)))
        context.store.freezes.put(replace(kept, reason=reasons, binds_owner=True, until=None))
    if (offer := Offer.to("unfreeze", project)) not in context.progress.offers:
        context.note("frozen", project)
        context.progress.offers.append(offer)
