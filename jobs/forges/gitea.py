"""Gitea, and Forgejo, which grew out of it."""

import re
from contextlib import suppress
from datetime import datetime
from urllib.parse import quote

from msgspec import Raw, Struct

from onelane.jobs.forges.api import QUICK
from onelane.jobs.forges.client import OWN_STATUS, PAGE, Client, Listed, Probe, events_for, in_run, moment, preferred
from onelane.jobs.forges.interface import ForgeError, Lack, NotFound, Unavailable
from onelane.jobs.model import Check, CheckState, PullRequest

_READ, _WRITE = "the scope read:repository", "the scope write:repository and write access"
_STATES: dict[str, CheckState] = {
    "success": "passed",
    "skipped": "skipped",
    "pending": "running",
    "failure": "failed",
    "error": "failed",
}
# Actions reports each job as a status, such as "CI / test (push)".
_JOB = re.compile(r"(?P<workflow>.+?) / (?P<name>.+) \((?P<event>push|pull_request\w*|release|schedule|workflow_\w+)\)")
_SKIPPED = "Has been skipped"  # the description of what Forgejo, and older Giteas, report as a success


class _Status(Listed):
    context: str
    status: str
    description: str
    target_url: str
    created_at: datetime


class _Statuses(Struct):
    statuses: list[_Status] | None  # its combined `state` covers only this page, and passes a warning


class _User(Struct):
    login: str


class _Side(Struct):
    label: str  # the branch. It is empty for a push to refs/for/, which needs no right to write.
    sha: str
    repo_id: int


class _Pull(Listed):
    number: int
    title: str
    state: str
    user: _User | None
    head: _Side
    base: _Side
    merged: bool
    merge_commit_sha: str | None
    draft: bool = False


class _Permissions(Struct):
    push: bool


class _Repository(Struct):
    default_branch: str
    permissions: _Permissions
    default_merge_style: str
    allow_merge_commits: bool
    allow_squash_merge: bool
    allow_rebase: bool
    allow_rebase_explicit: bool
    allow_fast_forward_only_merge: bool = False

    @property
    def merge_style(self) -> str:
        """The default, which may be one that the repository no longer allows, else the first that it does."""
        allowed = {
            "merge": self.allow_merge_commits,
            "squash": self.allow_squash_merge,
            "rebase": self.allow_rebase,
            "rebase-merge": self.allow_rebase_explicit,
            "fast-forward-only": self.allow_fast_forward_only_merge,
        }
        return next(filter(allowed.get, (self.default_merge_style, *allowed)), "merge")


class Gitea(Client):
    full_page = 1  # each server has its own limit, so only an empty page is surely the last

    def checks(self, commit: str, *, branch: str | None = None, pull_request: int | None = None) -> list[Check]:
        path = f"{self.root}/commits/{commit}/status"
        runs: dict[tuple[str, str], list[Check]] = {}
        checks = []
        for status in self._all(
            lambda page: self.api.get(path, _Statuses, _READ, limit=PAGE, page=page).statuses or []
        ):
            if job := _JOB.fullmatch(status.context):
                if job["event"] in events_for(pull_request):
                    run = runs.setdefault((job["workflow"], job["event"]), [])
                    run.append(self._check(status, job["name"], job["workflow"]))
            elif not status.context.startswith(OWN_STATUS):
                checks.append(self._check(status, status.context))
        for jobs in runs.values():  # a run has no state of its own here, and its worst job's stands for it
            worst = next((job for state in ("running", "failed") for job in jobs if job.state == state), None)
            checks += in_run(worst, jobs) if worst else jobs
        return checks

    def _check(self, status: _Status, name: str, workflow: str = "") -> Check:
        state = _STATES.get(status.status, "unknown")
        if state == "passed" and status.description == _SKIPPED:
            state = "skipped"
        detail = status.description or status.status
        return Check(name, state, self._link(status.target_url), workflow, detail, moment(status.created_at))

    def _get_pull_request(self, number: int) -> PullRequest:
        return self._pull_request(self.api.get(f"{self.root}/pulls/{number}", _Pull, _READ))

    def pull_request_from(self, branch: str, base: str) -> PullRequest | None:
        path = f"{self.root}/pulls"
        try:
            first = self.api.get(f"{path}/{quote(base, safe='')}/{quote(branch)}", _Pull, _READ)
        except NotFound:
            return None
        found = [first]
        if first.state != "open":  # Gitea answers with the oldest, so a later one may be open
            found += self._all(lambda page: self.api.get(path, list[_Pull], _READ, state="open", limit=PAGE, page=page))
        return preferred(each for each in map(self._pull_request, found) if (each.branch, each.base) == (branch, base))

    def pull_request_of(self, commit: str) -> PullRequest | None:
        with suppress(NotFound):
            return self._pull_request(self.api.get(f"{self.root}/commits/{commit}/pull", _Pull, _READ))
        return None

    def _open(self, branch: str, base: str, title: str, description: str) -> PullRequest:
        fields = {"head": branch, "base": base, "title": title, "body": description}
        return self._pull_request(self.api.send("POST", f"{self.root}/pulls", fields, _Pull, _WRITE))

    def _set_title(self, number: int, title: str) -> None:
        self.api.send("PATCH", f"{self.root}/pulls/{number}", {"title": title}, _Pull, _WRITE)

    def _pull_request(self, pull: _Pull) -> PullRequest:
        return PullRequest(
            number=pull.number,
            title=pull.title,
            author=pull.user.login if pull.user else "ghost",
            url=self.address.pull_request_url(pull.number),
            state="merged" if pull.merged else "open" if pull.state == "open" else "closed",
            head=pull.head.sha,
            branch=pull.head.label,
            base=pull.base.label,
            draft=pull.draft,
            fork=not pull.head.label or pull.head.repo_id != pull.base.repo_id,
            merged_as=pull.merge_commit_sha if pull.merged else None,
        )

    def _merge(self, number: int, head: str) -> str:
        fields = {"Do": self.merge_method or self._repository().merge_style, "head_commit_id": head}
        self.api.send("POST", f"{self.root}/pulls/{number}/merge", fields, Raw, _WRITE)
        if merged := self.pull_request(number).merged_as:
            return merged
        raise Unavailable("Gitea took the merge, and does not show it yet.")

    def _is_undecided(self, number: int, refusal: ForgeError) -> bool:
        return "try again later" in str(refusal)  # it says the same of a conflict

    def record_deploy(
        self, commit: str, target: str, *, branch: str, succeeded: bool, text: str, url: str = ""
    ) -> None:
        """Gitea has no deployments, so this is a status on the commit."""
        fields = {"context": OWN_STATUS + target, "state": "success" if succeeded else "failure"}
        fields |= {"description": self._record_text(text), "target_url": self.api.mask(url)}
        self.api.send("POST", f"{self.root}/statuses/{commit}", fields, Raw, _WRITE, QUICK)

    def missing_rights(self) -> list[Lack]:
        repository = self._repository()
        lacks = self._try(
            Probe(
                "GET", f"/commits/{quote(repository.default_branch, safe='')}/status", _READ, "CI cannot be read", True
            ),
            Probe("POST", "/pulls", "the scope write:repository", "nothing can be opened, merged or recorded"),
        )
        role = Lack("write access for its user", "nothing can be merged or recorded")
        return lacks if repository.permissions.push else [*lacks, role]

    def _repository(self) -> _Repository:
        return self.api.get(self.root, _Repository, _READ)
