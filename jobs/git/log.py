"""List commits with GitPython. It is slow to import, so this module is loaded only when commits are listed."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from onelane.jobs.git.command import GitError
from onelane.jobs.process.executor import NEVER_INHERITED

os.environ["GIT_PYTHON_REFRESH"] = "quiet"  # or without git, the import would fail
import git

del os.environ["GIT_PYTHON_REFRESH"]


class _Git(git.Git):
    """GitPython can only add variables, so `env` removes those that git must not inherit."""

    def execute(self, command: Sequence[str], **options: Any) -> Any:  # type: ignore[override]
        unset = [f"-u{name}" for name in os.environ if NEVER_INHERITED.fullmatch(name)]
        return super().execute(["/usr/bin/env", *unset, *command], **options)


class _Repo(git.Repo):
    GitCommandWrapperType = _Git


def subjects(folder: str, arguments: Sequence[str], env: Mapping[str, str]) -> dict[str, str]:
    """By ID, the subject of each commit that `git rev-list ARGUMENTS` names."""
    try:
        with _Repo(folder, expand_vars=False) as repo, repo.git.custom_environment(**env):
            return {commit.hexsha: _subject(commit) for commit in repo.iter_commits(arguments)}  # type: ignore[arg-type]
    except (git.GitError, ValueError, LookupError) as error:
        raise GitError(str(error)) from error


def _subject(commit: git.Commit) -> str:
    """A message's first paragraph on one line, like git's `%s`. GitPython takes one line, and misses `encoding`."""
    headers, _, message = bytes(commit.data_stream.read()).partition(b"\n\n")
    if encoding := re.search(rb"\nencoding (.+)", headers):
        with suppress(LookupError, ValueError):  # git too leaves what it cannot convert
            message = message.decode(encoding[1].decode()).encode()
    text = "\n".join(line.rstrip(" \t\r") for line in message.decode(errors="replace").split("\n"))
    return text.strip("\n").partition("\n\n")[0].replace("\n", " ")
