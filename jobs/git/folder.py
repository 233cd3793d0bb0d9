"""Bring the project's folder to another commit of its branch, or say what is in the way."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from onelane.jobs.errors import explained
from onelane.jobs.git import submodules
from onelane.jobs.git.command import GitError
from onelane.jobs.git.index import ScratchIndex, scratch_index, wait_for_index
from onelane.jobs.git.move import InTheWay, Overtaken, move, recover
from onelane.jobs.git.repository import LocalWorkError, Repository, write_whole
from onelane.jobs.text import listed, short

_SHELVING = "onelane-shelving.json"


class WouldOverwrite(LocalWorkError):
    """The commit changes files that have uncommitted edits."""


def require_branch(repository: Repository) -> None:
    """Fail if someone is halfway through a git command, or has checked out anything but the project's branch."""
    for each in (repository, *submodules.checked_out(repository)):
        recover(each)
    _refuse_half_written(repository)
    repository.refuse_unfinished()
    wait_for_index(repository)
    current, branch = repository.current_branch(), repository.branch
    folder = f"The folder of {repository.clone.project}"
    if not current:
        raise GitError(f"{folder} is on no branch (a detached head). Check out {branch} there, and try again.")
    if current != branch:
        raise GitError(
            f"{folder} is on the branch {current}, not on {branch}, and someone may be working there. "
            f"Check out {branch} when they are done, or set the project's `branch` in onelane.toml."
        )


def _refuse_half_written(repository: Repository) -> None:
    """Fail on the journal that 0.1.0, which let git write in the folder, left if it died meanwhile."""
    journal = repository.git_directory / "onelane-move.json"
    if journal.exists():
        raise GitError(
            f"A job died while it wrote {listed(list(json.loads(journal.read_text())[2]))}, which may be incomplete. "
            f"Look at them with `git diff`, restore those that you did not edit, and delete {journal}."
        )


@contextmanager
def shelving(repository: Repository, before: str | None, work: str | None, goal: str) -> Iterator[None]:
    """Keep a record while this block takes work out of the folder. Only a crash leaves it behind."""
    record = repository.git_directory / _SHELVING
    write_whole(record, json.dumps([before, work, goal]).encode())
    try:
        yield
    finally:
        record.unlink()


def refuse_half_shelved(index: ScratchIndex, unstaged: list[str]) -> None:
    """Fail if files were edited after a shelve crashed. Undoing it passed them over, so they may lack their work."""
    repository = index.repository
    if not (record := repository.git_directory / _SHELVING).exists():
        return
    before, work, goal = json.loads(record.read_text())
    if before == goal or repository.head() != goal:  # or the shelve was done all the same
        edited = set(unstaged).intersection(repository.changed(work, goal), repository.changed(work, index.tree()))
        if edited:
            raise LocalWorkError(
                repository.clone.project,
                f"Nothing was committed: {listed(sorted(edited))} changed after a shelve was cut short, and may lack "
                "earlier work that the other files have. Shelve again, or look with `git diff` and `git add` it.",
            )
    record.unlink()


def fast_forward(repository: Repository, before: str | None, commit: str) -> None:
    """Advance the branch to a commit that contains it. Uncommitted edits stay, or it refuses."""
    if before != commit:
        with submodules.following(repository, before, commit), scratch_index(repository) as index:
            _move(index, before, commit, before)
        repository.run_hook("post-merge", "0")


def reset(index: ScratchIndex, before: str | None, commit: str, holding: str | None) -> None:
    """Put the branch on any commit, and its files in place of those of `holding`, which must be safe elsewhere."""
    with submodules.following(index.repository, holding, commit):
        _move(index, before, commit, holding)
    index.repository.run_hook("post-checkout", before or "0" * len(commit), commit, "1")


def _move(index: ScratchIndex, before: str | None, commit: str, holding: str | None) -> None:
    """Move the branch and its files, and put a failure in words that say what to do."""
    repository, stuck = index.repository, f"The folder could not move to {short(commit)}."
    try:
        move(index, repository.branch, before, commit, (holding, commit))
    except Overtaken:
        raise
    except InTheWay as files:
        if repository.head() != before:
            raise Overtaken from files
        if ignored := repository.ignored(files.paths):
            raise GitError(
                f"{stuck} That would overwrite {listed(ignored)}, which git ignores. Move it away."
            ) from files
        raise WouldOverwrite(
            repository.clone.project,
            f"{stuck} That would overwrite uncommitted work in {listed(files.paths)}. "
            "Sync commits the work first, and shelve sets it aside, unless it is saved again meanwhile.",
        ) from files
    except (GitError, OSError) as error:
        raise GitError(f"{stuck} {explained(error)}") from error
