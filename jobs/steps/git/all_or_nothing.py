"""Undo a checkout that stops halfway. Git leaves a mix of two commits, which the next sync would take for edits."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from onelane.jobs.steps.git.index import scratch_index
from onelane.jobs.steps.git.repository import NO_HOOKS, Repository

_JOURNAL = "onelane-move.json"
_GIT_STARTS_WITHIN = 5  # seconds


class _Move(NamedTuple):
    before: str | None
    after: str
    stamps: dict[str, str | None]  # of each file that differs between them, as it was at the start


@contextmanager
def all_or_nothing(repository: Repository, before: str | None, after: str) -> Iterator[None]:
    """Put back the files that a block wrote, if it fails with the folder still at `before`."""
    move = _Move(before, after, {path: repository.stamp(path) for path in repository.changed(before, after)})
    journal = repository.git_directory / _JOURNAL
    draft = journal.with_suffix(".draft")
    draft.write_text(json.dumps(move))
    draft.replace(journal)
    try:
        yield
    except Exception:
        with repository.context.undoing():
            _remove_own_lock(repository, journal)
            # Git writes a file only when it has seen that no work is in it, so these alone are safe to put back.
            _put_back(repository, move, _written(repository, move))
        journal.unlink()
        raise
    journal.unlink()


def undo_interrupted(repository: Repository) -> None:
    """Do the same for a job that died in such a block. A file that someone has edited since then stays as it is."""
    journal = repository.git_directory / _JOURNAL
    if not journal.exists():
        return
    move = _Move(*json.loads(journal.read_text()))
    _remove_own_lock(repository, journal)
    if written := _written(repository, move):
        with scratch_index(repository) as index:
            repository.run("read-tree", move.after, env=index.env)
            edited = {*index.modified(), *repository.entries("ls-files", "-z", "--others", env=index.env)}
        _put_back(repository, move, [path for path in written if path not in edited or not repository.stamp(path)])
    journal.unlink()


def _remove_own_lock(repository: Repository, journal: Path) -> None:
    """A git that is killed outright leaves index.lock, which bears the time of its start."""
    lock = repository.lasting_index_lock()
    if lock and 0 <= lock.stat().st_mtime - journal.stat().st_mtime < _GIT_STARTS_WITHIN:
        lock.unlink()


def _written(repository: Repository, move: _Move) -> list[str]:
    if repository.head() != move.before:
        return []
    return [path for path, stamp in move.stamps.items() if repository.stamp(path) != stamp]


def _put_back(repository: Repository, move: _Move, paths: Sequence[str]) -> None:
    for path in paths:
        if not move.stamps[path]:
            Path(repository.root, path).unlink()
    if old := [path for path in paths if move.stamps[path]]:
        options = ("--quiet", "--pathspec-from-file=-", "--pathspec-file-nul", "HEAD")
        repository.run(*NO_HOOKS, "--literal-pathspecs", "checkout", *options, stdin=os.fsencode("\0".join(old)))
