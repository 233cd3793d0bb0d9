"""What a forge holds, and what people and CI do on it. Branches and merges are those of a real bare repository."""

import time
from dataclasses import dataclass, field
from itertools import count

from tests.support.forge_stand_in.server import Server
from tests.support.repository import hook


@dataclass
class Result:
    """A job, a commit status, or an app's check run."""

    id: int
    commit: str
    name: str
    state: str
    text: str  # its log or description
    started: float
    url: str | None = None
    app: str = ""
    allowed_to_fail: bool = False


@dataclass
class Run:
    """A workflow's run, or a pipeline."""

    id: int
    commit: str
    workflow: str
    event: str
    branch: str | None  # None: whichever is asked for
    started: float
    jobs: dict[str, Result] = field(default_factory=dict)
    set_state: str | None = None

    @property
    def state(self):
        states = {"success" if job.allowed_to_fail else job.state for job in self.jobs.values()}
        worst = min(states - {"success", "skipped"}, key=lambda state: state != "pending", default=None)
        return self.set_state or worst or ("skipped" if states == {"skipped"} else "success")


@dataclass
class Pull:
    number: int
    branch: str
    base: str
    title: str
    body: str
    author: str
    fork: bool | str  # "deleted" once the fork is gone
    draft: bool
    head: str
    state: str = "open"
    merged_as: str | None = None


class CannotMerge(Exception):
    """Its argument is "moved", "conflict", "draft", "ended", "method", or the words of `Forge.refusal`."""


class Forge(Server):
    """The repository acme/site. A state is "success", "failure", "pending", "skipped", or a forge's own word."""

    kind = api_path = pull_ref = None  # each forge's own

    def __init__(self, remote):
        super().__init__()
        self.remote = remote
        self.page = f"{self.url}/acme/site"
        self.settings = {"kind": self.kind, "api": self.url + self.api_path, "repository": "acme/site"}
        self.dotenv = {f"{self.kind.upper()}_TOKEN": self.token}
        self.runs, self.statuses, self.pulls = [], {}, {}
        self.deploys = []  # each is (commit, target, "success" or "failure")
        self.methods = ["merge", "squash", "rebase"]  # those that the repository allows
        self.refusal = None  # why it refuses every merge, such as a missing review
        self.undecided = 0  # how many merges it turns away while it "checks"
        self.ids = count(1000)

    def set_check(self, commit, name="test", state="success", *, log="", allowed_to_fail=False, **run):
        """Set a job of the forge's own CI, in the latest such run. `run` has the options of `start_run`."""
        with self.lock:
            run = self.set_run(commit, None, **run)
            number = run.jobs[name].id if name in run.jobs else next(self.ids)
            run.jobs[name] = Result(number, commit, name, state, log, run.started, allowed_to_fail=allowed_to_fail)
            return run.jobs[name]

    def set_run(self, commit, state, *, workflow="CI", event="push", branch=None, age=60):
        """Set the state of the latest such run. With None, it follows from its jobs."""
        with self.lock:
            wanted = (commit, workflow, event, branch)
            same = [run for run in self.runs if (run.commit, run.workflow, run.event, run.branch) == wanted]
            run = same[-1] if same else self.start_run(commit, workflow=workflow, event=event, branch=branch, age=age)
            run.set_state = state
            return run

    def start_run(self, commit, *, workflow="CI", event="push", branch=None, age=60):
        """Start a further run, as if `age` seconds ago. It has no jobs yet."""
        self.runs.append(Run(next(self.ids), commit, workflow, event, branch, time.time() - age, set_state="pending"))
        return self.runs[-1]

    def set_status(self, commit, name, state="success", *, description="", url=None, age=60):
        """Post a commit status, as an outside CI does."""
        with self.lock:
            self.statuses[commit, name] = Result(
                next(self.ids), commit, name, state, description, time.time() - age, url
            )

    def protect(self, branch="main"):
        """Refuse pushes to a branch."""
        hook(self.remote, "update", f'[ "$1" != refs/heads/{branch} ] || {{ echo "protected branch" >&2; exit 1; }}')

    def allow_only(self, method):
        self.methods = [method]

    def open(self, branch, title="New prices", *, base="main", body="", author="bob", fork=False, draft=False):
        """Open a pull request for a pushed branch, and return its number. With `fork`, the branch moves to a fork."""
        with self.lock:
            number = len(self.pulls) + 1
            self.pulls[number] = Pull(number, branch, base, title, body, author, fork, draft, self.tip(branch))
            self.remote.git("update-ref", self.pull_ref.format(number), self.pulls[number].head)
            if fork:
                self.remote.git("update-ref", "-d", f"refs/heads/{branch}")
            return number

    def close(self, number):
        self.pull(number).state = "closed"

    def merge(self, number, method="merge", head=None):
        """Merge a pull request, and return the new commit. A rebase is made as a single commit."""
        with self.lock:
            pull, git = self.pull(number), self.remote.git
            obstacles = {
                "ended": pull.state != "open",
                "draft": pull.draft,
                "moved": head not in (None, pull.head),
                "method": method not in self.methods,
                self.refusal: bool(self.refusal),
            }
            if obstacle := next((name for name, met in obstacles.items() if met), None):
                raise CannotMerge(obstacle)
            base = self.tip(pull.base)
            tree, *conflicts = git("merge-tree", "--write-tree", base, pull.head, check=False).split("\n")
            if conflicts:
                raise CannotMerge("conflict")
            parents = ["-p", base, *(["-p", pull.head] if method == "merge" else [])]
            commit = git("commit-tree", "-m", self.merge_message(pull, method), *parents, tree)
            git("update-ref", f"refs/heads/{pull.base}", commit, base)
            pull.state, pull.merged_as = "merged", commit
            return commit

    def merge_message(self, pull, method):
        raise NotImplementedError

    def pull(self, number):
        """A pull request, whose head follows its branch while it is open. KeyError if there is none."""
        pull = self.pulls[int(number)]
        if pull.state == "open" and not pull.fork and (head := self.tip(pull.branch)) and head != pull.head:
            pull.head = head
            self.remote.git("update-ref", self.pull_ref.format(number), head)
        return pull

    def pulls_from(self, branch, base):
        """The pull requests between two branches, forks' too, with the latest first."""
        found = [number for number, pull in self.pulls.items() if (pull.branch, pull.base) == (branch, base)]
        return [self.pull(number) for number in reversed(found)]

    def is_undecided(self):
        self.undecided -= 1
        return self.undecided >= 0

    def is_open(self, branch, base):
        return any(pull.state == "open" and not pull.fork for pull in self.pulls_from(branch, base))

    def pulls_with(self, commit):
        return [pull for pull in map(self.pull, self.pulls) if commit in (pull.head, pull.merged_as)]

    def tip(self, branch):
        return self.remote.git("rev-parse", "--quiet", "--verify", f"refs/heads/{branch}", check=False)

    def job(self, number):
        return {job.id: job for run in self.runs for job in run.jobs.values()}[int(number)]

    def statuses_of(self, commit):
        return [status for status in self.statuses.values() if status.commit == commit]
