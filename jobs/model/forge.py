"""What onelane knows of a forge: where a repository is on it, its CI's checks, and its pull requests."""

import re
from typing import Literal
from urllib.parse import quote

from msgspec import Struct

from onelane.jobs.model.command import Identifier

ForgeKind = Literal["github", "gitea", "gitlab"]
MergeMethod = Literal["merge", "squash", "rebase"]
# skipped: it neither passed nor stands in the way. blocked: it has not run, and waiting will not make it run.
CheckState = Literal["passed", "skipped", "running", "blocked", "failed", "unknown"]

FORGE_NAMES: dict[ForgeKind, str] = {"github": "GitHub", "gitea": "Gitea", "gitlab": "GitLab"}
# GitHub hides a private repository's check runs from a fine-grained token. An unknown check then stands for them all.
OTHER_APPS = "other apps"
OTHER_APPS_HIDDEN = (
    "GitHub hides the checks of apps other than Actions from this token. Use a classic token with the scope repo or, "
    f'if no such app matters, add ci_ignore = ["{OTHER_APPS}"] to the project in onelane.toml.'
)
_PULL_REQUEST_PAGES = {"github": "pull", "gitea": "pulls", "gitlab": "-/merge_requests"}


class ForgeSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """A project's `forge`, as a plan holds it."""

    kind: ForgeKind
    token: str  # the name of its variable, and never its value
    api: str | None = None  # None: it comes from the remote, and so does the repository
    repository: str | None = None
    merge: MergeMethod | None = None  # None: the repository's own choice


class ForgeAddress(Struct, frozen=True):
    """Where a repository is on its forge. It holds no credentials, and makes links without asking anyone."""

    kind: ForgeKind
    api: str  # https://api.github.com
    repository: str  # acme/site
    page: str  # https://github.com/acme/site

    @property
    def name(self) -> str:
        return FORGE_NAMES[self.kind]

    def commit_url(self, commit: str) -> str:
        return f"{self._pages}/commit/{commit}"

    def compare_url(self, old: str, new: str) -> str:
        return f"{self._pages}/compare/{quote(old)}...{quote(new)}"

    def pull_request_url(self, number: int) -> str:
        return f"{self.page}/{_PULL_REQUEST_PAGES[self.kind]}/{number}"

    def pull_request_in(self, link: str) -> int | None:
        """The number in a link to any tab of a pull request. None unless it is one of this very repository."""
        start = re.escape(f"{self.page}/{_PULL_REQUEST_PAGES[self.kind]}/")
        found = re.fullmatch(rf"{start}([0-9]{{1,9}})([/?#].*)?", link, re.IGNORECASE)
        return int(found[1]) if found else None

    @property
    def _pages(self) -> str:
        return f"{self.page}/-" if self.kind == "gitlab" else self.page


class Check(Struct, frozen=True):
    """The latest result of one job, or one status, on a commit. Its words come from the forge, and are only text."""

    name: str
    state: CheckState
    url: str | None = None  # always http or https
    workflow: str = ""  # two of them can each have a `test`
    detail: str = ""  # the forge's own word or description: "timed_out", "3 tests failed"
    started_at: float | None = None
    log: str = ""  # where `Forge.failure_text` finds more

    @property
    def names(self) -> set[str]:
        """All that a person may call it: `test (3.12)` in `CI` is also `test`, `CI` and `CI / test`."""
        own = {self.name, re.sub(r" \(.*\)$|:? \[.*\]$| \d+/\d+$", "", self.name)}
        return own | {self.workflow, *(f"{self.workflow} / {name}" for name in own)} if self.workflow else own


class PullRequest(Struct, frozen=True, kw_only=True):
    """A pull request, or GitLab's merge request. Its words come from the forge, and are only text."""

    number: int
    title: str
    author: str
    url: str
    state: Literal["open", "merged", "closed"]
    head: Identifier  # the commit at the end of its branch
    branch: str
    base: str  # the branch that it is to be merged into
    draft: bool = False
    fork: bool = False  # its branch is in another repository, or in one that is gone
    merged_as: Identifier | None = None  # the commit that the merge put on `base`
