"""The Bolt app: slash commands, mentions, direct messages and taps all become requests, which go to `handle`."""

import asyncio
import logging
import re
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace
from slack_bolt.async_app import AsyncAck, AsyncApp

from onelane.bot.config import ConfigSource
from onelane.bot.handlers import Reading, Request, Tap, handle, read
from onelane.bot.reply import Reply
from onelane.bot.slack import blocks, pairing
from onelane.bot.slack.home_tab import HomeTab
from onelane.bot.slack.incoming import TYPED, Payload, as_typed, files_of
from onelane.bot.slack.ordering import TokenBucket
from onelane.bot.slack.sender import MessageSender
from onelane.bot.slack.users import UserDirectory
from onelane.bot.topics import Card, Query, StaticReply, Topic
from onelane.bot.views.help import stranger
from onelane.jobs.commands import VERBS
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import EXPECTED, StoreError, UnheardCommit, explained
from onelane.jobs.model import Address, Person
from onelane.jobs.store import Store
from onelane.jobs.text import shorten

logger = logging.getLogger(__name__)

_IN_DOUBT = "That may or may not have been recorded, so look at `status` before you send it again."
_ANSWER_WITHIN = 2.5  # of Slack's three seconds, when a database on the network is silent

_Entry = tuple[Request, Config, asyncio.Future[Topic | Exception]]


class Inbox:
    """Handles requests in the order of their arrival. On one machine, a burst shares one transaction."""

    def __init__(self, store: Store, wake: Callable[[], None]) -> None:
        self._store = store
        self._wake = wake
        self._entries: asyncio.Queue[_Entry] = asyncio.Queue()
        self._batch: list[_Entry] = []
        # A thread of its own, so that no slow view can hold up an acknowledgement.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="inbox")
        self._strangers = defaultdict[str, TokenBucket](lambda: TokenBucket(per_minute=2, burst=50))

    async def record(self, request: Request, config: Config, arrived: float) -> None:
        """Return once the request's effect and its answer are stored. Any error but `UnheardCommit` means neither.

        Slack's three seconds count from `arrived`, a time on the event loop's clock.
        """
        unlisted = not request.person.is_on(config.slack.users) and not request.unreadable_groups
        if unlisted and not self._strangers[request.person.id].take(time.monotonic()):
            return  # an unlisted user has had the same answer often enough, and must not be able to fill the store
        handled = asyncio.Future[Topic | Exception]()
        self._entries.put_nowait((request, config, handled))
        left = arrived + _ANSWER_WITHIN - asyncio.get_running_loop().time()
        await asyncio.wait([handled], timeout=left if self._store.database.remote else None)
        if handled.cancel():  # it is not done, and now will not be begun
            begun = any(handled is theirs for _, _, theirs in self._batch)
            raise (UnheardCommit if begun else StoreError)("The database is slow, or cannot be reached.")
        if isinstance(answer := handled.result(), Exception):
            raise answer
        logger.info("%s (%s): %s", request.person.name, request.person.id, _summary(answer))

    async def run(self) -> None:
        while True:
            batch = [await self._entries.get()]
            # Over a network each takes many round trips, and the first of a batch would be answered with the last.
            while not self._entries.empty() and not self._store.database.remote:
                batch.append(self._entries.get_nowait())
            self._batch = batch = [entry for entry in batch if not entry[2].cancelled()]
            results = await asyncio.get_running_loop().run_in_executor(self._thread, self._handle_all, batch)
            for (_, _, handled), result in zip(batch, results, strict=True):
                if not handled.done():
                    handled.set_result(result)
            self._wake()

    def _handle_all(self, batch: list[_Entry]) -> list[Topic | Exception]:
        try:
            readings = [(request, config, self._read(request, config)) for request, config, _ in batch]
            with self._store.transaction():
                return [self._handle(*entry) for entry in readings]
        except StoreError as error:
            return [error] * len(batch)

    def _read(self, request: Request, config: Config) -> Reading | Exception:
        try:
            return read(request, config, self._store)
        except Exception as error:  # it must not fail the others
            return error

    def _handle(self, request: Request, config: Config, reading: Reading | Exception) -> Topic | Exception:
        if isinstance(reading, Exception):
            return reading
        try:
            return handle(request, config, self._store, reading)
        except StoreError:
            raise
        except Exception as error:  # only this request's part has been undone
            return error


@dataclass
class Listeners:
    _live: ConfigSource
    _inbox: Inbox
    _users: UserDirectory
    _home_tab: HomeTab
    _sender: MessageSender
    _arrivals: asyncio.Lock = field(default_factory=asyncio.Lock)

    def register(self, app: AsyncApp) -> None:
        anything = re.compile(".*")
        app.command(anything)(self._command)
        app.action(anything)(self._tap)
        app.event("app_mention")(self._message)
        app.event("message")(self._message)
        app.event("app_home_opened")(self._home_opened)
        app.event(anything)(self._ignore)  # Bolt would leave these unacknowledged, and Slack would send them again

    async def _command(self, ack: AsyncAck, command: Payload) -> None:
        address = Address(
            channel=command["channel_id"], user=command["user_id"], response_url=command["response_url"], private=True
        )
        key = f"command:{command['trigger_id']}"
        # Unlike a message, it comes as it was typed, with no markup.
        failure = await self._record(command.get("text", ""), key, address, name=command.get("user_name", ""))
        await (ack(**blocks.payload(failure)) if failure else ack())

    async def _message(self, event: Payload) -> None:
        direct = event.get("channel_type") == "im"
        ignored = event.get("subtype") not in TYPED or event.get("bot_id") or event.get("edited")
        if ignored or not event.get("user") or not (direct or event["type"] == "app_mention"):
            return
        mention = rf"<@{self._sender.bot_user}(?:\|[^>]*)?>"
        text = re.sub(rf"^\s*{mention}[\s:,]*|{mention}\s*$", "", event.get("text", ""))
        text = re.sub(mention, "@onelane", text)
        address = Address(channel=event["channel"], thread=event.get("thread_ts"), user=event["user"])
        if not address.thread and not direct:
            address = replace(address, thread=event["ts"], starts_thread=True)
        key = f"message:{event['channel']}:{event['ts']}"
        if failure := await self._record(
            as_typed(text), key, address, sent_at=float(event["ts"]), files=files_of(event)
        ):
            await self._sender.tell(address, failure)

    async def _tap(self, ack: AsyncAck, body: Payload, action: Payload) -> None:
        user, line = body["user"]["id"], action.get("value")
        if line:
            address = _address_for_tap(body, line)
            message, _, row = action.get("block_id", "").partition(":")
            ts = (body.get("message") or {}).get("ts")
            tap = Tap(int(message) if message.isdecimal() else None, row.partition(":")[0], ts)
            key = f"tap:{user}:{action['action_ts']}:{body.get('trigger_id')}"
            if failure := await self._record(line, key, address, sent_at=float(action["action_ts"]), tap=tap):
                await self._sender.tell(address, failure)
        if "view" in body:
            self._home_tab.open(user)
        await ack()

    async def _home_opened(self, event: Payload) -> None:
        if event.get("tab") == "home":
            self._home_tab.open(event["user"])

    async def _ignore(self) -> None:
        pass

    async def _record(self, text: str, key: str, address: Address, name: str = "", **more: Any) -> Reply | None:
        """Record a request. If that fails, return what to tell its sender, since the outbox cannot.

        If telling them fails too, Slack is not acknowledged, and tries again or says so. `name` stands in if the
        sender's cannot be looked up, and `more` has further fields of the `Request`.
        """
        user, arrived = address.user or "", asyncio.get_running_loop().time()
        if pairing.claim(self._live.home, text, pairing.Sender(user, address.channel)):
            return None  # `onelane init` is waiting for it, and answers
        looking_up = asyncio.create_task(self._look_up(user, name))
        async with self._arrivals:  # look-ups run side by side, and a quick one must not overtake a slow one
            config, person, unreadable = await looking_up
        here = config.project_of_channel(address.channel)
        request = Request(
            text=text, person=person, key=key, here=here, address=address, unreadable_groups=unreadable, **more
        )
        # Slack delivers a message again if it misses the acknowledgement, so another delivery of it may be recorded.
        certain = not key.startswith("message:")
        try:
            await self._inbox.record(request, config, arrived)
        except EXPECTED as error:
            unheard = isinstance(error, UnheardCommit)
            logger.error("A command %s. %s", "may not have been recorded" if unheard else "was not run", error)
            cause, certain = explained(error), certain and not unheard
        except Exception:
            logger.exception("A command was not run.")
            cause = "This is a fault in onelane. Its log has the details."
        else:
            return None
        if not person.is_on(config.slack.users):
            return stranger(user)
        return Reply(f"❌ Nothing was done. {cause}" if certain else f"⚠️ {_IN_DOUBT} {cause}")

    async def _look_up(self, user: str, name: str) -> tuple[Config, Person, frozenset[str]]:
        """Return the configuration as it is now, who the sender is, and which groups could not be read."""
        config = await asyncio.to_thread(self._live.refresh) if self._live.edited() else self._live.config
        return config, *await self._users.identify(user, config, name)


def _address_for_tap(body: Payload, line: str) -> Address:
    user = body["user"]["id"]
    if not body.get("channel"):  # the Home tab
        return Address(channel=user, user=user)
    message = body.get("message") or {}  # a tap on an ephemeral message comes without it
    ts, thread = message.get("ts"), message.get("thread_ts") or body.get("container", {}).get("thread_ts")
    address = Address(channel=body["channel"]["id"], user=user, response_url=body.get("response_url"))
    if ts and (verb := VERBS.get(line.partition(" ")[0])) and verb.answers_in_thread:
        return replace(address, thread=thread or ts, starts_thread=not thread)
    # A message that has replies gives its own ID as its thread.
    return replace(address, thread=thread if thread != ts else None, private=True)


def _summary(answer: Topic) -> str:
    """Describe an answer for the log, which never gets the request: its text may hold anything."""
    match answer:
        case Card():
            return f"started #{answer.job}"
        case Query():
            return f"asked for {answer.command.verb}"
        case StaticReply():
            return f"was told {shorten(answer.reply.headline, 200)!r}"
    return "was answered"
