"""What a deploy asks of CI, and what CI has answered."""

from collections.abc import Callable
from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from onelane.jobs.model.command import Identifier
from onelane.jobs.model.forge import OTHER_APPS, OTHER_APPS_HIDDEN, Check, ForgeAddress, ForgeSettings
from onelane.jobs.text import checksum, excerpt, listed, short

VerdictKind = Literal["green", "pending", "failed", "unknown", "blocked", "missing", "skipped", "unreachable"]

DESPITE_CI = "go on despite CI"  # the subject of the question that `--despite-ci` asks


class CiRule(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Which of a commit's checks must pass, and how a job waits for them."""

    names: tuple[str, ...] = ()  # without any, all must
    ignore: tuple[str, ...] = ()
    poll: float = 30
    keeps_locks: bool = False  # in a task, whose other steps count on one holding
    despite: bool = False  # a person is asked whether to go on without them


class CiQuery(Struct, frozen=True, kw_only=True):
    """All that is needed to read one commit's CI, in any process and without git."""

    address: ForgeAddress
    settings: ForgeSettings
    rule: CiRule
    commit: Identifier
    branch: str | None = None  # that it was pushed to, if that is known
    pull_request: int | None = None  # whose head it is
    since: float  # when onelane first looked at it
    just_pushed: bool = False  # so the checks that it has from another branch say nothing of those to come


class Verdict(Struct, frozen=True):
    """What a commit's checks come to. Only `green` lets it go out, and only `pending` is worth waiting for."""

    kind: VerdictKind
    commit: Identifier
    checks: tuple[Check, ...] = ()  # the first of those that count, the worst first
    total: int = 0
    absent: tuple[str, ...] = ()  # required names that no check has
    others: tuple[str, ...] = ()  # the names that it has instead
    fault: str = ""  # why the forge could not be asked, with the remedy
    retry_at: float | None = None  # when to look again, if not at the next poll. Set for a fault that can pass.

    @property
    def culprits(self) -> list[Check]:
        """The checks that are to blame for a verdict that is not green."""
        state = "running" if self.kind == "pending" else self.kind
        return [check for check in self.checks if check.state == state]

    @property
    def pin(self) -> str:
        """What a yes to going on without green names. It does not cover a check that fails afterwards."""
        blamed = [] if self.kind == "pending" else sorted(check.name for check in self.culprits)
        return f"{self.commit}-{checksum((self.kind, blamed))}"

    def masked(self, mask: Callable[[str], str]) -> Self:
        """A copy without secrets in what the forge has said. Mask it before it is described, which cuts names short."""

        def of(check: Check) -> Check:
            words = {field: getattr(check, field) for field in ("name", "workflow", "detail", "url")}
            return replace(check, **{field: mask(text) for field, text in words.items() if text})

        checks, others = tuple(map(of, self.checks)), tuple(map(mask, self.others))
        return replace(self, checks=checks, others=others, fault=mask(self.fault))

    def describe(self) -> str:
        commit, blamed = short(self.commit), listed([excerpt(check.name, 60) for check in self.culprits])
        match self.kind:
            case "green":
                return f"CI is green on {commit}."
            case "pending":
                return f"CI is still running on {commit}." if self.checks else f"CI has not begun on {commit}."
            case "failed":
                return f"CI is red on {commit}: {blamed} failed."
            case "unknown" | "missing" if OTHER_APPS in (*self.others, *(check.name for check in self.culprits)):
                unseen = listed(self.absent) if self.kind == "missing" else "all of its CI"
                return f"{commit} is not known to have passed {unseen}. {OTHER_APPS_HIDDEN}"
            case "unknown":
                return f"CI is not green on {commit}: {blamed} has neither passed nor failed."
            case "blocked":
                return f"CI is blocked on {commit}: {blamed} will not run by itself."
            case "missing" if self.absent and self.others:
                others = listed([excerpt(name, 60) for name in self.others], 8)
                return f"CI has not run {listed(self.absent)} on {commit}, but only {others}."
            case "missing":
                return f"No CI has run on {commit}."
            case "skipped":
                return f"CI skipped every check on {commit}."
            case "unreachable":
                return f"The CI of {commit} could not be read. {self.fault}"
