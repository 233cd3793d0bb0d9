"""Work that is in the project's folder and not in a deploy: say so, or refuse if a task's shell lines would see it."""

from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.model import Command, Deploy, Offer, events
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.stopping import StepFailed, offers
from onelane.jobs.text import counted, listed, short


def note_local_work(step: Deploy, mirror: Mirror, commit: str, context: Context) -> None:
    """Record the work that is in the project's folder, and not in the commit that was deployed."""
    paths, commits = mirror.folder_status.uncommitted, _unpublished(mirror, commit)
    if paths or commits:
        current, project = mirror.project.current_branch(), step.clone.project
        on_branch, names = current == mirror.branch, events.Names.of(paths)
        context.record(events.LocalWorkLeftOut(project, names, commits, bool(mirror.remote), current, on_branch))
        if on_branch and step.follows_branch and not step.after:  # `ship` refuses a branch that is not the project's
            context.progress.offers.append(Offer("Ship", Command("ship", project, step.target)))


def refuse_local_work(step: Deploy, mirror: Mirror, commit: str) -> None:
    """Fail unless the folder is clean and at the commit, so that a task's shell lines see the code that it deploys."""
    project, head = mirror.project, mirror.project.head()
    need = f"This task runs shell lines in the folder of {step.clone.project}, so that must be exactly {short(commit)}."
    paths, commits = project.uncommitted(), _unpublished(mirror, commit)
    facts = [f"uncommitted work in {listed(paths)}"] if paths else []
    facts += [counted(commits, "unpushed commit" if mirror.remote else "unmerged commit")] if commits else []
    if work := ", and ".join(facts):
        raise StepFailed(f"{need} It has {work}.", *offers(step.clone.project, "sync", "shelve"))
    if head != commit:
        pull = offers(step.clone.project, "pull") if step.follows_branch else []
        remedy = 'Pull first, or start the task with { do = "pull" }.' if pull else "Check that out there."
        raise StepFailed(f"{need} It is at {short(head or 'nothing')}. {remedy}", *pull)


def _unpublished(mirror: Mirror, commit: str) -> int:
    """How many commits only the folder has. What is in a pull request counts as pushed."""
    ours = ("--ignore-missing", "HEAD", f"refs/heads/{mirror.branch}")
    published = ("--not", commit, mirror.tip or commit, "--remotes", "--glob=refs/onelane/proposed", "--")
    both = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": str(mirror.git_directory / "objects")}
    return int(mirror.project.capture("rev-list", "--count", *ours, *published, env=both).stdout or 0)
