"""Run one of a task's shell lines. They see the project's folder, while a deploy takes a commit."""

from onelane.jobs.model import Deploy, InProject, Pull, Shell, Step
from onelane.jobs.process import shell_lines
from onelane.jobs.steps.approval import pinned_commit
from onelane.jobs.steps.context import Context, perform
from onelane.jobs.steps.deploy.local_work import refuse_local_work
from onelane.jobs.steps.deploy.release import mirror_for
from onelane.jobs.steps.shell import run_script

_CHANGING = {"pull", "merge", "rebase", "reset", "checkout", "switch", "stash", "commit", "push"}


@perform.register
def shell(step: Shell, context: Context) -> None:
    earlier = context.job.plan.steps[: context.plan_step]
    lines = [each for each in earlier if isinstance(each, Shell) and each.folder == step.folder]
    if not lines or _readies(lines[-1], step.folder):
        _refuse_for_deploy(step.folder, context)
    with context.activity(step.name):
        run_script(step.script, step.folder, context)


def _readies(step: Step, folder: str) -> bool:
    """Whether it is a line whose own git commands may make the folder clean and up to date."""
    if not (isinstance(step, Shell) and step.folder == folder):
        return False
    commands = shell_lines.commands("\n".join(step.script.lines))
    return any("git" in words and _CHANGING.intersection(words) for words in commands)


def _refuse_for_deploy(folder: str, context: Context) -> None:
    """Refuse now a folder that the task's deploy would refuse, since a line such as a migration cannot be undone."""
    later = context.job.plan.steps[context.plan_step :]
    on_git = [it for it in later if _readies(it, folder) or (isinstance(it, InProject) and it.clone.path == folder)]
    if not isinstance(deploy := next((each for each in on_git if not isinstance(each, Pull)), None), Deploy):
        return
    mirror = mirror_for(deploy, context)
    tip = mirror.fetch()
    # A pull may still bring the commit, and a line may still make the ref.
    settled = deploy is on_git[0] and deploy.follows_branch
    if commit := (pinned_commit(mirror, context) or tip) if settled else mirror.project.head():
        refuse_local_work(deploy, mirror, commit)
