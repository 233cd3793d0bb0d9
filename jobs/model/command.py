"""What someone asks for, and how they are told no."""

from typing import Literal

from msgspec import Struct

Via = Literal["slack", "terminal", "schedule"]


class Person(Struct, frozen=True):
    """Whoever gives a command. The ID is a Slack user's, `terminal`, or `schedule:NAME`."""

    id: str
    name: str
    via: Via
    borrowed: Via | None = None  # set for a program that a job started, which has the ID and role of its requester
    groups: frozenset[str] = frozenset()  # a requester's user groups, kept since a job's program cannot ask Slack

    @property
    def role(self) -> Via:
        """Whose rights it has. `via` is only the way that it came in."""
        return self.borrowed or self.via


class Command(Struct, frozen=True, kw_only=True):
    """A line that was understood, with every name spelled as the configuration spells it."""

    verb: str
    project: str | None = None
    target: str | None = None
    name: str | None = None  # a task, a schedule or a lock
    job: int | None = None
    ref: str | None = None  # after `at`: what to deploy or, on a button, exactly what is being agreed to
    text: str | None = None  # a commit message, a prompt or a freeze's reason
    params: dict[str, str] = {}
    seconds: float | None = None  # how long a freeze lasts
    limit: int | None = None  # `history --limit`
    start: str | None = None  # `schedules --from`, an ISO time
    yes: bool = False
    reentrant: bool = False


class Offer(Struct, frozen=True):
    """A command line that someone may want next: a button in Slack, a hint in a terminal."""

    label: str
    line: str


class Refusal(Exception):
    """Nothing was done. The message says why, and the offers say what would work."""

    def __init__(self, message: str, *offers: Offer) -> None:
        super().__init__(message)
        self.offers = offers
