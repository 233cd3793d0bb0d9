"""The only way in: parse a request, authorise it, act on it, and record the answer, in one transaction."""

import time

from msgspec.structs import replace

from onelane.bot import notify
from onelane.bot.config import StaleConfig
from onelane.bot.handlers import changes, freezes, jobs, submit
from onelane.bot.handlers.access import UNREADABLE, Request, Tap, job_numbered, plan_today
from onelane.bot.handlers.screening import Screening, screen
from onelane.bot.reply import BAD_COMMAND, Reply, buttons
from onelane.bot.topics import Card, Query, StaticReply, Topic, decode, enqueue
from onelane.bot.views.help import out_of_order, stranger
from onelane.jobs.commands import JOB_VERBS, VERBS
from onelane.jobs.config.schema import Config
from onelane.jobs.model.command import Command, Offer, Refusal
from onelane.jobs.model.records import Address
from onelane.jobs.store import Store
from onelane.jobs.text import span

__all__ = ["Request", "Screening", "Tap", "handle", "screen"]

_LATE = 300
_ACTIONS = {
    **dict.fromkeys(JOB_VERBS, submit.start),
    "retry": submit.retry,
    "cancel": jobs.cancel,
    "approve": jobs.answer,
    "decline": jobs.answer,
    "freeze": freezes.freeze,
    "unfreeze": freezes.unfreeze,
    "pause": freezes.pause,
    "resume": freezes.pause,
}


def handle(request: Request, config: Config, store: Store, screening: Screening | None = None) -> Topic:
    """Return what answers the request. A delivery that was seen before changes nothing, and gets its old answer.

    A caller that opens a transaction of its own calls `screen` before it, and passes the result.
    """
    screening = screening or screen(request, config, store)
    with store.transaction():
        if seen := store.messages.find(request.key):
            return decode(seen.topic)
        if not request.on(config.users):
            answer: Topic = StaticReply(
                Reply(UNREADABLE) if request.unreadable.intersection(config.users) else stranger(request.person.id)
            )
            address = request.address and replace(request.address, private=True)
        elif isinstance(config, StaleConfig) and request.person.via == "slack":
            answer, address = StaticReply(out_of_order(config.fault)), request.address
        else:
            if request.tap and request.address:
                _retire_copy(request.tap, request.address.channel, store)
            answer = _answer(request, screening, config, store)
            address = _address(answer, request, config, store)
        if address or request.schedule:  # a slot can come again when the clock is set, even with nobody to tell
            enqueue(store, request.key, answer, address)
        return answer


def _answer(request: Request, screening: Screening, config: Config, store: Store) -> Topic:
    try:
        screening.refuse_secret()  # first, since another refusal could quote a piece of it
        with store.transaction():
            command = changes.read(request, config, store)
            if VERBS[command.verb].kind == "reads":
                return _look(command, request, config, store)
            if (late := time.time() - request.sent_at) > _LATE:
                now = Offer("Do it now", command)
                raise Refusal(f"By this machine's clock that came {span(late)} late, so nothing was done.", now)
            answer = _ACTIONS[command.verb](command, request, config, store)
            if request.tap and not (isinstance(answer, StaticReply) and answer.reply.asks):
                _spend(request.tap, request.address, store)
            return answer
    except Refusal as refusal:
        shown = screening.masked(refusal)
        return StaticReply(Reply(str(shown), buttons(*shown.offers), code=BAD_COMMAND))


def _look(command: Command, request: Request, config: Config, store: Store) -> Topic:
    if command.verb == "logs":
        job = job_numbered(command.job, store)
        request.require(plan_today(job, config).users, f"read the log of {job.label}")
    if command.verb == "diff":
        request.require([config.projects[command.project or ""].users], f"read the work in {command.project}")
    return Query(command, request.person)


def _spend(tap: Tap, address: Address | None, store: Store) -> None:
    message = store.messages.get(tap.message or 0)
    if message and address and tap.row not in message.spent:
        # A message that only one person sees can be replaced only through the response URL of a tap on it.
        reach = message.address if message.ts else replace(message.address, response_url=address.response_url)
        store.messages.spend(message, tap.row, reach)


def _retire_copy(tap: Tap, channel: str, store: Store) -> None:
    """A post whose answer was lost is made again. Only a tap tells where its first copy is."""
    message = store.messages.get(tap.message or 0)
    if tap.ts and message and message.ts and float(tap.ts) < float(message.ts):
        notice = StaticReply(Reply("This copy was out of date. A later message has taken its place."))
        enqueue(store, f"copy:{channel}:{tap.ts}", notice, Address(channel=channel), tap.ts)


def _address(answer: Topic, request: Request, config: Config, store: Store) -> Address | None:
    """Cards and news are for the whole channel. Other answers stay as private as the question was."""
    address = request.address
    if isinstance(answer, Card):
        return notify.card_address(store.jobs[answer.job].project, address, config, reports=request.reports)
    if address and isinstance(answer, StaticReply) and answer.reply.public:
        return replace(address, private=False)
    return address
