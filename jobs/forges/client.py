"""What the three forges' clients share: paging, writing safely, and reading a run together with its jobs."""

import re
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import ClassVar, NamedTuple, TypeVar
from urllib.parse import quote, urljoin

from msgspec import Raw, Struct
from msgspec.structs import replace

from onelane.jobs.forges.api import QUICK, Api
from onelane.jobs.forges.interface import Denied, Forge, ForgeError, HeadMoved, Lack, NotFound, Refused, Unavailable
from onelane.jobs.model import Check, CheckState, MergeMethod, PullRequest
from onelane.jobs.text import excerpt, inert, short, shorten, without_references

OWN_STATUS = "onelane/"  # starts the name of each status that records a deploy
PAGE = 100
_MOST_PAGES = 50
_MERGE_PAUSES = (0.5, 1, 2, 4, 8)
_LOG_READ, _LOG_KEPT = 256 << 10, 20_000
_LONGEST_TITLE, _LONGEST_TEXT, _LONGEST_RECORD = 250, 30_000, 140
_LOG_NOISE = re.compile(r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z |\x1b\[[0-9;]*[A-Za-z]|section_(start|end):\S*|\r", re.M)
# By a run's state, what the states of its jobs come to.
_MEANT_IN_RUN: dict[CheckState, dict[CheckState, CheckState]] = {
    "passed": {"failed": "skipped", "blocked": "skipped"},  # the run allows it
    "skipped": {},
    "running": {"skipped": "running"},
    "blocked": {"skipped": "blocked", "running": "blocked"},  # GitLab's later stages, behind a manual job
}


class Listed(Struct):
    """An item in one of a forge's lists. A later one has a higher ID."""

    id: int


Item = TypeVar("Item", bound=Listed)


class Probe(NamedTuple):
    """A request that shows whether the token has a right. A POST has no fields, so it can make nothing."""

    method: str
    path: str
    right: str
    without: str  # what happens without the right
    essential: bool = False


class Client(Forge):
    """A forge's client, but for the requests that differ between forges."""

    full_page: ClassVar[int] = PAGE  # a page with fewer items is the last

    def __init__(self, api: Api, merge_method: MergeMethod | None) -> None:
        self.address = api.address
        self.api = api
        self.merge_method = merge_method

    @property
    def root(self) -> str:
        """The repository's path in the API."""
        return f"/repos/{quote(self.address.repository)}"

    @abstractmethod
    def _get_pull_request(self, number: int) -> PullRequest: ...

    @abstractmethod
    def _open(self, branch: str, base: str, title: str, description: str) -> PullRequest: ...

    @abstractmethod
    def _set_title(self, number: int, title: str) -> None: ...

    @abstractmethod
    def _merge(self, number: int, head: str) -> str: ...

    def _is_undecided(self, number: int, refusal: ForgeError) -> bool:
        """Whether a merge was refused only because the forge is still working out whether it can be made."""
        return False

    def pull_request(self, number: int) -> PullRequest:
        try:
            return self._get_pull_request(number)
        except NotFound:
            self.api.get(self.root, Raw, "access")  # it raises if the whole repository is hidden
            raise NotFound(f"{self.address.repository} has no PR {number} on {self.address.name}.") from None

    def open_pull_request(self, branch: str, base: str, title: str, text: str) -> PullRequest:
        title = self._title(title) or branch
        try:
            return self._open(branch, base, title, _as_written(shorten(self.api.mask(text), _LONGEST_TEXT)))
        except (Refused, Unavailable):
            with suppress(ForgeError):
                if (found := self.pull_request_from(branch, base)) and found.state == "open":
                    return found
            raise

    def retitle(self, pull: PullRequest, old: str, new: str) -> None:
        if pull.title == self._title(old) != self._title(new):
            self._set_title(pull.number, self._title(new))

    def _title(self, text: str) -> str:
        """A title is no Markdown, so there quotes alone may not keep the forge from acting on `@ann` or `#7`."""
        quoted = inert(self.api.mask(text))
        return excerpt(without_references(quoted).replace("`@", "`@\N{WORD JOINER}"), _LONGEST_TITLE)

    def merge(self, number: int, head: str) -> str:
        pauses = iter(_MERGE_PAUSES)
        while True:
            try:
                return self._merge(number, head)
            except Unavailable as error:
                with suppress(ForgeError):
                    if (found := self.pull_request(number)).merged_as and found.head == head:
                        return found.merged_as
                unsure = f"PR {number} may have been merged, so look at it first. {error}"
                raise Unavailable(unsure, error.retry_at) from None
            except (Refused, NotFound) as refusal:  # Gitea does not find one that is closed
                if (found := self.pull_request(number)).state != "open":
                    raise Refused(f"PR {number} has been {found.state} already.") from None
                if found.head not in (head, ""):
                    raise HeadMoved(f"PR {number} has moved on from {short(head)} to {short(found.head)}.") from None
                if not self._is_undecided(number, refusal) or (pause := next(pauses, None)) is None:
                    raise
            time.sleep(pause)

    def failure_text(self, check: Check) -> str:
        text = check.detail
        with suppress(Denied, NotFound, Refused):  # logs expire, and a check that another program posted has none
            text = (check.log and self._log(check.log).strip()) or text
        return self.api.mask(text)[-_LOG_KEPT:]

    def _log(self, path: str) -> str:
        return _LOG_NOISE.sub("", self.api.download(self.root + path, "access", _LOG_READ))

    def _try(self, *probes: Probe) -> list[Lack]:
        lacks = []
        for probe in probes:
            try:
                if probe.method == "GET":
                    self.api.get(self.root + probe.path, Raw, probe.right)
                else:
                    self.api.send(probe.method, self.root + probe.path, {}, Raw, probe.right, QUICK)
            except (Denied, NotFound, Refused) as error:  # a missing field is refused only after the token is judged
                if isinstance(error, Denied) or (isinstance(error, NotFound) and probe.method != "GET"):
                    lacks.append(Lack(probe.right, probe.without, probe.essential))
        return lacks

    def _all(self, page: Callable[[int], Sequence[Item]]) -> list[Item]:
        """Every item of a list. Pages are asked for by number, so no link from the forge is ever followed.

        A list that changes meanwhile may move an item to a page that has been read. Another then comes twice.
        """
        for _ in range(3):
            items: list[Item] = []
            for number in range(1, _MOST_PAGES + 1):
                items += (found := page(number))
                if len({item.id for item in items}) < len(items):
                    break
                if len(found) < self.full_page:
                    return items
            else:
                raise ForgeError(f"{self.address.name} lists over {len(items):,} items, which are too many.")
        raise Unavailable(f"A list on {self.address.name} kept changing while it was read. Try again in a minute.")

    def _link(self, url: str | None) -> str | None:
        """An address that came from the forge, if it is fit to be a link. Whoever posts a status chooses its own."""
        with suppress(ValueError):
            if url and re.fullmatch(r"https?://[^\s<>|]{1,2000}", whole := urljoin(self.address.page, url)):
                return whole
        return None

    def _record_text(self, text: str) -> str:
        """A deploy record's description. GitHub refuses a long one, or a character of four bytes, such as an emoji."""
        return excerpt(re.sub("[^\0-\ud7ff\ue000-\uffff]", "", self.api.mask(text)), _LONGEST_RECORD)


def newest(items: Iterable[Item], key: Callable[[Item], object]) -> list[Item]:
    """The latest item for each key."""
    return list({key(item): item for item in sorted(items, key=lambda item: item.id)}.values())


def moment(time: datetime | None) -> float | None:
    return time.timestamp() if time else None


def events_for(pull_request: int | None) -> tuple[str, ...]:
    """The events whose runs test a commit. One that a person, a clock or a deploy started may be the deploy itself."""
    return ("push", "pull_request") if pull_request else ("push",)


def preferred(found: Iterable[PullRequest]) -> PullRequest | None:
    """Of those from the repository's own branch, the open pull request, else the latest."""
    own = (each for each in found if not each.fork)
    return max(own, key=lambda each: (each.state == "open", each.number), default=None)


def in_run(run: Check, jobs: Sequence[Check]) -> list[Check]:
    """A run's jobs, as its own state explains them, and the run itself if none of them shows that state.

    Between a job and one that needs it, all that can be seen is green. A job is skipped when one that it needs fails.
    """
    over = run.state in ("passed", "skipped")
    meant = _MEANT_IN_RUN.get(run.state, {"skipped": "blocked"})
    shown = bool(jobs) if over else any(job.state == run.state for job in jobs)
    return [*(replace(job, state=meant.get(job.state, job.state)) for job in jobs), *([] if shown else [run])]


def _as_written(text: str) -> str:
    """Markdown that shows a text as it is. GitLab runs a line that starts with `/`, so none does, even in a fence."""
    if not (lines := without_references(text).strip().splitlines()):
        return ""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return "\n".join([f"{fence}text", *(f" {line}" if line.startswith("/") else line for line in lines), fence])
