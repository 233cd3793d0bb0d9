"""The CI gate: a step goes on with a commit only if its CI is green, or a person has agreed that it need not be."""

import time
from collections.abc import Sequence

from onelane.jobs import forges
from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.forges.verdict import is_awaited, next_look, read
from onelane.jobs.model import DESPITE_CI, CiQuery, CiRule, Command, Deferral, Gate, Offer, Verdict
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.stopping import StepFailed
from onelane.jobs.text import span

_SHORTEST_WAIT = 3600  # a shorter `wait` is meant for a busy lock, and would fail every `ship`


def heed_ci(
    rule: CiRule | None,
    mirror: Mirror,
    commit: str,
    context: Context,
    *,
    branch: str | None,
    pull_request: int | None,
    anyway: Command,
) -> None:
    """Read a commit's CI. Fail unless it is green or may yet be or, by `--despite-ci`, ask.

    Call it before anyone is asked to approve, and `await_ci` after. `anyway` is the command that would override it.
    """
    progress = context.progress
    progress.ci = None
    if not (rule and (settings := mirror.clone.forge)):
        return
    earlier = progress.ci_query if progress.ci_query and progress.ci_query.commit == commit else None
    progress.commit = commit
    progress.ci_query = query = CiQuery(
        address=forges.locate(mirror.project),
        settings=settings,
        rule=rule,
        commit=commit,
        branch=branch,
        pull_request=pull_request,
        since=earlier.since if earlier else time.time(),
        just_pushed=earlier.just_pushed if earlier else commit in progress.pushed.values(),
    )
    verdict = _read(query, context)
    if verdict.kind == "green":
        return
    if rule.despite:
        text = f"{verdict.describe()} Go on with {context.job.title} anyway?"
        context.confirm(Gate(DESPITE_CI, takes_yes=False), verdict.pin, text)
    elif verdict.kind != "pending" and not (is_awaited(verdict) and _deadline(commit, context)):
        raise _refusal(verdict, anyway)


def await_ci(context: Context, anyway: Command) -> None:
    """Return once the commit that `heed_ci` has just read is green. Only a task keeps its locks meanwhile."""
    verdict, query = context.progress.ci, context.progress.ci_query
    if not verdict or not query or verdict.kind == "green" or query.rule.despite:
        return
    limit = max(context.job.plan.wait, _SHORTEST_WAIT)
    deadline = _deadline(query.commit, context) or time.time() + limit
    if query.rule.keeps_locks:
        with context.activity("wait for CI"):
            verdict = _wait_here(verdict, query, deadline, context)
            if verdict.kind != "green":
                raise _refusal(verdict, anyway, limit)
    elif time.time() < deadline:
        until = min(next_look(verdict, query, time.time()), deadline)
        context.defer(Deferral(until=until, awaits="ci", commit=query.commit, deadline=deadline))
    else:
        raise _refusal(verdict, anyway, limit)


def branch_of(commit: str, candidates: Sequence[str], mirror: Mirror) -> str | None:
    """The first of these branches that a commit was pushed to. One that came in by a merge had its CI elsewhere."""
    for branch in candidates:
        if tip := mirror.resolve(f"refs/heads/{branch}"):
            behind = mirror.count("--first-parent", f"{commit}..{tip}")
            if mirror.resolve(f"{tip}~{behind}") == commit:
                return branch
    return None


def _read(query: CiQuery, context: Context) -> Verdict:
    before, verdict = context.progress.ci, read(query, context.home, time.time()).masked(context.mask)
    context.progress.ci = verdict
    if not before or before.checks != verdict.checks or before.kind != verdict.kind:
        context.log(verdict.describe())
        context.save()
    return verdict


def _deadline(commit: str, context: Context) -> float | None:
    """When the job gives up on this commit, if it has begun to wait for it."""
    deferral = context.job.deferral
    return deferral.deadline if deferral and deferral.commit == commit else None


def _wait_here(verdict: Verdict, query: CiQuery, deadline: float, context: Context) -> Verdict:
    while is_awaited(verdict) and time.time() < deadline:
        due = min(next_look(verdict, query, time.time()), deadline)
        while time.time() < due:
            context.turn.raise_if_stopped()
            time.sleep(0.1)
        verdict = _read(query, context)
    return verdict


def _refusal(verdict: Verdict, anyway: Command, waited: float = 0) -> StepFailed:
    text = verdict.describe()
    if waited and is_awaited(verdict):
        text += f" onelane waited {span(waited)} for it. If it needs longer, set a longer `wait` in onelane.toml."
    elif verdict.kind == "missing":
        remedy = "correct the names in `ci`" if verdict.absent else "set `ci = false`"
        text += f" Have CI run on it, or {remedy} in onelane.toml."
    action = anyway.verb.title() if anyway.project else "Deploy"  # a task's is a retry
    return StepFailed(text, Offer(f"{action} despite CI", anyway))
