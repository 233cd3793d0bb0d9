"""GitHub's API. Its answers have only the fields that matter here, and each is checked against GitHub's schemas."""

import time
from zlib import crc32

from tests.support.forge_stand_in.forge import CannotMerge, Forge, Result
from tests.support.forge_stand_in.server import Answer, iso, route

_UNFINISHED = {"pending": "in_progress", "queued": "queued", "waiting": "waiting"}
_REFUSALS = {
    "moved": (409, "Head branch was modified. Review and try the merge again."),
    "conflict": (405, "Pull Request is not mergeable"),
    "ended": (405, "Pull Request is not mergeable"),
    "draft": (405, "Pull Request is still a draft"),
    "method": (405, "This kind of merge is not allowed on this repository."),
}


def _invalid(message):
    return Answer(422, {"message": "Validation Failed", "errors": [{"code": "custom", "message": message}]})


def _progress(state):
    return {"status": _UNFINISHED.get(state, "completed"), "conclusion": None if state in _UNFINISHED else state}


class GitHub(Forge):
    kind, api_path, pull_ref = "github", "/api/v3", "refs/pull/{}/head"
    root = "/api/v3/repos/acme/site"
    denial = "Resource not accessible by personal access token"

    def __init__(self, remote):
        super().__init__(remote)
        self.check_runs, self._deployments = [], {}
        self.log_host = None  # another server, to which logs are redirected

    def add_check_run(self, commit, name, state="success", *, app="other-ci", summary="", age=60):
        """Add a check run of an app other than Actions."""
        self.check_runs.append(Result(next(self.ids), commit, name, state, summary, time.time() - age, app=app))

    def merge_message(self, pull, method):
        merge = f"Merge pull request #{pull.number} from acme/{pull.branch}\n\n{pull.title}"
        return {"merge": merge, "squash": f"{pull.title} (#{pull.number})", "rebase": pull.title}[method]

    @route("GET", "")
    def _repository(self, call):
        names = {"merge": "allow_merge_commit", "squash": "allow_squash_merge", "rebase": "allow_rebase_merge"}
        return {"id": 1, "default_branch": "main"} | {name: method in self.methods for method, name in names.items()}

    @route("GET", "/commits/{ref}/status", "statuses")
    def _combined_status(self, call, commit):
        statuses = self.statuses_of(commit)
        listed = [
            {"id": each.id, "context": each.name, "state": each.state, "created_at": iso(each.started)}
            | {"description": each.text or None, "target_url": each.url}
            for each in call.page(statuses)
        ]
        green = {each.state for each in statuses} == {"success"}
        return {"state": "success" if green else "pending", "statuses": listed, "total_count": len(statuses)}

    @route("GET", "/commits/{ref}/check-runs", "checks")
    def _list_check_runs(self, call, commit):
        jobs = [job for run in self.runs for job in run.jobs.values()]
        found = [self._check_run(each) for each in (*self.check_runs, *jobs) if each.commit == commit]
        return {"total_count": len(found), "check_runs": call.page(found[::-1])}

    @route("GET", "/check-runs/{check_run_id}", "checks")
    def _get_check_run(self, call, number):
        return self._check_run({each.id: each for each in self.check_runs}[int(number)])

    def _check_run(self, result):
        app = result.app or "github-actions"
        return self._job(result) | {
            "app": {"id": crc32(app.encode()), "slug": app},
            "output": {"title": None, "summary": result.text if result.app else None, "text": None},
        }

    def _job(self, job):
        own = {"id": job.id, "name": job.name, "html_url": f"{self.page}/runs/{job.id}", "started_at": iso(job.started)}
        return own | _progress(job.state)

    @route("GET", "/actions/runs", "actions")
    def _list_runs(self, call):
        commit, branch = call.query.get("head_sha"), call.query.get("branch")
        found = [
            {"id": run.id, "name": run.workflow, "workflow_id": crc32(run.workflow.encode()), "event": run.event}
            | {"path": ".github/workflows/ci.yml", "html_url": f"{self.page}/actions/runs/{run.id}"}
            | {"created_at": iso(run.started), **_progress(run.state)}
            for run in reversed(self.runs)
            if commit in (None, run.commit) and (not branch or run.branch in (None, branch))
        ]
        return {"total_count": len(found), "workflow_runs": call.page(found)}

    @route("GET", "/actions/runs/{run_id}/jobs", "actions")
    def _list_jobs(self, call, number):
        jobs = [self._job(job) for job in {run.id: run for run in self.runs}[int(number)].jobs.values()]
        return {"total_count": len(jobs), "jobs": call.page(jobs)}

    @route("GET", "/actions/jobs/{job_id}/logs", "actions")
    def _job_log(self, call, number):
        if self.log_host:
            return Answer(302, b"", {"Location": f"{self.log_host}/logs/{number}?signature=1"})
        lines = [*self.job(number).text.splitlines(), "##[error]Process completed with exit code 1.", "Cleaning up"]
        call.route = None  # GitHub itself always redirects
        return Answer(200, "".join(f"2030-01-31T09:00:00.1234567Z {line}\n" for line in lines).encode())

    @route("GET", "/pulls", "pulls")
    def _list_pulls(self, call):
        found = self.pulls_from(call.query["head"].removeprefix("acme:"), call.query["base"])
        return [self._pull(pull) for pull in found if not pull.fork and call.query.get("state") in ("all", pull.state)]

    @route("GET", "/pulls/{pull_number}", "pulls")
    def _get_pull(self, call, number):
        return self._pull(self.pull(number))

    @route("GET", "/commits/{commit_sha}/pulls", "pulls")
    def _pulls_of_commit(self, call, commit):
        return [self._pull(pull) for pull in self.pulls_with(commit)]

    @route("POST", "/pulls", "pulls")
    def _open_pull(self, call):
        branch, base = call.body.get("head"), call.body.get("base")
        if not (branch and base and self.tip(branch)):
            return _invalid("head is invalid")
        if self.is_open(branch, base):
            return _invalid(f"A pull request already exists for acme:{branch}.")
        number = self.open(branch, call.body["title"], base=base, body=call.body["body"], author="ann")
        return self._pull(self.pull(number))

    @route("PATCH", "/pulls/{pull_number}", "pulls")
    def _edit_pull(self, call, number):
        self.pull(number).title = call.body["title"]
        return self._pull(self.pull(number))

    def _pull(self, pull):
        repository = None if pull.fork == "deleted" else {"id": 2 if pull.fork else 1}
        return {
            "number": pull.number,
            "title": pull.title,
            "state": "open" if pull.state == "open" else "closed",
            "draft": pull.draft,
            "user": {"login": pull.author},
            "head": {"ref": pull.branch, "sha": pull.head, "repo": repository},
            "base": {"ref": pull.base, "sha": self.tip(pull.base), "repo": {"id": 1}},
            "merged_at": iso(0) if pull.merged_as else None,
            "merge_commit_sha": pull.merged_as or "7e57" * 10,  # a trial merge
        }

    @route("PUT", "/pulls/{pull_number}/merge", "contents")
    def _merge_pull(self, call, number):
        try:
            commit = self.merge(number, call.body.get("merge_method", "merge"), call.body.get("sha"))
        except CannotMerge as obstacle:
            status, message = _REFUSALS.get(str(obstacle), (405, str(obstacle)))
            return Answer(status, {"message": message})
        return {"sha": commit, "merged": True, "message": "Pull Request successfully merged"}

    @route("POST", "/merges", "contents")
    def _merge_branch(self, call):
        return _invalid("base is missing")

    @route("POST", "/deployments", "deployments")
    def _deploy(self, call):
        if "ref" not in call.body:
            return _invalid("ref is missing")
        if call.body.get("auto_merge", True):
            return Answer(202, {"message": "Auto-merged main into the ref on deployment."})
        if call.body.get("required_contexts") != []:
            return Answer(409, {"message": "Conflict: Commit status checks failed."})
        self._deployments[number := next(self.ids)] = (call.body["ref"], call.body["environment"])
        return {"id": number}

    @route("POST", "/deployments/{deployment_id}/statuses", "deployments")
    def _deployment_status(self, call, number):
        if len(call.body["description"]) > 140:
            return _invalid("description is too long (maximum is 140 characters)")
        self.deploys.append((*self._deployments[int(number)], call.body["state"]))
        return {"id": next(self.ids)}
