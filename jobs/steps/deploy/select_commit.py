"""Decide which commit a deploy takes."""

import re

from msgspec.structs import replace

from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.git.repository import Repository
from onelane.jobs.model import events
from onelane.jobs.model.command import Command, Offer
from onelane.jobs.model.steps import Deploy
from onelane.jobs.steps import approval
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.errors import StepFailed
from onelane.jobs.text import short

_COMMIT_ID = re.compile(r"[0-9a-fA-F]{4,64}")


def mirror_for(step: Deploy, context: Context) -> Mirror:
    """Where no remote names the branch, it must not be whichever one somebody has checked out just now."""
    project = Repository(step.clone, context)
    if not project.remote and not step.clone.branch:
        last = context.store.deploys.latest(step.clone.project, step.target)
        known = (name for name in (last and last.branch, "main", "master") if project.resolve(f"refs/heads/{name}"))
        project.clone = replace(step.clone, branch=next(known, None))
    return Mirror(project)


def choose(step: Deploy, mirror: Mirror) -> str | None:
    """The commit. None if the job's work has gone to a pull request, which is as far as it can take it."""
    tip = mirror.fetch(["*"] if step.ref else [step.only_branch or mirror.branch])
    commit = _named(step.ref, mirror) if step.ref else _latest(step, mirror, tip)
    if commit and step.only_branch and not _contains(mirror, mirror.resolve(f"refs/heads/{step.only_branch}"), commit):
        raise StepFailed(f"{step.target} takes only commits of {step.only_branch}, and {short(commit)} is not on it.")
    return commit


def _latest(step: Deploy, mirror: Mirror, tip: str | None) -> str | None:
    """The branch's tip, unless the job has pushed, deployed or had approved an earlier commit of it."""
    settled, project, branch = approval.settled(mirror), step.clone.project, mirror.branch
    if settled and not _contains(mirror, tip, settled):
        job, progress = mirror.context.job, mirror.context.progress
        offer = Offer(f"Deploy {branch}", Command("deploy", project, step.target))
        if not step.clone.protected:
            raise StepFailed(f"{step.target} deploys from {branch}, and {short(settled)} is not on it.", offer)
        if job.plan.stages[-1].steps[-1] is not step:  # what follows in a task counts on the deploy
            raise StepFailed(
                f"{project} is protected, so {short(settled)} has to be merged into {branch} first.", offer
            )
        progress.note(events.AwaitsMerge(branch))
        progress.offers.append(offer)
        return None
    if not tip:
        raise StepFailed(f"{project} has no commit on {branch} yet. Ship makes the first.")
    return settled or tip


def _contains(mirror: Mirror, tip: str | None, commit: str) -> bool:
    return tip == commit or bool(tip and mirror.resolve(commit) and mirror.is_ancestor(commit, tip))


def _named(ref: str, mirror: Mirror) -> str:
    """What a branch, tag or commit ID stands for on the remote. A local branch or tag of that name may be stale."""
    if not (remote := mirror.remote):
        if commit := mirror.project.resolve(ref):
            mirror.take(commit)
            return commit
        raise StepFailed(f"{mirror.clone.project} has no branch, tag or commit {ref}.")
    refs = mirror.read("for-each-ref", "--format=%(refname)", "refs/heads", "refs/tags").splitlines()
    names = {ref, f"refs/heads/{ref}", f"refs/tags/{ref}", f"refs/heads/{ref.removeprefix(f'{remote}/')}"}
    commits = {commit for name in names.intersection(refs) if (commit := mirror.resolve(name))}
    if len(commits) > 1:
        raise StepFailed(f"{ref} is both a branch and a tag on {remote}. Say refs/heads/{ref} or refs/tags/{ref}.")
    if commits:
        return commits.pop()
    commit = mirror.resolve(ref) if _COMMIT_ID.fullmatch(ref) else None
    if commit and not mirror.read("rev-list", "-1", commit, "--not", "--branches", "--tags", "--"):
        return commit
    raise StepFailed(f"{remote} has no branch, tag or commit {ref}. If it is only on this machine, push it first.")
