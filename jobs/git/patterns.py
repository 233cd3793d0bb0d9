"""Find the commits and files that fall under a target's `paths`. Without any patterns, all of them do.

The patterns are written as in `.gitignore`, and the last one that matches a file decides.
"""

from collections.abc import Callable, Iterator, Sequence

from onelane.jobs.git.command import Git
from onelane.jobs.git.index import GITLINK

_RAW = ("-r", "-z", "--raw", "--no-renames", "--ignore-submodules=none")


def files_under(git: Git, patterns: Sequence[str], old: str, new: str) -> list[str]:
    """The files that differ between two commits or trees, whichever is the earlier."""
    return [path for _, path in _changes(git.output("diff-tree", *_RAW, old, new, "--"), patterns)]


def commits_under(git: Git, patterns: Sequence[str], *revisions: str) -> list[str]:
    """The commits of `git rev-list REVISIONS` that change such a file. A merge counts only for edits of its own."""
    if not patterns:
        return git.output("rev-list", *revisions, "--").split()
    output = git.output("log", *_RAW, "--format=%H", "--root", "-c", *revisions, "--")
    return list(dict.fromkeys(commit for commit, _ in _changes(output, patterns)))


def _changes(output: str, patterns: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each matching file in git's raw format, with the commit that it is listed under."""
    matches, entries, commit = _matcher(patterns), iter(output.split("\0")[:-1]), ""
    for entry in entries:
        if ":" not in entry:
            commit = entry.strip() or commit
        elif matches(path := next(entries), GITLINK in entry.replace(":", "").split()):
            yield commit, path


def _matcher(patterns: Sequence[str]) -> Callable[[str, bool], bool]:
    if not patterns:
        return lambda path, is_submodule: True
    from pathspec import PathSpec  # slow to import, and only monorepos need it

    spec = PathSpec.from_lines("gitignore", patterns)

    def matches(path: str, is_submodule: bool) -> bool:
        if not is_submodule:
            return spec.match_file(path)
        # Git lists a submodule as one file, which stands for all that is in it.
        return spec.match_file(f"{path}/") or any(each.lstrip("/").startswith(f"{path}/") for each in patterns)

    return matches
