"""Keep the steps of one job to the commits that it pushed, deployed or had approved, although the remote moves on."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from stat import S_ISDIR
from zlib import crc32

from onelane.jobs.git.repository import Repository
from onelane.jobs.model.steps import Gate
from onelane.jobs.steps.context import Context
from onelane.jobs.text import counted, listed

_SHOWN = 8


def pinned_commit(repository: Repository, context: Context) -> str | None:
    """The commit that the job keeps to, if any. What it has just pushed holds for the project's every branch."""
    return context.progress.pushed.get(repository.clone.project) or context.progress.settled.get(_key(repository))


def pin_commit(repository: Repository, commit: str, context: Context) -> None:
    context.progress.pushed.pop(repository.clone.project, None)
    context.progress.settled[_key(repository)] = commit


def require_approved(repository: Repository, theirs: str, gates: Sequence[Gate], context: Context) -> None:
    """Ask a task's questions again if they did not cover the remote's commit. Call it before that enters the folder."""
    if not (agreed := pinned_commit(repository, context)):
        return
    if gates and not repository.is_ancestor(theirs, agreed):
        head = repository.head() or agreed  # the job holds no lock while it asks, so the answer covers the folder too
        stamps, edited = edits(repository, untracked=False)
        local = commit_list(repository, theirs, head, "The folder has", "of its own")
        details = incoming(repository, agreed, theirs) + local + edited
        for gate in gates:
            text = f"Go on with {gate.subject} at {repository.describe(theirs)}?"
            context.confirm(gate, fingerprint(theirs, [head, *stamps]), text, details)
    pin_commit(repository, theirs, context)


def fingerprint(commit: str, conditions: Iterable[str]) -> str:
    """What a yes agrees to. An answer may give only its start, so no whole one is the start of another."""
    return f"{commit}-{crc32(repr(list(conditions)).encode()):08x}"


def edits(repository: Repository, *, untracked: bool) -> tuple[list[str], list[str]]:
    """Uncommitted work, as conditions for a fingerprint and as lines for a question."""
    paths = repository.uncommitted(untracked=untracked)
    stamps = [f"{path} {_stamp(Path(repository.root, path))}" for path in paths]
    return stamps, [f"The folder has uncommitted work in {listed(paths)}."] if paths else []


def incoming(repository: Repository, ours: str | None, theirs: str) -> list[str]:
    return commit_list(repository, ours, theirs, "It brings in", f"from {repository.remote}")


def commit_list(repository: Repository, older: str | None, newer: str, before: str, after: str) -> list[str]:
    """The commits that only `newer` has, for a question: their number, between `before` and `after`, and the latest."""
    revisions = f"{older}..{newer}" if older else newer
    if not (total := repository.count(revisions)):
        return []
    latest = repository.output("rev-list", f"--max-count={_SHOWN}", revisions, "--").split()
    more = [f"and {total - _SHOWN:,} more"] if total > _SHOWN else []
    return [f"{before} {counted(total, 'commit')} {after}:", *map(repository.describe, latest), *more]


def _stamp(file: Path) -> str | None:
    """Something that changes whenever a file does. None if there is no such file."""
    try:
        status = file.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return None if S_ISDIR(status.st_mode) else f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"


def _key(repository: Repository) -> str:
    return f"{repository.clone.project} {repository.branch}"
