"""Token buckets that keep calls under Slack's rate limits. Every `now` is a monotonic time."""

import math
from collections import defaultdict

from onelane.jobs.model.records import Message

POSTS_A_MINUTE = 57  # in each channel
UPDATES_A_MINUTE = 41  # for all messages together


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
