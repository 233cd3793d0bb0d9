"""Open a change by giving it a worktree, and end it by clearing away what it no longer needs."""

import os
import time

from onelane.jobs.git.remote import fetch
from onelane.jobs.git.repository import Repository
from onelane.jobs.model import events
from onelane.jobs.model.change import ChangeState, Discard, OpenChange
from onelane.jobs.steps.change.worktree import Worktree
from onelane.jobs.steps.context import Context, perform
from onelane.jobs.steps.errors import StepFailed, offers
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
        context.retry_store(context.store.changes.set_worktree, change.id, state, base, f"{upstream}/{project.branch}")
        activity.note = short(base)


def latest(project: Repository) -> str:
    """The branch's latest commit. The folder's own commits count only where there is no remote."""
    branch = project.branch
    if commit := fetch(project, accept_rewrite=True) if project.remote else project.resolve(f"refs/heads/{branch}"):
        return commit
    raise StepFailed(
        f"There is no commit on {branch} to start from. Sync makes the first.", *offers(project.clone.project, "sync")
    )


@perform.register
def discard(step: Discard, context: Context) -> None:
    worktree, progress = Worktree(step.clone, context), context.progress
    change, project, ref = worktree.change, worktree.project, worktree.work_ref
    due = change.due(time.time())
    if change.state == "discarded" and due:
        end(worktree, "expired")
        progress.done.append(events.Expired())
        return
    worktree.refuse_ended()
    worktree.repair()
    if worktree.ready:
        worktree.snapshot()
    holds_work = project.resolve(ref) and project.changed(f"{ref}^", ref)
    end(worktree, "discarded" if holds_work else "expired")
    progress.done.append(events.Discarded(change.title, idle=due))
    if holds_work:
        progress.note(events.WorkKept(change.id, ref))


def end(worktree: Worktree, state: ChangeState, commit: str | None = None, shown_by: int | None = None) -> None:
    context = worktree.context
    with context.monitor.uncancellable():
        context.retry_store(context.store.changes.end, worktree.number, state, commit, shown_by)
        context.progress.changed = True
        worktree.retire()
        if state != "discarded":
            worktree.forget()
