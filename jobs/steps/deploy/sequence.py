"""Keep the steps of one job to one commit, although the remote may move between them."""

from onelane.jobs.model.change import Land
from onelane.jobs.model.job import AnyStep
from onelane.jobs.model.steps import Confirm, Deploy, Push
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.git.repository import Repository


def settle(repository: Repository, commit: str) -> None:
    """Note the commit of this branch that the job has had approved, or has deployed."""
    repository.context.progress.settled[_key(repository)] = commit


def settled(step: Deploy, repository: Repository) -> str | None:
    """The commit that this deploy has to take: one that the job has just pushed, had approved or deployed."""
    progress, steps = repository.context.progress, _steps(repository.context)
    found, undisturbed = None, True
    for earlier in reversed(steps[: _place(step, steps)]):
        if not (checkout := getattr(earlier, "checkout", None)):
            continue
        if checkout.project != step.checkout.project:
            undisturbed = False  # `progress.commit` is now that project's
        elif isinstance(earlier, Confirm) or takes_latest(earlier):
            found = progress.settled.get(_key(repository))
        else:
            return progress.commit if isinstance(earlier, Push | Land) and undisturbed else found
    return found


def takes_latest(step: AnyStep) -> bool:
    return isinstance(step, Deploy) and not step.ref and not step.rollback


def after(step: AnyStep, context: Context) -> list[AnyStep]:
    steps = _steps(context)
    return steps[_place(step, steps) + 1 :]


def _steps(context: Context) -> list[AnyStep]:
    return [step for stage in context.job.plan.stages for step in stage.steps]


def _place(step: AnyStep, steps: list[AnyStep]) -> int:
    return next(index for index, other in enumerate(steps) if other is step)  # two steps may be equal


def _key(repository: Repository) -> str:
    return f"{repository.checkout.project} {repository.branch}"
