"""Take a work tree's files, index and HEAD to another commit: all of them or none, whoever else is using it."""

from contextlib import ExitStack

from onelane.jobs.git.command import GitError
from onelane.jobs.git.index import ScratchIndex, release_lock
from onelane.jobs.git.repository import Repository
from onelane.jobs.git.swap import InTheWay, Swap


class Overtaken(GitError):
    """Someone has committed or switched branches since the job looked. Nothing changed, and it can look again."""

    def __init__(self) -> None:
        super().__init__("Someone kept using git in the folder meanwhile, so it was left as it is. Try again.")


def move(
    index: ScratchIndex, branch: str | None, before: str | None, after: str | None, files: tuple[str | None, str] | None
) -> None:
    """Move HEAD from `before` to `after`, on a branch or detached, and make `index` the real index.

    `files` is two trees. The files in which they differ go from the first to the second, and other edits stay.
    """
    repository, executor = index.repository, index.repository.executor
    with ExitStack() as stack:
        swap = files and stack.enter_context(Swap(repository).prepared(index, *files))
        executor.raise_if_stopped()
        stack.enter_context(executor.uncancellable())  # what is left is brief, and others wait for the index meanwhile
        staged = stack.enter_context(index.locked())
        refuse_overtaken(repository, branch, before)
        if swap and files:
            if both := staged & swap.paths:
                raise InTheWay(both)
            stack.enter_context(swap.applied(files[1]))
            index.refresh()
        with index.installed(after if after != before else None):
            if after and after != before:
                _update_head(repository, branch, before, after, pulled=bool(files))


def recover(repository: Repository) -> None:
    """Finish or undo a move in which a job died."""
    Swap(repository).recover()
    release_lock(repository)


def refuse_overtaken(repository: Repository, branch: str | None, before: str | None) -> None:
    """Fail if someone has moved HEAD since the job looked, or has left the branch or begun a merge on it."""
    if repository.head() != before or (branch and repository.current_branch() != branch):
        raise Overtaken
    if branch:
        repository.refuse_unfinished()


def _update_head(repository: Repository, branch: str | None, before: str | None, after: str, *, pulled: bool) -> None:
    """Set the ref only if it is still at `before`. Someone's commit does not hold the index while its hooks run."""
    lines = [f"update {f'refs/heads/{branch}' if branch else 'HEAD'} {after} {before or '0' * len(after)}\n"]
    lines += [f"update ORIG_HEAD {before}\n"] if before and pulled else []  # post-merge hooks read it
    reason = f"onelane: {repository.caller.label}"
    try:
        repository.run("update-ref", "--no-deref", "-m", reason, "--stdin", stdin="".join(lines).encode())
    except GitError:
        if repository.head() not in (before, after):
            raise Overtaken from None
        raise
