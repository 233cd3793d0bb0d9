"""A commit's checks on a card."""

from collections.abc import Iterator
from typing import Any

from onelane.bot.reply import Footnote, Hyperlink, Part, Text
from onelane.jobs.model import DESPITE_CI, Check, CheckState, Job, State, Verdict
from onelane.jobs.text import and_more, counted, excerpt

_SIGNS: dict[CheckState, str] = {
    "passed": "✓",
    "skipped": "–",
    "running": "▸",
    "blocked": "⏸",
    "failed": "✗",
    "unknown": "?",
}
_MOST_CHECKS = 8
_MOST_LINKS = 3


def ci_parts(job: Job) -> Iterator[Part]:
    """What a job's CI has said: small print if it is green, and otherwise each check, with links to those at fault."""
    if not (verdict := job.progress.ci):
        return
    if verdict.kind == "green":
        passed = [_label(check, verdict) for check in verdict.checks if check.state == "passed"]
        yield Footnote(f"CI is green: {', '.join(passed) if verdict.total <= 3 else counted(verdict.total, 'check')}")
        return
    said = job.explanation + (job.question.text if job.question and job.state is State.ASKING else "")
    if by := overridden_by(job):
        yield Text(f"⚠️ {by} overrode CI. {verdict.describe()}")
    elif verdict.describe() not in said:
        yield Text(verdict.describe())
    if lines := [*_lines(verdict)]:
        yield Text("\n".join(lines))
    for check in [check for check in verdict.culprits if check.url][:_MOST_LINKS]:
        yield Hyperlink(f"See {_label(check, verdict)}", check.url or "")


def overridden_by(job: Job) -> str | None:
    """Who agreed that the job goes on with its CI as it is."""
    pin = job.progress.ci and job.progress.ci.pin
    agreed = (each for each in job.approvals if (each.question.subject, each.question.pin) == (DESPITE_CI, pin))
    return next((approval.by.name for approval in agreed), None)


def ci_data(job: Job) -> dict[str, Any] | None:
    if not (verdict := job.progress.ci):
        return None
    checks = [{"name": check.name, "state": check.state, "url": check.url} for check in verdict.checks]
    return {"state": verdict.kind, "checks": checks, "overridden_by": overridden_by(job)}


def _lines(verdict: Verdict) -> Iterator[str]:
    for check in verdict.checks[:_MOST_CHECKS]:
        telling = check.state in ("failed", "unknown", "blocked") and check.detail not in ("", "failure", "failed")
        detail = f": {excerpt(check.detail, 60)}" if telling else ""
        yield f"{_SIGNS[check.state]} {_label(check, verdict)}{detail}"
    yield from and_more(verdict.total, _MOST_CHECKS)
    yield from (f"· {name} has not begun" for name in verdict.absent)


def _label(check: Check, verdict: Verdict) -> str:
    """A check's name, with its workflow if another has the same."""
    shared = check.workflow and sum(other.name == check.name for other in verdict.checks) > 1
    return excerpt(f"{check.workflow} / {check.name}" if shared else check.name, 60)
