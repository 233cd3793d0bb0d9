"""Ask before a deploy, showing what it adds to the last one and what it takes away."""

import time
from collections.abc import Iterable
from zlib import crc32

from onelane.jobs.model.records import Freeze
from onelane.jobs.model.steps import Deploy, Gate
from onelane.jobs.steps.git.repository import Repository, counted, short

_SHOWN = 8


def ask(step: Deploy, repository: Repository, commit: str, freeze: Freeze | None = None) -> None:
    """Return if no question is needed, or this very one has been answered."""
    context, project = repository.context, step.checkout.project
    gate = step.gate or (Gate(f"rollback {project} {step.target}") if freeze else None)
    if not gate:
        return
    what, where = repository.describe(commit), f"{project} {step.target}"
    text = f"Roll {where} back to {what}?" if step.rollback else f"Deploy {what} to {where}?"
    conditions = []
    current = context.store.deploys.current(project, step.target)
    if not current:
        details = [f"It is onelane's first deploy to {step.target}."]
    elif current.commit == commit:
        details = ["It is the same commit as the last deploy."]
    elif not repository.resolve(current.commit):
        details = [f"It replaces {short(current.commit)}, which the folder no longer has."]
    else:
        removed = _difference(repository, "takes {} off", commit, current.commit, current.commit)
        details = _difference(repository, "adds {} to", current.commit, commit, current.commit) + removed
        if removed:  # a yes from before another deploy went out is no yes to undoing that one
            conditions.append(current.commit)
    if freeze:
        text = f"{freeze.describe(time.time()).rstrip('.')}. {text} That passes the freeze."
        conditions.append(str(freeze.since))
    context.progress.commit = commit
    context.confirm(gate, pin(commit, conditions), text, details)


def pin(commit: str, conditions: Iterable[str]) -> str:
    """What a yes agrees to. An answer may give only a pin's start, so no whole pin is the start of another."""
    return f"{commit}-{crc32(repr(list(conditions)).encode()):08x}"


def commit_list(repository: Repository, older: str | None, newer: str) -> tuple[int, list[str]]:
    """How many commits `newer` has that `older` lacks, and a line for each of the latest."""
    revisions = f"{older}..{newer}" if older else newer
    total = repository.count(revisions)
    latest = repository.read("rev-list", f"--max-count={_SHOWN}", revisions, "--").split()
    return total, [*map(repository.describe, latest), *([f"and {total - _SHOWN:,} more"] if total > _SHOWN else [])]


def _difference(repository: Repository, verb: str, older: str, newer: str, last: str) -> list[str]:
    total, lines = commit_list(repository, older, newer)
    return [f"It {verb.format(counted(total, 'commit'))} the last deploy, {short(last)}:", *lines] if total else []
