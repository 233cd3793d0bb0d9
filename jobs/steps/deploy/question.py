"""Ask before a deploy, showing what it adds to the last one and what it takes away."""

import time

from onelane.jobs.model.records import Freeze
from onelane.jobs.model.steps import Deploy, Gate
from onelane.jobs.steps.git.agreement import commit_list, pin
from onelane.jobs.steps.git.repository import Repository, short


def ask(step: Deploy, repository: Repository, commit: str, freeze: Freeze | None = None) -> None:
    """Return if no question is needed, or this very one has been answered."""
    context, project = repository.context, step.checkout.project
    own = step.gate or (Gate(f"rollback {project} {step.target}") if freeze else None)
    if not (gates := [gate for gate in (*step.task_gates, own) if gate]):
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
        last = f"the last deploy, {short(current.commit)}"
        removed = commit_list(repository, commit, current.commit, "It takes", f"off {last}")
        details = commit_list(repository, current.commit, commit, "It adds", f"to {last}") + removed
        if removed:  # a yes from before another deploy went out is no yes to undoing that one
            conditions.append(current.commit)
    if freeze:
        text = f"{freeze.describe(time.time()).rstrip('.')}. {text} That passes the freeze."
        conditions.append(str(freeze.since))
    context.progress.commit = commit
    for gate in gates:
        context.confirm(gate, pin(commit, conditions), text, details)
