"""`freeze` and `unfreeze`."""

import time

from msgspec.structs import replace

from onelane.bot.handlers.request import Request, public_answer
from onelane.bot.reply import NOT_NOW, Reply, buttons
from onelane.bot.topics import StaticReply, Topic, announce
from onelane.jobs.config.schema import Config
from onelane.jobs.model.command import Command, Offer
from onelane.jobs.model.records import Freeze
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
    return public_answer(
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
    return public_answer(reply, project, request, config, store)


def _mine(existing: Freeze, request: Request) -> bool:
    return existing.by.id == request.person.id and not existing.binds_owner
