"""Keep a deploy that waits with no lock to its commit, and notice what has gone out meanwhile."""

from typing import NoReturn

from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.model import Deferral, Deploy, Deployment
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.stopping import StepFailed
from onelane.jobs.text import short


def defer_deploy(commit: str, deferral: Deferral, context: Context) -> NoReturn:
    """Give up the locks. When this step runs again it has the same commit, wherever its branch is by then."""
    context.progress.fixed[context.plan_step] = commit
    context.defer(deferral)


def fixed_commit(mirror: Mirror, context: Context) -> str | None:
    """The commit that the running step had chosen before its job waited, if any."""
    commit = context.progress.fixed.get(context.plan_step)
    if commit and not mirror.resolve(commit):
        raise StepFailed(f"{mirror.clone.project} no longer has {short(commit)}, which this job was to deploy.")
    return commit


def newer_deploy(step: Deploy, mirror: Mirror, commit: str, context: Context) -> Deployment | None:
    """Another job's deploy or rollback that went out while this one waited, if `commit` would undo it."""
    current, before = context.store.deploys.current(step.clone.project, step.target), context.progress.last_deploy
    if before is None or not current or current.id <= before or current.job == context.job.id:
        return None

    def has(other: str | None) -> bool:
        return bool(other and mirror.resolve(other) and mirror.is_ancestor(other, commit))

    if current.commit != commit and (has(current.rolled_back_from) or not has(current.commit)):
        return current
    return None
