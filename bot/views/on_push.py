"""Deploy on push in `status`: why nothing is going out."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple, assert_never

from onelane.bot.reply import Hyperlink, Part, Text
from onelane.bot.views.disks import serving
from onelane.jobs.config.schema import Config
from onelane.jobs.model import Hold, Job, State, Watch, scope_of
from onelane.jobs.run.barriers import barriers
from onelane.jobs.store import Store
from onelane.jobs.text import short


class _Standing(NamedTuple):
    kind: str
    text: str
    commit: str | None = None
    url: str | None = None


def parts(project: str, target: str, config: Config, store: Store) -> Iterator[Part]:
    if standing := _standing(project, target, config, store):
        yield Text(f"On push: {standing.text}")
        if standing.url:
            yield Hyperlink("See the check", standing.url)


def data(project: str, target: str, config: Config, store: Store) -> dict[str, Any] | None:
    standing = _standing(project, target, config, store)
    return standing and {"state": standing.kind, "commit": standing.commit, "reason": standing.text}


def _standing(project: str, target: str, config: Config, store: Store) -> _Standing | None:
    if not config.projects[project].targets[target].on_push:
        return None
    if not serving(config.owner("projects", project), config, store):
        return _Standing("stopped", "the bot is not running, so no push goes out. Start it with `onelane serve`.")
    watch = store.watches.get(scope_of(project, target))
    if not watch:
        return _Standing("starting", "the remote has not answered yet.")
    if hold := watch.hold:
        return _Standing(hold.kind, _held(hold, watch, project, target, config, store), hold.commit, hold.url)
    return _Standing("idle", _settled(watch, project, target, store), watch.settled)


def _held(hold: Hold, watch: Watch, project: str, target: str, config: Config, store: Store) -> str:
    commit = short(hold.commit or "")
    match hold.kind:
        case "job":
            job = store.jobs[hold.job or 0]
            then = "The next look is at the next poll." if job.finished else "Newer commits wait for it."
            return f"#{job.id} {_doing(job)}. {then}"
        case "lock":
            return f"{commit} waits until the lock {hold.detail} is free."
        case "frozen":
            found = barriers(store, project, target, config.hours(project, target), at=(now := time.time()))
            return f"{commit} waits, because {found[0].describe(now) if found else 'it was frozen at the last poll'}."
        case "after":
            return f"{commit} waits until it has been good on {config.projects[project].targets[target].after}."
        case "rewound":
            return f"{watch.branch} was moved back to {commit}, and only a person deploys backwards."
        case "no branch":
            return f"the remote has no branch {watch.branch}. Push it, or correct `branch` in onelane.toml."
        case "ci" | "fault" | "denied":
            return hold.detail
    assert_never(hold.kind)


def _settled(watch: Watch, project: str, target: str, store: Store) -> str:
    """What became of the branch's latest commit, unless it is simply on the target."""
    commit, waits = watch.settled or "", f"waits for the next push to {watch.branch}."
    latest = store.deploys.latest(project, target)
    if latest and (latest.commit, latest.state) == (commit, "good"):
        return waits
    if rollback := store.deploys.rollback_of(project, target, commit):
        past = f"was rolled back in #{rollback.job}"
    elif job := store.jobs.get(watch.tried_by or 0):
        past = f"was tried by #{job.id}, which {_doing(job)}"
    else:
        past = "changes nothing under its `paths`" if watch.outside_paths else "was there before `on_push`"
    return f"{short(commit)} {past}, so it {waits}"


def _doing(job: Job) -> str:
    if job.finished:
        return "failed" if job.state is State.FAILED else f"has ended ({job.reason or job.state.replace('_', ' ')})"
    return (
        "waits for CI" if job.awaits_ci else "waits for an answer" if job.state is State.ASKING else f"is {job.state}"
    )
