"""Deploy one commit to a target, or roll the target back.

A question ends the job's turn and the step then starts again, so nothing changes until the question is behind it.
"""

from os.path import basename

from msgspec.structs import replace

from onelane.jobs.model.steps import Deploy
from onelane.jobs.secrets import is_env_file
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.deploy import choice, question, rollback
from onelane.jobs.steps.deploy.release import release
from onelane.jobs.steps.git import agreement, folder
from onelane.jobs.steps.git.check import check
from onelane.jobs.steps.git.repository import Repository, listed, short
from onelane.jobs.steps.halts import Failure


def deploy(step: Deploy, context: Context) -> None:
    try:
        (_roll_back if step.rollback else _go_forward)(step, context)
    except Failure as failure:
        if step.own_checkout:  # these would act on the project's folder, which is not the one in trouble
            failure.offers = tuple(offer for offer in failure.offers if not offer.line.startswith(("shelve ", "sync ")))
        raise


def _go_forward(step: Deploy, context: Context) -> None:
    repository = Repository(step.checkout, context)
    _refuse_unready(step, repository)
    commit, tip = choice.choose(step, repository)
    question.ask(step, repository, commit)
    if not step.ref:
        agreement.settle(repository, commit)
    _move(repository, commit, tip)
    check(repository, step.check, commit)
    release(step, repository, commit)


def _roll_back(step: Deploy, context: Context) -> None:
    """It neither fetches nor checks, so it works while the remote is away."""
    context.progress.missing = "not rolled back"
    way = rollback.find_way(step, context)
    repository = Repository(replace(step.checkout, branch=step.checkout.branch or way.branch), context)
    _refuse_unready(step, repository)
    if not repository.resolve(way.to):
        raise Failure(f"The last good deploy was {short(way.to)}, which {repository.folder} no longer has.")
    question.ask(step, repository, way.to, rollback.freeze_in_the_way(step, context))
    _move(repository, way.to, repository.resolve(f"refs/heads/{repository.branch}"))
    rollback.freeze(step, context, way)
    release(step, repository, way.to, rolled_back_from=way.leaving)


def _refuse_unready(step: Deploy, repository: Repository) -> None:
    """Find what would stop the deploy anyway, before anyone is asked to agree to it."""
    repository.context.secrets(step.script.secrets)
    folder.refuse_foreign_branch(repository)
    if paths := folder.uncommitted(repository):
        if all(is_env_file(basename(path)) for path in paths) and not repository.uncommitted(untracked=False):
            # Neither `ship` nor `shelve` would take it, so their buttons would lead in a circle.
            raise Failure(f"Git does not ignore {listed(paths)}, so a deploy could publish it. Add it to .gitignore.")
        raise choice.unfinished_work(step, f"uncommitted work in {listed(paths)}")


def _move(repository: Repository, commit: str, tip: str | None) -> None:
    """Check the commit out: on the project's branch if it lies on the way to the tip, else on a branch of its own."""
    context, branch = repository.context, repository.branch
    context.progress.commit = commit
    local = repository.resolve(f"refs/heads/{branch}")
    ahead = repository.is_ancestor(local, commit) if local else commit == tip
    if ahead and tip and repository.is_ancestor(commit, tip):
        folder.return_to_branch(repository)
        folder.fast_forward(repository, commit)
        if commit != tip:
            context.progress.notes.append(f"The folder stays on {short(commit)}. {branch} has newer commits.")
    elif commit == tip and choice.squashed_in(repository, local, tip):
        folder.return_to_branch(repository)
        folder.switch(repository, branch, commit)
    else:
        parked = folder.park(repository, commit)
        context.progress.notes.append(f"The folder stays on {short(commit)}, on {parked}, until a job needs {branch}.")
    # A hook may have written files, or a submodule may not have followed.
    if repository.head() != commit or repository.uncommitted(untracked=False):
        raise Failure(f"After moving to {short(commit)}, {repository.folder} does not match it. Look at it with git.")
