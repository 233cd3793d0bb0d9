"""A message for people, written once. Its text is plain: only the two renderers know markup, and only they escape."""

from typing import Any

from msgspec import Struct

from onelane.jobs.model import Offer, State, unique

BAD_COMMAND = 2
NOT_NOW = 75
EXIT_CODES = {State.SUCCEEDED: 0, State.SKIPPED: NOT_NOW, State.TIMED_OUT: 124, State.CANCELLED: 130}


class Text(Struct, frozen=True, tag=True):
    text: str


class Footnote(Struct, frozen=True, tag="Aside"):
    """Small print."""

    text: str


class Heading(Struct, frozen=True, tag=True):
    text: str


class Output(Struct, frozen=True, tag=True):
    """What a program printed."""

    text: str
    excerpt: bool = False  # of the reply's file, which a terminal prints instead


class Prose(Struct, frozen=True, tag=True):
    """What an agent wrote, in Markdown."""

    text: str


class Patch(Struct, frozen=True, tag=True):
    """A diff. None of it may be left out, since someone is about to agree to it."""

    text: str


class Hyperlink(Struct, frozen=True, tag=True):
    label: str
    url: str


class Buttons(Struct, frozen=True, tag=True):
    offers: tuple[Offer, ...]


Part = Text | Footnote | Heading | Output | Prose | Patch | Hyperlink | Buttons


class File(Struct, frozen=True):
    """The whole of something that the parts show only a piece of."""

    name: str
    content: str


class Reply(Struct, frozen=True):
    headline: str  # stands alone as a push notification
    parts: tuple[Part, ...] = ()
    mention: tuple[str, ...] = ()  # user and group IDs: the only way to notify anyone
    file: File | None = None
    public: bool = False  # news for the whole channel, even in answer to a slash command
    asks: bool = False  # its first button is the yes to a question
    override: str | None = None  # the name that a terminal's user must type for that yes, in place of the approvers
    live: bool = False  # what it shows is still going on, so it is worth drawing again
    code: int = 0  # a terminal's exit code
    data: Any = None  # what `--json` prints


def buttons(*offers: Offer) -> tuple[Buttons, ...]:
    return (Buttons(unique(offers)),) if offers else ()
