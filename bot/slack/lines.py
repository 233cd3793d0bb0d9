"""The lines in which messages wait for Slack. Trouble in one line holds up no other."""

from collections import defaultdict

from onelane.bot.slack.pace import Pace
from onelane.jobs.model.records import Message

POSTS_A_MINUTE = 57  # in each channel
UPDATES_A_MINUTE = 41  # for all messages together


class Line(Pace):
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
