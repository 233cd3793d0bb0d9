"""What steps record of their work. `bot/views/events.py` puts each into words.

An event is stored under its class's name, so a class keeps its name and a new field has a default.
"""

from collections.abc import Sequence
from typing import Literal, Self

from msgspec import Struct


class Names(Struct, frozen=True):
    """The start of a list that may be huge, such as of paths, and its length."""

    first: tuple[str, ...]
    total: int

    @classmethod
    def of(cls, names: Sequence[str]) -> Self:
        return cls(tuple(names[:10]), len(names))


class Event(Struct, frozen=True, tag=True):
    """A fact that a step has recorded."""


# Results. Together they are a job's outcome.


class Committed(Event, frozen=True):
    project: str
    commit: str | None  # None if there was nothing to commit


class Rebased(Event, frozen=True):
    """A local commit has a new ID, and no branch has the old one."""

    old_commit: str
    commit: str


class Pulled(Event, frozen=True):
    project: str
    count: int | None  # None if the remote lacks the branch


class Pushed(Event, frozen=True):
    project: str
    commit: str | None  # None if there was nothing to push
    branch: str | None = None  # unless it is the project's own
    protected: str | None = None  # the branch that the work could not go to


class NoRemote(Event, frozen=True):
    project: str
    pushing: bool


class Shelved(Event, frozen=True):
    project: str
    shelf: str | None  # None if there was nothing to shelve
    branch: str  # where the folder is now
    commit: str


class Reverted(Event, frozen=True):
    project: str
    old_commit: str
    commit: str | None  # None if the branch had nothing of it left


class Deployed(Event, frozen=True):
    project: str
    target: str
    commit: str


class Unchanged(Event, frozen=True):
    """`--if-changed` found nothing to deploy."""

    project: str
    target: str
    commit: str  # that the target has
    same: bool  # or else the other commit differs from it only outside the target's `paths`


class RolledBack(Event, frozen=True):
    project: str
    target: str
    commit: str
    by_job: int | None = None  # if another job had done it already


class AutoRollback(Event, frozen=True):
    """A deploy was unhealthy, and its job has set out to restore this commit. All that follows is that rollback's."""

    commit: str


class Evicted(Event, frozen=True):
    key: str
    holder: str | None  # None if the lock was free
    vouched: bool = False  # it was on a silent machine, and a person said that it had stopped


class AgentWorked(Event, frozen=True):
    files: int


class Landed(Event, frozen=True):
    commit: str
    branch: str


class Discarded(Event, frozen=True):
    title: str
    idle: bool
    kept_as: str | None  # a ref, if there was work to keep


ProposedHow = Literal["opened", "updated", "open", "merged", "closed"]  # the last three say how it was found


class Proposed(Event, frozen=True):
    """A job's branch has a pull request."""

    project: str
    number: int
    commit: str  # its head
    how: ProposedHow


class Merged(Event, frozen=True):
    project: str
    number: int
    commit: str
    branch: str
    already: bool  # before this job came to it


class ReviewEnded(Event, frozen=True):
    """A change was closed, since its pull request had been."""

    number: int
    commit: str | None  # that it was merged as, if it was
    kept_as: str | None  # a ref, if there is work that was not merged


class Expired(Event, frozen=True):
    """Discarded work was removed for good."""


Result = (
    Committed | Rebased | Pulled | Pushed | NoRemote | Shelved | Deployed | RolledBack | AutoRollback | Evicted
    | Reverted | Unchanged | AgentWorked | Landed | Discarded | Expired | Proposed | Merged | ReviewEnded
)  # fmt: skip


# Shortfalls: what is still undone if the job stops now. `step` counts through all of the plan's stages.


class StepsLeft(Event, frozen=True):
    step: int  # the first that has not done its work


class PartlyReleased(Event, frozen=True):
    step: int
    lines_done: int | None = None  # known once a line has failed


class Health(Event, frozen=True):
    known_bad: bool


class NoPullRequest(Event, frozen=True):
    """A branch has been pushed, and the forge has yet to say that it has a pull request."""


Shortfall = StepsLeft | PartlyReleased | Health | NoPullRequest


# Notes: what else people should know, such as where their files were left. Some results are noteworthy too.

# What was kept under a ref before it was overwritten or deleted.
SavedKind = Literal["files", "commits", "staged", "earlier save", "late edits", "tags", "set aside"]
# Why files stay where they are, although the step would have committed or removed them.
LeftKind = Literal["submodule", "repository", "unshelved", "foreign", "stuck", "in use", "just saved", "folder behind"]
ChangeKind = Literal[
    "conversation lost",
    "tools denied",
    "not in diff",
    "already landed",
    "files given",
    "files masked",
    "thread unread",
    "preview",
]
ForgeNoteKind = Literal[
    "newer head", "behind base", "updated", "left on forge", "review unread", "unrecorded", "title kept"
]
NoteKind = Literal[
    SavedKind, LeftKind, ChangeKind, ForgeNoteKind, "on shelf", "awaits merge", "target moved", "frozen", "no way back"
]


class Note(Event, frozen=True):
    """A fact that needs nothing but what it is about: paths, tags or tools, or one branch, commit or project."""

    kind: NoteKind
    names: Names
    folder: str = ""
    ref: str = ""


class LocalWorkLeftOut(Event, frozen=True):
    project: str
    paths: Names
    commits: int
    has_remote: bool
    branch: str | None  # that the folder is on
    on_own_branch: bool


class Replaced(Event, frozen=True):
    """A deploy has gone over someone else's branch, which is not merged."""

    project: str
    target: str
    branch: str
    owner: str  # their name
    job: int  # that had deployed it


class FileLeftOut(Event, frozen=True):
    """A file was sent with a request, and the agent did not get it."""

    name: str
    why: str


class ThreadRead(Event, frozen=True):
    messages: int
    left_out: int


Noteworthy = Note | FileLeftOut | ThreadRead | Replaced | LocalWorkLeftOut | Pushed | Shelved | Discarded | ReviewEnded
