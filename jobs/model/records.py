"""What is stored beside jobs: deploys, schedules, messages and agents' changes."""

from typing import Literal

from msgspec import Struct

from onelane.jobs.model.command import Identifier
from onelane.jobs.text import short

IDLE_DAYS = 14
KEPT_DAYS = 30

# An empty change has no diff, as after a question. An expired one has ended with nothing left to bring back.
ChangeState = Literal["empty", "open", "landed", "proposed", "merged", "discarded", "expired"]


class Deployment(Struct, frozen=True, kw_only=True):
    """One attempt to deploy. It is stored before its steps run, so one that dies halfway stays `unfinished`."""

    id: int
    project: str
    target: str
    commit: Identifier
    job: int
    subject: str | None = None  # the commit's, masked; 0.1.0 did not record it
    branch: str = ""  # the project's at the time, so that a rollback need not ask the remote
    ref: str | None = None  # the branch or tag that the commit came from, if known. Promotions and rollbacks keep it.
    folder: str | None = None  # where its steps ran; 0.1.0 did not record it
    state: Literal["unfinished", "unchecked", "unhealthy", "good"]  # unchecked: it went out, and `health` has not said
    url: str | None = None
    rolled_back_from: Identifier | None = None
    preview_of: int | None = None  # a change that has not landed. Such a deploy vouches for nothing.
    at: float


class ScheduleState(Struct, frozen=True, kw_only=True):
    name: str
    timing: str  # its expression and time zone: slots from before an edit are not made up
    paused: bool = False
    slot: float  # every slot up to this time has been dealt with


class Address(Struct, frozen=True, kw_only=True):
    """Where a message goes."""

    channel: str
    thread: str | None = None
    starts_thread: bool = False  # the thread had no reply yet
    user: str | None = None  # who asked, and gets it directly if the channel cannot be reached
    response_url: str | None = None
    private: bool = False  # for that user's eyes only
    outside: bool = False  # the bot is not in the channel, so only the response URL reaches it
    broadcast: bool = False  # shown in the channel as well as in the thread
    elsewhere: bool = False  # the command was not given here, so its sender is not looking


def is_direct(channel: str) -> bool:
    """Whether a channel's ID is that of a direct conversation."""
    return channel.startswith("D")


class Message(Struct, frozen=True, kw_only=True):
    """A message in the outbox. Its key is the delivery that it answers, so a redelivery finds it here."""

    id: int
    key: str
    topic: str  # what to show, as JSON that the bot reads
    job: int | None = None  # set on a job's card
    address: Address
    created_at: float
    ts: str | None = None  # Slack's ID for it, once posted
    phase: str | None = None  # the job's state and turn when it was last shown
    spent: tuple[str, ...] = ()  # rows of buttons that have been used
    revision: int = 0  # raised to have a settled message drawn again
    settled: bool = False  # Slack has its last form

    @property
    def thread(self) -> Address:
        """Where a reply to it goes: the thread that it is in, or else its own."""
        return Address(channel=self.address.channel, thread=self.address.thread or self.ts, user=self.address.user)


class Change(Struct, frozen=True, kw_only=True):
    id: int  # the job that asked for it
    project: str
    title: str
    state: ChangeState = "empty"
    touched_at: float
    upstream: Identifier = ""  # the ref that follows the project's branch
    base: Identifier | None = None  # the commit of that branch which the work builds on
    shown_by: int | None = None  # the last job that showed its diff
    conversation: Identifier | None = None  # the agent's own ID for it
    resume: str = ""  # the command that takes up that conversation in a terminal
    setback: str | None = None  # why it failed to go in, which the agent hears with the next message
    commit: Identifier | None = None  # what it was landed, last proposed or merged as
    # With a forge, a change that has been proposed stays open.
    branch: str | None = None
    pull_request: int | None = None
    proposed_by: int | None = None  # the job whose diff the pull request has

    @property
    def ended(self) -> bool:
        return self.state not in ("empty", "open")

    @property
    def latest(self) -> int:
        """The number that stands for it as it is now."""
        return self.shown_by or self.id

    @property
    def ending(self) -> str:
        how = f"was {self.state} as {short(self.commit)}" if self.commit else f"was {self.state}"
        return f"Change #{self.id} {'has ended' if self.state == 'expired' else how}."

    def due(self, now: float) -> bool:
        """Whether it has been idle for long enough to be discarded or, once discarded, kept for long enough."""
        return now >= self.touched_at + 86400 * (KEPT_DAYS if self.ended else IDLE_DAYS)


class Review(Struct, frozen=True, kw_only=True):
    """What one job showed of a change: the difference between a commit and a tree."""

    base: Identifier
    tree: Identifier
    files: tuple[str, ...]  # a line for each of the first few
    patch: str  # only its start: the whole is beside the job's log
    subject: str = ""  # of its commit, unless a message is given
