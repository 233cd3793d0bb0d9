"""The tables beside jobs and messages: deploys, freezes, schedules and agents' changes."""

import time
from collections.abc import Sequence

from onelane.jobs.model import Change, ChangeState, Deployment, Freeze, HeldFiles, ScheduleState, Watch
from onelane.jobs.store.database import SqlTable, placeholders
from onelane.jobs.store.outbox import REDRAW, UPDATABLE

_OF_TARGET = "WHERE project = ?1 AND target = ?2"


class Deploys(SqlTable[Deployment]):
    name = "deploys"
    record = Deployment

    def latest(self, project: str, target: str) -> Deployment | None:
        """The last attempt, however it ended."""
        return self._first(f"{_OF_TARGET} ORDER BY id DESC", project, target)

    def current(self, project: str, target: str) -> Deployment | None:
        """The last deploy whose steps ran to their end, healthy or not."""
        return self._first(f"{_OF_TARGET} AND state != 'unfinished' ORDER BY id DESC", project, target)

    def behind_previews(self, project: str, target: str) -> Deployment | None:
        """The last such deploy that was no preview."""
        clause = f"{_OF_TARGET} AND state != 'unfinished' AND preview_of IS NULL ORDER BY id DESC"
        return self._first(clause, project, target)

    def history(self, project: str, target: str, since: float, limit: int) -> list[Deployment]:
        """The latest attempts, however they ended, newest first."""
        return self._select(f"{_OF_TARGET} AND at >= ?3 ORDER BY id DESC LIMIT ?4", project, target, since, limit)

    def last_run(self, project: str, target: str, commit: str) -> Deployment | None:
        """The last deploy of this commit whose steps ran to their end."""
        clause = f"""{_OF_TARGET} AND "commit" = ?3 AND state != 'unfinished' ORDER BY id DESC"""
        return self._first(clause, project, target, commit)

    def with_ref(self, project: str, commit: str) -> Deployment | None:
        """The commit's last deploy, to any target, that knew which branch or tag it came from."""
        return self._first('WHERE project = ? AND "commit" = ? AND ref IS NOT NULL ORDER BY id DESC', project, commit)

    def is_preview(self, project: str, commit: str) -> bool:
        return bool(self._first('WHERE project = ? AND "commit" = ? AND preview_of IS NOT NULL', project, commit))

    def last_id(self) -> int:
        return int(self._database.query("SELECT coalesce(max(id), 0) FROM deploys")[0][0])

    def last_result(self, project: str, target: str, commit: str) -> Deployment | None:
        """How a commit last fared there: its deploy that was good or unhealthy, or the rollback that left it."""
        ran = """"commit" = ?3 AND state IN ('good', 'unhealthy') AND preview_of IS NULL"""
        judged = f'{ran} OR "commit" != ?3 AND rolled_back_from = ?3'
        return self._first(f"{_OF_TARGET} AND ({judged}) ORDER BY id DESC", project, target, commit)

    def good_on(self, project: str, target: str, commit: str) -> Deployment | None:
        """The commit's last good deploy there, unless it has been unhealthy or rolled back there since."""
        last = self.last_result(project, target, commit)
        return last if last and (last.commit, last.state) == (commit, "good") else None

    def original(self, deployed: Deployment) -> Deployment:
        """The deploy itself or, for a rollback, the one that it has restored."""
        clause = f"""{_OF_TARGET} AND id <= ?3 AND "commit" = ?4 AND rolled_back_from IS NULL ORDER BY id DESC"""
        return self._first(clause, deployed.project, deployed.target, deployed.id, deployed.commit) or deployed

    def last_attempts(self, project: str, target: str, commits: Sequence[str]) -> dict[str, Deployment]:
        """The last attempt with each of these commits that has had one."""
        clause = f"""WHERE project = ? AND target = ? AND "commit" IN ({placeholders(commits)}) ORDER BY id"""
        return {attempt.commit: attempt for attempt in self._select(clause, project, target, *commits)}

    def rollback_of(self, project: str, target: str, commit: str) -> Deployment | None:
        """The rollback that took this commit off the target, unless it has gone out again since."""
        clause = (
            f"""{_OF_TARGET} AND (rolled_back_from = ?3 OR "commit" = ?3 AND state != 'unfinished') ORDER BY id DESC"""
        )
        last = self._first(clause, project, target, commit)
        return last if last and last.commit != commit else None

    def undone_by(self, rollback: Deployment) -> Deployment | None:
        """The deploy of the commit that a rollback left."""
        clause = f"""{_OF_TARGET} AND id < ?3 AND "commit" = ?4 ORDER BY id DESC"""
        return self._first(clause, rollback.project, rollback.target, rollback.id, rollback.rolled_back_from)

    def last_good(self, project: str, target: str) -> list[Deployment]:
        """The last good deploy of each of three commits that no rollback has left since. `way_back` passes over two."""
        good = f"""SELECT "commit", id AS good, 0 AS undone FROM deploys {_OF_TARGET} AND state = 'good'"""
        undone = f'SELECT rolled_back_from, 0, id FROM deploys {_OF_TARGET} AND rolled_back_from != "commit"'
        both = f"({good} AND preview_of IS NULL UNION ALL {undone}) AS results"
        last = f'SELECT max(good) FROM {both} GROUP BY "commit" HAVING max(good) > max(undone)'
        return self._select(f"WHERE id IN ({last}) ORDER BY id DESC LIMIT 3", project, target)

    def last_good_before(self, attempt: Deployment) -> Deployment | None:
        return way_back(attempt, self.last_good(attempt.project, attempt.target))


def way_back(attempt: Deployment, good: Sequence[Deployment]) -> Deployment | None:
    """Where a rollback goes after this attempt: to the last good deploy of a commit that it neither is nor leaves.

    Steps that stopped halfway say nothing against their commit, so its own earlier deploy will do.
    """
    passed_over = {attempt.commit, attempt.rolled_back_from}
    if attempt.state == "unfinished":
        passed_over.remove(attempt.commit)
    return next((deploy for deploy in good if deploy.commit not in passed_over), None)


class Freezes(SqlTable[Freeze]):
    """Its key, the column `project`, holds a freeze's scope. So what 0.1.0 writes there freezes a whole project."""

    name = "freezes"
    record = Freeze
    nested = frozenset({"by"})

    def get(self, scope: int | str) -> Freeze | None:
        """The freeze in force on exactly this scope, if any. `all` also has those that have run out."""
        return self._first("WHERE project = ? AND (until IS NULL OR until > ?)", scope, time.time())

    def of(self, project: str, at: float | None = None) -> list[Freeze]:
        """The freezes on a project and on its targets, the project's first, that are in force now or will be then."""
        return [freeze for freeze in self.in_force(at) if freeze.project == project]

    def in_force(self, at: float | None = None) -> list[Freeze]:
        return self._select("WHERE until IS NULL OR until > ? ORDER BY project", at or time.time())

    def lift(self, freeze: Freeze) -> None:
        self._database.write("DELETE FROM freezes WHERE project = ?", [freeze.scope])


class Schedules(SqlTable[ScheduleState]):
    name = "schedules"
    record = ScheduleState

    def forget_timing(self, name: str) -> None:
        """Have a schedule count as new when it is next seen, but keep its pause."""
        self._update("name = ?", name, timing="")


class Watches(SqlTable[Watch]):
    name = "watches"
    record = Watch
    nested = frozenset({"hold"})

    def remove(self, scope: str) -> None:
        self._database.write("DELETE FROM watches WHERE scope = ?", [scope])


class HeldFilesTable(SqlTable[HeldFiles]):
    name = "held_files"
    record = HeldFiles
    nested = frozenset({"files"})

    def remove(self, key: str) -> None:
        self._database.write("DELETE FROM held_files WHERE key = ?", [key])

    def remove_old(self, before: float) -> None:
        self._database.write("DELETE FROM held_files WHERE at < ?", [before])


class Changes(SqlTable[Change]):
    name = "changes"
    record = Change

    def in_state(self, *states: ChangeState) -> list[Change]:
        return self._select(f"WHERE state IN ({placeholders(states)}) ORDER BY id", *states)

    def in_review(self) -> list[Change]:
        return self._select("WHERE state IN ('empty', 'open') AND pull_request IS NOT NULL ORDER BY id")

    def in_thread(self, channel: str, thread: str, verbs: list[str]) -> Change | None:
        """The change of the last job in this thread that has one of these verbs."""
        clause = f"""WHERE id = (
            SELECT change FROM jobs JOIN messages ON messages.job = jobs.id
            WHERE change IS NOT NULL AND verb IN ({placeholders(verbs)}) AND json_extract(address, '$.channel') = ?
                AND coalesce(json_extract(address, '$.thread'), ts) = ?
            ORDER BY jobs.id DESC LIMIT 1)"""
        return self._first(clause, *verbs, channel, thread)

    def set_open(self, number: int) -> None:
        self._touch(number, state="open")

    def set_worktree(self, number: int, state: ChangeState, base: str, upstream: str) -> None:
        self._touch(number, state=state, base=base, upstream=upstream)

    def set_base(self, number: int, base: str) -> None:
        self._touch(number, base=base)

    def set_conversation(self, number: int, conversation: str | None, resume: str) -> None:
        self._touch(number, conversation=conversation, resume=resume)

    def set_setback(self, number: int, setback: str | None) -> None:
        self._touch(number, setback=setback)

    def set_pushed(self, number: int, branch: str, commit: str) -> None:
        self._touch(number, branch=branch, commit=commit, setback=None)

    def set_proposed(self, number: int, pull_request: int, job: int) -> None:
        """Record that a pull request has the diff which a job showed."""
        self._supersede(number, pull_request=pull_request, proposed_by=job)

    def leave_review(self, number: int) -> None:
        self._touch(number, branch=None, pull_request=None, proposed_by=None)

    def touch_pull_request(self, project: str, pull_request: int) -> None:
        """Have the change of a pull request, if it has one, looked at soon."""
        self._update("project = ? AND pull_request = ?", project, pull_request, touched_at=time.time())

    def show(self, number: int, state: ChangeState, job: int) -> None:
        """Record that a job has shown a newer diff."""
        self._supersede(number, state=state, shown_by=job)

    def end(self, number: int, state: ChangeState, commit: str | None = None, shown_by: int | None = None) -> None:
        """Record how a change has ended, the commit that it was landed or proposed as, and whose diff was landed."""
        self._supersede(number, state=state, commit=commit, shown_by=shown_by or self[number].shown_by)

    def _supersede(self, number: int, **columns: object) -> None:
        """Update a change, and have the cards since its last diff drawn again without their buttons."""
        ended = "SELECT id FROM jobs WHERE change = ? AND id >= ? AND ended_at IS NOT NULL"
        redraw = f"{REDRAW} WHERE {UPDATABLE} AND job IN ({ended})"
        with self._database.transaction():
            self._database.write(redraw, [number, self[number].shown_by or 0])
            self._touch(number, **columns)

    def _touch(self, number: int, **columns: object) -> None:
        """Update a change, which then is not idle."""
        self._update("id = ?", number, touched_at=time.time(), **columns)
