"""What steps record of their work. `bot/views/events.py` puts each into words.

An event is stored under its class's name, so a class keeps its name and a new field has a default.
"""

from collections.abc import Sequence
from typing import NewType, Self

from msgspec import Struct

Sentence = NewType("Sentence", str)  # what 0.1.0 stored in place of an event


class Names(Struct, frozen=True):
    """The start of a list that may be huge, such as of paths, and its length."""

    first: tuple[str, ...]
    total: int

    @classmethod
    def of(cls, names: Sequence[str]) -> Self:
        return cls(tuple(names[:10]), len(names))


class Event(Struct, frozen=True, tag=True):
    pass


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


class AlreadyPushed(Event, frozen=True):
    project: str
    branch: str


class NoRemote(Event, frozen=True):
    project: str
    pushing: bool


class Shelved(Event, frozen=True):
    project: str
    branch: str | None  # None if there was nothing to shelve


class Deployed(Event, frozen=True):
    project: str
    target: str
    commit: str


class RolledBack(Event, frozen=True):
    project: str
    target: str
    commit: str
    by_job: int | None = None  # if another job had done it already


class Evicted(Event, frozen=True):
    key: str
    holder: str | None  # None if the lock was free


class AgentWorked(Event, frozen=True):
    files: int


class Landed(Event, frozen=True):
    commit: str
    branch: str


class Discarded(Event, frozen=True):
    title: str
    idle: bool


class Expired(Event, frozen=True):
    """Discarded work was removed for good."""


Result = (
    Committed | Rebased | Pulled | Pushed | AlreadyPushed | NoRemote | Shelved | Deployed | RolledBack | Evicted
    | AgentWorked | Landed | Discarded | Expired
)  # fmt: skip


# Shortfalls: what is still undone if the job stops now. `step` counts through all of the plan's stages.


class StepsLeft(Event, frozen=True):
    step: int  # the first that has not done its work


class PartlyReleased(Event, frozen=True):
    step: int
    lines_done: int | None = None  # known once a line has failed


class Health(Event, frozen=True):
    known_bad: bool


Shortfall = StepsLeft | PartlyReleased | Health


# Notes: what else people should know, such as where their files were left.


class SubmoduleEditsLeft(Event, frozen=True):
    paths: Names


class NeedsPullRequest(Event, frozen=True):
    branch: str


class AwaitsMerge(Event, frozen=True):
    branch: str


class OnShelf(Event, frozen=True):
    branch: str


class FolderReset(Event, frozen=True):
    branch: str
    commit: str


class StillUncommitted(Event, frozen=True):
    paths: Names


class LocalWorkLeftOut(Event, frozen=True):
    project: str
    paths: Names
    commits: int
    has_remote: bool
    branch: str | None  # that the folder is on
    on_own_branch: bool


class TargetFilesMoved(Event, frozen=True):
    folder: str
    commit: str


class Frozen(Event, frozen=True):
    project: str


class Saved(Event, frozen=True):
    """Something was kept under a ref before it was overwritten or deleted."""

    ref: str
    folder: str
    what: Names


class TagsSaved(Event, frozen=True):
    ref: str
    folder: str
    tags: Names


class NotRemoved(Event, frozen=True):
    folder: str
    paths: Names
    foreign: bool  # a repository of its own, or another user's


class NestedRepositories(Event, frozen=True):
    paths: Names


class WorktreeStays(Event, frozen=True):
    folder: str
    still_writing: bool


class DiffIncomplete(Event, frozen=True):
    paths: Names


class ConversationLost(Event, frozen=True):
    pass


class ToolsDenied(Event, frozen=True):
    tools: Names


class AlreadyLanded(Event, frozen=True):
    branch: str


class FolderNotUpdated(Event, frozen=True):
    pass


class WorkKept(Event, frozen=True):
    change: int
    ref: str


Note = (
    SubmoduleEditsLeft | NeedsPullRequest | AwaitsMerge | OnShelf | FolderReset | StillUncommitted | LocalWorkLeftOut
    | TargetFilesMoved | Frozen | Saved | TagsSaved | NotRemoved | NestedRepositories | WorktreeStays | DiffIncomplete
    | ConversationLost | ToolsDenied | AlreadyLanded | FolderNotUpdated | WorkKept
)  # fmt: skip
