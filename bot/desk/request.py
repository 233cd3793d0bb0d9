"""A line that came in by any front door, and whether its sender may do what it says."""

import time
from collections.abc import Iterable

from msgspec import Struct, field

from onelane.jobs.model.command import Offer, Person, Refusal
from onelane.jobs.model.job import Job
from onelane.jobs.model.records import Address
from onelane.jobs.store import Store


class Tap(Struct, frozen=True):
    """Which row of buttons was used, so that it can be taken away."""

    message: int | None
    row: str


class Request(Struct, frozen=True, kw_only=True):
    text: str
    person: Person
    key: str  # the same for every redelivery
    here: str | None = None  # the project that the channel or the folder names
    address: Address | None = None  # where Slack is answered
    reports: bool = True  # whether a bot is running that can tell the project's channel
    groups: frozenset[str] = frozenset()  # the sender's user groups
    unreadable: frozenset[str] = frozenset()  # groups whose members could not be looked up
    sent_at: float = field(default_factory=time.time)
    tap: Tap | None = None
    schedule: str | None = None

    def on(self, users: Iterable[str]) -> bool:
        """The terminal and the schedules belong to the machine's owner, whom no list binds."""
        return self.person.via != "slack" or not self.groups.union([self.person.id]).isdisjoint(users)

    def require(self, lists: Iterable[tuple[str, ...] | None], what: str) -> None:
        for users in lists:
            if users is not None and not self.on(users):
                if self.unreadable.intersection(users):
                    raise Refusal(UNREADABLE)
                raise Refusal(f"You may not {what}: your ID, {self.person.id}, is not on its list in onelane.toml.")


UNREADABLE = "Nothing was done, because Slack would not say who is in a user group. Try again in a minute."


def job_numbered(number: int | None, store: Store) -> Job:
    if job := store.jobs.get(number or 0):
        return job
    raise Refusal(f"There is no job #{number}.", Offer("History", "history"))
