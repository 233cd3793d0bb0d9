"""Empty the outbox. Draw each message, and send it if that differs from what it last showed, until it is through."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from onelane.bot import notify
from onelane.bot.reply import Reply
from onelane.bot.slack.api import Cause, SlackError
from onelane.bot.slack.pending import PendingMessage, Urgency
from onelane.bot.slack.rate_limit import Line, Lines
from onelane.bot.slack.sender import MessageSender
from onelane.bot.topics import ENDED, LIVE, Phase, decode
from onelane.bot.views import show
from onelane.bot.views.card import card
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import LogOnce, StoreError
from onelane.jobs.model.job import Job
from onelane.jobs.model.records import Address, Message
from onelane.jobs.store import Store, retry_write
from onelane.jobs.store.jobs import JobStatus

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

_LOOK_EVERY = 0.25
_FINISH_WITHIN = 0.8  # of the two seconds in which the bot stops
_THREADS = 12  # of its own, since drawing a diff can take long


class _Drawing(NamedTuple):
    reply: Reply | None  # None for a card that is not worth posting
    message: Message  # as it will stand once the reply has been sent
    job: Job | None = None


class Publisher:
    def __init__(self, store: Store, courier: MessageSender, config: Callable[[], Config]) -> None:
        self._store = store
        self._courier = courier
        self._config = config
        self._owed: dict[int, PendingMessage] = {}
        self._on_their_way: dict[int, asyncio.Task[None]] = {}
        self._lines = Lines()
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="publisher")
        self._saving = asyncio.Lock()
        self._woken = asyncio.Event()
        self._about_slack, self._about_reading = LogOnce(), LogOnce()

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        try:
            while True:
                self._woken.clear()
                try:
                    await self._dispatch()
                    self._about_reading.reset()
                except StoreError as error:
                    if self._about_reading.exception("No message can be sent for now.", error):
                        await self._raise_alarm(error)
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LOOK_EVERY):
                        await self._woken.wait()
                await asyncio.sleep(len(self._owed) / 10_000)  # a long outbox is gone through less often
        finally:
            if self._on_their_way:  # a post that is cut off now would be made again at the next start
                await asyncio.wait(self._on_their_way.values(), timeout=_FINISH_WITHIN)

    async def _dispatch(self) -> None:
        """Start on every message that is due and whose line has room: the most urgent first, then the oldest."""
        left_alone = set(self._on_their_way)  # what the store says of these may be out of date once it has been read
        self._owed, statuses = await self._in_thread(lambda: self._read(left_alone))
        now, due = time.time(), []
        for number, owed in self._owed.items():
            urgency = owed.urgency(statuses.get(owed.message.job or 0), now)
            has_ended = urgency is Urgency.NEWS and owed.message.ts and owed.message.job and not owed.message.settled
            if urgency is not None and (number not in left_alone or has_ended):
                due.append((urgency, owed.drawn_at if urgency else 0, number))
        held_up = set()  # so that no warning comes before the card of the job that it names, or outcome before outcome
        for urgency, _, number in sorted(due):
            owed = self._owed[number]
            line = self._lines.of(owed.message)
            if number in left_alone or owed.too_early(statuses.get(owed.message.job or 0), now):
                held_up.add(line)
            elif line not in held_up and line.enter(keep=urgency):
                self._on_their_way[number] = asyncio.create_task(self._deliver(owed, line))

    def _read(self, left_alone: set[int]) -> tuple[dict[int, PendingMessage], dict[int, JobStatus]]:
        outbox = {}
        for number, revision in self._store.messages.pending().items():
            known = self._owed.get(number)
            if known and (known.message.revision == revision or number in left_alone):
                outbox[number] = known
            elif number not in left_alone and (message := self._store.messages.get(number)):
                outbox[number] = PendingMessage(saved=message, message=message)
        return outbox, self._store.jobs.statuses() if outbox else {}

    async def _deliver(self, owed: PendingMessage, line: Line) -> None:
        try:
            try:
                drawing = await self._in_thread(lambda: self._draw(owed.message))
                await self._send(owed, drawing, line)
            finally:
                line.leave()
            if owed.message != owed.saved:
                await self._save(owed.saved, owed.message, drawing.job)
            owed.saved, owed.failures = owed.message, 0
        except SlackError as trouble:
            self._back_off(owed, line, trouble)
        except Exception as error:  # one message must not stop the others
            self._about_slack.exception("A message could not be sent.", error)
            owed.failures += 1
            owed.step_aside()
        finally:
            del self._on_their_way[owed.message.id]
            self.wake()

    def _draw(self, message: Message) -> _Drawing:
        config, now = self._config(), time.time()
        if message.job is None:
            topic = decode(message.topic)
            reply = _or_excuse("The answer", lambda: show(topic, config, self._store, now))
            phase = LIVE if reply.live else ENDED
            return _Drawing(reply, replace(message, phase=phase.encode(), settled=not reply.live))
        job = self._store.jobs[message.job]
        if not message.phase:
            if not (address := notify.first_address(message, job, self._store)):
                return _Drawing(None, replace(message, settled=job.finished))
            message = replace(message, address=address)
        reply = _or_excuse(f"{job.label} ({job.state})", lambda: card(job, config, self._store, now))
        return _Drawing(reply, replace(message, phase=Phase.of(job).encode(), settled=job.finished), job)

    async def _send(self, owed: PendingMessage, drawing: _Drawing, line: Line) -> None:
        reply, message, first = drawing.reply, drawing.message, not owed.message.phase
        if reply and reply != owed.shown:
            owed.shown = None  # if the answer is lost, Slack may have either version
            sent = await self._courier.send(message, reply)
            self._about_slack.reset()
            owed.message, owed.shown = replace(owed.message, ts=sent.ts, address=sent.address), reply
        else:
            line.give_back()
        ts, address = owed.message.ts, owed.message.address
        if reply and reply.file and ts and first:
            await self._courier.attach(address, reply.file)
        # An answer that has no ID cannot be kept up to date.
        settled = message.settled or (message.job is None and not ts)
        owed.message = replace(owed.message, phase=message.phase, settled=settled)
        owed.drawn_at = time.time()

    async def _save(self, before: Message, message: Message, job: Job | None) -> None:
        """The message stays on its way until the store has been told, so that a full disk cannot make it repeat."""

        def save() -> None:
            with self._store.transaction():
                self._store.messages.shown(message)
                if job and message.phase != before.phase:
                    notify.follow_up(message, Phase.shown_by(before), job, self._config(), self._store, time.time())

        async with self._saving:
            await self._in_thread(lambda: retry_write(save, logger.error))

    def _back_off(self, owed: PendingMessage, line: Line, trouble: SlackError) -> None:
        """Pausing the whole line keeps its order. Only a message that keeps failing by itself steps aside."""
        owed.failures += 1
        if trouble.cause is Cause.THROTTLED:
            line.pause(trouble.retry_after)
        elif trouble.cause is Cause.TOKEN:  # the courier has said so
            owed.step_aside()
        else:
            self._about_slack.error(f"Slack cannot be reached ({trouble}). Jobs go on, and their messages will follow.")
            line.pause(min(owed.failures, 5) / 2)
            if trouble.cause is Cause.FAULT and owed.failures >= 3:
                owed.step_aside()

    async def _raise_alarm(self, error: StoreError) -> None:
        """Cards have stopped moving, and the outbox cannot say why."""
        if channel := self._config().channel:
            with suppress(SlackError):
                await self._courier.tell(Address(channel=channel), Reply(f"⚠️ onelane cannot report on jobs. {error}"))

    async def _in_thread(self, work: Callable[[], Result]) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)


def _or_excuse(name: str, view: Callable[[], Reply]) -> Reply:
    """A view that fails would fail again, and somebody is waiting for it."""
    try:
        return view()
    except StoreError:
        raise
    except Exception as error:
        logger.exception("%s could not be drawn.", name)
        return Reply(f"⚠️ {name} cannot be shown ({type(error).__name__}). The bot's log has the details.")
