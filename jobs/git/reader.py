"""Read a project's folder for `diff` and `status`: without its lock, and changing no file, branch or index."""

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from pathlib import Path

from onelane.jobs.git.command import FETCH, LARGE, GitError, excluding, over
from onelane.jobs.git.patterns import commits_under
from onelane.jobs.git.repository import Caller, Repository
from onelane.jobs.model import Clone
from onelane.jobs.process.executor import DirectExecutor
from onelane.jobs.secrets.known import keeps_secrets
from onelane.jobs.text import short

_REMOTE_WAIT = 5  # seconds, for all that one reader asks of the remote
_LARGEST_PATCH = 2_000_000
_MOST_COMMITS = 30_000
_SEEN = "refs/onelane/seen"  # not the remote-tracking branches, which a job or a person may be fetching


class _Enough(Exception):
    """Stops git once it has printed as much as is wanted."""


class Reader(Repository):
    """A project's folder, and the commits in its `mirror`, which may have been deployed."""

    def __init__(self, clone: Clone, mirror: Path, mask: Callable[[str], str] = str) -> None:
        caller = Caller(mask=lambda text: mask(_readable(text)))
        super().__init__(clone, DirectExecutor(time_limit=_REMOTE_WAIT), caller)
        self.options = ("-c", "diff.autoRefreshIndex=false")
        self._mirror = mirror
        try:
            self.remote  # noqa: B018
        except GitError:  # none of several is chosen, but the folder's own work can be shown all the same
            self.remote = None

    @cached_property
    def with_mirror(self) -> Repository:
        """The folder with the mirror's commits as its own. Never fetch through it: git would leave those out."""
        both = copy(self)
        if self._mirror.is_dir():
            both.env = self.env | {"GIT_ALTERNATE_OBJECT_DIRECTORIES": str(self._mirror / "objects")}
        return both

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

    def behind(self, commit: str, tip: str, paths: Sequence[str] = ()) -> int:
        """How many commits under `paths` a tip has, and this commit lacks."""
        return len(commits_under(self.with_mirror, paths, tip, f"^{commit}"))

    def commits(self, *revisions: str, paths: Sequence[str] = ()) -> list[str]:
        """A line for each commit that `git rev-list REVISIONS` names, and that changes a file under `paths`.

        A revision that is missing counts for nothing.
        """
        both, arguments = self.with_mirror, [f"--max-count={_MOST_COMMITS}", "--ignore-missing", *revisions]
        if self.object_format == "sha1":  # GitPython's objects know no other
            from onelane.jobs.git import log

            subjects = log.subjects(self.root, arguments, both.env)
        else:
            rows = _readable(both.output("log", "--format=%H %s", "-z", *arguments, "--")).split("\0")[:-1]
            subjects = dict(row.partition(" ")[::2] for row in rows)
        shown = commits_under(both, paths, *arguments) if paths and subjects else subjects
        return [f"{short(commit)} {subjects[commit]}" for commit in shown if commit in subjects]

    def status(self) -> str:
        """The uncommitted files, as `git status --porcelain` lists them."""
        return _readable(self.output("status", "--porcelain", "--untracked-files=all"))

    def patch(self) -> str:
        """The uncommitted edits, but for large files, which it only names.

        Files that keep secrets are left out, since nothing knows their old values.
        """
        tracked = self.output_list("ls-files", "--with-tree=HEAD", "-z")
        touched = self.changed_sizes("diff-index", "HEAD")  # by their times, and so perhaps with the same content
        large = [path for path, size in touched.items() if max(size, self.size_in_folder(path)) > LARGE]
        named = [path for path in self.uncommitted(untracked=False) if path in large] if large else []
        shown = excluding([*filter(keeps_secrets, tracked), *large])
        patch = bytearray(os.fsencode("".join(f"[{path} is {over(LARGE)}, so it is not shown]\n" for path in named)))

        def collect(data: bytes) -> None:
            patch.extend(data)
            if len(patch) > _LARGEST_PATCH:  # cut at a line's end, since half a secret would not be masked
                patch[patch.rfind(b"\n", 0, _LARGEST_PATCH) + 1 :] = b"[cut at %d MB]" % (_LARGEST_PATCH // 10**6)
                raise _Enough

        with suppress(_Enough):
            self.output("diff", "--no-ext-diff", "--no-textconv", "HEAD", "--", *shown, listen=collect)
        return patch.decode(errors="replace").removesuffix("\n")

    def _last_moved(self, ref: str) -> float:
        """When a ref was last known to be true. One that has never moved is as old as the clone."""
        with suppress(OSError):
            return (self.common_directory / "logs" / ref).stat().st_mtime
        return min(entry.stat().st_mtime for entry in self.common_directory.iterdir() if entry.is_dir())


def _readable(output: str) -> str:
    """Git's output with a mark for each byte that is not UTF-8, which no message could carry."""
    return os.fsencode(output).decode(errors="replace")
