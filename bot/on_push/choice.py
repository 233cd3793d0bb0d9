"""Choose which of a branch's new commits goes out to a target, or find what holds them back."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from onelane.jobs.config.schema import Config
from onelane.jobs.git.patterns import files_under
from onelane.jobs.git.repository import Repository
from onelane.jobs.model import PUSHER, Deploy, Hold, Job, Release, State, Verdict, Watch
from onelane.jobs.run import host
from onelane.jobs.run.barriers import barriers
from onelane.jobs.store import Store

_MOST_COMMITS = 500
_MOST_VERDICTS = 20  # each costs calls to the forge, and a push of many commits has CI only on its last
_RECENT_JOBS = 50


class Choice(NamedTuple):
    """The target's record as it is to be stored, and the commit to deploy if there is one."""

    watch: Watch
    commit: str | None = None


class Chooser(NamedTuple):
    """Chooses for one target. It changes nothing."""

    repository: Repository
    target: str
    config: Config
    store: Store
    verdict_of: Callable[[str], Verdict | None]  # None if the target has no CI gate

    @property
    def project(self) -> str:
        return self.repository.clone.project

    def choose(self, watch: Watch, tip: str, now: float) -> Choice:
        """Choose a commit up to `tip`, or hold. The forge is asked last, when nothing cheaper is in the way."""
        if job := job_at_work(self.project, self.target, self.store):
            return _held(watch, Hold("job", tip, job.id))
        if not (commits := self._new_commits(watch.settled, tip)):
            return _held(watch, Hold("rewound", tip))
        tried = self._tried(watch, commits)
        if last := next((commit for commit in commits if commit in tried), None):
            watch = replace(watch, settled=last, tried_by=tried[last], outside_paths=False, hold=None)
            if not (commits := commits[: commits.index(last)]):
                return Choice(watch)
        if not self._matters(watch, tip):
            return Choice(replace(watch, settled=tip, tried_by=None, outside_paths=True, hold=None))
        if barriers(self.store, self.project, self.target, self.config.hours(self.project, self.target), at=now):
            return _held(watch, Hold("frozen", tip))
        if key := self._lock_still_busy(watch):
            return _held(watch, Hold("lock", tip, detail=key))
        if not (commits := self._good_before(commits)):
            return _held(watch, Hold("after", tip))
        return self._newest_green(watch, commits, tip)

    def _new_commits(self, settled: str | None, tip: str) -> list[str]:
        """The commits that the branch has been at since `settled`, newest first. Empty if it has only gone back."""
        if not settled or not self.repository.resolve(settled):
            return [tip]
        limits = ("--first-parent", f"--max-count={_MOST_COMMITS}")
        return self.repository.output("rev-list", *limits, tip, f"^{settled}", "--").split()

    def _tried(self, watch: Watch, commits: list[str]) -> dict[str, int]:
        """The commits that have had their chance, whoever gave it to them, each with its job."""
        jobs, deploys = self.store.jobs, self.store.deploys
        recent = [*([jobs[watch.job]] if watch.job else []), *reversed(jobs.history(self.project, _RECENT_JOBS))]
        tried = {commit: job.id for job in recent if (commit := self._commit_tried_by(job))}
        current = deploys.current(self.project, self.target)
        for commit, attempt in deploys.last_attempts(self.project, self.target, commits).items():
            # One that was good as a branch of its own, and then replaced, is due again now that it is merged.
            if attempt.state != "good" or attempt == current or deploys.rollback_of(self.project, self.target, commit):
                tried[commit] = attempt.job
        return tried

    def _commit_tried_by(self, job: Job) -> str | None:
        """The branch's commit that a job has deployed, or that was stopped for a cause which will not pass."""
        step = next((step for step in _releases(job, self.project, self.target) if isinstance(step, Deploy)), None)
        own, verdict = job.requester == PUSHER, job.progress.ci
        if not step or not job.finished or not (own or step.follows_branch):
            return None
        unanswered = job.question and all(approval.question != job.question for approval in job.approvals)
        if job.state is State.SKIPPED and not unanswered:  # by a freeze, a busy lock or an outage
            return None
        # A check can be run again. But a job of its own that finds red where it saw green would do so for ever.
        if job.state is State.FAILED and verdict and verdict.kind != "green" and (not own or verdict.fault):
            return None
        return step.ref if own else job.progress.commit

    def _matters(self, watch: Watch, commit: str) -> bool:
        """Whether what was pushed changes the target's `paths`. Other work is no reason to try a failure again."""
        paths = self.config.projects[self.project].targets[self.target].paths
        if not (paths and watch.settled and self.repository.resolve(watch.settled)):
            return True
        return bool(files_under(self.repository, paths, watch.settled, commit))

    def _lock_still_busy(self, watch: Watch) -> str | None:
        """The lock that skipped the last job, if it is still held. Each poll would otherwise add a skipped job."""
        last = self.store.jobs[watch.job] if watch.job else None
        keys = last.locks if last and last.reason == "busy" else ()
        return next((key for key in keys if host.lock_queue(self.config.home, key)), None)

    def _good_before(self, commits: list[str]) -> list[str]:
        """The commits that the target's `after` lets through."""
        if not (after := self.config.projects[self.project].targets[self.target].after):
            return commits
        been_there = self.store.deploys.last_attempts(self.project, after, commits)
        return [
            each for each in commits if each in been_there and self.store.deploys.good_on(self.project, after, each)
        ]

    def _newest_green(self, watch: Watch, commits: list[str], tip: str) -> Choice:
        holds = []
        for commit in commits[:_MOST_VERDICTS]:
            if not (verdict := self.verdict_of(commit)) or verdict.kind == "green":
                if self._matters(watch, commit):
                    return Choice(watch, commit)
                break
            if verdict.fault:  # a newer commit may be green, so no older one is chosen in its place
                return _held(watch, Hold("fault" if verdict.retry_at else "denied", commit, detail=verdict.fault))
            url = next((check.url for check in verdict.culprits), None)
            holds.append(Hold("ci", commit, detail=verdict.describe(), url=url))
        return _held(watch, holds[0] if holds else Hold("after", tip))


def job_at_work(project: str, target: str, store: Store) -> Job | None:
    """A deploy or a rollback of the target that has not ended. Pushes that come meanwhile give one deploy after it."""
    return next((job for job in store.jobs.unfinished() if not job.postponed and _releases(job, project, target)), None)


def _releases(job: Job, project: str, target: str) -> list[Release]:
    releases = (step for step in job.plan.steps if isinstance(step, Release))
    return [step for step in releases if (step.clone.project, step.target) == (project, target)]


def _held(watch: Watch, hold: Hold) -> Choice:
    return Choice(replace(watch, hold=hold))
