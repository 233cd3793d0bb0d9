"""GitHub, and GitHub Enterprise Server."""

from contextlib import suppress
from datetime import datetime
from urllib.parse import quote

from msgspec import Raw, Struct

from onelane.jobs.forges.api import QUICK
from onelane.jobs.forges.client import (
    OWN_STATUS,
    PAGE,
    Client,
    Listed,
    Probe,
    events_for,
    in_run,
    moment,
    newest,
    preferred,
)
from onelane.jobs.forges.interface import Denied, Lack, NotFound
from onelane.jobs.model import OTHER_APPS, OTHER_APPS_HIDDEN, Check, CheckState, PullRequest

_STATUSES, _ACTIONS, _CHECKS = "Commit statuses: read", "Actions: read", "a classic token's scope repo"
_PULLS, _CONTENTS, _DEPLOYMENTS = "Pull requests: write", "Contents: write", "Deployments: write"
_STATES: dict[str, CheckState] = {
    **dict.fromkeys(("success", "neutral"), "passed"),
    **dict.fromkeys(("queued", "in_progress", "pending", "requested", "waiting"), "running"),
    **dict.fromkeys(("failure", "error", "cancelled", "stale", "timed_out", "startup_failure"), "failed"),
    "skipped": "skipped",
    "action_required": "blocked",
}


class _Status(Listed):
    context: str
    state: str
    description: str | None
    target_url: str | None
    created_at: datetime


class _Statuses(Struct):
    statuses: list[_Status]  # its combined `state` knows nothing of Actions and other apps


class _Work(Listed):
    """What runs, their jobs and other apps' check runs all have."""

    status: str | None
    conclusion: str | None
    html_url: str | None

    @property
    def word(self) -> str:
        return (self.conclusion if self.status == "completed" else self.status) or ""


class _Run(_Work):
    workflow_id: int
    event: str
    path: str
    created_at: datetime
    name: str | None = None


class _Runs(Struct):
    workflow_runs: list[_Run]


class _Job(_Work):
    name: str


class _Jobs(Struct):
    jobs: list[_Job]


class _App(Listed):
    slug: str = ""


class _Output(Struct):
    title: str | None
    summary: str | None
    text: str | None


class _CheckRun(_Job):
    app: _App | None
    output: _Output
    started_at: datetime | None


class _CheckRuns(Struct):
    check_runs: list[_CheckRun]


class _User(Struct):
    login: str


class _Side(Struct):
    ref: str
    sha: str
    repo: Listed | None  # None once a fork has been deleted


class _Pull(Struct):
    number: int
    title: str
    state: str
    user: _User | None
    head: _Side
    base: _Side
    merged_at: str | None
    merge_commit_sha: str | None  # before the merge, this is a trial
    draft: bool = False


class _Merged(Struct):
    sha: str


class _Repository(Struct):
    default_branch: str
    allow_merge_commit: bool = True
    allow_squash_merge: bool = True


class GitHub(Client):
    def checks(self, commit: str, *, branch: str | None = None, pull_request: int | None = None) -> list[Check]:
        checks = self._statuses(commit)
        try:
            of_apps = self._check_runs(commit)
        except Denied:  # Actions has an API of its own, but any other app's check may be red
            hidden = Check(OTHER_APPS, "unknown", detail="hidden from the token")
            return [*checks, *self._actions(commit, branch, pull_request), hidden]
        with suppress(NotFound):  # an Enterprise Server without Actions
            checks += self._actions(commit, branch, pull_request)
            of_apps = [run for run in of_apps if not (run.app and run.app.slug == "github-actions")]
        return checks + [
            self._check(run, run.name, "", run.started_at, f"/check-runs/{run.id}", run.output.title)
            for run in newest(of_apps, lambda run: (run.app and run.app.id, run.name))
        ]

    def _statuses(self, commit: str) -> list[Check]:
        path = f"{self.root}/commits/{commit}/status"
        found = self._all(lambda page: self.api.get(path, _Statuses, _STATUSES, per_page=PAGE, page=page).statuses)
        return [
            Check(
                status.context,
                _STATES.get(status.state, "unknown"),
                self._link(status.target_url),
                detail=status.description or status.state,
                started_at=moment(status.created_at),
            )
            for status in found
            if not status.context.startswith(OWN_STATUS)
        ]

    def _check_runs(self, commit: str) -> list[_CheckRun]:
        path = f"{self.root}/commits/{commit}/check-runs"
        return self._all(lambda page: self.api.get(path, _CheckRuns, _CHECKS, per_page=PAGE, page=page).check_runs)

    def _actions(self, commit: str, branch: str | None, pull_request: int | None) -> list[Check]:
        path = f"{self.root}/actions/runs"
        query = {"head_sha": commit, "branch": None if pull_request else branch, "per_page": str(PAGE)}
        found = self._all(lambda page: self.api.get(path, _Runs, _ACTIONS, page=page, **query).workflow_runs)
        runs = newest(found, lambda run: (run.workflow_id, run.event))
        return [check for run in runs if run.event in events_for(pull_request) for check in self._jobs(run)]

    def _jobs(self, run: _Run) -> list[Check]:
        path, name, jobs = f"{self.root}/actions/runs/{run.id}/jobs", run.name or run.path, list[_Job]()
        with suppress(NotFound):  # the run's own state still counts
            jobs = self._all(lambda page: self.api.get(path, _Jobs, _ACTIONS, per_page=PAGE, page=page).jobs)
        checks = [self._check(job, job.name, name, run.created_at, f"/actions/jobs/{job.id}/logs") for job in jobs]
        checks = in_run(own := self._check(run, name, name, run.created_at), checks)
        # A job is listed only once those that it needs have ended, and the one that is running may be ignored.
        return [*checks, own] if own.state == "running" and own not in checks else checks

    def _check(
        self, work: _Work, name: str, workflow: str, start: datetime | None, log: str = "", detail: str | None = None
    ) -> Check:
        state = _STATES.get(work.word, "unknown")
        return Check(name, state, self._link(work.html_url), workflow, detail or work.word, moment(start), log)

    def _log(self, path: str) -> str:
        if path.startswith("/check-runs/"):
            output = self.api.get(self.root + path, _CheckRun, _CHECKS).output
            return "\n\n".join(filter(None, (output.title, output.summary, output.text)))
        before, mark, after = super()._log(path).rpartition("##[error]")  # what follows it is the runner tidying up
        return before + after.partition("\n")[0] if mark else after

    def _get_pull_request(self, number: int) -> PullRequest:
        return self._pull_request(self.api.get(f"{self.root}/pulls/{number}", _Pull, _PULLS))

    def pull_request_from(self, branch: str, base: str) -> PullRequest | None:
        head = f"{self.address.repository.partition('/')[0]}:{branch}"
        found = self.api.get(f"{self.root}/pulls", list[_Pull], _PULLS, head=head, base=base, state="all")
        return preferred(self._pull_request(pull) for pull in found if pull.head.ref == branch)

    def pull_request_of(self, commit: str) -> PullRequest | None:
        found = self.api.get(f"{self.root}/commits/{commit}/pulls", list[_Pull], _PULLS)
        return next((self._pull_request(pull) for pull in found if pull.merged_at), None)

    def _open(self, branch: str, base: str, title: str, description: str) -> PullRequest:
        fields = {"head": branch, "base": base, "title": title, "body": description}
        return self._pull_request(self.api.send("POST", f"{self.root}/pulls", fields, _Pull, _PULLS))

    def _set_title(self, number: int, title: str) -> None:
        self.api.send("PATCH", f"{self.root}/pulls/{number}", {"title": title}, _Pull, _PULLS)

    def _pull_request(self, pull: _Pull) -> PullRequest:
        return PullRequest(
            number=pull.number,
            title=pull.title,
            author=pull.user.login if pull.user else "ghost",
            url=self.address.pull_request_url(pull.number),
            state="merged" if pull.merged_at else "open" if pull.state == "open" else "closed",
            head=pull.head.sha,
            branch=pull.head.ref,
            base=pull.base.ref,
            draft=pull.draft,
            fork=not pull.head.repo or pull.head.repo != pull.base.repo,
            merged_as=pull.merge_commit_sha if pull.merged_at else None,
        )

    def _merge(self, number: int, head: str) -> str:
        if not (method := self.merge_method):
            allowed = self._repository()
            method = "merge" if allowed.allow_merge_commit else "squash" if allowed.allow_squash_merge else "rebase"
        fields = {"sha": head, "merge_method": method}
        return self.api.send("PUT", f"{self.root}/pulls/{number}/merge", fields, _Merged, _CONTENTS).sha

    def record_deploy(
        self, commit: str, target: str, *, branch: str, succeeded: bool, text: str, url: str = ""
    ) -> None:
        path, both = f"{self.root}/deployments", {"environment": target, "description": self._record_text(text)}
        # By default GitHub would merge the default branch into the ref, and refuse a commit that is not green.
        fields = {"ref": commit, "auto_merge": False, "required_contexts": [], **both}
        made = self.api.send("POST", path, fields, Listed, _DEPLOYMENTS, QUICK)
        outcome = {"state": "success" if succeeded else "failure", "environment_url": self.api.mask(url), **both}
        self.api.send("POST", f"{path}/{made.id}/statuses", outcome, Raw, _DEPLOYMENTS, QUICK)

    def missing_rights(self) -> list[Lack]:
        tip = f"/commits/{quote(self._repository().default_branch, safe='')}"
        return self._try(
            Probe("GET", f"{tip}/status", _STATUSES, "CI cannot be read", essential=True),
            Probe("GET", "/actions/runs", _ACTIONS, "GitHub Actions cannot be read", essential=True),
            Probe("GET", f"{tip}/check-runs", _CHECKS, OTHER_APPS_HIDDEN),
            Probe("POST", "/pulls", _PULLS, "no pull request can be opened"),
            Probe("POST", "/merges", _CONTENTS, "no pull request can be merged"),
            Probe("POST", "/deployments", _DEPLOYMENTS, "deploys are not recorded"),
        )

    def _repository(self) -> _Repository:
        return self.api.get(self.root, _Repository, "access")
