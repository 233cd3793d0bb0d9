"""Roll a target back to its last good deploy, and freeze it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from onelane.jobs.checkouts.copies import Copies
from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.model import Command, Deploy, Deployment, Freeze, Offer, Rollback, events
from onelane.jobs.steps import approval
from onelane.jobs.steps.context import Context, open_repository, perform
from onelane.jobs.steps.deploy.ledger import Ledger
from onelane.jobs.steps.deploy.release import Unhealthy, release, target_folder
from onelane.jobs.steps.forge import links
from onelane.jobs.steps.forge.record import recorded
from onelane.jobs.steps.stopping import StepFailed, reworded
from onelane.jobs.text import short


@perform.register
def roll_back(step: Rollback, context: Context) -> None:
    """Release the last good deploy again. It neither fetches nor checks, so it works while the remote is away."""
    context.secrets(step.script.secrets)  # a missing one is found before anyone is asked to agree
    deploys, name = context.store.deploys, step.scope
    if not (latest := deploys.latest(step.clone.project, step.target)):
        raise StepFailed(f"onelane has not deployed {name} yet, so there is nothing to go back to.")
    # After a rollback that stopped halfway, the target has still to leave the same commit.
    unfinished_from = latest.rolled_back_from if latest.state == "unfinished" else None
    undoes, done = _sent_to_undo(step, context, latest)
    if done and not unfinished_from:
        context.record(events.RolledBack(latest.project, step.target, latest.commit, latest.job))
        return
    if undoes != latest.job and not unfinished_from:
        since = f"#{latest.job} has deployed {short(latest.commit)} since #{undoes}, so {name} was left as it is."
        instead = Command("rollback", latest.project, step.target, job=latest.job)
        raise StepFailed(since, Offer(f"Roll back #{latest.job}", instead))
    if not (good := deploys.last_good_before(latest)):
        raise StepFailed(f"{name} has no good deploy before {short(latest.commit)}. Ship a fix, or deploy at a commit.")

    clone = replace(step.clone, branch=step.clone.branch or latest.branch)
    mirror = Mirror(open_repository(clone, context), context.home)
    copies = _prepare(step, mirror, good)
    approval.ask_about_folder(step, mirror, context)
    with links.in_question(step, mirror, good.commit, context):
        approval.ask_to_release(step, mirror, good.commit, context)
    context.progress.commit, context.progress.undoing = good.commit, None
    leaving = unfinished_from or latest.commit
    with recorded(step, mirror, context), Ledger(step, context) as ledger:
        _freeze(step, ledger, context, leaving, good.commit)
        release(step, mirror, good.commit, copies, ledger, context, ref=good.ref, leaving=leaving)


@contextmanager
def undone_if_unhealthy(step: Deploy, mirror: Mirror, ledger: Ledger, context: Context) -> Iterator[None]:
    """Roll back the deploy in this block if it is unhealthy and its target has `auto_rollback`. It fails either way.

    The job keeps its locks and asks nobody: the yes to the deploy covers the way back.
    """
    try:
        yield
    except Unhealthy as unhealthy:
        if not (back := step.auto_rollback):
            raise
        if not (bad := ledger.live) or not (good := ledger.way_back(bad)):
            context.note("no way back", step.target)
            raise
        context.record(events.AutoRollback(good.commit))
        context.turn.start_clock()  # a slow deploy must not leave its rollback too little time
        with reworded(f"{unhealthy} In the rollback:"):
            copies = _prepare(back, mirror, good)
            _freeze(back, ledger, context, bad.commit, good.commit)
            release(back, mirror, good.commit, copies, ledger, context, ref=good.ref, leaving=bad.commit)
        raise


def _prepare(step: Rollback, mirror: Mirror, good: Deployment) -> Copies:
    """Find all that going back needs, before anything changes."""
    copies = Copies(mirror, step.all_copy)
    mirror.fetch_local(good.commit, str(target_folder(step, mirror)))
    return copies


def _sent_to_undo(step: Rollback, context: Context, latest: Deployment) -> tuple[int, bool]:
    """The job whose deploy this rollback is for, and whether another rollback has come first.

    It is the latest when the rollback was sent or, in a task, when its step began. Deploys give way while it waits, so
    until it asks a question only another rollback can have come between, which may be that job's own automatic one.
    """
    job, progress = context.job, context.progress
    undone = context.store.deploys.undone_by(latest) if latest.rolled_back_from else None
    if undoes := step.undoes or progress.undoing:
        return undoes, undoes != latest.job and undone is not None and undone.job == undoes
    ended_at = context.store.jobs[latest.job].ended_at if undone and not step.in_task else 0
    overlapped = undone if ended_at is None or ended_at >= job.created_at else None
    progress.undoing = (overlapped or latest).job
    return progress.undoing, overlapped is not None


def _freeze(step: Rollback, ledger: Ledger, context: Context, leaving: str, commit: str) -> None:
    """Keep the next job from sending the bad commit out again, even if this one dies halfway."""
    scope, person, now = step.scope, context.job.requester, time.time()
    reason = f"#{context.job.id} rolls {step.target} back from {short(leaving)} to {short(commit)}"
    new = Freeze(scope=scope, reason="", by=person, since=now, reminded_at=now)

    def write() -> None:
        with context.store.transaction():
            # Someone's own freeze stays theirs, so that lifting it still asks first and tells them.
            kept = context.store.freezes.get(scope) or new
            freeze = replace(kept, reason="; ".join(filter(None, (kept.reason, reason))), binds_owner=True, until=None)
            context.store.freezes.put(freeze)
        context.note("frozen", scope)
        context.progress.frozen.append(freeze.pin)
        context.progress.offers.append(freeze.offer_to_lift())

    if not ledger.is_preview(leaving):  # a preview is on no branch, so no job would send it out again
        context.store_soon(write)
