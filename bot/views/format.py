"""Phrases and JSON values that several views share."""

import re
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

from onelane.bot.views.ci import ci_data
from onelane.bot.views.events import outcome
from onelane.jobs.model import Job, Person, State
from onelane.jobs.model.events import Proposed, ReviewEnded
from onelane.jobs.text import shorten, span

ICONS = {
    State.WAITING: "⏳",
    State.RUNNING: "⏳",
    State.ASKING: "❓",
    State.DEFERRED: "🕒",
    State.SUCCEEDED: "✅",
    State.FAILED: "❌",
    State.CANCELLED: "🚫",
    State.TIMED_OUT: "⏱️",
    State.SKIPPED: "⏭️",
    State.INTERRUPTED: "💥",
}


def age_and_outcome(job: Job, now: float) -> str:
    return f"{span(now - job.created_at)} ago: {shorten(outcome(job), 120) if job.finished else job.state}"


def without_redraws(text: str) -> str:
    """Output as a screen would show it: of a redrawn line, only its last drawing."""
    return re.sub(r"(?m)^[^\n]*\r(?=[^\r\n])|\r", "", text)


def iso(moment: float | None) -> str | None:
    return None if moment is None else datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")


def approvers(job: Job, without: Collection[str] = ()) -> list[Person]:
    """Who said yes to a job's questions, `without` those about some targets. To confirm one's own is no approval."""
    given = (each for each in job.approvals if each.question.approvers or each.by.id != job.requester.id)
    return list({each.by.id: each.by for each in given if each.question.name not in without}.values())


def job_data(job: Job) -> dict[str, Any]:
    return {
        "id": job.id,
        "command": job.command,
        "project": job.project,
        "target": job.target,
        "state": job.state,
        "reason": job.reason or job.explanation or None,
        "requester": job.requester.id,
        "approved_by": [person.id for person in approvers(job)],
        "commit": job.progress.commit,
        "url": job.progress.url,
        "ci": ci_data(job),
        "pull_request": _pull_request(job),
        "created_at": iso(job.created_at),
        "due_at": job.plan.when,
        "started_at": iso(job.started_at),
        "ended_at": iso(job.ended_at),
    }


def _pull_request(job: Job) -> int | None:
    """The number of the pull request that a job has named, opened or updated."""
    own = [event for event in job.progress.events if isinstance(event, Proposed | ReviewEnded)]
    return next((each.number for each in own or job.progress.pull_requests.values()), None)
