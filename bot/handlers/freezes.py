"""Hold work back, and let it go on: `freeze` and `unfreeze`, and `pause` and `resume` for a schedule."""

import time
from contextlib import suppress
from datetime import datetime

from msgspec.structs import replace

from onelane.bot.config import examine
from onelane.bot.handlers.access import Call
from onelane.bot.reply import NOT_NOW, Part, Reply, Text, buttons
from onelane.bot.topics import announce
from onelane.bot.views.freezes import passing_notice
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import ConfigError
from onelane.jobs.model import (
    DESPITE_FREEZE,
    Freeze,
    Job,
    Offer,
    Question,
    ScheduleState,
    State,
    describe_all,
    scope_of,
)
from onelane.jobs.run.barriers import before_job
from onelane.jobs.store import Store
from onelane.jobs.text import full_time, listed, span


def freeze(call: Call) -> Reply:
    command, now = call.command, time.time()
    scope, reason = scope_of(command.project or "", command.target), command.text or ""
    existing = call.store.freezes.get(scope)
    # Replacing another's freeze, or a rollback's, would lift it without asking, and let the sender through.
    if existing and (existing.by.id != call.sender.id or existing.binds_owner):
        return Reply(f"🧊 {existing.describe(now)}", buttons(existing.offer_to_lift()), code=1)
    until, lasting = None, ""
    if command.seconds:
        until, lasting = now + command.seconds, f" for {span(command.seconds)}"
    elif command.until:
        end = datetime.fromisoformat(command.until).astimezone(call.config.zone_of(call.sender))
        until, lasting = end.timestamp(), f" until {full_time(end)}"
    frozen = Freeze(scope=scope, reason=reason, by=call.sender, since=now, until=until, reminded_at=now)
    call.store.freezes.put(frozen)
    _redraw_timed_jobs(call)
    headline = f"🧊 {call.sender.name} froze {scope}{lasting}{f': {reason}' if reason else '.'}"
    return _public_answer(call, Reply(headline, buttons(frozen.offer_to_lift())), frozen.project)


def unfreeze(call: Call) -> Reply:
    """Lift a target's freeze or, if no target is named, every freeze in the project."""
    command, sender, now = call.command, call.sender, time.time()
    in_project = call.store.freezes.of(project := command.project or "")
    lifted = [each for each in in_project if command.target in (None, each.target)]
    whole = next((each for each in in_project if command.target and not each.target), None)
    stays: tuple[Part, ...] = (Text(f"🧊 {whole.describe(now)}"), *buttons(whole.offer_to_lift())) if whole else ()
    if not lifted:
        scope = scope_of(project, command.target)
        if whole:
            return Reply(f"{scope} has no freeze of its own, but all of {project} is frozen.", stays, code=1)
        return Reply(f"{scope} is not frozen.")
    pin = str(sum(int(each.since * 1000) for each in lifted))  # a button for other freezes must not lift these
    theirs = [each for each in lifted if each.by.id != sender.id]
    if (theirs and not command.yes) or command.ref not in (None, pin):
        lift = "Lift them" if lifted[1:] else "Lift it"
        yes = Offer(lift, replace(command, ref=pin, yes=True))
        return Reply(f"{lift}? {describe_all(lifted, now)}", buttons(yes), asks=True, code=NOT_NOW)
    for each in lifted:
        call.store.freezes.lift(each)
    _redraw_timed_jobs(call)
    named = [f"{each.by.name}'s" if each in theirs else "the" for each in lifted]
    named = [f"{whose} freeze on {each.scope}" for whose, each in zip(named, lifted, strict=True)]
    reply = Reply(f"{sender.name} lifted {listed(named, len(named))}.", stays)
    owners = tuple(dict.fromkeys(owner for each in theirs for owner in each.by.slack_ids))
    for owner in owners:  # they may not be in this channel
        announce(call.store, f"{call.request.key}:owner:{owner}", reply, owner)
    return _public_answer(call, replace(reply, mention=owners), project)


def follow_renames(config: Config, store: Store) -> None:
    """Keep in force each of this host's freezes whose project or target has left the configuration.

    The caller's configuration only shows when to look. It may be older than the file, or have other hosts' projects.
    """
    if any(_followed(old, config, store) for old in store.freezes.in_force()):
        with suppress(ConfigError), store.transaction():  # a file that does not load has renamed nothing yet
            current = examine(config.home).whole()
            for old in store.freezes.in_force():
                if new := _followed(old, current, store):
                    _move(old, new, store)


def _followed(old: Freeze, config: Config, store: Store) -> Freeze | None:
    """The freeze that takes this one's place, if any does.

    Nothing shows which target has taken another's place, so a vanished one's freeze spreads to the whole project.
    """
    if not (name := old.project if old.project in config.projects else _renamed(old.project, config, store)):
        return None
    if old.target in (None, *config.projects[name].targets):
        new = replace(old, scope=scope_of(name, old.target))
    else:
        reason = f"{old.reason} (on {old.target}, which has left onelane.toml)"
        new = replace(old, scope=name, reason=reason.strip())
    return None if new == old or {old.project, name} & store.hosts.elsewhere("projects") else new


def _move(old: Freeze, new: Freeze, store: Store) -> None:
    """Put one freeze in another's place, and let nothing through that was kept out before."""
    now = time.time()
    for job in store.jobs.unfinished() if new.project != old.project else ():  # their plans have the old name
        if job.state is not State.RUNNING and old in before_job(store, job, now):
            store.jobs.skip(job, "frozen", old.describe(now))
    if there := store.freezes.get(new.scope):
        new = replace(
            there,
            reason="; ".join(filter(None, (there.reason, new.reason))),
            binds_owner=there.binds_owner or new.binds(there.by),
            until=there.until and new.until and max(there.until, new.until),
        )
    store.freezes.lift(old)
    store.freezes.put(new)


def _renamed(project: str, config: Config, store: Store) -> str | None:
    """The project that now has the folder in which this one's last jobs ran."""
    folders = {job.plan.folders.get(project) for job in store.jobs.history(project, 10) if job.host == store.host}
    return next((name for name, each in config.projects.items() if str(each.path) in folders), None)


def tell_owners(call: Call, job: Job, question: Question) -> None:
    """If a yes lets a job pass freezes, tell whose they are, or the project's channel for one that is not from Slack.

    It is enqueued even while no bot is running, or stopping the bot would be a way to pass unseen.
    """
    now = time.time()
    for each in before_job(call.store, job, now) if question.subject == DESPITE_FREEZE else ():
        if isinstance(each, Freeze) and each.pin in question.pin and each.by.id != call.sender.id:
            channel = next(iter(each.by.slack_ids), None) or call.config.channel_for(each.project)
            announce(call.store, f"passing:{job.id}:{each.pin}", passing_notice(job, each, call.sender, now), channel)


def set_paused(call: Call, paused: bool) -> Reply:
    name = call.command.name or ""
    state = call.store.schedules.get(name) or ScheduleState(name=name, timing="", slot=0)
    if state.paused == paused:
        return Reply(f"{name} is {'already' if paused else 'not'} paused.")
    call.store.schedules.put(replace(state, paused=paused, slot=max(state.slot, time.time())))
    undo = buttons(Offer.to("resume", name=name)) if paused else ()
    reply = Reply(f"{call.sender.name} {'paused' if paused else 'resumed'} the schedule {name}.", undo)
    return _public_answer(call, reply, call.config.scheduled[name].project)


def _redraw_timed_jobs(call: Call) -> None:
    """Have the project's timed jobs drawn again, since their cards warn of the freezes in their way."""
    for job in call.store.jobs.timed():
        if call.command.project in job.plan.projects:
            call.store.jobs.redraw(job)


def _public_answer(call: Call, reply: Reply, project: str | None) -> Reply:
    """Answer in public, and tell the project's channel too if that is another."""
    request, channel = call.request, call.config.channel_for(project)
    if request.reports and not (request.address and request.address.channel == channel):
        announce(call.store, f"{request.key}:news", reply, channel)
    return replace(reply, public=True)
