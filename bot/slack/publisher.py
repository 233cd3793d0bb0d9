"""Empty the outbox: draw each message that is due, send it if it has changed, and record what was sent."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, nullcontext, suppress
from functools import partial
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from onelane.bot import notify
from onelane.bot.config import ConfigSource
from onelane.bot.reply import Reply
from onelane.bot.slack.api import Cause, SlackError, keep_trying, unreachable, wait_and_clear
from onelane.bot.slack.ordering import PendingMessage, SendQueue, SendQueues, back_off, choose
from onelane.bot.slack.sender import MessageSender
from onelane.bot.topics import ENDED, LIVE, Phase, decode
from onelane.bot.views import show
from onelane.bot.views.card import card
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import HostAway, LogOnce, ReadFailed, StoreError
from onelane.jobs.model import Address, Job, Message, State
from onelane.jobs.store import Store
from onelane.jobs.store.jobs import JobStatus

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

_POLL_EVERY = 0.25
_FINISH_WITHIN = 0.8  # of the two seconds in which the bot stops
_MOST_UNRECORDED = 16  # messages on several hosts, where the next leader sends again all that this one has not recorded
_THREADS = 12  # of its own, since drawing a diff can take long


class _Drawing(NamedTuple):
    reply: Reply | None  # None for a card that is not worth posting
    message: Message  # as it will stand once the reply has been sent
    job: Job | None = None


class Publisher:
    def __init__(self, store: Store, sender: MessageSender, live: ConfigSource, leads: Callable[[], bool]) -> None:
        self._store = store
        self._sender = sender
        self._live = live
        self._leads = leads
        self._outbox: dict[int, PendingMessage] = {}
        self._sending: dict[int, asyncio.Task[None]] = {}
        self._queues = SendQueues()
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="publisher")
        self._saving = asyncio.Lock()
        self._unrecorded = asyncio.Semaphore(_MOST_UNRECORDED) if store.host else nullcontext()
        self._woken = asyncio.Event()
        self._send_errors, self._read_errors = LogOnce(), LogOnce()

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        wake = partial(asyncio.get_running_loop().call_soon_threadsafe, self.wake)
        with self._store.listening("messages", wake):
            await self._keep_sending()

    async def _keep_sending(self) -> None:
        try:
            while True:
                try:
                    await self._dispatch()
                    self._read_errors.reset()
                except StoreError as error:
                    if self._read_errors.exception("No message can be sent for now.", error):
                        await self._report_unreadable_store(error)
                # A long outbox is gone through less often. Slack's rate limits hold it up far longer.
                await asyncio.sleep(len(self._outbox) / 10_000)
                await wait_and_clear(self._woken, max(_POLL_EVERY, len(self._outbox) / 1000))
        finally:
            if self._sending:  # a post that is cut off now would be made again at the next start
                await asyncio.wait(self._sending.values(), timeout=_FINISH_WITHIN)

    async def _dispatch(self) -> None:
        sending = set(self._sending)  # what the store says of these may be out of date once it has been read
        self._outbox, statuses = await self._in_thread(lambda: self._read(sending))
        for pending, queue in choose(self._outbox.values(), statuses, sending, self._queues, time.monotonic()):
            self._sending[pending.message.id] = asyncio.create_task(self._deliver(pending, queue))

    def _read(self, sending: set[int]) -> tuple[dict[int, PendingMessage], Mapping[int, JobStatus]]:
        outbox = {}
        for number, revision in self._store.messages.pending().items():
            known = self._outbox.get(number)
            # One that was saved as settled is pending only if a former leader wrote late, or the write was lost.
            if known and (number in sending or (known.message.revision == revision and not known.saved.settled)):
                outbox[number] = known
            elif number not in sending and (message := self._store.messages.get(number)):
                age = time.time() - message.created_at
                outbox[number] = PendingMessage(message, saved=message, created_at=time.monotonic() - age)
        return outbox, self._store.jobs.statuses() if outbox else {}

    async def _deliver(self, pending: PendingMessage, queue: SendQueue) -> None:
        try:
            async with AsyncExitStack() as until_recorded:
                try:
                    drawing = await self._in_thread(lambda: self._draw(pending.message))
                    await until_recorded.enter_async_context(self._unrecorded)
                    if not self._leads():  # another host may have sent it meanwhile
                        return
                    await self._send(pending, drawing, queue)
                finally:
                    queue.leave()
                if pending.message != pending.saved:
                    await self._save(pending.saved, pending.message, drawing.job)
            pending.saved, pending.failures = pending.message, 0
        except Exception as error:  # one message must not stop the others
            back_off(pending, queue, error, time.monotonic())
            if not isinstance(error, SlackError):
                self._send_errors.exception("A message could not be sent.", error)
            elif error.cause in (Cause.UNREACHABLE, Cause.FAULT):  # the sender logs a refused token
                self._send_errors.error(unreachable(error))
        finally:
            del self._sending[pending.message.id]
            self.wake()

    def _draw(self, message: Message) -> _Drawing:
        config, now = self._live.config, time.time()
        if message.job is None:
            topic = decode(message.topic)
            reply = _render_or_error("The answer", lambda: show(topic, config, self._store, now))
            phase = LIVE if reply.live else ENDED
            return _Drawing(reply, replace(message, phase=phase.encode(), settled=not reply.live))
        job = self._store.jobs[message.job]
        at_rest = job.finished or job.state is State.DEFERRED  # the store has its card drawn again when it moves on
        if not message.phase:
            if not (address := notify.first_address(message, job, self._store)):
                return _Drawing(None, replace(message, settled=at_rest))
            message = replace(message, address=address)
        reply = _render_or_error(f"{job.label} ({job.state})", lambda: card(job, config, self._store, now))
        return _Drawing(reply, replace(message, phase=Phase.of(job).encode(), settled=at_rest), job)

    async def _send(self, pending: PendingMessage, drawing: _Drawing, queue: SendQueue) -> None:
        reply, message, first = drawing.reply, drawing.message, not pending.message.phase
        if reply and reply != pending.shown:
            pending.shown = None  # if the answer is lost, Slack may have either version
            sent = await self._sender.send(message, reply)
            self._send_errors.reset()
            pending.message, pending.shown = replace(pending.message, ts=sent.ts, address=sent.address), reply
        else:
            queue.give_back()
        ts, address = pending.message.ts, pending.message.address
        if reply and reply.file and ts and first:
            await self._sender.attach(address, reply.file)
        # An answer that has no ID cannot be kept up to date.
        settled = message.settled or (message.job is None and not ts)
        pending.message = replace(pending.message, phase=message.phase, settled=settled)
        pending.drawn_at = time.monotonic()

    async def _save(self, before: Message, message: Message, job: Job | None) -> None:
        """Record what was sent, however long that takes, so that a full disk cannot make a message repeat."""
        moved, previous = job if message.phase != before.phase else None, Phase.shown_by(before)

        def record(config: Config, now: float, warning: Reply | None) -> None:
            with self._store.transaction():
                self._store.messages.save_sent(message)
                if moved:
                    notify.follow_up(message, previous, moved, config, self._store, now, warning)

        async def save() -> None:
            config, now, warning = self._live.config, time.time(), None
            if moved and moved.blocker:  # this may wait for a silent host, and no other record must wait with it
                warning = await self._in_thread(lambda: notify.warning_due(previous, moved, config, self._store, now))
            async with self._saving:
                await self._in_thread(lambda: record(config, now, warning))

        await keep_trying(save, StoreError, "What was sent cannot be recorded for now.")

    async def _report_unreadable_store(self, error: StoreError) -> None:
        """Tell the main channel why cards have stopped moving, which the outbox cannot."""
        if channel := self._live.config.slack.channel:
            with suppress(SlackError):
                await self._sender.tell(Address(channel=channel), Reply(f"⚠️ onelane cannot report on jobs. {error}"))

    async def _in_thread(self, work: Callable[[], Result]) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)


def _render_or_error(name: str, view: Callable[[], Reply]) -> Reply:
    """Return a view's reply, or one that says that it failed. It would fail again, and somebody is waiting for it."""
    try:
        return view()
    except (StoreError, HostAway):  # it is sent when that has passed
        raise
    except ReadFailed as error:
        return Reply(f"⚠️ {name} cannot be shown. {error}")
    except Exception as error:
        logger.exception("%s could not be drawn.", name)
        return Reply(f"⚠️ {name} cannot be shown ({type(error).__name__}). The bot's log has the details.")
