"""Bring the remote's commits into the folder, under any local ones."""

from onelane.jobs.git import pull_request
from onelane.jobs.git.folder import fast_forward, require_branch, reset
from onelane.jobs.git.index import scratch_index
from onelane.jobs.git.rebase import Conflict, merged, rebased
from onelane.jobs.git.remote import fetch
from onelane.jobs.git.repository import Repository
from onelane.jobs.model import events
from onelane.jobs.model.steps import Gate, Pull
from onelane.jobs.steps import approval
from onelane.jobs.steps.context import Context, open_repository, perform
from onelane.jobs.steps.errors import StepFailed, offers
from onelane.jobs.text import counted


@perform.register
def pull(step: Pull, context: Context) -> None:
    with context.activity("pull") as activity:
        repository = open_repository(step.clone, context)
        require_branch(repository)
        theirs, project = fetch(repository), step.clone.project
        if pulled := catch_up(repository, theirs, step.task_gates, context) if theirs else None:
            activity.note = counted(pulled, "commit")
        result = events.Pulled(project, pulled) if repository.remote else events.NoRemote(project, pushing=False)
        context.progress.done.append(result)
        context.progress.commit = repository.local_tip()


def catch_up(repository: Repository, theirs: str, gates: tuple[Gate, ...], context: Context) -> int:
    """Make the folder's branch contain the remote's commit, or change nothing. Return how many commits it gained."""
    approval.require_approved(repository, theirs, gates, context)
    ours = repository.local_tip()
    if not (gained := repository.count(theirs, *([f"^{ours}"] if ours else []))):
        return 0
    if not ours or repository.is_ancestor(ours, theirs):
        fast_forward(repository, ours, theirs)
    else:
        try:
            combined = _combine(repository, ours, theirs)
        except Conflict as conflict:
            explanation = f"Your edit to {conflict}. The folder is as it was, and your work is safe in it."
            raise StepFailed(explanation, *offers(repository.clone.project, "shelve")) from conflict
        with scratch_index(repository) as index:
            reset(index, ours, combined, holding=ours)
    context.progress.changed = True
    return gained


def _combine(repository: Repository, ours: str, theirs: str) -> str:
    proposed = pull_request.latest(repository)
    if proposed and not pull_request.is_merged(repository, proposed, theirs):
        return merged(repository, ours, theirs)  # rebased, its commits could reach the pull request only by force
    squashed = proposed and not repository.is_ancestor(proposed.commit, theirs)
    return rebased(repository, ours, theirs, since=proposed.commit if proposed and squashed else None)
