"""End a change, and clear away what it no longer needs."""

import time

from onelane.jobs.model.change import IDLE_DAYS, KEPT_DAYS, ChangeState, Discard
from onelane.jobs.steps.change.worktree import Worktree
from onelane.jobs.steps.context import Context, perform


@perform.register
def discard(step: Discard, context: Context) -> None:
    worktree, progress = Worktree(step.checkout, context), context.progress
    change, project, ref = worktree.change, worktree.project, worktree.work_ref
    due = change.due(time.time())
    if change.state == "discarded" and due:
        end(worktree, "expired")
        progress.done.append(f"removed the work that was discarded {KEPT_DAYS} days ago")
        return
    worktree.refuse_ended()
    worktree.repair()
    if worktree.ready:
        worktree.keep()
    holds_work = project.resolve(ref) and project.changed(f"{ref}^", ref)
    end(worktree, "discarded" if holds_work else "expired")
    progress.done.append(f'discarded "{change.title}"' + (f", which was idle for {IDLE_DAYS} days" if due else ""))
    if holds_work:
        progress.notes.append(
            f"The work is kept for {KEPT_DAYS} days. `revise {change.id} TEXT` brings it back, "
            f"and in the project's folder it is `{ref}`."
        )


def end(worktree: Worktree, state: ChangeState, commit: str | None = None, shown_by: int | None = None) -> None:
    context = worktree.context
    with context.undoing():
        context.insist(context.store.changes.end, worktree.number, state, commit, shown_by)
        context.progress.changed = True
        worktree.retire()
        if state != "discarded":
            worktree.forget()
