"""Put a commit that was made away from the project's folder on top of its branch, as `land` and `revert` do."""

from collections.abc import Callable
from contextlib import suppress

from onelane.jobs.git.folder import fast_forward, require_branch
from onelane.jobs.git.remote import Moved, fetch, push_commit
from onelane.jobs.git.repository import Repository
from onelane.jobs.model import Offer
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.forge.links import link_commit
from onelane.jobs.steps.stopping import FAILURES, StepFailed

_ATTEMPTS = 3


def latest(project: Repository) -> str:
    """The branch's latest commit. The folder's own commits count only where there is no remote."""
    if commit := fetch(project, accept_rewrite=True) if project.remote else project.local_tip():
        return commit
    sync = Offer.to("sync", project.clone.project)
    raise StepFailed(f"There is no commit on {project.branch} to start from. Sync makes the first.", sync)


def publish(project: Repository, build_on: Callable[[str], str], context: Context) -> tuple[str, str]:
    """Build a checked commit on the branch's latest and push it, afresh if the branch moves. It may raise Refused.

    Return the branch's commit before and after. `build_on` returns its argument if it has nothing to add.
    """
    for _ in range(_ATTEMPTS):
        commit = build_on(onto := latest(project))
        if commit != onto and not project.remote:
            require_branch(project)
            fast_forward(project, onto, commit)
        elif commit != onto and not _try_push(project, onto, commit, context):
            continue
        return onto, commit
    raise StepFailed(f"{project.branch} moved {_ATTEMPTS} times during the check. Try again when it is quieter.")


def _try_push(project: Repository, onto: str, commit: str, context: Context) -> bool:
    """Push, unless the branch has moved: had it been rewound during the check, this would restore what was removed."""
    if context.progress.checked and latest(project) != onto:
        return False
    with context.activity("push") as activity:
        try:
            push_commit(project, commit, project.branch)
        except Moved:
            activity.note = "overtaken"
            return False
    link_commit(project, commit, context)
    return True


def update_folder(project: Repository, commit: str, context: Context) -> None:
    """Fast-forward the project's folder if it can be. The commit is in, so nothing here fails the job."""
    ours = project.local_tip()
    if project.current_branch() != project.branch or not ours or project.is_ancestor(commit, ours):
        return
    with suppress(*FAILURES):
        require_branch(project)
        if project.is_ancestor(ours, commit):
            fast_forward(project, ours, commit)
            return
    context.note("folder behind")
