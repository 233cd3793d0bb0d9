"""Move all local work to a branch that stays on this machine, and make the folder match the remote."""

from os.path import basename

from onelane.jobs.model.steps import Shelve
from onelane.jobs.secrets import is_env_file
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.git import agreement, submodules
from onelane.jobs.steps.git.commit import with_trailers
from onelane.jobs.steps.git.folder import refuse_foreign_branch, switch, untracked, unused_branch
from onelane.jobs.steps.git.index import ScratchIndex, scratch_index
from onelane.jobs.steps.git.remote import fetch
from onelane.jobs.steps.git.repository import Repository, listed, short
from onelane.jobs.steps.halts import Failure


def shelve(step: Shelve, context: Context) -> None:
    progress = context.progress
    with context.mark("shelve") as mark:
        repository = Repository(step.checkout, context)
        refuse_foreign_branch(repository)
        local = repository.resolve(f"refs/heads/{repository.branch}")
        if not (goal := fetch(repository, accept_rewrite=True) or local):
            raise Failure(f"{repository.branch} has no commit to go back to, so the folder was left as it is.")
        agreement.admit(repository, goal, step.task_gates)
        with scratch_index(repository) as original, scratch_index(repository) as index:
            work = _snapshot(repository, index)
            # After a deploy at an older commit, the folder and the project's branch can each hold work of their own.
            tips = repository.read("merge-base", "--independent", goal, work or goal, local or goal).split()
            shelves = [_keep(repository, commit, goal) for commit in tips if commit != goal]
            mark.note = listed(shelves) if shelves else "nothing"
            if shelves:  # said at once, since it stays true if the folder then cannot move
                progress.notes.append(f"The work is on the local branch {mark.note}, and was not pushed.")
            if (work, repository.current_branch()) != (goal, repository.branch):
                _match(repository, goal, work, index, original)
        progress.done.append(f"shelved on {mark.note}" if shelves else "nothing to shelve")
        progress.commit = goal
        progress.notes.append(f"The folder is on {repository.branch} at {short(goal)}.")
        if left := repository.uncommitted():
            progress.notes.append(f"Left in the folder, uncommitted: {listed(left)}.")


def _snapshot(repository: Repository, index: ScratchIndex) -> str | None:
    """A commit with all that is in the folder. No hook, signing key or scan can stand in the way of keeping work."""
    tip, staged = repository.head(), index.tree()
    # No commit can hold a repository, and a service may be running on that `.env`. Both stay where they are.
    index.add_edits(
        [path for path in untracked(repository) if not path.endswith("/") and not is_env_file(basename(path))]
    )
    # What was staged and then edited again exists nowhere but in the index.
    for tree, subject in ((staged, "Shelve staged work"), (index.tree(), "Shelve uncommitted work")):
        if repository.changed(tip, tree):
            parent, message = ("-p", tip) if tip else (), with_trailers(subject, repository.context)
            tip = repository.read("commit-tree", "--no-gpg-sign", *parent, tree, stdin=message)
    return tip


def _keep(repository: Repository, commit: str, goal: str) -> str:
    name = unused_branch(repository, f"onelane/shelf-{repository.context.job.id}", commit)
    repository.run("update-ref", f"refs/heads/{name}", commit)
    submodules.keep(repository, name, commit, goal)
    repository.context.progress.changed = True
    return name


def _match(repository: Repository, goal: str, work: str | None, index: ScratchIndex, original: ScratchIndex) -> None:
    """Seen from the snapshot the folder is clean, so a plain checkout does it, with all of git's own care."""
    branch = repository.current_branch()
    try:
        if work:
            repository.run("update-ref", "--no-deref", "HEAD", work)
        index.install()
        switch(repository, repository.branch, goal)
    except Exception:
        with repository.context.undoing():
            if not repository.current_branch():
                repository.run("symbolic-ref", "HEAD", f"refs/heads/{branch}")
                original.install()
        raise
