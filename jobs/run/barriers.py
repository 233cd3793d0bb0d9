"""What keeps work out: a freeze of its project or its target, or the target's hours."""

from collections.abc import Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from onelane.jobs.config import cron, values
from onelane.jobs.model import (
    DESPITE_FREEZE,
    Barrier,
    Closed,
    Deploy,
    Hours,
    Job,
    Release,
    Step,
    describe_all,
    scope_of,
)
from onelane.jobs.store import Store

_MOST_HOPS = 50


def barriers(
    store: Store, project: str, target: str | None = None, hours: Hours | None = None, *, at: float
) -> list[Barrier]:
    """All that stands before work in a project, or before a deploy to one of its targets, at some time."""
    found: list[Barrier] = [freeze for freeze in store.freezes.of(project, at) if freeze.target in (None, target)]
    if hours:
        # A machine's zone has no name if /etc/localtime is a copy.
        moment = datetime.fromtimestamp(at, values.local_timezone() if hours.zone == "local" else ZoneInfo(hours.zone))
        if not cron.matches(hours.cron, moment):
            found.append(Closed(scope_of(project, target), cron.next_match(hours.cron, moment)))
    return found


def before_job_at(store: Store, job: Job, at: float, steps: Sequence[Step] | None = None) -> list[Barrier]:
    """What keeps a job, or some of its steps, out at some time. One frozen target stops it all before it begins."""
    found = [barrier for project in job.plan.projects for barrier in barriers(store, project, at=at)]
    for step in steps or job.plan.steps[job.position :]:
        if isinstance(step, Release):
            hours = step.hours if isinstance(step, Deploy) else None
            found += barriers(store, step.clone.project, step.target, hours, at=at)
    return [] if job.plan.passes_freeze else [barrier for barrier in dict.fromkeys(found) if _binds(barrier, job)]


def before_job(store: Store, job: Job, now: float, steps: Sequence[Step] | None = None) -> list[Barrier]:
    """What keeps a job from going on now or, if it is only being prepared, from waiting for its time."""
    found = before_job_at(store, job, _due(job, now), steps)
    if job.postponing and not job.plan.despite_freeze:  # a freeze may yet be lifted before its time
        return [barrier for barrier in found if isinstance(barrier, Closed)]
    return found


def kept_out(store: Store, job: Job, now: float) -> str:
    """Why a job that is sent, or whose turn has come, is skipped. Nothing if it may start, if only to ask."""
    if job.plan.despite_freeze or not (found := before_job(store, job, now)):
        return ""
    return f"{'At that time, ' if job.postponing else ''}{describe_all(found, now)}"


def unanswered(found: Sequence[Barrier], job: Job) -> list[Barrier]:
    """The barriers that nobody has yet agreed to pass with this job."""
    agreed = [approval.question.pin for approval in job.approvals if approval.question.subject == DESPITE_FREEZE]
    return [barrier for barrier in found if not any(barrier.pin in pin.split("-") for pin in agreed)]


def opening(store: Store, job: Job, now: float) -> float | None:
    """The first time at which nothing keeps a job's plan out. None if that takes an `unfreeze`, or never comes."""
    at = _due(job, now)
    for _ in range(_MOST_HOPS):  # the hours of two targets may never meet
        if not (found := before_job_at(store, job, at, job.plan.steps)):
            return at
        if not all(ends := [barrier.until or 0 for barrier in found]):
            break
        at = max(ends)
    return None


def _due(job: Job, now: float) -> float:
    """The time for which a job is judged. A timed one may be sent on Friday night, for Monday morning."""
    return max(now, job.plan.due_at)


def _binds(barrier: Barrier, job: Job) -> bool:
    if isinstance(barrier, Closed):
        return True
    # Its own rollback has set it, or a shell line of its own that ran `onelane freeze`.
    if barrier.pin in job.progress.frozen or barrier.by == job.requester.lent_to(job.id):
        return False
    # Whoever freezes means also their own earlier job that would start by itself, at its time or after CI.
    starts_by_itself = bool(job.plan.when or job.deferral) and job.created_at < barrier.since
    return starts_by_itself or barrier.binds(job.requester)
