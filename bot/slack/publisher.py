"""Empty the outbox. Compare each message with what it last showed, and send the difference until it is through.

First posts and outcomes go before progress, within Slack's rate limits.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum

from msgspec.structs import replace

from onelane.bot.reply import Reply
from onelane.bot.slack import showing
from onelane.bot.slack.api import Cause, Trouble
from onelane.bot.slack.courier import Courier
from onelane.bot.slack.pace import Pace
from onelane.bot.slack.showing import ENDED
from onelane.bot.topics import Card, ProgramWaits, Topic, decode
from onelane.bot.views import show
from onelane.bot.views.card import card
from onelane.jobs.config.settings import Config, ConfigError
from onelane.jobs.model.job import Job, State
from onelane.jobs.model.records import Message
from onelane.jobs.store import Store, StoreError
from onelane.jobs.store.jobs import Glance

logger = logging.getLogger(__name__)

_LOOK_EVERY = 0.25
_AT_ONCE = 8
_REDRAW_RUNNING = 3  # Slack advises one update of a message in three seconds
_REDRAW_WAITING = 10
_RUNNER_LOOKS_WITHIN = 2


class Urgency(IntEnum):
    NEWS = 0  # a first post, a question or an outcome
    STATE = 2
    PROGRESS = 4  # each value is also the number of calls that it leaves for the more urgent


@dataclass
class _Owed:
    message: Message
    topic: Topic
    shown: Reply | None = None
    shown_at: float = 0
    shown_revision: int = 0
    failures: int = 0
    not_before: float = 0
    unsaved: Callable[[], None] | None = None  # it was sent, and the store has yet to be told


class Publisher:
    def __init__(self, store: Store, courier: Courier, config: Callable[[], Config]) -> None:
        self._store = store
        self._courier = courier
        self._config = config
        self._owed: dict[int, _Owed] = {}
        self._busy: dict[int, str | None] = {}  # messages on their way, and the channel whose order they keep
        self._posts: defaultdict[str, Pace] = defaultdict(lambda: Pace(per_minute=57, burst=4))
        self._updates = Pace(per_minute=41, burst=8)
        self._replies = Pace(per_minute=6000, burst=100)  # seen by one person; a pause after trouble is its only use
        self._woken = asyncio.Event()
        self._complaint = ""

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as sends:
            while True:
                self._woken.clear()
                try:
                    for owed, pace in await self._choose():
                        sends.create_task(self._deliver(owed, pace))
                except StoreError as error:
                    self._complain(str(error))
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._woken.wait(), _LOOK_EVERY)
                await asyncio.sleep(len(self._owed) / 10_000)  # a long outbox is gone through less often

    async def _choose(self) -> list[tuple[_Owed, Pace]]:
        on_their_way = set(self._busy)  # what the store says of these may be out of date by the time it is read
        revisions, fresh, glances = await asyncio.to_thread(self._read, on_their_way)
        for message in fresh:
            owed = self._owed.setdefault(message.id, _Owed(message, decode(message.topic)))
            owed.message = message
        self._owed = {number: owed for number, owed in self._owed.items() if number in revisions}
        now, due = time.time(), []
        for number, owed in self._owed.items():
            if number not in on_their_way and now >= owed.not_before:
                urgency = _urgency(owed, glances.get(owed.message.job or 0), now)
                due += [] if urgency is None else [(urgency, owed.shown_at if urgency else 0, number)]
        chosen = []
        for urgency, _, number in sorted(due):
            message = self._owed[number].message
            in_order = None if message.ts or message.address.private else message.address.channel
            pace = self._updates if message.ts else self._posts[in_order] if in_order else self._replies
            free = len(self._busy) < _AT_ONCE and not (in_order and in_order in self._busy.values())
            if free and pace.take(keep=urgency):
                self._busy[number] = in_order
                chosen.append((self._owed[number], pace))
        return chosen

    def _read(self, on_their_way: set[int]) -> tuple[dict[int, int], list[Message], dict[int, Glance]]:
        revisions = self._store.messages.owed()
        known = {number: owed.message.revision for number, owed in self._owed.items() if not owed.unsaved}
        changed = [
            number
            for number, revision in revisions.items()
            if number not in on_their_way and (number not in self._owed or known.get(number, revision) != revision)
        ]
        fresh = [message for number in changed if (message := self._store.messages.get(number))]
        return revisions, fresh, self._store.jobs.glance() if revisions else {}

    async def _deliver(self, owed: _Owed, pace: Pace) -> None:
        try:
            if owed.unsaved or not await self._send(owed):
                pace.give_back()
            if owed.unsaved:
                await asyncio.to_thread(owed.unsaved)
            owed.unsaved, owed.failures = None, 0
        except Trouble as trouble:
            self._back_off(owed, pace, trouble)
        except (StoreError, ConfigError, OSError) as error:
            self._complain(str(error))
            owed.not_before = time.time() + 1
        except Exception:  # one message that cannot be drawn must not stop the others
            logger.exception("Message %s could not be sent. This is a fault in onelane.", owed.message.id)
            owed.not_before = time.time() + 60
        finally:
            del self._busy[owed.message.id]
            self.wake()

    async def _send(self, owed: _Owed) -> bool:
        """Say whether Slack had to be called."""
        before, job, reply = await asyncio.to_thread(self._draw, owed)
        message = before
        called = reply is not None and (reply != owed.shown or message.revision != owed.shown_revision)
        if reply and called:
            message = await self._courier.send(message, reply)
            self._complaint = ""
        owed.message, owed.shown, owed.shown_at, owed.shown_revision = message, reply, time.time(), message.revision
        if reply and reply.file and message.ts and not message.phase:
            await self._courier.attach(message.address, message.address.thread, reply.file)
        if job:
            phase = showing.phase_of_job(job) if reply else None
            message = replace(message, phase=phase, settled=job.finished)
        else:
            live = isinstance(owed.topic, ProgramWaits) and reply and reply.data and message.ts
            message = replace(message, phase=ENDED, settled=not live)
        owed.message = message
        if message != before:
            owed.unsaved = lambda: self._save(before, message, job if reply else None)
        return called

    def _draw(self, owed: _Owed) -> tuple[Message, Job | None, Reply | None]:
        message, config, now = owed.message, self._config(), time.time()
        if not isinstance(owed.topic, Card):
            return message, None, show(owed.topic, config, self._store, now)
        job = self._store.jobs[owed.topic.job]
        if not message.phase:
            if not showing.worth_posting(job, self._store):
                return message, job, None
            message = replace(message, address=showing.first_address(message, job, self._store))
        return message, job, card(job, config, self._store, now)

    def _save(self, before: Message, message: Message, job: Job | None) -> None:
        with self._store.transaction():
            self._store.messages.shown(message)
            if job and message.phase != before.phase:
                showing.follow_up(before, message, job, self._config(), self._store, time.time())

    def _back_off(self, owed: _Owed, pace: Pace, trouble: Trouble) -> None:
        """Pausing the whole line keeps its order. Only a message that keeps failing by itself steps aside."""
        owed.failures += 1
        if trouble.cause is Cause.THROTTLED:
            pace.pause(trouble.retry_after)
        elif trouble.cause is Cause.TOKEN:
            self._complain(f"Slack refuses SLACK_BOT_TOKEN ({trouble}). Put a new one in .env, and restart onelane.")
            pace.pause(30)
        else:
            self._complain(f"Slack cannot be reached ({trouble}). Jobs go on, and their messages will follow.")
            pace.pause(min(owed.failures, 5) / 2)
            if trouble.cause is Cause.FAULT and owed.failures >= 3:
                owed.not_before = time.time() + min(2 ** (owed.failures - 2), 60)

    def _complain(self, complaint: str) -> None:
        if complaint != self._complaint:
            logger.error("%s", complaint)
        self._complaint = complaint


def _urgency(owed: _Owed, glance: Glance | None, now: float) -> Urgency | None:
    """None if the message can be left as it is for now."""
    message, age = owed.message, now - owed.shown_at
    if owed.unsaved:
        return Urgency.NEWS
    if message.settled:
        return None
    if isinstance(owed.topic, ProgramWaits) and message.ts:
        return Urgency.STATE if age >= _REDRAW_RUNNING else None
    if not glance:
        return Urgency.NEWS
    moved = showing.phase_of(glance) != message.phase
    if not message.phase:
        # Until the runner has seen the job, nobody knows whether its first post must be the lock-held warning.
        unseen = glance.state == State.WAITING and not glance.queued and now < message.created_at + _RUNNER_LOOKS_WITHIN
        return None if unseen or (age < 1 and not glance.blocked) else Urgency.NEWS
    if glance.state == State.ASKING:
        return Urgency.NEWS if moved else None
    if not message.ts:  # it cannot be updated, so only its questions and its outcome are sent
        return None
    if moved or message.revision != owed.shown_revision:
        return Urgency.STATE
    return Urgency.PROGRESS if age >= (_REDRAW_RUNNING if glance.state == State.RUNNING else _REDRAW_WAITING) else None
