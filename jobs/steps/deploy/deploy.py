"""Deploy one commit to a target. The project's folder is only read.

A question ends the job's turn and the step then starts again, so nothing changes until the question is behind it.
"""

from onelane.jobs.checkouts.copies import Copies
from onelane.jobs.model.steps import Deploy
from onelane.jobs.steps import approval
from onelane.jobs.steps.check import check
from onelane.jobs.steps.context import Context, perform
from onelane.jobs.steps.deploy import local_work, question, select_commit
from onelane.jobs.steps.deploy.release import give_way, release, target_folder


@perform.register
def deploy(step: Deploy, context: Context) -> None:
    context.secrets(step.script.secrets)  # a missing one is found before anyone is asked to agree
    give_way(step, context)
    mirror = select_commit.mirror_for(step, context)
    if not (commit := select_commit.choose(step, mirror)):
        return
    if step.beside_shell:
        local_work.refuse(step, mirror, commit)
    folder, copies = target_folder(step, mirror), Copies(mirror, step.clone.copy + step.copy)
    question.ask_about_folder(step, mirror, folder)
    question.ask(step, mirror, commit)
    if not step.ref:
        approval.settle(mirror, commit)
    context.progress.commit = commit
    check(mirror, step.check, commit)
    release(step, mirror, commit, folder, copies)
    local_work.report(step, mirror, commit)
