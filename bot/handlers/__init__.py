"""The only way in: parse a request, and then in one transaction authorise it, act on it and record the answer."""

import time
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from onelane.bot import notify
from onelane.bot.config import StaleConfig
from onelane.bot.handlers import changes, freezes, jobs, sources, submit
from onelane.bot.handlers.access import UNREADABLE, Call, Request, Tap
from onelane.bot.reply import BAD_COMMAND, Reply, buttons
from onelane.bot.topics import Card, Query, StaticReply, Topic, decode, enqueue
from onelane.bot.views.help import out_of_order, stranger
from onelane.jobs.commands import VERBS, line
from onelane.jobs.commands.times import fix_times
from onelane.jobs.config.schema import Config
from onelane.jobs.model import Address, Change, Command, Offer, Refusal, Right
from onelane.jobs.secrets.known import known_for
from onelane.jobs.secrets.mask import Masker
from onelane.jobs.store import Store
from onelane.jobs.text import span

__all__ = ["Reading", "Request", "Tap", "handle", "read"]

_LATE = 300
_LEFT_BEHIND = (
    "Nothing was done, as that button is from before `onelane join` or a restore, or is too old. "
    "Type the command instead."
)
_LONGEST_QUOTED = 40_000  # a longer text is refused unread
# For the commands that neither start a job nor only read.
HANDLERS: dict[str, Callable[[Call], Card | Reply]] = {
    "retry": submit.retry,
    "cancel": jobs.cancel,
    "approve": jobs.approve,
    "decline": jobs.decline,
    "freeze": freezes.freeze,
    "unfreeze": freezes.unfreeze,
    "pause": partial(freezes.set_paused, paused=True),
    "resume": partial(freezes.set_paused, paused=False),
}


class Reading(NamedTuple):
    result: Command | Refusal
    change: Change | None = None  # the one whose thread the request is in
    masker: Masker | None = None  # if the request has words that a refusal could quote


def read(request: Request, config: Config, store: Store) -> Reading:
    """Turn a request into a command or a refusal. It searches folders for secrets, so call it outside a transaction."""
    if not request.person.is_obeyed(config.slack.users):  # a stranger must not be able to cause that work
        return Reading(Refusal("You are not listed."))
    change = changes.of_thread(request, store)
    if request.files and not request.text.strip():
        return Reading(sources.question(request, revising=bool(change and not change.ended)), change)
    result: Command | Refusal
    try:
        result = request.command or changes.parse_request(request, change, config, store)
    except Refusal as refusal:
        result, project, text = refusal, change.project if change else request.here, request.text[:_LONGEST_QUOTED]
    else:
        if not (result.has_own_words or "lock" in VERBS[result.verb].takes):
            return Reading(result, change)  # every word of it is onelane's own, or a name from the configuration
        job = store.jobs.get(result.job or 0)
        project, text = job.project if job else result.project, request.text or line(result)
    known = known_for(project, config)
    if secret := known.describe_secret_in(text):  # in place of any other refusal, which could quote a piece of it
        result = Refusal(f"Nothing was done, because that holds {secret}. Send it again without.")
    return Reading(result, change, known.masker)


def handle(request: Request, config: Config, store: Store, reading: Reading | None = None) -> Topic:
    """Carry out a request, and return its answer. A delivery that was seen before only gets its old answer.

    A caller that opens a transaction of its own calls `read` before it, and passes the result.
    """
    reading, person, address = reading or read(request, config, store), request.person, request.address
    with store.transaction():
        if seen := store.messages.find(request.key):
            return decode(seen.topic)
        answer: Card | Query | Reply
        if not person.is_obeyed(config.slack.users):
            unknown = request.unreadable_groups.intersection(config.slack.users)
            answer = Reply(UNREADABLE) if unknown else stranger(person.id)
            address = address and replace(address, private=True)
        elif isinstance(config, StaleConfig) and not person.may(Right.SKIP_LISTS):
            answer = out_of_order(config.fault)
        elif request.tap and _left_behind(request.tap, reading.result, store):
            answer = Reply(_LEFT_BEHIND)
        else:
            if request.tap and address:
                _retire_copy(request.tap, address.channel, store)
            freezes.follow_renames(config, store)
            if reading.change != changes.of_thread(request, store):  # it has moved on since
                reading = read(request, config, store)
            answer = sources.account_for(request, reading.result, _answer(request, reading, config, store), store)
            address = _address(answer, request, config, store)
        topic = StaticReply(answer) if isinstance(answer, Reply) else answer
        # A slot can come again when the clock is set, even with nobody to tell.
        if address or request.schedule or (request.may_recur and isinstance(answer, Card)):
            enqueue(store, request.key, topic, address)
        return topic


def _answer(request: Request, reading: Reading, config: Config, store: Store) -> Card | Query | Reply:
    try:
        if isinstance(reading.result, Refusal):
            raise reading.result
        with store.transaction():  # a refusal undoes whatever came before it
            return _execute(Call(reading.result, request, config, store))
    except Refusal as refusal:
        reason, offers = str(refusal), refusal.offers
        if masker := reading.masker:
            reason = masker.mask(reason)
            offers = tuple(offer for offer in offers if not masker.holds_secret(line(offer.command)))
        return Reply(reason, buttons(*offers), code=BAD_COMMAND)


def _execute(call: Call) -> Card | Query | Reply:
    command, request, verb = call.command, call.request, VERBS[call.command.verb]
    if not verb.reads and (late := time.time() - request.sent_at) > _LATE:
        now = Offer("Do it now", command)
        raise Refusal(f"By this machine's clock that came {span(late)} late, so nothing was done.", now)
    call.authorize()
    call = replace(call, command=fix_times(command, datetime.now(call.config.zone_of(call.sender))))
    if verb.reads:
        return Query(call.command, request.person)
    answer = submit.start(call) if verb.plan else HANDLERS[verb.name](call)
    if request.tap and not (isinstance(answer, Reply) and answer.asks):
        _spend(request.tap, request.address, call.store)
    return answer


def _spend(tap: Tap, address: Address | None, store: Store) -> None:
    """Have the row of buttons that was tapped taken off its message."""
    message = store.messages.get(tap.message or 0)
    if message and address and tap.row not in message.spent:
        # A message that only one person sees can be replaced only through the response URL of a tap on it.
        reach = message.address if message.ts else replace(message.address, response_url=address.response_url)
        store.messages.spend(message, tap.row, reach)


def _left_behind(tap: Tap, command: Command | Refusal, store: Store) -> bool:
    """Whether a button is on a message that this store did not send. Its numbers may be other jobs' here."""
    if not (tap.ts and tap.message):
        return False
    message, sent_at = store.messages.get(tap.message), float(tap.ts)
    if message and message.ts == tap.ts:
        return False
    # After a restore, its ID goes to a later message. One that was sent by a response URL has no `ts` to know it by,
    # and this machine's clock may be ahead of Slack's.
    forgotten = not message or message.created_at > sent_at + (_LATE if message.address.outside else 0)
    return (forgotten and isinstance(command, Command) and bool(command.job)) or store.hosts.renumbered_since(sent_at)


def _retire_copy(tap: Tap, channel: str, store: Store) -> None:
    """Overwrite the message that was tapped, if it is the first copy of one that had to be posted again."""
    message = store.messages.get(tap.message or 0)
    if tap.ts and message and message.ts and float(tap.ts) < float(message.ts):
        notice = StaticReply(Reply("This copy was out of date. A later message has taken its place."))
        enqueue(store, f"copy:{channel}:{tap.ts}", notice, Address(channel=channel), tap.ts)


def _address(answer: Card | Query | Reply, request: Request, config: Config, store: Store) -> Address | None:
    """Where an answer goes: a card or news to the whole channel, and any other as privately as it was asked."""
    address = request.address
    if isinstance(answer, Card):
        if (job := store.jobs[answer.job]).plan.when:
            return notify.timed_card_address(job.project, address, config)
        return notify.card_address(job.project, address, config, reports=request.reports)
    if address and isinstance(answer, Reply) and answer.public:
        return replace(address, private=False)
    return address
