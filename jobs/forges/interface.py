"""All that onelane asks of a forge, and the ways in which asking fails."""

from typing import NamedTuple, Protocol

from onelane.jobs.errors import OnelaneError
from onelane.jobs.model import Check, ForgeAddress, PullRequest


class ForgeError(OnelaneError):
    """The forge did not give what was asked. The message has the cause and the remedy, and never the token."""


class Unavailable(ForgeError):
    """An outage or a rate limit: the only failure that waiting can cure. `retry_at` is when to ask again."""

    def __init__(self, message: str, retry_at: float = 0) -> None:
        super().__init__(message)
        self.retry_at = retry_at


class Denied(ForgeError):
    """The token is missing or wrong, or lacks a right."""


class NotFound(ForgeError):
    """There is no such thing, or the token may not see it."""


class Refused(ForgeError):
    """The forge said no, and the message has its reason."""


class HeadMoved(Refused):
    """The pull request has another head than the one that was to be merged."""


class Lack(NamedTuple):
    """A right that the token does not have."""

    right: str  # in the words of the forge's page for tokens
    without: str  # what follows: "deploys are not recorded"
    essential: bool = False  # CI cannot be read without it


class Forge(Protocol):
    """One repository on a forge. Commits are full IDs. Every method may raise `ForgeError`, and blocks while it asks.

    Text that is given to it is masked, and shown on the forge as it is: it mentions nobody and runs no command.
    """

    address: ForgeAddress

    def checks(self, commit: str, *, branch: str | None = None, pull_request: int | None = None) -> list[Check]:
        """The latest result of each check on a commit, without onelane's own records. Empty if none has begun.

        Name the `branch` that the commit was pushed to, or the `pull_request` whose head it is. With neither, the runs
        of a push to any branch count. A run that is unfinished, or has failed, always shows in one of its checks.
        """

    def failure_text(self, check: Check) -> str:
        """What a check has to say: the end of its log if the forge gives that out, and else its description."""

    def pull_request(self, number: int) -> PullRequest:
        """A pull request as it is now."""

    def pull_request_from(self, branch: str, base: str) -> PullRequest | None:
        """The pull request from one of the repository's own branches to another. An open one is preferred."""

    def pull_request_of(self, commit: str) -> PullRequest | None:
        """The merged pull request that brought a commit in."""

    def open_pull_request(self, branch: str, base: str, title: str, text: str) -> PullRequest:
        """Open a pull request for a branch that has been pushed. If one is open already, return that as it is."""

    def retitle(self, pull: PullRequest, old: str, new: str) -> None:
        """Give a pull request a new title, unless someone has edited the `old` one."""

    def merge(self, number: int, head: str) -> str:
        """Merge a pull request if its head is still this commit, and return the commit that it put on its base.

        It raises `HeadMoved`, or `Refused` with the forge's reason. If the answer is lost, it looks at what happened.
        """

    def record_deploy(
        self, commit: str, target: str, *, branch: str, succeeded: bool, text: str, url: str = ""
    ) -> None:
        """Record a deploy that has ended. `url` is where the target can be seen."""

    def missing_rights(self) -> list[Lack]:
        """Try each right that onelane uses, and change nothing. It raises if the repository cannot be read at all."""
