"""Turn a commit's checks into a verdict. Whatever is not known to have passed is not green."""

import time
from collections.abc import Collection, Sequence
from pathlib import Path

from onelane.jobs import forges
from onelane.jobs.model import (
    Check,
    CheckState,
    CiQuery,
    CiRule,
    Clone,
    ForgeAddress,
    PullRequest,
    Verdict,
    VerdictKind,
)

FIRST_CHECK_WITHIN = 120
_SETTLING = 10
_MOST_KEPT = 50
_WORST_FIRST: tuple[CheckState, ...] = ("failed", "unknown", "blocked", "running", "passed", "skipped")


def read(query: CiQuery, home: Path, now: float) -> Verdict:
    """Ask the forge. If that fails, the verdict says why."""
    try:
        forge = forges.connect_to(query.address, query.settings, home)
        checks = forge.checks(query.commit, branch=query.branch, pull_request=query.pull_request)
    except forges.ForgeError as error:
        retry_at = max(error.retry_at, now + query.rule.poll) if isinstance(error, forges.Unavailable) else None
        return Verdict("unreachable", query.commit, fault=str(error), retry_at=retry_at)
    return judge(checks, query, now)


def of_pull_request(
    pull: PullRequest, rule: CiRule, clone: Clone, address: ForgeAddress, home: Path, since: float = 0
) -> Verdict:
    """What CI says of a pull request's head, for people to read. `since` is when that was first seen, if lately."""
    assert clone.forge
    query = CiQuery(
        address=address,
        settings=clone.forge,
        rule=rule,
        commit=pull.head,
        branch=pull.branch,
        pull_request=pull.number,
        since=since,
    )
    return read(query, home, time.time())


def judge(checks: Sequence[Check], query: CiQuery, now: float) -> Verdict:
    """What these checks come to by the query's rule. One failure decides it, although others still run."""
    names = query.rule.names
    heeded = [check for check in checks if not _is_among(check, query.rule.ignore)]
    counted = [check for check in heeded if not names or _is_among(check, names)]
    counted = [check for check in counted if not _is_shown_by_a_job(check, counted)]
    counted.sort(key=lambda check: _WORST_FIRST.index(check.state))
    absent = tuple(name for name in names if not any(_is_among(check, [name]) for check in counted))
    others = tuple(dict.fromkeys(check.name for check in heeded))[:_MOST_KEPT] if absent else ()

    def verdict(kind: VerdictKind, retry_at: float | None = None) -> Verdict:
        return Verdict(kind, query.commit, tuple(counted[:_MOST_KEPT]), len(counted), absent, others, "", retry_at)

    worst = counted[0].state if counted else None
    if worst == "failed" or worst == "unknown" or worst == "blocked":
        return verdict(worst)
    if worst == "running":
        return verdict("pending")
    if absent or not counted:
        # A job that needs another is not listed until that one has ended.
        may_come = now < query.since + FIRST_CHECK_WITHIN or any(check.state == "running" for check in heeded)
        return verdict("pending" if may_come else "missing")
    if not names and now < (settled := _settled_at(heeded, query)):
        return verdict("pending", settled)
    return verdict("green" if worst == "passed" else "skipped")


def is_awaited(verdict: Verdict) -> bool:
    """Whether a job that is waiting goes on waiting. An outage or a rate limit says nothing against its commit."""
    return verdict.kind == "pending" or verdict.retry_at is not None


def next_look(verdict: Verdict, query: CiQuery, now: float) -> float:
    return verdict.retry_at or now + query.rule.poll


def _is_among(check: Check, names: Collection[str]) -> bool:
    return not {name.casefold() for name in check.names}.isdisjoint(name.casefold() for name in names)


def _is_shown_by_a_job(check: Check, checks: Sequence[Check]) -> bool:
    """Whether this is a whole run, and one of its jobs has the same state."""
    alike = (each for each in checks if (each.workflow, each.state) == (check.workflow, check.state))
    return check.name == check.workflow and any(each.name != check.name for each in alike)


def _settled_at(checks: Sequence[Check], query: CiQuery) -> float:
    """When a commit can be taken to have all of its checks. A quick one may pass before a slow one is listed."""
    starts = [] if query.just_pushed else [check.started_at or 0 for check in checks]
    return min([query.since, *starts]) + min(_SETTLING, 10 * query.rule.poll)
