"""GitLab's API, as its documentation and source describe it. No real server has confirmed it."""

from tests.support.forge_stand_in.forge import CannotMerge, Forge, Run
from tests.support.forge_stand_in.server import Answer, iso, route

_WORDS = {"failure": "failed", "pending": "running"}
_SOURCES = {"pull_request": "merge_request_event", "workflow_dispatch": "web"}
_REFUSALS = {
    "moved": (409, "SHA does not match HEAD of source branch"),
    "conflict": (422, "Branch cannot be merged"),
    **dict.fromkeys(("ended", "draft", "method"), (405, "405 Method Not Allowed")),
}


class GitLab(Forge):
    """A commit has one pipeline for each event, so a run of another workflow takes the place of the last."""

    kind, api_path, pull_ref = "gitlab", "/api/v4", "refs/merge-requests/{}/head"
    root = "/api/v4/projects/acme%2Fsite"
    denial = "insufficient_scope"
    _checking = False

    def __init__(self, remote):
        super().__init__(remote)
        self._downstream = {}  # by the ID of the trigger job

    def trigger(self, job, commit=None):
        """Have a job start a child pipeline, or another project's on its `commit`, and not wait for it."""
        self._downstream[job.id] = self.start_run(commit or job.commit, event="parent_pipeline")
        return self._downstream[job.id]

    def merge_message(self, pull, method):
        merge = f"Merge branch '{pull.branch}' into '{pull.base}'\n\n{pull.title}\n\n"
        return f"{merge}See merge request acme/site!{pull.number}" if method == "merge" else pull.title

    @route("GET", "")
    def _project(self, call):
        access = {"project_access": {"access_level": 20 if "role" in self.lacking else 40}, "group_access": None}
        return {"squash_option": "default_off" if "merge" in self.methods else "always", "permissions": access}

    def _pipelines(self):
        """The runs, and for each commit a pipeline that holds the statuses of outside CI."""
        external = {}
        for each in self.statuses.values():
            run = external.setdefault(each.commit, Run(each.id, each.commit, "", "external", None, each.started))
            run.jobs[each.name] = each
        return sorted([*self.runs, *external.values()], key=lambda run: -run.id)

    def _pipeline(self, run):
        own = {"id": run.id, "sha": run.commit, "ref": run.branch or "main", "created_at": iso(run.started)}
        own |= {"status": _WORDS.get(run.state, run.state), "source": _SOURCES.get(run.event, run.event)}
        return own | {"web_url": f"{self.page}/-/pipelines/{run.id}"}

    @route("GET", "/pipelines", "statuses")
    def _list_pipelines(self, call):
        commit, branch = call.query.get("sha"), call.query.get("ref")
        runs = [run for run in self._pipelines() if commit in (None, run.commit)]
        return call.page([self._pipeline(run) for run in runs if not branch or run.branch in (None, branch)], usual=20)

    @route("GET", "/pipelines/{id}/bridges", "statuses")
    def _list_triggers(self, call, number):
        found = [
            {"id": job.id, "name": job.name, "status": _WORDS.get(job.state, job.state)}
            | {"allow_failure": job.allowed_to_fail, "downstream_pipeline": self._pipeline(self._downstream[job.id])}
            for job in {run.id: run for run in self._pipelines()}[int(number)].jobs.values()
            if job.id in self._downstream
        ]
        return call.page(found, usual=20)

    @route("GET", "/merge_requests/{iid}/pipelines", "statuses")
    def _pipelines_of_request(self, call, number):
        pull = self.pull(number)
        commits = self.remote.git("rev-list", pull.head).split()
        runs = [run for run in self._pipelines() if run.commit in commits or f"/{number}/" in (run.branch or "")]
        return call.page([self._pipeline(run) for run in runs], usual=20)

    @route("GET", "/repository/commits/{sha}")
    def _commit(self, call, commit):
        return {"parent_ids": self.remote.git("log", "-1", "--format=%P", commit).split()}

    @route("GET", "/repository/commits/{sha}/statuses", "statuses")
    def _list_statuses(self, call, commit):
        """Like a GitLab before 17.8, it does not filter by `pipeline_id`."""
        found = [
            {"id": job.id, "name": job.name, "status": _WORDS.get(job.state, job.state), "pipeline_id": run.id}
            | {"description": job.text if run.event == "external" else None, "target_url": job.url}
            | {"allow_failure": job.allowed_to_fail}
            for run in self._pipelines()
            for job in run.jobs.values()
            if run.commit == commit
        ]
        return call.page(found, usual=20)

    @route("GET", "/jobs/{id}/trace", "statuses")
    def _trace(self, call, number):
        return Answer(200, f"section_start:1:script\r\x1b[0K\x1b[31;1m{self.job(number).text}\x1b[0;m\n".encode())

    @route("GET", "/merge_requests")
    def _list_requests(self, call):
        return [
            self._request(pull) for pull in self.pulls_from(call.query["source_branch"], call.query["target_branch"])
        ]

    @route("GET", "/merge_requests/{iid}")
    def _get_request(self, call, number):
        return self._request(self.pull(number))

    @route("GET", "/repository/commits/{sha}/merge_requests")
    def _requests_of_commit(self, call, commit):
        return [self._request(pull) for pull in self.pulls_with(commit)]

    @route("POST", "/merge_requests", "pulls")
    def _open_request(self, call):
        branch, base = call.body.get("source_branch"), call.body.get("target_branch")
        if not (branch and base):
            return Answer(400, {"error": "title is missing, source_branch is missing, target_branch is missing"})
        if not self.tip(branch):
            return Answer(400, {"message": {"source_branch": ["does not exist"]}})
        if self.is_open(branch, base):
            return Answer(409, {"message": ["Another open merge request already exists for this source branch"]})
        number = self.open(branch, call.body["title"], base=base, body=call.body["description"], author="ann")
        return self._request(self.pull(number))

    @route("PUT", "/merge_requests/{iid}", "pulls")
    def _edit_pull(self, call, number):
        self.pull(number).title = call.body["title"]
        return self._request(self.pull(number))

    def _request(self, pull):
        squashed = pull.merged_as and not self.remote.git(
            "rev-parse", "-q", "--verify", f"{pull.merged_as}^2", check=False
        )
        return {
            "iid": pull.number,
            "title": pull.title,
            "state": "opened" if pull.state == "open" else pull.state,
            "draft": pull.draft,
            "author": {"username": pull.author},
            "sha": pull.head,
            "source_branch": pull.branch,
            "target_branch": pull.base,
            "source_project_id": {False: 1, True: 2, "deleted": None}[pull.fork],
            "target_project_id": 1,
            "merge_commit_sha": None if squashed else pull.merged_as,
            "squash_commit_sha": pull.merged_as if squashed else None,
            "detailed_merge_status": "checking" if self._checking else "mergeable",
        }

    @route("PUT", "/merge_requests/{iid}/merge")
    def _merge_request(self, call, number):
        if "contents" in self.lacking:
            return Answer(401, {"message": "401 Unauthorized"})
        try:
            self._checking = self.is_undecided()
            if self._checking:
                raise CannotMerge("conflict")
            self.merge(number, "squash" if call.body.get("squash") else "merge", call.body.get("sha"))
        except CannotMerge as obstacle:
            status, message = _REFUSALS.get(str(obstacle), (405, str(obstacle)))
            return Answer(status, {"message": message})
        return self._request(self.pull(number))

    @route("POST", "/deployments", "deployments")
    def _deploy(self, call):
        if missing := {"environment", "sha", "ref", "tag", "status"} - set(call.body):
            return Answer(400, {"error": f"{missing.pop()} is missing"})
        state = {"success": "success", "failed": "failure"}[call.body["status"]]
        self.deploys.append((call.body["sha"], call.body["environment"], state))
        return {"id": next(self.ids)}
