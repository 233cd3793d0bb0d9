"""What a stored message is about. Most topics are drawn only when they are sent, so a late message is still true."""

import msgspec
from msgspec import Struct

from onelane.bot.reply import Reply
from onelane.jobs.model.access import Person
from onelane.jobs.model.command import Command
from onelane.jobs.model.job import Blocker
from onelane.jobs.model.records import Address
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

_decoder = msgspec.json.Decoder(Topic)


def enqueue(store: Store, key: str, topic: Topic, address: Address | None, ts: str | None = None) -> None:
    """Put a message in the outbox, once for each key. Without an address it is only remembered.

    With `ts`, it overwrites that post.
    """
    stored = msgspec.json.encode(topic).decode()
    if address:
        store.messages.add(key, stored, address, job=topic.job if isinstance(topic, Card) else None, ts=ts)
    else:
        store.messages.add(key, stored, Address(channel=""), settled=True)


def announce(store: Store, key: str, reply: Reply, channel: str | None) -> None:
    if channel:
        enqueue(store, key, StaticReply(reply), Address(channel=channel))


def decode(stored: str) -> Topic:
    topic: Topic = _decoder.decode(stored)
    return topic
