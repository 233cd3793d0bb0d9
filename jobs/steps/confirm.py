"""Ask before a task runs. The question names the code that it would run with, push or deploy, in every project."""

from itertools import dropwhile

from onelane.jobs.git.remote import fetch
from onelane.jobs.git.repository import Repository
from onelane.jobs.model.steps import AnyStep, Clone, Commit, Confirm, Deploy, Pull, Push, Shell, Shelve
from onelane.jobs.steps import approval
from onelane.jobs.steps.context import Context, open_repository, perform
from onelane.jobs.steps.deploy.deploy import mirror_for


@perform.register
def confirm(step: Confirm, context: Context) -> None:
    text = step.gate.subject[:1].upper() + step.gate.subject[1:]
    conditions: list[str] = []
    details: list[str] = []
    tips: list[tuple[Repository, str]] = []
    for clone, steps in _clones(step, context).items():
        context.learn_secrets(clone.path)
        deploys = [each for each in steps if isinstance(each, Deploy)]
        if len(deploys) == len(steps):  # the folder has no part in it
            if deploys and (tip := (mirror := mirror_for(deploys[0], context)).fetch()):
                conditions.append(tip)
                tips.append((mirror, tip))
                details.append(f"It deploys {mirror.describe(tip)} of {clone.project}.")
            continue
        repository = open_repository(clone, context)
        if head := repository.head():
            conditions.append(head)
            if clone == step.clone:
                text += f" at {repository.describe(head)}"
            else:
                details.append(f"{clone.path} is at {repository.describe(head)}.")
        if any(not isinstance(each, Commit | Shell) for each in steps) and (tip := fetch(repository) or head):
            tips.append((repository, tip))
            if tip != head and not any(isinstance(each, Pull | Push | Shelve) for each in steps):
                details.append(f"It deploys {repository.describe(tip)} of {clone.project}.")
            if incoming := approval.incoming(repository, head, tip):
                conditions.append(tip)
                details += incoming
        # Untracked files count only if the task commits them. A log that keeps growing would have it ask for ever.
        stamps, sentences = approval.edits(repository, untracked=any(isinstance(each, Commit) for each in steps))
        conditions += stamps
        details += sentences
    context.confirm(step.gate, approval.fingerprint(next(iter(conditions), "task"), conditions), f"{text}?", details)
    for repository, tip in tips:
        approval.require_approved(repository, tip, step.task_gates, context)
        approval.pin_commit(repository, tip, context)


def _clones(step: Confirm, context: Context) -> dict[Clone, list[AnyStep]]:
    """The folders that the question covers, the task's own first, each with the steps to come there."""
    found: dict[Clone, list[AnyStep]] = {step.clone: []} if step.clone else {}
    for later in dropwhile(lambda each: each is not step, context.job.plan.stages[context.job.stage].steps):
        if isinstance(later, Commit | Pull | Push | Shelve) or (isinstance(later, Deploy) and not later.ref):
            found.setdefault(later.clone, []).append(later)
        elif isinstance(later, Shell) and step.clone and later.folder == step.clone.path:
            found[step.clone].append(later)
    return found
