"""What keeps work out: a freeze of its project or its target, or the target's hours."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from onelane.jobs.config import cron, values
from onelane.jobs.model import Barrier, Closed, Deploy, Hours, Job, Person, Plan, Release, Step, describe_all, scope_of
from onelane.jobs.store import Store

PASSING = "pass the freeze"  # the subject of the question that `--despite-freeze` asks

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


def before_plan(
    store: Store, plan: Plan, person: Person, at: float, steps: Sequence[Step] | None = None
) -> list[Barrier]:
    """What keeps this person's plan, or some of its steps, out. One frozen target stops it all before it begins."""

    def each() -> Iterator[Barrier]:
        for project in plan.projects:
            yield from barriers(store, project, at=at)
        for step in plan.steps if steps is None else steps:
            if isinstance(step, Release):
                hours = step.hours if isinstance(step, Deploy) else None
                yield from barriers(store, step.clone.project, step.target, hours, at=at)

    return [] if plan.passes_freeze else [barrier for barrier in dict.fromkeys(each()) if barrier.binds(person)]


def before_job(store: Store, job: Job, now: float, steps: Sequence[Step] | None = None) -> list[Barrier]:
    """What keeps a job from the steps that it has left, or from these, unless it has made that barrier itself."""
    found = before_plan(store, job.plan, job.requester, _due(job, now), steps or job.plan.steps[job.position :])
    if job.postponing and not job.plan.despite_freeze:  # a freeze may yet be lifted before its time
        return [barrier for barrier in found if isinstance(barrier, Closed)]
    return [barrier for barrier in found if not _is_its_own(barrier, job)]


def kept_out(store: Store, job: Job, now: float) -> str:
    """Why a job that is sent, or whose turn has come, is skipped. Nothing if it may start, if only to ask."""
    if job.plan.despite_freeze or not (found := before_job(store, job, now)):
        return ""
    return f"{'At that time, ' if job.postponing else ''}{describe_all(found, now)}"


def unanswered(found: Sequence[Barrier], job: Job) -> list[Barrier]:
    """The barriers that nobody has yet agreed to pass with this job."""
    agreed = [approval.question.pin for approval in job.approvals if approval.question.subject == PASSING]
    return [barrier for barrier in found if not any(barrier.pin in pin.split("-") for pin in agreed)]


def opening(store: Store, job: Job, now: float) -> float | None:
    """The first time at which nothing keeps a job's plan out. None if that takes an `unfreeze`, or never comes."""
    at = _due(job, now)
    for _ in range(_MOST_HOPS):  # the hours of two targets may never meet
        if not (found := before_plan(store, job.plan, job.requester, at)):
            return at
        if not all(ends := [barrier.until or 0 for barrier in found]):
            break
        at = max(ends)
    return None


def _due(job: Job, now: float) -> float:
    """The time for which a job is judged. A timed one may be sent on Friday night, for Monday morning."""
    return max(now, datetime.fromisoformat(job.plan.when).timestamp()) if job.plan.when else now


def _is_its_own(barrier: Barrier, job: Job) -> bool:
    """Whether one of a job's steps has set this freeze: a rollback, or a shell line that runs `onelane freeze`."""
    if isinstance(barrier, Closed):
        return False
    return barrier.pin in job.progress.frozen or barrier.by == job.requester.lent_to(job.id)
