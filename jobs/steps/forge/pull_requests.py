"""Open a pull request for a job's own branch, and choose the commit of one that a command names."""

import time
from typing import NamedTuple

from msgspec.structs import replace

from onelane.jobs import forges
from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.git.repository import Repository
from onelane.jobs.model import Command, Deploy, Gate, Offer, PullRequest, PullRequestName, events
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.forge.links import link_pull_request
from onelane.jobs.steps.stopping import StepFailed
from onelane.jobs.text import counted, short

_CATCHING_UP = (0.5, 1, 2, 4, 8)  # pauses, since a forge learns of a push a moment after git has it


class WithBase(NamedTuple):
    """An open pull request, whose commits the mirror has."""

    pull: PullRequest
    base: str  # the latest commit of the branch that it is to be merged into


def open_or_update(
    project: Repository, branch: str, new_head: str | None, title: str, text: str, context: Context, old_title: str = ""
) -> int:
    """See that a branch has a pull request, and return its number. One that was closed stays so without a `new_head`.

    An open one keeps its text, which people may have edited, and any title but the `old_title` that it was given.
    """
    context.progress.shortfall = events.NoPullRequest()
    forge = forges.connect(project, context.home)
    pull = forge.pull_request_from(branch, project.branch)
    if not pull or (pull.state != "open" and new_head):
        pull = forge.open_pull_request(branch, project.branch, title, text)
        how: events.ProposedHow = "opened"
        context.progress.changed = True
    else:
        how = "updated" if new_head else pull.state
        if new_head and old_title:  # a squash makes the title its commit's subject
            try:
                forge.retitle(pull, old_title, title)
            except forges.ForgeError as error:
                context.note("title kept", str(error))
    context.record(events.Proposed(project.clone.project, pull.number, new_head or pull.head, how))
    context.progress.shortfall = None
    link_pull_request(pull, context)
    return pull.number


def read(name: PullRequestName, mirror: Mirror, context: Context) -> PullRequest:
    """The pull request that a command names, unless it is another repository's, a fork's, or closed."""
    forge, project = forges.connect(mirror.project, context.home), mirror.clone.project
    if name.link and forge.address.pull_request_in(name.link) != name.number:
        raise StepFailed(f"That link is not to a pull request of {project}, which is {forge.address.page}.")
    pull = forge.pull_request(name.number)
    link_pull_request(pull, context)
    if pull.fork and not pull.merged_as:
        raise StepFailed(
            f"PR {pull.number} comes from a fork, and `check` and the steps would run its code with the secrets of "
            f"{project}. Merge it on {forge.address.name}, or review it and push it to a branch of the repository."
        )
    if pull.state == "closed":
        raise StepFailed(f"PR {pull.number} has been closed. Reopen it on {forge.address.name} first.")
    return pull


def fetch(pull: PullRequest, mirror: Mirror, context: Context) -> WithBase:
    """Fetch an open pull request by its branch, and make sure that git and the forge agree on its head.

    Its own ref will not do: that also holds what people who may not push have sent.
    """
    for pause in (*_CATCHING_UP, None):
        tips = branch_tips(mirror)
        head, base = tips.get(pull.branch), tips.get(pull.base)
        if not head or not base:
            raise StepFailed(f"{mirror.remote} has no branch {pull.base if head else pull.branch} of PR {pull.number}.")
        if head == pull.head:
            return WithBase(pull, base)
        if pause:
            time.sleep(pause)
            pull = read(PullRequestName(pull.number), mirror, context)
    raise StepFailed(
        f"The forge has PR {pull.number} at {short(pull.head)}, but its branch on {mirror.remote} is at "
        f"{short(head or '')}. Try again in a minute. If that stays, see that `forge` names the same repository."
    )


def branch_tips(mirror: Mirror) -> dict[str, str]:
    """Fetch every branch, so that no name from a forge is ever one of git's arguments."""
    mirror.fetch(["*"])
    return {ref.removeprefix("refs/heads/"): commit for ref, commit in mirror.refs("refs/heads").items()}


def pinned(number: int, mirror: Mirror, context: Context) -> PullRequest | None:
    """A pull request as the job first saw it."""
    return context.progress.pull_requests.get(f"{mirror.clone.project} {number}")


def pin(pull: PullRequest, mirror: Mirror, context: Context) -> PullRequest:
    pull = replace(pull, title=context.mask(pull.title))
    context.progress.pull_requests[f"{mirror.clone.project} {pull.number}"] = pull
    return pull


def head_to_deploy(step: Deploy, name: PullRequestName, mirror: Mirror, context: Context) -> str:
    """The head that a pull request had when the job first looked, which is the one that any question has named."""
    pull = read(name, mirror, context)
    if pull.merged_as:
        instead = Command("deploy", step.clone.project, step.target, ref=pull.merged_as)
        offers = [Offer(f"Deploy {short(pull.merged_as)}", instead)]
        raise StepFailed(f"PR {pull.number} has been merged into {pull.base}, as {short(pull.merged_as)}.", *offers)
    pull, base = fetch(pull, mirror, context)
    head = (pinned(pull.number, mirror, context) or pin(pull, mirror, context)).head
    if step.ref and not head.startswith(step.ref):
        instead = Command("deploy", step.clone.project, step.target, ref=head, pr=pull.number)
        news = f"is no longer at {short(step.ref)}, but at {mirror.describe(head)}"
        raise StepFailed(f"PR {pull.number} {news}. Look at that first.", Offer(f"Deploy {short(head)}", instead))
    if not mirror.contains(pull.head, head):
        raise StepFailed(f"PR {pull.number} has been rewritten since this job began, and no longer has {short(head)}.")
    if head != pull.head:
        context.note("newer head", f"PR {pull.number}")
    if not mirror.is_ancestor(base, head):
        context.note("behind base", f"PR {pull.number} lacks the latest commits of {pull.base}")
    return head


def deployed_by(step: Deploy, mirror: Mirror, context: Context) -> PullRequest | None:
    return pinned(step.pull_request.number, mirror, context) if step.pull_request else None


def deployed_before(commit: str, mirror: Mirror, context: Context) -> PullRequest | None:
    """The pull request as whose head a commit was last deployed. This job then has it too, for a further promotion."""
    earlier = context.store.deploys.with_ref(mirror.clone.project, commit)
    pulls = context.store.jobs[earlier.job].progress.pull_requests.values() if earlier else ()
    return next((pin(pull, mirror, context) for pull in pulls if pull.head == commit), None)


def ask_about_base(step: Deploy, mirror: Mirror, context: Context) -> None:
    """Ask before a pull request takes its base's newer commits off the target, unless another question will say so."""
    if step.yes or step.gate or not (pull := deployed_by(step, mirror, context)):
        return
    current = context.store.deploys.current(step.clone.project, step.target)
    base = mirror.refs("refs/heads").get(f"refs/heads/{pull.base}")
    if not (current and base and mirror.resolve(current.commit)):
        return
    shared = mirror.output_or_none("merge-base", current.commit, base)
    if shared and (lost := mirror.count(shared, f"^{pull.head}")):
        lacks = f"PR {pull.number} lacks {counted(lost, 'commit')} of {pull.base} that {step.target} has."
        gate = Gate(f"go back on {step.scope}")
        context.confirm(gate, f"{pull.head}-{shared}", f"{lacks} Deploy {mirror.describe(pull.head)} all the same?")
