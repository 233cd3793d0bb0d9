"""Work that is in the project's folder, and not in the commit that is deployed."""

from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.model.command import Command, Offer
from onelane.jobs.model.steps import Deploy
from onelane.jobs.steps.errors import StepFailed
from onelane.jobs.text import counted, listed, short


def report(step: Deploy, mirror: Mirror, commit: str) -> None:
    """Have the card say what was left out."""
    if work := _work(mirror, commit, mirror.survey.uncommitted):
        progress, current = mirror.context.progress, mirror.project.current_branch()
        elsewhere = current != mirror.branch
        where = f", which is on {f'the branch {current}' if current else 'no branch'}" if elsewhere else ""
        if (note := f"Left out: {work}, in the folder of {step.checkout.project}{where}.") not in progress.notes:
            progress.notes.append(note)
        if not elsewhere and not step.ref:  # `ship` refuses a branch that is not the project's
            progress.offers.append(Offer("Ship", Command("ship", step.checkout.project, step.target)))


def refuse(step: Deploy, mirror: Mirror, commit: str) -> None:
    """Fail unless the folder is clean and at the commit, so that a task's shell lines see the code that it deploys."""
    project, head = mirror.project, mirror.project.head()
    need = (
        f"This task runs shell lines in the folder of {step.checkout.project}, so that must be exactly {short(commit)}."
    )
    if work := _work(mirror, commit, project.uncommitted()):
        raise StepFailed(f"{need} It has {work}.", project.offer("Sync", "sync"), project.offer("Shelve it", "shelve"))
    if head != commit:
        remedy = "Check that out there." if step.ref else 'Pull first, or start the task with { do = "pull" }.'
        offers = [] if step.ref else [project.offer("Pull", "pull")]
        raise StepFailed(f"{need} It is at {short(head or 'nothing')}. {remedy}", *offers)


def _work(mirror: Mirror, commit: str, paths: list[str]) -> str:
    """Such as `uncommitted work in a.txt, and 2 unpushed commits`. What is in a pull request counts as pushed."""
    ours = ("--ignore-missing", "HEAD", f"refs/heads/{mirror.branch}")
    published = ("--not", commit, mirror.tip or commit, "--remotes", "--glob=refs/onelane/proposed", "--")
    both = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": str(mirror.git_directory / "objects")}
    commits = int(mirror.project.capture("rev-list", "--count", *ours, *published, env=both).stdout or 0)
    facts = [f"uncommitted work in {listed(paths)}"] if paths else []
    facts += [counted(commits, "unpushed commit" if mirror.remote else "unmerged commit")] if commits else []
    return ", and ".join(facts)
