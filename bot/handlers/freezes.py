"""Hold work back, and let it go on: `freeze` and `unfreeze` for a project, `pause` and `resume` for a schedule."""

import time

from msgspec.structs import replace

from onelane.bot.handlers.access import Call
from onelane.bot.reply import NOT_NOW, Reply, buttons
from onelane.bot.topics import announce
from onelane.jobs.model import Command, Freeze, Offer, ScheduleState
from onelane.jobs.text import span


def freeze(call: Call) -> Reply:
    project, seconds, now = call.command.project or "", call.command.seconds, time.time()
    undo = buttons(Offer.to("unfreeze", project))
    existing = call.store.freezes.get(project)
    # Replacing another's freeze, or a rollback's, would lift it without asking, and let the sender through.
    if existing and (existing.by.id != call.sender.id or existing.binds_owner):
        return Reply(f"🧊 {existing.describe(now)}", undo, code=1)
    until = now + seconds if seconds else None
    reason = call.command.text or ""
    frozen = Freeze(project=project, reason=reason, by=call.sender, since=now, until=until, reminded_at=now)
    call.store.freezes.put(frozen)
    lasting = f" for {span(seconds)}" if seconds else ""
    headline = f"🧊 {call.sender.name} froze {project}{lasting}{f': {reason}' if reason else '.'}"
    return _public_answer(call, Reply(headline, undo), project)


def unfreeze(call: Call) -> Reply:
    project = call.command.project or ""
    if not (existing := call.store.freezes.get(project)):
        return Reply(f"{project} is not frozen.")
    pin = str(int(existing.since * 1000))  # a button from an earlier freeze must not lift this one
    theirs = existing.by.id != call.sender.id
    if (theirs and not call.command.yes) or call.command.ref not in (None, pin):
        yes = Offer("Lift it", Command("unfreeze", project, ref=pin, yes=True))
        return Reply(f"Lift it? {existing.describe(time.time())}", buttons(yes), asks=True, code=NOT_NOW)
    call.store.freezes.lift(project)
    whose = f"{existing.by.name}'s" if theirs else "the"
    owner = existing.by.slack_ids if theirs else ()
    reply = Reply(f"{call.sender.name} lifted {whose} freeze on {project}.", mention=owner)
    if owner:  # they may not be in this channel
        announce(call.store, f"{call.request.key}:owner", replace(reply, mention=()), owner[0])
    return _public_answer(call, reply, project)


def set_paused(call: Call, paused: bool) -> Reply:
    name = call.command.name or ""
    state = call.store.schedules.get(name) or ScheduleState(name=name, timing="", slot=0)
    if state.paused == paused:
        return Reply(f"{name} is {'already' if paused else 'not'} paused.")
    call.store.schedules.put(replace(state, paused=paused, slot=max(state.slot, time.time())))
    undo = buttons(Offer.to("resume", name=name)) if paused else ()
    reply = Reply(f"{call.sender.name} {'paused' if paused else 'resumed'} the schedule {name}.", undo)
    return _public_answer(call, reply, call.config.scheduled[name].project)


def _public_answer(call: Call, reply: Reply, project: str | None) -> Reply:
    """Answer in public, and tell the project's channel too if that is another."""
    request, channel = call.request, call.config.channel_for(project)
    if request.reports and not (request.address and request.address.channel == channel):
        announce(call.store, f"{request.key}:news", reply, channel)
    return replace(reply, public=True)
