"""What a message in the outbox is about, and how far along that was when it was last sent.

Most topics are drawn only when they are sent, so a late message is still true. Tags and field names are stored.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec import Struct

from onelane.bot.reply import Reply
from onelane.jobs.model import Address, Blocker, Command, Job, Message, Person
from onelane.jobs.store import Store


class StaticReply(Struct, frozen=True, tag="Said"):
    reply: Reply


class Card(Struct, frozen=True, tag=True):
    job: int


class Document(Struct, frozen=True, tag=True):
    """An agent's answer or diff that is too long for its job's card."""

    job: int
    suffix: str


class Query(Struct, frozen=True, tag="Look"):
    """A command that only reads."""

    command: Command
    person: Person


class LockWait(Struct, frozen=True, tag="ProgramWaits"):
    """An `onelane lock` that found a project's lock busy."""

    ticket: str
    label: str
    blocker: Blocker


Topic = StaticReply | Card | Document | Query | LockWait
decode: Callable[[str], Topic] = msgspec.json.Decoder(Topic).decode


class Phase(NamedTuple):
    """The part of a job's state that puts its card out of date. Within one phase, only times and output move."""

    state: str
    turn: int | None = None
    blocked: bool = False  # the job has met a busy lock

    @classmethod
    def of(cls, job: Job) -> "Phase":
        return ENDED if job.finished else cls(job.state, job.turn, job.blocker is not None)

    @classmethod
    def shown_by(cls, message: Message) -> "Phase | None":
        """The phase in which a message was last sent, or None if it never was."""
        return _decode_phase(message.phase) if message.phase else None

    def encode(self) -> str:
        """What `Message.phase` stores."""
        return self.state if self.turn is None else f"{self.state}:{self.turn}:{'blocked' if self.blocked else 'clear'}"


ENDED = Phase("ended")
LIVE = Phase("live")  # of a message that is not a card, and is kept up to date all the same


@lru_cache  # thousands of pending cards have a few phases between them
def _decode_phase(stored: str) -> Phase:
    match stored.split(":"):
        case [state, turn, lock]:
            return Phase(state, int(turn), lock == "blocked")
    return Phase(stored)


def enqueue(store: Store, key: str, topic: Topic, address: Address | None, ts: str | None = None) -> None:
    """Put a message in the outbox, once for each key.

    Without an address it is only remembered. With `ts`, it overwrites that post.
    """
    stored = msgspec.json.encode(topic).decode()
    if address:
        store.messages.add(key, stored, address, job=topic.job if isinstance(topic, Card) else None, ts=ts)
    else:
        store.messages.add(key, stored, Address(channel=""), settled=True)


def announce(store: Store, key: str, reply: Reply, channel: str | None) -> None:
    """Enqueue a reply for a channel, if there is one."""
    if channel:
        enqueue(store, key, StaticReply(reply), Address(channel=channel))
