"""Merge a pull request in the project's lane, once CI has passed on a head that has all of its base.

The step starts again after each question and each wait, and finds out afresh how far it has come. All that could stop
a deploy which is to follow is settled first, on the head, which has the same files as the merge will.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from onelane.jobs import forges
from onelane.jobs.checkouts.copies import Copies
from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.git.pull_request import merge_commit, updates_since
from onelane.jobs.git.rebase import Conflict, merged_tree
from onelane.jobs.git.remote import Moved, push_commit
from onelane.jobs.model import Command, Deferral, Deploy, Merge, Offer, PullRequest, events
from onelane.jobs.steps.barriers import heed_barriers
from onelane.jobs.steps.ci import await_ci, heed_ci
from onelane.jobs.steps.commit import with_trailers
from onelane.jobs.steps.context import Context, open_repository, perform
from onelane.jobs.steps.deploy.deploy import ask_about
from onelane.jobs.steps.deploy.release import skip_for_rollback
from onelane.jobs.steps.forge import pull_requests
from onelane.jobs.steps.forge.links import link_commit
from onelane.jobs.steps.shell import check
from onelane.jobs.steps.stopping import NeedsAnswer, StepFailed
from onelane.jobs.text import short

_MOST_UPDATES = 5
_LONGEST_QUEUE = 6 * 3600


@perform.register
def merge(step: Merge, context: Context) -> None:
    mirror = Mirror(open_repository(step.clone, context), context.home)
    deploys = [each for each in context.job.plan.steps[context.plan_step :] if isinstance(each, Deploy)]
    for _ in range(2 * _MOST_UPDATES):
        pull = pull_requests.read(step.pull_request, mirror, context)
        _require_deployable(pull, deploys, mirror, context)
        if pull.merged_as:
            _already_merged(step, pull, pull.merged_as, deploys, mirror, context)
            return
        if pull.draft:
            raise StepFailed(f"PR {pull.number} is a draft. Mark it as ready for review first.")
        pull, base = pull_requests.fetch(pull, mirror, context)
        updates = _require_same_work(step, pull, base, mirror, context)
        _wait_for_earlier_merge(context)
        if not _is_up_to_date(step, pull, base, mirror):
            if updates >= _MOST_UPDATES:
                break
            _update(pull, base, mirror, context)
        elif _is_ready(step, pull, base, deploys, mirror, context):
            with suppress(forges.HeadMoved):  # the next look finds out what it has gained
                _merge(pull, mirror, context)
                return
    raise StepFailed(
        f"{pull.base} kept moving while PR {pull.number} was brought up to date. Try again when it is quieter."
    )


def _require_deployable(pull: PullRequest, deploys: list[Deploy], mirror: Mirror, context: Context) -> None:
    for deploy in deploys:
        skip_for_rollback(deploy, context)
        context.secrets(deploy.script.secrets)
        for branch in filter(None, (deploy.clone.branch or mirror.branch, deploy.only_branch)):
            if branch != pull.base:
                raise StepFailed(f"{deploy.target} deploys from {branch}, and PR {pull.number} is for {pull.base}.")
        Copies(mirror, deploy.all_copy)


def _require_same_work(step: Merge, pull: PullRequest, base: str, mirror: Mirror, context: Context) -> int:
    """Fail if the pull request has gained anything but its base since it was named. Return how often it has that."""
    first = pull_requests.pinned(pull.number, mirror, context) or pull_requests.pin(pull, mirror, context)
    if first.base != pull.base:
        raise StepFailed(f"PR {pull.number} was for {first.base} when this job began, and is now for {pull.base}.")
    for named in filter(None, (step.head, first.head)):
        if (updates := updates_since(mirror, named, pull.head, base)) is None:
            offer = Offer(f"Merge {short(pull.head)}", _command(step, context, ref=pull.head))
            news = f"has other work than at {short(named)}: it is now at {mirror.describe(pull.head)}"
            raise StepFailed(f"PR {pull.number} {news}. Look at that first.", offer)
    return updates or 0


def _wait_for_earlier_merge(context: Context) -> None:
    """Let a merge that was sent earlier finish, since it would put this one out of date and waste its CI."""
    job = context.job
    for other in context.store.jobs.unfinished():
        if other.id < job.id and other.project == job.project and other.is_merging:
            deadline = job.created_at + max(job.plan.wait, _LONGEST_QUEUE)
            if time.time() > deadline:
                raise StepFailed(f"It gave up waiting for {other.label}. Send it again when that has ended.")
            context.progress.ci = None
            context.defer(Deferral(until=time.time(), awaits="ci", behind=other.id, deadline=deadline))


def _is_up_to_date(step: Merge, pull: PullRequest, base: str, mirror: Mirror) -> bool:
    """Whether a merge would have the head's files. A branch that is deployed is never updated: that is a release."""
    if mirror.is_ancestor(base, pull.head):
        return True
    if pull.branch not in (mirror.branch, *step.deployed_branches):
        return False
    tree, conflicts = merged_tree(mirror, pull.head, base)
    if conflicts or mirror.changed(pull.head, tree):
        raise StepFailed(
            f"{pull.base} has work that {pull.branch} lacks, and onelane adds none to a branch that is deployed. "
            f"Merge PR {pull.number} on the forge, or open one from a copy of {pull.branch}."
        )
    return True


def _update(pull: PullRequest, base: str, mirror: Mirror, context: Context) -> None:
    """Merge the base into the pull request's branch, so that CI tests what the merge will make."""
    message = with_trailers(f"Merge {pull.base} into {pull.branch}", context)
    with context.activity(f"update PR {pull.number}") as activity:
        try:
            commit = merge_commit(mirror, pull.head, base, message)
        except Conflict as conflict:
            raise StepFailed(f"In PR {pull.number}, {conflict} on {pull.base}. Resolve that on its branch.") from None
        with suppress(Moved):  # the next look finds out who else has pushed, and what
            push_commit(mirror, commit, pull.branch)
            activity.commit = context.progress.pushed[mirror.clone.project] = commit
            context.note("updated", f"{pull.base} into PR {pull.number}")
            context.progress.changed = True


def _is_ready(
    step: Merge, pull: PullRequest, base: str, deploys: list[Deploy], mirror: Mirror, context: Context
) -> bool:
    """Have an up-to-date head approved, tested and checked. Return whether it is still up to date after that."""
    anyway = _command(step, context, ref=pull.head, despite_ci=True)
    heed_ci(step.ci, mirror, pull.head, context, branch=pull.branch, pull_request=pull.number, anyway=anyway)
    with _as_part_of_merge(pull):
        for deploy in deploys:
            ask_about(deploy, mirror, pull.head, pull.base, context, pull)
    await_ci(context, anyway)
    for script in (step.check, *(deploy.check for deploy in deploys)):
        check(mirror, script, pull.head, context)
    heed_barriers(context)  # a check can take long
    _require_deployable(now := pull_requests.read(step.pull_request, mirror, context), deploys, mirror, context)
    return now.state == "open" and now.base == pull.base and pull_requests.fetch(now, mirror, context).base == base


@contextmanager
def _as_part_of_merge(pull: PullRequest) -> Iterator[None]:
    try:
        yield
    except NeedsAnswer as asking:
        text = f"{asking.question.text} PR {pull.number} is merged first."
        asking.question = replace(asking.question, text=text)
        raise


def _merge(pull: PullRequest, mirror: Mirror, context: Context) -> None:
    context.turn.raise_if_stopped()
    with context.activity(f"merge PR {pull.number}"):
        merged = forges.connect(mirror.project, context.home).merge(pull.number, pull.head)
    _record(pull, merged, mirror, context, already=False)
    context.progress.changed = True
    context.save()
    context.retry_store(context.store.changes.touch_pull_request, mirror.clone.project, pull.number)
    if context.job.target:
        pull_requests.branch_tips(mirror)
        # Somebody outside the lane may have pushed just before. The deploy then asks again, since more would go out.
        if mirror.resolve(merged) and not mirror.changed(pull.head, merged):
            context.progress.merged_from[merged] = pull.head


def _already_merged(
    step: Merge, pull: PullRequest, merged: str, deploys: list[Deploy], mirror: Mirror, context: Context
) -> None:
    """Go on to the deploy, as a retry must, unless that could undo newer work, or bring work that nobody named."""
    first = pull_requests.pinned(pull.number, mirror, context)
    _record(pull, merged, mirror, context, already=True)
    if not deploys:
        return
    target, *also = (each.target for each in deploys)
    instead = Offer(f"Deploy {pull.base}", Command("deploy", mirror.clone.project, target, tuple(also)))
    if pull_requests.branch_tips(mirror).get(pull.base) != merged:
        raise StepFailed(f"Since then {pull.base} has moved on.", instead)
    for named in filter(None, (step.head, first.head if first else None)):
        if updates_since(mirror, named, pull.head, merged) is None:
            raise StepFailed(f"By then it had other work than at {short(named)}. Look at that first.", instead)


def _record(pull: PullRequest, merged: str, mirror: Mirror, context: Context, *, already: bool) -> None:
    progress, project = context.progress, mirror.clone.project
    context.record(events.Merged(project, pull.number, merged, pull.base, already))
    progress.commit = progress.pushed[project] = merged
    progress.shortfall = events.StepsLeft(context.plan_step + 1)
    pull_requests.pin(replace(pull, merged_as=merged), mirror, context)
    link_commit(mirror, merged, context)


def _command(step: Merge, context: Context, *, ref: str, despite_ci: bool = False) -> Command:
    """The job's own command, for exactly one head."""
    target, *also = [each.target for each in context.job.plan.steps if isinstance(each, Deploy)] or [""]
    number = step.pull_request.number
    same = Command("merge", step.clone.project, target or None, tuple(also), ref=ref, pr=number)
    return replace(same, despite_ci=despite_ci, despite_freeze=context.job.plan.despite_freeze)
