"""Notice what a deploy would take off its target: newer work, or a branch that someone else is trying out.

A preview is neither, since it is there only until the next deploy.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.git import pull_request
from onelane.jobs.model import Deploy, Deployment, Gate, events
from onelane.jobs.steps.context import Context
from onelane.jobs.text import span


def newer_deploy(step: Deploy, mirror: Mirror, commit: str, context: Context) -> Deployment | None:
    """Another job's deploy or rollback that went out while this one waited, if `commit` would undo it."""
    current = context.store.deploys.behind_previews(step.clone.project, step.target)
    before = context.progress.last_deploy
    if before is None or not current or current.id <= before or current.job == context.job.id:
        return None
    restores = current.rolled_back_from and mirror.contains(commit, current.rolled_back_from)
    return current if current.commit != commit and (restores or not mirror.contains(commit, current.commit)) else None


def newer_commit(step: Deploy, mirror: Mirror, commit: str, context: Context) -> str | None:
    """The target's commit, if it is later than one that a promotion or a button has filled in, perhaps long ago."""
    plan, current = context.job.plan, context.store.deploys.behind_previews(step.clone.project, step.target)
    filled_in = step.source or (step.ref and (plan.when or plan.despite_freeze or (step.ci and step.ci.despite)))
    if not filled_in or step.yes or not current or current.commit == commit:
        return None
    return current.commit if mirror.contains(current.commit, commit) else None


def ask_about_branch(step: Deploy, mirror: Mirror, commit: str, ref: str | None, context: Context) -> None:
    """Ask the requester, before any approver is troubled. A yes covers that one person's branch."""
    if step.yes or not (theirs := _in_the_way(step, mirror, commit, ref, context)):
        return
    owner = context.store.jobs[theirs.job].requester
    text = (
        f"{step.scope} has {owner.name}'s branch {theirs.ref}, which is not merged (#{theirs.job}, "
        f"{span(time.time() - theirs.at)} ago). Replace it with {mirror.describe(commit)}?"
    )
    context.confirm(Gate(f"replace {owner.id}'s {theirs.ref} on {step.scope}"), context.progress.as_asked(commit), text)


@contextmanager
def noting_replacement(step: Deploy, mirror: Mirror, commit: str, ref: str | None, context: Context) -> Iterator[None]:
    """Record whose branch this block has deployed over, even if it fails halfway, so that they are told."""
    project, deploys = step.clone.project, context.store.deploys
    theirs, before = _in_the_way(step, mirror, commit, ref, context), deploys.latest(project, step.target)
    try:
        yield
    finally:
        after = deploys.latest(project, step.target)
        restored = theirs and after and (after.commit, after.state) == (theirs.commit, "good")  # by `auto_rollback`
        if theirs and after != before and not restored:
            owner = context.store.jobs[theirs.job].requester
            context.record(events.Replaced(project, step.target, theirs.ref or "", owner.name, theirs.job))


def _in_the_way(step: Deploy, mirror: Mirror, commit: str, ref: str | None, context: Context) -> Deployment | None:
    """The deploy by which someone else put the target's branch there, if that is not merged and `commit` lacks it."""
    current = context.store.deploys.current(step.clone.project, step.target)
    if not current or current.ref in (None, ref, mirror.branch):
        return None
    theirs = context.store.deploys.original(current)
    if context.store.jobs[theirs.job].requester.id == context.job.requester.id:
        return None
    mirror.fetch([theirs.ref or ""])
    if not (branch_tip := mirror.resolve(f"refs/heads/{theirs.ref}")):  # it was a tag, or has been deleted since
        return None
    done = mirror.contains(commit, theirs.commit) or any(
        _is_merged(mirror, each) for each in {theirs.commit, branch_tip}
    )
    return None if done else theirs


def _is_merged(mirror: Mirror, commit: str) -> bool:
    if not (mirror.tip and mirror.resolve(commit) and mirror.output_or_none("merge-base", commit, mirror.tip)):
        return False
    return pull_request.is_merged(mirror, pull_request.Proposal("", commit), mirror.tip)
