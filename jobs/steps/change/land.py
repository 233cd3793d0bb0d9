"""Publish exactly the diff that a job showed, as one commit on the branch's latest: there, for review or to preview."""

from collections.abc import Iterator
from contextlib import contextmanager

from onelane.jobs.checkouts.inherit import require_hooks
from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.git import scan
from onelane.jobs.git.command import NO_HOOKS
from onelane.jobs.git.pull_request import merge_commit
from onelane.jobs.git.remote import Refused, push_commit, remote_commit
from onelane.jobs.model import Command, Gate, Land, Offer, Preview, Propose, events
from onelane.jobs.run import logs
from onelane.jobs.steps.change import review, subject
from onelane.jobs.steps.change.diff import show_diff, unseen
from onelane.jobs.steps.change.worktree import Work, Worktree
from onelane.jobs.steps.commit import HOOKS, edited_message, require_hook, with_trailers, write_commit
from onelane.jobs.steps.context import Context, perform
from onelane.jobs.steps.forge.links import link_opening_page
from onelane.jobs.steps.forge.pull_requests import open_or_update
from onelane.jobs.steps.publish import latest, publish, update_folder
from onelane.jobs.steps.shell import carry_setup_over, check, prepare_checkout
from onelane.jobs.steps.stopping import FAILURES, StepFailed, reworded
from onelane.jobs.store.records import Changes
from onelane.jobs.text import counted, listed, short

_MOST_NAMED = 40


@perform.register
def land(step: Land, context: Context) -> None:
    worktree = Worktree(step.clone, context)
    project, progress = worktree.project, context.progress
    if context.job.target and (worktree.change.state, worktree.change.shown_by) == ("landed", step.shown_by):
        _only_deploy(worktree)
        return
    if review.is_under_review(worktree) and not worktree.change.ended:
        number = worktree.change.pull_request
        instead = Offer("Merge", Command("merge", step.clone.project, context.job.target, pr=number))
        raise StepFailed(f"Change #{worktree.number} has been proposed, so it goes in by PR {number}.", instead)
    work = _as_shown(worktree, step.shown_by)
    _ask_about_unseen(worktree, work, step, "land")
    commit = _publish(worktree, work, step)
    progress.commit = progress.pushed[step.clone.project] = commit
    context.record(events.Landed(commit, project.branch))
    progress.shortfall = events.StepsLeft(context.plan_step + 1)
    worktree.end("landed", commit=commit, shown_by=step.shown_by)
    update_folder(project, commit, context)


@perform.register
def propose(step: Propose, context: Context) -> None:
    worktree = Worktree(step.clone, context)
    project, work = worktree.project, _as_shown(worktree, step.shown_by)
    if review.is_under_review(worktree):
        review.require_open(worktree)
    earlier, proposed = worktree.change.branch, worktree.change.commit
    head = review.fetch_head(worktree) if earlier and remote_commit(project, earlier) else None
    onto = latest(project)
    if (commit := _checked_commit(worktree, work, onto, step, head)) == onto:
        raise StepFailed(f"{project.branch} already has all of this change.", Offer.to("discard", job=worktree.number))
    branch, printed = earlier or f"onelane/change-{worktree.number}-{short(commit)}", ""
    if commit != head:
        with context.activity("push"):
            printed = push_commit(project, commit, branch)
        context.record(events.Pushed(step.clone.project, commit, branch))
    context.progress.commit, context.progress.shortfall = commit, None
    if not project.clone.forge:
        worktree.end("proposed", commit=commit)
        link_opening_page(project, branch, printed, context)
        return
    with context.turn.uncancellable():
        review.remember(worktree, worktree.rebased(work, onto)[0])
        worktree.update(Changes.set_pushed, branch, commit)
    title, text = project.subject(commit) or branch, review.description(worktree, step.shown_by)
    old_title = (project.subject(proposed) or "") if earlier and proposed and project.resolve(proposed) else ""
    number = open_or_update(project, branch, None if commit == head else commit, title, text, context, old_title)
    worktree.update(Changes.set_proposed, number, step.shown_by)


@perform.register
def preview(step: Preview, context: Context) -> None:
    worktree = Worktree(step.clone, context)
    project, work = worktree.project, _as_shown(worktree, step.shown_by)
    _ask_about_unseen(worktree, work, step, "preview")
    onto = latest(project)
    if not (tree := _fit_tree(worktree, work, onto)):
        raise StepFailed(f"{project.branch} already has all of this change.", Offer.to("discard", job=worktree.number))
    commit = write_commit(project, tree, onto, with_trailers(subject.shown(worktree, step.shown_by), context))
    mirror = Mirror(project, context.home)
    mirror.fetch()
    mirror.fetch_local(commit)
    context.progress.fixed[context.plan_step] = commit


def _ask_about_unseen(worktree: Worktree, work: Work, step: Land | Preview, action: str) -> None:
    project, context = worktree.project, worktree.context
    if not step.yes and (paths := unseen(worktree, work, step.shown_by)):
        with _as_agent_feedback(worktree):  # nobody is asked to agree to what would be refused
            scan.refuse_in_tree(project, context.secret_values, work.tree, work.base)
        context.log("\n".join(["The diff did not show all of:", *paths]))
        more = [f"and {len(paths) - _MOST_NAMED:,} more, in the log"] if paths[_MOST_NAMED:] else []
        text = f"The diff of #{step.shown_by} did not show all of {counted(len(paths), 'file')}. "
        text += f"{action.title()} it all the same?"
        context.confirm(Gate(f"{action} {worktree.number}"), work.tree, text, paths[:_MOST_NAMED] + more)


def _as_shown(worktree: Worktree, job: int) -> Work:
    """The work, if it is what that job showed. Otherwise this job shows it, and fails."""
    worktree.refuse_ended()
    if not worktree.ready:
        raise worktree.missing()
    work, shown = worktree.snapshot(), worktree.context.store.jobs[job].progress.review
    if shown and work == (shown.base, shown.tree):
        return work
    if not show_diff(worktree, work):
        raise StepFailed(f"Change #{worktree.number} now changes no file.")
    why = f"The work has changed since #{job} showed it" if shown else f"#{job} showed no diff"
    raise StepFailed(f"{why}. Here it is as it stands.")


def _publish(worktree: Worktree, work: Work, step: Land) -> str:
    project, context = worktree.project, worktree.context
    try:
        before, commit = publish(project, lambda onto: _checked_commit(worktree, work, onto, step), context)
    except Refused as refused:
        instead = Offer.to("propose", job=worktree.change.shown_by)
        raise StepFailed(f"{refused} The change is still open.", instead) from refused
    if commit == before:
        context.note("already landed", project.branch)
    return commit


def _checked_commit(worktree: Worktree, work: Work, onto: str, step: Land | Propose, head: str | None = None) -> str:
    """A commit that adds the work to `onto`, scanned and checked, or `onto` itself if it has the work already.

    Given the `head` of the change's pull request, it builds on that, and is that if there is nothing to add.
    """
    project, context = worktree.project, worktree.context
    if not (tree := _fit_tree(worktree, work, onto, head)):
        return onto
    if step.check or project.clone.setup:
        context.secrets(project.clone.secrets)  # a missing one is not the agent's to fix
    message = with_trailers(step.message or subject.shown(worktree, step.shown_by), context)
    has_hooks = project.may_have_hooks(*HOOKS)
    if mirror := Mirror(project, context.home) if has_hooks or step.check else None:
        mirror.fetch()  # now, because a remote that is away is not the agent's to fix either
    parent = head or onto
    if not project.is_ancestor(onto, parent):  # a commit of its own, since a rebase on the forge would drop it
        parent = merge_commit(project, parent, onto, with_trailers(f"Merge {project.branch}", context), resolved=tree)
    if not project.changed(parent, tree):
        commit = parent
    elif mirror and has_hooks:
        commit = _commit_with_hooks(worktree, mirror, Work(parent, tree), message)
    else:
        with context.activity("commit"):
            commit = write_commit(project, tree, parent, message)
    if mirror and commit != head:
        with _as_agent_feedback(worktree, with_output=True):
            check(mirror, step.check, commit, context)
    return commit


def _fit_tree(worktree: Worktree, work: Work, onto: str, head: str | None = None) -> str | None:
    """The files of `onto` with the work added, and scanned for secrets. None if it has the work already."""
    project, context = worktree.project, worktree.context
    with _as_agent_feedback(worktree):
        (_, tree), conflicts = worktree.rebased(work, onto)
        if conflicts:
            raise StepFailed(f"Its edit to {listed(conflicts)} conflicts with newer commits on {project.branch}.")
        if head:
            (_, tree), conflicts = review.with_others_edits(worktree, Work(onto, tree), head)
        if conflicts:
            raise StepFailed(f"Its edit to {listed(conflicts)} conflicts with what a reviewer has pushed.")
        if not project.changed(onto, tree):
            return None
        context.learn_secrets(worktree.folder)
        scan.refuse_in_tree(project, context.secret_values, tree, onto)
    return tree


def _commit_with_hooks(worktree: Worktree, mirror: Mirror, staged: Work, message: bytes) -> str:
    """Like `git commit`, except that the hooks see only what was reviewed, and can refuse it but never alter it."""
    project, context = worktree.project, worktree.context
    with _as_agent_feedback(worktree, with_output=True):
        there = prepare_checkout(mirror, project.unsigned_commit(staged.tree, [staged.base]), context).repository
    with context.activity("commit"):
        require_hooks(project, there, HOOKS)
        there.run(*NO_HOOKS, "reset", "--soft", staged.base)
        with _as_agent_feedback(worktree, with_output=True):
            require_hook(there, "pre-commit")
        with reworded(after=f"Give another message with `{context.job.title}: MESSAGE`."):
            message = edited_message(there, message)
        commit = write_commit(project, staged.tree, staged.base, message)
    carry_setup_over(there, commit)
    return commit


@contextmanager
def _as_agent_feedback(worktree: Worktree, *, with_output: bool = False) -> Iterator[None]:
    """Keep a failure in this block for the agent's next turn, and offer to hand the change back to it."""
    context, number = worktree.context, worktree.number
    try:
        yield
    except FAILURES as failure:
        output = f"\n{logs.read(context.home, context.job.id, 4000)}" if with_output else ""
        worktree.update(Changes.set_setback, context.mask(f"{failure}{output}"))
        revise = Command("revise", job=number, text="Fix what kept this change from going in.")
        buttons = Offer("Hand it back to the agent", revise), Offer.to("discard", job=number)
        raise StepFailed(f"{failure} The change is still open.", *buttons) from failure


def _only_deploy(worktree: Worktree) -> None:
    """Let a landed change go on to its deploy again, unless the branch has moved on: that could undo newer work."""
    change, project, context = worktree.change, worktree.project, worktree.context
    context.progress.commit = change.commit
    context.progress.shortfall = events.StepsLeft(context.plan_step + 1)
    if latest(project) != change.commit:
        deploy = Offer(f"Deploy {project.branch}", Command("deploy", change.project, context.job.target))
        raise StepFailed(f"{change.ending} Since then {project.branch} has moved on.", deploy)
    context.progress.pushed[change.project] = change.commit or ""
