"""Undo a checkout that stops halfway. Git leaves a mix of two commits, which the next sync would take for edits."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from stat import S_ISDIR

from onelane.jobs.steps.git.repository import NO_HOOKS, Repository


@contextmanager
def all_or_nothing(repository: Repository, before: str | None, after: str) -> Iterator[None]:
    """Put back the files that a block wrote, if it fails with the folder still at `before`."""
    root = Path(repository.root)
    stamps = {path: _stamp(root / path) for path in repository.changed(before, after)}
    try:
        yield
    except Exception:
        with repository.context.undoing():
            # Git writes a file only when it has seen that no work is in it, so these alone are safe to put back.
            written = [path for path, stamp in stamps.items() if _stamp(root / path) != stamp]
            if written and repository.head() == before:
                for path in written:
                    if not stamps[path]:
                        (root / path).unlink()
                _restore(repository, [path for path in written if stamps[path]])
        raise


def _restore(repository: Repository, paths: list[str]) -> None:
    if paths:
        options = ("--quiet", "--pathspec-from-file=-", "--pathspec-file-nul", "HEAD")
        repository.run(*NO_HOOKS, "--literal-pathspecs", "checkout", *options, stdin=os.fsencode("\0".join(paths)))


def _stamp(file: Path) -> tuple[int, int, int] | None:
    try:
        status = file.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return None if S_ISDIR(status.st_mode) else (status.st_ino, status.st_size, status.st_ctime_ns)
