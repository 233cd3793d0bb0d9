"""Run one of a task's shell lines. They see the project's folder, while a deploy takes a commit."""

from onelane.jobs.model import Deploy, InProject, Pull, Shell
from onelane.jobs.steps.approval import pinned_commit
from onelane.jobs.steps.context import Context, perform
from onelane.jobs.steps.deploy.local_work import refuse_local_work
from onelane.jobs.steps.deploy.release import mirror_for
from onelane.jobs.steps.shell import run_script


@perform.register
def shell(step: Shell, context: Context) -> None:
    earlier = context.job.plan.steps[: context.plan_step]
    if not any(isinstance(each, Shell) and each.folder == step.folder for each in earlier):
        _refuse_for_deploy(step.folder, context)
    with context.activity(step.name):
        run_script(step.script, step.folder, context)


def _refuse_for_deploy(folder: str, context: Context) -> None:
    """Refuse now a folder that the task's deploy would refuse, since a line such as a migration cannot be undone."""
    later = context.job.plan.steps[context.plan_step :]
    in_folder = [each for each in later if isinstance(each, InProject) and each.clone.path == folder]
    if not isinstance(deploy := next((each for each in in_folder if not isinstance(each, Pull)), None), Deploy):
        return
    mirror = mirror_for(deploy, context)
    tip = mirror.fetch()
    # A pull may still bring the commit, and a line may still make the ref.
    settled = deploy is in_folder[0] and deploy.follows_branch
    if commit := (pinned_commit(mirror, context) or tip) if settled else mirror.project.head():
        refuse_local_work(deploy, mirror, commit)
