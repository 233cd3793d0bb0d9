"""Pull the remote's commits in under any local ones, and push the folder's once they are scanned and checked."""

from contextlib import suppress
from typing import NamedTuple

from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.git import pull_request, scan
from onelane.jobs.git.folder import fast_forward, require_branch, reset
from onelane.jobs.git.index import scratch_index
from onelane.jobs.git.move import Overtaken
from onelane.jobs.git.rebase import Conflict, merged, rebased
from onelane.jobs.git.remote import Moved, Refused, fetch, push_commit, remote_commit
from onelane.jobs.git.repository import Repository
from onelane.jobs.model import Pull, Push, events
from onelane.jobs.steps import approval
from onelane.jobs.steps.commit import with_trailers
from onelane.jobs.steps.context import Context, open_repository, perform
from onelane.jobs.steps.forge.links import link_commit, link_opening_page
from onelane.jobs.steps.forge.pull_requests import open_or_update
from onelane.jobs.steps.shell import check
from onelane.jobs.steps.stopping import StepFailed, offers, reworded
from onelane.jobs.text import counted

_ATTEMPTS = 3


class _Tips(NamedTuple):
    """The branch's latest commits in the folder and on the remote, and how many commits only each of them has."""

    ours: str | None
    theirs: str | None
    ahead: int
    behind: int


def _compare(repository: Repository, theirs: str | None) -> _Tips:
    if (ours := repository.local_tip()) and theirs:
        ahead, behind = repository.output("rev-list", "--left-right", "--count", f"{ours}...{theirs}", "--").split()
        return _Tips(ours, theirs, int(ahead), int(behind))
    return _Tips(ours, theirs, *(repository.count(tip) if tip else 0 for tip in (ours, theirs)))


@perform.register
def pull(step: Pull, context: Context) -> None:
    with context.activity("pull") as activity:
        repository = open_repository(step.clone, context)
        require_branch(repository)
        theirs, project = fetch(repository), step.clone.project
        pulled = _catch_up(repository, _compare(repository, theirs), step, context) if theirs else None
        activity.note = counted(pulled, "commit") if pulled else ""
        context.record(events.Pulled(project, pulled) if repository.remote else events.NoRemote(project, pushing=False))
        context.progress.commit = repository.local_tip()


def _catch_up(repository: Repository, tips: _Tips, step: Pull | Push, context: Context) -> int:
    """Make the folder's branch contain the remote's commit, or change nothing. Return how many commits it gained."""
    ours, theirs, ahead, behind = tips
    if theirs:
        approval.require_approved(repository, theirs, step.task_gates, context)
    if not theirs or not behind:
        return 0
    if not ours or not ahead:
        fast_forward(repository, ours, theirs)
    else:
        try:
            combined = _combine(repository, ours, theirs)
        except Conflict as conflict:
            explanation = f"Your edit to {conflict}. The folder is as it was, and your work is safe in it."
            raise StepFailed(explanation, *offers(repository.clone.project, "shelve")) from conflict
        with scratch_index(repository) as index:
            reset(index, ours, combined, holding=ours)
        if not repository.is_ancestor(ours, combined):
            context.record(events.Rebased(ours, combined))
    context.progress.changed = True
    return behind


def _combine(repository: Repository, ours: str, theirs: str) -> str:
    proposed = pull_request.latest(repository)
    if proposed and not pull_request.is_merged(repository, proposed, theirs):
        return merged(repository, ours, theirs)  # rebased, its commits could reach the pull request only by force
    squashed = proposed and not repository.is_ancestor(proposed.commit, theirs)
    return rebased(repository, ours, theirs, since=proposed.commit if proposed and squashed else None)


@perform.register
def push(step: Push, context: Context) -> None:
    if commit := _push(step, context):  # a deploy later in the job takes this, whatever the remote gains meanwhile
        context.progress.pushed[step.clone.project] = commit


def _push(step: Push, context: Context) -> str | None:
    """Publish the folder's latest commit and return it. None if there is none, or the remote is past it."""
    repository, project = open_repository(step.clone, context), step.clone.project
    require_branch(repository)
    if not repository.remote and step.rebase:  # `sync` and `ship` have done all that there is to do
        context.record(events.NoRemote(project, pushing=True))
        return repository.local_tip()
    for _ in range(_ATTEMPTS):
        try:
            return _attempt(step, repository, context)
        except Moved as moved:
            if not step.rebase:
                ways_out = offers(project, "sync", "shelve")
                raise StepFailed(f"{moved} Sync puts yours on top of them.", *ways_out) from moved
        except Overtaken:
            require_branch(repository)
        except Refused as refused:
            raise StepFailed(f"{refused} Your work is safe in the folder.", *offers(project, "shelve")) from refused
    raise StepFailed(
        f"{repository.branch} on {repository.remote} moved {_ATTEMPTS} times while this was getting ready to push. "
        "Your work is safe in the folder. Try again when it is quieter."
    )


def _attempt(step: Push, repository: Repository, context: Context) -> str | None:
    tips = _pull(step, repository, context) if step.rebase else _compare(repository, fetch(repository))
    ours, theirs, ahead, behind = tips
    context.progress.commit = ours
    if not ours or not ahead:
        context.record(events.Pushed(step.clone.project, None))
        return ours if ours == theirs else None
    if behind and not step.clone.protected:
        raise Moved(f"{repository.branch} on {repository.remote} has newer commits.")
    with reworded(buttons=offers(step.clone.project, "shelve")):
        scan.refuse_in_commits(repository, context.secret_values, ours, theirs)
    if step.check:
        check(Mirror(repository, context.home), step.check, ours, context)
        fetch(repository)  # the remote's history may have been rewritten during a long check
    if step.clone.protected:
        _propose(step, repository, ours, theirs, context)
        return ours
    with context.activity("push"):
        push_commit(repository, ours, repository.branch)
        context.record(events.Pushed(step.clone.project, ours))
        context.progress.changed = True
    link_commit(repository, ours, context, theirs)
    return ours


def _pull(step: Push, repository: Repository, context: Context) -> _Tips:
    """Catch up before a push, and return where that leaves the branch."""
    with context.activity("pull") as activity:
        tips = _compare(repository, fetch(repository))
        if not (pulled := _catch_up(repository, tips, step, context)):
            return tips
        activity.note = counted(pulled, "commit")
        context.record(events.Pulled(step.clone.project, pulled))
    return _compare(repository, tips.theirs)


def _propose(step: Push, repository: Repository, ours: str, theirs: str | None, context: Context) -> None:
    """Push to the branch of the open pull request, or to a new one."""
    earlier, head, printed = pull_request.latest(repository), ours, ""
    if earlier and theirs and pull_request.is_merged(repository, earlier, theirs):
        if not repository.is_ancestor(theirs, ours):  # a new pull request could repeat the squashed commits
            raise Moved(f"{repository.branch} on {repository.remote} has newer commits.")
        earlier = None
    current = earlier._replace(commit=ours) if earlier else pull_request.new(repository, ours)
    if earlier and current != earlier and step.clone.forge:
        head = _with_reviewers_commits(step, repository, current, context)
    with context.activity("push") as activity:
        if current == earlier and remote_commit(repository, current.branch):
            context.record(events.Pushed(step.clone.project, None, current.branch, repository.branch))
        else:
            try:
                printed = push_commit(repository, head, current.branch)
            except Moved:  # a reviewer has added to the branch
                current, head = pull_request.new(repository, ours), ours
                printed = push_commit(repository, ours, current.branch)
            context.record(events.Pushed(step.clone.project, head, current.branch, repository.branch))
            context.progress.changed = True
            pull_request.remember(repository, current)
        activity.note = current.branch
    if step.clone.forge:
        own = ("log", "--reverse", "--no-merges", "--format=%s", ours, *([f"^{theirs}"] if theirs else []), "--")
        subjects = repository.output(*own)
        title, text = subjects.partition("\n")[0], f"{subjects}\n\nRequested by {context.job.requester.name}."
        open_or_update(repository, current.branch, None if current == earlier else head, title, text, context)
    else:
        link_opening_page(repository, current.branch, printed, context)


def _with_reviewers_commits(step: Push, repository: Repository, ours: pull_request.Proposal, context: Context) -> str:
    """A checked commit with the folder's work and all that its pull request has. If they conflict, only the former."""
    if (head := remote_commit(repository, ours.branch)) and not (
        repository.resolve(head) and repository.is_ancestor(head, ours.commit)
    ):
        head = pull_request.fetch_branch(repository, ours.branch, "refs/onelane/reviewed")
        with suppress(Conflict):
            message = with_trailers(f"Merge the review of {ours.branch}", context)
            both = pull_request.merge_commit(repository, ours.commit, head, message)
            if step.check:
                check(Mirror(repository, context.home), step.check, both, context)
            return both
    return ours.commit
