"""Hold work back, and let it go on: `freeze` and `unfreeze` for a project, `pause` and `resume` for a schedule."""

import time

from msgspec.structs import replace

from onelane.bot.handlers.access import Request
from onelane.bot.reply import NOT_NOW, Reply, buttons
from onelane.bot.topics import StaticReply, Topic, announce
from onelane.jobs.commands import parse
from onelane.jobs.config.schema import Config
from onelane.jobs.model.command import Command, Offer
from onelane.jobs.model.records import Freeze, ScheduleState
from onelane.jobs.store import Store
from onelane.jobs.text import span


def freeze(command: Command, request: Request, config: Config, store: Store) -> Topic:
    project, now = command.project or "", time.time()
    # Replacing a freeze would lift it without asking, and let its new owner through.
    if (existing := store.freezes.get(project)) and not _mine(existing, request):
        return StaticReply(
            Reply(f"🧊 {existing.describe(now)}", buttons(Offer("Unfreeze", Command("unfreeze", project))), code=1)
        )
    until = now + command.seconds if command.seconds else None
    reason = command.text or ""
    store.freezes.put(
        Freeze(project=project, reason=reason, by=request.person, since=now, until=until, reminded_at=now)
    )
    lasting = f" for {span(command.seconds)}" if command.seconds else ""
    headline = f"🧊 {request.person.name} froze {project}{lasting}{f': {reason}' if reason else '.'}"
    return _public_answer(
        Reply(headline, buttons(Offer("Unfreeze", Command("unfreeze", project)))), project, request, config, store
    )


def unfreeze(command: Command, request: Request, config: Config, store: Store) -> Topic:
    project = command.project or ""
    if not (existing := store.freezes.get(project)):
        return StaticReply(Reply(f"{project} is not frozen."))
    pin = str(int(existing.since * 1000))  # a button from an earlier freeze must not lift this one
    theirs = existing.by.id != request.person.id
    if (theirs and not command.yes) or command.ref not in (None, pin):
        yes = Offer("Lift it", Command("unfreeze", project, ref=pin, yes=True))
        return StaticReply(Reply(f"Lift it? {existing.describe(time.time())}", buttons(yes), asks=True, code=NOT_NOW))
    store.freezes.lift(project)
    whose = f"{existing.by.name}'s" if theirs else "the"
    owner = existing.by.slack_ids if theirs else ()
    reply = Reply(f"{request.person.name} lifted {whose} freeze on {project}.", mention=owner)
    if owner:  # they may not be in this channel
        announce(store, f"{request.key}:owner", replace(reply, mention=()), owner[0])
    return _public_answer(reply, project, request, config, store)


def _mine(existing: Freeze, request: Request) -> bool:
    return existing.by.id == request.person.id and not existing.binds_owner


def pause(command: Command, request: Request, config: Config, store: Store, *, paused: bool = True) -> Topic:
    name = command.name or ""
    state = store.schedules.get(name) or ScheduleState(name=name, timing="", slot=0)
    if state.paused == paused:
        return StaticReply(Reply(f"{name} is {'already' if paused else 'not'} paused."))
    store.schedules.put(replace(state, paused=paused, slot=max(state.slot, time.time())))
    undo = buttons(Offer("Resume", Command("resume", name=name))) if paused else ()
    reply = Reply(f"{request.person.name} {'paused' if paused else 'resumed'} the schedule {name}.", undo)
    return _public_answer(reply, parse(config.schedules[name].command, config).project, request, config, store)


def resume(command: Command, request: Request, config: Config, store: Store) -> Topic:
    return pause(command, request, config, store, paused=False)


def _public_answer(reply: Reply, project: str | None, request: Request, config: Config, store: Store) -> Topic:
    """Answer in public, and tell the project's channel too if that is another."""
    channel = config.channel_for(project)
    if request.reports and not (request.address and request.address.channel == channel):
        announce(store, f"{request.key}:news", reply, channel)
    return StaticReply(replace(reply, public=True))
