"""Decide which of the outbox's messages go out next, within Slack's rate limits.

Nothing here reads a clock, the store or Slack. Every `now` is a monotonic time.
"""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from operator import attrgetter

from onelane.bot.reply import Reply
from onelane.bot.slack.api import Cause, SlackError
from onelane.bot.topics import LIVE, Phase
from onelane.jobs.model import Message, State
from onelane.jobs.store.jobs import JobStatus

POSTS_A_MINUTE = 57  # in each channel
UPDATES_A_MINUTE = 41  # for all messages together
_REDRAW_RUNNING = 3  # Slack advises one update of a message in three seconds
_REDRAW_WAITING = 10
_RUNNER_LOOKS_WITHIN = 2
_LONGEST_PAUSE = 30


class TokenBucket:
    """A bucket of calls that starts full and refills evenly. In any minute it gives at most `per_minute + burst`."""

    def __init__(self, per_minute: float, burst: int) -> None:
        self._rate = per_minute / 60
        self._burst = burst
        self._level = 0.0
        self._filled_at = self._paused_until = -math.inf

    def take(self, now: float, reserve: int = 0) -> bool:
        """Take one call, unless that would leave fewer than `reserve` for more urgent ones."""
        self._level = min(self._burst, self._level + (now - self._filled_at) * self._rate)
        self._filled_at = now
        if now < self._paused_until or self._level < 1 + reserve:
            return False
        self._level -= 1
        return True

    def give_back(self) -> None:
        self._level += 1

    def pause_until(self, moment: float) -> None:
        self._paused_until = max(self._paused_until, moment)


class SendQueue(TokenBucket):
    """The bucket of messages that share a rate limit. One call at a time keeps its posts, or outcomes, in order."""

    def __init__(self, per_minute: float, burst: int, at_once: int = 1) -> None:
        super().__init__(per_minute, burst)
        self._room = at_once

    def enter(self, now: float, reserve: int) -> bool:
        entered = self._room > 0 and self.take(now, reserve)
        self._room -= entered
        return entered

    def leave(self) -> None:
        self._room += 1


class SendQueues:
    def __init__(self) -> None:
        self._updates = SendQueue(UPDATES_A_MINUTE, burst=8)
        self._channels = defaultdict[str, SendQueue](lambda: SendQueue(POSTS_A_MINUTE, burst=4))
        # Slack sets no limit to speak of on what only one person sees.
        self._users = defaultdict[str | None, SendQueue](lambda: SendQueue(6000, burst=100, at_once=4))

    def of(self, message: Message) -> SendQueue:
        if message.ts:
            return self._updates
        address = message.address
        return self._users[address.user] if address.private else self._channels[address.channel]


class Urgency(IntEnum):
    """How soon a message is needed. Each value is also the number of calls that it leaves for the more urgent."""

    NEWS = 0  # a first post, a question or an outcome
    STATE = 2
    PROGRESS = 4


@dataclass
class PendingMessage:
    """A message in the outbox, and how its sending has gone. Its times are monotonic."""

    message: Message  # as it stands in Slack
    saved: Message  # as the store has it
    created_at: float
    shown: Reply | None = None  # None unless Slack is known to have it
    drawn_at: float = -math.inf
    failures: int = 0
    not_before: float = -math.inf


def choose(
    outbox: Iterable[PendingMessage],
    statuses: Mapping[int, JobStatus],
    sending: Container[int],
    queues: SendQueues,
    now: float,
) -> Iterator[tuple[PendingMessage, SendQueue]]:
    """Yield each message to send now, with the queue that it has entered: the most urgent first, then the oldest.

    `statuses` has the unfinished jobs, and `sending` the IDs of the messages that are on their way.
    """
    due, in_line = [], []
    for pending in outbox:
        message = pending.message
        status = statuses.get(message.job or 0)
        if status and status.state == State.WAITING and _shows(pending, status) and now >= pending.not_before:
            in_line.append(pending)
            continue
        urgency = _urgency(pending, status, now)
        # A card that is on its way when its job ends keeps its place among the outcomes.
        is_outcome = urgency is Urgency.NEWS and message.ts and message.job and not message.settled
        if urgency is not None and (message.id not in sending or is_outcome):
            last_drawn = 0 if urgency is Urgency.NEWS else pending.drawn_at
            due.append((urgency, last_drawn, message.id, pending, status))
    # Waiting jobs' cards share one turn in the round of progress, or a long queue would leave none for a running job.
    in_line.sort(key=attrgetter("drawn_at"))
    stalest = next((pending for pending in in_line if pending.message.id not in sending), None)
    if stalest and now >= stalest.drawn_at + _REDRAW_WAITING:
        due.append((Urgency.PROGRESS, in_line[-1].drawn_at, stalest.message.id, stalest, None))
    held_up = set()  # so that no warning comes before the card of the job that it names, or outcome before outcome
    for urgency, _, number, pending, status in sorted(due):
        queue = queues.of(pending.message)
        if queue in held_up:
            continue
        if number in sending or _awaits_runner(pending, status, now) or not queue.enter(now, reserve=urgency):
            held_up.add(queue)
        else:
            yield pending, queue


def back_off(pending: PendingMessage, queue: SendQueue, error: Exception, now: float) -> None:
    """Put off the next try after a failure.

    Pausing the whole queue keeps its order. Only a message that keeps failing by itself lets the others go first.
    """
    pending.failures += 1
    match error:
        case SlackError(cause=Cause.THROTTLED):
            queue.pause_until(now + error.retry_after)
            return
        case SlackError(cause=Cause.UNREACHABLE | Cause.FAULT):
            queue.pause_until(now + min(pending.failures, 5) / 2)
            if error.cause is Cause.UNREACHABLE or pending.failures < 3:
                return
    pending.not_before = now + min(pending.failures**2 / 4, _LONGEST_PAUSE)


def _urgency(pending: PendingMessage, status: JobStatus | None, now: float) -> Urgency | None:
    """How soon a message must be drawn, or None if it can wait. Only the card of an unfinished job has a status."""
    message, age = pending.message, now - pending.drawn_at
    shown = Phase.shown_by(message)
    if now < pending.not_before:
        return None
    if shown == LIVE:
        return Urgency.STATE if age >= _REDRAW_RUNNING else None
    if not status:
        return Urgency.NEWS
    if not shown:  # a quiet schedule's card is drawn every second, and not posted
        return Urgency.NEWS if age >= 1 or status.blocked else None
    if status.state == State.ASKING:
        return Urgency.NEWS if (status.state, status.turn, status.blocked) != shown else None
    if not message.ts:  # it cannot be updated, so only its questions and its outcome are sent
        return None
    if not _shows(pending, status):
        return Urgency.STATE
    return Urgency.PROGRESS if age >= _REDRAW_RUNNING else None


def _shows(pending: PendingMessage, status: JobStatus) -> bool:
    """Whether a card is in Slack as its job now stands, but for times, output and its place in line."""
    message = pending.message
    if not message.ts or (message.revision and not pending.shown):
        return False
    return Phase.shown_by(message) == (status.state, status.turn, status.blocked)


def _awaits_runner(pending: PendingMessage, status: JobStatus | None, now: float) -> bool:
    """Whether a new card waits for the runner to see its job. Only then is it known if it must be a lock warning."""
    unseen = status is not None and status.state == State.WAITING and not status.queued
    return unseen and not pending.message.phase and now < pending.created_at + _RUNNER_LOOKS_WITHIN
