"""An agent's work in a worktree of its own, and the steps that act on it."""

from typing import ClassVar, Literal

from msgspec import Struct

from onelane.jobs.model.steps import Checkout, Script, Step


class Change(Struct, frozen=True, kw_only=True):
    id: int  # the job that asked for it
    project: str
    title: str
    state: Literal["open", "answered", "landed", "proposed", "discarded"] = "open"
    touched_at: float
    shown_by: int | None = None  # the last job that showed its diff
    conversation: str | None = None  # the agent's own ID for it


class Review(Struct, frozen=True):
    """What one job showed of a change: the difference between two commits."""

    base: str
    commit: str
    files: tuple[str, ...]


class OpenChange(Step, frozen=True):
    """Make the worktree, from the remote's latest commit."""

    checkout: Checkout
    title: str


class Prompt(Step, frozen=True):
    """Let the agent work, and keep what it did for review."""

    checkout: Checkout
    text: str
    preset: str | None = None
    command: str | None = None
    secrets: tuple[str, ...] = ()  # the agent's own
    setup: Script | None = None


class Land(Step, frozen=True):
    aim: ClassVar[str] = "landed"
    checkout: Checkout
    shown_by: int
    check: Script | None = None


class Propose(Step, frozen=True):
    aim: ClassVar[str] = "proposed"
    checkout: Checkout
    shown_by: int
    check: Script | None = None


class Discard(Step, frozen=True):
    checkout: Checkout


ChangeStep = OpenChange | Prompt | Land | Propose | Discard
