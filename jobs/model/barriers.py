"""What keeps work out, as data: freezes, and the hours of a target."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct, field

from onelane.jobs.model.access import Person, Right
from onelane.jobs.model.command import Command, Offer
from onelane.jobs.text import checksum, full_time, span

DESPITE_FREEZE = "pass the freeze"  # the subject of the question that `--despite-freeze` asks
OF_HOURS = "hours"  # starts the pin of closed hours, so that a yes to passing them can be told from one to a freeze


class Freeze(Struct, frozen=True, kw_only=True):
    """A person's "do not touch" on a project, or on one of its targets. Jobs that it binds are skipped."""

    scope: str = field(name="project")  # `site` or `site production`. Each has one freeze at most.
    reason: str
    by: Person
    binds_owner: bool = False  # left by a rollback
    since: float
    until: float | None = None
    reminded_at: float

    @property
    def project(self) -> str:
        return self.scope.partition(" ")[0]

    @property
    def target(self) -> str | None:
        """None if the whole project is frozen."""
        return self.scope.partition(" ")[2] or None

    @property
    def pin(self) -> str:
        """What a yes to passing it names. A rollback adds to the reason, and an earlier yes then no longer holds."""
        return checksum((self.scope, self.since, self.reason))

    def binds(self, person: Person) -> bool:
        return self.binds_owner or not person.may(Right.PASS_OWN_FREEZE) or person.id != self.by.id

    def describe(self, now: float) -> str:
        ending = f", for another {span(self.until - now)}" if self.until else ""
        reason = f": {self.reason}" if self.reason else ""
        return f"{self.scope} is frozen by {self.by.name} ({span(now - self.since)} ago{ending}){reason}"

    def offer_to_lift(self) -> Offer:
        label = f"Unfreeze {self.target}" if self.target else "Unfreeze"
        return Offer(label, Command("unfreeze", self.project, self.target))


class Hours(Struct, frozen=True, forbid_unknown_fields=True):
    """The minutes in which a target accepts deploys."""

    cron: str
    zone: str


class Closed(Struct, frozen=True):
    """A target that is outside its hours. It acts as a freeze that has no owner."""

    scope: str
    opens: datetime | None

    @property
    def until(self) -> float | None:
        return self.opens.timestamp() if self.opens else None

    @property
    def pin(self) -> str:
        return OF_HOURS + checksum((self.scope, self.until))

    def binds(self, person: Person) -> bool:
        return True

    def describe(self, now: float) -> str:
        return f"{self.scope} is outside its hours" + (f" until {full_time(self.opens)}" if self.opens else "")


Barrier = Freeze | Closed


def scope_of(project: str, target: str | None) -> str:
    """The name of a project, or of one of its targets. Neither has a space of its own."""
    return f"{project} {target}" if target else project


def describe_all(barriers: Sequence[Barrier], now: float) -> str:
    """A sentence for each barrier."""
    sentences = (barrier.describe(now) for barrier in barriers)
    return " ".join(each if each.endswith((".", "!", "?")) else f"{each}." for each in sentences)
