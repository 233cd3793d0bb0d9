"""Reading a git repository without its lock, and without changing anything in it."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Hooks export these, and each would make git read some other repository than the one that it is asked about.
_REDIRECTS = frozenset(
    {
        "GIT_ALTERNATE_OBJECT_DIRECTORIES",
        "GIT_COMMON_DIR",
        "GIT_DIR",
        "GIT_GRAFT_FILE",
        "GIT_IMPLICIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "GIT_NAMESPACE",
        "GIT_OBJECT_DIRECTORY",
        "GIT_PREFIX",
        "GIT_SHALLOW_FILE",
        "GIT_WORK_TREE",
    }
)
QUIET = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}
_OPTIONS = ("-c", "diff.autoRefreshIndex=false", "-c", "core.quotePath=false", "-c", "color.ui=false")


class RepoError(Exception):
    """Git could not answer. The message is its own."""


def command(path: Path, *arguments: str, also: Path | None = None) -> list[str]:
    """GitPython can only add variables, so `env` removes them. It also ignores a missing folder, and `-C` does not."""
    unset = [part for name in os.environ if name in _REDIRECTS or name.startswith("SLACK_") for part in ("-u", name)]
    objects = [f"GIT_ALTERNATE_OBJECT_DIRECTORIES={also / 'objects'}"] if also and also.is_dir() else []
    return ["/usr/bin/env", *unset, *objects, "git", "-C", str(path.absolute()), *_OPTIONS, *arguments]


def read(path: Path, *arguments: str, limit: int | None = None, also: Path | None = None) -> str:
    """What `git ARGUMENTS` prints in a folder, less its final newline, or the first `limit` bytes of that.

    `also` is a bare repository whose commits count as the folder's own.
    """
    try:
        import git  # slow to import, and raises when the git program is missing
    except ImportError as error:
        raise RepoError("git was not found. Install it, or add its folder to PATH.") from error

    running = git.Git(path).execute(command(path, *arguments, also=also), as_process=True, env=QUIET)
    process = running.proc
    assert process and process.stdout and process.stderr
    # Warnings are drained alongside, or git would stall on a full pipe while its output is being waited for.
    with process, ThreadPoolExecutor(1) as pool:
        complaint = pool.submit(process.stderr.read)
        output: bytes = process.stdout.read(-1 if limit is None else limit)
        cut_short = bool(process.stdout.read(1))
        process.stdout.close()  # git, and any filter that it started, ends at its next write
    if process.returncode and not cut_short:
        message = complaint.result().decode(errors="replace").strip().removeprefix("fatal: ")
        raise RepoError(message or f"git exited with {process.returncode}.")
    text = output.decode(errors="replace")
    return text if cut_short else text.removesuffix("\n")


def common_directory(path: Path) -> Path:
    """The `.git` folder of the repository that a folder belongs to, which all of its worktrees share."""
    # The usual layout needs no git process, which keeps a hundred projects quick to load.
    if os.path.isfile(path / ".git" / "HEAD"):
        return (path / ".git").resolve()
    return Path(read(path, "rev-parse", "--path-format=absolute", "--git-common-dir")).resolve()


def folder_fault(path: Path) -> str | None:
    """Why a folder cannot be a project's, with the remedy. None if it can."""
    if os.path.exists(path / ".git"):
        return None
    if not os.path.isdir(path):
        return f"There is no folder {path}. Clone the repository there, or correct `path` in onelane.toml."
    if top := next((parent for parent in path.parents if os.path.exists(parent / ".git")), None):
        return f"{path} is only a folder inside the repository {top}. Use that as `path`, and cd in steps."
    return f"{path} is not a git repository with files. Give the folder of a clone as `path`, or run `git init` there."
