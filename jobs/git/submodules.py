"""Keep submodules in step with the commit that is checked out."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onelane.jobs.git.command import GitError, error_message
from onelane.jobs.git.index import GITLINK, scratch_index
from onelane.jobs.git.move import move
from onelane.jobs.git.repository import Repository

_GITLINK = f"{GITLINK} commit "


def recorded(repository: Repository, tree: str | None) -> dict[str, str]:
    """The commit that a tree records for each repository inside it, by path."""
    if not tree or not repository.has_path(tree, ".gitmodules"):
        return {}
    entries = repository.output_list("ls-tree", "-r", "-d", "-z", tree)
    links = (entry.removeprefix(_GITLINK).split("\t", 1) for entry in entries if entry.startswith(_GITLINK))
    return {path: commit for commit, path in links}


@contextmanager
def following(repository: Repository, before: str | None, after: str) -> Iterator[None]:
    """Have the submodules follow the move that this block makes. One that someone put on another commit stays there."""
    new = recorded(repository, after)
    old = recorded(repository, before) if new else {}
    moved = (path for path, commit in new.items() if commit != old.get(path))
    due = [path for path in moved if not (inner := inner_repository(repository, path)) or inner.head() == old.get(path)]
    yield
    for path in due:
        try:
            if inner := inner_repository(repository, path):
                _check_out(inner, new[path])
            else:
                options = ("--init", "--recursive", "--progress")
                _download(repository, "submodule", "update", *options, "--", f":(literal){path}")
        except GitError as failure:
            raise GitError(
                f"The folder moved, but its submodule {path} could not follow. {failure} "
                "Once that is put right, run `git submodule update --init --recursive` in the folder."
            ) from failure


def _check_out(inner: Repository, commit: str) -> None:
    """Move a submodule to a commit. `git submodule update` will not do, since it overwrites ignored files."""
    if not inner.resolve(commit):
        options = ("--quiet", "--progress", "--no-recurse-submodules", "--end-of-options")
        _download(inner, "fetch", *options, inner.remote or "origin", commit)
    before = inner.head()
    with following(inner, before, commit):
        with scratch_index(inner) as index:
            move(index, None, before, commit, (before, commit))
        inner.run_hook("post-checkout", before or "0" * len(commit), commit, "1")


def _download(repository: Repository, *arguments: str) -> None:
    if (result := repository.try_remote("Its remote", *arguments)).code:
        raise GitError(error_message(result))


def checked_out(repository: Repository) -> Iterator[Repository]:
    """The submodules that are there, at any depth."""
    for _, inner in _present(repository):
        yield from (inner, *checked_out(inner))


def _present(repository: Repository) -> Iterator[tuple[str, Repository]]:
    if Path(repository.root, ".gitmodules").exists():
        for path in recorded(repository, "HEAD"):
            if inner := inner_repository(repository, path):
                yield path, inner


def edited(repository: Repository) -> list[str]:
    """The submodules with uncommitted work inside, which no commit of the outer repository takes."""
    return [path for path, inner in _present(repository) if inner.uncommitted()]


def refuse_behind(repository: Repository, unstaged: list[str]) -> None:
    """Fail if a submodule is behind, as after a plain `git pull`. Committing that would undo someone's update."""
    repositories = {path for path in unstaged if os.path.exists(os.path.join(repository.root, path, ".git"))}
    for path, commit in recorded(repository, "HEAD").items() if repositories else ():
        inner = inner_repository(repository, path) if path in repositories else None
        if inner and inner.head() != commit and not (inner.resolve(commit) and inner.count(f"{commit}..HEAD")):
            raise GitError(
                f"Nothing was committed: the submodule {path} is behind the commit that the project records. "
                "Run `git submodule update` in the folder or, to go back on purpose, `git add` it."
            )


def keep_on_branch(repository: Repository, branch: str, work: str, goal: str) -> None:
    """Give a branch to each submodule's commit that moving from `work` to `goal` would leave without one."""
    theirs = recorded(repository, goal)
    for path, commit in recorded(repository, work).items():
        if commit != theirs.get(path) and (inner := inner_repository(repository, path)) and inner.resolve(commit):
            inner.run("update-ref", f"refs/heads/{branch}", commit)


def inner_repository(repository: Repository, path: str) -> Repository | None:
    folder = Path(repository.root, path)
    return repository.open(folder) if (folder / ".git").exists() else None
