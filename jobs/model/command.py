"""What someone asks for, and how they are told no."""

from collections.abc import Sequence
from typing import Annotated, NewType

from msgspec import Meta, Struct, field

from onelane.jobs.errors import OnelaneError

Line = NewType("Line", str)  # a command as 0.1.0 stored it on a button
# A stored ID that a program gets as an argument, such as a commit's. Another host may have written it, so one that
# would be taken for an option is refused as it is read.
Identifier = Annotated[str, Meta(pattern=r"^(?!-)")]


class Command(Struct, frozen=True):
    """A line that was understood, with every name spelled as the configuration spells it."""

    verb: str
    project: str | None = None
    target: str | None = None
    also: tuple[str, ...] = ()  # the further targets of `to web and api`
    source: str | None = None  # the target whose commit is promoted
    name: str | None = None  # a task, a schedule, a lock, or the verb that `help` explains
    job: int | None = None
    ref: str | None = None  # what to deploy or revert or, on a button, exactly what is being agreed to
    pr: int | None = None  # a pull request's number
    link: str | None = None  # the pasted address that `pr` was read from, which may be another repository's
    text: str | None = None  # a commit message, a prompt or a freeze's reason
    params: dict[str, str] = {}
    seconds: float | None = None  # how long a freeze lasts
    limit: int | None = None  # `history --limit`
    start: str | None = None  # `schedules --from`, an ISO time
    # Times are parsed as words, such as `friday 9:00`. Before a command is carried out they become ISO times.
    when: str | None = None  # its job is to start then
    until: str | None = None  # a freeze ends then
    since: str | None = None  # `history --since`
    yes: bool = False
    reentrant: bool = False
    despite_freeze: bool = False
    despite_ci: bool = False
    if_changed: bool = False

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.target, *self.also) if self.target else ()

    @property
    def has_own_words(self) -> bool:
        """Whether it has text that its sender chose freely, which could hold a secret."""
        return bool(self.text or self.params or self.ref or self.link)


class Offer(Struct, frozen=True):
    """A command that someone may want next: a button in Slack, a hint in a terminal."""

    label: str
    command: Command | Line = field(name="line")

    @classmethod
    def to(cls, verb: str, project: str | None = None, *, name: str | None = None, job: int | None = None) -> "Offer":
        """An offer whose label is its verb."""
        return cls(verb.title(), Command(verb, project, name=name, job=job))

    @property
    def verb(self) -> str:
        return self.command.verb if isinstance(self.command, Command) else self.command.partition(" ")[0]


class Refusal(OnelaneError):
    """Nothing was done. The message says why, and the offers say what would work."""

    def __init__(self, message: str, *offers: Offer) -> None:
        super().__init__(message)
        self.offers = offers


def unique(offers: Sequence[Offer]) -> tuple[Offer, ...]:
    return tuple(offer for index, offer in enumerate(offers) if offer not in offers[:index])
