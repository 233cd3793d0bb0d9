"""A message in the outbox, what it last showed, and how urgently it needs drawing again."""

import time
from dataclasses import dataclass
from enum import IntEnum

from onelane.bot.reply import Reply
from onelane.bot.slack import showing
from onelane.jobs.model.job import State
from onelane.jobs.model.records import Message
from onelane.jobs.store.jobs import Glance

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
class Owed:
    saved: Message  # as the store has it
    message: Message  # as it stands in Slack
    shown: Reply | None = None  # None unless Slack is known to have it
    drawn_at: float = 0
    failures: int = 0
    not_before: float = 0

    def urgency(self, glance: Glance | None, now: float) -> Urgency | None:
        """None if it can be left as it is for now. Only the card of an unfinished job has a glance."""
        message, age = self.message, now - self.drawn_at
        if now < self.not_before:
            return None
        if glance:
            return self._of_posted_card(glance, age) if message.phase else self._of_new_card(glance, age)
        if message.phase == showing.LIVE:
            return Urgency.STATE if age >= _REDRAW_RUNNING else None
        return Urgency.NEWS

    def too_early(self, glance: Glance | None, now: float) -> bool:
        """Until the runner has seen a job, nobody knows whether its first post must be the lock-held warning."""
        unseen = glance is not None and glance.state == State.WAITING and not glance.queued
        return unseen and not self.message.phase and now < self.message.created_at + _RUNNER_LOOKS_WITHIN

    def step_aside(self) -> None:
        """Let the rest of its line go first, for longer after each failure."""
        self.not_before = time.time() + min(self.failures**2 / 4, _LONGEST_PAUSE)

    def _of_new_card(self, glance: Glance, age: float) -> Urgency | None:
        return Urgency.NEWS if age >= 1 or glance.blocked else None  # a silent schedule's is drawn, and not posted

    def _of_posted_card(self, glance: Glance, age: float) -> Urgency | None:
        moved = showing.phase_of(glance) != self.message.phase
        if glance.state == State.ASKING:
            return Urgency.NEWS if moved else None
        if not self.message.ts:  # it cannot be updated, so only its questions and its outcome are sent
            return None
        if moved or (self.message.revision and not self.shown):
            return Urgency.STATE
        every = _REDRAW_RUNNING if glance.state == State.RUNNING else _REDRAW_WAITING
        return Urgency.PROGRESS if age >= every else None
