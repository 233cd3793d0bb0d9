"""Rebase away from the folder, so that no conflict, cancellation or crash can leave it half done."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from onelane.jobs.steps.git.repository import NO_HOOKS, Repository, complaint, listed
from onelane.jobs.steps.halts import Failure

# The scratch work tree is sparse, so that a large repository costs no more than a small one.
_SPARSE = ("-c", "core.sparseCheckout=true", "-c", "core.sparseCheckoutCone=false", "-c", "index.sparse=false")
# Left on, these would move other branches, fold commits together, or settle a conflict unseen.
_PLAIN = ("-c", "rebase.updateRefs=false", "-c", "rebase.autoSquash=false", "-c", "rerere.enabled=false")
# A line of a message that starts with # is text.
_VERBATIM = ("-c", "commit.cleanup=verbatim")


class Conflict(Failure):
    """Two edits do not fit together. The message is a clause: `pricing.tsx conflicts with 9c41e07 "New tiers"`."""


def rebased(repository: Repository, commit: str, onto: str, *, since: str | None = None) -> str:
    """A commit that has the work of `commit` on top of `onto`. No branch and no file changes.

    The work is what `commit` adds to `since`, by default to `onto`. It raises Conflict, which has no offer.
    """
    if repository.is_ancestor(onto, commit):  # a rebase would flatten a local merge, and repeat its conflicts
        return commit
    if repository.is_ancestor(commit, onto):
        return onto
    if not repository.hook("pre-rebase", onto):
        raise Failure("The pre-rebase hook refused the rebase. The folder is as it was.")
    with _scratch(repository, commit) as scratch:
        options = ("--quiet", "--merge", "--no-autostash", "--no-fork-point", "--onto", onto, since or onto)
        result = scratch.attempt(*NO_HOOKS, *_SPARSE, *_PLAIN, *_VERBATIM, "rebase", *options)
        if result.code == 0:
            return scratch.read("rev-parse", "HEAD")
        paths = sorted({entry.partition("\t")[2] for entry in scratch.entries("ls-files", "--unmerged", "-z")})
    if not paths:
        raise Failure(f"The rebase failed, and the folder is as it was. {complaint(result)}")
    theirs = repository.read("rev-list", "-1", onto, f"^{commit}", "--", f":(literal){paths[0]}") or onto
    raise Conflict(f"{listed(paths)} conflicts with {repository.describe(theirs)}")


@contextmanager
def _scratch(repository: Repository, commit: str) -> Iterator[Repository]:
    """One name will do under the project's lock, and lets the next rebase clear away what a crash left."""
    folder = str(repository.git_directory / "onelane-rebase")
    shutil.rmtree(folder, ignore_errors=True)
    try:
        repository.run("worktree", "add", "--quiet", "--force", "--force", "--detach", "--no-checkout", folder, commit)
        scratch = Repository(repository.checkout, repository.context, folder)
        os.makedirs(scratch.git_directory / "info", exist_ok=True)
        (scratch.git_directory / "info" / "sparse-checkout").write_text(".gitattributes\n")
        scratch.run(*NO_HOOKS, *_SPARSE, "read-tree", "-mu", "HEAD")
        yield scratch
    finally:
        with repository.context.undoing():
            repository.capture("worktree", "remove", "--force", "--force", folder)
