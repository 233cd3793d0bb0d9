"""GitLab, where a pull request is called a merge request."""

from collections.abc import Iterator
from datetime import datetime
from urllib.parse import quote

from msgspec import Raw, Struct

from onelane.jobs.forges.api import QUICK
from onelane.jobs.forges.client import PAGE, Client, Listed, Probe, in_run, moment, newest, preferred
from onelane.jobs.forges.interface import Denied, ForgeError, Lack, Unavailable
from onelane.jobs.model import Check, CheckState, PullRequest

_READ, _WRITE = "the scope read_api and the role Reporter", "the scope api and the role Developer"
_DEVELOPER = 30
_PIPELINE = "pipeline"
_SOURCES = ("push", "external", "merge_request_event")  # a schedule's or a person's pipeline may be the deploy itself
_STATES: dict[str, CheckState] = {
    **dict.fromkeys(("created", "waiting_for_resource", "preparing", "waiting_for_callback"), "running"),
    **dict.fromkeys(("pending", "running"), "running"),
    **dict.fromkeys(("failed", "canceling", "canceled"), "failed"),
    **dict.fromkeys(("manual", "scheduled"), "blocked"),
    "success": "passed",
    "skipped": "skipped",
}


class _Pipeline(Listed):
    sha: str
    ref: str
    status: str
    source: str
    web_url: str
    created_at: datetime


class _Status(Listed):
    """A job, or a status that an outside CI has added to the pipeline."""

    name: str
    status: str
    description: str | None
    target_url: str | None
    allow_failure: bool = False
    pipeline_id: int | None = None


class _Downstream(Listed):
    sha: str
    status: str
    web_url: str


class _Trigger(Listed):
    name: str
    status: str
    downstream_pipeline: _Downstream | None
    allow_failure: bool = False


class _Commit(Struct):
    parent_ids: list[str]


class _User(Struct):
    username: str


class _MergeRequest(Struct):
    iid: int
    title: str
    state: str
    author: _User | None
    sha: str | None  # None while a new one is being prepared
    source_branch: str
    target_branch: str
    source_project_id: int | None
    target_project_id: int
    merge_commit_sha: str | None
    squash_commit_sha: str | None
    draft: bool = False
    detailed_merge_status: str = ""


class _Access(Struct):
    access_level: int


class _Project(Struct):
    squash_option: str = ""
    permissions: dict[str, _Access | None] = {}  # through the project, and through its group


class GitLab(Client):
    @property
    def root(self) -> str:
        return f"/projects/{quote(self.address.repository, safe='')}"

    def checks(self, commit: str, *, branch: str | None = None, pull_request: int | None = None) -> list[Check]:
        if pull_request:
            found = self._pipelines(f"/merge_requests/{pull_request}/pipelines")
            latest = newest(found, lambda pipeline: pipeline.source)
            found = [each for each in found if each.sha == commit or (each in latest and self._merges(each, commit))]
        else:
            found = [each for each in self._pipelines("/pipelines", commit, branch) if each.source in _SOURCES[:2]]
        return [check for pipeline in newest(found, lambda each: each.source) for check in self._jobs(pipeline)]

    def _pipelines(self, path: str, commit: str | None = None, branch: str | None = None) -> list[_Pipeline]:
        query = {"sha": commit, "ref": branch, "per_page": str(PAGE)}
        found = self._all(lambda page: self.api.get(self.root + path, list[_Pipeline], _READ, page=page, **query))
        return [pipeline for pipeline in found if pipeline.source in _SOURCES]

    def _merges(self, pipeline: _Pipeline, commit: str) -> bool:
        """Whether a pipeline tests the result of merging this commit, which has an ID of its own."""
        path = f"{self.root}/repository/commits/{quote(pipeline.sha, safe='')}"
        return pipeline.ref.endswith("/merge") and self.api.get(path, _Commit, _READ).parent_ids[1:] == [commit]

    def _jobs(self, pipeline: _Pipeline) -> list[Check]:
        path = f"{self.root}/repository/commits/{quote(pipeline.sha, safe='')}/statuses"
        query, start = {"pipeline_id": pipeline.id, "per_page": PAGE}, moment(pipeline.created_at)
        found = self._all(lambda page: self.api.get(path, list[_Status], _READ, page=page, **query))
        own = (job for job in found if job.pipeline_id in (pipeline.id, None))  # before 17.8, GitLab does not filter
        jobs = [self._check(job, start) for job in newest(own, lambda job: job.name)]
        state = _state(pipeline.status)
        checks = in_run(Check(_PIPELINE, state, self._link(pipeline.web_url), _PIPELINE, pipeline.status, start), jobs)
        children = [*self._children(pipeline, start)]
        triggers = {(child.name, "passed") for child in children}
        return [check for check in checks if (check.name, check.state) not in triggers] + children

    def _children(self, parent: _Pipeline | _Downstream, start: float | None) -> Iterator[Check]:
        """Each child pipeline, by the name of its trigger job. By default that job passes once the child has begun."""
        path = f"{self.root}/pipelines/{parent.id}/bridges"
        found = self._all(lambda page: self.api.get(path, list[_Trigger], _READ, per_page=PAGE, page=page))
        for job in newest(found, lambda job: job.name):
            if job.status == "success" and (child := job.downstream_pipeline) and child.sha == parent.sha:
                state = _state(child.status, job.allow_failure)
                yield Check(job.name, state, self._link(child.web_url), _PIPELINE, child.status, start)
                if not job.allow_failure:
                    yield from self._children(child, start)

    def _check(self, job: _Status, start: float | None) -> Check:
        state = _state(job.status, job.allow_failure)
        url = self._link(job.target_url) or f"{self.address.page}/-/jobs/{job.id}"
        return Check(job.name, state, url, _PIPELINE, job.description or job.status, start, f"/jobs/{job.id}/trace")

    def _get_pull_request(self, number: int) -> PullRequest:
        return self._pull_request(self._merge_request(number))

    def _merge_request(self, number: int) -> _MergeRequest:
        return self.api.get(f"{self.root}/merge_requests/{number}", _MergeRequest, _READ)

    def pull_request_from(self, branch: str, base: str) -> PullRequest | None:
        path = f"{self.root}/merge_requests"
        found = self.api.get(path, list[_MergeRequest], _READ, source_branch=branch, target_branch=base, per_page=PAGE)
        return preferred(map(self._pull_request, found))

    def pull_request_of(self, commit: str) -> PullRequest | None:
        found = self.api.get(f"{self.root}/repository/commits/{commit}/merge_requests", list[_MergeRequest], _READ)
        return next((self._pull_request(each) for each in found if each.state == "merged"), None)

    def _open(self, branch: str, base: str, title: str, description: str) -> PullRequest:
        fields = {"source_branch": branch, "target_branch": base, "title": title, "description": description}
        return self._pull_request(self.api.send("POST", f"{self.root}/merge_requests", fields, _MergeRequest, _WRITE))

    def _set_title(self, number: int, title: str) -> None:
        self.api.send("PUT", f"{self.root}/merge_requests/{number}", {"title": title}, _MergeRequest, _WRITE)

    def _pull_request(self, request: _MergeRequest) -> PullRequest:
        merged = request.state == "merged"
        return PullRequest(
            number=request.iid,
            title=request.title,
            author=request.author.username if request.author else "ghost",
            url=self.address.pull_request_url(request.iid),
            state="merged" if merged else "closed" if request.state == "closed" else "open",
            head=request.sha or "",
            branch=request.source_branch,
            base=request.target_branch,
            draft=request.draft,
            fork=request.source_project_id != request.target_project_id,
            # A fast-forward makes no merge commit.
            merged_as=(request.merge_commit_sha or request.squash_commit_sha or request.sha) if merged else None,
        )

    def _merge(self, number: int, head: str) -> str:
        usual = self._project().squash_option in ("always", "default_on")
        fields = {"sha": head, "squash": self.merge_method == "squash" if self.merge_method else usual}
        try:
            answer = self.api.send("PUT", f"{self.root}/merge_requests/{number}/merge", fields, _MergeRequest, _WRITE)
        except Denied:  # with a 401, although the token has just been accepted
            raise Denied(
                f"GitLab does not let the token in {self.api.variable} merge PR {number}. "
                "Give it the scope api, and a role that may merge into that branch."
            ) from None
        if merged := self._pull_request(answer).merged_as:
            return merged
        raise Unavailable("GitLab took the merge, and has not made it yet.")

    def _is_undecided(self, number: int, refusal: ForgeError) -> bool:
        status = self._merge_request(number).detailed_merge_status
        return status in ("unchecked", "checking", "preparing", "approvals_syncing")

    def record_deploy(
        self, commit: str, target: str, *, branch: str, succeeded: bool, text: str, url: str = ""
    ) -> None:
        status = "success" if succeeded else "failed"
        fields = {"environment": target, "sha": commit, "ref": branch, "tag": False, "status": status}
        self.api.send("POST", f"{self.root}/deployments", fields, Raw, _WRITE, QUICK)

    def missing_rights(self) -> list[Lack]:
        levels = [access.access_level for access in self._project().permissions.values() if access]
        without = "nothing can be opened, merged or recorded"
        lacks = self._try(
            Probe("GET", "/pipelines", _READ, "CI cannot be read", essential=True),
            Probe("POST", "/merge_requests", "the scope api", without),
        )
        return lacks if max(levels, default=_DEVELOPER) >= _DEVELOPER else [*lacks, Lack("the role Developer", without)]

    def _project(self) -> _Project:
        return self.api.get(self.root, _Project, _READ)


def _state(status: str, may_fail: bool = False) -> CheckState:
    state = _STATES.get(status, "unknown")
    return "skipped" if may_fail and state in ("failed", "blocked") else state
