"""Move the folder between commits and branches, without overwriting an edit, an untracked file or an ignored one."""

import os

from onelane.jobs.steps.git import submodules
from onelane.jobs.steps.git.all_or_nothing import all_or_nothing, undo_interrupted
from onelane.jobs.steps.git.repository import NO_HOOKS, Repository, counted, listed, short
from onelane.jobs.steps.halts import Failure


def refuse_foreign_branch(repository: Repository) -> None:
    """Fail if someone is halfway through a git command, or has checked out anything but the project's branch."""
    undo_interrupted(repository)
    repository.refuse_unfinished()
    current, branch = repository.current_branch(), repository.branch
    folder = f"The folder of {repository.checkout.project}"
    if not current:
        raise Failure(f"{folder} is on no branch (a detached head). Check out {branch} there, and try again.")
    if current != branch and current == repository.branch_known_here():
        raise Failure(
            f"{folder} is on the branch {current}, not on {branch}, and someone may be working there. "
            f"Check out {branch} when they are done, or set the project's `branch` in onelane.toml."
        )


def return_to_branch(repository: Repository) -> None:
    """Make sure that the folder is on the project's branch, and that nobody is halfway through a git command in it.

    It leaves only a branch that `park` made. Uncommitted edits come along, and commits that stay behind are noted.
    """
    refuse_foreign_branch(repository)
    current, branch = repository.current_branch(), repository.branch
    if current == branch:
        return
    home = repository.resolve(f"refs/heads/{branch}") or repository.resolve(
        f"refs/remotes/{repository.remote}/{branch}"
    )
    if not home:
        raise Failure(f"There is no branch {branch}. Check it out in the folder, or correct `branch` in onelane.toml.")
    left = repository.count("HEAD", "--not", home, "--remotes", "--tags")
    switch(repository, branch, home)
    note = f"The folder went back from {current} to {branch}."
    repository.context.progress.notes.append(f"{note} Left on {current}: {counted(left, 'commit')}." if left else note)


def uncommitted(repository: Repository) -> list[str]:
    """The paths that hold work which no commit has."""
    return repository.uncommitted(untracked=False) + untracked(repository)


def untracked(repository: Repository) -> list[str]:
    """The new files. On an older commit, what the project's branch has learned to ignore since is nobody's work."""
    rules = b""
    if repository.current_branch() != repository.branch:
        rules = repository.capture("cat-file", "blob", f"refs/heads/{repository.branch}:.gitignore").stdout
    ignored = [f"--exclude={rule.rstrip()}" for rule in os.fsdecode(rules).splitlines()]
    return repository.entries("ls-files", "-z", "--others", "--exclude-standard", *ignored)


def park(repository: Repository, commit: str) -> str:
    """Put the folder on a branch `onelane/…` at a commit, for a rollback or a deploy at REF. Return the branch."""
    name = unused_branch(repository, f"onelane/at-{short(commit)}", commit)
    repository.run("config", f"branch.{name}.returnTo", repository.branch)
    switch(repository, name, commit)
    return name


def unused_branch(repository: Repository, name: str, commit: str) -> str:
    """This name, or the like, for a branch at a commit: one that does not hold other work."""
    candidate, number = name, 1
    while repository.resolve(f"refs/heads/{candidate}") not in (None, commit):
        number += 1
        candidate = f"{name}-{number}"
    return candidate


def fast_forward(repository: Repository, commit: str) -> None:
    """Advance the branch that is checked out to a commit that contains it. Uncommitted edits stay, or it refuses."""
    before = repository.head()
    if before != commit:
        options = ("--quiet", "--ff-only", "--no-squash", "--no-autostash", "--no-overwrite-ignore")
        _move(repository, before, commit, "merge", *options, commit)
        repository.hook("post-merge", "0")


def switch(repository: Repository, branch: str, commit: str) -> None:
    """Check out a branch, made at or moved to a commit. What only that branch held must be safe elsewhere."""
    before = repository.head()
    _move(repository, before, commit, "checkout", "--quiet", "--no-overwrite-ignore", "-B", branch, commit, "--")
    repository.hook("post-checkout", before or "0" * len(commit), commit, "1")


def _move(repository: Repository, before: str | None, commit: str, *command: str) -> None:
    """Hooks run afterwards, because git would report a failed hook and a failed move in the same way."""
    following = submodules.to_update(repository, before, commit)
    try:
        with all_or_nothing(repository, before, commit):
            repository.run(*NO_HOOKS, *command)
    except Failure as failure:
        raise _stuck(repository, before, commit, failure) from failure
    repository.context.progress.changed = True
    submodules.update(repository, following)


def _stuck(repository: Repository, before: str | None, commit: str, failure: Failure) -> Failure:
    if repository.head() != before:
        return Failure(f"The folder moved to {short(commit)}, but some files did not follow. {failure}")
    stuck = f"The folder could not move to {short(commit)}."
    if edited := sorted(set(repository.changed(before, commit)).intersection(repository.uncommitted())):
        return Failure(
            f"{stuck} That would overwrite uncommitted work in {listed(edited)}. "
            "Sync commits the work first, and shelve sets it aside.",
            repository.offer("Sync", "sync"),
            repository.offer("Shelve it", "shelve"),
        )
    return Failure(f"{stuck} {failure}")
