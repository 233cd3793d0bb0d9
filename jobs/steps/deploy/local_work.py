"""Work that is in the project's folder, and not in the commit that is deployed."""

from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.model import events
from onelane.jobs.model.command import Command, Offer
from onelane.jobs.model.events import Names
from onelane.jobs.model.steps import Deploy
from onelane.jobs.steps.errors import StepFailed
from onelane.jobs.text import counted, listed, short


def report(step: Deploy, mirror: Mirror, commit: str) -> None:
    """Have the card say what was left out."""
    paths, commits = mirror.survey.uncommitted, _unpublished(mirror, commit)
    if paths or commits:
        progress, current, project = mirror.context.progress, mirror.project.current_branch(), step.clone.project
        at_home = current == mirror.branch
        progress.note(events.LocalWorkLeftOut(project, Names.of(paths), commits, bool(mirror.remote), current, at_home))
        if at_home and not step.ref:  # `ship` refuses a branch that is not the project's
            progress.offers.append(Offer("Ship", Command("ship", project, step.target)))


def refuse(step: Deploy, mirror: Mirror, commit: str) -> None:
    """Fail unless the folder is clean and at the commit, so that a task's shell lines see the code that it deploys."""
    project, head = mirror.project, mirror.project.head()
    need = f"This task runs shell lines in the folder of {step.clone.project}, so that must be exactly {short(commit)}."
    paths, commits = project.uncommitted(), _unpublished(mirror, commit)
    facts = [f"uncommitted work in {listed(paths)}"] if paths else []
    facts += [counted(commits, "unpushed commit" if mirror.remote else "unmerged commit")] if commits else []
    if work := ", and ".join(facts):
        raise StepFailed(f"{need} It has {work}.", project.offer("Sync", "sync"), project.offer("Shelve it", "shelve"))
    if head != commit:
        remedy = "Check that out there." if step.ref else 'Pull first, or start the task with { do = "pull" }.'
        offers = [] if step.ref else [project.offer("Pull", "pull")]
        raise StepFailed(f"{need} It is at {short(head or 'nothing')}. {remedy}", *offers)


def _unpublished(mirror: Mirror, commit: str) -> int:
    """How many commits only the folder has. What is in a pull request counts as pushed."""
    ours = ("--ignore-missing", "HEAD", f"refs/heads/{mirror.branch}")
    published = ("--not", commit, mirror.tip or commit, "--remotes", "--glob=refs/onelane/proposed", "--")
    both = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": str(mirror.git_directory / "objects")}
    return int(mirror.project.capture("rev-list", "--count", *ours, *published, env=both).stdout or 0)
