"""Ask before a deploy: about its commit, showing what that adds and takes away, and about a change of folder."""

import os
import time
from pathlib import Path

from onelane.jobs.checkouts.mirror import FolderStatus, Mirror
from onelane.jobs.git.repository import Repository
from onelane.jobs.model.records import Freeze
from onelane.jobs.model.steps import Deploy, Gate, Release, Rollback
from onelane.jobs.steps.approval import commit_list, fingerprint
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.stopping import FAILURES
from onelane.jobs.text import listed, short, span


def ask(step: Release, repository: Repository, commit: str, context: Context, freeze: Freeze | None = None) -> None:
    """Ask about releasing a commit, unless no question is needed or this very one has been answered."""
    project = step.clone.project
    undone = context.store.deploys.rollback_of(project, step.target, commit) if isinstance(step, Deploy) else None
    own = step.gate or (Gate(f"rollback {project} {step.target}") if freeze else None)
    if undone and isinstance(step, Deploy) and not step.insists:
        own = own or Gate(f"deploy {project} {step.target}")
    if not (gates := [gate for gate in (*step.task_gates, own) if gate]):
        return
    what, where = repository.describe(commit), f"{project} {step.target}"
    text = f"Roll {where} back to {what}?" if isinstance(step, Rollback) else f"Deploy {what} to {where}?"
    conditions = []
    current = context.store.deploys.current(project, step.target)
    if not current:
        details = [f"It is onelane's first deploy to {step.target}."]
    elif current.commit == commit:
        details = ["It is the same commit as the last deploy."]
    elif not repository.resolve(current.commit):
        details = [f"It replaces {short(current.commit)}, which onelane no longer has."]
    else:
        last = f"the last deploy, {short(current.commit)}"
        removed = commit_list(repository, commit, current.commit, "It takes", f"off {last}")
        details = commit_list(repository, current.commit, commit, "It adds", f"to {last}") + removed
        if removed:  # a yes from before another deploy went out is no yes to undoing that one
            conditions.append(current.commit)
    if freeze:
        text = f"{freeze.describe(time.time()).rstrip('.')}. {text} That passes the freeze."
        conditions.append(str(freeze.since))
    if undone:
        text = f"#{undone.job} rolled {short(commit)} back {span(time.time() - undone.at)} ago. {text}"
        conditions.append(str(undone.id))
    context.progress.commit = commit
    for gate in gates:
        context.confirm(gate, fingerprint(commit, conditions), text, details)


def ask_about_folder(step: Release, mirror: Mirror, folder: Path, context: Context) -> None:
    """Ask if the last deploy ran in another folder. A service may still run from that one, with its data."""
    name = f"{step.clone.project} {step.target}"
    if not (last := context.store.deploys.latest(step.clone.project, step.target)):
        return
    old = last.folder or step.path or step.clone.path
    if os.path.realpath(old) == os.path.realpath(folder):
        return
    try:
        left = FolderStatus(mirror.project.open(old)).ignored
    except FAILURES:
        left = []
    details = ["A service that runs from the old folder goes on running from there."]
    details += [f"Ignored files that stay behind: {listed(left, 20)}."] if left else []
    details += ["To stay there, decline, and make it the target's `path`. `copy` brings ignored files along."]
    text = f"{name} last ran in {old}. Run it in {folder} from now on?"
    context.confirm(Gate(f"move {name}", takes_yes=False), fingerprint("folder", [old, str(folder)]), text, details)
