"""Keep the steps of one job to the commits that it pushed, deployed or had approved, although the remote moves on."""

from collections.abc import Iterable, Sequence
from zlib import crc32

from onelane.jobs.git.repository import Repository
from onelane.jobs.model.steps import Gate
from onelane.jobs.text import counted, listed

_SHOWN = 8


def settled(repository: Repository) -> str | None:
    """The commit that the job keeps to, if any. What it has just pushed holds for the project's every branch."""
    progress = repository.context.progress
    return progress.pushed.get(repository.clone.project) or progress.settled.get(_key(repository))


def settle(repository: Repository, commit: str) -> None:
    progress = repository.context.progress
    progress.pushed.pop(repository.clone.project, None)
    progress.settled[_key(repository)] = commit


def admit(repository: Repository, theirs: str, gates: Sequence[Gate]) -> None:
    """Call it before the remote's commit enters the folder. A task asks again if its question did not cover that."""
    if not (agreed := settled(repository)):
        return
    if gates and not repository.is_ancestor(theirs, agreed):
        _ask_again(repository, agreed, theirs, gates)
    settle(repository, theirs)


def _ask_again(repository: Repository, agreed: str, theirs: str, gates: Sequence[Gate]) -> None:
    """The job holds no lock while it asks, so the answer has to cover the folder as well."""
    head = repository.head() or agreed
    stamps, edited = edits(repository, untracked=False)
    local = commit_list(repository, theirs, head, "The folder has", "of its own")
    details = incoming(repository, agreed, theirs) + local + edited
    for gate in gates:
        text = f"Go on with {gate.subject} at {repository.describe(theirs)}?"
        repository.context.confirm(gate, pin(theirs, [head, *stamps]), text, details)


def pin(commit: str, conditions: Iterable[str]) -> str:
    """What a yes agrees to. An answer may give only a pin's start, so no whole pin is the start of another."""
    return f"{commit}-{crc32(repr(list(conditions)).encode()):08x}"


def edits(repository: Repository, *, untracked: bool) -> tuple[list[str], list[str]]:
    """Uncommitted work, as conditions for a pin and as lines for a question."""
    paths = repository.uncommitted(untracked=untracked)
    stamps = [f"{path} {repository.stamp(path)}" for path in paths]
    return stamps, [f"The folder has uncommitted work in {listed(paths)}."] if paths else []


def incoming(repository: Repository, ours: str | None, theirs: str) -> list[str]:
    return commit_list(repository, ours, theirs, "It brings in", f"from {repository.remote}")


def commit_list(repository: Repository, older: str | None, newer: str, before: str, after: str) -> list[str]:
    """The commits that only `newer` has, for a question: their number, between `before` and `after`, and the latest."""
    revisions = f"{older}..{newer}" if older else newer
    if not (total := repository.count(revisions)):
        return []
    latest = repository.read("rev-list", f"--max-count={_SHOWN}", revisions, "--").split()
    more = [f"and {total - _SHOWN:,} more"] if total > _SHOWN else []
    return [f"{before} {counted(total, 'commit')} {after}:", *map(repository.describe, latest), *more]


def _key(repository: Repository) -> str:
    return f"{repository.clone.project} {repository.branch}"
