"""Ask before a task runs. The question names the code that it would run with, push or deploy, in every project."""

from itertools import dropwhile

from onelane.jobs.model.job import AnyStep
from onelane.jobs.model.steps import Checkout, Commit, Confirm, Deploy, Pull, Push, Shelve
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.git import agreement
from onelane.jobs.steps.git.remote import fetch
from onelane.jobs.steps.git.repository import Repository


def confirm(step: Confirm, context: Context) -> None:
    text = step.gate.subject[:1].upper() + step.gate.subject[1:]
    conditions: list[str] = []
    details: list[str] = []
    tips: list[tuple[Repository, str]] = []
    for checkout, steps in _checkouts(step, context).items():
        context.learn_secrets(checkout.path)
        repository = Repository(checkout, context)
        if head := repository.head():
            conditions.append(head)
            if checkout == step.checkout:
                text += f" at {repository.describe(head)}"
            else:
                details.append(f"{checkout.path} is at {repository.describe(head)}.")
        if any(not isinstance(each, Commit) for each in steps) and (tip := fetch(repository) or head):
            tips.append((repository, tip))
            if incoming := agreement.incoming(repository, head, tip):
                conditions.append(tip)
                details += incoming
        # Untracked files count only if the task commits them. A log that keeps growing would have it ask for ever.
        stamps, sentences = agreement.edits(repository, untracked=any(isinstance(each, Commit) for each in steps))
        conditions += stamps
        details += sentences
    context.confirm(step.gate, agreement.pin(next(iter(conditions), "task"), conditions), f"{text}?", details)
    for repository, tip in tips:
        agreement.admit(repository, tip, step.task_gates)
        agreement.settle(repository, tip)


def _checkouts(step: Confirm, context: Context) -> dict[Checkout, list[AnyStep]]:
    """The folders that the question covers, the task's own first, each with the steps to come there."""
    found: dict[Checkout, list[AnyStep]] = {step.checkout: []} if step.checkout else {}
    for later in dropwhile(lambda each: each is not step, context.job.plan.stages[context.job.stage].steps):
        if isinstance(later, Commit | Pull | Push | Shelve) or (isinstance(later, Deploy) and later.takes_latest):
            found.setdefault(later.checkout, []).append(later)
    return found
