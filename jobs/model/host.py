"""A host: one of several machines that share a store, as the others know it."""

from typing import Literal

from msgspec import Struct

from onelane.locking.place import Place

# Raised by a release whose jobs, messages or published configuration the one before could not present in Slack.
FORMAT = 1
AWAY_AFTER = 10  # seconds without a beat. It decides what people are told, and never frees a lock.

Heading = Literal["projects", "tasks", "schedules"]


class Host(Struct, frozen=True, kw_only=True):
    name: str
    home: str  # the random ID of the home that has joined under this name
    machine: str  # where `serve` last ran, since a copy of a home has its ID
    version: str
    format: int
    names: dict[str, tuple[str, ...]]  # by heading: what its configuration defines
    digest: str  # of that configuration
    fault: str | None  # why its onelane.toml does not load now
    queues: dict[str, list[Place]]  # of its locks, at its last beat
    slack: bool  # it has Slack's tokens
    serving: bool  # `serve` has started there, and has not said that it stops
    silent_for: float  # by the database's clock
    leads: bool = False  # it has the lease, and so is the one that talks to Slack

    @property
    def away(self) -> bool:
        return not self.serving or self.silent_for > AWAY_AFTER
