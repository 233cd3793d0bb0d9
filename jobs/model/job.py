"""A job: its frozen plan, its state, and what it has done so far."""

from collections.abc import Callable, Container
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, Self
from zlib import crc32

from msgspec import Struct, field
from msgspec.structs import replace

from onelane.jobs.model.access import Person
from onelane.jobs.model.ci import CiQuery, Verdict
from onelane.jobs.model.command import Identifier, Offer
from onelane.jobs.model.events import Noteworthy, Result, Shortfall
from onelane.jobs.model.forge import PullRequest
from onelane.jobs.model.records import Review
from onelane.jobs.model.sources import Sources
from onelane.jobs.model.steps import AnyStep, Gate, Merge, Unknown

QUESTION_LASTS = 3600
LATE_BY_AT_MOST = 300  # seconds for which a deferred job is still taken up. A restart of the bot or machine takes less.

_NEVER_MASKED = {"kind", "project", "commit", "old_commit", "base", "tree"}  # fields that are compared or looked up


class State(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    ASKING = "asking"
    DEFERRED = "deferred"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    TIMED_OUT = "timed_out"
    SKIPPED = "skipped"
    INTERRUPTED = "interrupted"


UNFINISHED = (State.WAITING, State.RUNNING, State.ASKING, State.DEFERRED)


class Stage(Struct, frozen=True, forbid_unknown_fields=True):
    """Steps that run under one holding of some locks, which are taken in the order given."""

    locks: tuple[str, ...]
    steps: tuple[AnyStep, ...]
    agent: bool = False  # agents are slow, so they never fill the whole pool


class Plan(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """All that a job will do, and within which limits. It is stored with the job, and fixed once that is queued."""

    stages: tuple[Stage, ...]
    wait: float
    time_limit: float
    projects: tuple[str, ...] = ()  # a freeze on any of these stops the job
    folders: dict[str, str] = {}  # by project
    passes_freeze: bool = False  # no freeze stops it, though a rollback asks first
    despite_freeze: bool = False  # it asks, where a freeze would skip it
    users: tuple[tuple[str, ...], ...] = ()  # whoever runs or steers the job must be on each of these lists
    withheld: tuple[str, ...] = ()  # every secret that the configuration names: a step gets only those it lists
    reentrant: bool = False
    when: str | None = None  # the ISO time of a timed job, whose first stage only prepares for it
    sources: Sources | None = None  # for its agent

    @property
    def steps(self) -> list[AnyStep]:
        """Those of all stages, in order."""
        return [step for stage in self.stages for step in stage.steps]

    @property
    def has_agent(self) -> bool:
        """Whether an agent works in it, which is always its last stage."""
        return self.stages[-1].agent

    @property
    def due_at(self) -> float:
        """`when` in epoch seconds, or 0 if it is not timed."""
        return datetime.fromisoformat(self.when).timestamp() if self.when else 0


class Activity(Struct):
    """One line in a card's list of what the job is doing. A step may have several, such as `check` and `push`."""

    name: str
    started_at: float
    ended_at: float | None = None  # stays None if the job stopped here
    note: str = ""
    commit: Identifier | None = None


class Link(Struct, frozen=True):
    label: str
    url: str


class Progress(Struct, kw_only=True):
    """What a job's steps have recorded."""

    # For people to read. These are masked when they are saved.
    activities: list[Activity] = field(default_factory=list, name="marks")
    events: list[Result | Noteworthy] = []
    done: list[str] = []  # 0.1.0 stored words in place of events: here, in `notes` and in `shortfall`
    notes: list[str] = []
    shortfall: Shortfall | str | None = field(default=None, name="missing")
    links: list[Link] = []
    url: str | None = None
    answer: str = ""  # an agent's, in Markdown
    review: Review | None = None
    ci: Verdict | None = None  # as it was last read, and masked then

    # For deciding what happens next. These are never masked, although a `.env` may hold a name or a commit's ID.
    offers: list[Offer] = []
    commit: Identifier | None = None
    checked: str | None = None  # the project and the commit that have last passed a `check`, and which one
    pinned: dict[str, Identifier] = field(default_factory=dict, name="settled")  # the commit that later steps keep to
    pushed: dict[str, Identifier] = {}  # by project, the commit that this job has just pushed
    fixed: dict[int, Identifier] = {}  # by step of the plan, the commit that a deploy chose before the job was deferred
    subjects: dict[str, str] = {}  # of those commits in a timed job, masked when they are read
    last_deploy: int | None = None  # the ID of the store's latest deploy when the job was first deferred
    ci_query: CiQuery | None = None
    pull_requests: dict[str, PullRequest] = {}  # those that its command names, as they were when it first looked
    merged_from: dict[str, Identifier] = {}  # by merged commit, the head that has the same files
    undoing: int | None = None  # the deploy that a rollback set out to undo, before it asked
    frozen: list[str] = []  # the pins of the freezes that its rollbacks have left, which do not stop it
    spent: dict[str, float] = {}  # by conversation, the dollars that its agent says it has cost so far
    changed: bool = False  # a schedule that changes nothing stays silent

    def as_asked(self, commit: str) -> str:
        """The commit that questions name for this one. A yes to a pull request's head covers its merge."""
        return self.merged_from.get(commit, commit)

    def masked(self, mask: Callable[[str], str]) -> Self:
        """A copy in which all text for people has been through `mask`."""
        shown = ("activities", "events", "done", "notes", "links", "url", "answer", "review")
        return replace(self, **{name: masked(getattr(self, name), mask, _NEVER_MASKED) for name in shown})


def masked(value: Any, mask: Callable[[str], str], but: Container[str] = ()) -> Any:
    """A copy of nested data in which all text has been through `mask`, but for the fields with these names."""
    if isinstance(value, Struct):
        names = (name for name in value.__struct_fields__ if name not in but)
        return replace(value, **{name: masked(getattr(value, name), mask, but) for name in names})
    if isinstance(value, dict):
        return {key: masked(item, mask, but) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(masked(item, mask, but) for item in value)
    return mask(value) if isinstance(value, str) else value


class Question(Gate, frozen=True, kw_only=True, forbid_unknown_fields=False):
    """What a job asks people at a gate, before it goes on."""

    pin: str  # exactly what is agreed to, usually a commit
    text: str
    details: tuple[str, ...]
    asked_at: float
    links: tuple[Link, ...] = ()

    @property
    def token(self) -> str:
        """The word by which a button names it. One job can ask about one commit twice: for staging, then production."""
        return f"{self.pin}-{crc32(self.subject.encode()):08x}"


class Approval(Struct, frozen=True):
    question: Question
    by: Person


class Deferral(Struct, frozen=True, kw_only=True):
    """What a job waits for while it has no lock and no ticket."""

    until: float  # it goes back to the queue then, unless it is resumed sooner
    awaits: Literal["time", "ci"] = "time"
    commit: Identifier | None = None  # whose CI
    behind: int | None = None  # an earlier merge, whose CI it waits for in place of its own
    deadline: float | None = None  # when a wait for CI is given up. `until` is then only the time of the next look.


class Blocker(Struct, frozen=True):
    """Who held the lock when a job, or a program, first found it busy."""

    key: str
    label: str
    since: float
    job: int | None = None


class Session(Struct, frozen=True):
    """The process session of a running step. A process ID can be reused, so its start is kept with it."""

    id: int
    started: float
    tag: str = ""  # carried by all that the step starts, in this session or not


class Job(Struct, frozen=True, kw_only=True):
    """One numbered run of a command. Its fields are the columns of the jobs table."""

    id: int
    command: str  # the whole line, as it would be typed
    title: str  # the line without its prose and flags: `ship site`
    verb: str
    project: str | None
    target: str | None
    change: int | None
    requester: Person
    run_by: Literal["bot", "terminal"]  # which process queues and supervises it
    host: str = ""  # and on which machine, if there are several
    schedule: str | None
    plan: Plan
    lane: str | None  # its first lock
    state: State
    reason: str | None = None  # why it was skipped: busy, frozen, declined, expired, outdated, refused or secret
    explanation: str = ""  # why it did not succeed, as a sentence
    stage: int = 0
    step: int = 0  # within the stage: where it starts again after a question or a deferral
    turn: int = 0  # counts the times it has gone back to waiting, so that a late supervisor cannot claim it
    progress: Progress = field(default_factory=Progress)
    question: Question | None = None
    approvals: tuple[Approval, ...] = ()
    deferral: Deferral | None = None  # its latest
    blocker: Blocker | None = None
    session: Session | None = None
    cancelled_by: str | None = None
    retried_as: int | None = None
    created_at: float
    arrival: int = 0  # orders waiting jobs, which a clock that is set back would not
    ready_at: float  # when it last began to wait for its locks or, while it is deferred, when it will
    queued: bool = False  # it has had a ticket since then
    started_at: float | None = None
    ended_at: float | None = None

    @property
    def finished(self) -> bool:
        return self.state not in UNFINISHED

    @property
    def present_stage(self) -> Stage:
        return self.plan.stages[self.stage]

    @property
    def position(self) -> int:
        """The step at which its present turn starts, counted through all stages."""
        return self.step + sum(len(stage.steps) for stage in self.plan.stages[: self.stage])

    @property
    def locks(self) -> tuple[str, ...]:
        return self.present_stage.locks

    @property
    def folders(self) -> dict[str, str]:
        """By project, the folders that its present stage works in."""
        return {name: folder for name, folder in self.plan.folders.items() if name in self.locks}

    @property
    def unknown(self) -> Unknown | None:
        """The step that stands in for its real ones if a newer onelane stored it. Such a job must not run."""
        return next((step for step in self.present_stage.steps if isinstance(step, Unknown)), None)

    @property
    def postponing(self) -> bool:
        """Whether it is only settling what it will do at its time. Freezes are judged when that comes."""
        return bool(self.plan.when) and self.stage == 0

    @property
    def postponed(self) -> bool:
        """Whether it is a timed job that has been settled, and only waits for its time."""
        timed = self.plan.when and self.deferral and self.deferral.awaits == "time"
        return bool(timed) and self.state is State.DEFERRED

    @property
    def is_merging(self) -> bool:
        """Whether it has a pull request still to merge, and waits for no person."""
        step = self.present_stage.steps[self.step]
        return self.state in (State.WAITING, State.DEFERRED) and isinstance(step, Merge)

    @property
    def awaits_ci(self) -> bool:
        return self.state is State.DEFERRED and bool(self.deferral and self.deferral.awaits == "ci")

    @property
    def label(self) -> str:
        return f"#{self.id} {self.title}"

    def waits_for(self, other: "Job") -> bool:
        """Whether an earlier job on its change is still at work. A lock will not do: `ask` lets go between stages."""
        earlier = self.change is not None and other.change == self.change and other.id < self.id
        return earlier and other.state in (State.WAITING, State.RUNNING)
