"""Give a change its worktree."""

import os

from onelane.jobs.git.remote import fetch
from onelane.jobs.git.repository import Repository
from onelane.jobs.model.change import OpenChange
from onelane.jobs.steps.change.worktree import Worktree
from onelane.jobs.steps.context import Context, perform
from onelane.jobs.steps.errors import StepFailed
from onelane.jobs.text import short


@perform.register
def open_change(step: OpenChange, context: Context) -> None:
    with context.activity("worktree") as activity:
        worktree = Worktree(step.clone, context)
        change, project = worktree.change, worktree.project
        if change.state != "discarded":
            worktree.refuse_ended()
        base = change.base or latest(project)
        if change.base and not change.ended and os.path.isdir(worktree.folder):
            worktree.repair()
        else:
            worktree.make(base)
        upstream = f"refs/remotes/{project.remote}" if project.remote else "refs/heads"
        state = "open" if change.ended else change.state
        context.insist(context.store.changes.set_worktree, change.id, state, base, f"{upstream}/{project.branch}")
        activity.note = short(base)


def latest(project: Repository) -> str:
    """The branch's latest commit. The folder's own commits count only where there is no remote."""
    branch = project.branch
    if commit := fetch(project, accept_rewrite=True) if project.remote else project.resolve(f"refs/heads/{branch}"):
        return commit
    raise StepFailed(
        f"There is no commit on {branch} to start from. Sync makes the first.", project.offer("Sync", "sync")
    )
