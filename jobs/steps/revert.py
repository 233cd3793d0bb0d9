"""Push a commit that undoes an earlier one. It builds on the remote's latest, and not on the folder's work."""

import re
from functools import partial
from itertools import count, takewhile

from onelane.jobs import forges
from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.git import pull_request, scan
from onelane.jobs.git.rebase import applied
from onelane.jobs.git.remote import push_commit, remote_commit
from onelane.jobs.git.repository import Repository
from onelane.jobs.model import Command, Offer, Revert, events
from onelane.jobs.steps.commit import with_trailers, write_commit
from onelane.jobs.steps.context import Context, open_repository, perform
from onelane.jobs.steps.forge.links import link_opening_page
from onelane.jobs.steps.forge.pull_requests import open_or_update
from onelane.jobs.steps.publish import latest, publish, update_folder
from onelane.jobs.steps.shell import check
from onelane.jobs.steps.stopping import StepFailed
from onelane.jobs.text import counted, listed, short

_SHOWN = 3


@perform.register
def revert(step: Revert, context: Context) -> None:
    project, name = open_repository(step.clone, context), step.clone.project
    build_on = partial(_checked_revert, step, project, context)
    if step.clone.protected:
        commit = build_on(onto := latest(project))
    else:
        onto, commit = publish(project, build_on, context)
    if commit == onto:
        context.record(events.Reverted(name, step.commit, None))
        return
    context.progress.commit = commit
    if step.clone.protected:
        _propose(step, project, commit, onto, context)
        return
    context.record(events.Reverted(name, step.commit, commit))
    if project.remote:
        context.record(events.Pushed(name, commit))
    context.progress.changed, context.progress.shortfall = True, None
    context.progress.offers += [Offer(f"Deploy to {each}", Command("deploy", name, each)) for each in step.targets]
    update_folder(project, commit, context)


def _propose(step: Revert, project: Repository, commit: str, onto: str, context: Context) -> None:
    """Put the revert on a branch for a pull request, unless an earlier job's is waiting there."""
    name, progress, printed = step.clone.project, context.progress, ""
    branch, earlier = _branch_for(project.resolve(step.commit) or step.commit, project, onto)
    if not earlier:
        with context.activity("push"):
            printed = push_commit(project, commit, branch)
    progress.commit = head = earlier or commit
    context.record(events.Reverted(name, step.commit, head))
    context.record(events.Pushed(name, None if earlier else commit, branch, project.branch))
    progress.changed, progress.shortfall = not earlier, None
    if not step.clone.forge:
        link_opening_page(project, branch, printed, context)
        return
    title, _, text = project.output("log", "-1", "--format=%s%n%b", commit, "--").partition("\n")
    pull = forges.connect(project, context.home).pull_request_from(branch, project.branch) if earlier else None
    number = open_or_update(project, branch, None if pull and pull.state == "open" else head, title, text, context)
    progress.offers.append(Offer("Merge", Command("merge", name, pr=number, ref=head)))


def _branch_for(reverted: str, project: Repository, onto: str) -> tuple[str, str | None]:
    """The branch for a commit's revert, and its head if it has one. It is named after that commit, so a retry finds it.

    One that has been merged is passed over: the commit's work has come back since.
    """
    branch, numbers = (first := f"onelane/revert-{short(reverted)}"), count(2)
    while remote_commit(project, branch):
        head = pull_request.fetch_branch(project, branch, "refs/onelane/reviewed")
        if not pull_request.is_merged(project, pull_request.Proposal(branch, head), onto):
            return branch, head
        branch = f"{first}-{next(numbers)}"
    return branch, None


def _checked_revert(step: Revert, project: Repository, context: Context, onto: str) -> str:
    """A commit that takes the step's off `onto`, scanned and checked, or `onto` itself if nothing of that is left."""
    with context.activity("revert") as activity:
        commit = _on_branch(step.commit, project, onto)
        parent, *merged = _parents(commit, project, onto)
        tree, conflicts = applied(project, commit, parent, onto)
        if conflicts:
            raise StepFailed(_conflict(project, commit, onto, conflicts))
        files = scan.refuse_in_tree(project, context.secret_values, tree, onto)  # it could bring back a secret
        if not files:
            return onto
        subject = step.message or f'Revert "{project.output("log", "-1", "--format=%s", commit, "--")}"'
        side = f", reversing\nchanges made to {parent}" if merged else ""  # git's words, which forges and tools read
        message = with_trailers(f"{subject}\n\nThis reverts commit {commit}{side}.", context)
        undoing = write_commit(project, tree, onto, message)
        activity.note = counted(len(files), "file")
    if step.check:
        check(Mirror(project, context.home), step.check, undoing, context)
    return undoing


def _on_branch(typed: str, project: Repository, tip: str) -> str:
    """The commit with this ID, which the branch must have."""
    commit = project.resolve(typed)
    if not commit or not commit.startswith(typed.lower()):  # or it is the name of a branch or tag
        raise StepFailed(f"No single commit of {project.branch} has the ID {typed}. {_if_shallow(project)}".strip())
    if not project.is_ancestor(commit, tip):
        where = f"{project.branch} on {project.remote}" if project.remote else project.branch
        remedy = "If it was squashed or rebased, give the ID that it has there."
        raise StepFailed(f"{project.describe(commit)} is not on {where}, so there is nothing to revert. {remedy}")
    return commit


def _parents(commit: str, project: Repository, tip: str) -> list[str]:
    """A commit's parents, of which the first is what the branch had before it."""
    headers = takewhile(bool, project.output("cat-file", "commit", commit).split("\n"))  # a shallow clone hides them
    parents = [found[1] for header in headers if (found := re.fullmatch(r"parent (\w+)", header))]
    if not parents:
        raise StepFailed(f"{project.describe(commit)} is a first commit, so there is nothing before it to go back to.")
    if not project.resolve(parents[0]):
        raise StepFailed(f"The folder lacks what came before {short(commit)}. {_if_shallow(project)}")
    if parents[1:] and commit not in project.output("rev-list", "--first-parent", tip, f"^{parents[0]}", "--").split():
        raise StepFailed(
            f"{project.describe(commit)} is a merge into another branch, so reverting it could undo {project.branch}'s "
            f"own work. Revert the merge that brought that branch into {project.branch}, or single commits."
        )
    return parents


def _if_shallow(project: Repository) -> str:
    is_shallow = (project.common_directory / "shallow").exists()
    return "It is a shallow clone: run `git fetch --unshallow` in the folder." if is_shallow else ""


def _conflict(project: Repository, commit: str, tip: str, paths: list[str]) -> str:
    files = (f":(literal){path}" for path in paths[:_SHOWN])
    later = project.output("rev-list", "--no-merges", f"{commit}..{tip}", "--", *files).split()
    culprits = listed([project.describe(each) for each in later[:_SHOWN]], total=len(later)) if later else "later work"
    return (
        f"Undoing {short(commit)} conflicts in {listed(paths)} with {culprits}. Nothing was changed. "
        "Revert the later work first, newest first, or undo it by hand."
    )
