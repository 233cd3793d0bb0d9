"""How far deploy on push has come with a target, and why it goes no further."""

from typing import Literal

from msgspec import Struct

from onelane.jobs.model.access import Person
from onelane.jobs.model.command import Identifier

PUSHER = Person("push", "deploy on push", "schedule")

HoldKind = Literal[
    "job",  # one is at work on the target
    "lock",
    "frozen",
    "after",
    "ci",
    "rewound",
    "no branch",
    "fault",  # which may pass by itself
    "denied",  # by the forge
]


class Hold(Struct, frozen=True):
    """Why a commit that may still go out does not."""

    kind: HoldKind
    commit: Identifier | None = None
    job: int | None = None
    detail: str = ""  # a lock's key, or the sentence that CI's verdict or a fault has for itself
    url: str | None = None  # of the check that is to blame


class Watch(Struct, frozen=True, kw_only=True):
    """What is stored of a target that has `on_push`."""

    scope: str  # `site staging`
    branch: str | None = None  # None until the remote has first answered
    settled: Identifier | None = None  # this commit, and all before it, will not be deployed on push any more
    tried_by: int | None = None  # the job that settled it. With neither this nor the next, it was the backlog.
    outside_paths: bool = False
    job: int | None = None  # the last that it started
    hold: Hold | None = None
    faulty_since: float | None = None

    @property
    def project(self) -> str:
        return self.scope.partition(" ")[0]
