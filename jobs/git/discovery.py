"""Quick questions about a folder, from outside a job: which repository it belongs to, and whether that will do."""

import os
from pathlib import Path

from onelane.jobs.git.command import Git
from onelane.jobs.process.executor import DirectExecutor


def top_folder(path: Path) -> Path:
    """The top of the work tree that holds a folder."""
    return Path(_ask(path, "rev-parse", "--show-toplevel"))


def is_tracked(folder: Path, file: Path) -> bool:
    return bool(_ask(folder, "--literal-pathspecs", "ls-files", "--", str(file)))


def common_directory(path: Path) -> Path:
    """The `.git` folder of the repository that a folder belongs to, which all of its worktrees share."""
    # The usual layout needs no git process, which keeps a hundred projects quick to load.
    if os.path.isfile(path / ".git" / "HEAD"):
        return (path / ".git").resolve()
    return Path(_ask(path, "rev-parse", "--path-format=absolute", "--git-common-dir")).resolve()


def folder_fault(path: Path) -> str | None:
    """Why a folder cannot be a project's, with the remedy. None if it can."""
    if os.path.exists(path / ".git"):
        return None
    if not os.path.isdir(path):
        return f"There is no folder {path}. Clone the repository there, or correct `path` in onelane.toml."
    if top := next((parent for parent in path.parents if os.path.exists(parent / ".git")), None):
        return f"{path} is only a folder inside the repository {top}. Use that as `path`, and cd in steps."
    return f"{path} is not a git repository with files. Give the folder of a clone as `path`, or run `git init` there."


def _ask(folder: Path, *arguments: str) -> str:
    return Git(DirectExecutor(), "/").output("-C", str(folder.absolute()), *arguments)
