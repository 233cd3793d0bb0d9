"""Run the project's `check`, once for each commit."""

from onelane.jobs.model.steps import Script
from onelane.jobs.steps.git.folder import uncommitted
from onelane.jobs.steps.git.repository import Repository, listed, short
from onelane.jobs.steps.halts import Failure
from onelane.jobs.steps.shell import run_script


def check(repository: Repository, script: Script | None, commit: str) -> None:
    """Return only if there is no check, or it has passed on exactly this commit, which must be checked out."""
    context = repository.context
    if not script or context.progress.checked == commit:
        return
    if work := uncommitted(repository):
        raise Failure(
            f"The check would not test {short(commit)} alone: the folder has uncommitted work in "
            f"{listed(work)}. Sync commits it too.",
            repository.offer("Sync", "sync"),
        )
    with context.mark("check"):
        try:
            run_script(script, repository.folder, context, {"ONELANE_COMMIT": commit})
        except Failure as failure:
            raise Failure(f"The check failed: {failure}", *failure.offers) from failure
        if repository.head() != commit:
            raise Failure(f"The folder moved off {short(commit)} during the check, so that commit is unchecked.")
        if edited := repository.uncommitted(untracked=False):
            raise Failure(
                f"{listed(edited)} changed during the check, so what passed is not {short(commit)}. "
                "The edits are in the folder, and sync commits them.",
                repository.offer("Sync", "sync"),
            )
    context.progress.checked = commit
