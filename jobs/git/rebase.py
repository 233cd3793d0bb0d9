"""Rebase away from the folder, so that no conflict, cancellation or crash can leave it half done."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from onelane.jobs.git.command import HUGE, NO_HOOKS, GitError, error_message, over
from onelane.jobs.git.repository import Repository
from onelane.jobs.text import listed

_SETTINGS = (
    *NO_HOOKS,
    # Sparse, so that a large repository costs little more than a small one.
    *("-c", "core.sparseCheckout=true", "-c", "core.sparseCheckoutCone=false", "-c", "index.sparse=false"),
    # Left on, these would move other branches, fold commits together, or settle a conflict unseen.
    *("-c", "rebase.updateRefs=false", "-c", "rebase.autoSquash=false", "-c", "rerere.enabled=false"),
    # A line of a message that starts with # is text.
    *("-c", "commit.cleanup=verbatim"),
)


class Conflict(GitError):
    """Two edits do not fit together. The message is a clause: `pricing.tsx conflicts with 9c41e07 "New tiers"`."""


def rebased(repository: Repository, commit: str, onto: str, *, since: str | None = None) -> str:
    """A commit that has the work of `commit` on top of `onto`. No branch and no file changes.

    The work is the commits that neither `onto` nor `since` has. It may raise Conflict.
    """
    if repository.is_ancestor(onto, commit):  # a rebase would flatten a local merge, and repeat its conflicts
        return commit
    if repository.is_ancestor(commit, onto):
        return onto
    if repository.output("log", "--merges", "--remerge-diff", "--format=", "--name-only", f"{onto}..{commit}", "--"):
        return merged(repository, commit, onto)  # a rebase would drop what was edited in a local merge itself
    if repository.run_hook("pre-rebase", onto).code:
        raise GitError("The pre-rebase hook refused the rebase. The folder is as it was.")
    upstream = onto
    if since:  # a rebase leaves out what one commit has, so make one that has both
        upstream = repository.unsigned_commit(f"{onto}^{{tree}}", [onto, since])
    return _combined(repository, commit, onto, "rebase", "--merge", "--no-fork-point", "--onto", onto, upstream)


def merged(repository: Repository, commit: str, theirs: str) -> str:
    """Like `rebased`, but by a merge, which leaves every commit as it is."""
    message = f"Merge {repository.branch} from {repository.remote}"
    return _combined(repository, commit, theirs, "merge", "--no-ff", "-m", message, theirs)


def applied(repository: Repository, before: str, after: str, onto: str) -> tuple[str, list[str]]:
    """The tree of `onto` with the difference between a commit and a tree, and the paths in which that conflicts."""
    # Both sides get `before` for a parent, so nothing else comes along even if the branch was rewritten.
    sides = [repository.unsigned_commit(f"{side}^{{tree}}", [before]) for side in (onto, after)]
    if huge := _huge_to_merge(repository, *sides):
        raise GitError(
            f"{listed(huge)} is {over(HUGE)} and has changed on both sides, so onelane does not merge it. "
            "Leave that file out, or merge it with git in a terminal."
        )
    return merged_tree(repository, *sides)


def merged_tree(repository: Repository, ours: str, theirs: str) -> tuple[str, list[str]]:
    """The tree that a merge of two commits would have, and the paths in which they conflict."""
    result = repository.capture("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, theirs)
    if result.code not in (0, 1) or not result.stdout:
        raise GitError(error_message(result))
    tree, *conflicts = result.stdout.split("\0")[:-1]
    return tree, conflicts or ["a renamed folder"] * result.code


def _huge_to_merge(repository: Repository, ours: str, theirs: str) -> list[str]:
    """The huge files that two commits have each changed in their own way. Git would hold three versions of each."""
    base = repository.output_or_none("merge-base", ours, theirs) or repository.empty_tree()
    our_sizes, their_sizes = (repository.changed_sizes("diff-tree", "-r", base, side) for side in (ours, theirs))
    huge = [path for path in our_sizes if path in their_sizes and max(our_sizes[path], their_sizes[path]) > HUGE]
    return huge and sorted(set(huge).intersection(repository.changed(ours, theirs)))


def _combined(repository: Repository, ours: str, theirs: str, *command: str) -> str:
    if huge := _huge_to_merge(repository, ours, theirs):
        raise Conflict(f"{conflict(repository, huge, ours, theirs)}, since a file {over(HUGE)} is never merged")
    with _scratch(repository, ours) as scratch:
        # Git's account of a conflict stays out of the log: its advice is about a folder that is about to vanish.
        result = scratch.capture(*_SETTINGS, *command)
        if result.code == 0:
            return scratch.output("rev-parse", "HEAD")
        paths = scratch.unmerged()
    if not paths:
        raise GitError(f"The {command[0]} failed, and the folder is as it was. {error_message(result)}")
    raise conflict(repository, paths, ours, theirs)


def conflict(repository: Repository, paths: list[str], ours: str, theirs: str) -> Conflict:
    culprit = repository.output("rev-list", "-1", theirs, f"^{ours}", "--", f":(literal){paths[0]}") or theirs
    return Conflict(f"{listed(paths)} conflicts with {repository.describe(culprit)}")


@contextmanager
def _scratch(repository: Repository, commit: str) -> Iterator[Repository]:
    """A work tree that the repository does not list: a crash in `git worktree add` makes every later fetch fail.

    One name will do under the project's lock, and lets the next rebase clear away what a crash left.
    """
    folder = repository.git_directory / "onelane-rebase"
    own = folder / ".git"
    shutil.rmtree(folder, ignore_errors=True)
    try:
        for name in ("info", "reftable"):  # the second holds HEAD, in a repository that keeps its refs that way
            (own / name).mkdir(parents=True)
        (own / "commondir").write_bytes(bytes(repository.common_directory))
        (own / "HEAD").write_text(f"{commit}\n")
        (own / "info" / "sparse-checkout").write_text(".gitattributes\n")
        scratch = repository.open(folder)
        scratch.env["GIT_WORK_TREE"] = str(folder)  # whatever the copied settings say
        with suppress(FileNotFoundError):
            shutil.copy(repository.git_directory / "config.worktree", own)
        scratch.run(*_SETTINGS, "update-ref", "--no-deref", "HEAD", commit)
        scratch.run(*_SETTINGS, "read-tree", "-mu", "HEAD")
        yield scratch
    finally:
        shutil.rmtree(folder, ignore_errors=True)
