"""Keep someone's files under a ref before they are overwritten or deleted, and tell the caller."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from onelane.jobs.git.command import NO_HOOKS
from onelane.jobs.git.index import scratch_index
from onelane.jobs.git.repository import Repository
from onelane.jobs.model import events

# Neither a missing identity nor a signing key may stand in the way of keeping work.
_AUTHOR = {f"GIT_{role}_{part}": "onelane" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}


def save(repository: Repository, tree: str, what: Sequence[str], parents: Iterable[str | None] = ()) -> None:
    """Keep a tree, and these commits with it. What the caller saved before is in the ref's history."""
    ref = f"refs/onelane/saved/{repository.caller.number}"
    commit = unsigned_commit(repository, tree, [*parents, repository.resolve(ref)])
    repository.run(*NO_HOOKS, "update-ref", ref, commit)
    repository.caller.note(events.Saved(ref, repository.root, events.Names.of(what)))


def save_file(repository: Repository, file: Path, path: str) -> None:
    """Keep a file that was taken from `path`, and cannot go back since another is there now."""
    if file.is_symlink():
        mode, blob = "120000", repository.output("hash-object", "-w", "--stdin", stdin=os.readlink(bytes(file)))
    else:
        mode, blob = "100644", repository.output("hash-object", "-w", f"--path={path}", "--", str(file))
    with scratch_index(repository) as index:
        repository.run("update-index", "--add", "--replace", "--cacheinfo", mode, blob, path, env=index.env)
        save(repository, index.tree(), [f"an earlier save of {path}"], [repository.head()])


def unsigned_commit(repository: Repository, tree: str, parents: Iterable[str | None]) -> str:
    """A commit for onelane's own use, which is never pushed."""
    options = [word for parent in dict.fromkeys(parents) if parent for word in ("-p", parent)]
    message = f"Kept by onelane, job {repository.caller.number}"
    return repository.output("commit-tree", "--no-gpg-sign", "-m", message, *options, tree, env=_AUTHOR)
