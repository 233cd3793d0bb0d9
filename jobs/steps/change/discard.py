"""End a change that is not to be landed: because someone says so, it is idle, or its pull request has ended."""

import time
from contextlib import suppress

from onelane.jobs import forges
from onelane.jobs.model import Discard, PullRequest, events
from onelane.jobs.steps.change import review
from onelane.jobs.steps.change.worktree import Worktree
from onelane.jobs.steps.context import Context, perform


@perform.register
def discard(step: Discard, context: Context) -> None:
    worktree = Worktree(step.clone, context)
    change, project, ref = worktree.change, worktree.project, worktree.work_ref
    due = change.due(time.time())
    if change.state == "discarded" and due:
        worktree.end("expired")
        context.record(events.Expired())
        return
    worktree.refuse_ended()
    worktree.repair()
    if worktree.ready:
        worktree.snapshot()
    kept_as = ref if project.resolve(ref) and project.changed(f"{ref}^", ref) else None
    if pull := _ended_pull_request(worktree):
        _close(worktree, pull, kept_as)
        return
    worktree.end("discarded" if kept_as else "expired")
    context.record(events.Discarded(change.title, idle=due, kept_as=kept_as))
    if change.pull_request:
        context.note("left on forge", f"PR {change.pull_request}")


def _ended_pull_request(worktree: Worktree) -> PullRequest | None:
    with suppress(forges.ForgeError):  # the work is then kept, as for any discard
        if review.is_under_review(worktree) and (pull := review.pull_request(worktree)).state != "open":
            return pull
    return None


def _close(worktree: Worktree, pull: PullRequest, kept_as: str | None) -> None:
    """End a change with its pull request. Work that was not merged is kept, and could be proposed afresh."""
    if pull.merged_as and (not kept_as or review.is_all_proposed(worktree)):
        kept_as = None
        worktree.end("merged", commit=pull.merged_as)
    else:
        worktree.end("discarded" if kept_as else "expired")
        worktree.leave_review()
    worktree.context.record(events.ReviewEnded(pull.number, pull.merged_as, kept_as))
