"""Gitea's API. `make check-gitea` holds it to a real one, by running the same tests against both."""

from dataclasses import replace

from tests.support.forge_stand_in.forge import CannotMerge, Forge
from tests.support.forge_stand_in.server import Answer, iso, route

_REFUSALS = {
    "moved": (409, "head out of date"),
    "conflict": (405, "Please try again later"),
    "ended": (405, ""),
    "draft": (405, "Work in progress PRs cannot be merged"),
    "method": (405, "Invalid merge style"),
}


class Gitea(Forge):
    kind, api_path, pull_ref = "gitea", "/api/v1", "refs/pull/{}/head"
    root = "/api/v1/repos/acme/site"
    denial = "token does not have at least one of required scope(s)"
    tags_answers = False

    def merge_message(self, pull, method):
        merge = f"Merge pull request '{pull.title}' (#{pull.number}) from {pull.branch} into {pull.base}"
        return {"merge": merge, "squash": f"{pull.title} (#{pull.number})", "rebase": pull.title}[method]

    @route("GET", "")
    def _repository(self, call):
        names = {"merge": "allow_merge_commits", "squash": "allow_squash_merge", "rebase": "allow_rebase"}
        return {name: method in self.methods for method, name in names.items()} | {
            "default_branch": "main",
            "default_merge_style": "merge",
            "allow_rebase_explicit": False,
            "permissions": {"push": "role" not in self.lacking},
        }

    @route("GET", "/commits/{ref}/status", "statuses")
    def _combined_status(self, call, commit):
        runs = [run for run in self.runs if run.commit == commit]
        jobs = {f"{run.workflow} / {job.name} ({run.event})": job for run in runs for job in run.jobs.values()}
        named = [replace(job, name=name, url=f"/acme/site/actions/runs/{job.id}") for name, job in jobs.items()]
        page = call.page(sorted(self.statuses_of(commit) + named, key=lambda each: -each.id), "limit", most=50)
        listed = [
            {"id": each.id, "context": each.name, "status": each.state, "created_at": iso(each.started)}
            | {"description": each.text, "target_url": each.url or ""}
            for each in page
        ]
        green = {each.state for each in page} <= {"success", "warning"}
        return {"state": ("success" if green else "pending") if page else "", "statuses": listed or None}

    @route("POST", "/statuses/{sha}", "deployments")
    def _post_status(self, call, commit):
        self.set_status(commit, call.body["context"], call.body["state"], description=call.body["description"])
        self.deploys.append((commit, call.body["context"].removeprefix("onelane/"), call.body["state"]))
        return {}

    @route("GET", "/pulls")
    def _list_pulls(self, call):
        found = [self._pull(pull) for pull in map(self.pull, self.pulls) if pull.state == call.query["state"]]
        return call.page(found, "limit", most=50)

    @route("GET", "/pulls/{index}")
    def _get_pull(self, call, number):
        return self._pull(self.pull(number))

    @route("GET", "/pulls/{base}/(.+)")
    def _oldest_pull(self, call, base, branch):
        own = [pull for pull in self.pulls_from(branch, base) if not pull.fork]
        return self._pull(own[-1]) if own else Answer(404, {"message": "not found"})

    @route("GET", "/commits/{sha}/pull")
    def _pull_of_commit(self, call, commit):
        return self._pull({pull.merged_as: pull for pull in self.pulls.values()}[commit])

    @route("POST", "/pulls", "pulls")
    def _open_pull(self, call):
        branch, base = call.body.get("head"), call.body.get("base")
        if not (branch and base):
            return Answer(422, {"message": "[Head]: Required"})
        if not self.tip(branch):
            return Answer(404, {"message": "not found"})
        if self.is_open(branch, base):
            return Answer(409, {"message": "pull request already exists for these targets"})
        number = self.open(branch, call.body["title"], base=base, body=call.body["body"], author="ann")
        return self._pull(self.pull(number))

    @route("PATCH", "/pulls/{index}", "pulls")
    def _edit_pull(self, call, number):
        self.pull(number).title = call.body["title"]
        return self._pull(self.pull(number))

    def _pull(self, pull):
        return {
            "id": pull.number,
            "number": pull.number,
            "title": pull.title,
            "state": "open" if pull.state == "open" else "closed",
            "draft": pull.draft,
            "user": {"login": pull.author},
            "head": {"label": pull.branch, "sha": pull.head, "repo_id": {False: 1, True: 2, "deleted": -1}[pull.fork]},
            "base": {"label": pull.base, "sha": self.tip(pull.base), "repo_id": 1},
            "merged": pull.state == "merged",
            "merge_commit_sha": pull.merged_as,
        }

    @route("POST", "/pulls/{index}/merge", "contents")
    def _merge_pull(self, call, number):
        if self.pull(number).state == "closed":
            return Answer(404, {"message": "not found"})
        try:
            if self.is_undecided():
                raise CannotMerge("conflict")
            self.merge(number, call.body["Do"], call.body.get("head_commit_id"))
        except CannotMerge as obstacle:
            status, message = _REFUSALS.get(str(obstacle), (405, str(obstacle)))
            return Answer(status, {"message": message})
        return Answer(200, b"")
