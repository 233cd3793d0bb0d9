"""Keep under one of Slack's rate limits."""

import time


class Pace:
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
