"""Remove what has expired: freezes, idle changes, and old logs and messages."""

from pathlib import Path

from msgspec.structs import replace

from onelane.bot.handlers import Request, handle
from onelane.bot.reply import Reply, buttons
from onelane.bot.topics import announce
from onelane.jobs.config.schema import Config
from onelane.jobs.model.access import Person
from onelane.jobs.model.command import Command, Offer
from onelane.jobs.model.records import Address
from onelane.jobs.run import logs
from onelane.jobs.store import Store

_DAY = 86400
_ONELANE = Person("onelane", "onelane", "schedule")


def expire_freezes(config: Config, store: Store, now: float, *, reports: bool) -> None:
    """Lift the freezes that have run out, and remind their channels of the others once a day."""
    for freeze in store.freezes.all():
        over = freeze.until is not None and freeze.until <= now
        if not over and now < freeze.reminded_at + _DAY:
            continue
        owner = (freeze.by.id,) if freeze.by.via == "slack" else ()
        channel = (config.channel_for(freeze.project) or next(iter(owner), None)) if reports else None
        with store.transaction():
            if freeze not in store.freezes.all():  # lifted or replaced just now
                continue
            if over or freeze.project not in config.projects:
                store.freezes.lift(freeze.project)
                reply = Reply(f"{freeze.by.name}'s freeze on {freeze.project} has ended.")
            else:
                store.freezes.put(replace(freeze, reminded_at=now))
                unfreeze = buttons(Offer("Unfreeze", Command("unfreeze", freeze.project)))
                reply = Reply(f"🧊 Reminder: {freeze.describe(now)}", unfreeze, mention=owner)
            announce(store, f"freeze:{freeze.project}:{now}", reply, channel)


def expire_changes(config: Config, store: Store, now: float, *, reports: bool) -> None:
    """Discard idle changes, and remove old discarded work. Each is a job, so it takes its turn at the project."""
    for change in store.changes.in_state("empty", "open", "discarded"):
        if not change.due(now) or change.project not in config.projects or store.freezes.get(change.project):
            continue
        with store.transaction():
            jobs = store.jobs.of_change(change.id)
            if all(job.finished and job.created_at < now - _DAY for job in jobs):  # one that failed is tried daily
                notice = reports and change.state == "open"
                card = store.messages.card(change.id) if notice else None
                address = Address(channel=card.address.channel, user=card.address.user) if card else None
                discard, key = Command("discard", job=change.id), f"idle:{jobs[-1].id}"
                request = Request(command=discard, person=_ONELANE, key=key, address=address, reports=notice)
                handle(request, config, store)


def clear_out(home: Path, store: Store, now: float) -> None:
    """Delete the logs and the sent answers that are past their time."""
    logs.remove_old(home, now, store.jobs.statuses())
    store.messages.remove_old(now - logs.KEPT_FOR)
