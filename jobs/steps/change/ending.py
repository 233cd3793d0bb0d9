"""End a change, and clear away what it no longer needs."""

import time

from onelane.jobs.model import events
from onelane.jobs.model.change import ChangeState, Discard
from onelane.jobs.steps.change.worktree import Worktree
from onelane.jobs.steps.context import Context, perform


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
        worktree.keep()
    holds_work = project.resolve(ref) and project.changed(f"{ref}^", ref)
    end(worktree, "discarded" if holds_work else "expired")
    progress.done.append(events.Discarded(change.title, idle=due))
    if holds_work:
        progress.note(events.WorkKept(change.id, ref))


def end(worktree: Worktree, state: ChangeState, commit: str | None = None, shown_by: int | None = None) -> None:
    context = worktree.context
    with context.undoing():
        context.insist(context.store.changes.end, worktree.number, state, commit, shown_by)
        context.progress.changed = True
        worktree.retire()
        if state != "discarded":
            worktree.forget()
