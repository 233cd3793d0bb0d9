"""Who gives a command, and what each kind of sender may do."""

from enum import Enum, auto
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

Via = Literal["slack", "terminal", "schedule", "webhook", "agent"]


class Right(Enum):
    READ = auto()  # give a command that changes nothing
    RUN = auto()  # start a job, and cancel it
    STEER = auto()  # cancel anyone's job, decline, evict, freeze, unfreeze, pause and resume
    CONFIRM = auto()  # answer in advance, with `--yes`
    APPROVE = auto()  # say yes to a job's question
    INSIST = auto()  # roll back past a freeze, or deploy a commit that was rolled back
    OVERRULE = auto()  # ask to go on despite a safeguard, as with `--despite-freeze`. Only a person may.
    PASS_OWN_FREEZE = auto()
    SKIP_LISTS = auto()  # be bound by no list of `users`
    SKIP_SLACK_LIST = auto()  # be obeyed without being in `slack.users`. The narrower lists still bind.
    SHARE_LANE = auto()  # have its jobs share a holding of its own, without `--reentrant`


_OF_A_PERSON = {Right.READ, Right.RUN, Right.STEER, Right.CONFIRM, Right.APPROVE, Right.INSIST, Right.OVERRULE}
_OF_A_SCHEDULE = {Right.READ, Right.RUN, Right.STEER, Right.CONFIRM, Right.SKIP_LISTS}
# What is not here is denied, so a new kind of sender starts with no rights.
RIGHTS: dict[Via, set[Right]] = {
    "slack": {*_OF_A_PERSON, Right.PASS_OWN_FREEZE},
    # These two are the machine's owner. Cron jobs share the terminal, so its own freeze stops it too.
    "terminal": {*_OF_A_PERSON, Right.SKIP_LISTS},
    "schedule": _OF_A_SCHEDULE,
    "webhook": _OF_A_SCHEDULE,
    # A coding agent outside onelane, by MCP or in its shell. Its questions are for people.
    "agent": {Right.READ, Right.RUN, Right.SKIP_SLACK_LIST, Right.SHARE_LANE},
}
_NEVER_LENT = {Right.APPROVE, Right.OVERRULE, Right.SHARE_LANE}  # to a program that a job started
AGENTS = "agents"  # in a list of `users`, every agent outside onelane


class Person(Struct, frozen=True):
    """Whoever gives a command. The ID is a Slack user's, `terminal`, `schedule:NAME`, `webhook:NAME` or `agent:ID`."""

    id: str
    name: str
    via: Via
    borrowed: Via | None = None  # set for a program that a job started, which has the ID and role of its requester
    groups: frozenset[str] = frozenset()  # its Slack user groups, kept since a job's program cannot ask Slack
    timezone: str | None = None  # the one in its Slack profile

    @property
    def role(self) -> Via:
        """Whose rights it has. `via` is only the way that it came in."""
        return self.borrowed or self.via

    @property
    def slack_ids(self) -> tuple[str, ...]:
        """What a message mentions to notify this person, which is nothing outside Slack."""
        return (self.id,) if self.role == "slack" else ()

    def lent_to(self, job: int) -> "Person":
        """Who a program is that this person's job has started."""
        return replace(self, name=f"{self.name} via #{job}", via="terminal", borrowed=self.role)

    def may(self, right: Right) -> bool:
        return right in RIGHTS.get(self.role, ()) and not (self.borrowed and right in _NEVER_LENT)

    def is_on(self, users: tuple[str, ...]) -> bool:
        """Whether a list of user and group IDs lets this person through."""
        names = (AGENTS,) if self.role == "agent" else self.slack_ids
        return self.may(Right.SKIP_LISTS) or not self.groups.union(names).isdisjoint(users)

    def is_obeyed(self, slack_users: tuple[str, ...]) -> bool:
        """Whether onelane takes any command from this person."""
        return self.may(Right.SKIP_SLACK_LIST) or self.is_on(slack_users)


ONELANE = Person("onelane", "onelane", "schedule")  # who sends the jobs that tidy up


def is_group(slack_id: str) -> bool:
    """Whether an ID in a list of people is a user group's, and not a user's."""
    return slack_id.startswith("S")
