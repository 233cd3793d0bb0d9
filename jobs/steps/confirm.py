"""Ask before a task runs. In a project, the question names the code that it would run with."""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from onelane.jobs.model.steps import Commit, Confirm, Pull, Push
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.deploy import sequence
from onelane.jobs.steps.deploy.question import commit_list
from onelane.jobs.steps.git.remote import fetch
from onelane.jobs.steps.git.repository import Repository, counted, listed, short


def confirm(step: Confirm, context: Context) -> None:
    action = step.gate.subject[:1].upper() + step.gate.subject[1:]
    if not step.checkout:
        context.confirm(step.gate, "task", f"{action}?")
        return
    repository = Repository(step.checkout, context)
    later = sequence.after(step, context)
    head = repository.head()
    pin, details = head or "empty", []

    tip = None
    if any(isinstance(each, Pull | Push) or sequence.takes_latest(each) for each in later):
        tip = fetch(repository) or head
    if tip and not (head and repository.is_ancestor(tip, head)):
        total, lines = commit_list(repository, head, tip)
        pin += f"-with-{short(tip)}"
        details += [f"It brings in {counted(total, 'commit')} from {repository.remote}:", *lines]

    if edits := _edits(repository, untracked=any(isinstance(each, Commit) for each in later)):
        pin += f"-edited-{_fingerprint(repository, edits)}"
        details.append(f"The folder has uncommitted work in {listed(edits)}.")

    context.confirm(step.gate, pin, f"{action} at {repository.describe(head)}?" if head else f"{action}?", details)
    if tip:
        sequence.settle(repository, tip)


def _edits(repository: Repository, *, untracked: bool) -> list[str]:
    """Untracked files count only if the task commits them. A log that keeps growing would have it ask for ever."""
    new = repository.entries("ls-files", "-z", "--others", "--exclude-standard") if untracked else []
    return repository.uncommitted(untracked=False) + new


def _fingerprint(repository: Repository, paths: list[str]) -> str:
    digest = sha256()
    for path in paths:
        digest.update(os.fsencode(path))
        with suppress(FileNotFoundError, NotADirectoryError):
            status = Path(repository.root, path).lstat()
            digest.update(f" {status.st_size} {status.st_ctime_ns}\0".encode())
    return digest.hexdigest()[:12]
