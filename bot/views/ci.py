"""A commit's checks on a card."""

from collections.abc import Iterator
from typing import Any

from onelane.bot.reply import Footnote, Hyperlink, Part, Text
from onelane.jobs.model import DESPITE_CI, Approval, Check, CheckState, Job, State, Verdict
from onelane.jobs.text import and_more, counted, excerpt, short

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
    verdict, override = job.progress.ci, _override(job)
    is_overridden = bool(override and verdict and override.question.pin == verdict.pin)
    if override and not is_overridden:  # for an earlier step
        yield Text(f"⚠️ {override.by.name} overrode CI on {short(override.question.pin)}.")
    if not verdict:
        return
    if verdict.kind == "green":
        passed = [_label(check, verdict) for check in verdict.checks if check.state == "passed"]
        yield Footnote(f"CI is green: {', '.join(passed) if verdict.total <= 3 else counted(verdict.total, 'check')}")
        return
    said = job.explanation + (job.question.text if job.question and job.state is State.ASKING else "")
    if override and is_overridden:
        yield Text(f"⚠️ {override.by.name} overrode CI. {verdict.describe()}")
    elif verdict.describe() not in said:
        yield Text(verdict.describe())
    if lines := [*_lines(verdict)]:
        yield Text("\n".join(lines))
    yield from culprit_links(verdict)


def culprit_links(verdict: Verdict) -> list[Hyperlink]:
    links = [Hyperlink(f"See {_label(check, verdict)}", check.url) for check in verdict.culprits if check.url]
    return links[:_MOST_LINKS]


def ci_data(job: Job) -> dict[str, Any] | None:
    verdict, override = job.progress.ci, _override(job)
    if not (verdict or override):
        return None
    checks = [{"name": each.name, "state": each.state, "url": each.url} for each in verdict.checks] if verdict else []
    return {"state": verdict and verdict.kind, "checks": checks, "overridden_by": override and override.by.name}


def _override(job: Job) -> Approval | None:
    """The last yes to going on despite CI. If the job has done nothing, one that CI has since outdated is left out."""
    pin = job.progress.ci and job.progress.ci.pin
    given = (each for each in reversed(job.approvals) if each.question.subject == DESPITE_CI)
    return next((each for each in given if job.progress.changed or each.question.pin == pin), None)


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
