"""Keep under one of Slack's rate limits."""

import time
from collections import defaultdict

from onelane.jobs.model.records import Message


class TokenBucket:
    """A bucket of calls that refills evenly. In any minute it gives at most `per_minute + burst`."""

    def __init__(self, per_minute: float, burst: int) -> None:
        self._rate = per_minute / 60
        self._burst = burst
        self._level = float(burst)
        self._filled_at = time.monotonic()
        self._paused_until = 0.0

    def take(self, keep: int = 0) -> bool:
        """Take one call, unless that would leave fewer than `keep` for more urgent ones."""
        now = time.monotonic()
        self._level = min(self._burst, self._level + (now - self._filled_at) * self._rate)
        self._filled_at = now
        if now < self._paused_until or self._level < 1 + keep:
            return False
        self._level -= 1
        return True

    def give_back(self) -> None:
        self._level += 1

    def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)


POSTS_A_MINUTE = 57  # in each channel
UPDATES_A_MINUTE = 41  # for all messages together


class Line(TokenBucket):
    def __init__(self, per_minute: float, *, burst: int, at_once: int) -> None:
        super().__init__(per_minute, burst)
        self._room = at_once

    def enter(self, keep: int) -> bool:
        entered = self._room > 0 and self.take(keep)
        self._room -= entered
        return entered

    def leave(self) -> None:
        self._room += 1


class Lines:
    def __init__(self) -> None:
        # One call at a time keeps posts, and outcomes, in order.
        self._updates = Line(UPDATES_A_MINUTE, burst=8, at_once=1)
        self._channels = defaultdict[str, Line](lambda: Line(POSTS_A_MINUTE, burst=4, at_once=1))
        # Slack sets no limit to speak of on what only one person sees.
        self._people = defaultdict[str | None, Line](lambda: Line(6000, burst=100, at_once=4))

    def of(self, message: Message) -> Line:
        if message.ts:
            return self._updates
        address = message.address
        return self._people[address.user] if address.private else self._channels[address.channel]
