"""Move all local work to a branch that stays on this machine, and make the folder match the remote."""

from os.path import basename

from onelane.jobs.git import submodules
from onelane.jobs.git.folder import require_branch, reset, shelving
from onelane.jobs.git.index import ScratchIndex, scratch_index
from onelane.jobs.git.remote import fetch
from onelane.jobs.git.repository import Repository
from onelane.jobs.model import events
from onelane.jobs.model.steps import Shelve
from onelane.jobs.secrets.known import is_env_file
from onelane.jobs.steps import approval
from onelane.jobs.steps.commit import with_trailers
from onelane.jobs.steps.context import Context, open_repository, perform
from onelane.jobs.steps.errors import StepFailed


@perform.register
def shelve(step: Shelve, context: Context) -> None:
    progress = context.progress
    with context.activity("shelve") as activity:
        repository = open_repository(step.clone, context)
        require_branch(repository)
        theirs, ours = fetch(repository, accept_rewrite=True), repository.local_tip()
        if not (goal := theirs or ours):
            raise StepFailed(f"{repository.branch} has no commit to go back to, so the folder was left as it is.")
        approval.require_approved(repository, goal, step.task_gates, context)
        with scratch_index(repository) as index:
            work = _snapshot(repository, index, ours, context)
            shelf = (
                _make_shelf(repository, work, goal, context.job.id)
                if work and not repository.is_ancestor(work, goal)
                else None
            )
            activity.note = shelf or "nothing"
            if shelf:  # said at once, since it stays true if the folder then cannot move
                progress.note(events.OnShelf(shelf))
            if work != goal:
                with shelving(repository, ours, work, goal):
                    reset(index, ours, goal, holding=work)
                progress.changed = True
        progress.done.append(events.Shelved(step.clone.project, shelf))
        progress.commit = goal
        progress.note(events.FolderReset(repository.branch, goal))
        if left := repository.uncommitted():
            progress.note(events.StillUncommitted(events.Names.of(left)))


def _snapshot(repository: Repository, index: ScratchIndex, tip: str | None, context: Context) -> str | None:
    """A commit with all that is in the folder. No hook, signing key or scan can stand in the way of keeping work."""
    staged = index.tree()
    # No commit can hold a repository, and a service may be running on that `.env`. Both stay where they are.
    index.add_edits([path for path in index.untracked() if not path.endswith("/") and not is_env_file(basename(path))])
    # What was staged and then edited again exists nowhere but in the index.
    for tree, subject in ((staged, "Shelve staged work"), (index.tree(), "Shelve uncommitted work")):
        if repository.changed(tip, tree):
            parent, message = ("-p", tip) if tip else (), with_trailers(subject, context)
            tip = repository.output("commit-tree", "--no-gpg-sign", *parent, tree, stdin=message)
    return tip


def _make_shelf(repository: Repository, commit: str, goal: str, job: int) -> str:
    """Put a commit on a new branch. A name may be taken: a task can shelve twice, and job numbers can repeat."""
    name = first = f"onelane/shelf-{job}"
    number = 1
    while repository.resolve(f"refs/heads/{name}") not in (None, commit):
        number += 1
        name = f"{first}-{number}"
    repository.run("update-ref", f"refs/heads/{name}", commit)
    submodules.keep_on_branch(repository, name, commit, goal)
    return name
