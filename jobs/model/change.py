"""An agent's work in a worktree of its own, and the steps that act on it."""

from typing import Literal

from msgspec import Struct, field

from onelane.jobs.model.steps import Clone, Script, Step

IDLE_DAYS = 14
KEPT_DAYS = 30

# An empty change has no diff, as after a question. An expired one has ended with nothing left to bring back.
ChangeState = Literal["empty", "open", "landed", "proposed", "discarded", "expired"]


class Change(Struct, frozen=True, kw_only=True):
    id: int  # the job that asked for it
    project: str
    title: str
    state: ChangeState = "empty"
    touched_at: float
    upstream: str = ""  # the ref that follows the project's branch
    base: str | None = None  # the commit of that branch which the work builds on
    shown_by: int | None = None  # the last job that showed its diff
    conversation: str | None = None  # the agent's own ID for it
    resume: str = ""  # the command that takes up that conversation in a terminal
    setback: str | None = None  # why it failed to go in, which the agent hears with the next message
    commit: str | None = None  # what it was landed or proposed as

    @property
    def ended(self) -> bool:
        return self.state not in ("empty", "open")

    @property
    def latest(self) -> int:
        """The number that stands for it as it is now."""
        return self.shown_by or self.id

    @property
    def ending(self) -> str:
        how = f"was {self.state} as {self.commit[:7]}" if self.commit else f"was {self.state}"
        return f"Change #{self.id} {'has ended' if self.state == 'expired' else how}."

    def due(self, now: float) -> bool:
        """Whether it has been idle for long enough to be discarded or, once discarded, kept for long enough."""
        return now >= self.touched_at + 86400 * (KEPT_DAYS if self.ended else IDLE_DAYS)


class Review(Struct, frozen=True, kw_only=True):
    """What one job showed of a change: the difference between a commit and a tree."""

    base: str
    tree: str
    files: tuple[str, ...]  # a line for each of the first few
    patch: str  # only its start: the whole is beside the job's log


class OpenChange(Step, frozen=True):
    """Make the worktree: at the remote's latest commit or, for work that is brought back, where that began."""

    clone: Clone = field(name="checkout")


class Prompt(Step, frozen=True):
    """Let the agent work, and keep what it did for review."""

    clone: Clone = field(name="checkout")
    text: str
    preset: str | None = None
    command: str | None = None
    secrets: tuple[str, ...] = ()  # the agent's own
    withheld: tuple[str, ...] = ()  # the project's and its targets', even one with the name of a preset's key
    setup: Script | None = None
    sandbox: bool = True
    allow: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()  # the folders of all projects and targets


class Land(Step, frozen=True):
    clone: Clone = field(name="checkout")
    shown_by: int
    check: Script | None = None
    message: str | None = None  # in place of the change's title
    yes: bool = False  # files that the diff did not show go in unasked


class Propose(Step, frozen=True):
    clone: Clone = field(name="checkout")
    shown_by: int
    check: Script | None = None
    message: str | None = None


class Discard(Step, frozen=True):
    """End a change and keep its work. Once that has been kept for long enough, this removes it."""

    clone: Clone = field(name="checkout")


ChangeStep = OpenChange | Prompt | Land | Propose | Discard
