"""Deploy one commit to a target, or roll the target back. The project's folder is only read.

A question ends the job's turn and the step then starts again, so nothing changes until the question is behind it.
"""

from msgspec.structs import replace

from onelane.jobs.checkouts.copies import Copies
from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.git.repository import Repository
from onelane.jobs.model.steps import Deploy
from onelane.jobs.steps import approval
from onelane.jobs.steps.check import check
from onelane.jobs.steps.context import Context, perform
from onelane.jobs.steps.deploy import local_work, question, rollback, select_commit
from onelane.jobs.steps.deploy.release import release, target_folder


@perform.register
def deploy(step: Deploy, context: Context) -> None:
    if step.own_checkout:
        step = replace(step, path=step.checkout.path)
    context.secrets(step.script.secrets)  # what would stop it anyway is found before anyone is asked to agree
    (_roll_back if step.rollback else _go_forward)(step, context)


def _go_forward(step: Deploy, context: Context) -> None:
    rollback.give_way(step, context)
    mirror = select_commit.mirror_for(step, context)
    if not (commit := select_commit.choose(step, mirror)):
        return
    if step.beside_shell:
        local_work.refuse(step, mirror, commit)
    folder, copies = target_folder(step, mirror), Copies(mirror, step.checkout.copy + step.copy)
    question.ask_about_folder(step, mirror, folder)
    question.ask(step, mirror, commit)
    if not step.ref:
        approval.settle(mirror, commit)
    context.progress.commit = commit
    check(mirror, step.check, commit)
    release(step, mirror, commit, folder, copies)
    local_work.report(step, mirror, commit)


def _roll_back(step: Deploy, context: Context) -> None:
    """It neither fetches nor checks, so it works while the remote is away."""
    if not (way := rollback.find_way(step, context)):
        return
    mirror = Mirror(Repository(replace(step.checkout, branch=step.checkout.branch or way.branch), context))
    folder, copies = target_folder(step, mirror), Copies(mirror, step.checkout.copy + step.copy)
    mirror.take(way.to, str(folder))
    question.ask_about_folder(step, mirror, folder)
    question.ask(step, mirror, way.to, rollback.freeze_in_the_way(step, context))
    context.progress.commit, context.progress.undoing = way.to, None
    rollback.freeze(step, context, way)
    release(step, mirror, way.to, folder, copies, rolled_back_from=way.leaving)
