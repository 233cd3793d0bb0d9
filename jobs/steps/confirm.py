"""Ask before a task runs. In a project, the question names the code that it would run with."""

import os
from pathlib import Path

from onelane.jobs.model.steps import Commit, Confirm, Pull, Push
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.deploy import sequence
from onelane.jobs.steps.deploy.question import commit_list, pin
from onelane.jobs.steps.git.remote import fetch
from onelane.jobs.steps.git.repository import Repository, counted, listed


def confirm(step: Confirm, context: Context) -> None:
    action = step.gate.subject[:1].upper() + step.gate.subject[1:]
    if not step.checkout:
        context.confirm(step.gate, "task", f"{action}?")
        return
    repository = Repository(step.checkout, context)
    later = sequence.after(step, context)
    head = repository.head()
    conditions: list[str] = []
    details: list[str] = []

    tip = None
    if any(isinstance(each, Pull | Push) or sequence.takes_latest(each) for each in later):
        tip = fetch(repository) or head
    if tip and not (head and repository.is_ancestor(tip, head)):
        total, lines = commit_list(repository, head, tip)
        conditions.append(tip)
        details += [f"It brings in {counted(total, 'commit')} from {repository.remote}:", *lines]

    if edits := _edits(repository, untracked=any(isinstance(each, Commit) for each in later)):
        conditions += (_stamp(Path(repository.root, path)) for path in edits)
        details.append(f"The folder has uncommitted work in {listed(edits)}.")

    text = f"{action} at {repository.describe(head)}?" if head else f"{action}?"
    context.confirm(step.gate, pin(head or "empty", conditions), text, details)
    if tip:
        sequence.settle(repository, tip)


def _edits(repository: Repository, *, untracked: bool) -> list[str]:
    """Untracked files count only if the task commits them. A log that keeps growing would have it ask for ever."""
    new = repository.entries("ls-files", "-z", "--others", "--exclude-standard") if untracked else []
    return repository.uncommitted(untracked=False) + new


def _stamp(file: Path) -> str:
    """Something that changes whenever the file does."""
    return f"{file} {file.lstat().st_ctime_ns if os.path.lexists(file) else 'deleted'}"
