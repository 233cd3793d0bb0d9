"""Bring the project's folder to another commit of its branch, or say what is in the way."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from onelane.jobs.errors import explained
from onelane.jobs.git import submodules
from onelane.jobs.git.index import ScratchIndex, scratch_index
from onelane.jobs.git.move import Overtaken, move, recover
from onelane.jobs.git.repository import Repository
from onelane.jobs.git.swap import InTheWay
from onelane.jobs.steps.errors import StepFailed
from onelane.jobs.text import listed, short

_SHELVING = "onelane-shelving.json"


def require_branch(repository: Repository) -> None:
    """Fail if someone is halfway through a git command, or has checked out anything but the project's branch."""
    for each in (repository, *submodules.checked_out(repository)):
        recover(each)
    _refuse_half_written(repository)
    repository.refuse_unfinished()
    repository.wait_for_index()
    current, branch = repository.current_branch(), repository.branch
    folder = f"The folder of {repository.clone.project}"
    if not current:
        raise StepFailed(f"{folder} is on no branch (a detached head). Check out {branch} there, and try again.")
    if current != branch:
        raise StepFailed(
            f"{folder} is on the branch {current}, not on {branch}, and someone may be working there. "
            f"Check out {branch} when they are done, or set the project's `branch` in onelane.toml."
        )


def _refuse_half_written(repository: Repository) -> None:
    """0.1.0 let git write in the folder, and left this journal if it died meanwhile."""
    journal = repository.git_directory / "onelane-move.json"
    if journal.exists():
        raise StepFailed(
            f"A job died while it wrote {listed(list(json.loads(journal.read_text())[2]))}, which may be incomplete. "
            f"Look at them with `git diff`, restore those that you did not edit, and delete {journal}."
        )


@contextmanager
def shelving(repository: Repository, before: str | None, work: str | None, goal: str) -> Iterator[None]:
    """Take work out of the folder in this block. Only a crash leaves the record."""
    record = repository.git_directory / _SHELVING
    record.with_suffix(".draft").write_text(json.dumps([before, work, goal]))
    record.with_suffix(".draft").replace(record)
    try:
        yield
    finally:
        record.unlink()


def refuse_half_shelved(index: ScratchIndex, unstaged: list[str]) -> None:
    """A crashed shelve is undone, except in files that were edited since. Those may lack their part of the work."""
    repository = index.repository
    if not (record := repository.git_directory / _SHELVING).exists():
        return
    before, work, goal = json.loads(record.read_text())
    if before == goal or repository.head() != goal:  # or the shelve was done all the same
        edited = set(unstaged).intersection(repository.changed(work, goal), repository.changed(work, index.tree()))
        if edited:
            raise StepFailed(
                f"Nothing was committed: {listed(sorted(edited))} changed after a shelve was cut short, and may lack "
                "earlier work that the other files have. Shelve again, or look with `git diff` and `git add` it.",
                repository.offer("Shelve it", "shelve"),
            )
    record.unlink()


def fast_forward(repository: Repository, before: str | None, commit: str) -> None:
    """Advance the branch to a commit that contains it. Uncommitted edits stay, or it refuses."""
    if before != commit:
        with scratch_index(repository) as index:
            _move(index, before, commit, before)
        repository.hook("post-merge", "0")


def reset(index: ScratchIndex, before: str | None, commit: str, holding: str | None) -> None:
    """Put the branch on any commit, and its files in place of those of `holding`, which must be safe elsewhere."""
    _move(index, before, commit, holding)
    index.repository.hook("post-checkout", before or "0" * len(commit), commit, "1")


def _move(index: ScratchIndex, before: str | None, commit: str, holding: str | None) -> None:
    repository, stuck = index.repository, f"The folder could not move to {short(commit)}."
    following = submodules.to_update(repository, holding, commit)
    try:
        move(index, repository.branch, before, commit, (holding, commit))
    except Overtaken:
        raise
    except InTheWay as files:
        if repository.head() != before:
            raise Overtaken from files
        if ignored := repository.ignored(files.paths):
            raise StepFailed(
                f"{stuck} That would overwrite {listed(ignored)}, which git ignores. Move it away."
            ) from files
        raise StepFailed(
            f"{stuck} That would overwrite uncommitted work in {listed(files.paths)}. "
            "Sync commits the work first, and shelve sets it aside.",
            repository.offer("Sync", "sync"),
            repository.offer("Shelve it", "shelve"),
        ) from files
    except (StepFailed, OSError) as error:
        raise StepFailed(f"{stuck} {explained(error)}") from error
    repository.context.progress.changed = True
    submodules.update(repository, following)
