"""The only way in: parse a request, authorise it, act on it, and record the answer, in one transaction."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from onelane.bot import notify
from onelane.bot.config import StaleConfig
from onelane.bot.handlers import changes, freezes, jobs, submit
from onelane.bot.handlers.access import UNREADABLE, Request, Tap, authorize
from onelane.bot.handlers.reading import Reading, read
from onelane.bot.reply import BAD_COMMAND, Reply, buttons
from onelane.bot.topics import Card, Query, StaticReply, Topic, decode, enqueue
from onelane.bot.views.help import out_of_order, stranger
from onelane.jobs.commands import VERBS
from onelane.jobs.config.schema import Config
from onelane.jobs.model.access import Right
from onelane.jobs.model.command import Command, Offer, Refusal
from onelane.jobs.model.records import Address
from onelane.jobs.store import Store
from onelane.jobs.text import span

__all__ = ["Reading", "Request", "Tap", "handle", "read"]

_LATE = 300
# For the commands that neither start a job nor only read.
HANDLERS: dict[str, Callable[[Command, Request, Config, Store], Topic]] = {
    "retry": submit.retry,
    "cancel": jobs.cancel,
    "approve": jobs.approve,
    "decline": jobs.decline,
    "freeze": freezes.freeze,
    "unfreeze": freezes.unfreeze,
    "pause": freezes.pause,
    "resume": freezes.resume,
}


def handle(request: Request, config: Config, store: Store, reading: Reading | None = None) -> Topic:
    """Carry out a request, and return its answer. A delivery that was seen before only gets its old answer.

    A caller that opens a transaction of its own calls `read` before it, and passes the result.
    """
    reading, person, address = reading or read(request, config, store), request.person, request.address
    with store.transaction():
        if seen := store.messages.find(request.key):
            return decode(seen.topic)
        answer: Topic
        if not person.is_on(config.slack.users):
            unknown = request.unreadable.intersection(config.slack.users)
            answer = StaticReply(Reply(UNREADABLE) if unknown else stranger(person.id))
            address = address and replace(address, private=True)
        elif isinstance(config, StaleConfig) and not person.may(Right.SKIP_LISTS):
            answer = StaticReply(out_of_order(config.fault))
        else:
            if request.tap and address:
                _retire_copy(request.tap, address.channel, store)
            if reading.change != changes.of_thread(request, store):  # it has moved on since
                reading = read(request, config, store)
            answer = _answer(request, reading, config, store)
            address = _address(answer, request, config, store)
        if address or request.schedule:  # a slot can come again when the clock is set, even with nobody to tell
            enqueue(store, request.key, answer, address)
        return answer


def _answer(request: Request, reading: Reading, config: Config, store: Store) -> Topic:
    try:
        if isinstance(reading.result, Refusal):
            raise reading.result
        with store.transaction():  # a refusal undoes whatever came before it
            return _execute(reading.result, request, config, store)
    except Refusal as refusal:
        shown = reading.masked(refusal)
        return StaticReply(Reply(str(shown), buttons(*shown.offers), code=BAD_COMMAND))


def _execute(command: Command, request: Request, config: Config, store: Store) -> Topic:
    verb = VERBS[command.verb]
    if not verb.reads and (late := time.time() - request.sent_at) > _LATE:
        now = Offer("Do it now", command)
        raise Refusal(f"By this machine's clock that came {span(late)} late, so nothing was done.", now)
    if "job" in verb.takes and command.job is None:
        command = replace(command, job=jobs.only_unfinished(request, store).id)
    authorize(command, request, config, store)
    if verb.reads:
        return Query(command, request.person)
    answer = (submit.start if verb.plan else HANDLERS[verb.name])(command, request, config, store)
    if request.tap and not (isinstance(answer, StaticReply) and answer.reply.asks):
        _spend(request.tap, request.address, store)
    return answer


def _spend(tap: Tap, address: Address | None, store: Store) -> None:
    """Have the row of buttons that was tapped taken off its message."""
    message = store.messages.get(tap.message or 0)
    if message and address and tap.row not in message.spent:
        # A message that only one person sees can be replaced only through the response URL of a tap on it.
        reach = message.address if message.ts else replace(message.address, response_url=address.response_url)
        store.messages.spend(message, tap.row, reach)


def _retire_copy(tap: Tap, channel: str, store: Store) -> None:
    """Overwrite the message that was tapped, if it is the first copy of one that had to be posted again."""
    message = store.messages.get(tap.message or 0)
    if tap.ts and message and message.ts and float(tap.ts) < float(message.ts):
        notice = StaticReply(Reply("This copy was out of date. A later message has taken its place."))
        enqueue(store, f"copy:{channel}:{tap.ts}", notice, Address(channel=channel), tap.ts)


def _address(answer: Topic, request: Request, config: Config, store: Store) -> Address | None:
    """Where an answer goes: a card or news to the whole channel, and any other as privately as it was asked."""
    address = request.address
    if isinstance(answer, Card):
        return notify.card_address(store.jobs[answer.job].project, address, config, reports=request.reports)
    if address and isinstance(answer, StaticReply) and answer.reply.public:
        return replace(address, private=False)
    return address
