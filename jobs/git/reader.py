"""Read a project's folder for `diff`: without its lock, and without changing a file, a branch or the index.

Only the bot and the terminal load this module, since GitPython is slow to import.
"""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from onelane.jobs.git.command import FETCH, GitError
from onelane.jobs.git.patterns import commits_under
from onelane.jobs.git.repository import Caller, Repository
from onelane.jobs.model import Clone
from onelane.jobs.process.executor import NEVER_INHERITED, DirectExecutor
from onelane.jobs.secrets.known import keeps_secrets
from onelane.jobs.text import short

os.environ["GIT_PYTHON_REFRESH"] = "quiet"  # or without git, the import would fail, and every command with it
import git

del os.environ["GIT_PYTHON_REFRESH"]

_REMOTE_WAIT = 5  # seconds, for all that one reader asks of the remote
_LARGEST_PATCH = 2_000_000
_MOST_COMMITS = 30_000
_SEEN = "refs/onelane/seen"  # not the remote-tracking branches, which a job or a person may be fetching


class _Enough(Exception):
    """Stops git once it has printed as much as is wanted."""


class _Git(git.Git):
    """GitPython can only add variables, so `env` removes those that git must not inherit."""

    def execute(self, command: Sequence[str], **options: Any) -> Any:  # type: ignore[override]
        unset = [f"-u{name}" for name in os.environ if NEVER_INHERITED.fullmatch(name)]
        return super().execute(["/usr/bin/env", *unset, *command], **options)


class _Repo(git.Repo):
    GitCommandWrapperType = _Git


class Reader(Repository):
    """A project's folder. The commits in its `mirror`, which may have been deployed, count as its own."""

    def __init__(self, clone: Clone, mirror: Path) -> None:
        super().__init__(clone, DirectExecutor(time_limit=_REMOTE_WAIT), Caller())
        self.options = ("-c", "diff.autoRefreshIndex=false")
        self._mirror = mirror
        try:
            self.remote  # noqa: B018
        except GitError:  # none of several is chosen, but the folder's own work can be shown all the same
            self.remote = None

    def tips(self, branches: Collection[str]) -> tuple[dict[str, str], float | None]:
        """Fetch the branches, and return a ref for each.

        If that fails or is slow, the refs are what the folder last heard, and the time of that comes with them.
        """
        if not self.remote:
            return {branch: f"refs/heads/{branch}" for branch in branches}, None
        options = ("--prune", "--no-auto-maintenance", "--end-of-options")
        wanted = (f"+refs/heads/{branch}*:{_SEEN}/{branch}*" for branch in branches)
        with suppress(GitError, TimeoutError):
            self.run(*FETCH, *options, self.remote, *wanted)
            return {branch: f"{_SEEN}/{branch}" for branch in branches}, None
        refs = {branch: f"refs/remotes/{self.remote}/{branch}" for branch in branches}
        return refs, min(map(self._last_moved, refs.values()))

    def commits(self, *revisions: str, paths: Sequence[str] = ()) -> list[str]:
        """A line for each commit of `git rev-list REVISIONS` under `paths`. A missing revision counts for nothing."""
        arguments = [f"--max-count={_MOST_COMMITS}", "--ignore-missing", *revisions]
        env = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": str(self._mirror / "objects")} if self._mirror.is_dir() else {}
        under = set(commits_under(self, paths, *arguments, env=env)) if paths else None
        return [line for commit, line in self._lines(arguments, env) if under is None or commit in under]

    def _lines(self, arguments: list[str], env: dict[str, str]) -> list[tuple[str, str]]:
        """Each commit's ID, and its line."""
        if self.object_format != "sha1":  # GitPython's objects know no other
            rows = _readable(self.output("log", "--format=%H %h %s", *arguments, "--", env=env)).split("\n")
            return [row.partition(" ")[::2] for row in rows if row]
        try:
            with _Repo(self.root, expand_vars=False) as repo, repo.git.custom_environment(**env):
                commits = repo.iter_commits(arguments)  # type: ignore[arg-type]
                return [(commit.hexsha, f"{short(commit.hexsha)} {_subject(commit)}") for commit in commits]
        except (git.GitError, ValueError, LookupError) as error:
            raise GitError(str(error)) from error

    def status(self) -> str:
        """The uncommitted files, as `git status --porcelain` lists them."""
        return _readable(self.output("status", "--porcelain", "--untracked-files=all"))

    def patch(self) -> str:
        """The uncommitted edits. Files that keep secrets are left out, since nothing knows their old values."""
        tracked = self.output_list("ls-files", "--with-tree=HEAD", "-z")
        hidden = (f":(exclude,literal){path}" for path in tracked if keeps_secrets(path))
        patch = bytearray()

        def collect(data: bytes) -> None:
            patch.extend(data)
            if len(patch) > _LARGEST_PATCH:  # cut at a line's end, since half a secret would not be masked
                patch[patch.rfind(b"\n", 0, _LARGEST_PATCH) + 1 :] = b"[cut at %d MB]" % (_LARGEST_PATCH // 10**6)
                raise _Enough

        with suppress(_Enough):
            self.output("diff", "--no-ext-diff", "--no-textconv", "HEAD", "--", ".", *hidden, listen=collect)
        return patch.decode(errors="replace").removesuffix("\n")

    def _last_moved(self, ref: str) -> float:
        """When a ref was last known to be true. One that has never moved is as old as the clone."""
        with suppress(OSError):
            return (self.common_directory / "logs" / ref).stat().st_mtime
        return min(entry.stat().st_mtime for entry in self.common_directory.iterdir() if entry.is_dir())


def _subject(commit: git.Commit) -> str:
    """A message's first paragraph on one line, like git's `%s`. GitPython takes one line, and misses `encoding`."""
    headers, _, message = bytes(commit.data_stream.read()).partition(b"\n\n")
    if encoding := re.search(rb"\nencoding (.+)", headers):
        with suppress(LookupError, ValueError):  # git too leaves what it cannot convert
            message = message.decode(encoding[1].decode()).encode()
    text = "\n".join(line.rstrip(" \t\r") for line in message.decode(errors="replace").split("\n"))
    return text.strip("\n").partition("\n\n")[0].replace("\n", " ")


def _readable(output: str) -> str:
    """Git's output with a mark for each byte that is not UTF-8, which no message could carry."""
    return os.fsencode(output).decode(errors="replace")
