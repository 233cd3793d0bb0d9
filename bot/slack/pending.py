"""A message in the outbox, what it last showed, and how urgently it needs drawing again."""

import time
from dataclasses import dataclass
from enum import IntEnum

from onelane.bot.reply import Reply
from onelane.bot.topics import LIVE, Phase
from onelane.jobs.model.job import State
from onelane.jobs.model.records import Message
from onelane.jobs.store.jobs import JobStatus

_REDRAW_RUNNING = 3  # Slack advises one update of a message in three seconds
_REDRAW_WAITING = 10
_RUNNER_LOOKS_WITHIN = 2
_LONGEST_PAUSE = 30


class Urgency(IntEnum):
    """Each value is also the number of calls that it leaves for the more urgent."""

    NEWS = 0  # a first post, a question or an outcome
    STATE = 2
    PROGRESS = 4


@dataclass
class PendingMessage:
    saved: Message  # as the store has it
    message: Message  # as it stands in Slack
    shown: Reply | None = None  # None unless Slack is known to have it
    drawn_at: float = 0
    failures: int = 0
    not_before: float = 0

    def urgency(self, status: JobStatus | None, now: float) -> Urgency | None:
        """None if it can be left as it is for now. Only the card of an unfinished job has a status."""
        message, age = self.message, now - self.drawn_at
        if now < self.not_before:
            return None
        if status:
            return self._of_posted_card(status, age) if message.phase else self._of_new_card(status, age)
        if Phase.shown_by(message) == LIVE:
            return Urgency.STATE if age >= _REDRAW_RUNNING else None
        return Urgency.NEWS

    def too_early(self, status: JobStatus | None, now: float) -> bool:
        """Until the runner has seen a job, nobody knows whether its first post must be the lock-held warning."""
        unseen = status is not None and status.state == State.WAITING and not status.queued
        return unseen and not self.message.phase and now < self.message.created_at + _RUNNER_LOOKS_WITHIN

    def step_aside(self) -> None:
        """Let the rest of its line go first, for longer after each failure."""
        self.not_before = time.time() + min(self.failures**2 / 4, _LONGEST_PAUSE)

    def _of_new_card(self, status: JobStatus, age: float) -> Urgency | None:
        return Urgency.NEWS if age >= 1 or status.blocked else None  # a silent schedule's is drawn, and not posted

    def _of_posted_card(self, status: JobStatus, age: float) -> Urgency | None:
        moved = Phase.of(status) != Phase.shown_by(self.message)
        if status.state == State.ASKING:
            return Urgency.NEWS if moved else None
        if not self.message.ts:  # it cannot be updated, so only its questions and its outcome are sent
            return None
        if moved or (self.message.revision and not self.shown):
            return Urgency.STATE
        every = _REDRAW_RUNNING if status.state == State.RUNNING else _REDRAW_WAITING
        return Urgency.PROGRESS if age >= every else None
